"""Follow the minimiser of a quadratic over a polytope while its Hessian gains rank-one terms.

The domains' routine, `minimize`, finds the face. While that face stands, the inverse of the Hessian on it
is updated instead, at O(d²) a step, and each step is accepted only if it is feasible and its multipliers
have the right signs. `minimize` runs again every so often regardless, which wipes out rounding.
"""

from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import EPS, Array, compiled
from cvx_expconcave.domains.active_set import Face, Geometry, eliminate, minimize
from cvx_expconcave.online.callbacks import call
from cvx_expconcave.online.dense import add_outer, dot, multiply

_LIFETIME = 1000  # steps that one inverse serves, beyond 10 for each column
_LARGEST_UPDATE = 1e3  # an update that shrinks the inverse by more would cancel too many digits
_LEAST_PIVOT = 1e-9  # relative to the diagonal; below it an explicit inverse is too coarse
_BALL_ROUNDS = 100

# The entries of `Chart.numbers`.
LIFE, LOOSE, RANK, SHIFT, CHURN = range(5)
# The rows of the work space.
_REDUCED, _IMAGE, _STEP, _PULL, _TRIAL, _SLOPE, _PRICES = range(7)


class Chart(NamedTuple):
    """Coordinates on a face: loose entries move freely, and a basic entry for each active row follows."""

    inverse: Array  # of the Hessian, shifted by a ball's multiplier, in the loose entries
    table: Array  # for each basic entry, how it follows the loose ones, and then its part in each row's price
    order: Array  # the loose entries, then the basic ones
    numbers: Array


def new_chart(geometry: Geometry) -> Chart:
    size, rows = len(geometry.lower), len(geometry.b) + 1
    table = np.zeros((min(rows, size), size + 1 + rows))
    return Chart(np.zeros((size, size)), table, np.zeros(size, np.int64), np.zeros(5))


@compiled()
def work_space(face: Face) -> Array:
    return np.zeros((7, max(len(face.point), len(face.multipliers))))


@compiled()
def _reduce(chart: Chart, vector: Array, reduced: Array) -> None:
    """A gradient in the loose entries."""
    loose = int(chart.numbers[LOOSE])
    for a in range(loose):
        reduced[a] = vector[chart.order[a]]
    for r in range(int(chart.numbers[RANK])):
        entry = vector[chart.order[loose + r]]
        for a in range(loose):
            reduced[a] -= chart.table[r, a] * entry


@compiled()
def _expand(chart: Chart, reduced: Array, factor: float, move: Array) -> None:
    """A move of the loose entries, times a factor, in all entries."""
    loose = int(chart.numbers[LOOSE])
    for j in range(len(chart.order)):
        move[j] = 0.0
    for a in range(loose):
        move[chart.order[a]] = factor * reduced[a]
    for r in range(int(chart.numbers[RANK])):
        move[chart.order[loose + r]] = -factor * dot(chart.table[r], reduced, loose)


@compiled()
def _draw_chart(H: Array, shift: float, geometry: Geometry, face: Face, chart: Chart, work: Array) -> None:
    size, rows = len(H), np.flatnonzero(face.active)
    table, scale = np.zeros((len(rows), size + 1 + len(face.active))), np.empty(size)
    for k, r in enumerate(rows):
        for j in range(size):
            if not face.fixed[j]:
                table[k, j] = geometry.A[r, j] if r < len(geometry.b) else face.sign[j]
        table[k, size + 1 + r] = 1.0
    for j in range(size):
        scale[j] = 0.0 if face.fixed[j] else 1 / np.sqrt(H[j, j] + shift)
    pivots = eliminate(table, scale)
    for pivot in pivots:
        if pivot >= 0:
            scale[pivot] = 0.0
    loose, rank, order, inverse = 0, 0, chart.order, chart.inverse
    for j in range(size):
        if scale[j] > 0:
            order[loose] = j
            loose += 1
    for k, pivot in enumerate(pivots):
        if pivot >= 0:
            order[loose + rank] = pivot
            for a in range(table.shape[1]):
                chart.table[rank, a] = table[k, order[a] if a < loose else a]
            rank += 1
    chart.numbers[LOOSE], chart.numbers[RANK], chart.numbers[SHIFT] = loose, rank, shift

    column, reduced = work[_PULL], work[_REDUCED]
    for a in range(loose):
        for j in range(size):
            column[j] = H[order[a], j]
        column[order[a]] += shift
        for r in range(rank):
            basic, factor = order[loose + r], chart.table[r, a]
            for j in range(size):
                column[j] -= factor * H[basic, j]
            column[basic] -= factor * shift
        _reduce(chart, column, reduced)
        for c in range(loose):
            inverse[a, c] = -reduced[c]
    for a in range(loose):  # sweeping each entry of −H in turn leaves the inverse of H
        pivot = inverse[a, a]
        if not -pivot * scale[order[a]] ** 2 > _LEAST_PIVOT:
            return
        for c in range(loose):
            column[c] = inverse[a, c]
        add_outer(inverse, column, -1 / pivot, loose)
        for c in range(loose):
            inverse[a, c] = inverse[c, a] = column[c] / pivot
        inverse[a, a] = -1 / pivot
    chart.numbers[LIFE] = _LIFETIME + 10 * size


