"""Minimisers in 90-digit arithmetic. It shares no code with the library.

Newton's method runs on the optimality conditions of a guessed active set, which is corrected until every
condition holds. A point is returned only then, so it is right whatever the start was.
"""

from decimal import Decimal, Overflow, localcontext

import numpy as np

wide = np.frompyfunc(lambda number: Decimal(float(number)), 1, 1)
ZERO, ONE = Decimal(0), Decimal(1)


def derivatives(loss, z, y):
    if loss == "squared":
        return (z - y) ** 2 / 2, z - y, ONE
    if loss == "hinge":
        short = max(1 - y * z, ZERO)
        return short**2, -2 * y * short, Decimal(2 if short else 0)
    if loss == "portfolio":
        return -z.ln(), -1 / z, 1 / z**2
    if loss == "poisson":
        rate = z.exp()
        return rate - y * z, rate - y, rate
    if loss == "gamma":
        return z + (ratio := y * (-z).exp()), 1 - ratio, ratio
    if loss == "tweedie":
        falling, rising = y * (-z / 4).exp(), (3 * z / 4).exp()
        return 4 * falling + 4 * rising / 3, rising - falling, (falling + 3 * rising) / 4
    if loss == "binomial":
        sides = zip(derivatives("logistic", z, ONE), derivatives("logistic", z, -ONE))
        return tuple(y * success + (1 - y) * failure for success, failure in sides)
    if loss == "huber":
        slope = min(max(z - y, -ONE), ONE)
        return slope * (z - y - slope / 2), slope, Decimal(int(abs(z - y) < 1))
    small = (-abs(z)).exp()
    softplus = small if small < Decimal("1e-45") else (1 + small).ln()
    return (
        softplus + max(-y * z, ZERO),
        -y * (small if y * z > 0 else 1) / (1 + small),
        small / (1 + small) ** 2,
    )


def solve(matrix, right):
    table = np.column_stack([matrix, right])
    for k in range(len(table)):
        pivot = k + np.argmax(np.abs(table[k:, k]))
        table[[k, pivot]] = table[[pivot, k]]
        table[k] = table[k] / table[k, k]
        others = np.arange(len(table)) != k
        table[others] -= np.outer(table[others, k], table[k])
    return table[:, -1]


def minimizer(spec, start, digits=90):
    """The minimiser and the minimum as Decimals, or None if they could not be reached from this start."""
    with localcontext(prec=digits) as context:
        context.traps[Overflow] = True
        try:
            return _minimizer(spec, np.asarray(start, float), digits)
        except ArithmeticError:
            return None


