"""Which oracles for the remainder to try, from the cheapest to the surest.

    expansion      the rows' third moments: no pass, and d³ for each fold
    single pass    every row for every fold, in single precision, for a loss with `TaylorBounds`
    plain pass     the same in double precision for any other, with one bound on all the rows' curvature
    double pass    in double precision, with each row's curvature watched

In the first two, a few heavy rows are summed exactly. One outlier, or one row near a hinge's margin, would
otherwise spoil the bound for every fold. The order of the stages affects only the cost. The bounds rest on
the least range from `_heavy_rows`, or on the ranges of the derivatives in `envelope.py`.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array, row_norms
from cvx_expconcave.data.rows import Block, Rows
from cvx_expconcave.data.top import lowest_rows
from cvx_expconcave.folds.envelope import Envelope, envelope, strays
from cvx_expconcave.folds.expansion import ErrorModel, Expansion, Relative, third_moments
from cvx_expconcave.folds.local_model import LocalModel, Whitened
from cvx_expconcave.folds.remainders import (
    Oracle,
    Remainder,
    exact_rows,
    ranges,
    single_rounding,
    single_rows,
)
from cvx_expconcave.folds.split import Split
from cvx_expconcave.losses.base import TaylorBounds

# Tuned.
_HEAVY_COUNTS = (0, 8, 32, 128, 512, 2048, 8192)  # the cost is flat enough that a factor of 4 loses little
_FEW_ROWS = 200  # up to here, exact passes cost less than planning
_FEW_FOLDS = 16  # and so they do for this many folds, where the plan needs an envelope
_FOLDS_SAMPLED = 4096  # enough to show the longest thousandth of the steps
_COVERED = 0.5, 0.9, 0.99, 0.999  # the shares of the steps that the radii of an envelope cover
_EXACT_COST = 8  # of a row in double precision, against one in single
_WATCHED_COST = 6  # of a row whose curvature is watched by intervals, against one in a plain pass

# Needed by the bounds.
_SINGLE_RANGE = 1e8  # of a whitened row's length, within which no term that matters leaves single precision


class Stage(NamedTuple):
    name: str
    oracle: Oracle | None
    reads_rows: bool  # whether each call is a pass over all the rows


ONE_STEP = Stage("one step", None, False)  # a quadratic has no remainder


def stages(model: LocalModel, rows: Rows, positions: Array | None) -> Iterator[Stage]:
    """Each stage is prepared only if the ones before it left some fold open."""
    loss = model.loss
    if loss.parabolic:
        yield ONE_STEP
        return
    folds = rows.count if positions is None else len(positions)
    if rows.count > _FEW_ROWS and model.basis.size:
        step = 1 + folds // _FOLDS_SAMPLED
        sample = rows.take(np.arange(0, folds, step) if positions is None else positions[::step])
        downdate = Split(sample, ()).downdate(model)
        lengths, single = downdate.first_lengths, 1 / _SINGLE_RANGE < downdate.length.max() < _SINGLE_RANGE
        expanded = _worth_a_tensor(model.basis.shape[1], rows.count, folds)
        if single and loss.expansion:
            yield from _relative_stages(model, loss.expansion, rows, lengths, expanded)
        elif single and folds > _FEW_FOLDS:
            yield from _enveloped_stages(model, rows, lengths, expanded)
    yield Stage("double pass", partial(_pass, model, rows, True), True)


def _worth_a_tensor(size: int, rows: int, folds: int) -> bool:
    """It costs size³ for each row and each fold; a pass costs about 4·size + 100 for each pair."""
    return size**3 * (rows + 3 * folds) < folds * rows * (4 * size + 100)


def _relative_stages(
    model: LocalModel, taylor: TaylorBounds, rows: Rows, lengths: Array, expanded: bool
) -> Iterator[Stage]:
    loss, (heavy, least_range) = model.loss, _heavy_rows(model, taylor, rows, lengths)
    if expanded or loss.kinked:  # between its kinks such a loss is quadratic, and needs no moments
        yield Stage(
            "expansion", _expansion(model, rows, heavy, Relative(taylor, least_range), not loss.kinked), False
        )

    def single(own: Whitened, steps: Array, pads: Array) -> Remainder:
        def summarise(block: Block) -> Remainder:
            return single_rows(loss, taylor, _light(model, heavy, block))(own, steps, pads)

        return single_rounding(rows.reduce(summarise, Remainder.plus), steps)

    if not loss.kinked:
        yield Stage("single pass", partial(_both, exact_rows(loss, heavy), single), True)


def _enveloped_stages(model: LocalModel, rows: Rows, lengths: Array, expanded: bool) -> Iterator[Stage]:
    """The heavy rows are those that stray from the expansion within the radius that promises least work."""
    padded = 1.125 * lengths + 3 * model.tolerance / (model.row_gain or 1.0)
    if not len(finite := padded[padded < _SINGLE_RANGE]):
        return
    radii = np.unique(np.append(1.05 * np.quantile(finite, _COVERED, method="higher"), 2 * finite.max()))
    bounds, counts = envelope(model, rows, radii, expanded)

    @np.errstate(all="ignore")
    def cost(rung: int) -> float:
        errors = bounds.up_to(rung)(lengths, padded)[0]
        left = 1 - (2 * errors * lengths * model.row_gain < model.tolerance).mean()
        return _WATCHED_COST * counts[rung] + rows.count * float(left)

    rung = min(
        np.flatnonzero(counts <= min(_HEAVY_COUNTS[-1], rows.count / 8)).tolist(), key=cost, default=-1
    )
    positions = strays(model, rows, radii[: rung + 1], expanded) if counts[: rung + 1].any() else slice(0)
    if expanded or rung >= 0:
        heavy = model.whiten(rows.take(positions))
        yield Stage("derived expansion", _expansion(model, rows, heavy, bounds.up_to(rung), expanded), False)
    yield Stage("plain pass", partial(_plain_pass, model, rows, bounds), True)


def _plain_pass(
    model: LocalModel, rows: Rows, bounds: Envelope, own: Whitened, steps: Array, pads: Array
) -> Remainder:
    change = bounds.change(row_norms(steps) + pads)
    return _pass(model, rows, False, own, steps, pads)._replace(excess=change, change=change)


def _pass(
    model: LocalModel, rows: Rows, watched: bool, own: Whitened, steps: Array, pads: Array
) -> Remainder:
    return rows.reduce(
        lambda block: exact_rows(model.loss, model.whiten(block), watched)(own, steps, pads), Remainder.plus
    )


def _expansion(
    model: LocalModel, rows: Rows, heavy: Whitened, errors: ErrorModel, third_order: bool
) -> Oracle:
    loss, moments = model.loss, None
    if third_order:
        moments = rows.reduce(lambda block: third_moments(loss, _light(model, heavy, block)))
    return partial(_both, exact_rows(loss, heavy), Expansion(loss, moments, heavy.position, errors))


def _both(first: Oracle, second: Oracle, own: Whitened, steps: Array, pads: Array) -> Remainder:
    return first(own, steps, pads).plus(second(own, steps, pads))


def _light(model: LocalModel, heavy: Whitened, block: Block) -> Whitened:
    return model.whiten(block).select(np.flatnonzero(~np.isin(block.position, heavy.position)))


def _heavy_rows(
    model: LocalModel, taylor: TaylorBounds, rows: Rows, lengths: Array
) -> tuple[Whitened, float]:
    """As many of the rows of least range as minimises the expected work, and the others' least range."""
    most = max(count for count in _HEAVY_COUNTS if count < rows.count / 2) + 1
    reach, position = lowest_rows(rows, lambda block: ranges(taylor, model.whiten(block)), most)
    reach = np.append(reach, np.inf)

    @np.errstate(all="ignore")
    def cost(count: int) -> float:
        t = 1.125 * lengths / reach[count]
        expands = 2 * taylor.taylor_error(t) * lengths * model.row_gain < model.tolerance
        passes = np.where(expands, 0, np.where((t < 0.5) & (not model.loss.kinked), 1, 2 * _EXACT_COST))
        return _EXACT_COST * count + rows.count * float(passes.mean())

    count = min((count for count in _HEAVY_COUNTS if count < len(reach) - 1 or not count), key=cost)
    return model.whiten(rows.take(np.sort(position[:count]))), float(reach[count])
