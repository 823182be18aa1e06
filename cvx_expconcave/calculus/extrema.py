"""An upper bound on a term's maximum over each row's interval, by interval branch and bound (Hansen, 1980).

Over a piece of width w, a term h is at most the top of its range. If the range of h′ keeps one sign, h is at
most its value at one end; and in any case at most its value in the middle plus w·max|h′|/2, which converges
as w². Pieces are cut up, the worst first, until their bounds are near the best value seen. The result is the
largest bound of any piece, so it is true wherever the search stops.
"""

from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import EPS, Array
from cvx_expconcave.calculus.tape import tape
from cvx_expconcave.calculus.terms import ONE, Term, derivative

TOLERANCE = 1e-9  # relative: a bound this near a value that was seen is final

# Tuned.
_CUTS = np.linspace(0, 1, 5)
_FINEST = 1e-10  # of its interval, a piece that is cut no further
_PIECES, _LEAST_PIECES = 1 << 17, 96  # of all the rows and of each; a level term would be cut for ever
_HUGE = 1e200  # a value that counts as infinite


class Maximum(NamedTuple):
    bound: Array
    seen: Array  # a value that the term does reach,
    place: Array  # and where


@np.errstate(all="ignore")
def maximise(
    term: Term, crossing: Term, low: Array, high: Array, constants: Array, excuse: Term = ONE
) -> Maximum:
    """`crossing` is 0 where the term is smooth. The finest pieces in which `excuse` may be 0 do not count."""
    count, over_piece, at_point = len(low), tape(term, derivative(term) + crossing, excuse), tape(term)
    seen, place, bound = np.full(count, -np.inf), low.copy(), np.full(count, -np.inf)

    def visit(rows: Array, z: Array) -> Array:
        table = constants[:, rows]
        least, most = at_point.ranges(z, z, table, table)[0]
        better = np.flatnonzero((least > seen[rows]) & np.isfinite(z))
        better = better[np.argsort(least[better])]  # so that each row's best is written last
        seen[rows[better]], place[rows[better]] = least[better], z[better]
        return most

    def judged(rows: Array, low: Array, high: Array) -> Array:
        """A table of pieces: the row, the two ends and the bound."""
        table = constants[:, rows]
        (_, top), (fall, rise), (below, above) = over_piece.ranges(low, high, table, table)
        z = np.where(fall >= 0, high, np.where(rise <= 0, low, (low + high) / 2))
        value, gain = visit(rows, z), np.fmax(rise * (high - z), -fall * (z - low)) * (1 + 4 * EPS)
        top = np.fmin(top, np.where(np.isfinite(z), value + gain + 2 * EPS * np.abs(value), np.inf))
        top[(below <= 0) & (above >= 0) & (high - low <= finest[rows]) & (high - low < np.inf)] = -np.inf
        return np.array([rows, low, high, top])

    rows, finest, spent = np.arange(count), _FINEST * (high - low) + 16 * EPS * np.abs(low), np.zeros(count)
    visit(rows, low), visit(rows, high)
    pieces = judged(rows, low, high)
    while pieces.size:
        rows, (low, high, top) = pieces[0].astype(int), pieces[1:]
        excess, worst = top - seen[rows], np.zeros(count)
        open_ = (excess > TOLERANCE * np.abs(seen[rows])) & (seen[rows] < _HUGE) & (high - low > finest[rows])
        # An infinite bound says nothing, so it is worth a longer search.
        open_ &= spent[rows] < max(_PIECES // count, _LEAST_PIECES) * np.where(top < np.inf, 1, 4)
        np.maximum.at(bound, rows[~open_], top[~open_])
        np.maximum.at(worst, rows[open_], excess[open_])
        cut = open_ & (excess >= worst[rows] / 4)
        nodes = low[cut, None] + (high - low)[cut, None] * _CUTS
        nodes[:, -1], rows = high[cut], np.repeat(rows[cut], len(_CUTS) - 1)
        spent += np.bincount(rows, minlength=count)
        pieces = np.hstack(
            [pieces[:, open_ & ~cut], judged(rows, nodes[:, :-1].ravel(), nodes[:, 1:].ravel())]
        )
    return Maximum(np.where(seen < _HUGE, np.maximum(bound, seen), np.inf), seen, place)
