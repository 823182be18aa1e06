"""Losses whose Taylor remainders have bounds in closed form, relative to φ″. Their folds are the fastest.

The defaults are for a generalised self-concordant loss (Bach, 2010): |φ‴| ≤ φ″, and here also |φ⁗| ≤ φ″. Then
log φ″ changes no faster than z does, so for a move u with t = |u|:

    exp(−t) ≤ φ″(z + u)/φ″(z) ≤ exp(t)                    so φ″ halves no sooner than at t = log 2
    |φ′(z + u) − φ′ − φ″u − φ‴u²/2| ≤ |φ″u|·t²·exp(t)/6    by Lagrange's form of the remainder

`TaylorBounds` names these. A loss with other bounds overrides all of `length`, `curvature_drift`,
`taylor_error`, `curvature_range` and `stability_radius`. Within a share τ of that radius, φ″ must change by
at most 2τ of itself, either way. If it is `kinked`, φ‴ must be 0 between the kinks.
"""

from abc import abstractmethod

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.losses.base import TaylorBounds
from cvx_expconcave.losses.closed_form import ClosedFormLoss


class ExpandableLoss(ClosedFormLoss):
    """It must give `third` too. Any other override only sharpens or speeds a default."""

    @property
    def expansion(self) -> TaylorBounds:
        return self

    @abstractmethod
    def third(self, z: Array, y: Array) -> Array:
        """φ‴."""

    def slope_change(self, z: Array, y: Array, move: Array) -> Array:
        """φ′(z + move) − φ′(z), to the precision of `move`, which may be single.

        This default subtracts in double precision. A formula that does not cancel is several times faster.
        """
        return super().slope_change(z, y, move).astype(move.dtype, copy=False)

    def length(self, z: Array, y: Array) -> Array:
        return np.ones_like(z)

    def curvature_drift(self, t: Array) -> Array:
        return np.expm1(t)

    def taylor_error(self, t: Array) -> Array:
        return t * t * np.exp(t) / 6

    def curvature_range(self, low: Array, high: Array, y: Array) -> tuple[Array, Array]:
        middle, growth = self.curvature((low + high) / 2, y), np.exp((high - low) / 2)
        return middle / growth, middle * growth

    def stability_radius(self, anchor: Array, z: Array, y: Array) -> Array | float:
        return np.log(2) - np.abs(z - anchor)
