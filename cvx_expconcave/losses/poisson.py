"""The Poisson loss φ = exp(z) − yz, for y ≥ 0.

Every derivative after the first is exp(z), and α = φ″/φ′² = (exp(z/2) − y·exp(−z/2))⁻² is least at an end of
any interval.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.intake import Table
from cvx_expconcave.losses.base import require_targets
from cvx_expconcave.losses.constants import LossConstants, exp_gap
from cvx_expconcave.losses.expandable import ExpandableLoss


@dataclass(frozen=True)
class Poisson(ExpandableLoss):
    """exp(z) − yz, for counts or rates y ≥ 0.

    >>> float(Poisson().value(0.0, 3.0))
    1.0
    """

    link = "log"
    exponential_tail = True
    escape_reason = "the rows with a count of 0 are separable from the others"

    @staticmethod
    def value(z: Any, y: Any) -> Any:
        return np.exp(z) - y * z

    @staticmethod
    def slope(z: Any, y: Any) -> Any:
        return np.exp(z) - y

    @staticmethod
    def curvature(z: Any, y: Any) -> Any:
        return np.exp(z)

    def expression(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        return cp.exp(z) - cp.multiply(y, z)

    def _constants(self, low: Array, high: Array, y: Array) -> LossConstants:
        def alpha(z: Array) -> Array:
            return (np.exp(z / 2) - np.where(y > 0, y * np.exp(-z / 2), 0.0)) ** -2.0

        def value(z: Array) -> Array:
            return np.where(z < np.inf, np.exp(z) - np.where(y > 0, y * z, 0.0), np.inf)

        slope = np.maximum(-self.slope(low, y), self.slope(high, y))
        span = np.maximum(value(low), value(high)) - value(np.clip(np.log(y), low, high))
        # The worst chord ends at `low`, and starts at one of the two ends.
        sigma = np.minimum(alpha(low), alpha(high) * exp_gap(high - low))
        return LossConstants(np.minimum(alpha(low), alpha(high)), np.exp(high), slope, span, sigma)

    def validate(self, table: Table, y: Array) -> None:
        require_targets(y >= 0, "the Poisson loss needs y ≥ 0", "negative", table)

    def curvature_range(self, low: Array, high: Array, y: Array) -> tuple[Array, Array]:
        return np.exp(low), np.exp(high)

    def third(self, z: Array, y: Array) -> Array:
        return np.exp(z)

    def slope_change(self, z: Array, y: Array, move: Array) -> Array:
        return np.exp(z).astype(move.dtype) * np.expm1(move)

    def escape_signs(self, y: Array) -> Array:
        return np.where(y == 0, -1.0, 0.0)
