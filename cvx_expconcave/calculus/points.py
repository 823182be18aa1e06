"""A tape's values at points, in floating point.

Each operation runs over a few hundred predictions at once, so interpreting it costs next to nothing. Zero
times anything is zero, since a branch that is not taken, or a term of weight 0, may well be infinite.
"""

from functools import lru_cache

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.calculus import terms
from cvx_expconcave.calculus.terms import Term, apply
from cvx_expconcave.kernels import allow_interrupt, compiled

WIDTH = 248  # tuned: predictions at once. They stay in cache, and their registers do not share its sets

# They allocate nothing, so the online loops, which keep no reference counts, can call them too.
scalar = compiled(reorder_sums=False, _nrt=False, forceinline=True)


@lru_cache(terms.REMEMBERED)
def lowered(term: Term) -> Term:
    """With σ(±u) and log(eᵃ + eᵇ) spelt out in exp(−|u|), so that they share that one costly call."""
    return terms.rewritten(term, _lowered_part)


def _lowered_part(term: Term, arguments: list[Term]) -> Term:
    if term.operation not in (terms.SIGMOID, terms.LOG_ADD_EXP):
        return apply(term.operation, *arguments, number=term.number)
    u = arguments[0] if term.operation == terms.SIGMOID else arguments[0] - arguments[1]
    decay = apply(terms.EXP, -terms.size(u))
    if term.operation == terms.SIGMOID:
        return apply(terms.MAXIMUM, decay, apply(terms.STEP, u)) / (terms.ONE + decay)
    return apply(terms.MAXIMUM, *arguments) + apply(terms.LOG1P, decay)


@scalar
def hypot(a: float, b: float) -> float:
    """Several times faster than the C library's, and right to two roundings."""
    far, near = max(abs(a), abs(b)), min(abs(a), abs(b))
    return far * np.sqrt(1.0 + (near / far) ** 2) if 0 < far < np.inf else far


@scalar
def cosine(a: float, b: float) -> float:
    return 0.0 if a == 0 else np.sign(a) if abs(a) == np.inf else a / hypot(a, b)


@scalar
def huber(x: float, width: float) -> float:
    """cvxpy's: x² within the width."""
    inner = min(abs(x), width)
    return inner * (2.0 * abs(x) - inner) if inner else 0.0


@scalar
def load(register: Array, source: Array, first: int, count: int) -> None:
    """Fill a register from a vector that is repeated end to end."""
    done, at = 0, first if first < len(source) else 0 if len(source) == 1 else first % len(source)
    while done < count:
        run = min(count - done, len(source) - at)
        for i in range(run):
            register[np.uint64(done + i)] = source[np.uint64(at + i)]
        done, at = done + run, 0


@scalar
def execute(
    code: Array, numbers: Array, z: Array, constants: Array, first: int, count: int, r: Array
) -> None:
    """Leave in row k of the registers `r` the result of operation k, at `count` predictions from `first`."""
    for k in range(len(code)):
        operation, a, b, number = code[k, 0], code[k, 1], code[k, 2], numbers[k]
        if operation == terms.LITERAL:
            for i in range(count):
                r[k, i] = number
        elif operation == terms.PREDICTION:
            load(r[k], z, first, count)
        elif operation == terms.ROW:
            load(r[k], constants[int(number)], first, count)
        elif operation == terms.NEGATE:
            for i in range(count):
                r[k, i] = -r[a, i]
        elif operation == terms.ADD:
            for i in range(count):
                r[k, i] = r[a, i] + r[b, i]
        elif operation in (terms.MULTIPLY, terms.SQUARE):
            for i in range(count):
                r[k, i] = 0.0 if (r[a, i] == 0) | (r[b, i] == 0) else r[a, i] * r[b, i]
        elif operation == terms.RECIPROCAL:
            for i in range(count):
                r[k, i] = 1.0 / (r[a, i] + 0.0)  # so that −0 is 0
        elif operation == terms.MAXIMUM:
            for i in range(count):
                r[k, i] = r[b, i] if r[a, i] < r[b, i] else r[a, i]
        elif operation == terms.ABS:
            for i in range(count):
                r[k, i] = abs(r[a, i])
        elif operation == terms.STEP:
            for i in range(count):
                r[k, i] = 1.0 if r[a, i] > 0 else 0.0
        elif operation == terms.EDGE:
            for i in range(count):
                r[k, i] = 0.0 if r[a, i] >= 0 else np.nan
        elif operation == terms.HUBER:
            for i in range(count):
                r[k, i] = huber(r[a, i], number)
        elif operation == terms.HYPOT:
            for i in range(count):
                r[k, i] = hypot(r[a, i], r[b, i])
        elif operation == terms.COSINE:
            for i in range(count):
                r[k, i] = cosine(r[a, i], r[b, i])
        elif operation == terms.EXP:
            for i in range(count):
                r[k, i] = np.exp(r[a, i])
        elif operation == terms.LOG1P:
            for i in range(count):
                r[k, i] = np.log1p(r[a, i])
        elif operation == terms.LOG:
            for i in range(count):
                r[k, i] = np.log(r[a, i])
        else:
            for i in range(count):
                r[k, i] = abs(r[a, i]) ** number


@compiled(reorder_sums=False, _nrt=False)
def run(
    code: Array, numbers: Array, outputs: Array, z: Array, constants: Array, r: Array, out: Array
) -> None:
    for first in range(0, len(z), WIDTH):
        count = min(WIDTH, len(z) - first)
        execute(code, numbers, z, constants, first, count, r)
        for j in range(len(outputs)):
            for i in range(count):
                out[j, np.uint64(first + i)] = r[outputs[j], i]
        allow_interrupt(count * len(code))
