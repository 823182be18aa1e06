"""The Hessian as products with vectors, and two cheap stand-ins for its inverse."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.rows import Block, MemoryRows, add_each, dense
from cvx_expconcave.engines.matrix_free.costs import USUAL_PRODUCTS, product_cost, row_space_cost
from cvx_expconcave.engines.matrix_free.products import (
    diagonal,
    product,
    rounded_blocks,
    row_gram,
)
from cvx_expconcave.errors import ConvergenceError
from cvx_expconcave.objective import Objective

Inverse = Callable[[Array], Array]

SHARE = 0.45  # of a row's curvature: half holds nearby (`Loss.room`), and the rest allows for rounding
_LEAST_SHIFT = 1e-13  # of the trace; below it Woodbury's identity cancels to nothing


def firm_curvatures(objective: Objective, block: Block, point: Array, size: float) -> Array:
    """sᵢφ″, or 0 for a row that might lose it within a distance `size` in the norm of the Hessian."""
    curvatures = objective.row_curvatures(block, point)
    if not size or objective.loss.quadratic:
        return curvatures
    z = block.X @ point
    return np.where(objective.loss.room(z, z, block.y) * np.sqrt(SHARE * curvatures) > size, curvatures, 0.0)


class Hessian:
    """The Hessian at the last point it was moved to. It counts its products against a budget."""

    def __init__(self, objective: Objective, budget: float) -> None:
        self.objective, self.budget, self.products = objective, budget, 0
        # sᵢφ″ is kept only beside rows in memory. Others find it again, or each pass would carry all of it.
        self._kept = isinstance(objective.rows, MemoryRows)
        self.factors = np.zeros(objective.rows.count * self._kept)
        self.ridge = self.diagonal = objective.ridge
        self._rounded = rounded_blocks(objective.rows)
        self._solve_start, self._row_space_cost = 0, row_space_cost(objective.rows)
        self._gram: tuple[Array, Array] | None = None  # the free entries, and XXᵀ over the free weights

    def move_to(self, objective: Objective, point: Array, size: float = 0.0) -> None:
        """The objective may differ in its ridge. `size` is that of `firm_curvatures`."""
        self.objective, rows, kept = objective, objective.rows, self._kept
        self._factors_of = factors_of = partial(firm_curvatures, objective, point=point, size=size)

        def summarise(block: Block) -> tuple[Array | float, int, list[tuple[Array, Array]]]:
            factors = factors_of(block)
            squares = 0.0 if objective.loss.quadratic else diagonal(block.X, factors)
            return squares, int(np.count_nonzero(factors)), [(block.position, factors)] * kept

        squares, self._rank, pieces = rows.reduce(summarise, add_each)
        if objective.loss.quadratic:  # known already
            squares = rows.column_norms**2
        for position, factors in pieces:
            self.factors[position] = factors
        flat = squares + objective.ridge <= 1e-290  # a step along such an entry would have no end
        self.ridge = objective.ridge + flat * np.where(rows.column_norms > 0, 1e-10 * rows.column_norms**2, 1)
        self.diagonal = squares + self.ridge

    def insist(self) -> None:
        """Use only double precision from now on."""
        self._rounded = []

    def __matmul__(self, v: Array) -> Array:
        self.products += 1
        if self.products > self.budget:
            raise ConvergenceError(
                f"the matrix-free method did not converge in {self.budget:,.0f} passes over the data; "
                "use a larger Ridge, or put the columns on one scale"
            )
        if self.products > 3 * USUAL_PRODUCTS:  # single precision may be what slows it
            self.insist()
        factors, factors_of, kept = self.factors, self._factors_of, self._kept
        if self._rounded:
            return sum((product(X, factors[position], v) for X, position in self._rounded), self.ridge * v)
        return self.ridge * v + self.objective.rows.reduce(
            lambda block: product(block.X, factors[block.position] if kept else factors_of(block), v)
        )

    def preconditioner(self, free: Array, price: float) -> Inverse:
        """Roughly the inverse, on the free entries, of the Hessian plus a ball's multiplier.

        It is diagonal until one solve with it has cost more than a factorisation in the space of the rows.
        """
        rows, shift = self.objective.rows, self.objective.regularizer.modulus + price
        spent, self._solve_start = (self.products - self._solve_start) * product_cost(rows), self.products
        if self._gram is not None or spent + 10 * product_cost(rows) > self._row_space_cost:
            with suppress(np.linalg.LinAlgError):
                return self._row_inverse(free, shift)
        # Most directions have far less curvature than the diagonal says. Where columns outnumber rows many
        # have the ridge's alone, and scaling the small columns apart would scatter that one eigenvalue.
        squares, rank = self.diagonal - self.objective.ridge, self._rank
        if np.count_nonzero(free) > rank:
            squares = squares + np.partition(squares[free], -1 - rank // 20)[-1 - rank // 20]
        scale = free / (shift + 0.1 * squares)
        if self.objective.intercept:
            scale[-1] = max(scale[-1], 1 / self.diagonal[-1])
        return lambda residual: scale * residual

    def _row_inverse(self, free: Array, shift: float) -> Inverse:
        """Woodbury's identity. It needs a ridge on the intercept too, which costs one more iteration."""
        from scipy.linalg.blas import dtrsv  # unthreaded, so it does not wake scipy's own thread pool

        rows, width = self.objective.rows, len(self.objective.columns)
        X = rows.take(slice(None)).X
        if self._gram is None or (self._gram[0] != free).any():
            part = None if free[:width].all() else X[:, np.flatnonzero(free[:width])]
            self._gram = free, row_gram(rows, width) if part is None else dense(part @ part.T)
        roots = np.sqrt(self.factors)
        give = np.ones(len(free))
        if self.objective.intercept:  # that ridge must not outweigh its curvature
            give[-1] = max(shift / self.diagonal[-1], 1)
        inner = roots[:, None] * (self._gram[1] + give[-1] * self.objective.intercept) * roots
        shift = max(shift, _LEAST_SHIFT * inner.trace())
        inner.flat[:: len(inner) + 1] += shift
        factor = np.linalg.cholesky(inner).T

        def inverse(residual: Array) -> Array:
            pulls = roots * dtrsv(factor, dtrsv(factor, roots * (X @ (give * residual)), trans=1))
            return (residual - pulls @ X) * give * free / shift

        return inverse
