import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import opaque
from scipy.optimize import fsolve
from scipy.special import expit

import cvx_expconcave as ce
from cvx_expconcave.conic.cones import Cones
from cvx_expconcave.conic.interior import central_path

CONES = Cones(1, 2, (3, 3, 4), (3,), 2, (0.3, 0.5), rotated=frozenset([1]))
SIZE = len(CONES.owner)
SEEDS = st.integers(0, 10**6)


def dense(rows, columns, entries):
    matrix = np.zeros((SIZE, SIZE))
    matrix[rows, columns] = entries
    return matrix


def test_the_projection_is_the_one_that_cvxpy_finds():
    x, target = cp.Variable(SIZE), cp.Parameter(SIZE)
    root = np.sqrt(2)
    matrix = cp.bmat(
        [
            [x[13], x[14] / root, x[15] / root],
            [x[14] / root, x[16], x[17] / root],
            [x[15] / root, x[17] / root, x[18]],
        ]
    )
    constraints = [
        x[0] == 0,
        x[1:3] >= 0,
        matrix >> 0,
        *(cp.SOC(x[a], x[a + 1 : b]) for a, b in ((3, 6), (9, 13))),
        cp.quad_over_lin(x[8], x[6]) <= 2 * x[7],
    ]
    constraints += [
        cp.ExpCone(*x[19:22]),
        cp.ExpCone(*x[22:25]),
        cp.PowCone3D(*x[25:28], 0.3),
        cp.PowCone3D(*x[28:], 0.5),
    ]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - target)), constraints)
    for target.value in np.random.default_rng(0).normal(size=(15, SIZE)):
        problem.solve(solver="SCS", eps=1e-9)
        np.testing.assert_allclose(CONES.project(target.value), x.value, atol=1e-5)


@given(SEEDS)
def test_slack_and_dual_are_complementary_at_any_scale(seed):
    random = np.random.default_rng(seed)
    point = random.normal(size=SIZE) * 10 ** random.uniform(-6, 6, SIZE)
    slack = CONES.project(point)
    sizes = np.sqrt(np.bincount(CONES.owner, point**2))
    assert (np.abs(np.bincount(CONES.owner, slack * (slack - point))) <= 1e-13 * sizes**2).all()
    assert (np.abs(CONES.project(slack) - slack) <= 1e-13 * sizes[CONES.owner]).all()


@given(SEEDS)
def test_the_derivative_matches_differences(seed):
    point = np.random.default_rng(seed).normal(size=SIZE)
    derivative = dense(*CONES.jacobian(point))
    moves = 1e-7 * np.eye(SIZE)
    np.testing.assert_allclose(
        derivative, (CONES.project(point + moves) - CONES.project(point - moves)) / 2e-7, atol=1e-6
    )


def test_the_interior_point_is_interior():
    moved = CONES.interior() + 0.01 * np.random.default_rng(0).normal(size=(20, SIZE))
    np.testing.assert_array_equal(CONES.project(moved)[:, 1:], moved[:, 1:])


@given(SEEDS, st.floats(-8, 2))
def test_the_smoothed_projection_is_a_central_pair(seed, level):
    point, mu = np.random.default_rng(seed).normal(size=SIZE), np.full(SIZE, 10**level)
    slack = CONES.smoothed(point, mu)[0]
    np.testing.assert_allclose(CONES.sums(slack * (slack - point)), CONES.degree * mu, rtol=1e-5)
    np.testing.assert_array_equal(CONES.project(slack), slack)
    np.testing.assert_allclose(CONES.project(point - slack), 0, atol=1e-15)  # the dual is in the dual cone


def test_the_smoothed_derivative_matches_differences():
    mu = np.full(SIZE, 0.01)
    for point in np.random.default_rng(0).normal(size=(5, SIZE)):
        moves = 1e-6 * np.eye(SIZE)
        changes = [
            CONES.smoothed(point + move, mu)[0] - CONES.smoothed(point - move, mu)[0] for move in moves
        ]
        np.testing.assert_allclose(dense(*CONES.smoothed(point, mu)[1]), np.array(changes) / 2e-6, atol=1e-7)


