"""Why a learner could not learn from a row, and what would let it."""

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.intake import Table
from cvx_expconcave.data.labels import quoted
from cvx_expconcave.data.products import dense
from cvx_expconcave.errors import ConvergenceError, DataError, ExpConcaveError
from cvx_expconcave.losses import Loss

_LARGEST = 1e280  # a squared gradient leaves this much room for the sums and products of a step


def step_failure(loss: Loss, table: Table, row: int, w: Array, z: float, y: Array) -> ExpConcaveError:
    """The error for the row at which the learner played `w` and predicted `z`. `y` holds its target."""
    x, label = dense(table.values[row : row + 1])[0], quoted(table.row_labels[row])

    def finite(prediction: float) -> bool:
        at = np.array([prediction])
        slope = loss.slope(at, y) if loss.smooth or loss.supplied else 0.0
        return bool(np.isfinite(loss.value(at, y)) & (slope**2 * (x @ x) < _LARGEST))

    if finite(z) or np.isnan(z):
        return ConvergenceError(f"the step after row {label} could not be computed")
    place = f"in row {label}, where the learner predicts {z:.6g}"
    other_domain = f"use a domain on which {loss} stays finite"
    if not finite(0.0):  # so smaller predictions would not help
        advice = other_domain if loss.targets == "none" else f"rescale X and y, or {other_domain}"
        return DataError(f"the loss or its slope is infinite {place}; {advice}")
    j = int(np.argmax(w * x * np.sign(z)))
    return DataError(
        f"the loss or its slope is infinite or overflows {place}, most of all from column "
        f"{quoted(table.columns.names[j])}: {x[j]:.6g} times a weight of {w[j]:.3g}; centre and scale the "
        f"columns, lower any step_size that you gave, or {other_domain}"
    )
