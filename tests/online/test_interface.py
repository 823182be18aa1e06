import pickle
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from online_support import DOMAINS, every_learner, examples
from scipy import sparse

import cvx_expconcave as ce
from cvx_expconcave import online
from cvx_expconcave.online.examples import Examples
from cvx_expconcave.online.learners.gradient import State
from cvx_expconcave.online.loops.record import new_record

CONIC = online.OnlineNewtonStep(ce.Logistic(), DOMAINS["cone"][0])
each_learner = pytest.mark.parametrize("learner", [*every_learner(), CONIC], ids=str)


def assert_same(learner, found, expected):
    """Averaging goes through matrix products, whose rounding depends on the number of rows."""
    tolerance = 1e-14 if isinstance(learner, online.ExponentialWeights) else 0
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def part(y, rows):
    return None if y is None else y[rows]


@each_learner
def test_run_update_and_resuming_give_the_same_iterates(learner):
    count = 30 if learner is CONIC else 1200
    X, y = examples(learner.loss, count)
    run, stream = learner.fresh().run(X, y), learner.fresh().start(4)
    played = [stream.w] + [stream.update(X[t], part(y, t)) for t in range(count)]
    if not isinstance(learner, online.VovkAzouryWarmuth):  # whose weights wait for the row
        assert_same(learner, played[:-1], run.iterates)
    assert_same(learner, stream.w, run.learner.w)
    assert_same(learner, stream.average, run.learner.average)
    np.testing.assert_allclose(run.average, run.iterates.mean(axis=0), atol=1e-14)
    assert stream.total_loss == pytest.approx(run.losses.sum(), rel=1e-12)

    first = learner.fresh()
    first.run(X[:17], part(y, slice(17)))
    resumed = pickle.loads(pickle.dumps(first)).run(X[17:], part(y, slice(17, None)))
    assert_same(learner, resumed.iterates, run.iterates[17:])
    assert first.steps == 17 and learner.steps == 0


@each_learner
def test_a_bad_row_changes_nothing(learner):
    X, y = examples(learner.loss, 12)
    learner = learner.fresh()
    learner.run(X, y)
    untouched, spoiled = learner.copy(), X.copy()
    spoiled[7, 2] = np.nan
    with pytest.raises(ce.DataError, match="NaN in row 7, column 2"):
        learner.run(spoiled, y)
    for x, message in [
        (spoiled[7], "NaN in row 12"),
        (X[0, :3], "3 columns"),
        (X[:2], "one example"),
        (1e200 * X[0], "too large"),
    ]:
        with pytest.raises(ce.DataError, match=message):
            learner.update(x, part(y, 0))
    for target in (np.nan, "word", [1.0, 1.0], 1.0 if y is None else None):
        with pytest.raises(ce.DataError):
            learner.update(X[0], target)
    assert learner.steps == 12
    assert_same(learner, learner.run(X, y).iterates, untouched.run(X, y).iterates)


@pytest.mark.parametrize("learner", every_learner(), ids=str)
def test_memory_does_not_grow(learner):
    X, y = examples(learner.loss, 3000)
    learner = learner.fresh()
    learner.run(X[:300], part(y, slice(300)))
    before = len(pickle.dumps(learner))
    learner.run(X, y)
    assert len(pickle.dumps(learner)) == before


@pytest.mark.parametrize(
    "kind", [online.OnlineNewtonStep, online.PortfolioNewtonStep, online.ProjectedGradient]
)
def test_ruin_is_refused_at_its_row(kind):
    learner = kind(ce.PortfolioLog(), ce.Polyhedron([[0, 1]], [-1], [[1, 1]], [1]))
    with pytest.raises(ce.DataError, match="infinite in row 1"):
        learner.run([[1.0, 1.0], [0.1, 3.0], [1.0, 1.0]])
    assert learner.steps == 0
    with pytest.raises(ce.DataError, match="infinite in row 0"):
        learner.update(np.array([0.1, 3.0]))
    with pytest.raises(ce.DataError, match="negative price relative"):
        learner.start(2).update(np.array([1.0, -1.0]))


