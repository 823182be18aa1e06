"""The compiled quadratic routine: minimise ½(x−c)ᵀH(x−c) + gᵀ(x−c) over bounds, rows and norm balls.

It is a primal active-set method, so bounds are met exactly and a warm start costs one factorisation.
The L1 ball is one more row, whose entries are the signs of the current orthant. The L2 ball is a shift of
the diagonal, found by Newton's method. The kernels share one file because numba's cache checks only the
caller's file for changes.
"""

import numpy as np

from cvx_expconcave.arrays import EPS, Array
from cvx_expconcave.domains.geometry import Face, Geometry
from cvx_expconcave.kernels import compiled, portable

PORTABLE_SIZE = 64  # up to this many entries, sums keep their order
_PIVOT_FLOOR = 1e-13  # a smaller Cholesky pivot, relative to the diagonal, is rounding
_CANCELLED = 1e-13  # a smaller sum, relative to its terms, is zero
_IDLE_CHANGES = 20
_SHIFTS_TRIED = 80


@compiled(forceinline=True)
def _long_dot(left: Array, right: Array, count: int) -> float:
    total = 0.0
    for j in range(count):
        total += left[j] * right[j]
    return total


@portable(forceinline=True)
def _dot(left: Array, right: Array, count: int) -> float:
    if count > PORTABLE_SIZE:
        return _long_dot(left, right, count)
    total = np.float64(0.0)
    for j in range(count):
        total += left[j] * right[j]
    return total


@portable(forceinline=True)
def _copy(source: Array, target: Array) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@portable()
def _copy_face(source: Face, target: Face) -> None:
    _copy(source.point, target.point)
    _copy(source.fixed, target.fixed)
    _copy(source.sign, target.sign)
    _copy(source.active, target.active)


@portable(forceinline=True)
def _entry(optional: Array, j: int) -> float:
    return optional[j] if len(optional) else 0.0


@portable(forceinline=True)
def _row(geometry: Geometry, face: Face, r: int) -> tuple[Array, float]:
    if r < len(geometry.b):
        return geometry.A[r], geometry.b[r]
    return face.sign, geometry.l1_radius + _dot(face.sign, geometry.origin, len(geometry.origin))


@portable(forceinline=True)
def _slack(row: Array, limit: float, x: Array) -> tuple[float, float]:
    """limit − row·x, and the rounding in it."""
    slack, size = limit, abs(limit)
    for j in range(len(x)):
        slack -= row[j] * x[j]
        size += abs(row[j] * x[j])
    return slack, 16 * EPS * size


@portable(forceinline=True)
def _in_orthant(geometry: Geometry, face: Face) -> bool:
    return face.active[-1] or len(geometry.kinks) > 0


@portable(forceinline=True)
def _limits(geometry: Geometry, face: Face, j: int, in_orthant: bool) -> tuple[float, float]:
    lower, upper = geometry.lower[j], geometry.upper[j]
    if in_orthant and face.sign[j] > 0:
        return max(lower, _entry(geometry.origin, j)), upper
    if in_orthant and face.sign[j] < 0:
        return lower, min(upper, _entry(geometry.origin, j))
    return lower, upper


@portable()
def eliminate(table: Array, scale: Array) -> Array:
    """Gauss–Jordan elimination on the first `len(scale)` columns. Returns each row's pivot, or −1.

    Pivots are the largest entries in the given scale, and rank is judged by cancellation, so neither
    depends on the units of the columns.
    """
    rows, columns = table.shape
    size = np.zeros((rows, columns))
    pivots = np.full(rows, -1)
    for r in range(rows):
        largest = 0.0
        for j in range(len(scale)):
            if abs(table[r, j]) * scale[j] > largest:
                largest, pivots[r] = abs(table[r, j]) * scale[j], j
        if pivots[r] < 0:
            continue
        pivot = table[r, pivots[r]]
        for j in range(columns):
            table[r, j] /= pivot
            size[r, j] = size[r, j] / abs(pivot) + abs(table[r, j])
        for other in range(rows):
            factor = table[other, pivots[r]]
            if other != r and factor != 0:
                for j in range(columns):
                    size[other, j] = max(size[other, j], abs(table[other, j]), abs(factor * table[r, j]))
                    table[other, j] -= factor * table[r, j]
                    if j < len(scale) and abs(table[other, j]) <= _CANCELLED * size[other, j]:
                        table[other, j] = 0.0
    return pivots


