"""Rough costs, in nanoseconds, for choosing between the dense and matrix-free methods. Only ratios matter."""

import numpy as np

from cvx_expconcave.data.rows import MemoryRows, Rows
from cvx_expconcave.objective import Objective

MOST_COLUMNS = 5_000  # the side of the largest matrix that is factored
USUAL_PRODUCTS = 100  # what a matrix-free fit takes, with its other passes

_DENSE_PAIR = 0.015  # one term of a Gram matrix
_SPARSE_PAIR = 4.0


def _sparse_pairs(rows: Rows, of_rows: bool) -> float | None:
    """The terms in XXᵀ or XᵀX, if X is sparse."""
    if not isinstance(rows, MemoryRows) or isinstance(X := rows.whole.X, np.ndarray):
        return None
    return float(np.square(np.bincount(X.indices) if of_rows else np.diff(X.indptr), dtype=float).sum())


def product_cost(rows: Rows) -> float:
    """One iteration of conjugate gradients."""
    if not isinstance(rows, MemoryRows):  # each pass is scheduled, and may read the rows again
        return 3.0 * rows.count * rows.width + 2e7
    X = rows.whole.X
    data = 0.4 * X.size if isinstance(X, np.ndarray) else X.nnz + 10 * rows.count
    return data + 4 * rows.width + 30_000


def dense_cost(objective: Objective) -> float:
    """A whole fit by the dense method; infinite past its limit."""
    rows = objective.rows
    if rows.width > MOST_COLUMNS:
        return np.inf
    pairs = _sparse_pairs(rows, of_rows=False)
    gram = (
        _DENSE_PAIR * rows.count * rows.width**2 if pairs is None else _SPARSE_PAIR * pairs + 200 * rows.count
    )
    hessians, steps = (1, 3) if objective.loss.quadratic else (3, 12)
    return hessians * gram + steps * (product_cost(rows) + 0.03 * rows.width**3)


def row_space_cost(rows: Rows) -> float:
    """Forming and factoring XXᵀ; infinite unless the rows are few and in memory."""
    if not isinstance(rows, MemoryRows) or rows.count > min(rows.width, MOST_COLUMNS):
        return np.inf
    pairs = _sparse_pairs(rows, of_rows=True)
    gram = _DENSE_PAIR * rows.width * rows.count**2 if pairs is None else _SPARSE_PAIR * pairs
    return gram + 0.01 * rows.count**3 + 5 * rows.count**2
