import math
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, chisquare

import cvx_expconcave as ce
from cvx_expconcave import studies
from cvx_expconcave.studies import Distribution


def rows(seed=0, count=40, width=3):
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, width))
    return X, np.where(X.sum(axis=1) + random.logistic(size=count) > 0, 1.0, -1.0), random.random(count)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, pd.DataFrame])
def test_risk_and_optimum_match_cvxpy(form):
    X, y, chances = rows()
    population = Distribution(ce.Logistic(), form(X), y, domain=ce.L1Ball(1), probabilities=chances)
    w = cp.Variable(3)
    risk = chances / chances.sum() @ cp.logistic(-cp.multiply(y, X @ w))
    least = cp.Problem(cp.Minimize(risk), [cp.norm1(w) <= 1]).solve("CLARABEL")
    np.testing.assert_allclose(population.optimum, w.value, atol=1e-4)
    assert population.optimal_risk == pytest.approx(least, abs=1e-7)
    w.value = np.array([0.3, -0.2, 0.1])
    assert population.risk(w.value) == pytest.approx(risk.value, rel=1e-12)
    assert population.excess(w.value) == pytest.approx(risk.value - least, abs=1e-7)


@pytest.mark.parametrize("family", [studies.squared, studies.logistic, studies.squared_hinge])
@given(d=st.integers(1, 12), signal=st.floats(0.05, 0.95), condition=st.floats(1, 1e4))
def test_a_linear_family_has_the_stated_optimum(family, d, signal, condition):
    population = family(d, signal=signal, condition=condition)
    np.testing.assert_allclose(population.optimum, signal / math.sqrt(d), atol=1e-7)
    np.testing.assert_allclose(np.linalg.norm(population.X, axis=1), 1)
    assert not population.fit.binding


def test_a_signal_above_the_radius_puts_the_optimum_on_the_boundary():
    assert np.linalg.norm(studies.logistic(4, radius=1, signal=3).optimum) == pytest.approx(1)


@given(d=st.integers(2, 30), floor=st.floats(0, 0.95))
def test_the_best_portfolio_is_kellys(d, floor):
    population = studies.portfolio(d, floor=floor)
    np.testing.assert_allclose(population.X @ population.optimum, d * population.probabilities, atol=1e-7)
    assert population.optimum.min() >= 0.49 / d
    assert population.y is None is population.sample(5, 0)[1]


@pytest.mark.parametrize(("d", "n"), [(1, 1), (1, 50), (3, 4), (4, 16), (5, 400)])
def test_not_even_the_bayes_rule_beats_the_hard_familys_floor(d, n):
    population = studies.hard_squared(d, n, radius=2)
    size = abs(population.optimum[0])
    assert population.excess(np.zeros(d)) == pytest.approx(size**2 / 2)
    bayes = 0.0
    for seen in range(n + 1):  # the draws on one axis; the posterior mean is the best estimate of its weight
        up, down = (binom.pmf(np.arange(seen + 1), seen, (1 + sign * size / 2) / 2) for sign in (1, -1))
        bayes += binom.pmf(seen, n, 1 / d) * size**2 * (up * down / (up + down)).sum()
    assert bayes >= 2**2 * min(d / n, 1 / d) / 20


def test_samples_follow_the_probabilities_in_random_order():
    chances = np.array([1, 2, 7, 0])
    population = Distribution(ce.Squared(), [[0], [1], [2], [3]], [0, 10, 20, 30], probabilities=chances)
    X, y = population.sample(20_000, np.random.default_rng(0))
    np.testing.assert_array_equal(10 * X[:, 0], y)
    pairs = np.bincount((3 * X[::2, 0] + X[1::2, 0]).astype(int))
    assert chisquare(pairs, 100 * np.outer(chances[:3], chances[:3]).ravel()).pvalue > 0.001


@pytest.mark.parametrize("chances", [np.array([0, 1, 2, 0, 7, 0]), np.ones(6)])
def test_a_sample_smaller_than_the_population_follows_them_too(chances):
    random = np.random.default_rng(0)
    population = Distribution(ce.Squared(), np.ones((6, 1)), np.arange(6), probabilities=chances)
    counts = sum(population.counts(5, random) for _ in range(1000))
    assert chisquare(counts[chances > 0], 5000 * chances[chances > 0] / chances.sum()).pvalue > 0.001


