"""The arithmetic of a step, on the leading part of vectors and matrices."""

from cvx_expconcave.arrays import Array, Function, compiled


def inner_kernel(function: Function) -> Function:
    """Compile a kernel that allocates nothing, without the reference counts that triple a step's time.

    Sums keep their order, or `run` and `update` could round differently.
    """
    kernel = compiled(reorder_sums=False)(function)
    kernel.targetoptions.update(_nrt=False, forceinline=True)  # type: ignore[attr-defined]
    return kernel


def spliced(function: Function) -> Function:
    """Paste a kernel into its callers, since each level of calls would optimise its callees again."""
    kernel = inner_kernel(function)
    kernel.targetoptions.update(inline="always")  # type: ignore[attr-defined]
    return kernel


def outer_kernel(function: Function) -> Function:
    """Compile an ordinary kernel for an inner one to call, whose options it would otherwise inherit."""
    kernel = compiled()(function)
    kernel.targetoptions.update(_nrt=True, forceinline=False)  # type: ignore[attr-defined]
    return kernel


@inner_kernel
def dot(left: Array, right: Array, count: int) -> float:
    total = 0.0
    for j in range(count):
        total += left[j] * right[j]
    return total


@inner_kernel
def multiply(matrix: Array, vector: Array, product: Array, count: int) -> None:
    """Four rows at a time, since short rows spend most of their time starting and ending the loop."""
    for block in range(count // 4):
        i, a, b, c, d = 4 * block, 0.0, 0.0, 0.0, 0.0
        for j in range(count):
            a += matrix[i, j] * vector[j]
            b += matrix[i + 1, j] * vector[j]
            c += matrix[i + 2, j] * vector[j]
            d += matrix[i + 3, j] * vector[j]
        product[i], product[i + 1], product[i + 2], product[i + 3] = a, b, c, d
    for i in range(count - count % 4, count):
        product[i] = dot(matrix[i], vector, count)


@inner_kernel
def add_outer(matrix: Array, vector: Array, weight: float, count: int) -> None:
    for i in range(count):
        factor = weight * vector[i]
        for j in range(count):
            matrix[i, j] += factor * vector[j]
