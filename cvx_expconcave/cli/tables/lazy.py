"""Parquet data that stays on disk, or on a cluster's workers."""

from pathlib import Path
from typing import Any

from cvx_expconcave.cli.options import LossName, Model, Reading, Selection
from cvx_expconcave.cli.tables.layout import NO_LABEL
from cvx_expconcave.cli.tables.selection import read_columns
from cvx_expconcave.cli.tables.sheet import from_frame, is_missing, is_text
from cvx_expconcave.cli.tables.training import Training, assign_roles, read_target
from cvx_expconcave.data.dataset import is_lazy
from cvx_expconcave.errors import DataError

_SAMPLE_ROWS = 10_000  # they show each column's kind, and lie in one partition
_CONNECT_SECONDS = 10  # so that a wrong address fails soon
_NO_DASK = (
    'a folder of Parquet files and --scheduler need Dask: run pip install ".[dask]" in the project folder'
)


def computed(*values: Any) -> tuple[Any, ...]:
    """The values, in one pass if they are Dask's."""
    if not any(map(is_lazy, values)):
        return values
    import dask

    return dask.compute(*values)


def connect(address: str) -> Any:
    """A Dask client, as a context manager."""
    try:
        from distributed import Client
    except ImportError:
        raise ImportError(_NO_DASK) from None
    try:
        return Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise DataError(f"cannot reach the scheduler {address!r}: {error}") from None


def read_lazily(path: Path, model: Model, selection: Selection) -> Training:
    """The first rows decide the role of each column, by the same rules as for a file in memory."""
    try:
        from cvx_expconcave.cli.tables.pieces import read_pieces
    except ImportError:
        raise ImportError(_NO_DASK) from None
    if model.one_hot or model.skip_incomplete:
        raise DataError("--one-hot and --skip-incomplete need a single file, read without --scheduler")
    frame = read_pieces(path)
    sheet = from_frame(
        frame.partitions[0].map_partitions(lambda part: part.head(_SAMPLE_ROWS)).compute(), Reading()
    )
    frame = frame.rename(columns=dict(zip(frame.columns, sheet.columns)))
    roles = assign_roles(sheet, model, selection)
    for name in roles.features:
        if is_text(sheet.columns[name]):
            raise DataError(
                f"column {name!r} is stored as text, and features read in pieces must be numbers; "
                "name the rows by it with --id, or leave it out with --drop"
            )
    read_columns(sheet, selection, roles.features, "name the rows by it with --id")
    if roles.label:
        frame = frame.map_partitions(lambda part: part.set_index(roles.label, drop=False)).clear_divisions()
    y, values = (
        _target(frame[roles.target], sheet.columns[roles.target], model) if roles.target else (None, [])
    )
    y, loss = read_target(y, values, model)
    X = frame[roles.features].astype(float)
    return Training(X, y, *roles.beside(frame), loss, [])


def _target(y: Any, first_cells: Any, model: Model) -> tuple[Any, list[Any]]:
    """The target with its missing labels marked, and its distinct values as far as they matter."""
    if is_text(first_cells):
        y = y.mask(y.astype("string").str.lower().isin(NO_LABEL))
    values = first_cells.filter(~is_missing(first_cells, NO_LABEL)).unique().to_pylist()
    # Files sorted by class show only one in their first rows.
    if len(values) < _SAMPLE_ROWS // 100 and model.loss not in (LossName.SQUARED, LossName.POISSON):
        values = y.dropna().unique().compute().tolist()
    return y, values
