"""What all learners share: their state, and the two ways in, `run` and `update`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import copy
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from cvx_expconcave.arrays import Array, Matrix
from cvx_expconcave.data.arguments import positive
from cvx_expconcave.data.intake import (
    Table,
    design_matrix,
    in_column_order,
    order_classes,
    predict_rows,
    read_matching,
    read_offset,
    read_table,
)
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.display import Progress, plain
from cvx_expconcave.domains.base import Domain, as_domain
from cvx_expconcave.errors import DataError
from cvx_expconcave.losses import Loss, as_loss
from cvx_expconcave.losses.verification import verify_batch
from cvx_expconcave.online.averages import Averages
from cvx_expconcave.online.examples import Examples
from cvx_expconcave.online.failures import step_failure
from cvx_expconcave.online.loops.derivatives import scalar_value
from cvx_expconcave.online.loops.record import PREDICTION, new_record
from cvx_expconcave.online.reading import Reader, as_row, declared_signs
from cvx_expconcave.online.run import Run
from cvx_expconcave.qp.build import build_region
from cvx_expconcave.qp.region import Region

_MOST_ITERATE_ENTRIES = 10**9  # which take 8 GB
_BLOCK_WORK = 2**27  # about a tenth of a second between chances to interrupt


class Stream(NamedTuple):
    """All that a learner remembers. It is replaced whole once a batch has succeeded, and never changed."""

    reader: Reader
    region: Region
    state: Any
    averages: Averages
    loss: float

    @property
    def steps(self) -> int:
        return self.averages.steps


def positive_or_none(value: Any, name: str) -> float | None:
    return None if value is None else positive(value, name)


class Learner(ABC):
    """Plays a point of a domain, sees an example, pays its loss, and moves.

    `run` and `update` both carry on from the examples seen so far. A learner pickles at any time. It keeps
    the loss as that was at its first example.

    >>> import cvx_expconcave as ce
    >>> learner = ce.online.ProjectedGradient(ce.Squared(), ce.Box(0, 3), step_size=0.5)
    >>> learner.update([1.0], 4.0), learner.update([1.0], 6.0), learner.average
    (array([2.]), array([3.]), array([1.]))
    """

    _settings: ClassVar[tuple[str, ...]]  # the attributes that `repr` shows
    _needs_derivatives: ClassVar[bool] = True
    _takes_offset: ClassVar[bool] = True

    def __init__(self, loss: Loss, domain: Domain | None, classes: Any = None) -> None:
        loss = as_loss(loss)
        obstacle = None
        with suppress(DataError):  # the expression may need the targets that are to come
            obstacle = loss.shape.obstacle
        self._require_slope(loss, obstacle)
        if classes is not None and loss.targets != "classes":
            raise DataError(f"{loss} takes no classes")
        self.loss, self.domain = loss, self._admit(as_domain(domain))
        self._declared = declared_signs(classes)
        self._stream: Stream | None = None

    def _require_slope(self, loss: Loss, obstacle: str | None) -> None:
        """A user who gives derivatives for a loss with a kink has asked for subgradients."""
        if self._needs_derivatives and obstacle and "slope" not in loss.supplied:
            raise DataError(f"{type(self).__name__} needs the loss's derivative, but {obstacle}")

    def _admit(self, domain: Domain) -> Domain:
        """The domain that the learner plays in, given the user's."""
        return domain

    def _region(self, columns: Columns) -> Region:
        return build_region(self.domain, columns)

    @abstractmethod
    def _first_state(self, region: Region, columns: Columns) -> Any:
        """The state before any example. It has the next iterate as `point`, and a `copy` method."""

    @abstractmethod
    def _advance(self, state: Any, region: Region, examples: Examples, played: Array, record: Array) -> int:
        """Learn from the rows, changing `state` in place. Returns how many it got through."""

    def copy(self) -> Self:
        """An independent learner in the same state."""
        return copy(self)

    def fresh(self, domain: Domain | None = None) -> Self:
        """A learner with these settings that has seen nothing, on another domain if one is given.

        >>> import cvx_expconcave as ce
        >>> ce.online.OnlineNewtonStep(ce.Logistic(), smoothing=2).fresh(ce.L2Ball(1))
        OnlineNewtonStep(Logistic(), L2Ball(radius=1.0), smoothing=2)
        """
        learner = copy(self)
        learner._stream = None
        if domain is not None:
            learner.domain = self._admit(as_domain(domain))
        return learner

    def start(self, columns: int | Iterable[Any]) -> Self:
        """Give the number or the names of the columns, so that `w` exists before the first example.

        >>> import cvx_expconcave as ce
        >>> ce.online.OnlineNewtonStep(ce.PortfolioLog(), ce.Simplex()).start(["a", "b"]).w
        array([0.5, 0.5])
        """
        if self.steps:
            raise DataError("the learner has already seen examples; call fresh() first")
        names: Sequence[Any] = ()
        if isinstance(columns, Integral):
            names = range(columns)
        elif isinstance(columns, Iterable) and not isinstance(columns, str):
            names = tuple(columns)
        if not 0 < len(set(names)) == len(names):
            raise DataError(f"expected a number of columns or their distinct names, not {columns!r}")
        numbered = tuple(names) == tuple(range(len(names)))
        self._stream = self._open(Columns.numbered(len(names)) if numbered else Columns(names))
        return self

    def _open(self, columns: Columns) -> Stream:
        region = self._region(columns)
        state = self._first_state(region, columns)
        return Stream(
            Reader(self.loss, columns, self._declared), region, state, Averages.of_nothing(len(columns)), 0.0
        )

    @property
    def _started(self) -> Stream:
        if self._stream is None:
            raise DataError("the learner does not know its columns yet; call start(columns), update or run")
        return self._stream

    @property
    def steps(self) -> int:
        """How many examples it has seen."""
        return self._stream.steps if self._stream else 0

    @property
    def w(self) -> Array:
        """The weights that it plays next."""
        return self._started.state.point.copy()

    @property
    def average(self) -> Array:
        """The mean of all the weights played: the online-to-batch estimate."""
        return self._started.averages.plain if self.steps else self.w

    @property
    def tail_average(self) -> Array:
        """Their mean with weight t² on step t. It has no guarantee, but forgets a poor start."""
        return self._started.averages.tail if self.steps else self.w

    @property
    def total_loss(self) -> float:
        """The sum of all the losses paid."""
        return self._stream.loss if self._stream else 0.0

    @property
    def columns(self) -> Sequence[Any]:
        """The names of the columns, or their positions."""
        return self._started.reader.columns.names

    @property
    def region(self) -> Region:
        """The domain as the projections use it."""
        return self._started.region

    @property
    def classes(self) -> tuple[Any, Any] | None:
        """The labels that stand for −1 and +1."""
        signs = self._stream.reader.signs if self._stream else self._declared
        return order_classes(list(signs)) if signs else None

    def read_rows(self, X: Any) -> Matrix:
        """New rows as numbers, with named columns put in the learner's order."""
        return read_matching(X, self._started.reader.columns).values

    def read_weights(self, w: Any) -> Array:
        """Weights as numbers, with those of a pandas series put in the learner's order."""
        return in_column_order(w, self._started.reader.columns)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The prediction that it would make for each row if that row came next."""
        return predict_rows(X, self._started.reader.columns, self.w, offset)

    def run(self, X: Any, y: Any = None, offset: Any = None) -> Run:
        """Learn from the rows in order. If any row is bad, it raises and learns from none.

        `offset` is a known term in each row's prediction.

        >>> import cvx_expconcave as ce
        >>> learner = ce.online.ProjectedGradient(ce.Squared(), step_size=0.5)
        >>> learner.run([[1.0], [1.0]], [4, 4]).iterates
        array([[0.],
               [2.]])
        """
        stream, table, examples = self._read(X, y, offset)
        count, width = table.values.shape
        if count * width > _MOST_ITERATE_ENTRIES:
            raise DataError(
                f"a run keeps at most {_MOST_ITERATE_ENTRIES:,} weights; pass the rows in batches"
            )
        played, record = np.empty((count, width)), new_record(count)
        state, done = stream.state.copy(), 0
        block = 16 + _BLOCK_WORK // (width + 32) ** 2
        with Progress(count, "learning") as progress:
            for first in range(0, count, block):
                part = slice(first, first + block)
                some = examples.part(part)
                notes = record[:, part].copy()
                done += self._advance(state, stream.region, some, played[part], notes)
                record[:, part] = notes
                if done < first + len(some.y):
                    break
                progress.advance(len(some.y))
        record[PREDICTION] = examples.plus_offset(record[PREDICTION])
        losses = _losses(examples, table, played, record[PREDICTION], done)
        self._keep(stream, state, played, float(losses.sum()))
        z, steps, errors, weights, retuned = record
        by_row = played, losses, z, steps, errors, weights, retuned == 1
        learner = copy(self)
        learner.loss = examples.loss  # a run's regret is under the loss that it paid
        return Run(learner, *examples[1:], table.row_labels, *by_row)

    def update(self, x: Any, y: Any = None, offset: Any = None) -> Array:
        """Learn from one example, and return the next weights. A bad example raises and changes nothing.

        `x` is a vector, a series or a mapping by column name, or a frame or sparse matrix of one row.
        """
        stream = self._stream
        if stream and stream.steps and (plain_example := stream.reader.read_plain(x, y, stream.steps)):
            example = Examples(stream.reader.loss, *plain_example, self._read_offset(offset, (stream.steps,)))
        else:
            target, offset = (None if given is None else np.ravel(given) for given in (y, offset))
            stream, _, example = self._read(as_row(x), target, offset, (self.steps,))
        state, played, record = stream.state.copy(), np.empty(example.X.shape), np.empty((5, 1))
        done = self._advance(state, stream.region, example, played, record)
        z = example.plus_offset(record[PREDICTION])
        loss = scalar_value(example.loss, z.item(), example.y.item()) if done else math.nan
        if not (math.isfinite(loss) and (example.loss.tested or stream.steps & (stream.steps - 1))):
            table = Table(example.X, stream.reader.columns, (stream.steps,))
            loss = _losses(example, table, played, z, done).item()
        self._keep(stream, state, played, loss)
        return state.point.copy()

    def _read(
        self, X: Any, y: Any, offset: Any, row_labels: Sequence[Any] | None = None
    ) -> tuple[Stream, Table, Examples]:
        table = read_table(X)
        stream = self._stream or self._open(table.columns)
        if table.columns != stream.reader.columns:
            table = read_matching(X, stream.reader.columns)
        table = Table(table.values, table.columns, row_labels or table.row_labels)
        reader, targets = stream.reader.read(table, y)
        if not (stream.steps or self.loss.tested):
            reader = reader._replace(loss=(loss := self.loss.frozen(targets)))
            self._require_slope(loss, loss.shape.obstacle)
        offset = self._read_offset(offset, table.row_labels)
        examples = Examples(reader.loss, design_matrix(table.values, False), targets, offset)
        return stream._replace(reader=reader), table, examples

    def _read_offset(self, offset: Any, row_labels: Sequence[Any]) -> Array | None:
        if offset is not None and not self._takes_offset:
            raise DataError(f"{type(self).__name__} takes no offset")
        return read_offset(offset, row_labels)

    def _keep(self, stream: Stream, state: Any, played: Array, loss: float) -> None:
        self._stream = Stream(
            stream.reader, stream.region, state, stream.averages.after(played), stream.loss + loss
        )

    def __repr__(self) -> str:
        given = [
            f"{name}={plain(value)}" for name in self._settings if (value := getattr(self, name)) is not None
        ]
        seen = f" after {self.steps:,} steps" if self.steps else ""
        return plain(f"{type(self).__name__}({', '.join([str(self.loss), str(self.domain), *given])}){seen}")


@np.errstate(all="ignore")
def _losses(examples: Examples, table: Table, played: Array, z: Array, done: int) -> Array:
    """The loss on each row. Raises for the first row that could not be learnt from.

    A user's loss is checked here: on every batch, and ever more rarely on a stream.
    """
    loss, y, seen = examples.loss, examples.y, slice(0, done + 1)
    losses = loss.value(z[seen], y[seen])
    if done < len(z) or not np.isfinite(losses).all():
        loss.verify_expression(y)  # which would be the first cause
        row = int(np.argmin(np.append(np.isfinite(losses[:done]), False)))
        raise step_failure(loss, table, row, played[row], z[row], y[row : row + 1])
    if not loss.tested:
        verify_batch(loss, z, y, losses)
    return losses


class FirstOrderLearner(Learner):
    """A learner whose one setting is its step size."""

    _settings = ("step_size",)

    def __init__(
        self, loss: Loss, domain: Domain | None = None, step_size: float | None = None, *, classes: Any = None
    ) -> None:
        super().__init__(loss, domain, classes)
        self.step_size = positive_or_none(step_size, "step_size")