@portable()
def _factor(matrix: Array, sizes: Array) -> None:
    """Cholesky of the upper triangle into the lower, with reciprocal pivots, damped if it is singular."""
    count = len(matrix)
    diagonal = np.empty(count)
    for i in range(count):
        diagonal[i] = matrix[i, i]
    damping, i = 0.0, 0
    while i < count:
        row = matrix[i]
        for j in range(i):
            row[j] = (matrix[j, i] - _dot(row, matrix[j], j)) * matrix[j, j]
        pivot = diagonal[i] + damping * sizes[i] - _dot(row, row, i)
        if pivot > max(_PIVOT_FLOOR, damping / 2) * sizes[i] or not damping < 1:
            row[i] = 1 / np.sqrt(pivot)
            i += 1
        else:
            damping, i = max(16 * damping, 2 * _PIVOT_FLOOR), 0


@portable()
def _descend(factor: Array, table: Array, basic: Array, loose: Array, slope: Array, step: Array) -> None:
    """The Newton step on the face for a gradient. Basic entries follow the loose ones through `table`."""
    count = len(loose)
    reduced = np.empty(count)
    for a in range(count):
        total = -slope[loose[a]]
        for r in range(len(basic)):
            total += table[r, a] * slope[basic[r]]
        reduced[a] = (total - _dot(factor[a], reduced, a)) * factor[a, a]
    for j in range(len(step)):
        step[j] = 0.0
    for a in range(count - 1, -1, -1):
        move = reduced[a] * factor[a, a]
        step[loose[a]] = reduced[a] = move
        for c in range(a):
            reduced[c] -= factor[a, c] * move
    for r in range(len(basic)):
        step[basic[r]] = -_dot(table[r], reduced, count)


@portable()
def _gradient(H: Array, g: Array, offset: Array, x: Array, shift: Array, slope: Array, noise: Array) -> None:
    for i in range(len(g)):
        slope[i], noise[i] = g[i] + shift[i] * x[i], 8 * EPS * (abs(g[i]) + abs(shift[i] * x[i]))
    for j in range(len(g)):  # H is symmetric, and this order vectorises as it stands
        row, move = H[j], offset[j]
        for i in range(len(g) if move else 0):
            term = row[i] * move
            slope[i] += term
            noise[i] += 8 * EPS * abs(term)


@portable()
def _solve_face(H: Array, g: Array, center: Array, geometry: Geometry, face: Face, work: Array) -> None:
    """Put the point on its active rows, and find the step to the minimiser on the face.

    `work` has the diagonal shift. It receives the step, the Lagrangian's gradient after the step, that
    gradient's rounding, and the derivative of the minimiser in the ball's multiplier.
    """
    x, size = face.point, len(g)
    shift, step, slope, noise, tangent, spare = work[0], work[1], work[2], work[3], work[4], work[5]
    rows, count = np.empty(len(face.active), np.int64), 0
    for r in range(len(face.active)):
        face.multipliers[r] = 0.0
        if face.active[r]:
            rows[count] = r
            count += 1
    table = np.zeros((count, size + 1 + count))
    for k in range(count):
        row, limit = _row(geometry, face, rows[k])
        for j in range(size):
            table[k, j] = 0.0 if face.fixed[j] else row[j]
        table[k, size], table[k, size + 1 + k] = limit - _dot(row, x, size), 1.0
    for j in range(size):
        spare[j] = 1 / np.sqrt(H[j, j] + shift[j])
    pivots = eliminate(table, spare)

    basic, rank = np.empty(count, np.int64), 0
    for k in range(count):
        if pivots[k] >= 0:
            x[pivots[k]] += table[k, size]
            spare[pivots[k]] = -1.0
            basic[rank] = pivots[k]
            _copy(table[k], table[rank])
            rank += 1
        elif rows[k] >= geometry.equalities:
            face.active[rows[k]] = False
    loose, free = np.empty(size, np.int64), 0
    for j in range(size):
        if not face.fixed[j] and spare[j] >= 0:
            loose[free] = j
            for r in range(rank):
                table[r, free] = table[r, j]
            free += 1
    basic, loose = basic[:rank], loose[:free]

    factor, sizes = np.empty((free, free)), np.empty(free)
    for a in range(free):
        for c in range(a, free):
            factor[a, c] = H[loose[a], loose[c]]
        factor[a, a] += shift[loose[a]]
        sizes[a] = factor[a, a]
    for r in range(rank):
        for a in range(free):  # half of the basic block goes to each side of the symmetric update
            spare[a] = H[basic[r], loose[a]] - shift[basic[r]] * table[r, a] / 2
            for other in range(rank):
                spare[a] -= H[basic[r], basic[other]] * table[other, a] / 2
        for a in range(free):
            for c in range(a, free):
                factor[a, c] -= table[r, a] * spare[c] + spare[a] * table[r, c]
    _factor(factor, sizes)

    for j in range(size):
        spare[j] = x[j] - center[j]
    _gradient(H, g, spare, x, shift, slope, noise)
    for j in range(len(geometry.kinks)):
        slope[j] += geometry.kinks[j] * face.sign[j]
    _descend(factor, table, basic, loose, slope, step)
    for j in range(size):
        spare[j] += step[j]
        tangent[j] = x[j] + step[j]
    _gradient(H, g, spare, tangent, shift, slope, noise)
    for j in range(len(geometry.kinks)):  # those of held entries are left to `_release`, which knows the side
        slope[j] += 0.0 if face.fixed[j] else geometry.kinks[j] * face.sign[j]
        noise[j] += 8 * EPS * geometry.kinks[j]
    if geometry.l2_radius < np.inf:
        for j in range(size):
            spare[j] = tangent[j] if j < geometry.width else 0.0
        _descend(factor, table, basic, loose, spare, tangent)

    doubt = np.zeros(count)
    for k in range(count):
        for r in range(rank):
            face.multipliers[rows[k]] -= table[r, size + 1 + k] * slope[basic[r]]
            doubt[k] += abs(table[r, size + 1 + k]) * noise[basic[r]]
    for k in range(count):
        row, multiplier = _row(geometry, face, rows[k])[0], face.multipliers[rows[k]]
        for j in range(size):
            noise[j] += abs(row[j]) * (doubt[k] + 8 * EPS * abs(multiplier))
            if rows[k] < len(geometry.b):
                slope[j] += multiplier * row[j]
        if rows[k] >= geometry.equalities and -doubt[k] <= multiplier < 0:
            face.multipliers[rows[k]] = 0.0


