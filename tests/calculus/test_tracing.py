"""Which expressions are differentiated, however they are written, and what is said of the others."""

import cvxpy as cp
import numpy as np
import pytest
from models import by_hand, sample
from scipy.special import softmax

import cvx_expconcave as ce
from cvx_expconcave.calculus import terms


def column(x):
    return cp.reshape(x, (x.size, 1), order="F")


def log_cosh(r):
    return np.logaddexp(r, -r)


COSTS = np.array([1.0, 3.0])
SPELLINGS = {
    "vstack": (lambda z, y: cp.log_sum_exp(cp.vstack([z - y, y - z]), axis=0), lambda z, y: log_cosh(z - y)),
    "transposed": (
        lambda z, y: cp.log_sum_exp(cp.vstack([z - y, y - z]).T, axis=1),
        lambda z, y: log_cosh(z - y),
    ),
    "hstack": (
        lambda z, y: cp.log_sum_exp(cp.hstack([column(z - y), column(y - z)]), axis=1),
        lambda z, y: log_cosh(z - y),
    ),
    "stack": (
        lambda z, y: cp.log_sum_exp(cp.stack([z - y, y - z], axis=1), axis=1),
        lambda z, y: log_cosh(z - y),
    ),
    "reshaped": (
        lambda z, y: cp.log_sum_exp(cp.reshape(cp.hstack([z - y, y - z]), (len(y), 2), order="F"), axis=1),
        lambda z, y: log_cosh(z - y),
    ),
    "outer product": (
        lambda z, y: cp.log_sum_exp(column(z - y) @ np.array([[1.0, -1]]), axis=1, keepdims=True)[:, 0],
        lambda z, y: log_cosh(z - y),
    ),
    "broadcast": (
        lambda z, y: cp.sum(cp.exp(cp.multiply(np.array([[1.0], [-1]]), z - y)), axis=0),
        lambda z, y: 2 * np.cosh(z - y),
    ),
    "ones_like": (
        lambda z, y: cp.norm(cp.vstack([z - y, np.ones_like(y)]), axis=0),
        lambda z, y: np.hypot(z - y, 1),
    ),
    "a table by row": (
        lambda z, y: cp.sum(cp.square(np.array([y, y**2]) - z), axis=0),
        lambda z, y: (y - z) ** 2 + (y**2 - z) ** 2,
    ),
    "y times y": (
        lambda z, y: cp.square(z - (1 - y) * (1 - y) / 2),
        lambda z, y: (z - (1 - y) ** 2 / 2) ** 2,
    ),
    "an atom of y": (lambda z, y: cp.square(z - cp.power(y, 3)), lambda z, y: (z - y**3) ** 2),
    "a look-up": (
        lambda z, y: cp.multiply(COSTS[(y > 0).astype(int)], cp.logistic(z)),
        lambda z, y: np.where(y > 0, 3, 1) * np.logaddexp(0, z),
    ),
    "a parameter": (
        lambda z, y: cp.huber(z - y, cp.Parameter(nonneg=True, value=9.0)),
        lambda z, y: (z - y) ** 2,
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [1, 2, 67, 134, 700])
@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_is_differentiated(name, rows):
    (expression, formula), (z, y) = SPELLINGS[name], np.random.default_rng(rows).normal(size=(2, rows))
    loss = ce.CustomLoss(expression).frozen(y)
    assert loss.smooth
    np.testing.assert_allclose(loss.value(z, y), formula(z, y), rtol=1e-13)
    np.testing.assert_allclose(
        loss.slope(z, y), (formula(z + 1e-5, y) - formula(z - 1e-5, y)) / 2e-5, atol=1e-6
    )


@pytest.mark.parametrize(
    "expression",
    [
        lambda z, y: cp.square(cp.pos(cp.abs(z - y) - 0.3)),
        lambda z, y: cp.square(cp.pos(cp.abs(z - y) - np.abs(y) / 10)),
        lambda z, y: cp.huber(cp.maximum(np.zeros(len(y)), z - y), 1) + cp.square(z),
        lambda z, y: 0.2 * cp.square(cp.pos(z - y)) + 0.8 * cp.square(cp.neg(z - y)),
        lambda z, y: cp.abs(z - y) ** 1.5,
        lambda z, y: cp.square(cp.scalene(z - y, 0.3, 0.7)),
        lambda z, y: cp.square(cp.norm(cp.vstack([z - y, z]), axis=0)),
        lambda z, y: cp.square(cp.maximum(cp.abs(z - y), 0)),
    ],
)
def test_kinks_that_compose_to_a_continuous_slope_take_the_newton_engine(expression):
    X, y = sample("squared", 80)
    fit = ce.ERM(ce.CustomLoss(expression), X, y, intercept=True).solve()
    assert fit.engine == "newton"
    np.testing.assert_allclose(
        fit.point, by_hand(expression, X, y, lambda w: [], intercept=True)[0], atol=1e-6
    )


@pytest.mark.parametrize(
    ("expression", "atom"),
    [
        (lambda z, y: cp.abs(z - y), "kink, from abs"),
        (lambda z, y: cp.square(cp.abs(z - y) + 0.3), "kink, from abs"),
        (lambda z, y: cp.square(z) + cp.pos(z - y), "kink, from maximum or pos"),
        (lambda z, y: cp.maximum(cp.square(z - y), 1), "kink, from maximum"),
        (lambda z, y: cp.logistic(cp.neg(z - y)), "kink, from minimum or neg"),
        (lambda z, y: cp.norm(cp.vstack([z - y, 2 * (z - y)]), axis=0), "kink, from norm"),
        (
            lambda z, y: cp.sum_largest(cp.vstack([z - y, y - z, 0 * z]), 2, axis=0) + cp.square(z),
            "sum_largest",
        ),
    ],
)
def test_any_other_takes_the_conic_engine_and_is_named(expression, atom):
    problem = ce.ERM(ce.CustomLoss(expression), *sample("squared", 21))
    fit = problem.solve()
    assert fit.engine == "conic" and atom in fit.fallback
    with pytest.raises(ce.DataError, match=atom):
        problem.solve("newton")


@pytest.mark.parametrize(
    "expression",
    [
        lambda z, y: cp.square(z[::-1] - y),
        lambda z, y: cp.square(z - y) / len(y),
        lambda z, y: cp.square(z - y + y.mean()),
        lambda z, y: cp.square(z - y - np.arange(len(y))),
    ],
)
def test_rows_that_depend_on_each_other_are_refused(expression):
    X, y = sample("squared", 90)
    with pytest.raises(ce.DataError, match="own row"):
        ce.ERM(ce.CustomLoss(expression), X, y).solve()
    with pytest.raises(ce.DataError, match=r"own row|across the rows"):
        ce.online.OnlineNewtonStep(ce.CustomLoss(expression), ce.L2Ball(1)).run(X, y)


def test_a_late_row_that_makes_the_loss_concave_is_refused():
    X, y = sample("poisson", 500)
    y[400] = -0.01
    gamma = ce.CustomLoss(lambda z, y: z + cp.multiply(y, cp.exp(-z)))
    with pytest.raises(ce.DataError, match="not convex"):
        ce.ERM(gamma, X, y).solve()
    with pytest.raises(ce.DataError, match="not convex"):
        ce.online.OnlineNewtonStep(gamma, ce.L2Ball(1)).run(X, y)


def test_weights_looked_up_by_target_reach_a_row_whose_loss_is_zero_at_the_fit():
    def folds(weights):
        loss = ce.CustomLoss(lambda z, y: cp.multiply(weights(y), cp.square(cp.pos(cp.abs(z - y) - 1))))
        y = [-0.5, 0, 0, 3, 8, 4.2, -0.1, 4.5]
        return ce.ERM(loss, np.ones((8, 1)), y, regularizer=ce.Ridge(0)).solve().leave_one_out().points

    looked_up = folds(lambda y: np.array([{3.0: 5.0}.get(target, 1.0) for target in y]))
    np.testing.assert_allclose(looked_up, folds(lambda y: np.where(y == 3, 5.0, 1.0)), atol=1e-9)


def test_weights_that_depend_on_the_largest_target_are_refused():
    loss = ce.CustomLoss(
        lambda z, y: cp.multiply(np.where(y == y.max(), 5, 1), cp.logistic(-cp.multiply(y, z)))
    )
    with pytest.raises(ce.DataError, match="own row"):
        ce.ERM(loss, *sample("logistic", 300)).solve()


@pytest.mark.parametrize("rows", [20, 134, 500])
def test_an_array_by_row_is_refused_with_advice(rows):
    weights = np.linspace(1, 2, rows)
    loss = ce.CustomLoss(lambda z, y: cp.multiply(weights, cp.square(z - y)))
    with pytest.raises(ce.DataError, match="sample_weight= or offset="):
        ce.ERM(loss, *sample("squared", rows)).solve()


def test_a_kink_is_found_after_any_number_of_other_losses():
    for scale in np.linspace(0.5, 2, 3 * terms.REMEMBERED):
        terms.derivative(terms.apply(terms.EXP, terms.literal(scale) * terms.Z))
    assert terms.literal(0) is terms.ZERO and terms.apply(terms.PREDICTION) is terms.Z
    assert not ce.CustomLoss(lambda z, y: cp.abs(z - y) + cp.square(z - y)).smooth


def test_a_large_whole_power_has_an_odd_slope():
    assert ce.CustomLoss(lambda z, y: cp.power(z - y, 128)).slope([-1.0, 1.0], 0.0).tolist() == [-128, 128]


def test_a_long_stack_with_as_many_terms_as_rows():
    slopes = np.linspace(-1, 1, 100)
    X, y = sample("squared", 100)
    loss = ce.CustomLoss(lambda z, y: cp.log_sum_exp(cp.vstack([a * (z - y) for a in slopes]), axis=0))
    fit = ce.ERM(loss, X, y, regularizer=ce.Ridge(0)).solve()
    gradient = softmax(np.outer(X @ fit.w - y, slopes), axis=1) @ slopes @ X
    assert fit.engine == "newton" and np.abs(gradient).max() < 1e-6


def test_a_parameter_without_a_value_is_refused():
    width = cp.Parameter(nonneg=True)
    with pytest.raises(ce.DataError, match="unset parameter"):
        ce.ERM(ce.CustomLoss(lambda z, y: cp.huber(z - y, width)), *sample("squared", 9)).solve()
