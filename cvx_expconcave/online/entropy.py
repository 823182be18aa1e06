"""Exponentiated gradient, and the projection in relative entropy."""

from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import EPS, Array, compiled
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.domains import Domain, Reals, Simplex
from cvx_expconcave.domains.active_set import Face, Geometry, minimize
from cvx_expconcave.domains.polytope import PolytopeRegion
from cvx_expconcave.domains.region import Position, Region
from cvx_expconcave.errors import ConvergenceError
from cvx_expconcave.online.callbacks import Callbacks, call
from cvx_expconcave.online.dense import dot
from cvx_expconcave.online.learner import PREDICTION, STEP_SIZE, FirstOrderLearner

_FLOOR = 1e-250  # a weight that underflowed to 0 could never recover
_SERIES_REACH = 1 / 32  # within it, nine terms give exp to rounding
_ROUNDS = 100


class State(NamedTuple):
    point: Array
    spread: Array  # the sum of the squared ranges of the gradients
    warm: list[Position]

    def copy(self) -> "State":
        return State(self.point.copy(), self.spread.copy(), self.warm.copy())


class ExponentiatedGradient(FirstOrderLearner):
    """Multiply each weight by exp(−step_size × its gradient), and project in relative entropy.

    The domain is intersected with the simplex, and the learner starts from its point of most entropy.

    Args:
        step_size: The default is √(8 log d / Σ range(gradient)²), over the examples so far.
        classes: A classifier's two labels, if the first call may not show both.

    >>> import cvx_expconcave as ce
    >>> ExponentiatedGradient(ce.PortfolioLog(), ce.Simplex(cap=0.6), step_size=5).update([1.1, 0.9]).round(9)
    array([0.6, 0.4])
    """

    def _admit(self, domain: Domain) -> Domain:
        if any(isinstance(part, Simplex) for part in domain.parts):
            return domain
        return Simplex() if domain == Reals() else domain & Simplex()

    def _first_state(self, region: Region, columns: Columns) -> State:
        state = State(np.full(region.size, 1 / region.size), np.zeros(1), [region.start])
        if not (isinstance(region, PolytopeRegion) and _project(state.point, region.geometry)):
            _project_on_region(state, region)
        return state

    def _advance(self, state: State, region: Region, X: Array, y: Array, played: Array, record: Array) -> int:
        callbacks = Callbacks()
        general = callbacks.address(lambda *_: _project_on_region(state, region))
        size = region.size
        polytope = region if isinstance(region, PolytopeRegion) else PolytopeRegion([], size, size)
        done = _take_steps(
            self.step_size or np.nan, state.point, state.spread, polytope.geometry, polytope is region,
            callbacks.derivatives(self.loss)[0], general, X, y, played, record,
        )  # fmt: skip
        callbacks.check()
        return done


