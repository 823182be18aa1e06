"""The default step size and smoothing, which adapt to the examples seen so far.

Averaged Newton steps do best when step size × matrix⁻¹ is two or three times the inverse Hessian of the
total loss. Nothing here depends on the units of a column or of the loss.

A column's scale is its mean square. But a constant column is an intercept, and beside one the origins of the
others are arbitrary: a year matters by its range. The intercept must then be free to cancel the year's
origin, so its smoothing falls by the same factor as the year's.
"""

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.online.loops.dense import inner_kernel, outer_kernel
from cvx_expconcave.online.loops.derivatives import Derivatives, slope_of

# Tuned. The regret bounds along the run hold whatever these are.
_BOLDNESS = 2.5  # step size × matrix⁻¹ over the inverse Hessian
_PRIOR_ROWS = 0.25  # the smoothing is worth this many rows for each nonzero entry of a row
_FADE = 0.05  # how fast a column's own entries displace the typical one as its scale
_WARM_UP = 4  # rows
TINY = 1e-140  # a smaller slope or curvature is 0 to the tuning, which divides by its square
_FLAT = 1e-6  # a smaller curvature, beside the loss's secant, says nothing of how far to go
_RESOLUTION = 1e-12  # a smaller smoothing, beside the matrix's diagonal, is lost in its rounding

# The rows of `vectors`.
SLOPE, SMOOTHING, PUSH, _DIAGONAL, _SQUARES, _COUNTS = range(6)
# The entries of `sums`. An example's weight is its coefficient in the matrix. Its noise φ′²/φ″ and its signal
# z² are means, and so is its curvature, in which the examples have unequal shares.
_ROWS, _MEAN_WEIGHT, _TOP_WEIGHT, _TUNED_WEIGHT, _NOISE, _SIGNAL, _CURVATURE, _SHARES, _PUSHES = range(9)
# The rows of `ranges`: each column's least and greatest entry, and the width that its smoothing allows for.
_LOW, _HIGH, _ALLOWED = range(3)


def new_tallies(size: int) -> tuple[Array, Array, Array]:
    """`vectors`, `sums` and `ranges` before any example."""
    return np.zeros((6, size)), np.zeros(9), np.outer([np.inf, -np.inf, np.inf], np.ones(size))


@inner_kernel
def implicit(loss: Derivatives, t: int, z: float, derivative: float, curvature: float, reach: float) -> float:
    """For a step that moves the prediction by −reach × φ′: the slope at its end, over that at its start.

    A step that follows the slope at its own end cannot overshoot, however steep the loss.
    """
    low, high, fraction = 0.0, 1.0, 1 / (1 + reach * curvature)
    while derivative != 0 and high - low > 1e-15 * high > 1e-300:
        miss = slope_of(loss, z - fraction * reach * derivative, t) / derivative - fraction
        if abs(miss) <= 0.05 * fraction:
            break
        low, high = (fraction, high) if miss > 0 else (low, fraction)
        fraction = np.sqrt(low) * np.sqrt(high) if low > 0 else high / 8
    return fraction


@inner_kernel
def trust(sums: Array, fraction: float, stiffness: float) -> float:
    """A cut for the first steps where the loss steepens: a few small entries can hide a column's scale."""
    return min(sums[_ROWS] / _WARM_UP, 1.0) if fraction * (1 + stiffness) < 0.5 else 1.0


@inner_kernel
def rough_leverage(matrix: Array, x: Array) -> float:
    """xᵀ matrix⁻¹ x by the diagonal alone, which is right on average."""
    total = 0.0
    for j in range(len(x)):
        total += x[j] * x[j] / matrix[j, j]
    return total


@inner_kernel
def anchor(vectors: Array, sums: Array, z: float, y: float, derivative: float, curvature: float) -> float:
    """Start the tallies afresh if they come from where the loss is flat. Returns the curvature to go by.

    A domain may force a first prediction far out on a logistic loss, where φ″ is 1e-200. The secant, the
    slope over the distance to go, then stands in for it.
    """
    distance = abs(z) + abs(y) or 1.0
    least = max(_FLAT * min(abs(derivative), 1.0) / max(distance, 1.0), TINY)
    if sums[_CURVATURE] > least:
        return curvature
    curvature = curvature if curvature > least else abs(derivative) / distance
    if curvature <= TINY:
        return 0.0
    for k in range(len(sums)):
        sums[k] = 0.0
    for j in range(vectors.shape[1]):
        vectors[_SQUARES, j] = vectors[_COUNTS, j] = 0.0
    sums[_CURVATURE] = curvature
    return curvature


@inner_kernel
def count(sums: Array, z: float, derivative: float, curvature: float, weight: float) -> float:
    """Count an example, and give the step size for it."""
    if sums[_ROWS] == 0:
        sums[_MEAN_WEIGHT] = sums[_TOP_WEIGHT] = weight or sums[_CURVATURE]
    sums[_ROWS] += 1
    sums[_SIGNAL] += (z * z - sums[_SIGNAL]) / sums[_ROWS]
    if derivative != 0 and sums[_CURVATURE] > 0:
        sums[_NOISE] += (derivative**2 / max(curvature, sums[_CURVATURE]) - sums[_NOISE]) / sums[_ROWS]
    return _BOLDNESS * np.sqrt(sums[_MEAN_WEIGHT]) * np.sqrt(sums[_TOP_WEIGHT]) / (sums[_CURVATURE] or 1.0)


