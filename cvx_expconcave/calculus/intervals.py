"""A tape's ranges over intervals, by interval arithmetic (Moore, 1966).

Each operation maps intervals that hold its arguments to one that holds its result. Every end is moved
outwards by four roundings, which covers the C library's functions, and those built here from two or three of
them. A result is 0 only if it is exactly so: one that underflows keeps its sign. So a range of [0, 0] proves
that a loss is straight there. A lower end is never +∞, nor an upper one −∞, so no sum is undefined.
"""

import numpy as np

from cvx_expconcave.arrays import EPS, Array
from cvx_expconcave.calculus import terms
from cvx_expconcave.calculus.points import WIDTH, cosine, huber, hypot, load, scalar
from cvx_expconcave.kernels import allow_interrupt, compiled

# Needed by the proof.
LEAST = 1e-300  # below it floats lose digits, so a smaller result is only known to lie between 0 and this
_MOST = float(np.finfo(float).max)
_OUTWARDS = 4 * EPS
_POWER_ROUNDING = 1e-12  # p − k may be rounded, which changes xᵖ⁻ᵏ by |log x|·ε·|p − k|, at most 745ε a time

Interval = tuple[float, float]


@scalar
def _max(a: float, b: float) -> float:
    """One instruction, since no NaN arises here."""
    return a if a > b else b


@scalar
def _min(a: float, b: float) -> float:
    return a if a < b else b


@scalar
def _up(x: float) -> float:
    positive = _max(x * (1 + _OUTWARDS), LEAST)
    return positive if x > 0 else _max(x * (1 - _OUTWARDS), -_MOST) if x < -LEAST else 0.0


@scalar
def _outwards(low: float, high: float) -> Interval:
    return -_up(-low), _up(high)


@scalar
def _signed(x: float, sign: float) -> float:
    """A result of a known sign, which may have underflowed."""
    return 0.0 if sign == 0 else np.copysign(_max(abs(x), LEAST), sign)


@scalar
def _times(a: float, b: float) -> float:
    return 0.0 if (a == 0) | (b == 0) else np.copysign(_max(abs(a * b), LEAST), a * b)


@scalar
def _product(a: float, A: float, b: float, B: float) -> Interval:
    p, q, r, s = _times(a, b), _times(a, B), _times(A, b), _times(A, B)
    return _outwards(_min(_min(p, q), _min(r, s)), _max(_max(p, q), _max(r, s)))


@scalar
def _sizes(a: float, A: float) -> Interval:
    return _max(_max(a, -A), 0.0), _max(-a, A)


@scalar
def _reciprocal(a: float, A: float) -> Interval:
    near, far = _sizes(a, A)
    low, high = _outwards(1.0 / abs(far), _max(1.0 / abs(near), LEAST))
    return (low, high) if a >= 0 else (-high, -low) if A <= 0 else (-np.inf, np.inf)


@scalar
def _power(a: float, A: float, p: float) -> Interval:
    near, far = _sizes(a, A)
    low, high = (near**p, _signed(far**p, far)) if p > 0 else (far**p, _max(near**p, LEAST))
    return _outwards(low * (1 - _POWER_ROUNDING), high * (1 + _POWER_ROUNDING))


@scalar
def _sigmoid(a: float, A: float) -> Interval:
    return _outwards(1.0 / (1.0 + np.exp(-a)), _max(1.0 / (1.0 + np.exp(-A)), LEAST))


@scalar
def _log_add_exp(a: float, A: float, b: float, B: float) -> Interval:
    most = np.log1p(np.exp(_up(-abs(A - B)) if A != B else 0.0))
    least = np.log1p(np.exp(-_up(abs(a - b)) if a != b else 0.0))
    return _outwards(_max(a, b) - _up(-least), _max(A, B) + _up(_max(most, LEAST)))


@scalar
def _cosine(a: float, A: float, b: float, B: float) -> Interval:
    near, far = _sizes(b, B)
    if (near == 0) & (a <= 0) & (A >= 0):  # the norm's kink, where any direction is a subgradient
        return -1.0, 1.0
    low, high = cosine(a, far if a > 0 else near), cosine(A, near if A > 0 else far)
    return _outwards(_signed(low, a), _signed(high, A))


