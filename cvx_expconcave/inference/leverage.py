"""The diagonal of the hat matrix, on the face of the domain where the fit lies.

Let the columns of N span the moves that the binding constraints allow, and H be the Lagrangian's Hessian.
A small change g in the gradient moves the minimiser by −Sg, for S = N(NᵀHN)⁻¹Nᵀ, and row i's leverage is
sᵢφ″ᵢxᵢᵀSxᵢ. For logistic regression with no constraint or penalty, that is Pregibon's (1981).
"""

import numpy as np

from cvx_expconcave.arrays import MOST_COLUMNS, Array, row_dots
from cvx_expconcave.certify.whitening import whiten_from_rows
from cvx_expconcave.data.rows import Block
from cvx_expconcave.erm import Fit
from cvx_expconcave.errors import ConvergenceError, DataError
from cvx_expconcave.inference.arguments import require_fit
from cvx_expconcave.qp.subproblem import model_hessian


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
    objective, point = fit.problem.objective, fit.solution.point
    if not objective.loss.smooth:
        raise DataError(f"leverage needs the loss's derivative, but {objective.loss.shape.obstacle}")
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
    objective, region, point = fit.problem.objective, fit.problem.region, fit.solution.point
    hessian, gradient = objective.hessian(point), objective.evaluate(point).gradient
    H, local = model_hessian(objective, hessian), fit.solution.local
    qp = region.minimize_quadratic(H, gradient, point, local.qp if local else region.start)
    if (root := region.response_root(qp)) is not None:
        return root
    face = region.face_basis(qp, gradient, H.diagonal() ** -0.5)
    if not face.null_space.size:
        return face.null_space
    whitening = whiten_from_rows(objective, hessian.plus(face.curvature), face.null_space, face.curvature)
    if whitening is None:
        raise ConvergenceError("the Hessian is too ill-conditioned to give leverages; use a larger Ridge")
    return whitening.basis
