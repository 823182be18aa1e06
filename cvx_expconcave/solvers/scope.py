"""Which problems can be solved with a Hessian, and which without one."""

from contextlib import suppress

import numpy as np

from cvx_expconcave.arrays import MOST_COLUMNS
from cvx_expconcave.errors import ConvergenceError
from cvx_expconcave.problem.objective import Objective
from cvx_expconcave.qp.region import QpSolution, Region
from cvx_expconcave.qp.subproblem import on_bounds, step_from
from cvx_expconcave.solvers.method import Task


def allows_hessian(task: Task) -> bool:
    return task.engine != "conic" and task.objective.loss.smooth and task.objective.rows.width <= MOST_COLUMNS


def matrix_free_obstacle(objective: Objective, region: Region | None = None) -> str | None:
    """What needs a Hessian, if anything does. With no region, it goes by the declarations."""
    if not objective.loss.smooth:
        return "a loss with a kink"
    if not objective.penalty.is_ridge:
        return "a custom regulariser"
    if region and region.polytope:  # where custom constraints may have proved to be bounds
        limits = region.limits
    elif objective.domain.is_custom:
        return "custom constraints"
    else:
        limits = objective.domain.limits(objective.design.columns)
    kinds = {limit.kind for limit in limits}
    if "l1" in kinds:
        return "an L1 ball"
    if kinds - {"lower", "upper", "l2"}:
        return "linear constraints other than bounds"
    if any(limit.is_ball and limit.subject.any() for limit in limits):
        return "a ball that is not around 0"
    return None if objective.penalty.modulus or "l2" in kinds else "Ridge(0)"


def warm_start(task: Task) -> QpSolution | None:
    """The task's start. A guess is made into one, by a Newton step unless its face is plain to see."""
    objective, region, guess = task.objective, task.region, task.guess
    if task.start is None and guess is not None:
        feasible = all(limit.violated(guess[: region.width], 0.0) is None for limit in region.declared_limits)
        if feasible and not matrix_free_obstacle(objective):
            task.start = on_bounds(region, guess)
        else:
            with suppress(ConvergenceError, np.linalg.LinAlgError):
                task.start = step_from(objective, region, guess)
    return task.start
