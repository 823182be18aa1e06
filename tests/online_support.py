"""Data, domains and plain cvxpy references for the online learners."""

import cvxpy as cp
import numpy as np

import cvx_expconcave as ce

SIZE = 4
ROWS = np.array([[1.0, 1.0, 0.0, -1.0], [-1.0, 0.5, 2.0, 0.0]])

# Each domain, and the same set written by hand.
DOMAINS = {
    "reals": (ce.Reals(), lambda w: []),
    "ball": (ce.L2Ball(0.7), lambda w: [cp.norm(w) <= 0.7]),
    "l1": (ce.L1Ball(0.9), lambda w: [cp.norm1(w) <= 0.9]),
    "box": (ce.Box(0.1, 0.6), lambda w: [w >= 0.1, w <= 0.6]),
    "capped": (ce.Simplex(cap=0.4), lambda w: [w >= 0, w <= 0.4, cp.sum(w) == 1]),
    "orthant and ball": (ce.NonNegative() & ce.L2Ball(0.5), lambda w: [w >= 0, cp.norm(w) <= 0.5]),
    "rows and ball": (
        ce.Polyhedron(ROWS, [0.2, -0.1]) & ce.L2Ball(0.8),
        lambda w: [ROWS @ w <= [0.2, -0.1], cp.norm(w) <= 0.8],
    ),
    "cone": (
        ce.Constraints(lambda w: [cp.norm(w[1:]) <= w[0], w[0] <= 0.5]),
        lambda w: [cp.norm(w[1:]) <= w[0], w[0] <= 0.5],
    ),
}
SLOPES = {
    ce.Squared(): lambda z, y: z - y,
    ce.Logistic(): lambda z, y: -y / (1 + np.exp(y * z)),
    ce.SquaredHinge(): lambda z, y: -2 * y * max(1 - y * z, 0),
    ce.Poisson(): lambda z, y: np.exp(z) - y,
}


def examples(loss, count, size=SIZE, seed=0):
    random = np.random.default_rng(seed)
    if loss.targets == "none":
        return np.exp(0.2 * random.normal(size=(count, size)) + np.linspace(-0.03, 0.03, size)), None
    X = random.normal(size=(count, size)) / np.sqrt(size)
    scores = X @ random.normal(size=size)
    if loss.targets == "classes":
        return X, np.where(scores + random.logistic(size=count) > 0, 1.0, -1.0)
    if isinstance(loss, ce.Poisson):
        return X, random.poisson(np.exp(scores)).astype(float)
    return X, scores + 0.3 * random.normal(size=count)


def solved(problem):
    problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    return problem.variables()[0].value.copy()


def quadratic_minimizer(constraints, size=SIZE):
    """A function of A and b that minimises ½wᵀAw − b·w."""
    w, root, linear = cp.Variable(size), cp.Parameter((size, size)), cp.Parameter(size)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(root @ w) / 2 - linear @ w), constraints(w))

    def minimize(A, b):
        root.value, linear.value = np.linalg.cholesky(A).T, b
        return solved(problem)

    return minimize


def descent(slope, constraints, X, y, step_size, smoothing, increment):
    """The iterates of w ← the A-norm projection of w − step_size·A⁻¹g, where A grows by increment(x, g)."""
    minimize, A = quadratic_minimizer(constraints, X.shape[1]), smoothing * np.eye(X.shape[1])
    iterates = [minimize(A, np.zeros(len(A)))]
    for x, target in zip(X[:-1], y):
        g = slope(iterates[-1] @ x, target) * x
        A = A + increment(x, g)
        iterates.append(minimize(A, A @ iterates[-1] - step_size * g))
    return np.array(iterates)


def every_learner():
    """One learner of each kind, with defaults."""
    online, ball, portfolio = ce.online, ce.L2Ball(1), ce.PortfolioLog()
    return [
        online.CovarianceNewtonStep(ce.Logistic(), ball),
        online.OnlineNewtonStep(ce.Poisson(), ce.L1Ball(1)),
        online.FollowRegularizedLeader(ce.SquaredHinge(), ball & ce.NonNegative()),
        online.VovkAzouryWarmuth(ce.Squared(), ce.Box(-0.5, 0.5)),
        online.ProjectedGradient(ce.Squared()),
        online.ProjectedGradient(ce.Logistic(), ce.Simplex()),
        online.PortfolioNewtonStep(portfolio, ce.Simplex(cap=0.4)),
        online.ExponentiatedGradient(portfolio, ce.Simplex(cap=0.4)),
        online.ExponentialWeights(portfolio, samples=300),
    ]
