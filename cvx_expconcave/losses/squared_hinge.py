"""The squared hinge φ = max(0, 1 − yz)², for y = ±1.

It is quadratic on each side of the margin yz = 1, where φ″ jumps from 2 to 0. So a move is measured against
the distance to the margin, and the expansion is exact until it gets there. α = 1/(2·max (1 − yz)²).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.losses.base import Shape
from cvx_expconcave.losses.constants import LossConstants, margins
from cvx_expconcave.losses.expandable import ExpandableLoss


@dataclass(frozen=True)
class SquaredHinge(ExpandableLoss):
    """max(0, 1 − yz)², for any two class labels.

    >>> float(SquaredHinge().value(-1.0, 1.0))
    4.0
    """

    targets = "classes"
    hinge, shape = True, Shape(None, kinked=True)
    slope_cancels = False

    @staticmethod
    def value(z: Any, y: Any) -> Any:
        return np.maximum(1.0 - y * z, 0.0) ** 2

    @staticmethod
    def slope(z: Any, y: Any) -> Any:
        return -2.0 * y * np.maximum(1.0 - y * z, 0.0)

    @staticmethod
    def curvature(z: Any, y: Any) -> Any:
        return 2.0 * (y * z < 1.0)

    def expression(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        return cp.square(cp.pos(1 - cp.multiply(y, z)))

    def _constants(self, low: Array, high: Array, y: Array) -> LossConstants:
        worst, best = margins(low, high, y)
        far, near = np.maximum(1 - worst, 0), np.maximum(1 - best, 0)
        alpha, curved = 0.5 / far**2, far / (best - worst)
        sigma = np.where((best > 1) & (far > 0) & (far < np.inf), alpha * curved * (2 - curved), alpha)
        return LossConstants(alpha, 2.0 * (far > 0), 2 * far, (far - near) * (far + near), sigma)

    def curvature_range(self, low: Array, high: Array, y: Array) -> tuple[Array, Array]:
        worst, best = margins(low, high, y)
        return 2.0 * (best < 1), 2.0 * (worst < 1)

    def third(self, z: Array, y: Array) -> Array:
        return np.zeros_like(z)

    def length(self, z: Array, y: Array) -> Array:
        return np.abs(1 - y * z)

    def curvature_drift(self, t: Array) -> Array:
        return np.where(t < 1, 0.0, np.inf)

    taylor_error = curvature_drift

    def stability_radius(self, anchor: Array, z: Array, y: Array) -> Array:
        return np.where(y * anchor < 1, 1 - y * z, np.inf)
