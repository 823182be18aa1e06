"""Which oracles to try, from the cheapest to the surest."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array, row_dots
from cvx_expconcave.data.rows import Block, Rows
from cvx_expconcave.leave_one_out.expansion import Doubts, Expansion, Probed, Proved, probe, third_moments
from cvx_expconcave.leave_one_out.iteration import first_lengths, removal
from cvx_expconcave.leave_one_out.local_model import LocalModel, Whitened
from cvx_expconcave.leave_one_out.remainders import (
    Oracle,
    Remainder,
    exact_rows,
    ranges,
    select,
    single_rounding,
    single_rows,
)
from cvx_expconcave.losses.base import ExpandableLoss

_HEAVY_COUNTS = (0, 8, 32, 128, 512, 2048, 8192)
_FEW_ROWS = 200  # up to here, exact passes cost less than planning
_FOLDS_SAMPLED = 4096
_RADII = 2.0 ** np.arange(-4, 1)  # at which a custom loss is probed, beside the longest steps
_PROBED_HEAVY_PER_COLUMN = 12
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
    folds = rows.count if positions is None else len(positions)
    if rows.count > _FEW_ROWS and model.basis.size:
        step = 1 + folds // _FOLDS_SAMPLED
        sample = rows.take(np.arange(0, folds, step) if positions is None else positions[::step])
        lengths = first_lengths(removal(model, sample))
        expanded = _worth_a_tensor(model.basis.shape[1], rows.count, folds)
        if isinstance(loss, ExpandableLoss):
            yield from _proved_stages(model, loss, rows, lengths, expanded)
        elif folds > _FEW_ROWS:
            yield _probed_stage(model, rows, lengths, expanded)

    def double(own: Whitened, steps: Array, pads: Array) -> Remainder:
        return rows.reduce(
            lambda block: exact_rows(loss, model.whiten(block))(own, steps, pads), Remainder.plus
        )

    yield Stage(double, True)


def _worth_a_tensor(size: int, rows: int, folds: int) -> bool:
    """It costs size³ for each row and each fold; a pass costs about 4·size + 100 for each pair."""
    return size**3 * (rows + 3 * folds) < folds * rows * (4 * size + 100)


def _proved_stages(
    model: LocalModel, loss: ExpandableLoss, rows: Rows, lengths: Array, expanded: bool
) -> Iterator[Stage]:
    heavy, least_range = _split(model, loss, rows, lengths)
    if expanded or not loss.stable_change:
        yield _expansion(model, rows, heavy, Proved(loss, least_range), loss.stable_change)

    def single(own: Whitened, steps: Array, pads: Array) -> Remainder:
        total = rows.reduce(
            lambda block: single_rows(loss, _light(model, heavy, block))(own, steps, pads), Remainder.plus
        )
        return single_rounding(total, steps)

    if loss.stable_change:
        yield Stage(partial(_both, exact_rows(loss, heavy), single), True)


def _probed_stage(model: LocalModel, rows: Rows, lengths: Array, expanded: bool) -> Stage:
    """For a custom loss. The rows that stray most from the expansion, as at a kink, are the heavy ones."""
    loss, longest = model.loss, np.quantile(lengths, 0.999, method="lower")
    radii = 1.2 * longest * _RADII + 3 * model.tolerance / model.stretch

    def steadiness(whitened: Whitened) -> Array:
        return -probe(loss, whitened, radii[-1], expanded)[0] * row_dots(whitened.Z, whitened.Z)

    def grams(block: Block) -> Array:
        light = _light(model, heavy, block)
        gram = light.block._replace(X=light.Z).gram
        return np.array([[gram(sizes) for sizes in probe(loss, light, radius, expanded)] for radius in radii])

    count = min(_PROBED_HEAVY_PER_COLUMN * model.basis.shape[1], rows.count // 8)
    heavy = model.whiten(rows.take(np.sort(_lowest(model, rows, steadiness, count)[1])))
    norms = np.linalg.eigvalsh(rows.reduce(grams))[..., -1]
    return _expansion(model, rows, heavy, Probed(radii, *norms.T), expanded)


def _expansion(model: LocalModel, rows: Rows, heavy: Whitened, doubts: Doubts, third_order: bool) -> Stage:
    loss, moments = model.loss, None
    if third_order:
        moments = rows.reduce(lambda block: third_moments(loss, _light(model, heavy, block)))
    others = Expansion(loss, moments, heavy.block.position, doubts)
    return Stage(partial(_both, exact_rows(loss, heavy), others), False)


def _both(first: Oracle, second: Oracle, own: Whitened, steps: Array, pads: Array) -> Remainder:
    return first(own, steps, pads).plus(second(own, steps, pads))


def _light(model: LocalModel, heavy: Whitened, block: Block) -> Whitened:
    return select(model.whiten(block), np.flatnonzero(~np.isin(block.position, heavy.block.position)))


def _lowest(
    model: LocalModel, rows: Rows, score: Callable[[Whitened], Array], count: int
) -> tuple[Array, Array]:
    """So many of the lowest scores, in order, and their rows' positions."""

    def lowest(scores: Array, position: Array) -> tuple[Array, Array]:
        keep = np.argpartition(scores, count)[:count] if len(scores) > count else slice(None)
        return scores[keep], position[keep]

    scores, position = rows.reduce(
        lambda block: lowest(score(model.whiten(block)), block.position),
        lambda left, right: lowest(*map(np.concatenate, zip(left, right))),
    )
    order = np.argsort(scores)
    return scores[order], position[order]


def _split(model: LocalModel, loss: ExpandableLoss, rows: Rows, lengths: Array) -> tuple[Whitened, float]:
    """The rows of least range, to be treated exactly in every fold, and the least range of the others.

    One outlier, or one row near a hinge's margin, would otherwise spoil the expansion for every fold.
    """
    most = max(count for count in _HEAVY_COUNTS if count < rows.count / 2) + 1
    reach, position = _lowest(model, rows, partial(ranges, loss), most)
    reach = np.append(reach, np.inf)

    def cost(count: int) -> float:
        with np.errstate(all="ignore"):
            t = 1.125 * lengths / reach[count]
            settles = 2 * loss.taylor_error(t) * lengths * model.row_stretch < model.tolerance
            passes = np.where(settles, 0, np.where(loss.stable_change & (t < 0.5), 1, 2 * _EXACT_COST))
        return _EXACT_COST * count + rows.count * float(passes.mean())

    count = min((count for count in _HEAVY_COUNTS if count < len(reach) - 1 or not count), key=cost)
    return model.whiten(rows.take(np.sort(position[:count]))), float(reach[count])
