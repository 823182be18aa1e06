"""The domain that the flags and a TOML file declare. Nothing in either is evaluated."""

import math
import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_
from pathlib import Path
from typing import Any

from cvx_expconcave.cli.files import read_text
from cvx_expconcave.cli.names import find
from cvx_expconcave.cli.options import Limits
from cvx_expconcave.data.labels import Columns, unknown_name
from cvx_expconcave.domains import Box, Domain, L1Ball, L2Ball, NonNegative, Polyhedron, Simplex
from cvx_expconcave.domains.limits import Limit
from cvx_expconcave.errors import DataError

_BALLS = {"ball": L2Ball, "l1_ball": L1Ball}
_SWITCHES = {"nonnegative": NonNegative, "simplex": Simplex}
_SIDES = ("min", "max", "equals")


@dataclass(frozen=True, repr=False)
class _Row(Domain):
    """One side of a linear limit, which shadow prices and conflicts call by the user's name for it."""

    name: str
    coefficients: Mapping[str, float]
    side: str
    value: float

    def __repr__(self) -> str:
        return f"{self.name}.{self.side}"

    def limits(self, columns: Columns) -> list[Limit]:
        sign = -1 if self.side == "min" else 1
        row = [0.0] * len(columns)
        for column, coefficient in self.coefficients.items():
            row[columns.position(column)] = sign * coefficient
        system = [row], [sign * self.value]
        domain = Polyhedron(None, None, *system) if self.side == "equals" else Polyhedron(*system)
        return [replace(limit, name=repr(self), labels=None) for limit in domain.limits(columns)]


def build_domain(limits: Limits, columns: Collection[str]) -> Domain | None:
    """The intersection of every limit given, or None if there is none."""
    flags = {key: getattr(limits, key) for key in (*_BALLS, *_SWITCHES)}
    parts = _whole_vector({key: value for key, value in flags.items() if value is not None})
    lower = _flag_bounds("--lower", limits.lower or (), columns)
    upper = _flag_bounds("--upper", limits.upper or (), columns)
    parts += [Box(bound, None) for bound in lower] + [Box(None, bound) for bound in upper]
    if limits.file:
        parts += _read_file(limits.file, columns)
    return reduce(and_, parts) if parts else None


def _flag_bounds(flag: str, texts: Iterable[str], columns: Collection[str]) -> list[Any]:
    """A number for all columns, and a mapping for those named, as far as each is given."""
    bounds: dict[str | None, float] = {}
    for text in texts:
        name, named, value = text.rpartition("=")
        column = find(name, columns) if named else None
        if column in bounds:
            raise DataError(f"{flag} is given twice for {repr(column) if named else 'all columns'}")
        try:
            bounds[column] = float(value)
        except ValueError:
            raise DataError(f"{flag} takes a number or COLUMN=NUMBER, not {text!r}") from None
    common = [bounds.pop(None)] if None in bounds else []
    return [*common, bounds] if bounds else common


def _read_file(path: Path, columns: Collection[str]) -> list[Domain]:
    text = read_text(path)
    try:
        top = _table(
            tomllib.loads(text),
            "the file",
            (*_BALLS, *_SWITCHES, "lower", "upper", "bounds", "groups", "rows"),
        )
        parts = _whole_vector(top)
        if common := {key: _number(top[key], key) for key in ("lower", "upper") if key in top}:
            parts.append(Box(**common))
        parts += _bounds(top.get("bounds", {}), columns)
        for name, group in _table(top.get("groups", {}), "groups").items():
            parts += _rows(name, group, "columns", columns)
        for name, row in _table(top.get("rows", {}), "rows").items():
            parts += _rows(name, row, "coefficients", columns)
    except (tomllib.TOMLDecodeError, DataError) as error:
        raise DataError(f"{path}: {error}") from None
    if not parts:
        raise DataError(f"{path} declares no limit")
    return parts


def _whole_vector(values: Mapping[str, Any]) -> list[Domain]:
    parts: list[Domain] = [ball(_number(values[key], key)) for key, ball in _BALLS.items() if key in values]
    for key, domain in _SWITCHES.items():
        if not isinstance(wanted := values.get(key, False), bool):
            raise DataError(f"{key} must be true or false, not {wanted!r}")
        parts += [domain()] * wanted
    return parts


def _bounds(entries: Any, columns: Collection[str]) -> list[Domain]:
    lower, upper = {}, {}
    entries = _table(entries, "bounds")
    for column, (name, entry) in zip(_distinct(list(entries), columns, "bounds"), entries.items()):
        sides = _sides(_table(entry, f"bounds.{name}", _SIDES), f"bounds.{name}")
        lower[column], upper[column] = (sides.get(side, sides.get("equals")) for side in ("min", "max"))
    return [Box(lower, upper)] if entries else []


def _rows(name: str, entry: Any, key: str, columns: Collection[str]) -> list[Domain]:
    """A group lists its `columns`, and a row gives its `coefficients`."""
    terms = _table(entry, repr(name), (key, *_SIDES)).get(key)
    if not terms:
        raise DataError(f"{name!r} has no {key}")
    if key == "coefficients":
        values = [
            _number(value, f"{name}.{key}.{column}")
            for column, value in _table(terms, f"{name}.{key}").items()
        ]
    elif isinstance(terms, list) and all(isinstance(term, str) for term in terms):
        values = [1.0] * len(terms)
    else:
        raise DataError(f"{name}.{key} must be a list of names in quotes, not {terms!r}")
    coefficients = dict(zip(_distinct(list(terms), columns, repr(name)), values))
    return [_Row(name, coefficients, side, value) for side, value in _sides(entry, name).items()]


def _distinct(names: Sequence[str], columns: Collection[str], place: str) -> list[str]:
    found = [find(name, columns) for name in names]
    if len(set(found)) < len(found):
        raise DataError(f"{place} names the column {max(found, key=found.count)!r} twice")
    return found


def _sides(entry: Mapping[str, Any], place: str) -> dict[str, float]:
    sides = {side: _number(entry[side], f"{place}.{side}") for side in _SIDES if side in entry}
    if not sides or ("equals" in sides and len(sides) > 1):
        raise DataError(f"{place} needs min, max or both, or else equals")
    return sides


def _table(value: Any, place: str, keys: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        example = f", with keys among {', '.join(keys)}" if keys else " by name"
        raise DataError(f"{place} must be a table{example}, not {value!r}")
    for key in value:
        if keys and key not in keys:
            raise unknown_name(f"key in {place} called", key, keys)
    return value


def _number(value: Any, place: str) -> float:
    if type(value) not in (int, float) or math.isnan(number := float(str(value))):
        raise DataError(f"{place} must be a number, not {value!r}")
    return number
