"""The state of the learners that keep a matrix, and its link to the compiled loop."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import MOST_COLUMNS, Array
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.errors import DataError
from cvx_expconcave.online.examples import Examples
from cvx_expconcave.online.learner import Learner
from cvx_expconcave.online.loops.active_set import work_space
from cvx_expconcave.online.loops.callbacks import Callbacks
from cvx_expconcave.online.loops.quadratic_steps import Rule, take_steps
from cvx_expconcave.online.loops.record import new_record
from cvx_expconcave.online.loops.reduced_hessian import ReducedHessian, new_reduced_hessian
from cvx_expconcave.online.loops.tuning import SLOPE, SMOOTHING, new_tallies
from cvx_expconcave.online.run import Run
from cvx_expconcave.qp.geometry import Face, Geometry, assemble, face_at
from cvx_expconcave.qp.region import QpSolution, Region


class State(NamedTuple):
    rule: Rule
    matrix: Array
    vectors: Array
    sums: Array
    ranges: Array
    geometry: Geometry  # unconstrained where the region is no plain polytope
    face: Face
    factor: ReducedHessian
    warm: list[QpSolution]  # such a region's last solution

    @classmethod
    def first(cls, rule: Rule, smoothing: float, region: Region) -> "State":
        """With a matrix of smoothing·I, at the minimiser of that quadratic and the region's penalty."""
        size = region.size
        if size > MOST_COLUMNS:
            raise DataError(
                f"this learner keeps a matrix, so takes at most {MOST_COLUMNS:,} columns, not {size:,}"
            )
        matrix, start, zero = smoothing * np.eye(size), region.start, np.zeros(size)
        if region.penalised.any():
            start = region.minimize_quadratic(matrix, zero, zero, start)
        geometry = region.polytope or assemble([], size, size)
        face = start.state.copy() if region.polytope else face_at(start.point.copy(), geometry)
        vectors, sums, ranges = new_tallies(size)
        vectors[SMOOTHING], vectors[SLOPE] = smoothing, smoothing * face.point
        warm = [] if region.polytope else [start]
        return cls(rule, matrix, vectors, sums, ranges, geometry, face, new_reduced_hessian(geometry), warm)

    @property
    def point(self) -> Array:
        return self.face.point

    def copy(self) -> "State":
        arrays = self.matrix.copy(), self.vectors.copy(), self.sums.copy(), self.ranges.copy()
        factor = ReducedHessian._make(map(np.ndarray.copy, self.factor))
        return State(self.rule, *arrays, self.geometry, self.face.copy(), factor, self.warm.copy())

    def conic_address(self, region: Region, callbacks: Callbacks) -> int:
        """That of a function which minimises this state's quadratic over a conic region; 0 for a polytope."""

        def project(*_: float) -> float:
            found = region.minimize_quadratic(self.matrix, self.vectors[SLOPE], self.point, self.warm[0])
            self.warm[0], self.point[:] = found, found.point
            return 0.0

        return callbacks.address(project) if self.warm else 0


class QuadraticLearner(Learner):
    """A learner that starts from the feasible point nearest 0, and minimises a quadratic at each step."""

    _loop = staticmethod(take_steps)

    @abstractmethod
    def _rule(self, region: Region) -> tuple[Rule, float]:
        """Its rule, and the multiple of the identity that its matrix starts from."""

    def _first_state(self, region: Region, columns: Columns) -> State:
        return State.first(*self._rule(region), region)

    def _advance(self, state: State, region: Region, examples: Examples, played: Array, record: Array) -> int:
        callbacks = Callbacks()
        model = (
            *state[:-1],
            work_space(region.size),
            examples.derivatives,
            state.conic_address(region, callbacks),
        )
        done = self._loop(*model, examples.X, examples.net_targets, played, record)
        callbacks.check()
        return done

    @property
    def matrix(self) -> Array:
        """The matrix in whose norm the last step was projected: the smoothing plus Σ weight·xxᵀ."""
        return self._started.state.matrix.copy()

    def smoothings(self, run: Run) -> Iterator[tuple[int, Array]]:
        """Each row of a run from the start at which the smoothing was set, with its diagonal from then on."""
        region = self.region
        state, first = self._first_state(region, self._started.reader.columns), 0
        for row in np.union1d(np.flatnonzero(run.retuned), [0]):
            some = Examples(run.learner.loss, run.X, run.y, run.offset).part(np.arange(first, row + 1))
            self._advance(state, region, some, np.empty(some.X.shape), new_record(len(some.y)))
            first = row + 1
            yield int(row), state.vectors[SMOOTHING].copy()
