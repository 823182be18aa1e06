"""Online learners, on the same losses and domains as the batch problems."""

from cvx_expconcave.online.learner import Learner
from cvx_expconcave.online.learners.averaging import ExponentialWeights
from cvx_expconcave.online.learners.entropy import ExponentiatedGradient
from cvx_expconcave.online.learners.gradient import ProjectedGradient
from cvx_expconcave.online.learners.leaders import (
    FollowRegularizedLeader,
    PortfolioNewtonStep,
    VovkAzouryWarmuth,
)
from cvx_expconcave.online.learners.newton import CovarianceNewtonStep, OnlineNewtonStep
from cvx_expconcave.online.run import Run

__all__ = [
    "CovarianceNewtonStep",
    "ExponentialWeights",
    "ExponentiatedGradient",
    "FollowRegularizedLeader",
    "Learner",
    "OnlineNewtonStep",
    "PortfolioNewtonStep",
    "ProjectedGradient",
    "Run",
    "VovkAzouryWarmuth",
]
