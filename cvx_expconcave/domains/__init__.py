"""Convex domains: how users declare them, and their geometry."""

from cvx_expconcave.domains.base import Domain, Reals
from cvx_expconcave.domains.builtin import Box, Groups, L1Ball, L2Ball, NonNegative, Polyhedron, Simplex
from cvx_expconcave.domains.custom import Constraints

__all__ = [
    "Box",
    "Constraints",
    "Domain",
    "Groups",
    "L1Ball",
    "L2Ball",
    "NonNegative",
    "Polyhedron",
    "Reals",
    "Simplex",
]
