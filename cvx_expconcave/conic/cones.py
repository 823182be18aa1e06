"""A product of cones, in the order and layout that SCS uses, and the projection onto it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.conic import projections

_PROJECTIONS: dict[str, tuple[Callable[..., Array], Callable[..., Array]]] = {
    "second_order": (projections.second_order, projections.second_order_derivative),
    "semidefinite": (projections.semidefinite, projections.semidefinite_derivative),
    "exponential": (projections.exponential, projections.exponential_derivative),
    "power": (projections.power, projections.power_derivative),
}


class Run(NamedTuple):
    """Consecutive cones of one kind and size."""

    kind: str
    rows: slice
    size: int


@dataclass(frozen=True)
class Cones:
    zero: int = 0
    nonnegative: int = 0
    second_order: tuple[int, ...] = ()
    semidefinite: tuple[int, ...] = ()  # matrix orders
    exponential: int = 0
    power: tuple[float, ...] = ()  # exponents

    @property
    def linear(self) -> int:
        return self.zero + self.nonnegative

    @cached_property
    def runs(self) -> list[Run]:
        """The curved cones."""
        each = [("second_order", size) for size in self.second_order]
        each += [("semidefinite", order * (order + 1) // 2) for order in self.semidefinite]
        each += [("exponential", 3)] * self.exponential + [("power", 3)] * len(self.power)
        runs, start = [], self.linear
        for (kind, size), same in groupby(each):
            runs.append(Run(kind, slice(start, start := start + size * len(list(same))), size))
        return runs

    @cached_property
    def owner(self) -> Array:
        """For each row, the first row of its cone. Only rows with one owner must share a scale."""
        parts = [np.repeat(np.arange(rows.start, rows.stop, size), size) for _, rows, size in self.runs]
        return np.concatenate([np.arange(self.linear), *parts])

    def project(self, points: Array) -> Array:
        """The nearest point of the product, for each vector along the last axis."""
        result = np.maximum(points, 0.0)
        result[..., : self.zero] = 0.0
        for run in self.runs:
            part = points[..., run.rows]
            result[..., run.rows] = self._apply(run, part.reshape(-1, run.size)).reshape(part.shape)
        return result

    def interior(self) -> Array:
        """A point strictly inside every cone but the zero cone."""
        parts = [np.ones(self.linear), *(np.eye(1, size)[0] for size in self.second_order)]
        parts += [np.eye(order)[np.triu_indices(order)] for order in self.semidefinite]
        return np.concatenate([*parts, [-1, 1, 1] * self.exponential, [1, 1, 0] * len(self.power)])

    def jacobian(self, point: Array) -> Iterator[tuple[Array, Array, Array]]:
        """The projection's derivative, as (rows, columns, entries) for each run of cones."""
        linear = np.arange(self.linear)
        yield linear, linear, ((point[: self.linear] > 0) & (linear >= self.zero)).astype(float)
        for run in self.runs:
            part = point[run.rows].reshape(-1, run.size)
            entries = self._apply(run, part, derivative=True)
            rows = np.broadcast_to(
                np.arange(run.rows.start, run.rows.stop).reshape(-1, run.size, 1), entries.shape
            )
            yield rows.ravel(), rows.mT.ravel(), entries.ravel()

    def _apply(self, run: Run, points: Array, derivative: bool = False) -> Array:
        function = _PROJECTIONS[run.kind][derivative]
        points = np.ascontiguousarray(points)
        return (
            function(points, np.resize(self.power, len(points))) if run.kind == "power" else function(points)
        )
