"""Tests that supplied folds are minimisers, far sharper than any bound that rests on α.

The optimality conditions of ŵ and ŵᵢ add up to Σⱼ≠ᵢ(∇fⱼ(ŵᵢ) − ∇fⱼ(ŵ))·δ + λ‖δ‖² ≤ uᵢ. Each term of the
sum is at least the row's least curvature over the folds' hull, times (xⱼ·δ)².
"""

import numpy as np

from cvx_expconcave.arrays import Array, row_dots, row_norms
from cvx_expconcave.auditor.fits.span import Span
from cvx_expconcave.auditor.tally import around
from cvx_expconcave.constants.hull import FoldBlock, Hull
from cvx_expconcave.data.rows import Block
from cvx_expconcave.domains.polytope import PolytopeRegion
from cvx_expconcave.domains.region import Region
from cvx_expconcave.losses import CustomLoss, Loss
from cvx_expconcave.losses.intervals import least
from cvx_expconcave.objective import Objective


def curvature_range(loss: Loss, hull: Hull, block: Block) -> tuple[Array, Array]:
    """The least and the largest sⱼφ″ of each row over the hull."""
    y, weight = block.y, block.weight
    if loss.quadratic:
        return weight, weight
    if not loss.smooth:
        return np.zeros_like(weight), np.full_like(weight, np.inf)
    with np.errstate(all="ignore"):
        low, high = hull.range(block.X)
        if isinstance(loss, CustomLoss):  # its curvature need not be monotone
            bottom = least(lambda z: loss.curvature(z, y[:, None]), low, high)[0] * (1 - loss.margin)
            top = -least(lambda z: -loss.curvature(z, y[:, None]), low, high)[0] * (1 + loss.margin)
        else:
            bottom, top = loss.curvature_range(low, high, y)
        known = np.isfinite(high - low)
        return weight * np.where(known & (bottom > 0), bottom, 0), weight * np.where(known, top, np.inf)


class Optimality:
    """`matrix` lies below the losses' Hessian throughout the hull."""

    def __init__(self, objective: Objective, span: Span, region: Region, hull: Hull) -> None:
        self.lower, self.upper = region.lower, region.upper
        self.geometry = region.geometry if isinstance(region, PolytopeRegion) and region.limits else None
        self.loss, self.hull, self.rounding = (
            objective.loss,
            hull,
            4 * objective.rows.width * objective.summation_noise,
        )
        self.span, self.ridge = span, objective.ridge
        self.matrix = objective.rows.reduce(
            lambda block: span.gram(block, curvature_range(self.loss, hull, block)[0])
        )

    def bend(self, block: FoldBlock, errors: Array) -> Array:
        """The enclosure of each fold's left side."""
        moves, diagonal = self.span.of(block.moves), self.matrix.diagonal()
        own = curvature_range(self.loss, self.hull, block.rows)[0] * (block.held_out - block.fitted) ** 2
        squared = around(
            row_dots(moves @ self.matrix, moves) - own + np.square(block.moves) @ self.ridge,
            self.rounding * (np.square(moves) @ diagonal),
        )
        return (
            np.maximum(
                np.sqrt(np.maximum(squared, 0))
                + around(0.0, errors * (diagonal.sum() + self.ridge.max()) ** 0.5),
                0,
            )
            ** 2
        )

    def outside(self, block: FoldBlock) -> Array:
        """A lower bound on each fold's distance from the domain. Of a conic one only the bounds count."""
        points, shape = self.hull.center + block.moves, self.geometry
        excess = [row_norms(points - np.clip(points, self.lower, self.upper))]
        if shape is not None:
            w, misses = (
                points[:, : shape.width],
                (points @ shape.A.T - shape.b) / np.maximum(row_norms(shape.A), 1e-300),
            )
            misses[:, : shape.equalities] = np.abs(misses[:, : shape.equalities])
            balls = (
                row_norms(w) - shape.l2_radius,
                (np.abs(w).sum(axis=1) - shape.l1_radius) / shape.width**0.5,
            )
            excess += [misses.max(axis=1, initial=0.0), *balls]
        return np.maximum(around(np.max(excess, axis=0), self.rounding * row_norms(points)), 0)
