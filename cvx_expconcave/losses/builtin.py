"""The built-in losses. Each states its formula twice on purpose: the cvxpy form is the independent one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.intake import Table
from cvx_expconcave.data.labels import quoted
from cvx_expconcave.errors import DataError
from cvx_expconcave.losses.base import ExpandableLoss, Loss


@dataclass(frozen=True)
class Squared(Loss):
    """½(z − y)².

    >>> Squared().value(3.0, 1.0)
    2.0
    """

    quadratic = True

    @staticmethod
    def value(z: Any, y: Any) -> Any:
        return 0.5 * (z - y) ** 2

    @staticmethod
    def slope(z: Any, y: Any) -> Any:
        return z - y

    @staticmethod
    def curvature(z: Any, y: Any) -> Any:
        return 0.0 * z + 1.0

    def expression(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        return cp.square(z - y) / 2

    def room(self, anchor: Array, z: Array, y: Array) -> float:
        return np.inf


@dataclass(frozen=True)
class Logistic(ExpandableLoss):
    """log(1 + exp(−yz)), for any two class labels. The label that sorts last is y = +1.

    >>> round(float(Logistic().value(0.0, 1.0)), 4)
    0.6931
    """

    targets = "classes"
    escape_reason = "the data is separable"

    @staticmethod
    def value(z: Any, y: Any) -> Any:
        return np.maximum(-y * z, 0.0) + np.log1p(np.exp(-np.abs(z)))

    @staticmethod
    def slope(z: Any, y: Any) -> Any:
        return -y / (1.0 + np.exp(np.minimum(y * z, 709.0)))

    @staticmethod
    def curvature(z: Any, y: Any) -> Any:
        decay = np.exp(-np.abs(z))
        return decay / (1.0 + decay) ** 2

    def expression(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        return cp.log_sum_exp(cp.vstack([np.zeros(len(y)), -cp.multiply(y, z)]), axis=0)

    def curvature_range(self, low: Array, high: Array, y: Array) -> tuple[Array, Array]:
        return self.curvature(np.maximum(-low, high), y), self.curvature(
            np.maximum(np.maximum(low, -high), 0), y
        )

    def third(self, z: Array, y: Array) -> Array:
        return -self.curvature(z, y) * np.tanh(z / 2)

    def slope_change(self, z: Array, y: Array, move: Array) -> Array:
        # With p the sigmoid of −|z|, the change is p(1 − p) / (p + 1/expm1(u)) for a move u towards 0.
        towards_zero = np.where(z > 0, -1.0, 1.0)
        p = -self.slope(np.abs(z), 1.0)
        change = move * towards_zero.astype(move.dtype)
        np.reciprocal(np.expm1(change, out=change), out=change)
        change += p.astype(move.dtype)
        return np.divide((towards_zero * p * (1 - p)).astype(move.dtype), change, out=change)

    def escape_signs(self, y: Array) -> Array:
        return y


@dataclass(frozen=True)
class SquaredHinge(ExpandableLoss):
    """max(0, 1 − yz)², for any two class labels.

    >>> float(SquaredHinge().value(-1.0, 1.0))
    4.0
    """

    targets = "classes"
    stable_change = False

    @staticmethod
    def value(z: Any, y: Any) -> Any:
        return np.maximum(1.0 - y * z, 0.0) ** 2

    @staticmethod
    def slope(z: Any, y: Any) -> Any:
        return -2.0 * y * np.maximum(1.0 - y * z, 0.0)

    @staticmethod
    def curvature(z: Any, y: Any) -> Any:
        return 2.0 * (y * z < 1.0)

    def expression(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        return cp.square(cp.pos(1 - cp.multiply(y, z)))

    def third(self, z: Array, y: Array) -> Array:
        return np.zeros_like(z)

    def length(self, z: Array, y: Array) -> Array:
        return np.abs(1 - y * z)

    def curvature_drift(self, t: Array) -> Array:
        return np.where(t < 1, 0.0, np.inf)  # quadratic until a row crosses the margin

    taylor_error = curvature_drift

    def room(self, anchor: Array, z: Array, y: Array) -> Array:
        return np.where(y * anchor < 1, 1 - y * z, np.inf)


@dataclass(frozen=True)
class PortfolioLog(ExpandableLoss):
    """−log z, where each row of X holds one period's price relatives. There is no y.

    >>> float(PortfolioLog().value(0.0, 0.0))
    inf
    """

    targets = "none"
    escape_reason = "the domain allows a position that never loses, at any size"

    @staticmethod
    def value(z: Any, y: Any) -> Any:
        # Ruin is +inf. The second term supplies it without taking the logarithm of 0.
        return -np.log(np.maximum(z, 5e-324)) - np.minimum(0.0, ((z > 0.0) - 0.5) * np.inf)

    @staticmethod
    def slope(z: Any, y: Any) -> Any:
        return -1.0 / z

    @staticmethod
    def curvature(z: Any, y: Any) -> Any:
        return 1.0 / (z * z)

    def expression(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        return -cp.log(z)

    def validate(self, table: Table, y: Array) -> None:
        if table.values.min() < 0:
            table.reject("X", lambda values: values < 0, "a negative price relative")
        totals = table.values @ np.ones(len(table.columns))
        if not totals.all():
            row = quoted(table.row_labels[int(np.argmin(totals))])
            raise DataError(f"every price relative is 0 in row {row}, which ruins every portfolio")

    def curvature_range(self, low: Array, high: Array, y: Array) -> tuple[Array, Array]:
        return self.curvature(high, y), self.curvature(np.maximum(low, 0), y)

    def third(self, z: Array, y: Array) -> Array:
        return -2 / z**3

    def length(self, z: Array, y: Array) -> Array:
        return z

    def curvature_drift(self, t: Array) -> Array:
        return 1 / np.maximum(1 - t, 0) ** 2 - 1

    def taylor_error(self, t: Array) -> Array:
        return t * t / np.maximum(1 - t, 0)

    def slope_change(self, z: Array, y: Array, move: Array) -> Array:
        z = z.astype(move.dtype)
        return move / (z * np.maximum(z + move, 0))

    def room(self, anchor: Array, z: Array, y: Array) -> Array:
        return np.sqrt(2) * anchor - z

    def escape_signs(self, y: Array) -> Array:
        return np.ones_like(y)


@dataclass(frozen=True)
class Poisson(ExpandableLoss):
    """exp(z) − yz, for counts or rates y ≥ 0.

    >>> float(Poisson().value(0.0, 3.0))
    1.0
    """

    escape_reason = "the rows with a count of 0 are separable from the others"

    @staticmethod
    def value(z: Any, y: Any) -> Any:
        return np.exp(z) - y * z

    @staticmethod
    def slope(z: Any, y: Any) -> Any:
        return np.exp(z) - y

    @staticmethod
    def curvature(z: Any, y: Any) -> Any:
        return np.exp(z)

    def expression(self, z: Any, y: Array) -> Any:
        import cvxpy as cp

        return cp.exp(z) - cp.multiply(y, z)

    def validate(self, table: Table, y: Array) -> None:
        if (y < 0).any():
            row = quoted(table.row_labels[int(np.argmax(y < 0))])
            raise DataError(f"the Poisson loss needs y ≥ 0, but y is negative in row {row}")

    def third(self, z: Array, y: Array) -> Array:
        return np.exp(z)

    def slope_change(self, z: Array, y: Array, move: Array) -> Array:
        return np.exp(z).astype(move.dtype) * np.expm1(move)

    def escape_signs(self, y: Array) -> Array:
        return np.where(y == 0, -1.0, 0.0)
