"""The one compiled loop of the learners whose step minimises a quadratic."""

from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.domains.active_set import Face, Geometry
from cvx_expconcave.online.callbacks import call
from cvx_expconcave.online.dense import dot, inner_kernel, outer_kernel
from cvx_expconcave.online.learner import PREDICTION, STEP_SIZE
from cvx_expconcave.online.chart import LIFE, Chart
from cvx_expconcave.online.projection import move

# The rows of `vectors`.
SLOPE, SMOOTHING, DIAGONAL, SQUARES, COUNTS = range(5)
# The entries of `sums`.
_ROWS, _WEIGHT, _CURVATURE = range(3)


class Rule(NamedTuple):
    """An example adds (by_row + by_slope·φ′² + by_curvature·φ″)xxᵀ to the matrix, and pushes by its gradient."""

    step_size: float  # NaN to adapt it
    by_row: float = 0.0
    by_slope: float = 0.0
    by_curvature: float = 0.0
    adapts_smoothing: bool = False
    leader: bool = False  # minimise the sum of all the models, not just the last one
    forward: bool = False  # add xxᵀ before playing, as if the target were 0


@outer_kernel
def _retune(matrix: Array, vectors: Array, sums: Array) -> None:
    size, rows = len(matrix), sums[_ROWS]
    typical = vectors[SQUARES].sum() / vectors[COUNTS].sum()
    density = vectors[COUNTS].sum() / rows
    for j in range(size):
        count = vectors[COUNTS, j]
        scale = vectors[SQUARES, j] / max(count, 1.0) + typical * 0.5**count
        vectors[SMOOTHING, j] = scale * density * sums[_WEIGHT] / rows
        matrix[j, j] = vectors[SMOOTHING, j] + vectors[DIAGONAL, j]


@inner_kernel
def take_steps(
    rule: Rule, matrix: Array, vectors: Array, sums: Array, geometry: Geometry, face: Face, chart: Chart, work: Array,
    slope_at: int, curvature_at: int, conic: int, X: Array, y: Array, played: Array, record: Array,
) -> int:  # fmt: skip
    w, size, slope = face.point, len(matrix), vectors[SLOPE]
    adapts_step = np.isnan(rule.step_size)
    for t in range(len(X)):
        x = X[t]
        z = record[PREDICTION, t] = dot(w, x, size)
        if rule.forward:
            if not move(matrix, slope, x, 1.0, z, True, geometry, face, chart, work, conic):
                return t
            z = record[PREDICTION, t] = dot(w, x, size)
        for j in range(size):
            played[t, j] = w[j]
        derivative = call(slope_at, z, y[t])
        curvature = call(curvature_at, z, y[t]) if adapts_step or rule.by_curvature else 0.0
        weight = rule.by_row + rule.by_slope * derivative**2 + rule.by_curvature * curvature
        square = dot(x, x, size)
        if not np.isfinite((derivative**2 + curvature) * square):
            return t
        if (adapts_step or rule.adapts_smoothing) and weight * square > 0:
            sums[_ROWS] += 1
            sums[_WEIGHT] += weight
            sums[_CURVATURE] += curvature
            if rule.adapts_smoothing:
                for j in range(size):
                    vectors[SQUARES, j] += x[j] ** 2
                    vectors[COUNTS, j] += x[j] != 0
                if int(sums[_ROWS]) & int(sums[_ROWS] - 1) == 0:
                    _retune(matrix, vectors, sums)
                    chart.counts[LIFE] = 0
                for j in range(size):
                    vectors[DIAGONAL, j] += weight * x[j] ** 2
        step_size = 2 * sums[_WEIGHT] / sums[_CURVATURE] if adapts_step else rule.step_size
        if not np.isfinite(step_size):
            step_size = 1.0
        record[STEP_SIZE, t] = step_size
        force = -y[t] if rule.forward else step_size * derivative
        if not move(matrix, slope, x, weight, force, rule.leader, geometry, face, chart, work, conic):
            return t
    return len(X)