@inner_kernel
def note_scales(vectors: Array, sums: Array, ranges: Array, x: Array) -> bool:
    """Whether the smoothing is due: the rows or a narrow range have doubled, or the top weight quadrupled."""
    widened = False
    for j in range(len(x)):
        vectors[_SQUARES, j] += x[j] * x[j]
        vectors[_COUNTS, j] += x[j] != 0
    for j in range(len(x)):
        low, high = min(ranges[_LOW, j], x[j]), max(ranges[_HIGH, j], x[j])
        ranges[_LOW, j], ranges[_HIGH, j] = low, high
        widened |= high - low > ranges[_ALLOWED, j]
    rows = int(sums[_ROWS])
    return widened or rows & (rows - 1) == 0 or sums[_TOP_WEIGHT] > 4 * sums[_TUNED_WEIGHT]


@outer_kernel
def _narrowness(vectors: Array, sums: Array, ranges: Array) -> Array:
    """The factor on each column's scale: beside a constant column, its squared range over its mean square."""
    size, intercept, narrowest = ranges.shape[1], False, 1.0
    factors = np.ones(size)
    for j in range(size):
        intercept |= ranges[_LOW, j] == ranges[_HIGH, j] != 0
    for j in range(size if intercept and sums[_ROWS] >= 2 * _WARM_UP else 0):
        if vectors[_SQUARES, j] > 0:
            width = ranges[_HIGH, j] - ranges[_LOW, j]
            factors[j] = min(width**2 / vectors[_SQUARES, j] * vectors[_COUNTS, j], 1.0)
            narrowest = min(narrowest, factors[j] or 1.0)
    for j in range(size):
        factors[j] = factors[j] or narrowest
        ranges[_ALLOWED, j] = 2 * (ranges[_HIGH, j] - ranges[_LOW, j]) if factors[j] < 1 else np.inf
    return factors


@outer_kernel
def set_smoothing(
    matrix: Array, vectors: Array, sums: Array, ranges: Array,
    w: Array, step_size: float, radius: float, taylor: bool,
) -> None:  # fmt: skip
    """A few typical rows' worth, less where noise is low, plus the precision of a prior on the domain."""
    weight = sums[_MEAN_WEIGHT if taylor else _TOP_WEIGHT]
    if 0 < sums[_NOISE] < sums[_SIGNAL] * sums[_CURVATURE]:
        weight *= sums[_NOISE] / (sums[_SIGNAL] * sums[_CURVATURE])
    weight = max(weight, sums[_TOP_WEIGHT] / sums[_ROWS])  # or wild predictions would pass for signal
    squares, entries, factors = 0.0, 0.0, _narrowness(vectors, sums, ranges)
    for j in range(len(matrix)):
        squares, entries = squares + vectors[_SQUARES, j], entries + vectors[_COUNTS, j]
    for j in range(len(matrix)):
        seen = vectors[_COUNTS, j]
        scale = vectors[_SQUARES, j] / max(seen, 1.0) + squares / entries * _FADE**seen
        smoothing = _PRIOR_ROWS * entries / sums[_ROWS] * scale * weight
        if factors[j] < 1:
            smoothing = max(smoothing * factors[j], _RESOLUTION * vectors[_DIAGONAL, j])
        smoothing = max(smoothing + step_size * sums[_NOISE] / radius**2, 1e-300)
        vectors[SLOPE, j] = vectors[SLOPE, j] - vectors[SMOOTHING, j] * w[j] + smoothing * w[j]
        vectors[SMOOTHING, j], matrix[j, j] = smoothing, smoothing + vectors[_DIAGONAL, j]
    sums[_TUNED_WEIGHT] = sums[_TOP_WEIGHT]


@inner_kernel
def remember(vectors: Array, sums: Array, x: Array, weight: float) -> None:
    """Take in the weight that an example was given."""
    rows = sums[_ROWS]
    sums[_MEAN_WEIGHT] += (weight - sums[_MEAN_WEIGHT]) / rows
    sums[_TOP_WEIGHT] = max(sums[_TOP_WEIGHT], weight) if rows > 1 or weight == 0 else weight
    for j in range(len(x)):
        vectors[_DIAGONAL, j] += weight * x[j] * x[j]


@inner_kernel
def note_push(vectors: Array, sums: Array, x: Array, coefficient: float) -> None:
    """Keep the mean of step size × gradient, with weights that grow as t²."""
    sums[_PUSHES] += 1
    share = 3 / (sums[_PUSHES] + 2)
    for j in range(len(x)):
        vectors[PUSH, j] += share * (coefficient * x[j] - vectors[PUSH, j])


@inner_kernel
def note_curvature(sums: Array, curvature: float, leverage: float, size: int, unweighted: bool) -> None:
    """Take in the curvature where a step ended, up to a multiple of the mean so far.

    An unweighted matrix knows nothing of the loss. Rows then count by their leverage, whose mean is d/t, and
    the mean rises slowly, which keeps steps long while the point is still far from a steep minimum.
    """
    share, most = (sums[_ROWS] / size * leverage / (1 + leverage), 3.0) if unweighted else (1.0, 30.0)
    sums[_SHARES] += share
    mean = sums[_CURVATURE]
    sums[_CURVATURE] += (min(curvature, most * mean) - mean) * share / (sums[_SHARES] + 1)
