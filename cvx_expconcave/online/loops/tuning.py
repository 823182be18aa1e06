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
_WARM_UP = 12  # rows
_MOST_CURVATURE = 30  # one example counts for at most this multiple of the mean so far

# The rows of `vectors`.
SLOPE, SMOOTHING, _DIAGONAL, _SQUARES, _COUNTS = range(5)
# The entries of `sums`. An example's weight is its coefficient in the matrix, and its noise is φ′²/φ″.
_ROWS, _MEAN_WEIGHT, _TOP_WEIGHT, _TUNED_WEIGHT, _MEAN_CURVATURE, _MEAN_NOISE = range(6)


@inner_kernel
def damping(slope_at: int, z: float, y: float, derivative: float, reach: float) -> float:
    """The fraction to take of a step that would move the prediction by −reach × derivative.

    The step may not pass the example's own best prediction or, if it has none, remove over 80% of its slope.
    """
    fraction, least = 1.0, 0.2
    while derivative != 0 and fraction > 1e-300:
        if call(slope_at, z - fraction * reach * derivative, y) / derivative >= least:
            break
        if fraction == 1 and least > 0 and call(slope_at, -np.sign(derivative) * 1e150, y) * derivative < 0:
            least = -1e-6
        else:
            fraction *= 0.8
    return fraction


@inner_kernel
def trust(sums: Array, fraction: float) -> float:
    """A further cut for early steps that far overshot: a few small entries can hide a column's scale."""
    return min(sums[_ROWS] / _WARM_UP, 1.0) ** 2 if fraction < 0.15 else 1.0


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
    if sums[_MEAN_CURVATURE] == 0:
        sums[_MEAN_CURVATURE] = curvature if curvature > 0 else abs(derivative) / (abs(z) + abs(y) or 1.0)
    if sums[_ROWS] == 0:
        sums[_MEAN_WEIGHT] = sums[_TOP_WEIGHT] = weight or sums[_MEAN_CURVATURE]
    sums[_ROWS] += 1
    if curvature > 0:
        sums[_MEAN_NOISE] += (
            derivative**2 / max(curvature, sums[_MEAN_CURVATURE]) - sums[_MEAN_NOISE]
        ) / sums[_ROWS]
    return (
        _BOLDNESS * np.sqrt(sums[_MEAN_WEIGHT]) * np.sqrt(sums[_TOP_WEIGHT]) / (sums[_MEAN_CURVATURE] or 1.0)
    )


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
    matrix: Array, vectors: Array, sums: Array, w: Array, step_size: float, radius: float
) -> None:
    """A few typical rows' worth, plus the precision of a prior as wide as the domain."""
    squares, entries = 0.0, 0.0
    for j in range(len(matrix)):
        squares, entries = squares + vectors[_SQUARES, j], entries + vectors[_COUNTS, j]
    for j in range(len(matrix)):
        seen = vectors[_COUNTS, j]
        scale = vectors[_SQUARES, j] / max(seen, 1.0) + squares / entries * _FADE**seen
        smoothing = _PRIOR_ROWS * entries / sums[_ROWS] * scale * sums[_TOP_WEIGHT]
        smoothing = max(smoothing + step_size * sums[_MEAN_NOISE] / radius**2, 1e-300)
        vectors[SLOPE, j] = vectors[SLOPE, j] - vectors[SMOOTHING, j] * w[j] + smoothing * w[j]
        vectors[SMOOTHING, j], matrix[j, j] = smoothing, smoothing + vectors[_DIAGONAL, j]
    sums[_TUNED_WEIGHT] = sums[_TOP_WEIGHT]


@inner_kernel
def remember(vectors: Array, sums: Array, x: Array, weight: float, curvature: float) -> None:
    """Take in the weight that an example was given, and the curvature where its step ended."""
    rows, mean = sums[_ROWS], sums[_MEAN_CURVATURE]
    sums[_MEAN_WEIGHT] += (weight - sums[_MEAN_WEIGHT]) / rows
    sums[_TOP_WEIGHT] = max(sums[_TOP_WEIGHT], weight) if rows > 1 else weight
    sums[_MEAN_CURVATURE] += (min(curvature, _MOST_CURVATURE * mean) - mean) / (rows + 1)
    for j in range(len(x)):
        vectors[_DIAGONAL, j] += weight * x[j] * x[j]
