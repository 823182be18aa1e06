"""Reading a cvxpy expression of all the rows' predictions as one scalar term.

Each node becomes an array of terms, shaped like the node but with one entry for every n along the axis that
runs over the rows. To tell that axis from one of stacked terms, the expression is built for more rows than
anyone stacks. An array within it becomes a constant of each row.

The targets are first passed as a symbol. If the expression takes that, and does only arithmetic
with it, the result serves all targets. Otherwise it is traced again for each array of them.
"""

from collections.abc import Callable, Sequence
from functools import partialmethod, reduce
from numbers import Real
from operator import add, mul, sub, truediv
from typing import Any, NoReturn

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvx_expconcave.arrays import Array
from cvx_expconcave.calculus import Untraceable, terms
from cvx_expconcave.calculus.function import Function
from cvx_expconcave.calculus.terms import (
    ZERO,
    Term,
    apply,
    literal,
    maximum,
    minimum,
    row_constant,
    total,
)
from cvx_expconcave.expressions.evaluation import atom_domain

Expression = Callable[[Any, Any], Any]

_LEAST_ROWS = 67  # the rows are a multiple of this prime number, and no stack is


def _of(operation: int) -> Callable[..., Term]:
    return lambda *arguments: apply(operation, *arguments)


_exp, _log, _abs, _log_add_exp, _hypot = map(
    _of, (terms.EXP, terms.LOG, terms.ABS, terms.LOG_ADD_EXP, terms.HYPOT)
)


def _number(setting: Any) -> float:
    if setting.value is None:
        raise Untraceable(f"{setting}, which is no constant")
    return float(setting.value)


def _huber(x: Term, width: Any) -> Term:
    return apply(terms.HUBER, x.arguments[0] if x.operation == terms.ABS else x, number=_number(width))


def _norm(parts: Sequence[Term]) -> Term:
    """Constants come first, so that no partial norm is 0 where the whole is not."""
    return reduce(_hypot, sorted(parts, key=lambda part: part.varies)) if len(parts) > 1 else _abs(parts[0])


# By the name of the atom's class. Arithmetic means the same to numpy as to cvxpy.
_ARITHMETIC: dict[str, Callable[..., Term]] = {
    "AddExpression": lambda *parts: total(parts),
    "NegExpression": Term.__neg__,
    "multiply": mul,
    "DivExpression": truediv,
}
# Each takes the atom, and a term for each argument.
_ELEMENTWISE: dict[str, Callable[..., Term]] = {
    "exp": lambda atom, x: _exp(x),
    "log": lambda atom, x: _log(x),
    "log1p": lambda atom, x: apply(terms.LOG1P, x),
    "logistic": lambda atom, x: _log_add_exp(x, ZERO),
    "xexp": lambda atom, x: x * _exp(x),
    "entr": lambda atom, x: -(x * _log(x)),
    "rel_entr": lambda atom, x, y: x * (_log(x) - _log(y)),
    "kl_div": lambda atom, x, y: x * (_log(x) - _log(y)) + (y - x),
    "Power": lambda atom, x: x ** _number(atom.p),
    "HuberAtom": lambda atom, x: _huber(x, atom.M),
    "HuberPerspectiveAtom": lambda atom, x, t: t * _huber(x / t, atom.M),
    "abs": lambda atom, x: _abs(x),
    "maximum": lambda atom, *parts: reduce(maximum, parts),
    "minimum": lambda atom, *parts: reduce(minimum, parts),
}
# Each takes the stacked terms of one row, and a term for any further argument.
_REDUCTIONS: dict[str, Callable[..., Term]] = {
    "Sum": total,
    "log_sum_exp": lambda parts: reduce(_log_add_exp, parts),
    "Pnorm": _norm,
    "quad_over_lin": lambda parts, divisor: total(part**2 for part in parts) / divisor,
    "norm1": lambda parts: total(map(_abs, parts)),
    "norm_inf": lambda parts: reduce(maximum, map(_abs, parts)),
    "max": lambda parts: reduce(maximum, parts),
    "min": lambda parts: reduce(minimum, parts),
}
# These only move entries.
_REARRANGEMENTS = {
    *("Vstack", "Hstack", "Concatenate", "reshape", "transpose", "index", "special_index"),
    *("Promote", "broadcast_to", "nonneg_wrap", "nonpos_wrap", "real", "conj"),
}
_SPOKEN = {"maximum": "maximum or pos", "minimum": "minimum or neg", "Pnorm": "norm", "MulExpression": "@"}


