"""Which oracles to try, from the cheapest to the surest."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.rows import Block, Rows
from cvx_expconcave.leave_one_out.iteration import first_lengths, removal
from cvx_expconcave.leave_one_out.local_model import LocalModel, Whitened
from cvx_expconcave.leave_one_out.remainders import (
    Expansion,
    Oracle,
    Remainder,
    exact_rows,
    ranges,
    select,
    single_rounding,
    single_rows,
    third_moments,
)
from cvx_expconcave.losses.base import ExpandableLoss

_HEAVY_COUNTS = (0, 8, 32, 128, 512, 2048, 8192)
_FEW_ROWS = 200  # up to here, exact passes cost less than planning
_FOLDS_SAMPLED = 4096
_EXACT_COST = 8  # of a row in double precision, against one in single


class Stage(NamedTuple):
    oracle: Oracle | None
    reads_rows: bool  # whether each call is a pass over all the rows


def stages(model: LocalModel, rows: Rows, positions: Array | None) -> Iterator[Stage]:
    """Each stage is prepared only if the ones before it left some fold open."""
    loss = model.loss
    if loss.quadratic:
        yield Stage(None, False)
        return
    if isinstance(loss, ExpandableLoss) and rows.count > _FEW_ROWS and model.basis.size:
        folds, size = rows.count if positions is None else len(positions), model.basis.shape[1]
        step = 1 + folds // _FOLDS_SAMPLED
        sample = rows.take(np.arange(0, folds, step) if positions is None else positions[::step])
        heavy, least_range = _split(model, loss, rows, first_lengths(removal(model, sample)))
        exact = exact_rows(loss, heavy)

        def light(block: Block) -> Whitened:
            whitened = model.whiten(block)
            return select(whitened, np.flatnonzero(~np.isin(block.position, heavy.block.position)))

        # The tensor costs size³ for each row and each fold; a pass costs about 4·size + 100 for each pair.
        if not loss.stable_change or size**3 * (rows.count + 3 * folds) < folds * rows.count * (
            4 * size + 100
        ):
            moments = (
                rows.reduce(lambda block: third_moments(loss, light(block))) if loss.stable_change else None
            )
            yield Stage(
                partial(_both, exact, Expansion(loss, moments, least_range, heavy.block.position)), False
            )
        if loss.stable_change:

            def single(own: Whitened, steps: Array, pads: Array) -> Remainder:
                total = rows.reduce(
                    lambda block: single_rows(loss, light(block))(own, steps, pads), Remainder.plus
                )
                return single_rounding(total, steps)

            yield Stage(partial(_both, exact, single), True)

    def double(own: Whitened, steps: Array, pads: Array) -> Remainder:
        return rows.reduce(
            lambda block: exact_rows(loss, model.whiten(block))(own, steps, pads), Remainder.plus
        )

    yield Stage(double, True)


def _both(first: Oracle, second: Oracle, own: Whitened, steps: Array, pads: Array) -> Remainder:
    return first(own, steps, pads).plus(second(own, steps, pads))


def _split(model: LocalModel, loss: ExpandableLoss, rows: Rows, lengths: Array) -> tuple[Whitened, float]:
    """The rows of least range, to be treated exactly in every fold, and the least range of the others.

    One outlier, or one row near a hinge's margin, would otherwise spoil the expansion for every fold.
    """
    most = max(count for count in _HEAVY_COUNTS if count < rows.count / 2) + 1

    def shortest(reach: Array, position: Array) -> tuple[Array, Array]:
        keep = np.argpartition(reach, most)[:most] if len(reach) > most else slice(None)
        return reach[keep], position[keep]

    def merge(left: Any, right: Any) -> tuple[Array, Array]:
        return shortest(*map(np.concatenate, zip(left, right)))

    reach, position = rows.reduce(
        lambda block: shortest(ranges(loss, model.whiten(block)), block.position), merge
    )
    order = np.argsort(reach)
    reach, position = np.append(reach[order], np.inf), position[order]

    def cost(count: int) -> float:
        with np.errstate(all="ignore"):
            t = 1.125 * lengths / reach[count]
            settles = 2 * loss.taylor_error(t) * lengths * model.stretch < model.tolerance
            passes = np.where(settles, 0, np.where(loss.stable_change & (t < 0.5), 1, 2 * _EXACT_COST))
        return _EXACT_COST * count + rows.count * float(passes.mean())

    count = min((count for count in _HEAVY_COUNTS if count < len(reach) - 1 or not count), key=cost)
    return model.whiten(rows.take(np.sort(position[:count]))), float(reach[count])
