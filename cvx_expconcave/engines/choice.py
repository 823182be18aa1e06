"""Which engine solves a problem, and what happens when it fails."""

from cvx_expconcave.conic.solvers import SOLVERS
from cvx_expconcave.data.labels import unknown_name
from cvx_expconcave.domains.region import Region
from cvx_expconcave.engines import conic, newton
from cvx_expconcave.engines.solution import Solution
from cvx_expconcave.errors import ConvergenceError, DataError
from cvx_expconcave.objective import Objective

ENGINES = ("auto", "newton", "conic")
MOST_COLUMNS = 5_000
_FALLBACK_ENTRIES = 5e6  # past this n·d a conic solve takes minutes, too long to start unasked


def solve(
    objective: Objective,
    region: Region,
    engine: str = "auto",
    solver: str | None = None,
    near: Solution | None = None,
) -> Solution:
    """`near` is the solution of a similar problem on the same region, to start from."""
    if engine not in ENGINES:
        raise unknown_name("engine", engine, ENGINES)
    if solver is not None and str(solver).upper() not in SOLVERS:
        raise unknown_name("solver", solver, SOLVERS)
    if engine == "newton" and solver is not None:
        raise DataError('a solver is part of the conic engine; leave it out, or pass engine="conic"')
    if engine == "newton" and not objective.loss.smooth:
        raise DataError("the Newton engine needs the loss's derivative and second_derivative")
    if (width := objective.rows.width) > MOST_COLUMNS:
        raise DataError(
            f"{width:,} columns are more than the limit of {MOST_COLUMNS:,}: "
            f"each copy of the Hessian would need {8e-9 * width**2:.2g} GB"
        )
    if solver is not None:
        return conic.minimize(objective, region, solver.upper())
    if engine == "conic":
        return _any_solver(objective, region)
    if not objective.loss.smooth:
        return _any_solver(objective, region)._replace(fallback="the loss has no derivatives")
    try:
        return newton.minimize(objective, region, near.local.position if near and near.local else None)
    except ConvergenceError as error:
        if engine == "newton" or objective.rows.count * width > _FALLBACK_ENTRIES:
            raise
        try:
            return conic.minimize(objective, region, "CLARABEL")._replace(fallback=str(error))
        except ConvergenceError:
            raise ConvergenceError(f"{error} (the conic engine did no better)") from None


def _any_solver(objective: Objective, region: Region) -> Solution:
    try:
        return conic.minimize(objective, region, "CLARABEL")
    except ConvergenceError:
        return conic.minimize(objective, region, "SCS")
