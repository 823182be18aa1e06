"""A loss that the user writes as a cvxpy expression."""

from typing import Any

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.functions import UserFunction
from cvx_expconcave.errors import DataError
from cvx_expconcave.losses.base import Formula, Loss

SPOKEN = {"value": "value", "slope": "derivative", "curvature": "second_derivative"}  # as its arguments


class CustomLoss(Loss):
    """Any DCP loss of the predictions. Its derivatives and their bounds are derived from the expression.

    Args:
        expression: Maps a cvxpy vector z and the targets y to the convex loss of each row.
        derivative: φ′(z, y) on numpy arrays. Like the next two it is never needed, and is only checked.
        second_derivative: φ″(z, y) on numpy arrays.
        value: φ(z, y) on numpy arrays.
        link: "identity", "log" or "logit", if z is that function of the target's mean. `predict_mean` and
            `jackknife_plus` need it, unless the loss is least at z = y.

    >>> import cvxpy as cp
    >>> import cvx_expconcave as ce
    >>> absolute = ce.CustomLoss(lambda z, y: cp.abs(z - y))
    >>> ce.ERM(absolute, [[1.0]] * 3, [1, 2, 9], regularizer=ce.Ridge(0)).solve().w.round(9)
    array([2.])
    """

    targets = "optional"

    def __init__(
        self,
        expression: Formula,
        derivative: Formula | None = None,
        second_derivative: Formula | None = None,
        value: Formula | None = None,
        *,
        link: str | None = None,
    ) -> None:
        if (derivative is None) != (second_derivative is None):
            raise DataError("give both derivative and second_derivative, or neither")
        self._expression, self.link = UserFunction(expression, "the loss's expression"), link
        given = {"value": value, "slope": derivative, "curvature": second_derivative}
        self._formulas = {
            name: UserFunction(f, f"the loss's {SPOKEN[name]}") for name, f in given.items() if f
        }

    def __repr__(self) -> str:
        return f"CustomLoss({self._expression!r})"

    @property
    def supplied(self) -> dict[str, Formula]:
        return dict(self._formulas)

    def expression(self, z: Any, y: Array) -> Any:
        return self._expression(z, y)
