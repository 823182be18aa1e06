"""Exponentiated gradient (Kivinen and Warmuth, 1997): mirror descent with the entropy.

Each step takes w ∝ w·exp(−ηg), and then the point of the domain nearest to that in relative entropy.
"""

from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.domains import Domain, Reals, Simplex
from cvx_expconcave.errors import ConvergenceError
from cvx_expconcave.online.examples import Examples
from cvx_expconcave.online.learner import FirstOrderLearner
from cvx_expconcave.online.loops.callbacks import Callbacks
from cvx_expconcave.online.loops.entropy_steps import take_steps
from cvx_expconcave.qp.geometry import Geometry, assemble
from cvx_expconcave.qp.region import QpSolution, Region
from cvx_expconcave.qp.separable import FLOOR, dual_cone, project

_ROUNDS = 100  # tuned: a weight falls at most twentyfold in each, so these reach 1e-130


class State(NamedTuple):
    point: Array
    spread: Array  # the sum of the squared ranges of the gradients
    warm: list[QpSolution]
    geometry: Geometry  # unconstrained where the region is conic
    cone: Geometry  # of the rows' multipliers

    def copy(self) -> "State":
        return State(self.point.copy(), self.spread.copy(), self.warm.copy(), self.geometry, self.cone)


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
        if any(type(part) is Simplex for part in domain.parts):
            return domain
        return Simplex() if domain == Reals() else domain & Simplex()

    def _first_state(self, region: Region, columns: Columns) -> State:
        size = region.size
        geometry = region.polytope or assemble([], size, size)
        shapes = geometry, dual_cone(geometry)
        state = State(np.full(size, 1 / size), np.zeros(1), [region.start], *shapes)
        if not (region.polytope and project(state.point, *shapes, True)):
            _project_on_region(state, region)
        return state

    def _advance(self, state: State, region: Region, examples: Examples, played: Array, record: Array) -> int:
        callbacks = Callbacks()
        general = callbacks.address(lambda *_: _project_on_region(state, region))
        done = take_steps(
            self.step_size or np.nan, state.point, state.spread, state.geometry, state.cone,
            region.polytope is not None, examples.derivatives, general, examples.X, played, record,
        )  # fmt: skip
        callbacks.check()
        return done


def _project_on_region(state: State, region: Region) -> float:
    """Project in place by Newton's method on the weights, for domains that are curved or degenerate."""
    target, qp = state.point.copy(), state.warm[0]
    w = target
    for _ in range(_ROUNDS):
        scale = np.maximum(w, 1e-18)
        qp = region.minimize_quadratic(np.diag(1 / scale), np.log(w / target), w, qp)
        # The model can overshoot 0, where the entropy's slope is infinite.
        w, last = np.maximum(qp.point, np.maximum(w / 20, FLOOR)), w
        if np.abs(w - last).max() <= 1e-13:
            state.point[:], state.warm[0] = np.clip(w, region.lower, region.upper), qp
            return 0.0
    raise ConvergenceError("the projection in relative entropy did not converge")
