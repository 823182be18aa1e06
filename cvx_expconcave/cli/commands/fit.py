"""`fit`: the coefficients, their certificate and, on request, every leave-one-out refit."""

from functools import partial
from pathlib import Path
from typing import Any

from cvx_expconcave.arrays import largest
from cvx_expconcave.cli.options import Fitting, Output, Source
from cvx_expconcave.cli.output import Outcome, deliver
from cvx_expconcave.cli.problems import Fitted, fitted
from cvx_expconcave.cli.tables.lazy import computed
from cvx_expconcave.display import plain, ranking
from cvx_expconcave.erm import certificate_lines, weight_table
from cvx_expconcave.folds import LeaveOneOut
from cvx_expconcave.plots import literal

_ROWS_SHOWN = 50  # a screenful
_BARS = 30  # more labels would overlap
_INFLUENTIAL = 5  # rows, which is enough to start looking


def run(
    source: Source, fitting: Fitting, output: Output, leave_one_out: bool, folds_out: Path | None
) -> None:
    with fitted(source, fitting) as result:
        sections, record = fit_sections(result), fit_record(result)
        other_frames = {}
        if leave_one_out or folds_out:
            folds = result.fit.leave_one_out()
            sections.append(folds)
            record["leave_one_out"] = folds_record(folds)
            if folds_out and hasattr(folds, "to_parquet"):  # the rows may not fit in one file
                folds.to_parquet(folds_out.resolve())
            elif folds_out:
                other_frames[folds_out] = folds.to_frame()
        frame = coefficient_frame(result)
        notes = result.declared.data.notes
        deliver(Outcome(sections, record, frame, partial(_draw, result), notes, other_frames), output)


def coefficient_frame(result: Fitted) -> Any:
    return result.fit.to_frame().set_axis(["coefficient"], axis=1).rename_axis("column")


def heading(result: Fitted) -> str:
    fit, problem = result.fit, result.fit.problem
    traits = [
        f"{result.declared.data.loss} loss",
        "{:,} rows × {:,} columns".format(*problem.shape) + " (standardised)" * bool(result.declared.scaling),
        f"ridge strength {problem.regularizer.modulus:.6g}",
        "with an intercept" if problem.intercept else "no intercept",
    ]
    if (offset := result.declared.data.offset) is not None:
        traits.append(f"offset {offset.name}")
    if problem.classes:
        traits.append(f"positive class {plain(result.positive)}")
    return "\n".join(map(plain, [f"Fit: {', '.join(traits)}", *certificate_lines(fit)]))


def fit_sections(result: Fitted, most: int = _ROWS_SHOWN) -> list[object]:
    sections: list[object] = [heading(result), weight_table(result.fit, "coefficient", most)]
    if binding := result.fit.binding.items():
        sections.append(ranking(("binding limit", "shadow price"), binding, most))
    return sections + [result.path] * bool(result.path)


def fit_record(result: Fitted) -> dict[str, Any]:
    fit, problem, path = result.fit, result.fit.problem, result.path
    record = {
        "coefficients": dict(zip(problem.columns, fit.w)),
        "intercept": fit.intercept,
        "loss": result.declared.data.loss,
        "rows": problem.shape[0],
        "strength": problem.regularizer.modulus,
        "objective": fit.objective,
        "gap": fit.gap,
        "error_bound": fit.error_bound,
        "engine": fit.engine,
        "binding": fit.binding,
    }
    if problem.classes:
        record["positive_class"] = result.positive
    if (offset := result.declared.data.offset) is not None:
        record["offset"] = offset.name
    if result.declared.scaling:
        record["standardization"] = result.declared.scaling
    if path:
        record["penalty_path"] = {"strengths": path.strengths, "risks": path.risks}
    return record


def folds_record(folds: LeaveOneOut) -> dict[str, Any]:
    frame = folds.to_frame()
    top, bound = computed(frame.nlargest(_INFLUENTIAL, "stability"), frame["error_bound"].max())
    return {
        "risk": folds.risk,
        "error_bound": bound,
        "most_influential": [{"row": label, **row} for label, row in zip(top.index, top.to_dict("records"))],
    }


def _draw(result: Fitted, figure: Any) -> None:
    fit, shown = result.fit, largest(result.fit.w, _BARS)
    figure.set_size_inches(12 if result.path else 8, max(4, 1 + len(shown) / 5))
    ax, *others = figure.subplots(1, 2 if result.path else 1, squeeze=False)[0]
    names = [literal(str(fit.problem.columns[j])[:40]) for j in shown]
    ax.barh(range(len(shown)), fit.w[shown], tick_label=names)
    ax.axvline(0, color="0.3", linewidth=0.8)
    ax.invert_yaxis()
    ax.set_xlabel("coefficient" + f" (the {_BARS} largest of {len(fit.w):,})" * (len(fit.w) > _BARS))
    if result.path:
        result.path.plot(*others)
