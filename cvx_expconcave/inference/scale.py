"""The range of ridge strengths over which a problem's fit changes.

A strength λ shrinks the fit by κ/(κ + λ) along an eigenvector of the loss's Hessian with eigenvalue κ. The
Hessian is taken as the mean φ″ times the Gram matrix C = Σsᵢxᵢxᵢᵀ. No eigenvalue of C is above its trace,
and no nonzero one is below 1/trace(C⁻), for a positive semidefinite generalised inverse C⁻.
"""

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.rows import Block, add_each
from cvx_expconcave.erm import ERM
from cvx_expconcave.errors import ConvergenceError, NoMinimizerError
from cvx_expconcave.penalties import Ridge
from cvx_expconcave.problem.objective import Objective

_SPECTRUM_COLUMNS = 2_000  # past this the columns' own spreads stand in for the eigenvalues
_RESOLUTION = 1e-13  # a smaller share of a sum of squares is rounding


def strength_range(problem: ERM) -> tuple[float, float]:
    """Estimates of the least and the largest curvature of the summed loss in w.

    A strength far above both leaves nothing of the fit, and one far below both changes nothing.
    """
    least, total = _spreads(problem.objective)
    curvature = _mean_curvature(problem.frozen(), total)
    return least * curvature, total * curvature


def _spreads(objective: Objective) -> tuple[float, float]:
    """Bounds on the nonzero eigenvalues of the columns' Gram matrix, centred if there is an intercept."""
    rows, width = objective.rows, len(objective.design.columns)
    squares = rows.column_norms[:width] ** 2
    sums = rows.reduce(lambda block: block.weight @ block.X)
    offsets = sums[:width] / np.sqrt(sums[-1]) if objective.design.intercept else np.zeros(width)
    spreads = squares - offsets**2
    varying = np.flatnonzero(spreads > _RESOLUTION * squares)
    if not len(varying):
        return 1.0, 1.0
    spreads, offsets = spreads[varying], offsets[varying]
    if width > _SPECTRUM_COLUMNS:
        return float(spreads.min()), float(spreads.sum())
    gram = rows.reduce(lambda block: block.gram(block.weight))[np.ix_(varying, varying)]
    roots = np.sqrt(spreads)  # at unit scale, small columns are resolved as well as large ones
    values, vectors = np.linalg.eigh((gram - np.outer(offsets, offsets)) / np.outer(roots, roots))
    seen = values > min(_RESOLUTION * (squares[varying] / spreads).sum(), 0.1)
    return 1 / float((1 / spreads) @ vectors[:, seen] ** 2 @ (1 / values[seen])), float(spreads.sum())


def _mean_curvature(problem: ERM, strength: float) -> float:
    """The mean φ″ at a strongly penalised fit, or 1 where there is none to measure."""
    if problem.loss.quadratic or not problem.objective.loss.smooth:
        return 1.0
    try:
        point = problem.with_regularizer(Ridge(strength)).solve().solution.point
    except (ConvergenceError, NoMinimizerError):  # the path meets the same failure, and reports it
        return 1.0

    def sums(block: Block) -> tuple[Array, Array]:
        return problem.objective.row_curvatures(block, point).sum(), block.weight.sum()

    curvature, weight = problem.objective.rows.reduce(sums, add_each)
    return float(curvature / weight) or 1.0
