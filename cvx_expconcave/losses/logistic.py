"""The logistic loss φ = log(1 + exp(−yz)), for y = ±1.

With p = 1/(1 + exp(yz)): φ′ = −yp, φ″ = p(1 − p), φ‴ = −φ″·tanh(z/2) and φ⁗ = φ″(1 − 6φ″). So |φ‴| and |φ⁗|
are at most φ″ (Bach, 2010), and α = φ″/φ′² = exp(yz) is least at the worst margin.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.losses.constants import LossConstants, margins
from cvx_expconcave.losses.expandable import ExpandableLoss


@dataclass(frozen=True)
class Logistic(ExpandableLoss):
    """log(1 + exp(−yz)), for any two class labels. The label that sorts last is y = +1.

    >>> round(float(Logistic().value(0.0, 1.0)), 4)
    0.6931
    """

    targets, link = "classes", "logit"
    slope_cancels, exponential_tail = False, True
    escape_reason = "the data is separable"

    @staticmethod
    def value(z: Any, y: Any) -> Any:
        return np.maximum(-y * z, 0.0) + np.log1p(np.exp(-np.abs(z)))

    @staticmethod
    def slope(z: Any, y: Any) -> Any:
        return -y / (1.0 + np.exp(np.minimum(y * z, 709.0)))

    @staticmethod
    def curvature(z: Any, y: Any) -> Any:
        decay = np.exp(-np.abs(z))
        return decay / (1.0 + decay) ** 2

    def expression(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        return cp.logistic(-cp.multiply(y, z))

    def _constants(self, low: Array, high: Array, y: Array) -> LossConstants:
        worst, best = margins(low, high, y)
        alpha, p, length = np.exp(worst), -self.slope(worst, 1.0), best - worst
        fall = np.where(
            length < 1, -np.log1p(p * np.expm1(-length)), self.value(worst, 1.0) - self.value(best, 1.0)
        )
        # The tangent at the worst margin decides σ. On a short interval its gap cancels, so expand it.
        series = alpha * (1 - length * ((1 - 2 * p) / 3 - length * (1 - 6 * p * (1 - p)) / 12))
        chord = np.where(length < 1e-3, series, 2 * (1 - fall / (p * length)) / (p * length))
        sigma = np.where(best <= -worst, alpha, np.fmin(alpha, chord))
        return LossConstants(alpha, self.curvature_range(low, high, y)[1], p, fall, sigma)

    def curvature_range(self, low: Array, high: Array, y: Array) -> tuple[Array, Array]:
        # From the peak at 0.
        farthest, nearest = (
            np.maximum(-low, high),
            np.maximum(np.maximum(low, -high), 0),
        )
        return self.curvature(farthest, y), self.curvature(nearest, y)

    def third(self, z: Array, y: Array) -> Array:
        return -self.curvature(z, y) * np.tanh(z / 2)

    def slope_change(self, z: Array, y: Array, move: Array) -> Array:
        # With p the sigmoid of −|z|, the change is p(1 − p) / (p + 1/expm1(u)) for a move u towards 0.
        towards_zero = np.where(z > 0, -1.0, 1.0)
        p = -self.slope(np.abs(z), 1.0)
        change = move * towards_zero.astype(move.dtype)
        np.reciprocal(np.expm1(change, out=change), out=change)
        change += p.astype(move.dtype)
        return np.divide((towards_zero * p * (1 - p)).astype(move.dtype), change, out=change)

    def escape_signs(self, y: Array) -> Array:
        return y
