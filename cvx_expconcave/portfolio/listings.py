"""Which assets exist, and which can be traded, at the start of each period. Only the past decides."""

import numpy as np

from cvx_expconcave.arrays import Array


def latest(marks: Array) -> Array:
    """For each entry, the last row up to it that is marked in its column, or −1."""
    rows = np.arange(len(marks), dtype=np.int32)[:, None]
    return np.maximum.accumulate(np.where(marks, rows, np.int32(-1)), axis=0)


def carried_forward(prices: Array) -> Array:
    """The last known price in each row; NaN before the first."""
    missing = np.isnan(prices)
    return np.take_along_axis(prices, np.maximum(latest(~missing), 0), 0) if missing.any() else prices


def _before(marks: Array) -> Array:
    return np.vstack([np.zeros_like(marks[:1]), marks[:-1]])


def quotes_behind(relatives: Array) -> Array:
    """Where relatives (NaN if missing) show that there was a price at the start of the period.

    A positive relative ends in a price. An asset's first relative, or its first since a 0, starts from one.
    """
    ended_priced = _before(relatives > 0)
    alive = latest(ended_priced) > latest(_before(relatives == 0))
    return ended_priced | (~alive & ~np.isnan(relatives))


def listed(relatives: Array, quoted: Array, max_gap: float) -> Array:
    """Where an asset has had a price in the last `max_gap` periods, and has not fallen to 0 since."""
    last_quote = latest(quoted)
    alive = last_quote >= np.maximum(latest(_before(relatives == 0)), 0)
    return alive & (np.arange(len(quoted))[:, None] - last_quote <= max_gap)