class _Targets(cp.Parameter):  # type: ignore[misc]
    """A term in the target, as a leaf of cvxpy's trees. Its own arithmetic goes by entry, as numpy's does."""

    def __init__(self, term: Term) -> None:
        super().__init__(_LEAST_ROWS)
        self.term = term

    def __len__(self) -> int:
        return _LEAST_ROWS

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("the targets are symbolic")

    # cvxpy would answer these with expressions, which do not behave as numpy's results do.
    __array__ = __getitem__ = __iter__ = __bool__ = __pow__ = __rpow__ = flatten = reshape = _refuse

    def __neg__(self) -> "_Targets":
        return _Targets(-self.term)

    def _by_entry(self, operation: Callable[[Term, Term], Term], name: str, other: Any) -> Any:
        if not isinstance(other, Real | _Targets):
            return (
                getattr(cp.Parameter, name)(self, other)
                if isinstance(other, cp.Expression)
                else self._refuse()
            )
        pair = self.term, other.term if isinstance(other, _Targets) else literal(float(other))
        return _Targets(operation(*pair[:: -1 if name.startswith("__r") else 1]))


for _operation in add, sub, mul, truediv:
    for _method in f"__{_operation.__name__}__", f"__r{_operation.__name__}__":
        setattr(_Targets, _method, partialmethod(_Targets._by_entry, _operation, _method))


def trace_for_any_targets(expression: Expression) -> Function | None:
    """The function whose one constant is the target, if there is one."""
    z = cp.Variable(_LEAST_ROWS)
    try:
        return _Tracer(z, None).function(expression(z, _Targets(row_constant(0))))
    except Exception:  # whatever the user's code makes of a symbol; an array will show if it is at fault
        return None


