"""Separated data: a bounded domain of any size has an answer, and an open one has a `NoMinimizerError`."""

import cvxpy as cp
import numpy as np
import pytest
from campaign import Spec, distance, minimizer
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import expit, logsumexp

import cvx_expconcave as ce
from cvx_expconcave.solvers.existence import require_minimizer
from cvx_expconcave.solvers.hard_margin import HardMargin
from cvx_expconcave.solvers.lexicographic import LexicographicAfresh
from cvx_expconcave.solvers.method import Task

PLAIN = {"regularizer": ce.Ridge(0), "intercept": True}
LOSSES = {"logistic": ce.Logistic(), "poisson": ce.Poisson()}
SIDES = {"logistic": 1, "poisson": -1}  # where the flagged rows' losses vanish


def flagged(loss, counts=(12,), n=80):
    """Flags for so many rows each, all of one class or of count 0, and then one ordinary column."""
    random = np.random.default_rng(0)
    x, groups = random.normal(size=n), np.repeat(np.arange(len(counts) + 1), [*counts, n - sum(counts)])
    flags = groups[:, None] == np.arange(len(counts))
    if loss == "logistic":
        y = np.where(flags.any(axis=1) | (x + random.logistic(size=n) > 0), 1.0, -1.0)
    else:
        y = random.poisson(np.exp(x / 2)) * ~flags.any(axis=1) * 1.0
    return np.column_stack([flags, x]), y


def ordinary(loss, X, y):
    """The last weight and the intercept that fit the rows with no flag, in 90 digits."""
    rest = ~X[:, :-1].any(axis=1)
    spec = Spec(loss, X[rest, -1:], y[rest], np.ones(rest.sum()), 0.0, True)
    return minimizer(spec, np.zeros(2))[0].astype(float)


def log_masses(loss, X, y):
    """For each flag, the logarithm of its rows' loss at a weight of 0, in the exponential form."""
    slope, intercept = ordinary(loss, X, y)
    return np.array([logsumexp(-SIDES[loss] * (slope * X[flag > 0, -1] + intercept)) for flag in X.T[:-1]])


def assert_bounded(point, bound, exact):
    assert np.linalg.norm(point - exact) <= bound <= 1e-8 * np.linalg.norm(exact)


@pytest.mark.parametrize("sizes", [(100, 100, 100), (1e6, 1e6, 1e6), (45, 1e3, 1e6)])
@pytest.mark.parametrize("loss", LOSSES)
def test_flags_go_to_their_bounds(loss, sizes):
    (X, y), box = flagged(loss, (3, 4, 5)), np.append(sizes, 50)
    fit = ce.ERM(LOSSES[loss], X, y, domain=ce.Box(-box, box), **PLAIN).solve("newton")
    assert_bounded(fit.point, fit.error_bound, np.append(SIDES[loss] * box[:3], ordinary(loss, X, y)))
    np.testing.assert_allclose(fit.point[3:], ordinary(loss, X, y), rtol=1e-9)
    side = "upper" if loss == "logistic" else "lower"
    prices = {
        f"Box.{side}[{j}]": np.exp(mass - sizes[j]) / 80 for j, mass in enumerate(log_masses(loss, X, y))
    }
    assert fit.binding == pytest.approx(prices, rel=1e-6, abs=0)


