"""Run the folds through ever surer stages; what none of them settles is refitted."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.labels import quoted
from cvx_expconcave.display import Progress
from cvx_expconcave.domains.region import Region
from cvx_expconcave.engines.choice import solve
from cvx_expconcave.engines.solution import Solution
from cvx_expconcave.errors import ConvergenceError, DataError, NoMinimizerError
from cvx_expconcave.leave_one_out.iteration import Folds, settle
from cvx_expconcave.leave_one_out.local_model import LocalModel, local_model
from cvx_expconcave.leave_one_out.plan import Stage, stages
from cvx_expconcave.leave_one_out.result import LeaveOneOut, assemble
from cvx_expconcave.objective import Objective

MOST_ENTRIES = 500_000_000  # folds × columns
_BATCH_ENTRIES = 1 << 16
_PASS_PAIRS = 1 << 29  # folds × rows in one pass: about a second, so that progress shows


def leave_one_out(
    objective: Objective,
    region: Region,
    solution: Solution,
    row_labels: Sequence[Any],
    positions: Array | None,
) -> LeaveOneOut:
    """The folds at these positions, or all of them."""
    rows = objective.rows
    chosen = np.arange(rows.count) if positions is None else positions
    if len(chosen) * rows.width > MOST_ENTRIES:
        raise DataError(
            f"{len(chosen):,} folds of {rows.width:,} weights would need {8e-9 * len(chosen) * rows.width:.3g} GB, "
            f"above the limit of {8e-9 * MOST_ENTRIES:g} GB; ask for fewer with leave_one_out(rows=...)"
        )
    folds = Folds(np.empty((len(chosen), rows.width)), np.full(len(chosen), np.nan))
    with Progress(len(chosen), "leave-one-out") as progress:
        model = local_model(objective, region, solution) if len(chosen) else None
        if model is not None:
            run_stages(model, objective, stages(model, rows, positions), chosen, folds, progress)
        refit_open(objective, region, solution, row_labels, chosen, folds, progress)
    return assemble(objective, solution, row_labels, positions, folds)


def run_stages(
    model: LocalModel,
    objective: Objective,
    plan: Iterable[Stage],
    positions: Array,
    folds: Folds,
    progress: Progress,
    started: bool = False,
) -> None:
    """Settle what the stages can of the open folds, in place. `started` says that their points are set."""
    rows = objective.rows
    for stage in plan:
        open_ = np.flatnonzero(np.isnan(folds.error_bounds))
        size = max(_BATCH_ENTRIES // rows.width, 256)
        if stage.reads_rows:
            size = max(min(size, _PASS_PAIRS // rows.count), 64)
        for first in range(0, len(open_), size):
            batch = open_[first : first + size]
            start = folds.points[batch] if started else None
            if start is not None:
                start[~np.isfinite(start).all(axis=1)] = model.center
            points, bounds = settle(model, rows.take(_span(positions[batch])), stage.oracle, start)
            folds.points[_span(batch)] = points
            folds.error_bounds[_span(batch)] = bounds if model.unique else bounds + np.inf
            progress.advance(int((~np.isnan(bounds)).sum()))
        if not np.isnan(folds.error_bounds).any():
            return
        started = True


def _span(indices: Array) -> Array | slice:
    """Consecutive indices as a slice, which selects without copying."""
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices


def refit_open(
    objective: Objective,
    region: Region,
    solution: Solution,
    row_labels: Sequence[Any],
    positions: Array,
    folds: Folds,
    progress: Progress,
) -> None:
    """Solve each open fold as a problem of its own, starting from the fit."""
    for k in np.flatnonzero(np.isnan(folds.error_bounds)):
        try:
            refit = solve(objective.without(positions[k]), region, near=solution)
        except (ConvergenceError, NoMinimizerError) as error:
            raise type(error)(f"without row {quoted(row_labels[positions[k]])}, {error}") from None
        folds.points[k], folds.error_bounds[k] = refit.point, refit.error_bound
        progress.advance()