def trace(expression: Expression, y: Array) -> tuple[Function, Array]:
    """The function for a vector of targets, and its constants, of which the first is the target."""
    targets = np.resize(y, (len(y) // _LEAST_ROWS + 1) * _LEAST_ROWS)
    tracer = _Tracer(z := cp.Variable(len(targets)), targets)
    function = tracer.function(expression(z, targets.copy()))
    return function, np.array(tracer.constants)[:, : len(y)]


class _Tracer:
    """`_visit` gives a node that holds neither z nor a symbolic y as numbers, and any other as terms."""

    def __init__(self, z: Any, targets: Array | None) -> None:
        self.count, self.symbolic = z.size, targets is None
        self.constants = [np.array([-np.inf, np.inf]) if targets is None else targets]
        self._known = {id(z): (z, np.array([terms.Z]))}
        self._edges: list[Term] = []
        self._atoms: dict[Term, str] = {}

    def function(self, root: Any) -> Function:
        try:
            (term,) = self._terms(root)
        except RecursionError:
            raise Untraceable("an expression nested so deep") from None
        span = np.array([[constant.min(), constant.max()] for constant in self.constants])
        return Function(term, tuple(dict.fromkeys(self._edges)), self._atoms, span)

    def _visit(self, node: Any) -> Array:
        if isinstance(node, _Targets):
            return np.array([node.term])
        if id(node) not in self._known:
            arguments = [self._visit(argument) for argument in node.args]
            found: Any
            if any(argument.dtype == object for argument in arguments):
                found = self._traced(node)
            else:
                found = node.numeric(arguments) if arguments else node.value
            if found is None or isinstance(node, cp.Variable):
                raise Untraceable(f"{node}, which is no constant")
            self._known[id(node)] = node, np.asarray(found.toarray() if sparse.issparse(found) else found)
        return self._known[id(node)][1]

    def _terms(self, node: Any) -> Array:
        if (found := self._visit(node)).dtype == object:
            return found
        if np.iscomplexobj(found):
            raise Untraceable("complex numbers")
        by_row = self._by_row(np.broadcast_to(found, node.shape), node)
        vectors = by_row.reshape(-1, by_row.shape[-1]).astype(float, copy=False)
        return np.array([self._constant(vector) for vector in vectors]).reshape(by_row.shape[:-1])

    def _row_axis(self, shape: tuple[int, ...], node: Any) -> int | None:
        axes = [axis for axis, length in enumerate(shape) if length % self.count == 0]
        if len(axes) > 1:
            raise Untraceable(f"{_spoken(node)} with two axes as long as the rows")
        return axes[0] if axes else None

    def _by_row(self, array: Array, node: Any) -> Array:
        """With the shape of its terms, and a last axis for the rows, which has length 1 if it has none."""
        if (axis := self._row_axis(array.shape, node)) is None:
            return array[..., None]
        split = array.reshape(*array.shape[:axis], -1, self.count, *array.shape[axis + 1 :])
        return np.moveaxis(split, axis + 1, -1)

    def _constant(self, vector: Array) -> Term:
        targets = self.constants[0]
        # Where the targets are all one, so is all that depends on them, and each value would be a new term.
        if len(vector) == 1 or ((vector == vector[0]).all() and (targets != targets[0]).any()):
            return literal(vector[0])
        if self.symbolic:
            raise Untraceable("an array that depends on the row's position")
        if np.array_equal(vector, targets):
            return row_constant(0)
        self.constants.append(vector)
        return row_constant(len(self.constants) - 1)

    def _traced(self, node: Any) -> Array:
        name = _name(node)
        if name in _REARRANGEMENTS:
            return self._rearranged(node)
        arguments = [self._terms(argument) for argument in node.args]
        if name in _ARITHMETIC:
            return _each(_ARITHMETIC[name], arguments)
        if name == "MulExpression" and self._row_axis(node.args[0].shape[-1:], node) is None:
            left, right = arguments
            if max(left.ndim, right.ndim) > 2:
                raise Untraceable("@ with more than two axes")
            products = _each(mul, [left[..., None], right] if right.ndim == 2 else arguments)
            return _each(
                lambda *parts: total(parts), list(map(np.asarray, np.moveaxis(products, -right.ndim, 0)))
            )
        if self.symbolic and not any(term.varies for argument in arguments for term in argument.flat):
            raise Untraceable("an atom of the targets alone")  # cvxpy would take its value, with no domain
        arguments = self._within_domain(node, arguments)
        if name in _ELEMENTWISE:
            found = _each(lambda *parts: _ELEMENTWISE[name](node, *parts), arguments)
        elif name in _REDUCTIONS and self._reduces_stack(node):
            stacks, more = np.moveaxis(arguments[0], node.axis, -1), [other.item() for other in arguments[1:]]
            found = np.array(
                [_REDUCTIONS[name](list(s), *more) for s in stacks.reshape(-1, stacks.shape[-1])]
            )
            found = found.reshape(stacks.shape[:-1])
            found = np.expand_dims(found, node.axis) if node.keepdims else found
        else:
            raise Untraceable(_spoken(node))
        for part in terms.in_order(found.flat):
            if part.operation in (terms.ABS, terms.MAXIMUM, terms.HYPOT):
                self._atoms.setdefault(part, _spoken(node))
        return found

    def _reduces_stack(self, node: Any) -> bool:
        across_rows = not isinstance(node.axis, int) or node.args[0].shape[node.axis] % self.count == 0
        return not across_rows and getattr(node, "p", 2) == 2

    def _within_domain(self, node: Any, arguments: list[Array]) -> list[Array]:
        """Note the edges of an atom's domain. Of a convex argument, cvxpy takes its monotone extension."""
        for floor, bounded in (constraint.args for constraint in atom_domain(node)):
            if bounded.is_nonneg():
                continue
            if bounded.is_concave():
                self._edges += _each(add, [self._terms(bounded), -self._terms(floor)]).ravel().tolist()
            elif bounded.is_convex() and bounded is node.args[0]:
                arguments = [_each(maximum, [arguments[0], self._terms(floor)]), *arguments[1:]]
            else:
                raise Untraceable(_spoken(node))
        return arguments

    def _rearranged(self, node: Any) -> Array:
        """Number every entry by its term and its row, and see where the atom puts the numbers."""
        table: list[Term] = []
        numbered, rows = [], np.arange(self.count)
        for argument in node.args:
            own, numbers = self._terms(argument), np.empty(argument.shape)
            places = np.arange(len(table), len(table) + own.size).reshape(own.shape)
            by_row = self._by_row(numbers, argument)
            # A constant that is no row's own has a negative number, and may go to any row.
            by_row[...] = (
                places[..., None] * self.count + rows if by_row.shape[-1] > 1 else -1 - places[..., None]
            )
            table += own.ravel().tolist()
            numbered.append(numbers)
        moved = self._by_row(np.reshape(node.numeric(numbered), node.shape), node)
        first = moved[..., :1]
        in_place = (
            (first % self.count == 0) & (moved == first + rows[: moved.shape[-1]]) & (moved.shape[-1] > 1)
        )
        if not np.where(first < 0, moved == first, in_place).all():
            raise Untraceable(f"{_spoken(node)} across the rows")
        return np.array(table)[np.where(first < 0, -1 - first, first // self.count)[..., 0].astype(int)]


def _each(rule: Callable[..., Term], arguments: Sequence[Array]) -> Array:
    entries = np.broadcast_arrays(*arguments)
    return np.array([rule(*parts) for parts in zip(*(e.flat for e in entries))]).reshape(entries[0].shape)


def _name(node: Any) -> str:
    return type(node).__name__.removesuffix("Approx")


def _spoken(node: Any) -> str:
    return _SPOKEN.get(_name(node), _name(node))
