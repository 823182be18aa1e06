import math
import pickle
from functools import partial

import cvxpy as cp
import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from matplotlib.figure import Figure
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression

import cvx_expconcave as ce
from cvx_expconcave.studies import FAMILIES, Distribution, RidgeERM, Study, logistic, rate_study, squared


@pytest.fixture(scope="module")
def study():
    return rate_study(logistic, n=[500, 2000, 8000], d=[2, 4], repeats=25)


def own_rows(domain, form=lambda frame: frame):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(60, 3)), columns=["a", "b", "c"])
    return Distribution(ce.Squared(), form(frame), frame.a + random.normal(size=60), domain=domain)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_rate_is_d_over_n(family):
    found = rate_study(FAMILIES[family], RidgeERM(), n=[8000, 128_000], d=[6, 24], repeats=60)
    assert found.exponents["ERM, 1/n"].n == pytest.approx(-1, abs=0.15)
    assert found.exponents["ERM, 1/n"].d == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(("family", "limit"), [("squared", 1.5), ("logistic", 6), ("portfolio", 5)])
def test_the_constant_is_the_classical_one(family, limit):
    found = rate_study(FAMILIES[family](6), RidgeERM(0), n=10**7, repeats=200)
    assert abs(found.mean.item() - limit / 2e7) < 3.5 * found.standard_error.item() < 0.2 * limit / 2e7


def test_heavy_regularisation_is_slow_on_an_ill_conditioned_design():
    found = rate_study(logistic(10, condition=1e5), n=[10**6, 10**8], repeats=20).exponents
    assert found["ERM, 1/n"].n < -0.85 and found["ERM, 1/√n"].n > -0.65


def test_mean_error_and_quantile_match_the_exact_law_of_a_coin():
    n, repeats, heads = 40, 2000, np.arange(41)
    law, excess = binom.pmf(heads, n, 0.7), (heads / (n + 3) - 0.7) ** 2 / 2
    coin = Distribution(ce.Squared(), [[1], [1]], [0, 1], probabilities=[0.3, 0.7])
    found = rate_study(coin, RidgeERM(3), n=n, repeats=repeats, confidence=0.9)
    error = math.sqrt(law @ (excess - law @ excess) ** 2 / repeats)
    assert found.mean.item() == pytest.approx(law @ excess, abs=3.5 * error)
    assert found.standard_error.item() == pytest.approx(error, rel=0.15)
    level = found.quantile.item()
    assert law[excess < level - 1e-9].sum() < 0.92 and law[excess < level + 1e-9].sum() > 0.88


def test_exponents_are_the_joint_least_squares_fit(study):
    d, n = np.meshgrid(study.d, study.n, indexing="ij")
    solver = np.linalg.pinv(np.c_[np.log(n).ravel(), np.log(d).ravel(), np.ones(n.size)])[:2]
    for found, mean, error in zip(study.exponents.values(), study.mean, study.standard_error):
        expected = *solver @ np.log(mean).ravel(), *np.sqrt(solver**2 @ (error / mean).ravel() ** 2)
        np.testing.assert_allclose(found, expected)