@pytest.mark.parametrize("radius", [300, 1e6])
@pytest.mark.parametrize("form", ["L1Ball", "L2Ball", "Polyhedron", "cone"])
@pytest.mark.parametrize("loss", LOSSES)
def test_flags_share_a_budget(loss, form, radius):
    X, y = flagged(loss, (3, 9))
    rest, (first, second), side = ordinary(loss, X, y), log_masses(loss, X, y), SIDES[loss]
    domain = {
        "L1Ball": ce.L1Ball(radius),
        "L2Ball": ce.L2Ball(radius),
        "Polyhedron": ce.Polyhedron([[side, side, np.sign(rest[0])]], [radius]),
        "cone": ce.Constraints(lambda w: [cp.norm(cp.hstack([w[:2], w[2:] / 2, w[2:] / 2])) <= radius]),
    }[form]
    if form in ("L1Ball", "Polyhedron"):  # the two losses are equal
        sizes = (radius - abs(rest[0]) + np.array([1, -1]) * (first - second)) / 2
    else:  # or in proportion to the weights
        reach = np.sqrt(radius**2 - rest[0] ** 2 / (2 if form == "cone" else 1))

        def imbalance(angle):
            return first - second - reach * (np.cos(angle) - np.sin(angle)) + np.log(np.tan(angle))

        angle = brentq(imbalance, 0.1, 1.4, xtol=1e-17)
        sizes = reach * np.array([np.cos(angle), np.sin(angle)])
    fit = ce.ERM(LOSSES[loss], X, y, domain=domain, **PLAIN).solve("newton")
    assert_bounded(fit.point, fit.error_bound, np.append(side * sizes, rest))
    assert len(fit.binding) == 1


@pytest.mark.parametrize("size", [100, 1e6])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_reference_level_that_separates(form, size):
    groups, y = np.repeat([0, 1, 2], [4, 6, 8]), np.r_[[0] * 4, [0, 0, 0, 0, 1, 1], [0, 0] + [1] * 6]
    X = form(np.eye(3)[groups][:, 1:])
    fit = ce.ERM(ce.Logistic(), X, y, domain=ce.Box(-size, size), **PLAIN).solve("newton")
    assert_bounded(fit.point, fit.error_bound, [size - np.log(6), size, np.log(3) - size])


def test_a_column_that_separates_but_for_its_ties():
    x, y = np.array([[0.5], [1], [2], [2], [2], [2.25], [7]]), [0, 0, 0, 1, 1, 1, 1]
    fit = ce.ERM(ce.Logistic(), x, y, domain=ce.Box(-1e4, 1e4), **PLAIN).solve("newton")
    assert_bounded(fit.point, fit.error_bound, [1e4, np.log(2) - 2e4])


@pytest.mark.parametrize("ridge", [1e-40, 1e-200])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_faint_ridge_holds_a_flag(loss, ridge):
    X, y = flagged(loss)
    size = brentq(lambda w: log_masses(loss, X, y)[0] - w - np.log(ridge * w), 1, 800, xtol=1e-15)
    fit = ce.ERM(LOSSES[loss], X, y, regularizer=ce.Ridge(ridge), intercept=True).solve("newton")
    assert_bounded(fit.point, fit.error_bound, np.append(SIDES[loss] * size, ordinary(loss, X, y)))


@pytest.mark.parametrize("size", [10, 14, 18, 25])
def test_the_bound_holds_where_the_levels_are_close(size):
    """The later rows' force then moves the first level by far more than rounding."""
    (X, y), box = flagged("logistic", (3, 4, 5)), np.array([size, 1.5 * size, 2 * size, 50])
    problem = ce.ERM(ce.Logistic(), X, y, domain=ce.Box(-box, box) & ce.L2Ball(2.6 * size), **PLAIN)
    found = LexicographicAfresh().solve(Task(problem.objective, problem.region))
    spec = Spec("logistic", X, y, np.ones(80), 0.0, True, -box, box, l2=2.6 * size)
    assert distance(found.point, minimizer(spec, found.point)[0]) <= found.error_bound <= 1e-8 * size


def test_folds_and_the_one_that_creates_the_separation():
    X, y = flagged("logistic", (3, 4), n=30)
    y[0] = -1  # only this row keeps the first flag from separating
    folds = ce.ERM(ce.Logistic(), X, y, domain=ce.Box(-500, 500), **PLAIN).solve().leave_one_out()
    assert_bounded(folds.points[0], folds.error_bounds[0], np.r_[500, 500, ordinary("logistic", X, y)])
    for row in (3, 20):
        kept = ~X[:, 1].astype(bool) & (np.arange(30) != row)
        spec = Spec("logistic", X[kept][:, [0, 2]], y[kept], np.ones(kept.sum()), 0.0, True)
        exact = np.insert(minimizer(spec, np.zeros(3))[0].astype(float), 1, 500)
        assert_bounded(folds.points[row], folds.error_bounds[row], exact)


