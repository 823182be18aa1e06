"""Regularised ERM against the averaged online learners, in exact excess risk and in time.

All learners have their default settings and see the same samples. Draws erm_vs_online.png in the current
folder.
"""

import argparse
import timeit
from functools import partial

import matplotlib.pyplot as plt

import cvx_expconcave as ce
from cvx_expconcave import online, studies

ONLINE = online.OnlineNewtonStep, online.CovarianceNewtonStep, online.ProjectedGradient


def learners(population: studies.Distribution) -> dict:
    """Functions of the rows. `RidgeERM` would merge the rows that repeat, which would flatter its time."""

    def batch(X, y):
        return ce.ERM(population.loss, X, y, domain=population.domain).solve()

    def averaged(learner, average, X, y):
        return getattr(learner(population.loss, population.domain).run(X, y), average)

    named = {"ERM": batch} | {learner.__name__: partial(averaged, learner, "average") for learner in ONLINE}
    return named | {"OnlineNewtonStep, tail": partial(averaged, online.OnlineNewtonStep, "tail_average")}


def compare(population: studies.Distribution, sizes: list[int], repeats: int, left, right) -> None:
    named = learners(population)
    study = studies.rate_study(population, named, n=sizes, repeats=repeats)
    samples = [population.sample(n, random=0) for n in sizes]
    print(f"\n{population}, n = {sizes[-1]:,}")
    print(f"{'learner':22}{'excess risk':>12}{'beside ERM':>12}{'milliseconds':>14}  fitted rate")
    for (name, learn), (mean,) in zip(named.items(), study.mean):
        times = [1e3 * min(timeit.repeat(partial(learn, *sample), number=1, repeat=3)) for sample in samples]
        ratio = mean[-1] / study.mean[0, 0, -1]
        print(f"{name:22}{mean[-1]:12.2e}{ratio:11.2f}×{times[-1]:14.1f}  {study.exponents[name]}")
        right.loglog(times, mean, marker="o", ms=4)
    study.plot(left)
    right.set(xlabel="milliseconds to learn from one sample", ylabel="excess risk", title=left.get_title())
    right.grid(alpha=0.25)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small samples, and few of them")
    sizes, repeats = ([300, 1_000], 3) if parser.parse_args().quick else ([1_000, 10_000, 100_000], 30)
    populations = studies.squared(10), studies.logistic(10, condition=100), studies.portfolio(10)
    figure, panels = plt.subplots(len(populations), 2, figsize=(12, 10), layout="constrained")
    for population, (left, right) in zip(populations, panels):
        compare(population, sizes, repeats, left, right)
    figure.savefig("erm_vs_online.png", dpi=100)
