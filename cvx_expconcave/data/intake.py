"""From what users pass (arrays, frames, sparse matrices) to validated arrays with labels."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array, Matrix
from cvx_expconcave.data.containers import as_frame, as_labels, missing, with_gaps
from cvx_expconcave.data.labels import Columns, disagree, index_of, label_index, only_counts, quoted, repeated
from cvx_expconcave.data.products import dense
from cvx_expconcave.errors import DataError

MOST_ENTRIES = 8_000_000_000  # which take 64 GB


@dataclass(frozen=True)
class Table:
    """A matrix of floats that may share memory with the user's, and its labels."""

    values: Matrix
    columns: Columns
    row_labels: Sequence[Any]

    def reject(self, name: str, is_bad: Any, what: str | None = None) -> None:
        """Raise for the first entry that `is_bad` marks, naming its row and column."""
        if isinstance(self.values, np.ndarray):
            rows, columns = np.nonzero(is_bad(self.values))
        else:
            entries = self.values.tocoo()
            bad = is_bad(entries.data)
            rows, columns = entries.row[bad], entries.col[bad]
        if len(rows):
            row, column = int(rows[0]), int(columns[0])
            place = f"row {quoted(self.row_labels[row])}, column {quoted(self.columns.names[column])}"
            raise DataError(f"{name} has {what or _describe(self.values[row, column])} in {place}")

    def in_order_of(self, columns: Columns) -> "Table":
        order = columns.order_in(self.columns)
        return Table(self.values if order is None else self.values[:, order], columns, self.row_labels)

    def require_finite(self) -> None:
        with np.errstate(all="ignore"):
            suspect = not np.isfinite(self.values @ np.ones(len(self.columns))).all()  # a quick first look
        if suspect:
            self.reject("X", lambda values: ~np.isfinite(values))


def _describe(number: float) -> str:
    return "NaN" if np.isnan(number) else "infinity"


def is_sparse(X: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X)


def as_floats(data: Any, name: str) -> Array:
    """Real numbers as float64, without a copy where they already are."""
    if isinstance(data, str):
        raise DataError(f"{name} must hold real numbers, not the text {data!r}")
    data = with_gaps(data, np.nan)
    try:
        values = np.asarray(data)
        if values.dtype.kind == "O" and index_of(data) is not None:
            values = data.to_numpy(na_value=np.nan)
        if values.dtype.kind in "cmMSU" or (values.dtype.kind == "O" and str in map(type, values.flat)):
            raise TypeError(f"it holds {'complex numbers' if values.dtype.kind == 'c' else 'text or dates'}")
        return values.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must hold real numbers: {error}") from None


def _frame_values(frame: Any, names: Sequence[Any], name: str) -> Array:
    for column, dtype in zip(names, frame.dtypes):
        if getattr(dtype, "name", None) == "category":  # its levels may be numbers, but are no quantities
            raise DataError(
                f"column {column!r} of {name} is categorical; encode it, as with pandas.get_dummies"
            )
    # polars would turn a date column into numbers, so its types are looked at first.
    if not any(getattr(dtype, "is_temporal", bool)() for dtype in frame.dtypes):
        try:
            return as_floats(frame, name)
        except DataError:
            pass
    return np.column_stack([as_floats(frame[column], f"column {column!r} of {name}") for column in names])


def read_table(X: Any, name: str = "X") -> Table:
    """Read an array, a table with named columns, or a scipy.sparse matrix. Entries may still be NaN."""
    if not is_sparse(X) and (entries := math.prod(getattr(X, "shape", ()))) > MOST_ENTRIES:
        raise DataError(
            f"{name} would need {8e-9 * entries:,.0f} GB in memory, "
            f"above the limit of {8e-9 * MOST_ENTRIES:g} GB; pass it as a Dask array or frame"
        )
    given, X = X, as_frame(X, name)
    names = tuple(X.columns) if hasattr(X, "columns") else None
    if names is not None:
        if twice := repeated(names):
            raise DataError(f"{name} has more than one column named {twice[0]!r}")
        values = _frame_values(X, names, name)
    elif is_sparse(X):
        values = sys.modules["scipy.sparse"].csr_array(X, copy=True)
        values.data = as_floats(values.data, name)
        values.sum_duplicates()
    else:
        values = as_floats(X, name)
    if values.ndim != 2:
        raise DataError(f"{name} must have one row for each example and two dimensions, not {values.ndim}")
    if 0 in values.shape:
        raise DataError(f"{name} is empty: its shape is {values.shape}")
    count, width = values.shape
    index = index_of(X)
    labelled = index is not None and (X is given or not only_counts(index))
    columns = Columns.numbered(width) if names is None else Columns.of_frame(names)
    return Table(values, columns, index if labelled else range(count))


def read_matching(X: Any, columns: Columns) -> Table:
    """Read new rows for a fitted model. Named columns are matched by name."""
    table = read_table(X).in_order_of(columns)
    if isinstance(table.values, np.ndarray):  # BLAS rounds differently for each layout
        table = Table(np.ascontiguousarray(table.values), columns, table.row_labels)
    table.require_finite()
    return table


def in_column_order(w: Any, columns: Columns) -> Any:
    """Weights, with those of a pandas series matched to the columns by name."""
    is_series = index_of(w) is not None and w.ndim == 1
    return read_matching(w.to_frame().T, columns).values[0] if is_series else w


def with_column_names(X: Matrix, names: Sequence[Any]) -> Any:
    """Rows as a pandas frame, which may share their memory, unless the columns go by position."""
    if isinstance(names, range):
        return X
    import pandas as pd

    return pd.DataFrame(dense(X), columns=list(names), copy=False)


