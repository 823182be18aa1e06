"""The products with X: XᵀDXv, the diagonal of XᵀDX, and XXᵀ."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from cvx_expconcave.arrays import Array, Matrix, frozen
from cvx_expconcave.data.rows import MemoryRows, Rows, dense
from cvx_expconcave.kernels import compiled

_LEAST_ENTRIES = 500_000  # fewer stay in cache as they are
_row_grams: WeakKeyDictionary[Rows, Array] = WeakKeyDictionary()


class Compressed(NamedTuple):
    """The arrays of a CSR matrix. Unsigned indices spare a test for negative ones at every entry."""

    starts: Array
    columns: Array
    entries: Array

    @classmethod
    def of(cls, X: Matrix) -> "Compressed":
        return cls(X.indptr.view(f"u{X.indptr.itemsize}"), X.indices.view(f"u{X.indices.itemsize}"), X.data)


def rounded_blocks(rows: Rows) -> list[tuple[Compressed, Array]]:
    """Large sparse rows in single precision, with their positions; products are bound by memory traffic."""
    if not isinstance(rows, MemoryRows) or isinstance(X := rows.whole.X, np.ndarray):
        return []
    norms = rows.column_norms[rows.column_norms > 0]
    if X.nnz < _LEAST_ENTRIES or not ((norms > 1e-20) & (norms < 1e20)).all():
        return []

    def rounded(starts: Array, columns: Array, entries: Array) -> Compressed:
        short = columns.astype(np.uint16) if rows.width <= 1 << 16 else columns
        return Compressed(starts, short, entries.astype(np.float32))

    return [(rounded(*Compressed.of(block.X)), block.position) for block in rows.blocks]


def row_gram(rows: Rows, width: int) -> Array:
    """XXᵀ without the intercept. A fit, its folds and other ridges share it, unless it is larger than X."""
    if (gram := _row_grams.get(rows)) is None:
        X = rows.take(slice(None)).X
        X = X[:, :width] if width < rows.width else X
        gram = frozen(dense(X @ X.T))
        if gram.size <= X.size:
            _row_grams[rows] = gram
    return gram


def product(X: Matrix | Compressed, factors: Array, v: Array) -> Array:
    if isinstance(X, np.ndarray):
        return (factors * (X @ v)) @ X
    return _product(*(X if isinstance(X, Compressed) else Compressed.of(X)), factors, v)


def diagonal(X: Matrix, factors: Array) -> Array:
    if isinstance(X, np.ndarray):
        return np.einsum("i,ij,ij->j", factors, X, X)
    return _diagonal(*Compressed.of(X), factors, X.shape[1])


@compiled(reorder_sums=False)  # the vector gathers that reordering invites are slower than four plain sums
def _product(starts: Array, columns: Array, entries: Array, factors: Array, v: Array) -> Array:
    """Both halves of the product, while the row is in cache."""
    out = np.zeros(len(v))
    for i in range(len(factors)):
        if factors[i] == 0:
            continue
        x, at = entries[starts[i] : starts[i + 1]], columns[starts[i] : starts[i + 1]]
        a = b = c = d = 0.0
        for quad in range(len(x) // 4):
            k = 4 * quad
            a += x[k] * v[at[k]]
            b += x[k + 1] * v[at[k + 1]]
            c += x[k + 2] * v[at[k + 2]]
            d += x[k + 3] * v[at[k + 3]]
        for k in range(len(x) // 4 * 4, len(x)):
            a += x[k] * v[at[k]]
        pull = (a + b + c + d) * factors[i]
        for k in range(len(x)):
            out[at[k]] += pull * x[k]
    return out


@compiled()
def _diagonal(starts: Array, columns: Array, entries: Array, factors: Array, width: int) -> Array:
    out = np.zeros(width)
    for i in range(len(factors)):
        factor = factors[i]
        for k in range(starts[i], starts[i + 1]):
            out[columns[k]] += factor * entries[k] * entries[k]
    return out
