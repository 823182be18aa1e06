"""Unconstrained ridge regression, where one eigendecomposition gives the folds of every strength.

Row i's held-out residual is rᵢ/(1 − hᵢ), for its residual rᵢ and its leverage hᵢ (Allen's PRESS, 1974). Let A
and t be the rows and the targets, centred if there is an intercept, and times √s. With AᵀA = VΛVᵀ and L = AV,

    r = t − L(Λ + λ)⁻¹Lᵀt        hᵢ = Σₖ Lᵢₖ²/(Λₖ + λ), plus sᵢ/Σs for an intercept.

Where A is wide, AAᵀ = UΛUᵀ gives both without a subtraction, once an intercept's direction √s is dropped:

    r = λU(Λ + λ)⁻¹Uᵀt           1 − hᵢ = λΣₖ Uᵢₖ²/(Λₖ + λ).
"""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from cvx_expconcave.arrays import EPS, norm, row_dots
from cvx_expconcave.data.products import dense
from cvx_expconcave.erm import ERM
from cvx_expconcave.inference.scores import Score

_MOST_ENTRIES = 100_000_000  # it holds two dense matrices of the size of X
_TOLERANCE = 1e-7  # for the relative error of the held-out residuals
_BATCH = 16  # strengths, each of which takes two numbers for each row


class Spectrum:
    """Decomposes the smaller of AᵀA and AAᵀ. `left` is L, or U if A is wide."""

    @staticmethod
    def suits(problem: ERM) -> bool:
        rows = problem.objective.rows
        held = rows.whole is not None and rows.count * rows.width <= _MOST_ENTRIES
        return held and problem.loss.quadratic and problem.region.unconstrained

    def __init__(self, problem: ERM) -> None:
        block = problem.objective.rows.take().weighted()
        X, y, roots = dense(block.X)[:, : problem.shape[1]], block.net_targets, np.sqrt(block.weight)
        self.intercept, self.centring = problem.intercept, problem.objective.design.centring
        self.total = block.weight.sum()
        shares = block.weight / self.total * self.intercept  # each row's leverage through the intercept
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
        if self.wide:
            self.left, self.right, self.squares = vectors, A, np.square(vectors)
        else:
            self.left, self.right = A @ vectors, vectors.T
            self.squares = np.square(self.left, out=A)
        self.moments = self.targets @ self.left

    def scores(self, strengths: list[float]) -> dict[float, Score]:
        """Those where rounding may show are left out, since they need certified refits."""
        if not (self.values.size and self.rounding > 0):
            return {}
        least = self.rounding / _TOLERANCE - self.values[0]
        usable = [strength for strength in strengths if strength > least and (strength or not self.wide)]
        batches = (usable[first : first + _BATCH] for first in range(0, len(usable), _BATCH))
        return dict(pair for batch in batches for pair in self._batch(batch))

    def _batch(self, strengths: list[float]) -> Iterator[tuple[float, Score]]:
        """Each array has a row for each strength. The complements are 1 − hᵢ."""
        ridge = np.array(strengths)[:, None]
        inverse = 1 / (self.values + ridge)
        coefficients = inverse * self.moments
        residuals, complements = coefficients @ self.left.T, inverse @ self.squares.T
        if self.wide:
            w = residuals @ self.right
            residuals *= ridge
            complements *= ridge
        else:
            w = coefficients @ self.right
            np.subtract(self.targets, residuals, out=residuals)
            np.subtract(self.free, complements, out=complements)
        squares = row_dots(residuals, residuals)
        rounding = self.rounding * norm(self.targets) * inverse[:, 0]  # the two differences may cancel
        accurate = self.wide | (rounding < _TOLERANCE * complements.min(axis=1) * np.sqrt(squares))
        np.divide(residuals, complements, out=residuals, where=accurate[:, None])
        risks, losses = (np.array([row_dots(residuals, residuals), squares]) / (2 * self.total)).tolist()
        points = np.column_stack([w, self.mean - w @ self.means]) if self.intercept else w
        return compress(zip(strengths, map(Score, risks, losses, self.centring.declared(points))), accurate)
