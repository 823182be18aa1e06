"""Separable data at the hard-margin limit, where rounding hides the loss. Each loss gets another form."""

from dataclasses import replace

import numpy as np

from cvx_expconcave.arrays import EPS, Array
from cvx_expconcave.data.rows import Block, MemoryRows, dense
from cvx_expconcave.domains.limits import Limit
from cvx_expconcave.domains.polytope import ActiveSetRegion
from cvx_expconcave.domains.region import Region
from cvx_expconcave.domains.support import Support
from cvx_expconcave.engines import newton
from cvx_expconcave.engines.solution import Solution, acceptable
from cvx_expconcave.errors import ConvergenceError
from cvx_expconcave.losses import CustomLoss, Logistic, Poisson, Squared, SquaredHinge
from cvx_expconcave.objective import Objective
from cvx_expconcave.regularizers import Ridge

_MOST_COLUMNS = 300
_MOST_ENTRIES = 2e7
_FAR = 40
_PINNINGS = 5


def minimize(objective: Objective, region: Region) -> Solution:
    """Raises `ConvergenceError` unless the problem is at that limit."""
    if isinstance(objective.regularizer, Ridge) and region.size <= _MOST_COLUMNS:
        if isinstance(objective.loss, SquaredHinge):
            return _hinge(objective, region)
        if isinstance(objective.loss, Logistic) and not objective.regularizer.modulus:
            return _exponential(objective, region, region)
        if isinstance(objective.loss, Poisson) and isinstance(region, ActiveSetRegion):
            return _poisson(objective, region)
    raise ConvergenceError("the problem is not at a hard-margin limit")


def _in_memory(objective: Objective) -> Block:
    if objective.rows.count * objective.rows.width > _MOST_ENTRIES:
        raise ConvergenceError("the problem is too large to restate")
    block = objective.rows.take(slice(None)).weighted()
    return block._replace(X=dense(block.X))


def _exp_or_linear() -> CustomLoss:
    """exp(z) where y = 0, and −z where y = 1."""
    import cvxpy as cp

    return CustomLoss(
        lambda z, y: cp.multiply(1 - y, cp.exp(z)) - cp.multiply(y, z),
        lambda z, y: (1 - y) * np.exp(z * (1 - y)) - y,
        lambda z, y: (1 - y) * np.exp(z * (1 - y)),
        lambda z, y: (1 - y) * np.exp(z * (1 - y)) - y * z,
    )


def _exponential(objective: Objective, region: Region, outer: Region) -> Solution:
    """For losses of exp(−m), which underflow while their logarithm does not.

    That is the Poisson loss of a count of 0 and, to rounding, the logistic loss past a margin m of 40.

    log Σ exp(−mᵢ) + 1 is the minimum over c of Σ exp(c − mᵢ) − c, where one more row supplies the −c.
    `outer` holds the region, and gives the size of its weights.
    """
    X, y, weight, _ = _in_memory(objective)
    signed = X * objective.loss.escape_signs(y)[:, None]
    design = np.block([[-signed, np.ones((len(y), 1))], [np.zeros(region.size), 1]])
    targets, weight = np.append(np.zeros(len(y)), 1), np.append(weight, 1)
    wider, found = region.extended(1, np.zeros((0, region.size + 1)), np.zeros(0)), None
    # Newton's method would crawl at full scale, so the margins are first shrunk to about 1, then regrown.
    for shrink in 8.0 ** np.arange(-np.ceil(np.log(max(_largest_margin(signed, outer), 1)) / np.log(8)), 1):
        scale = np.append(np.full(region.size, shrink), 1)
        scaled = replace(objective, loss=_exp_or_linear(), rows=MemoryRows(design * scale, targets, weight))
        warm = found and found.local and found.local.position
        if warm:
            warm.point[-1] = shrink * (signed @ warm.point[:-1]).min()
        found = newton.minimize(scaled, wider, warm)
    assert found is not None
    point = found.point[:-1]
    if isinstance(objective.loss, Logistic) and (signed @ point).min() < _FAR:
        raise ConvergenceError("the margins are too small for the exponential form")
    at = objective.evaluate(point)
    binding = {name: price * at.value for name, price in found.binding.items()}
    gap = at.value * found.gap + at.value_noise
    return Solution(point, at.value, gap, found.error_bound, binding, "newton")


