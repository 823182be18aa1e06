"""The library's losses with formulas written by hand, which need neither cvxpy nor a compiled kernel.

They are faster than derived ones, and their constants are the best possible. No bound may rest on a formula
that is not tested, so those of a user's subclass are only checked; see `subclasses.py`.
"""

from typing import ClassVar

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.losses.base import FORMULAS, Formula, Loss, Rounded, Shape, Tails


class ClosedFormLoss(Loss):
    """It gives `value`, `slope` and `curvature` as static functions without branches, which numba compiles
    for the online loops. If its infimum may not be attained, it must give `escape_signs`.
    """

    tested = True
    shape = Shape(None, kinked=False)
    slope_cancels: ClassVar[bool] = True  # φ′ may be a difference, like exp(z) − y, and keep the error of y

    @property
    def supplied(self) -> dict[str, Formula]:
        return {name: getattr(self, name) for name in FORMULAS}

    def rounded(self, orders: tuple[int, ...], z: Array, y: Array) -> list[Rounded]:
        found = []
        for order in orders:
            values = (self.value, self.slope)[order](z, y)
            found.append(
                Rounded(
                    values, np.abs(values) + np.abs(y) if order and self.slope_cancels else np.abs(values)
                )
            )
        return found

    def slope_range(self, low: Array, high: Array, y: Array) -> tuple[Array, Array]:
        return self.slope(low, y), self.slope(high, y)

    def tails(self, y: Array) -> Tails:
        signs = self.escape_signs(y)
        return Tails(signs, signs != 0)
