"""Families of `Spec` in the shapes that people fit: tall, wide, sparse, with raw columns or rare levels."""

from dataclasses import replace

import cvxpy as cp
import numpy as np

from .spec import FORMULAS, Spec

DOMAINS = ("none", "none", "l2", "l1", "box", "orthant", "rows", "lasso", "ball and orthant")


def between(random, low, high):
    """A whole number, uniform in its logarithm."""
    return round(np.exp(random.uniform(np.log(low), np.log(high))))


def targets(random, loss, scores):
    if loss == "poisson":
        return 1.0 * random.poisson(np.exp(np.clip(scores / 2, -4, 4)))
    noisy = scores + random.logistic(size=len(scores))
    if loss == "squared":
        return noisy
    return np.append([1.0, -1.0], np.where(noisy[2:] > 0, 1.0, -1.0))


def limits(random, kind, w, pulls):
    """A domain or a lasso that mostly binds. `pulls` is about the gradient's size at 0."""
    d, size = len(w), random.choice([0.2, 0.5, 2])
    ball, count = size * np.linalg.norm(w), random.integers(1, min(2 * d, 20))
    A = random.normal(size=(count, d)) / np.maximum(np.abs(w), np.median(np.abs(w)))
    return {
        "none": {},
        "l2": {"l2": ball},
        "l1": {"l1": size * np.abs(w).sum()},
        "box": {"lower": -size * np.abs(w) * random.random(d), "upper": size * np.abs(w)},
        "orthant": {"lower": np.zeros(d)},
        "rows": {"A": A, "b": size * random.random(count)},
        "lasso": {"lasso": float(np.quantile(pulls, 0.9) * random.choice([0.03, 0.3]) + 1e-3)},
        "ball and orthant": {"lower": np.zeros(d), "l2": ball},
    }[kind]


def around(random, X, ridges=(0, 1e-6, 1e-2, 1, 1), domains=DOMAINS, scaled=True):
    """A problem on these columns, which have entries of about size 1."""
    (n, d), loss = X.shape, str(random.choice(list(FORMULAS)))
    w = random.normal(size=d)
    w /= np.std(X @ w) or 1
    y = targets(random, loss, X @ w + random.choice([0, 0.5]))
    scales = 10 ** (random.uniform(-2, 2, d) * (scaled and random.random() < 0.3))
    X, w = X * scales, w / scales
    weight = np.ones(n) if random.random() < 0.7 else random.exponential(size=n) * (np.arange(n) % 7 != 6)
    domain = limits(random, random.choice(domains), w, np.abs((y - y.mean()) @ X))
    return Spec(loss, X, y, weight, float(random.choice(ridges)), bool(random.random() < 0.5), **domain)


def columns(random, n, d):
    """Independent or correlated, and sometimes with heavy tails or an outlier."""
    X = random.normal(size=(n, d)) if random.random() < 0.7 else random.standard_t(4, (n, d))
    X += random.choice([0, 0, 1, 5]) * random.normal(size=(n, 1))
    if random.random() < 0.2:
        X[random.integers(n)] *= random.choice([5, 30])
    return X / X.std()


def market(random, n, d):
    X = np.exp(random.normal(size=(n, d)) * random.choice([0.01, 0.1]) + random.normal(size=(n, 1)) / 100)
    box = {"lower": np.zeros(d), "upper": np.full(d, random.choice([np.inf, np.pi / d]))}
    return Spec("portfolio", X, np.zeros(n), np.ones(n), float(random.choice([0, 1])), total=1.0, **box)


def tall(random):
    n = 50_000 if random.random() < 0.04 else between(random, 250, random.choice([2_000, 2_000, 50_000]))
    d = between(random, 2, 8 if n > 5_000 else 25)
    if random.random() < 0.1:
        return market(random, n, d)
    spec = around(random, columns(random, n, d))
    return replace(spec, loss_form="derivatives") if n < 5_000 and random.random() < 0.3 else spec


def many_columns(random):
    d = 300 if random.random() < 0.1 else between(random, 30, 300)
    n = round(d * random.uniform(2, 6))
    return market(random, n, d) if random.random() < 0.1 else around(random, columns(random, n, d))


def sparse(random):
    n, d = between(random, 60, 2_000), between(random, 8, 200)
    entries = random.normal(size=(n, d)) if random.random() < 0.5 else np.ones((n, d))
    density = random.choice([0.02, 0.1]) * random.exponential(size=d) + 1 / n  # some columns are empty
    return replace(around(random, entries * (random.random((n, d)) < density)), sparse=True)


def wide(random):
    n = between(random, 10, 80)
    if random.random() < 0.35:  # for the dense method, which needs no ridge
        d = round(n * random.uniform(1.1, 2))
        return market(random, n, d) if random.random() < 0.15 else around(random, columns(random, n, d))
    d = between(random, 250, 1_500) if random.random() < 0.97 else 5_500
    X, thinned = columns(random, n, d), bool(random.random() < 0.3)
    X *= random.random((n, d)) < (0.05 if thinned else 1)
    domains = ("none", "none", "l2", "l2", "box", "orthant", "ball and orthant")
    return replace(around(random, X, (1e-2, 1, 1, 100), domains, scaled=False), sparse=thinned)


