"""From a source of data and the options to a fit."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cvx_expconcave.cli.limits import build_domain
from cvx_expconcave.cli.names import number_list
from cvx_expconcave.cli.options import Fitting, LossName, Source
from cvx_expconcave.cli.tables.lazy import computed, connect, read_lazily
from cvx_expconcave.cli.tables.sheet import from_frame, is_parquet, read_sheet, reading_errors
from cvx_expconcave.cli.tables.training import Training, read_training
from cvx_expconcave.data.dataset import is_lazy
from cvx_expconcave.domains import Domain
from cvx_expconcave.erm import ERM, Fit
from cvx_expconcave.errors import DataError
from cvx_expconcave.inference import PenaltyPath, penalty_path
from cvx_expconcave.losses import Logistic, Loss, Poisson, PortfolioLog, Squared, SquaredHinge
from cvx_expconcave.penalties import Ridge

LOSSES: dict[LossName, Loss] = {
    LossName.SQUARED: Squared(),
    LossName.LOGISTIC: Logistic(),
    LossName.SQUARED_HINGE: SquaredHinge(),
    LossName.POISSON: Poisson(),
    LossName.PORTFOLIO: PortfolioLog(),
}
_BUILT_IN = {"breast-cancer": "load_breast_cancer", "diabetes": "load_diabetes"}


@dataclass(frozen=True)
class Declared:
    """The data and the domain, ready for `ERM`."""

    data: Training
    domain: Domain | None
    scaling: dict[str, dict[str, float]] | None


@dataclass(frozen=True)
class Fitted:
    fit: Fit
    declared: Declared
    positive: Any  # the class that counts as +1
    path: PenaltyPath | None


def declare(source: Source, lazily: bool = False) -> Declared:
    if source.model.standardize and source.model.loss == LossName.PORTFOLIO:
        raise DataError("the portfolio loss takes price relatives as they are; leave out --standardize")
    data, scaling, limits = _read(source, lazily), None, source.limits
    if source.model.standardize:
        X, scaling = _standardized(data.X)
        data = replace(data, X=X)
    if data.loss == LossName.PORTFOLIO:
        limits = replace(limits, simplex=True)
    return Declared(data, build_domain(limits, list(data.X.columns)), scaling)


@contextmanager
def fitted(source: Source, fitting: Fitting) -> Iterator[Fitted]:
    """The fit. The connection to a cluster lasts for the block, since folds and audits need it too."""
    strengths, path = _strengths(fitting.strength), Path(source.name)
    with reading_errors(path), ExitStack() as connection:
        if fitting.scheduler is not None:
            if not is_parquet(path):
                raise DataError(f"--scheduler needs a Parquet file or a folder of them, not {path}")
            connection.enter_context(connect(fitting.scheduler))
        declared = declare(source, lazily=fitting.in_pieces(source.name))
        data = declared.data
        problem = ERM(
            LOSSES[data.loss],
            data.X,
            data.y,
            domain=declared.domain,
            sample_weight=data.weight,
            offset=data.offset,
            intercept=data.loss != LossName.PORTFOLIO if fitting.intercept is None else fitting.intercept,
        )
        curve = penalty_path(problem, strengths) if strengths == "loo" or len(strengths) > 1 else None
        problem = problem.with_regularizer(Ridge(curve.strength if curve else float(strengths[0])))
        fit = problem.solve(fitting.engine.lower(), fitting.solver and fitting.solver.upper())
        yield Fitted(fit, declared, problem.classes and (source.model.positive or problem.classes[1]), curve)


def _strengths(text: str) -> list[float] | str:
    expected = "--strength takes a number, numbers with commas between as in 0.1,1,1000, or loo"
    return "loo" if text.lower() == "loo" else number_list(text, expected)


def _read(source: Source, lazily: bool) -> Training:
    model, path = source.model, Path(source.name)
    if lazily:
        return read_lazily(path, model, source.selection)
    if path.exists():
        return read_training(read_sheet(path, source.reading), model, source.selection)
    if not (loader := _BUILT_IN.get(source.name.lower().replace("_", "-"))):
        raise DataError(f"there is no file {path}, and the built-in tables are {' and '.join(_BUILT_IN)}")
    import sklearn.datasets

    sheet = from_frame(getattr(sklearn.datasets, loader)(as_frame=True).frame, source.reading)
    return read_training(sheet, replace(model, target=model.target or "target"), source.selection)


def _standardized(X: Any) -> tuple[Any, dict[str, dict[str, float]]]:
    """Columns of 0s and 1s stay as they are, so that limits compare the effects of levels, however rare."""
    mean, spread, indicator = computed(X.mean(), X.std(ddof=0), ((X == 0) | (X == 1)).all())
    constant = spread <= 1e-14 * mean.abs()  # it becomes 0
    mean, scale = mean.mask(indicator, 0.0), spread.mask(indicator | constant, 1.0)

    def scaled(rows: Any) -> Any:
        return (rows - mean) / scale

    scaling = {"mean": mean.to_dict(), "scale": scale.to_dict()}
    return X.map_partitions(scaled) if is_lazy(X) else scaled(X), scaling