@scalar
def _execute(
    code: Array, numbers: Array, low: Array, high: Array, least: Array, most: Array,
    first: int, count: int, r: Array,
) -> None:  # fmt: skip
    """As in `points.py`, but each register has the lower ends and then the upper ones.

    In two arrays, a loop would have too many ways to overlap for the compiler to vectorise it.
    """
    for k in range(len(code)):
        operation, a, b, number = code[k, 0], code[k, 1], code[k, 2], numbers[k]
        if operation == terms.LITERAL:
            for i in range(count):
                r[k, i], r[k, WIDTH + i] = _min(number, _MOST), _max(number, -_MOST)
        elif operation in (terms.PREDICTION, terms.ROW):
            load(r[k], low if operation == terms.PREDICTION else least[int(number)], first, count)
            load(r[k, WIDTH:], high if operation == terms.PREDICTION else most[int(number)], first, count)
            for i in range(count):  # NaN might be anything
                r[k, i] = _min(r[k, i], _MOST) if r[k, i] >= -np.inf else -np.inf
                r[k, WIDTH + i] = _max(r[k, WIDTH + i], -_MOST) if r[k, WIDTH + i] <= np.inf else np.inf
        elif operation == terms.NEGATE:
            for i in range(count):
                r[k, i], r[k, WIDTH + i] = -r[a, WIDTH + i], -r[a, i]
        elif operation == terms.ADD:
            for i in range(count):
                r[k, i], r[k, WIDTH + i] = _outwards(r[a, i] + r[b, i], r[a, WIDTH + i] + r[b, WIDTH + i])
        elif operation == terms.MULTIPLY:
            for i in range(count):
                r[k, i], r[k, WIDTH + i] = _product(r[a, i], r[a, WIDTH + i], r[b, i], r[b, WIDTH + i])
        elif operation == terms.SQUARE:
            for i in range(count):
                near, far = _sizes(r[a, i], r[a, WIDTH + i])
                r[k, i], r[k, WIDTH + i] = _outwards(near * near, _times(far, far))
        elif operation == terms.RECIPROCAL:
            for i in range(count):
                r[k, i], r[k, WIDTH + i] = _reciprocal(r[a, i], r[a, WIDTH + i])
        elif operation == terms.MAXIMUM:
            for i in range(count):
                r[k, i], r[k, WIDTH + i] = _max(r[a, i], r[b, i]), _max(r[a, WIDTH + i], r[b, WIDTH + i])
        elif operation == terms.ABS:
            for i in range(count):
                r[k, i], r[k, WIDTH + i] = _sizes(r[a, i], r[a, WIDTH + i])
        elif operation == terms.STEP:
            for i in range(count):
                r[k, i], r[k, WIDTH + i] = 1.0 if r[a, i] > 0 else 0.0, 1.0 if r[a, WIDTH + i] >= 0 else 0.0
        elif operation == terms.EDGE:
            for i in range(count):
                r[k, i], r[k, WIDTH + i] = (0.0, 0.0) if r[a, i] >= 0 else (-np.inf, np.inf)
        elif operation == terms.HUBER:
            for i in range(count):
                near, far = _sizes(r[a, i], r[a, WIDTH + i])
                r[k, i], r[k, WIDTH + i] = _outwards(
                    huber(near, number), _signed(huber(far, number), _min(far, number))
                )
        elif operation == terms.HYPOT:
            for i in range(count):
                (near, far), (other_near, other_far) = (
                    _sizes(r[a, i], r[a, WIDTH + i]),
                    _sizes(r[b, i], r[b, WIDTH + i]),
                )
                r[k, i], r[k, WIDTH + i] = _outwards(hypot(near, other_near), hypot(far, other_far))
        elif operation == terms.COSINE:
            for i in range(count):
                r[k, i], r[k, WIDTH + i] = _cosine(r[a, i], r[a, WIDTH + i], r[b, i], r[b, WIDTH + i])
        elif operation == terms.EXP:
            for i in range(count):
                r[k, i], r[k, WIDTH + i] = _outwards(np.exp(r[a, i]), _max(np.exp(r[a, WIDTH + i]), LEAST))
        elif operation == terms.SIGMOID:
            for i in range(count):
                r[k, i], r[k, WIDTH + i] = _sigmoid(r[a, i], r[a, WIDTH + i])
        elif operation == terms.LOG1P:
            for i in range(count):
                r[k, i], r[k, WIDTH + i] = _outwards(
                    np.log1p(_max(r[a, i], -1.0)), np.log1p(_max(r[a, WIDTH + i], -1.0))
                )
        elif operation == terms.LOG:
            for i in range(count):
                r[k, i], r[k, WIDTH + i] = _outwards(
                    np.log(_max(r[a, i], 0.0)), np.log(_max(r[a, WIDTH + i], 0.0))
                )
        elif operation == terms.POWER:
            for i in range(count):
                r[k, i], r[k, WIDTH + i] = _power(r[a, i], r[a, WIDTH + i], number)
        else:
            for i in range(count):
                r[k, i], r[k, WIDTH + i] = _log_add_exp(r[a, i], r[a, WIDTH + i], r[b, i], r[b, WIDTH + i])


@compiled(reorder_sums=False, _nrt=False)
def run(
    code: Array, numbers: Array, outputs: Array, low: Array, high: Array, least: Array, most: Array,
    r: Array, out: Array,
) -> None:  # fmt: skip
    """The predictions lie from `low` to `high`, and the rows' constants from `least` to `most`."""
    for first in range(0, len(low), WIDTH):
        count = min(WIDTH, len(low) - first)
        _execute(code, numbers, low, high, least, most, first, count, r)
        for j in range(len(outputs)):
            for i in range(count):
                out[j, 0, np.uint64(first + i)] = r[outputs[j], i]
                out[j, 1, np.uint64(first + i)] = r[outputs[j], WIDTH + i]
        allow_interrupt(4 * count * len(code))
