"""The arithmetic of a step, on the leading part of vectors and matrices."""

from cvx_expconcave.arrays import Array
from cvx_expconcave.kernels import compiled

# Sums keep their order here. Otherwise their rounding can depend on the addresses of a loop's arrays.
# A kernel that allocates nothing does without the reference counts that triple a step's time.
inner_kernel = compiled(reorder_sums=False, _nrt=False, forceinline=True)
# It is pasted into its callers, since each level of calls would optimise its callees again.
spliced = compiled(reorder_sums=False, _nrt=False, forceinline=True, inline="always")
# An ordinary kernel states its options, or it would inherit those of an inner one that calls it.
outer_kernel = compiled(reorder_sums=False, _nrt=True, forceinline=False)


@inner_kernel
def dot(left: Array, right: Array, count: int) -> float:
    total = 0.0
    for j in range(count):
        total += left[j] * right[j]
    return total


@inner_kernel
def multiply(matrix: Array, vector: Array, product: Array, count: int) -> None:
    """For a symmetric matrix, as a sum of its rows, which vectorises in order. Four at a time save stores."""
    for j in range(count):
        product[j] = 0.0
    for block in range(count // 4):
        i = 4 * block
        a, b, c, d = vector[i], vector[i + 1], vector[i + 2], vector[i + 3]
        for j in range(count):
            product[j] += (
                a * matrix[i, j] + b * matrix[i + 1, j] + c * matrix[i + 2, j] + d * matrix[i + 3, j]
            )
    for i in range(count - count % 4, count):
        for j in range(count):
            product[j] += vector[i] * matrix[i, j]


@inner_kernel
def add_outer(matrix: Array, vector: Array, weight: float, count: int) -> None:
    for i in range(count):
        factor = weight * vector[i]
        for j in range(count):
            matrix[i, j] += factor * vector[j]


@outer_kernel
def add_rows(totals: Array, rows: Array, steps: int) -> Array:
    """For `Averages`. In order, so that the sums do not depend on how the stream was cut into batches."""
    totals = totals.copy()
    for t in range(len(rows)):
        weight = (steps + t + 1.0) ** 2
        for j in range(rows.shape[1]):
            totals[0, j] += rows[t, j]
            totals[1, j] += weight * rows[t, j]
    return totals
