"""The remainder from the rows' third moments, with no pass over them, and bounds on what that misses.

To second order the remainder is ½T[a, a], for the tensor T = Σ sⱼφ‴Zⱼ⊗Zⱼ⊗Zⱼ, which all folds share. That is
the next term of the infinitesimal jackknife (Giordano, Jordan and Broderick, 2019).

A step a moves row j by |uⱼ| ≤ ‖a‖·‖Zⱼ‖. Call its `length`/‖Zⱼ‖ its range. Then t = ‖a‖/(least range) bounds
every row's t in `TaylorBounds`. What the expansion misses is then Σ θⱼsⱼφ″uⱼZⱼ with |θⱼ| ≤ taylor_error(t).
Since Σ sⱼφ″ZⱼZⱼᵀ ≤ I, its norm is at most taylor_error(t)·‖a‖, however many rows there are.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cvx_expconcave.arrays import EPS32, Array, row_dots, row_norms
from cvx_expconcave.folds.local_model import Whitened
from cvx_expconcave.folds.remainders import TILE_ENTRIES, TILE_ROWS, Remainder
from cvx_expconcave.losses.base import Loss, TaylorBounds

# For steps up to these lengths: the expansion's error beside the length, and `Remainder.share` and `.excess`.
ErrorModel = Callable[[Array, Array], tuple[Array, Array, Array]]


def third_moments(loss: Loss, rows: Whitened) -> Array:
    """Σ sⱼφ‴ Zⱼ⊗Zⱼ⊗Zⱼ, filled in only where the first index is the least."""
    size = rows.Z.shape[1]
    tensor, thirds = np.zeros((size, size, size)), rows.weight * loss.third(rows.z, rows.y)
    for start in range(0, len(thirds), TILE_ROWS):
        Z = np.ascontiguousarray(rows.Z[start : start + TILE_ROWS].T, np.float32)
        scaled = Z * thirds[start : start + TILE_ROWS].astype(np.float32)
        for first in range(size):
            tensor[first, first:, first:] += (Z[first:] * scaled[first]) @ Z[first:].T
    return tensor


class Expansion:
    """An oracle for all rows but those at the positions in `others`. With no `moments`, φ‴ counts as 0."""

    def __init__(self, loss: Loss, moments: Array | None, others: Array, errors: ErrorModel) -> None:
        self.loss, self.others, self.errors, self.tensor = loss, others, errors, None
        if moments is not None and moments.any():
            low, middle, high = np.sort(np.indices(moments.shape), axis=0)
            self.tensor = moments[low, middle, high].reshape(len(moments), -1).astype(np.float32)

    def __call__(self, own: Whitened, steps: Array, pads: Array) -> Remainder:
        size, lengths, vector = steps.shape[1], row_norms(steps), np.zeros_like(steps)
        error, share, excess = self.errors(lengths, lengths + pads)
        if self.tensor is not None:
            narrow, chunk = steps.astype(np.float32), max(4 * TILE_ENTRIES // size**2, 32)
            for start in range(0, len(steps), chunk):
                part = narrow[start : start + chunk]
                matrices = (part @ self.tensor).reshape(-1, size, size)
                vector[start : start + chunk] = (part[:, None] @ matrices)[:, 0]
            included = ~np.isin(own.position, self.others) & (own.weight > 0)
            thirds = np.where(included, own.weight * self.loss.third(own.z, own.y), 0.0)
            vector = (vector - own.Z * (thirds * row_dots(own.Z, steps) ** 2)[:, None]) / 2
            # Single precision errs by a few roundings for each column, in a term of at most this relative
            # size.
            error = error + 4 * size * EPS32 * (share + excess)
        return Remainder(vector, error * lengths, share, excess, share + excess)


@dataclass(frozen=True)
class Relative:
    """The errors of a loss with `TaylorBounds`, on rows of at least some range."""

    taylor: TaylorBounds
    least_range: float

    def __call__(self, lengths: Array, padded: Array) -> tuple[Array, Array, Array]:
        error = self.taylor.taylor_error(lengths / self.least_range)
        return error, self.taylor.curvature_drift(padded / self.least_range), np.zeros(len(lengths))
