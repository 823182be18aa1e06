"""scikit-learn's tools recognise bad input by the words of the error, so errors carry its words too."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cvx_expconcave.errors import DataError

# Our own messages about NaN and infinity already have the words, and name the row.
ARRAY_RULES: dict[str, Any] = {"accept_sparse": True, "ensure_all_finite": False}


class DataTypeError(DataError, TypeError):
    """Bad input for which scikit-learn promises a `TypeError`."""


@contextmanager
def also_worded_by(check: Callable[[], object]) -> Iterator[None]:
    """Add to a `DataError` what scikit-learn's check says. Good input is thus validated only once."""
    try:
        yield
    except DataError as ours:
        try:
            check()
        except (TypeError, ValueError) as theirs:
            kind = DataTypeError if isinstance(theirs, TypeError) else DataError
            lines = str(theirs).splitlines()  # between the first and the last it may print the whole array
            raise kind(f"{ours}. {' '.join(dict.fromkeys(lines[:1] + lines[1:][-1:]))}") from None
        raise
