"""A bare expression gets a built-in loss's fits, folds, constants, tails and online steps."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from models import DOMAINS, LOSSES, sample

import cvx_expconcave as ce
from cvx_expconcave import online


def both(name):
    return LOSSES[name][0], ce.CustomLoss(LOSSES[name][1])


@pytest.mark.parametrize("domain", ["reals", "simplex"])
@pytest.mark.parametrize("name", LOSSES)
def test_the_fit_and_the_folds_are_those_of_the_built_in_loss(name, domain):
    X, y = sample(name, 1_500)
    theirs, ours = (ce.ERM(loss, X, y, domain=DOMAINS[domain][0]).solve() for loss in both(name))
    assert ours.method == "Newton"
    assert np.linalg.norm(ours.w - theirs.w) <= ours.error_bound + theirs.error_bound < 1e-6
    theirs, ours = theirs.leave_one_out(), ours.leave_one_out()
    assert (
        np.linalg.norm(ours.weights - theirs.weights, axis=1) <= ours.error_bounds + theirs.error_bounds
    ).all()


@pytest.mark.parametrize("name", LOSSES)
def test_the_constants_are_on_the_safe_side_of_the_closed_forms_and_near_them(name):
    random, (closed, derived) = np.random.default_rng(0), both(name)
    low = random.uniform(0.05, 2, 300) if name == "portfolio" else 3 * random.normal(size=300)
    high, y = low + 10 ** random.uniform(-3, 1, 300), sample(name, 300)[1]
    y = np.zeros(300) if y is None else y
    exact, ours = closed.constants(low, high, y), derived.frozen(y).constants(low, high, y)
    near = 0.2 if name == "portfolio" else 1e-6  # φ′²/φ″ is level there, so no piece is monotone
    assert (ours.alpha <= exact.alpha * (1 + 1e-12)).all() and (ours.sigma <= exact.sigma * (1 + 1e-9)).all()
    np.testing.assert_allclose(ours.alpha, exact.alpha, rtol=near)
    for mine, best in zip(ours[1:4], exact[1:4]):
        assert (mine >= best * (1 - 1e-9)).all()
        np.testing.assert_allclose(mine, best, rtol=1e-6, atol=1e-12)


def test_a_dip_in_the_curvature_is_found_however_narrow():
    """The loss is straight, with a slope of 1, only within 1e-7 of 0.3."""
    loss = ce.CustomLoss(lambda z, y: z + cp.square(cp.pos(cp.abs(z - 0.3) - 1e-7)))
    assert loss.constants(-1, 1).alpha == 0
    check = ce.audit_loss(loss, -1, 1)["exp_concavity"]
    assert check.verdict == "violated" and check.witness["z"] == pytest.approx(0.3, abs=1e-7)


@pytest.mark.parametrize(
    ("expression", "sign", "endless"),
    [
        (lambda z, y: cp.logistic(-z), 1, True),
        (lambda z, y: cp.logistic(z) - z, 1, True),
        (lambda z, y: cp.exp(z), -1, True),
        (lambda z, y: cp.inv_pos(z), 1, True),
        (lambda z, y: -cp.sqrt(z), 1, True),
        (lambda z, y: cp.norm(cp.vstack([z, np.ones(len(y))]), axis=0) + z, -1, True),
        (lambda z, y: cp.square(cp.pos(1 - z)), 1, False),
        (lambda z, y: cp.pos(cp.exp(z) - 1e-200), -1, False),
        (lambda z, y: cp.pos(z), -1, False),
        (lambda z, y: cp.huber(z), 0, False),
        (lambda z, y: cp.exp(z) - 1e-12 * z, 0, False),
    ],
)
def test_the_tails(expression, sign, endless):
    assert [tail[0] for tail in ce.CustomLoss(expression).tails(np.ones(1))] == [sign, endless]


@pytest.mark.parametrize(
    "learner",
    [
        online.OnlineNewtonStep,
        online.ProjectedGradient,
        online.ExponentiatedGradient,
        online.FollowRegularizedLeader,
    ],
)
@pytest.mark.parametrize("name", LOSSES)
def test_the_online_steps_are_those_of_the_built_in_loss(name, learner):
    X, y = sample(name, 200)
    theirs, ours = (learner(loss, ce.Simplex()).run(X, y) for loss in both(name))
    np.testing.assert_allclose(ours.iterates, theirs.iterates, atol=1e-9)
    assert ours.regret == pytest.approx(theirs.regret, rel=1e-8) and ce.audit(ours).ok


def test_constants_by_row_follow_their_rows_online():
    X, y = sample("squared", 150)
    loss = ce.CustomLoss(lambda z, y: cp.square(z - np.tanh(y)) / 2)
    expected = online.ProjectedGradient(ce.Squared(), step_size=0.1).run(X, np.tanh(y))
    learner = online.ProjectedGradient(loss, step_size=0.1)
    np.testing.assert_allclose(learner.run(X[:140], y[:140]).iterates, expected.iterates[:140], atol=1e-13)
    for row in range(140, 150):
        learner = pickle.loads(pickle.dumps(learner))
        learner.update(X[row], y[row])
    np.testing.assert_allclose(learner.w, expected.learner.w, atol=1e-13)


def test_a_pickled_loss_holds_no_targets():
    y = np.random.default_rng(0).normal(size=100)
    loss = ce.CustomLoss(lambda z, y: cp.square(z - np.tanh(y))).frozen(y)
    assert loss.value(0.0, y).shape == y.shape and y[:1].tobytes() not in pickle.dumps(loss)


def exact_folds(X, y, start, height, width):
    """Each fold by Newton's method on its own piecewise quadratic, with exact line searches by bisection."""
    w, kept = start.copy(), 1 - np.eye(len(X))

    def gradients(w, rows):
        r = w @ X.T - y
        return kept[rows] * (r + height * np.clip(r, -width, width)) @ X + w

    rows = np.arange(len(X))
    for _ in range(30):
        inside = np.abs(w[rows] @ X.T - y) < width
        hessians = (kept[rows] * (1 + height * inside) @ (X[:, :, None] * X[:, None]).reshape(-1, 4)).reshape(
            -1, 2, 2
        )
        steps = -np.linalg.solve(hessians + np.eye(2), gradients(w[rows], rows)[..., None])[..., 0]
        sides = [np.sign(np.trunc((point @ X.T - y) / width)) for point in (w[rows], w[rows] + steps)]
        crossing = (kept[rows] * (sides[0] != sides[1])).any(axis=1)
        w[rows[~crossing]] += steps[~crossing]
        if not len(rows := rows[crossing]):
            return w
        steps, low, high = steps[crossing], np.zeros(len(rows)), np.ones(len(rows))
        for _ in range(50):
            middle = (low + high) / 2
            rising = (gradients(w[rows] + middle[:, None] * steps, rows) * steps).sum(axis=1) > 0
            low, high = np.where(rising, low, middle), np.where(rising, middle, high)
        w[rows] += high[:, None] * steps
    raise AssertionError("the reference did not converge")


