"""The Hessian policy: each model gets the cheapest matrix that keeps the iteration fast.

A Hessian costs nd², and a gradient nd. So where that matters it is formed in single precision, and then kept
for further steps with BFGS updates (Nocedal and Wright, 2006, section 6.1). The certificate allows for both.
If it fails even so, or the steps are slow, only fresh Hessians in double precision are used from then on.

Where φ″ jumps, it says nothing of the kinks that a step will meet: a narrow Huber loss has next to no
curvature at most points. So once a step has been cut short, each row's φ″ is raised to its mean over the
reach of the last step. That fades as the steps shrink, and the certificate never sees it.
"""

import math
from functools import partial

import numpy as np

from cvx_expconcave.arrays import EPS32, Array, norm
from cvx_expconcave.data.rows import Block
from cvx_expconcave.losses import Loss
from cvx_expconcave.problem.objective import Hessian, Objective
from cvx_expconcave.qp.subproblem import Iterate, model_hessian

# Tuned.
_COSTLY_HESSIAN = 1e6  # n·d² above which a Hessian costs more than the rest of an iteration
_SINGLE_PIVOT = 1e-3  # single precision resolves Cholesky pivots down to this share of the diagonal
_CHEAP_ITERATIONS = 12  # twice what a well-behaved problem takes
_REACH = 3  # times the last step's usual move of a prediction
_LONGEST_MOVE = 1e7  # of a prediction in one step, beside its present size; a cone solver fails on more


class HessianPolicy:
    """`latest` is the last Hessian formed, and `anchored` the one that the stability radius refers to."""

    def __init__(self, objective: Objective, point: Array, reuse: bool, known: Hessian | None = None) -> None:
        """Only a region whose subproblems are cheap can `reuse`, since that takes more of them."""
        self.objective, self.single = objective, allows_single(objective)
        self.reuse, self._damped = reuse and _costly(objective), not (reuse or objective.loss.parabolic)
        self.latest = self.anchored = known._replace(anchor=point) if known else self._formed(point)
        self._model, self._iteration = model_hessian(objective, self.latest), 0
        self._before: Iterate | None = None
        self.smoothed: Array | None = None  # the last step, while φ″ is averaged over its reach

    def updated(self, here: Iterate) -> Array | None:
        """The last model's matrix after a secant update, if it may serve again. Call it once an iteration."""
        if self._iteration == _CHEAP_ITERATIONS:
            self.insist()
        before, self._before, self.anchored = self._before, here, self.latest
        self._iteration += 1
        if before and self.objective.loss.kinked and (here.qp is None or self.smoothed is not None):
            self.smoothed = here.point - before.point
            return None
        if not (self.reuse and before and here.qp) or here.evaluation.stability_radius <= 0:
            return None
        change = here.evaluation.gradient - before.evaluation.gradient
        self._model = _secant_update(self._model, here.point - before.point, change)
        return self._model

    def fresh(self, here: Iterate) -> Array:
        """A matrix that is current at the iterate."""
        if self.objective.loss.parabolic:
            self.latest = self.latest._replace(anchor=here.point)
        elif self.latest.anchor is not here.point or (self.latest.precision >= EPS32 and not self.single):
            self.latest = self._formed(here.point)
        self._model = model_hessian(self.objective, self._smoothed(here.point))
        if self._damped and here.qp is None:
            self._model = self._model + np.diag(_damping(self.objective, here))
        return self._model

    def _smoothed(self, point: Array) -> Hessian:
        if self.smoothed is None:
            return self.latest
        added = self.objective.rows.reduce(
            partial(_hidden_curvature, self.objective.loss, point, self.smoothed)
        )
        if not (added.diagonal() > 0.01 * self.latest.matrix.diagonal()).any():
            self.smoothed = None
        return self.latest._replace(matrix=self.latest.matrix + added)

    def _formed(self, point: Array) -> Hessian:
        hessian = formed(self.objective, point, self.single)
        self.single = hessian.precision >= EPS32
        return hessian

    def worth_keeping(self, contraction: float, remaining: float) -> bool:
        """Whether steps that shrink at this rate cover what remains sooner than a new Hessian's would."""
        if remaining >= 1:
            return True
        passes = 3.5 + self.objective.rows.width / 60  # a new Hessian and its steps, counted in gradients
        return 0 < contraction < 0.3 and math.log(remaining) / math.log(contraction) < passes

    def insist(self) -> bool:
        """Use only fresh Hessians in double precision from now on. Returns whether that is a change."""
        changed, self.single, self.reuse = self.single or self.reuse, False, False
        return changed


def _hidden_curvature(loss: Loss, point: Array, step: Array, block: Block) -> Array:
    """The Gram matrix of what the chords of φ′ add to φ″."""
    z, reach = block.predict(point), _REACH * norm(block.X @ step) / math.sqrt(len(block) or 1)
    chords = (loss.slope(z + reach, block.y) - loss.slope(z - reach, block.y)) / (2 * reach)
    added = chords - 1.001 * loss.curvature(z, block.y)  # less what rounding may leave
    return block.gram(block.weight * np.where((added > 0) & (added < np.inf), added, 0.0))


def _costly(objective: Objective) -> bool:
    return objective.rows.count * objective.rows.width**2 > _COSTLY_HESSIAN


def allows_single(objective: Objective) -> bool:
    """Whether single precision pays, and its range holds the columns. A quadratic's one Hessian is exact."""
    if objective.loss.parabolic or not _costly(objective):
        return False
    return bool(((objective.rows.column_norms < 1e12) & (objective.rows.column_norms > 1e-12)).all())


def formed(objective: Objective, point: Array, single: bool) -> Hessian:
    """In single precision if that is asked for, and resolves it."""
    hessian = objective.hessian(point, single)
    return objective.hessian(point) if single and not resolved(hessian.matrix, _SINGLE_PIVOT) else hessian


def resolved(matrix: Array, share: float) -> bool:
    """Whether each Cholesky pivot is more than this share of its diagonal entry."""
    try:
        return bool((np.linalg.cholesky(matrix).diagonal() ** 2 > share * matrix.diagonal()).all())
    except np.linalg.LinAlgError:
        return False


def _damping(objective: Objective, here: Iterate) -> Array:
    """For a Hessian that is next to 0 where the loss saturates, whose step would be astronomical."""
    norms, root = objective.rows.column_norms, math.sqrt(objective.rows.count)
    slope = (np.abs(here.evaluation.gradient) / np.where(norms > 0, norms, np.inf)).max()
    return slope / (_LONGEST_MOVE * (root + norms @ np.abs(here.point))) * norms**2


def _secant_update(hessian: Array, step: Array, gradient_change: Array) -> Array:
    """The BFGS update. It is skipped where the change is implausible, as rounding is."""
    predicted = hessian @ step
    expected, found = step @ predicted, step @ gradient_change
    miss = (gradient_change - predicted) / np.sqrt(hessian.diagonal())
    if not (0.5 * expected < found < 2 * expected and miss @ miss < expected):
        return hessian
    pair = np.array([gradient_change, predicted])
    return hessian + pair.T @ (pair / [[found], [-expected]])