def test_frames_sparse_rows_and_labels():
    X, y = examples(ce.Logistic(), 40)
    X[np.abs(X) < 0.3] = 0
    names, words = list("abcd"), np.where(y > 0, "spam", "ham")
    expected = online.CovarianceNewtonStep(ce.Logistic(), ce.Box(-1, [0.1, 1, 1, 1])).run(X, y).iterates
    learner = online.CovarianceNewtonStep(ce.Logistic(), ce.Box(-1, {"a": 0.1, "b": 1, "c": 1, "d": 1}))
    frame = pd.DataFrame(X, pd.date_range("2020", periods=40), names)
    run = learner.fresh().run(frame, pd.Series(words, frame.index))
    pd.testing.assert_frame_equal(run.to_frame(), pd.DataFrame(expected, frame.index, names))
    assert run.learner.classes == ("ham", "spam") and ce.audit(run).ok
    np.testing.assert_array_equal(run.predict(frame[names[::-1]]), run.predict(frame))
    for rows in (pl.DataFrame(X, names), sparse.csc_matrix(X), np.asfortranarray(X), X.tolist()):
        other = learner.fresh().start(names).run(rows, y > 0)
        np.testing.assert_array_equal(other.iterates, expected)
        assert ce.audit(other)["regret"].rhs == pytest.approx(ce.audit(run)["regret"].rhs)

    stream = online.CovarianceNewtonStep(ce.Logistic(), learner.domain, classes=("spam", "ham"))
    rows = frame.iloc[0], dict(frame.iloc[1][::-1]), frame.iloc[2:3, ::-1], sparse.csr_array(X[3:4]), X[4]
    np.testing.assert_array_equal([stream.update(x, word) for x, word in zip(rows, words)], expected[1:6])
    with pytest.raises(ce.DataError, match="two classes, but has 3"):
        stream.update(X[0], "eggs")
    with pytest.raises(ce.DataError, match="no column in X for the weight 'd'"):
        stream.update(frame.iloc[0].rename({"d": "e"}), "ham")


def test_columns_that_the_learner_does_not_use_may_be_missing():
    X, y = examples(ce.Squared(), 20)
    frame, learner = pd.DataFrame(X, columns=list("abcd")), online.OnlineNewtonStep(ce.Squared())
    expected = learner.fresh().run(X, y).iterates
    learner.start(["a", "b", "c", "d"])
    np.testing.assert_array_equal(learner.copy().run(frame.assign(e=np.nan), y).iterates, expected)
    rows = frame.assign(e=np.nan).to_dict("records")
    np.testing.assert_array_equal([learner.update(*pair) for pair in zip(rows, y)][:-1], expected[1:])
    for x, message in [({"a": 1.0}, "weight 'b'"), ([1, 2, [3], 4], "real numbers"), (list("1234"), "text")]:
        with pytest.raises(ce.DataError, match=message):
            learner.update(x, 1.0)


def test_rounding_does_not_depend_on_where_the_arrays_lie():
    """A loop that stores and sums is vectorised only where its arrays are far apart."""
    random, learner = np.random.default_rng(0), online.ProjectedGradient(ce.Squared())
    region = learner.start(4).region
    for w, x in random.normal(size=(50, 2, 4)):
        near, far = np.resize(w, (2, 100, 4))
        for rows, played in ((near, near[1:2]), (far, far[-1:])):
            state = State(rows[0], np.array([50.0, 0.0]), np.inf, None)
            learner._advance(
                state, region, Examples(ce.Squared(), x[None], np.ones(1), None), played, new_record(1)
            )
        np.testing.assert_array_equal(near[0], far[0])


