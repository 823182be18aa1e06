"""Which columns are data. One that holds text or labels the rows is neither used nor dropped unasked."""

from collections.abc import Collection, Sequence

from cvx_expconcave.arrays import Array
from cvx_expconcave.cli.names import find_all
from cvx_expconcave.cli.options import Selection
from cvx_expconcave.cli.tables.numbers import why_identifier
from cvx_expconcave.cli.tables.sheet import Sheet
from cvx_expconcave.errors import DataError


def select(sheet: Sheet, selection: Selection, roles: Sequence[tuple[str, str | None]]) -> list[str]:
    """The columns left for data, once `roles` (pairs of an option and its column) have taken theirs."""
    used = find_all(selection.use or (), sheet.columns)
    dropped = find_all(selection.drop or (), sheet.columns)
    taken: dict[str, str] = {}
    for flag, name in (*roles, *(("--use", name) for name in used), *(("--drop", name) for name in dropped)):
        if name is not None and taken.setdefault(name, flag) != flag:
            raise DataError(f"column {name!r} is claimed by both {taken[name]} and {flag}")
    return used or [name for name in sheet.columns if name not in taken]


def refuse_identifiers(
    sheet: Sheet, selection: Selection, names: Collection[str], matrix: Array, advice: str
) -> None:
    vouched = find_all([*(selection.use or ()), *(selection.keep or ())], sheet.columns)
    for name, values in zip(names, matrix.T):
        if name not in vouched and (reason := why_identifier(sheet, name, values)):
            raise DataError(f"column {name!r} {reason}; {advice}, or use it with --keep")
