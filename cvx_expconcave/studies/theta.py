"""The θ of Mahdavi and Jin's Assumptions I and II, for a distribution on finitely many rows.

At a point w, θ(w) is the largest θ with E[φ′(w·x, y)²xxᵀ] ⪰ θ·E[xxᵀ], a least generalised eigenvalue.
Assumption I takes it at the optimum, and Assumption II takes its least over the domain. That problem is not
convex, so it is bracketed: any w gives an upper bound, and each x's own least E[φ′² | x] gives a lower one.
"""

from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array, norm
from cvx_expconcave.bounds.theta import least_ratio, whitened
from cvx_expconcave.data.products import dense
from cvx_expconcave.data.rows import Block
from cvx_expconcave.erm import Fit
from cvx_expconcave.errors import DataError
from cvx_expconcave.losses import Loss
from cvx_expconcave.qp.region import QpSolution, Region
from cvx_expconcave.qp.support import prediction_range, radius

_MOST_ENTRIES = 2e8  # which take 1.6 GB
_PIECES = 256  # tuned: along a segment; more sharpen the estimate
_RANDOM_STARTS = 4  # tuned: the search gives a lower bound, which more could only raise
_SEARCH_STEPS = 15  # tuned, likewise


class Theta(NamedTuple):
    """Assumption II's θ lies from `lower`, which is proved, to `upper`, which a search found at `witness`.

    >>> import cvx_expconcave as ce
    >>> found = ce.studies.squared(2, noise=0.5).theta_everywhere()
    >>> round(found.lower, 2), round(found.upper, 2)
    (0.25, 0.25)
    """

    lower: float
    upper: float
    witness: Array


def at_optimum(fit: Fit) -> float:
    loss, rows = _smooth_rows(fit)
    return least_ratio(whitened(rows.X, rows.weight), loss.slope(rows.predict(fit.w), rows.y))[0]


def everywhere(fit: Fit) -> Theta:
    (loss, rows), region = _smooth_rows(fit), fit.problem.region
    basis = whitened(rows.X, rows.weight)
    reach = bound if (bound := radius(region)) < np.inf else norm(fit.w) + 1
    directions = np.random.default_rng(0).normal(size=(_RANDOM_STARTS, len(fit.w)))
    targets = [fit.w, *(2 * reach * way / norm(way) for way in (*directions, fit.w, -fit.w) if way.any())]
    searches = (_descend(loss, rows, basis, region, region.project(target)) for target in targets)
    upper, witness = min(searches, key=lambda found: found[0])
    lower = least_ratio(basis, np.sqrt(_least_squared_slopes(loss, rows, region)))[0]
    return Theta(min(lower, upper), upper, witness)  # rounding may cross them


def _smooth_rows(fit: Fit) -> tuple[Loss, Block]:
    if obstacle := fit.problem.objective.loss.shape.obstacle:
        raise DataError(f"θ needs the loss's derivative, but {obstacle}")
    rows = fit.problem.objective.rows.take().weighted()
    if (entries := len(rows.y) * rows.X.shape[1]) > _MOST_ENTRIES:
        raise DataError(f"θ needs all {entries:.2g} entries of X at once; the limit is {_MOST_ENTRIES:.0e}")
    return fit.problem.objective.loss, rows.with_matrix(dense(rows.X))


def _least_squared_slopes(loss: Loss, rows: Block, region: Region) -> Array:
    """For each row, a lower bound on E[slope² | x] over the domain.

    The range of predictions is cut into pieces. A convex loss's slope is monotone, so its values at the
    ends of a piece bound it there.
    """
    points, group = np.unique(rows.X, axis=0, return_inverse=True)
    group = group.ravel()
    low, high = prediction_range(region, points)
    bounded = np.isfinite(low) & np.isfinite(high)
    low, high = np.where(bounded, low, 0.0)[group], np.where(bounded, high, 0.0)[group]
    least = np.where(bounded, np.inf, 0.0)
    with np.errstate(all="ignore"):
        left = loss.slope(low, rows.y)
        for fraction in np.linspace(0, 1, _PIECES + 1)[1:]:
            right = loss.slope(low + fraction * (high - low), rows.y)
            # Slopes out of order mean that the piece leaves the loss's own domain, where nothing is known.
            nearest = np.where(left <= right, np.clip(0, left, right), 0.0)
            least, left = np.minimum(least, np.bincount(group, rows.weight * nearest**2)), right
    return (least / np.bincount(group, rows.weight))[group]


def _descend(loss: Loss, rows: Block, basis: Array, region: Region, at: QpSolution) -> tuple[float, Array]:
    """Alternate between the weakest direction and a Gauss–Newton step that shrinks the slopes along it."""
    best = np.inf, at.point
    for _ in range(_SEARCH_STEPS):
        z = rows.predict(at.point)
        with np.errstate(all="ignore"):
            slopes, curvatures = loss.slope(z, rows.y), loss.curvature(z, rows.y)
            if not np.isfinite(loss.value(z, rows.y) + slopes**2 + curvatures**2).all():
                break
        theta, along = least_ratio(basis, slopes)
        if theta > best[0] * (1 - 1e-6):
            break
        best = theta, at.point
        hessian = rows.gram((along * curvatures) ** 2)
        if not theta or not hessian.any():
            break
        hessian += 1e-8 * hessian.diagonal().max() * np.eye(len(hessian))
        at = region.minimize_quadratic(hessian, (along**2 * slopes * curvatures) @ rows.X, at.point, at)
    return best
