"""The θ of Mahdavi and Jin's assumptions, from the labels' noise or from slopes."""

import math

import numpy as np

from cvx_expconcave.arrays import EPS, Array
from cvx_expconcave.bounds.bound import require
from cvx_expconcave.data.arguments import number
from cvx_expconcave.data.intake import as_floats
from cvx_expconcave.errors import DataError


def theta_lemma1(noise: float, slope_at_zero: float) -> float:
    """θ = qℓ′(0)² for Assumptions I and II, if each label ±1 has probability at least q at every x.

    >>> theta_lemma1(0.1, slope_at_zero=-0.5)
    0.025
    """
    return number(noise, "noise", most=0.5) * number(slope_at_zero, "slope_at_zero", least=-math.inf) ** 2


def theta_logistic(noise: float, radius: float) -> float:
    """θ = max{q(1 − q), (1 + eᴿ)⁻²} for the logistic loss with |w·x| ≤ R. It is above Lemma 1's q/4.

    >>> theta_logistic(0.25, radius=3)
    0.1875
    """
    require(number, radius=radius)
    return max(
        number(noise, "noise", most=0.5) * (1 - noise), (math.exp(-radius) / (1 + math.exp(-radius))) ** 2
    )


def theta_from_slopes(X: Array, slopes: Array, probabilities: Array | None = None) -> float:
    """The largest θ with E[slope²·xxᵀ] ⪰ θ·E[xxᵀ] over the given rows.

    The slopes at the minimiser estimate Assumption I's θ. `studies.Distribution` does that from
    data, and brackets Assumption II's too.

    >>> round(theta_from_slopes(np.eye(2), np.array([0.5, -2.0])), 12)
    0.25
    """
    X, slopes = as_floats(X, "X"), as_floats(slopes, "slopes")
    weight = np.ones_like(slopes) if probabilities is None else as_floats(probabilities, "probabilities")
    if X.ndim != 2 or not slopes.shape == weight.shape == X.shape[:1]:
        raise DataError(f"X has shape {X.shape}, but there must be one slope and probability for each row")
    if not all(np.isfinite(values).all() for values in (X, slopes, weight)) or (weight < 0).any():
        raise DataError("X, the slopes and the probabilities must be finite, and no probability negative")
    return least_ratio(whitened(X, weight), slopes)[0]


def whitened(X: Array, probabilities: Array) -> Array:
    """An orthonormal basis for the columns of X, after each row is scaled by √probability."""
    X = X * np.sqrt(probabilities)[:, None]
    if not X.any():
        raise DataError("every row of X is 0, so any θ will do")
    # θ does not depend on the columns' units, so the decision on the rank must not either.
    X = X[:, X.any(axis=0)]
    basis, singular, _ = np.linalg.svd(X / np.abs(X).max(axis=0), full_matrices=False)
    return basis[:, singular > singular[0] * max(X.shape) * EPS]


def least_ratio(basis: Array, slopes: Array) -> tuple[float, Array]:
    """The least Σ slopeᵢ²uᵢ² over unit vectors u in the span of a `whitened` basis, and that u."""
    scaled = basis * slopes[:, None]
    values, vectors = np.linalg.eigh(scaled.T @ scaled)
    return max(float(values[0]), 0.0), basis @ vectors[:, 0]
