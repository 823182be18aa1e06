"""A table's cells before they are interpreted, from delimited text, Parquet or a data frame."""

import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cvx_expconcave.arrays import Array
from cvx_expconcave.cli.files import read_text
from cvx_expconcave.cli.options import Reading
from cvx_expconcave.cli.tables.layout import MISSING, Layout, find_layout, is_value, split
from cvx_expconcave.errors import DataError

_MAX_TEXT_BYTES = 2_000_000_000
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean)\W*", re.IGNORECASE)
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".json", ".zip", ".gz", ".npz", ".npy", ".mat", ".feather", ".pkl")


@dataclass
class Sheet:
    columns: dict[str, Any]  # Arrow arrays by name
    lines: Any  # each row's line in a text file, or else its label; for messages
    reading: Reading
    separator: str | None = None  # None where the cells came with types
    unnamed: Sequence[str] = ()
    index: Any = None  # the row labels that pandas stored
    notes: list[str] = field(default_factory=list)

    def place(self, row: int, column: str) -> str:
        return f"{'line' if self.separator else 'row'} {self.lines[row]}, column {column!r}"


def is_text(cells: Any) -> bool:
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def is_missing(cells: Any, marks: Sequence[str] = MISSING) -> Array:
    missing = pc.is_null(cells, nan_is_null=True)
    if is_text(cells):
        missing = pc.or_(missing, pc.is_in(pc.utf8_lower(cells), pa.array(marks)))
    return np.asarray(missing)


def is_parquet(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (".parquet", ".pq", ".parq")


@contextmanager
def reading_errors(path: Path) -> Iterator[None]:
    """A file that Arrow cannot read is bad input. One in a folder may not be opened until a fit needs it."""
    try:
        yield
    except pa.ArrowException as error:
        raise DataError(f"cannot read {path}: {error}") from None


def read_sheet(path: Path, reading: Reading) -> Sheet:
    if path.suffix.lower() in _OTHER_FORMATS:
        raise DataError(f"cannot read {path.suffix} files; save {path} as CSV, TSV or Parquet")
    with reading_errors(path):
        if is_parquet(path):
            import pandas as pd

            return from_frame(pd.read_parquet(path), reading)
        if path.stat().st_size > _MAX_TEXT_BYTES:
            raise DataError(f"{path} is over 2 GB, the limit for text; save it as a folder of Parquet files")
        advice = "name its encoding, as in --encoding cp1252 or --encoding utf-16"
        return _from_text(read_text(path, reading.encoding, advice), reading)


def from_frame(frame: Any, reading: Reading) -> Sheet:
    if frame.empty:
        raise DataError("the table has no rows or no columns")
    columns = []
    for _, column in frame.items():
        cells = pa.chunked_array([pa.array(column)]).combine_chunks()
        columns.append(cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells)
    named = _by_name([str(name).strip() for name in frame.columns], columns)
    return Sheet(named, frame.index, reading, index=frame.index)


def _by_name(names: list[str], columns: list[Any]) -> dict[str, Any]:
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(f"{count} columns are named {name!r}; give each its own name")
    return dict(zip(names, columns))


def _from_text(text: str, reading: Reading) -> Sheet:
    layout = find_layout(text, reading.separator, reading.header_line)
    cells, lines, short = _read_cells(text, layout)
    filled = np.array([np.asarray(pc.not_equal(column, "")) for column in cells])
    rows = np.flatnonzero(filled.any(axis=0))
    kept = rows[: len(rows) - _footer_length(cells, rows, lines, reading.skip_footer)]
    if not len(kept):
        raise DataError("the file has no rows below its header")
    for line in lines[kept][np.isin(lines[kept], list(short))][:1]:
        raise _ragged(line, short[line], layout)
    used = [k for k, name in enumerate(layout.names) if name or filled[k, kept].any()]
    names = [layout.names[k] or f"column {k + 1}" for k in used]
    columns = _by_name(names, [cells[k] if len(kept) == len(lines) else cells[k].take(kept) for k in used])
    unnamed = [name for name, k in zip(names, used) if not layout.names[k]]
    sheet = Sheet(columns, lines[kept], reading, layout.separator, unnamed)
    if skipped := [*layout.skipped, *lines[rows[len(kept) :]]]:
        listed = ", ".join(map(str, skipped[:10])) + ", ..." * (len(skipped) > 10)
        sheet.notes.append(f"skipped as no part of the table: line {listed}")
    return sheet


def _read_cells(text: str, layout: Layout) -> tuple[list[Any], Array, dict[int, int]]:
    """The trimmed cells by column, each row's line, and the field count of the lines that are too short."""
    width = len(layout.names)
    keys = list(map(str, range(width)))
    uneven: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        uneven[row.number] = row.text
        return "skip"

    table = pa.csv.read_csv(
        io.BytesIO(text.encode()),
        # Only a single thread knows the numbers of the lines.
        pa.csv.ReadOptions(column_names=keys, use_threads=False, block_size=1 << 24),
        pa.csv.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pa.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
    )
    count = len(table) + len(uneven)
    if count < text.count("\n") and text.count('"') % 2:
        raise DataError("the file has a quote that is never closed, which would swallow the rows after it")
    lines = np.setdiff1d(np.arange(1, count + 1), list(uneven), assume_unique=True)
    named = max((k + 1 for k, name in enumerate(layout.names) if name), default=0)
    rows = {
        n: (split(row, layout.separator) or [[]])[0] for n, row in uneven.items() if n >= layout.first_line
    }
    for line, row in rows.items():
        if any(row[width:]):
            raise _ragged(line, len(row), layout)
    if rows:  # blank lines, footers, and rows with more or fewer trailing separators
        padded = zip(*((row + [""] * width)[:width] for row in rows.values()))
        table = pa.concat_tables([table, pa.table(list(map(list, padded)), keys)])
        lines = np.concatenate([lines, list(rows)])
        table, lines = table.take(np.argsort(lines)), np.sort(lines)
    start = int(np.searchsorted(lines, layout.first_line))
    # Arrow keeps the quotes of a field that has a space before them.
    cells = [pc.utf8_trim(column, ' \t\n"\xa0') for column in table.slice(start).columns]
    return cells, lines[start:], {line: len(row) for line, row in rows.items() if len(row) < named}


def _ragged(line: int, fields: int, layout: Layout) -> DataError:
    return DataError(
        f"line {line} has {fields} fields separated by {layout.separator!r}, "
        f"but the table has {len(layout.names)} columns"
    )


def _footer_length(cells: list[Any], rows: Array, lines: Array, given: int | None) -> int:
    """How many of the last rows are remarks: words in the first cell and nothing else."""
    if given is not None:
        return min(given, len(rows))
    for length, row in enumerate(rows[::-1]):
        first, *others = (column[row].as_py() for column in cells)
        if any(others) or is_value(first) or not others:
            if _SUMMARY.fullmatch(first or next(filter(None, others))):
                raise summary_row(lines[row], length + 1)
            return length
    return len(rows)


def summary_row(line: int, length: int) -> DataError:
    return DataError(
        f"line {line} looks like a row of totals; leave it out with --skip-footer {length}, "
        "or keep it with --skip-footer 0"
    )
