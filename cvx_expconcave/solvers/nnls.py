"""Least squares over lower bounds, from a triangular factor of the rows and not from their Gram matrix.

The Gram matrix squares the condition number. With many nearly equal columns, as a kernel has, that hides
which bounds are active. The method of Lawson and Hanson (1974) still finds them on the factor, which is built
a block at a time by QR. Refinement then certifies its answer.
"""

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.certify.solution import Solution
from cvx_expconcave.data.products import dense
from cvx_expconcave.data.rows import Block
from cvx_expconcave.qp.subproblem import on_bounds
from cvx_expconcave.solvers.method import Declined, Method, Task
from cvx_expconcave.solvers.refinement import refine
from cvx_expconcave.solvers.scope import allows_hessian

_MOST_COLUMNS = 1_000  # tuned: past this, one call that cannot be interrupted may take many seconds


def _factor(*parts: Array) -> Array:
    return np.asarray(np.linalg.qr(np.vstack(parts), mode="r"))


def _factor_of(block: Block) -> Array:
    return _factor(np.column_stack([dense(block.X), block.net_targets]) * np.sqrt(block.weight)[:, None])


class NonNegativeLeastSquares(Method):
    name = "nonnegative least squares"

    def applies(self, task: Task) -> bool:
        region = task.region
        if not (task.objective.loss.quadratic and allows_hessian(task) and region.size <= _MOST_COLUMNS):
            return False
        return region.polytope is not None and {limit.kind for limit in region.limits} == {"lower"}

    def solve(self, task: Task) -> Solution:
        from scipy.optimize import nnls

        objective, region, size = task.objective, task.region, task.region.size
        ridge = np.eye(size, size + 1) * np.sqrt(objective.ridge)[:, None]
        table = _factor(objective.rows.reduce(_factor_of, _factor), ridge)
        R, bounded = table[:, :-1], region.lower > -np.inf
        corner, rays = (
            np.where(bounded, region.lower, 0.0),
            np.hstack([np.eye(size), -np.eye(size)[:, ~bounded]]),
        )
        try:
            point = corner + rays @ nnls(R @ rays, table[:, -1] - R @ corner, maxiter=30 * size)[0]
        except RuntimeError:
            raise Declined("it ran out of iterations") from None
        return refine(objective, region, on_bounds(region, point), 0)
