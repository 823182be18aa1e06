"""Bounds on the excess risk after n examples in d dimensions, as functions of plain numbers.

The `koren_levy_` and `mahdavi_jin_` functions keep the published constants. The `sharp_` ones are ours,
and are not peer-reviewed; docs/rates.md proves them. Every constant must hold over the whole domain and
for every example that can occur, not only for those in one sample:

- `alpha`: the loss's exp-concavity. `beta`: its smoothness. `sigma`: a valid local curvature.
- `lipschitz`: G, a bound on the norm of its gradient. `loss_range`: C, the most that it varies.
- `radius`: R, that of a ball which holds the domain.
- `strength`: the regulariser's strong convexity. `regularizer_range`: B, the most that the regulariser
  varies, strength included. Both are on the scale of the sum of the losses, as in `Ridge`.
- `theta`: the θ of Mahdavi and Jin's Assumption I or II.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from cvx_expconcave.arrays import EPS, Array
from cvx_expconcave.errors import DataError

__all__ = [
    "Bound",
    "koren_levy_corollary2",
    "koren_levy_theorem1",
    "mahdavi_jin_theorem1",
    "mahdavi_jin_theorem2",
    "sample_size",
    "sharp_expected",
    "sharp_high_probability",
    "sharp_online",
    "slow_expected",
    "theorem2_tuning",
    "theta_from_slopes",
    "theta_lemma1",
    "theta_logistic",
]

_K = (3 + math.sqrt(5)) / 2
_LARGEST_SAMPLE = 10**18


@dataclass(frozen=True)
class Bound:
    """An upper bound on the excess risk. `confidence` is None if it bounds the expectation.

    >>> Bound("example", 0.25, confidence=0.9)
    example: excess risk ≤ 0.25 with probability 0.9
    """

    name: str
    value: float
    confidence: float | None = None

    @property
    def holds(self) -> str:
        """In what sense it holds: "in expectation", or "with probability …"."""
        return "in expectation" if self.confidence is None else f"with probability {self.confidence:.10g}"

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        return f"{self.name}: excess risk ≤ {self.value:.6g} {self.holds}"


def koren_levy_theorem1(
    n: int,
    d: int,
    *,
    alpha: float,
    beta: float,
    loss_range: float,
    regularizer_range: float,
    strength: float = 1.0,
) -> Bound:
    """24βd/(αn) + 100Cd/n + B/n for regularised ERM, in expectation. β stands for max(beta/strength, 1).

    >>> koren_levy_theorem1(10_000, 5, alpha=0.25, beta=1, loss_range=2, regularizer_range=0.5)
    Koren–Levy Theorem 1: excess risk ≤ 0.14805 in expectation
    """
    _sizes(n, d)
    _positive(alpha=alpha, strength=strength)
    _nonnegative(beta=beta, loss_range=loss_range, regularizer_range=regularizer_range)
    total = 24 * max(beta / strength, 1) * d / alpha + 100 * loss_range * d + regularizer_range
    return Bound("Koren–Levy Theorem 1", total / n)


def koren_levy_corollary2(n: int, d: int, *, radius: float) -> Bound:
    """The squared loss with `Ridge(1)`, ‖x‖ ≤ 1 and |y|, ‖w‖ ≤ radius, in expectation.

    The paper gives only the order. This is radius²·[min(296d/n, 4/√n) + 1/(2n)].

    >>> koren_levy_corollary2(10**6, 5, radius=1)
    Koren–Levy Corollary 2: excess risk ≤ 0.0014805 in expectation
    """
    _positive(radius=radius)
    unit = koren_levy_theorem1(n, d, alpha=1 / 4, beta=1, loss_range=2, regularizer_range=1 / 2).value
    return Bound("Koren–Levy Corollary 2", radius**2 * min(unit, 4 / math.sqrt(n) + 1 / (2 * n)))


def sharp_expected(
    n: int, d: int, *, alpha: float, beta: float, regularizer_range: float, strength: float = 1.0
) -> Bound:
    """[(1 + K)(1 + β/(2·strength))d/α + B]/(n + 1), K = (3 + √5)/2, for regularised ERM, in expectation.

    >>> sharp_expected(10_000, 5, alpha=0.25, beta=1, regularizer_range=0.5)
    sharp bound on the mean: excess risk ≤ 0.010903 in expectation
    """
    _sizes(n, d)
    _positive(alpha=alpha, strength=strength)
    _nonnegative(beta=beta, regularizer_range=regularizer_range)
    total = (1 + _K) * (1 + beta / (2 * strength)) * d / alpha + regularizer_range
    return Bound("sharp bound on the mean", total / (n + 1))


def slow_expected(n: int, d: int, *, lipschitz: float, regularizer_range: float, strength: float) -> Bound:
    """G²/strength + B/(n + 1) for regularised ERM with any convex loss, in expectation, whatever d is.

    A strength of order √n makes it the classical rate 1/√n.

    >>> slow_expected(9_999, 5, lipschitz=1, regularizer_range=50, strength=100)
    slow bound on the mean: excess risk ≤ 0.015 in expectation
    """
    _sizes(n, d)
    _positive(strength=strength)
    _nonnegative(lipschitz=lipschitz, regularizer_range=regularizer_range)
    return Bound("slow bound on the mean", lipschitz**2 / strength + regularizer_range / (n + 1))


def mahdavi_jin_theorem1(
    n: int, d: int, *, alpha: float, lipschitz: float, radius: float, theta: float, confidence: float = 0.95
) -> Bound:
    """(GR[32ρ₀ + 28] + 3)(t + 2 + d log n)/n for plain ERM, with a probability, under Assumption I.

    It takes ‖x‖ ≤ 1. The statement is true, although its published proof is not.

    >>> mahdavi_jin_theorem1(10**8, 5, alpha=0.36, lipschitz=0.74, radius=1, theta=0.2)
    Mahdavi–Jin Theorem 1: excess risk ≤ 0.00789... with probability 0.95
    """
    _, rho, t = _published_terms(n, d, alpha, lipschitz, radius, theta, confidence)
    total = (lipschitz * radius * (32 * rho + 28) + 3) * (t + 2 + d * math.log(n))
    return Bound("Mahdavi–Jin Theorem 1", total / n, confidence)


def sharp_high_probability(
    n: int,
    d: int,
    *,
    alpha: float,
    lipschitz: float,
    radius: float,
    regularizer_range: float = 0.0,
    confidence: float = 0.95,
) -> Bound:
    """[(4/α + 20GR/3)(t + d log n) + 12GR + 2B]/n for ERM, with probability 1 − e⁻ᵗ. It needs no θ.

    >>> sharp_high_probability(10**8, 5, alpha=0.36, lipschitz=0.74, radius=1)
    sharp bound on the quantile: excess risk ≤ 1.53...e-05 with probability 0.95
    """
    _sizes(n, d, least=2)
    _positive(alpha=alpha)
    _nonnegative(lipschitz=lipschitz, radius=radius, regularizer_range=regularizer_range)
    reach, t = lipschitz * radius, _deviation(confidence, events=1)
    total = (4 / alpha + 20 * reach / 3) * (t + d * math.log(n)) + 12 * reach + 2 * regularizer_range
    return Bound("sharp bound on the quantile", total / n, confidence)


def mahdavi_jin_theorem2(
    n: int, d: int, *, alpha: float, lipschitz: float, radius: float, theta: float, confidence: float = 0.95
) -> Bound:
    """ρ₀GR(d/n)log(1 + 4n/(γd)²) + 3GR(2γ + 1)t for Algorithm 1, with a probability, as published.

    It says nothing: the last term is above 2GR, which no excess risk can reach. Dividing that term by n
    makes the statement false. Use `sharp_online`.

    >>> mahdavi_jin_theorem2(10**8, 5, alpha=0.36, lipschitz=0.74, radius=1, theta=0.2).value > 2 * 0.74
    True
    """
    gamma, rho, t = _published_terms(n, d, alpha, lipschitz, radius, theta, confidence)
    total = rho * d / n * math.log1p(4 * n / (gamma * d) ** 2) + 3 * (2 * gamma + 1) * t
    return Bound("Mahdavi–Jin Theorem 2", lipschitz * radius * total, confidence)


def theorem2_tuning(
    d: int, *, sigma: float, lipschitz: float, radius: float, theta: float
) -> tuple[float, float]:
    """The step size η₁ = max(1, 3/(θσ)) and the smoothing a = η₁²G²d/(4R²) of Mahdavi and Jin's Theorem 2.

    >>> theorem2_tuning(4, sigma=0.5, lipschitz=1, radius=1, theta=0.25)
    (24.0, 576.0)
    """
    _positive(d=d, sigma=sigma, lipschitz=lipschitz, radius=radius, theta=theta)
    step_size = max(1.0, 3 / (theta * sigma))
    return step_size, (step_size * lipschitz / (2 * radius)) ** 2 * d


def sharp_online(
    n: int,
    d: int,
    *,
    sigma: float,
    lipschitz: float,
    radius: float,
    theta: float,
    step_size: float | None = None,
    smoothing: float | None = None,
    confidence: float = 0.95,
) -> Bound:
    """Theorem 2 corrected: the average of Algorithm 1, with probability 1 − 2e⁻ᵗ, under Assumption II.

    It is [aR²/(2η₁) + ½η₁G²d·log(1 + n/(ad)) + (3G²/(θσ) + 4GR/3 + 2θσR²/3)t]/n, for any smoothing
    a > 0 and any step size η₁ ≥ 3/(θσ); both default to `theorem2_tuning`. It takes ‖x‖ ≤ 1, a slope
    of at most G, and a domain within R of the first iterate.

    >>> sharp_online(10**6, 4, sigma=0.5, lipschitz=1, radius=1, theta=0.25)
    sharp online bound: excess risk ≤ 0.000397... with probability 0.95
    """
    _sizes(n, d)
    tuning = theorem2_tuning(d, sigma=sigma, lipschitz=lipschitz, radius=radius, theta=theta)
    step = tuning[0] if step_size is None else step_size
    smoothing = tuning[1] if smoothing is None else smoothing
    _positive(step_size=step, smoothing=smoothing)
    curvature = theta * sigma
    if step * curvature < 3 * (1 - 4 * EPS):
        raise DataError(f"the bound needs step_size ≥ 3/(theta·sigma) = {3 / curvature:.6g}, not {step:.6g}")
    regret = smoothing * radius**2 / (2 * step) + step * lipschitz**2 * d / 2 * math.log1p(n / smoothing / d)
    noise = 3 * lipschitz**2 / curvature + 4 * lipschitz * radius / 3 + 2 * curvature * radius**2 / 3
    return Bound("sharp online bound", (regret + noise * _deviation(confidence, events=2)) / n, confidence)


def sample_size(bound: Callable[..., Bound], target: float, d: int, **constants: float) -> int:
    """The n ≥ 2 at which one of these bounds falls to a target excess risk.

    >>> sample_size(sharp_expected, 0.01, d=5, alpha=0.25, beta=1, regularizer_range=0.5)
    10904
    """
    _positive(target=target)
    last = bound(_LARGEST_SAMPLE, d, **constants)
    if last.value > target:
        raise DataError(f"no sample is large enough: at n = {_LARGEST_SAMPLE:.0e}, {last}")
    if bound(2, d, **constants).value <= target:  # log(n)/n falls only from n = 3
        return 2
    sizes = range(3, _LARGEST_SAMPLE + 1)
    return sizes[bisect_left(sizes, True, key=lambda n: bound(n, d, **constants).value <= target)]


def theta_lemma1(noise: float, slope_at_zero: float) -> float:
    """θ = qℓ′(0)² for Assumptions I and II, if each label ±1 has probability at least q at every x.

    >>> theta_lemma1(0.1, slope_at_zero=-0.5)
    0.025
    """
    return _label_noise(noise) * slope_at_zero**2


def theta_logistic(noise: float, radius: float) -> float:
    """θ = max{q(1 − q), (1 + eᴿ)⁻²} for the logistic loss with |w·x| ≤ R. It is above Lemma 1's q/4.

    >>> theta_logistic(0.25, radius=3)
    0.1875
    """
    _nonnegative(radius=radius)
    return max(_label_noise(noise) * (1 - noise), (math.exp(-radius) / (1 + math.exp(-radius))) ** 2)


def theta_from_slopes(X: Array, slopes: Array, probabilities: Array | None = None) -> float:
    """The largest θ with E[slope²·xxᵀ] ⪰ θ·E[xxᵀ] over the given rows.

    The slopes at the minimiser estimate Assumption I's θ. `studies.Distribution` does that from
    data, and brackets Assumption II's too.

    >>> round(theta_from_slopes(np.eye(2), np.array([0.5, -2.0])), 12)
    0.25
    """
    X, slopes = np.asarray(X, float), np.asarray(slopes, float)
    weight = np.ones_like(slopes) if probabilities is None else np.asarray(probabilities, float)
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


def _published_terms(
    n: int, d: int, alpha: float, lipschitz: float, radius: float, theta: float, confidence: float
) -> tuple[float, float, float]:
    """Mahdavi and Jin's γ, ρ₀ and t."""
    _sizes(n, d, least=2)
    _positive(alpha=alpha, lipschitz=lipschitz, radius=radius, theta=theta)
    if theta > lipschitz**2 * (1 + 1e-9):
        raise DataError(f"theta cannot be above lipschitz² = {lipschitz**2:.6g}, but it is {theta:.6g}")
    gamma = max(1, lipschitz**2 / theta, lipschitz / (alpha * theta * radius))
    rho = max(32 * gamma, math.sqrt(gamma * (28 + 3 / (lipschitz * radius))))
    return gamma, rho, _deviation(confidence, events=2 * math.ceil(math.log2(n)))


def _deviation(confidence: float, events: int) -> float:
    """The t with 1 − events·e⁻ᵗ = confidence."""
    _require("between 0 and 1", lambda value: 0 < value < 1, confidence=confidence)
    return math.log(events / (1 - confidence))


def _label_noise(noise: float) -> float:
    _require("from 0 to 1/2", lambda value: 0 <= value <= 0.5, noise=noise)
    return noise


def _sizes(n: int, d: int, least: int = 1) -> None:
    def whole(value: Any) -> bool:
        return isinstance(value, Integral) or float(value).is_integer()

    _require(f"a whole number of at least {least}", lambda value: whole(value) and value >= least, n=n)
    _require("a whole number of at least 1", lambda value: whole(value) and value >= 1, d=d)


def _positive(**numbers: float) -> None:
    _require("finite and above 0", lambda value: 0 < value < math.inf, **numbers)


def _nonnegative(**numbers: float) -> None:
    _require("finite and at least 0", lambda value: 0 <= value < math.inf, **numbers)


def _require(what: str, test: Callable[[Any], bool], **numbers: Any) -> None:
    for name, value in numbers.items():
        if not isinstance(value, Real) or not test(value):
            raise DataError(f"{name} must be {what}, not {value!r}")
