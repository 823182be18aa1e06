"""The bounds that hold with a probability, which come from concentration."""

import math

from cvx_expconcave.arrays import EPS
from cvx_expconcave.bounds.bound import Bound, require, require_sizes
from cvx_expconcave.data.arguments import fraction, number, positive
from cvx_expconcave.errors import DataError


def mahdavi_jin_theorem1(
    n: int,
    d: int,
    *,
    alpha: float,
    slope: float,
    row_norm: float,
    radius: float,
    theta: float,
    confidence: float = 0.95,
) -> Bound:
    """(GR[32ρ₀ + 28] + 3)(t + 2 + d log n)/n for plain ERM, with a probability, under Assumption I.

    G is `slope`, and R is `radius` × `row_norm`. The statement is true, although its published proof is not.

    >>> mahdavi_jin_theorem1(10**8, 5, alpha=0.36, slope=0.74, row_norm=1, radius=1, theta=0.2)
    Mahdavi–Jin Theorem 1: excess risk ≤ 0.00789... with probability 0.95
    """
    radius = _reach(radius, row_norm)
    _, rho, t = _published_terms(n, d, alpha, slope, radius, theta, confidence)
    total = (slope * radius * (32 * rho + 28) + 3) * (t + 2 + d * math.log(n))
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
    require_sizes(n, d, least=2)
    require(positive, alpha=alpha)
    require(number, lipschitz=lipschitz, radius=radius, regularizer_range=regularizer_range)
    reach, t = lipschitz * radius, _deviation(confidence, events=1)
    total = (4 / alpha + 20 * reach / 3) * (t + d * math.log(n)) + 12 * reach + 2 * regularizer_range
    return Bound("sharp bound on the quantile", total / n, confidence)


def mahdavi_jin_theorem2(
    n: int,
    d: int,
    *,
    alpha: float,
    slope: float,
    row_norm: float,
    radius: float,
    theta: float,
    confidence: float = 0.95,
) -> Bound:
    """ρ₀GR(d/n)log(1 + 4n/(γd)²) + 3GR(2γ + 1)t for Algorithm 1, with a probability, as published.

    It says nothing: the last term is above 2GR, which no excess risk can reach. Dividing that term by n
    makes the statement false. Use `sharp_online`.

    >>> mahdavi_jin_theorem2(10**8, 5, alpha=0.36, slope=1, row_norm=1, radius=1, theta=0.2).value > 2
    True
    """
    radius = _reach(radius, row_norm)
    gamma, rho, t = _published_terms(n, d, alpha, slope, radius, theta, confidence)
    total = rho * d / n * math.log1p(4 * n / (gamma * d) ** 2) + 3 * (2 * gamma + 1) * t
    return Bound("Mahdavi–Jin Theorem 2", slope * radius * total, confidence)


def theorem2_tuning(
    d: int, *, sigma: float, slope: float, radius: float, theta: float
) -> tuple[float, float]:
    """The step size η₁ = max(1, 3/(θσ)) and the smoothing a = η₁²G²d/(4R²) of Mahdavi and Jin's Theorem 2.

    >>> theorem2_tuning(4, sigma=0.5, slope=1, radius=1, theta=0.25)
    (24.0, 576.0)
    """
    require(positive, d=d, sigma=sigma, slope=slope, radius=radius, theta=theta)
    step_size = max(1.0, 3 / (theta * sigma))
    return step_size, (step_size * slope / (2 * radius)) ** 2 * d


def sharp_online(
    n: int,
    d: int,
    *,
    sigma: float,
    slope: float,
    row_norm: float,
    radius: float,
    theta: float,
    step_size: float | None = None,
    smoothing: float | None = None,
    confidence: float = 0.95,
) -> Bound:
    """Theorem 2 corrected: the average of Algorithm 1, with probability 1 − 2e⁻ᵗ, under Assumption II.

    It is [aR²/(2η₁) + ½η₁G²d·log(1 + n/(ad)) + (3G²/(θσ) + 4GR/3 + 2θσR²/3)t]/n, for any smoothing
    a > 0 and any step size η₁ ≥ 3/(θσ); both default to `theorem2_tuning`. The domain must lie within
    `radius` of the first iterate. G is `slope`, R is `radius` × `row_norm`, and a is `smoothing`/`row_norm`².

    >>> sharp_online(10**6, 4, sigma=0.5, slope=1, row_norm=1, radius=1, theta=0.25)
    sharp online bound: excess risk ≤ 0.000397... with probability 0.95
    """
    require_sizes(n, d)
    tuning = theorem2_tuning(d, sigma=sigma, slope=slope, radius=radius, theta=theta)
    _require_possible(theta, slope)
    step = tuning[0] if step_size is None else step_size
    smoothing = tuning[1] if smoothing is None else smoothing
    require(positive, step_size=step, smoothing=smoothing)
    radius, smoothing, curvature = _reach(radius, row_norm), smoothing / row_norm**2, theta * sigma
    if step * curvature < 3 * (1 - 4 * EPS):
        raise DataError(f"the bound needs step_size ≥ 3/(theta·sigma) = {3 / curvature:.6g}, not {step:.6g}")
    regret = smoothing * radius**2 / (2 * step) + step * slope**2 * d / 2 * math.log1p(n / smoothing / d)
    noise = 3 * slope**2 / curvature + 4 * slope * radius / 3 + 2 * curvature * radius**2 / 3
    return Bound("sharp online bound", (regret + noise * _deviation(confidence, events=2)) / n, confidence)


def _reach(radius: float, row_norm: float) -> float:
    """The radius in the paper's units, where ‖x‖ ≤ 1."""
    return positive(radius, "radius") * positive(row_norm, "row_norm")


def _published_terms(
    n: int,
    d: int,
    alpha: float,
    slope: float,
    radius: float,
    theta: float,
    confidence: float,
) -> tuple[float, float, float]:
    """Mahdavi and Jin's γ, ρ₀ and t."""
    require_sizes(n, d, least=2)
    require(positive, alpha=alpha, slope=slope, radius=radius, theta=theta)
    _require_possible(theta, slope)
    gamma = max(1, slope**2 / theta, slope / (alpha * theta * radius))
    rho = max(32 * gamma, math.sqrt(gamma * (28 + 3 / (slope * radius))))
    return gamma, rho, _deviation(confidence, events=2 * math.ceil(math.log2(n)))


def _deviation(confidence: float, events: int) -> float:
    """The t with 1 − events·e⁻ᵗ = confidence."""
    return math.log(events / (1 - fraction(confidence, "confidence")))


def _require_possible(theta: float, slope: float) -> None:
    if theta > slope**2 * (1 + 1e-9):
        raise DataError(f"theta cannot be above slope² = {slope**2:.6g}, but it is {theta:.6g}")
