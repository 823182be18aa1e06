"""Turn a declared domain into the fastest region that can hold it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cvx_expconcave.conic.program import Labelled, compile_program
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.domains.base import Domain
from cvx_expconcave.domains.conic_region import ConicRegion
from cvx_expconcave.domains.limits import Limit
from cvx_expconcave.domains.polytope import PolytopeRegion
from cvx_expconcave.domains.region import Region
from cvx_expconcave.regularizers import Regularizer, Ridge


def check_declarations(domain: Domain, columns: Columns, regularizer: Ridge | Regularizer) -> None:
    """Raise `DataError` now for unknown names and for what is not DCP. An empty domain waits for a solve."""
    domain.limits(columns)
    if domain.is_custom or isinstance(regularizer, Regularizer):
        from cvx_expconcave.domains.variable import Weights

        w = Weights(columns)
        domain.custom(w)
        regularizer.expression(w)


def build_region(
    domain: Domain, columns: Columns, intercept: bool = False, regularizer: Regularizer | None = None
) -> Region:
    """Raises `InfeasibleDomainError` if the domain is empty. An intercept is a last, free entry."""
    limits, width = domain.limits(columns), len(columns)
    if not domain.is_custom and regularizer is None:
        return PolytopeRegion(limits, width, width + intercept)

    import cvxpy as cp

    from cvx_expconcave.domains.variable import Weights

    w = Weights(columns)
    constraints = domain.constraints(w)
    custom = dict(list(constraints.items())[len(limits) :])
    balls = {name: ball for name, item in custom.items() if (ball := _as_ball(name, item.constraint, w))}
    rest = {name: item for name, item in custom.items() if name not in balls}
    if regularizer is None and all(_is_affine(item.constraint, w) for item in rest.values()):
        return PolytopeRegion([*limits, *balls.values(), *_as_limits(w, rest)], width, width + intercept)

    PolytopeRegion(limits, width, width)  # a conflict among the built-in limits has the better message
    penalty, modulus = (0, 0.0) if regularizer is None else (regularizer.expression(w), regularizer.modulus)
    program = compile_program([w, cp.Variable()] if intercept else [w], penalty, constraints)
    return ConicRegion(program, width, modulus)


def _as_ball(name: str, constraint: Any, w: Any) -> Limit | None:
    """`norm(w) <= r` and `norm1(w) <= r` are the built-in balls."""
    import cvxpy as cp

    if not isinstance(constraint, cp.constraints.Inequality):
        return None
    size, radius = constraint.args
    euclidean = isinstance(size, cp.atoms.Pnorm) and size.p == 2
    if not (
        (euclidean or isinstance(size, cp.norm1)) and size.args[0] is w and isinstance(radius, cp.Constant)
    ):
        return None
    usable = radius.size == 1 and np.all(radius.value >= 0)
    return Limit(name, "l2" if euclidean else "l1", np.ravel(radius.value), np.zeros(0)) if usable else None


def _is_affine(constraint: Any, w: Any) -> bool:
    from cvxpy.constraints import Equality, Inequality

    linear = isinstance(constraint, Equality | Inequality) and constraint.expr.is_affine()
    return linear and all(variable is w for variable in constraint.variables())


def _as_limits(w: Any, constraints: Mapping[str, Labelled]) -> list[Limit]:
    """Affine constraints as rows or, where a row has a single entry, as bounds, which are met exactly."""
    if not constraints:
        return []
    program = compile_program([w], 0, constraints)
    A, limits = program.A.toarray()[:, : program.size], []
    for name, columns in program.entries.items():
        relax = program.relax[:, columns].tocoo()
        rows, b = A[relax.row] / relax.data[:, None], program.b[relax.row] / relax.data
        labels = program.labels[name]
        names = None if labels is None else [labels[k] for k in relax.col]
        equal = bool((relax.row < program.cones.zero).any())
        general = Limit(name, "equal" if equal else "at_most", b, rows, names)
        single = np.count_nonzero(rows, axis=1) == 1
        entry, unit = np.argmax(rows != 0, axis=1), np.where(single, rows.sum(axis=1), 1.0)
        bound = Limit(name, "upper", b / unit + 0.0, entry, names, np.abs(unit))
        for limit, chosen in (
            (general, ~single),
            (bound, single & (equal | (unit > 0))),
            (replace(bound, kind="lower"), single & (equal | (unit < 0))),
        ):
            if chosen.any():
                limits.append(limit.select(np.flatnonzero(chosen)))
    return limits
