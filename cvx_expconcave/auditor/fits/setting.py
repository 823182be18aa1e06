"""What the checks of one fit share. Each part is worked out when a check first needs it."""

from functools import cached_property
from typing import Any

import numpy as np

from cvx_expconcave.arrays import EPS, norm
from cvx_expconcave.auditor.fits.gradients import Gram, LocalNorm, gradient_gram
from cvx_expconcave.auditor.fits.leverage import Leverage
from cvx_expconcave.auditor.fits.optimality import Optimality
from cvx_expconcave.auditor.fits.span import Span
from cvx_expconcave.auditor.fits.stationarity import Stationarity, stationarity
from cvx_expconcave.auditor.fits.swapped import Screen
from cvx_expconcave.constants.hull import fold_hull
from cvx_expconcave.constants.problem import Constants, Survey, bare_region, survey_domain, survey_hull
from cvx_expconcave.erm import Fit
from cvx_expconcave.folds import LeaveOneOut
from cvx_expconcave.qp.region import Region
from cvx_expconcave.qp.support import Support

_ROWS_KEPT = 5_000  # for `Check.by_row`


class NotApplicable(Exception):
    """A premise of a statement fails. The message names it."""


def require(holds: Any, otherwise: str) -> None:
    """A premise, which may be one for each row."""
    if not np.all(holds):
        raise NotApplicable(otherwise)


class Setting:
    """`over` is the caller's choice of constants, and `given_sigma` the caller's σ."""

    def __init__(
        self, fit: Fit, folds: LeaveOneOut, over: str, printed: bool, given_sigma: float | None
    ) -> None:
        objective, center = fit.problem.objective, fit.solution.point
        self.fit, self.objective, self.span = fit, objective, Span(objective)
        self.over, self.printed, self.given_sigma = over, printed, given_sigma
        self.loss, self.ridge, self.centring = objective.loss, objective.ridge, objective.design.centring
        self.n, self.d, self.intercept = (
            objective.rows.count,
            objective.rows.width,
            objective.design.intercept,
        )
        self.size, self.stride = norm(center), -(-self.n // _ROWS_KEPT)
        drift = norm(self.centring.centred(folds.center) - center)
        self.error = fit.solution.error_bound + drift + 8 * EPS * self.size
        self.hull = fold_hull(objective, folds, self.error, regular_only=True)
        self._norms: dict[float, LocalNorm] = {}

    def __getstate__(self) -> dict[str, Any]:
        """It travels to the rows without them."""
        return {name: part for name, part in vars(self).items() if name not in ("fit", "objective", "region")}

    @cached_property
    def region(self) -> Region:
        return bare_region(self.objective, self.fit.problem.region)

    @cached_property
    def observed(self) -> Survey:
        return survey_hull(self.objective, self.hull)

    @cached_property
    def survey(self) -> Survey:
        if self.over == "domain" or (
            self.over == "auto" and not (self.intercept or self.region.unconstrained)
        ):
            survey = survey_domain(self.objective, self.region)
            if self.over == "domain" or survey.constants.finite:
                return survey
        return self.observed

    @cached_property
    def premised(self) -> Constants:
        """The constants, if they meet the paper's premises on the loss."""
        constants = self.survey.constants
        require(constants.alpha > 0, f"the loss is not exp-concave over {constants.place}")
        require(np.isfinite(constants.C), f"the loss is not bounded over {constants.place}")
        require(constants.beta < np.inf, f"the loss is not smooth over {constants.place}")
        require(constants.finite, f"no σ > 0 is valid over {constants.place}")
        return constants

    @cached_property
    def alpha(self) -> float:
        """Where every loss is flat, any α and σ will do."""
        return self.premised.alpha if self.premised.alpha < np.inf else 1.0

    @cached_property
    def valid_sigma(self) -> float:
        derived = self.premised.sigma
        return self.given_sigma or (derived if derived < np.inf else 1.0)

    @cached_property
    def sigma(self) -> float:
        """That of Lemmas 6, 7 and 8."""
        if self.printed and self.given_sigma is None:
            return 0.5 / max(4 * self.survey.constants.C, 1 / self.alpha)
        return self.valid_sigma

    @cached_property
    def gram(self) -> Gram:
        return gradient_gram(self.objective, self.span, self.hull.center, self.error)

    def local_norm(self, sigma: float) -> LocalNorm:
        if sigma not in self._norms:
            self._norms[sigma] = LocalNorm(self.span, self.gram, sigma)
        return self._norms[sigma]

    @property
    def singular(self) -> bool:
        """Whether some H that was used cannot be told from a singular matrix."""
        return not self.ridge.all() and any(local.singular for local in self._norms.values())

    @cached_property
    def screen(self) -> Screen:
        return Screen(self.objective, self.span, self.hull, self.valid_sigma)

    @cached_property
    def leverage(self) -> Leverage:
        """Over the folds unless the domain was asked for, since a curvature may fade far from them."""
        reach = Support(self.region, self.n) if self.over == "domain" else self.hull
        leverage = Leverage(self.fit, self.span, reach, self.error)
        require(leverage.definite, "the losses' least curvatures and the ridge leave some direction flat")
        return leverage

    @cached_property
    def optimality(self) -> Optimality:
        return Optimality(self.objective, self.span, self.region, self.hull)

    @cached_property
    def stationarity(self) -> Stationarity:
        if isinstance(test := stationarity(self.fit, self.span, self.hull), str):
            raise NotApplicable(test)
        return test

    @property
    def irregular(self) -> str:
        count = self.hull.passed_over
        return f"{count:,} of the folds, whose held-out loss is infinite or whose minimiser is not unique"

    @property
    def complete(self) -> bool:
        """Whether every row of positive weight has its fold."""
        return self.hull.count == self.survey.weighted_rows
