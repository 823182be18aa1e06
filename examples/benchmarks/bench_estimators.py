"""The estimators against scikit-learn, glum, MAPIE and cvxpy, and against a bare solve."""

import time
import warnings

import cvxpy as cp
import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor
from harness import Comparison, best_time, design, labels, our_time, peer_time, relative_error
from mapie.regression import CrossConformalRegressor
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, Ridge, RidgeCV
from sklearn.model_selection import LeaveOneOut
from sklearn.svm import LinearSVC

import cvx_expconcave as ce
from cvx_expconcave.estimators import ConstrainedLinearSVC, ConstrainedLogisticRegression, ConstrainedRidge

STRENGTHS = np.logspace(-2, 2, 10)
SAMPLED_FOLDS = 12


def breast_cancer():
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    return (X - X.mean()) / X.std(ddof=0), 1 - y  # 1 is malignant, so that positive coefficients make sense


def constrained_path(random):
    """cvxpy needs minutes for all the refits, so a sample of them is timed, without the compilation."""
    X, y = breast_cancer()
    order = ce.Constraints(lambda w: {"order": w["worst radius"] >= w["mean radius"]})
    model = ConstrainedLogisticRegression(ce.NonNegative() & order & ce.L2Ball(3), STRENGTHS)
    ours, _ = our_time(lambda: model.fit(X, y))

    w, intercept = cp.Variable(X.shape[1]), cp.Variable()
    kept, penalty = cp.Parameter(len(X), nonneg=True), cp.Parameter(nonneg=True)
    losses = cp.logistic(-cp.multiply(2 * y.to_numpy() - 1, X.to_numpy() @ w + intercept))
    worst, mean = X.columns.get_indexer(["worst radius", "mean radius"])
    problem = cp.Problem(
        cp.Minimize(kept @ losses + penalty / 2 * cp.sum_squares(w)),
        [w >= 0, w[worst] >= w[mean], cp.norm(w) <= 3],
    )
    folds = [(strength, row) for strength in STRENGTHS for row in random.choice(len(X), SAMPLED_FOLDS)]

    def refit(solver, strength, row):
        kept.value, penalty.value = 1.0 * (np.arange(len(X)) != row), strength
        problem.solve(solver)

    seconds = {}
    for solver in {"CLARABEL", "ECOS"} & set(cp.installed_solvers()):
        refit(solver, *folds[0])
        start = time.perf_counter()
        for fold in folds:
            refit(solver, *fold)
        seconds[solver] = (time.perf_counter() - start) * len(X) / SAMPLED_FOLDS
    solver = min(seconds, key=seconds.get)
    peer = f"cvxpy with {solver}, scaled up from {len(folds)} refits"
    return Comparison("Ten penalties, breast cancer, three constraints", peer, seconds[solver], ours, 100)


def unconstrained_path():
    X, y = (part.to_numpy() for part in breast_cancer())
    ours, _ = our_time(lambda: ConstrainedLogisticRegression(strength=STRENGTHS).fit(X, y))
    seconds = {}
    for solver in ("lbfgs", "newton-cholesky"):
        peer = LogisticRegressionCV(
            Cs=1 / STRENGTHS[::-1], cv=LeaveOneOut(), solver=solver, scoring=log_score
        )
        seconds[solver], _ = peer_time(lambda peer=peer: peer.fit(X, y))
    solver = min(seconds, key=seconds.get)
    name = f"LogisticRegressionCV ({solver})"
    return Comparison("Ten penalties, breast cancer, unconstrained", name, seconds[solver], ours, 10)


def log_score(model, X, y):
    """Lighter than scikit-learn's scorer, whose checks would take much of the peer's time."""
    return -np.logaddexp(0, (1 - 2 * y) * (X @ model.coef_.ravel() + model.intercept_)).mean()


def ridge_path(random, rows, columns):
    X, scores = design(random, rows, columns)
    y = scores + random.normal(size=rows)
    ours, _ = our_time(lambda: ConstrainedRidge(strength=STRENGTHS).fit(X, y))
    theirs, _ = peer_time(lambda: RidgeCV(STRENGTHS).fit(X, y))
    return Comparison(f"Ten penalties, ridge, {rows:,} × {columns}", "RidgeCV", theirs, ours, 2)


