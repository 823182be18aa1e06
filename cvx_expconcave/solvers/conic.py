"""The conic engine: the whole cvxpy model, rescaled and handed to a solver, whose answer is only a guess.

With derivatives, Newton's method goes on from that guess and certifies its own result. So this engine is no
independent check of the other, and `Solution.polish` says how far the guess was moved. Without derivatives,
the program's optimality conditions are solved to rounding instead, and `certify/conic.py` gives the bound.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cvx_expconcave.arrays import MOST_COLUMNS, Array, norm
from cvx_expconcave.certify.conic import certified
from cvx_expconcave.certify.solution import Solution
from cvx_expconcave.certify.tolerances import ACCEPTED
from cvx_expconcave.conic.compiler import compile_program
from cvx_expconcave.conic.kkt import Kkt
from cvx_expconcave.errors import ConvergenceError, DataError, InfeasibleDomainError, NoMinimizerError
from cvx_expconcave.losses.closed_form import ClosedFormLoss
from cvx_expconcave.problem.objective import Objective
from cvx_expconcave.qp.region import Region
from cvx_expconcave.qp.subproblem import step_from
from cvx_expconcave.solvers.dense import solve_dense
from cvx_expconcave.solvers.existence import fades, require_minimizer
from cvx_expconcave.solvers.method import Method, Task

# Tuned.
MOST_ROWS = 1_000_000  # each needs a cone, and so many take gigabytes to compile
_UNASKED_ENTRIES = 5e6  # past this n·d a conic solve takes minutes, too long to start unasked
_POLISHING_STEPS = 24  # a good guess needs two or three


def _affordable(objective: Objective) -> bool:
    rows = objective.rows
    return rows.count * rows.width <= _UNASKED_ENTRIES and rows.width <= MOST_COLUMNS


class Conic(Method):
    """Unless the user names a solver, Clarabel runs, and then SCS if no other engine could have."""

    def __init__(self, solver: str) -> None:
        self.name = self.solver = solver

    def applies(self, task: Task) -> bool:
        if task.engine == "newton" or not self._chosen(task):
            return False
        unasked = task.engine == "auto" and task.objective.loss.smooth
        return not unasked or (self.solver == "CLARABEL" and _affordable(task.objective))

    def _chosen(self, task: Task) -> bool:
        return self.solver == task.solver if task.solver else self.solver != "ECOS"

    def solve(self, task: Task) -> Solution:
        fallback = None
        if task.engine == "auto":
            fallback = task.objective.loss.shape.obstacle or str(task.telling_failure()[1])
        return _minimize(task.objective, task.region, self.solver)._replace(fallback=fallback)


class ConicWithoutDerivatives(Conic):
    """Newton's method cannot end on the edge of the loss's domain, nor where φ″ is infinite."""

    def __init__(self, solver: str) -> None:
        self.name, self.solver = f"{solver} without derivatives", solver

    def applies(self, task: Task) -> bool:
        loss = task.objective.loss
        derived = loss.smooth and not isinstance(loss, ClosedFormLoss)
        return derived and task.engine != "newton" and self._chosen(task) and _affordable(task.objective)

    def solve(self, task: Task) -> Solution:
        bare = replace(task.objective, loss=task.objective.loss.without_derivatives())
        return _minimize(bare, task.region, self.solver)._replace(fallback=str(task.telling_failure()[1]))


def _minimize(objective: Objective, region: Region, solver: str) -> Solution:
    if objective.rows.count > MOST_ROWS:
        raise DataError(
            f"the conic engine takes at most {MOST_ROWS:,} rows, and this problem would need a cone for each "
            f"of {objective.rows.count:,}; a smooth loss runs on the Newton engine at any size"
        )
    failure = ConvergenceError(f"{solver} found no answer that could be certified")
    statuses, found = set(), []
    for kkt in _rescalings(objective, region):
        status, state = kkt.guess(solver)
        statuses.add(status)
        if status == "solved" and np.isfinite(state).all():
            try:
                found.append(_polished(objective, region, kkt, state)._replace(solver=solver))
            except ConvergenceError as error:
                failure = ConvergenceError(f"the answer of {solver} could not be certified: {error}")
        if found and not ACCEPTED * norm(found[-1].point) < found[-1].error_bound < np.inf:
            return found[-1]
    if found:  # w is 0, or so near it that no relative accuracy is possible
        return min(found, key=lambda solution: solution.error_bound)
    require_minimizer(objective, region)
    if not objective.loss.smooth and statuses == {"unbounded"} and not objective.ridge.all():
        raise NoMinimizerError("the loss falls without end; use a positive Ridge or a bounded domain")
    if statuses == {"infeasible"} and not _finite_at(objective, region.start.point):
        raise InfeasibleDomainError("the loss is infinite at every point of the domain")
    raise failure


def _polished(objective: Objective, region: Region, kkt: Kkt, state: Array) -> Solution:
    guess = kkt.pair(state).x[: region.size]
    if objective.loss.smooth:
        start = step_from(objective, region, guess)
        solution = solve_dense(Task(objective, region, iterations=_POLISHING_STEPS, start=start))
    else:
        kkt, state, solved = kkt.solve(state)
        if not solved:
            raise ConvergenceError("its optimality conditions could not be solved to rounding")
        solution = certified(objective, region, kkt, state)
        if solution.witness and fades(objective, solution.point):
            raise ConvergenceError("some rows' losses vanish below rounding there; use a larger Ridge")
    return solution._replace(polish=norm(objective.design.centring.declared(solution.point - guess)))


def _finite_at(objective: Objective, point: Array) -> bool:
    value = objective.loss.value
    return objective.rows.reduce(
        lambda block: bool(np.isfinite(value(block.predict(point), block.y)).all()), min
    )


def _rescalings(objective: Objective, region: Region) -> Iterator[Kkt]:
    """In units that give each column the same effect, then cut to the domain's size, then all alike."""
    program = compile_program(*objective.model()).rotated()
    sizes = np.sqrt(objective.rows.column_norms**2 / objective.rows.count + objective.ridge)
    units = 1 / np.where(sizes > 0, sizes, 1.0)
    yield Kkt(program, units)
    extent = max(np.abs(region.project(side * units).point[: region.width]).max() for side in (1, -1))
    if 0 < extent < units[: region.width].max() / 10:
        cut = np.append(np.minimum(units[: region.width], extent), units[region.width :])
        # Tiny predictions do not make the losses tiny.
        yield Kkt(program, cut, least_auxiliary=1.0 * program.loss_auxiliaries())
        yield Kkt(program, cut)
    yield Kkt(program, np.full(len(units), np.median(units)))
