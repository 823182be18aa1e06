"""The default step size and smoothing, which adapt to the examples seen so far.

Averaged Newton steps do best when step size × matrix⁻¹ is two or three times the inverse Hessian of the
total loss. Nothing here depends on the units of a column or of the loss.
"""

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.online.loops.callbacks import call
from cvx_expconcave.online.loops.dense import inner_kernel, outer_kernel

_BOLDNESS = 2.5
_PRIOR_ROWS = 0.25  # the smoothing is worth this many rows for each nonzero entry of a row
_FADE = 0.05  # how fast a column's own entries displace the typical one as its scale
_WARM_UP = 4  # rows

# The rows of `vectors`.
SLOPE, SMOOTHING, _DIAGONAL, _SQUARES, _COUNTS = range(5)
# The entries of `sums`. An example's weight is its coefficient in the matrix. Its noise φ′²/φ″ and its signal
# z² are means, and so is its curvature, in which the examples have unequal shares.
_ROWS, _MEAN_WEIGHT, _TOP_WEIGHT, _TUNED_WEIGHT, _NOISE, _SIGNAL, _CURVATURE, _SHARES = range(8)


def new_tallies(size: int) -> tuple[Array, Array]:
    """`vectors` and `sums` before any example."""
    return np.zeros((5, size)), np.zeros(8)


@inner_kernel
def implicit(slope_at: int, z: float, y: float, derivative: float, curvature: float, reach: float) -> float:
    """For a step that moves the prediction by −reach × φ′: the slope at its end, over that at its start.

    A step that follows the slope at its own end cannot overshoot, however steep the loss.
    """
    low, high, fraction = 0.0, 1.0, 1 / (1 + reach * curvature)
    while derivative != 0 and high - low > 1e-3 * high > 1e-300:
        miss = call(slope_at, z - fraction * reach * derivative, y) / derivative - fraction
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
def count(sums: Array, z: float, y: float, derivative: float, curvature: float, weight: float) -> float:
    """Count an example, and give the step size for it."""
    if sums[_CURVATURE] == 0:
        sums[_CURVATURE] = curvature if curvature > 0 else abs(derivative) / (abs(z) + abs(y) or 1.0)
    if sums[_ROWS] == 0:
        sums[_MEAN_WEIGHT] = sums[_TOP_WEIGHT] = weight or sums[_CURVATURE]
    sums[_ROWS] += 1
    sums[_SIGNAL] += (z * z - sums[_SIGNAL]) / sums[_ROWS]
    if derivative != 0:
        sums[_NOISE] += (derivative**2 / max(curvature, sums[_CURVATURE]) - sums[_NOISE]) / sums[_ROWS]
    return _BOLDNESS * np.sqrt(sums[_MEAN_WEIGHT]) * np.sqrt(sums[_TOP_WEIGHT]) / (sums[_CURVATURE] or 1.0)


@inner_kernel
def note_scales(vectors: Array, sums: Array, x: Array) -> bool:
    """Returns whether the smoothing is due: each time the rows double, or the top weight quadruples."""
    for j in range(len(x)):
        vectors[_SQUARES, j] += x[j] * x[j]
        vectors[_COUNTS, j] += x[j] != 0
    rows = int(sums[_ROWS])
    return rows & (rows - 1) == 0 or sums[_TOP_WEIGHT] > 4 * sums[_TUNED_WEIGHT]


@outer_kernel
def set_smoothing(
    matrix: Array, vectors: Array, sums: Array, w: Array, step_size: float, radius: float, taylor: bool
) -> None:
    """A few typical rows' worth, less where noise is low, plus the precision of a prior on the domain."""
    weight = sums[_MEAN_WEIGHT if taylor else _TOP_WEIGHT]
    if 0 < sums[_NOISE] < sums[_SIGNAL] * sums[_CURVATURE]:
        weight *= sums[_NOISE] / (sums[_SIGNAL] * sums[_CURVATURE])
    weight = max(weight, sums[_TOP_WEIGHT] / sums[_ROWS])  # or wild predictions would pass for signal
    squares, entries = 0.0, 0.0
    for j in range(len(matrix)):
        squares, entries = squares + vectors[_SQUARES, j], entries + vectors[_COUNTS, j]
    for j in range(len(matrix)):
        seen = vectors[_COUNTS, j]
        scale = vectors[_SQUARES, j] / max(seen, 1.0) + squares / entries * _FADE**seen
        smoothing = _PRIOR_ROWS * entries / sums[_ROWS] * scale * weight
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
def note_curvature(sums: Array, curvature: float, leverage: float, size: int, unweighted: bool) -> None:
    """Take in the curvature where a step ended, up to a multiple of the mean so far.

    An unweighted matrix knows nothing of the loss. Rows then count by their leverage, whose mean is d/t, and
    the mean rises slowly, which keeps steps long while the point is still far from a steep minimum.
    """
    share, most = (sums[_ROWS] / size * leverage / (1 + leverage), 3.0) if unweighted else (1.0, 30.0)
    sums[_SHARES] += share
    mean = sums[_CURVATURE]
    sums[_CURVATURE] += (min(curvature, most * mean) - mean) * share / (sums[_SHARES] + 1)
