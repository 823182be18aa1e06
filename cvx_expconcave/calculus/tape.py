"""Terms as a list of operations, in the order in which they are evaluated."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.calculus import intervals, points
from cvx_expconcave.calculus.terms import Term, in_order


class Tape(NamedTuple):
    """Row k of `code` holds an operation, and the rows of its first and its last argument.

    Predictions come in a vector. `constants` has a row for each of the term's, which is repeated to the
    length of that vector.
    """

    code: Array
    numbers: Array
    outputs: Array

    def values(self, z: Array, constants: Array) -> Array:
        """A row for each term, of a `point_tape`."""
        out = np.empty((len(self.outputs), len(z)))
        points.run(*self, _seen(z), _seen(constants), np.empty((len(self.code), points.WIDTH)), out)
        return out

    def ranges(self, low: Array, high: Array, least: Array, most: Array) -> Array:
        """For each term a row of lower bounds and one of upper bounds, for constants within two tables."""
        out, registers = (
            np.empty((len(self.outputs), 2, len(low))),
            np.empty((len(self.code), 2 * points.WIDTH)),
        )
        intervals.run(*self, _seen(low), _seen(high), _seen(least), _seen(most), registers, out)
        return out


def _seen(array: Array) -> Array:
    """As a read-only view, since numba would compile a kernel again for each mix of read-only arguments."""
    view = np.ascontiguousarray(array, float).view()
    view.flags.writeable = False
    return view


@lru_cache(1024)
def point_tape(*outputs: Term) -> Tape:
    return tape(*map(points.lowered, outputs))


@lru_cache(1024)
def tape(*outputs: Term) -> Tape:
    places = {term: place for place, term in enumerate(in_order(outputs))}
    code = [
        (term.operation, *(places[(term.arguments or (term,))[end]] for end in (0, -1))) for term in places
    ]
    return Tape(
        np.array(code, np.uint32),
        np.array([term.number for term in places]),
        np.array([places[term] for term in outputs], np.uint32),
    )
