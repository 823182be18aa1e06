"""The evidence for an infinite error bound: a second minimiser, at least `ACCEPTED` away.

Where the flat space has a feasible cone {a : Ga ≤ 0} other than {0}, a generic direction or its opposite has
a nonzero projection on it. Here G holds the facets of `confinement.py`, and the rows at a kink of the loss.
The region takes a short step that way. Its end is a witness if each row stays still or has a straight loss
along it, and the total is level.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from cvx_expconcave.arrays import EPS, Array, norm
from cvx_expconcave.certify.confinement import (
    LEVEL,
    ROUNDING,
    STRIDE,
    MoveScale,
    cone_multipliers,
    facing_normals,
    support,
)
from cvx_expconcave.certify.reasons import flat_reason
from cvx_expconcave.certify.solution import Witness
from cvx_expconcave.certify.tolerances import ACCEPTED
from cvx_expconcave.certify.whitening import whiten_from_rows
from cvx_expconcave.conic.kkt import Kkt
from cvx_expconcave.data.products import dense
from cvx_expconcave.data.rows import Block, add_each
from cvx_expconcave.losses import Squared
from cvx_expconcave.penalties import Ridge
from cvx_expconcave.problem.objective import Objective
from cvx_expconcave.qp.region import FaceBasis, QpSolution, Region

# Tuned. Whatever they lead to is checked by `witness_along`.
_CONIC_STRIDES = (1e-2, 1e-4, 2 * ACCEPTED)  # long ones show best, and short ones keep the active cones
_PROXIMAL = 1e-8  # towards a target, beside the stiffness of the directions that are not flat
_PROXIMAL_STEPS = 4  # each cuts what is left outside the flat space by that factor

# Needed by the witness: a shorter move along an active cone, beside the point, may leave it by only rounding.
_SHOWS_CURVE = 1e-7


def generic_direction(size: int) -> Array:
    return np.random.default_rng(0).normal(size=size)


def find_witness(
    objective: Objective, face: FaceBasis, multipliers: Array, flat: Array, region: Region, qp: QpSolution
) -> Witness | None:
    """A second minimiser in the flat space, given the multipliers that are surely not 0."""
    point, scale = qp.point, MoveScale(objective, qp.point)
    gradient = -(face.subgradient + multipliers @ face.normals)  # the true one, less its rounding
    flat = scale.orthonormal(flat)
    reach = scale.reach(flat)
    normals = _kinks(objective, point, reach)
    if len(normals):  # the region keeps to its own facets, but might be turned into a kink by them
        normals = np.vstack([normals, face.nearby(reach).normals])
    facets = facing_normals(normals, flat, scale.units)[2]
    for side in (1, -1):
        direction = side * generic_direction(flat.shape[1])
        move = flat @ (direction - cone_multipliers(facets, direction) @ facets)
        if not norm(move * scale.units) > LEVEL * norm(direction):
            continue
        move, penalty_rise = scale.stride(move), 0.0
        if not region.unconstrained:  # only the region knows its cones, its balls and its penalty
            end = _proximal(region, qp, gradient, move, flat, scale)
            if not region.face_basis(end, gradient, 1 / scale.units).feasible:
                continue
            move, penalty_rise = end.point - point, end.penalty - qp.penalty
            penalty_rise -= ROUNDING * abs(qp.penalty) + face.constraint_gap
        arrived = scale.length(move) >= ACCEPTED and scale.spans(flat, move)
        if face.on_cone and (face.subgradient * support(move * scale.units)).any():
            arrived &= norm(move) >= _SHOWS_CURVE * scale.plain
        arrived = arrived and not _frees_the_ridge(objective, region, qp, move, scale)
        if arrived and (
            witness := witness_along(objective, point, scale.projected(move, flat), penalty_rise)
        ):
            return witness
    return None


def _frees_the_ridge(
    objective: Objective, region: Region, qp: QpSolution, move: Array, scale: MoveScale
) -> bool:
    """Whether no row pulls at the end of a move, and the weights could shrink from there.

    Against a faint ridge, rows at a kink may hold the weights by a pull that is lost in rounding. A move
    that releases them all looks level, but shows that the point is no minimiser.
    """
    end, ridge = qp.point + move, objective.ridge
    if not ridge.any() or (objective.evaluate(end).gradient != ridge * end).any():
        return False
    shrunk = region.minimize_quadratic(ridge.max() * np.eye(len(end)), ridge * end, end, qp).point
    return scale.length(shrunk - end) >= ACCEPTED


def intercept_witness(objective: Objective, point: Array) -> Witness | None:
    """A second minimiser with the same weights."""
    if not objective.design.intercept:
        return None
    move = MoveScale(objective, point).stride(1.0 * (np.arange(len(point)) == len(point) - 1))
    return witness_along(objective, point, move) or witness_along(objective, point, -move)


def _kinks(objective: Objective, point: Array, reach: Array) -> Array:
    """Outward normals of the rows whose loss is straight to one side, and curves close by on the other."""
    loss = objective.loss
    if loss.parabolic or loss.escape_reason:
        return np.zeros((0, len(point)))

    def summarise(block: Block) -> Array:
        z, near = block.predict(point), abs(block.X) @ reach
        sides = (loss.curvature(z + near, block.y) > 0) * 1.0 - (loss.curvature(z - near, block.y) > 0)
        return dense(block.select(np.flatnonzero(sides)).X) * sides[sides != 0, None]

    return objective.rows.reduce(summarise, lambda left, right: np.vstack([left, right]))


def _proximal(
    region: Region, qp: QpSolution, gradient: Array, move: Array, flat: Array, scale: MoveScale
) -> QpSolution:
    """Where proximal steps from the end of a move come to rest, if all that is not flat is stiff."""
    point, units = qp.point, scale.units
    # The proximal term must show beside the gradient's rounding, however little the move changes the
    # predictions.
    stiffness = max(norm(gradient / units) * STRIDE / norm(move * units), 1.0)
    scaled = flat * (units**2)[:, None]
    stiff = stiffness * (np.diag(units**2) - scaled @ scaled.T)
    proximal = _PROXIMAL * stiffness * units**2
    for step in range(_PROXIMAL_STEPS):
        qp = region.minimize_quadratic(stiff + np.diag(proximal), gradient - proximal * move, point, qp)
        move = qp.point - point
        if not step:  # the facets have turned it, and may have cut it short
            move = scale.stride(scale.projected(move, flat))
    return qp


def witness_along(
    objective: Objective, point: Array, move: Array, penalty_rise: float = 0.0
) -> Witness | None:
    """A feasible move as a witness, if each row stays still or has a straight loss, and the total is level.

    `penalty_rise` is what the move adds to the penalty that the region carries.
    """
    loss, scale = objective.loss, MoveScale(objective, point)
    move = move * support(move * scale.units)
    if objective.ridge[move != 0].any():
        return None
    # Rounding in one entry of the move is relative to them all, and a centred column keeps that of its shift.
    move_error = (LEVEL * norm(move * scale.units) / scale.units + ROUNDING * np.abs(point)) * (move != 0)
    least = 32 * EPS * objective.design.shift_sizes @ np.abs(move)
    straight = _straight_by_slopes if loss.smooth else _straight_by_values

    def summarise(block: Block) -> tuple[Array, Array]:
        shifts = block.X @ move
        moving = np.abs(shifts) > abs(block.X) @ move_error + least
        moved, shifts = block.select(np.flatnonzero(moving)), shifts[moving]
        holds, rises, rounding = straight(objective, z := moved.predict(point), moved.y, shifts)
        # Far out on a tail, values and slopes underflow and look straight. A range of φ″ does not.
        most = loss.curvature_range(z + shifts / 2, z + shifts / 2, moved.y)[1]
        holds &= (most == 0) | (most == np.inf)
        counts = np.array([len(block.y), moving.sum(), (~holds).sum()])
        return counts, np.array([moved.weight @ rises, moved.weight @ rounding])

    with np.errstate(all="ignore"):
        (count, moved, curved), (rise, rounding) = objective.rows.reduce(summarise, add_each)
    if curved or not rise + penalty_rise <= rounding or (moved and loss.escape_reason):
        return None
    return Witness(move, not moved, flat_reason(objective, move, count, not moved))


def _straight_by_slopes(
    objective: Objective, z: Array, y: Array, shifts: Array
) -> tuple[Array, Array, Array]:
    """Whether each loss is straight along its shift, its rise, and the rounding in that."""
    # z itself may round to a kink's far side.
    loss, start, end = objective.loss, z + 1e-3 * shifts, z + shifts
    slopes = loss.slope(end, y)
    holds = np.abs(loss.slope(start, y) - slopes) <= 8 * EPS * np.abs(slopes)
    return holds & (loss.curvature(end, y) == 0), slopes * shifts, LEVEL * np.abs(slopes * shifts)


def _straight_by_values(
    objective: Objective, z: Array, y: Array, shifts: Array
) -> tuple[Array, Array, Array]:
    """The same without derivatives. Values show a curve only where the shifts are long enough."""
    first, middle, last = objective.loss.value(z + shifts * np.array([[1e-3], [0.5005], [1]]), y)
    rises, sizes = last - first, np.abs(z) + np.abs(y)
    rounding = 16 * EPS * (np.abs(middle) + np.abs(rises / shifts) * sizes)
    holds = (first + last - 2 * middle <= rounding) & (norm(shifts) >= ACCEPTED / 10 * norm(sizes))
    return holds, rises / 0.999, rounding + LEVEL * np.abs(rises)


def conic_witness(objective: Objective, kkt: Kkt, state: Array) -> Witness | None:
    """For a loss without derivatives: a second solution of the program's optimality conditions."""
    size = objective.rows.width
    x = kkt.pair(state).x
    point, scale = x[:size], MoveScale(objective, x[:size])
    for other in _other_solutions(kkt, state, scale.length):
        move = other[:size] - point
        level = kkt.program.value(other) <= kkt.program.value(x) + kkt.gap(state)
        # The program's value holds the penalty, so any rise of the rows is known to be paid for.
        witness = level and scale.length(move) >= ACCEPTED and witness_along(objective, point, move, -np.inf)
        if witness and (not witness.dependent or _in_null_space(objective, point, witness.move, scale)):
            return witness
    return None


def _other_solutions(kkt: Kkt, state: Array, length: Callable[[Array], float]) -> Iterator[Array]:
    """Solve the conditions again, from states along the null direction of their Jacobian."""
    size, solve = kkt.program.size, kkt.inverse(kkt.released(state))
    direction = generic_direction(size)
    for _ in range(2):  # inverse iteration
        direction = solve(np.pad(direction[:size], (0, len(state) - size)))
    if not 0 < (unit := length(direction[:size] * kkt.column[:size])) < np.inf:
        return
    for stride in np.outer(_CONIC_STRIDES, (1, -1)).ravel():
        other, found, solved = kkt.solve(state + direction * (stride / unit), patient=False)
        if solved:
            yield other.pair(found).x


def _in_null_space(objective: Objective, point: Array, move: Array, scale: MoveScale) -> bool:
    """Whether the columns that it involves are dependent along the move, and not just ill-conditioned."""
    squares = replace(objective, loss=Squared(), penalty=Ridge(0))
    whitening = whiten_from_rows(squares, squares.hessian(point), np.eye(len(point))[:, move != 0])
    return whitening is not None and scale.spans(scale.orthonormal(whitening.flat), move)
