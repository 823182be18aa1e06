"""The compiled loop of exponentiated gradient: w ∝ w·exp(−ηg), projected by `qp/separable.py`."""

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.online.loops.callbacks import call
from cvx_expconcave.online.loops.dense import dot, outer_kernel
from cvx_expconcave.online.loops.derivatives import Derivatives, slope_of
from cvx_expconcave.online.loops.record import PREDICTION, STEP_SIZE
from cvx_expconcave.qp.active_set.working_set import slack_of
from cvx_expconcave.qp.geometry import Geometry
from cvx_expconcave.qp.separable import FLOOR, project

_SERIES_REACH = 1 / 32  # within it, nine terms give exp to rounding


@outer_kernel
def take_steps(
    fixed_step: float, w: Array, spread: Array, geometry: Geometry, cone: Geometry, polytope: bool,
    loss: Derivatives, general: int, X: Array, played: Array, record: Array,
) -> int:  # fmt: skip
    size = len(w)
    for t in range(len(X)):
        z, low, high = 0.0, X[t, 0], X[t, 0]
        for j in range(size):
            played[t, j] = w[j]
            z += w[j] * X[t, j]
        for j in range(size):
            low, high = min(low, X[t, j]), max(high, X[t, j])
        record[PREDICTION, t] = z
        derivative = slope_of(loss, z, t)
        spread[0] += (derivative * (high - low)) ** 2
        if not np.isfinite(spread[0]):
            return t
        step_size = fixed_step
        if np.isnan(fixed_step):
            step_size = np.sqrt(8 * np.log(size)) / np.sqrt(spread[0]) if spread[0] > 0 else 0.0
        record[STEP_SIZE, t] = step_size
        rate, total = -step_size * derivative, 0.0
        top = high if rate > 0 else low
        if abs(rate) * (high - low) <= _SERIES_REACH:  # unlike exp, the series is vectorised
            for j in range(size):
                u = rate * (X[t, j] - top)
                tail = 1 / 120 + u * (1 / 720 + u * (1 / 5040 + u / 40320))
                w[j] += w[j] * u * (1 + u * (1 / 2 + u * (1 / 6 + u * (1 / 24 + u * tail))))
                total += w[j]
        else:
            for j in range(size):
                w[j] *= np.exp(rate * (X[t, j] - top))
                total += w[j]
        for j in range(size):
            w[j] = max(w[j] / total, FLOOR)
        if (
            not (polytope and (_contains(w, geometry) or project(w, geometry, cone, True)))
            and call(general, 0.0, 0.0) != 0
        ):
            return t
    return len(X)


@outer_kernel
def _contains(w: Array, geometry: Geometry) -> bool:
    outside = False
    for j in range(len(w)):
        outside |= (w[j] < geometry.lower[j]) | (w[j] > geometry.upper[j])
    for r in range(len(geometry.b)):
        slack, rounding = slack_of(geometry.A[r], geometry.b[r], w)
        outside |= (abs(slack) if r < geometry.equalities else -slack) > rounding
    return not outside and (geometry.l2_radius == np.inf or dot(w, w, len(w)) <= geometry.l2_radius**2)
