"""Each learner against a plain statement of its algorithm."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from online_support import DOMAINS, SIZE, SLOPES, descent, examples, quadratic_minimizer, solved

import cvx_expconcave as ce
from cvx_expconcave import online

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

LOSSES = list(SLOPES)
CASES = [pytest.param(LOSSES[k % 4], *pair, id=name) for k, (name, pair) in enumerate(DOMAINS.items())]
ACCURACY = 2e-5  # that of the conic solver on a curved boundary
LIMITED = ce.Simplex(cap=0.4) & ce.Groups({0: "a", 1: "a", 2: "b", 3: "b"}, min={"a": 0.55})
PORTFOLIOS = {
    "simplex": (ce.Simplex(), lambda w: []),
    "limits": (LIMITED, lambda w: [w <= 0.4, w[0] + w[1] >= 0.55]),
    "ball": (ce.Simplex() & ce.L2Ball(0.52), lambda w: [cp.norm(w) <= 0.52]),
    "cone": (
        ce.Simplex() & ce.Constraints(lambda w: [cp.norm(w[1:]) <= 1.5 * w[0]]),
        lambda w: [cp.norm(w[1:]) <= 1.5 * w[0]],
    ),
}


def assert_close(found, expected, tolerance=ACCURACY):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("loss", "domain", "constraints"), CASES)
@pytest.mark.parametrize(
    ("kind", "increment"),
    [
        (online.OnlineNewtonStep, lambda x, g: np.outer(g, g)),
        (online.CovarianceNewtonStep, lambda x, g: np.outer(x, x)),
    ],
)
def test_newton_steps(kind, increment, loss, domain, constraints):
    X, y = examples(loss, 30)
    expected = descent(SLOPES[loss], constraints, X, y, 1.5, 0.8, increment)
    assert_close(kind(loss, domain, 1.5, 0.8).run(X, y).iterates, expected)


@pytest.mark.parametrize(("loss", "domain", "constraints"), CASES)
def test_projected_gradient(loss, domain, constraints):
    X, y = examples(loss, 30)
    expected = descent(SLOPES[loss], constraints, X, y, 0.4, 1.0, lambda x, g: 0)
    assert_close(online.ProjectedGradient(loss, domain, 0.4).run(X, y).iterates, expected)


@pytest.mark.parametrize(("loss", "domain", "constraints"), CASES)
def test_leader_of_lower_models(loss, domain, constraints):
    X, y = examples(loss, 30)
    minimize, A, b, expected = quadratic_minimizer(constraints), 0.7 * np.eye(SIZE), np.zeros(SIZE), []
    for x, target in zip(X, y):
        expected.append(w := minimize(A, b))
        g = SLOPES[loss](w @ x, target) * x
        A, b = A + 0.3 * np.outer(g, g), b - g + 0.3 * (g @ w) * g
    assert_close(online.FollowRegularizedLeader(loss, domain, 0.7, sigma=0.3).run(X, y).iterates, expected)


@pytest.mark.parametrize("name", DOMAINS)
@pytest.mark.parametrize(
    ("kind", "ahead"), [(online.FollowRegularizedLeader, 0), (online.VovkAzouryWarmuth, 1)]
)
def test_ridge_on_the_past(kind, ahead, name):
    (domain, constraints), (X, y) = DOMAINS[name], examples(ce.Squared(), 25)
    minimize = quadratic_minimizer(constraints)
    expected = [
        minimize(0.5 * np.eye(SIZE) + X[: t + ahead].T @ X[: t + ahead], y[:t] @ X[:t]) for t in range(25)
    ]
    learner = kind(ce.Squared(), domain, 0.5)
    assert_close(learner.run(X[:-1], y[:-1]).iterates, expected[:-1])
    assert_close(learner.predict(X[-1:]), [X[-1] @ expected[-1]])


@pytest.mark.parametrize("name", PORTFOLIOS)
@pytest.mark.parametrize(("beta", "delta"), [(1, 1 / 8), (0.5, 1)])
def test_portfolio_newton_step(name, beta, delta):
    (domain, limits), (X, _) = PORTFOLIOS[name], examples(ce.PortfolioLog(), 30)
    minimize = quadratic_minimizer(lambda w: [w >= 0, cp.sum(w) == 1, *limits(w)])
    A, b, expected = np.eye(SIZE), np.zeros(SIZE), []
    for x in X:
        expected.append(minimize(A, delta * b))
        g = x / (expected[-1] @ x)
        A, b = A + np.outer(g, g), b + (1 + 1 / beta) * g
    assert_close(online.PortfolioNewtonStep(ce.PortfolioLog(), domain, beta, delta).run(X).iterates, expected)


@pytest.mark.parametrize("name", PORTFOLIOS)
@pytest.mark.parametrize("step_size", [0.03, 2.0])
def test_exponentiated_gradient(name, step_size):
    (domain, limits), (X, _) = PORTFOLIOS[name], examples(ce.PortfolioLog(), 25)
    w, scores, expected = cp.Variable(SIZE), cp.Parameter(SIZE, value=np.zeros(SIZE)), []
    problem = cp.Problem(cp.Maximize(cp.sum(cp.entr(w)) + scores @ w), [cp.sum(w) == 1, *limits(w)])
    for x in X:
        expected.append(solved(problem))
        scores.value = np.log(expected[-1]) + step_size * x / (expected[-1] @ x)
    assert_close(online.ExponentiatedGradient(ce.PortfolioLog(), domain, step_size).run(X).iterates, expected)


@pytest.mark.parametrize("step_size", [0.01, 0.05, 30.0])
def test_exponentiated_gradient_to_rounding(step_size):
    X, _ = examples(ce.PortfolioLog(), 200, 7)
    run = online.ExponentiatedGradient(ce.PortfolioLog(), step_size=step_size).run(X)
    scores = step_size * np.cumsum(X / run.predictions[:, None], axis=0)[:-1]
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    assert_close(run.iterates[1:], weights / weights.sum(axis=1, keepdims=True), 1e-11)


@pytest.mark.parametrize("step_size", [1.0, 100.0, 1e4])
def test_exponentiated_gradient_keeps_to_its_limits_under_any_step(step_size):
    X, _ = examples(ce.PortfolioLog(), 200)
    W = online.ExponentiatedGradient(ce.PortfolioLog(), LIMITED, step_size).run(X).iterates
    assert W.min() >= 0 and W.max() <= 0.4 and W[:, :2].sum(axis=1).min() >= 0.55 - 1e-12
    assert_close(W.sum(axis=1), 1, 1e-12)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 9), st.sets(st.integers(0, 4), min_size=1), st.booleans())
def test_the_fast_path_agrees_with_the_domains_routine(seed, size, chosen, leader):
    random = np.random.default_rng(seed)
    inner = random.dirichlet(np.ones(size)) / 2
    A = random.normal(size=(3, size))
    parts = [
        ce.Box(inner - random.random(size), inner + random.random(size)),
        ce.L2Ball(0.6),
        ce.L1Ball(0.9),
        ce.Polyhedron(A[1:], A[1:] @ inner + 0.1),
        ce.Polyhedron(A[1:], A[1:] @ inner + 9, A[:1], A[:1] @ inner),
    ]
    domain = ce.Reals()
    for k in chosen:
        domain &= parts[k]
    X, y = examples(ce.Squared(), 60, size, seed)
    X *= 10 ** random.uniform(-1, 1, size)
    kind = online.FollowRegularizedLeader if leader else online.CovarianceNewtonStep
    run = kind(ce.Squared(), domain, 1.0, None if leader else 1.0).run(X, y)
    region = run.learner.region
    for t in range(1, len(X)):
        A, w = np.eye(size) + X[:t].T @ X[:t], run.iterates[t - 1]
        slope = A @ w - y[:t] @ X[:t] if leader else (w @ X[t - 1] - y[t - 1]) * X[t - 1]
        assert_close(run.iterates[t], region.minimize_quadratic(A, slope, w, region.start).point, 1e-10)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 5), st.sampled_from([0.25, 0.3, 0.4]), st.booleans())
def test_the_fast_path_follows_degenerate_corners(seed, per_sector, limit, floors):
    """Whole numbers of caps fill the budget or a sector, so more limits meet at a corner than it needs."""
    size = 4 * per_sector + 8
    sectors = ce.Groups({j: j % 4 for j in range(size)}, min=0.2 if floors else None, max=limit)
    X, _ = examples(ce.PortfolioLog(), 80, size, seed)
    run = online.PortfolioNewtonStep(ce.PortfolioLog(), ce.Simplex(cap=0.1) & sectors).run(X)
    region, G = run.learner.region, X / run.predictions[:, None]
    for t, w in enumerate(run.iterates):
        A = np.eye(size) + G[:t].T @ G[:t]
        slope = A @ w - G[:t].sum(axis=0) / 4
        assert_close(w, region.minimize_quadratic(A, slope, w, region.start).point, 1e-10)


@pytest.mark.parametrize("domain", [ce.L2Ball(5), ce.Simplex(cap=0.3)], ids=str)
def test_a_million_ill_conditioned_steps(domain):
    random, size = np.random.default_rng(0), 6
    mixing = np.logspace(0, -5, size)[:, None] * np.linalg.qr(random.normal(size=(size, size)))[0]
    truth, learner = (
        3 * random.normal(size=size),
        online.CovarianceNewtonStep(ce.Squared(), domain, 1.0, 1e-3),
    )
    matrix = 1e-3 * np.eye(size)
    for _ in range(10):
        X = random.normal(size=(100_000, size)) @ mixing
        run = learner.run(X, X @ truth + random.normal(size=len(X)))
        matrix += X.T @ X
    assert learner.steps == 10**6 and np.linalg.cond(matrix) > 1e8
    assert_close(learner.matrix, matrix, 1e-12 * matrix.max())
    if isinstance(domain, ce.L2Ball):
        assert np.linalg.norm(run.iterates, axis=1).max() == pytest.approx(5, rel=1e-13)
    else:
        assert run.iterates.min() >= 0 and run.iterates.max() <= 0.3
        assert_close(run.iterates.sum(axis=1), 1, 1e-13)
    for x in X[:20]:  # the state's inverse must still give the steps that a fresh factorisation gives
        w, matrix = learner.w, learner.matrix + np.outer(x, x)
        expected = learner.region.minimize_quadratic(matrix, (w @ x - 1) * x, w, learner.region.start).point
        allowed = 1e-6 * np.linalg.norm(expected - w) + 1e-13
        if isinstance(domain, ce.L2Ball):  # all directions are free, so the reference is no better than this
            allowed = np.finfo(float).eps * np.linalg.cond(matrix) * np.linalg.norm(w)
        assert np.linalg.norm(learner.update(x, 1.0) - expected) <= allowed


def test_algorithm_1_has_the_label_in_its_gradient():
    """Without it, as printed, this run ends at +0.999 with an excess risk of 0.99927."""
    run = online.CovarianceNewtonStep(ce.Logistic(), ce.L2Ball(1), 4, 1).run(
        np.ones((1000, 1)), -np.ones(1000)
    )
    assert run.average[0] == pytest.approx(-0.999)
    assert np.log1p(np.exp(run.average[0])) - np.log1p(np.exp(-1)) == pytest.approx(0.00027, abs=5e-6)


def test_a_custom_loss_plays_as_the_built_in_one():
    custom = ce.CustomLoss(
        lambda z, y: cp.exp(z) - cp.multiply(y, z), lambda z, y: np.exp(z) - y, lambda z, y: np.exp(z)
    )
    X, y = examples(ce.Poisson(), 60)
    for kind in (online.CovarianceNewtonStep, online.FollowRegularizedLeader, online.ProjectedGradient):
        runs = [kind(loss, ce.L2Ball(1)).run(X, y) for loss in (custom, ce.Poisson())]
        assert_close(runs[0].iterates, runs[1].iterates, 1e-12)
        assert_close(runs[0].losses, runs[1].losses, 1e-12)
