"""A loss's slope and curvature inside a compiled loop: a closed form at an address, or else a tape."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.calculus.points import execute
from cvx_expconcave.calculus.tape import point_tape
from cvx_expconcave.kernels import compiled
from cvx_expconcave.kernels.native import c_function
from cvx_expconcave.losses.base import Formula, Loss
from cvx_expconcave.losses.closed_form import ClosedFormLoss
from cvx_expconcave.online.loops.callbacks import call
from cvx_expconcave.online.loops.dense import inner_kernel

_compile = cache(c_function)  # the code at an address lives only as long as its object
_NO_TAPE = np.zeros((0, 3), np.uint32), np.zeros(0), np.zeros(0, np.uint32), np.zeros((0, 1))
_NO_OFFSET = np.zeros(0)


class Derivatives(NamedTuple):
    """Those of some examples' losses, as functions of w·x."""

    slope_at: int  # 0 for a tape
    curvature_at: int
    code: Array
    numbers: Array
    outputs: Array
    registers: Array  # with one more, for the prediction
    constants: Array  # a column for each example, which starts with its target
    offset: Array  # empty if there is none

    @classmethod
    def of(cls, loss: Loss, y: Array, offset: Array | None) -> "Derivatives":
        offset = _NO_OFFSET if offset is None else offset
        if native := _native_formulas(type(loss)):
            return cls(*native[1:], *_NO_TAPE, y[None], offset)
        function, constants = loss.traced(y)
        both = point_tape(function.piecewise(1), function.piecewise(2))
        return cls(0, 0, *both, np.empty((len(both.code) + 1, 1)), np.ascontiguousarray(constants), offset)


@cache
def _native_formulas(kind: type[Loss]) -> tuple[Formula, int, int] | None:
    """A closed form's value for scalars, and the addresses of its slope and curvature."""
    if not issubclass(kind, ClosedFormLoss):
        return None
    return _compile(kind.value).ctypes, _compile(kind.slope).address, _compile(kind.curvature).address


def scalar_value(loss: Loss, z: float, y: float) -> Any:
    """The loss of one example, with less overhead than an array has."""
    native = _native_formulas(type(loss))
    return native[0](z, y) if native else loss.value(z, y).item()


@compiled(reorder_sums=False, _nrt=False, forceinline=False)
def _interpret(code: Array, numbers: Array, last: int, r: Array, constants: Array, z: float, t: int) -> float:
    r[len(code), 0] = z
    execute(code[: last + 1], numbers, r[len(code)], constants, t, 1, r)
    return r[last, 0]


@inner_kernel
def _output(loss: Derivatives, address: int, output: int, product: float, t: int) -> float:
    z = product + loss.offset[t] if len(loss.offset) else product
    if address:
        return call(address, z, loss.constants[0, t])
    return _interpret(
        loss.code, loss.numbers, int(loss.outputs[output]), loss.registers, loss.constants, z, t
    )


@inner_kernel
def slope_of(loss: Derivatives, product: float, t: int) -> float:
    """φ′ of example t, where w·x is `product`."""
    return _output(loss, loss.slope_at, 0, product, t)


@inner_kernel
def curvature_of(loss: Derivatives, product: float, t: int) -> float:
    """φ″ likewise, with 0 for an infinite one of a tape, as in `Loss.curvature`."""
    found = _output(loss, loss.curvature_at, 1, product, t)
    return found if loss.curvature_at or 0 < found < np.inf else 0.0
