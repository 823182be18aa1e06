"""Scalar terms in a prediction z and a row's constants, and their symbolic derivatives.

Equal terms are one object (hash consing), so a derivative of any order shares its parts with those before it.
Arithmetic is simplified only where that is exact.

The operations are chosen so that no derivative subtracts nearly equal numbers in the loss's tails:

    log(eᵃ + eᵇ)′ = σ(a − b)a′ + σ(b − a)b′       σ(u)′ = σ(u)σ(−u)u′
    hypot(a, b)′ = ca′ + sb′                      c′ = s(sa′ − cb′)/hypot(a, b)

for the sigmoid σ, c = a/hypot(a, b) and s = b/hypot(a, b). A step counts as constant, so these are the
derivatives between a term's switches; `function.py` accounts for the switches themselves.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from math import isfinite
from threading import RLock
from weakref import WeakValueDictionary

# The leaves. A `ROW` is the row's constant of a given number.
LITERAL, PREDICTION, ROW = range(3)
# Of one argument. `POWER` and `HUBER` have a number too. `EDGE` is 0 from 0 up, and undefined below.
NEGATE, SQUARE, RECIPROCAL, POWER, EXP, LOG, LOG1P, SIGMOID, HUBER, ABS, STEP, EDGE = range(3, 15)
# Of two. `COSINE` is a/hypot(a, b).
ADD, MULTIPLY, MAXIMUM, LOG_ADD_EXP, HYPOT, COSINE = range(15, 21)
_NONNEGATIVE = SQUARE, POWER, EXP, SIGMOID, HUBER, ABS, STEP, HYPOT

REMEMBERED = 1 << 10  # results of each function of terms

# The test for kinks relies on equal terms being one object, so none is forgotten while it is in use.
_IN_USE: "WeakValueDictionary[tuple[int, tuple[Term, ...], float], Term]" = WeakValueDictionary()
_IN_USE_LOCK = RLock()


@dataclass(frozen=True, eq=False, repr=False, slots=True, weakref_slot=True)
class Term:
    operation: int
    arguments: tuple["Term", ...]
    number: float
    varies: bool  # with z

    def __neg__(self) -> "Term":
        if self.operation == LITERAL:
            return literal(-self.number)
        return self.arguments[0] if self.operation == NEGATE else apply(NEGATE, self)

    def __add__(self, other: "Term") -> "Term":
        if _equals(self, 0) or _equals(other, 0):
            return other if _equals(self, 0) else self
        return _folded(ADD, self, other) or apply(ADD, self, other)

    def __sub__(self, other: "Term") -> "Term":
        return self + -other

    def __mul__(self, other: "Term") -> "Term":
        if folded := _folded(MULTIPLY, self, other):
            return folded
        factor, rest = (other, self) if other.operation == LITERAL else (self, other)
        if factor.operation == LITERAL and abs(factor.number) in (0, 1):
            return ZERO if not factor.number else rest if factor.number > 0 else -rest
        if rest.operation == MULTIPLY and (folded := _folded(MULTIPLY, factor, rest.arguments[0])):
            return folded * rest.arguments[1]
        return apply(SQUARE, rest) if factor is rest else apply(MULTIPLY, factor, rest)

    def __truediv__(self, other: "Term") -> "Term":
        return self * other**-1

    def __pow__(self, p: float) -> "Term":
        """A whole power is a product, and takes either sign. Any other is for a base of at least 0."""
        if p % 1:
            return apply(POWER, self, number=p)
        if p < 0:
            exact = (
                self.operation == LITERAL
                and self.number
                and _folded(MULTIPLY, self, literal(1 / self.number))
            )
            return (literal(1 / self.number) if exact else apply(RECIPROCAL, self)) ** -p
        if p < 2:
            return self if p else ONE
        parts = self.arguments if self.operation in (ABS, HYPOT) else [self]  # whose squares have no kink
        return total(part * part for part in parts) ** (p // 2) * self ** (p % 2)


def apply(operation: int, *arguments: Term, number: float = 0.0) -> Term:
    with _IN_USE_LOCK:
        if not (term := _IN_USE.get(key := (operation, arguments, number))):
            varies = operation == PREDICTION or any(argument.varies for argument in arguments)
            term = _IN_USE[key] = Term(operation, arguments, number, varies)
    return term


def literal(number: float) -> Term:
    return apply(LITERAL, number=float(number))


def row_constant(index: int) -> Term:
    return apply(ROW, number=float(index))


Z, ZERO, ONE, TWO = apply(PREDICTION), literal(0), literal(1), literal(2)


def _equals(term: Term, number: float) -> bool:
    return term.operation == LITERAL and term.number == number


def _folded(operation: int, a: Term, b: Term) -> Term | None:
    """The sum or the product of two literals, if it is a float."""
    if not (a.operation == b.operation == LITERAL):
        return None
    rounded = a.number + b.number if operation == ADD else a.number * b.number
    if not isfinite(rounded):
        return None
    x, y = Fraction(a.number), Fraction(b.number)
    return literal(rounded) if rounded == (x + y if operation == ADD else x * y) else None


def total(terms: Iterable[Term]) -> Term:
    """Their sum, as a shallow tree."""
    parts = list(terms)
    if len(parts) < 2:
        return parts[0] if parts else ZERO
    return total(parts[: len(parts) // 2]) + total(parts[len(parts) // 2 :])


def size(term: Term) -> Term:
    """|term|."""
    if term.operation == LITERAL:
        return literal(abs(term.number))
    if term.operation == NEGATE:
        return size(term.arguments[0])
    return term if term.operation in _NONNEGATIVE else apply(ABS, term)


def maximum(a: Term, b: Term) -> Term:
    """With a constant second, where `function.py` looks for it."""
    return apply(MAXIMUM, a, b) if a.varies else apply(MAXIMUM, b, a)


def minimum(a: Term, b: Term) -> Term:
    return -maximum(-a, -b)


def in_order(roots: Iterable[Term]) -> list[Term]:
    """Each part of these terms once, after its arguments."""
    found: dict[Term, None] = {}
    stack = [(root, False) for root in roots][::-1]  # a long stack of terms is too deep for recursion
    while stack:
        term, ready = stack.pop()
        if ready:
            found[term] = None
        elif term not in found:
            stack += [(term, True), *((argument, False) for argument in term.arguments[::-1])]
    return list(found)


def rewritten(term: Term, rule: Callable[[Term, list[Term]], Term]) -> Term:
    """From the leaves up. The rule takes a part, and what its arguments have become."""
    found: dict[Term, Term] = {}
    for part in in_order([term]):
        found[part] = rule(part, [found[argument] for argument in part.arguments])
    return found[term]


@lru_cache(REMEMBERED)
def derivative(term: Term, variable: Term = Z) -> Term:
    """With respect to z, or to any part that varies."""

    def chain_rule(part: Term, rates: list[Term]) -> Term:
        if part is variable:
            return ONE
        if part.operation in (STEP, EDGE) or all(rate is ZERO for rate in rates):
            return ZERO
        return total(partial * rate for partial, rate in zip(_partials(part), rates))

    return rewritten(term, chain_rule)


@lru_cache(REMEMBERED)
def rounding(term: Term) -> Term:
    """A bound on the error of its value in floating point, in roundings and to first order.

    This is running error analysis (Higham, 2002, section 3.3): each operation passes on the errors of its
    arguments by its derivatives, and adds one of its own size.
    """

    def running_error(part: Term, errors: list[Term]) -> Term:
        if not errors or part.operation in (STEP, EDGE):
            return ZERO
        passed = total(size(partial) * error for partial, error in zip(_partials(part), errors))
        return passed if part.operation in (NEGATE, ABS, MAXIMUM) else passed + size(part)

    return rewritten(term, running_error)


def _partials(term: Term) -> tuple[Term, ...]:
    """The derivative of an operation in each of its arguments."""
    a, b, number = term.arguments[0], term.arguments[-1], term.number
    rules = {
        NEGATE: lambda: (-ONE,),
        SQUARE: lambda: (TWO * a,),
        RECIPROCAL: lambda: (-(term * term),),
        POWER: lambda: (literal(number) * a ** (number - 1),),
        EXP: lambda: (term,),
        LOG: lambda: (a**-1,),
        LOG1P: lambda: ((ONE + a) ** -1,),
        SIGMOID: lambda: (term * apply(SIGMOID, -a),),
        HUBER: lambda: (TWO * maximum(minimum(a, literal(number)), literal(-number)),),
        ABS: lambda: (TWO * apply(STEP, a) - ONE,),
        ADD: lambda: (ONE, ONE),
        MULTIPLY: lambda: (b, a),
        MAXIMUM: lambda: (apply(STEP, a - b), ONE - apply(STEP, a - b)),
        LOG_ADD_EXP: lambda: (apply(SIGMOID, a - b), apply(SIGMOID, -(a - b))),
        HYPOT: lambda: (apply(COSINE, a, b), apply(COSINE, b, a)),
        COSINE: lambda: (
            apply(COSINE, b, a) ** 2 / apply(HYPOT, a, b),
            -(apply(COSINE, b, a) * term) / apply(HYPOT, a, b),
        ),
    }
    return rules[term.operation]()
