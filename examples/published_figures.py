"""Reproduce the known figures for NYSE(O) and MSCI, and Cover's (1991) Tables 8.1 to 8.3.

The data is downloaded once, or read from the folder that CVX_EXPCONCAVE_DATA names. With --quick, nothing is
downloaded. The exit status is 1 if a figure differs in any printed digit.
"""

import argparse
import sys

import cvx_expconcave as ce
from cvx_expconcave import datasets
from cvx_expconcave import portfolio as pf

STRATEGIES = {
    "buy and hold": pf.BuyAndHold(),
    "best asset": pf.BestAsset(),
    "uniform": pf.Uniform(),
    "best rebalanced": pf.BestRebalanced(),
    "EG": pf.EG(step_size=0.05),
    "ONS": pf.ONS(beta=1, delta=1 / 8),
}
# Final wealth without costs, the first day included, with exact projections.
REFERENCE = {
    "nyse-o": ["14.497308", "54.140364", "27.075246", "250.597075", "27.094890", "109.189206"],
    "msci": ["0.906352", "1.504023", "0.926836", "1.505693", "0.926016", "0.856043"],
}
OLPS_MANUAL = {"uniform": "0.9268", "best asset": "1.5040", "best rebalanced": "1.5057", "EG": "0.9260"}
# Two columns of NYSE(O), then the best of Cover's 21 portfolios and his universal portfolio over them.
COVER = {
    "Iroquois, Kin Ark": ([19, 22], "73.619", "38.6727"),
    "Commercial Metals, Kin Ark": ([5, 22], "144.0035", "78.4742"),
    "Commercial Metals, Meicco": ([5, 25], "102.9589", "72.6289"),
}


def final_wealth(market, strategies):
    return pf.backtest(market, strategies).wealth.iloc[-1]


def figures(markets):
    """Each figure's source, strategy, printed value and our value."""
    wealth = {name: final_wealth(market, STRATEGIES) for name, market in markets.items()}
    for name, row in REFERENCE.items():
        for strategy, printed in zip(STRATEGIES, row):
            yield name, strategy, printed, wealth[name][strategy]
    for strategy, printed in OLPS_MANUAL.items():
        yield "msci, OLPS manual", strategy, printed, wealth["msci"][strategy]
    grid = {step: pf.FixedWeights([step / 20, 1 - step / 20]) for step in range(21)}
    for name, (columns, best, universal) in COVER.items():
        pair = markets["nyse-o"].select(columns)
        yield name, "best on the grid", best, final_wealth(pair, grid).max()
        yield name, "universal", universal, final_wealth(pair, {"universal": pf.Universal(grid=21)}).item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use only data that is already on this computer")
    quick = parser.parse_args().quick
    try:
        markets = {name: datasets.load(name, download=not quick) for name in REFERENCE}
    except (ce.DataError, ImportError) as error:
        if not quick:
            sys.exit(str(error))
        print(f"Nothing was checked: {error}")
        return
    print(f"{'data':28}{'strategy':18}{'printed':>12}{'ours':>12}")
    agreed = []
    for source, strategy, printed, found in figures(markets):
        ours = f"{found:.{len(printed.partition('.')[2])}f}"
        agreed.append(ours == printed)
        print(f"{source:28}{strategy:18}{printed:>12}{ours:>12}{'' if agreed[-1] else '  differs'}")
    print(f"{sum(agreed)} of {len(agreed)} figures agree to every printed digit")
    if not all(agreed):
        sys.exit(1)


if __name__ == "__main__":
    main()
