"""A basis B in which the Hessian is the identity, BᵀHB = I, with an account of the rounding in it.

From the matrix alone, B is an inverse Cholesky factor. If entry (j, k) of H is off by δ·√(HⱼⱼHₖₖ), with
random signs, BᵀHB is off by about δ·Σ Hⱼⱼ‖row j of B‖², which is δ times the condition number of H once
scaled.

Past 1/δ that says nothing. Then the rows are whitened roughly and their Gram matrix is formed again, as in
CholeskyQR2 (Yamamoto, Nakatsukasa, Yanagisawa and Fukaya, 2015). That resolves twice the digits, and a
direction that it still does not see is flat if every row confirms it.
"""

from typing import Any, NamedTuple

import numpy as np

from cvx_expconcave.arrays import EPS, Array, norm, row_dots, row_norms, whitener
from cvx_expconcave.data.rows import Block
from cvx_expconcave.problem.objective import Hessian, Objective

# Needed by the proof, or part of what it states.
_MOST_ERROR = 0.1  # in BᵀHB = I, which `dense.CURVATURE_SHARE` allows for
_DEPENDENT = 32 * EPS  # of a prediction's terms: columns count as dependent if every row agrees to this
_FADED = 1e-200  # a bound on φ″ that is this small, and not 0, may be that of an underflow

# Tuned. They choose the candidates for flat directions, which the rows then confirm or refuse.
_GRAM_RESOLUTION = 1e-14  # a smaller eigenvalue of a scaled Gram matrix is rounding
_UNSEEN = 1e-12  # of that resolution: columns that agree to 13 digits cannot be told apart
_SEPARATION = 1e6  # the eigenvalues that are seen must lie this far above those that cannot be


class Whitening(NamedTuple):
    basis: Array
    flat: Array  # the directions along which the rows that have curvature are dependent
    error: float  # allows for the norm of BᵀHB − I, if the rounding errors have random signs
    radius_rate: float  # a step Ba with ‖a‖ = 1 uses at most this share of any row's stability radius
    stability_radius: float  # the least of a row, as in `Evaluation`
    row_rounding: float  # bounds the effect on Bᵀ∇F of rounding in the rows' predictions and slopes
    row_gain: float = np.inf  # bounds the move of the minimiser when such an effect has length 1
    rows_see_flat: bool = False  # whether some row of no curvature moves along `flat`


def whiten(
    objective: Objective,
    hessian: Hessian,
    point: Array,
    directions: Array | None,
    stability_radius: float = np.inf,
) -> Whitening | None:
    """Whiten the span of the directions (None for all) from the matrix alone, if it is accurate enough."""
    H = hessian.matrix
    try:
        basis = whitener(H if directions is None else directions.T @ H @ directions)
    except np.linalg.LinAlgError:
        return None
    error = 0.0
    if directions is not None:  # where they cancel, the rounding in their product can pass for curvature
        error = 8 * EPS * float(H.diagonal() @ (directions * directions) @ row_dots(basis, basis))
        basis = directions @ basis
    spread = row_dots(basis, basis)
    error += hessian.precision * float(H.diagonal() @ spread)
    if not (error < _MOST_ERROR and stability_radius > 0):
        return None
    reach = float(objective.rows.column_norms @ np.sqrt(spread))  # bounds every √sᵢ·‖Bᵀxᵢ‖
    rounding = objective.prediction_rounding(hessian, point)
    return Whitening(basis, basis[:, :0], error, reach / stability_radius, stability_radius, rounding)


class _RowSums(NamedTuple):
    """Sums over the rows. Row i's move is that of the minimiser when its slope changes by 1: ‖BBᵀxᵢ‖."""

    slopes: float  # Σ (sᵢφ′·‖Bᵀxᵢ‖)²
    slope_moves: float  # Σ (sᵢφ′·move)²
    curvature_moves: float  # Σ sᵢφ″·move²
    predictions: float  # Σ sᵢφ″z²
    moving: float  # how many rows move along the flat directions
    moving_curved: float  # and how many of those have curvature


