"""What the proofs need from each step of a run, with the learner's matrix built again from the rows.

That is Aₜ = diag(smoothing) + Σ cₛxₛxₛᵀ over s ≤ t, for the run's `matrix_weights` c. With bₜ = xₜᵀAₜ₋₁⁻¹xₜ,
Sherman–Morrison gives the leverage xₜᵀAₜ⁻¹xₜ = bₜ/(1 + cₜbₜ), and log det A grows by log(1 + cₜbₜ). For a
block of rows X, whitened by the matrix before them, the 1 + cₜbₜ are the squares of the diagonal of the
Cholesky factor of I + √c·XXᵀ·√c.
"""

from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cvx_expconcave.arrays import Array, row_dots
from cvx_expconcave.calculus import Untraceable
from cvx_expconcave.data.products import dense, squared_row_norms
from cvx_expconcave.online import Run
from cvx_expconcave.online.quadratic import QuadraticLearner

_BLOCK = 64  # tuned: rows that share one factorisation
_JUMP = 1e6  # tuned: a leverage above this would cancel six digits of the later rows'


@dataclass(frozen=True)
class Path:
    """A is the matrix once row t is in it, or the identity for a learner that has none."""

    slopes: Array
    moves: Array  # wₜ − wₜ₊₁
    pushes: Array  # A(wₜ − wₜ₊₁)
    scales: Array  # the square roots of A's diagonal
    leverages: Array  # xᵀA⁻¹x
    growths: Array  # what the row added to log det A
    smoothings: dict[int, Array]  # the diagonal that A starts from, by the row at which it was set

    @property
    def smoothing(self) -> Array:
        return self.smoothings[max(self.smoothings)]

    def progress(self, iterates: Array, target: Array) -> Array:
        """‖wₜ − target‖² − ‖wₜ₊₁ − target‖² in the norm of A, free of cancellation."""
        return row_dots(self.pushes, 2 * (iterates - target) - self.moves)

    def progress_rounding(self, iterates: Array, target: Array) -> Array:
        """How far rounding in the iterates can move `progress`: their last digits, in the units of A."""
        digits = row_dots(self.scales, np.abs(iterates) + np.abs(self.moves))
        return 1e-14 * digits * row_dots(self.scales, np.abs(iterates - target) + np.abs(self.moves))


def trace(run: Run) -> Path:
    learner, (count, size) = run.learner, run.X.shape
    slopes = np.full(count, np.nan)
    with suppress(Untraceable):  # then the learner needs none
        slopes = learner.loss.slope(run.predictions, run.y)
    moves = -np.diff(run.iterates, axis=0, append=learner.w[None])
    if not isinstance(learner, QuadraticLearner):
        scales, leverages = np.broadcast_to(1.0, moves.shape), squared_row_norms(run.X)
        return Path(slopes, moves, moves, scales, leverages, np.zeros(count), {0: np.ones(size)})

    smoothings = dict(learner.smoothings(run))
    (pushes, scales), (leverages, growths) = np.empty((2, count, size)), np.empty((2, count))
    gram, smoothing, block = np.zeros((size, size)), smoothings[0], max(_BLOCK, size)
    for first, end in pairwise(sorted({*range(0, count, block), *smoothings, count})):
        smoothing = smoothings.get(first, smoothing)
        while first < end:
            X, weights = dense(run.X[first:end]), run.matrix_weights[first:end]
            matrix = gram + np.diag(smoothing)
            whitened = _substitute(_root(matrix), X.T).T
            taken = _until_jump(whitened, weights)
            X, weights, part = X[:taken], weights[:taken], slice(first, first + taken)
            pushes[part] = moves[part] @ matrix + (np.tril(moves[part] @ X.T) * weights) @ X
            scales[part] = np.sqrt(matrix.diagonal() + np.cumsum(weights[:, None] * X**2, axis=0))
            leverages[part], growths[part] = _leverages_and_growths(whitened[:taken], weights)
            gram += X.T * weights @ X
            first += taken
    return Path(slopes, moves, pushes, scales, leverages, growths, smoothings)


def _until_jump(whitened: Array, weights: Array) -> int:
    """How many rows to take at once. After one that dwarfs the matrix, the others' leverages would cancel."""
    jumps = np.flatnonzero(weights * row_dots(whitened, whitened) > _JUMP)
    return int(jumps[0]) + 1 if len(jumps) else len(weights)


def _root(matrix: Array) -> Array:
    """The Cholesky factor. The nudge restores a smoothing that rounding has swallowed."""
    return np.linalg.cholesky(matrix + np.diag(1e-15 * len(matrix) * matrix.diagonal()))


def _substitute(lower: Array, right: Array) -> Array:
    """lower⁻¹·right. Reversed, the matrix is upper triangular, so numpy's general solver does not pivot."""
    return np.linalg.solve(lower[::-1, ::-1], right[::-1])[::-1]


def _leverages_and_growths(X: Array, weights: Array) -> tuple[Array, Array]:
    """For a matrix that starts as I, from one factorisation for all the rows."""
    products, roots = X @ X.T, np.sqrt(weights)[:, None]
    factor = _root(np.eye(len(X)) + roots * products * roots.T)
    explained = np.triu(_substitute(factor, roots * products), 1)
    before = np.maximum(products.diagonal() - row_dots(explained.T, explained.T), 0)
    return before / (1 + weights * before), 2 * np.log(factor.diagonal())
