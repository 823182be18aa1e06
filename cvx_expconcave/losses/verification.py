"""Checks of what a user says of a loss: that its rows are apart, and that any formulas match its expression.

No bound rests on a user's formula. But one that differs from the expression shows that one of the two is not
the loss that was meant.
"""

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.calculus import Untraceable
from cvx_expconcave.errors import DataError
from cvx_expconcave.losses.base import FORMULAS, OWN_ROW, Loss
from cvx_expconcave.losses.custom import SPOKEN

ROWS_VERIFIED = 200  # for the tests that build a cvxpy tree, which then take under a millisecond

# Tuned, so that a formula which is right but cancels passes. For φ, φ′ and φ″, beside their usual size.
_ALLOWED = 1e-11, 1e-8, 1e-4


@np.errstate(all="ignore")
def verify_rows_apart(loss: Loss, z: Array, y: Array) -> None:
    """Raise if a row's loss depends on which other rows there are, or on its place among them.

    It is tried on each side of z too, since the loss may be 0 at z whatever its factor. The rows are split by
    their targets, which changes the least, the mean or the largest.
    """
    if not len(z):
        return
    z, y = (z + np.outer([0, 1, -1], 1 + np.abs(z))).ravel(), np.tile(y, 3)
    try:
        values, sizes = loss.rounded((0,), z, y)[0]
    except Untraceable:
        values = _evaluated(loss, z, y)
        sizes = np.abs(values) + np.median(np.abs(values))
    upper = (y > y.mean()) & (not loss.shape.universal)
    for some in filter(len, (np.flatnonzero(upper)[::-1], np.flatnonzero(~upper)[::-1])):
        _require_same(values[some], _evaluated(loss, z[some], y[some]), sizes[some], y[some])


def _evaluated(loss: Loss, z: Array, y: Array) -> Array:
    import cvxpy as cp

    from cvx_expconcave.expressions.evaluation import Evaluator

    variable = cp.Variable(len(z))
    return np.ravel(Evaluator({variable.id: z}).value(loss.checked(variable, y)))


def verify_batch(loss: Loss, z: Array, y: Array, losses: Array) -> None:
    """All the checks, for a learner that paid these losses. Each cvxpy tree costs as much as 1,000 steps."""
    from cvx_expconcave.expressions.evaluation import Evaluator

    variable, expression = loss.verify_expression(y)
    some = slice(None, None, 1 + len(y) // ROWS_VERIFIED)
    if loss.shape.universal:  # it was traced for other rows
        _require_same(losses, Evaluator({variable.id: z}).value(expression), np.abs(losses).mean(), y)
    else:
        verify_rows_apart(loss, z[some], y[some])
    verify_formulas(loss, z[some], y[some])


@np.errstate(all="ignore")
def _require_same(together: Array, apart: Array, sizes: Array, y: Array) -> None:
    gaps = np.abs(together - apart)
    if ((gaps > 1e-9 * sizes + 1e-13 * (np.abs(y) + 1)) & (gaps < np.inf)).any():
        raise DataError(OWN_ROW)


def verify_formulas(loss: Loss, z: Array, y: Array) -> None:
    """Raise, with a witness, unless the user's formulas agree with the expression at these predictions."""
    for name, (miss, allowed) in mismatches(loss, z, y).items():
        if (wrong := miss > allowed).any():
            at = int(np.argmax(wrong))
            raise DataError(
                f"the loss's {SPOKEN[name]} does not match its expression at z={z[at]:.6g}, y={y[at]:.6g}"
            )


@np.errstate(all="ignore")
def mismatches(loss: Loss, z: Array, y: Array) -> dict[str, tuple[Array, Array]]:
    """For each supplied formula, how far it is from the range of the derived one, and how far it may be."""
    found, rounding = {}, 1e-13 * (np.abs(z) + np.abs(y))
    for name, formula in loss.supplied.items() if len(z) else ():
        order, given = FORMULAS.index(name), np.broadcast_to(np.asarray(formula(z, y), float), z.shape)
        low, high = loss.ranges((order,), z - rounding, z + rounding, y)[0]
        known = np.isfinite(high - low)
        sizes = np.where(known, np.abs(high), 0.0)
        miss = np.nan_to_num(
            np.maximum(np.maximum(low - given, given - high), 0.0), nan=np.inf, posinf=np.inf
        )
        found[name] = np.where(known, miss, 0.0), _ALLOWED[order] * (sizes + sizes.mean()) + 1e-14
    return found
