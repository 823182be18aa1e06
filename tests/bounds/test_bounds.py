import math
import pickle

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

import cvx_expconcave as ce
from cvx_expconcave import bounds

scales = st.floats(0.01, 100)
sizes, dimensions = st.integers(2, 10**9), st.integers(1, 1000)
SMOOTH = {"alpha": 0.25, "beta": 1.0, "regularizer_range": 0.5}
LIPSCHITZ = {"alpha": 0.3, "lipschitz": 0.8, "radius": 1.5}
THETA = {"alpha": 0.3, "slope": 0.8, "row_norm": 1, "radius": 1.5, "theta": 0.1}
ONLINE = {"sigma": 0.2, "slope": 0.8, "row_norm": 1, "radius": 1.5, "theta": 0.1}
CASES = [
    (bounds.koren_levy_theorem1, SMOOTH | {"loss_range": 2.0}, None),
    (bounds.koren_levy_corollary2, {"radius": 2.0}, None),
    (bounds.sharp_expected, SMOOTH, None),
    (bounds.mahdavi_jin_theorem1, THETA, 0.95),
    (bounds.sharp_high_probability, LIPSCHITZ, 0.95),
    (bounds.sharp_online, ONLINE, 0.95),
]


def test_values_worked_by_hand():
    smooth = {"alpha": 2, "beta": 3, "regularizer_range": 7}
    assert bounds.koren_levy_theorem1(100, 4, loss_range=5, **smooth).value == pytest.approx(21.51)
    assert bounds.sharp_expected(99, 4, **smooth).value == pytest.approx(0.2509017)
    assert bounds.koren_levy_corollary2(100, 4, radius=3).value == pytest.approx(9 * 0.405)
    at_t_3 = {"alpha": 2, "lipschitz": 3, "radius": 1, "confidence": 1 - math.exp(-3)}
    found = bounds.sharp_high_probability(100, 4, regularizer_range=5, **at_t_3)
    assert found.value == pytest.approx((22 * (3 + 4 * math.log(100)) + 46) / 100)
    # γ = 4, ρ₀ = 128, m = 3, t = 5
    at_t_5 = {
        "alpha": 1,
        "slope": 1,
        "row_norm": 2,
        "radius": 0.5,
        "theta": 0.25,
        "confidence": 1 - 6 * math.exp(-5),
    }
    assert bounds.mahdavi_jin_theorem1(8, 2, **at_t_5).value == pytest.approx(4127 * (7 + math.log(64)) / 8)
    assert bounds.mahdavi_jin_theorem2(8, 2, **at_t_5).value == pytest.approx(32 * math.log(1.5) + 135)
    tuned = {"step_size": 8, "smoothing": 4, "confidence": 1 - 2 * math.exp(-3)}
    found = bounds.sharp_online(8, 2, sigma=1, slope=1, row_norm=1, radius=3, theta=0.5, **tuned)
    assert found.value == pytest.approx((2.25 + 8 * math.log(2) + 39) / 8)


@pytest.mark.parametrize(("bound", "constants", "confidence"), CASES)
def test_a_bound_says_in_what_sense_it_holds(bound, constants, confidence):
    found = bound(1000, 3, **constants)
    assert found.confidence == confidence
    assert ("in expectation" if confidence is None else "with probability 0.95") in repr(found)
    assert pickle.loads(pickle.dumps(found)) == found
    assert float(found) == found.value


@pytest.mark.parametrize(("bound", "constants", "_"), CASES)
@given(target=st.floats(1e-7, 0.5), d=st.integers(1, 50))
def test_sample_size_is_where_the_bound_crosses_the_target(bound, constants, _, target, d):
    n = bounds.sample_size(bound, target, d, **constants)
    assert bound(n, d, **constants).value <= target < bound(n - 1, d, **constants).value


def test_sample_size_refuses_a_bound_that_never_falls():
    with pytest.raises(ce.DataError, match="no sample is large enough"):
        bounds.sample_size(bounds.mahdavi_jin_theorem2, 0.1, 3, **THETA)


@given(sizes, dimensions, scales, scales, scales, scales)
def test_the_sharp_mean_implies_koren_and_levys(n, d, alpha, beta, reach, strength):
    constants = {"alpha": alpha, "beta": beta, "regularizer_range": reach, "strength": strength}
    published = bounds.koren_levy_theorem1(n, d, loss_range=0, **constants)
    assert bounds.sharp_expected(n, d, **constants).value < published.value


@given(sizes, dimensions, scales, scales, scales, st.floats(0.001, 1))
def test_the_sharp_quantile_implies_mahdavi_and_jins(n, d, alpha, lipschitz, radius, share):
    constants = {"alpha": alpha, "lipschitz": lipschitz, "radius": radius}
    published = bounds.mahdavi_jin_theorem1(
        n, d, alpha=alpha, slope=lipschitz, row_norm=1, radius=radius, theta=share * lipschitz**2
    )
    assert bounds.sharp_high_probability(n, d, **constants).value < published.value


@given(sizes, dimensions, scales)
def test_scaling_the_objective_scales_the_bounds(n, d, c):
    def values(c):
        shared = {"alpha": 0.3 / c, "regularizer_range": 2 * c}
        return np.array(
            [
                bounds.koren_levy_theorem1(n, d, beta=3 * c, loss_range=c, strength=c, **shared).value,
                bounds.sharp_expected(n, d, beta=3 * c, strength=c, **shared).value,
                bounds.sharp_high_probability(n, d, lipschitz=c, radius=2, **shared).value,
                bounds.slow_expected(n, d, lipschitz=c, regularizer_range=c, strength=5 * c).value,
            ]
        )

    np.testing.assert_allclose(values(c), c * values(1.0))


