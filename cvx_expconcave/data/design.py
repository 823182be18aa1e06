"""The design: what turns a point into a prediction for each row.

A point v holds the weights w, then the intercept if there is one. Row i predicts xᵢ·v plus any offset,
where xᵢ ends in a 1 for the intercept. Columns that lie far from 0 are stored centred, so v has the intercept
of the centred rows; `centring.py` converts it, and gives the norm in which errors are bounded.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.centring import Centring, centre
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.data.rows import Block, Rows


@dataclass(frozen=True, eq=False)
class Design:
    """The rows as they are stored, the names of the weights, and the shift that the rows have undergone."""

    rows: Rows
    columns: Columns
    centring: Centring = field(default_factory=Centring)

    @classmethod
    def centred(cls, rows: Rows, columns: Columns) -> "Design":
        """Only a free intercept can take up a shift. The rows given are used up."""
        rows, centring = centre(rows) if rows.width > len(columns) else (rows, Centring())
        return cls(rows, columns, centring)

    @property
    def intercept(self) -> bool:
        return self.rows.width > len(self.columns)

    @cached_property
    def column_scales(self) -> Array:
        """The columns' norms, with 1 for a column of zeros. Times these, entries are in like units."""
        return np.where(self.rows.column_norms > 0, self.rows.column_norms, 1.0)

    @property
    def shift_sizes(self) -> Array:
        """The size of what centring took from each column."""
        return np.pad(np.abs(self.centring.shift), (0, self.rows.width - len(self.centring.shift)))

    def variables(self) -> list[Any]:
        """New cvxpy variables: w, then the intercept if there is one."""
        import cvxpy as cp

        from cvx_expconcave.data.variable import Weights

        return [Weights(self.columns), cp.Variable(name="intercept")][: 1 + self.intercept]

    def expression(self, block: Block, variables: list[Any]) -> Any:
        """`Block.predict` in cvxpy's terms."""
        w = variables[0]
        z = block.X[:, : w.size] @ w + variables[1] if self.intercept else block.X @ w
        return z if block.offset is None else z + block.offset
