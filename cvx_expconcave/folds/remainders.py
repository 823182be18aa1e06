"""What the quadratic model misses in a fold's gradient: Σⱼ≠ᵢ sⱼ[φ′(zⱼ + uⱼ) − φ′(zⱼ) − φ″(zⱼ)uⱼ] Zⱼ.

Here uⱼ = Zⱼ·a is the move of row j's prediction under the fold's step a. An oracle gives that sum, its error,
and how far the rows' Hessian can differ from the fit's within a pad of the step. The ones here visit every
row.

If row j's φ″ changes by at most Δⱼ, the Hessian changes by at most Σ Δⱼsⱼ‖Zⱼ‖², its trace. That grows with
the number of rows. But changes within a share of each row's own φ″ add up to at most that share of the whole
Hessian, so only what exceeds the share is summed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import EPS, EPS32, Array, row_norms
from cvx_expconcave.folds.local_model import Whitened
from cvx_expconcave.losses.base import Loss, TaylorBounds

# Tuned.
TILE_ENTRIES = 1 << 16  # folds × rows held at once, which stays in cache
TILE_ROWS = 2048  # which leaves 32 folds to a tile, enough for BLAS
_SHARE = 0.25  # of a row's curvature; the bound holds for any, and this leaves three quarters of the floor


class Remainder(NamedTuple):
    """For each fold. The last three hold within the given pad of its step, in the model's norm."""

    vector: Array
    error: Array  # bounds the error of `vector`
    share: Array  # the rows' Hessian changes, either way, by at most this share of itself
    excess: Array  # plus a matrix of at most this norm
    change: Array  # bounds the norm of the change of their Hessian, in either direction

    @classmethod
    def zero(cls, steps: Array) -> "Remainder":
        return cls(np.zeros_like(steps), *np.zeros((4, len(steps))))

    def plus(self, other: "Remainder") -> "Remainder":
        """The remainder of two disjoint sets of rows."""
        share, excess = np.maximum(self.share, other.share), self.excess + other.excess
        change = np.minimum(self.change + other.change, share + excess)
        return Remainder(self.vector + other.vector, self.error + other.error, share, excess, change)


# Takes the folds' own rows, their steps and their pads.
Oracle = Callable[[Whitened, Array, Array], Remainder]


def ranges(taylor: TaylorBounds, rows: Whitened) -> Array:
    """For each row, the length of a step that could move its prediction by the loss's `length`."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(taylor.length(rows.z, rows.y) / row_norms(rows.Z), nan=np.inf, posinf=np.inf)


def sum_over_rows(
    tile: Callable[[Whitened], Callable[[Array, Array], Remainder]], dtype: type, rows: Whitened
) -> Oracle:
    """An oracle that visits each of the rows, whose positions ascend. `tile` prepares a few of them."""
    parts = [rows.select(slice(start, start + TILE_ROWS)) for start in range(0, len(rows.z), TILE_ROWS)]
    prepared: list[tuple[Array, Array, Callable[[Array, Array], Remainder]]] = [
        (part.position, np.ascontiguousarray(part.Z.T, dtype), tile(part)) for part in parts
    ]

    def oracle(own: Whitened, steps: Array, pads: Array) -> Remainder:
        total = Remainder.zero(steps)
        narrow: Array = steps.astype(dtype)
        for positions, transposed, evaluate in prepared:
            place = np.minimum(np.searchsorted(positions, own.position), len(positions) - 1)
            present = positions[place] == own.position
            pieces, size = [], max(TILE_ENTRIES // len(positions), 32)
            for start in range(0, len(steps), size):
                folds = slice(start, start + size)
                moves = narrow[folds] @ transposed
                mine = np.flatnonzero(present[folds])
                moves[mine, place[folds][mine]] = 0  # a fold's own row is not part of it
                pieces.append(evaluate(moves, pads[folds]))
            total = total.plus(Remainder(*map(np.concatenate, zip(*pieces))))
        return total

    return oracle


def exact_rows(loss: Loss, rows: Whitened, watched: bool = True) -> Oracle:
    """In double precision. Unless each row's curvature is `watched`, the caller must bound its change."""

    def tile(part: Whitened) -> Callable[[Array, Array], Remainder]:
        Z, z, y, weight = part.Z, part.z, part.y, part.weight
        curvature, lengths, weighted = loss.curvature(z, y), row_norms(Z), Z * weight[:, None]
        weighted_squares = weight * lengths**2
        # That in the differences of φ′, summed with random signs. Closed forms give those without cancelling.
        sizes = loss.slope(z, y) if loss.expansion else loss.rounded((1,), z, y)[0].sizes
        rounding = 4 * EPS * float(np.sqrt(weighted_squares * weight @ sizes**2))

        def evaluate(moves: Array, pads: Array) -> Remainder:
            vector = (loss.slope_change(z, y, moves) - curvature * moves) @ weighted
            errors, share = np.full(len(moves), rounding), np.full(len(moves), _SHARE)
            if not watched:
                return Remainder(vector, errors, *np.zeros((3, len(moves))))
            moved, reach = z + moves, pads[:, None] * lengths
            least, most = loss.curvature_range(moved - reach, moved + reach, y)
            change = np.maximum(curvature - least, most - curvature)
            excess = np.maximum(change - _SHARE * curvature, 0) @ weighted_squares
            return Remainder(vector, errors, share, excess, change @ weighted_squares)

        return evaluate

    return sum_over_rows(tile, np.float64, rows)


def single_rows(loss: Loss, taylor: TaylorBounds, rows: Whitened) -> Oracle:
    """In single precision, which is enough for a small correction, and several times faster."""

    def tile(part: Whitened) -> Callable[[Array, Array], Remainder]:
        Z, z, y, weight = part.Z, part.z, part.y, part.weight
        curvature = loss.curvature(z, y).astype(np.float32)
        weighted = (Z * weight[:, None]).astype(np.float32)
        shortest, least_range = taylor.length(z, y).min(), ranges(taylor, part).min()

        def evaluate(moves: Array, pads: Array) -> Remainder:
            largest = np.maximum(moves.max(axis=1), -moves.min(axis=1))
            change = loss.slope_change(z, y, moves)
            change -= np.multiply(moves, curvature, out=moves)
            share = taylor.curvature_drift(1.001 * largest / shortest + pads / least_range)
            nothing = np.zeros(len(moves))
            return Remainder(change @ weighted, nothing, share, nothing, share)

        return evaluate

    return sum_over_rows(tile, np.float32, rows)


def single_rounding(remainder: Remainder, steps: Array) -> Remainder:
    """Add the error of single precision: in each term of the linear part, and in the sum of the rest."""
    relative = EPS32 * (6 + 4 * steps.shape[1] * remainder.share)
    return remainder._replace(error=remainder.error + relative * row_norms(steps))
