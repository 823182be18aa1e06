"""When the Newton engine forms a Hessian, and in what precision."""

import math

import numpy as np

from cvx_expconcave.arrays import EPS32, Array
from cvx_expconcave.objective import Curvature, Objective

_COSTLY_HESSIAN = 1e6  # n·d² above which a Hessian costs more than the rest of an iteration
_SINGLE_PIVOT = 1e-3  # single precision resolves Cholesky pivots down to this share of the diagonal
_LONGEST_MOVE = 1e7  # of a prediction in one step, beside its present size


def model_hessian(objective: Objective, curvature: Curvature) -> Array:
    """The Hessian with a positive diagonal, which the quadratic routines need."""
    H = curvature.matrix
    if not H.diagonal().min() > 1e-290:
        norms = objective.rows.column_norms
        faintest = norms[norms > 0].min() if norms.any() else 1.0  # stands in for a column of zeros
        H = H + np.diag((H.diagonal() <= 1e-290) * 1e-10 * np.maximum(norms, faintest) ** 2)
    return H


def restrained(objective: Objective, hessian: Array, point: Array, gradient: Array) -> Array:
    """Damp a Hessian that is next to 0 where the loss saturates, whose step would be astronomical."""
    norms, root = objective.rows.column_norms, math.sqrt(objective.rows.count)
    pull = (np.abs(gradient) / np.where(norms > 0, norms, np.inf)).max()
    return hessian + np.diag(pull / (_LONGEST_MOVE * (root + norms @ np.abs(point))) * norms**2)


class Hessians:
    """Supplies Hessians as cheaply as the progress of the iteration allows."""

    def __init__(self, objective: Objective, reuse: bool, rough: bool = False) -> None:
        """`rough` Hessians only lead to a start, so the first one's conditioning may stand for all."""
        rows, self.objective, self.rough = objective.rows, objective, rough
        costly = rows.count * rows.width**2 > _COSTLY_HESSIAN
        self.reuse = reuse and costly
        in_range = ((rows.column_norms < 1e12) & (rows.column_norms > 1e-12)).all()
        self.single = bool(costly and in_range) and not objective.loss.quadratic
        self.cost = 2 + rows.width / 60  # in gradient passes
        self.latest: Curvature | None = None

    def at(self, point: Array) -> Curvature:
        """A Hessian that is current at the point."""
        latest = self.latest
        if latest is not None and self.objective.loss.quadratic:
            latest = latest._replace(anchor=point)
        elif latest is None or latest.anchor is not point or (latest.precision >= EPS32 and not self.single):
            latest = self.objective.curvature(point, self.single)
            if (
                self.single
                and (self.latest is None or not self.rough)
                and not resolved(latest.matrix, _SINGLE_PIVOT)
            ):
                self.single = False
                latest = self.objective.curvature(point)
        self.latest = latest
        return latest

    def worth_keeping(self, contraction: float, remaining: float) -> bool:
        """Whether steps that shrink at this rate finish sooner than those of a new Hessian would."""
        if remaining >= 1:
            return True
        return 0 < contraction < 0.3 and math.log(remaining) / math.log(contraction) < self.cost + 1.5

    def insist(self) -> bool:
        """Use only current Hessians in double precision from now on. Returns whether that is a change."""
        changed, self.single, self.reuse = self.single or self.reuse, False, False
        return changed


def resolved(matrix: Array, share: float) -> bool:
    """Whether each Cholesky pivot is more than this share of its diagonal entry."""
    try:
        return bool((np.linalg.cholesky(matrix).diagonal() ** 2 > share * matrix.diagonal()).all())
    except np.linalg.LinAlgError:
        return False


def secant_update(hessian: Array, step: Array, gradient_change: Array) -> Array:
    """The BFGS update of a reused Hessian. It is skipped where the change is implausible, as rounding is."""
    predicted = hessian @ step
    expected, found = step @ predicted, step @ gradient_change
    miss = (gradient_change - predicted) / np.sqrt(hessian.diagonal())
    if not (0.5 * expected < found < 2 * expected and miss @ miss < expected):
        return hessian
    pair = np.array([gradient_change, predicted])
    return hessian + pair.T @ (pair / [[found], [-expected]])
