"""A checked inequality, and a report of several."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cvx_expconcave.arrays import EPS, Array
from cvx_expconcave.auditor.pictures import plot_checks, plot_rows
from cvx_expconcave.data.labels import unknown_name
from cvx_expconcave.display import plain, table
from cvx_expconcave.results import Result

if TYPE_CHECKING:
    import pandas as pd

Verdict = Literal["holds", "violated", "undecided", "not applicable"]

TIGHT = 1e-5  # sides that agree within a doubt this small, relative to their size, are equal


@dataclass(frozen=True, eq=False)
class Sides(Result):
    """Both sides of an inequality at many places: the positions of rows, or the rounds of a run."""

    position: Array
    lhs: Array
    rhs: Array


@dataclass(frozen=True, eq=False, repr=False)
class Check(Result):
    """One inequality, lhs ≤ rhs, at the place where it comes nearest to failing.

    Attributes:
        verdict: "violated" only if lhs exceeds rhs by more than `doubt`. Where it is "holds", lhs ≤ rhs
            is true of the numbers too: sides that are equal within a negligible doubt are given as equal.
        statement: The inequality, in symbols.
        doubt: How far rounding and the solvers' error bounds could move lhs − rhs.
        row: The label of the worst row, for a statement about each row.
        vacuous: Whether it bounds a rise in loss by more than any loss varies over the folds.
        searched: Whether a claim about all points was only searched for a violation, not proved.
        probability: For a statement that holds only with some probability, that probability.
        note: The premise that fails, where the verdict is "not applicable"; or a remark.
        by_row: Both sides by row: for all of up to 5,000 rows, else for an even sample and the worst.
        witness: For a search, the point where it came nearest to a violation, or found one.
        meaning: The inequality, in a line of words.
        bounds_stability: Whether lhs is the stability, of its row or on average.

    >>> Check.compare("example", 1.0, 4.0).verdict, Check.compare("example", 1.0, 0.9, doubt=0.2).verdict
    ('holds', 'undecided')
    """

    name: str
    lhs: float
    rhs: float
    verdict: Verdict
    statement: str = ""
    doubt: float = 0.0
    row: Any = None
    vacuous: bool = False
    searched: bool = False
    probability: float | None = None
    note: str = ""
    by_row: Sides | None = None
    witness: Mapping[str, Any] | None = None
    meaning: str = ""
    bounds_stability: bool = False

    @classmethod
    def compare(cls, name: str, lhs: float, rhs: float, doubt: float = 0.0, **details: Any) -> "Check":
        """Judge lhs ≤ rhs, allowing for `doubt` and for rounding. `details` are the other attributes."""
        lhs, rhs = float(lhs), float(rhs)
        size = max((abs(side) for side in (lhs, rhs) if np.isfinite(side)), default=0.0)
        doubt = float(doubt) + 8 * EPS * size
        verdict: Verdict = "undecided"
        if lhs - rhs > doubt:
            verdict = "violated"
        elif rhs == np.inf or rhs - lhs >= doubt or (doubt <= TIGHT * size and not np.isnan(lhs - rhs)):
            verdict, lhs = "holds", min(lhs, rhs)
        return cls(name, lhs, rhs, verdict, doubt=doubt, **details)

    @classmethod
    def not_applicable(cls, name: str, premise: str, **details: Any) -> "Check":
        """A statement whose premise fails. Both sides are NaN."""
        return cls(name, np.nan, np.nan, "not applicable", note=premise, **details)

    @property
    def tightness(self) -> float:
        """lhs / rhs: 1 where the bound is attained, and near 0 where it is loose."""
        if self.lhs == self.rhs:
            return 1.0
        return self.lhs / self.rhs if self.rhs else self.lhs * np.inf

    @property
    def remarks(self) -> str:
        """The qualifications of the verdict, in words."""
        chance = "" if self.probability is None else f"with probability {self.probability:.6g}"
        parts = "vacuous" * self.vacuous, "searched, not proved" * self.searched, chance, self.note
        return "; ".join(filter(None, parts))

    def plot(self, ax: Any = None) -> Any:
        """Draw each row's measured side against its bound. Returns the matplotlib axes."""
        return plot_rows(self, ax)

    def __repr__(self) -> str:
        sides = "" if self.verdict == "not applicable" else f", {self.lhs:.6g} against {self.rhs:.6g}"
        place = "" if self.row is None else f" in row {self.row}"
        remarks = self.remarks and f" ({self.remarks})"
        return plain(f"{self.name}: {self.verdict}{sides}{place}{remarks}")


