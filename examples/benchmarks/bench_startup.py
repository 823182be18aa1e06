"""New processes, with the compiled kernels cached."""

import subprocess
import sys

from harness import Comparison, our_time

DATA = (
    "import numpy as np; r = np.random.default_rng(0)\n"
    "X = r.normal(size=(200, 5)); y = np.sign(X[:, 0] + r.normal(size=200))\n"
)
OURS = DATA + "import cvx_expconcave as ce; ce.ERM(ce.Logistic(), X, y, domain=ce.L2Ball(0.5)).solve()"
THEIRS = DATA + (
    "import cvxpy as cp; w = cp.Variable(5)\n"
    "total = cp.sum(cp.logistic(-cp.multiply(y, X @ w))) + cp.sum_squares(w) / 2\n"
    "cp.Problem(cp.Minimize(total), [cp.norm(w) <= 0.5]).solve(solver='CLARABEL')"
)


def seconds(script):
    return our_time(lambda: subprocess.run([sys.executable, "-c", script], check=True), budget=4)[0]


def comparisons(random):
    yield Comparison("Import", "cvxpy", seconds("import cvxpy"), seconds("import cvx_expconcave"), 1)
    yield Comparison("Import and one small constrained fit", "cvxpy", seconds(THEIRS), seconds(OURS), 1)
