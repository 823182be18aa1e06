"""The squared loss in one pass: its second moments give the value and the gradient at every point."""

import numpy as np

from cvx_expconcave.arrays import Array, norm
from cvx_expconcave.data.rows import Block, add_each
from cvx_expconcave.domains.region import Position, Region
from cvx_expconcave.engines.certificate import certified, certify
from cvx_expconcave.engines.hessians import model_hessian
from cvx_expconcave.engines.line_search import Iterate
from cvx_expconcave.engines.solution import TARGET, Solution
from cvx_expconcave.objective import Curvature, Evaluation, Objective

_LEAST_RESIDUAL = 1e-4  # of the value's terms; a closer fit would lose too many digits to cancellation


def solve_from_moments(
    objective: Objective, region: Region, warm: Position
) -> tuple[Solution | None, Curvature]:
    """The solution, unless the moments' rounding is too coarse to certify it, and the Hessian either way."""

    def summarise(block: Block) -> tuple[Array, Array, float]:
        pulls = block.weight * block.y
        return block.gram(block.weight), pulls @ block.X, pulls @ block.y

    H, cross, squares = objective.rows.reduce(summarise, add_each)
    H.flat[:: len(H) + 1] += objective.ridge
    precision, center = objective.summation_noise, warm.point
    curvature = Curvature(H, center, precision)
    found = region.minimize_quadratic(model_hessian(objective, curvature), H @ center - cross, center, warm)

    point, sizes = found.point, np.sqrt(H.diagonal())
    gradient, reach = H @ point - cross, norm(sizes * point) + np.sqrt(squares)
    value = (squares + point @ (gradient - cross)) / 2
    if not value > _LEAST_RESIDUAL * reach**2:
        return None, curvature
    noise = 2 * precision * reach
    evaluation = Evaluation(value, noise * reach, gradient, np.zeros(len(H)), noise * sizes, np.inf)
    certificate = certify(objective, region, found, evaluation, curvature)
    if certificate and certificate.feasible and certificate.error_bound <= TARGET * norm(point):
        here = Iterate(point, evaluation, found.penalty, found)
        return certified(region, here, found, curvature, certificate, careful=False), curvature
    return None, curvature
