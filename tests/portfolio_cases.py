"""Markets, limits and independent references for the portfolio tests."""

import cvxpy as cp
import numpy as np
import pandas as pd

import cvx_expconcave as ce
from cvx_expconcave import portfolio as pf

ASSETS = list("abcdef")
CAP, SECTOR_CAP = 0.4, 0.45
LIMITS = ce.Simplex(cap=CAP) & ce.Groups({"a": "tech", "b": "tech"}, max={"tech": SECTOR_CAP})


def random_prices(seed, periods=40, ragged=False):
    """With `ragged`: a late listing, a gap, a delisting, a bankruptcy, and a day without any price."""
    random = np.random.default_rng(seed)
    prices = 50 * np.exp(np.cumsum(random.normal(0, 0.05, (periods + 1, len(ASSETS))), axis=0))
    if ragged:
        late, gap, gone, broke = random.permutation(len(ASSETS))[:4]
        at = random.integers(2, periods - 3, 5)
        prices[at[3] :, broke] = 0
        prices[: at[0] // 2, late] = prices[at[1] : at[1] + 2, gap] = np.nan
        prices[at[2] :, gone] = prices[at[4]] = np.nan
    return pd.DataFrame(prices, pd.bdate_range("2020-01-01", periods=periods + 1), ASSETS)


def reversal(past):
    losers = 1 / np.nan_to_num(past.relatives[-1], nan=1.0).clip(0.5) ** 8
    return losers / losers.sum()


def limited_strategies(domain):
    return {
        "uniform": pf.Uniform(domain),
        "ONS": pf.ONS(domain),
        "EG": pf.EG(2.0, domain),
        "rolling": pf.WalkForward(8, 3, domain),
        "expanding": pf.WalkForward(8, 1, domain, expanding=True),
        "rule": pf.Rule(reversal, domain, warmup=1),
        "learner": ce.online.OnlineNewtonStep(ce.PortfolioLog(), domain),
    }


def all_strategies():
    return {f"limited {name}": strategy for name, strategy in limited_strategies(LIMITS).items()} | {
        **limited_strategies(None),
        "hold": pf.BuyAndHold(),
        "fixed": pf.FixedWeights({"a": 0.7, "c": 0.6, "d": -0.3}, every=4, short=True),
        "sampled": pf.Universal(samples=200),
        "grid": pf.Universal(LIMITS, grid=5),
    }


def kelly_by_cvxpy(relatives, constraints=lambda w: [w >= 0]):
    w = cp.Variable(relatives.shape[1])
    problem = cp.Problem(cp.Maximize(cp.sum(cp.log(relatives @ w))), [cp.sum(w) == 1, *constraints(w)])
    problem.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return w.value, problem.value


def limits_in_cvxpy(w):
    return [w >= 0, w <= CAP, w[0] + w[1] <= SECTOR_CAP]


def count_shares(prices, weights, cost):
    """A broker's account: orders in shares at the last price, with the fee paid out of the same money."""
    prices = prices.ffill().fillna(0).to_numpy()
    shares, money, values = np.zeros(prices.shape[1]), 1.0, []
    for wanted, opening, closing in zip(weights, prices, prices[1:]):
        before = after = money + shares @ opening
        for _ in range(20):
            after = before - cost * np.abs(wanted * after - shares * opening).sum()
        shares = np.divide(wanted * after, opening, out=np.zeros(len(wanted)), where=wanted != 0)
        money = after - shares @ opening
        values.append(money + shares @ closing)
    return np.array(values)
