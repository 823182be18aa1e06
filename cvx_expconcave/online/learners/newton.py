"""Online Newton Step, and Mahdavi and Jin's variant of it."""

from typing import Any, ClassVar, Self

import numpy as np

from cvx_expconcave.arrays import Array, norm
from cvx_expconcave.bounds import theorem2_tuning
from cvx_expconcave.domains.base import Domain
from cvx_expconcave.errors import DataError
from cvx_expconcave.losses import Loss
from cvx_expconcave.online.learner import positive_or_none
from cvx_expconcave.online.loops.quadratic_steps import Rule
from cvx_expconcave.online.loops.tuning import PUSH
from cvx_expconcave.online.quadratic import QuadraticLearner
from cvx_expconcave.qp.region import Region
from cvx_expconcave.qp.support import diameter, prediction_range, radius

_ROUNDING = 1e-6  # in a projection's optimality conditions, relative


class NewtonStep(QuadraticLearner):
    """Project w − step_size·A⁻¹·gradient in the norm of A, which starts at smoothing·I."""

    _settings = ("step_size", "smoothing")
    _adaptive_rule: ClassVar[Rule]  # what a row adds to A; a given step size replaces its NaN

    def __init__(
        self,
        loss: Loss,
        domain: Domain | None = None,
        step_size: float | None = None,
        smoothing: float | None = None,
        *,
        classes: Any = None,
    ) -> None:
        super().__init__(loss, domain, classes)
        self.step_size = positive_or_none(step_size, "step_size")
        self.smoothing = positive_or_none(smoothing, "smoothing")

    def _rule(self, region: Region) -> tuple[Rule, float]:
        return self._adaptive_rule._replace(step_size=self.step_size or np.nan).smoothed(
            self.smoothing, region
        )

    @property
    def tail_average(self) -> Array:
        """The mean with weight t² on step t, moved back to any boundary that the iterates press against.

        Iterates that press on a boundary have a mean some 1/n inside it, which costs in the first order. So
        it takes one more step, as for n^⅔ rows with the mean gradient, if a constraint stops that step. Any
        power between 0 and 1 would in the end reach the boundary; ⅔ is tuned.
        """
        mean, state = super().tail_average, self._started.state
        push = self.steps ** (2 / 3) * state.vectors[PUSH]
        stepped = self.region.minimize_quadratic(state.matrix, push, mean, self.region.start).point
        resistance = state.matrix @ (stepped - mean) + push
        return stepped.copy() if norm(resistance) > _ROUNDING * norm(push) else mean

    def _constants(self, X: Any, y: Any, offset: Any) -> tuple[Region, float, float]:
        """The region, the largest valid σ on it for these rows, and the largest slope."""
        stream, _, examples = self._read(X, y, offset)
        low, high = map(examples.plus_offset, prediction_range(stream.region, examples.X))
        constants = examples.loss.constants(low, high, examples.y)
        sigma, slope = float(constants.sigma.min()), float(constants.slope.max())
        if not (0 < sigma < np.inf and slope < np.inf and 0 < diameter(stream.region) < np.inf):
            raise DataError(
                f"no tuning has a guarantee here: it needs a bounded domain of more than one point, on which "
                f"{self.loss} is exp-concave and not flat"
            )
        return stream.region, sigma, slope


class OnlineNewtonStep(NewtonStep):
    """Hazan, Agarwal and Kale's method: each gradient g adds ggᵀ to the matrix.

    Args:
        step_size: 1/γ. By default it adapts to the curvature seen so far, and over-long gradients are cut.
        smoothing: ε. By default each column has its own, which adapts to its scale.
        classes: A classifier's two labels, if the first call may not show both.

    >>> import cvx_expconcave as ce
    >>> OnlineNewtonStep(ce.Squared(), ce.L2Ball(1), step_size=1, smoothing=1).update([1.0], 2.0)
    array([0.4])
    """

    _adaptive_rule = Rule(np.nan, by_slope=1.0)

    @classmethod
    def from_constants(
        cls, loss: Loss, domain: Domain, X: Any, y: Any = None, *, classes: Any = None, offset: Any = None
    ) -> Self:
        """The tuning with logarithmic regret: γ = σ and ε = 1/(σD)², for examples no worse than these.

        >>> import cvx_expconcave as ce
        >>> OnlineNewtonStep.from_constants(ce.Squared(), ce.L2Ball(1), [[1.0]], [1.0])
        OnlineNewtonStep(Squared(), L2Ball(radius=1.0), step_size=4, smoothing=4)
        """
        region, sigma, _ = cls(loss, domain, classes=classes)._constants(X, y, offset)
        return cls(loss, domain, 1 / sigma, (sigma * diameter(region)) ** -2, classes=classes)


class CovarianceNewtonStep(NewtonStep):
    """Algorithm 1 of Mahdavi and Jin: each row x adds xxᵀ to the matrix, whatever its gradient.

    Args:
        step_size: η₁. By default it is 2.5 over the mean curvature so far, cut so that no step overshoots.
        smoothing: a. By default each column has its own, which adapts to its scale.
        classes: A classifier's two labels, if the first call may not show both.

    >>> import cvx_expconcave as ce
    >>> CovarianceNewtonStep(ce.Logistic(), ce.L2Ball(1), step_size=2, smoothing=1).update([1.0], -1)
    array([-0.5])
    """

    _adaptive_rule = Rule(np.nan, by_row=1.0)

    @classmethod
    def from_constants(
        cls,
        loss: Loss,
        domain: Domain,
        X: Any,
        y: Any = None,
        *,
        theta: float,
        classes: Any = None,
        offset: Any = None,
    ) -> Self:
        """Theorem 2's tuning, for examples no worse than these and Assumption II's θ. It learns slowly.

        >>> import cvx_expconcave as ce
        >>> CovarianceNewtonStep.from_constants(ce.Squared(), ce.L2Ball(1), [[1.0]], [1.0], theta=0.5)
        CovarianceNewtonStep(Squared(), L2Ball(radius=1.0), step_size=24, smoothing=576)
        """
        region, sigma, slope = cls(loss, domain, classes=classes)._constants(X, y, offset)
        tuning = theorem2_tuning(region.size, sigma=sigma, slope=slope, radius=radius(region), theta=theta)
        return cls(loss, domain, *tuning, classes=classes)