def _largest_margin(signed: Array, region: Region) -> float:
    """Roughly the largest margin that the region allows, from the weights that it bounds."""
    reach = np.abs(Support(region).range(np.eye(region.width))).max(axis=0)
    return float((np.abs(signed[:, : region.width]) * np.where(reach < np.inf, reach, 0)).max())


def _poisson(objective: Objective, region: ActiveSetRegion) -> Solution:
    """With few positive counts, those are fitted all but exactly, and their rounding drowns the zeros' loss.

    So their predictions are pinned by equalities, each where its row's slope balances its multiplier.
    """
    block = _in_memory(objective)
    (X, y, weight, _), zeros = block.select(block.y > 0), block.select(block.y == 0)
    if not (len(zeros.y) and len(y) <= region.size):
        raise ConvergenceError("the problem is not at a hard-margin limit")
    rest, pinned = replace(objective, rows=MemoryRows(*zeros[:3])), np.log(y)
    for _ in range(_PINNINGS):
        pins = Limit("(pin)", "equal", pinned, X, range(len(y)))
        narrower = ActiveSetRegion([*region.limits, pins], region.width, region.size)
        if objective.regularizer.modulus:
            found = newton.minimize(replace(rest, loss=_exp_or_linear()), narrower)
        else:
            found = _exponential(rest, narrower, region)
        rates = y + np.array([found.binding.pop(pins.label(k)) for k in range(len(y))]) / weight
        if not (np.abs(rates - y) < 1e-3 * y).all():
            break
        before, pinned = pinned, np.log(rates)
        if (np.abs(pinned - before) <= 2 * EPS * (np.abs(X) @ np.abs(found.point))).all():
            at = objective.evaluate(found.point)
            error = found.error_bound * 2  # as much again for what the last change would do
            if acceptable(found.point, error, found.gap, at.value_noise):
                return Solution(
                    found.point, at.value, found.gap + at.value_noise, error, found.binding, "newton"
                )
    raise ConvergenceError("the positive counts are not fitted exactly")


def _hinge(objective: Objective, region: Region) -> Solution:
    """With each shortfall 1 − yz as a variable, this is least squares on a polytope, and 1e-20 is ordinary.

    Only the rows nearest the margin get one. The others are confirmed to stay outside it.
    """
    rows, size = objective.rows, region.size
    kept = rows.take(_nearest_margin(objective, region, 3 * size + 60))
    count = len(kept.y)
    constraint = np.hstack([-kept.y[:, None] * dense(kept.X), -np.eye(count)])
    # The intercept has no curvature here. This norm gives it the scale of the weights' curvature.
    norms = np.append(np.zeros(size), np.sqrt(2 * kept.weight))
    norms[region.width : size] = np.sqrt(objective.regularizer.modulus * rows.count) / rows.column_norms.max()
    shortfalls = MemoryRows(np.eye(count, size + count, size), np.zeros(count), 2 * kept.weight, norms)
    lifted = replace(objective, loss=Squared(), rows=shortfalls)
    found = newton.minimize(lifted, region.extended(count, constraint, -np.ones(count)))

    point = found.point[:size]
    reach = min(found.error_bound, 1e-6 * np.abs(point).max())

    def clear(block: Block) -> bool:
        X, y, _, position = block
        return bool(
            (y * (X @ point) - reach * (abs(X) @ np.ones(size)) > 1)[~np.isin(position, kept.position)].all()
        )

    if not rows.reduce(clear, min):
        raise ConvergenceError("too many rows lie on the margin")
    return found._replace(point=point, local=None)


def _nearest_margin(objective: Objective, region: Region, count: int) -> Array:
    """The positions of the rows of least margin, as a ridge that rounding does not hide would have it."""
    rows, point = objective.rows, np.zeros(region.size)
    if rows.count > count:
        visible = Ridge(max(1e-9 * np.median(rows.column_norms) ** 2, objective.regularizer.modulus))
        point = newton.minimize(replace(objective, regularizer=visible), region).point

    def least(pairs: Array) -> Array:
        return pairs[np.argsort(pairs[:, 0])[:count]]

    nearest = rows.reduce(
        lambda block: least(np.column_stack([block.y * (block.X @ point), block.position])),
        lambda left, right: least(np.vstack([left, right])),
    )
    return np.sort(nearest[:, 1].astype(int))
