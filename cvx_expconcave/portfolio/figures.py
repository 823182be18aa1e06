"""Figures of merit, from the factor by which wealth grew in each period."""

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.portfolio.ledger import Account
from cvx_expconcave.portfolio.market import Market


def log_growth(factors: Array) -> Array:
    """−∞ in the period of ruin and after it."""
    with np.errstate(divide="ignore"):
        return np.log(factors)


def wealth(factors: Array) -> Array:
    """After each period, from 1. Past the range of floats it is ∞, but ruin is still 0."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.nan_to_num(np.cumprod(factors), nan=0.0, posinf=np.inf)


def drawdown(factors: Array) -> Array:
    """The share of the highest wealth so far, the opening wealth included, that has been lost."""
    logs = np.cumsum(log_growth(factors))
    return 0.0 - np.expm1(logs - np.maximum.accumulate(np.maximum(logs, 0)))


def summarise(account: Account, cost: float, market: Market) -> dict[str, float]:
    factors, yearly = account.net(cost), market.periods_per_year
    path = wealth(factors)
    lived = len(factors) if factors.all() else int(np.argmin(factors > 0)) + 1
    returns, turnover = factors[:lived] - 1, account.turnover[:lived]
    excess = factors[:lived] - (market.relatives[:lived, -1] if market.has_cash else 1)
    paid = np.minimum(cost * turnover, 1)
    with np.errstate(over="ignore"):
        return {
            "final_wealth": path[-1],
            "annual_growth": np.expm1(yearly * log_growth(factors).mean()),
            "volatility": _spread(returns) * yearly**0.5,
            "sharpe": _ratio(excess.mean(), _spread(excess)) * yearly**0.5,
            "max_drawdown": drawdown(factors).max(),
            "turnover": turnover.mean() * yearly,
            "costs": paid[paid > 0] @ np.append(1.0, path[: lived - 1])[paid > 0],
        }


def _spread(values: Array) -> float:
    spread = float(values.std(ddof=1)) if len(values) > 1 else 0.0
    return spread if spread > 1e-15 else 0.0  # less is rounding in the factors


def _ratio(mean: float, spread: float) -> float:
    """Without risk, a gain has an infinite ratio and no gain has 0."""
    return mean / spread if spread else 0.0 if abs(mean) <= 1e-15 else float(np.copysign(np.inf, mean))
