"""scikit-learn estimators that take any convex constraint on their coefficients."""

from cvx_expconcave.estimators.classifiers import ConstrainedLinearSVC, ConstrainedLogisticRegression
from cvx_expconcave.estimators.regressor import ConstrainedRidge

__all__ = ["ConstrainedLinearSVC", "ConstrainedLogisticRegression", "ConstrainedRidge"]
