"""Solve seeded, deliberately nasty problems, and judge each answer in high precision.

python tests/campaign.py [--problems 10000] [--first 0] [--jobs 2]
"""

import argparse
from collections import Counter
from dataclasses import replace
from decimal import Decimal
from itertools import product

import cvxpy as cp
import numpy as np
from exact import Spec, distance, minimizer
from joblib import Parallel, delayed
from scipy.optimize import linprog

import cvx_expconcave as ce

LOSSES = {
    "squared": ce.Squared(),
    "logistic": ce.Logistic(),
    "hinge": ce.SquaredHinge(),
    "portfolio": ce.PortfolioLog(),
    "poisson": ce.Poisson(),
}
FAULTS = ("wrong", "bound too low", "gap too low", "infeasible", "wrongly refused")


def draw_market(random, n, d):
    X = np.exp(random.normal(size=(n, d)) * 10 ** random.uniform(-4, -0.5))
    if random.random() < 0.2:
        X[:, -1] = X[:, 0] * (1 + random.choice([0, 1e-6]) * random.normal(size=n))
    if random.random() < 0.2:
        X[random.integers(n), random.integers(d)] = random.choice([0, 50])
    cap = random.choice(
        [np.inf, np.inf, 0.75, 2 / d, 2.0 ** -int(np.log2(d))]
    )  # the last may leave one point
    short = random.choice([0, 0, 0, -0.5])
    return X, {"total": 1.0, "lower": np.full(d, short), "upper": np.full(d, cap)}


def draw_design(random, loss, n, d):
    """Returns X, y and weights of the size that the data suggests."""
    X, w = random.normal(size=(n, d)), random.normal(size=d)
    if random.random() < 0.25:
        X[:, -1] = X[:, 0] + random.choice([0, 1e-6, 1e-3]) * random.normal(size=n)
    scores = X @ w / np.sqrt(d)
    noise = random.choice([1.0, 1.0, 0.1, 0.0]) * random.normal(size=n)  # 0 is separable, or an exact fit
    y = {"squared": scores + noise, "poisson": random.poisson(np.exp(scores)) * 1.0}.get(loss)
    if y is None:
        y = np.where(scores + noise > 0, 1.0, -1.0)
        y[:2] = y[:2] if abs(y.sum()) < n else (1, -1)
    if random.random() < 0.15:
        X[random.integers(n)] *= 10 ** random.uniform(1, 3)
    scales = random.choice([np.zeros(d), random.uniform(-6, 6, d), np.full(d, random.uniform(-6, 6))])
    scales = 2.0 ** np.round(scales * np.log2(10))  # powers of two keep copied columns exactly dependent
    units = random.choice([1, 1, 1e-6, 1e6]) if loss == "squared" else 1
    return X * scales, y * units, w / scales * units / np.sqrt(d)


def draw_limits(random, w):
    d, limits = len(w), {}
    for kind in random.choice(
        ["none", "l2", "l1", "box", "orthant", "rows", "point"],
        random.integers(1, 3),
        p=[0.25, 0.2, 0.15, 0.15, 0.1, 0.12, 0.03],
    ):
        size = random.choice([0.5, 0.5, 2, 1e-4])
        if kind in ("l1", "l2"):
            limits[kind] = size * np.linalg.norm(w, int(kind[1]))
        elif kind == "box":
            limits["lower"], limits["upper"] = -size * np.abs(w) * random.random(d), size * np.abs(w)
        elif kind == "orthant":
            limits["lower"] = np.zeros(d)
        elif kind == "point":
            limits["lower"] = limits["upper"] = np.zeros(d)
        elif kind == "rows":
            A = random.normal(size=(random.integers(1, 2 * d), d)) / 2.0 ** np.round(np.log2(np.abs(w)))
            b = size * random.random(len(A)) * (random.random(len(A)) < 0.7)
            limits["A"], limits["b"] = np.vstack([A, 2 * A[:1]]), np.append(b, 2 * b[0])  # one row twice
    return limits