def test_scaling_the_parts_apart_preserves_the_cones():
    random = np.random.default_rng(0)
    scales = CONES.preserving(random.uniform(0.1, 10, SIZE)[CONES.part])
    assert len(set(scales[6:9])) == len(set(scales[25:28])) == 3
    for point in CONES.project(random.normal(size=(20, SIZE))):
        for moved in (point * scales, point / scales):
            np.testing.assert_allclose(CONES.project(moved), moved, atol=1e-12)


def test_the_central_path_resolves_cones_of_every_size():
    """It projects a target whose cones differ by twelve digits, and gets each right to its own size."""
    random, eye = np.random.default_rng(0), np.eye(SIZE)
    sizes = 10.0 ** -random.integers(0, 13, SIZE)[CONES.owner]
    target, zeros = sizes * random.normal(size=SIZE), np.zeros(SIZE)
    *_, (_, (x, _, _)) = central_path(eye, -target, -eye, zeros, CONES, zeros, zeros, 1.0)
    np.testing.assert_allclose(x / sizes, CONES.project(target) / sizes, atol=1e-6)


def raw_rows(scale):
    """Logistic data, with one column this much larger than the others."""
    random = np.random.default_rng(1)
    X = random.normal(size=(60, 4))
    y = np.sign(X @ [1, -1, -0.7, 0.5] + random.logistic(size=60))
    return X * [1, 1, scale, 1], y


# A function of the weights, and its gradient.
SMOOTH = {
    "4-norm": (lambda w: cp.pnorm(w, 4), lambda w: (w / np.linalg.norm(w, 4)) ** 3),
    "fourth powers": (lambda w: cp.sum(w**4), lambda w: 4 * w**3),
    "power 1.5": (lambda w: cp.sum(cp.abs(w) ** 1.5), lambda w: 1.5 * np.sign(w) * np.abs(w) ** 0.5),
    "cosh": (lambda w: cp.sum(cp.exp(w) + cp.exp(-w) - 2), lambda w: 2 * np.sinh(w)),
}
LOGISTIC = {
    "newton": ce.Logistic(),
    "conic": opaque(lambda z, y: cp.logistic(-cp.multiply(y, z))),
}


def assert_stationary(point, bound, X, y, gradient, price, value=None):
    """Against the root of the optimality conditions. With a constraint's `value`, the price is unknown."""
    units = 1 / X.std(axis=0)

    def conditions(unknown):
        w, multiplier = unknown[:-1] * units, unknown[-1]
        slope = -(y * expit(-y * (X @ w))) @ X + multiplier * gradient(w) + (w if value else 0)
        return [*slope * units, value(w) if value else multiplier - price]

    root = fsolve(conditions, [*point / units + 1e-3, price], xtol=1e-15, full_output=True)[0]
    assert np.abs(conditions(root)).max() < 1e-13
    assert np.linalg.norm(root[:-1] * units - point) <= bound + 1e-14 <= 1e-6 * np.linalg.norm(point)
    np.testing.assert_allclose(point, root[:-1] * units, rtol=1e-6)  # the tiny weight too


@pytest.mark.parametrize("role", ["constraint", "penalty"])
@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("engine, scale", [("newton", 1e5), ("newton", 1e11), ("conic", 1e8)])
def test_a_cone_that_treats_all_weights_alike_beside_a_raw_column(engine, scale, name, role):
    (X, y), (function, gradient) = raw_rows(scale), SMOOTH[name]
    if role == "penalty":
        options, value = {"regularizer": ce.Regularizer(lambda w: 2 * function(w), 0)}, None
    else:
        options = {"domain": ce.Constraints(lambda w: [function(w) <= 0.3]), "regularizer": ce.Ridge(1)}
        value = lambda w: function(w).value - 0.3  # noqa: E731
    fit = ce.ERM(LOGISTIC[engine], X, y, **options).solve(engine)
    assert_stationary(fit.w, fit.error_bound, X, y, gradient, 2, value)
    if engine == "newton":
        fold = fit.leave_one_out([0])
        assert_stationary(fold.weights[0], fold.error_bounds[0], X[1:], y[1:], gradient, 2, value)