def misaligned(name: str, owner: str = "X") -> DataError:
    return DataError(
        f"{name} has the row labels of {owner} in another order, or other labels; "
        "reindex it, or pass an array to match the rows by position"
    )


def _one_per_row(values: Array, data: Any, name: str, row_labels: Sequence[Any]) -> Array:
    """Rows go by position, as in scikit-learn, so labels that say otherwise are refused."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.shape != (len(row_labels),):
        raise DataError(f"{name} has shape {values.shape}, but X has {len(row_labels)} rows")
    index = index_of(data)
    if index is not None and not isinstance(row_labels, range) and disagree(index, label_index(row_labels)):
        raise misaligned(name)
    return values


def require_one_order(**vectors: Any) -> None:
    """Their labels must agree with each other, even where X has none."""
    indexes = {name: index for name, data in vectors.items() if (index := index_of(data)) is not None}
    for (first, index), (second, other) in combinations(indexes.items(), 2):
        if len(index) == len(other) and disagree(index, other):
            raise DataError(f"{first} and {second} label their rows differently; put them in one order")


def is_mask(values: Array) -> bool:
    """Whether these are truth values, of which some may be missing."""
    if values.dtype.kind != "O":
        return values.dtype.kind == "b"
    kinds = set(map(type, values[~missing(values)]))
    return bool(kinds) and kinds <= {bool, np.bool_}


def read_mask(values: Array) -> Array:
    if (gaps := missing(values)).any():
        raise DataError(f"the mask is neither true nor false at position {np.argmax(gaps)}")
    return values.astype(bool)


def is_number(data: Any) -> bool:
    return isinstance(data, Real | np.bool_) or (isinstance(data, np.ndarray) and not data.ndim)


def read_vector(data: Any, name: str, row_labels: Sequence[Any]) -> Array:
    """A private copy of one finite number for each row."""
    values = _one_per_row(as_floats(data, name), data, name, row_labels).copy()
    if not np.isfinite(values).all():
        row = int(np.argmin(np.isfinite(values)))
        raise DataError(f"{name} has {_describe(values[row])} in row {quoted(row_labels[row])}")
    return values


def read_offset(data: Any, row_labels: Sequence[Any]) -> Array | None:
    """A known term for each row's prediction, if there is one. One number stands for all of them."""
    if data is None:
        return None
    if is_number(data):
        data = np.full(len(row_labels), as_floats(data, "offset"))
    return read_vector(data, "offset", row_labels)


def predict_rows(X: Any, columns: Columns, w: Array, offset: Any) -> Array:
    """w·x plus any offset, for new rows."""
    table = read_matching(X, columns)
    z = table.values @ w
    return z if offset is None else z + read_offset(offset, table.row_labels)


def read_weights(data: Any, row_labels: Sequence[Any]) -> Array:
    """A weight for each row. One number stands for all of them."""
    weight = read_chunk_weights(data, row_labels)
    if not weight.any():
        raise DataError("every sample_weight is zero")
    return weight


def read_chunk_weights(data: Any, row_labels: Sequence[Any]) -> Array:
    """The same for some of the rows. These may all be 0, since others may carry the weight."""
    if data is None:
        return np.ones(len(row_labels))
    if is_number(data):
        data = np.full(len(row_labels), as_floats(data, "sample_weight"))
    weight = read_vector(data, "sample_weight", row_labels)
    if (weight < 0).any():
        raise DataError(f"sample_weight is negative in row {quoted(row_labels[int(np.argmax(weight < 0))])}")
    return weight


def read_classes(data: Any, row_labels: Sequence[Any]) -> tuple[Array, tuple[Any, Any]]:
    """Any two labels as −1 and +1. The label that sorts last is +1."""
    labels = _one_per_row(as_labels(data), data, "y", row_labels)
    if labels.dtype.kind in "fc":
        labels = read_vector(labels, "y", row_labels)
    elif (gaps := missing(labels)).any():
        raise DataError(f"y has no label in row {quoted(row_labels[int(np.argmax(gaps))])}")
    differs = labels != labels[0]
    found = labels[[0, int(np.argmax(differs))]]
    if (differs & (labels != found[1])).any():
        some = list(dict.fromkeys(labels.tolist()))
        raise DataError(f"y must have two classes, but has {len(some)}: {', '.join(map(repr, some[:5]))}")
    classes = order_classes(found.tolist())
    return np.where(labels == classes[1], 1.0, -1.0), classes


def order_classes(found: list[Any]) -> tuple[Any, Any]:
    """The negative and the positive class, given the labels that occur."""
    first, last = found[0], found[-1]
    if first != last:
        try:
            return min(found), max(found)
        except TypeError:
            raise DataError(f"the classes {first!r} and {last!r} cannot be ordered; use one type") from None
    if first in (-1, 0, 1):
        return (-1, first) if first == 1 else (first, 1)
    raise DataError(f"y has the single class {first!r}; code it as -1 or +1 to say which side it is")


def design_matrix(values: Matrix, intercept: bool) -> Matrix:
    """A private copy of the values, row by row in memory, with a last column of ones for an intercept."""
    count, width = values.shape
    if not isinstance(values, np.ndarray):  # `read_table` has copied it
        sparse = sys.modules["scipy.sparse"]
        return sparse.hstack([values, sparse.csr_array(np.ones((count, 1)))], "csr") if intercept else values
    design = np.empty((count, width + intercept))
    design[:, :width] = values
    design[:, width:] = 1.0
    return design
