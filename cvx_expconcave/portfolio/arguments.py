"""Checks of the numbers that users pass."""

from numbers import Integral, Real
from typing import Any

from cvx_expconcave.errors import DataError


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise DataError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def positive_number(value: Any, name: str, most: float = float("inf")) -> float:
    if not isinstance(value, Real) or not 0 < float(value) <= most or value == float("inf"):
        ceiling = f" and at most {most:g}" if most < float("inf") else ""
        raise DataError(f"{name} must be a number above 0{ceiling}, not {value!r}")
    return float(value)


def cost_rate(value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise DataError(
            f"cost must be a fraction of the value traded, such as 0.001 for 10 bp, not {value!r}"
        )
    return float(value)
