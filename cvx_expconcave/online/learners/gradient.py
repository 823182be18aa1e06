"""Projected gradient descent (Zinkevich, 2003): w ← Π(w − ηg), for the Euclidean projection Π.

The default η is that of the adaptive analysis, whose regret is at most D√(2Σ‖g‖²) on a domain of diameter D.
"""

from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.online import quadratic
from cvx_expconcave.online.examples import Examples
from cvx_expconcave.online.learner import FirstOrderLearner
from cvx_expconcave.online.loops.active_set import work_space
from cvx_expconcave.online.loops.callbacks import Callbacks
from cvx_expconcave.online.loops.gradient_steps import take_steps
from cvx_expconcave.online.loops.quadratic_steps import Rule
from cvx_expconcave.online.loops.tuning import SLOPE
from cvx_expconcave.qp.region import Region
from cvx_expconcave.qp.support import diameter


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

    def _advance(self, state: State, region: Region, examples: Examples, played: Array, record: Array) -> int:
        callbacks, projector = Callbacks(), state.projector
        geometry = projector.geometry if projector else region.polytope
        assert geometry is not None
        general = projector and (
            projector.rule.leader, projector.matrix, projector.vectors[SLOPE], projector.face,
            projector.factor, work_space(region.size), projector.conic_address(region, callbacks),
        )  # fmt: skip
        done = take_steps(
            self.step_size or np.nan, state.diameter, state.point, region.start.point, state.sums, geometry,
            general, examples.derivatives, examples.X, examples.net_targets, played, record,
        )  # fmt: skip
        callbacks.check()
        return done


def _is_box_or_ball(region: Region) -> bool:
    if not (shape := region.polytope) or len(shape.b) or shape.l1_radius < np.inf:
        return False
    ends = np.append(region.lower, region.upper)  # clipping and then scaling is exact on a cone
    return shape.l2_radius == np.inf or bool(((ends == 0) | np.isinf(ends)).all())
