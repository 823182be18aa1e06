"""State an inequality, audit it on real data, and search for its worst case."""

from sklearn.datasets import load_breast_cancer

import cvx_expconcave as ce

# Is a row's stability at most twice its first-order part?
twice = ce.Inequality("twice", lambda f: (f.stability, 2 * f.rise), statement="Δᵢ ≤ 2uᵢ")

fit = ce.ERM(ce.Logistic(), *load_breast_cancer(return_X_y=True), domain=ce.L2Ball(0.1)).solve()
print(ce.audit(fit, checks=[twice]))

worst = ce.worst_case(twice, ce.Logistic())
print(worst, worst.X, worst.y, sep="\n")
