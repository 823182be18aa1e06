import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mapie.regression import CrossConformalRegressor
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut

import cvx_expconcave as ce
from cvx_expconcave.estimators import ConstrainedRidge
from cvx_expconcave.inference import jackknife_plus


def sample(seed, rows):
    random = np.random.default_rng(seed)
    X = random.standard_t(3, size=(rows, 3)) * [1, 100, 0.01]
    return X, X @ [1, -0.01, 50] + random.standard_t(3, size=rows)


@pytest.mark.parametrize("rows", [70, 99])
def test_intervals_match_mapie(rows):
    X, y = load_diabetes(return_X_y=True)
    levels = [0.5, 0.8, 0.9, 0.95]
    peer = CrossConformalRegressor(Ridge(0.1), confidence_level=levels, method="plus", cv=LeaveOneOut())
    expected = peer.fit_conformalize(X[:rows], y[:rows]).predict_interval(X[rows:])[1]
    model = ConstrainedRidge(strength=0.1).fit(X[:rows], y[:rows])
    for k, level in enumerate(levels):
        np.testing.assert_allclose(model.predict_interval(X[rows:], level), expected[:, :, k].T, atol=1e-8)


@given(st.integers(0, 999), st.integers(1, 99), st.sampled_from([3, 2500]), st.booleans(), st.booleans())
def test_intervals_match_their_definition(seed, percent, count, intercept, is_sparse):
    (X, y), (new, _) = sample(seed, 199), sample(seed + 1, count)
    model = ConstrainedRidge(ce.NonNegative(), fit_intercept=intercept).fit(X, y)
    folds = model.leave_one_out()
    predictions, residuals = new @ folds.weights.T + folds.intercepts, np.abs(y - folds.predictions)
    lower, upper = model.predict_interval(sparse.csr_array(new) if is_sparse else new, percent / 100)
    np.testing.assert_allclose(lower, np.sort(predictions - residuals)[:, 199 - 2 * percent], atol=1e-9)
    np.testing.assert_allclose(upper, np.sort(predictions + residuals)[:, 2 * percent - 1], atol=1e-9)


def test_coverage_is_near_the_level():
    X, y = sample(0, 5000)
    lower, upper = ConstrainedRidge(ce.L2Ball(1)).fit(X[:1000], y[:1000]).predict_interval(X[1000:], 0.8)
    assert np.mean((lower <= y[1000:]) & (y[1000:] <= upper)) == pytest.approx(0.8, abs=0.04)


def test_too_few_rows_give_the_whole_line():
    X, y = sample(0, 9)
    assert np.isfinite(ConstrainedRidge().fit(X, y).predict_interval(X)).all()
    lower, upper = ConstrainedRidge().fit(X[:8], y[:8]).predict_interval(X)
    assert (lower == -np.inf).all() and (upper == np.inf).all()


def test_rows_of_weight_zero_do_not_count():
    X, y = sample(0, 60)
    weighted = ConstrainedRidge().fit(X, y, sample_weight=np.arange(60) < 40)
    dropped = ConstrainedRidge().fit(X[:40], y[:40])
    np.testing.assert_allclose(weighted.predict_interval(X), dropped.predict_interval(X))


