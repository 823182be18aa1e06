"""Where the table lies in a text file: its separator, its header and its first row."""

import csv
import io
import re
from dataclasses import dataclass
from itertools import islice
from statistics import median_low, mode
from typing import NamedTuple

from cvx_expconcave.errors import DataError

NO_LABEL = ("", "na", "n/a", "nan", "null", "#n/a", "<na>", "?")
MISSING = (*NO_LABEL, "none", "-", "–", ".")  # these may name a class, but not a number
_SEPARATORS = ",;\t|"
_SAMPLE_LINES = 100
_SAMPLE_CHARACTERS = 2_000_000
# A number or a date, however it is spelled.
_VALUE = re.compile(
    r"[-+−($€£¥., ]*\d[-+−\d.,'’ \xa0\u202f/:eETZ]*[)%$€£¥]?"
    r"|(\d+\W)?[A-Za-z]{3,9}\W+\d\d?\W+\d{4}|\d+\W[A-Za-z]{3,9}\W\d+"
)


class _Line(NamedTuple):
    number: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]  # one for each field of a row; empty where the header has none
    first_line: int
    skipped: list[int]  # the lines above the rows that are neither blank nor the header


def is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell))


def split(text: str, separator: str, limit: int | None = None) -> list[list[str]]:
    """The cells of the first rows, without surrounding space."""
    try:
        rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=separator != " ")
        return [[cell.strip().strip("\ufeff\u200b") for cell in row] for row in islice(rows, limit)]
    except csv.Error as error:
        raise DataError(f"the file is not a table, or has a quote that is never closed: {error}") from None


def find_layout(text: str, separator: str | None, header_line: int | None) -> Layout:
    """`header_line` counts from 1, and 0 says that there is no header."""
    sample = text[:_SAMPLE_CHARACTERS]
    separator = separator or max(_SEPARATORS, key=lambda candidate: _fitness(sample, candidate))
    rows = split(sample, separator, _SAMPLE_LINES + (header_line or 0))
    lines = [_Line(number, cells) for number, cells in enumerate(rows, 1) if any(cells)]
    if not lines:
        raise DataError("the file is empty")
    if header_line == 0:
        return Layout(separator, [f"column {k + 1}" for k in range(_width(lines))], 1, [])
    header = _find_header(lines) if header_line is None else _line_at(header_line, lines)
    below = [line for line in lines if line.number > header.number]
    if not below:
        raise DataError("the file has no rows below its header")
    # A line of units, or a second header, is passed over only once the user has said which is the header.
    first = next((line for line in below if _has_value(line)), below[0])
    if header_line is None and first != below[0]:
        raise DataError(
            f"lines {header.number} and {below[0].number} both look like column names or units; "
            f"say which is the header, with --header-line {header.number} or {below[0].number}"
        )
    body = below[below.index(first) :]
    width = _width(body)
    if len(header.cells) < width and any(any(line.cells[len(header.cells) :]) for line in body[:2]):
        raise DataError(
            f"the header on line {header.number} has {len(header.cells)} names, but the rows have {width} "
            "fields; name every column, or check --separator and --header-line"
        )
    names = header.cells + [""] * (width - len(header.cells))
    while len(names) > width and not names[-1]:
        names.pop()
    skipped = [line.number for line in lines if line.number < first.number and line != header]
    return Layout(separator, names, first.number, skipped)


def _width(lines: list[_Line]) -> int:
    return mode(len(line.cells) for line in lines)


def _has_value(line: _Line) -> bool:
    return any(map(is_value, line.cells))


def _fitness(sample: str, separator: str) -> int:
    """How much of the text becomes numbers. Counting fields would mistake decimal commas for separators."""
    try:
        rows = split(sample[: _SAMPLE_CHARACTERS // 20], separator, _SAMPLE_LINES)
    except DataError:
        return 0
    return sum(len(cell) for row in rows if len(row) > 1 for cell in row if is_value(cell))


def _line_at(number: int, lines: list[_Line]) -> _Line:
    for line in lines:
        if line.number == number:
            return line
    raise DataError(f"--header-line is {number}, but that line is blank or past the end of the file")


def _find_header(lines: list[_Line]) -> _Line:
    """The first line that is as full as the rows, less a title that happens to be."""

    def filled(line: _Line) -> int:
        return 1 + sum(map(bool, line.cells[1:]))  # a column of row labels often has no name

    usual = median_low(map(filled, [line for line in lines if _has_value(line)][-20:] or lines))
    start = next(k for k, line in enumerate(lines) if filled(line) >= usual)
    for line, after in zip(lines[start:], lines[start + 1 :]):
        set_apart = line.cells[0].startswith("#") or after.number > line.number + 1
        if set_apart and not _has_value(after):
            continue
        if _is_header(line, after):
            return line
        if start and _is_header(above := lines[start - 1], line) and 2 * filled(above) > usual:
            return above  # it lacks some names
        raise DataError(
            f"line {line.number} holds values where column names are expected; "
            "give the header's line with --header-line, or --header-line 0 if there is none"
        )
    return lines[-1]


def _is_header(line: _Line, after: _Line) -> bool:
    """Names may be numbers, as some tickers are, so long as one word stands above a value."""
    names = [cell for cell in line.cells if cell]
    if not _has_value(line) or names == list(map(str, range(len(names)))):
        return True
    pairs = zip(line.cells, after.cells)
    return any(
        is_value(below) and name and not is_value(name) and name.lower() not in MISSING
        for name, below in pairs
    )
