"""The compiled loop of projected gradient descent."""

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.online.loops.active_set import move
from cvx_expconcave.online.loops.dense import dot, inner_kernel
from cvx_expconcave.online.loops.derivatives import Derivatives, slope_of
from cvx_expconcave.online.loops.record import PREDICTION, STEP_SIZE
from cvx_expconcave.online.loops.reduced_hessian import ReducedHessian
from cvx_expconcave.qp.geometry import Face, Geometry

_SQUARES, _REACH = range(2)  # the entries of `sums`: Σ‖gradient‖², and the farthest distance travelled


@inner_kernel
def _damping(loss: Derivatives, t: int, z: float, derivative: float, reach: float) -> float:
    """The fraction to take of a step that would move the prediction by −reach × derivative.

    The step may not pass the example's own best prediction or, if it has none, remove over 80% of its slope.
    """
    fraction, least = 1.0, 0.2
    while derivative != 0 and fraction > 1e-300:
        if slope_of(loss, z - fraction * reach * derivative, t) / derivative >= least:
            break
        if fraction == 1 and least > 0 and slope_of(loss, -np.sign(derivative) * 1e150, t) * derivative < 0:
            least = -1e-6
        else:
            fraction *= 0.8
    return fraction


@inner_kernel
def take_steps(
    fixed_step: float, diameter: float, w: Array, start: Array, sums: Array, geometry: Geometry,
    general: tuple[bool, Array, Array, Face, ReducedHessian, Array, int] | None,
    loss: Derivatives, X: Array, y: Array, played: Array, record: Array,
) -> int:  # fmt: skip
    size = len(w)
    for t in range(len(X)):
        x, travelled = X[t], 0.0
        for j in range(size):
            played[t, j] = w[j]
            travelled += (w[j] - start[j]) ** 2
        z = record[PREDICTION, t] = dot(w, x, size)
        derivative, square, step_size = slope_of(loss, z, t), dot(x, x, size), fixed_step
        sums[_SQUARES] += derivative**2 * square
        if not np.isfinite(sums[_SQUARES]):
            return t
        if np.isnan(fixed_step):
            if derivative**2 * square == 0:
                step_size = 0.0
            elif diameter < np.inf:
                step_size = diameter / np.sqrt(2 * sums[_SQUARES])
            else:
                sums[_REACH] = max(sums[_REACH], np.sqrt(travelled))
                step_size = (sums[_REACH] or (abs(z) + abs(y[t]) or 1.0) / np.sqrt(square)) / np.sqrt(
                    sums[_SQUARES]
                )
                step_size *= _damping(loss, t, z, derivative, step_size * square)
        record[STEP_SIZE, t], coefficient = step_size, step_size * derivative
        if general is None:
            for j in range(size):
                w[j] = min(max(w[j] - coefficient * x[j], geometry.lower[j]), geometry.upper[j])
            length = np.sqrt(dot(w, w, size))
            if not length < np.inf:
                return t
            for j in range(size if length > geometry.l2_radius else 0):
                w[j] *= geometry.l2_radius / length
        else:
            leader, identity, slope, face, factor, work, conic = general
            if not move(identity, slope, x, 0.0, coefficient, leader, geometry, face, factor, work, conic):
                return t
    return len(X)