@compiled()
def _take_steps(
    fixed_step: float, w: Array, spread: Array, geometry: Geometry, polytope: bool,
    slope_at: int, general: int, X: Array, y: Array, played: Array, record: Array,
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
        derivative = call(slope_at, z, y[t])
        spread[0] += (derivative * (high - low)) ** 2
        if not np.isfinite(spread[0]):
            return t
        step_size = fixed_step
        if np.isnan(fixed_step):
            step_size = np.sqrt(8 * np.log(size) / spread[0]) if spread[0] > 0 else 0.0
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
            w[j] = max(w[j] / total, _FLOOR)
        if (
            not (polytope and (_contains(w, geometry) or _project(w, geometry)))
            and call(general, 0.0, 0.0) != 0
        ):
            return t
    return len(X)


@compiled()
def _contains(w: Array, geometry: Geometry) -> bool:
    outside = False
    for j in range(len(w)):
        outside |= (w[j] < geometry.lower[j]) | (w[j] > geometry.upper[j])
    for r in range(len(geometry.b)):
        excess, size = -geometry.b[r], 0.0
        for j in range(len(w)):
            excess += geometry.A[r, j] * w[j]
            size += abs(geometry.A[r, j] * w[j])
        outside |= (abs(excess) if r < geometry.equalities else excess) > 16 * EPS * size
    return not outside and dot(w, w, len(w)) <= geometry.l2_radius**2


@compiled()
def _respond(target: Array, prices: Array, geometry: Geometry, w: Array, slack: Array) -> None:
    """The best point within the bounds at these prices of the rows, and the rows' slack there."""
    for j in range(len(w)):
        cost = 0.0
        for r in range(len(prices)):
            cost += prices[r] * geometry.A[r, j]
        w[j] = min(max(target[j] * np.exp(min(-cost, 600.0)), geometry.lower[j], _FLOOR), geometry.upper[j])
    for r in range(len(prices)):
        slack[r] = geometry.b[r] - dot(geometry.A[r], w, len(w))


@compiled()
def _project(target: Array, geometry: Geometry) -> bool:
    """Project in place by Newton's method on the rows' prices. A failure leaves the target as it was."""
    A, size, rows = geometry.A, len(target), len(geometry.b)
    floor = np.zeros(rows)
    floor[: geometry.equalities] = -np.inf
    cone = Geometry(floor, np.full(rows, np.inf), np.zeros((0, rows)), np.zeros(0), 0, np.inf, np.inf, rows)
    face = Face(np.zeros(rows), floor == 0, np.ones(rows), np.zeros(1, np.bool_), np.zeros(2))
    prices, slack, w, H = face.point, np.empty(rows), np.empty(size), np.empty((rows, rows))
    _respond(target, prices, geometry, w, slack)
    for _ in range(_ROUNDS):
        settled = True
        for r in range(rows):
            rounding = 0.0
            for j in range(size):
                rounding += 32 * EPS * abs(A[r, j]) * max(w[j], EPS)
            settled &= slack[r] >= -rounding and (slack[r] <= rounding or prices[r] == floor[r])
        if settled:
            if dot(w, w, size) > geometry.l2_radius**2:
                return False
            for j in range(size):
                target[j] = w[j]
            return True
        for r in range(rows):
            for other in range(r + 1):
                total = 1e-30 if r == other else 0.0
                for j in range(size):  # entries at a bound keep a trace of curvature, so steps stay finite
                    free = geometry.lower[j] < w[j] < geometry.upper[j]
                    total += A[r, j] * A[other, j] * w[j] * (1.0 if free else 1e-6)
                H[r, other] = H[other, r] = total
        start = prices.copy()
        if not minimize(H, slack, start, cone, face):
            return False
        direction, fall, reach = prices - start, 0.0, 0.0
        for j in range(size):
            reach = max(reach, abs(dot(direction, A[:, j], rows)))
        fall = dot(direction, slack, rows)
        # The dual is convex, so bisect on its slope until that has all but vanished.
        low, high, length = 0.0, 1.0, min(1.0, 30 / reach)
        for _ in range(60):
            for r in range(rows):
                prices[r] = max(start[r] + length * direction[r], floor[r])
            _respond(target, prices, geometry, w, slack)
            rise = dot(direction, slack, rows)
            if reach < 1e-9 or (rise <= -0.1 * fall and (high == 1.0 or rise >= 0.5 * fall)):
                break
            low, high = (low, 0.999999 * length) if rise > 0 else (length, high)
            length = (low + high) / 2
        for r in range(rows):
            face.fixed[r] = prices[r] == floor[r]
    return False


def _project_on_region(state: State, region: Region) -> float:
    """Project in place by Newton's method on the weights, for domains that are curved or degenerate."""
    target, position = state.point.copy(), state.warm[0]
    w = target
    for _ in range(_ROUNDS):
        scale = np.maximum(w, 1e-18)
        position = region.minimize_quadratic(np.diag(1 / scale), np.log(w / target), w, position)
        # The model can overshoot 0, where the entropy's slope is infinite.
        w, last = np.maximum(position.point, np.maximum(w / 20, _FLOOR)), w
        if np.abs(w - last).max() <= 1e-13:
            state.point[:], state.warm[0] = np.clip(w, region.lower, region.upper), position
            return 0.0
    raise ConvergenceError("the projection in relative entropy did not settle")
