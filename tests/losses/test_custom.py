"""Custom losses and regularisers."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from models import DOMAINS, LOSSES, by_hand, opaque, sample

import cvx_expconcave as ce
from cvx_expconcave.losses.verification import verify_formulas

EXPRESSIONS = {
    "huber": lambda z, y: cp.huber(z - y, 0.7),
    "pinball": lambda z, y: cp.maximum(0.8 * (y - z), 0.2 * (z - y)),
    "hinge": lambda z, y: cp.pos(1 - cp.multiply(np.sign(y), z)),
    "exponential": lambda z, y: cp.exp(-cp.multiply(np.sign(y), z)),
    "cubic": lambda z, y: cp.power(cp.abs(z - y), 3),
}
HUBER = ce.CustomLoss(
    EXPRESSIONS["huber"], lambda z, y: 2 * np.clip(z - y, -0.7, 0.7), lambda z, y: 2.0 * (np.abs(z - y) < 0.7)
)
PENALTIES = {
    "elastic net": (lambda w: 6 * cp.norm1(w) + cp.sum_squares(w), 2),
    "lasso": (lambda w: 6 * cp.norm1(w), 0),
    "group": (lambda w: 5 * cp.norm(w[:2]) + 25 * cp.norm(w[2:]) + cp.sum_squares(w) / 2, 1),
    "smoothing": (lambda w: 9 * cp.sum_squares(cp.diff(w)) + cp.sum_squares(w - 1) / 2, 1),
}


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("domain", ["reals", "l1", "simplex", "second-order"])
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_a_loss_given_only_as_an_expression(name, domain, intercept):
    X, y = sample("squared", 41)
    fit = ce.ERM(
        ce.CustomLoss(EXPRESSIONS[name]), X, y, domain=DOMAINS[domain][0], intercept=intercept
    ).solve()
    point, objective, _ = by_hand(EXPRESSIONS[name], X, y, DOMAINS[domain][1], intercept=intercept)
    assert fit.engine == ("conic" if name in ("pinball", "hinge") else "newton")
    assert fit.objective == pytest.approx(objective, abs=1e-8)
    np.testing.assert_allclose(fit.w, point[:4], atol=5e-5)
    assert fit.error_bound < 1e-8 or (intercept and name == "hinge")  # its intercept may not be unique


@pytest.mark.parametrize("solver", ["CLARABEL", "ECOS", "SCS"])
@pytest.mark.parametrize("scale", [1.0, 1e-5, 1e5])
def test_the_conic_certificate_holds_against_the_newton_engine(solver, scale):
    pytest.importorskip(solver.lower())
    X, y = sample("logistic", 300)
    settings = {"domain": ce.L2Ball(0.5 / scale) & ce.NonNegative(), "regularizer": ce.Ridge(scale**2)}
    exact = ce.ERM(ce.Logistic(), X * scale, y, **settings).solve()
    fit = ce.ERM(opaque(LOSSES["logistic"][1]), X * scale, y, **settings).solve(solver=solver)
    assert np.linalg.norm(fit.w - exact.w) <= fit.error_bound + exact.error_bound <= 1e-7 / scale
    assert ((fit.w == 0) == (exact.w == 0)).all()
    assert fit.binding == pytest.approx(exact.binding, rel=1e-6)


def test_a_median_of_two_is_not_unique():
    loss = ce.CustomLoss(lambda z, y: cp.abs(z - y))
    fit = ce.ERM(loss, np.ones((2, 1)), [1, 3], regularizer=ce.Ridge(0)).solve()
    assert 1 <= fit.w[0] <= 3
    assert fit.error_bound == np.inf
    assert fit.objective == pytest.approx(1)


def test_derived_derivatives_take_the_fast_path_to_the_same_folds():
    X, y = sample("squared", 30)
    slow, fast = (
        ce.ERM(loss, X, y, domain=ce.L2Ball(1)).solve()
        for loss in (opaque(EXPRESSIONS["huber"]), ce.CustomLoss(EXPRESSIONS["huber"]))
    )
    assert (slow.engine, fast.engine) == ("conic", "newton")
    slow, fast = slow.leave_one_out(), fast.leave_one_out()
    assert (
        np.linalg.norm(slow.weights - fast.weights, axis=1) <= slow.error_bounds + fast.error_bounds
    ).all()
    np.testing.assert_allclose(slow.losses, fast.losses, atol=1e-7)


def test_huber_from_far_away_where_it_has_no_curvature():
    X, y = sample("squared", 200)
    fit = ce.ERM(HUBER, X, 50 * y + 1e3, regularizer=ce.Ridge(0), intercept=True).solve()
    point = by_hand(EXPRESSIONS["huber"], X, 50 * y + 1e3, lambda w: [], lambda w: 0, intercept=True)[0]
    np.testing.assert_allclose([*fit.w, fit.intercept], point, atol=1e-4)


@pytest.mark.parametrize("domain", ["reals", "ball and orthant", "exponential"])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("name", PENALTIES)
def test_custom_regularisers(name, loss, domain):
    X, y = sample(loss)
    regularizer = ce.Regularizer(*PENALTIES[name])
    fit = ce.ERM(LOSSES[loss][0], X, y, domain=DOMAINS[domain][0], regularizer=regularizer).solve()
    w, objective, _ = by_hand(LOSSES[loss][1], X, y, DOMAINS[domain][1], PENALTIES[name][0])
    assert fit.engine == "newton"
    assert fit.objective == pytest.approx(objective, abs=1e-9)
    np.testing.assert_allclose(fit.w, w, atol=2e-5)
    assert ((fit.w == 0) == (np.abs(w) < 1e-8)).all()
    folds = fit.leave_one_out()
    for row in np.argsort(folds.stability)[[0, 30, -1]]:
        rest = np.delete(X, row, axis=0), np.delete(y, row)
        refit = by_hand(LOSSES[loss][1], *rest, DOMAINS[domain][1], PENALTIES[name][0])[0]
        np.testing.assert_allclose(folds.weights[row], refit, atol=2e-5)


def test_results_with_lambdas_pickle():
    regularizer = ce.Regularizer(*PENALTIES["elastic net"])
    fit = ce.ERM(
        HUBER, *sample("squared"), domain=DOMAINS["second-order"][0], regularizer=regularizer
    ).solve()
    copy = pickle.loads(pickle.dumps(fit))
    np.testing.assert_array_equal(copy.leave_one_out([2]).weights, fit.leave_one_out([2]).weights)


@pytest.mark.parametrize(
    ("formulas", "name"),
    [
        ((lambda z, y: z - y, lambda z, y: 1 + 0 * z), "derivative"),
        ((lambda z, y: 2 * (z - y), lambda z, y: 3 + 0 * z), "second_derivative"),
        ((lambda z, y: 2 * (z - y), lambda z, y: 2 + 0 * z, lambda z, y: (z - y) ** 2 + 1), "value"),
    ],
)
def test_a_wrong_formula_is_caught(formulas, name):
    with pytest.raises(ce.DataError, match=f"loss's {name} does not match"):
        ce.ERM(ce.CustomLoss(lambda z, y: cp.square(z - y), *formulas), *sample("squared")).solve()


def test_an_overstated_modulus_is_caught():
    regularizer = ce.Regularizer(lambda w: cp.sum_squares(w[:3]), modulus=2)
    with pytest.raises(ce.DataError, match="modulus is overstated"):
        ce.ERM(ce.Squared(), *sample("squared"), regularizer=regularizer).solve()


@pytest.mark.parametrize(
    ("domain", "scales"), [(ce.L1Ball(1), 1e-7), (ce.L2Ball(1e-8), np.array([1e-4, 1e-2, 1e3, 1e6]))], ids=str
)
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("rows", [40, 60])
def test_a_domain_far_smaller_than_the_data_suggests(rows, loss, domain, scales):
    X, y = sample(loss, rows)
    exact, fit = (
        ce.ERM(form, X * scales, y, domain=domain, regularizer=ce.Ridge(1e-3)).solve()
        for form in (LOSSES[loss][0], opaque(LOSSES[loss][1]))
    )
    assert np.linalg.norm(fit.w - exact.w) <= min(
        fit.error_bound + exact.error_bound, 1e-6 * np.linalg.norm(exact.w)
    )


@pytest.mark.parametrize(("seed", "row"), [(88, 43), (108, 3)])
def test_a_fold_that_steps_across_a_narrow_quadratic_zone(seed, row):
    narrow = ce.CustomLoss(
        lambda z, y: cp.huber(z - y, 0.003) / 2,
        lambda z, y: np.clip(z - y, -0.003, 0.003),
        lambda z, y: 1.0 * (np.abs(z - y) <= 0.003),
    )
    random = np.random.default_rng(seed)
    X = random.normal(size=(60, 2))
    problem = ce.ERM(narrow, X, X @ [1, -1] + random.normal(size=60), regularizer=ce.Ridge(0.1))
    folds, refit = problem.solve().leave_one_out(), problem.without(row).solve()
    assert np.linalg.norm(folds.weights[row] - refit.w) <= folds.error_bounds[row] + refit.error_bound


def test_correct_derivatives_pass_where_the_targets_dwarf_the_losss_width():
    random = np.random.default_rng(0)
    z, y = 1e6 + 5 * random.normal(size=(2, 200))
    formulas = {
        "expression": lambda z, y: cp.norm(cp.vstack([z - y, np.ones(len(y))]), axis=0),
        "derivative": lambda z, y: (z - y) / np.hypot(z - y, 1),
    }
    verify_formulas(ce.CustomLoss(**formulas, second_derivative=lambda z, y: np.hypot(z - y, 1) ** -3), z, y)
    halved = ce.CustomLoss(**formulas, second_derivative=lambda z, y: np.hypot(z - y, 1) ** -3 / 2)
    with pytest.raises(ce.DataError, match="second_derivative"):
        verify_formulas(halved, z, y)
