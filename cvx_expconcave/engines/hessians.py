"""When the Newton engine forms a Hessian, and in what precision."""

import math

import numpy as np

from cvx_expconcave.arrays import EPS32, Array
from cvx_expconcave.objective import Curvature, Objective

_COSTLY_HESSIAN = 2e6  # n·d² above which a Hessian costs more than the rest of an iteration
_SINGLE_PIVOT = 1e-3  # single precision resolves Cholesky pivots down to this share of the diagonal


def model_hessian(objective: Objective, curvature: Curvature) -> Array:
    """The Hessian with a positive diagonal, which the quadratic routines need."""
    H = curvature.matrix
    if not H.diagonal().min() > 1e-290:
        norms = objective.rows.column_norms
        H = H + np.diag((H.diagonal() <= 1e-290) * np.where(norms > 0, 1e-10 * norms**2, 1.0))
    return H


class Hessians:
    """Supplies Hessians as cheaply as the progress of the iteration allows."""

    def __init__(self, objective: Objective, reuse: bool) -> None:
        rows, self.objective = objective.rows, objective
        costly = rows.count * rows.width**2 > _COSTLY_HESSIAN
        self.reuse = reuse and costly
        in_range = ((rows.column_norms < 1e12) & (rows.column_norms > 1e-12)).all()
        self.single = bool(costly and in_range) and not objective.loss.quadratic
        self.cost = 1 + rows.width / 60  # in gradient passes
        self.latest: Curvature | None = None

    def at(self, point: Array) -> Curvature:
        """A Hessian that is current at the point."""
        latest = self.latest
        if latest is not None and self.objective.loss.quadratic:
            latest = latest._replace(anchor=point)
        elif latest is None or latest.anchor is not point or (latest.precision >= EPS32 and not self.single):
            latest = self.objective.curvature(point, self.single)
            if self.single and not resolved(latest.matrix, _SINGLE_PIVOT):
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
