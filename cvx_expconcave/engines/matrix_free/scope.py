"""Which problems the matrix-free method can take."""

from cvx_expconcave.domains.polytope import PolytopeRegion
from cvx_expconcave.domains.region import Region
from cvx_expconcave.objective import Objective
from cvx_expconcave.regularizers import Ridge


def obstacle(objective: Objective, region: Region | None = None) -> str | None:
    """What keeps this method from the problem, if anything. With no region, it goes by the declarations."""
    if not objective.loss.smooth:
        return "a loss without derivatives"
    if not isinstance(objective.regularizer, Ridge):
        return "a custom regulariser"
    if isinstance(region, PolytopeRegion):  # where custom constraints may have proved to be bounds
        limits = region.limits
    elif objective.domain.is_custom:
        return "custom constraints"
    else:
        limits = objective.domain.limits(objective.columns)
    kinds = {limit.kind for limit in limits}
    if "l1" in kinds:
        return "an L1 ball"
    if kinds - {"lower", "upper", "l2"}:
        return "linear constraints other than bounds"
    return None if objective.regularizer.modulus or "l2" in kinds else "Ridge(0)"
