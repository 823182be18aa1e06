"""The objective around the fit, in coordinates where its Hessian is the identity.

With BᵀHB = I on the moves that the equalities allow (`certify/whitening.py`), a step a stands for the point
center + Ba, and row i becomes Zᵢ = Bᵀxᵢ. Then Σ sᵢφ″ZᵢZᵢᵀ ≤ I, on which the remainders' bounds rest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import EPS, EPS32, Array, norm, row_norms
from cvx_expconcave.certify.solution import Solution
from cvx_expconcave.certify.tolerances import ACCEPTED, FOLD_TARGET, NEGLIGIBLE
from cvx_expconcave.certify.whitening import whiten, whiten_from_rows
from cvx_expconcave.data.centring import Centring
from cvx_expconcave.data.products import dense
from cvx_expconcave.data.rows import Block
from cvx_expconcave.losses import Loss
from cvx_expconcave.problem.objective import Objective
from cvx_expconcave.qp.region import FoldSolver, Region, reduce_variables
from cvx_expconcave.qp.subproblem import model_hessian

# Tuned: a larger error in BᵀHB = I would show in the bounds, so the rows whiten again.
_PLAIN_WHITENING = 1e-8


class Whitened(NamedTuple):
    """Rows in the model's coordinates, with their predictions z at the fit."""

    Z: Array
    z: Array
    y: Array
    weight: Array
    position: Array

    def select(self, which: Array | slice) -> "Whitened":
        return Whitened(*(array[which] for array in self))


@dataclass(frozen=True)
class LocalModel:
    """It holds no rows, so it is cheap to send to Dask's workers."""

    loss: Loss
    center: Array
    centring: Centring
    basis: Array
    cobasis: Array  # HB, which maps moves back to steps
    gradient: Array  # as given; the whitened one is Bᵀ times it
    solver: FoldSolver | None  # None where there are no constraints

    gradient_error: float  # bounds the rounding in the whitened gradient
    hessian_error: float  # and the norm of BᵀHB − I
    constraint_error: float  # and the move that rounding in the constraints may cause
    gain: float  # ‖B‖, into the norm of the error bounds
    row_gain: float  # bounds ‖B·Σ tⱼ√(sⱼφ″)Zⱼ‖ for ‖t‖ ≤ 1, which may be far less
    modulus: float  # a floor under every fold's curvature
    tolerance: float  # the error bound at which a fold is done

    flat: Array  # the directions that no fold's objective sees
    witnessed: Callable[[Array], Array] | None  # which points the constraints leave free to move along them

    @property
    def unique(self) -> bool:
        return not self.flat.size

    def too_rough(self, bounds: Array, sizes: Callable[[Array], Array]) -> Array:
        """Which folds miss the promised accuracy, as one that is far smaller than the fit may.

        `sizes` gives those of some folds. It is asked only of the few whose bounds are not negligible.
        """
        declared = self.centring.error_norm(self.center).gain * bounds
        rough = np.flatnonzero(declared > NEGLIGIBLE)
        return rough[declared[rough] > ACCEPTED * sizes(rough)]

    def sizes(self, points: Array) -> Array:
        """The larger of each point's norms, centred and as declared."""
        sizes = row_norms(points)
        return (
            np.maximum(sizes, row_norms(self.centring.declared(points)))
            if self.centring.shift.size
            else sizes
        )

    def least_sizes(self, lengths: Array) -> Array:
        """A floor under `sizes`, for steps of these lengths."""
        return self.centring.error_norm(self.center).gain * (norm(self.center) - self.gain * lengths)

    def whiten(self, block: Block) -> Whitened:
        return Whitened(
            dense(block.X @ self.basis), block.predict(self.center), block.y, block.weight, block.position
        )


def _norm(matrix: Array) -> float:
    return float(np.sqrt(np.linalg.eigvalsh(matrix.T @ matrix).max(initial=0.0)))


def local_model(objective: Objective, region: Region, solution: Solution) -> LocalModel | None:
    """None where the Hessian is too near singular to guide the folds, which are then refitted one by one."""
    local, center = solution.local, solution.point
    if local is None:
        return None
    current = objective.loss.parabolic or (local.hessian.anchor is center and local.hessian.precision < EPS32)
    hessian = local.hessian._replace(anchor=center) if current else objective.hessian(center)
    H = model_hessian(objective, hessian)
    _, free, moves, _ = reduce_variables(region.equalities, H.diagonal() ** -0.5)
    whitening = None if local.refined else whiten(objective, hessian, center, moves[:, free])
    if whitening is None or whitening.error > _PLAIN_WHITENING:
        whitening = whiten_from_rows(objective, hessian, moves[:, free])
    if whitening is None or whitening.rows_see_flat:
        return None

    basis, flat, witnessed = whitening.basis, whitening.flat, None
    if flat.size and not region.unconstrained:
        witness = solution.witness
        if not (witness and witness.dependent and (witnessed := region.mobility(local.qp, witness.move))):
            return None  # it takes each fold's face to tell whether its minimiser is unique
        # Hold the flat directions still. A fold that would rather move along one is left open.
        held = np.linalg.qr(flat * np.sqrt(H.diagonal())[:, None])[0] * np.sqrt(H.diagonal())[:, None]
        H, basis = H + held @ held.T, basis - flat @ np.linalg.solve(held.T @ flat, held.T @ basis)

    at, measure = local.evaluation, objective.design.centring.error_norm(center)
    try:
        solver = (
            None
            if region.unconstrained
            else region.fold_solver(H, at.gradient, local.qp, measure, local.fold_constraint_error)
        )
    except np.linalg.LinAlgError:
        return None
    gain = row_gain = _norm(measure.extended(basis))
    if solver is None and objective.loss.expansion and objective.ridge.max() * gain**2 > 0.01:
        # Only the ridge holds some directions, as with all of a factor's dummies. Where it has a share p of
        # the curvature the rows have 1 − p, so a combination of them of length 1 reaches at most √(1 − p)
        # that way.
        shares, rotation = np.linalg.eigh(basis.T * objective.ridge @ basis)
        basis = basis @ rotation
        reached = basis * np.sqrt(np.maximum(1 - shares, 0) + 2 * whitening.error + 1e-12)
        row_gain = min(gain, _norm(measure.extended(reached)))

    gradient_error = whitening.row_rounding + norm(
        (at.gradient_rounding + 2 * EPS * np.abs(at.gradient)) @ np.abs(basis)
    )
    # Constrained steps pass through H itself, so they inherit its rounding.
    hessian_error = whitening.error + bool(solver) * hessian.precision * float(
        H.diagonal() @ (basis**2).sum(axis=1)
    )
    constraint_error = local.fold_constraint_error + 16 * EPS * norm(center)
    # No fold can do much better than a fit that needed refinement, or than rounding allows near w = 0.
    attainable = 4 * solution.error_bound if local.refined and solution.error_bound < np.inf else 0.0
    near_zero = min(8 * gain * gradient_error + 2 * constraint_error, NEGLIGIBLE)
    return LocalModel(
        loss=objective.loss,
        center=center,
        centring=objective.design.centring,
        basis=basis,
        cobasis=H @ basis,
        gradient=at.gradient,
        solver=solver,
        gradient_error=gradient_error,
        hessian_error=hessian_error,
        constraint_error=constraint_error,
        gain=gain,
        row_gain=row_gain,
        modulus=float(objective.ridge.min()),
        tolerance=max(FOLD_TARGET * norm(center), attainable, near_zero),
        flat=flat,
        witnessed=witnessed,
    )
