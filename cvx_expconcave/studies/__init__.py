"""Rate studies: how the excess risk of a learner falls with n and grows with d, beside the bounds."""

from cvx_expconcave.studies.distribution import Distribution
from cvx_expconcave.studies.families import (
    FAMILIES,
    hard_squared,
    logistic,
    portfolio,
    squared,
    squared_hinge,
)
from cvx_expconcave.studies.learners import RidgeERM, TailAveraged
from cvx_expconcave.studies.result import Exponents, Study
from cvx_expconcave.studies.run import rate_study
from cvx_expconcave.studies.theta import Theta

__all__ = [
    "FAMILIES",
    "Distribution",
    "Exponents",
    "RidgeERM",
    "Study",
    "TailAveraged",
    "Theta",
    "hard_squared",
    "logistic",
    "portfolio",
    "rate_study",
    "squared",
    "squared_hinge",
]
