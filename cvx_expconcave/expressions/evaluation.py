"""The values of trees at given values of their variables, from each atom's own numerical formula.

Nothing here compiles, so it is a check on whatever does.
"""

from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy import constraints as kinds
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.geo_mean import GeoMeanApprox
from cvxpy.atoms.pnorm import PnormApprox
from cvxpy.atoms.suppfunc import SuppFuncAtom
from cvxpy.transforms.partial_optimize import PartialProblem
from scipy import sparse

from cvx_expconcave.arrays import Array

_TINY = 1e-300  # stands for 0 at the edge of a logarithm's domain, which belongs to the closure
_SOLVER_ACCURACY = 1e-6  # what cvxpy's default solvers reach, with a margin
_SQUARINGS = {2.0**k for k in range(1, 11)}  # exponents whose power cvxpy defines for any sign


class Excess(NamedTuple):
    """By how much each entry of a constraint is violated, negative for slack, and the size of its terms."""

    amount: Array
    size: Array

    @classmethod
    def of(cls, left: Any, right: Any, equal: bool = False) -> "Excess":
        """Of left ≤ right, or of left = right."""
        amount, size = np.subtract(left, right), np.abs(left) + np.abs(right)
        return cls(np.ravel(np.abs(amount) if equal else amount, "F"), np.ravel(size, "F"))


class Evaluator:
    """`implicit` collects the constraints that come with the atoms, such as a logarithm's domain."""

    def __init__(self, values: Mapping[int, Array]) -> None:
        """`values` goes by the variables' ids."""
        self.implicit: list[Excess] = []
        self.accuracy = 0.0  # relative, where a solver had to supply some value
        self._variables, self._known = values, dict[int, tuple[Any, Any]]()

    def value(self, node: Any) -> Any:
        if id(node) not in self._known:
            self._known[id(node)] = node, self._own_value(node)  # the node keeps its id taken
            if isinstance(node, cp.Variable):
                self.implicit += [self.excess(constraint) for constraint in node.domain]
        return self._known[id(node)][1]

    def _own_value(self, node: Any) -> Any:
        if isinstance(node, cp.Variable):
            return self._variables[node.id]
        if isinstance(node, cp.Constant | cp.Parameter) or not node.size:
            return node.value
        if isinstance(node, cp.transforms.indicator):
            self.implicit += [self.excess(constraint) for constraint in node.args]
            return 0.0
        if isinstance(node, PartialProblem):  # its inner variables have values too
            self.implicit += [self.excess(constraint) for constraint in node.args[0].constraints]
            return self.value(node.args[0].objective.expr)
        arguments = [self.value(argument) for argument in node.args]
        for constraint in atom_domain(node):
            if (
                constraint.is_dcp()
            ):  # else the atom stands for its monotone extension, as the DCP rules take it
                self.implicit.append(self.excess(constraint))
            if isinstance(constraint, kinds.Inequality):  # argument ≥ floor: rounding must not cross it
                floor, bounded = self.value(constraint.args[0]) + _TINY, constraint.args[1]
                for k, argument in enumerate(node.args):
                    if argument is bounded or isinstance(node, cp.GeoMean):  # which bounds a selection
                        arguments[k] = np.maximum(_dense(arguments[k]), floor)
        if isinstance(node, SuppFuncAtom):
            self.accuracy = _SOLVER_ACCURACY
            return node.copy([cp.Constant(arguments[0])]).value
        if isinstance(node, PnormApprox | GeoMeanApprox) and node.approx_error:  # the exponent as written
            node = type(node).__base__(*node.args, *node.get_data())  # type: ignore[misc]
        return node.numeric(arguments)

    def excess(self, constraint: Any) -> Excess:
        sides = [np.reshape(_dense(self.value(side)), side.shape) for side in constraint.args]
        if isinstance(constraint, kinds.Inequality | kinds.Equality):
            return Excess.of(sides[0], sides[1], isinstance(constraint, kinds.Equality))
        if isinstance(constraint, kinds.NonPos | kinds.Zero):
            return Excess.of(sides[0], 0.0, isinstance(constraint, kinds.Zero))
        if isinstance(constraint, kinds.NonNeg):
            return Excess.of(0.0, sides[0])
        if isinstance(constraint, kinds.PSD):
            values = np.linalg.eigvalsh((sides[0] + sides[0].conj().mT) / 2)
            return Excess(np.ravel(-values.min()), np.ravel(np.abs(values).max()))
        if isinstance(constraint, kinds.SOC):
            return Excess.of(np.linalg.norm(np.atleast_1d(sides[1]), axis=constraint.axis), sides[0])
        if isinstance(constraint, kinds.ExpCone):
            y, z = self._nonnegative(sides[1:])
            return Excess.of(sides[0] + y * np.log(y), y * np.log(z))
        if isinstance(constraint, kinds.PowCone3D):
            (x, y), share = self._nonnegative(sides[:2]), np.reshape(constraint.alpha.value, sides[0].shape)
            return Excess.of(np.abs(sides[2]), x**share * y ** (1 - share))
        if isinstance(constraint, kinds.PowConeND):
            powers = self._nonnegative(sides[:1])[0] ** constraint.alpha.value
            return Excess.of(np.abs(sides[1]), powers.prod(axis=constraint.axis))
        violation = constraint.copy([cp.Constant(side) for side in sides]).violation()
        return Excess(np.ravel(np.max(violation)), np.ravel(reduce(np.hypot, map(np.linalg.norm, sides))))

    def _nonnegative(self, sides: list[Array]) -> list[Array]:
        self.implicit += [Excess.of(0.0, side) for side in sides]
        return [np.maximum(side, _TINY) for side in sides]


def atom_domain(atom: Any) -> list[Any]:
    """cvxpy lists one for even powers such as x**2.0, though it rightly compiles them without."""
    p = float(atom.p.value) if isinstance(atom, Power) else 0.0
    return [] if p in _SQUARINGS or (type(atom) is Power and p > 0 and p % 2 == 0) else atom._domain()


def _dense(value: Any) -> Array:
    return value.toarray() if sparse.issparse(value) else np.asarray(value)