@compiled()
def _meet_ball(w: Array, radius: float, last: float, chart: Chart, work: Array) -> float:
    """Bend the step so that it respects the L2 ball. Returns the ball's multiplier, or NaN.

    With P the inverse and δ the multiplier less the chart's shift, the new point is v = u − δPv. Each round
    applies that map, with the δ that lands on the sphere. It contracts when δP is small.
    """
    size, loose, shift = len(w), int(chart.numbers[LOOSE]), chart.numbers[SHIFT]
    step, pull, trial, reduced, image = work[_STEP], work[_PULL], work[_TRIAL], work[_REDUCED], work[_IMAGE]
    if last != shift:
        _reduce(chart, w, reduced)
        multiply(chart.inverse, reduced, image, loose)
        _expand(chart, image, last - shift, pull)
        for j in range(size):
            step[j] += pull[j]
    excess = -(radius**2)
    for j in range(size):
        trial[j] = w[j] + step[j]
        excess += trial[j] ** 2
    if excess <= 0 and shift == 0:
        return 0.0
    change = np.inf
    for _ in range(_BALL_ROUNDS):
        _reduce(chart, trial, reduced)
        multiply(chart.inverse, reduced, image, loose)
        _expand(chart, image, 1.0, pull)
        along, square = 0.0, 0.0
        for j in range(size):
            along += (w[j] + step[j]) * pull[j]
            square += pull[j] ** 2
        root = excess / (along + np.sqrt(along**2 - square * excess))
        delta = -shift if root < -shift else root
        before, change = change, 0.0
        for j in range(size):
            entry = w[j] + step[j] - delta * pull[j]
            change += (entry - trial[j]) ** 2
            trial[j] = entry
        if not change < 0.6 * before:
            break
        if change <= (16 * EPS * radius) ** 2:
            for j in range(size):
                step[j] -= delta * pull[j]
            return shift + delta
    return np.nan


@compiled()
def _is_feasible(geometry: Geometry, face: Face, step: Array) -> bool:
    w, outside, total = face.point, False, 0.0
    for j in range(len(w)):
        entry = w[j] + step[j]
        outside |= not (geometry.lower[j] <= entry) & (entry <= geometry.upper[j])
        total += abs(entry)
    if outside or not total < np.inf:
        return False
    if face.active[-1]:
        for j in range(len(w)):
            if (w[j] + step[j]) * face.sign[j] < 0:
                return False
    elif total > geometry.l1_radius:
        return False
    for r in range(geometry.equalities, len(geometry.b)):
        if not face.active[r]:
            total = 0.0
            for j in range(len(w)):
                total += geometry.A[r, j] * (w[j] + step[j])
            if total > geometry.b[r]:
                return False
    return True


@compiled()
def _is_optimal(ball: float, geometry: Geometry, face: Face, chart: Chart, work: Array) -> bool:
    """Whether every multiplier at the end of the step has its right sign."""
    w, slope, prices, force = face.point, work[_SLOPE], work[_PRICES], work[_PULL]
    size, rows, loose = len(w), len(geometry.b), int(chart.numbers[LOOSE])
    for j in range(size):
        force[j] = slope[j] + ball * (w[j] + work[_STEP, j])
    for r in range(rows + 1):
        prices[r] = 0.0
        if face.active[r]:
            for k in range(int(chart.numbers[RANK])):
                prices[r] -= chart.table[k, size + 1 + r] * force[chart.order[loose + k]]
            if r >= geometry.equalities and prices[r] < 0:
                return False
    for r in range(rows):
        if face.active[r]:
            for j in range(size):
                force[j] += prices[r] * geometry.A[r, j]
    wrong, l1 = False, prices[rows]
    for j in range(size):
        rises = (w[j] < geometry.upper[j]) & (force[j] + (l1 if w[j] >= 0 else -l1) < 0)
        falls = (w[j] > geometry.lower[j]) & (force[j] - (l1 if w[j] <= 0 else -l1) > 0)
        wrong |= face.fixed[j] & (rises | falls)
    return not wrong


