"""Column names and row labels."""

import difflib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

from cvx_expconcave.errors import DataError


def unknown_name(kind: str, name: object, known: Iterable[Hashable]) -> DataError:
    """The error for a name that does not exist, with the nearest one that does."""
    by_text = {str(candidate).casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).casefold(), by_text, n=1, cutoff=0)
    hint = f"; the nearest is {by_text[nearest[0]]!r}" if nearest else ""
    return DataError(f"there is no {kind} {name!r}{hint}")


def quoted(label: Any) -> str:
    """A label as a message shows it."""
    return repr(str(label)) if isinstance(label, str) else str(label)


def label_index(row_labels: Sequence[Any]) -> Any:
    """Row labels as a pandas index."""
    import pandas as pd

    return row_labels if isinstance(row_labels, pd.Index) else pd.Index(row_labels)


@dataclass(frozen=True)
class Columns:
    """The names of the weights. Unnamed columns are called by their positions."""

    names: Sequence[Hashable]

    @classmethod
    def numbered(cls, count: int) -> "Columns":
        return cls(range(count))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def named(self) -> bool:
        return not isinstance(self.names, range)

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {name: position for position, name in enumerate(self.names)}

    def position(self, name: Hashable) -> int:
        """Find a column by its name or, where the names are all text, by its position."""
        if name in self._positions:
            return self._positions[name]
        if not self.named and isinstance(name, str):
            raise DataError(f"there is no column {name!r}: X has no column names; pass a data frame")
        if (
            isinstance(name, Integral)
            and 0 <= int(name) < len(self)
            and all(type(n) is str for n in self.names)
        ):
            return int(name)
        raise unknown_name("column", name, self.names)