def test_refinement_is_spared_where_it_cannot_succeed():
    fit = ce.ERM(ce.Logistic(), *flagged("logistic"), domain=ce.Box(-100, 100), **PLAIN).solve()
    assert (fit.w[0], fit.method, list(fit.failures)) == (100, "lexicographic", ["Newton"])


def test_every_level_beside_an_intercept():
    """The columns are dependent, but the rare level's loss of 1e-26 still leaves only one minimiser."""
    groups, y = np.repeat([0, 1, 2], [6, 8, 1]), np.r_[[0, 0, 0, 0, 1, 1], [0, 0] + [1] * 6, 0]
    fit = ce.ERM(ce.Logistic(), np.eye(3)[groups], y, domain=ce.Box(-30, 30), **PLAIN).solve()
    assert_bounded(fit.point, fit.error_bound, [30 - np.log(6), 30, -30, np.log(3) - 30])


def test_a_fold_that_escapes_past_the_bounds():
    X, y = flagged("logistic", (3, 4), n=30)
    y[0] = -1
    fit = ce.ERM(ce.Logistic(), X, y, domain=ce.Box(upper={1: 500}), **PLAIN).solve()
    with pytest.raises(ce.NoMinimizerError, match=r"without row 0.*weights of 0 grow"):
        fit.leave_one_out([0])


def test_a_flag_that_has_lost_its_only_row():
    X, y = flagged("logistic", (1, 4))
    problem = ce.ERM(ce.Logistic(), X, y, domain=ce.Box(-500, 500), **PLAIN)
    fit = problem.without(0).solve("newton")
    np.testing.assert_allclose(fit.point, np.r_[0, 500, ordinary("logistic", X, y)], atol=1e-9)
    assert fit.error_bound == np.inf
    assert np.flatnonzero(fit.solution.witness.move).tolist() == [0]


@pytest.mark.parametrize("seed", range(4))
def test_zero_counts_beside_a_repeated_row(seed):
    X, box = np.round(np.random.default_rng(seed).normal(size=(5, 3)) * 30)[[0, 0, 2, 3, 4]], 10
    fit = ce.ERM(ce.Poisson(), X, [2, 5, 0, 0, 0], domain=ce.Box(-box, box), **PLAIN).solve("newton")
    w = cp.Variable(3)
    cp.Problem(cp.Minimize(cp.log_sum_exp((X[2:] - X[0]) @ w)), [cp.abs(w) <= box]).solve("CLARABEL")
    assert logsumexp((X[2:] - X[0]) @ fit.w) <= logsumexp((X[2:] - X[0]) @ np.clip(w.value, -box, box)) + 1e-9
    np.testing.assert_allclose(fit.w, w.value, atol=1e-3)
    assert fit.predict(X[:1])[0] == pytest.approx(np.log(3.5))


@pytest.mark.parametrize(
    "penalty",
    [
        lambda w: 0 * w[0],
        lambda w: cp.norm1(w[1:]),
        lambda w: cp.sum_squares(w[1:]),
        lambda w: cp.huber(w[1]),
    ],
)
def test_a_regulariser_that_spares_the_flag(penalty):
    X, y = flagged("logistic")
    options = {"regularizer": ce.Regularizer(penalty, 0), "intercept": True}
    with pytest.raises(ce.NoMinimizerError, match=r"weights of 0 grow.*bounded domain"):
        ce.ERM(ce.Logistic(), X, y, **options).solve()
    fit = ce.ERM(ce.Logistic(), X, y, domain=ce.Box(-100, 100), **options).solve()
    w, b = cp.Variable(2), cp.Variable()
    losses = cp.logistic(-cp.multiply(y[12:], X[12:] @ w + b))
    cp.Problem(cp.Minimize(cp.sum(losses) + penalty(w)), [w[0] == 100]).solve("CLARABEL")
    np.testing.assert_allclose(fit.point, np.append(w.value, b.value), atol=1e-4)


