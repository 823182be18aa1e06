"""Whether a `Spec` has a minimiser, and a second one, by linear programs on cones of directions."""

import numpy as np
from scipy.optimize import linprog

_DEPENDENT = 16 * np.finfo(float).eps  # a relative singular value that the rounding of the entries explains


def _normalised(rows):
    return rows / np.abs(rows).max(axis=1, keepdims=True, initial=1e-300)


def _units(X):
    return 1 / np.where(X.any(axis=0), np.abs(X).max(axis=0), 1)


def _lowest(cost, rows, level=None, bounds=(-1, 1)):
    """The least cost·e with rows·e ≤ 0 and level·e = 0."""
    zeros = None if level is None else np.zeros(len(level))
    strict = {"primal_feasibility_tolerance": 1e-10}  # a near copy's penalty may rise by only 1e-8
    found = linprog(cost, _normalised(rows), np.zeros(len(rows)), level, zeros, bounds, options=strict)
    return found.fun or 0.0


def _walls(spec, point, reach):
    """Outward normals of the bounds and rows within `reach` of the point, or of all if there is none."""
    eye = np.eye(spec.X.shape[1] + spec.intercept)
    normals = np.vstack([-eye, eye, spec.rows])
    sides = np.concatenate([-spec.padded(spec.lower, -np.inf), spec.padded(spec.upper, np.inf), spec.b])
    if point is None:
        return normals[sides < np.inf]
    return normals[sides - normals @ point <= np.abs(normals) @ (reach + 1e-12 * np.abs(point))]


def _on_ball(spec, point, order, reach):
    radius, offset = (spec.l1, spec.l2)[order - 1], point[: spec.X.shape[1]] - spec.center
    margin = len(offset) * reach + 1e-12 * np.abs(spec.center).sum()
    return np.linalg.norm(offset, order) + margin >= radius * (1 - 1e-12)


def escapes(spec, point=None):
    """Whether a direction lowers some losses and raises none, and stays in the domain.

    Without a point it must stay there for ever, and then there is no minimiser. From a point it must stay
    there for a while, and then the point is no minimiser, however little the losses fall.
    """
    X, y, d = spec.design[spec.weight > 0], spec.y[spec.weight > 0], spec.X.shape[1]
    zeros, ones = 1.0 * (y == 0), 1.0 * (y == 1)
    signs = {
        "logistic": y,
        "poisson": -zeros,
        "tweedie": -zeros,
        "binomial": ones - zeros,
        "portfolio": np.ones(len(y)),
    }.get(spec.loss)
    if signs is None:
        return False
    if point is None:
        confined = min(spec.l1, spec.l2) < np.inf or spec.total is not None
    else:
        confined = _on_ball(spec, point, 1, 0) or _on_ball(spec, point, 2, 0) or spec.total is not None
    if confined or spec.ridge + spec.lasso > 0:  # only the intercept can move
        return bool(spec.intercept and (abs(signs.sum()) == len(signs)))
    shift = X.mean(axis=0) * (np.arange(X.shape[1]) < d) * (X.min(axis=0) * X.max(axis=0) > 0)
    X = X - shift * spec.intercept
    units = _units(X)
    X = _normalised(X * units)
    walls = _walls(spec, point, 0 if point is None else 1e-9 * np.abs(point))
    return _lowest(-signs @ X, np.vstack([-X * signs[:, None], walls * units]), X[signs == 0]) < -1e-7


def _null_space(rows):
    if len(rows) > rows.shape[1]:
        rows = np.linalg.qr(rows, "r")
    _, sizes, directions = np.linalg.svd(rows)
    kept = sizes[sizes > _DEPENDENT * sizes.max(initial=0)]
    basis, condition = directions[len(kept) :].T, kept[0] / kept[-1] if len(kept) else 1.0
    return np.where(np.abs(basis) > np.clip(_DEPENDENT * condition, 1e-12, 1e-9), basis, 0)