def test_merged_rows_give_the_same_fit_as_scikit_learn_on_the_sample():
    def peer(X, y):
        model = LogisticRegression(C=len(y) ** -0.5, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
        return model.fit(X, y).coef_[0]

    found = rate_study(logistic(4, radius=50), [RidgeERM(decay=0.5), peer], n=300, repeats=5)
    assert found.learners == ("ERM, 1/√n", "peer")
    np.testing.assert_allclose(*found.excess, rtol=1e-6)


@pytest.mark.parametrize(
    "population",
    [
        lambda: own_rows(ce.Constraints(lambda w: [cp.norm(w, 3) <= 0.5, w["b"] >= 0.1])),
        lambda: own_rows(ce.L1Ball(0.5), scipy.sparse.csr_array),
        lambda: ce.studies.portfolio(3),
    ],
)
def test_a_function_may_return_a_fit(population):
    population = population()

    def fit(X, y):
        return ce.ERM(population.loss, X, y, domain=population.domain).solve()

    found = rate_study(population, [RidgeERM(), fit], n=30, repeats=3)
    np.testing.assert_allclose(*found.excess, rtol=1e-5)


def test_plain_erm_learns_nothing_about_an_axis_that_it_never_saw():
    axes = Distribution(ce.Squared(), np.eye(4), np.ones(4))
    np.testing.assert_allclose(rate_study(axes, RidgeERM(0), n=1, repeats=3).excess, 3 / 8)


def test_online_learners_plug_in_as_classes_or_instances():
    population, step = logistic(3), ce.online.CovarianceNewtonStep
    used = step(population.loss, population.domain, step_size=2)
    used.run(*population.sample(50, 0))
    learners = {
        "by hand": lambda X, y: step(population.loss, population.domain, 2).run(X, y).iterates.mean(axis=0),
        "partial": partial(step, step_size=2),
        "instance": used,
        "class": step,
    }
    excess = rate_study(population, learners, n=200, repeats=3).excess
    np.testing.assert_allclose(excess[1:3], excess[[0, 0]], rtol=1e-9)
    assert used.steps == 50 and (excess[3] != excess[0]).all()


def test_a_sample_depends_on_nothing_but_its_seed_and_place(study):
    def vandal(X, y):
        X[:], y[:] = 0, 1
        return X[0]

    def plain(X, y):
        return ce.ERM(ce.Logistic(), X, y, domain=ce.L2Ball(3)).solve()

    part = rate_study(logistic, [vandal, RidgeERM(), plain], n=2000, d=4, repeats=3).excess[:, 0, 0]
    np.testing.assert_array_equal(part[1], study.excess[0, 1, 1, :3])
    np.testing.assert_allclose(part[2], part[1], rtol=1e-5)
    assert (rate_study(logistic, RidgeERM(), n=2000, d=4, repeats=3, seed=1).excess != part[1]).all()
    assert len(np.unique(study.excess)) == study.excess.size


def mixed_study(n_jobs):
    population = own_rows(ce.Constraints(lambda w: [cp.norm(w, 3) <= 0.5]))
    learners = [RidgeERM(), lambda X, y: X.T.to_numpy() @ y / len(y)]
    custom = rate_study(population, learners, n=[20, 40], repeats=4, n_jobs=n_jobs)
    learners = [RidgeERM(), ce.online.OnlineNewtonStep]
    built_in = rate_study(squared, learners, n=[50, 200], d=[2, 3], repeats=45, n_jobs=n_jobs)
    return np.r_[custom.excess.ravel(), built_in.excess.ravel()]


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_results_do_not_depend_on_the_workers(backend):
    with joblib.parallel_config(backend):
        parallel = mixed_study(2)
    np.testing.assert_array_equal(parallel, mixed_study(1))


def test_results_are_the_same_on_a_dask_cluster():
    distributed = pytest.importorskip("distributed")
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        with joblib.parallel_config("dask"):
            parallel = mixed_study(None)
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    np.testing.assert_array_equal(parallel, mixed_study(1))


def test_the_frame_and_the_text_agree_with_the_arrays(study):
    row = study.to_frame().loc["ERM, 1/√n", 2, 8000]
    expected = [figure[1, 0, 2] for figure in (study.mean, study.standard_error, study.quantile)]
    assert row[["mean", "standard_error", "quantile"]].tolist() == expected
    assert f"{expected[0]:.3g}" in repr(study) and repr(study.exponents["ERM, 1/n"]) in repr(study)
    copy = pickle.loads(pickle.dumps(study))
    assert copy.to_frame().equals(study.to_frame()) and not copy.excess.flags.writeable


@pytest.mark.parametrize(("against", "at", "index"), [("n", 2, np.s_[0, 0]), ("d", None, np.s_[0, :, -1])])
def test_the_picture_shows_the_means(study, against, at, index):
    ax = Figure().subplots()
    assert study.plot(ax, against=against, at=at, bounds=False) is ax
    np.testing.assert_array_equal(ax.lines[0].get_xydata().T, [getattr(study, against), study.mean[index]])


def test_ruin_and_awkward_names_survive_printing_and_drawing():
    learners = {"_all $\\in$ one\x1b[31m": lambda X, y: [1, 0], "ERM": RidgeERM()}
    found = rate_study(ce.studies.portfolio(2, floor=0), learners, n=[10, 100], repeats=3)
    assert np.isinf(found.mean[0]).all() and np.isinf(found.quantile[0]).all()
    assert "no exponent" in repr(found) and "\x1b" not in repr(found)
    ax = found.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    assert ax.get_legend().get_texts()[0].get_text() == " _all \\$\\in\\$ one\\x1b[31m"


def test_a_study_with_nothing_to_draw_still_draws():
    ax = Study("loss", ("exact",), (1,), (5, 10), np.zeros((1, 1, 2, 3)), 0.95, ()).plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    assert np.isnan(ax.lines[0].get_ydata(orig=False)).all()


def test_a_failure_keeps_its_kind_and_says_where():
    X, y = [[1.0], [1.0]], [1, -1]
    with pytest.raises(ce.NoMinimizerError, match="'plain ERM' failed at n = 1, d = 1, repeat 0"):
        rate_study(Distribution(ce.Logistic(), X, y), RidgeERM(0), n=1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"source": "logistic"}, "expected a Distribution"),
        ({"source": lambda d: squared(2), "d": 3}, "with d = 3"),
        ({"source": squared(2), "d": [2, 3]}, "to vary d"),
        ({"n": []}, "n is empty"),
        ({"n": [10, 2.5]}, "n must be"),
        ({"n": 10**10, "learners": lambda X, y: X[0]}, "the limit is"),
        ({"repeats": 1}, "repeats must be"),
        ({"repeats": 10**8}, "the limit is"),
        ({"confidence": 1}, "confidence must be"),
        ({"seed": -1}, "seed must be"),
        ({"n_jobs": 0}, "n_jobs cannot be 0"),
        ({"learners": []}, "no learners"),
        ({"learners": "erm"}, "a learner is"),
        ({"learners": RidgeERM}, "a learner is"),
        ({"learners": lambda X, y: y}, "expected 2 finite weights"),
        ({"learners": lambda X, y: 1 / 0}, "ZeroDivisionError"),
        ({"learners": lambda X, y: ce.ERM(ce.Squared(), X, y, intercept=True).solve()}, "intercept"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    with pytest.raises(ce.DataError, match=cause):
        rate_study(**{"source": squared, "n": 10, "d": 2, "repeats": 2} | options)


def test_the_picture_refuses_a_size_that_was_not_studied(study):
    with pytest.raises(ce.DataError, match="no d = 3; it has 2, 4"):
        study.plot(at=3)
