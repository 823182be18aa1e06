"""The portfolio loss φ = −log z, which is self-concordant (Nesterov and Nemirovskii, 1994) and has α = 1.

A move u is measured against z itself. With t = |u|/z < 1: φ″(z + u)/φ″(z) ≤ 1/(1 − t)², and the series of
−1/(z + u) leaves t²/(1 − t) of |φ″u| after its quadratic term. φ″ has halved at √2·z.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.intake import Table
from cvx_expconcave.data.labels import quoted
from cvx_expconcave.errors import DataError
from cvx_expconcave.losses.constants import LossConstants, log_gap
from cvx_expconcave.losses.expandable import ExpandableLoss


@dataclass(frozen=True)
class PortfolioLog(ExpandableLoss):
    """−log z, where each row of X holds one period's price relatives. There is no y.

    >>> float(PortfolioLog().value(0.0, 0.0))
    inf
    """

    targets = "none"
    escape_reason = "the domain allows a position that never loses, at any size"
    barrier_reason = "every portfolio in the domain is ruined in some period"
    slope_cancels = False

    @staticmethod
    def value(z: Any, y: Any) -> Any:
        # Ruin is +inf. The second term supplies it without taking the logarithm of 0.
        return -np.log(np.maximum(z, 5e-324)) - np.minimum(0.0, ((z > 0.0) - 0.5) * np.inf)

    @staticmethod
    def slope(z: Any, y: Any) -> Any:
        return -1.0 / z

    @staticmethod
    def curvature(z: Any, y: Any) -> Any:
        return 1.0 / (z * z)

    def expression(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        return -cp.log(z)

    def _constants(self, low: Array, high: Array, y: Array) -> LossConstants:
        slope, growth = np.where(low > 0, 1 / low, np.inf), np.where(low > 0, (high - low) / low, np.inf)
        return LossConstants(np.ones_like(low), slope**2, slope, np.log1p(growth), log_gap(growth))

    def validate(self, table: Table, y: Array) -> None:
        if table.values.min() < 0:
            table.reject("X", lambda values: values < 0, "a negative price relative")
        totals = table.values @ np.ones(len(table.columns))
        if not totals.all():
            row = quoted(table.row_labels[int(np.argmin(totals))])
            raise DataError(f"every price relative is 0 in row {row}, which ruins every portfolio")

    def curvature_range(self, low: Array, high: Array, y: Array) -> tuple[Array, Array]:
        return self.curvature(high, y), self.curvature(np.maximum(low, 0), y)

    def third(self, z: Array, y: Array) -> Array:
        return -2 / z**3

    def length(self, z: Array, y: Array) -> Array:
        return z

    def curvature_drift(self, t: Array) -> Array:
        return 1 / np.maximum(1 - t, 0) ** 2 - 1

    def taylor_error(self, t: Array) -> Array:
        return t * t / np.maximum(1 - t, 0)

    def slope_change(self, z: Array, y: Array, move: Array) -> Array:
        z = z.astype(move.dtype)
        return move / (z * np.maximum(z + move, 0))

    def stability_radius(self, anchor: Array, z: Array, y: Array) -> Array:
        return np.sqrt(2) * anchor - z

    def escape_signs(self, y: Array) -> Array:
        return np.ones_like(y)
