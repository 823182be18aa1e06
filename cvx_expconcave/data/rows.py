"""A problem's rows, a block at a time. Every pass over the data is one `Rows.reduce`."""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from cvx_expconcave.arrays import MOST_COLUMNS, Array, Matrix, frozen
from cvx_expconcave.data import products
from cvx_expconcave.data.exact_sums import transposed_product
from cvx_expconcave.data.products import LEAST_BLOCK_ROWS, dense, is_dense

Summary = TypeVar("Summary")

_BLOCK_ENTRIES = 1 << 18  # tuned: a block stays in cache between the two products of a pass


def block_rows(X: Matrix) -> int:
    """How many rows of X make one block."""
    if is_dense(X):
        return max(_BLOCK_ENTRIES // X.shape[1], LEAST_BLOCK_ROWS)
    # Each block yields a d-vector, so sparse blocks must hold many more entries than that.
    entries = max(_BLOCK_ENTRIES, 64 * X.shape[1])
    rows = entries * X.shape[0] // max(X.nnz, X.shape[0], 1)
    if X.shape[1] <= MOST_COLUMNS:  # then a block may be multiplied by a dense d × d matrix
        rows = min(rows, 8 * _BLOCK_ENTRIES // X.shape[1])
    return max(rows, LEAST_BLOCK_ROWS)


@dataclass(slots=True, eq=False)
class Block:
    """Some rows of the design, with the intercept's column of ones, and what goes with each row.

    Every prediction comes from `predict`. A product with X itself is the change that a move makes in them.
    """

    X: Matrix
    y: Array
    weight: Array
    position: Array  # among all the problem's rows
    offset: Array | None = None  # a known term of each prediction

    def __len__(self) -> int:
        return len(self.y)

    def predict(self, point: Array) -> Array:
        """Each row's prediction at one point or, given a point for each row, at its own."""
        return self.plus_offset(self.X @ point if point.ndim == 1 else products.paired_dots(self.X, point))

    def plus_offset(self, products: Any) -> Array:
        """The predictions for some products of the rows, which run along the last axis."""
        return np.asarray(products) if self.offset is None else products + self.offset

    @property
    def net_targets(self) -> Array:
        """What least squares asks of the products with X."""
        return self.y if self.offset is None else self.y - self.offset

    def predict_exactly(self, point: Array) -> Array:
        """With each prediction rounded only once, or twice with an offset."""
        return self.plus_offset(np.add(*transposed_product(self.X.T, point)))

    def combination(self, factors: Array) -> Array:
        """Σ factorᵢ xᵢ."""
        return products.combination(self.X, factors)

    def gram(self, factors: Array, dtype: type = np.float64) -> Array:
        """Σ factorᵢ xᵢxᵢᵀ."""
        return products.gram(self.X, factors, dtype)

    def squared_column_norms(self) -> Array:
        return products.gram_diagonal(self.X, self.weight)

    def select(self, which: Array | slice) -> "Block":
        X, offset = products.some_rows(self.X, which), None if self.offset is None else self.offset[which]
        return Block(X, self.y[which], self.weight[which], self.position[which], offset)

    def pieces(self, size: int) -> Iterator["Block"]:
        count = len(self)
        if count <= size:
            yield self
        else:
            size = -(-count // -(-count // size))  # equal pieces
            yield from (self.select(slice(start, start + size)) for start in range(0, count, size))

    def weighted(self) -> "Block":
        """Without the rows of weight 0, whose loss may be undefined at the solution."""
        return self if self.weight.all() else self.select(np.flatnonzero(self.weight))

    def with_matrix(self, X: Matrix) -> "Block":
        return Block(X, self.y, self.weight, self.position, self.offset)

    def with_weight(self, weight: Array) -> "Block":
        return Block(self.X, self.y, weight, self.position, self.offset)

    def without(self, position: int) -> "Block":
        """With the weight of one of the problem's rows set to 0, if it is among these."""
        return self.with_weight(np.where(self.position == position, 0.0, self.weight))

    def shifted(self, shift: Array, overwrite: bool = False) -> "Block":
        return self.with_matrix(products.shifted_rows(self.X, shift, overwrite))


def add_each(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    """Combine two summaries that are tuples of sums."""
    return tuple(map(operator.add, left, right))


class Rows(ABC):
    """The rows of a problem, wherever they are stored."""

    count: int  # with the rows of weight 0
    width: int  # with the intercept
    column_norms: Array  # at least √(Σ sᵢ xᵢⱼ²)
    whole: Block | None = None  # all of them, where they are in memory

    @abstractmethod
    def reduce(
        self,
        summarise: Callable[[Block], Summary],
        combine: Callable[[Any, Any], Any] = operator.add,
    ) -> Summary:
        """Summarise each block of rows with positive weight, and combine the summaries in order."""

    @abstractmethod
    def take(self, positions: Array | slice = slice(None)) -> Block:
        """Some rows, or all, in memory, whatever their weight."""

    @abstractmethod
    def without(self, position: int) -> "Rows":
        """The same rows, with one weight set to 0."""

    @abstractmethod
    def shifted(self, shift: Array) -> "Rows":
        """With the shift taken from each row. These rows may be overwritten, to spare a copy of X."""

    def any(self, marks: Callable[[Block], Array]) -> bool:
        """Whether some row of positive weight is marked."""
        return self.reduce(lambda block: bool(marks(block).any()), max)

    def thinned(self, step: int) -> "MemoryRows":
        """Every `step`-th row, weighted to stand for all of them."""
        sample = self.take(slice(0, self.count, step))
        return MemoryRows(sample.with_weight(sample.weight * step), self.column_norms)


class MemoryRows(Rows):
    """Rows in a dense array or a CSR array, numbered from 0."""

    whole: Block

    def __init__(self, block: Block, column_norms: Array | None = None) -> None:
        self.count, self.width = block.X.shape
        self.whole = Block(block.X, block.y, block.weight, np.arange(self.count), block.offset)
        self.blocks = [piece.weighted() for piece in self.whole.pieces(block_rows(block.X))]
        if column_norms is None:
            column_norms = np.sqrt(self.reduce(Block.squared_column_norms))
        self.column_norms = column_norms
        self._row_gram: Array | None = None

    @classmethod
    def of(cls, X: Matrix, y: Array, weight: Array, column_norms: Array | None = None) -> "MemoryRows":
        return cls(Block(X, y, weight, np.zeros(0, int)), column_norms)

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryRows, (self.whole, self.column_norms)  # the blocks are views

    def reduce(
        self,
        summarise: Callable[[Block], Summary],
        combine: Callable[[Any, Any], Any] = operator.add,
    ) -> Summary:
        return functools.reduce(combine, map(summarise, self.blocks))

    def take(self, positions: Array | slice = slice(None)) -> Block:
        return self.whole.select(positions)

    def without(self, position: int) -> "MemoryRows":
        return MemoryRows(self.whole.without(position), self.column_norms)

    def shifted(self, shift: Array) -> "MemoryRows":
        return MemoryRows(self.whole.shifted(shift, overwrite=True))

    def row_gram(self, width: int) -> Array:
        """XXᵀ without the intercept. A fit, its folds and other ridges share it, unless it outsizes X."""
        if (gram := self._row_gram) is None:
            X = self.whole.X[:, :width] if width < self.width else self.whole.X
            gram = frozen(dense(X @ X.T))
            self._row_gram = gram if gram.size <= X.size else None
        return gram
