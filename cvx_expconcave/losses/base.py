"""What the solvers, the certificates and the auditor ask of a loss φ(z, y), convex in the prediction z.

A loss must give φ as a cvxpy expression. `calculus/` derives all else from that, with proofs:

    φ′, φ″ and φ‴            for Newton's method, the folds and the online learners
    their ranges             bound what a fold's Taylor expansion misses
    the stability radius     how far z may move before φ″ halves, which the fit's certificate needs
    α, β and σ               for the auditor
    the tails                whether a minimiser can escape to infinity

A few built-in losses replace these by closed forms, which are faster; see `closed_form.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.calculus import Untraceable
from cvx_expconcave.data.functions import snapshot
from cvx_expconcave.data.intake import Table
from cvx_expconcave.data.labels import quoted
from cvx_expconcave.errors import DataError
from cvx_expconcave.losses import enclosures
from cvx_expconcave.losses.constants import LossConstants
from cvx_expconcave.losses.derivation import Derivation

if TYPE_CHECKING:
    from cvx_expconcave.calculus.function import Function

Formula = Callable[[Any, Any], Any]
FORMULAS = "value", "slope", "curvature"

OWN_ROW = (
    "each entry of a custom loss may depend only on its own row's z and y; "
    "other numbers by row go in sample_weight= or offset="
)
_SHAPES_DIFFER = "broadcast", "ncompatible dimensions"  # as numpy and cvxpy say it
_EDGE = 1e-12  # relative: a prediction this far outside the loss's domain is on its edge, by rounding


class Rounded(NamedTuple):
    """Computed values, and the sizes to which their rounding is relative."""

    values: Array
    sizes: Array


class Tails(NamedTuple):
    signs: Array  # for each row, the direction of z in which its loss never rises, or 0
    endless: Array  # whether it never stops falling


class Shape(NamedTuple):
    """What tracing has shown of a loss."""

    obstacle: str | None  # why it has no continuous slope
    kinked: bool = True
    parabolic: bool = False
    universal: bool = False  # one term of z and y serves every row


class TaylorBounds(Protocol):
    """How a move u of a prediction changes φ′ and φ″, in terms of t = |u| / `length`."""

    def length(self, z: Array, y: Array) -> Array:
        """The unit of a move."""

    def curvature_drift(self, t: Array) -> Array:
        """A bound on |φ″(z + u) / φ″(z) − 1|."""

    def taylor_error(self, t: Array) -> Array:
        """A bound on |φ′(z + u) − φ′ − φ″u − φ‴u²/2| / |φ″u|."""


class Loss(ABC):
    """A convex function φ(z, y) of the prediction z. A subclass gives `expression`.

    `value`, `slope` and `curvature` are then φ, φ′ and φ″, on numpy arrays that broadcast.

    >>> import cvx_expconcave as ce
    >>> float(ce.Huber(1).value(3.0, 1.0)), float(ce.Huber(1).slope(3.0, 1.0))
    (1.5, 1.0)
    """

    targets: ClassVar[Literal["numbers", "classes", "none", "optional"]] = "numbers"
    link: str | None = None  # one of `LINKS`, if z is that function of the target's mean

    # What is known of φ. Each default claims nothing, and so is true of every loss.
    tested: ClassVar[bool] = False  # it cannot change, and `tests/losses/test_built_in.py` checks it
    quadratic: ClassVar[bool] = False  # φ = ½(z − y)²
    hinge: ClassVar[bool] = False  # φ = max(0, 1 − yz)², which is least squares in the shortfall
    exponential_tail: ClassVar[bool] = False  # far along `escape_signs`, φ is exp(−|z|) to rounding
    escape_reason: ClassVar[str | None] = None  # why no minimiser may exist; see `escape_signs`
    barrier_reason: ClassVar[str | None] = None  # if φ is finite only for z > 0: why no point may do

    @property
    def shape(self) -> Shape:
        """For the targets that it was frozen with or, until then, for an arbitrary one."""
        if not (shape := vars(self).get("_shape")):
            shape = self._shape_for(np.array([0.618]))
            vars(self).update({"_shape": shape} if self.tested else {})
        return shape

    @property
    def smooth(self) -> bool:
        """Whether its slope is continuous, as the Newton engine needs."""
        return not self.shape.obstacle

    @property
    def kinked(self) -> bool:
        """Whether φ″ may jump."""
        return self.shape.kinked

    @property
    def parabolic(self) -> bool:
        """Whether φ″ is the same at every z, so that a quadratic model is exact."""
        return self.shape.parabolic

    @property
    def supplied(self) -> dict[str, Formula]:
        """Those of `FORMULAS` that were written by hand. A user's are checked, and not used."""
        return {}

    @property
    def expansion(self) -> TaylorBounds | None:
        """Bounds in closed form on the remainder of its Taylor expansion, if it has them."""
        return None

    def frozen(self, y: Array) -> "Loss":
        """The loss as it is now, whatever later becomes of the variables that it reads. y is a sample."""
        if self.tested or "_shape" in vars(self):
            return self
        loss = self._snapshot()
        vars(loss)["_derivation"] = loss._new_derivation()
        vars(loss)["_shape"] = loss._shape_for(y)
        return loss

    def _snapshot(self) -> "Loss":
        loss = copy(self)
        own = (kind for kind in type(self).__mro__[::-1] if not kind.__module__.startswith(str(__package__)))
        settings = {name: item for kind in own for name, item in vars(kind).items() if name[0] != "_"}
        settings = {name: item for name, item in settings.items() if not hasattr(item, "__get__")}
        vars(loss).update(snapshot(settings | vars(self), {}))
        return loss

    def without_derivatives(self) -> "Loss":
        """The same loss, for the conic engine's own certificate."""
        loss = copy(self)
        vars(loss)["_shape"] = Shape("its derivatives were set aside")
        return loss

    def traced(self, y: Any) -> "tuple[Function, Array]":
        """The expression as a function, and its constants for these targets. Raises `Untraceable`."""
        if not (derivation := vars(self).get("_derivation")):
            derivation = self._new_derivation()
            if self.tested:
                vars(self)["_derivation"] = derivation
        return derivation.at(y)

    def _new_derivation(self) -> Derivation:
        bare = copy(self)  # so that it holds no reference to itself
        return Derivation(bare.expression, bare.checked)

    def _shape_for(self, y: Array) -> Shape:
        try:
            function = self.traced(y)[0]
        except Untraceable as error:
            return Shape(str(error))
        obstacle = function.kink and f"the loss has a kink, from {function.kink}"
        if not function.universal:  # other targets may give it more terms
            return Shape(obstacle)
        return Shape(obstacle, bool(function.switches), function.is_parabola, universal=True)

    def validate(self, table: Table, y: Array) -> None:  # noqa: B027
        """Raise `DataError` for rows that this loss cannot take."""

    # The declaration.

    @abstractmethod
    def expression(self, z: Any, y: Array) -> Any:
        """The loss of each row as a cvxpy expression."""

    def checked(self, z: Any, y: Array) -> Any:
        """The expression, if it is a convex loss for each row."""
        try:
            losses = self.expression(z, y)
        except ValueError as error:
            if not any(sign in str(error) for sign in _SHAPES_DIFFER):
                raise
            raise DataError(f"{error}. If it reads an array by row: {OWN_ROW}") from error
        if getattr(losses, "shape", None) != y.shape or not hasattr(losses, "is_convex"):
            raise DataError("a custom loss must return a cvxpy expression with one entry for each row")
        if not losses.is_convex():
            raise DataError("the custom loss is not convex in z by the DCP rules")
        return losses

    def verify_expression(self, y: Array) -> tuple[Any, Any]:
        """A variable z and the expression. Raises unless that is convex and exact, in z alone."""
        import cvxpy as cp

        from cvx_expconcave.expressions.exact import require_exact

        losses = self.checked(z := cp.Variable(len(y)), y)
        if any(variable is not z for variable in losses.variables()):
            raise DataError("a custom loss may use no variable but z")
        require_exact([losses])
        return z, losses

    def expression_value(self, z: Any, y: Any) -> Array:
        """φ as cvxpy evaluates it."""
        import cvxpy as cp

        z, y = np.broadcast_arrays(np.asarray(z, float), np.asarray(y, float))
        if not z.size:
            return np.zeros(z.shape)
        return np.asarray(self.checked(cp.Constant(z.ravel()), y.ravel()).value, float).reshape(z.shape)

    def declared_value(self, z: Array, y: Array) -> Array:
        """φ from the loss as it was declared, with no shortcut. It is infinite outside the loss's domain."""
        if self.tested or not len(z):
            return self.value(z, y)
        import cvxpy as cp

        from cvx_expconcave.expressions.evaluation import Evaluator

        predictions = cp.Variable(len(z))
        evaluator = Evaluator({predictions.id: z})
        values = np.ravel(evaluator.value(self.checked(predictions, y)))
        rounding = _EDGE * (np.abs(z).max() + np.abs(y).max())
        inside = all((edge.amount <= rounding).all() for edge in evaluator.implicit)
        return values if inside else values + np.inf

    # Derivatives. At a kink they are those of one side.

    def value(self, z: Any, y: Any) -> Any:
        try:
            values = self._derivative(0, z, y)
        except Untraceable:
            with np.errstate(all="ignore"):
                values = self.expression_value(z, y)
        return np.where(np.isnan(values), np.inf, values)  # outside the loss's domain

    def slope(self, z: Any, y: Any) -> Any:
        return self._derivative(1, z, y)

    def curvature(self, z: Any, y: Any) -> Any:
        return enclosures.finite(self._derivative(2, z, y))

    def third(self, z: Array, y: Array) -> Array:
        return self._derivative(3, z, y)

    def _derivative(self, order: int, z: Any, y: Any) -> Array:
        function, constants = self.traced(y)
        return function.value(order, z, constants)

    def slope_change(self, z: Array, y: Array, move: Array) -> Array:
        """φ′(z + move) − φ′(z), with `move` broadcast against z."""
        return self.slope(z + move, y) - self.slope(z, y)

    def rounded(self, orders: tuple[int, ...], z: Array, y: Array) -> list[Rounded]:
        """φ for order 0 and φ′ for order 1, which are NaN outside the loss's domain."""
        function, constants = self.traced(y)
        return [Rounded(*pair) for pair in function.rounded(orders, z, constants)]

    # Their ranges over an interval of predictions.

    def ranges(self, orders: tuple[int, ...], low: Array, high: Array, y: Array) -> Array:
        """For each order up to 4, a lower and an upper bound on that derivative."""
        try:
            function, constants = self.traced(y)
        except Untraceable:
            return np.multiply.outer(
                [[-np.inf, np.inf]] * len(orders), np.ones(np.broadcast(low, high, y).shape)
            )
        return function.ranges(orders, low, high, constants)

    def slope_range(self, low: Array, high: Array, y: Array) -> tuple[Array, Array]:
        """Bounds on φ′, from the two ends, since it is monotone. A loss with a kink has them too."""
        return self.ranges((1,), low, low, y)[0, 0], self.ranges((1,), high, high, y)[0, 1]

    def curvature_range(self, low: Array, high: Array, y: Array) -> tuple[Array, Array]:
        """Bounds on φ″."""
        least, most = self.ranges((2,), low, high, y)[0]
        return np.maximum(least, 0.0), most

    def stability_radius(self, anchor: Array, z: Array, y: Array) -> Array | float:
        """How far each prediction may move from z while φ″ stays above half of its value at `anchor`."""
        return enclosures.stability_radius(*self.traced(y), anchor, z)

    def constants(self, low: Any, high: Any, y: Any = 0.0) -> LossConstants:
        """α, the smoothness, the slope, the range and a valid σ, for predictions from `low` to `high`.

        The ends may be infinite. For a loss with closed forms each constant is the best possible.

        >>> import cvx_expconcave as ce
        >>> ce.Squared().constants([-1.0], [1.0], [1.0]).sigma
        array([0.25])
        """
        low, high, y = np.broadcast_arrays(*(np.asarray(array, float) for array in (low, high, y)))
        if y.size and not self.tested:
            self.verify_expression(np.unique(y))
        with np.errstate(all="ignore"):
            return self._constants(low, high, y)

    def _constants(self, low: Array, high: Array, y: Array) -> LossConstants:
        try:
            found = enclosures.loss_constants(*self.traced(y.ravel()), low.ravel(), high.ravel())
        except Untraceable:
            found = LossConstants(*np.outer([0, np.inf, np.inf, np.inf, 0], np.ones(y.size)))
        return LossConstants(*(constant.reshape(y.shape) for constant in found))

    # The tails.

    def escape_signs(self, y: Array) -> Array:
        """For each row, the direction in which z is known to lower the loss for ever, or 0."""
        return np.zeros_like(y)

    def tails(self, y: Array) -> Tails:
        """For each row, the direction in which the loss never rises, and whether it falls for ever."""
        try:
            return Tails(*enclosures.tails(*self.traced(y)))
        except Untraceable:
            return Tails(np.zeros(len(y)), np.zeros(len(y), bool))


def require_targets(allowed: Array, need: str, fault: str, table: Table) -> None:
    """Raise `DataError` for the first row whose target is not allowed."""
    if not allowed.all():
        row = quoted(table.row_labels[int(np.argmin(allowed))])
        raise DataError(f"{need}, but y is {fault} in row {row}")