@pytest.mark.parametrize("first", range(0, 500, 50))
def test_narrow_peaks_of_curvature(first):
    caught = 0
    for seed in range(first, first + 50):
        random = np.random.default_rng(seed)
        width, jump, n = (
            10 ** random.uniform(-8, -3),
            10 ** random.uniform(-3, -1.5),
            random.integers(210, 300),
        )
        X = random.normal(size=(n, 2))
        y, height = X[:, 0] + random.normal(size=n), jump / width
        loss = ce.CustomLoss(
            lambda z, y, h=height, m=width: cp.square(z - y) / 2 + h / 2 * cp.huber(z - y, m)
        )
        fit = ce.ERM(loss, X, y).solve()
        folds = fit.leave_one_out()
        exact = exact_folds(X, y, folds.weights, height, width)
        assert (np.linalg.norm(folds.weights - exact, axis=1) <= folds.error_bounds + 1e-15).all(), seed
        assert folds.error_bounds.max() <= 1e-6 * np.linalg.norm(fit.w)
        caught += (np.abs(exact @ X.T - y) < width).any()
    assert caught >= 10  # problems in which some fold ends with a row inside the peak


@pytest.mark.parametrize("width", [0.09, 0.1, 0.35, 0.5, 0.95])
def test_a_tail_that_is_flat_to_rounding_is_not_said_to_fall_for_ever(width):
    def hinge(z, y):
        return cp.huber(1 - cp.multiply(y, z), width) / (4 * width) + (1 - cp.multiply(y, z)) / 2 + width / 4

    assert [tail[0] for tail in ce.CustomLoss(hinge).tails(np.ones(1))] == [1, False]


def test_a_subclass_of_a_built_in_loss_is_traced_at_each_solve():
    widths = [1.0]

    class Adaptive(ce.Huber):
        delta = property(lambda self: widths[-1])

        def __init__(self):
            pass

    problem = ce.ERM(Adaptive(), np.ones((4, 1)), [0, 0, 0, 10], regularizer=ce.Ridge(0))
    assert problem.solve().w == pytest.approx(1 / 3)
    widths.append(3.0)
    assert problem.solve().w == pytest.approx(1)


def test_a_loss_that_is_not_convex_has_no_constants():
    with pytest.raises(ce.DataError, match="not convex"):
        ce.CustomLoss(lambda z, y: cp.multiply(y, cp.square(z))).constants(2, 3, -1)


def test_the_audit_of_a_loss_checks_its_targets():
    with pytest.raises(ce.DataError, match="y > 0"):
        ce.audit_loss(ce.Gamma(), -1, 1)
