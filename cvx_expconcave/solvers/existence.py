"""Whether the objective attains its infimum.

It does not if some direction u stays in the domain for ever, raises neither a loss nor the penalty, and
lowers some loss for ever. For the logistic loss that is separation (Albert and Anderson, 1984). With σᵢ the
direction in which row i's loss never rises, such a u is found by a linear program over the recession cone
(Konis, 2007):

    maximise Σ σᵢxᵢ·u over the rows that fall for ever, subject to σᵢxᵢ·u ≥ 0, and xᵢ·u = 0 where σᵢ = 0.

The rows enter as cutting planes, so the program's size does not depend on their number.
"""

from dataclasses import replace

import numpy as np

from cvx_expconcave.arrays import Array, Matrix
from cvx_expconcave.certify.solution import Solution
from cvx_expconcave.conic.kkt import Kkt
from cvx_expconcave.conic.program import ConeProgram
from cvx_expconcave.data.labels import quoted
from cvx_expconcave.data.products import dense, scaled_columns, squared_row_norms
from cvx_expconcave.data.rows import Block
from cvx_expconcave.data.top import Top
from cvx_expconcave.errors import NoMinimizerError
from cvx_expconcave.problem.objective import Objective
from cvx_expconcave.qp.region import Region

# Tuned. Rows have length 1 in the program, whose solver is accurate to 1e-10.
_LEVEL = 1e-9  # a row whose cosine with the direction is smaller than this does not move
_LEAST_GAIN = 1e-7  # of a direction that counts
_ROUNDS = 60  # of cuts; each adds four for every column, and a few rounds are usual
_VANISHED = 18  # a margin past which a loss, exp(−18), may hide in a gap of 1e-8
_COLUMNS_NAMED = 5  # as many as fit in the message


def require_minimizer(objective: Objective, region: Region) -> None:
    """Raise `NoMinimizerError` if there is a direction of escape."""
    loss = objective.loss
    require_finite_intercept(objective)
    if objective.penalty.modulus or (direction := _escape(objective, region)) is None:
        return
    effects = np.abs(direction * objective.rows.column_norms)[: region.width]
    moving = effects > 1e-6 * effects.max()
    names = [quoted(objective.design.columns.names[j]) for j in np.flatnonzero(moving).tolist()]
    which = f" of {', '.join(names)}" if 0 < len(names) <= min(_COLUMNS_NAMED, region.width - 1) else ""
    penalty = "a positive Ridge" if objective.penalty.is_ridge else "a regulariser that penalises them"
    # Only a loss that knows its tails, on weights that no penalty touches, can be followed to a far bound.
    followed = (loss.exponential_tail or loss.barrier_reason) and not (
        moving & region.penalised[: region.width]
    ).any()
    raise NoMinimizerError(
        f"{loss.escape_reason or 'the data is separable'}, so the loss falls without end as the "
        f"weights{which} grow; use {penalty}" + " or a bounded domain" * bool(followed)
    )


def require_attained(objective: Objective, region: Region, solution: Solution) -> None:
    """Far enough along an endless descent the objective looks flat, and a cone program's conditions hold."""

    def flattens(block: Block) -> Array:
        return np.abs(objective.loss.slope(block.predict(solution.point), block.y)) < _LEVEL

    if not objective.loss.smooth or (solution.error_bound == np.inf and objective.rows.any(flattens)):
        require_minimizer(objective, region)


def fades(objective: Objective, point: Array) -> bool:
    """Whether some row's loss still falls, but so slowly that it looks flat."""

    def faint(block: Block) -> Array:
        z = block.predict(point)
        return objective.loss.tails(block.y).endless & (
            np.abs(objective.loss.slope_range(z, z, block.y)) < _LEVEL
        ).all(axis=0)

    return objective.rows.any(faint)


def require_finite_intercept(objective: Objective) -> None:
    """The one way to escape where a ridge or a ball holds the weights."""

    def summarise(block: Block) -> tuple[set[int], bool]:
        signs, endless = objective.loss.tails(block.y)
        return {side for side in (-1, 1) if (signs == side).all()}, bool(endless.any())

    if objective.design.intercept and all(
        objective.rows.reduce(summarise, lambda a, b: (a[0] & b[0], a[1] or b[1]))
    ):
        raise NoMinimizerError("the intercept grows without end, because every row pulls it the same way")


def some_losses_vanish(objective: Objective, point: Array) -> bool:
    """Whether the ridge is faint, and some row is far out on an exponential tail."""

    def far_out(block: Block) -> Array:
        return objective.loss.escape_signs(block.y) * block.predict(point) > _VANISHED

    rows = objective.rows
    faint = objective.penalty.modulus * rows.count <= np.exp(-_VANISHED) * rows.column_norms.max() ** 2
    return bool(faint) and objective.loss.exponential_tail and rows.any(far_out)


def _escape(objective: Objective, region: Region) -> Array | None:
    loss, rows, size = objective.loss, objective.rows, objective.rows.width
    units = 1 / objective.design.column_scales

    def scaled(block: Block) -> tuple[Matrix, Array]:
        X = scaled_columns(block.X, units)
        return X, np.maximum(np.sqrt(squared_row_norms(X)), 1e-300)

    def total(block: Block) -> Array:
        (X, lengths), (signs, endless) = scaled(block), loss.tails(block.y)
        return (signs * endless / lengths) @ X

    def violations(block: Block) -> Top:
        (X, lengths), signs = scaled(block), loss.tails(block.y).signs
        moves = X @ direction / lengths
        sides = np.where(signs == 0, -np.sign(moves), signs)
        top = Top.of(4 * size, -sides * moves, np.arange(len(moves)))
        (worst,) = top.columns
        return top._replace(columns=(dense(X[worst]) * (sides / lengths)[worst, None],))

    if not rows.any(lambda block: loss.tails(block.y).endless):
        return None
    gain, cuts, recession = rows.reduce(total), np.zeros((0, size)), region.recession_cone()
    for _ in range(_ROUNDS):
        direction = _best_direction(recession, units, gain, cuts)
        if not gain @ direction > _LEAST_GAIN:
            return None
        violated = rows.reduce(violations, Top.merge)
        if violated.keys[0] <= min(_LEVEL, 1e-4 * gain @ direction):  # nearly equal columns gain little
            return direction * units if _recedes(recession, direction, units) else None
        cuts = np.vstack([cuts, *violated.columns])
    return None


def _recedes(cone: ConeProgram, direction: Array, units: Array) -> bool:
    """Check in the domain's own units, since in the columns' a small ball can hide within the tolerance."""
    size, length = cone.size, np.abs(direction * units).max()
    kkt = Kkt(cone, np.ones(size), None, np.eye(size), -direction * units / length)
    kkt, state, _ = kkt.solve(kkt.guess()[1])
    nearest = kkt.pair(state).x[:size] * length / units
    return bool(np.abs(nearest - direction).max() < 0.1 * np.abs(direction).max())


def _best_direction(cone: ConeProgram, units: Array, gain: Array, cuts: Array) -> Array:
    """Maximise gain·u over |u| ≤ 1 and cuts·u ≥ 0, with units·u in the cone."""
    size = cone.size
    rows = np.vstack([np.eye(size), -np.eye(size), -cuts]) / units
    program = cone.extended(0, rows, np.append(np.ones(2 * size), np.zeros(len(cuts))))
    kkt = Kkt(replace(program, c=np.pad(-gain / units, (0, len(cone.c) - size))), units)
    return kkt.pair(kkt.guess()[1]).x[:size] / units
