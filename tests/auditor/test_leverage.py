"""The leverage bound, against closed forms and plain cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import DOMAINS, LOSSES, sample
from sklearn.datasets import load_breast_cancer, load_diabetes

import cvx_expconcave as ce

BOTH = ["leverage_row", "leverage_stability"]


def test_it_is_exact_for_least_squares_on_raw_columns_with_no_ridge():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    report = ce.audit(ce.ERM(ce.Squared(), X, y, regularizer=ce.Ridge(0), intercept=True).solve())
    basis = np.linalg.qr(np.column_stack([X, np.ones(len(y))]))[0]
    residuals, hat = y - basis @ (basis.T @ y), np.square(basis).sum(axis=1)
    rises = (np.square(residuals / (1 - hat)) - np.square(residuals)) / 2
    np.testing.assert_allclose(report["leverage_row"].by_row.rhs, rises, rtol=1e-6)
    assert report.best_bound.name == "leverage_stability" and report["leverage_row"].verdict == "holds"
    assert (report.stability, report.best_bound.rhs) == pytest.approx((rises.mean(), rises.mean()))


def test_it_is_near_the_truth_where_the_papers_bounds_do_not_apply():
    report = ce.audit(ce.ERM(ce.Logistic(), *load_breast_cancer(return_X_y=True), intercept=True).solve())
    assert report["theorem3"].verdict == "not applicable" and 0.5 < report.best_bound.tightness < 1


@pytest.mark.parametrize("domain", DOMAINS)
def test_on_a_face_it_is_the_rise_over_the_value_of_its_quadratic_program(domain):
    X, y = sample("squared", 25)
    fit = ce.ERM(ce.Squared(), X, y, domain=DOMAINS[domain][0]).solve()
    found, residuals = ce.audit(fit, checks=BOTH)["leverage_row"].by_row.rhs, X @ fit.w - y
    for row in 0, 7, 19:
        move, others = cp.Variable(X.shape[1]), np.delete(X, row, axis=0)
        pull = 2 * residuals[row] * X[row] - (residuals @ X + fit.w)
        goal = cp.Maximize(pull @ move - cp.sum_squares(others @ move) - cp.sum_squares(move))
        rise = cp.Problem(goal, DOMAINS[domain][1](fit.w + move)).solve("CLARABEL")
        assert found[row] == pytest.approx(rise + (rise / residuals[row]) ** 2 / 2, rel=1e-4, abs=1e-7)


@given(st.sampled_from(list(LOSSES)), st.sampled_from(["auto", "domain"]), st.integers(8, 60))
def test_it_is_never_violated(name, constants, rows):
    X, y = sample(name, rows)
    fit = ce.ERM(LOSSES[name][0], X, y, domain=ce.Simplex()).solve()
    assert {check.verdict for check in ce.audit(fit, constants, checks=BOTH).checks} == {"holds"}


def test_it_does_not_depend_on_the_units_of_the_columns():
    X, y = sample("logistic", 200)
    first, second = (
        ce.audit(
            ce.ERM(ce.Logistic(), X * units, y, regularizer=ce.Ridge(0), intercept=True).solve()
        ).best_bound
        for units in (1, [0.1, 1, 5, 30])
    )
    assert first.rhs == pytest.approx(second.rhs, rel=1e-3)


@pytest.mark.parametrize(
    "arguments",
    [
        {"loss": ce.Huber(1)},
        {"loss": ce.CustomLoss(lambda z, y: cp.abs(z - y))},
        {"loss": ce.Squared(), "regularizer": ce.Regularizer(lambda w: 8 * cp.norm1(w), 0)},
        {"loss": ce.Squared(), "offset": np.linspace(-1, 1, 30), "sample_weight": np.arange(30) % 3},
    ],
)
def test_it_needs_no_exp_concavity_smoothness_or_ridge(arguments):
    X, y = sample("squared", 30)
    report = ce.audit(ce.ERM(X=X, y=y, **arguments).solve(), checks=BOTH)
    assert report.ok and report.stability < report.best_bound.rhs * (1 + 1e-9) < np.inf


def test_half_of_it_is_caught():
    half = ce.Inequality("half", lambda f: (f.stability, f.leverage_bound / 2))
    assert not ce.audit(ce.ERM(ce.Logistic(), *sample("logistic", 100)).solve(), checks=half).ok


def test_a_flat_direction_gives_no_bound():
    absolute = ce.CustomLoss(lambda z, y: cp.abs(z - y))
    report = ce.audit(ce.ERM(absolute, *sample("squared", 21), intercept=True).solve())
    assert "flat" in report["leverage_stability"].note and report.best_bound is None and report.stability > 0
