"""A loss that the user writes as a cvxpy expression."""

from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.functions import UserFunction
from cvx_expconcave.errors import DataError
from cvx_expconcave.losses.base import Formula, Loss


class CustomLoss(Loss):
    """Any DCP loss of the predictions.

    Args:
        expression: Maps a cvxpy vector z and the array y to the convex loss of each row.
        derivative: φ′(z, y) on numpy arrays. With `second_derivative`, it selects the Newton engine.
        second_derivative: φ″(z, y) on numpy arrays.
        value: φ(z, y) on numpy arrays. Optional: it only saves evaluating the expression.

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
    ) -> None:
        if (derivative is None) != (second_derivative is None):
            raise DataError("give both derivative and second_derivative, or neither")
        self._expression = UserFunction(expression, "the loss's expression")
        given = {"derivative": derivative, "second_derivative": second_derivative, "value": value}
        self._formulas = {name: UserFunction(f, f"the loss's {name}") for name, f in given.items() if f}

    def __repr__(self) -> str:
        return f"CustomLoss({self._expression!r})"

    @property
    def smooth(self) -> bool:
        return "derivative" in self._formulas

    def expression(self, z: Any, y: Array) -> Any:
        losses = self._expression(z, y)
        if getattr(losses, "shape", None) != y.shape or not hasattr(losses, "is_convex"):
            raise DataError("a custom loss must return a cvxpy expression with one entry for each row")
        if not losses.is_convex():
            raise DataError("the custom loss is not convex in z by the DCP rules")
        return losses

    def _apply(self, name: str, z: Any, y: Any) -> Array:
        z, y = np.broadcast_arrays(np.asarray(z, float), np.asarray(y, float))
        flat = self._formulas[name](z.ravel(), y.ravel())
        return np.broadcast_to(np.asarray(flat, float), z.size).reshape(z.shape)

    def value(self, z: Any, y: Any) -> Array:
        with np.errstate(all="ignore"):
            values = self._apply("value", z, y) if "value" in self._formulas else self.expression_value(z, y)
        return np.where(np.isnan(values), np.inf, values)  # outside the loss's domain

    def expression_value(self, z: Any, y: Any) -> Array:
        """The loss as cvxpy evaluates it."""
        import cvxpy as cp

        z, y = np.broadcast_arrays(np.asarray(z, float), np.asarray(y, float))
        if not z.size:
            return np.zeros(z.shape)
        return np.asarray(self.expression(cp.Constant(z.ravel()), y.ravel()).value, float).reshape(z.shape)

    def slope(self, z: Any, y: Any) -> Array:
        return self._apply("derivative", z, y)

    def curvature(self, z: Any, y: Any) -> Array:
        return self._apply("second_derivative", z, y)

    def verify_expression(self, y: Array) -> None:
        """Raise unless the expression is convex, with an entry for each of these targets."""
        import cvxpy as cp

        self.expression(cp.Variable(len(y)), y)

    def verify_derivatives(self, z: Array, y: Array) -> None:
        """Raise, with a witness, unless the formulas agree with the expression at these predictions.

        A convex function's slope lies between its left and right difference quotients, at any step. So a
        right formula never fails, even at a kink.
        """
        step = 1e-5 * (np.abs(z) + np.abs(z).mean()) + 1e-9 * np.abs(y) + 1e-12
        with np.errstate(all="ignore"):
            low, middle, high = self.expression_value(z + step * np.array([[-1], [0], [1]]), y)
            size = np.abs(middle) + np.abs(middle).mean() + np.abs(self.slope(z, y)) * (np.abs(z) + np.abs(y))
            noise = 1e-14 * (size + 1)
            self._require("value", np.abs(self.value(z, y) - middle) > 1e3 * noise, z, y)
            rise = self.slope(z, y) * step
            self._require("derivative", (rise < middle - low - noise) | (rise > high - middle + noise), z, y)
            slopes = [self.slope(z + side * step, y) for side in (-1, 1)]
            bends = np.array([self.curvature(z + side * step, y) for side in (-1, 0, 1)]) * 2 * step
            slack = 0.05 * np.abs(bends).max(axis=0) + 1e-13 * (np.abs(slopes[0]) + np.abs(y) + 1)
            change = slopes[1] - slopes[0]
            wrong = (change < bends.min(axis=0) - slack) | (change > bends.max(axis=0) + slack)
            self._require("second_derivative", wrong, z, y)

    @staticmethod
    def _require(name: str, wrong: Array, z: Array, y: Array) -> None:
        if wrong.any():
            at = int(np.argmax(wrong))
            raise DataError(
                f"the loss's {name} does not match its expression at z={z[at]:.6g}, y={y[at]:.6g}"
            )
