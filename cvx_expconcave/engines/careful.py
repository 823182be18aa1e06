"""The Newton engine's finish on ill-conditioned problems: exact gradient sums, and a Hessian formed twice."""

import numpy as np

from cvx_expconcave.arrays import norm
from cvx_expconcave.domains.region import Position, Region
from cvx_expconcave.engines.certificate import certified, certify
from cvx_expconcave.engines.hessians import model_hessian
from cvx_expconcave.engines.line_search import advance, visit
from cvx_expconcave.engines.solution import TARGET, Solution, acceptable
from cvx_expconcave.errors import ConvergenceError
from cvx_expconcave.losses import SquaredHinge
from cvx_expconcave.objective import Objective

_PATIENCE = 6  # iterations without progress


def finish_carefully(objective: Objective, region: Region, warm: Position, iterations: int) -> Solution:
    """Alternate two steps: along the face, which is accurate, and the subproblem's, which can change it."""
    here, best, idle, shortest, slid = visit(objective, warm), None, 0.0, np.inf, False
    for iteration in range(max(iterations, 2 * _PATIENCE)):
        here = here._replace(evaluation=objective.evaluate(here.point, here.point, exact=True))
        curvature, target = objective.curvature(here.point), None
        hessian = model_hessian(objective, curvature)
        found = here.position and certify(objective, region, here.position, here.evaluation, curvature, True)
        if here.position and found:
            if isinstance(objective.loss, SquaredHinge) and not here.value:  # nothing is lower
                found = found._replace(gap=0.0)
            # At an exact fit the value is 0, and what rounding in the predictions leaves is the scale.
            exact_fit = not (objective.ridge * here.point).any()
            scale = exact_fit * abs(here.point @ curvature.matrix @ here.point) ** 0.5
            noise = here.evaluation.value_noise + objective.prediction_noise(curvature, here.point) * scale
            if found.feasible and acceptable(
                here.point, found.error_bound, found.gap, noise + here.penalty_noise
            ):
                priced = region.minimize_quadratic(hessian, here.evaluation.gradient, here.point, warm)
                solution = certified(region, here, priced, curvature, found, careful=True)
                tidied = solution.error_bound == np.inf and iteration > 0
                if tidied or solution.error_bound <= TARGET * norm(here.point):
                    return solution
                best = solution if best is None or solution.error_bound < best.error_bound else best
            if norm(found.step) < shortest / 2:
                idle, shortest = 0, norm(found.step)
            target = None if slid or not found.step.any() else region.slide(here.position, found.step)
        slid = target is not None
        if target is None:
            target = region.minimize_quadratic(hessian, here.evaluation.gradient, here.point, warm)
        before, here, warm = here, advance(objective, here, target, None, False), target
        moved = (
            norm(here.point - before.point) > 1e-5 * norm(here.point) and best is None and found is not None
        )
        idle = 0 if here.value < before.value - here.evaluation.value_noise else idle + (0.2 if moved else 1)
        if idle > _PATIENCE:
            break
    if best is None:
        raise ConvergenceError(
            "rounding stopped the Newton engine short of a certificate; the problem is too ill-conditioned, "
            "so use a larger Ridge, or drop columns that nearly repeat others"
        )
    return best
