"""What the proofs need from each step of a run, with the learner's matrix built again from the rows."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cvx_expconcave.arrays import Array, row_dots
from cvx_expconcave.data.rows import dense
from cvx_expconcave.domains.support import squared_row_norms
from cvx_expconcave.online import Run
from cvx_expconcave.online.quadratic import QuadraticLearner

_BLOCK = 64


@dataclass(frozen=True)
class Path:
    """A is the matrix once row t is in it, or the identity for a learner that has none."""

    slopes: Array
    moves: Array  # wₜ − wₜ₊₁
    pushes: Array  # A(wₜ − wₜ₊₁)
    leverages: Array  # xᵀA⁻¹x
    growths: Array  # what the row added to log det A
    smoothings: dict[int, Array]  # the diagonal that A starts from, by the row at which it was set

    @property
    def smoothing(self) -> Array:
        return self.smoothings[max(self.smoothings)]

    def progress(self, iterates: Array, target: Array) -> Array:
        """‖wₜ − target‖² − ‖wₜ₊₁ − target‖² in the norm of A, free of cancellation."""
        return row_dots(self.pushes, 2 * (iterates - target) - self.moves)

    def progress_rounding(self, iterates: Array, target: Array, weights: Array, X: Array) -> Array:
        """How far rounding in the iterates can move `progress`: A's size times their last digits."""
        trace = self.smoothing.sum() + np.cumsum(np.nan_to_num(weights) * squared_row_norms(X))
        distances = np.sqrt(squared_row_norms(iterates - target))
        return 1e-14 * trace * distances * np.sqrt(squared_row_norms(iterates))


def trace(run: Run) -> Path:
    learner, (count, size) = run.learner, run.X.shape
    slopes = learner.loss.slope(run.predictions, run.y) if learner.loss.smooth else np.full(count, np.nan)
    moves = -np.diff(run.iterates, axis=0, append=learner.w[None])
    if not isinstance(learner, QuadraticLearner):
        return Path(slopes, moves, moves, squared_row_norms(run.X), np.zeros(count), {0: np.ones(size)})

    smoothings = dict(learner.smoothings(run))
    pushes, leverages, growths = np.empty((count, size)), np.empty(count), np.empty(count)
    gram, smoothing, block = np.zeros((size, size)), smoothings[0], max(_BLOCK, size)
    for first, last in pairwise(sorted({*range(0, count, block), *smoothings, count})):
        smoothing, part = smoothings.get(first, smoothing), slice(first, last)
        X, weights, matrix = dense(run.X[part]), run.matrix_weights[part], gram + np.diag(smoothing)
        pushes[part] = moves[part] @ matrix + (np.tril(moves[part] @ X.T) * weights) @ X
        whitened = _substitute(_root(matrix), X.T).T
        leverages[part], growths[part] = _leverages_and_growths(whitened, weights)
        gram += X.T * weights @ X
    return Path(slopes, moves, pushes, leverages, growths, smoothings)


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
