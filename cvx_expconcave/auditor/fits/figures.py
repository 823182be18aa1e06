"""The quantities in which a statement about the folds is written, for one block of rows.

With δ = ŵᵢ − ŵ and hⱼ = ∇fⱼ(ŵ): uⱼ = hⱼ·δ, H = λI/σ + Σhⱼhⱼᵀ, aᵢ = hᵢᵀH⁻¹hᵢ and qᵢ = aᵢ/(1 − aᵢ).
By Sherman–Morrison qᵢ is hᵢᵀHᵢ⁻¹hᵢ, where Hᵢ lacks row i, so no fold needs a factorisation.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import EPS, Array, Matrix, row_dots, row_norms
from cvx_expconcave.auditor.enclosure import Enclosure
from cvx_expconcave.auditor.fits.gradients import Tangent, tangent
from cvx_expconcave.auditor.fits.setting import Setting, require
from cvx_expconcave.auditor.tally import around, vanishes
from cvx_expconcave.certify.tolerances import ACCEPTED, NEGLIGIBLE
from cvx_expconcave.constants import Constants
from cvx_expconcave.constants.hull import FoldBlock
from cvx_expconcave.data.arguments import positive
from cvx_expconcave.data.products import squared_row_norms


class Local(NamedTuple):
    """Each fold in the norm of Hᵢ, for one σ."""

    distance: Enclosure  # of ŵᵢ from ŵ
    share: Enclosure  # aᵢ
    response: Enclosure  # qᵢ/σ, which stays finite as σ goes to 0


class Figures:
    """What an `Inequality` may read. Each loss fᵢ includes its sample weight.

    A quantity of the folds is an `Enclosure`, with an entry for each row of the block. Reading a constant
    whose premise fails makes the check "not applicable".

    Attributes:
        n, d: The numbers of rows, and of weights with the intercept.
        y, weight: The rows' targets and sample weights.

    >>> import cvx_expconcave as ce
    >>> trace = ce.Inequality("trace", lambda f: (f.weight * f.leverage, f.d), over="sum")
    >>> ce.audit(ce.ERM(ce.Squared(), [[1.0]] * 3, [0, 1, 5]).solve(), checks=trace)["trace"]
    trace: holds, 0.75 against 1
    """

    require = staticmethod(require)

    def __init__(self, setting: Setting, block: FoldBlock) -> None:
        self.setting, self.block = setting, block
        self.n, self.d, self.y, self.weight = (
            setting.n,
            setting.d,
            block.rows.y.copy(),
            block.rows.weight.copy(),
        )
        self.y.flags.writeable = self.weight.flags.writeable = False  # all the checks share them
        self.errors = block.errors + setting.error  # of each δ
        self.precise = self.errors <= 16 * max(ACCEPTED * setting.size, NEGLIGIBLE)
        self._locals: dict[float, Local] = {}

    # Constants.

    @property
    def constants(self) -> Constants:
        """Those of the report. A useless one is 0 or infinite."""
        return self.setting.survey.constants

    @property
    def alpha(self) -> float:
        """α, if the loss is exp-concave, bounded and smooth."""
        return self.setting.alpha

    @property
    def sigma(self) -> float:
        """σ, on the same premises: a valid one, the printed one, or the one that was given."""
        return self.setting.sigma

    @property
    def strength(self) -> float:
        """λ, if the regulariser is strongly convex in every weight."""
        require(self.setting.ridge[0] > 0, "the regulariser is not strongly convex")
        require(not self.setting.intercept, "the regulariser is not strongly convex in the intercept")
        return float(self.setting.ridge[0])

    # The rows at the fit.

    @property
    def row_norm(self) -> Array:
        """‖xᵢ‖, with the intercept's 1."""
        return np.sqrt(squared_row_norms(self.setting.centring.restored(self.block.rows).X))

    @property
    def loss(self) -> Enclosure:
        """fᵢ(ŵ)."""
        return Enclosure(around(self.at_fit.value, self.at_fit.value_error))

    @property
    def slope(self) -> Enclosure:
        """The derivative of fᵢ in its prediction, at ŵ."""
        return Enclosure(around(self.at_fit.slope, self.at_fit.slope_error))

    @cached_property
    def leverage(self) -> Enclosure:
        """ℓᵢ = xᵢᵀM⁻¹xᵢ, where M has each row's least curvature, and the ridge."""
        return self.setting.leverage.of(self.block.rows)

    @cached_property
    def leverage_bound(self) -> Enclosure:
        """The leverage bound on Δᵢ."""
        return self.setting.leverage.bound(self.block, self.at_fit, self.leverage)

    # The folds.

    @cached_property
    def stability(self) -> Enclosure:
        """Δᵢ = fᵢ(ŵᵢ) − fᵢ(ŵ)."""
        fit, fold = self.at_fit, self.at_fold
        ends = around(fold.value - fit.value, fold.value_error + fit.value_error)
        # A tiny Δᵢ is lost in the rounding of the two losses, but it lies between their tangents' rises.
        return Enclosure(np.fmin(np.fmax(ends, self.rise.low), fold.rise(*self._change)[2]))

    @cached_property
    def rise(self) -> Enclosure:
        """uᵢ = ∇fᵢ(ŵ)·δ, the first-order part of Δᵢ."""
        return Enclosure(self.at_fit.rise(*self._change))

    @property
    def change(self) -> Enclosure:
        """xᵢ·δ, the change in the row's own prediction."""
        return Enclosure(around(*self._change))

    @property
    def distance(self) -> Enclosure:
        """‖δ‖, with the intercept."""
        centring = self.setting.centring
        errors = self.errors * centring.error_norm(self.setting.hull.center).gain
        return Enclosure(np.maximum(around(row_norms(centring.declared(self.block.moves)), errors), 0))

    def local(self, sigma: float) -> Local:
        """The `distance` ‖δ‖, the `share` aᵢ and the `response` qᵢ/σ, in the norm of Hᵢ for this σ."""
        if sigma not in self._locals:
            norm, (penalty, form, rounding) = self.setting.local_norm(positive(sigma, "sigma")), self._forms
            others = np.maximum(around(form - self.rise.value**2, rounding), 0)
            whole = np.sqrt(penalty + sigma * (form + 2 * rounding))
            error = around(0.0, self.errors * norm.stretch + norm.distortion * whole)
            distance = np.maximum(np.sqrt(penalty + sigma * others) + error, 0) / sigma**0.5
            squared = (self.at_fit.slope_size * norm.dual(self.spanned)) ** 2
            share = np.minimum(sigma * squared, 1)
            self._locals[sigma] = Local(*map(Enclosure, (distance, share, squared / (1 - share))))
        return self._locals[sigma]

    # What those are made of.

    @cached_property
    def at_fit(self) -> Tangent:
        pad = self.setting.error * self.block.lengths
        return tangent(self.setting.loss, self.block.fitted, self.y, self.weight, pad)

    @cached_property
    def at_fold(self) -> Tangent:
        pad = np.where(self.block.regular, self.block.errors * self.block.lengths, 0.0)
        return tangent(self.setting.loss, self.block.held_out, self.y, self.weight, pad)

    @cached_property
    def still(self) -> Array:
        """Which folds have full accuracy, and yet cannot be told from the fit in their own row."""
        return self.precise & vanishes(self.change.ends)

    @cached_property
    def spanned(self) -> Matrix:
        return self.setting.span.of(self.block.rows.X)

    @cached_property
    def _change(self) -> tuple[Array, Array]:
        return self.block.held_out - self.block.fitted, self.errors * self.block.lengths

    @cached_property
    def _forms(self) -> tuple[Array, Array, Array]:
        """λ‖δ‖², Σuⱼ², and the rounding in that."""
        matrix, moves = self.setting.gram.matrix, self.setting.span.of(self.block.moves)
        rounding = 32 * len(matrix) * EPS * (np.square(moves) @ matrix.diagonal())
        return np.square(self.block.moves) @ self.setting.ridge, row_dots(moves @ matrix, moves), rounding
