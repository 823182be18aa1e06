"""The online learners: speed against plain loops, and the excess risk of the defaults against ERM's."""

from itertools import product

import cvxpy as cp
import numpy as np
from harness import Comparison, our_time, peer_time, relative_error
from scipy.optimize import brentq

import cvx_expconcave as ce
from cvx_expconcave.display import table
from cvx_expconcave.online.loops.reduced_hessian import FAILURES

ROWS, COLUMNS, RADIUS, STEP = 100_000, 20, 3.0, 12.0
LOSSES = ce.Logistic(), ce.Squared(), ce.SquaredHinge(), ce.Poisson()
LEARNERS = ce.online.CovarianceNewtonStep, ce.online.OnlineNewtonStep, ce.online.FollowRegularizedLeader


def unit_rows(random, rows, columns, condition=1.0):
    rotation = np.linalg.qr(random.normal(size=(columns, columns)))[0]
    X = random.normal(size=(rows, columns)) * np.geomspace(1, condition**-0.5, columns) @ rotation
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def model(random, columns, length):
    w = random.normal(size=columns)
    return w * length / np.linalg.norm(w)


def numpy_loop(X, y):
    """Algorithm 1 with Sherman–Morrison, and an eigendecomposition only where a step leaves the ball."""
    w, matrix, inverse, iterates = np.zeros(COLUMNS), np.eye(COLUMNS), np.eye(COLUMNS), np.empty(X.shape)
    for t, (x, label) in enumerate(zip(X, y)):
        iterates[t] = w
        matrix += np.outer(x, x)
        image = inverse @ x
        inverse -= np.outer(image, image) / (1 + x @ image)
        w = w + STEP * label / (1 + np.exp(label * (w @ x))) * (inverse @ x)
        if w @ w > RADIUS**2:
            w = onto_ball(matrix, w)
    return iterates


def onto_ball(matrix, w):
    values, vectors = np.linalg.eigh(matrix)
    pull = values * (w @ vectors)
    shift = brentq(lambda s: np.linalg.norm(pull / (values + s)) - RADIUS, 0, np.linalg.norm(pull) / RADIUS)
    return vectors @ (pull / (values + shift))


def cvxpy_loop(X, y):
    """One problem, compiled once, with parameters for each step."""
    w, root, linear = cp.Variable(COLUMNS), cp.Parameter((COLUMNS, COLUMNS)), cp.Parameter(COLUMNS)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(root @ w) / 2 - linear @ w), [cp.norm(w) <= RADIUS])
    matrix, iterates = np.eye(COLUMNS), [np.zeros(COLUMNS)]
    for x, label in zip(X, y):
        matrix += np.outer(x, x)
        root.value = np.linalg.cholesky(matrix).T
        linear.value = matrix @ iterates[-1] + STEP * label / (1 + np.exp(label * (iterates[-1] @ x))) * x
        problem.solve("CLARABEL")
        iterates.append(w.value)
    return np.array(iterates[:-1])


def speed(random, place, length):
    X = unit_rows(random, ROWS, COLUMNS)
    y = np.where(X @ model(random, COLUMNS, length) + random.logistic(size=ROWS) > 0, 1.0, -1.0)
    learner = ce.online.CovarianceNewtonStep(ce.Logistic(), ce.L2Ball(RADIUS), STEP, 1.0)

    def stream():
        streaming = learner.fresh()
        for x, label in zip(X, y):
            streaming.update(x, label)

    work, few = f"Algorithm 1, {ROWS:,} × {COLUMNS}, optimum {place} a ball", 500
    ours, run = our_time(lambda: learner.fresh().run(X, y))
    plain, expected = peer_time(lambda: numpy_loop(X, y))
    conic, found = peer_time(lambda: cvxpy_loop(X[:few], y[:few]))
    errors = relative_error(found, expected[:few]), relative_error(run.iterates, expected)
    yield Comparison(f"{work}: run", "numpy loop", plain, ours, 20, None, errors[1])
    yield Comparison(f"{work}: run", "cvxpy, extrapolated", conic * ROWS / few, ours, 300, *errors)
    yield Comparison(f"{work}: update", "numpy loop", plain, our_time(stream)[0], 0.5)


