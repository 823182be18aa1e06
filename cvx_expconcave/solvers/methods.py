"""Every method, and the one way in.

| Method | Serves |
|---|---|
| Normal equations | The squared loss, in one pass |
| Newton | Any smooth loss, up to `MOST_COLUMNS` |
| Iterative refinement | Ill-conditioned problems, from where Newton's method stalled |
| Lexicographic | Separated data, on which some losses vanish below rounding |
| Nonnegative least squares | Nearly equal columns over lower bounds |
| Newton–CG | Wide problems on a box and a ball |
| Hard margin | A squared hinge whose shortfalls are below rounding |
| A conic solver | Losses with kinks, a solver that the user names, and whatever is left |
"""

from contextlib import suppress

from cvx_expconcave.arrays import MOST_COLUMNS
from cvx_expconcave.certify.judge import judge_fit
from cvx_expconcave.certify.solution import Solution
from cvx_expconcave.conic.solvers import SOLVERS
from cvx_expconcave.data.labels import unknown_name
from cvx_expconcave.errors import ConvergenceError, DataError
from cvx_expconcave.problem.costs import USUAL_PRODUCTS, dense_cost, product_cost
from cvx_expconcave.problem.declaration import verify_claims
from cvx_expconcave.problem.objective import Objective
from cvx_expconcave.qp.region import Region
from cvx_expconcave.solvers.conic import Conic, ConicWithoutDerivatives
from cvx_expconcave.solvers.dense import DENSE, solve_dense
from cvx_expconcave.solvers.existence import require_attained
from cvx_expconcave.solvers.hard_margin import HardMargin
from cvx_expconcave.solvers.lexicographic import LexicographicAfresh
from cvx_expconcave.solvers.method import Method, Task, run
from cvx_expconcave.solvers.newton_cg import NewtonCG
from cvx_expconcave.solvers.scope import matrix_free_obstacle

ENGINES = ("auto", "newton", "conic")

METHODS: tuple[Method, ...] = (
    *DENSE,
    NewtonCG(),
    LexicographicAfresh(),
    HardMargin(),
    *map(Conic, SOLVERS),
    *map(ConicWithoutDerivatives, SOLVERS),
)


def solve(
    objective: Objective,
    region: Region,
    engine: str = "auto",
    solver: str | None = None,
    near: Solution | None = None,
    verify: bool = False,
) -> Solution:
    """A certified and judged minimiser.

    `near` solves a similar problem, and its `local` is of this region. `verify` tests the user's claims too.
    """
    _require_valid(objective, engine, solver)
    engine, solver = (engine, None) if solver is None else ("conic", solver.upper())
    require_within_limit(objective, engine == "conic")
    task = Task(objective, region, engine, solver).starting_from(near)

    def judge(solution: Solution) -> None:
        require_attained(objective, region, solution)
        if verify:
            verify_claims(objective, solution.point)
        judge_fit(objective, region, solution)

    return run(METHODS, task, judge)


def _require_valid(objective: Objective, engine: str, solver: str | None) -> None:
    if engine not in ENGINES:
        raise unknown_name("engine", engine, ENGINES)
    if solver is not None and str(solver).upper() not in SOLVERS:
        raise unknown_name("solver", solver, SOLVERS)
    if engine == "newton" and solver is not None:
        raise DataError('a solver is part of the conic engine; leave it out, or pass engine="conic"')
    if engine == "newton" and not objective.loss.smooth:
        raise DataError(f"the Newton engine needs the loss's derivative, but {objective.loss.shape.obstacle}")


def require_within_limit(objective: Objective, needs_conic: bool = False) -> None:
    """Refuse what no method can hold. It needs no region, since building one may take a d × d matrix."""
    width = objective.rows.width
    if width <= MOST_COLUMNS:
        return
    if reason := "the conic engine" if needs_conic else matrix_free_obstacle(objective):
        raise DataError(
            f"with {reason}, {width:,} columns are more than the limit of {MOST_COLUMNS:,}: each copy of "
            f"the Hessian would need {8e-9 * width**2:,.1f} GB. The Newton engine has no limit for a "
            "smooth loss and a positive Ridge, on Reals, L2Ball, Box, NonNegative and their intersections"
        )


def with_hessian(objective: Objective, region: Region, solution: Solution, refits: int) -> Solution:
    """A solution that has no Hessian made again with one, where that costs less than so many refits."""
    if solution.local or solution.solver:
        return solution
    if refits * USUAL_PRODUCTS * product_cost(objective.rows) > 2 * dense_cost(objective):
        with suppress(ConvergenceError):
            return solve_dense(Task(objective, region).starting_from(solution))
    return solution