def whiten_from_rows(
    objective: Objective,
    hessian: Hessian,
    directions: Array,
    extra_ridge: Array | None = None,
    least_radius: float = 0.0,
    exact_predictions: bool = False,
) -> Whitening | None:
    """Two passes. `hessian` must be at the point of interest, and hold `extra_ridge` on its diagonal.

    None if some direction is neither resolved nor flat, as where the spectrum slides down into rounding.
    """
    H, point, loss, design = hessian.matrix, hessian.anchor, objective.loss, objective.design
    diagonal = np.where(H.diagonal() > 0, H.diagonal(), design.column_scales**2)
    ridge = objective.ridge if extra_ridge is None else objective.ridge + extra_ridge
    if (spectrum := _spectrum(objective, hessian, diagonal, ridge, directions, least_radius)) is None:
        return None
    basis, flat, values = spectrum
    extents = row_norms(flat)
    size = norm(np.sqrt(diagonal) * extents)
    if (extents * np.sqrt(diagonal) > 1e-7 * size)[ridge > 0].any():  # a ridge holds them, however faint
        return None
    measured, shifts = design.centring.error_norm(point).extended(basis), design.shift_sizes

    def summarise(block: Block) -> tuple[Array, Array]:
        whitened, z = block.X @ basis, block.predict(point)
        squares, moves = row_dots(whitened, whitened), row_norms(whitened @ measured.T)
        radii = np.maximum(loss.stability_radius(z, z, block.y) * np.sqrt(block.weight), 1e-300)
        radii[radii < least_radius] = np.inf  # those rows add no curvature, so they cannot lose any
        worst = [(np.sqrt(squares * block.weight) / radii).max(initial=0.0), -radii.min(initial=np.inf)]
        slopes = objective.rounded((1,), block, z)[0].sizes * block.weight
        curvatures = objective.row_curvatures(block, point)
        sums = (
            slopes**2 @ squares,
            (slopes * moves) @ (slopes * moves),
            curvatures @ moves**2,
            curvatures @ z**2,
        )
        return np.array(worst), np.append(
            sums, count_moving(block, np.sqrt(squares)) if flat.size else (0, 0)
        )

    def count_moving(block: Block, lengths: Array) -> tuple[Any, Any]:
        own = abs(block.X) @ extents + shifts @ extents
        # Other rows' rounding tilts the flat directions, which a row feels by its whitened length.
        tilt = size * (lengths + np.median(lengths)) / np.sqrt(basis.shape[1] or 1) if len(lengths) else 0.0
        moving = row_norms(block.X @ flat) > _DEPENDENT * (own + tilt)
        z, y = block.predict(point)[moving], block.y[moving]
        most = loss.curvature_range(z, z, y)[1]  # which is not 0 where φ″ only underflows
        curved = (objective.row_curvatures(block, point, least_radius)[moving] > 0) | (
            (most > 0) & (most < _FADED)
        )
        return moving.sum(), curved.sum()

    with np.errstate(all="ignore"):
        worst, totals = objective.rows.reduce(summarise, lambda a, b: (np.maximum(a[0], b[0]), a[1] + b[1]))
    sums = _RowSums(*totals)
    # A loss that falls for ever looks flat far out, so for those the rows themselves must not move.
    if sums.moving_curved or (loss.escape_reason and sums.moving):
        return None
    # The rounding in the whitened rows, then that in their Gram matrix.
    error = 8 * EPS * norm(np.sqrt(diagonal) @ np.abs(basis)) + hessian.precision * float((1 / values).sum())
    if not error < _MOST_ERROR:
        return None
    rounding = objective.prediction_rounding(hessian, point)
    if exact_predictions:  # each is rounded once
        rounding = 4 * EPS * (np.sqrt(sums.predictions) + len(point) * rounding)
    rounding += 8 * EPS * np.sqrt(sums.slopes)
    # The response to errors in the predictions, and to those of random sign in the slopes.
    gain = np.sqrt(sums.curvature_moves) + np.sqrt(sums.slope_moves / (sums.slopes or 1.0))
    return Whitening(basis, flat, error, worst[0], -worst[1], rounding, gain, bool(sums.moving))


def _spectrum(
    objective: Objective,
    hessian: Hessian,
    diagonal: Array,
    ridge: Array,
    directions: Array,
    least_radius: float,
) -> tuple[Array, Array, Array] | None:
    """B, the directions that the second Gram matrix does not see, and its other eigenvalues. One pass."""
    design, directions = objective.design, directions / np.sqrt(diagonal @ directions**2)
    values, vectors = np.linalg.eigh(directions.T @ hessian.matrix @ directions)
    rough = directions @ vectors / np.sqrt(np.maximum(values, _GRAM_RESOLUTION))

    def gram(block: Block) -> Array:
        return block.with_matrix(block.X @ rough).gram(
            objective.row_curvatures(block, hessian.anchor, least_radius)
        )

    values, vectors = np.linalg.eigh(objective.rows.reduce(gram) + rough.T * ridge @ rough)
    fine = rough @ vectors
    # A centred column keeps the rounding of the far values that it came from.
    declared = (
        _DEPENDENT / 4 * np.sqrt(diagonal[len(design.centring.shift)]) * (design.shift_sizes @ np.abs(fine))
    )
    floors = np.clip(declared**2, _UNSEEN, 1e-3)
    seen = values > floors
    if not seen.all() and (values[seen] < np.minimum(_SEPARATION * floors[seen], 0.1)).any():
        return None
    return fine[:, seen] / np.sqrt(values[seen]), fine[:, ~seen], values[seen]
