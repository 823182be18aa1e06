"""Projected gradient descent."""

from typing import Any, NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.domains.active_set import Face, Geometry
from cvx_expconcave.domains.polytope import PolytopeRegion
from cvx_expconcave.domains.region import Region
from cvx_expconcave.domains.support import diameter
from cvx_expconcave.online import quadratic
from cvx_expconcave.online.callbacks import Callbacks, call
from cvx_expconcave.online.chart import Chart
from cvx_expconcave.online.dense import dot, inner_kernel
from cvx_expconcave.online.learner import PREDICTION, STEP_SIZE, FirstOrderLearner
from cvx_expconcave.online.projection import move, work_space
from cvx_expconcave.online.quadratic_steps import Rule
from cvx_expconcave.online.tuning import SLOPE, damping

_SQUARES, _REACH = range(2)


class State(NamedTuple):
    point: Array
    sums: Array
    diameter: float
    projector: quadratic.State | None  # None for a box or a ball, which need no matrix

    def copy(self) -> "State":
        projector = self.projector.copy() if self.projector else None
        return State(
            projector.point if projector else self.point.copy(), self.sums.copy(), self.diameter, projector
        )


class ProjectedGradient(FirstOrderLearner):
    """Play the Euclidean projection of w − step_size × gradient.

    Args:
        step_size: The default is D/√(2Σ‖gradient‖²), over the examples so far, with D the domain's diameter.
            On an unbounded domain the farthest distance travelled stands for D/√2, and no step overshoots.
        classes: A classifier's two labels, if the first call may not show both.

    >>> import cvx_expconcave as ce
    >>> ProjectedGradient(ce.Squared(), ce.L2Ball(1), step_size=1).update([3.0, 4.0], 1.0).round(9)
    array([0.6, 0.8])
    """

    def _first_state(self, region: Region, columns: Columns) -> State:
        projector = None if _is_box_or_ball(region) else quadratic.State.first(Rule(1.0), 1.0, region)
        return State(
            region.start.point.copy(), np.zeros(2), np.inf if self.step_size else diameter(region), projector
        )

    def _advance(self, state: State, region: Any, X: Array, y: Array, played: Array, record: Array) -> int:
        callbacks, projector = Callbacks(), state.projector
        geometry = projector.geometry if projector else region.geometry
        general = projector and (
            projector.rule, projector.matrix, projector.vectors[SLOPE], projector.face, projector.chart,
            work_space(region.size), projector.conic_address(region, callbacks),
        )  # fmt: skip
        done = _take_steps(
            self.step_size or np.nan, state.diameter, state.point, region.start.point, state.sums, geometry,
            general, callbacks.derivatives(self.loss)[0], X, y, played, record,
        )  # fmt: skip
        callbacks.check()
        return done


def _is_box_or_ball(region: Region) -> bool:
    if not isinstance(region, PolytopeRegion) or len(region.geometry.b) or region.geometry.l1_radius < np.inf:
        return False
    ends = np.append(region.lower, region.upper)  # clipping and then scaling is exact on a cone
    return region.geometry.l2_radius == np.inf or bool(((ends == 0) | np.isinf(ends)).all())


@inner_kernel
def _take_steps(
    fixed_step: float, diameter: float, w: Array, start: Array, sums: Array, geometry: Geometry,
    general: tuple[Rule, Array, Array, Face, Chart, Array, int] | None,
    slope_at: int, X: Array, y: Array, played: Array, record: Array,
) -> int:  # fmt: skip
    size = len(w)
    for t in range(len(X)):
        x, travelled = X[t], 0.0
        for j in range(size):
            played[t, j] = w[j]
            travelled += (w[j] - start[j]) ** 2
        z = record[PREDICTION, t] = dot(w, x, size)
        derivative, square, step_size = call(slope_at, z, y[t]), dot(x, x, size), fixed_step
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
                step_size *= damping(slope_at, z, y[t], derivative, step_size * square)
        record[STEP_SIZE, t], force = step_size, step_size * derivative
        if general is None:
            for j in range(size):
                w[j] = min(max(w[j] - force * x[j], geometry.lower[j]), geometry.upper[j])
            length = np.sqrt(dot(w, w, size))
            if not length < np.inf:
                return t
            for j in range(size if length > geometry.l2_radius else 0):
                w[j] *= geometry.l2_radius / length
        else:
            rule, identity, slope, face, chart, work, conic = general
            if not move(identity, slope, x, 0.0, force, rule.leader, geometry, face, chart, work, conic):
                return t
    return len(X)
