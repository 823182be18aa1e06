"""The diagonal of the hat matrix, on the face of the domain where the fit lies."""

import numpy as np

from cvx_expconcave.arrays import Array, row_dots
from cvx_expconcave.data.rows import Block
from cvx_expconcave.domains.conic_region import ConicRegion
from cvx_expconcave.domains.region import Position
from cvx_expconcave.engines.hessians import model_hessian
from cvx_expconcave.engines.matrix_free.costs import MOST_COLUMNS
from cvx_expconcave.engines.metric import whiten_from_rows
from cvx_expconcave.erm import Fit
from cvx_expconcave.errors import ConvergenceError, DataError
from cvx_expconcave.inference.arguments import require_fit

_DAMPING = 1e-11  # where S is unbounded, this keeps its rounding out of the other directions


def leverage(fit: Fit) -> Array:
    """Each row's share in its own prediction, between 0 and 1. The sum is the effective degrees of freedom.

    It is sᵢφ″ᵢ xᵢᵀSxᵢ, where S inverts the Hessian along the moves that the binding constraints allow, with
    their own curvature. For the squared loss that is the derivative of a prediction in its target.

    >>> import cvx_expconcave as ce
    >>> problem = ce.ERM(ce.Squared(), [[1, 0], [0, 1]], [2, -2], domain=ce.NonNegative())
    >>> leverage(problem.solve()).round(9)
    array([0.5, 0. ])
    """
    require_fit(fit)
    objective, point = fit.problem.record, fit.solution.point
    if not objective.loss.smooth:
        raise DataError("leverage needs the loss's derivative and second_derivative")
    if objective.rows.width > MOST_COLUMNS:
        raise DataError(f"leverage needs the Hessian, which is limited to {MOST_COLUMNS:,} columns")
    root = _response_root(fit)

    def shares(block: Block) -> list[tuple[Array, Array]]:
        whitened = block.X @ root
        return [(block.position, objective.row_curvatures(block, point) * row_dots(whitened, whitened))]

    result = np.zeros(objective.rows.count)
    for positions, values in objective.rows.reduce(shares):
        result[positions] = np.minimum(values, 1.0)
    return result


def _response_root(fit: Fit) -> Array:
    """B with S = BBᵀ: a small change g in the gradient moves the minimiser by −Sg."""
    objective, region, point = fit.problem.record, fit.problem.region, fit.solution.point
    curvature, gradient = objective.curvature(point), objective.evaluate(point).gradient
    hessian, local = model_hessian(objective, curvature), fit.solution.local
    position = region.minimize_quadratic(hessian, gradient, point, local.position if local else region.start)
    if isinstance(region, ConicRegion):
        return _conic_root(position, region.size)
    frame = region.frame(position, gradient, hessian.diagonal() ** -0.5)
    if not frame.along.size:
        return frame.along
    metric = whiten_from_rows(objective, curvature.plus(frame.curvature), frame.along, frame.curvature)
    if metric is None:
        raise ConvergenceError("the Hessian is too ill-conditioned to give leverages; use a larger Ridge")
    return metric.basis


def _conic_root(position: Position, size: int) -> Array:
    """A general cone has no list of faces, but the Jacobian of the optimality conditions holds S."""
    kkt, state = position.state.kkt, position.state.state
    response = kkt.inverse(state, _DAMPING)(np.eye(size, len(state)))[:, :size]
    values, vectors = np.linalg.eigh((response + response.T) / 2)
    return kkt.column[:size, None] * vectors * np.sqrt(np.maximum(values, 0) / kkt.cost)
