"""The squared loss φ = ½(z − y)².

φ″ = 1, so a quadratic model is exact, and α = σ = 1/max (z − y)².
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.losses.base import Shape
from cvx_expconcave.losses.closed_form import ClosedFormLoss
from cvx_expconcave.losses.constants import LossConstants


@dataclass(frozen=True)
class Squared(ClosedFormLoss):
    """½(z − y)².

    >>> Squared().value(3.0, 1.0)
    2.0
    """

    link, quadratic, shape = "identity", True, Shape(None, kinked=False, parabolic=True)
    slope_cancels = False  # z − y is exact where it cancels

    @staticmethod
    def value(z: Any, y: Any) -> Any:
        return 0.5 * (z - y) ** 2

    @staticmethod
    def slope(z: Any, y: Any) -> Any:
        return z - y

    @staticmethod
    def curvature(z: Any, y: Any) -> Any:
        return 0.0 * z + 1.0

    def expression(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        return cp.square(z - y) / 2

    def _constants(self, low: Array, high: Array, y: Array) -> LossConstants:
        far, near = np.maximum(y - low, high - y), np.abs(np.clip(y, low, high) - y)
        alpha = 1 / far**2
        return LossConstants(alpha, np.ones_like(far), far, (far - near) * (far + near) / 2, alpha)

    def curvature_range(self, low: Array, high: Array, y: Array) -> tuple[Array, Array]:
        return self.curvature(low, y), self.curvature(high, y)

    def stability_radius(self, anchor: Array, z: Array, y: Array) -> float:
        return np.inf
