"""The Tweedie loss with a log link, whose variance is a power of the mean (Jørgensen, 1987)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.arguments import number
from cvx_expconcave.data.intake import Table
from cvx_expconcave.errors import DataError
from cvx_expconcave.losses.base import Loss, require_targets


@dataclass(frozen=True)
class Tweedie(Loss):
    """y·exp((1 − p)z)/(p − 1) + exp((2 − p)z)/(2 − p), for amounts y ≥ 0 whose mean is exp(z).

    Args:
        power: p, between 1 and 2. The ends are `Poisson` and `Gamma`.

    >>> float(Tweedie(1.5).value(0.0, 3.0))
    8.0
    """

    power: float

    tested, link = True, "log"
    escape_reason = "the rows with a target of 0 are separable from the others"

    def __post_init__(self) -> None:
        vars(self)["power"] = power = number(self.power, "power")
        if not 1 < power < 2:
            raise DataError(
                f"power must lie between 1 and 2, not {power:g}; Poisson() is 1, and Gamma() is 2"
            )

    def expression(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        p = self.power
        return cp.multiply(y, cp.exp((1 - p) * z)) / (p - 1) + cp.exp((2 - p) * z) / (2 - p)

    def validate(self, table: Table, y: Array) -> None:
        require_targets(y >= 0, "the Tweedie loss needs y ≥ 0", "negative", table)

    def escape_signs(self, y: Array) -> Array:
        return np.where(y == 0, -1.0, 0.0)
