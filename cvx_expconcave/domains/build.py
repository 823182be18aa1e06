"""Turn a declared domain into the fastest region that can hold it."""

import numpy as np

from cvx_expconcave.arrays import EPS
from cvx_expconcave.conic.program import compile_program
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.domains.base import Domain
from cvx_expconcave.domains.conic_region import ConicRegion
from cvx_expconcave.domains.elastic_net import ElasticNetRegion
from cvx_expconcave.domains.polytope import ActiveSetRegion, PolytopeRegion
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
    limits, width, size = domain.limits(columns), len(columns), len(columns) + intercept
    if not domain.is_custom and regularizer is None:
        return PolytopeRegion(limits, width, size)

    import cvxpy as cp

    from cvx_expconcave.domains.recognition import as_elastic_net, as_limits, shared
    from cvx_expconcave.domains.variable import Weights

    w = Weights(columns)
    constraints = domain.constraints(w)
    penalty, modulus = (0, 0.0) if regularizer is None else (regularizer.expression(w), regularizer.modulus)
    custom = as_limits(w, dict(list(constraints.items())[len(limits) :]))
    if custom is not None:
        every, net = [*limits, *custom], regularizer and as_elastic_net(w, penalty)
        centers = [limit.subject for limit in every if limit.is_ball]
        if regularizer is None and (center := shared(centers, width)) is not None:
            return (ActiveSetRegion if center.any() else PolytopeRegion)(every, width, size)
        if net and shared([*centers, net.center], width) is not None:
            surplus = net.curvatures - modulus
            if surplus.min() >= -4 * EPS * modulus:
                return ElasticNetRegion(every, size, net.kinks, net.center, np.maximum(surplus, 0))

    PolytopeRegion(limits, width, width)  # a conflict among the built-in limits has the better message
    program = compile_program([w, cp.Variable()] if intercept else [w], penalty, constraints)
    return ConicRegion(program, width, modulus)