@pytest.mark.parametrize("labels", [[1, 0, 1], [0, 1, 1], [1, -1, 1], [True, False, True], [0.0, 0.0, 2.0]])
def test_a_stream_gives_labels_the_sides_that_a_batch_does(labels):
    learner = online.OnlineNewtonStep(ce.Logistic())
    expected = learner.fresh().run(np.ones((3, 1)), labels).learner.w
    assert [learner.update([1.0], label) for label in labels][-1] == expected


def test_a_stream_never_guesses_a_side():
    learner = online.OnlineNewtonStep(ce.Logistic())
    with pytest.raises(ce.DataError, match="classes="):
        learner.update([1.0], "spam")
    learner.update([1.0], 1)
    with pytest.raises(ce.DataError, match="taken as \\+1"):
        learner.update([1.0], 2)


def test_a_run_is_a_value():
    X, y = examples(ce.Squared(), 50)
    learner = online.OnlineNewtonStep(ce.Squared(), ce.L2Ball(1))
    run = learner.run(X, y)
    regret, text = run.regret, repr(run)
    X[:], y[:] = 0, 0
    learner.update(np.ones(4), 1.0)[:] = 7
    run.learner.update(np.ones(4), 1.0)
    again = pickle.loads(pickle.dumps(run))
    assert (again.regret, repr(again)) == (regret, text) and learner.w.max() < 1
    assert not any(array.flags.writeable for array in (again.iterates, again.average, again.losses))
    line = run.plot(Figure().subplots(), label="$1").lines[0]
    assert line.get_ydata()[-1] == regret and line.get_label() == r"\$1"


def test_threads_do_not_share_state():
    X, y = examples(ce.Logistic(), 5000)
    learner = online.CovarianceNewtonStep(ce.Logistic(), ce.L1Ball(1)).start(4)
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: learner.copy().run(X, y).iterates, range(4)))
    assert all((run == runs[0]).all() for run in runs)


def test_faults_in_a_custom_loss_surface():
    def squared(z, y):
        return cp.square(z - y) / 2

    X, y = examples(ce.Squared(), 20)
    for slope, message in [
        (lambda z, y: 2 * (z - y), "does not match"),
        (lambda z, y: 1 / 0, "ZeroDivisionError"),
    ]:
        learner = online.OnlineNewtonStep(ce.CustomLoss(squared, slope, lambda z, y: 1.0))
        with pytest.raises(ce.DataError, match=message):
            learner.run(X, y)
        with pytest.raises(ce.DataError, match=message):
            learner.update(X[0], y[0])
    with pytest.raises(ce.DataError, match="needs the loss's derivative, but the loss has a kink, from abs"):
        online.OnlineNewtonStep(ce.CustomLoss(lambda z, y: cp.abs(z - y)))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: online.OnlineNewtonStep("logistic"), "expected a loss"),
        (lambda: online.OnlineNewtonStep(ce.Squared(), step_size=0), "step_size must be"),
        (lambda: online.CovarianceNewtonStep(ce.Squared(), smoothing=np.nan), "smoothing must be"),
        (lambda: online.OnlineNewtonStep(ce.Logistic(), classes=[1]), "two different labels"),
        (lambda: online.VovkAzouryWarmuth(ce.Logistic()), "Squared"),
        (lambda: online.PortfolioNewtonStep(ce.Squared()), "PortfolioLog"),
        (lambda: online.OnlineNewtonStep(ce.Squared()).w, "columns yet"),
        (lambda: online.OnlineNewtonStep(ce.Squared()).start(["a", "a"]), "distinct names"),
        (lambda: online.OnlineNewtonStep(ce.Squared()).start(6000), "at most 5,000 columns"),
        (
            lambda: online.OnlineNewtonStep.from_constants(ce.Squared(), ce.Reals(), [[1]], [1]),
            "bounded domain",
        ),
        (
            lambda: online.ProjectedGradient(ce.Squared()).run(sparse.eye(40_000), np.ones(40_000)),
            "in batches",
        ),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ce.DataError, match=message):
        build()
