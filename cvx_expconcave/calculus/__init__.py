"""From a cvxpy expression of each row's prediction z to its derivatives, and proved ranges of them.

    tracing.py     reads the expression as one scalar term, with some constants for each row
    terms.py       such terms, and their derivatives
    tape.py        lays terms out as a list of operations, which `points.py` and `intervals.py` run
    function.py    puts those together, and proves whether the slope is continuous
    extrema.py     bounds a term's maximum over a long interval, by branch and bound

Nothing is compiled for a new expression, since the two kernels interpret any tape.
"""

from cvx_expconcave.errors import DataError


class Untraceable(DataError):
    """The expression has no derivative that the library can find. Its one argument names the atom."""

    def __str__(self) -> str:
        return f"the loss cannot be differentiated through {self.args[0]}"
