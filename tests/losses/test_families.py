"""The GLM families against statsmodels, with offsets and weights, and their means and intervals."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize
from scipy.special import expit, huber

import cvx_expconcave as ce
from cvx_expconcave.inference import jackknife_plus

LOG = sm.families.links.Log()
FAMILIES = {
    "gamma": (ce.Gamma(), sm.families.Gamma(LOG), lambda random, z: random.gamma(2, np.exp(z) / 2)),
    "tweedie": (
        ce.Tweedie(1.6),
        sm.families.Tweedie(LOG, 1.6),
        lambda random, z: random.gamma(2 * random.poisson(np.exp(z)), 0.5),
    ),
    "poisson": (ce.Poisson(), sm.families.Poisson(), lambda random, z: random.poisson(np.exp(z))),
    "binomial": (ce.Binomial(), sm.families.Binomial(), lambda random, z: random.binomial(7, expit(z)) / 7),
    "logistic": (ce.Logistic(), sm.families.Binomial(), lambda random, z: random.binomial(1, expit(z))),
    "squared": (ce.Squared(), sm.families.Gaussian(), lambda random, z: random.normal(z)),
}
REGRESSIONS = [name for name in FAMILIES if name != "logistic"]


def draw(name, rows, seed=0, level=0.3):
    random = np.random.default_rng(seed)
    X, offset = random.normal(size=(rows, 3)) * [1, 10, 0.1], np.log(random.uniform(0.2, 3, rows))
    y = FAMILIES[name][2](random, X @ [0.5, -0.03, 2] + level + offset)
    return X, y, offset, random.uniform(0.5, 4, rows)


def theirs(name, X, y, offset, weight):
    model = sm.GLM(y, sm.add_constant(X, prepend=False), FAMILIES[name][1], offset=offset, var_weights=weight)
    return model.fit(tol=1e-13, tol_criterion="params", maxiter=300)


def ours(name, X, y, offset, weight):
    options = {"offset": offset, "sample_weight": weight, "intercept": True, "regularizer": ce.Ridge(0)}
    return ce.ERM(FAMILIES[name][0], X, y, **options).solve()


@pytest.mark.parametrize("rows", [60, 3_000])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_fit_its_means_and_its_folds_agree_with_statsmodels(name, rows):
    data = X, _, offset, _ = draw(name, rows)
    fit, reference = ours(name, *data), theirs(name, *data)
    np.testing.assert_allclose(fit.point, reference.params, rtol=1e-7)
    np.testing.assert_allclose(fit.predict_mean(X, offset), reference.fittedvalues, rtol=1e-7, atol=1e-9)
    folds = fit.leave_one_out()
    for row in 0, np.argmax(folds.shifts):
        refit = theirs(name, *(np.delete(part, row, axis=0) for part in data)).params
        assert np.linalg.norm(folds.points[row] - refit) <= folds.error_bounds[row] + 1e-11
        assert folds.predictions[row] == pytest.approx(X[row] @ refit[:3] + refit[3] + offset[row], abs=1e-5)
    assert ce.audit(fit).ok


@pytest.mark.parametrize("scale", [1e-12, 1e9])
@pytest.mark.parametrize("name", ["gamma", "tweedie"])
def test_the_targets_units_move_only_the_intercept(name, scale):
    X, y, offset, weight = draw(name, 200)
    plain, scaled = ours(name, X, y, offset, weight), ours(name, X, scale * y, offset, weight)
    np.testing.assert_allclose(scaled.point, plain.point + np.log(scale) * np.eye(4)[3], atol=1e-6)


def test_huber_agrees_with_statsmodels_and_with_scipy():
    X, y, offset, weight = draw("squared", 300)
    y[::10] += 30
    design, counts = sm.add_constant(X, prepend=False), np.ceil(weight).astype(int)
    options = {"offset": offset, "sample_weight": counts, "intercept": True, "regularizer": ce.Ridge(0)}
    fit = ce.ERM(ce.Huber(1.2), X, y, **options).solve()
    model = sm.RLM(
        np.repeat(y - offset, counts), np.repeat(design, counts, axis=0), sm.robust.norms.HuberT(1.2)
    )
    fixed = model.fit(scale_est=lambda *_: 1.0, conv="coefs", tol=1e-14, maxiter=500)
    np.testing.assert_allclose(fit.point, fixed.params, rtol=1e-7)
    least = minimize(lambda v: counts @ huber(1.2, design @ v + offset - y), np.zeros(4)).fun
    assert fit.objective * 300 == pytest.approx(least, rel=1e-9)


@pytest.mark.parametrize("ridge", [0, 1])
@pytest.mark.parametrize("delta", [1e-2, 1e-4, 1e-6])
def test_a_narrow_huber_loss_stays_on_the_newton_engine(delta, ridge):
    """Its minimiser has the rows' sides right, so the linear system on those sides gives it again."""
    X, y, *_ = draw("squared", 1_000)
    fit = ce.ERM(ce.Huber(delta), X, y, intercept=True, regularizer=ce.Ridge(ridge * delta)).solve("newton")
    design, residuals = sm.add_constant(X, prepend=False), fit.predict(X) - y
    inner = np.abs(residuals) < delta
    hessian = design[inner].T @ design[inner] + np.diag([ridge * delta] * 3 + [0])
    exact = np.linalg.solve(hessian, np.where(inner, y, -delta * np.sign(residuals)) @ design)
    assert np.linalg.norm(fit.point - exact) <= fit.error_bound + 1e-11


