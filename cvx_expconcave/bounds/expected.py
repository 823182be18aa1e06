"""The bounds that hold in expectation, which come from stability."""

import math

from cvx_expconcave.bounds.bound import Bound, require, require_sizes
from cvx_expconcave.data.arguments import number, positive

K = (3 + math.sqrt(5)) / 2  # from the proof: the square of the golden ratio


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
    require_sizes(n, d)
    require(positive, alpha=alpha, strength=strength)
    require(number, beta=beta, loss_range=loss_range, regularizer_range=regularizer_range)
    total = 24 * max(beta / strength, 1) * d / alpha + 100 * loss_range * d + regularizer_range
    return Bound("Koren–Levy Theorem 1", total / n)


def koren_levy_corollary2(n: int, d: int, *, radius: float) -> Bound:
    """The squared loss with `Ridge(1)`, ‖x‖ ≤ 1 and |y|, ‖w‖ ≤ radius, in expectation.

    The paper gives only the order. This is radius²·[min(296d/n, 4/√n) + 1/(2n)].

    >>> koren_levy_corollary2(10**6, 5, radius=1)
    Koren–Levy Corollary 2: excess risk ≤ 0.0014805 in expectation
    """
    require(positive, radius=radius)
    unit = koren_levy_theorem1(n, d, alpha=1 / 4, beta=1, loss_range=2, regularizer_range=1 / 2).value
    return Bound("Koren–Levy Corollary 2", radius**2 * min(unit, 4 / math.sqrt(n) + 1 / (2 * n)))


def sharp_expected(
    n: int, d: int, *, alpha: float, beta: float, regularizer_range: float, strength: float = 1.0
) -> Bound:
    """[(1 + K)(1 + β/(2·strength))d/α + B]/(n + 1), K = (3 + √5)/2, for regularised ERM, in expectation.

    >>> sharp_expected(10_000, 5, alpha=0.25, beta=1, regularizer_range=0.5)
    sharp bound on the mean: excess risk ≤ 0.010903 in expectation
    """
    require_sizes(n, d)
    require(positive, alpha=alpha, strength=strength)
    require(number, beta=beta, regularizer_range=regularizer_range)
    total = (1 + K) * (1 + beta / (2 * strength)) * d / alpha + regularizer_range
    return Bound("sharp bound on the mean", total / (n + 1))


def leverage_expected(n: int, d: int, *, kappa: float, regularizer_range: float = 0.0) -> Bound:
    """(κd + B)/(n + 1) for ERM with any convex regulariser or none, in expectation. d counts an intercept.

    `kappa` is the most, over the examples, of the largest φ′² over the least φ″ on the domain. For the
    squared loss with ‖x‖ ≤ 1 and |y|, ‖w‖ ≤ R it is 4R².

    >>> leverage_expected(9_999, 5, kappa=4, regularizer_range=0.5)
    leverage bound on the mean: excess risk ≤ 0.00205 in expectation
    """
    require_sizes(n, d)
    require(number, kappa=kappa, regularizer_range=regularizer_range)
    return Bound("leverage bound on the mean", (kappa * d + regularizer_range) / (n + 1))


def slow_expected(n: int, d: int, *, lipschitz: float, regularizer_range: float, strength: float) -> Bound:
    """G²/strength + B/(n + 1) for regularised ERM with any convex loss, in expectation, whatever d is.

    A strength of order √n makes it the classical rate 1/√n.

    >>> slow_expected(9_999, 5, lipschitz=1, regularizer_range=50, strength=100)
    slow bound on the mean: excess risk ≤ 0.015 in expectation
    """
    require_sizes(n, d)
    require(positive, strength=strength)
    require(number, lipschitz=lipschitz, regularizer_range=regularizer_range)
    return Bound("slow bound on the mean", lipschitz**2 / strength + regularizer_range / (n + 1))
