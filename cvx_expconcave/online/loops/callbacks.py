"""How compiled loops call a closed form or a conic projection: by address, so that one loop serves all."""

import ctypes
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_double)


@intrinsic
def _call(context: Any, address: Any, z: Any, y: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        from llvmlite import ir

        pointer = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 2).as_pointer()
        return builder.call(builder.inttoptr(arguments[0], pointer), arguments[1:])

    return numba.float64(numba.int64, numba.float64, numba.float64), generate


call: Callable[[int, float, float], float] = _call  # for compiled code only


class Callbacks:
    """Lends Python functions to a loop. One that raises returns NaN, which stops the loop; see `check`."""

    def __init__(self) -> None:
        self._lent: list[Any] = []
        self._errors: list[BaseException] = []

    def address(self, function: Callable[[float, float], Any]) -> int:
        errors = self._errors

        def guarded(z: float, y: float) -> float:
            try:
                with np.errstate(all="ignore"):
                    return float(function(z, y))
            except BaseException as error:
                errors.append(error)
                return np.nan

        self._lent.append(_PROTOTYPE(guarded))
        return ctypes.c_void_p.from_buffer(self._lent[-1]).value or 0

    def check(self) -> None:
        """Raise what a lent function raised."""
        if self._errors:
            raise self._errors[0]