@portable()
def _squared_length(H: Array, row: Array, shift: Array) -> float:
    """Of a row, in the units that the curvature sets."""
    total = np.float64(0.0)
    for j in range(len(row)):
        total += row[j] * row[j] / (H[j, j] + shift[j])
    return total


@portable()
def _release(H: Array, geometry: Geometry, face: Face, work: Array, barred: Array, every: bool) -> int:
    """Free the constraint that holds the objective up most, or all such. Returns its index, or −1."""
    x, size = face.point, len(face.point)
    shift, slope, noise = work[0], work[2], work[3]
    best, best_gain, best_side = -1, 0.0, 0.0
    for k in range(size + len(face.active)):
        gain, side = 0.0, 0.0
        if k < size and face.fixed[k]:
            price = max(face.multipliers[-2], 0.0) if k < geometry.width else 0.0
            price, offset = price + _entry(geometry.kinks, k), x[k] - _entry(geometry.origin, k)
            up = -slope[k] - (price if offset >= 0 else -price) if x[k] < geometry.upper[k] else 0.0
            down = slope[k] - (price if offset <= 0 else -price) if x[k] > geometry.lower[k] else 0.0
            gain = (max(up, down) - noise[k]) / np.sqrt(H[k, k] + shift[k])
            side = np.sign(offset) if offset != 0 else (1.0 if up > down else -1.0)
        elif k >= size + geometry.equalities and face.multipliers[k - size] < 0:
            row = _row(geometry, face, k - size)[0]
            gain = -face.multipliers[k - size] * np.sqrt(_squared_length(H, row, shift))
        if gain > best_gain and not barred[k]:
            best, best_gain, best_side = k, 0.0 if every else gain, side
            if every:
                _hold(geometry, face, k, False, side)
    if best >= 0:
        _hold(geometry, face, best, False, best_side)
    return best


@portable()
def _hold(geometry: Geometry, face: Face, k: int, held: bool, side: float) -> None:
    if k >= len(face.point):
        face.active[k - len(face.point)] = held
    else:
        face.fixed[k] = held
        if not held and k < geometry.width:
            face.sign[k] = side


