"""One problem: its fit, its most influential folds, and a verdict on each."""

import re
import time
import traceback
import warnings
from dataclasses import dataclass, field

import numpy as np

import cvx_expconcave as ce

from . import judge, plain
from .families import draw
from .outcomes import FAULTS, Claim, Verdict
from .paths import counted_fit, counting_folds
from .spec import Spec

_REFUSALS = (ce.ConvergenceError, ce.NoMinimizerError, ce.InfeasibleDomainError)


@dataclass
class Trial:
    verdicts: dict[str, Verdict] = field(default_factory=dict)  # of "fit", then of each "fold <row>"
    paths: set[str] = field(default_factory=set)
    tracebacks: list[str] = field(default_factory=list)
    summary: str = ""
    seconds: float = 0.0

    @property
    def outcomes(self):
        return [verdict.outcome for verdict in self.verdicts.values()]


def highest_leverage(problem):
    """The row of highest leverage in a least-squares fit with a slight ridge."""
    X = problem.X - problem.intercept * problem.X.mean(axis=0)
    X = X * np.sqrt(problem.weight)[:, None] / (np.abs(X).max(axis=0) + 1e-300)
    if len(X) <= X.shape[1]:
        return int(np.argmin(np.linalg.inv(X @ X.T + np.eye(len(X))).diagonal()))
    return int(np.argmax((X @ np.linalg.inv(X.T @ X + 1e-6 * np.eye(X.shape[1])) * X).sum(axis=1)))


def _failure(result, court, problem, error):
    result.tracebacks.append("".join(traceback.format_exception(error)))
    if isinstance(error, _REFUSALS):
        return court.refusal(problem, error)
    return Verdict("crashed", f"{type(error).__name__}: {error}")


def _judge_folds(result, court, problem, fit, rows, chosen):
    """Of the folds of `rows`, or of all, judge the `chosen` one and those of largest shift and bound."""
    try:
        with counting_folds(result.paths):
            folds = fit.leave_one_out(rows)
            points = folds.points
    except Exception as error:
        named = re.match(r"without row (\d+)", str(error))
        row = int(named[1]) if named else chosen
        result.verdicts[f"fold {row}"] = _failure(result, court, problem.without(row), error)
        if row != chosen:
            _judge_folds(result, court, problem, fit, [chosen], chosen)
        return
    origin, design = np.append(fit.w, [fit.intercept] * problem.intercept), problem.design
    offset = getattr(problem, "offsets", np.zeros(len(design)))
    for k in sorted(
        {np.argmax(folds.shifts), np.argmax(folds.error_bounds), np.argmax(folds.rows == chosen)}
    ):
        row, bound = int(folds.rows[k]), float(folds.error_bounds[k])
        verdict = court.answer(problem.without(row), Claim(points[k], bound, origin=origin))
        miss, x = abs(folds.predictions[k] - design[row] @ points[k] - offset[row]), np.abs(design[row])
        allowed = 2 * min(bound, 1e300) * min(np.linalg.norm(x), 1e7) + 1e-12 * x @ (
            abs(points[k]) + abs(origin)
        )
        if verdict.outcome not in FAULTS and not miss <= allowed + 1e-15 * abs(offset[row]):
            verdict = Verdict("wrong prediction", f"{miss:.2g} from that of its own weights")
        result.verdicts[f"fold {row}"] = verdict


def examine(problem, row, alone=False):
    """Judge the fit and this row's fold and, unless that is asked for `alone`, the most influential folds."""
    result, court = Trial(summary=problem.summary), judge if isinstance(problem, Spec) else plain
    try:
        fit = counted_fit(problem, result.paths)
    except Exception as error:
        result.verdicts["fit"] = _failure(result, court, problem, error)
        return result
    n, point = len(problem.X), np.append(fit.w, [fit.intercept] * problem.intercept)
    result.verdicts["fit"] = court.answer(
        problem, Claim(point, fit.error_bound, fit.objective * n, fit.gap * n)
    )
    if alone:
        rows = [row]
    else:
        rows = None if problem.affords_every_fold else sorted({row, highest_leverage(problem)})
    _judge_folds(result, court, problem, fit, rows, row)
    return result


def trial(family, seed, alone=False):
    start, problem = time.process_time(), draw(family, seed)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # cvxpy's, on atoms that it rounds
        result = examine(problem, seed % len(problem.X), alone)
    result.seconds = time.process_time() - start
    return result