def test_a_regulariser_that_is_level_along_the_way_out():
    X, y = flagged("logistic", (5, 5))
    fused = ce.Regularizer(lambda w: cp.abs(w[0] - w[1]), 0)
    with pytest.raises(ce.NoMinimizerError, match=r"a regulariser that penalises them$"):
        ce.ERM(ce.Logistic(), X, y, regularizer=fused).solve()


def test_a_faint_charge_is_enough_for_a_minimiser():
    X, y = flagged("logistic", (5, 5))
    faint = ce.Regularizer(lambda w: 1e-9 * cp.norm(w[:2]) + cp.abs(w[2]), 0)
    assert ce.ERM(ce.Logistic(), X, y, regularizer=faint).solve().error_bound < 1e-4


@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
def test_a_cone_that_leaves_the_way_open(solver):
    cone = ce.Constraints(lambda w: [cp.square(w[1]) <= w[0]])
    with pytest.raises(ce.NoMinimizerError):
        ce.ERM(ce.Logistic(), *flagged("logistic"), domain=cone, **PLAIN).solve(solver=solver)


def test_a_hard_margin_in_a_small_ball():
    X, y = 1e6 * np.array([[1.0, 1], [2, -1], [-1, -1], [-3, 0.5]]), np.array([1.0, 1, -1, -1])
    problem = ce.ERM(ce.SquaredHinge(), X, y, domain=ce.L2Ball(1e-3), regularizer=ce.Ridge(1e-6))
    found = HardMargin().solve(Task(problem.objective, problem.region))
    spec = Spec("hinge", X, y, np.ones(4), 1e-6, l2=1e-3)
    assert distance(found.point, minimizer(spec, found.point)[0]) <= found.error_bound <= 1e-12


ENDLESS = {
    "logistic": ce.CustomLoss(lambda z, y: cp.logistic(-cp.multiply(y, z))),
    "cross-entropy": ce.CustomLoss(lambda z, y: cp.logistic(z) - cp.multiply((y + 1) / 2, z)),
    "exponential": ce.CustomLoss(lambda z, y: cp.exp(-cp.multiply(y, z))),
    "with derivatives": ce.CustomLoss(
        lambda z, y: cp.logistic(-cp.multiply(y, z)),
        lambda z, y: -y * expit(-y * z),
        lambda z, y: expit(z) * expit(-z),
    ),
}


@pytest.mark.parametrize("labels", ["some rows", "every row", "one class"])
@pytest.mark.parametrize("loss", ENDLESS)
def test_a_custom_loss_that_falls_for_ever(loss, labels):
    X, y = flagged("logistic", n=40)
    y = {"some rows": y, "every row": np.sign(X[:, 1]), "one class": np.ones(40)}[labels]
    ridge = ce.Ridge(float(labels == "one class"))
    with pytest.raises(ce.NoMinimizerError):
        ce.ERM(ENDLESS[loss], X, y, regularizer=ridge, intercept=True).solve()


@pytest.mark.parametrize("kink", [0, 1])
def test_losses_that_underflow_are_not_taken_for_flat(kink):
    """The minimiser is unique, at the box's corner. Well before that, every loss is 0 in floating point."""
    loss = ce.CustomLoss(lambda z, y: cp.exp(-z) + kink * cp.pos(-z))
    problem = ce.ERM(loss, [[1.0, 1], [2, 2]], domain=ce.Box(0, 1e5), regularizer=ce.Ridge(0))
    with pytest.raises(ce.ConvergenceError):
        problem.solve()


@pytest.mark.parametrize("shape", [cp.pos, lambda u: cp.huber(cp.pos(u)), lambda u: cp.pos(cp.exp(u) - 1e-3)])
def test_a_custom_loss_that_reaches_its_floor(shape):
    X = flagged("logistic", n=40)[0]
    problem = ce.ERM(ce.CustomLoss(lambda z, y: shape(1 - cp.multiply(y, z))), X, np.sign(X[:, 1]), **PLAIN)
    require_minimizer(problem.objective, problem.region)
