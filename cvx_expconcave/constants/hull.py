"""Rows beside their folds, a block at a time, and the convex hull of the folds."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cvx_expconcave.arrays import EPS, Array, Matrix, norm, row_dots, row_norms
from cvx_expconcave.constants.norms import MatrixNorm
from cvx_expconcave.data.centring import Centring
from cvx_expconcave.data.products import squared_row_norms
from cvx_expconcave.data.rows import Block, Summary, block_rows
from cvx_expconcave.data.top import Top
from cvx_expconcave.errors import DataError
from cvx_expconcave.folds.result import LeaveOneOut
from cvx_expconcave.problem.objective import Objective

_EXACT_WORK = 2e8  # every row meets every fold while that costs no more than this
_SAMPLED_WORK = 2e7  # tuned: multiplications for the lower bound, some tens of milliseconds


class FoldBlock(NamedTuple):
    """Some rows of positive weight, each with its fold, in the centred coordinates of the engines."""

    rows: Block
    moves: Array  # ŵᵢ − ŵ
    errors: Array  # each fold's error bound, with rounding
    lengths: Array  # ‖xᵢ‖
    fitted: Array  # xᵢ·ŵ
    held_out: Array  # xᵢ·ŵᵢ
    regular: Array  # whether the fold is unique, and its held-out loss finite


def over_folds(
    objective: Objective,
    folds: LeaveOneOut,
    summarise: Callable[[FoldBlock], Summary],
    combine: Callable[[Any, Any], Any],
) -> Summary:
    """The one way in which folds are read. It needs only `LeaveOneOut.reduce`, so the folds may be lazy."""
    loss, centring, always_unique = objective.loss, objective.design.centring, bool(objective.ridge.all())
    center = centring.centred(folds.center)
    gain, rounding = centring.error_norm(center).gain, 8 * EPS * norm(center) + 4 * centring.rounding(center)

    def either(left: Any, right: Any) -> Any:
        return right if left is None else left if right is None else combine(left, right)

    def piece(rows: Block, points: Array, errors: Array) -> Any:
        if not rows.weight.all():
            kept = np.flatnonzero(rows.weight)
            rows, points, errors = rows.select(kept), points[kept], errors[kept]
        if not len(errors):
            return None
        points, errors = centring.centred(points), errors / gain + rounding
        lengths = np.sqrt(squared_row_norms(rows.X))
        if rows.offset is not None:  # as the move that would round a prediction as much
            errors = errors + 4 * EPS * np.abs(rows.offset) / np.where(lengths > 0, lengths, np.inf)
        held_out, bounded = rows.predict(points), errors < np.inf
        if np.isnan(held_out + errors).any():
            raise DataError("the folds hold NaN")
        with np.errstate(all="ignore"):
            pad = np.where(bounded, errors * lengths, 0.0)
            finite = np.isfinite(loss.value(held_out - pad, rows.y) + loss.value(held_out + pad, rows.y))
            regular = finite & (bounded | always_unique)
            return summarise(
                FoldBlock(rows, points - center, errors, lengths, rows.predict(center), held_out, regular)
            )

    def chunk(rows: Block, part: LeaveOneOut) -> Any:
        if not (np.diff(rows.position) > 0).all() and len(np.unique(rows.position)) < len(rows.position):
            raise DataError("the folds name some row twice")
        size = max(block_rows(part.points) // 2, 256)
        cuts = (slice(first, first + size) for first in range(0, len(rows.y), size))
        pieces = (piece(rows.select(cut), part.points[cut], part.error_bounds[cut]) for cut in cuts)
        return functools.reduce(either, pieces, None)

    summary = folds.reduce(objective.rows, chunk, either)
    if summary is None:
        raise DataError("there is no fold of a row with positive weight")
    return summary


@dataclass(frozen=True)
class Hull:
    """A set that holds the exact fit and folds: the farthest folds, and an ellipsoid around the rest."""

    center: Array
    moves: Array  # farthest first
    metric: MatrixNorm | None  # None where `moves` has every fold
    rest: float  # the ellipsoid's radius
    shift: float  # the longest move, in the user's coordinates
    error: float
    count: int  # of the folds, with those passed over
    passed_over: int
    centring: Centring

    def range(self, X: Matrix) -> tuple[Array, Array]:
        """The least and the largest product with each row."""
        z, pad = X @ self.center, self.error * np.sqrt(squared_row_norms(X))
        changes = self.moves @ X.T
        reach = 0.0 if self.metric is None else self.rest * self.metric.dual(X)
        down, up = changes.min(axis=0, initial=0.0), changes.max(axis=0, initial=0.0)
        return z + np.minimum(down, -reach) - pad, z + np.maximum(up, reach) + pad

    @property
    def diameter(self) -> float:
        """In the user's coordinates."""
        error = self.error * self.centring.error_norm(self.center).gain
        if self.metric is not None:
            return 2 * (self.shift + error)
        moves = self.centring.declared(self.moves)
        sizes = row_dots(moves, moves)
        apart = (sizes + sizes[:, None] - 2 * moves @ moves.T).max(initial=self.shift**2)
        return float(np.sqrt(apart)) + 2 * error


def merge_extremes(left: tuple[Top, Array, Any], right: tuple[Top, Array, Any]) -> tuple[Top, Array, Any]:
    """Combine two summaries that each have some top rows, some maxima and some counts."""
    return left[0].merge(right[0]), np.maximum(left[1], right[1]), left[2] + right[2]


def fold_hull(
    objective: Objective, folds: LeaveOneOut, error: float = 0.0, regular_only: bool = False
) -> Hull:
    """`error` is the fit's error bound."""
    rows, centring, metric = objective.rows, objective.design.centring, None
    most, pair_cost = rows.count, rows.width + 20
    if rows.count**2 * pair_cost > _EXACT_WORK and rows.count > 2 * rows.width:
        most = max(int(_SAMPLED_WORK / (rows.count * pair_cost)), 4)
        metric = MatrixNorm(rows.reduce(lambda block: block.gram(block.weight)) + np.diag(objective.ridge))

    def summarise(block: FoldBlock) -> tuple[Top, Array, Array]:
        kept = block.regular if regular_only and not block.regular.all() else slice(None)
        moves = block.moves[kept]
        shifts = row_norms(centring.declared(moves))
        largest = np.array([shifts.max(initial=0.0), block.errors[kept].max(initial=error)])
        counts = np.array([len(block.moves), len(block.moves) - len(moves)])
        return Top.of(most, shifts if metric is None else metric(moves), moves), largest, counts

    farthest, largest, counts = over_folds(objective, folds, summarise, merge_extremes)
    (shift, error), (count, passed_over) = largest.tolist(), counts.tolist()
    return Hull(
        centring.centred(folds.center),
        farthest.columns[0],
        metric,
        max(farthest.rest, 0.0),
        shift,
        error,
        count,
        passed_over,
        centring,
    )
