"""Audit Lemma 5 and the rest of the stability argument on a real fit, then the lemma on two functions."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer

import cvx_expconcave as ce

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X = (X - X.mean()) / X.std()

fit = ce.ERM(ce.Logistic(), X, y, domain=ce.L2Ball(3)).solve()
report = ce.audit(fit, "observed")
print(report, end="\n\n")
for name in ("theorem3", "sharp_stability", "leverage_stability"):
    print(f"{name} is {1 / report[name].tightness:,.1f} times the measured stability")

figure, panels = plt.subplot_mosaic("AA;BC", figsize=(10, 9), layout="constrained")
report.plot(ax=panels["A"])
report["leverage_row"].plot(ax=panels["B"])
fit.leave_one_out().plot(ax=panels["C"])
figure.savefig("lemma5_audit.png")

# Negative entropy is 1-strongly convex in the 1-norm on the simplex, so a tilt moves its minimiser little.
tilt = np.array([0.3, -0.5, 0.1, 0.0])
entropy = ce.audit_minimizers(
    lambda w: -cp.sum(cp.entr(w)),
    lambda w: tilt @ w - cp.sum(cp.entr(w)),
    4,
    domain=ce.Simplex(),
    sigma=1,
    norm=1,
)
print(f"\n{entropy}")
