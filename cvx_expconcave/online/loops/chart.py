"""Coordinates on a face of a polytope, and the inverse of a Hessian in them."""

from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.domains.active_set import eliminate
from cvx_expconcave.domains.geometry import Face, Geometry
from cvx_expconcave.online.loops.dense import add_outer, dot, inner_kernel, multiply, outer_kernel

_LEAST_PIVOT = 1e-7  # relative to the diagonal; below it an explicit inverse is too coarse

# The entries of `Chart.counts`. DROPPED counts active rows that depend on the others, WHOLE says that
# all entries are loose and in order, and CHURN is a fading count of charts that ended early.
LIFE, LOOSE, RANK, DROPPED, WHOLE, CHURN = range(6)


class Chart(NamedTuple):
    """Loose entries move freely, and a basic entry for each active row follows them."""

    inverse: Array  # of H + shift·I, in the loose entries
    table: Array  # for each basic entry: how it follows the loose ones, then its part in each row's price
    order: Array  # the loose entries; the basic ones
    counts: Array
    shift: Array  # one number: a guess at the L2 ball's multiplier


def new_chart(geometry: Geometry) -> Chart:
    size, rows = len(geometry.lower), len(geometry.b) + 1
    table, order = np.zeros((min(rows, size), size + rows)), np.zeros((2, size), np.int64)
    return Chart(np.zeros((size, size)), table, order, np.zeros(6, np.int64), np.zeros(1))


@inner_kernel
def restrict(chart: Chart, gradient: Array, reduced: Array) -> None:
    """A gradient in the loose entries."""
    loose = chart.counts[LOOSE]
    if chart.counts[WHOLE]:
        for j in range(loose):
            reduced[j] = gradient[j]
        return
    for a in range(loose):
        reduced[a] = gradient[chart.order[0, a]]
    for r in range(chart.counts[RANK]):
        entry = gradient[chart.order[1, r]]
        for a in range(loose):
            reduced[a] -= chart.table[r, a] * entry


@inner_kernel
def extend(chart: Chart, reduced: Array, factor: float, move: Array) -> None:
    """A move of the loose entries, times a factor, in all entries."""
    loose = chart.counts[LOOSE]
    if chart.counts[WHOLE]:
        for j in range(loose):
            move[j] = factor * reduced[j]
        return
    for j in range(len(move)):
        move[j] = 0.0
    for a in range(loose):
        move[chart.order[0, a]] = factor * reduced[a]
    for r in range(chart.counts[RANK]):
        move[chart.order[1, r]] = -factor * dot(chart.table[r], reduced, loose)


@inner_kernel
def _hessian_column(H: Array, chart: Chart, a: int, spare: Array, column: Array) -> None:
    entry = chart.order[0, a]
    for j in range(len(H)):
        spare[j] = H[entry, j]
    spare[entry] += chart.shift[0]
    for r in range(chart.counts[RANK]):
        basic, factor = chart.order[1, r], chart.table[r, a]
        for j in range(len(H)):
            spare[j] -= factor * H[basic, j]
        spare[basic] -= factor * chart.shift[0]
    restrict(chart, spare, column)


@outer_kernel
def draw(H: Array, shift: float, geometry: Geometry, face: Face, chart: Chart) -> bool:
    """Chart a face from scratch. Returns whether the Hessian is far enough from singular there."""
    w, size, rows = face.point, len(H), len(geometry.b)
    table, scale, count = np.zeros((face.active.sum(), size + rows + 1)), np.zeros(size), 0
    for r in range(rows + 1):
        if face.active[r]:
            for j in range(size):
                table[count, j] = 0.0 if face.fixed[j] else geometry.A[r, j] if r < rows else face.sign[j]
            table[count, size + r] = 1.0
            count += 1
    reach = np.sqrt(dot(w, w, size)) + 1e-300
    # Prefer basic entries far from their limits, since one that meets a limit ends the chart.
    for j in range(size):
        room = min(
            w[j] - geometry.lower[j], geometry.upper[j] - w[j], abs(w[j]) if face.active[rows] else reach
        )
        scale[j] = (
            0.0 if face.fixed[j] else (0.01 + min(max(room, 0.0) / reach, 1.0)) / np.sqrt(H[j, j] + shift)
        )
    pivots = eliminate(table, scale)
    loose, rank = 0, 0
    for k in range(count):
        if pivots[k] >= 0:
            scale[pivots[k]] = 0.0
    for j in range(size):
        if scale[j] > 0:
            chart.order[0, loose] = j
            loose += 1
    for k in range(count):
        if pivots[k] >= 0:
            chart.order[1, rank] = pivots[k]
            for a in range(table.shape[1]):
                chart.table[rank, a] = table[k, chart.order[0, a] if a < loose else a]
            rank += 1
    chart.counts[LOOSE], chart.counts[RANK], chart.counts[DROPPED] = loose, rank, count - rank
    chart.counts[WHOLE], chart.shift[0] = loose == size, shift

    inverse, column = chart.inverse, np.empty(size)
    for a in range(loose):
        _hessian_column(H, chart, a, scale, column)
        for c in range(loose):
            inverse[a, c] = -column[c]
    for a in range(loose):  # sweeping each entry of −H in turn leaves the inverse of H
        pivot, entry = inverse[a, a], chart.order[0, a]
        if not -pivot > _LEAST_PIVOT * (H[entry, entry] + shift):
            return False
        for c in range(loose):
            column[c] = inverse[a, c]
        add_outer(inverse, column, -1 / pivot, loose)
        for c in range(loose):
            inverse[a, c] = inverse[c, a] = column[c] / pivot
        inverse[a, a] = -1 / pivot
    return True


@inner_kernel
def fix(chart: Chart, entry: int, column: Array) -> bool:
    """Take a loose entry out of the chart; the last one takes its place. Returns whether it was loose."""
    last, inverse = chart.counts[LOOSE] - 1, chart.inverse
    for a in range(last + 1):
        if chart.order[0, a] == entry:
            for c in range(last + 1):
                column[c] = inverse[a, c]
            add_outer(inverse, column, -1 / column[a], last + 1)
            inverse[last, a] = inverse[last, last]
            for c in range(last):
                inverse[a, c] = inverse[c, a] = inverse[last, c]
            for r in range(chart.counts[RANK]):
                chart.table[r, a] = chart.table[r, last]
            chart.order[0, a], chart.counts[LOOSE], chart.counts[WHOLE] = chart.order[0, last], last, False
            return True
    return False


@inner_kernel
def free(
    H: Array, geometry: Geometry, face: Face, chart: Chart, entry: int, column: Array, image: Array
) -> bool:
    """Make a fixed entry loose. Returns whether the inverse could follow."""
    size, rows, last, inverse = len(H), len(geometry.b), chart.counts[LOOSE], chart.inverse
    chart.order[0, last] = entry
    for k in range(chart.counts[RANK]):
        total = chart.table[k, size + rows] * face.sign[entry]
        for r in range(rows):
            total += chart.table[k, size + r] * geometry.A[r, entry]
        chart.table[k, last] = total
    chart.counts[LOOSE] = last + 1
    _hessian_column(H, chart, last, image, column)
    multiply(inverse, column, image, last)
    pivot = column[last] - dot(column, image, last)
    if chart.counts[DROPPED] or not pivot > _LEAST_PIVOT * max(column[last], H[entry, entry]):
        return False
    add_outer(inverse, image, 1 / pivot, last)
    for c in range(last):
        inverse[last, c] = inverse[c, last] = -image[c] / pivot
    inverse[last, last] = 1 / pivot
    return True
