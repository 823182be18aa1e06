"""The two O(d²) operations of a step, on the leading block of a symmetric matrix."""

from cvx_expconcave.arrays import Array, compiled


@compiled()
def dot(left: Array, right: Array, count: int) -> float:
    total = 0.0
    for j in range(count):
        total += left[j] * right[j]
    return total


@compiled()
def multiply(matrix: Array, vector: Array, product: Array, count: int) -> None:
    for i in range(count):
        total = 0.0
        for j in range(count):
            total += matrix[i, j] * vector[j]
        product[i] = total


@compiled()
def add_outer(matrix: Array, vector: Array, weight: float, count: int) -> None:
    for i in range(count):
        factor = weight * vector[i]
        for j in range(count):
            matrix[i, j] += factor * vector[j]
