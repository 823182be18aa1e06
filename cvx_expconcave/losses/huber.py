"""Huber's robust loss (1964). Beyond its threshold it is straight, and so not exp-concave."""

from dataclasses import dataclass
from typing import Any

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.arguments import positive
from cvx_expconcave.losses.base import Loss


@dataclass(frozen=True)
class Huber(Loss):
    """½r² for a residual r = z − y of at most `delta`, and delta·(|r| − delta/2) beyond.

    Args:
        delta: The threshold, in the units of y.

    >>> Huber(1).value([0.5, 3.0], 0.0)
    array([0.125, 2.5  ])
    """

    delta: float

    tested, link = True, "identity"

    def __post_init__(self) -> None:
        vars(self)["delta"] = positive(self.delta, "delta")

    def expression(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        return cp.huber(z - y, self.delta) / 2
