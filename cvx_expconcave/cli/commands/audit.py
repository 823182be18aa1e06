"""`audit`: the papers' inequalities, checked on a fit."""

from typing import Any

from cvx_expconcave.auditor.entry import audit
from cvx_expconcave.auditor.report import Report
from cvx_expconcave.cli.commands.fit import fit_record, heading
from cvx_expconcave.cli.options import Fitting, Output, Source
from cvx_expconcave.cli.output import Outcome, deliver
from cvx_expconcave.cli.problems import fitted

_INTERCEPT = "theorem3 and the other bounds in β/λ need a model without an intercept: add --no-intercept"


def run(source: Source, fitting: Fitting, output: Output, constants: str, form: str) -> bool:
    """Whether no check is violated."""
    with fitted(source, fitting) as result:
        report = audit(result.fit, constants=constants, form=form)
        record = report_record(report) | {"fit": fit_record(result)}
    outcome = Outcome(
        [heading(result), report],
        record,
        report.to_frame(),
        lambda figure: report.plot(ax=figure.subplots()),
        result.declared.data.notes + [_INTERCEPT] * result.fit.problem.intercept,
    )
    deliver(outcome, output)
    return report.ok


def report_record(report: Report) -> dict[str, Any]:
    best = report.best_bound
    return {
        "ok": report.ok,
        "stability": report.stability,
        "best_bound": best and best.name,
        "checks": report.to_frame().to_dict("index"),
    }
