"""A classifier under constraints that only cvxpy can state: an ordering, and a cap on the score's spread."""

import cvxpy as cp
from sklearn.datasets import load_breast_cancer

import cvx_expconcave as ce

X, benign = load_breast_cancer(return_X_y=True, as_frame=True)
X = (X - X.mean()) / X.std()
covariance = X.cov().to_numpy()

domain = ce.NonNegative() & ce.Constraints(
    lambda w: {
        "order": w["mean radius"] >= w["worst radius"],
        "variance of the score": cp.quad_form(w, covariance) <= 9,
    }
)
fit = ce.ERM(ce.Logistic(), X, benign == 0, domain=domain, intercept=True).solve()
print(fit)
print()
print(fit.leave_one_out())

try:
    ce.ERM(ce.Logistic(), X, benign, domain=domain & ce.Box({"worst radius": 2})).solve()
except ce.InfeasibleDomainError as error:
    print(f"\nWith one more limit, {error}")
