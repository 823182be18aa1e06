"""The squared loss in one pass. Its second moments give the value and the gradient at every point:

    F(v) = ½vᵀHv − cᵀv + ½Σ sᵢyᵢ²,   with H = XᵀSX + mI and c = XᵀSy.

Each moment is right to `sum_rounding` times the product of two columns' norms. So with T = ‖√diag(H)·v‖ +
‖y‖, entry j of the gradient is right to twice that share of T·√Hⱼⱼ, and the value to twice that share of T².
An offset is taken from y. The folds add it to their predictions instead, so its own rounding is allowed for.
"""

import numpy as np

from cvx_expconcave.arrays import EPS, Array, norm
from cvx_expconcave.certify.dense import certified, certify
from cvx_expconcave.certify.solution import Solution
from cvx_expconcave.certify.tolerances import TARGET
from cvx_expconcave.data.rows import Block, add_each
from cvx_expconcave.problem.costs import dense_cost
from cvx_expconcave.problem.objective import Evaluation, Hessian
from cvx_expconcave.qp.subproblem import Iterate, model_hessian
from cvx_expconcave.solvers.method import Declined, Method, Task
from cvx_expconcave.solvers.scope import allows_hessian, warm_start

_LEAST_RESIDUAL = 1e-4  # tuned, of T²: a closer fit would report a value with few digits, though a true gap


def _moments(block: Block) -> tuple[Array, Array, float, float]:
    weighted = block.weight * (y := block.net_targets)
    offsets = 0.0 if block.offset is None else block.weight @ block.offset**2
    return block.gram(block.weight), block.combination(weighted), weighted @ y, offsets


class NormalEquations(Method):
    name = "normal equations"

    def applies(self, task: Task) -> bool:
        return task.objective.loss.quadratic and allows_hessian(task)

    def cost(self, task: Task) -> float:
        return dense_cost(task.objective)

    def solve(self, task: Task) -> Solution:
        objective, region, warm = task.objective, task.region, warm_start(task) or task.region.start
        H, cross, squares, offsets = objective.rows.reduce(_moments, add_each)
        H.flat[:: len(H) + 1] += objective.ridge
        task.hessian = hessian = Hessian(H, warm.point, objective.sum_rounding)
        found = region.minimize_quadratic(
            model_hessian(objective, hessian), H @ warm.point - cross, warm.point, warm
        )

        point, sizes = found.point, np.sqrt(H.diagonal())
        gradient, terms = H @ point - cross, norm(sizes * point) + np.sqrt(squares)
        value = (squares + point @ (gradient - cross)) / 2
        if not value > _LEAST_RESIDUAL * terms**2:
            raise Declined("the fit is so close that its value cancels")
        rounding = 2 * hessian.precision * terms + EPS * np.sqrt(offsets)
        at = Evaluation(value, rounding * terms, gradient, np.zeros(len(H)), rounding * sizes, np.inf)
        certificate = certify(objective, region, found, at, hessian)
        if not (certificate and certificate.feasible and certificate.error_bound <= TARGET * norm(point)):
            raise Declined("the rounding in the moments is too coarse for a certificate")
        return certified(region, Iterate(point, at, found.penalty, found), found, hessian, certificate)
