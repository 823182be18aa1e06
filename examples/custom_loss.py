"""Huber regression as a custom loss: first as an expression alone, then with derivatives for speed."""

import cvxpy as cp
import numpy as np
from sklearn.datasets import load_diabetes

import cvx_expconcave as ce

X, y = load_diabetes(return_X_y=True, as_frame=True)
X, threshold = X / X.std(), 50.0


def huber(z, y):
    return cp.huber(z - y, threshold)


expression_only = ce.CustomLoss(huber)
with_derivatives = ce.CustomLoss(
    huber,
    derivative=lambda z, y: 2 * np.clip(z - y, -threshold, threshold),
    second_derivative=lambda z, y: 2.0 * (np.abs(z - y) < threshold),
)
slow, fast = (
    ce.ERM(loss, X, y, domain=ce.L1Ball(50), intercept=True).solve()
    for loss in (expression_only, with_derivatives)
)
print(fast)
print(f"\nThe {slow.engine} engine's weights differ by {np.linalg.norm(slow.w - fast.w):.1e}.\n")
print(fast.leave_one_out())
