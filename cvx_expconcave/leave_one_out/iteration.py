"""Many folds at once: Newton steps with the fit's Hessian less each fold's row, each with its certificate."""

from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array, norm, row_dots, row_norms
from cvx_expconcave.data.rows import Block
from cvx_expconcave.leave_one_out.local_model import LocalModel, Whitened
from cvx_expconcave.leave_one_out.remainders import Oracle, Remainder, select

_ITERATIONS = 15


class Folds(NamedTuple):
    """An error bound of NaN marks a fold that is not settled, whose point is only a start."""

    points: Array
    error_bounds: Array


class Removal(NamedTuple):
    """Each fold's own row, as it enters the gradient and the Hessian."""

    rows: Whitened
    slope: Array
    curvature: Array
    length: Array  # of the whitened row
    kept: Array  # 1 − leverage
    notes: Array  # the region's own, from one step to the next

    def select(self, which: Array) -> "Removal":
        return Removal(select(self.rows, which), *(array[which] for array in self[1:]))

    def multiples(self, along: Array) -> Array:
        """An unconstrained step is this multiple of its row, less the gradient g. `along` is each row · g."""
        return (self.slope - self.curvature * along) / self.kept


def removal(model: LocalModel, block: Block) -> Removal:
    rows = model.whiten(block)
    with np.errstate(all="ignore"):  # the loss need not be defined on a row of weight 0
        slope, curvature = (
            np.where(block.weight > 0, block.weight * derivative(rows.z, block.y), 0.0)
            for derivative in (model.loss.slope, model.loss.curvature)
        )
    squares = row_dots(rows.Z, rows.Z)
    notes = np.empty(len(squares), object if model.solver else bool)
    return Removal(rows, slope, curvature, np.sqrt(squares), 1 - curvature * squares, notes)


def first_lengths(own: Removal) -> Array:
    """The length of each fold's unconstrained Newton step."""
    return np.abs(own.slope) * own.length / np.maximum(own.kept, 1e-300)


def _step(
    model: LocalModel, own: Removal, remainder: Array | None
) -> tuple[Array | None, Array, Array | float]:
    """Minimise each fold's model. Returns the points (if needed here), the steps, and what is left over."""
    Z = own.rows.Z
    if model.solver is None:
        rest = model.gradient @ model.basis
        if remainder is None:
            along = Z @ rest
        else:
            rest = rest + remainder
            along = row_dots(Z, rest)
        steps = Z * own.multiples(along)[:, None]
        return None, np.subtract(steps, rest, out=steps), 0.0
    change = -Z * own.slope[:, None] + (0 if remainder is None else remainder)
    removed = Z * np.sqrt(own.curvature)[:, None]
    points, normals = model.solver(
        model.gradient + change @ model.cobasis.T, removed @ model.cobasis.T, own.notes
    )
    steps = (points - model.center) @ model.cobasis
    left = (
        (normals + model.gradient) @ model.basis
        + change
        + steps
        - removed * row_dots(removed, steps)[:, None]
    )
    if not model.unique:  # along a flat direction the constraints must exert no force
        rounding = (np.abs(normals) + np.abs(model.gradient) + np.abs(change @ model.cobasis.T)) @ np.abs(
            model.flat
        )
        left[(np.abs(normals @ model.flat) > 1e-12 * rounding).any(axis=1)] = np.inf
    return points, steps, row_norms(left)


def _points(model: LocalModel, points: Array | None, steps: Array) -> Array:
    if points is None:
        points = steps @ model.basis.T
        points += model.center
    return points


def _bounds(
    model: LocalModel, own: Removal, lengths: Array, residual: Array | float, missed: Remainder | None
) -> tuple[Array, Array]:
    """Each fold's distance from its minimiser, in the model's norm and in the Euclidean one."""
    kept = np.maximum(own.kept, 0)
    residual = residual + model.noise + model.skew * (lengths + np.abs(own.slope) * own.length)
    floor = kept
    if missed is not None:
        floor = np.maximum((1 - missed.share) * kept - missed.excess, kept - missed.change)
    floor = np.where(floor > 2 * model.skew, floor - model.skew, 0.0)
    stretch: Array | float = model.stretch
    if model.modulus:  # near leverage 1 the ridge bounds the weakest direction better
        stretch = np.minimum(stretch, np.sqrt(kept / model.modulus))
    if missed is None:
        return residual / floor, residual / floor * stretch + model.drift
    # The remainder's error is a force of the rows, and so is the answer of their curvature to it.
    by_rows = (1 + np.sqrt(1 - kept) + missed.share) * model.row_stretch + missed.excess * model.stretch
    error = residual * stretch + missed.error * np.minimum(stretch, by_rows)
    return (residual + missed.error) / floor, error / floor + model.drift


def settle(model: LocalModel, block: Block, oracle: Oracle | None, start: Array | None = None) -> Folds:
    """Iterate while it helps. With no oracle there is one step, which is exact for a quadratic loss."""
    with np.errstate(all="ignore"):  # a fold that overflows is simply not settled
        own = removal(model, block)
        if start is None:
            points, steps, left = _step(model, own, None)
        else:
            points, steps = start, (start - model.center) @ model.cobasis
        if oracle is None:
            bounds = _bounds(model, own, row_norms(steps), left, None)[1] if model.loss.quadratic else np.inf
            settled = np.broadcast_to(bounds <= model.tolerance, len(steps))
            return Folds(_points(model, points, steps), np.where(settled, bounds, np.nan))
        return _iterate(model, own, oracle, steps)


def closed_form(model: LocalModel, block: Block) -> tuple[Array, Array, Array]:
    """Fitted and held-out predictions and error bounds, for a quadratic loss with no constraints."""
    with np.errstate(all="ignore"):
        own, rest = removal(model, block), model.gradient @ model.basis
        along = own.rows.Z @ rest
        signed = own.multiples(along) * own.length
        bounds = _bounds(model, own, np.abs(signed) + norm(rest), 0.0, None)[1]
        return own.rows.z, own.rows.z + (signed * own.length - along), bounds


def _iterate(model: LocalModel, own: Removal, oracle: Oracle, steps: Array) -> Folds:
    folds = Folds(np.empty((len(steps), len(model.center))), np.full(len(steps), np.nan))
    open_, lengths = np.arange(len(steps)), row_norms(steps)
    moved, margin = lengths, 2 * model.tolerance / (model.row_stretch or 1.0)
    for _ in range(_ITERATIONS):
        pads = np.minimum(lengths / 8, moved) + margin
        missed = oracle(own.rows, steps, pads)
        points, next_steps, left = _step(model, own, missed.vector)
        before, moved, steps, lengths = (
            moved,
            row_norms(next_steps - steps),
            next_steps,
            row_norms(next_steps),
        )
        # The remainder was taken before the last step, and differs after it by at most change · moved.
        distance, bounds = _bounds(model, own, lengths, left + missed.change * moved, missed)
        settled = (bounds <= model.tolerance) & (moved + distance <= pads)
        folds.points[open_] = _points(model, points, steps)
        folds.error_bounds[open_[settled]] = bounds[settled]
        floor = _bounds(model, own, lengths, 0.0, missed)[1]
        hopeful = (floor < model.tolerance) | ((moved > 30 * missed.error) & (moved > pads / 4))
        going = np.flatnonzero(~settled & hopeful & (moved < 0.7 * before))
        if not len(going):
            break
        own, (open_, steps, moved, lengths) = (
            own.select(going),
            (a[going] for a in (open_, steps, moved, lengths)),
        )
    return folds
