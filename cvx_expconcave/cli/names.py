"""Names and lists as users type them."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress

from cvx_expconcave.data.labels import unknown_name
from cvx_expconcave.errors import DataError


def folded(name: str) -> str:
    """A name without its letter case, and with any spacing, hyphen or underscore as one space."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()


def find(name: str, known: Collection[str], kind: str = "column") -> str:
    """The known name that is spelled so, or else the only one that differs in case or spacing alone."""
    if name in known:
        return name
    matches = [candidate for candidate in known if folded(candidate) == folded(name)]
    if len(matches) > 1:
        raise DataError(f"the {kind} {name!r} could be {matches[0]!r} or {matches[1]!r}; spell it exactly")
    if not matches:
        raise unknown_name(kind, name, known)
    return matches[0]


def find_all(lists: Iterable[str], known: Collection[str], kind: str = "column") -> list[str]:
    """The names in a repeated option. Commas separate names, unless they are part of one."""
    whole = set(map(folded, known))
    names = [name for text in lists for name in ([text] if folded(text) in whole else text.split(","))]
    return list(dict.fromkeys(find(name, known, kind) for name in names))


def number_list(text: str, expected: str) -> list[float]:
    """Numbers with commas between. 1,000 is refused, since it would be read as 1 and 0."""
    with suppress(ValueError):
        if not re.search(r",0\d", text):
            return list(map(float, text.split(",")))
    raise DataError(f"{expected}; not {text!r}")
