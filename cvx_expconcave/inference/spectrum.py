"""Unconstrained ridge regression, where one eigendecomposition gives the folds of every strength."""

import numpy as np

from cvx_expconcave.arrays import EPS, Array, norm
from cvx_expconcave.data.rows import MemoryRows, dense
from cvx_expconcave.erm import ERM
from cvx_expconcave.inference.scores import Score
from cvx_expconcave.losses import Squared

_MOST_ENTRIES = 100_000_000  # it holds two dense matrices of the size of X
_TOLERANCE = 1e-7  # for the relative error of the held-out residuals


class Spectrum:
    """A row's held-out residual is its residual over 1 − leverage, and both are sums over the eigenvectors.

    It works on the weighted, centred rows A, and decomposes the smaller of AᵀA and AAᵀ.
    """

    @staticmethod
    def suits(problem: ERM) -> bool:
        rows = problem.record.rows
        held = isinstance(rows, MemoryRows) and rows.count * rows.width <= _MOST_ENTRIES
        return held and type(problem.loss) is Squared and problem.region.unconstrained

    def __init__(self, problem: ERM) -> None:
        X, y, weight, _ = problem.record.rows.take(slice(None)).weighted()
        X, roots = dense(X)[:, : problem.shape[1]], np.sqrt(weight)
        self.intercept, self.total = problem.intercept, weight.sum()
        shares = weight / self.total * self.intercept  # each row's leverage through the intercept
        self.means, self.mean = shares @ X, shares @ y
        A, self.targets = X - self.means, roots * (y - self.mean)
        A *= roots[:, None]
        self.wide, self.free = A.shape[1] >= len(A), 1 - shares
        gram = A @ A.T if self.wide else A.T @ A
        deflated = self.wide and self.intercept
        if deflated:  # move the direction that centring removed to the top, where it is easily dropped
            gram += 2 * gram.trace() / self.total * np.outer(roots, roots)
        values, vectors = np.linalg.eigh(gram)
        self.rounding = EPS * values[-1]
        self.values, vectors = values[: len(values) - deflated], vectors[:, : len(values) - deflated]
        self.left: Array = vectors if self.wide else A @ vectors
        self.right: Array = A.T @ vectors if self.wide else vectors
        self.moments, self.squares = (
            self.targets @ self.left,
            np.square(self.left, out=None if self.wide else A),
        )

    def score(self, strength: float) -> Score | None:
        """None where rounding may show, so that the strength needs certified refits."""
        floor = self.values.min(initial=np.inf) + strength
        if not (self.values.size and floor * _TOLERANCE > self.rounding > 0) or (self.wide and not strength):
            return None
        inverse = 1 / (self.values + strength)
        coefficients = inverse * self.moments
        if self.wide:
            residuals, kept = strength * (self.left @ coefficients), strength * (self.squares @ inverse)
        else:  # two differences, which may cancel
            residuals, kept = self.targets - self.left @ coefficients, self.free - self.squares @ inverse
            if not self.rounding * norm(self.targets) < _TOLERANCE * floor * kept.min() * norm(residuals):
                return None
        w = self.right @ coefficients
        point = np.append(w, self.mean - self.means @ w) if self.intercept else w
        return Score(
            norm(residuals / kept) ** 2 / (2 * self.total), norm(residuals) ** 2 / (2 * self.total), point
        )