def engine(random):
    solvers = [name for name in ("CLARABEL", "ECOS", "SCS") if name in cp.installed_solvers()]
    choices = [{"engine": "newton"}, {"engine": "conic"}, *({"solver": name} for name in solvers)]
    return choices[random.integers(len(choices))]


def engines(random):
    n, d = between(random, 12, 100), between(random, 2, 8)
    if random.random() < 0.1:
        return replace(market(random, n, d), options=engine(random))
    spec = replace(around(random, columns(random, n, d)), options=engine(random), cones=random.random() < 0.3)
    form = random.choice(["built-in", "built-in", "derivatives", "opaque"])
    if form == "opaque" and spec.options == {"engine": "newton"}:
        return spec
    # Nothing tells along which directions an opaque loss falls for ever, so it gets a ridge.
    return replace(spec, loss_form=str(form), ridge=max(spec.ridge, 1e-2 * (form == "opaque")))


def raw_column(random, n):
    """Years, incomes, seconds or milliseconds since 1970, or a reading with a large offset."""
    return [
        1.0 * random.integers(2000, 2025, n),
        np.round(np.exp(10.5 + 0.8 * random.normal(size=n))),
        1.7e9 + random.integers(0, random.choice([3_600, 30_000_000]), n),
        1.7e12 + random.integers(0, random.choice([10_000, 86_400_000]), n),
        101_325 + random.normal(size=n),
    ][random.integers(5)]


def uncentred(random):
    if random.random() < 0.06:  # for the matrix-free method
        spec = wide(random)
        return replace(spec, X=spec.X + random.choice([8, 2_000]), intercept=True, sparse=False)
    named = random.random() < 0.3
    n, d = between(random, 30, 100 if named else 2_000), between(random, 2, 8)
    loss, X, w = str(random.choice(list(FORMULAS))), random.normal(size=(n, d)), random.normal(size=d)
    for j in range(random.integers(1, min(d, 3) + 1)):
        X[:, j] = raw_column(random, n)
    w /= X.std(axis=0) * np.sqrt(d)
    y = targets(random, loss, (X - X.mean(axis=0)) @ w)
    domain = limits(random, random.choice(DOMAINS), w, np.full(d, np.sqrt(n)))
    if random.random() < 0.1:  # a domain without 0
        domain = {"lower": np.append(abs(w[0]) / 2, np.full(d - 1, -np.inf))}
    spec = Spec(loss, X, y, np.ones(n), float(random.choice([0, 1e-2, 1])), True, **domain)
    return replace(spec, options=engine(random) if named else {}, cones=random.random() < 0.15)


def rare_levels(random):
    """Levels of one to five rows, which often separate, beside common levels and continuous columns."""
    counts = [*random.integers(10, 40, random.integers(2, 4)), *random.integers(1, 6, random.integers(1, 5))]
    level = random.permutation(np.repeat(np.arange(len(counts)), counts))
    n, coding = len(level), random.choice(["reference", "reference", "all", "all and intercept"])
    dummies = np.eye(len(counts))[level][:, int(coding == "reference") :]
    X = np.column_stack([dummies, random.normal(size=(n, random.integers(0, 3)))])
    d, loss = X.shape[1], str(random.choice(["logistic", "logistic", "poisson", "hinge", "squared"]))
    y = targets(random, loss, X @ random.normal(size=d))
    ridge, size = float(random.choice([0, 0, 1e-6, 1e-2, 1])), random.choice([30.0, 100, 1_000, 10_000])
    if coding == "all and intercept" and not ridge:
        size = 30.0  # the gradient along the dependent direction is exp(−2·size), which 90 digits must show
    box = {"lower": np.full(d, -size), "upper": np.full(d, size)}
    domain = [{}, box, box, {"l2": size}][random.integers(4)]
    return Spec(loss, X, y, np.ones(n), ridge, bool(coding != "all"), sparse=random.random() < 0.2, **domain)


def hard_margins(random):
    """Separable rows whose losses vanish below rounding, under a tiny ridge or a loose domain."""
    n, d = between(random, 8, 20), random.integers(2, 5)
    loss, X = str(random.choice(["hinge", "logistic", "poisson"])), random.normal(size=(n, d))
    scores, size = X @ random.normal(size=d), random.choice([100.0, 300, 1_000])
    y = np.where(scores > np.median(scores), 1.0, -1.0)
    if loss == "hinge":
        return Spec(loss, X * 2.0 ** random.integers(10, 22), y, np.ones(n), 1e-10, True, refits=True)
    if loss == "poisson":
        y = random.integers(1, 5) * (scores == scores.max()) * 1.0
    elif random.random() < 0.85:  # two columns separate a few rows each, and the other rows overlap
        y, size = np.resize([1.0, -1], n), 3 * size
        X[:, :2] = y[:, None] * random.uniform(0.5, 1, (n, 2)) * (np.arange(n)[:, None] // 2 == [0, 1])
    box = {"lower": np.full(d, -size), "upper": np.full(d, size)}
    return Spec(loss, X, y, np.ones(n), 0.0, True, refits=True, **[box, {"l2": size}][random.integers(2)])
