"""A full audit, folds included, against the leave-one-out pass alone. The aim is at most 3 times its cost."""

from functools import partial

import numpy as np
from harness import design, labels, our_time

import cvx_expconcave as ce

ROWS, COLUMNS = 100_000, 20


def comparisons(random):
    X, scores = design(random, ROWS, COLUMNS)
    classes, numbers = labels(random, scores), scores + random.normal(size=ROWS)
    relatives = np.exp(0.02 * random.normal(size=(ROWS, COLUMNS)))
    problems = {
        "logistic, on a ball": ce.ERM(ce.Logistic(), X, classes, domain=ce.L2Ball(0.3)),
        "logistic, unconstrained": ce.ERM(ce.Logistic(), X, classes),
        "squared hinge, on a box": ce.ERM(ce.SquaredHinge(), X, classes, domain=ce.Box(-0.1, 0.1)),
        "portfolio, on the simplex": ce.ERM(ce.PortfolioLog(), relatives, domain=ce.Simplex()),
        "squared, on a ball": ce.ERM(ce.Squared(), X, numbers, domain=ce.L2Ball(0.3)),
        "squared, unconstrained": ce.ERM(ce.Squared(), X, numbers),
    }
    for name, problem in problems.items():
        fit = problem.solve()
        folds_seconds, _ = our_time(lambda fit=fit: fit.leave_one_out().weights)  # an audit reads them
        seconds, report = our_time(partial(ce.audit, fit))
        ratio, held = seconds / folds_seconds, sum(check.verdict == "holds" for check in report.values())
        yield (
            f"Audit of {ROWS:,} × {COLUMNS}, {name}: {seconds:.3g} s, {ratio:.2f}× its leave-one-out pass "
            f"(target 3×{', missed' * (ratio > 3)}); {held} of {len(report)} checks hold."
        )