def _minimizer(spec, start, digits):
    keep, width, given = spec.weight > 0, spec.X.shape[1], len(start)
    if lifted := spec.l1 < np.inf or spec.lasso:  # one more variable for each |w − center|
        start = np.append(start, np.abs(start[:width] - spec.center))
    size = len(start)
    center = wide(np.pad(np.zeros(width) + spec.center, (0, size - width)))
    charges = wide(spec.lasso * (np.arange(size) >= given))
    X = wide(np.pad(spec.design[keep], ((0, 0), (0, size - given))))
    y, weight, x = wide(spec.y[keep]), wide(spec.weight[keep]), wide(start)
    offsets = wide(spec.offsets[keep])
    mask, eye = wide(np.arange(size) < width), wide(np.eye(size))
    rows = {
        ("row", k): (wide(np.pad(a, (0, size - width))), Decimal(b))
        for k, (a, b) in enumerate(zip(spec.A, spec.b))
    }
    for j in range(width):
        if spec.lower is not None and np.isfinite(spec.lower[j]):
            rows["lower", j] = (-eye[j], -Decimal(spec.lower[j]))
        if spec.upper is not None and np.isfinite(spec.upper[j]):
            rows["upper", j] = (eye[j], Decimal(spec.upper[j]))
    if spec.total is not None:
        rows["sum", 0] = (mask, Decimal(spec.total))
    if spec.l1 < np.inf:
        rows["l1", 0] = (wide(np.arange(size) >= given), Decimal(spec.l1))
    for j in range(width if lifted else 0):
        rows["plus", j] = (eye[j] - eye[given + j], center[j])
        rows["minus", j] = (-eye[j] - eye[given + j], -center[j])

    def constraint(name):
        """Its value (at most 0 where it holds), its gradient, and the size of its terms."""
        if name == ("l2", 0):
            offset, radius = x * mask - center, Decimal(spec.l2)
            return (offset @ offset - radius**2) / 2, offset, radius * (radius + np.abs(center).max())
        a, b = rows[name]
        return a @ x - b, a, np.abs(a) @ np.abs(x) + abs(b) + (name[0] == "l1") * np.abs(center).max()

    names = [*rows, *[("l2", 0)] * bool(spec.l2 < np.inf)]
    prices = {
        name: ZERO for name in names if name[0] == "sum" or (c := constraint(name))[0] >= -c[2] / 10**12
    }
    for iteration in range(300):
        z = X @ x + offsets
        values, slopes, bends = np.array([derivatives(spec.loss, *row) for row in zip(z, y)]).T * weight
        gradient = slopes @ X + Decimal(spec.ridge) * mask * x + charges
        if not iteration and ("l2", 0) in prices:  # the ball's curvature may be all that there is
            offset = x * mask - center
            prices["l2", 0] = abs(gradient @ offset / (offset @ offset))
        ball = abs(prices.get(("l2", 0), ZERO))  # a tiny multiplier may at first have the wrong sign
        if not iteration and spec.loss == "hinge":  # rows that rounding put just outside the margin
            bends = np.where(y * z < 1 + Decimal("1e-11"), 2 * weight, ZERO)
            gradient = (bends * (z - y)) @ X + Decimal(spec.ridge) * mask * x + charges
        hessian = X.T * bends @ X + np.diag((Decimal(spec.ridge) + ball) * mask)
        # These dampings only let singular systems be solved. They leave the fixed point where it is.
        scale = hessian.diagonal().max() or ONE
        hessian = hessian + eye * scale / 10 ** (digits - 25)
        active = [constraint(name) for name in prices]
        normals = np.array([c[1] for c in active], object).reshape(len(active), size)
        soft = np.diag([-(a @ a) / scale / 10 ** (digits // 3) or -ONE for a in normals]).reshape(
            len(active), len(active)
        )
        residual = np.concatenate(
            [gradient + np.array(list(prices.values()), object) @ normals, [c[0] for c in active]]
        )
        step = solve(np.block([[hessian, normals.T], [normals, soft]]), -residual)
        x = x + step[:size]
        prices = {name: price + change for (name, price), change in zip(prices.items(), step[size:])}
        length = np.abs(x).max() + Decimal("1e-40")
        if not iteration or np.abs(step[:size]).max() > length / 10**22:
            continue
        if np.abs(step[:given]).max() > (np.abs(x[:given]).max() + Decimal("1e-40")) / 10**22:
            continue  # the variables for |w| may be far larger than w
        wrong = [name for name in prices if name[0] != "sum" and prices[name] < 0]
        if wrong and -min(prices[name] for name in wrong) > scale * length / 10 ** (digits - 30):
            del prices[min(wrong, key=prices.get)]
            continue
        violations = {name: (c := constraint(name))[0] / (c[2] + length) for name in names}
        worst = max(violations, key=violations.get, default=None)
        if worst is None or violations[worst] <= Decimal("1e-20"):
            return x[:given], values.sum() + Decimal(spec.ridge) * (x * mask) @ x / 2 + charges @ x
        prices.setdefault(worst, ZERO)
    return None


def distance(found, exact):
    return float(np.linalg.norm((wide(found) - exact).astype(float)))