@dataclass(frozen=True, eq=False, repr=False)
class Report(Result, Mapping[str, Check]):
    """The checks of an audit: a mapping from name to `Check`.

    Attributes:
        checks: The checks, in order.
        title: What was audited.
        constants: The constants that the checks used, if there are any.
        stability: For a fit, how much a row's loss rises when it is left out, on average. It is None
            unless every fold was given.

    >>> report = Report((Check.compare("example", 1.0, 4.0),))
    >>> report.ok, report["example"].tightness
    (True, 0.25)
    """

    checks: tuple[Check, ...]
    title: str = "Audit"
    constants: Any = None
    stability: float | None = None

    def __getitem__(self, name: str) -> Check:
        for check in self.checks:
            if check.name == name:
                return check
        raise KeyError(str(unknown_name("check", name, self)))

    def __iter__(self) -> Iterator[str]:
        return (check.name for check in self.checks)

    def __len__(self) -> int:
        return len(self.checks)

    @property
    def ok(self) -> bool:
        """Whether no check is violated."""
        return all(check.verdict != "violated" for check in self.checks)

    @property
    def best_bound(self) -> Check | None:
        """The check with the least finite bound on `stability`, of those that are not below it."""
        bounds = (
            c for c in self.checks if c.bounds_stability and not c.by_row and c.rhs >= (1 - TIGHT) * c.lhs
        )
        return min((check for check in bounds if check.rhs < np.inf), key=lambda c: c.rhs, default=None)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each check."""
        import pandas as pd

        figures = "verdict", "lhs", "rhs", "tightness", "doubt", "row"
        names = *figures, "vacuous", "searched", "probability", "statement", "note"
        cells = [[getattr(check, name) for name in names] for check in self.checks]
        frame = pd.DataFrame(cells, pd.Index(list(self), name="check"), names)
        return frame.assign(row=pd.Series([check.row for check in self.checks], frame.index, object))

    def plot(self, ax: Any = None) -> Any:
        """Draw each check's measured side against its bound. Returns the matplotlib axes."""
        return plot_checks(self, ax)

    def summary(self) -> str:
        """The answer alone: the stability, the best bound on it, Lemma 5's claims, and anything violated."""
        verdicts = Counter(check.verdict for check in self.checks)
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
        lines, leading = [f"{self.title}: {counts.replace('holds', 'hold')}"], []
        if self.stability is not None:
            lines.append(
                f"Stability: a row's loss rises by {self.stability:.4g} on average when it is left out"
            )
            if best := self.best_bound:
                ratio = f", {1 / best.tightness:.3g} times that" if best.tightness > 0 else ""
                lines.append(f"Best bound: {best.rhs:.4g}{ratio}, from {best.name}")
            leading = [check for check in self.checks if check.name.startswith("lemma5_")]
        leading += [check for check in self.checks if check.verdict == "violated" and check not in leading]
        return "\n".join(
            map(plain, [*lines, *(f"{_in_words(check)}: {_outcome(check)}" for check in leading)])
        )

    def __repr__(self) -> str:
        remarks: dict[str, list[str]] = {}
        for check in self.checks:
            remarks.setdefault(check.remarks, []).append(check.name)
        header = "check", "verdict", "lhs", "rhs", "tightness", "worst row"
        return "\n".join(
            [
                self.summary(),
                "",
                *([] if self.constants is None else [str(self.constants)]),
                table(header, map(_cells, self.checks)),
                *(plain(f"{', '.join(names)}: {remark}") for remark, names in remarks.items() if remark),
                "",
                *(plain(f"{c.name}: {words}") for c in self.checks if (words := c.meaning or c.statement)),
            ]
        ).rstrip()


def _in_words(check: Check) -> str:
    return check.name + (f" ({words})" if (words := check.meaning or check.statement) else "")


def _outcome(check: Check) -> str:
    if check.verdict == "not applicable":
        return f"not applicable, as {check.note}"
    place = "" if check.row is None else f" in row {check.row}"
    return f"{check.verdict}, {check.lhs:.4g} against {check.rhs:.4g}{place}"


def _cells(check: Check) -> tuple[object, ...]:
    figures = ("" if np.isnan(x) else f"{x:.4g}" for x in (check.lhs, check.rhs, check.tightness))
    return check.name, check.verdict, *figures, "" if check.row is None else check.row
