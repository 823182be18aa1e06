"""The gamma loss with a log link: half the unit deviance, less a term in y (McCullagh and Nelder, 1989)."""

from dataclasses import dataclass
from typing import Any

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.intake import Table
from cvx_expconcave.losses.base import Loss, require_targets


@dataclass(frozen=True)
class Gamma(Loss):
    """z + y·exp(−z), for amounts y > 0 whose mean is exp(z).

    >>> float(Gamma().value(0.0, 3.0))
    3.0
    """

    tested, link = True, "log"

    def expression(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        return z + cp.multiply(y, cp.exp(-z))

    def validate(self, table: Table, y: Array) -> None:
        require_targets(y > 0, "the gamma loss needs y > 0 (Tweedie allows 0)", "not positive", table)
