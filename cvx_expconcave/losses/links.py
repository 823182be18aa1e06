"""Links: how a prediction z gives the mean of its target (Nelder and Wedderburn, 1972)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.errors import DataError
from cvx_expconcave.losses.base import Loss

_NEAR = 0.05  # of the targets' standard deviation; smoothing a kink moves its minimum a little


class Link(NamedTuple):
    mean: Callable[[Array], Array]  # the inverse link, which increases
    steepest: Callable[[Array], Array]  # bounds its slope up to a given prediction
    of: Callable[[Array], Array]  # the prediction for a mean


def _same(z: Array) -> Array:
    return z


def _sigmoid(z: Array) -> Array:
    return np.exp(np.minimum(z, 0)) / (1 + np.exp(-np.abs(z)))


def _log_odds(p: Array) -> Array:
    return np.log(p / (1 - p))


def _quarter(z: Array) -> Array:
    return np.full_like(z, 0.25)


LINKS = {
    "identity": Link(_same, np.ones_like, _same),
    "log": Link(np.exp, np.exp, np.log),
    "logit": Link(_sigmoid, _quarter, _log_odds),
}


def link_of(loss: Loss, targets: Callable[[], Array]) -> Link:
    """The one that the loss names, or else the identity if the loss is least at its targets."""
    if loss.link:
        return LINKS[loss.link]
    if loss.targets in ("classes", "none"):
        raise DataError(f"the predictions of {loss} estimate no mean")
    if not _least_at_targets(loss, targets()):
        raise DataError(
            f"{loss} is not least at z = y, so its predictions are on another scale than y; "
            'if z is the log or the log odds of the mean, give the loss link="log" or link="logit"'
        )
    return LINKS["identity"]


def _least_at_targets(loss: Loss, y: Array) -> bool:
    """Whether each row's loss has its minimum near z = y, and rises on both sides.

    A convex function that does not fall from y + h to y + 2h, nor from y − h to y − 2h, is least between
    them. The target itself is not tried, since it may lie on the edge of the loss's domain.
    """
    step = (_NEAR / 2 * y.std() + 1e-6 * np.abs(y)) if y.any() else 1e-6
    with np.errstate(all="ignore"):
        near, further, far = (loss.value(y + np.array([[-k], [k]]) * step, y) for k in (1, 2, 1e12))
    return bool((near <= further).all() and not (far <= near.min(axis=0)).any())
