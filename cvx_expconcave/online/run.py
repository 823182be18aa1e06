"""What a learner did on a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_expconcave.arrays import Array, Matrix, frozen, largest
from cvx_expconcave.data.intake import predict_rows, with_column_names
from cvx_expconcave.data.labels import label_index
from cvx_expconcave.display import table
from cvx_expconcave.erm import ERM, Fit
from cvx_expconcave.errors import ConvergenceError
from cvx_expconcave.online.hindsight import Comparator, nearly_best
from cvx_expconcave.penalties import Ridge
from cvx_expconcave.plots import axes, literal
from cvx_expconcave.results import Result

if TYPE_CHECKING:
    import pandas as pd

    from cvx_expconcave.online.learner import Learner

_ROWS_SHOWN = 12  # the rest are in `to_frame`


@dataclass(frozen=True, eq=False, repr=False)
class Run(Result):
    """A learner's play on a batch. Row t of `iterates` was played before example t was seen.

    >>> import cvx_expconcave as ce
    >>> run = ce.online.ProjectedGradient(ce.Squared(), step_size=0.5).run([[1.0], [1.0]], [4, 4])
    >>> run.losses, run.average, round(run.regret, 9)
    (array([8., 2.]), array([1.]), 10.0)
    """

    _learner: "Learner"
    X: Matrix
    y: Array  # class labels are −1 and +1 here
    offset: Array | None
    row_labels: Sequence[Any]
    iterates: Array
    losses: Array
    predictions: Array
    step_sizes: Array  # NaN for a learner that has none
    prediction_errors: Array  # Monte Carlo standard errors; NaN for a learner that draws no samples
    matrix_weights: Array  # each row added this times xxᵀ to the learner's matrix; NaN if it has none
    retuned: Array  # the rows at which the default smoothing was set anew

    @property
    def learner(self) -> "Learner":
        """A copy of the learner as it stood after the last row."""
        return self._learner.copy()

    @cached_property
    def average(self) -> Array:
        """The mean of `iterates`: the online-to-batch estimate."""
        return frozen(np.einsum("ij->j", self.iterates) / len(self.iterates))

    @cached_property
    def tail_average(self) -> Array:
        """The learner's, after the last row. It has no guarantee, but forgets a poor start."""
        return frozen(self._learner.tail_average)

    @cached_property
    def _hindsight(self) -> ERM:
        learner = self._learner
        X = with_column_names(self.X, learner.columns)
        y = None if learner.loss.targets == "none" else self.y
        return ERM(learner.loss, X, y, domain=learner.region.domain, regularizer=Ridge(0), offset=self.offset)

    @cached_property
    def best(self) -> Fit:
        """The best fixed point of the domain in hindsight. Raises `NoMinimizerError` if there is none."""
        return self._hindsight.solve()

    @cached_property
    def comparator(self) -> Comparator:
        """What regret is measured against: `best`, or a nearly best point if that cannot be certified."""
        try:
            return Comparator(self.best.w, self.best.gap * len(self.losses), True)
        except ConvergenceError:
            return nearly_best(self._hindsight, self._learner.w, float(np.abs(self.losses).sum()))

    @property
    def regrets(self) -> Array:
        """The loss paid up to each row, less that of the best fixed point on the same rows."""
        if not self.comparator.best:
            raise ConvergenceError(
                "the least total loss could not be certified; run.comparator is the best point that was found"
            )
        return self.regrets_against(self.comparator.w)

    def regrets_against(self, w: Array) -> Array:
        """The loss paid up to each row, less that of the weights `w` on the same rows."""
        z = self.plus_offset(self.X @ self._learner.read_weights(w))
        return np.cumsum(self.losses - self._learner.loss.value(z, self.y))

    def plus_offset(self, products: Any) -> Array:
        """The predictions for some products of the rows, which run along the last axis."""
        return np.asarray(products) if self.offset is None else products + self.offset

    @property
    def regret(self) -> float:
        """The total loss, less that of the best fixed point."""
        return float(self.regrets[-1])

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The predictions of `average`. A classifier favours `learner.classes[1]` where they are positive."""
        return predict_rows(X, self._learner._started.reader.columns, self.average, offset)

    def to_frame(self) -> "pd.DataFrame":
        """The iterates, with the user's row and column labels."""
        import pandas as pd

        return pd.DataFrame(self.iterates.copy(), label_index(self.row_labels), list(self._learner.columns))

    def plot(self, ax: Any = None, label: str | None = None) -> Any:
        """Regret against the number of examples. Pass the returned axes to another run to compare them."""
        regrets, ax = self.regrets, axes(ax)
        ax.plot(np.arange(1, len(regrets) + 1), regrets, label=literal(label or type(self._learner).__name__))
        ax.set(xscale="log", xlabel="examples seen", ylabel="regret against the best fixed point")
        ax.legend()
        return ax

    def __repr__(self) -> str:
        average, last, names = self.average, self._learner.w, self._learner.columns
        rows = [(names[j], average[j], last[j]) for j in largest(average, _ROWS_SHOWN)]
        return (
            f"Run of {self._learner}\n{len(self.losses):,} rows, mean loss {self.losses.mean():.10g}\n"
            + table(("column", "average", "next"), rows, len(average) - len(rows))
        )
