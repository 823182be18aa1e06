"""Back-tests on NYSE(O) against universal-portfolios and skfolio, and every strategy on 500 assets.

The peers pin other versions of pandas and cvxpy, so they need an environment of their own:

    python -m venv peers
    peers/bin/pip install universal-portfolios six skfolio threadpoolctl
    PEERS_PYTHON=peers/bin/python python examples/benchmarks/run.py portfolio

Our times cover `backtest` and its frame of wealth. The errors are in final wealth, against ours, which
examples/published_figures.py and the tests check; a sampled or differently limited pair has none.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from harness import Comparison, best_time, our_time

import cvx_expconcave as ce
from cvx_expconcave import datasets
from cvx_expconcave import portfolio as pf


def limits(market, cap, sector_cap):
    sectors = {asset: position % 4 for position, asset in enumerate(market.assets)}
    return ce.Simplex(cap=cap) & ce.Groups(sectors, max=sector_cap)


def final_wealth(market, strategy):
    return lambda: pf.backtest(market, {"it": strategy}).wealth.iloc[-1, 0]


def against_peers(python, market):
    races = [
        ("ONS", pf.ONS(), "ONS", 300, True),
        ("ONS, 15% cap and sector limits (peer: none)", pf.ONS(limits(market, 0.15, 0.3)), "ONS", 100, False),
        ("EG", pf.EG(), "EG", 300, True),
        ("Best rebalanced", pf.BestRebalanced(), "BCRP", 15, True),
        ("Universal, 10,000 samples", pf.Universal(samples=10_000), "UP", 5, False),
        ("Walk-forward 756/63, 15% cap", pf.WalkForward(756, 63, ce.Simplex(cap=0.15)), "skfolio", 50, True),
    ]
    peers = {}
    with tempfile.TemporaryDirectory() as folder:
        np.save(data := Path(folder, "relatives.npy"), market.relatives)
        for work, strategy, name, target, same in races:
            if name not in peers:
                command = [python, Path(__file__).with_name("portfolio_peers.py"), name, data]
                printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
                peers[name] = [float(word) for word in printed.split()[-2:]]
            (theirs, their_wealth), (ours, wealth) = peers[name], our_time(final_wealth(market, strategy))
            peer = name if name == "skfolio" else "universal-portfolios"
            error = abs(their_wealth / wealth - 1) if same else None
            yield Comparison(f"{work}, NYSE(O)", peer, theirs, ours, target, error)


def large_market(random):
    market = datasets.synthetic(5000, 500, seed=int(random.integers(10**6)))
    domain = limits(market, 0.02, 0.3)
    strategies = {
        "Uniform": pf.Uniform(),
        "Buy and hold": pf.BuyAndHold(),
        "Best asset": pf.BestAsset(),
        "Best rebalanced": pf.BestRebalanced(),
        "Best rebalanced, limited": pf.BestRebalanced(domain),
        "Walk-forward 756/63": pf.WalkForward(756, 63),
        "Walk-forward 756/63, limited": pf.WalkForward(756, 63, domain),
        "ONS": pf.ONS(),
        "ONS, limited": pf.ONS(domain),
        "EG": pf.EG(),
        "EG, limited": pf.EG(domain=domain),
        "Universal, 10,000 samples": pf.Universal(),
    }
    lines = ["| 500 assets, 5,000 days; limited is a 2% cap and 30% a sector | Seconds |", "|---|---|"]
    for name, strategy in strategies.items():
        final_wealth(market[:800], strategy)()  # loads the compiled kernels
        lines.append(f"| {name} | {best_time(final_wealth(market, strategy))[0]:.3g} |")
    return "\n".join(lines)


def comparisons(random):
    if python := os.environ.get("PEERS_PYTHON"):
        yield from against_peers(python, datasets.load("nyse-o"))
    else:
        yield "The peers were skipped: set PEERS_PYTHON, as the top of bench_portfolio.py explains."
    yield large_market(random)
