"""A product of cones, in the order and layout that SCS uses, and the projection onto it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array, compiled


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
            result[..., run.rows] = self._project_run(run, part.reshape(-1, run.size)).reshape(part.shape)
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
            step = 3e-6 * np.abs(part).max(axis=1, keepdims=True) + 1e-100
            moves = np.eye(run.size)[:, None, :] * step
            ahead, behind = self._project_run(
                run, np.stack([part + moves, part - moves]).reshape(-1, run.size)
            ).reshape(2, *moves.shape)
            entries = (ahead - behind) / (2 * step)
            # The exact 0s and 1s of a cone that is slack, or at its apex, keep a singular system singular.
            entries = np.where(np.abs(entries - entries.round()) < 1e-10, entries.round(), entries)
            rows = np.broadcast_to(np.arange(run.rows.start, run.rows.stop).reshape(part.shape), moves.shape)
            columns = rows - np.arange(run.size) + np.arange(run.size)[:, None, None]
            yield rows.ravel(), columns.ravel(), entries.ravel()

    def _project_run(self, run: Run, points: Array) -> Array:
        if run.kind == "second_order":
            return _second_order(points)
        if run.kind == "semidefinite":
            return _semidefinite(points)
        points = np.array(points)
        if run.kind == "exponential":
            _exponential(points)
        else:
            _power(points, np.resize(self.power, len(points)))
        return points


def _second_order(points: Array) -> Array:
    height, radius = points[:, 0], np.sqrt(np.einsum("ij,ij->i", points[:, 1:], points[:, 1:]))
    middle = np.maximum(height + radius, 0.0) / 2
    inside = radius <= height
    result = points * np.where(inside, 1.0, middle / np.where(radius > 0, radius, 1.0))[:, None]
    result[:, 0] = np.where(inside, height, middle)
    return result


def _semidefinite(points: Array) -> Array:
    order = int(np.sqrt(2 * points.shape[1]))
    rows, columns = np.triu_indices(order)
    scale = np.where(rows == columns, 1.0, np.sqrt(2))
    matrices = np.empty((len(points), order, order))
    matrices[:, rows, columns] = matrices[:, columns, rows] = np.nan_to_num(points) / scale
    values, vectors = np.linalg.eigh(matrices)
    nearest = ((vectors * np.maximum(values, 0)[:, None, :]) @ vectors.mT)[:, rows, columns] * scale
    return np.where(values[:, :1] >= 0, points, nearest)


@compiled(reorder_sums=False)
def _past_ray(ratio: float, r: float, s: float, t: float) -> bool:
    """Whether (r, s, t) projects onto a boundary ray (ρ, 1, e^ρ) with ρ below `ratio`."""
    decay = np.exp(-abs(ratio))
    up, down = (1.0, decay * decay) if ratio > 0 else (decay * decay, 1.0)
    return ((ratio - 1) * r + s) * up - (r - ratio * s) * down > (ratio * (ratio - 1) + 1) * t * decay


@compiled(reorder_sums=False)
def _exponential(points: Array) -> None:
    """Project in place onto the closure of {s·exp(r/s) ≤ t, s > 0}, by bisection over its boundary rays."""
    for point in points:
        r, s, t = point[0], point[1], point[2]
        if s > 0 and s * np.exp(r / s) <= t:
            continue
        if r > 0 and r * np.exp(s / r) <= -np.e * t:
            point[0] = point[1] = point[2] = 0.0
            continue
        if r <= 0 and s <= 0:
            point[1], point[2] = 0.0, max(t, 0.0)
            continue
        low = min(max(1 - s / r, -1e30), 1e30) if r > 0 else -1e30
        high = min(max(r / s, -1e30), 1e30) if s > 0 else 1e30
        for _ in range(250):
            ratio = (low + high) / 2
            if high - low <= 2e-16 * max(abs(ratio), 1.0):
                break
            low, high = (low, ratio) if _past_ray(ratio, r, s, t) else (ratio, high)
        shrink = np.exp(-max(ratio, 0.0))
        x, y, z = ratio * shrink, shrink, np.exp(min(ratio, 0.0))
        along = max(r * x + s * y + t * z, 0.0) / (x * x + y * y + z * z)
        point[0], point[1], point[2] = along * x, along * y, along * z


@compiled(reorder_sums=False)
def _lifted(x: float, push: float) -> float:
    """The positive root of u² − xu − push, without cancellation."""
    root = np.sqrt(x * x + 4 * push)
    return (x + root) / 2 if x >= 0 else 2 * push / (root - x)


@compiled(reorder_sums=False)
def _power(points: Array, exponents: Array) -> None:
    """Project in place onto {x^a · y^(1−a) ≥ |z|}, by bisection on the projection's |z|."""
    for k in range(len(points)):
        x, y, z, a = points[k, 0], points[k, 1], abs(points[k, 2]), exponents[k]
        if x >= 0 and y >= 0 and x**a * y ** (1 - a) >= z:
            continue
        low, high = 0.0, z
        for _ in range(70):
            height = (low + high) / 2
            push = height * (z - height)
            reach = _lifted(x, a * push) ** a * _lifted(y, (1 - a) * push) ** (1 - a)
            low, high = (height, high) if reach > height else (low, height)
        push = low * (z - low)
        points[k, 0], points[k, 1] = _lifted(x, a * push), _lifted(y, (1 - a) * push)
        points[k, 2] = np.sign(points[k, 2]) * low
