"""A portfolio study: one set of limits, costs, every strategy, a table and pictures.

It runs on the synthetic market, or on a classic one with --data nyse-o, and writes portfolio_study.png.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import cvx_expconcave as ce
from cvx_expconcave import datasets
from cvx_expconcave import portfolio as pf


def momentum(past):
    """Once a month, buy the eight assets that grew most over the last year."""
    if len(past) % 21 and past.held.any():
        return None
    winners = np.argsort(past.relatives[-252:].prod(axis=0))[-8:]
    return {past.assets[j]: 1 / 8 for j in winners}


def draw(result):
    figure, panels = plt.subplots(
        3, figsize=(9, 9), sharex=True, height_ratios=(5, 2, 3), layout="constrained"
    )
    result.plot(ax=panels[0])
    result.plot("drawdown", "ONS", ax=panels[1])
    result.plot("weights", "walk-forward", ax=panels[2])
    panels[0].set_title(f"{result.market.name}: 15% an asset, 35% a sector, costs of 10 bp")
    figure.savefig("portfolio_study.png", dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="synthetic", choices=datasets.NAMES)
    parser.add_argument("--quick", action="store_true", help="use the first three years only")
    arguments = parser.parse_args()
    market = datasets.load(arguments.data)[: 756 if arguments.quick else None]

    # These are the synthetic market's sectors. The classic sets name none, so there they are arbitrary.
    sectors = {asset: datasets.SECTORS[j % 4] for j, asset in enumerate(market.assets)}
    limits = ce.Simplex(cap=0.15) & ce.Groups(sectors, max=0.35)

    kelly = pf.growth_optimal(market, limits)
    print(kelly, end="\n\n")
    fitted, held_out = (market.periods_per_year * growth for growth in (kelly.growth, kelly.held_out_growth))
    print(f"Yearly log growth: {fitted:.2%} in sample, {held_out:.2%} held out")
    print(f"The periods that it depends on most:\n{kelly.influence().head(3)}", end="\n\n")

    strategies = {
        "uniform": pf.Uniform(limits),
        "buy and hold": pf.BuyAndHold(),
        "walk-forward": pf.WalkForward(train=252, every=63, domain=limits),
        "ONS": pf.ONS(limits),
        "EG": pf.EG(0.05, limits),
        "universal": pf.Universal(limits, samples=2000),
        "momentum": pf.Rule(momentum, limits, warmup=252),
        "best rebalanced": pf.BestRebalanced(limits),
        "best asset, no limits": pf.BestAsset(),
    }
    result = pf.backtest(market, strategies, cost=0.001)
    print(result, end="\n\n")
    print(result.compare("ONS", "walk-forward"), end="\n\n")

    print("Final wealth by cost:")
    for cost in (0, 0.001, 0.005):
        wealth = result.with_cost(cost).wealth.iloc[-1]
        print(
            f"{cost:6}",
            *(f"{name} {wealth[name]:.3f}" for name in ("uniform", "walk-forward", "ONS")),
            sep="   ",
        )
    draw(result)


if __name__ == "__main__":
    main()
