"""One fit, from the arrays to the certified result, against cvxpy, scikit-learn and glum."""

from functools import partial

import cvxpy as cp
import numpy as np
from glum import GeneralizedLinearRegressor
from harness import Comparison, design, labels, our_time, relative_error
from peers import cvxpy_fit, estimator_fit, exported_fit
from problems import active_domains, market, reference
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

import cvx_expconcave as ce

SIZES = ((5_000, 50), (200_000, 50), (50_000, 300))


def compare(work, declare, peer, target):
    exact = reference(declare())
    seconds, fit = our_time(lambda: declare().solve())
    rival = peer(exact)
    return Comparison(
        work, rival.name, rival.seconds, seconds, target, rival.error, relative_error(fit.w, exact)
    )


def against_cvxpy(work, loss, X, y, domain, constraints, target, ridge=1.0):
    return compare(
        work,
        lambda: ce.ERM(loss, X, y, domain=domain, regularizer=ce.Ridge(ridge)),
        lambda exact: cvxpy_fit(type(loss).__name__, X, y, constraints, ridge, exact),
        target,
    )


def against_estimators(name, loss, X, y, makers, target):
    work = f"{name}, {len(X):,} × {X.shape[1]}"
    targets = (y > 0) * 1.0 if name == "Logistic" else y  # glum needs 0 and 1
    return compare(
        work, lambda: ce.ERM(loss, X, y), lambda exact: estimator_fit(makers, X, targets, exact), target
    )


def constrained(random):
    for rows, columns in ((5_000, 50), (500, 10)):
        X, scores = design(random, rows, columns)
        y = labels(random, scores)
        for name, pair in active_domains(random, ce.ERM(ce.Logistic(), X, y).solve().w).items():
            if rows == 5_000 or name == "ball":
                target = 15 if rows == 500 else 50 if "custom" in name else 100
                yield against_cvxpy(
                    f"Logistic, {rows:,} × {columns}, {name}", ce.Logistic(), X, y, *pair, target
                )
    X, y = load_breast_cancer(return_X_y=True)
    X, y, ball = (X - X.mean(axis=0)) / X.std(axis=0), 2.0 * y - 1, lambda w: [cp.norm(w) <= 2]
    yield against_cvxpy("Logistic, breast cancer, ball", ce.Logistic(), X, y, ce.L2Ball(2), ball, None)
    if (relatives := market("nyse-o")) is None:
        yield "NYSE(O) was skipped: set CVX_EXPCONCAVE_DATA."
        return
    for name, cap in (("plain", None), ("capped at 15%", 0.15)):

        def simplex(w, cap=cap):
            return [w >= 0, cp.sum(w) == 1, *([w <= cap] if cap else [])]

        work = f"NYSE(O) log-optimal, {name}"
        yield against_cvxpy(work, ce.PortfolioLog(), relatives, None, ce.Simplex(cap), simplex, 100, ridge=0)


def unconstrained(random):
    """SAG and SAGA are left out: on these columns they are far behind scikit-learn's other solvers."""
    common = {"fit_intercept": False, "max_iter": 2_000}
    for rows, columns in SIZES:
        X, scores = design(random, rows, columns)
        y = labels(random, scores)
        logistic = {
            f"scikit-learn, {solver}": lambda tol, solver=solver: LogisticRegression(
                solver=solver, tol=tol, **common
            )
            for solver in ("newton-cholesky", "newton-cg", "lbfgs", "liblinear")
        }
        logistic["glum"] = lambda tol, rows=rows: GeneralizedLinearRegressor(
            family="binomial", alpha=1 / rows, l1_ratio=0, gradient_tol=tol, **common
        )
        yield against_estimators("Logistic", ce.Logistic(), X, y, logistic, 2)
        ridge = {
            f"scikit-learn, {solver}": lambda tol, solver=solver: Ridge(solver=solver, tol=tol, **common)
            for solver in ("cholesky", "lsqr", "sparse_cg")
        }
        yield against_estimators("Squared", ce.Squared(), X, scores + random.normal(size=rows), ridge, 1)
        hinge = {"scikit-learn, LinearSVC": lambda tol: LinearSVC(dual=False, tol=tol, **common)}
        yield against_estimators("Squared hinge", ce.SquaredHinge(), X, y, hinge, 1)


def beyond(random):
    """Problems that the fast paths were not first made for, and two that they do not serve."""
    X, scores = design(random, 2_000, 100)
    y, real, held = labels(random, scores), scores + random.normal(size=len(X)), np.full(50, 1 / 50)
    A, market = random.normal(size=(200, 100)), np.exp(random.normal(size=(1_000, 50)) / 50)
    worst = np.sort(1 - market @ held)[-50:].sum()

    def portfolio(limit):
        domain = ce.Simplex() & ce.Constraints(limit)
        return lambda: ce.ERM(ce.PortfolioLog(), market, domain=domain, regularizer=ce.Ridge(0))

    lasso = ce.Regularizer(lambda w: 20 * cp.norm1(w), 0)
    for work, declare in {
        "Logistic, 2,000 × 100, 200 dense inequalities": lambda: ce.ERM(
            ce.Logistic(), X, y, domain=ce.Polyhedron(A, np.full(200, 0.5))
        ),
        "Logistic lasso, 2,000 × 100": lambda: ce.ERM(ce.Logistic(), X, y, regularizer=lasso),
        "Log-optimal, 1,000 × 50, turnover limit": portfolio(lambda w: [cp.norm1(w - held) <= 0.3]),
        "Log-optimal, 1,000 × 50, CVaR limit": portfolio(
            lambda w: [cp.sum_largest(1 - market @ w, 50) <= worst]
        ),
    }.items():
        yield compare(work, declare, partial(exported_fit, declare()), 2)
    absolute = ce.CustomLoss(lambda z, y: cp.abs(z - y))
    declare = partial(ce.ERM, absolute, X[:, :20], real)
    yield compare("Absolute loss as an expression, 2,000 × 20", declare, partial(exported_fit, declare()), 2)


def comparisons(random: np.random.Generator):
    yield from constrained(random)
    yield from unconstrained(random)
    yield from beyond(random)
