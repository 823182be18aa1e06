"""The problems that the fit and fold benchmarks share, and a reference solution for them."""

import os

import cvxpy as cp
import numpy as np

import cvx_expconcave as ce
from cvx_expconcave.qp.subproblem import step_from
from cvx_expconcave.solvers.refinement import refine


def reference(problem: ce.ERM) -> np.ndarray:
    """The fit, finished with exact sums. The peers' errors against it are an independent check."""
    if not problem.loss.smooth:
        return problem.solve().w
    qp = problem.solve().solution.local.qp
    for _ in range(2):
        qp = step_from(problem.objective, problem.region, qp.point)
    return refine(problem.objective, problem.region, qp, 10).point


def active_domains(random: np.random.Generator, free: np.ndarray) -> dict:
    """Domains that cut off the unconstrained fit, each as ours and as cvxpy constraints."""
    size = len(free)
    l2, l1, edge = 0.5 * np.linalg.norm(free), 0.5 * np.abs(free).sum(), np.median(np.abs(free))
    A = random.normal(size=(20, size))
    b = 0.3 * np.abs(A @ free)
    M, tilt = random.normal(size=(size // 2, size)), random.normal(size=size) / 4
    reach = 0.5 * np.linalg.norm(M @ free)

    def cone(w):
        return [cp.norm(M @ w) <= reach + tilt @ w]

    return {
        "ball": (ce.L2Ball(l2), lambda w: [cp.norm(w) <= l2]),
        "L1 ball": (ce.L1Ball(l1), lambda w: [cp.norm1(w) <= l1]),
        "box": (ce.Box(-edge, edge), lambda w: [w >= -edge, w <= edge]),
        "polyhedron": (ce.Polyhedron(A, b), lambda w: [A @ w <= b]),
        "custom second-order cone": (ce.Constraints(cone), cone),
    }


def market(name: str) -> np.ndarray | None:
    """A classic set, if CVX_EXPCONCAVE_DATA names a folder that has it."""
    return np.asarray(ce.datasets.load(name).relatives) if os.environ.get("CVX_EXPCONCAVE_DATA") else None
