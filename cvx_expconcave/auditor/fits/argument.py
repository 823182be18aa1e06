"""The audit of one fit: its statements, judged in one pass over its folds."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cvx_expconcave.auditor.fits.figures import Figures
from cvx_expconcave.auditor.fits.inequality import Statement
from cvx_expconcave.auditor.fits.setting import NotApplicable, Setting
from cvx_expconcave.auditor.fits.statements import CORRECTED, OF_SUPPLIED_FOLDS, PRINTED
from cvx_expconcave.auditor.report import Check, Report
from cvx_expconcave.constants.hull import FoldBlock, over_folds
from cvx_expconcave.data.labels import repeated, unknown_name
from cvx_expconcave.erm import Fit
from cvx_expconcave.errors import ConvergenceError, DataError, NoMinimizerError
from cvx_expconcave.folds import LeaveOneOut
from cvx_expconcave.inference.arguments import own_folds


def chosen(checks: Any, printed: bool, with_folds: bool = False) -> list[Statement]:
    """The statements for `audit`'s argument `checks`."""
    built_in = PRINTED if printed else CORRECTED
    if checks is None:
        return list((built_in | OF_SUPPLIED_FOLDS if with_folds else built_in).values())
    known, found = built_in | OF_SUPPLIED_FOLDS, []
    for check in checks if isinstance(checks, Iterable) and not isinstance(checks, str) else [checks]:
        if not isinstance(check, str | Statement):
            raise DataError(f"a check is a name or an Inequality(name, function), not {check!r}")
        if isinstance(check, str) and check not in known:
            raise unknown_name("check", check, known)
        found.append(known[check] if isinstance(check, str) else check)
    if twice := repeated(statement.name for statement in found):
        raise DataError(f"two checks are named {twice[0]!r}")
    return found


class _Findings(NamedTuple):
    """A statement's summary is text once a premise has failed."""

    summaries: list[Any]
    stability: float  # ΣΔᵢ

    def merge(self, other: "_Findings") -> "_Findings":
        merged = [
            left if isinstance(left, str | None) else right if isinstance(right, str) else left.merge(right)
            for left, right in zip(self.summaries, other.summaries)
        ]
        return _Findings(merged, self.stability + other.stability)


@dataclass(frozen=True)
class _Judge:
    setting: Setting
    statements: list[Statement]

    def __call__(self, block: FoldBlock) -> _Findings:
        figures, summaries = Figures(self.setting, block), []
        for statement in self.statements:
            try:
                summaries.append(statement.summarise(figures))
            except NotApplicable as premise:
                summaries.append(str(premise))
        return _Findings(summaries, float(figures.stability.value.sum()))

    def rehearse(self) -> list[Any]:
        """On one row, so that what the statements share is ready before it travels to the others."""
        position = np.append(self.setting.survey.weakest.columns[0], 0)[:1]  # which has some weight
        rows, center = self.setting.objective.rows.take(position), self.setting.hull.center
        z, ones = rows.predict(center), np.ones(1)
        return self(FoldBlock(rows, 0 * center[None], 0 * ones, ones, z, z, ones > 0)).summaries


@np.errstate(all="ignore")
def audit_fit(
    fit: Fit,
    statements: list[Statement],
    over: str,
    printed: bool,
    folds: LeaveOneOut | None,
    sigma: float | None,
) -> Report:
    title = f"Audit of Koren and Levy, {'as printed' if printed else 'corrected'}"
    title += "" if sigma is None else f", with σ = {sigma:g} as given"
    if fit.error_bound == np.inf:
        checks = (_inapplicable(statement, "the minimiser is not unique") for statement in statements)
        return Report(tuple(checks), title, stability=_stability_of_one_minimiser(fit))
    folds = fit.leave_one_out() if folds is None else own_folds(fit, folds)
    setting = Setting(fit, folds, over, printed, sigma)
    found, travelling = {}, statements
    if setting.objective.rows.whole is None:
        found = dict(zip((s.name for s in statements), _Judge(setting, statements).rehearse()))
        travelling = [statement for statement in statements if not isinstance(found[statement.name], str)]
    summaries, total = over_folds(setting.objective, folds, _Judge(setting, travelling), _Findings.merge)
    found |= {statement.name: summary for statement, summary in zip(travelling, summaries)}
    checks = (_concluded(statement, setting, found[statement.name]) for statement in statements)
    stability = total / setting.n if setting.complete else None
    return Report(tuple(checks), title, setting.survey.constants, stability)


def _inapplicable(statement: Statement, premise: str) -> Check:
    return Check.not_applicable(
        statement.name, premise, statement=statement.statement, meaning=statement.meaning
    )


def _concluded(statement: Statement, setting: Setting, summary: Any) -> Check:
    if isinstance(summary, str):
        return _inapplicable(statement, summary)
    try:
        check = statement.conclude(setting, summary)
    except NotApplicable as premise:
        return _inapplicable(statement, str(premise))
    if check.verdict == "undecided" and statement.needs_norm and setting.singular:
        return _inapplicable(statement, "H is singular, so it defines no norm")
    # Against the same range whatever the constants, so that a larger bound is never the one left unmarked.
    vacuous = check.bounds_stability and check.rhs > max(setting.observed.constants.C, check.lhs)
    return replace(check, statement=statement.statement, meaning=statement.meaning, vacuous=vacuous)


def _stability_of_one_minimiser(fit: Fit) -> float | None:
    loss = fit.problem.objective.loss

    def rise(block: FoldBlock) -> float:
        rows = block.rows
        return float(rows.weight @ (loss.value(block.held_out, rows.y) - loss.value(block.fitted, rows.y)))

    with suppress(ConvergenceError, NoMinimizerError):
        return float(
            over_folds(fit.problem.objective, fit.leave_one_out(), rise, np.add) / fit.problem.shape[0]
        )
    return None
