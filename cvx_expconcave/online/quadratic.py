"""The state of the learners that keep a matrix, and its link to the compiled loop."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.domains.active_set import Face, Geometry
from cvx_expconcave.domains.polytope import PolytopeRegion
from cvx_expconcave.domains.region import Position, Region
from cvx_expconcave.errors import DataError
from cvx_expconcave.online.callbacks import Callbacks
from cvx_expconcave.online.learner import Learner
from cvx_expconcave.online.chart import Chart, new_chart
from cvx_expconcave.online.projection import work_space
from cvx_expconcave.online.quadratic_steps import SLOPE, SMOOTHING, Rule, take_steps

MOST_COLUMNS = 5000


class State(NamedTuple):
    rule: Rule
    geometry: Geometry  # unconstrained where the region is conic
    matrix: Array
    vectors: Array
    sums: Array
    face: Face
    chart: Chart
    warm: list[Position]  # a conic region's last position

    @property
    def point(self) -> Array:
        return self.face.point

    def copy(self) -> "State":
        arrays = self.matrix.copy(), self.vectors.copy(), self.sums.copy()
        face, chart = (
            Face._make(map(np.ndarray.copy, self.face)),
            Chart._make(map(np.ndarray.copy, self.chart)),
        )
        return State(self.rule, self.geometry, *arrays, face, chart, self.warm.copy())


class QuadraticLearner(Learner):
    """A learner that starts from the feasible point nearest 0, and minimises a quadratic at each step."""

    @abstractmethod
    def _rule(self) -> tuple[Rule, float]:
        """Its rule, and the multiple of the identity that its matrix starts from."""

    def _first_state(self, region: Region, columns: Columns) -> State:
        size, (rule, smoothing) = region.size, self._rule()
        if size > MOST_COLUMNS:
            raise DataError(
                f"{type(self).__name__} keeps a matrix, so takes at most {MOST_COLUMNS:,} columns"
            )
        polytope = region if isinstance(region, PolytopeRegion) else PolytopeRegion([], size, size)
        face = Face(region.start.point.copy(), *(array.copy() for array in polytope.start.state[1:]))
        vectors = np.zeros((5, size))
        vectors[SMOOTHING], vectors[SLOPE] = smoothing, smoothing * face.point
        geometry, warm = polytope.geometry, [] if polytope is region else [region.start]
        return State(
            rule, geometry, smoothing * np.eye(size), vectors, np.zeros(4), face, new_chart(geometry), warm
        )

    def _advance(self, state: State, region: Region, X: Array, y: Array, played: Array, record: Array) -> int:
        def project(*_: float) -> float:
            found = region.minimize_quadratic(state.matrix, state.vectors[SLOPE], state.point, state.warm[0])
            state.warm[0], state.point[:] = found, found.point
            return 0.0

        callbacks = Callbacks()
        conic = callbacks.address(project) if state.warm else 0
        done = take_steps(
            state.rule, state.matrix, state.vectors, state.sums, state.geometry, state.face, state.chart,
            work_space(region.size),            *callbacks.derivatives(self.loss), conic, X, y, played, record,
        )  # fmt: skip
        callbacks.check()
        return done

    @property
    def matrix(self) -> Array:
        """The matrix in whose norm the last step was projected."""
        return self._started.state.matrix.copy()
