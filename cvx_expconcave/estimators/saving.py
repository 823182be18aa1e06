"""Fits and penalty paths without their training data, as an estimator pickles them."""

from dataclasses import replace
from typing import Any, NoReturn

from cvx_expconcave.data.rows import Rows
from cvx_expconcave.erm import ERM, Fit
from cvx_expconcave.errors import DataError
from cvx_expconcave.inference import PenaltyPath

_NO_ROWS = (
    "this needs the training rows, which an estimator leaves behind when it is pickled or returns from a "
    "parallel job; make it with keep_data=True, or fit it again"
)
_NO_REASON = "the reason may name a row, so it is pickled only with keep_data=True"


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise DataError(_NO_ROWS)


class AbsentRows(Rows):
    """Rows of which only the shape is left."""

    reduce = take = without = shifted = _refuse
    column_norms = property(_refuse)  # type: ignore[assignment]

    def __init__(self, count: int, width: int) -> None:
        self.count, self.width = count, width


class ERMWithoutData(ERM):
    """A problem's declarations. It is not a copy, so nothing that the problem has cached comes along."""

    solve = constants = _refuse
    region = row_labels = property(_refuse)  # type: ignore[assignment]

    def __init__(self, problem: ERM) -> None:
        rows = AbsentRows(problem.objective.rows.count, problem.objective.rows.width)
        vars(self).update(objective=problem.objective.with_rows(rows), classes=problem.classes)
        vars(self).update(loss=problem.loss, domain=problem.domain, regularizer=problem.regularizer)
        vars(self).update(_has_offset=problem._has_offset)


def fit_without_data(fit: Fit) -> Fit:
    return replace(fit, problem=ERMWithoutData(fit.problem), solution=fit.solution._replace(local=None))


def path_without_data(path: PenaltyPath) -> PenaltyPath:
    failures = tuple((strength, _NO_REASON) for strength, _ in path.failures)
    return replace(path, fit=fit_without_data(path.fit), failures=failures)
