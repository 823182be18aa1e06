"""Jackknife+ prediction intervals (Barber, Candès, Ramdas and Tibshirani, 2021).

Fold i predicts the mean mᵢ(x) for a row x, and has the held-out residual Rᵢ = |yᵢ − mᵢ(xᵢ)|. With
k = ⌈level·(n + 1)⌉, the interval for a new row runs from the k-th largest of mᵢ(x) − Rᵢ to the k-th smallest
of mᵢ(x) + Rᵢ.
"""

import math
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array, Matrix
from cvx_expconcave.constants.norms import MatrixNorm
from cvx_expconcave.data.arguments import fraction
from cvx_expconcave.data.intake import design_matrix, read_matching, read_offset
from cvx_expconcave.erm import Fit
from cvx_expconcave.errors import DataError
from cvx_expconcave.folds import LeaveOneOut
from cvx_expconcave.inference.arguments import own_folds, require_fit
from cvx_expconcave.losses.links import Link

_BATCH_ROWS = 2048  # tuned: each holds a prediction for every fold
_TILE_ENTRIES = 1 << 18  # new rows × folds held at once


@np.errstate(over="ignore")  # a mean that overflows is infinite
def jackknife_plus(
    fit: Fit, X: Any, level: float = 0.9, folds: LeaveOneOut | None = None, *, offset: Any = None
) -> tuple[Array, Array]:
    """The lower and the upper end of an interval for the target of each row of X.

    If the training rows and a new row are exchangeable, the interval covers with probability at least
    2·level − 1. Both ends are infinite with fewer than level / (1 − level) training rows.

    Args:
        fit: A regression that has `predict_mean`. Its rows of positive weight each count once.
        X: The new rows.
        level: The nominal coverage.
        folds: `fit.leave_one_out()`, if you have it.
        offset: That of the new rows, which a fit with an offset needs.

    >>> import cvx_expconcave as ce
    >>> fit = ce.ERM(ce.Squared(), [[1.0]] * 3, [0, 3, 6], regularizer=ce.Ridge(0)).solve()
    >>> [float(end[0].round(9)) for end in jackknife_plus(fit, [[1.0]], level=0.75)]
    [-3.0, 9.0]
    """
    require_fit(fit)
    problem, level = fit.problem, fraction(level, "level")
    rows = problem.objective.rows.take()
    counted = rows.weight > 0
    if problem.loss.targets == "classes":
        raise DataError(f"intervals need numbers as targets, and those of {problem.loss} are classes")
    if rows.offset is not None and offset is None:
        raise DataError("the fit has an offset, so give that of the new rows as offset=")
    link, table = fit.link, read_matching(X, problem.objective.design.columns)
    values, offset = table.values, read_offset(0.0 if offset is None else offset, table.row_labels)
    folds = fit.leave_one_out(slice(None)) if folds is None else own_folds(fit, folds)
    if not np.array_equal(folds.rows, np.arange(problem.shape[0])):
        raise DataError("intervals need the fold of every row, in order")

    residuals = np.abs(rows.y[counted] - link.mean(folds.predictions[counted]))
    rank = max(math.ceil(round(level * (len(residuals) + 1), 9)), 1)  # 0.55 · 100 must not give 56
    lower, upper = np.full(values.shape[0], -np.inf), np.full(values.shape[0], np.inf)
    if rank > len(residuals):
        return lower, upper
    center, moves = fit.point, folds.points[counted]
    moves -= center
    ends = _Ends(link, moves, residuals, rank - 1, screened=min(len(lower), len(moves)) > 8 * moves.shape[1])
    for first in range(0, len(lower), _BATCH_ROWS):
        batch = slice(first, first + _BATCH_ROWS)
        design = design_matrix(values[batch], problem.intercept)
        lower[batch], upper[batch] = ends(design, design @ center + offset[batch])
    return lower, upper


class _Ends:
    """For each new row, the order statistics at `place` of Rᵢ − mᵢ(x) and of Rᵢ + mᵢ(x) over the folds.

    Fold i moves the fit by δᵢ. The moves are small, so only folds whose residual is near that place can end
    up there. Screening by |δᵢ·x| ≤ ‖L⁻¹δᵢ‖‖Lᵀx‖, times the steepest slope of the mean, sets the others aside.
    """

    def __init__(self, link: Link, moves: Array, residuals: Array, place: int, screened: bool) -> None:
        self.link, self.moves, self.residuals, self.place, self.metric = link, moves, residuals, place, None
        if screened:  # any L gives a true bound; one that whitens the moves gives a tight one
            gram = moves.T @ moves
            self.metric = MatrixNorm(gram + 1e-9 * np.diag(gram.diagonal()))
            self.lengths = 1.001 * self.metric.dual(moves)

    def __call__(self, design: Matrix, z: Array) -> tuple[Array, Array]:
        moves, residuals, place = self._contenders(design, z)
        ends, size = np.empty((2, len(z))), max(_TILE_ENTRIES // len(moves), 8)
        for first in range(0, len(z), size):
            part = slice(first, first + size)
            predictions = design[part] @ moves.T
            means = self.link.mean(np.add(predictions, z[part, None], out=predictions))
            for end, combine in zip(ends, (np.subtract, np.add)):
                scores = combine(residuals, means)
                scores.partition(place)
                end[part] = scores[:, place]
        return -ends[0], ends[1]

    def _contenders(self, design: Matrix, z: Array) -> tuple[Array, Array, int]:
        """The folds that may hold the place for one of these rows, and the place among them."""
        if self.metric is None:
            return self.moves, self.residuals, self.place
        sizes = self.metric(design)
        reach = self.lengths * (sizes * self.link.steepest(z + sizes * self.lengths.max())).max()
        if not np.isfinite(reach).all():
            return self.moves, self.residuals, self.place
        least, most = self.residuals - reach, self.residuals + reach
        beneath = most < np.partition(least, self.place)[self.place]
        kept = ~beneath & (least <= np.partition(most, self.place)[self.place])
        return self.moves[kept], self.residuals[kept], self.place - int(beneath.sum())
