"""Learners that play the minimiser of all their models of the past losses.

With a quadratic model mₜ of each loss, wₜ₊₁ minimises (λ/2)‖w‖² + R(w) + Σ mₛ(w) over the domain. That sum is
kept as its Hessian and its gradient at wₜ, and R is left to the region.
"""

from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.arguments import positive
from cvx_expconcave.data.intake import read_matching, read_offset
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.data.products import dense
from cvx_expconcave.domains import Domain, Simplex
from cvx_expconcave.errors import DataError
from cvx_expconcave.losses import Loss, PortfolioLog, Squared
from cvx_expconcave.online.learner import positive_or_none
from cvx_expconcave.online.loops.quadratic_steps import Rule, take_forward_steps
from cvx_expconcave.online.quadratic import QuadraticLearner
from cvx_expconcave.penalties import Penalty, Regularizer, as_penalty
from cvx_expconcave.qp.build import build_region
from cvx_expconcave.qp.region import Region


class FollowRegularizedLeader(QuadraticLearner):
    """Play the minimiser of (strength/2)‖w‖² plus any regulariser and a quadratic model of each past loss.

    A model is never revised, so memory does not grow with time.

    Args:
        strength: That of the ridge regulariser. By default each column has its own, to suit its scale.
        sigma: Takes each model at the point played, with the curvature σφ′², which puts it below the loss
            wherever σ is valid. The default is the Taylor model at the end of the example's own step. For
            the squared loss that is exactly ERM on the past rows.
        classes: A classifier's two labels, if the first call may not show both.
        regularizer: A further term R(w), such as a lasso. It counts once, against the sum of the models.

    >>> import cvx_expconcave as ce
    >>> learner = FollowRegularizedLeader(ce.Squared(), strength=1)
    >>> learner.update([1.0], 2.0), learner.update([1.0], 7.0).round(9)
    (array([1.]), array([3.]))
    """

    _settings = ("strength", "sigma", "regularizer")

    def __init__(
        self,
        loss: Loss,
        domain: Domain | None = None,
        strength: float | None = None,
        sigma: float | None = None,
        *,
        classes: Any = None,
        regularizer: Penalty | None = None,
    ) -> None:
        super().__init__(loss, domain, classes)
        self.strength, self.sigma = positive_or_none(strength, "strength"), positive_or_none(sigma, "sigma")
        self.regularizer = None if regularizer is None else as_penalty(regularizer)

    def _region(self, columns: Columns) -> Region:
        if self.regularizer is None:
            return super()._region(columns)
        whole = Regularizer(self.regularizer.expression, modulus=0)  # so that none is left to the matrix
        return build_region(self.domain, columns, penalty=whole.frozen(columns))

    def _rule(self, region: Region) -> tuple[Rule, float]:
        rule = Rule(1.0, by_slope=self.sigma or 0.0, taylor=self.sigma is None, leader=True)
        return rule.smoothed(self.strength, region)


class VovkAzouryWarmuth(QuadraticLearner):
    """Ridge regression on the past rows and on the coming one, whose target it takes to be its offset, or 0.

    The weights that it plays depend on the coming x, so `w` holds the ridge fit to the past rows alone, and
    `predict` gives what it would really play. They stay in the domain, if there is one.

    >>> import cvx_expconcave as ce
    >>> learner = VovkAzouryWarmuth(ce.Squared())
    >>> learner.update([1.0], 6.0), learner.predict([[1.0]]).round(9)
    (array([3.]), array([2.]))
    """

    _settings = ("strength",)
    _loop = staticmethod(take_forward_steps)

    def __init__(self, loss: Loss, domain: Domain | None = None, strength: float = 1.0) -> None:
        super().__init__(loss, domain)
        if not isinstance(loss, Squared):
            raise DataError(f"VovkAzouryWarmuth is defined for Squared() alone, not {loss}")
        self.strength = positive(strength, "strength")

    def _rule(self, region: Region) -> tuple[Rule, float]:
        return Rule(1.0, leader=True), self.strength

    def predict(self, X: Any, offset: Any = None) -> Array:
        table = read_matching(X, self._started.reader.columns)
        rows = dense(table.values)
        if self.region.unconstrained:
            z = rows @ self.w / (1 + np.einsum("ij,ji->i", rows, np.linalg.solve(self.matrix, rows.T)))
        else:
            z = np.array([self.copy().run(row[None], [0.0]).predictions[0] for row in rows])
        return z if offset is None else z + read_offset(offset, table.row_labels)


class PortfolioNewtonStep(QuadraticLearner):
    """Online Newton Step for portfolios, in the form of Agarwal, Hazan, Kale and Schapire (2006).

    With g = x/(w·x), A = I + Σggᵀ and b = (1 + 1/β)Σg, it plays the A-norm projection of δA⁻¹b. The domain
    is taken as given, and is the simplex by default.

    >>> import cvx_expconcave as ce
    >>> PortfolioNewtonStep(ce.PortfolioLog()).update([1.1, 0.9]).round(4)
    array([0.4265, 0.5735])
    """

    _settings = ("beta", "delta")
    _takes_offset = False  # its rule rests on g·w = 1

    def __init__(
        self, loss: Loss, domain: Domain | None = None, beta: float = 1.0, delta: float = 0.125
    ) -> None:
        super().__init__(loss, Simplex() if domain is None else domain)
        if not isinstance(loss, PortfolioLog):
            raise DataError(f"PortfolioNewtonStep is defined for PortfolioLog() alone, not {loss}")
        self.beta, self.delta = positive(beta, "beta"), positive(delta, "delta")

    def _rule(self, region: Region) -> tuple[Rule, float]:
        # It minimises ½wᵀAw − δb·w. Since g·w = 1, a period adds (1 − δ(1 + 1/β))g to that slope.
        return Rule(self.delta * (1 + 1 / self.beta) - 1, by_slope=1.0, leader=True), 1.0
