"""Run the folds through ever surer stages. What none of them certifies is refitted."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array, row_norms
from cvx_expconcave.certify.judge import judge_fold
from cvx_expconcave.certify.solution import Solution
from cvx_expconcave.display import Progress
from cvx_expconcave.errors import ConvergenceError, DataError, NoMinimizerError
from cvx_expconcave.folds.iteration import closed_form, iterate
from cvx_expconcave.folds.local_model import LocalModel, local_model
from cvx_expconcave.folds.plan import ONE_STEP, Stage, stages
from cvx_expconcave.folds.result import LeaveOneOut, assemble, from_predictions
from cvx_expconcave.folds.split import FoldSolutions, Split
from cvx_expconcave.problem.objective import Objective
from cvx_expconcave.qp.region import Region
from cvx_expconcave.solvers.methods import solve, with_hessian
from cvx_expconcave.solvers.row_space import RowSpace, row_space

MOST_ENTRIES = 500_000_000  # folds × columns, which take 4 GB

# Tuned.
_BATCH_ENTRIES = 1 << 16  # folds × columns at once, which stay in cache
_PASS_PAIRS = 1 << 29  # folds × rows in one pass: about a second, so that progress shows


def leave_one_out(
    objective: Objective,
    region: Region,
    solution: Solution,
    row_labels: Sequence[Any],
    positions: Array | None,
) -> LeaveOneOut:
    """The folds at these positions, or all of them, in memory."""
    rows = objective.rows
    count = rows.count if positions is None else len(positions)
    if count * rows.width > MOST_ENTRIES:
        raise DataError(
            f"{count:,} folds of {rows.width:,} weights would need {8e-9 * count * rows.width:.3g} GB, "
            f"above the limit of {8e-9 * MOST_ENTRIES:g} GB; ask for fewer with leave_one_out(rows=...)"
        )
    split = Split.of(rows, row_labels, positions)
    if space := row_space(objective, region, count):
        small = leave_one_out(space.objective, space.region, space.solution, row_labels, positions)
        return _widened(objective, region, solution, split, space, small)
    model = guiding_model(objective, region, solution, count)
    if model and model.loss.parabolic and model.unique and model.solver is None:
        fitted, held_out, bounds = map(
            np.concatenate, zip(*(closed_form(model, piece) for piece in split.pieces()))
        )
        if (bounds <= model.tolerance).all():
            points = partial(_quadratic_points, model, split)
            return from_predictions(objective, solution, split, fitted, held_out, bounds, points)
    plan = () if model is None else stages(model, rows, positions)
    return assemble(objective, solution, split, solve_folds(objective, region, solution, split, model, plan))


def _widened(
    objective: Objective,
    region: Region,
    solution: Solution,
    split: Split,
    space: RowSpace,
    small: LeaveOneOut,
) -> LeaveOneOut:
    """From the same folds in as many columns as rows."""
    bounds = space.bounds(small.points, small.error_bounds, solution.point)
    if not np.isnan(bounds).any():
        fitted, points = split.rows.predict(solution.point), partial(space.widen, small.points)
        return from_predictions(objective, solution, split, fitted, small.predictions, bounds, points)
    folds = FoldSolutions(space.widen(small.points), bounds)
    with Progress(len(split), "leave-one-out") as progress:
        refit_open(objective, region, solution, split, folds, progress)
    return assemble(objective, solution, split, folds)


def _quadratic_points(model: LocalModel, split: Split) -> Array:
    return run_stages(model, [ONE_STEP], split, len(split)).points


def guiding_model(objective: Objective, region: Region, solution: Solution, count: int) -> LocalModel | None:
    """None where this many folds are best refitted one by one."""
    return local_model(objective, region, with_hessian(objective, region, solution, count)) if count else None


def solve_folds(
    objective: Objective,
    region: Region,
    solution: Solution,
    split: Split,
    model: LocalModel | None,
    plan: Iterable[Stage],
) -> FoldSolutions:
    """Each fold of the split, by whatever it takes."""
    with Progress(len(split), "leave-one-out") as progress:
        if model is None:
            folds = split.unsolved()
        else:
            folds = run_stages(model, plan, split, objective.rows.count, progress.advance)
            judge_sample(objective, region, solution, split, folds)
        refit_open(objective, region, solution, split, folds, progress)
    return folds


def judge_sample(
    objective: Objective, region: Region, solution: Solution, split: Split, folds: FoldSolutions
) -> None:
    """Put the first certified fold, and the one that moved most, before the judge, as every refit is."""
    done = np.flatnonzero(~np.isnan(folds.error_bounds))
    if len(done) and not (objective.loss.tested and region.unconstrained):
        moves = row_norms(folds.points[_span(done)] - solution.point)
        for k in {done[0], done[np.argmax(moves)]}:
            judge_fold(
                objective, region, solution, split.rows.position[k], folds.points[k], folds.error_bounds[k]
            )


def run_stages(
    model: LocalModel,
    plan: Iterable[Stage],
    split: Split,
    row_count: int,
    advance: Callable[[int], None] = lambda certified: None,
) -> FoldSolutions:
    """Certify what the stages can of these folds, out of `row_count` rows in all."""
    folds, started = split.unsolved(), False
    for stage in plan:
        open_, size = folds.open, max(_BATCH_ENTRIES // len(model.center), 256)
        if stage.reads_rows:
            size = max(min(size, _PASS_PAIRS // row_count), 64)
        for first in range(0, len(open_), size):
            batch = open_[first : first + size]
            start = folds.points[batch] if started else None
            if start is not None:
                start[~np.isfinite(start).all(axis=1)] = model.center
            span = _span(batch)
            folds.points[span], folds.error_bounds[span] = found = _run_stage(
                model, stage, split.select(span), start
            )
            advance(len(batch) - len(found.open))
        if not len(folds.open):
            break
        started = True
    return folds


def _run_stage(model: LocalModel, stage: Stage, split: Split, start: Array | None) -> FoldSolutions:
    points, bounds = iterate(model, split, stage.oracle, start)
    bounds[model.too_rough(bounds, lambda rough: model.sizes(points[rough]))] = np.nan
    if model.witnessed:
        bounds[~model.witnessed(points)] = np.nan
    return FoldSolutions(points, bounds if model.unique else bounds + np.inf)


def _span(indices: Array) -> Array | slice:
    """Consecutive indices as a slice, which selects without copying."""
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices


def refit_open(
    objective: Objective,
    region: Region,
    solution: Solution,
    split: Split,
    folds: FoldSolutions,
    progress: Progress,
) -> None:
    """Solve each open fold as a problem of its own, starting from the fit."""
    for k in folds.open:
        try:
            refit = solve(split.problem(objective, k), region, near=solution)
        except (ConvergenceError, NoMinimizerError) as error:
            raise type(error)(f"without {split.name(k)}, {error}") from None
        gains = [objective.design.centring.error_norm(point).gain for point in (refit.point, solution.point)]
        # Every fold's bound is in the fit's norm.
        folds.points[k], folds.error_bounds[k] = refit.point, refit.error_bound * max(gains[0] / gains[1], 1)
        progress.advance()