@compiled()
def _glide(
    H: Array, slope: Array, x: Array, weight: float, force: float, leader: bool,
    geometry: Geometry, face: Face, chart: Chart, work: Array,
) -> bool:  # fmt: skip
    """Take the step on the present face, if it is the exact one."""
    w, size, loose = face.point, len(x), int(chart.numbers[LOOSE])
    reduced, image, step, after = work[_REDUCED], work[_IMAGE], work[_STEP], work[_SLOPE]
    _reduce(chart, x, reduced)
    multiply(chart.inverse, reduced, image, loose)
    growth = 1 + weight * dot(reduced, image, loose)
    if not 1 <= growth <= _LARGEST_UPDATE:
        return False
    if weight != 0:
        add_outer(chart.inverse, image, -weight / growth, loose)
    _expand(chart, image, -force / growth, step)
    ball = 0.0
    if geometry.l2_radius < np.inf:
        ball = _meet_ball(w, geometry.l2_radius, face.multipliers[-1] * leader, chart, work)
    if not (ball >= 0 and _is_feasible(geometry, face, step)):
        return False
    if leader or loose + geometry.equalities != size or chart.numbers[RANK] != geometry.equalities:
        for j in range(size):
            after[j] = slope[j]
        for a in range(loose + int(chart.numbers[RANK])):
            entry = chart.order[a]
            move = step[entry]
            for j in range(size):
                after[j] += move * H[entry, j]
        if not _is_optimal(ball, geometry, face, chart, work):
            return False
        for j in range(size):
            slope[j] = after[j]
    for j in range(size):
        w[j] += step[j]
    face.multipliers[-1] = ball
    return True


@compiled()
def _jump(
    H: Array, slope: Array, leader: bool, geometry: Geometry, face: Face, chart: Chart, work: Array, conic: int
) -> bool:  # fmt: skip
    """Take the step by the domain's own routine, and chart the face unless faces have not been lasting."""
    w, size = face.point, len(slope)
    center, fixed, active = w.copy(), face.fixed.copy(), face.active.copy()
    if not (call(conic, 0.0, 0.0) == 0 if conic else minimize(H, slope, center, geometry, face)):
        return False
    step, image, changed = work[_STEP], work[_IMAGE], False
    for j in range(size):
        step[j] = w[j] - center[j]
        changed |= fixed[j] != face.fixed[j]
    for r in range(len(active)):
        changed |= active[r] != face.active[r]
    if leader:
        multiply(H, step, image, size)
        for j in range(size):
            slope[j] += image[j]
    chart.numbers[LIFE] = 0
    chart.numbers[CHURN] += 0.1 * changed
    if not conic and chart.numbers[CHURN] < 0.6:
        _draw_chart(H, face.multipliers[-1] * leader, geometry, face, chart, work)
    return np.isfinite(dot(step, step, size))


@compiled()
def move(
    H: Array, slope: Array, x: Array, weight: float, force: float, leader: bool,
    geometry: Geometry, face: Face, chart: Chart, work: Array, conic: int,
) -> bool:  # fmt: skip
    """Add weight·xxᵀ to the Hessian and force·x to the slope at the point, and go to the new minimiser.

    A leader carries its slope from step to step, and any other learner starts each step from a slope of 0.
    `conic`, unless 0, is the address of a function that minimises in place of the polytope's routine.
    Returns whether it succeeded.
    """
    if weight != 0:
        add_outer(H, x, weight, len(x))
    for j in range(len(x)):
        slope[j] = (slope[j] if leader else 0.0) + force * x[j]
    chart.numbers[CHURN] *= 0.9
    chart.numbers[LIFE] -= 1
    if chart.numbers[LIFE] >= 0 and _glide(H, slope, x, weight, force, leader, geometry, face, chart, work):
        return True
    return _jump(H, slope, leader, geometry, face, chart, work, conic)
