"""The rows of a problem, read from what the user passed and checked against its loss."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.intake import (
    Table,
    design_matrix,
    read_classes,
    read_table,
    read_vector,
    read_weights,
)
from cvx_expconcave.data.labels import Columns, label_index, quoted
from cvx_expconcave.data.rows import MemoryRows, Rows
from cvx_expconcave.errors import DataError


class Requirements(Protocol):
    """What a loss asks of the data."""

    @property
    def targets(self) -> str: ...

    def validate(self, table: Table, y: Array) -> None: ...


class Dataset(NamedTuple):
    rows: Rows
    columns: Columns
    row_labels: Sequence[Any]
    classes: tuple[Any, Any] | None


def read_targets(
    y: Any, row_labels: Sequence[Any], loss: Requirements
) -> tuple[Array, tuple[Any, Any] | None]:
    """The targets as numbers (0 where the loss takes none), and a classifier's two labels."""
    if y is None:
        if loss.targets not in ("none", "optional"):
            raise DataError(f"{loss} needs the targets y")
        return np.zeros(len(row_labels)), None
    if loss.targets == "none":
        raise DataError(f"{loss} takes no y")
    return (
        read_classes(y, row_labels) if loss.targets == "classes" else (read_vector(y, "y", row_labels), None)
    )


def read_dataset(X: Any, y: Any, sample_weight: Any, intercept: bool, loss: Requirements) -> Dataset:
    table = read_table(X)
    targets, classes = read_targets(y, table.row_labels, loss)
    weight = read_weights(sample_weight, table.row_labels)
    with np.errstate(all="ignore"):
        rows = MemoryRows(design_matrix(table.values, intercept), targets, weight)
    # The column norms have seen every entry of positive weight, which spares a pass.
    if not (np.isfinite(rows.column_norms).all() and weight.all()):
        table.require_finite()
    if not np.isfinite(rows.column_norms).all():
        column = table.columns.names[int(np.argmin(np.isfinite(rows.column_norms))) % len(table.columns)]
        raise DataError(f"column {quoted(column)} of X is too large to square; rescale it")
    loss.validate(table, targets)
    return Dataset(rows, table.columns, table.row_labels, classes)


def row_positions(rows: Any, row_labels: Sequence[Any]) -> Array:
    """Positions from integers (negative ones count from the end), a slice, a mask, or row labels."""
    count = len(row_labels)
    if isinstance(rows, slice):
        return np.arange(count)[rows]
    chosen = np.atleast_1d(rows)
    if chosen.dtype == bool:
        if chosen.shape != (count,):
            raise DataError(f"the mask has shape {chosen.shape}, but X has {count} rows")
        return np.flatnonzero(chosen)
    if chosen.ndim == 1 and (chosen.dtype.kind in "iu" or not chosen.size):
        if (outside := (chosen < -count) | (chosen >= count)).any():
            raise DataError(f"there is no row at position {chosen[outside][0]}: X has {count} rows")
        return chosen.astype(int) % count
    index = label_index(row_labels)
    if not index.is_unique:
        raise DataError("the row labels repeat, so give positions instead")
    labels = list(rows) if np.ndim(rows) else [rows]
    positions = index.get_indexer(labels)
    if (positions < 0).any():
        raise DataError(f"there is no row labelled {quoted(labels[int(np.argmin(positions))])}")
    return positions
