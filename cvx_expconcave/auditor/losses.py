"""A check of a loss's exp-concavity, and of any formulas that came with it.

A twice differentiable φ is α-exp-concave, meaning that exp(−αφ) is concave, where α ≤ φ″/φ′². Branch and
bound gives a point where that ratio is least, and a proved bound below it.
"""

from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.auditor.report import Check, Report
from cvx_expconcave.calculus import Untraceable
from cvx_expconcave.data.arguments import positive
from cvx_expconcave.data.intake import read_table
from cvx_expconcave.errors import DataError
from cvx_expconcave.losses import Loss, as_loss
from cvx_expconcave.losses.custom import SPOKEN
from cvx_expconcave.losses.enclosures import inverse_alpha
from cvx_expconcave.losses.verification import mismatches

_NODES = 257  # tuned: odd, so that the middle of the interval is one
_MOST_TARGETS = 256  # tuned: with the nodes, 65,000 evaluations of the loss
_STATEMENTS = {
    "value": "|value − expression| ≤ rounding",
    "slope": "the derivative's distance from the expression's ≤ rounding",
    "curvature": "the second derivative's distance from the expression's ≤ rounding",
}


def audit_loss(loss: Loss, low: float, high: float, y: Any = None, *, alpha: float | None = None) -> Report:
    """Search predictions from `low` to `high` for a wrong formula, or for a lapse in exp-concavity.

    Each check's `witness` has the prediction z and the target y where it fails, or comes nearest to failing.

    Args:
        y: A target, or several. Of more than 256 distinct ones, an evenly spaced choice is searched.
            The default is 0 or, for a classifier's loss, both of its targets −1 and +1.
        alpha: The α to test. By default the claim is that some α > 0 will do, and `rhs` is the largest.

    >>> import cvxpy as cp
    >>> import cvx_expconcave as ce
    >>> huber = ce.CustomLoss(lambda z, y: cp.huber(z - y, 1))
    >>> check = ce.audit_loss(huber, -3, 0.5)["exp_concavity"]
    >>> check.verdict, check.witness
    ('violated', {'z': -3.0, 'y': 0.0})
    """
    loss = as_loss(loss)
    classifier = loss.targets == "classes"
    if y is None:
        y = (-1, 1) if classifier else 0
    try:
        ends, targets = np.array([low, high], float).reshape(2), np.unique(np.asarray(y, float))
    except (TypeError, ValueError):
        raise DataError("low and high must be numbers, and y one or more numbers") from None
    if not (np.isfinite(np.append(ends, targets)).all() and ends[0] <= ends[1] and len(targets)):
        raise DataError("low, high and y must be finite, with low ≤ high and at least one y")
    if classifier and (np.abs(targets) != 1).any():
        raise DataError(f"the targets of {loss} are -1 and +1")
    targets = targets[np.linspace(0, len(targets) - 1, min(len(targets), _MOST_TARGETS)).astype(int)]
    if loss.tested:
        loss.validate(read_table(np.ones((len(targets), 1))), targets)
    loss.verify_expression(targets)
    loss = loss.frozen(targets)
    z, each = (grid.ravel() for grid in np.meshgrid(np.linspace(ends[0], ends[1], _NODES), targets))
    if (infinite := ~np.isfinite(loss.value(z, each))).any():
        k = int(np.argmax(infinite))
        raise DataError(f"the loss is not finite at z={z[k]:.6g}, y={each[k]:.6g}; narrow the interval")

    found = mismatches(loss, z, each)
    checks = [
        _formula_check(name, *found[name], z, each)
        if name in found
        else Check.not_applicable(SPOKEN[name], "no such formula was supplied", statement=text)
        for name, text in _STATEMENTS.items()
    ]
    claimed = float(np.finfo(float).tiny) if alpha is None else positive(alpha, "alpha")
    checks.append(_exp_concavity(loss, ends, targets, claimed))
    return Report(tuple(checks), f"Audit of {loss} from {ends[0]:g} to {ends[1]:g}")


def _formula_check(name: str, miss: Array, allowed: Array, z: Array, y: Array) -> Check:
    k = int(np.argmax(miss / allowed))
    details: dict[str, Any] = {
        "statement": _STATEMENTS[name],
        "witness": {"z": float(z[k]), "y": float(y[k])},
    }
    return Check.compare(SPOKEN[name], miss[k], allowed[k], searched=True, **details)


@np.errstate(divide="ignore")
def _exp_concavity(loss: Loss, ends: Array, targets: Array, claimed: float) -> Check:
    statement = "α ≤ φ″/φ′²"
    try:
        found = inverse_alpha(*loss.traced(targets), *np.outer(ends, np.ones(len(targets))))
    except Untraceable as error:
        return Check.not_applicable("exp_concavity", str(error), statement=statement)
    k = int(np.argmax(found.seen))
    proved, seen = 1 / abs(found.bound.max()), 1 / abs(found.seen[k]) * (found.bound[k] < np.inf)
    details: dict[str, Any] = {
        "statement": statement,
        "witness": {"z": float(found.place[k]), "y": float(targets[k])},
    }
    # Between the two lies what the search could not settle, and there the claim counts as searched.
    return Check.compare(
        "exp_concavity", claimed, seen, 1e-8 * claimed, searched=bool(claimed > proved), **details
    )
