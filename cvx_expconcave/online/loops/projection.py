"""Follow the minimiser of a quadratic over a polytope while its Hessian gains rank-one terms.

The domains' routine, `minimize`, finds the face. From then on the inverse of the Hessian on that face is
updated, at O(d²) for a step or for a bound that comes or goes, and a small face is charted anew for any other
change. A point is accepted only if it is feasible and its multipliers have the right signs. Anything else
goes back to `minimize`, as does a step every so often, which wipes out rounding.
"""

import numpy as np

from cvx_expconcave.arrays import EPS, Array
from cvx_expconcave.domains.active_set import minimize
from cvx_expconcave.domains.geometry import Face, Geometry
from cvx_expconcave.online.loops.callbacks import call
from cvx_expconcave.online.loops.chart import (
    CHURN,
    LIFE,
    LOOSE,
    RANK,
    Chart,
    draw,
    extend,
    fix,
    free,
    restrict,
)
from cvx_expconcave.online.loops.dense import add_outer, dot, inner_kernel, multiply, outer_kernel, spliced

_LARGEST_UPDATE = 1e3  # an update that shrinks the inverse by more would cancel too many digits
_LIFETIME = 1000  # updates between calls of `minimize`, beyond 10 for each column
_BALL_ROUNDS = 150

# The rows of the work space.
_REDUCED, _IMAGE, _STEP, _PULL, _TRIAL = range(5)


def work_space(size: int) -> Array:
    return np.empty((5, size))


@inner_kernel
def _solve(chart: Chart, gradient: Array, factor: float, move: Array, work: Array) -> None:
    restrict(chart, gradient, work[_REDUCED])
    multiply(chart.inverse, work[_REDUCED], work[_IMAGE], chart.counts[LOOSE])
    extend(chart, work[_IMAGE], factor, move)


@inner_kernel
def _meet_ball(w: Array, radius: float, chart: Chart, work: Array) -> float:
    """Bend the step so that it respects the L2 ball. Returns the ball's multiplier, or NaN.

    With u the end of the step, P the inverse and δ the multiplier less the chart's shift, the new point is
    v = u − δPv. Each round applies that map, with the δ that lands on the sphere. It contracts for small δP.
    """
    size, shift, step, pull, trial = len(w), chart.shift[0], work[_STEP], work[_PULL], work[_TRIAL]
    excess = -(radius**2)
    for j in range(size):
        trial[j] = w[j] + step[j]
        excess += trial[j] * trial[j]
    if excess <= 0 and shift == 0:
        return 0.0
    change = np.inf
    for _ in range(_BALL_ROUNDS):
        _solve(chart, trial, 1.0, pull, work)
        along, square = 0.0, 0.0
        for j in range(size):
            along += (w[j] + step[j]) * pull[j]
            square += pull[j] * pull[j]
        root = excess / (along + np.sqrt(along * along - square * excess))
        delta = -shift if root < -shift else root
        before, change = change, 0.0
        for j in range(size):
            entry = w[j] + step[j] - delta * pull[j]
            change += (entry - trial[j]) ** 2
            trial[j] = entry
        if not change < 0.7 * before:
            break
        if change <= (16 * EPS * radius) ** 2:
            for j in range(size):
                step[j] -= delta * pull[j]
            return shift + delta
    return np.nan


@inner_kernel
def _shorten(geometry: Geometry, face: Face, step: Array, end: Array) -> int:
    """Cut the step at the first limit, and find its end. Returns that entry, or d + that row, or −1."""
    w, lower, upper, outside = face.point, geometry.lower, geometry.upper, face.active[-1]
    for j in range(len(w)):
        end[j] = w[j] + step[j]
        outside |= (end[j] < lower[j]) | (end[j] > upper[j])
    length, blocker, place = 1.0, -1, 0.0
    for j in range(len(w) if outside else 0):
        limit = min(max(end[j], lower[j]), upper[j])
        if face.active[-1] and limit * face.sign[j] < 0:
            limit = 0.0
        if limit != end[j] and (limit - w[j]) / step[j] <= length:
            length, blocker, place = (limit - w[j]) / step[j], j, limit
    for r in range(geometry.equalities, len(geometry.b)):
        row, limit = geometry.A[r], geometry.b[r]
        if not face.active[r] and dot(row, end, len(w)) > limit:
            slack, rise = max(limit - dot(row, w, len(w)), 0.0), dot(row, step, len(w))
            if rise > 0 and slack / rise <= length:
                length, blocker = slack / rise, len(w) + r
    if blocker >= 0:
        for j in range(len(w)):
            step[j] *= length
            end[j] = min(max(w[j] + step[j], lower[j]), upper[j])
        if blocker < len(w):
            end[blocker] = place
    return blocker


@inner_kernel
def _within_l1(geometry: Geometry, face: Face, end: Array) -> bool:
    total = 0.0
    for j in range(len(end)):
        total += abs(end[j])
    return total < np.inf and (face.active[-1] or total <= geometry.l1_radius)


@inner_kernel
def _follow(H: Array, step: Array, chart: Chart, slope: Array) -> None:
    """Add H·step to the slope, passing over the entries that are fixed."""
    loose = chart.counts[LOOSE]
    for a in range(loose + chart.counts[RANK]):
        entry = chart.order[0, a] if a < loose else chart.order[1, a - loose]
        length = step[entry]
        for j in range(len(slope)):
            slope[j] += length * H[entry, j]


