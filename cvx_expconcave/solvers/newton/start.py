"""A first point at which the objective is finite and, with many rows, near its minimum.

The early steps are crude, so they take their Hessians from a sample of the rows, as in subsampled Newton
methods (Roosta-Khorasani and Mahoney, 2019). A loss that is finite only for z > 0 may need a phase one, which
minimises the rows' squared shortfall below a small level.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from cvx_expconcave.arrays import EPS32
from cvx_expconcave.errors import ConvergenceError, InfeasibleDomainError
from cvx_expconcave.losses import CustomLoss, Loss
from cvx_expconcave.losses.links import LINKS
from cvx_expconcave.penalties import Ridge
from cvx_expconcave.problem.objective import Objective
from cvx_expconcave.qp.region import QpSolution, Region
from cvx_expconcave.qp.subproblem import Iterate, model_hessian
from cvx_expconcave.solvers.newton.hessians import allows_single, formed
from cvx_expconcave.solvers.newton.line_search import line_search

# Tuned.
_SAMPLED_ROWS_PER_COLUMN = 16  # a sample's Hessian is then right to about a half
_LEVELLING_ROWS = 500  # their mean is right to a few percent
_LEAST_THINNING, _MOST_THINNING = 4, 16  # less saves too little, and more saves no further pass


def first_iterate(
    objective: Objective, region: Region, warm: QpSolution | None = None
) -> tuple[Iterate, QpSolution]:
    """An iterate with no face yet, and a solution from which to start the first subproblem."""
    if warm is None or not (here := Iterate.at(objective, warm)).finite:
        warm = _levelled(objective, region.start)
        here, warm = _from_sample(objective, region, warm) or (Iterate.at(objective, warm), warm)
    return (here if here.finite else _finite_iterate(objective, region))._replace(qp=None), warm


def _levelled(objective: Objective, start: QpSolution) -> QpSolution:
    """With an intercept near the targets' mean. Under a log link, each step would gain only a factor e."""
    rows, loss = objective.rows, objective.loss
    if not (objective.design.intercept and loss.link) or loss.parabolic or loss.targets == "classes":
        return start
    link, block = LINKS[loss.link], rows.thinned(1 + rows.count // _LEVELLING_ROWS).whole
    means = np.array([block.y, link.mean(block.predict(start.point))]) @ block.weight / block.weight.sum()
    shift = np.nan_to_num(np.subtract(*link.of(means)), nan=0.0, posinf=0.0, neginf=0.0)
    return start._replace(point=np.append(start.point[:-1], start.point[-1] + shift))


def _from_sample(objective: Objective, region: Region, warm: QpSolution) -> tuple[Iterate, QpSolution] | None:
    """Steps with a sample's Hessian and, at first, only its gradient. None where that would not pay."""
    rows, loss = objective.rows, objective.loss
    thinning = min(rows.count // max(_SAMPLED_ROWS_PER_COLUMN * rows.width, 500), _MOST_THINNING)
    # A quadratic needs no approach, and a sample's minimiser may lie past a barrier of the other rows.
    if thinning < _LEAST_THINNING or region.conic or loss.parabolic or loss.barrier_reason:
        return None
    sample, here = objective.with_rows(rows.thinned(thinning)), None
    with suppress(ConvergenceError, np.linalg.LinAlgError):
        if thinning >= 2 * _LEAST_THINNING:
            first = Iterate.at(sample, warm)
            rough, face = _descend(sample, sample, region, first, warm, steps=6, enough=0.3)
            found = Iterate(rough.point, objective.evaluate(rough.point), rough.penalty, None)
            if found.finite and found.value < first.value:  # else the sample was overfitted
                here, warm = found, face
        return _descend(
            objective, sample, region, here or Iterate.at(objective, warm), warm, steps=5, enough=0.25
        )
    return None


def _descend(
    objective: Objective,
    guide: Objective,
    region: Region,
    here: Iterate,
    warm: QpSolution,
    steps: int,
    enough: float,
) -> tuple[Iterate, QpSolution]:
    """Newton steps with the guide's Hessians, until one is less than `enough` of the point. Uncertified."""
    single = allows_single(guide)
    for count in range(steps if here.finite else 0):
        # These only lead to a start, so the first one's conditioning may stand for all.
        hessian = guide.hessian(here.point, single) if count else formed(guide, here.point, single)
        single, H = hessian.precision >= EPS32, model_hessian(guide, hessian)
        warm = region.minimize_quadratic(H, here.evaluation.gradient, here.point, warm)
        before, here = here, line_search(objective, here, warm)
        step = here.point - before.point
        if here.qp is None and guide is not objective:
            break  # the guide misleads
        if step @ H @ step <= enough**2 * (here.point @ H @ here.point):
            break
    return here, warm


def _finite_iterate(objective: Objective, region: Region) -> Iterate:
    typical = float(objective.rows.column_norms.sum()) / np.sqrt(objective.rows.count)
    start = region.project(np.full(region.size, 1 / (typical or 1.0)))
    here = Iterate.at(objective, start)
    if here.finite:
        return here
    if not (reason := objective.loss.barrier_reason):
        raise ConvergenceError(
            "the loss is not finite at the points of the domain that were tried as a start"
        )
    scale = typical * float(np.abs(start.point).max()) or 1.0
    for level in scale * np.array([1e-2, 1e-5, 1e-8, 1e-11]):
        search = replace(objective, loss=_shortfall(level), penalty=Ridge(0))
        found, start = _descend(
            search, search, region, Iterate.at(search, start), start, steps=50, enough=1e-9
        )
        if (here := found._replace(evaluation=objective.evaluate(found.point))).finite:
            return here
    raise InfeasibleDomainError(reason)


def _shortfall(level: float) -> Loss:
    """How far a prediction falls below a level, squared and in units of that level."""
    import cvxpy as cp

    return CustomLoss(lambda z, y: cp.square(cp.pos(1 - z / level))).frozen(np.zeros(1))
