"""A loss's expression, traced for whichever targets it meets."""

from collections import deque
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_expconcave.arrays import Array

if TYPE_CHECKING:
    from cvx_expconcave.calculus.function import Function
    from cvx_expconcave.calculus.tracing import Expression

_REMEMBERED = 32  # tuned: arrays of targets. A pass meets the same blocks as the last, up to about so many


class Derivation:
    """It remembers its traces, so the expression must not change under it."""

    def __init__(self, expression: "Expression", checked: "Expression") -> None:
        """`checked` is the same expression, but raises unless it is convex for the given targets."""
        self.expression, self.checked = expression, checked
        self._traces: deque[tuple[Function, Array]] = deque(maxlen=_REMEMBERED)

    def __reduce__(self) -> tuple[Any, ...]:
        return Derivation, (self.expression, self.checked)  # the traces hold the user's targets

    @cached_property
    def universal(self) -> "Function | None":
        """The function that serves all targets. A kink may prove to be none once they are known."""
        from cvx_expconcave.calculus.tracing import trace_for_any_targets

        function = trace_for_any_targets(self.expression)
        return function if function and not function.kink else None

    def at(self, y: Any) -> "tuple[Function, Array]":
        """The function, and its constants for these targets. Raises `Untraceable`."""
        y = np.asarray(y, float)
        if self.universal:
            return self.universal, y[None]
        function, constants = self._traced(y.ravel())
        return function, constants.reshape(len(constants), *y.shape)

    def _traced(self, y: Array) -> "tuple[Function, Array]":
        from cvx_expconcave.calculus.tracing import trace

        for found in tuple(self._traces):
            known = found[1][0]
            if len(known) == len(y) and (known[:1] == y[:1]).all() and (known == y).all():
                return found
        if not len(y) and self._traces:  # the expression may need some target, so another's stands in
            function, constants = self._traces[0]
            return function, constants[:, :0]
        self._traces.appendleft(found := trace(self.checked, y))
        return found