@portable()
def _peg(H: Array, geometry: Geometry, face: Face, shift: Array) -> int:
    """Hold the violated constraints. Returns how many there are, or −1 if the working set is at odds."""
    x, in_orthant = face.point, _in_orthant(geometry, face)
    below, above, rows_active, count = 0.0, 0.0, False, 0
    for j in range(len(x)):
        clipped = min(max(x[j], geometry.lower[j]), geometry.upper[j]) - _entry(geometry.origin, j)
        if not in_orthant and j < geometry.width and clipped != 0:
            face.sign[j] = np.sign(clipped)
        lower, upper = _limits(geometry, face, j, in_orthant)
        below, above = below + max(lower - x[j], 0.0), above + max(x[j] - upper, 0.0)
    room, depths, rough = len(x), np.zeros(len(face.active)), False
    for j in range(len(x)):
        room -= 1 if face.fixed[j] else 0
    for r in range(len(face.active)):
        rows_active |= face.active[r]
        row, limit = _row(geometry, face, r)
        slack, rounding = _slack(row, limit, x)
        if face.active[r] and not abs(slack) <= 1e3 * rounding:
            return -1
        rough |= face.active[r] and abs(slack) > 2 * rounding  # a long step's rounding: solve once more
        if not face.active[r] and slack < -rounding:
            depths[r] = -slack / np.sqrt(_squared_length(H, row, shift))
            count += 1
        room -= 1 if face.active[r] else 0
    if count > 0:
        for r in range(geometry.equalities, len(geometry.b)):
            if face.active[r] and face.multipliers[r] < 0:
                face.active[r] = False
                room += 1
    for _ in range(min(count, max(room // 2, 1))):  # the deepest first: all of them may leave no point
        deepest = 0
        for r in range(len(depths)):
            deepest = r if depths[r] > depths[deepest] else deepest
        face.active[deepest], depths[deepest] = True, -1.0
    for j in range(len(x)):
        # Under a budget row, pegging both sides at once would leave nothing free to meet it.
        lower, upper = _limits(geometry, face, j, in_orthant)
        if (x[j] < lower and (below >= above or not rows_active)) or (
            x[j] > upper and (above > below or not rows_active)
        ):
            x[j], face.fixed[j] = min(max(x[j], lower), upper), True
            count += 1
    return max(count, 1) if rough else count


@portable()
def _leap(H: Array, g: Array, center: Array, geometry: Geometry, face: Face, work: Array) -> bool:
    """Change many constraints at a time while that helps. Returns whether it reached the minimiser."""
    x, size = face.point, len(g)
    best = Face(x.copy(), face.fixed.copy(), face.sign.copy(), face.active.copy(), face.multipliers)
    barred = np.zeros(size + len(face.active), np.bool_)
    lowest = np.inf
    for _ in range(60):
        _solve_face(H, g, center, geometry, face, work)
        for j in range(size):
            x[j] += work[1, j]
        violated = _peg(H, geometry, face, work[0])
        if violated < 0:
            break
        if violated == 0:
            kept = Face(x, face.fixed.copy(), face.sign.copy(), face.active.copy(), face.multipliers)
            if _release(H, geometry, face, work, barred, True) < 0:
                return True
            value, offset = 0.0, x - center
            for i in range(size):
                value += offset[i] * (g[i] + _dot(H[i], offset, size) / 2) + work[0, i] * x[i] * x[i] / 2
            for i in range(len(geometry.kinks)):
                value += geometry.kinks[i] * abs(x[i] - _entry(geometry.origin, i))
            if not value < lowest:
                break
            lowest = value
            _copy_face(kept, best)
    _copy_face(best, face)
    return False


@portable()
def _walk(H: Array, g: Array, center: Array, geometry: Geometry, face: Face, work: Array) -> bool:
    """Change one constraint at a time, never leaving the polytope. Returns whether it finished."""
    x, size, step = face.point, len(g), work[1]
    in_orthant = geometry.l1_radius < np.inf or len(geometry.kinks) > 0
    barred = np.zeros(size + len(face.active), np.bool_)
    released, idle, refined = -1, 0, False
    for _ in range(100 + 10 * len(barred)):
        _solve_face(H, g, center, geometry, face, work)
        length, blocker = 1.0, -1
        for j in range(size):
            if step[j] != 0:
                lower, upper = _limits(geometry, face, j, in_orthant)
                reach = max(((upper if step[j] > 0 else lower) - x[j]) / step[j], 0.0)
                if reach < length:
                    length, blocker = reach, j
        for r in range(len(face.active)):
            row, limit = _row(geometry, face, r)
            fall, rounding = _slack(row, 0.0, step)
            if not face.active[r] and fall < -64 * rounding:
                reach = max(limit - _dot(row, x, size), 0.0) / -fall
                if reach < length:
                    length, blocker = reach, size + r
        moved, longest, rounding, extent = False, 0.0, 0.0, 0.0
        for j in range(size):
            lower, upper = _limits(geometry, face, j, in_orthant)
            moved |= abs(length * step[j]) > 4 * EPS * abs(x[j])
            longest = max(longest, abs(length * step[j]) * np.sqrt(H[j, j]))
            rounding += 8 * EPS * abs(x[j]) * np.sqrt(H[j, j])
            x[j] = min(max(x[j] + length * step[j], lower), upper)
            if j == blocker:
                x[j] = upper if step[j] > 0 else lower
            extent = max(extent, abs(x[j]) * np.sqrt(H[j, j]))
        idle = idle + 1 if longest <= 16 * rounding else 0
        if idle > _IDLE_CHANGES:  # the multipliers are as small as the rounding in the point itself
            for j in range(size):
                work[3, j] += rounding * np.sqrt(H[j, j])
        if blocker >= 0:
            _hold(geometry, face, blocker, True, 0.0)
        if blocker >= 0 and blocker == released and not moved:
            barred[blocker] = True  # its multiplier was rounding: do not try it again
        elif moved and released >= 0:
            for k in range(len(barred)):
                barred[k] = False
        released = -1
        if blocker < 0:
            released = _release(H, geometry, face, work, barred, False)
            if released < 0 and (refined or longest <= 16 * extent):
                return True
            refined = released < 0  # a step that dwarfs the point leaves its own rounding in the rows
    return False


@portable()
def minimize(H: Array, g: Array, center: Array, geometry: Geometry, face: Face) -> bool:
    """Move `face` to the minimiser. H needs a positive diagonal. Returns whether it finished."""
    x, radius, width = face.point, geometry.l2_radius, geometry.width
    work = np.zeros((6, len(g)))
    tangent = work[4]
    shift, low, high, miss = face.multipliers[-1], -1.0, np.inf, np.inf
    least, most = np.inf, 0.0
    for j in range(width):
        least, most = min(least, H[j, j]), max(most, abs(g[j]) / radius + H[j, j])
    for attempt in range(2 * _SHIFTS_TRIED):
        for j in range(width):
            work[0, j] = shift
        face.multipliers[-1] = shift
        if not _leap(H, g, center, geometry, face, work) and not _walk(H, g, center, geometry, face, work):
            return False
        length = np.sqrt(_dot(x, x, width))
        if shift == 0 and length <= radius:
            return True
        # The search is spent if H is singular with a minimiser inside the ball, or dwarfs the shift.
        spent = attempt >= _SHIFTS_TRIED or shift <= EPS * least or high - low <= 1e-12 * low
        if spent and length <= radius:
            face.multipliers[-1] = shift if length >= radius * (1 - 1e-13) else 0.0
            return True
        if attempt >= _SHIFTS_TRIED or high - low <= 1e-12 * low:
            shift *= 1 + 1e-12 * 2.0 ** max(attempt - _SHIFTS_TRIED, 0)
            shift = max(shift, high if high < np.inf else 0.0)
            continue
        low, high = (shift, high) if length > radius else (low, shift)
        # Newton's method on 1/‖x‖, which is nearly linear in the shift.
        change = (length / radius - 1) * length * length / -_dot(x, tangent, width)
        last_miss, miss = miss, abs(length / radius - 1)
        if miss <= 2 * EPS:
            return True
        close = abs(change) * np.sqrt(_dot(tangent, tangent, width)) <= 1e-8 * radius
        if close and (miss <= 1e-13 or miss > last_miss / 2) and shift + change > 0:
            for j in range(len(x)):
                lower, upper = _limits(geometry, face, j, _in_orthant(geometry, face))
                x[j] = min(max(x[j] + change * tangent[j], lower), upper)
            return True
        shift = max(shift + change, 0.0) if np.isfinite(change) else (0.0 if length < radius else np.inf)
        if not low < shift < high:
            if high == np.inf:
                shift = max(10 * low, most)
            else:
                shift = np.sqrt(low * high) if low > 0 else high / 1e3
    return False


@portable()
def minimize_each(
    H: Array, gradients: Array, removed: Array, geometry: Geometry, start: Face, points: Array, prices: Array
) -> None:
    """For each row k, minimise with the Hessian H − removedₖremovedₖᵀ. A failure leaves NaN in `points`."""
    face = Face(start.point.copy(), start.fixed.copy(), start.sign.copy(), start.active.copy(), prices[0])
    smaller = H.copy()
    for k in range(len(gradients)):
        for i in range(len(H)):
            for j in range(len(H)):
                smaller[i, j] = H[i, j] - removed[k, i] * removed[k, j]
            smaller[i, i] = max(smaller[i, i], EPS * H[i, i])
        face = Face(points[k], face.fixed, face.sign, face.active, prices[k])
        _copy_face(start, face)
        _copy(start.multipliers, face.multipliers)
        if not minimize(smaller, gradients[k], start.point, geometry, face):
            points[k, 0] = np.nan
