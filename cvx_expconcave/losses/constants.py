"""A loss's constants over an interval of predictions, and the pieces of their formulas.

φ is α-exp-concave where φ″ ≥ αφ′². With u = φ′(s)(t − s), concavity of exp(−αφ) gives
φ(t) ≥ φ(s) − log(1 − αu)/α, which is at least φ(s) + u + σu²/2 for σ = α·`log_gap`(α·max(−u)). That sharpens
Lemma 3 of Hazan, Agarwal and Kale (2007); `docs/auditing.md` has the proof.
"""

from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array


class LossConstants(NamedTuple):
    """An array for each constant, by row and in units of the prediction z.

    `alpha` and `sigma` are 0 where there is no positive one, and infinite where the loss is flat.
    """

    alpha: Array  # exp(−αφ) is concave
    smoothness: Array  # the largest φ″
    slope: Array  # the largest |φ′|
    range: Array  # the largest φ less the least
    sigma: Array  # φ(t) ≥ φ(s) + u + σu²/2, where u = φ′(s)(t − s)


def margins(low: Array, high: Array, y: Array) -> tuple[Array, Array]:
    """The least and the largest yz, for y = ±1."""
    return np.where(y > 0, low, -high), np.where(y > 0, high, -low)


def log_gap(x: Array) -> Array:
    """2(x − log(1 + x))/x², which falls from 1 at x = 0 to 0 at infinity."""
    direct = np.where(x < np.inf, 2 * (1 - np.log1p(x) / x) / x, 0.0)
    return np.where(x < 1e-3, 1 - x * (2 / 3 - x * (1 / 2 - x * 2 / 5)), direct)


def exp_gap(x: Array) -> Array:
    """2(x − 1 + exp(−x))/x², which falls from 1 at x = 0 to 0 at infinity."""
    return np.where(x < 1e-3, 1 - x * (1 / 3 - x * (1 / 12 - x / 60)), 2 * (1 + np.expm1(-x) / x) / x)


def generic_sigma(alpha: Array, fall: Array) -> Array:
    """A σ that is valid for every α-exp-concave function whose tangents fall by at most `fall`."""
    with np.errstate(all="ignore"):
        return np.where((alpha > 0) & (alpha < np.inf), alpha * log_gap(alpha * fall), alpha)