@pytest.mark.parametrize(
    ("loss", "bad", "message"),
    [
        (ce.Gamma(), 0, "not positive in row 1"),
        (ce.Tweedie(1.5), -1, "negative in row 1"),
        (ce.Binomial(), 3, r"trials as sample weights, but y is outside \[0, 1\] in row 1"),
    ],
)
def test_a_target_out_of_range_is_named(loss, bad, message):
    with pytest.raises(ce.DataError, match=message):
        ce.ERM(loss, np.ones((3, 1)), [1, bad, 1])
    with pytest.raises(ce.DataError, match=message):
        ce.online.OnlineNewtonStep(loss).run(np.ones((3, 1)), [1, bad, 1])


@pytest.mark.parametrize(
    ("make", "value"),
    [(ce.Tweedie, 1), (ce.Tweedie, 2), (ce.Tweedie, "1.5"), (ce.Huber, 0), (ce.Huber, np.nan)],
)
def test_a_bad_setting_is_refused(make, value):
    with pytest.raises(ce.DataError, match=r"power|delta"):
        make(value)


@pytest.mark.parametrize("loss", [ce.Tweedie(1.5), ce.Binomial()], ids=repr)
def test_a_level_with_only_zeros_has_no_minimiser(loss):
    X, y = np.eye(2)[[0, 0, 1, 1]], [0, 0, 0.5, 0.7]
    with pytest.raises(ce.NoMinimizerError, match=r"separable.*weights of 0"):
        ce.ERM(loss, X, y, regularizer=ce.Ridge(0)).solve()


def test_a_mean_needs_a_link():
    X, y, *_ = draw("gamma", 50)
    expected = ce.ERM(ce.Gamma(), X, y).solve().predict_mean(X)
    named, unnamed = (
        ce.ERM(ce.CustomLoss(ce.Gamma().expression, link=link), X, y).solve() for link in ("log", None)
    )
    np.testing.assert_allclose(named.predict_mean(X), expected, rtol=1e-7)
    with pytest.raises(ce.DataError, match='link="log"'):
        unnamed.predict_mean(X)
    with pytest.raises(ce.DataError, match="estimate no mean"):
        ce.ERM(ce.SquaredHinge(), X, y > 1).solve().predict_mean(X)


@pytest.mark.parametrize("new_rows", [5, 200])  # the second screens the folds
@pytest.mark.parametrize("name", REGRESSIONS)
def test_jackknife_plus_is_its_definition_on_the_targets_scale(name, new_rows):
    (X, y, offset, _), (new, _, new_offset, _) = draw(name, 99), draw(name, new_rows, seed=1)
    fit, mean = ours(name, X, y, offset, None), FAMILIES[name][1].link.inverse
    points = np.array(
        [theirs(name, *(np.delete(a, k, axis=0) for a in (X, y, offset)), None).params for k in range(99)]
    )
    residuals = np.abs(y - mean((X * points[:, :3]).sum(axis=1) + points[:, 3] + offset))
    means = mean(new @ points[:, :3].T + points[:, 3] + new_offset[:, None])
    expected = np.sort(means - residuals)[:, 9], np.sort(means + residuals)[:, 89]
    np.testing.assert_allclose(jackknife_plus(fit, new, offset=new_offset), expected, atol=2e-5)
    with pytest.raises(ce.DataError, match="offset="):
        jackknife_plus(fit, new)


@pytest.mark.parametrize("name", REGRESSIONS)
def test_jackknife_plus_covers(name):
    (X, y, offset, _), (new, new_y, new_offset, _) = draw(name, 2_000), draw(name, 4_000, seed=1)
    lower, upper = jackknife_plus(ours(name, X, y, offset, None), new, offset=new_offset)
    assert 0.875 < np.mean((lower <= new_y) & (new_y <= upper)) < 0.925