class Refactorising(ce.online.OnlineNewtonStep):
    """The same learner, with every step left to the batch active-set method."""

    def _first_state(self, region, columns):
        state = super()._first_state(region, columns)
        state.factor.counts[FAILURES] = 2**60  # so many that it never tries an update
        return state


def updates(random, name, domain, rows, columns):
    """Why the online loops have an active-set method of their own."""
    X = unit_rows(random, rows, columns)
    y = X @ model(random, columns, 2.0) + random.normal(size=rows)
    ours, run = our_time(lambda: ce.online.OnlineNewtonStep(ce.Squared(), domain).run(X, y))
    batch, expected = peer_time(lambda: Refactorising(ce.Squared(), domain).run(X, y))
    work, error = (
        f"Newton step, {rows:,} × {columns}, {name}",
        relative_error(run.iterates, expected.iterates),
    )
    return Comparison(work, "our batch active-set method", batch, ours, our_error=error)


def population(random, loss, radius, columns, condition, length):
    X = unit_rows(random, 2000, columns, condition)
    scores, chances = X @ model(random, columns, length * radius), None
    if loss.targets == "classes":
        X, y = np.vstack([X, X]), np.repeat([1, -1], len(X))
        chances = 1 / (1 + np.exp(-y * np.tile(scores, 2)))
    elif isinstance(loss, ce.Poisson):
        y = random.poisson(np.exp(scores))
    else:
        y = scores + 0.5 * random.normal(size=len(X))
    return ce.studies.Distribution(loss, X, y, domain=ce.L2Ball(radius), probabilities=chances)


def excess_ratios(random, source, repeats=16):
    """With one free direction an excess is a χ² of one degree, so a ratio of few samples is mostly noise."""
    excess = np.zeros(1 + 2 * len(LEARNERS))
    for _ in range(repeats):
        X, y = source.sample(10_000, random)
        fit = ce.ERM(source.loss, X, y, domain=source.domain, regularizer=ce.Ridge(0)).solve()
        runs = [kind(source.loss, source.domain).run(X, y) for kind in LEARNERS]
        averages = [w for run in runs for w in (run.average, run.tail_average)]
        excess += [source.excess(w) for w in (fit.w, *averages)]
    return excess[1:] / excess[0]


def defaults(random):
    """Radii from 0.5 to 5, 2 to 50 columns, condition 1 or 100, and a true model in or out of the ball."""
    cases = list(product(LOSSES, (0.5, 2.0, 5.0), (2, 10, 50), (1.0, 100.0), (0.8, 1.25)))
    logs = np.log([excess_ratios(random, population(random, *case)) for case in cases])
    groups = {"all": [True] * len(cases)}
    groups |= {str(loss): [case[0] == loss for case in cases] for loss in LOSSES}
    groups |= {f"‖true w‖ = {length}R": [case[-1] == length for case in cases] for length in (0.8, 1.25)}
    rows = [[name, *np.exp(logs[chosen].mean(axis=0)).round(2)] for name, chosen in groups.items()]
    rows.append(["worst case", *np.exp(logs.max(axis=0)).round(1)])
    rows.append(["cases past 10×", *(logs > np.log(10)).sum(axis=0)])
    title = "Excess risk of the defaults over ERM's at n = 10,000 (geometric means; the target is 4)\n"
    return title + table(["cases", *(name for kind in LEARNERS for name in (kind.__name__, "tail"))], rows)


def comparisons(random):
    yield from speed(random, "inside", 0.5 * RADIUS)
    yield from speed(random, "on", 1.5 * RADIUS)
    (apart,) = random.spawn(1)
    yield updates(apart, "box", ce.Box(-0.5, 0.5), 20_000, 20)
    yield updates(apart, "simplex", ce.Simplex(), 20_000, 20)
    yield updates(apart, "box", ce.Box(-0.5, 0.5), 5_000, 200)
    yield defaults(random)
