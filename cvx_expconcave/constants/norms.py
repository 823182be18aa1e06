"""The norm of a positive semidefinite matrix, and its dual, from one factorisation."""

import numpy as np

from cvx_expconcave.arrays import EPS, Array, Matrix, row_dots, row_norms


class MatrixNorm:
    """The matrix is raised by its own rounding, so it may be singular and the dual is never overstated."""

    def __init__(self, matrix: Array) -> None:
        scale = np.sqrt(np.maximum(matrix.diagonal(), 1e-290))
        self.rounding = 32 * len(matrix) * EPS
        factor = np.linalg.cholesky(matrix / scale / scale[:, None] + self.rounding * np.eye(len(matrix)))
        inverse = np.linalg.inv(factor)
        self.root, self.dual_root = factor * scale[:, None], (inverse / scale).T
        # The true norm is at least this fraction of ours.
        self.floor = float(np.sqrt(max(1 - 2 * self.rounding * row_dots(inverse, inverse).sum(), 0.0)))

    def __call__(self, vectors: Array) -> Array:
        return row_norms(vectors @ self.root)

    def dual(self, X: Matrix) -> Array:
        return row_norms(X @ self.dual_root)
