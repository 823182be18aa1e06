"""Which expressions are differentiated, however they are written, and what is said of the others."""

import cvxpy as cp
import numpy as np
import pytest
from models import by_hand, sample

import cvx_expconcave as ce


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
