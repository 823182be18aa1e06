"""Online to batch: the means of the iterates, in constant memory.

The plain mean is the one that the theory covers. The tail average weights iterate t by t², which all but
forgets the poor first ones; it is the polynomial-decay averaging of Shamir and Zhang (2013).
"""

from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.online.loops.dense import add_rows


class Averages(NamedTuple):
    steps: int
    totals: Array  # Σwₜ and Σt²wₜ

    @classmethod
    def of_nothing(cls, width: int) -> "Averages":
        return cls(0, np.zeros((2, width)))

    def after(self, iterates: Array) -> "Averages":
        return Averages(self.steps + len(iterates), add_rows(self.totals, iterates, self.steps))

    @property
    def plain(self) -> Array:
        return self.totals[0] / self.steps

    @property
    def tail(self) -> Array:
        return self.totals[1] / (self.steps * (self.steps + 1) * (2 * self.steps + 1) / 6)
