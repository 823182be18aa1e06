"""Array types, the unit of rounding, and small pieces of linear algebra."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a dense array or a scipy.sparse CSR array

EPS = float(np.finfo(np.float64).eps)
EPS32 = float(np.finfo(np.float32).eps)


def frozen(array: Array) -> Array:
    """Mark an array that the library owns as read-only."""
    array.flags.writeable = False
    return array


def norm(vector: Array) -> float:
    """The Euclidean norm, without the call overhead of `numpy.linalg.norm`."""
    return float(np.vdot(vector, vector)) ** 0.5


def row_dots(left: Array, right: Array) -> Array:
    """The inner product of each pair of rows."""
    return np.einsum("ij,ij->i", left, right)


def row_norms(matrix: Array) -> Array:
    return np.sqrt(row_dots(matrix, matrix))


def whitener(matrix: Array) -> Array:
    """B with BᵀMB = I. Scaling M to a unit diagonal first keeps the accuracy independent of the units."""
    scale = np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0) ** -0.5
    return np.linalg.inv(np.linalg.cholesky(scale[:, None] * matrix * scale)).T * scale[:, None]