def draw(seed):
    """By its last digit, a seed may add a lasso, or move the balls off 0."""
    random = np.random.default_rng(seed)
    spec = draw_plain(random)
    X, d = spec.X, spec.X.shape[1]
    if seed % 10 == 2:
        pulls = np.abs((spec.y + (spec.loss == "portfolio") / 100) @ X)
        lasso = float(random.choice(pulls) * random.choice([1e-6, 1e-2, 0.3, 1]))
        return replace(spec, lasso=lasso, center=0.0 if spec.total is None else np.full(d, 1 / d))
    if seed % 10 == 3 and spec.total is not None:
        return replace(spec, l1=random.choice([1e-6, 1e-3, 0.3]), center=np.full(d, 1 / d))
    if seed % 10 == 3 and min(spec.l1, spec.l2) < np.inf:
        free = spec.lower is None and not len(spec.b) and spec.loss != "poisson"  # else 0 must stay inside
        reach = random.choice([0.9, 0.9, 10]) if free else 0.9
        return replace(spec, center=random.dirichlet(np.ones(d)) * min(spec.l1, spec.l2) * reach)
    return spec


def draw_plain(random):
    loss, n, d = random.choice(list(LOSSES)), int(random.choice([6, 15, 40, 40])), int(random.integers(2, 9))
    weight = random.choice([np.ones(n), np.ones(n), random.exponential(size=n) * (np.arange(n) % 5 != 4)])
    ridge = float(random.choice([0, 0, 1e-10, 1e-6, 1e-2, 1, 1]))
    if loss == "portfolio":
        X, limits = draw_market(random, n, d)
        return Spec(loss, X, np.zeros(n), weight, ridge, **limits)
    X, y, w = draw_design(random, loss, n, d)
    return Spec(loss, X, y, weight, ridge, bool(random.random() < 0.3), **draw_limits(random, w))


def declare(spec, custom=False):
    domain = ce.Box(spec.lower, spec.upper)
    if len(spec.b):
        domain &= ce.Polyhedron(spec.A, spec.b)
    if spec.total is not None:
        domain &= ce.Polyhedron(A_eq=np.ones((1, spec.X.shape[1])), b_eq=[spec.total])
    balls = [(order, radius) for order, radius in ((1, spec.l1), (2, spec.l2)) if radius < np.inf]
    if custom:  # the factor hides that these are built-in balls
        domain &= ce.Constraints(lambda w: [cp.norm(2 * w, order) <= 2 * radius for order, radius in balls])
    elif np.any(spec.center):
        domain &= ce.Constraints(lambda w: [cp.norm(w - spec.center, order) <= size for order, size in balls])
    else:
        domain &= ce.L1Ball(spec.l1) & ce.L2Ball(spec.l2)
    net = ce.Regularizer(
        lambda w: spec.lasso * cp.norm1(w - spec.center) + spec.ridge / 2 * cp.sum_squares(w), spec.ridge
    )
    return ce.ERM(
        LOSSES[spec.loss],
        spec.X,
        None if spec.loss == "portfolio" else spec.y,
        domain=domain,
        regularizer=net if spec.lasso else ce.Ridge(spec.ridge),
        sample_weight=spec.weight,
        intercept=spec.intercept,
    )


def escapes(spec):
    """Whether HiGHS finds a direction in the domain that lowers some losses and raises none."""
    X, y, d = spec.design[spec.weight > 0], spec.y[spec.weight > 0], spec.X.shape[1]
    signs = {"logistic": y, "poisson": -1.0 * (y == 0), "portfolio": np.ones(len(y))}.get(spec.loss)
    if signs is None:
        return False
    units = 1 / np.abs(X).max(axis=0)
    X = X * units / np.abs(X * units).max(axis=1, keepdims=True)
    low, high = np.full(X.shape[1], -1.0), np.full(X.shape[1], 1.0)
    bounded = spec.ridge + spec.lasso > 0 or min(spec.l1, spec.l2) < np.inf or spec.total is not None
    low[:d] *= (True if spec.lower is None else np.isinf(spec.lower)) & (not bounded)
    high[:d] *= (True if spec.upper is None else np.isinf(spec.upper)) & (not bounded)
    A = np.pad(spec.A.reshape(-1, d), ((0, 0), (0, spec.intercept))) * units
    rows = np.vstack([-X * signs[:, None], A / np.abs(A).max(axis=1, keepdims=True, initial=1e-300)])
    level = X[signs == 0]
    found = linprog(-signs @ X, rows, np.zeros(len(rows)), level, np.zeros(len(level)), list(zip(low, high)))
    return found.fun < -1e-7


