"""A search for small data on which a check is tight, or false.

It is an evolution strategy: a few of the best problems are kept, and each trial changes one of them. Extreme
cases tend to have equal rows and very unequal scales, which a local method is slow to find, so the changes
include copying a row and rescaling by orders of magnitude.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.auditor.entry import audit
from cvx_expconcave.auditor.fits.argument import chosen
from cvx_expconcave.auditor.report import Check
from cvx_expconcave.data.arguments import whole
from cvx_expconcave.display import Progress, plain
from cvx_expconcave.domains import Box, Domain, L2Ball, Simplex
from cvx_expconcave.erm import ERM
from cvx_expconcave.errors import DataError, ExpConcaveError
from cvx_expconcave.losses import Logistic, Loss, PortfolioLog, Squared, SquaredHinge, as_loss
from cvx_expconcave.penalties import Penalty, Ridge
from cvx_expconcave.results import Result

# Tuned.
_KEPT = 6
_FRESH = 0.15  # the share of the trials, at the start, that are drawn afresh
_FIRST_ROWS = 8


@dataclass(frozen=True, eq=False, repr=False)
class WorstCase(Result):
    """The problem on which a check came nearest to failing, or failed.

    Attributes:
        problem: Auditing its fit with the same arguments gives `check` again.
        X, y: Its data.
        trials: How many problems were tried.

    >>> import cvx_expconcave as ce
    >>> worst = ce.worst_case("lemma7", form="printed")
    >>> ce.audit(worst.problem.solve(), form="printed").ok
    False
    """

    problem: ERM
    X: Array
    y: Array | None
    check: Check
    trials: int

    @property
    def tightness(self) -> float:
        """lhs / rhs, which is above 1 for a counterexample."""
        return self.check.tightness

    def __repr__(self) -> str:
        return (
            plain(f"Tightness {self.tightness:.4g} after {self.trials:,} trials, on {self.problem}")
            + f"\n{self.check}"
        )


class _Trial(NamedTuple):
    loss: Loss
    domain: Domain
    X: Array
    y: Array  # a classifier takes the signs

    @property
    def data(self) -> tuple[Array, Array | None]:
        if isinstance(self.loss, PortfolioLog):
            return np.abs(self.X), None
        return self.X, {"none": None, "classes": np.where(self.y < 0, -1, 1)}.get(self.loss.targets, self.y)


def worst_case(
    check: Any,
    loss: Loss | None = None,
    *,
    domain: Domain | None = None,
    regularizer: Penalty = Ridge(1.0),  # noqa: B008 (it is immutable)
    intercept: bool = False,
    columns: int | None = None,
    most_rows: int = 12,
    constants: str = "auto",
    form: str = "corrected",
    trials: int = 2000,
    seed: int = 0,
) -> WorstCase:
    """Search for data that make a check tight. It stops at the first violation.

    Args:
        check: The name of a check of `audit`, or an `Inequality`. The search is led by the ratio of its
            sides, so it does best where both are positive.
        loss, domain: By default it tries the squared, logistic, squared hinge and portfolio losses, on balls,
            boxes and the simplex.
        columns: By default it tries one to three. A domain that fixes their number needs it.
        most_rows: The most rows that a problem may have.
        constants, form: As for `audit`.
        trials: The most problems to try. Each takes some milliseconds.

    >>> import cvx_expconcave as ce
    >>> ce.worst_case("lemma7", form="printed").check.verdict
    'violated'
    """
    (statement,), random = chosen([check], form == "printed"), np.random.default_rng(seed)
    loss, columns = loss and as_loss(loss), columns if columns is None else whole(columns, "columns")
    trials, most_rows = whole(trials, "trials"), whole(most_rows, "most_rows", 2)
    best: list[tuple[float, _Trial, ERM, Check]] = []
    obstacle = ""
    with Progress(trials, "searching") as progress:
        for done in range(1, trials + 1):
            if best and done > _FRESH * trials:
                trial = _changed(best[int(len(best) * random.random() ** 2)][1], most_rows, random)
            else:
                trial = _drawn(loss, domain, columns, min(most_rows, _FIRST_ROWS), random)
            progress.advance(1)
            try:
                problem = ERM(
                    trial.loss, *trial.data, domain=trial.domain, regularizer=regularizer, intercept=intercept
                )
                folds = (fit := problem.solve()).leave_one_out()
            except ExpConcaveError as error:
                hint = "; give columns= if the domain fixes them" if domain and not columns else ""
                obstacle = f"{error}{hint}"
                continue
            found = audit(fit, constants, form, checks=[statement], folds=folds)[statement.name]
            if found.verdict == "not applicable":
                obstacle = found.note
                continue
            # A newcomer wins a tie, so that the search drifts across a plateau.
            best = sorted([(_score(found), trial, problem, found), *best], key=lambda kept: -kept[0])[:_KEPT]
            if found.verdict == "violated":
                break
    if not best:
        raise DataError(f"{statement.name} could be checked on none of the problems tried: {obstacle}")
    _, trial, problem, found = best[0]
    return WorstCase(problem, *trial.data, found, done)


def _score(check: Check) -> float:
    """The tightness beyond doubt, so that rounding is never rewarded."""
    if check.verdict == "violated":
        return np.inf
    with suppress(ZeroDivisionError):
        lhs, rhs = check.lhs - check.doubt, check.rhs + check.doubt
        return float(np.nan_to_num((lhs - rhs) / (abs(lhs) + abs(rhs)), nan=-1.0))
    return -1.0


def _drawn(
    loss: Loss | None, domain: Domain | None, columns: int | None, most_rows: int, random: np.random.Generator
) -> _Trial:
    loss = loss or (Squared(), Logistic(), SquaredHinge(), PortfolioLog())[random.integers(4)]
    portfolio, size = isinstance(loss, PortfolioLog), 10 ** random.uniform(-1.5, 1)
    domain = domain or (Simplex() if portfolio else (L2Ball(size), Box(0, size))[random.integers(2)])
    shape = random.integers(2, most_rows + 1), columns or random.integers(1 + portfolio, 4)
    y = random.random(shape[0])  # which every family takes
    if loss.targets == "classes":
        y[::2] *= -1
    return _Trial(loss, domain, random.normal(size=shape) * 10 ** random.uniform(-1, 1), y)


def _changed(trial: _Trial, most_rows: int, random: np.random.Generator) -> _Trial:
    """Some entries of [X, y] are nudged, rescaled or negated; or a row is copied or dropped."""
    table, step = np.column_stack([trial.X, trial.y]), 10 ** random.uniform(-2, 0.3)
    count, (row, other) = len(table), random.integers(len(table), size=2)
    rows, columns = (slice(None), row)[random.integers(2)], (slice(None), slice(-1), -1)[random.integers(3)]
    match random.integers(9):
        case 0 | 1:
            table[rows, columns] += (
                step * (np.abs(table).mean(axis=0) * random.normal(size=table.shape))[rows, columns]
            )
        case 2 | 3 | 4:
            table[rows, columns] *= np.exp(step * random.normal())
        case 5:
            table[row, columns] *= -1
        case 6:
            table = table[[*range(count), row]] if count < most_rows else table
        case 7:
            table[other] = table[row]
        case _:
            table = np.delete(table, row, axis=0) if count > 2 else table
    return trial._replace(X=table[:, :-1], y=table[:, -1])
