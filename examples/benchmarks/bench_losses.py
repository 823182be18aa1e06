"""Losses given as a bare expression against the closed forms, and the GLM families against their peers."""

import warnings
from time import perf_counter

import cvxpy as cp
import numpy as np
from glum import GeneralizedLinearRegressor, TweedieDistribution
from harness import Comparison, design, labels, our_time, peer_time, relative_error
from sklearn.linear_model import GammaRegressor, LogisticRegression, TweedieRegressor

import cvx_expconcave as ce

# Each has the built-in loss that it is timed against, and whose targets it takes.
EXPRESSIONS = {
    "Squared": (lambda z, y: cp.square(z - y) / 2, ce.Squared(), "numbers"),
    "Logistic": (lambda z, y: cp.logistic(-cp.multiply(y, z)), ce.Logistic(), "classes"),
    "Squared hinge": (lambda z, y: cp.square(cp.pos(1 - cp.multiply(y, z))), ce.SquaredHinge(), "classes"),
    "Poisson": (lambda z, y: cp.exp(z) - cp.multiply(y, z), ce.Poisson(), "counts"),
    "Portfolio": (lambda z, y: -cp.log(z), ce.PortfolioLog(), "market"),
    "Log-cosh": (lambda z, y: cp.log_sum_exp(cp.vstack([z - y, y - z]), axis=0), ce.Logistic(), "numbers"),
    "Pseudo-Huber": (
        lambda z, y: cp.norm(cp.vstack([z - y, np.ones(len(y))]), axis=0) - 1,
        ce.Logistic(),
        "numbers",
    ),
    "Exponential": (lambda z, y: cp.exp(-cp.multiply(y, z)), ce.Logistic(), "classes"),
    "Gamma": (lambda z, y: z + cp.multiply(y, cp.exp(-z)), ce.Poisson(), "amounts"),
}
_TAKES = {ce.Squared: "numbers", ce.Poisson: "counts", ce.PortfolioLog: "market"}


def tables(random, rows, columns):
    """X and y for each kind of target, on the same columns."""
    X, scores = design(random, rows, columns)
    mean, trials = np.exp(scores / 2), random.integers(1, 20, rows)
    return {
        "numbers": (X, scores + random.normal(size=rows)),
        "classes": (X, labels(random, scores)),
        "counts": (X, 1.0 * random.poisson(mean)),
        "amounts": (X, random.gamma(2, mean / 2)),
        "claims": (X, random.gamma(2 * random.poisson(mean), 0.5)),
        "proportions": (X, random.binomial(trials, 1 / (1 + np.exp(-scores))) / trials, trials),
        "market": (np.exp(0.02 * random.normal(size=(rows, columns))), None),
    }


def seconds(loss, X, y):
    """Of the fit, of all its folds, and of two online runs."""
    domain = ce.Simplex() if y is None else None
    fit_time, fit = our_time(lambda: ce.ERM(loss, X, y, domain=domain).solve(), 0.3)
    assert fit.engine == "newton"
    learners = ce.online.OnlineNewtonStep, ce.online.ProjectedGradient
    scaled, ball = X if y is None else X / X.std(axis=0), domain or ce.L2Ball(1)
    runs = (our_time(lambda kind=kind: kind(loss, ball).run(scaled, y), 0.3)[0] for kind in learners)
    return np.array([fit_time, our_time(lambda: fit.leave_one_out().weights, 0.5)[0], *runs])


def expressions(random):
    lines = ["| Expression | Against | Size | Fit | All folds | Online Newton Step | Projected gradient |"]
    lines.append("|---" * 7 + "|")
    for rows in 2_000, 100_000:
        data = tables(random, rows, 20)
        for name, (expression, built_in, kind) in EXPRESSIONS.items():
            theirs = seconds(built_in, *data[_TAKES.get(type(built_in), "classes")])
            ours = seconds(ce.CustomLoss(expression), *data[kind])
            cells = [f"{1e3 * mine:.3g} ms, {mine / other:.1f}×" for mine, other in zip(ours, theirs)]
            lines.append("| " + " | ".join([name, type(built_in).__name__, f"{rows:,} × 20", *cells]) + " |")
    return "\n".join(lines)


def peers(name, X, y, weight):
    """Each peer's fit, as a function of its tolerance. Their penalties are per unit of weight."""
    family = {"Gamma": "gamma", "Tweedie": TweedieDistribution(1.5), "Binomial": "binomial"}[name]
    alpha, link = 1 / (len(X) if weight is None else weight.sum()), "logit" if name == "Binomial" else "log"

    def glum(tolerance):
        model = GeneralizedLinearRegressor(
            family=family, link=link, alpha=alpha, l1_ratio=0, gradient_tol=tolerance
        )
        return model.fit(X, y, sample_weight=weight)

    def scikit(solver):
        def fitted(tolerance):
            options = {"solver": solver, "tol": tolerance, "max_iter": 10_000}
            if name == "Binomial":  # as a row of successes and one of failures
                shares = np.append(weight * y, weight * (1 - y))
                return LogisticRegression(**options).fit(np.vstack([X, X]), np.repeat([1, 0], len(X)), shares)
            if name == "Gamma":
                return GammaRegressor(alpha=alpha, **options).fit(X, y)
            return TweedieRegressor(power=1.5, link="log", alpha=alpha, **options).fit(X, y)

        return fitted

    return {
        "glum": glum,
        **{f"scikit-learn, {solver}": scikit(solver) for solver in ("newton-cholesky", "lbfgs")},
    }


def family(name, loss, X, y, weight=None):
    """Against the fastest peer, at its loosest tolerance that gives an error of 1e-6."""
    ours, fit = our_time(lambda: ce.ERM(loss, X, y, sample_weight=weight, intercept=True).solve())
    found = []
    for peer, fitted in peers(name, X, y, weight).items():
        for tolerance in 1e-3, 1e-4, 1e-5, 1e-6, 1e-8, 1e-10:
            start, model = perf_counter(), fitted(tolerance)
            if found and perf_counter() - start > 10 * min(found)[0]:  # a tighter tolerance is no faster
                break
            if (error := relative_error(np.append(model.coef_, model.intercept_), fit.point)) <= 1e-6:
                found.append((peer_time(lambda: fitted(tolerance))[0], peer, error))  # noqa: B023
                break
    time, peer, error = min(found)
    work = f"{name}, {len(X):,} × {X.shape[1]}"
    return Comparison(work, peer, time, ours, 2, error, fit.error_bound / np.abs(fit.point).max())


def families(random):
    kinds = {
        "Gamma": (ce.Gamma(), "amounts"),
        "Tweedie": (ce.Tweedie(1.5), "claims"),
        "Binomial": (ce.Binomial(), "proportions"),
    }
    for rows in 5_000, 200_000:
        data = tables(random, rows, 50)
        for name, (loss, kind) in kinds.items():
            with warnings.catch_warnings(action="ignore"):  # a peer's, at a tolerance that it cannot reach
                yield family(name, loss, *data[kind])


def comparisons(random):
    yield expressions(random)
    yield from families(random)
