"""The statements about excess risk that are false as published, and true as corrected.

Unless a test says otherwise, the loss is logistic, R = 1 and ‖x‖ ≤ 1.
"""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

import cvx_expconcave as ce
from cvx_expconcave import bounds
from cvx_expconcave.studies import Distribution

ALPHA, G = math.exp(-1), 1 / (1 + math.exp(-1))
SIGMA = min(ALPHA, 1 / (4 * G)) / 2


def margin_loss(z):
    return np.logaddexp(0, -z)


def test_the_squared_loss_has_alpha_one_over_4b2():
    def bend(alpha):
        low, middle, high = np.exp(-alpha * ce.Squared().value(np.array([0, 0.5, 1]), -1.0))
        return middle - (low + high) / 2

    assert bend(4) == pytest.approx(0.01111 - 0.06784, abs=1e-5)
    assert bend(1 / 4) > 0
    assert ce.Squared().constants(-1, 1, -1).alpha == 1 / 4


def test_koren_and_levy_need_beta_of_at_least_one():
    X, y = np.full((1000, 1), 0.1), np.resize([1.0, -1.0], 1000)
    measured = ce.ERM(ce.Squared(), X, y, domain=ce.Box(-0.01, 0.01)).solve().leave_one_out().stability.mean()
    alpha, beta, reach = 1.001**-2, 0.01, 0.002
    assert measured == pytest.approx(9.1033e-4, rel=1e-4)
    assert measured > (24 * beta / alpha + 100 * reach) / 1000
    constants = {"alpha": alpha, "beta": beta, "regularizer_range": 0}
    assert measured < bounds.sharp_expected(999, 1, **constants).value
    assert measured < bounds.koren_levy_theorem1(1000, 1, loss_range=reach, **constants).value


def test_regression_is_not_a_loss_of_the_margin():
    assert (1 - 0.5 * 0.5) ** 2 == 0.5625 > ce.Squared().value(0.5, 0.5)
    # Eq. (4) at x = 1, y = 0, w* = 0 and w = 1, where ρ = 1/2.
    excess = margin_loss(0 * 1.0) - margin_loss(0 * 0.0)
    printed, corrected = (bounds.theta_from_slopes([[1.0]], [slope]) for slope in (-0.5, -0.5 * 0))
    assert excess < 2 * SIGMA * printed / 4 == pytest.approx(0.02137, abs=1e-5)
    assert excess >= 2 * SIGMA * corrected / 4


def test_lemma_1_needs_no_positive_slope():
    slope = float(ce.Logistic().slope(0.0, 1.0))
    noisy = Distribution(ce.Logistic(), [[1], [1]], [1, -1], domain=ce.L2Ball(1), probabilities=[0.8, 0.2])
    assert slope < 0 < bounds.theta_lemma1(0.2, slope) <= noisy.theta_everywhere().lower


def test_lemma_2_needs_the_square_inside_the_expectation():
    n, t, chance, move = 10**4, 3, 0.1, 2.0

    def failure(level):
        return binom.sf(level * n / move**2, n, chance)

    def lemma2(rho):
        return 10 * (rho**2 + (t + 1 + math.log(n)) / n)

    printed, corrected = chance * move / 2, math.sqrt(chance * move**2) / 2
    assert lemma2(printed) == pytest.approx(0.1132, abs=1e-4)
    assert failure(lemma2(printed)) > 0.999
    assert failure(lemma2(corrected)) < math.exp(-t)
    assert failure(4 * ((math.e - 1) * corrected**2 + t / n)) < math.exp(-t)


def test_the_concentration_inequality_needs_a_square_root():
    # With x = 1 and fair labels, w* = 0 and the supremum is half the size of the labels' mean.
    n, t = 10**6, 12
    gains = margin_loss(np.array([1.0, -1.0])) - margin_loss(0.0)
    variance, largest, mean = np.mean(gains**2), gains.max(), binom.pmf(n // 2, n, 0.5) / 2

    def failure(level):
        return 2 * binom.sf(math.ceil(n / 2 + n * level) - 1, n, 0.5)

    printed = 2 * mean + variance * math.sqrt(2 * t / n) + (largest + 3) * t / (3 * n)
    assert printed == pytest.approx(0.0021078, abs=1e-7)
    assert math.exp(-t) < failure(printed) == pytest.approx(2.50e-5, rel=0.01)
    assert failure(2 * mean + math.sqrt(2 * variance * t / n) + 4 * largest * t / (3 * n)) < math.exp(-t)


def test_the_rademacher_step_lacks_a_root_of_d():
    # With fair labels on d axes, ρ = 1/(2√d) is the whole ball, and the supremum is ‖mean of yx‖/2.
    d, n, t, rho = 400, 10**8, 3, 0.025
    counts = np.random.default_rng(0).multinomial(n, np.full(2 * d, 0.5 / d), size=100)
    measured = np.linalg.norm(counts[:, :d] - counts[:, d:], axis=1).mean() / (2 * n)
    printed = 13 * G * (math.sqrt(t + 1 + d * math.log(n)) / n + rho / math.sqrt(n))
    assert printed == pytest.approx(3.19e-5, rel=0.01)
    assert printed < measured == pytest.approx(5e-5, rel=0.02)
    assert measured < 8 * G * rho * math.sqrt(d / n)


def test_theorem_2_is_vacuous_as_printed_and_false_once_divided_by_n():
    d, n, t, theta = 1000, 10**4, 5, (1 + math.e) ** -2
    constants = {"slope": G, "radius": 1, "theta": theta}
    step, smoothing = bounds.theorem2_tuning(d, sigma=SIGMA, **constants)
    assert (step, smoothing) == pytest.approx((242.576, 7_862_134), rel=1e-5)
    w, total = 0.0, 0.0  # x is always the first axis and y = 1, so Algorithm 1 moves one weight
    for i in range(1, n + 1):
        w, total = min(w + step / (smoothing + i) / (1 + math.exp(w)), 1), total + w
    excess = margin_loss(total / n) - margin_loss(1.0)
    assert excess == pytest.approx(0.34302, abs=1e-5)

    confidence = 1 - 28 * math.exp(-t)
    printed = bounds.mahdavi_jin_theorem2(
        n, d, alpha=ALPHA, row_norm=1, confidence=confidence, **constants
    ).value
    last_term = 3 * G * (2 * G / (ALPHA * theta) + 1) * t
    assert printed > last_term > 2 * G
    assert excess > printed - last_term + last_term / n == pytest.approx(0.06476, abs=1e-5)
    assert (
        excess < bounds.sharp_online(n, d, sigma=SIGMA, row_norm=1, confidence=confidence, **constants).value
    )


@pytest.mark.parametrize("family", ["squared", "logistic", "squared_hinge", "portfolio"])
@given(seed=st.integers(0, 10**6))
def test_the_variance_condition_behind_the_sharp_quantile(family, seed):
    population = ce.studies.FAMILIES[family](3)
    w = population.fit.problem.region.project(3 * np.random.default_rng(seed).normal(size=3)).point
    X, y, chances = population.support.X, population.support.y, population.probabilities
    ends = np.sort([X @ w, X @ population.optimum], axis=0)
    alpha = population.loss.constants(*ends, y).alpha.min()
    gain = population.loss.value(X @ w, y) - population.loss.value(X @ population.optimum, y)
    assert chances @ np.exp(-alpha * gain) <= 1 + 1e-9
    assert chances @ gain**2 <= (2 / alpha + gain.max()) * (chances @ gain) + 1e-9
