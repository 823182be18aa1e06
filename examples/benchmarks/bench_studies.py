"""A rate study against the best loop that one would write by hand: draw counts, fit, and sum the risk."""

import warnings

import cvxpy as cp
import numpy as np
from harness import Comparison, design, labels, our_time, peer_time
from sklearn.linear_model import LogisticRegression

import cvx_expconcave as ce
from cvx_expconcave import studies


def with_scikit_learn(X, y, counts):
    model = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-8)
    return model.fit(X, y, sample_weight=counts).coef_[0]


def with_cvxpy(X, y, counts):
    w = cp.Variable(X.shape[1])
    total = counts @ cp.logistic(-cp.multiply(y, X @ w)) + cp.sum_squares(w) / 2
    with warnings.catch_warnings(action="ignore"):
        cp.Problem(cp.Minimize(total / counts.sum()), [cp.norm(w) <= 1]).solve("CLARABEL")
    return w.value


def compare(work, peer, learn, population, n, repeats, random):
    X, y, chances = population.X, population.y, population.probabilities

    def by_hand():
        if n < len(X):  # the user's own rows, which are equally likely
            counts = np.bincount(random.integers(len(X), size=n), minlength=len(X))
        else:
            counts = random.multinomial(n, chances)
        seen = counts > 0
        return chances @ np.logaddexp(0, -y * (X @ learn(X[seen], y[seen], counts[seen])))

    seed = int(random.integers(10**6))
    ours, _ = our_time(
        lambda: studies.rate_study(population, studies.RidgeERM(), n=n, repeats=repeats, seed=seed)
    )
    theirs, _ = peer_time(lambda: [by_hand() for _ in range(repeats)])
    return Comparison(f"{work}, {repeats} samples of {n:,}", f"{peer}, repeated rows merged", theirs, ours, 2)


def comparisons(random):
    X, scores = design(random, 50_000, 20)
    own = studies.Distribution(ce.Logistic(), X, labels(random, scores))
    free, ball = studies.logistic(20, radius=100), studies.logistic(20, radius=1)
    yield compare("Logistic family, d = 20", "scikit-learn", with_scikit_learn, free, 20_000, 100, random)
    yield compare("Own rows, 50,000 × 20", "scikit-learn", with_scikit_learn, own, 5_000, 40, random)
    yield compare("The family on a binding ball", "cvxpy with Clarabel", with_cvxpy, ball, 20_000, 40, random)