def test_memory_is_bounded_even_when_no_fold_can_be_screened_out():
    X, _ = sample(0, 4000)
    model = ConstrainedRidge(ce.Box(0, 0), fit_intercept=False).fit(X, np.ones(4000))
    tracemalloc.start()
    lower, upper = model.predict_interval(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000**2 / 10 and (lower == -1).all() and (upper == 1).all()


def test_a_new_fit_forgets_the_old_folds():
    X, y = sample(0, 30)
    model = ConstrainedRidge()
    before = model.fit(X, y).predict_interval(X)
    np.testing.assert_allclose(model.fit(X, y + 5).predict_interval(X), np.add(before, 5))


@pytest.mark.parametrize("level", [0, 1, 90, -0.1, np.nan, "0.9", None])
def test_bad_levels(level):
    X, y = sample(0, 30)
    with pytest.raises(ce.DataError, match="level"):
        ConstrainedRidge().fit(X, y).predict_interval(X, level)


def test_intervals_need_a_regression_and_every_fold():
    X, y = sample(0, 30)
    with pytest.raises(ce.DataError, match="numbers as targets"):
        jackknife_plus(ce.ERM(ce.Logistic(), X, y > 0).solve(), X)
    fit = ce.ERM(ce.Squared(), X, y).solve()
    with pytest.raises(ce.DataError, match="every row"):
        jackknife_plus(fit, X, folds=fit.leave_one_out([0, 1]))
    with pytest.raises(ce.DataError, match="another fit"):
        jackknife_plus(fit, X, folds=ce.ERM(ce.Squared(), X, 10 * y).solve().leave_one_out())
    with pytest.raises(ce.DataError, match="expected a Fit"):
        jackknife_plus(ConstrainedRidge().fit(X, y), X)


def counts():
    random = np.random.default_rng(0)
    x = random.uniform(size=(19, 1))
    return x, random.poisson(1 + 8 * x[:, 0]) * (np.arange(19) > 0)


GAMMA = ce.CustomLoss(
    lambda z, y: z + cp.multiply(y, cp.exp(-z)), lambda z, y: 1 - y * np.exp(-z), lambda z, y: y * np.exp(-z)
)


@pytest.mark.parametrize(
    ("loss", "targets"),
    [
        pytest.param(GAMMA, lambda y: 400 + 100 * y, id="gamma"),
        pytest.param(GAMMA, lambda y: 1e-3 + 1e-4 * y, id="gamma, small"),
        pytest.param(ce.CustomLoss(lambda z, y: cp.square(z - np.log1p(y))), lambda y: y, id="transformed"),
        pytest.param(ce.CustomLoss(lambda z, y: cp.square(z - y - 5)), lambda y: 1e4 + y, id="offset"),
        pytest.param(ce.CustomLoss(lambda z, y: cp.square(z - 1)), lambda y: None, id="no target"),
        pytest.param(
            ce.CustomLoss(lambda z, y: cp.pos(1 - cp.multiply(y, z))), lambda y: 2 * (y > 4) - 1, id="hinge"
        ),
    ],
)
def test_predictions_on_another_scale_get_no_interval(loss, targets):
    x, y = counts()
    fit = ce.ERM(loss, x, targets(y), intercept=True).solve()
    with pytest.raises(ce.DataError, match="not least at z = y"):
        jackknife_plus(fit, x)


@pytest.mark.parametrize(
    "expression",
    [
        pytest.param(lambda z, y: cp.huber(z - y), id="Huber"),
        pytest.param(lambda z, y: cp.abs(z - y), id="absolute"),
        pytest.param(lambda z, y: cp.maximum(0.9 * (y - z), 0.1 * (z - y)), id="pinball"),
        pytest.param(lambda z, y: cp.square(cp.pos(cp.abs(z - y) - 1)), id="insensitive"),
        pytest.param(lambda z, y: cp.square(z) / 2 - cp.multiply(y, z), id="not 0 at the target"),
        pytest.param(lambda z, y: z - cp.multiply(y, cp.log(z)), id="Poisson without a link"),
    ],
)
def test_a_custom_loss_on_the_target_s_scale_gets_its_interval(expression):
    x, y = counts()
    problem = ce.ERM(ce.CustomLoss(expression), np.column_stack([x, np.ones(19)]), y)
    folds = (fit := problem.solve()).leave_one_out()
    predictions, residuals = folds.weights @ [0.5, 1], np.abs(y - folds.predictions)
    lower, upper = jackknife_plus(fit, [[0.5, 1]], 0.8, folds)
    assert lower[0] == pytest.approx(np.sort(predictions - residuals)[3])
    assert upper[0] == pytest.approx(np.sort(predictions + residuals)[15])
