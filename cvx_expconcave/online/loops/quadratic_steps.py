"""The compiled loops of the learners that keep a matrix."""

from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.online.loops import tuning
from cvx_expconcave.online.loops.active_set import move
from cvx_expconcave.online.loops.dense import dot, inner_kernel
from cvx_expconcave.online.loops.derivatives import Derivatives, curvature_of, slope_of
from cvx_expconcave.online.loops.record import PREDICTION, RETUNED, STEP_SIZE, WEIGHT
from cvx_expconcave.online.loops.reduced_hessian import UPDATES_LEFT, ReducedHessian
from cvx_expconcave.qp.geometry import Face, Geometry
from cvx_expconcave.qp.region import Region
from cvx_expconcave.qp.support import radius


class Rule(NamedTuple):
    """An example adds weight·xxᵀ to the matrix, and pushes the point by step_size × its gradient."""

    step_size: float  # NaN to adapt it
    by_row: float = 0.0  # the weight is by_row + by_slope·φ′²
    by_slope: float = 0.0
    taylor: bool = False  # the example adds its Taylor model at the end of its step instead
    leader: bool = False  # minimise the sum of all the models, not just the last one
    adapts_smoothing: bool = False
    radius: float = np.inf  # of the domain, for the defaults

    def smoothed(self, smoothing: float | None, region: Region) -> tuple["Rule", float]:
        """The rule for a smoothing, which adapts if it is None, and the multiple of I to start from."""
        if smoothing is not None:
            return self, smoothing
        # Rounded, so that the iterates do not depend on whether the radius is exact or a solver's.
        return self._replace(adapts_smoothing=True, radius=float(f"{radius(region):.5g}") or 1.0), 1.0


@inner_kernel
def take_steps(
    rule: Rule, matrix: Array, vectors: Array, sums: Array, ranges: Array,
    geometry: Geometry, face: Face, factor: ReducedHessian, work: Array, loss: Derivatives,
    conic: int, X: Array, y: Array, played: Array, record: Array,
) -> int:  # fmt: skip
    """Returns how many rows it got through."""
    w, size, slope, adapts_step = face.point, len(matrix), vectors[tuning.SLOPE], np.isnan(rule.step_size)
    tunes = adapts_step or rule.adapts_smoothing or rule.taylor
    for t in range(len(X)):
        x = X[t]
        z = record[PREDICTION, t] = dot(w, x, size)
        for j in range(size):
            played[t, j] = w[j]
        derivative, square = slope_of(loss, z, t), dot(x, x, size)
        if not np.isfinite(derivative**2 * square):
            return t
        curvature = curvature_of(loss, z, t) if tunes else 0.0
        if tunes and square > 0:
            curvature = tuning.anchor(vectors, sums, z, y[t], derivative, curvature)
        weight = curvature if rule.taylor else rule.by_row + rule.by_slope * derivative**2
        step_size, retuned = 1.0 if adapts_step else rule.step_size, False

        if tunes and square > 0 and weight + derivative**2 > tuning.TINY**2:
            suggested = tuning.count(sums, z, derivative, curvature, weight)
            step_size = suggested if adapts_step else step_size
            if rule.adapts_smoothing and tuning.note_scales(vectors, sums, ranges, x):
                tuning.set_smoothing(matrix, vectors, sums, ranges, w, step_size, rule.radius, rule.taylor)
                factor.counts[UPDATES_LEFT], retuned = 0, True
            leverage = tuning.rough_leverage(matrix, x)
            if adapts_step or rule.taylor:
                reach = step_size * leverage
                fraction = tuning.implicit(loss, t, z, derivative, curvature, reach)
                if rule.adapts_smoothing and not rule.taylor:
                    fraction *= tuning.trust(sums, fraction, reach * curvature)
                end = z - fraction * reach * derivative
                curvature = curvature_of(loss, end, t)
                if not rule.taylor:  # adding the row to the matrix divides the step by 1 + weight·leverage
                    weight = rule.by_row + rule.by_slope * (fraction * derivative) ** 2
                    step_size *= fraction * (1 + weight * leverage)
                elif derivative != 0:  # the model is taken at the end, and this is its slope here
                    weight = curvature
                    step_size = (slope_of(loss, end, t) + curvature * (z - end)) / derivative
            tuning.remember(vectors, sums, x, weight)
            tuning.note_curvature(sums, curvature, leverage, size, rule.by_row > 0)

        record[STEP_SIZE, t], record[WEIGHT, t], record[RETUNED, t] = step_size, weight, retuned
        coefficient = step_size * derivative
        tuning.note_push(vectors, sums, x, coefficient)
        if not move(matrix, slope, x, weight, coefficient, rule.leader, geometry, face, factor, work, conic):
            return t
    return len(X)


@inner_kernel
def take_forward_steps(
    rule: Rule, matrix: Array, vectors: Array, sums: Array, ranges: Array,
    geometry: Geometry, face: Face, factor: ReducedHessian, work: Array, loss: Derivatives,
    conic: int, X: Array, y: Array, played: Array, record: Array,
) -> int:  # fmt: skip
    """Vovk–Azoury–Warmuth: take each row in with a target of 0, play, and then put the target right."""
    w, size, slope = face.point, len(matrix), vectors[tuning.SLOPE]
    for half in range(2 * len(X)):
        t, x = half // 2, X[half // 2]
        z = record[PREDICTION, t] = dot(w, x, size)
        record[WEIGHT, t] = 1.0
        for j in range(size):
            played[t, j] = w[j]
        weight, coefficient = (0.0, -y[t]) if half % 2 else (1.0, z)
        if not move(matrix, slope, x, weight, coefficient, rule.leader, geometry, face, factor, work, conic):
            return t
    return len(X)
