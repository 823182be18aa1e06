"""Small problems on which Koren and Levy's statements fail as printed, and hold as corrected."""

import cvxpy as cp
import numpy as np
import pandas as pd

import cvx_expconcave as ce

MIRRORED = [[1.0], [-1.0]], [1, -1]  # two rows whose margin is w

COUNTEREXAMPLES = [
    (
        "lemma7",
        "½max(0, 1 − w)² on [0, 10]",
        ce.ERM(ce.SquaredHinge(), *MIRRORED, domain=ce.Box(0, 10), sample_weight=[0.5, 0.5]),
    ),
    (
        "lemma7",
        "−log(w·(0.01, 1)) on the simplex",
        ce.ERM(ce.PortfolioLog(), [[0.01, 1.0]], domain=ce.Simplex()),
    ),
    ("lemma7", "logistic on [0, 30]", ce.ERM(ce.Logistic(), *MIRRORED, domain=ce.Box(0, 30))),
    (
        "local_strong_convexity",
        "one crash in 2,101 periods",
        ce.ERM(ce.PortfolioLog(), [[0.001, 1.0]] + [[1.0, 0.5]] * 2100, domain=ce.Simplex()),
    ),
    (
        "lemma8_count",
        "three equal rows, d = 1",
        ce.ERM(ce.Squared(), [[10.0]] * 3, [-1] * 3, domain=ce.Box(0, 0.01)),
    ),
]
GENTLE = ce.ERM(ce.Squared(), np.full((1000, 1), 0.1), [1, -1] * 500, domain=ce.Box(-0.01, 0.01))  # β = 0.01
WITH_TRUE_BETA = ce.Inequality(
    "true_beta",
    lambda f: (f.stability, (24 * f.constants.beta / f.alpha + 100 * f.constants.C) * f.d / f.n),
    over="mean",
)


def describe(check):
    return f"{check.verdict}: {check.lhs:.5g} {'≤' if check.lhs <= check.rhs else '>'} {check.rhs:.5g}"


def kinked(w):
    return cp.maximum(cp.sum_squares(w) / 2 - w[0], -0.09 - 0.05 * w[0])


def fold(w):
    return cp.sum_squares(w) / 2


def full(w):
    return fold(w) + cp.sum_squares(3 * w - 3) / 2


def main():
    rows = []
    for name, description, problem in COUNTEREXAMPLES:
        fit = problem.solve()
        rows.append(
            [
                name,
                description,
                *(describe(ce.audit(fit, form=form)[name]) for form in ("printed", "corrected")),
            ]
        )
    print(pd.DataFrame(rows, columns=["check", "problem", "as printed", "corrected"]).to_string(index=False))

    print("\nThe paper assumes β ≥ 1, and a smaller β may not be put into Theorem 3.")
    print(describe(ce.audit(GENTLE.solve(), checks=WITH_TRUE_BETA)["true_beta"]))

    print("\nLemma 5 is true as printed, but leaves no room for two tempting shortcuts.")
    distance = ce.audit_minimizers(lambda w: kinked(w) + w[0], kinked, 1, sigma=1)["lemma5_distance"]
    print(f"Its 2/σ cannot be 1/σ, which would halve this bound: {describe(distance)}")
    dropped = ce.audit_minimizers(full, fold, 1, sigma=1)["lemma5_value"]
    print(f"Its second claim fails for h = −fᵢ ({dropped.note}): {describe(dropped)}")
    swapped = ce.audit_minimizers(fold, full, 1, sigma=10)["lemma5_value"]
    print(f"With the two functions swapped it applies: {describe(swapped)}")


if __name__ == "__main__":
    main()
