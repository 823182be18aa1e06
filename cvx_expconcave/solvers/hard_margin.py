"""The squared hinge at its hard-margin limit, where rounding hides the rows' shortfalls.

With each shortfall as a variable ξᵢ ≥ 1 − yᵢzᵢ, the loss is Σ sᵢξᵢ²: the primal form of the support vector
machine (Cortes and Vapnik, 1995). That is least squares on a polytope, in which ξ = 1e-20 is ordinary. Only
the rows nearest the margin get a variable. If the others stay outside it throughout the error bound, the
restated problem has the same minimiser and the same bound.
"""

from dataclasses import replace

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.certify.solution import Solution
from cvx_expconcave.certify.witnesses import witness_along
from cvx_expconcave.data.products import dense
from cvx_expconcave.data.rows import Block, MemoryRows
from cvx_expconcave.data.top import lowest_rows
from cvx_expconcave.errors import ConvergenceError, InfeasibleDomainError
from cvx_expconcave.losses import Squared
from cvx_expconcave.penalties import Ridge
from cvx_expconcave.problem.objective import Objective
from cvx_expconcave.qp.region import Region
from cvx_expconcave.solvers.dense import solve_dense
from cvx_expconcave.solvers.method import Declined, Method, Task
from cvx_expconcave.solvers.scope import allows_hessian

_MOST_COLUMNS = 300  # tuned: the restated problem has four times as many, and takes seconds at that


class HardMargin(Method):
    name = "hard margin"

    def applies(self, task: Task) -> bool:
        objective = task.objective
        hinge = objective.loss.hinge and objective.penalty.is_ridge
        return hinge and objective.rows.width <= _MOST_COLUMNS and allows_hessian(task)

    def solve(self, task: Task) -> Solution:
        try:
            return _minimize(task.objective, task.region)
        except (ConvergenceError, InfeasibleDomainError) as error:  # of the restated problem
            raise Declined(str(error)) from None


def _minimize(objective: Objective, region: Region) -> Solution:
    rows, size = objective.rows, region.size
    kept = rows.take(_nearest_margin(objective, region, 3 * size + 60))
    count = len(kept)
    # A polytope's point nearest 0 must lie in its ball, so there the shortfalls get a large unit.
    unit = 1.0 if region.conic else 2.0 ** np.ceil(np.log2(1e4 * max(rows.column_norms.max(), 1)))
    constraint = np.hstack([-kept.y[:, None] * dense(kept.X), -unit * np.eye(count)])
    # The intercept has no curvature here. This norm gives it the scale of the weights' curvature.
    norms = np.append(np.zeros(size), unit * np.sqrt(2 * kept.weight))
    norms[region.width : size] = np.sqrt(objective.penalty.modulus * rows.count) / rows.column_norms.max()
    shortfalls = MemoryRows.of(
        unit * np.eye(count, size + count, size), np.zeros(count), 2 * kept.weight, norms
    )
    wider = region.extended(count, constraint, kept.y * kept.plus_offset(np.zeros(count)) - 1)
    found = solve_dense(Task(replace(objective.with_rows(shortfalls), loss=Squared()), wider))

    point = found.point[:size]
    reach = min(found.error_bound, 1e-6 * np.abs(point).max())

    def clear(block: Block) -> bool:
        least_margins = block.y * block.predict(point) - reach * (abs(block.X) @ np.ones(size))
        return bool((least_margins > 1)[~np.isin(block.position, kept.position)].all())

    if not rows.reduce(clear, min):
        raise ConvergenceError("too many rows lie on the margin")
    witness = found.witness and witness_along(objective, point, found.witness.move[:size])
    if found.witness and not witness:
        raise ConvergenceError("the second minimiser of the restated problem is not one of the given one")
    own = found.local and wider.own_values(found.local.qp)
    return found._replace(point=point, local=None, witness=witness, own_values=own)


def _nearest_margin(objective: Objective, region: Region, count: int) -> Array:
    """The positions of the rows of least margin, as a ridge that rounding does not hide would have it."""
    rows, point = objective.rows, np.zeros(region.size)
    if rows.count > count:
        visible = Ridge(max(1e-9 * np.median(rows.column_norms) ** 2, objective.penalty.modulus))
        point = solve_dense(Task(replace(objective, penalty=visible), region)).point
    return np.sort(lowest_rows(rows, lambda block: block.y * block.predict(point), count)[1])
