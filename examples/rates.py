"""Measure the rate d/n for four losses and for the hard family, and compare 1/n with 1/√n regularisation.

Prints the fitted exponents, and draws rates.png and regularisation.png in the current folder.
"""

import argparse

import matplotlib.pyplot as plt

from cvx_expconcave.studies import FAMILIES, RidgeERM, logistic, rate_study

N = [4_000, 16_000, 64_000, 256_000]
D = [5, 10, 20, 40]


def fast_rates(repeats: int) -> None:
    figure, panels = plt.subplots(len(FAMILIES), 2, figsize=(13, 3 * len(FAMILIES)), layout="constrained")
    print(f"{'family':15}{'fitted rate':40}{'n·mean/d':>9}{'sharp bound / mean':>22}")
    for (name, family), (left, right) in zip(FAMILIES.items(), panels):
        study = rate_study(family, RidgeERM(), n=N, d=D, repeats=repeats)
        largest = study.to_frame().iloc[-1]
        constant, slack = (
            largest["mean"] * N[-1] / D[-1],
            largest["sharp bound on the mean"] / largest["mean"],
        )
        print(f"{name:15}{study.exponents['ERM, 1/n']!s:40}{constant:9.2f}{slack:22,.0f}")
        study.plot(left).set_title(f"{name}, d = {D[-1]}")
        study.plot(right, against="d").set_title(f"{name}, n = {N[-1]:,}")
    figure.savefig("rates.png", dpi=100)


def regularisation(repeats: int) -> None:
    """A ridge of 1/√n biases each direction of curvature below 1/√n, so the design decides its rate."""
    figure, panels = plt.subplots(2, figsize=(8, 7.5), layout="constrained")
    for condition, ax in zip((1, 10**5), panels):
        study = rate_study(
            logistic(10, condition=condition), n=[10**k for k in range(5, 10)], repeats=repeats
        )
        title = f"Logistic loss, d = 10, condition = {condition:,}"
        print(f"\n{title}", *(f"  {name:12}{rate}" for name, rate in study.exponents.items()), sep="\n")
        study.plot(ax).set_title(title)
    figure.savefig("regularisation.png", dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="5 samples of each size, not 200")
    repeats = 5 if parser.parse_args().quick else 200
    fast_rates(repeats)
    regularisation(repeats)