def feasible(spec, w, sizes):
    """To rounding in numbers of these sizes. A fold is the fit plus a step, so it has the fit's too."""
    return (
        (spec.lower is None or (w >= spec.lower).all())
        and (spec.upper is None or (w <= spec.upper).all())
        and (
            not len(spec.b)
            or (
                spec.A @ w - spec.b
                <= 1e-12 * (np.abs(spec.A) @ sizes + sizes.max() * np.abs(spec.A).min(axis=1))
            ).all()
        )
        and (spec.total is None or abs(w.sum() - spec.total) <= 1e-12)
        and np.abs(w - spec.center).sum() <= spec.l1 * (1 + 1e-12) + 2e-14 * np.abs(spec.center).sum()
        and np.linalg.norm(w - spec.center) <= spec.l2 * (1 + 1e-12) + 2e-14 * np.abs(spec.center).sum()
    )


def judge(spec, point, bound, value=None, gap=None, start=0.0):
    w = point[: spec.X.shape[1]]
    if not feasible(spec, w, np.abs(w) + 1e-3 * np.abs(start)):
        return "infeasible"
    reference = minimizer(spec, point)
    if reference is None:
        return "unverified"
    error = distance(point, reference[0])
    if bound < error - 1e-20 * np.abs(point).max() - 1e-50:  # the reference's own accuracy
        return "bound too low"
    if bound < np.inf and error > 1e-6 * np.linalg.norm(point) + 1e-8:
        return "wrong"
    if value is not None and Decimal(value) - reference[1] > Decimal(gap + 1e-60):
        return "gap too low"
    return "solved" if bound < np.inf else "solved, not unique"


def trial(seed):
    """The outcome of the fit, then of one fold where there is a fit."""
    spec = draw(seed)
    try:
        fit = declare(spec, custom=seed % 5 == 0).solve()
    except ce.NoMinimizerError:
        return ["no minimiser" if escapes(spec) else "wrongly refused"]
    except ce.InfeasibleDomainError:
        return ["wrongly refused"]
    except ce.ConvergenceError:
        return ["no minimiser" if escapes(spec) else "refused"]
    n = len(spec.X)
    point = np.append(fit.w, [fit.intercept] * spec.intercept)
    outcome = judge(spec, point, fit.error_bound, fit.objective * n, fit.gap * n)
    smaller = replace(spec, weight=spec.weight * (np.arange(n) != seed % n))
    try:
        fold = fit.leave_one_out([seed % n])
    except ce.NoMinimizerError:
        return [outcome, "no minimiser" if escapes(smaller) else "wrongly refused"]
    except ce.ConvergenceError:
        return [outcome, "no minimiser" if escapes(smaller) else "refused"]
    return [outcome, judge(smaller, fold.points[0], fold.error_bounds[0], start=fit.w)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.problems)
    outcomes = Parallel(arguments.jobs)(map(delayed(trial), seeds))
    for (place, title), cones in product(enumerate(("fits", "folds")), (False, True)):
        chosen = [(seed, outcome) for seed, outcome in zip(seeds, outcomes) if (seed % 5 == 0) == cones]
        found = {seed: outcome[place] for seed, outcome in chosen if len(outcome) > place}
        title += " with balls stated as cones" * cones
        print(f"{len(found):,} {title}")
        for kind, count in Counter(found.values()).most_common():
            some = [seed for seed in found if found[seed] == kind][:30]
            print(
                f"  {kind}: {count:,}",
                *(["  seeds:", *some] if kind in (*FAULTS, "refused", "unverified") else []),
            )
    raise SystemExit(any(kind in FAULTS for outcome in outcomes for kind in outcome))


if __name__ == "__main__":
    main()