def test_a_raw_column_pushed_to_the_edge_of_the_entropy():
    X, y = raw_rows(1e10)
    penalty = ce.Regularizer(lambda w: 3 * cp.sum(cp.kl_div(w, 0.1)), 0)
    fit, rest = (
        ce.ERM(ce.Squared(), A, y, regularizer=penalty).solve("newton") for A in (X, np.delete(X, 2, axis=1))
    )
    assert abs(fit.w[2]) < 1e-24
    np.testing.assert_allclose(np.delete(fit.w, 2), rest.w, rtol=1e-9)


@pytest.mark.parametrize("unit", [1e-6, 1e-4, 1e6, 1e9])
def test_a_bound_on_squares_in_any_unit(unit):
    """cvxpy's cone holds 1 + t and 1 − t, in which a t far from 1 loses its digits."""
    random = np.random.default_rng(0)
    X, y, B = random.normal(size=(30, 4)), random.normal(size=30), random.normal(size=(4, 4))
    domain = ce.Constraints(lambda w: [cp.sum_squares(B @ w) <= (0.1 * unit) ** 2])
    fit = ce.ERM(ce.Squared(), X, unit * y, domain=domain, regularizer=ce.Ridge(0)).solve("newton")
    ball = ce.ERM(
        ce.Squared(), X @ np.linalg.inv(B), y, domain=ce.L2Ball(0.1), regularizer=ce.Ridge(0)
    ).solve()
    assert np.linalg.norm(B @ fit.w) == pytest.approx(0.1 * unit, rel=1e-12, abs=0)
    assert np.linalg.norm(fit.w / unit - np.linalg.solve(B, ball.w)) <= fit.error_bound / unit + 1e-13 < 1e-10


def test_forms_that_cvxpy_cannot_compile_as_they_stand():
    def solved(penalty):
        return ce.ERM(ce.Squared(), np.eye(2), [3, 4], regularizer=ce.Regularizer(penalty, 0)).solve().w

    np.testing.assert_allclose(
        solved(lambda w: cp.transforms.indicator([w[0] + 1j * w[1] == 1 + 2j])), [1, 2]
    )
    sums = solved(lambda w: cp.lambda_sum_largest(cp.diag(cp.cumsum(w)), 2) - 2 * w[0])
    np.testing.assert_allclose(sums, [3, 3])
    mean = solved(lambda w: cp.real(1j * w[0]) - 2 * cp.harmonic_mean(w - [3, 4]))
    np.testing.assert_allclose(mean, [4, 5])
    p = 1.23456789
    length = np.linalg.norm(solved(lambda w: cp.sum_squares(w) ** p))
    assert length + 2 * p * length ** (2 * p - 1) == pytest.approx(5, rel=1e-10)


@pytest.mark.parametrize("p", [1.6, 4 / 3, 1.5])
def test_a_power_keeps_its_domain(p):
    domain = ce.Constraints(lambda w: [w**p <= 1])
    fit = ce.ERM(ce.Squared(), np.eye(2), [3, -3], domain=domain).solve()
    np.testing.assert_allclose(fit.w, [1, 0], atol=1e-12)


def test_a_penalty_whose_slope_is_rounding_does_not_empty_the_domain():
    """kl_div brings the sum of its argument, which cancels here."""
    penalty = ce.Regularizer(lambda w: 3 * cp.sum(cp.kl_div(w - cp.mean(w) + 1, 1.0)), 0)
    domain = ce.Constraints(lambda w: [w[0] == cp.Variable(nonneg=True) + 0.5])
    fit = ce.ERM(ce.Squared(), np.eye(6), np.ones(6), domain=domain, regularizer=penalty).solve()
    np.testing.assert_allclose(fit.w, 1)
