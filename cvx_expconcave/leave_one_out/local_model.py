"""The objective around the fit, in coordinates where its Hessian is the identity."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import EPS, EPS32, Array, norm
from cvx_expconcave.data.rows import Block, dense
from cvx_expconcave.domains.region import FoldSolver, Region, coordinates
from cvx_expconcave.engines.hessians import model_hessian
from cvx_expconcave.engines.metric import whiten, whiten_from_rows
from cvx_expconcave.engines.solution import NEGLIGIBLE, Solution
from cvx_expconcave.losses import Loss
from cvx_expconcave.objective import Objective

TOLERANCE = 1e-7  # a fold is settled once its error bound is this fraction of ‖w‖


class Whitened(NamedTuple):
    """Rows in the model's coordinates, with their predictions at the fit."""

    block: Block
    Z: Array
    z: Array


@dataclass(frozen=True)
class LocalModel:
    """A step a stands for the point `center + basis @ a`. It holds no rows, so it can travel to them."""

    loss: Loss
    center: Array
    basis: Array
    cobasis: Array  # H @ basis, which maps back to steps
    gradient: Array
    solver: FoldSolver | None  # None where there are no constraints
    noise: float  # the rounding in the whitened gradient
    skew: float  # and in the identity that stands for the Hessian
    stretch: float  # the norm of the basis
    modulus: float  # a floor under every fold's curvature
    drift: float  # the error that rounding in the constraints may cause
    tolerance: float
    unique: bool

    def whiten(self, block: Block) -> Whitened:
        return Whitened(block, dense(block.X @ self.basis), block.X @ self.center)


def local_model(objective: Objective, region: Region, solution: Solution) -> LocalModel | None:
    """None where the Hessian is too near singular to guide the folds, which are then refitted one by one."""
    local, center = solution.local, solution.point
    if local is None:
        return None
    curvature = local.curvature._replace(anchor=center)
    current = objective.loss.quadratic or (local.curvature.anchor is center and curvature.precision < EPS32)
    if not current:
        curvature = objective.curvature(center)
    H = model_hessian(objective, curvature)
    _, free, moves, _ = coordinates(region.equalities, H.diagonal() ** -0.5)
    metric = None if local.careful else whiten(objective, curvature, center, moves[:, free])
    if metric is None or metric.error > 1e-8:
        metric = whiten_from_rows(objective, curvature, moves[:, free])
    if metric is None or (metric.flat.size and not region.unconstrained):
        return None
    try:
        solver = (
            None if region.unconstrained else region.fold_solver(H, local.evaluation.gradient, local.position)
        )
    except np.linalg.LinAlgError:
        return None
    basis = metric.basis
    stretch = float(np.sqrt(np.linalg.eigvalsh(basis.T @ basis).max(initial=0.0)))
    evaluation = local.evaluation
    noise = metric.noise + norm(
        (evaluation.gradient_noise + 2 * EPS * np.abs(evaluation.gradient)) @ np.abs(basis)
    )
    # Constrained steps pass through H itself, so they inherit its rounding.
    skew = metric.error + bool(solver) * curvature.precision * float(H.diagonal() @ (basis**2).sum(axis=1))
    drift = 64 * local.drift + 16 * EPS * norm(center)
    attainable = 4 * solution.error_bound if local.careful and solution.error_bound < np.inf else 0.0
    return LocalModel(
        loss=objective.loss,
        center=center,
        basis=basis,
        cobasis=H @ basis,
        gradient=local.evaluation.gradient,
        solver=solver,
        noise=noise,
        skew=skew,
        stretch=stretch,
        modulus=float(objective.ridge.min()),
        drift=drift,
        tolerance=max(TOLERANCE * norm(center), attainable, min(8 * stretch * noise + 2 * drift, NEGLIGIBLE)),
        unique=not metric.flat.size,
    )
