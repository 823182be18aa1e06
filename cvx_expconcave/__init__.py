"""Certified learning with exp-concave losses on any convex domain."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cvx_expconcave.auditor.entry import audit
    from cvx_expconcave.auditor.fits.figures import Figures
    from cvx_expconcave.auditor.fits.inequality import Inequality
    from cvx_expconcave.auditor.losses import audit_loss
    from cvx_expconcave.auditor.minimizers import audit_minimizers
    from cvx_expconcave.auditor.report import Check, Report
    from cvx_expconcave.auditor.worst_case import WorstCase, worst_case
    from cvx_expconcave.constants import Constants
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
    from cvx_expconcave.folds import LeaveOneOut
    from cvx_expconcave.losses import (
        Binomial,
        CustomLoss,
        Gamma,
        Huber,
        Logistic,
        Loss,
        Poisson,
        PortfolioLog,
        Squared,
        SquaredHinge,
        Tweedie,
    )
    from cvx_expconcave.penalties import Penalty, Regularizer, Ridge

__version__ = "0.1.0"

__all__ = [
    "ERM",
    "Binomial",
    "Box",
    "Check",
    "Constants",
    "Constraints",
    "ConvergenceError",
    "CustomLoss",
    "DataError",
    "Domain",
    "ExpConcaveError",
    "Figures",
    "Fit",
    "Gamma",
    "Groups",
    "Huber",
    "Inequality",
    "InfeasibleDomainError",
    "L1Ball",
    "L2Ball",
    "LeaveOneOut",
    "Logistic",
    "Loss",
    "NoMinimizerError",
    "NonNegative",
    "Penalty",
    "Poisson",
    "Polyhedron",
    "PortfolioLog",
    "Reals",
    "Regularizer",
    "Report",
    "Ridge",
    "Simplex",
    "Squared",
    "SquaredHinge",
    "Tweedie",
    "WorstCase",
    "audit",
    "audit_loss",
    "audit_minimizers",
    "worst_case",
]

_SUBPACKAGES = "bounds", "datasets", "estimators", "inference", "online", "portfolio", "studies"
# Where the names live, from the cheapest import to the dearest.
_HOMES = (
    "errors",
    "penalties",
    "losses",
    "domains",
    "erm",
    "constants",
    "auditor.report",
    "auditor.entry",
    "auditor.fits.inequality",
    "auditor.worst_case",
    "auditor.losses",
    "auditor.minimizers",
)


def __getattr__(name: str) -> Any:
    """Everything loads on first use, so that the command starts at once and pandas waits until needed."""
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    homes = (import_module(f"{__name__}.{home}") for home in _HOMES)
    globals()[name] = found = next(getattr(home, name) for home in homes if hasattr(home, name))
    return found


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
