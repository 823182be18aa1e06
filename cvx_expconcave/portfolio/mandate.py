"""A portfolio's limits, and the nearest portfolio within them that can be traded."""

from dataclasses import dataclass
from functools import cached_property, reduce
from numbers import Real
from operator import and_
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.domains import Domain, L1Ball, Simplex
from cvx_expconcave.domains.base import as_domain
from cvx_expconcave.domains.build import build_region
from cvx_expconcave.domains.limits import Limit, bounds
from cvx_expconcave.domains.region import Position, Region
from cvx_expconcave.errors import DataError


@dataclass(frozen=True)
class Budget(Domain):
    """Σw = 1."""

    def limits(self, columns: Columns) -> list[Limit]:
        return [Limit("Budget", "equal", np.ones(1), np.ones((1, len(columns))))]


@dataclass(frozen=True, eq=False)
class _Untradable(Domain):
    """Weights that cannot be changed; NaN for the others."""

    pins: Array

    def limits(self, columns: Columns) -> list[Limit]:
        lower = bounds("untradable.lower", "lower", self.pins, columns)
        return lower + bounds("untradable.upper", "upper", self.pins, columns)


def portfolio_domain(domain: Any, short: Any) -> Domain:
    """The domain with Σw = 1, and with short positions that total at most `short` (True sets no limit)."""
    if not isinstance(short, Real) or not float(short) >= 0:
        raise DataError(f"short must be False, True or the largest total short position, not {short!r}")
    parts = () if domain is None else as_domain(domain).parts
    if any(isinstance(part, Simplex) for part in parts):
        if short:
            raise DataError("a Simplex rules out short positions; set caps with Box(upper=...) instead")
        return reduce(and_, parts)
    base = Simplex() if not short else Budget() if short is True else Budget() & L1Ball(1 + 2 * float(short))
    return reduce(and_, parts, base)


class Mandate:
    """Limits that have met a market's assets. It remembers its last answer, so each run makes its own."""

    def __init__(self, domain: Domain | None, short: bool | float, columns: Columns) -> None:
        self.domain, self.columns, self.short = portfolio_domain(domain, short), columns, bool(short)
        self.plain = domain is None and (short is True or not short)  # projections have a closed form
        self._pinned: tuple[bytes, Region] | None = None
        self._last: tuple[Region, Position] | None = None

    @cached_property
    def region(self) -> Region:
        return build_region(self.domain, self.columns)

    def pinned(self, pins: Array) -> Region:
        """The region in which each weight equals its pin, unless that is NaN."""
        if np.isnan(pins).all():
            return self.region
        if self._pinned is None or self._pinned[0] != pins.tobytes():
            self._pinned = pins.tobytes(), build_region(self.domain & _Untradable(pins), self.columns)
        return self._pinned[1]

    def nearest(self, target: Array, pins: Array | None = None) -> Array:
        """The Euclidean projection. Raises `InfeasibleDomainError` if the pins leave no portfolio."""
        pins = np.full(len(target), np.nan) if pins is None else pins
        if self.plain:
            return self._spread(target, pins)
        region = self.pinned(pins)
        position = region.nearest(target, self._last[1] if self._last and self._last[0] is region else None)
        self._last = region, position
        return position.point

    def allows(self, weights: Array) -> bool:
        return bool(np.abs(self.nearest(weights) - weights).max() <= 1e-9)

    def _spread(self, target: Array, pins: Array) -> Array:
        """Share the surplus equally among the free weights, dropping those that it would make negative."""
        free = np.isnan(pins)
        weights = np.where(free, target, pins)
        while free.any():
            surplus = 1 - weights.sum()
            if abs(surplus) > 1e-14:  # rounding is no reason to buy an asset
                weights[free] += surplus / np.count_nonzero(free)
            negative = weights < 0
            if self.short or not negative.any():
                break
            weights[negative], free[negative] = 0.0, False
        return weights
