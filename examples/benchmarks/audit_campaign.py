"""Audit many seeded random problems: `python examples/benchmarks/audit_campaign.py [--problems 1000]`.

No corrected check may be violated, and under 1% may be undecided. Each problem is then audited again:
with the leverage bound halved, as printed, with σ overstated, and with one fold corrupted.
"""

import argparse
import dataclasses
import sys
from collections import Counter

import cvxpy as cp
import numpy as np
from scipy import sparse

import cvx_expconcave as ce

LOSSES = ce.Squared(), ce.Logistic(), ce.SquaredHinge(), ce.Poisson(), ce.PortfolioLog()
COSH = ce.CustomLoss(lambda z, y: cp.exp(z - y) + cp.exp(y - z))
HALVED = ce.Inequality("halved", lambda f: (f.stability, f.leverage_bound / 2))


def random_domain(random, d, portfolio):
    radius, ceiling = 10 ** random.uniform(-1, 1), random.uniform(1.2 / d, 1.5)
    if portfolio:
        return [
            ce.Simplex(),
            ce.Simplex(min(ceiling, 1)),
            ce.Simplex() & ce.L2Ball(ceiling**0.5),
            ce.Simplex() & ce.Polyhedron(np.eye(1, d), [0.7]),
        ][random.integers(4 if d > 1 else 1)]
    weights = random.uniform(0.5, 2, d)
    return [
        ce.Reals(),
        ce.NonNegative(),
        ce.L2Ball(radius),
        ce.L1Ball(radius),
        ce.Box(-radius * random.random(d), radius),
        ce.Simplex(),
        ce.L2Ball(radius) & ce.NonNegative(),
        ce.L1Ball(radius) & ce.Box(-radius / 2, radius / 3),
        ce.Box(-radius, radius) & ce.Polyhedron(random.normal(size=(3, d)), random.random(3)),
        ce.Constraints(lambda w: [cp.norm(cp.multiply(weights, w)) <= radius]),
    ][random.integers(10)]


def random_problem(seed):
    """Any loss and domain; sometimes weights, an intercept, sparse rows, an outlier, d > n or no ridge."""
    random = np.random.default_rng(seed)
    loss = (*LOSSES, COSH)[seed % 6]
    n, d = int(10 ** random.uniform(0.7, 2.4)), int(random.integers(1, 13))
    portfolio = isinstance(loss, ce.PortfolioLog)
    X = random.normal(size=(n, d)) * 10 ** random.uniform(-0.5, 0.5, d) / d**0.5
    X[0] *= random.choice([1, 1, 1, 5])
    scores = X @ random.normal(size=d)
    if portfolio:
        X, y = np.exp(random.normal(size=(n, d)) * 10 ** random.uniform(-2, 0.3)), None
    elif loss.targets == "classes":
        y = np.where(scores + random.logistic(size=n) * random.choice([0.1, 1]) > 0, 1, -1)
        y[:4] = 1, -1, 1, -1
    elif isinstance(loss, ce.Poisson):
        y = random.poisson(np.exp(np.clip(scores, -3, 3))) + (np.arange(n) < 2)
    else:
        y = np.clip(scores, -3, 3) + random.normal(size=n)
    if not portfolio and random.random() < 0.1:
        X = sparse.csr_array(X * (random.random(X.shape) < 0.5))
    domain = random_domain(random, d, portfolio)
    bounded = not isinstance(domain, ce.Reals | ce.NonNegative)
    regularizer = ce.Ridge(random.choice([1, 1, 1, 0.01, 30, 0 if bounded else 0.3]))
    if random.random() < 0.03:
        regularizer = ce.Regularizer(lambda w: cp.norm1(w) / 2 + cp.sum_squares(w), modulus=2)
    weight = random.uniform(0.2, 3, n) if random.random() < 0.2 else None
    intercept = not portfolio and random.random() < 0.15
    return ce.ERM(
        loss, X, y, domain=domain, regularizer=regularizer, sample_weight=weight, intercept=intercept
    )


def corrupted(folds, random):
    """The folds with one of them moved, in a random direction, by the length of the longest true move."""
    points, direction = folds.points.copy(), random.normal(size=len(folds.center))
    length = np.linalg.norm(points - folds.center, axis=1).max()
    length = max(length, 1e-3 * (1 + np.linalg.norm(folds.center)))  # some problems have no fold that moves
    points[random.integers(len(points))] += length * direction / np.linalg.norm(direction)
    return dataclasses.replace(folds, points=points)


def stopped_short(folds):
    """The folds with the farthest one moved halfway back to the fit."""
    points, farthest = folds.points.copy(), folds.shifts.argmax()
    points[farthest] = (points[farthest] + folds.center) / 2
    return dataclasses.replace(folds, points=points)


def campaign(seeds):
    """Counts of what happened, and a line for each corrected check that did not hold."""
    counts, lines = Counter(), []
    for seed in seeds:
        fit = random_problem(seed).solve()
        folds = fit.leave_one_out()
        report = ce.audit(fit, folds=folds)
        counts.update(check.verdict for check in report.checks)
        lines += [f"seed {seed}, {c}" for c in report.checks if c.verdict in ("violated", "undecided")]
        if 0 < report["leverage_row"].lhs < np.inf and folds.shifts.max() > 1e-6:
            counts["leverage bound halved"] += 1
            counts["leverage bound halved, and caught"] += not ce.audit(fit, folds=folds, checks=HALVED).ok
        if report["lemma7"].verdict == "not applicable":
            continue
        printed = ce.audit(fit, form="printed", folds=folds)
        counts.update(f"as printed, {c.name} violated" for c in printed.checks if c.verdict == "violated")
        counts["folds corrupted"] += 1
        bad = corrupted(folds, np.random.default_rng(seed))
        counts["folds corrupted, and caught"] += not ce.audit(fit, folds=bad).ok
        if report["fold_stationarity"].verdict == "holds" and folds.shifts.max() > 1e-6:
            counts["folds stopped short"] += 1
            counts["folds stopped short, and caught"] += not ce.audit(fit, folds=stopped_short(folds)).ok
        # The σ of a custom loss is safe, but not the largest; nor is there a largest if no fold moves.
        if (
            fit.problem.loss in LOSSES
            and report.constants.diameter > 1e-4
            and report.constants.sigma < np.inf
        ):
            counts["σ overstated by 5%"] += 1
            overstated = ce.audit(fit, folds=folds, sigma=1.05 * report.constants.sigma)
            counts["σ overstated by 5%, and caught"] += not overstated.ok
    return counts, lines


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    counts, lines = campaign(range(arguments.first_seed, arguments.first_seed + arguments.problems))
    print(*lines, *(f"{count:>7,}  {name}" for name, count in sorted(counts.items())), sep="\n")
    return counts["violated"] > 0 or counts["undecided"] >= 0.01 * (counts["holds"] + counts["undecided"])


if __name__ == "__main__":
    sys.exit(main())
