"""The examples that a learner is given at once."""

from typing import NamedTuple

from cvx_expconcave.arrays import Array, Matrix
from cvx_expconcave.data.products import dense
from cvx_expconcave.losses import Loss
from cvx_expconcave.online.loops.derivatives import Derivatives


class Examples(NamedTuple):
    loss: Loss  # as it was at the learner's first example
    X: Matrix
    y: Array
    offset: Array | None

    def part(self, rows: slice | Array) -> "Examples":
        """Some of them, dense."""
        offset = None if self.offset is None else self.offset[rows]
        return Examples(self.loss, dense(self.X[rows]), self.y[rows], offset)

    def plus_offset(self, products: Array) -> Array:
        return products if self.offset is None else products + self.offset

    @property
    def net_targets(self) -> Array:
        """What w·x is to be. The default tunings take a scale from it, so with a link any will do."""
        return self.y - self.offset if self.offset is not None and self.loss.link == "identity" else self.y

    @property
    def derivatives(self) -> Derivatives:
        return Derivatives.of(self.loss, self.y, self.offset)
