"""A sheet as features, targets and weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cvx_expconcave.cli.names import find, find_all
from cvx_expconcave.cli.options import LossName, Model, Selection
from cvx_expconcave.cli.tables.layout import NO_LABEL
from cvx_expconcave.cli.tables.numbers import parse
from cvx_expconcave.cli.tables.selection import read_columns, select
from cvx_expconcave.cli.tables.sheet import Sheet, is_missing, is_text
from cvx_expconcave.errors import DataError

CLASSIFIERS = (LossName.LOGISTIC, LossName.SQUARED_HINGE)
_ADVICE = "name the rows by it with --id, encode it with --one-hot"
_MOST_LEVELS = 1000  # a column with more is an identifier


@dataclass(frozen=True)
class Roles:
    features: list[str]
    one_hot: list[str]
    target: str | None
    weight: str | None
    offset: str | None
    label: str | None

    def beside(self, frame: Any) -> tuple[Any, Any]:
        """The sample weights and the offset, or None for either."""
        return frame[self.weight] if self.weight else None, frame[self.offset] if self.offset else None


@dataclass(frozen=True)
class Training:
    """pandas objects, or Dask's."""

    X: Any
    y: Any
    weight: Any
    offset: Any
    loss: LossName
    notes: list[str]


def assign_roles(sheet: Sheet, model: Model, selection: Selection) -> Roles:
    if len(sheet.columns) == 1 and sheet.separator:
        raise DataError(
            f"the file has the single column {next(iter(sheet.columns))[:60]!r}; "
            "name its separator with --separator"
        )
    if model.target is None and model.loss != LossName.PORTFOLIO:
        raise DataError(f"name the column to predict with --target; the last is {list(sheet.columns)[-1]!r}")
    if model.target is not None and model.loss == LossName.PORTFOLIO:
        raise DataError("the portfolio loss takes no --target")
    given = model.target, model.weight, model.offset, model.label
    target, weight, offset, label = (None if name is None else find(name, sheet.columns) for name in given)
    one_hot = find_all(model.one_hot or (), sheet.columns)
    roles = [
        ("--target", target),
        ("--weight", weight),
        ("--offset", offset),
        ("--id", label),
        *(("--one-hot", n) for n in one_hot),
    ]
    features = select(sheet, selection, roles)
    if not features and not one_hot:
        raise DataError("no column is left to use as a feature")
    return Roles(features, one_hot, target, weight, offset, label)


def read_training(sheet: Sheet, model: Model, selection: Selection) -> Training:
    roles = assign_roles(sheet, model, selection)
    labelled = roles.target is not None and _holds_labels(sheet.columns[roles.target])
    others = list(filter(None, [roles.weight, roles.offset, None if labelled else roles.target]))
    matrix = read_columns(sheet, selection, roles.features, _ADVICE, others)
    rows = pd.Index(sheet.columns[roles.label].to_pandas(), name=roles.label) if roles.label else sheet.index
    frame = pd.DataFrame(matrix, rows, roles.features + others, copy=False)
    for name in filter(None, [*roles.one_hot, roles.target if labelled else None]):
        frame[name] = _labels(sheet.columns[name])
    frame = _complete(frame, sheet, model.skip_incomplete)
    X = pd.concat([frame[roles.features], *(_indicators(frame[name]) for name in roles.one_hot)], axis=1)
    y = None if roles.target is None else frame[roles.target]
    y, loss = read_target(y, [] if y is None else y.unique().tolist(), model)
    return Training(X, y, *roles.beside(frame), loss, sheet.notes)


def _holds_labels(cells: Any) -> bool:
    """Whether a target holds words. A few among numbers are mistakes, to be reported by their line."""
    if not is_text(cells):
        return False
    values = cells.unique()[:_MOST_LEVELS]
    values = values.filter(~is_missing(values, NO_LABEL))
    numbers = np.isfinite(parse(values, ".")) | np.isfinite(parse(values, ","))
    return numbers.sum() < min(len(values), 2)


def _labels(cells: Any) -> Any:
    return cells.cast(pa.string()).to_pandas().mask(is_missing(cells, NO_LABEL)).to_numpy()


def _complete(frame: Any, sheet: Sheet, skip: bool) -> Any:
    missing = frame.isna().to_numpy()
    incomplete = missing.any(axis=1)
    if not incomplete.any():
        return frame
    place = sheet.place(row := int(np.argmax(incomplete)), frame.columns[np.argmax(missing[row])])
    if incomplete.all():
        raise DataError(f"every row has a missing value, the first in {place}")
    count = f"{incomplete.sum():,} of {len(frame):,}"
    if not skip:
        raise DataError(
            f"{place} has no value; fill it, or leave out such rows ({count}) with --skip-incomplete"
        )
    sheet.notes.append(f"left out the rows with a missing value: {count}, the first in {place}")
    return frame[~incomplete]


def _indicators(column: Any) -> Any:
    if (levels := column.nunique()) > _MOST_LEVELS:
        raise DataError(f"column {column.name!r} has {levels:,} values, and --one-hot takes {_MOST_LEVELS:,}")
    return pd.get_dummies(column, prefix=column.name, prefix_sep=":", dtype=float)


def read_target(y: Any, values: list[Any], model: Model) -> tuple[Any, LossName]:
    """The target as the loss takes it, and the loss. `values` are the target's distinct values."""
    words = any(isinstance(value, str) for value in values)
    binary = len(values) == 2 or words or model.positive is not None
    loss = model.loss or (LossName.LOGISTIC if binary else LossName.SQUARED)
    if loss not in CLASSIFIERS:
        if words:
            raise DataError(
                f"the {loss} loss needs numbers, but column {y.name!r} holds text such as {values[0]!r}"
            )
        if model.positive is not None:
            raise DataError(f"--positive needs a classifier's loss, not the {loss} loss")
        return y, loss
    by_text = {value if words else f"{value:.15g}": value for value in values}
    if model.positive is not None:
        if set(values) == {0, 1}:  # TRUE and FALSE are read as numbers
            by_text |= {"true": max(values), "false": min(values)}
        positive = y == by_text[find(model.positive, by_text, "class")]
        return positive.astype(float).mask(y.isna()), loss  # a row with no label is in neither class
    if len(values) != 2:
        raise DataError(
            f"the {loss} loss needs two classes, but column {y.name!r} has {len(values):,}: "
            f"{', '.join(map(repr, list(by_text)[:5]))}; --positive sets one against the rest"
        )
    return y, loss
