"""Verdicts from enclosures, over any number of rows.

An enclosure is an array of three rows: the least that a quantity can be, its computed value, and the most.
A formula that is monotone in its arguments applies to all three at once.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.auditor.report import TIGHT, Check, Sides, Verdict

_ROUNDING = 1e-12  # relative, in the arithmetic on the enclosures themselves
_IMMATERIAL = 1e-4  # a doubt this small, beside the check's largest left side, decides nothing
_SIGNS = np.array([[-1.0], [0.0], [1.0]])  # an enclosure's lower end, estimate and upper end


def around(value: Array | float, error: Array | float = 0.0) -> Array:
    """The enclosure of value ± error."""
    enclosure = _SIGNS * error + value
    enclosure[1] = value  # an infinite error left NaN here
    return enclosure


class Place(NamedTuple):
    """One row's figures. Of two places of a kind, that of higher key is reported."""

    key: float
    position: int
    lhs: float
    rhs: float
    doubt: float


class Tally(NamedTuple):
    """The worst row of each kind, and a sample of both sides.

    A row is "violated" or "clear" beyond doubt, where sides that are exactly tight count as clear;
    "vanishing" if its sides cannot be told from 0 although its folds have full accuracy; and else "open".
    """

    worst: dict[str, Place]
    largest: float
    samples: list[Array]

    def merge(self, other: "Tally") -> "Tally":
        worst = self.worst | {
            kind: place
            for kind, place in other.worst.items()
            if kind not in self.worst or place.key > self.worst[kind].key
        }
        return Tally(worst, max(self.largest, other.largest), self.samples + other.samples)

    def outcome(self) -> tuple[Verdict, Place]:
        if "violated" in self.worst:
            return "violated", self.worst["violated"]
        if "open" in self.worst and not self.worst["open"].doubt <= _IMMATERIAL * self.largest:
            return "undecided", self.worst["open"]
        place = next(self.worst[kind] for kind in ("clear", "open", "vanishing") if kind in self.worst)
        return "holds", place._replace(rhs=max(place.lhs, place.rhs))

    def check(self, name: str, row_labels: Sequence[Any] | None = None, **details: Any) -> Check:
        """The check of a statement about each row, or without `row_labels` of a single one."""
        verdict, place = self.outcome()
        if row_labels is not None:
            table = np.hstack([np.array([[place.position], [place.lhs], [place.rhs]]), *self.samples])
            position, lhs, rhs = table[:, np.unique(table[0], return_index=True)[1]]
            details |= {"row": row_labels[place.position], "by_row": Sides(position.astype(int), lhs, rhs)}
        return Check(name, place.lhs, place.rhs, verdict, doubt=place.doubt, **details)


def vanishes(enclosure: Array) -> Array:
    return np.abs(enclosure[1]) <= 2 * (enclosure[2] - enclosure[0])


def tally(
    lhs: Array,
    rhs: Array,
    position: Array | None = None,
    precise: Array | bool = True,
    sample: Array | slice = slice(None),
    equal_within_doubt: Array | bool = False,
) -> Tally:
    """Judge lhs ≤ rhs at each position. `equal_within_doubt` is for sides that no more work could part."""
    lhs, rhs = np.broadcast_arrays(lhs.reshape(3, -1), rhs.reshape(3, -1))
    position = np.arange(lhs.shape[1]) if position is None else position

    def doubts(rows: Any) -> Array:
        left, right = lhs[:, rows], rhs[:, rows]
        rising, falling = left[2] - left[1] + right[1] - right[0], left[1] - left[0] + right[2] - right[1]
        return np.where(left[1] > right[1], falling, rising)

    with np.errstate(all="ignore"):
        ratio = np.where(lhs[0] > 0, lhs[0] / np.maximum(rhs[1], 0), -rhs[1])
        clear = lhs[2] <= rhs[0]
        kinds = {"clear": (clear, ratio)}
        if not clear.all():
            doubt = doubts(slice(None))
            violated = (lhs[0] > rhs[2] + _ROUNDING * np.abs(rhs[2])) & (lhs[0] < np.inf)  # or it overflowed
            unsure = ~clear & ~violated
            vanishing = unsure & precise & vanishes(lhs) & (doubt < np.inf)
            tight = (
                unsure
                & ~vanishing
                & ((doubt <= TIGHT * np.abs(lhs[1])) | (equal_within_doubt & (doubt < np.inf)))
            )
            kinds = {
                "violated": (violated, ratio),
                "open": (unsure & ~vanishing & ~tight, np.where(np.isnan(doubt), np.inf, doubt)),
                "clear": (clear | tight, ratio),
                "vanishing": (vanishing, lhs[1]),
            }
        worst = {}
        for kind, (members, keys) in kinds.items():
            if len(rows := np.flatnonzero(members)):
                k = rows[np.argmax(keys[rows])]
                figures = float(lhs[1, k]), float(rhs[1, k]), float(doubts(k))
                worst[kind] = Place(float(keys[k]), int(position[k]), *figures)
    sides = np.array([position[sample], lhs[1, sample], rhs[1, sample]])
    return Tally(worst, float(lhs[0].max(initial=0.0)), [sides])