def _as_given(rows, null_space):
    """The null space again without the columns' units, which cost it digits, if the rows allow that."""
    rank = rows.shape[1] - null_space.shape[1]
    if not rank:
        return null_space
    _, sizes, directions = np.linalg.svd(np.linalg.qr(_normalised(rows), "r"))
    return directions[rank:].T if sizes[rank - 1] > 1e-4 * sizes[0] else null_space


def has_twin(spec, point, reach=0.0):
    """Whether this minimiser is not the only one. Limits within `reach` of it count as binding.

    All minimisers share the predictions on which the loss is strictly convex, and the weights if there is a
    ridge. So a second one lies along a feasible direction that changes neither, and raises no other term.
    """
    reach = reach + 1e-20 * np.abs(point).max() + 1e-50  # the references' own rounding
    X, y, mask = spec.design[spec.weight > 0], spec.y[spec.weight > 0], spec.padded(1.0)
    units, offset = _units(X), (point - spec.padded(spec.center)) * mask
    curved, walls = X, np.zeros((0, len(point)))
    z = X @ point + spec.offsets[spec.weight > 0]
    if spec.loss == "huber":  # the straight rows' slopes then sum to 0 along any flat direction
        curved = X[np.abs(z - y) < 1]
    if spec.loss == "hinge":
        beyond, blur = y * z - 1, 1e-13 * np.abs(X) @ np.abs(point)
        curved, walls = X[beyond < -blur], -(y[:, None] * X)[beyond <= blur + reach * np.abs(X).sum(axis=1)]
    if spec.intercept and not len(curved) and len(np.unique(walls[:, -1])) < 2:
        return True  # the intercept alone can move
    if spec.ridge:
        return False
    level = np.vstack([curved, *[mask] * (spec.total is not None)])

    def moves(costs):
        basis = _null_space(_normalised(level * units))
        if not basis.size:
            return False
        if costs is not None:  # the ball's longest chord that way may be no more than the point's own error
            flat = np.linalg.qr(_as_given(level, basis * units[:, None])[: spec.X.shape[1]])[0]
            chord = 2 * np.linalg.norm(offset[: len(flat)] @ flat)
            if chord <= reach + 1e-15 * np.linalg.norm(point):
                return False

        def along(rows):
            """Entries that cancel to rounding are 0."""
            exact, sizes = rows * units @ basis, np.abs(rows * units) @ np.abs(basis)
            return np.where(np.abs(exact) > 1e-9 * sizes, exact, 0)

        rows, size = along(np.vstack([walls, _walls(spec, point, reach)])), basis.shape[1]
        if spec.lasso or _on_ball(spec, point, 1, reach):  # one more variable for each |e| at a kink
            kinks = (np.abs(offset) <= reach + 1e-15 * np.abs(point)) & (mask > 0)
            kinks, signs = kinks & basis.any(axis=1), np.sign(offset) * ~kinks
            # Each is in units of the penalty, or beside a dear column a cheap one's rise would be lost.
            own, eye, slopes = basis[kinks] * units[kinks][:, None], np.eye(kinks.sum()), along(signs[None])
            scale = np.abs(slopes).max() or units[kinks].min(initial=1.0)
            own, rise = own / scale, [slopes / scale, np.ones((1, len(eye)))]
            rows = np.block(
                [[rows, np.zeros((len(rows), len(eye)))], [own, -eye], [-own, -eye], [0 * own, -eye], rise]
            )
        if costs is None:  # a cone other than {0} falls along one of two opposite random costs
            costs = np.outer([1, -1], np.random.default_rng(0).normal(size=size))
        else:
            costs = along(costs)
        return any(
            _lowest(np.pad(cost, (0, rows.shape[1] - size)), rows) < -1e-4 for cost in _normalised(costs)
        )

    # A ball is strictly convex, so only a direction into it will do.
    return moves(offset[None] if _on_ball(spec, point, 2, reach) else None)
