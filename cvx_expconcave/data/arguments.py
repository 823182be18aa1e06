"""Checks of the single numbers that users pass."""

from math import inf
from numbers import Integral, Real
from typing import Any

from cvx_expconcave.errors import DataError


def number(value: Any, name: str, least: float = 0.0, most: float = inf) -> float:
    """A finite number in a closed range."""
    if not (_finite(value) and least <= value <= most):
        limits = f"of at least {least:g}" if most == inf else f"from {least:g} to {most:g}"
        raise DataError(f"{name} must be a finite number {limits}, not {value!r}")
    return float(value)


def positive(value: Any, name: str) -> float:
    if not (_finite(value) and value > 0):
        raise DataError(f"{name} must be a finite number above 0, not {value!r}")
    return float(value)


def fraction(value: Any, name: str) -> float:
    """A number strictly between 0 and 1."""
    if not (_finite(value) and 0 < value < 1):
        raise DataError(f"{name} must be a number between 0 and 1, not {value!r}")
    return float(value)


def whole(value: Any, name: str, least: int = 1, most: float = inf) -> int:
    """An integer in a closed range. A float such as 1e6 counts."""
    integral = _finite(value) and (isinstance(value, Integral) or float(value).is_integer())
    if not (integral and least <= value <= most):
        limits = f"of at least {least:,}" if most == inf else f"from {least:,} to {most:,}"
        raise DataError(f"{name} must be a whole number {limits}, not {value!r}")
    return int(value)


def _finite(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and -inf < float(value) < inf
