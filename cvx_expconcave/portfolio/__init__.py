"""Portfolio selection: one set of limits, one ledger, every strategy."""

from cvx_expconcave.portfolio.backtesting import backtest, sweep
from cvx_expconcave.portfolio.bootstrap import GrowthDifference
from cvx_expconcave.portfolio.growth import GrowthOptimal, growth_optimal
from cvx_expconcave.portfolio.market import Market
from cvx_expconcave.portfolio.result import Backtest
from cvx_expconcave.portfolio.strategies.base import Past, Rule, Strategy
from cvx_expconcave.portfolio.strategies.fixed import (
    BestAsset,
    BestRebalanced,
    BuyAndHold,
    FixedWeights,
    Uniform,
)
from cvx_expconcave.portfolio.strategies.learners import EG, ONS, Online, Universal
from cvx_expconcave.portfolio.strategies.walk_forward import WalkForward

__all__ = [
    "EG",
    "ONS",
    "Backtest",
    "BestAsset",
    "BestRebalanced",
    "BuyAndHold",
    "FixedWeights",
    "GrowthDifference",
    "GrowthOptimal",
    "Market",
    "Online",
    "Past",
    "Rule",
    "Strategy",
    "Uniform",
    "Universal",
    "WalkForward",
    "backtest",
    "growth_optimal",
    "sweep",
]
