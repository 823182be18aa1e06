"""A problem with few rows, restated with one column for each row, so that it can use a small Hessian.

With no bounds on the weights, the minimiser and every fold are combinations Xᵀα of the rows, and depend on X
only through XXᵀ. So a Cholesky factor L of XXᵀ can stand in for X: this is the representer theorem. The
factor is of XXᵀ plus a padding that covers its rounding, and `docs/wide.md` bounds what that adds to the
error.
"""

from dataclasses import dataclass, replace

import numpy as np

from cvx_expconcave.arrays import EPS, Array, Matrix, row_norms
from cvx_expconcave.certify.solution import Solution
from cvx_expconcave.certify.tolerances import ACCEPTED
from cvx_expconcave.data.centring import Centring
from cvx_expconcave.data.design import Design
from cvx_expconcave.data.intake import design_matrix
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.data.rows import MemoryRows
from cvx_expconcave.domains import L2Ball
from cvx_expconcave.errors import ConvergenceError
from cvx_expconcave.problem.costs import USUAL_PRODUCTS, product_cost, row_space_cost
from cvx_expconcave.problem.objective import Objective
from cvx_expconcave.qp.build import build_region
from cvx_expconcave.qp.region import Region
from cvx_expconcave.solvers.dense import solve_dense
from cvx_expconcave.solvers.method import Task
from cvx_expconcave.solvers.scope import matrix_free_obstacle


@dataclass(frozen=True)
class RowSpace:
    """LLᵀ exceeds XXᵀ by a positive semidefinite matrix of at most 2 · diag(padding)."""

    objective: Objective
    region: Region
    solution: Solution
    X: Matrix  # the wide design, with the intercept's column
    factor: Array
    padding: Array
    radius: float
    centring: Centring  # of the wide problem

    def widen(self, points: Array) -> Array:
        """Minimisers of the small problem or its folds, as the wide one's."""
        wide = self._combinations(points) @ self.X
        if self.objective.design.intercept:
            wide[:, -1] = points[:, -1]
        return wide

    def _combinations(self, points: Array) -> Array:
        return np.linalg.solve(self.factor.T, points[:, : len(self.factor)].T).T

    @np.errstate(all="ignore")
    def bounds(self, points: Array, error_bounds: Array, near: Array) -> Array:
        """The error bounds of the widened points, in the norm at `near`, or NaN where they are too rough."""
        objective = self.objective
        block = objective.rows.take()
        y, weight = block.y, block.weight
        small, alphas = points[:, : len(self.factor)], self._combinations(points)

        # A widened point solves the wide problem exactly if each prediction is moved by at most `misses`.
        padded, lengths = np.sqrt(2 * self.padding), row_norms(self.factor)
        hidden = row_norms(alphas * padded) + 2 * error_bounds  # the weight that the padding holds
        stretch = (hidden / self.radius) ** 2  # which the ball lacks
        z = block.plus_offset(points @ block.X.T)
        misses = np.outer(hidden, padded) + np.outer(stretch * row_norms(small), lengths)
        allowed = ACCEPTED * row_norms(points)
        reach = misses + np.outer(2 * allowed, lengths + objective.design.intercept)
        curvatures = np.where(
            weight > 0, weight * objective.loss.curvature_range(z - reach, z + reach, y)[1], 0
        )
        added = row_norms(misses * np.sqrt(curvatures / objective.penalty.modulus))
        added += 2 * stretch * row_norms(small) + 8 * EPS * np.abs(alphas) @ lengths
        if objective.design.intercept:  # it moves no further than the predictions that it balances
            added = added * (1 + lengths.max()) + misses.max(axis=1)
        bounds = (error_bounds + added) * self.centring.error_norm(near).stretch
        return np.where(bounds <= allowed, bounds, np.nan)


def row_space(objective: Objective, region: Region, fits: float) -> RowSpace | None:
    """None unless the restatement is accurate, and costs less than so many usual matrix-free fits."""
    rows, width = objective.rows, len(objective.design.columns)
    if (
        width < max(2 * rows.count, 100)
        or matrix_free_obstacle(objective, region)
        or not objective.penalty.modulus
    ):
        return None
    if np.isfinite([region.lower, region.upper]).any():
        return None
    if row_space_cost(rows) + 0.5 * rows.count**3 > fits * USUAL_PRODUCTS * product_cost(rows):
        return None
    assert region.polytope and isinstance(rows, MemoryRows)  # for any others its cost is infinite
    gram = rows.row_gram(width)
    # Entry (i, j) is off by some roundings of ‖xᵢ‖‖xⱼ‖, and the norm of errors of random sign grows as √n.
    padding = EPS * (8 + np.sqrt(width) / 4) * np.sqrt(rows.count) * gram.diagonal() + 1e-100
    columns, ball = Columns.numbered(rows.count), L2Ball(region.polytope.l2_radius)
    small_region = build_region(ball, columns, objective.design.intercept)
    try:
        factor = np.linalg.cholesky(gram + np.diag(padding))
        small_rows = MemoryRows(rows.whole.with_matrix(design_matrix(factor, objective.design.intercept)))
        small = replace(objective, domain=ball, design=Design(small_rows, columns))
        solution = solve_dense(Task(small, small_region))
    except (np.linalg.LinAlgError, ConvergenceError):
        return None
    space = RowSpace(
        small, small_region, solution, rows.whole.X, factor, padding, ball.radius, objective.design.centring
    )
    points, errors = solution.point[None], np.array([solution.error_bound])
    return None if np.isnan(space.bounds(points, errors, space.widen(points)[0])) else space
