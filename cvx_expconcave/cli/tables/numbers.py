"""Cells as numbers, whichever decimal mark and thousands separator the file uses."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvx_expconcave.arrays import Array
from cvx_expconcave.cli.tables.sheet import Sheet, is_missing, is_text, summary_row
from cvx_expconcave.errors import DataError

_OTHER = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f\u2009"
_EDGE = f"[-+−()$€£¥%{_SPACES}]*"
_ROW_NUMBERS_FROM = 8  # fewer rows may count up by chance
_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?id|id[\W_].*|index|idx|row([\W_]?(id|no|num|number))?|unnamed: \d+|#|n[or]\.?)"
    r"|.*[a-z]I[Dd]"
)

# These may name a quantity too, so they count only where no value repeats.
_SERIAL = re.compile(r"(?i:.*[\W_](no|nr|num|number|key|code)\.?|key|serial)|.*[a-z](No|Number|Key)")


def read_numbers(sheet: Sheet, names: Sequence[str], advice: str) -> Array:
    """The columns as a matrix, with NaN for missing values. `advice` says what to do with a text column."""
    mark = decimal_mark(sheet, names)
    matrix = np.empty((len(sheet.lines), len(names)), order="F")
    for k, name in enumerate(names):
        cells = sheet.columns[name]
        matrix[:, k] = values = parse(cells, mark)
        if np.isfinite(values).all():
            continue
        missing = is_missing(cells)
        if missing.all():
            raise DataError(f"column {name!r} has no values; fill it, or leave it out with --drop")
        if (bad := ~np.isfinite(values) & ~missing).any():
            row = int(np.argmax(bad))
            cell = str(cells[row].as_py())[:40]
            if np.isnan(values).all():
                raise DataError(f"column {name!r} holds text such as {cell!r}, not numbers; {advice}")
            raise DataError(
                f"{sheet.place(row, name)}: {cell!r} is not a finite number with the decimal mark {mark!r}"
            )
    if sheet.separator and sheet.reading.skip_footer is None and _ends_in_totals(matrix):
        raise summary_row(sheet.lines[-1], 1)
    return matrix


def decimal_mark(sheet: Sheet, names: Sequence[str]) -> str:
    """The mark that some cell proves. 1.234 and 1,234 prove nothing: either may group thousands."""
    if sheet.reading.decimal:
        return sheet.reading.decimal
    text = [name for name in names if is_text(sheet.columns[name])]
    for name in text:
        for mark in _OTHER:
            if _first(sheet.columns[name], _proof(mark)) >= 0:
                return mark
    # Commas separate where the point is decimal, and semicolons where the comma is. Tabs say nothing.
    usual = {",": ".", None: ".", ";": ","}.get(sheet.separator)
    doubtful = _OTHER[usual] if usual else ".,"
    for name in text:
        if (row := _first(sheet.columns[name], rf"^{_EDGE}\d+[{doubtful}]\d{{3}}{_EDGE}$")) >= 0:
            raise DataError(
                f"{sheet.place(row, name)}: {sheet.columns[name][row].as_py()!r} is ambiguous, "
                "since its mark may "
                "be decimal or group thousands; name the decimal mark with --decimal point or --decimal comma"
            )
    return usual or "."


def shared_mark(sheet: Sheet, names: Sequence[str]) -> str | None:
    """The mark, if every cell is like 1.234. Read either way, such cells have the same ratios."""
    columns = [sheet.columns[name] for name in names]
    for mark in _OTHER if all(map(is_text, columns)) else ():
        alike = (
            np.asarray(pc.match_substring_regex(c, rf"^\d+[{mark}]\d{{3}}$")) | is_missing(c) for c in columns
        )
        if all(cells.all() for cells in alike):
            return mark
    return None


def _proof(mark: str) -> str:
    m, other = f"[{mark}]", f"[{_OTHER[mark]}]"
    forms = (
        rf"\d*{m}(\d\d?|\d{{4,}}|\d+[eE][-+]?\d+)",
        rf"(0?|\d{{4,}}|\d+([{_OTHER[mark]}'’{_SPACES}]\d{{3}})+){m}\d+",
        rf"\d{{1,3}}({other}\d{{3}}){{2,}}",
    )
    return f"^{_EDGE}({'|'.join(forms)}){_EDGE}$"


def _first(cells: Any, pattern: str) -> int:
    return pc.index(pc.match_substring_regex(cells, pattern), True).as_py()


def parse(cells: Any, mark: str) -> Array:
    """A number for each cell, or NaN."""
    if not is_text(cells):
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
        return _floats(cells) if any(kind(cells.type) for kind in kinds) else np.full(len(cells), np.nan)
    if mark == "." or not pc.any(pc.match_substring(cells, ".")).as_py():
        try:
            return _floats(cells if mark == "." else pc.replace_substring(cells, ",", "."))
        except pa.ArrowInvalid:
            pass
    return _parse_formatted(cells, mark)


def _floats(cells: Any) -> Array:
    return np.asarray(pc.cast(cells, pa.float64(), safe=False))


def _parse_formatted(cells: Any, mark: str) -> Array:
    """Numbers as spreadsheets show them: 1,234.5, $12, 3%, (4), 4−, TRUE."""
    group = f"[{_OTHER[mark]}'’{_SPACES}]"
    percent = np.asarray(pc.ends_with(cells, "%").fill_null(False))
    rewrites = [("−", "-"), (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"), ("(?i)^true$", "1"), ("(?i)^false$", "0")]
    # Only one unit is taken off, so that a column which mixes two is refused.
    if (row := _first(cells, "[$€£¥%]")) >= 0:
        unit = next(symbol for symbol in "$€£¥%" if symbol in cells[row].as_py())
        rewrites.append((f"[{_SPACES}]*[{unit}]$", ""))
        rewrites += [(f"^([-+]?)[{unit}][{_SPACES}]*", r"\1")] * (unit != "%")
    for pattern, replacement in rewrites:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    number = rf"^[-+]?(([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    cells = pc.if_else(pc.match_substring_regex(cells, number), cells, None)
    values = _floats(pc.replace_substring(pc.replace_substring_regex(cells, group, ""), mark, "."))
    return np.where(percent | (values == 0), values / 100, np.nan) if percent.any() else values


def _ends_in_totals(matrix: Array) -> bool:
    last, sums = matrix[-1], np.nansum(matrix[:-1], axis=0)
    summed = np.isclose(last, sums, rtol=1e-4, atol=0) & (np.count_nonzero(matrix, axis=0) > 4)
    return 2 <= summed.sum() > len(last) / 2 and bool(last[summed].all())


def is_whole(values: Array) -> bool:
    return bool((values == np.round(values)).all())


def is_monotonic(values: Array) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


def why_identifier(sheet: Sheet, name: str, values: Array) -> str | None:
    """Why a column of numbers seems to label the rows rather than to measure them."""
    if name in sheet.unnamed:
        return "has no name"
    if not is_whole(values):
        return None
    if _IDENTIFIER.fullmatch(name) or (_SERIAL.fullmatch(name) and len(np.unique(values)) == len(values)):
        return "looks like an ID"
    if len(values) >= _ROW_NUMBERS_FROM and len(sheet.columns) > 2:
        counts = (np.diff(np.sort(values)) == 1).all()
        if name == next(iter(sheet.columns)) and (counts or is_monotonic(values)):
            return "looks like a row number or a date"
        if counts and values.min() % 1000 in (0, 1):
            return "looks like a row number"
    return None
