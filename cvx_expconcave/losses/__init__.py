"""Losses of a prediction z = w·x and a target y: a file for each, and `base.py` for what is asked of them."""

from cvx_expconcave.losses.base import Loss
from cvx_expconcave.losses.binomial import Binomial
from cvx_expconcave.losses.custom import CustomLoss
from cvx_expconcave.losses.expandable import ExpandableLoss
from cvx_expconcave.losses.gamma import Gamma
from cvx_expconcave.losses.huber import Huber
from cvx_expconcave.losses.logistic import Logistic
from cvx_expconcave.losses.poisson import Poisson
from cvx_expconcave.losses.portfolio_log import PortfolioLog
from cvx_expconcave.losses.squared import Squared
from cvx_expconcave.losses.squared_hinge import SquaredHinge
from cvx_expconcave.losses.subclasses import as_loss
from cvx_expconcave.losses.tweedie import Tweedie

__all__ = [
    "Binomial",
    "CustomLoss",
    "ExpandableLoss",
    "Gamma",
    "Huber",
    "Logistic",
    "Loss",
    "Poisson",
    "PortfolioLog",
    "Squared",
    "SquaredHinge",
    "Tweedie",
    "as_loss",
]
