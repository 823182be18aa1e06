"""Whether the objective is finite somewhere, and whether it attains its infimum."""

from dataclasses import replace
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array, row_norms
from cvx_expconcave.conic.kkt import Kkt
from cvx_expconcave.conic.program import ConeProgram
from cvx_expconcave.data.labels import quoted
from cvx_expconcave.data.rows import Block, dense
from cvx_expconcave.domains.region import Region
from cvx_expconcave.errors import NoMinimizerError
from cvx_expconcave.objective import Objective
from cvx_expconcave.regularizers import Ridge

_LEVEL = 1e-9  # a row whose cosine with the direction is smaller than this does not move
_ROUNDS = 60
_COLUMNS_NAMED = 5


def require_minimizer(objective: Objective, region: Region) -> None:
    """Raise `NoMinimizerError` if some direction within the domain lowers some losses and raises none."""
    loss, regularizer = objective.loss, objective.regularizer
    require_finite_intercept(objective)
    unpenalised = isinstance(regularizer, Ridge) and not regularizer.strength
    if loss.escape_reason and unpenalised and (direction := _escape(objective, region)) is not None:
        effects = np.abs(direction * objective.rows.column_norms)[: region.width]
        names = [
            quoted(objective.columns.names[j])
            for j in np.flatnonzero(effects > 1e-6 * effects.max()).tolist()
        ]
        which = f" of {', '.join(names)}" if 0 < len(names) <= min(_COLUMNS_NAMED, region.width - 1) else ""
        raise NoMinimizerError(
            f"{loss.escape_reason}, so the loss falls without end as the weights{which} grow; "
            "use a positive Ridge or a bounded domain"
        )


def require_finite_intercept(objective: Objective) -> None:
    """The one way to escape where a ridge or a ball holds the weights."""
    signs = objective.loss.escape_signs
    if objective.intercept and objective.rows.reduce(
        lambda block: {side for side in (-1, 1) if (signs(block.y) == side).all()}, set.intersection
    ):
        raise NoMinimizerError("the intercept grows without end, because every row pulls it the same way")


def _escape(objective: Objective, region: Region) -> Array | None:
    """A linear program over the recession cone, given only the rows that earlier answers violated."""
    loss, rows, size = objective.loss, objective.rows, objective.rows.width
    units = 1 / np.where(rows.column_norms > 0, rows.column_norms, 1.0)

    def scaled(block: Block) -> Any:
        return block.X * units if isinstance(block.X, np.ndarray) else block.X.multiply(units).tocsr()

    def lengths(X: Any) -> Array:
        return np.maximum(
            row_norms(X) if isinstance(X, np.ndarray) else np.sqrt(X.power(2).sum(axis=1)), 1e-300
        )

    def total(block: Block) -> Array:
        X = scaled(block)
        return (loss.escape_signs(block.y) / lengths(X)) @ X

    def violations(block: Block) -> tuple[Array, Array]:
        X, signs = scaled(block), loss.escape_signs(block.y)
        length = lengths(X)
        moves = X @ direction / length
        sides = np.where(signs == 0, -np.sign(moves), signs)
        worst = np.argsort(sides * moves)[: 4 * size]
        return (sides * moves)[worst], dense(X[worst]) * (sides / length)[worst, None]

    def keep_worst(left: Any, right: Any) -> tuple[Array, Array]:
        margins = np.concatenate([left[0], right[0]])
        worst = np.argsort(margins)[: 4 * size]
        return margins[worst], np.vstack([left[1], right[1]])[worst]

    gain, cuts, program = rows.reduce(total), np.zeros((0, size)), region.cone_program()
    recession = replace(program, b=np.zeros(len(program.b)))
    for _ in range(_ROUNDS):
        direction = _best_direction(recession, units, gain, cuts)
        if not gain @ direction > 1e-5:
            return None
        margins, violated = rows.reduce(violations, keep_worst)
        if margins[0] >= -_LEVEL:
            return direction * units if _recedes(recession, direction, units) else None
        cuts = np.vstack([cuts, violated])
    return None


def _recedes(cone: ConeProgram, direction: Array, units: Array) -> bool:
    """Check in the domain's own units, since in the columns' a small ball can hide within the tolerance."""
    size, length = cone.size, np.abs(direction * units).max()
    kkt = Kkt(cone, np.ones(size), None, np.eye(size), -direction * units / length)
    kkt, state, _ = kkt.settle(kkt.guess()[1])
    nearest = kkt.pair(state).x[:size] * length / units
    return bool(np.abs(nearest - direction).max() < 0.1 * np.abs(direction).max())


def _best_direction(cone: ConeProgram, units: Array, gain: Array, cuts: Array) -> Array:
    """Maximise gain·u over |u| ≤ 1 and cuts·u ≥ 0, with units·u in the cone."""
    size = cone.size
    rows = np.vstack([np.eye(size), -np.eye(size), -cuts]) / units
    program = cone.extended(0, rows, np.append(np.ones(2 * size), np.zeros(len(cuts))))
    kkt = Kkt(replace(program, c=np.pad(-gain / units, (0, len(cone.c) - size))), units)
    return kkt.pair(kkt.guess()[1]).x[:size] / units
