"""Interval arithmetic on a quantity of each row, so that a formula carries its own allowance for error.

Each operation below is monotone in each argument, at least on either side of 0. So its extremes over a box
lie at the corners, or where an argument is 0.
"""

from functools import reduce
from itertools import product
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from cvx_expconcave.arrays import Array
from cvx_expconcave.errors import DataError

_TURN_AT_ZERO = {np.absolute, np.square, np.sqrt, np.log, np.power}
_OPERATIONS = _TURN_AT_ZERO | {
    *(np.add, np.subtract, np.negative, np.multiply, np.divide, np.exp, np.expm1, np.tanh),
    *(np.minimum, np.maximum, np.fmin, np.less, np.less_equal, np.greater, np.greater_equal),
}


class Enclosure(NDArrayOperatorsMixin):
    """A computed `value` for each row, whose exact value lies from `low` to `high`.

    It takes + − * / **, comparisons (which give 0 or 1), and numpy's abs, square, sqrt, log, exp, expm1,
    tanh, minimum and maximum.

    >>> x = Enclosure(np.array([[-1.0], [0.5], [2.0]]))
    >>> (1 - x**2).ends.ravel()
    array([-3.  ,  0.75,  1.  ])
    """

    def __init__(self, ends: Array) -> None:
        self.ends = ends
        self.low, self.value, self.high = ends

    def __array_ufunc__(
        self, operation: np.ufunc, method: str, *arguments: Any, **options: Any
    ) -> "Enclosure":
        if operation not in _OPERATIONS or method != "__call__" or options.keys() - {"out"}:
            self._refuse()
        trials = [
            _extremes(x, operation in _TURN_AT_ZERO) if isinstance(x, Enclosure) else [x] for x in arguments
        ]
        with np.errstate(all="ignore"):
            value = operation(*(x.value if isinstance(x, Enclosure) else x for x in arguments))
            corners = [operation(*corner) for corner in product(*trials)]
        ends = np.array([reduce(np.fmin, corners), value, reduce(np.fmax, corners)], float)
        if operation in (np.divide, np.power):
            divisor = trials[operation is np.divide]
            pole = (divisor[0] < 0) & (divisor[-1] >= 0) & (operation is np.divide or trials[1][0] < 0)
            ends[::2, np.broadcast_to(pole, value.shape)] = [[-np.inf], [np.inf]]
        return Enclosure(ends)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise DataError(
            "a quantity of the folds takes only arithmetic, comparisons, and numpy's abs, square, "
            "sqrt, log, exp, expm1, tanh, minimum and maximum; "
            'for a total, give the inequality over="mean" or over="sum"'
        )

    __array__ = __bool__ = mean = sum = max = min = _refuse

    def __repr__(self) -> str:
        return f"Enclosure({self.value!r}, widest {np.max(self.high - self.low, initial=0.0):.2g})"


def _extremes(x: Enclosure, with_zero: bool) -> list[Array]:
    return [x.low, np.clip(0.0, x.low, x.high), x.high] if with_zero else [x.low, x.high]
