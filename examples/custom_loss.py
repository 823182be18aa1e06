"""Robust regression with a loss of your own, written once: its fit, its folds and its exp-concavity."""

import cvxpy as cp
import numpy as np
from sklearn.datasets import load_diabetes

import cvx_expconcave as ce

X, y = load_diabetes(return_X_y=True, as_frame=True)
X, width = X / X.std(), 50.0


def pseudo_huber(z, y):
    return width * (cp.norm(cp.vstack([z - y, np.full(len(y), width)]), axis=0) - width)


loss = ce.CustomLoss(pseudo_huber)
fit = ce.ERM(loss, X, y, domain=ce.L1Ball(50), intercept=True).solve()
print(fit, fit.leave_one_out(), ce.audit_loss(loss, low=0, high=350, y=y), sep="\n\n")