@inner_kernel
def _release(slope: Array, geometry: Geometry, face: Face, chart: Chart, force: Array) -> int:
    """Let go of a row whose multiplier is wrong, or else the worst entry. Returns it as `_shorten` does."""
    w, size, rows, prices = face.point, len(slope), len(geometry.b), face.multipliers
    for j in range(size):
        force[j] = slope[j] + prices[-1] * w[j]
    for r in range(rows + 1):
        prices[r] = 0.0
        for k in range(chart.counts[RANK] if face.active[r] else 0):
            prices[r] -= chart.table[k, size + r] * force[chart.order[1, k]]
        if r >= geometry.equalities and prices[r] < 0:
            face.active[r] = False
            return size + r
    for r in range(rows):
        price = prices[r]
        for j in range(size if face.active[r] else 0):
            force[j] += price * geometry.A[r, j]
    best, most, side, l1 = -1, 0.0, 0.0, prices[rows]
    for j in range(size):
        up = -force[j] - (l1 if w[j] >= 0 else -l1) if w[j] < geometry.upper[j] else 0.0
        down = force[j] - (l1 if w[j] <= 0 else -l1) if w[j] > geometry.lower[j] else 0.0
        if face.fixed[j] & (max(up, down) > most):
            best, most, side = j, max(up, down), w[j] if w[j] != 0 else up - down
    if best >= 0:
        face.fixed[best], face.sign[best] = False, 1.0 if side > 0 else -1.0
    return best


@spliced
def _glide(
    H: Array, slope: Array, x: Array, weight: float, force: float, leader: bool,
    geometry: Geometry, face: Face, chart: Chart, work: Array,
) -> bool:  # fmt: skip
    """Make for the minimiser within the chart, keeping the slope in step. Returns whether it got there."""
    w, size, loose = face.point, len(x), chart.counts[LOOSE]
    reduced, image, step, end = work[_REDUCED], work[_IMAGE], work[_STEP], work[_TRIAL]
    restrict(chart, x, reduced)
    multiply(chart.inverse, reduced, image, loose)
    growth = 1 + weight * dot(reduced, image, loose)
    if not 1 <= growth <= _LARGEST_UPDATE:
        return False
    if weight != 0:
        add_outer(chart.inverse, image, -weight / growth, loose)
    for turn in range(size + 4):
        if leader or turn:
            for j in range(size):
                end[j] = slope[j] + chart.shift[0] * w[j]
            _solve(chart, end, -1.0, step, work)
        else:
            extend(chart, image, -force / growth, step)
        ball = _meet_ball(w, geometry.l2_radius, chart, work) if geometry.l2_radius < np.inf else 0.0
        blocker = _shorten(geometry, face, step, end)
        if not (ball >= 0 and _within_l1(geometry, face, end)):
            return False
        face.multipliers[-1] = ball
        for j in range(size):
            w[j], step[j] = end[j], end[j] - w[j]
        if blocker < 0 and chart.counts[LOOSE] == size and not leader:
            return True
        _follow(H, step, chart, slope)
        if blocker >= size:
            face.active[blocker - size], followed = True, False
        elif blocker >= 0:
            face.fixed[blocker], followed = True, fix(chart, blocker, reduced)
        else:
            entry = _release(slope, geometry, face, chart, end)
            if entry < 0:
                return True
            followed = entry < size and free(H, geometry, face, chart, entry, reduced, image)
        small = chart.counts[LOOSE] ** 3 <= 4 * size**2  # then a chart costs less than a round of `minimize`
        if not (followed or (small and draw(H, chart.shift[0], geometry, face, chart))):
            return False
        chart.counts[LIFE] -= 1
    return False


@outer_kernel
def _jump(
    H: Array, slope: Array, leader: bool, geometry: Geometry, face: Face, chart: Chart, conic: int
) -> bool:
    """Finish the step by the domain's own routine, and chart the face unless charts have not been lasting."""
    w, size, center, step = face.point, len(slope), face.point.copy(), np.empty(len(slope))
    for j in range(size):
        if w[j] != 0:
            face.sign[j] = np.sign(w[j])
    if not (call(conic, 0.0, 0.0) == 0 if conic else minimize(H, slope, center, geometry, face)):
        return False
    for j in range(size):
        step[j] = w[j] - center[j]
    for j in range(size):
        slope[j] += dot(H[j], step, size)
    chart.counts[LIFE] = 0
    if not conic and chart.counts[CHURN] < 40:
        chart.counts[CHURN] += 4
        if draw(H, face.multipliers[-1] if leader else 0.0, geometry, face, chart):
            chart.counts[LIFE] = _LIFETIME + 10 * size
    return np.isfinite(dot(slope, step, size))


@spliced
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
    chart.counts[CHURN] = max(chart.counts[CHURN] - 1, 0)
    chart.counts[LIFE] -= 1
    if chart.counts[LIFE] >= 0 and _glide(H, slope, x, weight, force, leader, geometry, face, chart, work):
        chart.counts[CHURN] = max(chart.counts[CHURN] - 3, 0)
        return True
    return _jump(H, slope, leader, geometry, face, chart, conic)
