"""The leave-one-out refits, by row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_expconcave.arrays import Array, frozen, row_dots, row_norms
from cvx_expconcave.data.labels import label_index
from cvx_expconcave.display import table
from cvx_expconcave.engines.solution import Solution
from cvx_expconcave.leave_one_out.iteration import Folds
from cvx_expconcave.objective import Objective
from cvx_expconcave.results import Result

if TYPE_CHECKING:
    import pandas as pd

_ROWS_SHOWN = 5


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOut(Result):
    """The fit without each row. Every array has an entry for each row that was asked for.

    Attributes:
        rows: The positions of the rows.
        points: Each fold's weights, followed by its intercept if the problem has one.
        predictions: Each fold's prediction for the row it left out.
        losses: The loss of that prediction, not weighted. It may be infinite.
        stability: That loss less the full fit's loss on the row.
        error_bounds: A bound on each fold's distance from the exact refit.

    >>> import cvx_expconcave as ce
    >>> fit = ce.ERM(ce.Squared(), [[1.0]] * 3, [0, 3, 6], regularizer=ce.Ridge(0)).solve()
    >>> fit.leave_one_out().predictions.round(9)
    array([4.5, 3. , 1.5])
    """

    rows: Array
    row_labels: Sequence[Any]
    columns: Sequence[Any]
    center: Array
    points: Array
    predictions: Array
    losses: Array
    stability: Array
    error_bounds: Array
    sample_weight: Array

    @property
    def weights(self) -> Array:
        """Each fold's weights."""
        return self.points[:, : len(self.columns)]

    @property
    def intercepts(self) -> Array:
        """Each fold's intercept, or 0 if the problem has none."""
        return frozen(self.points[:, len(self.columns) :].sum(axis=1))

    @cached_property
    def shifts(self) -> Array:
        """The distance of each fold's weights from the full fit's."""
        return frozen(row_norms(self.weights - self.center[: len(self.columns)]))

    @property
    def risk(self) -> float:
        """The mean held-out loss, under the sample weights."""
        counted = self.sample_weight > 0
        if not counted.any():
            return float("nan")
        return float(np.average(self.losses[counted], weights=self.sample_weight[counted]))

    def to_frame(self, weights: bool = False) -> "pd.DataFrame":
        """The figures by row label or, with `weights`, each fold's weights by column name."""
        import pandas as pd

        index = label_index(self.row_labels)[self.rows]
        if weights:
            names = [*self.columns, "(intercept)"][: len(self.center)]
            return pd.DataFrame(self.points, index, names, copy=True)
        figures = self.predictions, self.losses, self.stability, self.shifts, self.error_bounds
        return pd.DataFrame(
            dict(zip(("prediction", "loss", "stability", "shift", "error_bound"), figures)), index
        )

    def __repr__(self) -> str:
        shown = np.argsort(-self.stability, kind="stable")[:_ROWS_SHOWN]
        rows = [
            (self.row_labels[self.rows[k]], *map(float, (self.losses[k], self.stability[k], self.shifts[k])))
            for k in shown
        ]
        return (
            f"Leave-one-out on {len(self.rows):,} rows: risk {self.risk:.6g}, "
            f"every error ≤ {self.error_bounds.max(initial=0):.1e}\n"
            + table(("most influential row", "held-out loss", "stability", "shift"), rows)
        )


def assemble(
    objective: Objective, solution: Solution, row_labels: Sequence[Any], positions: Array | None, folds: Folds
) -> LeaveOneOut:
    X, y, weight, rows = objective.rows.take(slice(None) if positions is None else positions)
    points, loss = folds.points, objective.loss
    predictions = row_dots(X, points) if isinstance(X, np.ndarray) else X.multiply(points).sum(axis=1)
    with np.errstate(all="ignore"):
        losses, before = loss.value(predictions, y), loss.value(X @ solution.point, y)
        stability = np.where(
            losses == before, 0.0, losses - before
        )  # both are infinite on some unweighted rows
    return LeaveOneOut(
        rows,
        row_labels,
        objective.columns.names,
        solution.point,
        points,
        predictions,
        losses,
        stability,
        folds.error_bounds,
        weight,
    )
