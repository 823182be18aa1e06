"""A function φ of each row's prediction, with its derivatives and proved ranges of them.

φ is smooth but at its switches, where the argument of a step is 0, and at the edges of its domain. Between
those, the derivatives of `terms.py` are the true ones. Across a switch, an interval's step is [0, 1], so the
range of a derivative holds its values on both sides. The first derivative that may jump there makes every
higher one unbounded, as does an edge.

Whether φ′ jumps is decided once. It is affine in each step, so it is continuous if its derivative in each
step is 0 wherever that step switches. At the switch of |u| that is so in |u|³, and at that of max(u, 0) in
huber(max(u, 0)). Interval arithmetic over all z proves it, with the switching atom pinned to its value.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.calculus import terms
from cvx_expconcave.calculus.intervals import LEAST
from cvx_expconcave.calculus.tape import point_tape, tape
from cvx_expconcave.calculus.terms import Term, apply, derivative, in_order, literal, rounding, total

_EVERYWHERE = np.array([-np.inf]), np.array([np.inf])


@dataclass(frozen=True, eq=False)
class Function:
    """Its methods take a table of `constants`: an array by row for each constant of the term."""

    term: Term
    edges: tuple[Term, ...]  # φ is defined where each is at least 0
    atoms: Mapping[Term, str]  # the cvxpy atom behind each part that may have a kink
    span: Array  # the least and the largest that each constant may be, in two columns

    @property
    def universal(self) -> bool:
        """Whether it serves all targets, and not only those that it was traced for."""
        return bool(np.isinf(self.span[0]).all())

    @cached_property
    def derivatives(self) -> tuple[Term, ...]:
        """φ, φ′ and φ″, between the switches."""
        return self.term, derivative(self.term), derivative(derivative(self.term))

    @cached_property
    def switches(self) -> list[Term]:
        """The arguments of the steps."""
        parts = in_order(self.derivatives[1:])
        return [part.arguments[0] for part in parts if part.operation == terms.STEP and part.varies]

    @cached_property
    def kink(self) -> str | None:
        """An atom at which φ′ could not be proved continuous."""
        parts = (part for part in in_order([self.term]) if part in self.atoms and part.varies)
        return next((self.atoms[part] for part in parts if self._may_jump(part)), None)

    def _may_jump(self, part: Term) -> bool:
        a, b = part.arguments[0], part.arguments[-1]
        if part.operation == terms.HYPOT:
            return not self._anywhere(part)[0] > 0
        if part.operation == terms.ABS:
            step, pinned = apply(terms.STEP, a), {a: terms.ZERO}
        else:
            step, pinned = apply(terms.STEP, a - b), {part: b, a: b}
        if a.operation == terms.NEGATE:
            pinned[a.arguments[0]] = -pinned[a]
        jump = terms.rewritten(
            derivative(self.derivatives[1], step),
            lambda piece, new: pinned.get(piece) or apply(piece.operation, *new, number=piece.number),
        )
        return bool(self._anywhere(jump).any())

    def _anywhere(self, term: Term) -> Array:
        return tape(term).ranges(*_EVERYWHERE, self.span[:, :1], self.span[:, 1:]).ravel()

    @cached_property
    def is_parabola(self) -> bool:
        """Whether φ″ is the same at every z."""
        return not (self.derivatives[2].varies or self.switches or self.edges)

    @cached_property
    def crossing(self) -> Term:
        """0 over an interval that holds no switch, and otherwise anything."""
        return total(apply(terms.EDGE, apply(terms.ABS, switch) - literal(LEAST)) for switch in self.switches)

    @cached_property
    def _outside(self) -> Term:
        return total(apply(terms.EDGE, edge) for edge in self.edges)

    def piecewise(self, order: int) -> Term:
        """A derivative between the switches. It is undefined outside the domain."""
        term = self.term
        for _ in range(order):
            term = derivative(term)
        return term + self._outside

    def enclosing(self, order: int) -> Term:
        """A term whose range over any interval holds the derivative's."""
        bounded = order < 2 or (order == 2 and not self.kink)
        return self.piecewise(order) if bounded else self.piecewise(order) + self.crossing

    def value(self, order: int, z: Any, constants: Array) -> Array:
        """A derivative at each prediction, or at a kink that of one side."""
        (z,), table, shape = _flat(constants, z)
        return point_tape(self.piecewise(order)).values(z, table).reshape(shape)

    def rounded(self, orders: tuple[int, ...], z: Array, constants: Array) -> Array:
        """For each order, that derivative and the size to which its rounding is relative."""
        (z,), table, shape = _flat(constants, z)
        pairs = ((self.piecewise(order), rounding(self.derivatives[order])) for order in orders)
        return point_tape(*chain(*pairs)).values(z, table).reshape(len(orders), 2, *shape)

    def ranges(self, orders: tuple[int, ...], low: Any, high: Any, constants: Array) -> Array:
        """For each order, a lower and an upper bound on that derivative from `low` to `high`."""
        ends, table, shape = _flat(constants, low, high)
        found = tape(*map(self.enclosing, orders)).ranges(ends[0], ends[1], table, table)
        return found.reshape(len(orders), 2, *shape)


def _flat(constants: Array, *predictions: Any) -> tuple[list[Array], Array, tuple[int, ...]]:
    """Vectors and a table for a tape, and the shape of the results."""
    rows = constants.shape[1:]
    shape = np.broadcast(*predictions, constants[0]).shape
    if rows != shape[len(shape) - len(rows) :]:  # else the tape repeats them
        constants = np.array([np.broadcast_to(constant, shape) for constant in constants])
    vectors = [np.ravel(z if np.shape(z) == shape else np.broadcast_to(z, shape)) for z in predictions]
    return vectors, constants.reshape(len(constants), -1), shape
