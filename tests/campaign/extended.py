"""Minimisers of large problems in long double, whose rounding is 2,048 times finer than the library's.

Newton's method runs on the optimality conditions of a guessed face, which is corrected until every condition
holds. The residuals are in long double, on centred columns. The linear systems are solved in double, as in
iterative refinement: that slows the convergence but does not move its limit. The accuracy is estimated by
solving those systems for residuals of the size of the rounding.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

LONG = np.longdouble
EPS = np.finfo(LONG).eps
_ITERATIONS = 80
_LONG_GRAM = 1e6  # n·d² up to which the Hessian is in long double, where exp(−10,000) is not 0
_SINGULAR = 3e-15  # reciprocal condition number, past which refinement need not converge
_CANCELLING = "poisson", "gamma", "tweedie", "binomial"  # their slopes are differences


class Reference(NamedTuple):
    point: np.ndarray
    value: float
    accuracy: float  # of the point; infinite if it is only known to be stationary
    value_accuracy: float


def derivatives(loss, z, y):
    if loss == "squared":
        return (z - y) ** 2 / 2, z - y, np.ones_like(z)
    if loss == "hinge":
        short = np.maximum(1 - y * z, 0)
        return short**2, -2 * y * short, 2.0 * (short > 0)
    if loss == "portfolio":
        return -np.log(z), -1 / z, 1 / z**2
    if loss == "poisson":
        rate = np.exp(z)
        return rate - y * z, rate - y, rate
    if loss == "gamma":
        return z + y * np.exp(-z), 1 - y * np.exp(-z), y * np.exp(-z)
    if loss == "tweedie":
        falling, rising = y * np.exp(-z / 4), np.exp(3 * z / 4)
        return 4 * falling + 4 * rising / 3, rising - falling, (falling + 3 * rising) / 4
    if loss == "binomial":
        return y * np.array(derivatives("logistic", z, 1)) + (1 - y) * np.array(
            derivatives("logistic", z, -1)
        )
    if loss == "huber":
        slope = np.clip(z - y, -1, 1)
        return slope * (z - y - slope / 2), slope, 1.0 * (np.abs(z - y) < 1)
    small = np.exp(-np.abs(z))
    slope = -y * np.where(y * z > 0, small, 1) / (1 + small)
    return np.log1p(small) + np.maximum(-y * z, 0), slope, small / (1 + small) ** 2


class Centred:
    """The objective with the intercept b + shift·w in place of b.

    Only columns far from 0 are shifted, since a rare level's zeros keep its tiny gradient free of rounding.
    """

    def __init__(self, spec):
        keep, self.spec = spec.weight > 0, spec
        design = spec.design[keep]
        mean = design.mean(axis=0)
        far = spec.intercept & (design.min(axis=0) * design.max(axis=0) > 0)
        self.mask, self.center = spec.padded(1.0), spec.padded(spec.center)
        self.shift = np.where(far, mean, 0) * self.mask
        self.X, self.y, self.weight = design.astype(LONG), spec.y[keep], spec.weight[keep]
        self.offset = spec.offsets[keep]
        if self.shift.any():
            self.X -= self.shift
            design = self.X.astype(float)
        self.rough, self.sizes = design, np.abs(design)
        self.units = 1 / np.where(self.sizes.any(axis=0), self.sizes.max(axis=0), 1)

    def moved(self, x, side):
        """Into the centred coordinates (+1), or back (−1)."""
        x = np.array(x, LONG)
        x[-1] += side * (self.shift @ x)
        return x

    def predictions(self, x):
        return np.dot(self.X, x) + self.offset

    def terms(self, x):
        return np.array(derivatives(self.spec.loss, self.predictions(x), self.y)) * self.weight

    def total(self, slopes):
        """Xᵀ·slopes. numpy sums pairwise along the contiguous axis, which `dot` does not."""
        return np.multiply(self.X.T, slopes, order="C").sum(axis=1)

    def penalty(self, x):
        return self.spec.ridge / 2 * (self.mask @ x**2) + self.spec.lasso * (self.mask @ abs(x - self.center))

    def value(self, x):
        """The objective, and the size of the numbers whose rounding it inherits."""
        values, slopes, _ = self.terms(x)
        size = np.abs(values).sum() + np.abs(slopes) @ (
            self.sizes @ np.abs(x).astype(float) + np.abs(self.offset)
        )
        return values.sum() + self.penalty(x), size + self.penalty(x) + self.spec.lasso * abs(
            self.center
        ).sum()


class Face:
    """The weights held at a bound or a kink, the signs of the others, and the constraints that bind.

    The constraints are the rows, then the sum, the L1 ball and the L2 ball.
    """

    def __init__(self, form, x):
        spec, self.form, self.rows = form.spec, form, form.spec.rows
        self.lower, self.upper = spec.padded(spec.lower, -np.inf), spec.padded(spec.upper, np.inf)
        self.kinked = (form.mask > 0) & bool(spec.lasso or spec.l1 < np.inf)
        self.sign = np.sign(x - form.center) * self.kinked
        self.held = (x == self.lower) | (x == self.upper) | (self.kinked & (self.sign == 0))
        self.stated = np.array(
            [*[True] * len(spec.b), spec.total is not None, spec.l1 < np.inf, spec.l2 < np.inf]
        )
        self.equality = np.arange(len(self.stated)) == len(spec.b)
        _, excess, sizes = self.constraints(x)
        self.active = self.stated & (self.equality | (excess >= -1e-12 * sizes))

    def constraints(self, x):
        """Their gradients, their values (at most 0 where they hold), and the sizes of their terms."""
        spec, offset = self.form.spec, (x - self.form.center) * self.form.mask
        normals = np.vstack([self.rows, self.form.mask, self.sign, offset])
        sides = [*spec.b, spec.total or 0, spec.l1, LONG(spec.l2) ** 2 / 2]
        sides = np.where(self.stated, np.array(sides, LONG), 0)
        values = np.append(normals[:-2] @ x, [self.sign @ offset, offset @ offset / 2])
        return normals, values - sides, np.abs(normals) @ (np.abs(x) + abs(self.form.center)) + np.abs(sides)

    def correct(self, x, prices, residual, noise):
        """Change the face, and x with it, where a condition fails. Returns whether any did."""
        center = self.form.center
        inside = np.clip(np.where(self.sign * (x - center) < 0, center, x), self.lower, self.upper)
        if (crossed := inside != x).any():
            x[:], self.held = inside, self.held | crossed
            self.sign = np.sign(x - center) * self.kinked
            return True
        _, excess, sizes = self.constraints(x)
        if (violated := self.stated & ~self.active & (excess > 8 * EPS * sizes)).any():
            self.active[np.argmax(np.where(violated, excess / sizes, 0))] = True
            return True
        if (pulling := self.active & ~self.equality & (prices < 0)).any():
            self.active[np.argmin(np.where(pulling, prices, 0))] = False
            return True
        kink = (self.form.spec.lasso + prices[-2]) * (self.sign == 0) * self.kinked
        up = self.held & (x < self.upper) & (residual + kink < -noise)
        down = self.held & (x > self.lower) & (kink - residual < -noise)
        self.sign = np.where(self.sign == 0, (1.0 * up - down) * self.kinked, self.sign)
        self.held &= ~(up | down)
        return (up | down).any()


def _largest(matrix, axis):
    sizes = np.abs(matrix).max(axis=axis, initial=0)
    return np.where(sizes > 0, sizes, 1)


def _factor(matrix, units):
    """A solver, and whether the matrix is regular. `units` are the sizes of the leading unknowns."""
    if not len(matrix):
        return (lambda right: right), True
    rows = _largest(matrix[:, : len(units)] * units, 1)
    columns = np.append(units, 1 / _largest(matrix[:, len(units) :] / rows[:, None], 0))
    rows = _largest(matrix * columns, 1)
    scaled = (matrix * columns / rows[:, None]).astype(float)
    factors, pivots, _ = lapack.dgetrf(scaled)
    regular = lapack.dgecon(factors, np.linalg.norm(scaled, 1))[0] > _SINGULAR
    inverse = None if regular else np.linalg.pinv(scaled, 1e-13)

    def solve(right):
        right = (right / rows).astype(float)
        return columns * (lapack.dgetrs(factors, pivots, right)[0] if regular else inverse @ right)

    return solve, regular


def _newton_system(form, free, bends, ridge, normals):
    """For the step of the free entries, followed by that of the multipliers."""
    count, size, normals, mask = len(normals), free.sum(), normals[:, free], form.mask[free]
    if ridge > 0 and size > len(bends) + 100:
        return _wide_system(
            form.rough[:, free] * np.sqrt(bends.astype(float))[:, None], normals, ridge, mask > 0
        )
    if len(bends) * size**2 <= _LONG_GRAM:
        hessian = np.dot(form.X[:, free].T * bends, form.X[:, free])
    else:
        root = form.rough[:, free] * np.sqrt(bends.astype(float))[:, None]
        hessian = root.T @ root
    matrix = np.block([[hessian + np.diag(ridge * mask), normals.T], [normals, np.zeros((count, count))]])
    units = np.minimum(form.units[free], np.where(ridge * mask > 0, 1 / np.sqrt(ridge), np.inf))
    return _factor(matrix, units)


def _wide_system(root, normals, ridge, penalised):
    """The same, with the weights eliminated in favour of an unknown for each row."""
    stacked, n, size, ridge = (
        np.vstack([root, normals.astype(float)]),
        len(root),
        len(penalised),
        float(ridge),
    )
    G, border = stacked[:, penalised], stacked[:, ~penalised]
    inner = G @ G.T / ridge + np.diag(np.arange(len(G)) < n)
    matrix = np.block([[-inner, border], [border.T, np.zeros((border.shape[1],) * 2)]])
    reduced, regular = _factor(matrix, 1 / np.sqrt(inner.diagonal()))

    def solve(right):
        right = right.astype(float)
        own = right[:size][penalised]
        top = np.append(np.zeros(n), right[size:]) - G @ own / ridge
        found = reduced(np.append(top, right[:size][~penalised])).astype(float)
        return np.concatenate([(own - found[: len(G)] @ G) / ridge, found[len(G) :], found[n : len(G)]])

    return solve, regular


def _first_prices(normals, gradient, noise):
    """Least squares, with each equation weighed by its own rounding."""
    noise = np.where(noise > 0, noise, np.inf)
    matrix = normals.T / noise[:, None]
    columns = _largest(matrix, 0)
    return np.linalg.lstsq((matrix / columns).astype(float), (-gradient / noise).astype(float))[0] / columns


def minimizer(spec, start):
    """None if the optimality conditions could not be met from this start."""
    with np.errstate(all="ignore"):
        try:
            return _minimizer(Centred(spec), start)
        except np.linalg.LinAlgError:
            return None


def _minimizer(form, start):
    spec, x, random = form.spec, form.moved(start, +1), np.random.default_rng(0)
    face, prices, solve = Face(form, x), None, None
    for _ in range(_ITERATIONS):
        _, slopes, bends = form.terms(x)
        normals, excess, sizes = face.constraints(x)
        pulls = spec.ridge * form.mask * x + spec.lasso * face.sign
        gradient, free, active = form.total(slopes) + pulls, ~face.held, face.active
        if not np.isfinite(gradient).all():
            return None
        if solve is None:
            steepest = bends
            if spec.loss == "hinge":  # rounding may cross the margin
                steepest = 2 * form.weight * (form.y * form.predictions(x) < 1 + 1e-9)
            wobble = (
                EPS * steepest * (form.sizes @ np.abs(x).astype(float) + np.abs(form.offset))
            )  # of each slope
            terms = np.abs(slopes) + bends * (spec.loss in _CANCELLING)  # equal rates are rounded alike
            summed = EPS * (np.dot(terms, form.sizes) + np.abs(pulls))
            noise = 4 * (summed + np.dot(wobble, form.sizes))
            if prices is None:
                prices = np.zeros(len(active), LONG)
                prices[active] = _first_prices(normals[active][:, free], gradient[free], noise[free])
            solve, regular = _newton_system(
                form, free, bends, spec.ridge + max(prices[-1], 0), normals[active]
            )
            summed += EPS * np.abs(prices) @ np.abs(normals)
            blur = EPS * np.abs(x)
            for _ in range(3):
                rounding = (
                    np.dot(random.normal(size=len(wobble)) * wobble, form.X)
                    + random.normal(size=len(x)) * summed
                )
                probe = np.append(rounding[free], EPS * sizes[active] * random.normal(size=active.sum()))
                blur[free] += np.abs(solve(probe)[: free.sum()])
        residual = gradient + prices @ normals
        change, step = solve(-np.append(residual[free], excess[active])), np.zeros_like(x)
        step[free], prices[active] = change[: free.sum()], prices[active] + change[free.sum() :]
        x += step
        if np.abs(form.rough @ step.astype(float)).max() > 1e-6:
            solve = None
        if not np.linalg.norm(step / form.units) <= 4 * np.linalg.norm(blur / form.units):
            continue
        slack = noise + 4 * summed
        if face.correct(x, prices, gradient + prices @ normals, slack):
            prices = solve = None
            continue
        if not regular and (
            (np.abs(residual) > 100 * slack)[free].any() or (abs(excess) > 100 * EPS * sizes)[active].any()
        ):
            return None
        blur = 2 * (blur + np.abs(step))
        blur[-1] += np.abs(form.shift) @ blur
        value, size = form.value(x)
        accuracy = np.linalg.norm(blur) + 1e-50 if regular else np.inf  # a minimiser of 0 is only approached
        return Reference(form.moved(x, -1), value, accuracy, 8 * EPS * size)
    return None
