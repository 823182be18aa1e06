"""Dask data against the same data in memory, on the local scheduler and on a real cluster."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_worker
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import cvx_expconcave as ce
from cvx_expconcave.data.lazy.parts import MEMORY_SETTING

NAMES = list("abcd")


@pytest.fixture(scope="module")
def two_workers():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def cluster(two_workers):
    # The client itself must stay out of the configuration, which Dask pickles to replace a dead worker.
    with two_workers.as_current(), dask.config.set(scheduler="distributed"):
        yield two_workers


@pytest.fixture
def nothing_held():
    with dask.config.set({MEMORY_SETTING: 0}):
        yield


def sample(count, loss=None, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, 4))
    X[count // 3 :: count // 3 + 1] *= 1 if isinstance(loss, ce.Poisson) else 25  # outliers
    scores = np.clip(X @ [0.8, -0.5, 0.3, 0.0], -3, 3)
    if isinstance(loss, ce.PortfolioLog):
        return np.exp(0.2 * np.clip(X, -5, 5)), None
    if isinstance(loss, ce.Poisson):
        return X, random.poisson(np.exp(scores)).astype(float)
    noisy = scores + random.logistic(size=count)
    return X, noisy if isinstance(loss, ce.Squared) else np.where(noisy > 0, 1.0, -1.0)


def uneven(values):
    if values is None:
        return None
    count = len(values)
    return da.from_array(values, ((0, 1, count // 2, 0, count - count // 2 - 8, 7, 0), *values.shape[1:]))


def frame(count, index=None):
    X, y = sample(count)
    return pd.DataFrame(X, index, NAMES).assign(label=np.where(y > 0, "yes", "no"))


def assert_same_fit(lazy, eager):
    assert np.linalg.norm(lazy.solution.point - eager.solution.point) <= lazy.error_bound + eager.error_bound
    assert abs(lazy.objective - eager.objective) <= lazy.gap + eager.gap
    assert lazy.error_bound < 1e-6


def assert_same_folds(lazy, eager):
    points, bounds, losses, rows = dask.compute(lazy.points, lazy.error_bounds, lazy.losses, lazy.rows)
    assert (np.linalg.norm(points - eager.points, axis=1) <= bounds + eager.error_bounds).all()
    assert bounds.max() < 1e-6
    np.testing.assert_array_equal(rows, eager.rows)
    np.testing.assert_allclose(losses, eager.losses, rtol=1e-5, atol=1e-5)
    assert lazy.risk == pytest.approx(eager.risk, rel=1e-7)


def logistic_by_hand(slope=lambda z, y: -y / (1 + np.exp(y * z))):
    return ce.CustomLoss(
        lambda z, y: cp.logistic(-cp.multiply(y, z)),
        slope,
        lambda z, y: 0.25 / np.cosh(z / 2) ** 2,
        lambda z, y: np.logaddexp(0, -y * z),
    )


@pytest.mark.parametrize(
    ("loss", "domain"),
    [
        (ce.Logistic(), ce.Reals()),
        (ce.Logistic(), ce.L2Ball(0.5) & ce.NonNegative()),
        (ce.Logistic(), ce.Constraints(lambda w: [cp.norm(w[:3]) <= 0.3 + w[3]])),
        (ce.Squared(), ce.L1Ball(0.4)),
        (ce.SquaredHinge(), ce.Reals()),
        (ce.Poisson(), ce.Box(-0.4, 1)),
        (ce.PortfolioLog(), ce.Simplex()),
    ],
    ids=str,
)
def test_a_cluster_agrees_with_memory(cluster, loss, domain):
    X, y = sample(6000, loss)
    weight = np.random.default_rng(1).integers(0, 3, len(X)).astype(float)
    weight[0] = 0  # the whole of one chunk
    options = {"domain": domain, "intercept": y is not None}
    eager = ce.ERM(loss, X, y, sample_weight=weight, **options).solve()
    lazy = ce.ERM(loss, uneven(X), uneven(y), sample_weight=da.from_array(weight, 2500), **options).solve()
    assert_same_fit(lazy, eager)
    assert_same_folds(lazy.leave_one_out(), eager.leave_one_out())


def test_hard_rows_are_few_and_match_true_refits(cluster, nothing_held):
    X, y = sample(12_000)
    X[[5, 7000, 11_998]] = 60 * np.array([[1, 0, 0, 0], [0, 0, 0, 1], [0, -1, 0, 0]])
    y[[5, 11_998]] = -1  # far out and on the wrong side
    folds = ce.ERM(ce.Logistic(), uneven(X), y).solve().leave_one_out()
    assert 0 < len(folds.hard_rows) < 100
    weights, bounds = dask.compute(folds.weights, folds.error_bounds)
    for row in [*folds.hard_rows[:3], 0, 11_999]:
        refit = ce.ERM(ce.Logistic(), np.delete(X, row, axis=0), np.delete(y, row)).solve()
        assert np.linalg.norm(weights[row] - refit.w) <= bounds[row] + refit.error_bound


def test_a_large_conic_domain_travels(cluster):
    X, y = sample(5000, ce.Squared())
    A = np.random.default_rng(0).normal(size=(510, 4))
    domain = ce.Constraints(lambda w: [cp.norm(A @ w) <= 500])
    lazy, eager = (ce.ERM(ce.Squared(), data, y, domain=domain).solve() for data in (uneven(X), X))
    assert lazy.leave_one_out().risk == pytest.approx(eager.leave_one_out().risk, rel=1e-7)


def test_parquet_in_and_out_with_names_and_labels(cluster, tmp_path):
    data = frame(5000, pd.Index([f"case {k:04}" for k in range(5000)], name="id"))
    dd.from_pandas(data, 5).to_parquet(tmp_path / "in")
    lazy = dd.read_parquet(tmp_path / "in")
    domain = ce.Box(upper={"a": 0.2})
    fit = ce.ERM(ce.Logistic(), lazy[NAMES], lazy["label"], domain=domain).solve()
    eager = ce.ERM(ce.Logistic(), data[NAMES], data["label"], domain=domain).solve()
    assert fit.problem.classes == ("no", "yes")
    assert list(fit.to_frame().index) == NAMES
    assert fit.binding == pytest.approx(eager.binding)

    folds, expected = fit.leave_one_out(), eager.leave_one_out()
    assert isinstance(folds.to_frame(), dd.DataFrame)
    folds.to_parquet(tmp_path / "out")
    for found, weights in (
        (pd.read_parquet(tmp_path / "out"), False),
        (folds.to_frame(True).compute(), True),
    ):
        pd.testing.assert_frame_equal(found, expected.to_frame(weights), atol=1e-5, check_index_type=False)
    with pytest.raises(ce.DataError, match="already exists"):
        folds.to_parquet(tmp_path / "in")


def test_the_audit_agrees_with_memory(cluster):
    X, y = sample(6000)
    lazy, eager = (
        ce.audit(ce.ERM(ce.Logistic(), data, y, domain=ce.L2Ball(0.05)).solve()) for data in (uneven(X), X)
    )
    assert lazy.ok
    assert list(lazy.to_frame()["verdict"]) == list(eager.to_frame()["verdict"])
    for name in ("lemma5_distance", "lemma6", "lemma8_sum", "theorem3"):
        assert lazy[name].rhs == pytest.approx(eager[name].rhs, rel=1e-3, nan_ok=True)
        assert lazy[name].lhs == pytest.approx(eager[name].lhs, rel=1e-3, nan_ok=True)


def test_the_first_nan_is_named_whichever_worker_meets_it(cluster):
    X, y = sample(100)
    X[[60, 97], [2, 0]] = np.nan
    with pytest.raises(ce.DataError, match=r"^X has NaN in row 60, column 2$"):
        ce.ERM(ce.Logistic(), uneven(X), y)


def test_results_are_the_same_on_every_scheduler(cluster):
    X, y = sample(3000)
    problem = ce.ERM(ce.Logistic(), da.from_array(X, (150, 4)), y)
    w = problem.solve().w
    for scheduler in ("synchronous", "threads"):
        with dask.config.set(scheduler=scheduler):
            np.testing.assert_array_equal(problem.solve().w, w)
            np.testing.assert_array_equal(pickle.loads(pickle.dumps(problem)).solve().w, w)


def test_the_workers_hold_only_what_fits(cluster, monkeypatch):
    X, y = sample(1000)

    def declare():
        before = set(cluster.futures)
        problem = ce.ERM(ce.Logistic(), da.from_array(X, (250, 4)), y)
        return problem, [key for key in set(cluster.futures) - before if key[0].startswith("rows-")]

    problem, held = declare()
    assert len(held) == 4
    info = cluster.scheduler_info()
    for worker in info["workers"].values():
        worker["memory_limit"] = worker["metrics"]["memory"]
    monkeypatch.setattr(cluster, "scheduler_info", lambda n_workers: info)
    reread, held = declare()
    assert not held
    np.testing.assert_array_equal(reread.solve().w, problem.solve().w)


def test_killing_a_worker_mid_fit_changes_nothing(cluster, tmp_path):
    fuse = tmp_path / "fuse"

    def slope(z, y):
        if z.any() and fuse.exists():  # past the starting point
            try:
                get_worker()
                fuse.unlink()
                os._exit(1)
            except (ValueError, FileNotFoundError):  # on the driver, or the other worker was first
                pass
        return -y / (1 + np.exp(y * z))

    X, y = sample(4000)
    problem = ce.ERM(logistic_by_hand(slope), da.from_array(X, (500, 4)), y)
    calm, workers = problem.solve(), set(cluster.nthreads())
    fuse.touch()
    shaken = problem.solve()
    assert not fuse.exists()
    assert len(workers - set(cluster.nthreads())) == 1
    np.testing.assert_array_equal(shaken.w, calm.w)
    assert (shaken.objective, shaken.error_bound) == (calm.objective, calm.error_bound)
    cluster.wait_for_workers(2, timeout=120)  # for the tests that follow


def cuts(count):
    edges = st.lists(st.integers(0, count), max_size=25).map(sorted)
    return edges.map(lambda inner: tuple(np.diff([0, *inner, count]).tolist()))


@settings(max_examples=10)
@given(cuts(60), cuts(60), st.booleans())
def test_any_chunking_gives_the_same_folds(row_chunks, target_chunks, unknown):
    X, y = sample(60)
    lazy_X, lazy_y = da.from_array(X, (row_chunks, (1, 3))), da.from_array(y > 0, (target_chunks,))
    if unknown:
        lazy_X, lazy_y = lazy_X[lazy_X[:, 0] < np.inf], lazy_y[lazy_y | True]
    lazy, eager = ce.ERM(ce.Logistic(), lazy_X, lazy_y).solve(), ce.ERM(ce.Logistic(), X, y).solve()
    assert_same_fit(lazy, eager)
    assert_same_folds(lazy.leave_one_out(), eager.leave_one_out())


def test_many_chunks_are_combined_in_order(monkeypatch):
    monkeypatch.setattr("cvx_expconcave.data.lazy.sources._CHUNK_ENTRIES", 1)
    rows = ce.ERM(ce.Squared(), da.ones((300, 1), chunks=1), np.zeros(300)).objective.rows
    assert rows.reduce(lambda block: block.position.tolist()) == list(range(300))


def test_classes_are_found_over_all_chunks():
    data = frame(200).sort_values("label", ascending=False, ignore_index=True)
    lazy = dd.from_pandas(data, 8)
    eager = ce.ERM(ce.Logistic(), data[NAMES], data["label"]).solve()
    for X, y in [
        (lazy[NAMES], lazy["label"]),
        (lazy[NAMES], lazy["label"].astype("category").repartition(npartitions=3)),
        (lazy[NAMES], list(data["label"])),
        (lazy[NAMES].values, lazy[["label"]]),
        (data[NAMES], lazy["label"]),
    ]:
        fit = ce.ERM(ce.Logistic(), X, y).solve()
        assert fit.problem.classes == ("no", "yes")
        assert_same_fit(fit, eager)


def test_sparse_chunks():
    X, y = sample(5000)
    X[np.abs(X) < 1] = 0
    lazy = ce.ERM(ce.Logistic(), da.from_array(X, (300, 4)).map_blocks(sparse.csr_array), y, intercept=True)
    eager = ce.ERM(ce.Logistic(), X, y, intercept=True).solve()
    assert_same_folds(lazy.solve().leave_one_out(), eager.leave_one_out())


def spoilt(column, row, value):
    data = frame(40, pd.Index([f"r{k:02}" for k in range(40)])).assign(weight=1.0, count=2.0)
    data.loc[data.index[row], column] = value
    return data


@pytest.mark.parametrize(
    ("loss", "target", "data"),
    [
        (ce.Logistic(), "label", spoilt("c", 33, np.nan)),
        (ce.Logistic(), "label", spoilt("c", 33, -np.inf)),
        (ce.Logistic(), "label", spoilt("c", 33, 1e200)),
        (ce.Logistic(), "label", spoilt("c", [3, 33], 1e154)),
        (ce.Logistic(), "label", spoilt("label", 21, None)),
        (ce.Logistic(), "label", spoilt("label", 21, "maybe")),
        (ce.Logistic(), "label", spoilt("label", slice(None), "yes")),
        (ce.Logistic(), "label", spoilt("label", slice(None), None)),
        (ce.Logistic(), "label", spoilt("weight", 12, -1.0)),
        (ce.Logistic(), "label", spoilt("weight", slice(None), 0.0)),
        (ce.Logistic(), "label", spoilt("a", 0, 0.0).assign(b="text")),
        (ce.Logistic(), "count", spoilt("count", 9, 1.0).replace({"count": {2.0: np.inf}})),
        (ce.Logistic(), None, spoilt("a", 0, 0.0)),
        (ce.Poisson(), "count", spoilt("count", 39, -1.0)),
        (ce.Squared(), "count", spoilt("count", 39, np.nan)),
        (ce.Squared(), "label", spoilt("a", 0, 0.0)),
        (ce.PortfolioLog(), None, spoilt("a", 0, 0.0)),
        (ce.PortfolioLog(), "count", spoilt("a", 0, 0.0)),
    ],
)
def test_bad_data_gets_the_usual_error(loss, target, data):
    messages = []
    for table in (data, dd.from_pandas(data, 4)):
        with pytest.raises(ce.DataError) as caught:
            ce.ERM(loss, table[NAMES], table[target] if target else None, sample_weight=table["weight"])
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (da.ones((6, 2), chunks=2), da.ones(5, chunks=2), "but X has 6 rows"),
        (da.ones((6, 2), chunks=2), 1.0, "but X has 6 rows"),
        (da.ones((6, 2), chunks=2), da.ones((6, 2), chunks=2), "y has shape"),
        (da.ones((6, 2), chunks=2), da.ones(6).sum(), "a row for each example"),
        (da.ones((6, 2), chunks=2), [[1], [1, 2], 1, 1, 1, 1], "y must"),
        (da.ones(6), np.ones(6), "two dimensions"),
        (da.ones((0, 2)), np.ones(0), "X is empty"),
        (da.ones((6, 0)), np.ones(6), "X is empty"),
        (da.ones((6, 2))[:, da.ones(2) > 0], np.ones(6), "unknown number of columns"),
        (da.ma.masked_equal(da.eye(6, chunks=2), 1), np.ones(6), "NaN in row 0, column 0"),
    ],
)
def test_bad_shapes(X, y, message):
    with pytest.raises(ce.DataError, match=message):
        ce.ERM(ce.Squared(), X, y)


def test_targets_in_another_order_are_refused():
    data = frame(40)
    with pytest.raises(ce.DataError, match="another order"):
        ce.ERM(ce.Logistic(), dd.from_pandas(data[NAMES], 4), data["label"][::-1])


def test_files_without_an_index_are_numbered_through(tmp_path):
    data = frame(30)
    data.loc[25, "b"] = np.nan
    for k in range(3):
        data[10 * k : 10 * k + 10].to_parquet(tmp_path / f"{k}.parquet", index=False)
    lazy = dd.read_parquet(tmp_path)
    with pytest.raises(ce.DataError, match="row 25, column 'b'"):
        ce.ERM(ce.Logistic(), lazy[NAMES], lazy["label"])
    folds = ce.ERM(ce.Logistic(), lazy[["a", "c"]], lazy["label"]).solve().leave_one_out()
    assert list(folds.to_frame().loc[18:21].compute().index) == [18, 19, 20, 21]


def test_chosen_rows_give_an_ordinary_result():
    data = frame(500, pd.date_range("2020-01-01", periods=500))
    lazy = dd.from_pandas(data, 5)
    problem = ce.ERM(ce.Logistic(), lazy[NAMES], lazy["label"])
    fit, eager = problem.solve(), ce.ERM(ce.Logistic(), data[NAMES], data["label"]).solve()
    for rows in ([499, 3, 250, 3], list(data.index[[400, 7]]), ["2020-03-01"], slice(98, 103), []):
        folds, expected = fit.leave_one_out(rows), eager.leave_one_out(rows)
        assert type(folds) is ce.LeaveOneOut
        pd.testing.assert_frame_equal(folds.to_frame(), expected.to_frame(), atol=1e-6, check_freq=False)
    assert "2020-01-04" in repr(fit.leave_one_out([3]))
    assert_same_fit(problem.without(data.index[333]).solve(), eager.problem.without(333).solve())
    with pytest.raises(ce.DataError, match="no row labelled"):
        fit.leave_one_out([pd.Timestamp("1999-01-01")])


def test_repeated_labels_need_positions():
    lazy = dd.from_pandas(frame(20, ["same"] * 10 + ["twin"] * 10), 2)
    with pytest.raises(ce.DataError, match="labels repeat"):
        ce.ERM(ce.Logistic(), lazy[NAMES], lazy["label"]).without("twin")


def test_custom_losses():
    X, y = sample(150)
    for loss in (logistic_by_hand(), ce.CustomLoss(lambda z, y: cp.huber(z - y) + cp.abs(z))):
        lazy, eager = (ce.ERM(loss, data, y).solve() for data in (uneven(X), X))
        assert_same_fit(lazy, eager)
        assert_same_folds(lazy.leave_one_out([5, 140]), eager.leave_one_out([5, 140]))
    lazy, eager = (ce.ERM(logistic_by_hand(), data, y).solve() for data in (uneven(X), X))
    assert_same_folds(lazy.leave_one_out(), eager.leave_one_out())


def test_large_data_is_never_pulled_to_the_driver(monkeypatch):
    monkeypatch.setattr("cvx_expconcave.data.lazy.rows._MOST_TAKEN_ENTRIES", 0)
    X, y = sample(10_001)
    problem = ce.ERM(logistic_by_hand(), uneven(X), y)
    fit = problem.solve()
    for work in (problem.to_cvxpy, lambda: problem.solve("conic"), lambda: fit.leave_one_out(slice(None))):
        with pytest.raises(ce.DataError, match="10,001 rows of Dask data to the driver"):
            work()
    assert_same_folds(fit.leave_one_out(), ce.ERM(ce.Logistic(), X, y).solve().leave_one_out())
    monkeypatch.setattr("cvx_expconcave.folds.plan._FEW_ROWS", 20_000)  # every row is hard
    with pytest.raises(ce.DataError, match=r"10,001 folds.*leave_one_out\(rows=\.\.\.\)"):
        fit.leave_one_out()


def test_separable_data_has_no_minimiser():
    X, _ = sample(400)
    with pytest.raises(ce.NoMinimizerError, match="separable"):
        ce.ERM(ce.Logistic(), uneven(X), X[:, 0] > 0, regularizer=ce.Ridge(0)).solve()


def counted(X, reads):
    def read(block):
        reads.append(len(block))
        return block

    return da.from_array(X, (len(X) // 4, -1)).map_blocks(read, meta=X[:0])


def test_data_that_fits_is_read_once():
    X, y = sample(6000)
    reads = []
    ce.ERM(ce.Logistic(), counted(X, reads), y).solve().leave_one_out().to_frame().compute()
    assert sum(reads) == len(X)


def test_data_that_changes_is_refused(nothing_held, tmp_path):
    data = frame(100)
    data.to_csv(tmp_path / "0.csv", index=False)
    lazy = dd.from_map(pd.read_csv, [tmp_path / "0.csv"])
    problem = ce.ERM(ce.Logistic(), lazy[NAMES], lazy["label"])
    for changed in (data.assign(a=2 * data["a"]), data[:99], data.assign(label=np.sort(data["label"]))):
        changed.to_csv(tmp_path / "0.csv", index=False)
        with pytest.raises(ce.DataError, match="has changed"):
            problem.solve()


def test_a_failed_write_leaves_nothing(nothing_held, tmp_path):
    X, y = sample(100)
    np.save(tmp_path / "X.npy", X)
    lazy = da.from_delayed(dask.delayed(np.load)(tmp_path / "X.npy"), X.shape, float)
    folds = ce.ERM(ce.Logistic(), lazy, y).solve().leave_one_out()
    (tmp_path / "X.npy").unlink()
    with pytest.raises(FileNotFoundError):
        folds.to_parquet(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_lazy_results_are_immutable_picklable_and_thread_safe():
    X, y = sample(5000)
    fit = ce.ERM(ce.Logistic(), uneven(X).map_blocks(lambda block: block + 0), y, intercept=True).solve()
    with ThreadPoolExecutor(2) as pool:
        folds, twin = pool.map(lambda _: fit.leave_one_out(), range(2))
    with pytest.raises(AttributeError):
        folds.center = 0
    assert repr(folds).startswith("Leave-one-out on 5,000 rows: risk 0.")
    restored = pickle.loads(pickle.dumps(twin))
    for name in ("weights", "intercepts", "shifts", "stability", "predictions", "sample_weight"):
        assert isinstance(getattr(folds, name), da.Array)
        np.testing.assert_array_equal(getattr(restored, name).compute(), getattr(folds, name).compute())


def test_predictions_stay_lazy():
    data = frame(50)
    fit = ce.ERM(ce.Logistic(), data[NAMES], data["label"], intercept=True).solve()
    for lazy in (dd.from_pandas(data[NAMES[::-1]], 3), uneven(data[NAMES].to_numpy())):
        np.testing.assert_allclose(fit.predict(lazy).compute(), fit.predict(data[NAMES]))
    with pytest.raises(ce.DataError, match="3 columns"):
        fit.predict(da.ones((5, 3)))


def test_the_plot_names_the_same_rows():
    X, y = sample(6000)
    lazy, eager = (ce.ERM(ce.Logistic(), data, y).solve().leave_one_out().plot() for data in (uneven(X), X))
    assert lazy.get_title() == eager.get_title()
    assert [text.get_text() for text in lazy.texts] == [text.get_text() for text in eager.texts]
