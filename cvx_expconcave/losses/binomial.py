"""The binomial loss: the logistic loss of a success and of a failure, in the shares y and 1 − y."""

from dataclasses import dataclass
from typing import Any

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.intake import Table
from cvx_expconcave.losses.base import Loss, require_targets


@dataclass(frozen=True)
class Binomial(Loss):
    """log(1 + exp(z)) − yz, for a proportion y whose log odds are z. The trials are the sample weights.

    >>> round(float(Binomial().value(0.0, 0.3)), 4)
    0.6931
    """

    tested, link, exponential_tail = True, "logit", True
    escape_reason = "the rows with a proportion of 0 or 1 are separable"

    def expression(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        return cp.multiply(y, cp.logistic(-z)) + cp.multiply(1 - y, cp.logistic(z))  # nothing cancels far out

    def validate(self, table: Table, y: Array) -> None:
        need = "the binomial loss needs successes / trials as y, and the trials as sample weights"
        require_targets((y >= 0) & (y <= 1), need, "outside [0, 1]", table)

    def escape_signs(self, y: Array) -> Array:
        return 1.0 * (y == 1) - (y == 0)
