"""The rows of a problem, read from what the user passed and checked against its loss."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.intake import (
    Table,
    design_matrix,
    read_classes,
    read_offset,
    read_table,
    read_vector,
    read_weights,
    require_one_order,
)
from cvx_expconcave.data.labels import Columns, quoted
from cvx_expconcave.data.rows import Block, MemoryRows, Rows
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


def is_lazy(data: Any) -> bool:
    """Whether this is a Dask array, frame or series."""
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "map_overlap")


def read_dataset(
    X: Any, y: Any, sample_weight: Any, offset: Any, intercept: bool, loss: Requirements
) -> Dataset:
    table = read_table(X)
    y, sample_weight, offset = (
        data.compute() if is_lazy(data) else data for data in (y, sample_weight, offset)
    )
    require_one_order(y=y, sample_weight=sample_weight, offset=offset)
    targets, classes = read_targets(y, table.row_labels, loss)
    weight, offset = read_weights(sample_weight, table.row_labels), read_offset(offset, table.row_labels)
    rows = checked_rows(table, targets, weight, offset, intercept, loss)
    return Dataset(rows, table.columns, table.row_labels, classes)


def checked_rows(
    table: Table, targets: Array, weight: Array, offset: Array | None, intercept: bool, loss: Requirements
) -> MemoryRows:
    with np.errstate(all="ignore"):
        rows = MemoryRows(
            Block(design_matrix(table.values, intercept), targets, weight, np.zeros(0, int), offset)
        )
    # The column norms have seen every entry of positive weight, which spares a pass.
    if not (np.isfinite(rows.column_norms).all() and weight.all()):
        table.require_finite()
    require_squarable(rows.column_norms, table.columns)
    loss.validate(table, targets)
    return rows


def require_squarable(column_norms: Array, columns: Columns) -> None:
    if not np.isfinite(column_norms).all():
        column = columns.names[int(np.argmin(np.isfinite(column_norms))) % len(columns)]
        raise DataError(f"column {quoted(column)} of X is too large to square; rescale it")
