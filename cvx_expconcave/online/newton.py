"""Newton-like steps."""

from typing import Any

import numpy as np

from cvx_expconcave.domains.base import Domain
from cvx_expconcave.losses import Loss
from cvx_expconcave.online.learner import positive_or_none
from cvx_expconcave.online.quadratic import QuadraticLearner
from cvx_expconcave.online.quadratic_steps import Rule


class NewtonStep(QuadraticLearner):
    _settings = ("step_size", "smoothing")
    _weighting: dict[str, Any]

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

    def _rule(self) -> tuple[Rule, float]:
        rule = Rule(self.step_size or np.nan, adapts_smoothing=self.smoothing is None, **self._weighting)
        return rule, self.smoothing or 1.0


class CovarianceNewtonStep(NewtonStep):
    _weighting = {"by_row": 1.0}


class OnlineNewtonStep(NewtonStep):
    _weighting = {"by_slope": 1.0}