@pytest.mark.parametrize("n", [2, 10, 100, 10_000])
@pytest.mark.parametrize("chance", [0.5, 0.7, 0.99])
@pytest.mark.parametrize("strength", [0.1, 1.0, 30.0])
def test_against_the_exact_law_of_a_coin(n, chance, strength):
    """The squared loss with x = 1 and y = ±1 on [−1, 1]: α = 1/4, β = 1, G = 2."""
    heads = np.arange(n + 1)
    law, excess = binom.pmf(heads, n, chance), ((2 * heads - n) / (n + strength) - (2 * chance - 1)) ** 2 / 2
    ridge = {"regularizer_range": strength / 2}
    assert law @ excess <= bounds.sharp_expected(n, 1, alpha=0.25, beta=1, strength=strength, **ridge).value
    assert law @ excess <= bounds.slow_expected(n, 1, lipschitz=2, strength=strength, **ridge).value
    assert law @ excess <= bounds.leverage_expected(n, 1, kappa=4, **ridge).value
    level = bounds.sharp_high_probability(n, 1, alpha=0.25, lipschitz=2, radius=1, **ridge).value
    assert law[excess > level].sum() <= 0.05


@given(st.integers(0, 10**6))
def test_theta_is_a_generalised_eigenvalue_in_any_units(seed):
    random = np.random.default_rng(seed)
    X, slopes, chances = random.normal(size=(30, 4)), random.normal(size=30), random.random(30)
    pencil = X.T * chances * slopes**2 @ X, X.T * chances @ X
    expected = scipy.linalg.eigvalsh(*pencil)[0]
    awkward = np.c_[X * [1e-12, 1, 1e9, 1], X[:, 1] - X[:, 3], np.zeros(30)]
    assert bounds.theta_from_slopes(X, slopes, chances) == pytest.approx(expected)
    assert bounds.theta_from_slopes(awkward, slopes, chances) == pytest.approx(expected)


@pytest.mark.parametrize(("noise", "radius"), [(0.0, 1), (0.01, 1), (0.2, 3), (0.5, 2)])
def test_the_logistic_theta_is_valid_and_beats_lemma_1(noise, radius):
    z, chance = np.linspace(-radius, radius, 2001)[:, None], np.linspace(noise, 1 - noise, 51)
    least = (chance / (1 + np.exp(z)) ** 2 + (1 - chance) / (1 + np.exp(-z)) ** 2).min()
    assert bounds.theta_lemma1(noise, -0.5) < bounds.theta_logistic(noise, radius) <= least * (1 + 1e-12)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: bounds.sharp_expected(0, 3, **SMOOTH), "n must be"),
        (lambda: bounds.sharp_expected(10, 2.5, **SMOOTH), "d must be"),
        (lambda: bounds.sharp_expected("10", 2, **SMOOTH), "n must be"),
        (lambda: bounds.sharp_expected(10, 2, **SMOOTH | {"alpha": 0}), "alpha must be"),
        (lambda: bounds.sharp_expected(10, 2, **SMOOTH | {"beta": math.inf}), "beta must be"),
        (lambda: bounds.sharp_expected(10, 2, strength=0, **SMOOTH), "strength must be"),
        (lambda: bounds.sharp_high_probability(1, 2, **LIPSCHITZ), "at least 2"),
        (lambda: bounds.sharp_high_probability(9, 2, confidence=95, **LIPSCHITZ), "confidence must be"),
        (lambda: bounds.mahdavi_jin_theorem1(9, 2, **THETA | {"theta": 1}), "theta cannot be above"),
        (lambda: bounds.sharp_online(9, 2, step_size=4, **ONLINE), "needs step_size ≥"),
        (lambda: bounds.sample_size(bounds.sharp_expected, math.nan, 2, **SMOOTH), "target must be"),
        (lambda: bounds.sharp_online(9, 2, **ONLINE | {"theta": 99}), "theta cannot be above"),
        (lambda: bounds.theta_lemma1(0.1, math.nan), "slope_at_zero must be"),
        (lambda: bounds.theta_from_slopes([["a"]], [1]), "real numbers"),
        (lambda: bounds.theta_lemma1(0.7, -0.5), "noise must be"),
        (lambda: bounds.theta_from_slopes(np.eye(2), np.ones(3)), "one slope"),
        (lambda: bounds.theta_from_slopes(np.eye(2), [1, math.nan]), "finite"),
        (lambda: bounds.theta_from_slopes(np.zeros((2, 2)), np.ones(2)), "every row of X is 0"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ce.DataError, match=cause):
        call()


def test_the_bounds_with_theta_take_the_slope_and_not_the_gradients_norm():
    constants = ce.ERM(ce.Squared(), [[0.01]], [1], domain=ce.L2Ball(1)).constants()
    assert (constants.slope, constants.G) == pytest.approx((1.01, 0.0101))
    with pytest.raises(TypeError, match="lipschitz"):
        bounds.sharp_online(9, 1, sigma=1, lipschitz=constants.G, radius=1, theta=1e-5)
