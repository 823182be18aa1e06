"""Bounds on the remainder of any smooth loss, from the ranges of its derivatives.

A step a no longer than r moves row j's prediction by |uⱼ| ≤ r‖Zⱼ‖. Over that interval let Mⱼ bound |φ⁗|, and
Δⱼ the change of φ″. By Lagrange's form of the remainder, the expansion misses Σ θⱼuⱼZⱼ, with

    |θⱼ| ≤ (‖a‖/r)²·mⱼ,   for mⱼ = sⱼMⱼr²‖Zⱼ‖²/6.

That is the matrix Σ θⱼZⱼZⱼᵀ times a, so its norm is at most (‖a‖/r)²·‖Σ mⱼZⱼZⱼᵀ‖·‖a‖. Likewise the rows'
Hessian changes by at most ‖Σ sⱼΔⱼZⱼZⱼᵀ‖. All folds share those two norms, for a few radii r. Without third
moments, mⱼ is sⱼ·max|φ‴|·r‖Zⱼ‖/2, and ‖a‖/r is not squared.

A row strays if its own term could use up a fold's tolerance. So does any row with a switch in reach, however
narrow, since its Mⱼ is infinite. Such rows are left out of both sums, and must be summed exactly.
"""

from dataclasses import dataclass, replace

import numpy as np

from cvx_expconcave.arrays import EPS, Array, row_norms
from cvx_expconcave.data.products import gram
from cvx_expconcave.data.rows import Block, Rows, add_each
from cvx_expconcave.folds.local_model import LocalModel, Whitened

_HUGE = 1e100  # stands for an infinite change of φ″, which would make a Gram matrix NaN


@dataclass(frozen=True)
class Envelope:
    """The norms at each radius. Called, it is the `ErrorModel` of the rows that do not stray."""

    radii: Array
    misses: Array
    light_changes: Array
    changes: Array  # of all the rows
    power: int

    def up_to(self, rung: int) -> "Envelope":
        """For an expansion whose heavy rows are those that stray at this radius, or at a smaller one."""
        beyond = np.where(np.arange(len(self.radii)) > rung, np.inf, 0.0)
        return replace(self, misses=self.misses + beyond, light_changes=self.light_changes + beyond)

    def __call__(self, lengths: Array, padded: Array) -> tuple[Array, Array, Array]:
        errors = self._at(self.misses / self.radii**self.power, lengths) * lengths**self.power
        return errors, np.zeros(len(lengths)), self._at(self.light_changes, padded)

    def change(self, padded: Array) -> Array:
        return self._at(self.changes, padded)

    def _at(self, norms: Array, lengths: Array) -> Array:
        return np.append(norms, np.inf)[np.searchsorted(self.radii, lengths)]


@np.errstate(all="ignore")
def _by_row(model: LocalModel, rows: Whitened, radius: float, expanded: bool) -> tuple[Array, Array, Array]:
    """mⱼ, sⱼΔⱼ, and whether the row strays."""
    z, y, lengths = rows.z, rows.y, row_norms(rows.Z)
    reach = radius * lengths
    pad = reach + 2 * EPS * (np.abs(z) + reach)
    (least, most), higher = model.loss.ranges((2, 4 if expanded else 3), z - pad, z + pad, y)
    curvature, factors = model.loss.curvature(z, y), reach**2 / 6 if expanded else reach / 2
    misses = np.where(reach > 0, rows.weight * np.abs(higher).max(axis=0) * factors, 0.0)
    changes = np.where(reach > 0, rows.weight * np.maximum(curvature - least, most - curvature), 0.0)
    return misses, np.fmin(changes, _HUGE), ~(misses * lengths * reach * model.row_gain <= model.tolerance)


def envelope(model: LocalModel, rows: Rows, radii: Array, expanded: bool) -> tuple[Envelope, Array]:
    """One pass. Also returns how many rows stray at each radius."""

    def summarise(block: Block) -> tuple[Array, Array]:
        whitened, grams, counts = model.whiten(block), [], []
        for radius in radii:
            misses, changes, straying = _by_row(model, whitened, radius, expanded)
            parts = np.where(straying, 0, misses), changes * ~straying, changes * straying
            grams.append([gram(whitened.Z, factors) for factors in parts])
            counts.append(straying.sum())
        return np.array(grams), np.array(counts)

    grams, counts = rows.reduce(summarise, add_each)
    grams[:, 2] += grams[:, 1]
    misses, light_changes, changes = np.abs(np.linalg.eigvalsh(grams)).max(axis=-1).T
    return Envelope(radii, misses, light_changes, changes, 2 if expanded else 1), counts


def strays(model: LocalModel, rows: Rows, radii: Array, expanded: bool) -> Array:
    """The positions of the rows that stray at any of these radii. One pass."""

    def summarise(block: Block) -> Array:
        whitened = model.whiten(block)
        return block.position[np.any([_by_row(model, whitened, r, expanded)[2] for r in radii], axis=0)]

    return rows.reduce(summarise, np.append)
