"""Certified learning with exp-concave losses on any convex domain."""

from importlib import import_module
from types import ModuleType

from cvx_expconcave.domains import (
    Box,
    Constraints,
    Domain,
    Groups,
    L1Ball,
    L2Ball,
    NonNegative,
    Polyhedron,
    Reals,
    Simplex,
)
from cvx_expconcave.erm import ERM, Fit
from cvx_expconcave.errors import (
    ConvergenceError,
    DataError,
    ExpConcaveError,
    InfeasibleDomainError,
    NoMinimizerError,
)
from cvx_expconcave.leave_one_out import LeaveOneOut
from cvx_expconcave.losses import CustomLoss, Logistic, Loss, Poisson, PortfolioLog, Squared, SquaredHinge
from cvx_expconcave.regularizers import Regularizer, Ridge

__version__ = "0.1.0"

_ON_DEMAND = ("bounds", "datasets", "estimators", "online", "portfolio", "studies")


def __getattr__(name: str) -> ModuleType:
    """Subpackages load on first use, since some bring in pandas or scikit-learn."""
    if name in _ON_DEMAND:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "ERM",
    "Box",
    "Constraints",
    "ConvergenceError",
    "CustomLoss",
    "DataError",
    "Domain",
    "ExpConcaveError",
    "Fit",
    "Groups",
    "InfeasibleDomainError",
    "L1Ball",
    "L2Ball",
    "LeaveOneOut",
    "Logistic",
    "Loss",
    "NoMinimizerError",
    "NonNegative",
    "Poisson",
    "Polyhedron",
    "PortfolioLog",
    "Reals",
    "Regularizer",
    "Ridge",
    "Simplex",
    "Squared",
    "SquaredHinge",
]
