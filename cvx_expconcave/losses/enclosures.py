"""What the certificates and the auditor ask of a loss, proved from the ranges of its derivatives.

Each function takes the traced loss, and its constants for the rows in question.
"""

from typing import TYPE_CHECKING

import numpy as np

from cvx_expconcave.arrays import EPS, TINY, Array
from cvx_expconcave.losses.constants import LossConstants, generic_sigma

if TYPE_CHECKING:
    from cvx_expconcave.calculus.extrema import Maximum
    from cvx_expconcave.calculus.function import Function

# Tuned.
_RADII = 1e-2 / 32.0 ** np.arange(16)  # beside the predictions' size plus 1, so they must go far down
_FAR = 1e30  # a prediction past every switch, at which a tenth power is still finite
_ROWS_AT_ONCE = 2048  # each has some dozens of pieces, and together they stay in cache
_BISECTIONS = 60  # which leave a rounding of the interval


def stability_radius(function: "Function", constants: Array, anchor: Array, z: Array) -> Array | float:
    """The longest of some distances within which φ″ keeps between a half and four times its anchor's.

    A row with no curvature needs only a finite φ″, if the loss has switches. If it has none and the anchor
    is z, φ″ must also change by at most twice itself, which `certify/dense.py` uses for a sharper bound.
    """
    if function.is_parabola:
        return np.inf
    curvature = finite(function.value(2, anchor, constants))
    floor, ceiling, scale = curvature / 2, 4 * curvature, np.abs(z) + np.abs(z).sum() / (len(z) or 1) + 1
    if (faint := curvature <= TINY).any():
        floor[faint], ceiling[faint] = -np.inf, np.inf if function.switches else 4 * TINY
    orders = (2, 3) if anchor is z and not function.switches else (2,)
    radius, rows = np.empty(len(z)), np.arange(len(z))
    for share in _RADII:
        reach = share * scale
        (least, most), *third = function.ranges(orders, z - reach, z + reach, constants)
        holds = (least >= floor) & (most < ceiling)
        for low, high in third:
            holds &= np.maximum(-low, high) * reach <= ceiling / 2
        radius[rows if share < _RADII[0] else slice(None)] = holds * np.maximum(reach - EPS * np.abs(z), 0.0)
        if holds.all() or not len(left := np.flatnonzero(~holds & (most >= floor) & (least < ceiling))):
            break
        rows, z, constants = rows[left], z[left], constants[:, left]
        floor, ceiling, scale = floor[left], ceiling[left], scale[left]
    return radius


def finite(curvature: Array) -> Array:
    """With 0 for an infinite φ″, as that of |z|^1.5 at 0. Such a row has no stability radius."""
    return np.where(curvature == np.inf, 0.0, np.maximum(curvature, 0.0))


def tails(function: "Function", constants: Array) -> tuple[Array, Array]:
    """For each row, the direction in which the loss never rises, or 0; and whether it falls for ever.

    φ′ is monotone, so its sign far out decides the first; one that is 0 to rounding counts as 0. Past its
    last switch the loss is analytic. So it either falls for ever or is constant there, and only a range of
    exactly 0 for φ″ shows the second.
    """
    sides = np.array([[-1.0], [1.0]])
    (low, high), curvature = function.ranges((1, 2), _FAR * sides, _FAR * sides, constants)
    level = (low <= 0) & (high >= 0) & np.isfinite(low) & np.isfinite(high)
    rises = np.where(level, 0.0, sides * function.value(1, _FAR * sides, constants))
    falling = (rises <= 0) & (rises[::-1] != 0)  # a constant loss has no direction
    return (sides * falling).sum(axis=0), (falling & ((rises < 0) | curvature.any(axis=0))).any(axis=0)


def inverse_alpha(function: "Function", constants: Array, low: Array, high: Array) -> "Maximum":
    """The largest φ′²/φ″. A kink only adds curvature, so it does not count.

    Where both vanish, as at the end of a hinge, no range resolves the ratio. So 1e-10 of the interval around
    a minimiser is passed over. There the loss varies by at most 1e-10 of its slope times the interval.
    """
    from cvx_expconcave.calculus.extrema import maximise

    slope, curvature = function.piecewise(1), function.piecewise(2)
    return maximise(slope * slope / curvature, function.crossing, low, high, constants, excuse=slope)


def loss_constants(function: "Function", constants: Array, low: Array, high: Array) -> LossConstants:
    """For vectors of ends, with σ from α."""
    found = np.empty((5, len(low)))
    for first in range(0, len(low), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        found[:, rows] = _some_constants(function, constants[:, rows], low[rows], high[rows])
    return LossConstants(*found)


def _some_constants(function: "Function", constants: Array, low: Array, high: Array) -> LossConstants:
    from cvx_expconcave.calculus.extrema import maximise

    ends = np.array([low, high])
    (_, values), (below, above) = function.ranges((0, 1), ends, ends, constants)
    slope = np.maximum(np.maximum(-below[0], above[1]), 0.0)
    smoothness = maximise(function.enclosing(2), function.crossing, low, high, constants).bound
    alpha = np.where(slope < np.inf, 1 / np.abs(inverse_alpha(function, constants, low, high).bound), 0.0)
    span = values.max(axis=0) - _least_value(function, constants, low, high)
    fall = np.where(slope > 0, slope * (high - low), 0.0)
    return LossConstants(alpha, smoothness, slope, span, generic_sigma(alpha, fall))


def _least_value(function: "Function", constants: Array, low: Array, high: Array) -> Array:
    """Bisection on the sign of φ′ closes in on the minimiser, and the range of φ there bounds the minimum."""
    rising, falling = function.value(1, low, constants) >= 0, function.value(1, high, constants) <= 0
    low, high = np.where(falling & ~rising, high, low), np.where(rising, low, high)
    rows = np.flatnonzero((low < high) & (high - low < np.inf))
    left, right, own = low[rows], high[rows], constants[:, rows]
    for _ in range(_BISECTIONS if len(rows) else 0):
        rises = function.value(1, middle := (left + right) / 2, own) > 0
        left, right = np.where(rises, left, middle), np.where(rises, middle, right)
    low[rows], high[rows] = left, right
    return function.ranges((0,), low, high, constants)[0, 0]
