"""A problem's constants, over its domain or over the convex hull of its folds."""

from cvx_expconcave.constants.problem import Constants, problem_constants

__all__ = ["Constants", "problem_constants"]
