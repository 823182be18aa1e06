"""From Dask collections to validated rows: the in-memory intake, applied to each chunk where it lies."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cvx_expconcave.arrays import Array, norm
from cvx_expconcave.data.containers import as_labels, missing
from cvx_expconcave.data.dataset import (
    Dataset,
    Requirements,
    checked_rows,
    is_lazy,
    read_targets,
    require_squarable,
)
from cvx_expconcave.data.intake import (
    is_number,
    misaligned,
    predict_rows,
    read_chunk_weights,
    read_classes,
    read_offset,
    read_table,
    read_vector,
    read_weights,
)
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.data.lazy.parts import Source
from cvx_expconcave.data.lazy.rows import Chunk, DaskRows, LazyLabels, stack_blocks
from cvx_expconcave.data.lazy.sources import (
    MOST_CLASSES_COUNTED,
    Argument,
    chunk_edges,
    in_whole_rows,
    survey,
)
from cvx_expconcave.data.rows import Block
from cvx_expconcave.errors import DataError

_SAMPLE_ENTRIES = 1 << 19  # kept on the driver, where the first, crude Newton steps are taken
_LEAST_SAMPLE_STEP = 4  # tuned: a larger sample would cost nearly as much as a pass
_CHANGED = "the data has changed since the problem was declared; every read of it must give the same rows"


@dataclass(frozen=True)
class _Reader:
    """Reads a chunk. It knows what only the whole of the data can tell."""

    loss: Requirements
    columns: Columns
    intercept: bool
    labelled: bool
    classes: tuple[Any, Any] | None
    sharing_labels: tuple[str, ...]  # the arguments whose row labels must be those of X
    common_weight: float | None  # a sample weight given as one number
    common_offset: float | None  # likewise

    def __call__(self, X: Any, y: Any, sample_weight: Any, offset: Any, span: range) -> Chunk:
        if X.shape[0] != len(span):
            raise DataError(f"a chunk of X has {X.shape[0]} rows where {len(span)} were expected: {_CHANGED}")
        try:
            return self._read(X, y, sample_weight, offset, span)
        except DataError as error:
            if self.labelled:  # labels often repeat from one partition to the next
                error.add_note(f"It is among the rows at positions {span[0]:,} to {span[-1]:,}.")
            raise

    def _read(self, X: Any, y: Any, sample_weight: Any, offset: Any, span: range) -> Chunk:
        table = read_table(X).in_order_of(self.columns)
        if not self.labelled:
            table = replace(table, row_labels=span)
        labels = table.row_labels
        y = self._aligned(y, "y", labels)
        sample_weight = self._aligned(sample_weight, "sample_weight", labels)
        targets = read_targets(y, labels, self.loss)[0] if self.classes is None else self._sides(y, labels)
        weight = read_chunk_weights(self.common_weight if sample_weight is None else sample_weight, labels)
        offset = read_offset(
            self.common_offset if offset is None else self._aligned(offset, "offset", labels), labels
        )
        rows = checked_rows(table, targets, weight, offset, self.intercept, self.loss)
        block = replace(rows.whole, position=np.arange(span.start, span.stop))
        # Sums that cannot cancel, so that machines which round differently still agree on them.
        vectors = (
            vector for part in (targets, offset) if part is not None for vector in (part, np.diff(part))
        )
        fingerprint = np.array([weight.sum(), *map(norm, vectors), *rows.column_norms])
        return Chunk(block, labels if self.labelled else None, rows.column_norms, fingerprint)

    def _aligned(self, data: Any, name: str, labels: Any) -> Any:
        if not isinstance(data, pd.Series | pd.DataFrame):
            return data
        if name in self.sharing_labels and not data.index.equals(pd.Index(labels)):
            raise misaligned(name)
        return data.set_axis(labels) if len(data) == len(labels) else data

    def _sides(self, y: Any, labels: Any) -> Array:
        assert self.classes is not None
        values = as_labels(y)
        if not missing(values).any():
            positive = values == self.classes[1]
            if (positive | (values == self.classes[0])).all():
                return read_vector(np.where(positive, 1.0, -1.0), "y", labels)
        read_classes(y, labels)  # names the row whose label is missing
        raise DataError(_CHANGED)


def _classes(found: list[Any]) -> tuple[Any, Any]:
    if len(found) > MOST_CLASSES_COUNTED:
        raise DataError(f"y must have two classes, but has more than {MOST_CLASSES_COUNTED}")
    # With no label at all, the first chunk names the row that lacks one.
    return read_classes(np.array(found or [-1, 1], object), range(len(found) or 2))[1]


def _columns(X: Any) -> Columns:
    if X.ndim != 2:
        raise DataError(f"X must have one row for each example and two dimensions, not {X.ndim}")
    if not X.shape[1]:
        raise DataError("X is empty: it has no columns")
    row = np.zeros((1, X.shape[1]))
    return read_table(pd.DataFrame(row, columns=X.columns) if hasattr(X, "columns") else row).columns


def _require_rows(arguments: dict[str, Argument]) -> int:
    count = int(arguments["X"].edges[-1])
    if not count:
        raise DataError("X is empty: it has no rows")
    for name, argument in arguments.items():
        if argument.edges[-1] != count:
            raise DataError(f"{name} has shape ({argument.edges[-1]},), but X has {count} rows")
    return count


def _first_look(chunk: Chunk, step: int) -> tuple[Array, Array, bool, Block]:
    block = chunk.block
    sampled = np.arange(-int(block.position[0]) % step, len(block.y), step)
    return chunk.column_norms, chunk.fingerprint, bool(block.weight.any()), block.select(sampled)


def _unchanged(chunk: Chunk, fingerprint: Array) -> Chunk:
    if (np.abs(chunk.fingerprint - fingerprint) > 1e-9 * fingerprint).any():
        raise DataError(_CHANGED)
    return chunk


def read_lazy_dataset(
    X: Any, y: Any, sample_weight: Any, offset: Any, intercept: bool, loss: Requirements
) -> Dataset:
    """Two passes at most: the survey, and one that validates every entry."""
    if y is None or loss.targets == "none":
        read_targets(y, range(0), loss)  # raises if the loss wants otherwise
    X = in_whole_rows(X, "X")
    common_weight = read_weights(sample_weight, range(1))[0] if is_number(sample_weight) else None
    given = {"X": X, "y": y, "sample_weight": None if common_weight else sample_weight}
    common_offset = float(offset) if is_number(offset) else None
    given["offset"] = offset if common_offset is None else None
    classified = "y" if loss.targets == "classes" else None
    columns = _columns(X)
    graph, arguments = survey({name: data for name, data in given.items() if data is not None}, classified)
    count, width, design = _require_rows(arguments), len(columns) + intercept, arguments["X"]
    sharing = tuple(
        name
        for name, argument in arguments.items()
        if (argument.labelled and design.labelled)
        or (argument.label_hash == design.label_hash and (argument.labelled or design.labelled))
    )
    classes = _classes(arguments["y"].classes) if classified else None

    edges = chunk_edges(design.edges, width)
    spans = list(map(range, edges.tolist(), edges[1:].tolist()))
    sources = [
        Source(
            graph, [arguments[name].between(s.start, s.stop) if name in arguments else None for s in spans]
        )
        for name in given
    ]
    reader = _Reader(
        loss, columns, intercept, design.labelled, classes, sharing, common_weight, common_offset
    )
    step = max(-(-count * width // _SAMPLE_ENTRIES), _LEAST_SAMPLE_STEP)
    with np.errstate(all="ignore"):  # a sum that overflows is reported by its column
        chunks = (
            sources[0]
            .map(reader, *sources[1:], spans)
            .held(8 * count * (width + 3 + design.labelled + (offset is not None)))
        )
        norms, fingerprints, weighted, samples = zip(*chunks.map(lambda c: _first_look(c, step)).compute())
        column_norms = np.sqrt(np.square(norms).sum(axis=0))
        chunks = chunks.map(_unchanged, fingerprints)
    if not any(weighted):
        raise DataError("every sample_weight is zero")
    require_squarable(column_norms, columns)
    rows = DaskRows(chunks, edges, column_norms, stack_blocks(samples), step)
    row_labels = LazyLabels(chunks, edges, X._meta.index) if design.labelled else range(count)
    return Dataset(rows, columns, row_labels, classes)


def lazy_predictions(X: Any, columns: Columns, w: Array, intercept: float, offset: Any) -> Any:
    """A Dask array for an array, and a Dask series with the same index for a frame."""
    X = in_whole_rows(X, "X")
    columns.order_in(_columns(X))  # raises now, not when the predictions are computed
    framed = hasattr(X, "columns")
    if not (offset is None or is_number(offset)):
        offset = _beside(X, offset, framed)

    def predict(piece: Any, offset: Any) -> Any:
        values = predict_rows(piece, columns, w, offset) + intercept if piece.shape[0] else np.zeros(0)
        return pd.Series(values, piece.index, name="prediction") if framed else values

    if framed:
        return X.map_partitions(predict, offset, meta=("prediction", float))
    return X.map_blocks(predict, offset, drop_axis=1, meta=np.zeros(0))


def _beside(X: Any, offset: Any, framed: bool) -> Any:
    """An offset for each row, in the same pieces as X."""
    import dask.array as da

    if framed:
        if hasattr(offset, "map_partitions") and offset.npartitions == X.npartitions:
            return offset
        kind = "a Dask series with its partitions, such as a column of the same frame"
    elif isinstance(offset, da.Array) and np.isnan(X.shape[0]) and offset.numblocks == X.numblocks[:1]:
        return offset[:, None]
    elif not hasattr(offset, "map_partitions") and np.shape(offset) == X.shape[:1]:
        return da.asarray(offset if is_lazy(offset) else np.asarray(offset)).rechunk(X.chunks[:1])[:, None]
    else:
        kind = (
            "a Dask array with its chunks" if np.isnan(X.shape[0]) else "an array with an entry for each row"
        )
    raise DataError(f"for this Dask X, offset must be one number, or {kind}")
