"""A statement that an audit checks, and the kind that is a formula in each fold's figures."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.auditor.enclosure import Enclosure
from cvx_expconcave.auditor.fits.figures import Figures
from cvx_expconcave.auditor.fits.setting import Setting, require
from cvx_expconcave.auditor.report import Check
from cvx_expconcave.auditor.tally import Tally, tally
from cvx_expconcave.data.labels import unknown_name
from cvx_expconcave.errors import DataError

_OVER = "rows", "mean", "sum"


class Statement(ABC):
    """It is judged in two steps, so that all statements share one pass over the folds."""

    name: str
    statement: str  # in symbols
    meaning: str  # in words
    needs_norm: ClassVar[bool] = False  # whether it says nothing if H is singular

    def summarise(self, figures: Figures) -> Any:
        """What it needs of one block: None, or something with a `merge` method."""
        return None

    @abstractmethod
    def conclude(self, setting: Setting, summary: Any) -> Check:
        """Either step may raise `NotApplicable`."""


class _Rows(NamedTuple):
    tally: Tally
    on_stability: bool

    def merge(self, other: "_Rows") -> "_Rows":
        return self._replace(tally=self.tally.merge(other.tally))


class _Sums(NamedTuple):
    """Of each side: the enclosure of its sum over the rows, or of the one number that it is."""

    sides: Array
    by_row: Array
    still: bool
    on_stability: bool

    def merge(self, other: "_Sums") -> "_Sums":
        sides = self.sides + np.where(self.by_row, other.sides, 0.0)
        return self._replace(sides=sides, still=self.still and other.still)


@dataclass(frozen=True)
class Inequality(Statement):
    """A claim lhs ≤ rhs about the leave-one-out folds of a fit, for `audit` and `worst_case`.

    Args:
        name: That of its check.
        sides: Maps the `Figures` of some rows to lhs and rhs. Each is a number, or has an entry for each row.
        over: "rows" if it is claimed of each row. With "mean" or "sum", a side by row is averaged or summed.
        statement, meaning: The claim in symbols, and in a line of words.

    >>> import cvx_expconcave as ce
    >>> tangent = ce.Inequality("tangent", lambda f: (f.rise, f.stability))
    >>> fit = ce.ERM(ce.Squared(), [[1.0]] * 3, [0, 1, 5]).solve()
    >>> ce.audit(fit, checks=[tangent])["tangent"].verdict
    'holds'
    """

    name: str
    sides: Callable[[Figures], tuple[Any, ...]]
    _: KW_ONLY
    over: str = "rows"
    statement: str = ""
    meaning: str = ""

    identity: ClassVar[bool] = False  # whether its sides are often equal, which no accuracy could part

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and callable(self.sides)):
            raise DataError("an Inequality takes a name, and a function that returns its two sides")
        if self.over not in _OVER:
            raise unknown_name("choice of over", self.over, _OVER)

    def summarise(self, figures: Figures) -> _Rows | _Sums:
        sides, block, precise = self.sides(figures), figures.block, figures.precise
        if not (isinstance(sides, tuple | list) and len(sides) == 2):
            raise DataError(f"the function of {self.name!r} must return two sides: lhs, rhs")
        ends, on_stability = [self._ends(side, len(precise)) for side in sides], sides[0] is figures.stability
        still = figures.still  # only there may a side be too small to judge
        if self.over != "rows":
            by_row = np.array([[isinstance(side, Enclosure) or np.ndim(side) > 0] for side in sides])
            return _Sums(
                np.array([side.sum(axis=1) for side in ends]), by_row, bool(still.all()), on_stability
            )
        kept = slice(None) if block.regular.all() else np.flatnonzero(block.regular)
        lhs, rhs = (np.broadcast_to(side, (3, len(precise)))[:, kept] for side in ends)
        position, precise = block.rows.position[kept], precise[kept]
        sample = np.flatnonzero(position % figures.setting.stride == 0)
        return _Rows(tally(lhs, rhs, position, still[kept], sample, precise & self.identity), on_stability)

    def _ends(self, side: Any, count: int) -> Array:
        ends = side.ends if isinstance(side, Enclosure) else np.array([np.asarray(side, float)] * 3)
        if side is None or ends.shape not in ((3,), (3, count)):
            raise DataError(f"each side of {self.name!r} must be a number, or have an entry for each row")
        return ends.reshape(3, -1)

    def conclude(self, setting: Setting, summary: _Rows | _Sums) -> Check:
        if isinstance(summary, _Rows):
            return by_fold(self.name, setting, summary.tally, summary.on_stability)
        require(setting.complete, "not every row's fold was given")
        is_mean = self.over == "mean"
        require(not (is_mean and setting.hull.passed_over), f"the mean takes in {setting.irregular}")
        lhs, rhs = summary.sides / np.where(summary.by_row & is_mean, setting.n, 1)
        found = tally(lhs, rhs, precise=summary.still)
        return found.check(self.name, bounds_stability=summary.on_stability and is_mean)


def by_fold(name: str, setting: Setting, found: Tally, on_stability: bool) -> Check:
    """The check of a statement about each fold."""
    require(setting.hull.passed_over < setting.hull.count, "no fold is unique with a finite held-out loss")
    note = f"passes over {setting.irregular}" if setting.hull.passed_over else ""
    return found.check(name, setting.fit.problem.row_labels, note=note, bounds_stability=on_stability)
