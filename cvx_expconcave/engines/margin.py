"""The squared hinge at its hard-margin limit, where 1 − yz is below the rounding in z.

With each shortfall u = 1 − yz as a variable of its own, the problem is least squares on a polytope, and a
shortfall of 1e-20 is an ordinary number.
"""

from dataclasses import replace

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.rows import Block, MemoryRows, dense
from cvx_expconcave.domains.limits import Limit
from cvx_expconcave.domains.polytope import PolytopeRegion
from cvx_expconcave.engines import newton
from cvx_expconcave.engines.solution import Solution
from cvx_expconcave.errors import ConvergenceError
from cvx_expconcave.losses import Squared
from cvx_expconcave.objective import Objective
from cvx_expconcave.regularizers import Ridge

MOST_COLUMNS = 300
_NAME = "(margin)"


def minimize(objective: Objective, region: PolytopeRegion) -> Solution:
    """Solve for the rows nearest the margin, and confirm that the others stay outside it."""
    rows, size = objective.rows, region.size
    kept = rows.take(_nearest_margin(objective, region, 3 * size + 60))
    count = len(kept.y)
    constraint = np.hstack([-kept.y[:, None] * dense(kept.X), -np.eye(count)])
    limits = [*region.limits, Limit(_NAME, "at_most", -np.ones(count), constraint, range(count))]
    # The intercept has no curvature here. This norm gives it the scale of the weights' curvature.
    norms = np.append(np.zeros(size), np.sqrt(2 * kept.weight))
    norms[region.width : size] = np.sqrt(objective.regularizer.modulus * rows.count) / rows.column_norms.max()
    shortfalls = MemoryRows(np.eye(count, size + count, size), np.zeros(count), 2 * kept.weight, norms)
    lifted = replace(objective, loss=Squared(), rows=shortfalls)
    found = newton.minimize(lifted, PolytopeRegion(limits, region.width, size + count))

    point = found.point[:size]
    reach = min(found.error_bound, 1e-6 * np.abs(point).max())

    def clear(block: Block) -> bool:
        X, y, _, position = block
        return bool(
            (y * (X @ point) - reach * (abs(X) @ np.ones(size)) > 1)[~np.isin(position, kept.position)].all()
        )

    if not rows.reduce(clear, min):
        raise ConvergenceError("too many rows lie on the margin")
    binding = {name: price for name, price in found.binding.items() if not name.startswith(_NAME)}
    return found._replace(point=point, binding=binding, local=None)


def _nearest_margin(objective: Objective, region: PolytopeRegion, count: int) -> Array:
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
