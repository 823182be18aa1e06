"""`demo`: the main job from end to end, on data that ships with scikit-learn."""

from cvx_expconcave.auditor.entry import audit
from cvx_expconcave.cli.commands.audit import report_record
from cvx_expconcave.cli.commands.fit import fit_record, fit_sections, folds_record
from cvx_expconcave.cli.options import Fitting, Limits, LossName, Model, Source
from cvx_expconcave.cli.output import show
from cvx_expconcave.cli.problems import fitted

_SOURCE = Source("breast-cancer", Model(loss=LossName.LOGISTIC, standardize=True), limits=Limits(ball=3))
_OPENING = "scikit-learn's breast-cancer data (class 1 is benign), with the weights in a ball of radius 3."
_CLOSING = """The same, with every check and option at hand, and for your own file in place of breast-cancer:
  cvx-expconcave fit breast-cancer --standardize --no-intercept --ball 3 --leave-one-out
  cvx-expconcave audit breast-cancer --standardize --no-intercept --ball 3 --constants observed"""


def run(as_json: bool) -> bool:
    """Whether no check is violated."""
    # Theorem 3 needs a model without an intercept.
    with fitted(_SOURCE, Fitting(intercept=False, engine="newton")) as result:
        folds = result.fit.leave_one_out()
        # Over the whole ball σ is about 1e-27, and bounds built on it show nothing.
        report = audit(result.fit, constants="observed", folds=folds)
    record = fit_record(result) | {"leave_one_out": folds_record(folds), "audit": report_record(report)}
    show([_OPENING, *fit_sections(result, most=8), folds, report.summary(), _CLOSING], record, as_json)
    return report.ok
