"""Newton–CG for wide problems: truncated steps from Hessian products, with nothing d × d.

Each model is solved only to a forcing term that tightens as the residual falls (Eisenstat and Walker, 1996).
If the bounds keep changing, the minimiser is approached through ever smaller ridges instead, by continuation.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from cvx_expconcave.arrays import Array, norm
from cvx_expconcave.certify.matrix_free import Bounds, Residual, certify, certify_refined, residual_at
from cvx_expconcave.certify.solution import Solution
from cvx_expconcave.certify.tolerances import TARGET, acceptable
from cvx_expconcave.errors import ConvergenceError
from cvx_expconcave.penalties import Ridge
from cvx_expconcave.problem.costs import USUAL_PRODUCTS, dense_cost, product_cost
from cvx_expconcave.problem.objective import Objective
from cvx_expconcave.qp.matrix_free.conjugate_gradients import BoxBall, descend
from cvx_expconcave.qp.matrix_free.operator import HessianOperator
from cvx_expconcave.qp.region import QpSolution, Region
from cvx_expconcave.qp.subproblem import Iterate, on_bounds
from cvx_expconcave.solvers.existence import require_finite_intercept
from cvx_expconcave.solvers.method import LAST_RESORT, Method, Task
from cvx_expconcave.solvers.newton.line_search import line_search
from cvx_expconcave.solvers.row_space import row_space
from cvx_expconcave.solvers.scope import matrix_free_obstacle

# Tuned.
_NARROW = 100  # up to this many columns the Hessian is always worth forming
MOST_PRODUCTS = 50_000  # 500 usual fits; a problem that needs more is too ill-conditioned to certify
_ITERATIONS = 1_000  # likewise
_STALLS = 3  # steps that gain nothing measurable, before rounding is taken to be the cause
_PATIENCE = 20  # iterations, after which bounds are taken to be what slows them
_RIDGES = 12  # each a tenth of the last, which reaches the least ridge that can be certified
_FLAT = 16  # columns for each row, from where a fit in the row space costs less than the passes it saves


class NewtonCG(Method):
    name = "Newton-CG"

    def applies(self, task: Task) -> bool:
        wide = task.objective.rows.width > _NARROW
        return wide and task.engine != "conic" and not matrix_free_obstacle(task.objective, task.region)

    def cost(self, task: Task) -> float:
        # Without a ridge, it cannot certify a point inside the ball.
        return (
            USUAL_PRODUCTS * product_cost(task.objective.rows)
            if task.objective.penalty.modulus
            else LAST_RESORT
        )

    def solve(self, task: Task) -> Solution:
        """It may spend twice what a Hessian would cost, or ten usual fits if that has already failed."""
        budget = (
            10 * USUAL_PRODUCTS
            if task.failures
            else 2 * dense_cost(task.objective) / product_cost(task.objective.rows)
        )
        guess = task.start.point if task.start else task.guess
        return minimize(task.objective, task.region, guess, min(budget, MOST_PRODUCTS))


@np.errstate(all="ignore")
def minimize(
    objective: Objective, region: Region, guess: Array | None = None, products: float = MOST_PRODUCTS
) -> Solution:
    """A certified minimiser on a box and a ball, within a budget of Hessian products."""
    assert region.polytope is not None
    require_finite_intercept(objective)
    rows = objective.rows
    if rows.width >= _FLAT * rows.count and (space := row_space(objective, region, fits=0.5)):
        guess = space.widen(space.solution.point[None])[0]  # it seldom needs more than its certificate
    shape = BoxBall(region.lower, region.upper, region.polytope.l2_radius, region.width)
    here = _first_iterate(objective, shape, region.start.point if guess is None else guess)
    here, residual, bounds = _iterate(objective, shape, here, HessianOperator(objective, products))
    binding = region.binding(on_bounds(region, here.point, residual.multiplier), here.evaluation.gradient)
    return Solution(here.point, here.value, bounds.gap, bounds.error, binding, bounds.witness)


def _iterate_at(objective: Objective, point: Array) -> Iterate:
    return Iterate.at(objective, QpSolution(point, None))


def _first_iterate(objective: Objective, shape: BoxBall, start: Array) -> Iterate:
    """The start or, where the loss is not finite there, as a logarithm is not at 0, equal weights."""
    ones, level = np.ones(len(start)), np.sqrt(objective.rows.count) / objective.rows.column_norms.sum()
    for point in (start, level * ones):
        if (here := _iterate_at(objective, shape.project(point, ones))).finite:
            return here
    raise ConvergenceError("the loss is not finite at the points of the domain that were tried as a start")


def _steps(
    objective: Objective, shape: BoxBall, here: Iterate, hessian: HessianOperator, goal: Callable[[], float]
) -> Iterator[tuple[Iterate, Residual]]:
    """The iterates, until rounding stops them. No step is solved past a relative error bound of `goal()`."""
    stalls, least, last = 0, np.inf, 0.0
    hessian.move_to(objective, here.point)
    while True:
        residual = residual_at(hessian, shape, here)
        size = norm(residual.vector / np.sqrt(hessian.diagonal))  # in the units that the curvature sets
        yield here, residual
        if stalls >= _STALLS or not size > 0:
            return
        if last and not objective.loss.parabolic:
            hessian.move_to(objective, here.point)
        # Solve more exactly as the steps prove better, so that no pass is spent on a poor model.
        forcing = min(max((size / last) ** 2, 1e-6), 0.15) if last else 0.15
        modulus = hessian.diagonal[shape.width :].min(initial=residual.modulus)
        target = descend(hessian, shape, here.point, here.evaluation.gradient, forcing, goal() * modulus)
        before, here = here, line_search(objective, here, QpSolution(target, None))
        unmeasurable = before.value - here.value <= here.evaluation.value_rounding
        stalls = stalls + 1 if unmeasurable and size > least / 2 else 0
        least, last = min(least, size), size


def _iterate(
    objective: Objective, shape: BoxBall, start: Iterate, hessian: HessianOperator, patient: bool = False
) -> tuple[Iterate, Residual, Bounds]:
    """The last iterate, certified. A long search among the bounds restarts it once, by continuation."""
    looseness = 1.0 + objective.design.intercept  # the bound over the residual's share of it, as last seen

    def goal() -> float:
        return TARGET / (1.25 * looseness)

    before = start
    for count, (here, residual) in enumerate(_steps(objective, shape, start, hessian, goal)):
        wanted, plain = TARGET * norm(here.point), np.divide(norm(residual.vector), residual.modulus)
        if plain * looseness <= wanted:
            bounds = certify(objective, here, residual)
            if bounds.error <= wanted:
                return here, residual, bounds
            looseness = 2 * max(looseness, min(bounds.error / plain, 100 * looseness))
        long = not patient and (count >= _PATIENCE or hessian.products > 3 * USUAL_PRODUCTS)
        if long and (shape.inside(here.point) != shape.inside(before.point)).any():
            nearer = _follow_ridge(objective, shape, here, hessian)
            return _iterate(objective, shape, nearer, hessian, patient=True)
        if count == _ITERATIONS:
            raise ConvergenceError(f"the matrix-free method did not converge in {_ITERATIONS} iterations")
        before = here
    if not residual.modulus:
        raise ConvergenceError("the ball does not bind, so a problem this wide needs a positive Ridge")
    bounds = certify_refined(hessian, shape, here, residual)
    if acceptable(here.point, bounds.error, bounds.gap, here.evaluation.value_rounding):
        return here, residual, bounds
    flat = bool(objective.design.intercept and bounds.error == np.inf)
    raise ConvergenceError(
        "rounding stopped the matrix-free method short of a certificate; "
        + "the intercept may not be unique. Otherwise " * flat
        + "use a larger Ridge, or put the columns on one scale"
    )


def _follow_ridge(objective: Objective, shape: BoxBall, here: Iterate, hessian: HessianOperator) -> Iterate:
    """Approach the minimiser through ever smaller ridges.

    Under a small ridge, steps run far along the directions that no row sees and cross many bounds at once.
    """
    strength = float(hessian.diagonal.sum()) / min(objective.rows.count, objective.rows.width)
    for _ in range(_RIDGES):
        if not (strength := strength / 10) > 3 * objective.penalty.modulus:
            break
        stiffer = replace(objective, penalty=Ridge(strength))
        steps = _steps(stiffer, shape, _iterate_at(stiffer, here.point), hessian, lambda: 1e-3)
        for here, residual in islice(steps, _PATIENCE):
            if norm(residual.vector) <= 0.01 * residual.modulus * norm(here.point):
                break
    return _iterate_at(objective, here.point)
