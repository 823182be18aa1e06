"""The fit and all of its leave-one-out refits. The peers' times are extrapolated from 20 rows."""

import copy
import subprocess
import sys
import warnings

import cvxpy as cp
import numpy as np
from harness import Comparison, design, labels, our_time, peer_time, relative_error
from peers import ACCURACY, TOLERANCES, cvxpy_fit, fastest
from problems import active_domains, market, reference
from sklearn.linear_model import LogisticRegression, RidgeCV

import cvx_expconcave as ce

SAMPLED = 20


def compare(random, work, declare, rival, target):
    """`rival(rows, exact)` gives the peer's name, its time for those refits, and its error."""
    problem = declare()
    rows = random.choice(problem.shape[0], SAMPLED, replace=False)
    exact = np.array([reference(problem.without(row)) for row in rows])
    seconds, folds = our_time(lambda: declare().solve().leave_one_out())
    name, sampled, error = rival(rows, exact)
    ours = relative_error(folds.weights[rows], exact)
    return Comparison(work, name, sampled * problem.shape[0] / SAMPLED, seconds, target, error, ours)


def against_scikit_learn(random, work, X, y, target):
    def rival(rows, exact):
        full = LogisticRegression(
            solver="newton-cholesky", fit_intercept=False, warm_start=True, tol=1e-10
        ).fit(X, y)
        data = [(np.delete(X, row, axis=0), np.delete(y, row)) for row in rows]

        def refits(tolerance):
            return lambda: [
                copy.deepcopy(full).set_params(tol=tolerance).fit(*pair).coef_[0] for pair in data
            ]

        return fastest({"scikit-learn, warm refits": map(refits, TOLERANCES)}, exact)[:3]

    return compare(random, work, lambda: ce.ERM(ce.Logistic(), X, y), rival, target)


def against_cvxpy(random, work, loss, X, y, domain, constraints, target, ridge=1.0):
    def declare():
        return ce.ERM(loss, X, y, domain=domain, regularizer=ce.Ridge(ridge))

    def rival(rows, exact):
        tested = [0]  # settings are chosen on a few rows, to which each row that they fail on is added
        while True:
            best = cvxpy_fit(type(loss).__name__, X, y, constraints, ridge, exact[tested], rows[tested])
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                seconds, found = peer_time(lambda best=best: best.run(rows))
            worst, error = int(np.abs(found - exact).max(axis=1).argmax()), relative_error(found, exact)
            if error <= ACCURACY or worst in tested:
                return f"{best.name} refits", seconds, error
            tested.append(worst)

    return compare(random, work, declare, rival, target)


def constrained(random):
    X, scores = design(random, 2_000, 20)
    y = labels(random, scores)
    for loss, targets in (
        (ce.Logistic(), y),
        (ce.Squared(), scores + random.normal(size=len(y))),
        (ce.SquaredHinge(), y),
    ):
        radius = 0.7 * np.linalg.norm(ce.ERM(loss, X, targets, domain=ce.NonNegative()).solve().w)
        pair = ce.L2Ball(radius) & ce.NonNegative(), lambda w, radius=radius: [cp.norm(w) <= radius, w >= 0]
        work = f"All folds, {type(loss).__name__}, 2,000 × 20, ball ∩ orthant"
        yield against_cvxpy(random, work, loss, X, targets, *pair, 1_000)
    pair = active_domains(random, ce.ERM(ce.Logistic(), X, y).solve().w)["custom second-order cone"]
    yield against_cvxpy(
        random, "All folds, Logistic, 2,000 × 20, custom cone", ce.Logistic(), X, y, *pair, 100
    )
    if (relatives := market("nyse-o")) is not None:
        pair = ce.Simplex(), lambda w: [w >= 0, cp.sum(w) == 1]
        yield against_cvxpy(
            random, "All folds, NYSE(O)", ce.PortfolioLog(), relatives, None, *pair, 1_000, ridge=0
        )


def ridge(random):
    X, scores = design(random, 200_000, 50)
    y = scores + random.normal(size=len(X))
    leverage = (np.linalg.solve(X.T @ X + np.eye(50), X.T).T * X).sum(axis=1)
    exact = ((y - X @ np.linalg.solve(X.T @ X + np.eye(50), X.T @ y)) / (1 - leverage)) ** 2 / 2
    seconds, losses = our_time(lambda: ce.ERM(ce.Squared(), X, y).solve().leave_one_out().losses)
    rival, found = peer_time(lambda: RidgeCV([1.0], fit_intercept=False, store_cv_results=True).fit(X, y))
    errors = relative_error(found.cv_results_.ravel() / 2, exact), relative_error(losses, exact)
    return Comparison(
        "All held-out losses, ridge, 200,000 × 50", "scikit-learn, RidgeCV", rival, seconds, 1, *errors
    )


def growth(rows):
    """Prints the time and the process's peak memory; it runs in a process of its own."""
    import resource

    random = np.random.default_rng(rows)
    X, scores = design(random, rows, 20)
    y = labels(random, scores)
    seconds = our_time(lambda: ce.ERM(ce.Logistic(), X, y).solve().leave_one_out().risk, budget=3)[0]
    print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)


def comparisons(random: np.random.Generator):
    for rows, columns, target in ((2_000, 20, 100), (5_000, 50, 100), (100_000, 20, 3_000)):
        X, scores = design(random, rows, columns)
        yield against_scikit_learn(
            random, f"All folds, Logistic, {rows:,} × {columns}", X, labels(random, scores), target
        )
    heavy = X / np.sqrt(random.chisquare(3, size=(len(X), 1)) / 3)
    yield against_scikit_learn(
        random, "The same with heavy-tailed rows (t₃)", heavy, labels(random, scores), None
    )
    yield from constrained(random)
    yield ridge(random)
    (small, _), (large, peak) = (
        map(float, subprocess.check_output([sys.executable, __file__, str(rows)]).split())
        for rows in (10**5, 10**6)
    )
    times = f"{large:.2f} s, {large / small:.1f}× the time of 100,000 × 20"
    yield f"All folds, 1,000,000 × 20: {times}; peak {peak:.2f} GB."


if __name__ == "__main__":
    growth(int(sys.argv[1]))
