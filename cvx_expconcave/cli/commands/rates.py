"""`rates`: how the excess risk falls with the sample size and grows with the dimension."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from cvx_expconcave import online, studies
from cvx_expconcave.cli.names import find, find_all, folded, number_list
from cvx_expconcave.cli.options import Design, LossName, Model, Output, Source
from cvx_expconcave.cli.output import Outcome, deliver
from cvx_expconcave.cli.problems import LOSSES, declare
from cvx_expconcave.errors import DataError

_NO_INTERCEPT = "a study fits no intercept, since its bounds allow none; a column of ones can stand in for it"


def run(source: Source, design: Design, output: Output) -> None:
    population, notes = _population(source)
    grid: dict[str, Any] = {
        key: number_list(text, f"--{key} takes sizes with commas between, as in 100,1000")
        for key, text in (("n", design.n), ("d", design.d))
        if text
    }
    study = studies.rate_study(
        population,
        _learners(design),
        **grid,
        repeats=design.repeats,
        confidence=design.confidence,
        seed=design.seed,
        n_jobs=design.jobs,
    )
    frame = study.to_frame()
    record = {
        "exponents": {name: powers._asdict() for name, powers in study.exponents.items()},
        "excess_risk": frame.reset_index().to_dict("records"),
        "repeats": study.repeats,
        "confidence": study.confidence,
    }
    deliver(Outcome([study], record, frame, lambda figure: study.plot(figure.subplots()), notes), output)


def _population(source: Source) -> tuple[Any, list[str]]:
    """A family of distributions, or the rows of a table as the whole population."""
    name = source.name or source.model.loss or "logistic"
    if not source.name or (not Path(name).exists() and folded(name) in map(folded, studies.FAMILIES)):
        if source not in (Source(name), replace(Source(""), model=Model(loss=source.model.loss))):
            raise DataError("a built-in family has its own data, loss and limits; those options need a file")
        return studies.FAMILIES[find(str(name), studies.FAMILIES, "family")], []
    if source.model.offset:
        raise DataError("a study's population has no offset; leave out --offset")
    declared = declare(source)
    data = declared.data
    return studies.Distribution(
        LOSSES[data.loss], data.X, data.y, domain=declared.domain, probabilities=data.weight
    ), data.notes + [_NO_INTERCEPT] * (data.loss != LossName.PORTFOLIO)


def _learners(design: Design) -> dict[str, Any]:
    learners = {
        "erm": studies.RidgeERM(design.strength),
        "erm-sqrt": studies.RidgeERM(design.strength, decay=0.5),
        "ons": online.OnlineNewtonStep,
        "covariance-newton": online.CovarianceNewtonStep,
    }
    return {
        name: learners[name] for name in find_all(design.learner or ["erm", "erm-sqrt"], learners, "learner")
    }
