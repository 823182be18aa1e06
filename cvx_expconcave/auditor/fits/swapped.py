"""Lemma 5's second claim, with the roles of the fit and the fold swapped so that h = fᵢ is convex.

Its norm takes every gradient at ŵᵢ, so each fold would cost a pass over the data. One matrix that lies above
all those norms gives a lower bound on each right side. Only the rows that it leaves in doubt, or that may be
the worst, get their pass.
"""

import numpy as np

from cvx_expconcave.arrays import Array, Matrix
from cvx_expconcave.auditor.fits.gradients import Gram, LocalNorm, gradient_gram
from cvx_expconcave.auditor.fits.span import Span
from cvx_expconcave.auditor.tally import Tally, tally, vanishes
from cvx_expconcave.constants.hull import FoldBlock, Hull
from cvx_expconcave.data.rows import Block
from cvx_expconcave.data.top import Top
from cvx_expconcave.problem.objective import Objective

_WORK_FOR_WORST = 4e7  # in multiplications: to find the worst row
_WORK_FOR_VERDICT = 3e10  # and to settle the verdict


def _passes(objective: Objective, span: Span, work: float, least: int, most: int) -> int:
    count, width = objective.rows.count, len(span.ridge)
    return int(np.clip(work / ((count * objective.rows.width + width**2) * width), least, most))


class Screen:
    def __init__(self, objective: Objective, span: Span, hull: Hull, sigma: float) -> None:
        loss = objective.loss

        def envelope(block: Block) -> Array:
            with np.errstate(all="ignore"):
                low, high = block.plus_offset(hull.range(block.X))
                below, above = loss.slope_range(low, high, block.y)
                return span.gram(block, (block.weight * np.maximum(-below, above)) ** 2)

        matrix = objective.rows.reduce(envelope)
        self.envelope = LocalNorm(span, Gram(matrix, 0.0), sigma) if np.isfinite(matrix).all() else None
        self.most = _passes(objective, span, _WORK_FOR_VERDICT, 8, 512)

    def __call__(
        self, block: FoldBlock, X: Matrix, stability: Array, slope_size: Array, precise: Array, stride: int
    ) -> tuple[Top, Tally]:
        """The folds whose left side is highest against the lower bound, and a sample of both, not judged.

        X is the block's rows in the span's coordinates.
        """
        position = block.rows.position
        least = 2 * (slope_size[0] * (0.0 if self.envelope is None else self.envelope.norm.dual(X))) ** 2
        ratio = stability[2] / least
        ratio = np.where(precise & vanishes(stability), 0.0, np.where(np.isnan(ratio), np.inf, ratio))
        columns = position, block.moves, block.errors, stability.T, slope_size.T, precise
        sample = np.flatnonzero(block.regular & (position % stride == 0))
        sides = np.array([position[sample], stability[1, sample], least[sample]])
        return Top.of(self.most, np.where(block.regular, ratio, -np.inf), *columns), Tally({}, 0.0, [sides])


def judge_suspects(objective: Objective, span: Span, center: Array, sigma: float, suspects: Top) -> Tally:
    """Evaluate the suspects exactly, worst first, until the others cannot matter."""
    found, worst = Tally({}, 0.0, []), -np.inf
    enough, left = _passes(objective, span, _WORK_FOR_WORST, 1, 64), suspects.rest
    for done, (ratio, *fold) in enumerate(zip(suspects.keys, *suspects.columns)):
        if done and ("violated" in found.worst or ratio <= 1) and (ratio <= worst or done >= enough):
            left = ratio
            break
        position, move, error, stability, slope_size, precise = fold
        gram = gradient_gram(objective, span, center + move, error if error < np.inf else 0.0)
        rhs = np.array([0.0, np.nan, np.inf])
        if np.isfinite(gram.matrix).all():
            dual = LocalNorm(span, gram, sigma).dual(span.of(objective.rows.take(np.array([position])).X))
            rhs = 2 * (slope_size * dual[:, 0]) ** 2
        found = found.merge(tally(stability, rhs, np.array([position]), precise))
        worst = max(worst, stability[1] / rhs[1]) if rhs[1] > 0 else worst
    if left > 1:  # more suspects than passes
        found = found.merge(Tally({"open": found.outcome()[1]._replace(key=np.inf, doubt=np.inf)}, 0.0, []))
    return found
