import cvxpy as cp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cvx_expconcave.conic.cones import Cones

CONES = Cones(1, 2, (3, 3, 4), (3,), 2, (0.3, 0.5))
SIZE = len(CONES.owner)
SEEDS = st.integers(0, 10**6)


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
        *(cp.SOC(x[a], x[a + 1 : b]) for a, b in ((3, 6), (6, 9), (9, 13))),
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
    derivative = np.zeros((SIZE, SIZE))
    for rows, columns, entries in CONES.jacobian(point):
        derivative[rows, columns] = entries
    moves = 1e-7 * np.eye(SIZE)
    np.testing.assert_allclose(
        derivative, (CONES.project(point + moves) - CONES.project(point - moves)) / 2e-7, atol=1e-6
    )


def test_the_interior_point_is_interior():
    moved = CONES.interior() + 0.01 * np.random.default_rng(0).normal(size=(20, SIZE))
    np.testing.assert_array_equal(CONES.project(moved)[:, 1:], moved[:, 1:])
