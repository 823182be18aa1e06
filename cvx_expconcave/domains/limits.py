"""The named pieces to which every built-in domain, and every affine constraint, reduces."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.conic.program import Labelled
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.domains.geometry import Geometry


@dataclass(frozen=True)
class Limit:
    """One or more constraints of a kind under one name.

    Bounds are w[subject] ≥ or ≤ value. Rows are subject @ w ≤ or = value. Balls have the radius as value.
    An L1 ball may have a centre as its subject.
    """

    name: str
    kind: Literal["lower", "upper", "at_most", "equal", "l1", "l2"]
    value: Array
    subject: Array
    labels: Sequence[Hashable] | None = None  # of the entries; None for a single constraint
    unit: Array | None = None  # a bound's coefficient as the user wrote it, which scales its price

    @property
    def is_ball(self) -> bool:
        return self.kind in ("l1", "l2")

    def label(self, entry: int) -> str:
        return self.name if self.labels is None else f"{self.name}[{self.labels[entry]}]"

    def select(self, entries: Sequence[int] | Array) -> "Limit":
        if self.labels is None:
            return self
        labels = [self.labels[entry] for entry in entries]
        unit = None if self.unit is None else self.unit[entries]
        return replace(
            self, value=self.value[entries], subject=self.subject[entries], labels=labels, unit=unit
        )

    def constraint(self, w: Any) -> Labelled:
        return Labelled(self._in_cvxpy(w), self.labels)

    def _in_cvxpy(self, w: Any) -> Any:
        import cvxpy as cp

        if self.is_ball:
            return cp.norm(w - self.subject if self.subject.size else w, int(self.kind[1])) <= self.value[0]
        if self.kind == "lower":
            return w[self.subject] >= self.value
        if self.kind == "upper":
            return w[self.subject] <= self.value
        return self.subject @ w == self.value if self.kind == "equal" else self.subject @ w <= self.value


def bounds(name: str, kind: Literal["lower", "upper"], values: Array, columns: Columns) -> list[Limit]:
    """The limit for those of a value for each column that are finite."""
    limit = Limit(name, kind, values, np.arange(len(values)), columns.names)
    finite = np.flatnonzero(np.isfinite(values))
    return [limit if len(finite) == len(values) else limit.select(finite)] if len(finite) else []


def row_limits(limits: Sequence[Limit]) -> list[Limit]:
    """The limits that make up the rows of the geometry, in its order."""
    return [limit for kind in ("equal", "at_most") for limit in limits if limit.kind == kind]


def assemble(limits: Sequence[Limit], width: int, size: int) -> Geometry:
    """The intersection of limits on the first `width` of `size` entries. L1 balls must share a centre."""
    lower, upper = np.full(size, -np.inf), np.full(size, np.inf)
    radius, origin = {"l1": np.inf, "l2": np.inf}, np.zeros(0)
    for limit in limits:
        if limit.kind == "lower":
            np.maximum.at(lower, limit.subject, limit.value)
        elif limit.kind == "upper":
            np.minimum.at(upper, limit.subject, limit.value)
        elif limit.kind in radius:
            radius[limit.kind] = min(radius[limit.kind], float(limit.value[0]))
            origin = np.pad(limit.subject, (0, size - width)) if limit.subject.size else origin
    rows = row_limits(limits)
    b = np.concatenate([np.zeros(0), *(limit.value for limit in rows)])
    A = np.zeros((len(b), size))
    start = 0
    for limit in rows:
        A[start : (start := start + len(limit.value)), : limit.subject.shape[1]] = limit.subject
    equalities = sum(len(limit.value) for limit in rows if limit.kind == "equal")
    return Geometry(lower, upper, A, b, equalities, radius["l1"], radius["l2"], width, origin)
