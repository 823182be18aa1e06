"""Checks of what a user says of a loss: that its rows are apart, and that any formulas match its expression.

No bound rests on a user's formula. But one that differs from the expression shows that one of the two is not
the loss that was meant.
"""

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.errors import DataError
from cvx_expconcave.losses.base import FORMULAS, Loss
from cvx_expconcave.losses.custom import SPOKEN

ROWS_VERIFIED = 200  # for the tests that build a cvxpy tree, which then take under a millisecond

# Tuned, so that a formula which is right but cancels passes. For φ, φ′ and φ″, beside their usual size.
_ALLOWED = 1e-11, 1e-8, 1e-4


@np.errstate(all="ignore")
def verify_rows_apart(loss: Loss, z: Array, y: Array) -> None:
    """Raise if a row's loss depends on which other rows there are, or on its place among them."""
    if not len(some := np.arange(len(z))[::-2]):
        return
    _require_same(loss.value(z, y)[some], loss.expression_value(z[some], y[some]), y[some])


def verify_batch(loss: Loss, z: Array, y: Array, losses: Array) -> None:
    """All the checks, for a learner that paid these losses. Each cvxpy tree costs as much as 1,000 steps."""
    from cvx_expconcave.expressions.evaluation import Evaluator

    variable, expression = loss.verify_expression(y)
    some = slice(None, None, 1 + len(y) // ROWS_VERIFIED)
    if loss.shape.universal:  # it was traced for other rows
        _require_same(losses, Evaluator({variable.id: z}).value(expression), y)
    else:
        verify_rows_apart(loss, z[some], y[some])
    verify_formulas(loss, z[some], y[some])


@np.errstate(all="ignore")
def _require_same(together: Array, apart: Array, y: Array) -> None:
    allowed = 1e-9 * np.abs(together).mean() + 1e-13 * (np.abs(y) + 1)
    if (np.abs(together - apart) > allowed).any():
        raise DataError("each entry of a custom loss may depend only on its own row's z and y")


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
