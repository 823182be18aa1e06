"""Checks on the numbers that describe a study."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from cvx_expconcave.errors import DataError


def whole(value: Any, name: str, least: int, most: int) -> int:
    """An integer in a closed range. A float such as 1e6 counts."""
    integral = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if not integral or not least <= int(value) <= most:
        raise DataError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}")
    return int(value)


def number(value: Any, name: str, least: float = 0.0, most: float = np.inf) -> float:
    """A finite number in a closed range."""
    if not isinstance(value, Real) or not np.isfinite(float(value)) or not least <= float(value) <= most:
        limits = f"of at least {least:g}" if most == np.inf else f"from {least:g} to {most:g}"
        raise DataError(f"{name} must be a finite number {limits}, not {value!r}")
    return float(value)


def grid(values: Any, name: str, most: int) -> tuple[int, ...]:
    """One positive integer or several, in order and without repeats."""
    sizes = {whole(value, name, 1, most) for value in (values if np.iterable(values) else [values])}
    if not sizes:
        raise DataError(f"{name} is empty")
    return tuple(sorted(sizes))