def intervals():
    X, y = load_diabetes(return_X_y=True)
    train, new = slice(342), slice(342, None)

    def mapie():
        model = CrossConformalRegressor(Ridge(), confidence_level=0.9, method="plus", cv=LeaveOneOut())
        return model.fit_conformalize(X[train], y[train]).predict_interval(X[new])[1][:, :, 0].T

    ours, found = our_time(lambda: ConstrainedRidge().fit(X[train], y[train]).predict_interval(X[new]))
    theirs, expected = peer_time(mapie)
    error = relative_error(found, expected)
    return Comparison("Fit and jackknife+, diabetes", "MAPIE", theirs, ours, 20, our_error=error)


def many_intervals(random):
    X, scores = design(random, 200_000, 20)
    y = scores + random.normal(size=len(X))
    model = ConstrainedRidge(ce.NonNegative())
    seconds, _ = our_time(lambda: model.fit(X[::2], y[::2]).predict_interval(X[1::2]))
    return f"Nonnegative ridge on 100,000 × 20 with intervals for 100,000 new rows: {seconds:.2f} s."


def single_fits(random, rows, columns):
    """Each peer is asked for the accuracy of 1e-6 that ours is sure to have, and the fastest is shown."""
    X, scores = design(random, rows, columns)
    y, targets, signs = labels(random, scores), scores + random.normal(size=rows), ce.NonNegative()
    logistic = {
        s: LogisticRegression(solver=s, tol=1e-8, max_iter=10_000) for s in ("lbfgs", "newton-cholesky")
    }
    bounded = GeneralizedLinearRegressor(
        family="binomial", alpha=1 / rows, l1_ratio=0, lower_bounds=np.zeros(columns), gradient_tol=1e-8
    )
    for work, model, target, peers in (
        ("Ridge", ConstrainedRidge(), targets, {"cholesky": Ridge()}),
        ("Logistic", ConstrainedLogisticRegression(), y, logistic),
        ("Nonnegative logistic", ConstrainedLogisticRegression(signs), y > 0, {"glum": bounded}),
        (
            "SVC",
            ConstrainedLinearSVC(fit_intercept=False),
            y,
            {"primal": LinearSVC(fit_intercept=False, tol=1e-8)},
        ),
    ):
        ours, _ = our_time(lambda model=model, target=target: model.fit(X, target))
        seconds = {
            name: peer_time(lambda peer=peer, target=target: peer.fit(X, target), 0.5)[0]
            for name, peer in peers.items()
        }
        name = min(seconds, key=seconds.get)
        peer, error = peers[name], relative_error(peers[name].coef_, model.coef_)
        peer_name = f"{type(peer).__name__} ({name})"
        yield Comparison(f"{work} fit, {rows:,} × {columns}", peer_name, seconds[name], ours, 2, error)


def overhead(random, rows, columns):
    """The worst of the three estimators, on an array and on a frame."""
    X, scores = design(random, rows, columns)
    y, found = labels(random, scores), []
    for data in (X, pd.DataFrame(X).add_prefix("x")):
        for model in (ConstrainedRidge(), ConstrainedLogisticRegression(), ConstrainedLinearSVC()):
            loss = model.fit(data, y).fit_.problem.loss
            works = (
                lambda data=data, loss=loss: ce.ERM(loss, data, y, intercept=True).solve(),
                lambda data=data, model=model: model.fit(data, y),
            )
            # Turn about, so that a drift in the machine's speed falls on both.
            bare, fit = np.min([[best_time(work, 0.1)[0] for work in works] for _ in range(5)], axis=0)
            found.append(((fit - bare) / max(0.2 * bare, 1e-3), fit - bare, bare))
    share, extra, bare = max(found)
    return (
        f"An estimator's fit at {rows:,} × {columns} adds at most {1e3 * extra:.2f} ms to a bare solve of "
        f"{1e3 * bare:.2f} ms; the target is 20% or 1 ms{' (missed)' * bool(share > 1)}."
    )


def comparisons(random):
    warnings.simplefilter("ignore")  # the peers announce changes to their defaults
    yield constrained_path(random)
    yield unconstrained_path()
    for shape in ((442, 10), (100_000, 50), (2_000, 500), (200, 1_000)):
        yield ridge_path(random, *shape)
    yield intervals()
    for shape in ((500, 10), (50_000, 50)):
        yield from single_fits(random, *shape)
    yield many_intervals(random)
    for shape in ((500, 30), (50_000, 50)):
        yield overhead(random, *shape)
