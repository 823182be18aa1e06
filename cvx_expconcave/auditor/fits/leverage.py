"""The leverage bound on a row's stability, which needs no smoothness, no ridge and no scaling.

The idea is from Gonen and Shalev-Shwartz, "Average Stability is Invariant to Data Preconditioning" (2018).
Over row j's predictions let cⱼ be its least curvature and ρⱼ its largest slope. Put M = Σcⱼxⱼxⱼᵀ + λP,
where P spares the intercept, and let Mᵢ lack row i. With hᵢ = ∇fᵢ(ŵ), the optimality of the fold gives

    δᵀMᵢδ + N(δ) ≤ hᵢ·δ,        so        hᵢ·δ ≤ Uᵢ = max over feasible δ of 2hᵢ·δ − δᵀMᵢδ − N(δ).

N ≥ 0 is the first-order rise of the whole objective, which prices leaving the active face. Without it and the
domain, Uᵢ = φ′²qᵢ for qᵢ = ℓᵢ/(1 − cᵢℓᵢ) and ℓᵢ = xᵢᵀM⁻¹xᵢ. So the row's prediction moves uphill by at most
tᵢ = min(Uᵢ/|φ′|, ρᵢℓᵢ), and Δᵢ is at most the rise of its loss over tᵢ, and at most ρᵢtᵢ.
"""

from contextlib import suppress

import numpy as np

from cvx_expconcave.arrays import EPS, TINY, Array, norm, row_dots, row_norms
from cvx_expconcave.auditor.enclosure import Enclosure
from cvx_expconcave.auditor.fits.gradients import Tangent, tangent
from cvx_expconcave.auditor.fits.optimality import Reach, curvature_range
from cvx_expconcave.auditor.fits.span import Span
from cvx_expconcave.auditor.tally import around
from cvx_expconcave.certify.solution import LocalState
from cvx_expconcave.constants.hull import FoldBlock
from cvx_expconcave.constants.norms import MatrixNorm
from cvx_expconcave.data.products import dense
from cvx_expconcave.data.rows import Block
from cvx_expconcave.erm import Fit
from cvx_expconcave.problem.objective import Hessian
from cvx_expconcave.qp.subproblem import model_hessian


class Leverage:
    """M, for predictions within a reach. It holds no rows, so it can travel to them."""

    def __init__(self, fit: Fit, span: Span, reach: Reach, error: float) -> None:
        objective, local = fit.problem.objective, fit.solution.local
        self.loss, self.span, self.reach, self.error = objective.loss, span, reach, error
        matrix = objective.rows.reduce(lambda block: span.gram(block, self.curvatures(block)))
        matrix += np.diag(span.ridge)
        self.norm, self.face = MatrixNorm(matrix), None
        self.definite = self.norm.floor > 0.5 and matrix.diagonal().min() > TINY
        if local and span.basis is None and self.definite and not fit.problem.region.unconstrained:
            with suppress(np.linalg.LinAlgError):  # the bound is then that of the whole space
                self.face = _Face(fit, local, matrix, error)

    def curvatures(self, rows: Block) -> Array:
        """cᵢ."""
        return curvature_range(self.loss, self.reach, rows)[0]

    def of(self, rows: Block) -> Enclosure:
        """ℓᵢ."""
        squares = self.norm.dual(self.span.of(rows.X)) ** 2
        return Enclosure(squares / np.array([[1.0], [1.0], [self.norm.floor**2]]))

    def bound(self, block: FoldBlock, at_fit: Tangent, leverage: Enclosure) -> Enclosure:
        """On Δᵢ."""
        rows, slope = block.rows, Enclosure(at_fit.slope_size)
        low, high = rows.plus_offset(self.reach.range(rows.X))
        below, above = self.loss.slope_range(low, high, rows.y)
        steepest = rows.weight * np.nan_to_num(np.maximum(-below, above), nan=np.inf, posinf=np.inf)
        if not self.loss.smooth:  # at a kink the slope that matters may be any of them
            return steepest**2 * leverage
        curvatures = self.curvatures(rows)
        move = np.fmin(slope * leverage / np.maximum(1 - curvatures * leverage, 0), steepest * leverage)
        if self.face:
            move = np.fmin(move, self.face.largest_rise(rows, at_fit, curvatures) / slope)
        ends = np.fmin(self._loss_rise(block, at_fit, move), (steepest * move).ends)
        return Enclosure(np.where(np.isnan(ends), np.inf, ends))

    def _loss_rise(self, block: FoldBlock, at_fit: Tangent, move: Enclosure) -> Array:
        """Over a move uphill. Where the slope's sign is in doubt, it may go either way."""
        uphill = block.fitted + np.where(at_fit.slope < 0, -1, 1) * move.ends
        pad = self.error * block.lengths + EPS * np.abs(uphill)
        pad[2] += np.where(at_fit.slope_size[0] > 0, 0.0, 2 * move.high)
        far = tangent(self.loss, uphill, block.rows.y, block.rows.weight, pad)
        error = np.where(np.isnan(far.value_error), np.inf, far.value_error) + at_fit.value_error
        rise = far.value - at_fit.value + np.array([-error[0], np.zeros(len(error[1])), error[2]])
        # A tiny rise is lost in the rounding of the two losses, but it lies between their tangents' rises.
        rise = np.fmax(rise, at_fit.slope_size * move.ends)
        rise = np.fmin(rise, (np.abs(far.slope) + far.slope_error) * move.ends)
        return np.where(far.value < np.inf, rise, np.inf)


class _Face:
    """Uᵢ on the domain. Its quadratic programs are those of the folds, with 2M for the Hessian."""

    def __init__(self, fit: Fit, local: LocalState, matrix: Array, error: float) -> None:
        objective, self.center, self.matrix = fit.problem.objective, local.qp.point, matrix
        self.at_fit, self.is_ridge = objective.evaluate(self.center), objective.penalty.is_ridge
        self.rounding = 4 * objective.rows.width * objective.sum_rounding
        self.point_error = local.fold_constraint_error + 16 * EPS * norm(self.center)
        # The inequality is as true around the computed fit as around ŵ. Only N ≥ 0 needs the exact one.
        self.error, self.gradient_error = error, norm(self.at_fit.gradient_rounding)
        if not self.is_ridge:
            self.gradient_error += error * local.hessian.matrix.trace()
        self.solver = fit.problem.region.fold_solver(
            model_hessian(objective, Hessian(2 * matrix, self.center, 0.0)),
            self.at_fit.gradient,
            local.qp,
            objective.design.centring.error_norm(self.center),
            local.fold_constraint_error,
        )

    def largest_rise(self, rows: Block, at_fit: Tangent, curvatures: Array) -> Enclosure:
        """NaN where a program was not solved."""
        X, gradient = dense(rows.X), self.at_fit.gradient
        gradients = gradient - 2 * at_fit.slope[:, None] * X
        removed = np.sqrt(2 * curvatures)[:, None] * X
        moves = self.solver(gradients, removed, np.empty(len(X), object))[0] - self.center
        change = row_dots(X, moves)
        value = 2 * at_fit.slope * change - row_dots(moves @ self.matrix, moves) + curvatures * change**2
        if self.is_ridge:  # else N holds a penalty's rise too, and 0 stands in for it
            value -= moves @ gradient
        error = 2 * at_fit.slope_error * np.abs(change) + self.gradient_error * row_norms(moves)
        error += self.error * np.abs(at_fit.slope) * row_norms(X)
        error += self.rounding * (np.square(moves) @ self.matrix.diagonal())
        return Enclosure(np.maximum(around(value, error + self.point_error * row_norms(gradients)), 0))