def test_a_sample_keeps_the_column_names_and_codes_the_classes():
    X, y, _ = rows()
    frame, labels = pd.DataFrame(X, columns=["a", "b", "c"]), np.where(y > 0, "yes", "no")
    population = Distribution(ce.Logistic(), frame, labels, domain=ce.Box({"b": 2}, 3))
    assert population.optimum[1] == 2
    np.testing.assert_array_equal(population.y, y)
    assert ce.ERM(population.loss, *population.sample(50, 1), domain=population.domain).solve().w[1] >= 2


def test_ruin_is_an_infinite_risk_only_if_it_can_happen():
    relatives = [[2.0, 0.0], [0.0, 2.0], [1.0, 1.0]]
    for chances, expected in ([1, 1, 1], math.inf), ([1, 0, 1], -math.log(2) / 2):
        market = Distribution(ce.PortfolioLog(), relatives, domain=ce.Simplex(), probabilities=chances)
        assert market.risk([1, 0]) == pytest.approx(expected)


def test_it_is_immutable_and_pickles():
    X, y, _ = rows()
    population = Distribution(ce.Squared(), X, y, domain=ce.Constraints(lambda w: [cp.norm(w, 3) <= 0.2]))
    before = population.risk(np.ones(3))
    X[:], population.X[:], population.y[:] = 0, 0, 0
    for copy in population, pickle.loads(pickle.dumps(population)):
        assert copy.risk(np.ones(3)) == before
        assert not copy.probabilities.flags.writeable and not copy.optimum.flags.writeable
        with pytest.raises(AttributeError):
            copy.optimal_risk = 0


def direct_theta(population, w):
    X, chances = population.X, population.probabilities
    slopes = population.loss.slope(X @ w, population.y)
    return scipy.linalg.eigvalsh(X.T * chances * slopes**2 @ X, X.T * chances @ X)[0]


@pytest.mark.parametrize("loss", [ce.Squared(), ce.Logistic(), ce.SquaredHinge()])
@pytest.mark.parametrize("seed", range(3))
def test_theta_against_a_grid_over_the_domain(loss, seed):
    X, y, chances = rows(seed, 16, 2)
    X[8:] = X[:8]  # some points have both labels
    population = Distribution(loss, X, y, domain=ce.Box(-1, 1), probabilities=chances)
    axis = np.linspace(-1, 1, 21)
    least = min(direct_theta(population, np.array([a, b])) for a in axis for b in axis)
    lower, upper, witness = population.theta_everywhere()
    assert population.theta() == pytest.approx(direct_theta(population, population.optimum))
    assert np.abs(witness).max() <= 1 and upper == pytest.approx(direct_theta(population, witness))
    assert lower <= min(least, upper) + 1e-12 and upper <= min(1.05 * least, population.theta())


def test_an_unbounded_domain_proves_no_theta():
    X, y, _ = rows()
    found = Distribution(ce.Logistic(), X, y).theta_everywhere()
    assert found.lower == 0 < found.upper


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: studies.squared(0), "d must be"),
        (lambda: studies.squared(10**6), "d must be"),
        (lambda: studies.squared(2, radius=0), "radius must be"),
        (lambda: studies.logistic(2, condition=0.5), "condition must be"),
        (lambda: studies.squared_hinge(2, signal=2), "signal must be"),
        (lambda: studies.portfolio(1), "d must be"),
        (lambda: studies.squared(2).risk([1, 2, 3]), "expected 2 finite weights"),
        (lambda: studies.squared(2).risk([1, math.nan]), "not finite"),
        (lambda: studies.squared(2).sample(0), "n must be"),
        (lambda: studies.squared(20).sample(10**9), "the limit is"),
        (
            lambda: Distribution(ce.Squared(), [[1], [2]], [1, 2], probabilities=[1, -1]),
            "probability is neg",
        ),
        (lambda: Distribution(ce.CustomLoss(lambda z, y: cp.abs(z - y)), [[1]], [1]).theta(), "derivative"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ce.DataError, match=cause):
        call()


def test_labelled_weights_are_matched_by_name():
    population = Distribution(ce.Squared(), pd.DataFrame({"a": [1.0, 0], "b": [0, 1.0]}), [1, 3])
    assert population.risk(pd.Series({"b": 3.0, "a": 0.0})) == population.risk(pd.Series([0, 3])) == 0.25
    with pytest.raises(ce.DataError, match="'b'"):
        population.risk(pd.Series({"a": 0.0, "c": 3.0}))
