"""Tests that supplied folds are minimisers, far sharper than any bound that rests on α.

The optimality conditions of ŵ and ŵᵢ add up to Σⱼ≠ᵢ(∇fⱼ(ŵᵢ) − ∇fⱼ(ŵ))·δ + λ‖δ‖² ≤ uᵢ. Each term of the
sum is at least the row's least curvature over the folds' hull, times (xⱼ·δ)².
"""

from typing import Protocol

import numpy as np

from cvx_expconcave.arrays import Array, Matrix, row_dots, row_norms
from cvx_expconcave.auditor.fits.span import Span
from cvx_expconcave.auditor.tally import around
from cvx_expconcave.constants.hull import FoldBlock, Hull
from cvx_expconcave.data.rows import Block
from cvx_expconcave.losses import Loss
from cvx_expconcave.problem.objective import Objective
from cvx_expconcave.qp.region import Region


class Reach(Protocol):
    """A set of points: the folds' hull, or the domain."""

    def range(self, X: Matrix) -> tuple[Array, Array]:
        """The least and the largest product with each row."""


def curvature_range(loss: Loss, reach: Reach, block: Block) -> tuple[Array, Array]:
    """The least and the largest sⱼφ″ of each row."""
    y, weight = block.y, block.weight
    if loss.quadratic:
        return weight, weight
    if not loss.smooth:
        return np.zeros_like(weight), np.full_like(weight, np.inf)
    with np.errstate(all="ignore"):
        low, high = block.plus_offset(reach.range(block.X))
        bottom, top = loss.curvature_range(low, high, y)
        known = np.isfinite(high - low)
        return weight * np.where(known & (bottom > 0), bottom, 0), weight * np.where(known, top, np.inf)


class Optimality:
    """`matrix` lies below the losses' Hessian throughout the hull."""

    def __init__(self, objective: Objective, span: Span, region: Region, hull: Hull) -> None:
        self.lower, self.upper, self.width = region.lower, region.upper, region.width
        self.limits = [
            limit for limit in region.limits or region.declared_limits if limit.kind not in ("lower", "upper")
        ]
        self.loss, self.hull = objective.loss, hull
        self.rounding = 4 * objective.rows.width * objective.sum_rounding
        self.span, self.ridge = span, objective.ridge
        self.matrix = objective.rows.reduce(
            lambda block: span.gram(block, curvature_range(self.loss, hull, block)[0])
        )

    def curvature(self, block: FoldBlock, errors: Array) -> Array:
        """The enclosure of each fold's left side."""
        moves, diagonal = self.span.of(block.moves), self.matrix.diagonal()
        own = curvature_range(self.loss, self.hull, block.rows)[0] * (block.held_out - block.fitted) ** 2
        squared = around(
            row_dots(moves @ self.matrix, moves) - own + np.square(block.moves) @ self.ridge,
            self.rounding * (np.square(moves) @ diagonal),
        )
        error = around(0.0, errors * (diagonal.sum() + self.ridge.max()) ** 0.5)
        return np.maximum(np.sqrt(np.maximum(squared, 0)) + error, 0) ** 2

    def outside(self, block: FoldBlock) -> Array:
        """A lower bound on each fold's distance from the domain. Its cones do not count."""
        points = self.hull.center + block.moves
        excess = [row_norms(points - np.clip(points, self.lower, self.upper))]
        excess += [limit.distances(points[:, : self.width]).max(axis=1) for limit in self.limits]
        return np.maximum(around(np.max(excess, axis=0), self.rounding * row_norms(points)), 0)
