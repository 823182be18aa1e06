"""Interval arithmetic on a quantity of each row, so that a formula carries its own allowance for error.

Each operation below is monotone in each argument, at least on either side of one point. So its extremes over
a box lie at the corners, or where an argument is at that point.
"""

from functools import reduce
from itertools import product
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from cvx_expconcave.arrays import Array
from cvx_expconcave.errors import DataError

# Where an operation turns, or its domain ends.
_TURNS = dict.fromkeys((np.absolute, np.square, np.sqrt, np.log, np.power), 0.0) | {np.log1p: -1.0}
_COMPARISONS = np.less, np.less_equal, np.greater, np.greater_equal
_OPERATIONS = {
    *(np.add, np.subtract, np.negative, np.positive, np.multiply, np.divide, np.exp, np.expm1, np.tanh),
    *(np.minimum, np.maximum, np.fmin, *_COMPARISONS, *_TURNS),
}


class Enclosure(NDArrayOperatorsMixin):
    """A computed `value` for each row, whose exact value lies from `low` to `high`.

    It takes + − * / **, comparisons (which give 0 or 1), and numpy's abs, square, sqrt, log, log1p, exp,
    expm1, tanh, minimum and maximum.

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
        trials = [_extremes(x, _TURNS.get(operation)) for x in arguments]
        values = [x.value if isinstance(x, Enclosure) else x for x in arguments]
        with np.errstate(all="ignore"):
            corners = [operation(*corner) for corner in product(*trials)]
            ends = np.array([reduce(np.fmin, corners), operation(*values), reduce(np.fmax, corners)], float)
        if operation in _TURNS:  # the value alone may be outside the domain
            ends[1] = np.where(np.isnan(ends[1]), ends[0], ends[1])
        if np.any(unknown := _unknown(operation, trials)):
            least, most = (0, 1) if operation in _COMPARISONS else (-np.inf, np.inf)
            ends[::2, np.broadcast_to(unknown, ends[1].shape)] = [[least], [most]]
        return Enclosure(ends)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise DataError(
            "a quantity of the folds takes only arithmetic, comparisons, and numpy's abs, square, "
            "sqrt, log, log1p, exp, expm1, tanh, minimum and maximum; "
            'for a total, give the inequality over="mean" or over="sum"'
        )

    __array__ = __bool__ = mean = sum = max = min = _refuse

    def __repr__(self) -> str:
        return f"Enclosure({self.value!r}, widest {np.max(self.high - self.low, initial=0.0):.2g})"


def _extremes(x: Any, turn: float | None) -> list[Array]:
    """In order. Adding 0 makes −0 positive, and so puts it on the right side of a pole."""
    if not isinstance(x, Enclosure):
        return [x]
    return [x.low + 0.0, *([] if turn is None else [np.clip(turn, x.low, x.high)]), x.high]


def _unknown(operation: np.ufunc, trials: list[list[Array]]) -> Any:
    """Where the corners say nothing: across a pole, for powers of a negative base, or against NaN."""
    first, last = trials[0], trials[-1]
    if operation is np.divide:
        return (last[0] < 0) & (last[-1] >= 0)
    if operation is np.power:
        return (first[0] < 0) & ((last[0] < last[-1]) | ((last[0] < 0) & (first[-1] >= 0)))
    return operation in _COMPARISONS and np.isnan(first[0]) | np.isnan(last[0])
