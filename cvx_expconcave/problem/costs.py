"""Rough costs, in nanoseconds, by which methods are ordered. Only their ratios matter.

Every figure here is tuned: it was timed on one core, and a wrong one costs time but never accuracy.
"""

import numpy as np

from cvx_expconcave.arrays import MOST_COLUMNS
from cvx_expconcave.data.products import is_dense
from cvx_expconcave.data.rows import Rows
from cvx_expconcave.problem.objective import Objective

USUAL_PRODUCTS = 100  # what a matrix-free fit takes, with its other passes
_DENSE_PAIR = 0.015  # one term of a Gram matrix, by BLAS
_SPARSE_PAIR = 4.0  # and by scipy


def _sparse_pairs(rows: Rows, of_rows: bool) -> float | None:
    """The terms in XXᵀ or XᵀX, if X is sparse."""
    if rows.whole is None or is_dense(X := rows.whole.X):
        return None
    return float(np.square(np.bincount(X.indices) if of_rows else np.diff(X.indptr), dtype=float).sum())


def product_cost(rows: Rows) -> float:
    """One iteration of conjugate gradients."""
    if rows.whole is None:  # each pass is scheduled, and may read the rows again
        return 3.0 * rows.count * rows.width + 2e7
    X = rows.whole.X
    return (0.4 * X.size if is_dense(X) else X.nnz + 10 * rows.count) + 4 * rows.width + 30_000


def dense_cost(objective: Objective) -> float:
    """A whole fit with the Hessian as a matrix; infinite past the limit."""
    rows = objective.rows
    if rows.width > MOST_COLUMNS:
        return np.inf
    pairs = _sparse_pairs(rows, of_rows=False)
    gram = (
        _DENSE_PAIR * rows.count * rows.width**2 if pairs is None else _SPARSE_PAIR * pairs + 200 * rows.count
    )
    hessians, steps = (1, 3) if objective.loss.parabolic else (3, 12)
    return hessians * gram + steps * (product_cost(rows) + 0.03 * rows.width**3)


def row_space_cost(rows: Rows) -> float:
    """Forming and factoring XXᵀ; infinite unless the rows are few and in memory."""
    if rows.whole is None or rows.count > min(rows.width, MOST_COLUMNS):
        return np.inf
    pairs = _sparse_pairs(rows, of_rows=True)
    gram = _DENSE_PAIR * rows.width * rows.count**2 if pairs is None else _SPARSE_PAIR * pairs
    return gram + 0.01 * rows.count**3 + 5 * rows.count**2
