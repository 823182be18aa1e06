"""The peers' side of bench_portfolio.py, which runs this file in their environment.

Usage: portfolio_peers.py WORK RELATIVES.npy. It prints the best time in seconds and the final wealth.
"""

import sys

import numpy as np
import pandas as pd
from harness import peer_time


def universal_portfolios(name, relatives):
    from universal import algos

    # It takes prices. With an opening row of ones, it trades every period that we do.
    prices = pd.DataFrame(np.vstack([np.ones(relatives.shape[1]), relatives.cumprod(axis=0)]))
    settings = {"UP": {"eval_points": 10_000}, "EG": {"eta": 0.05}}.get(name, {})
    return lambda: getattr(algos, name)(**settings).run(prices).total_wealth


def skfolio_walk_forward(relatives):
    import cvxpy as cp
    from skfolio.model_selection import WalkForward, cross_val_predict
    from skfolio.optimization import MeanRisk, ObjectiveFunction

    def growth(w, estimator):
        returns = estimator.prior_estimator_.return_distribution_.returns
        return cp.sum(cp.log(1 + returns @ w)) / len(returns)

    model = MeanRisk(ObjectiveFunction.MAXIMIZE_RETURN, max_weights=0.15, overwrite_expected_return=growth)
    returns, windows = pd.DataFrame(relatives - 1), WalkForward(63, 756, reduce_test=True)

    def work():
        wealth = 1.0
        for part in cross_val_predict(model, returns, cv=windows):  # held without rebalancing, as ours is
            wealth *= (1 + np.asarray(part.X)).prod(axis=0) @ part.weights
        return wealth

    return work


if __name__ == "__main__":
    name, relatives = sys.argv[1], np.load(sys.argv[2])
    work = skfolio_walk_forward(relatives) if name == "skfolio" else universal_portfolios(name, relatives)
    print(*map(float, peer_time(work)))
