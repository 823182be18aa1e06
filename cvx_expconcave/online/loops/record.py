"""What a loop writes down about each example, beside the weights that it played."""

import numpy as np

from cvx_expconcave.arrays import Array

# The rows of the record, which has a column for each example. Its predictions lack the offset.
PREDICTION, STEP_SIZE, ERROR, WEIGHT, RETUNED = range(5)


def new_record(count: int) -> Array:
    return np.full((5, count), np.nan)
