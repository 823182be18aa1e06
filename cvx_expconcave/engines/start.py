"""A first point at which the objective is finite."""

from dataclasses import replace
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.domains.region import Position, Region
from cvx_expconcave.engines.hessians import model_hessian
from cvx_expconcave.engines.line_search import Iterate, advance, visit
from cvx_expconcave.errors import ConvergenceError, InfeasibleDomainError
from cvx_expconcave.losses import Loss, PortfolioLog
from cvx_expconcave.objective import Objective
from cvx_expconcave.regularizers import Ridge

_THINNED_ROWS_PER_COLUMN = 16
_LEAST_THINNING = 4


class _Shortfall(Loss):
    """How far a portfolio's return falls below a level, squared and in units of that level."""

    def __init__(self, level: float) -> None:
        self.value = lambda z, y: np.maximum(1 - z / level, 0) ** 2
        self.slope = lambda z, y: -2 / level * np.maximum(1 - z / level, 0)
        self.curvature = lambda z, y: 2 / level**2 * (z < level)

    def expression(self, z: Any, y: Array) -> Any:
        raise NotImplementedError("only the Newton engine searches for a start")


def _descend(objective: Objective, region: Region, start: Position, steps: int, enough: float) -> Position:
    """A few plain Newton steps, until one gains less than the fraction `enough`. Nothing is certified."""
    here, warm = visit(objective, start), start
    for _ in range(steps if here.finite else 0):
        hessian = model_hessian(objective, objective.curvature(here.point))
        warm = region.minimize_quadratic(hessian, here.evaluation.gradient, here.point, warm)
        before, here = here.value, advance(objective, here, warm, None, False)
        if here.position is not None and before - here.value <= enough * abs(before):
            break
    return here.position or Position(here.point, warm.state, here.penalty)


def first_iterate(objective: Objective, region: Region) -> tuple[Iterate, Position]:
    """An iterate, and a position from which to start the first subproblem."""
    start, rows = region.start, objective.rows
    thinning = min(rows.count // max(_THINNED_ROWS_PER_COLUMN * rows.width, 500), 32)
    if thinning >= _LEAST_THINNING and region.cheap and not objective.loss.quadratic:
        # The early, crude steps cost little on a subsample.
        try:
            rough = _descend(replace(objective, rows=rows.thinned(thinning)), region, start, 6, 0.01)
        except ConvergenceError:
            rough = start
        both = visit(objective, start), visit(objective, rough)
        here = min(both, key=lambda iterate: iterate.value if iterate.finite else np.inf)
    else:
        here = visit(objective, start)
    if not here.finite:
        here = _finite_iterate(objective, region)
    return here._replace(position=None), region.start


def _finite_iterate(objective: Objective, region: Region) -> Iterate:
    size = objective.rows.width
    typical = float(objective.rows.column_norms.sum()) / np.sqrt(objective.rows.count)
    start = region.nearest(np.full(size, 1 / (typical or 1.0)))
    here = visit(objective, start)
    if here.finite:
        return here
    if not isinstance(objective.loss, PortfolioLog):
        raise ConvergenceError(
            "the loss is not finite at the points of the domain that were tried as a start"
        )
    scale = typical * float(np.abs(start.point).max()) or 1.0
    for level in scale * np.array([1e-2, 1e-5, 1e-8, 1e-11]):
        search = replace(objective, loss=_Shortfall(level), regularizer=Ridge(0))
        start = _descend(search, region, start, 50, 1e-6)
        if (here := visit(objective, start)).finite:
            return here
    raise InfeasibleDomainError("every portfolio in the domain is ruined in some period")
