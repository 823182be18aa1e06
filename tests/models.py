"""Small problems, and the same problems written by hand in cvxpy."""

import warnings

import cvxpy as cp
import numpy as np
from scipy import sparse

import cvx_expconcave as ce

LOSSES = {
    "squared": (ce.Squared(), lambda z, y: cp.square(z - y) / 2),
    "logistic": (ce.Logistic(), lambda z, y: cp.logistic(-cp.multiply(y, z))),
    "hinge": (ce.SquaredHinge(), lambda z, y: cp.square(cp.pos(1 - cp.multiply(y, z)))),
    "portfolio": (ce.PortfolioLog(), lambda z, y: -cp.log(z)),
    "poisson": (ce.Poisson(), lambda z, y: cp.exp(z) - cp.multiply(y, z)),
}
ROWS = np.array([[1.0, 1, 0, 0], [0, -1, 1, 1], [1, 0, 0, -1]])


def with_own_variable(w):
    sizes = cp.Variable(4)
    return [sizes >= w, sizes >= -w, cp.sum(sizes) <= 0.9]


CUSTOM = {
    "affine": lambda w: [w[0] <= w[1], 2 * w[2] <= 0.2, w[3] + w[0] == 0.3],
    "second-order": lambda w: [cp.norm(ROWS @ w - 0.1) <= 0.2 + w[3] / 4],
    "exponential": lambda w: [cp.sum(cp.exp(w)) <= 4.6],
    "semidefinite": lambda w: [
        cp.bmat([[0.3, w[0], w[1]], [w[0], 0.5, w[2]], [w[1], w[2], 0.6 - w[3]]]) >> 0
    ],
    "power": lambda w: [cp.PowCone3D(0.4 - w[1], 0.5 - w[2], w[0], 0.3)],
    "own variable": with_own_variable,
}
DOMAINS = {
    "reals": (ce.Reals(), lambda w: []),
    "l2": (ce.L2Ball(0.5), lambda w: [cp.norm(w) <= 0.5]),
    "l1": (ce.L1Ball(0.6), lambda w: [cp.norm1(w) <= 0.6]),
    "box": (ce.Box(-0.1, [0.3, 1, 1, np.inf]), lambda w: [w >= -0.1, w[:3] <= [0.3, 1, 1]]),
    "ball and orthant": (ce.L2Ball(0.5) & ce.NonNegative(), lambda w: [cp.norm(w) <= 0.5, w >= 0]),
    "simplex": (ce.Simplex(cap=0.45), lambda w: [w >= 0, w <= 0.45, cp.sum(w) == 1]),
    "polyhedron": (
        ce.Polyhedron(ROWS, [0.2, 0.4, 0.1], [[1, 1, 1, 1]], [0.5]),
        lambda w: [ROWS @ w <= [0.2, 0.4, 0.1], cp.sum(w) == 0.5],
    ),
    "groups": (
        ce.Groups("aabb", min={"b": 0.7}, max={"a": 0.1}),
        lambda w: [w[2] + w[3] >= 0.7, w[0] + w[1] <= 0.1],
    ),
    **{name: (ce.Constraints(build), build) for name, build in CUSTOM.items()},
}


def opaque(expression):
    """The loss in a form that cannot be differentiated, for the conic engine's own certificate."""
    return ce.CustomLoss(lambda z, y: sparse.eye_array(len(y)) @ expression(z, y))


def sample(loss, rows=60, columns=4, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    if loss == "portfolio":
        return np.exp(0.3 * X + np.linspace(0.05, 0, columns)), None
    scores = X @ np.resize([1.0, -0.6, 0.4, 0.05], columns) * 2 / np.sqrt(columns)
    if loss == "poisson":
        return X, random.poisson(np.exp(scores / 2)).astype(float)
    noisy = scores + random.normal(size=rows)
    return X, noisy if loss == "squared" else np.sign(noisy)


def by_hand(terms, X, y, constraints, penalty=lambda w: cp.sum_squares(w) / 2, weight=None, intercept=False):
    """The weights (then the intercept), the mean objective and the solved constraints."""
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    weight = np.ones(len(X)) if weight is None else weight
    limits = constraints(w)
    total = weight @ terms(X @ w + b if intercept else X @ w, y) + penalty(w)
    problem = cp.Problem(cp.Minimize(total), limits)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        problem.solve(solver="SCS", eps=1e-11, max_iters=50_000)
    return np.append(w.value, [b.value] * intercept), problem.value / len(X), limits


def nearest(target, constraints=None, **options):
    options = {"regularizer": ce.Ridge(0), "domain": constraints and ce.Constraints(constraints)} | options
    return ce.ERM(ce.Squared(), np.eye(len(target)), target, **options)


def own(size, **attributes):
    return cp.Variable(size, **attributes)
