"""An offset is a column whose weight is held at 1. Every interface must agree with that."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from models import LOSSES, sample
from scipy import sparse

import cvx_expconcave as ce
from cvx_expconcave import inference, online


def offsets(rows):
    return np.random.default_rng(5).uniform(0, 0.6, rows)


def pinned(loss, X, y, offset, **options):
    """The ridge on the pinned weight is a constant."""
    width = X.shape[1]
    box = ce.Box([-0.4] * width + [1], [0.4] * width + [1])
    return ce.ERM(loss, np.column_stack([X, offset]), y, domain=box, **options)


@pytest.mark.parametrize("engine", ["auto", "conic"])
@pytest.mark.parametrize("name", LOSSES)
def test_the_fit_the_folds_and_the_constants(name, engine):
    (X, y), loss, offset = sample(name, 80), LOSSES[name][0], offsets(80)
    problem, other = ce.ERM(loss, X, y, domain=ce.Box(-0.4, 0.4), offset=offset), pinned(loss, X, y, offset)
    fit, expected = problem.solve(engine), other.solve()
    np.testing.assert_allclose(fit.w, expected.w[:4], atol=1e-8)
    np.testing.assert_allclose(
        fit.predict(X, offset), expected.predict(np.column_stack([X, offset])), atol=1e-7
    )
    np.testing.assert_allclose(fit.leave_one_out().losses, expected.leave_one_out().losses, atol=1e-6)
    np.testing.assert_allclose(inference.leverage(fit), inference.leverage(expected), atol=1e-7)
    for over in "domain", "observed":
        ours, theirs = problem.constants(over), other.constants(over)
        assert (ours.alpha, ours.C, ours.sigma) == pytest.approx(
            (theirs.alpha, theirs.C, theirs.sigma), rel=1e-4
        )
    assert ce.audit(fit, folds=fit.leave_one_out()).ok
    assert problem.to_cvxpy().solve() == pytest.approx(fit.objective, abs=1e-6)


@pytest.mark.parametrize("shape", [(300, 4), (30, 400)])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_least_squares_takes_it_from_the_targets(shape, layout):
    (X, y), offset = sample("squared", *shape), 1e3 * offsets(shape[0])
    ours, theirs = (
        ce.ERM(ce.Squared(), layout(X), targets, offset=known, intercept=True)
        for targets, known in ((y + offset, offset), (y, None))
    )
    np.testing.assert_allclose(
        ours.solve().leave_one_out().points, theirs.solve().leave_one_out().points, atol=1e-7
    )
    risks = [inference.penalty_path(problem, [0.1, 10]).risks for problem in (ours, theirs)]
    np.testing.assert_allclose(*risks, rtol=1e-7)


@pytest.mark.parametrize("framed", [False, True])
def test_on_dask(framed):
    (X, y), offset = sample("poisson", 9_000), offsets(9_000)
    lazy = [da.from_array(part, chunks=2_000) for part in (X, y, offset)]
    if framed:
        frame = dd.from_pandas(pd.DataFrame(X).assign(y=y, offset=offset), npartitions=4)
        lazy = frame[[0, 1, 2, 3]], frame["y"], frame["offset"]
    loss = ce.Tweedie(1.5)
    fit, expected = (
        ce.ERM(loss, *data[:2], offset=data[2], intercept=True).solve() for data in (lazy, (X, y, offset))
    )
    np.testing.assert_allclose(fit.point, expected.point, atol=1e-8)
    np.testing.assert_allclose(
        fit.predict_mean(lazy[0], lazy[2]).compute(), expected.predict_mean(X, offset), rtol=1e-7
    )
    np.testing.assert_allclose(fit.predict(lazy[0], 2.0).compute(), expected.predict(X) + 2, rtol=1e-7)
    folds = fit.leave_one_out()
    np.testing.assert_allclose(folds.predictions.compute(), expected.leave_one_out().predictions, atol=1e-6)
    assert len(folds.hard_rows) < 900 and ce.audit(fit).ok
    with pytest.raises(ce.DataError, match="offset must be"):
        fit.predict(lazy[0], offset[:5])


LEARNERS = [
    online.OnlineNewtonStep,
    online.CovarianceNewtonStep,
    online.ProjectedGradient,
    online.ExponentiatedGradient,
    online.FollowRegularizedLeader,
    online.VovkAzouryWarmuth,
    lambda loss, domain: online.ExponentialWeights(loss, domain, alpha=0.01, samples=200),
]


@pytest.mark.parametrize("make", LEARNERS)
def test_a_learner_of_least_squares_takes_it_from_the_targets(make):
    (X, y), offset = sample("squared", 120), 5 * offsets(120)
    run = make(ce.Squared(), ce.Simplex()).run(X, y + offset, offset)
    expected = make(ce.Squared(), ce.Simplex()).run(X, y)
    np.testing.assert_allclose(run.iterates, expected.iterates, atol=1e-9)
    np.testing.assert_allclose(run.predictions, expected.predictions + offset, atol=1e-9)
    np.testing.assert_allclose(run.regrets, expected.regrets, atol=1e-6)
    np.testing.assert_allclose(run.predict(X, offset), expected.predict(X) + offset, atol=1e-9)
    np.testing.assert_allclose(run.learner.predict(X[:3], 1), expected.learner.predict(X[:3]) + 1, atol=1e-9)
    for ours, theirs in zip(ce.audit(run).checks, ce.audit(expected).checks):
        assert (ours.verdict, ours.rhs) == (theirs.verdict, pytest.approx(theirs.rhs, rel=1e-6, nan_ok=True))
    learner = make(ce.Squared(), ce.Simplex())
    for row in zip(X, y + offset, offset):
        learner.update(*row)
    np.testing.assert_allclose(learner.w, run.learner.w, atol=1e-12)
    assert learner.total_loss == pytest.approx(run.losses.sum())


@pytest.mark.parametrize(
    ("loss", "slope"),
    [(ce.Poisson(), lambda z, y: np.exp(z) - y), (ce.Gamma(), lambda z, y: 1 - y * np.exp(-z))],
)
def test_gradient_descent_with_a_link(loss, slope):
    (X, y), offset, w = sample("poisson", 50), offsets(50), np.zeros(4)
    run = online.ProjectedGradient(loss, step_size=0.01).run(X, y + 1, offset)
    for row in range(50):
        w -= 0.01 * slope(X[row] @ w + offset[row], y[row] + 1) * X[row]
    np.testing.assert_allclose(run.learner.w, w, atol=1e-13)


def test_bad_offsets_are_named():
    X, y = pd.DataFrame({"x": [1.0, 2, 3]}, list("abc")), [1, 0, 2]
    for offset, message in [
        ([0, -np.inf, 0], "offset has .* in row 'b'"),
        ([0, 1], "offset has shape"),
        (pd.Series([0, 1, 2], list("cab")), "offset"),
    ]:
        with pytest.raises(ce.DataError, match=message):
            ce.ERM(ce.Poisson(), X, y, offset=offset)
        with pytest.raises(ce.DataError, match=message):
            ce.ERM(ce.Poisson(), X, y).solve().predict(X, offset)
        with pytest.raises(ce.DataError, match=message):
            online.OnlineNewtonStep(ce.Poisson()).run(X, y, offset)
    with pytest.raises(ce.DataError, match="takes no offset"):
        online.PortfolioNewtonStep(ce.PortfolioLog()).run(X, offset=0.1)


def test_an_offset_in_another_order_than_the_targets_is_refused():
    (X, y), offset = sample("poisson", 30), pd.Series(offsets(30))
    with pytest.raises(ce.DataError, match="y and offset label their rows differently"):
        ce.ERM(ce.Poisson(), X, pd.Series(y), offset=offset[::-1])


def test_predictions_for_chunks_of_unknown_size():
    (X, y), offset = sample("poisson", 300), offsets(300)
    fit = ce.ERM(ce.Poisson(), X, y, offset=offset).solve()
    frame = dd.from_pandas(pd.DataFrame(X).assign(offset=offset), npartitions=3)
    lazy = fit.predict(frame[[0, 1, 2, 3]].to_dask_array(), frame["offset"].to_dask_array())
    np.testing.assert_allclose(lazy.compute(), fit.predict(X, offset))
    assert repr(fit.problem).endswith(", offset)")
