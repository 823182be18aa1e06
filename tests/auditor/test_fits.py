import dataclasses
import pickle
import runpy
from pathlib import Path

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cvx_expconcave as ce

EXAMPLES = Path(__file__).parents[2] / "examples"
K = (3 + 5**0.5) / 2
NEED_MODULUS = {"lemma6", "theorem3", "sharp_smoothness", "sharp_stability"}


def sample(loss, n=30, d=3, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d)) / d**0.5
    scores = X.sum(axis=1) + random.normal(size=n)
    if isinstance(loss, ce.PortfolioLog):
        return np.exp(X) / np.exp(X).mean(axis=0), None
    if isinstance(loss, ce.Poisson):
        return X, random.poisson(np.exp(scores / 2))
    return X, np.sign(scores) if loss.targets == "classes" else scores


def having(report, verdict):
    return {name for name, check in report.items() if check.verdict == verdict}


def by_definition(fit, X, y, weight, constants):
    """Each side, from independent refits and a matrix inverse for each fold."""
    problem, w, (n, d) = fit.problem, fit.w, X.shape
    loss, ridge, y = problem.loss, problem.regularizer.strength, np.zeros(n) if y is None else y
    alpha, beta, sigma = constants.alpha, constants.beta / ridge, constants.sigma
    h = (weight * loss.slope(X @ w, y))[:, None] * X
    a, b = (np.diag(h @ np.linalg.inv(ridge * np.eye(d) / c + h.T @ h) @ h.T) for c in (sigma, alpha / K))
    rows, rises, qs = {}, [], []
    for i in range(n):
        v = problem.without(i).solve().w
        move, rise = v - w, weight[i] * (loss.value(X[i] @ v, y[i]) - loss.value(X[i] @ w, y[i]))
        others, g = np.delete(h, i, axis=0), (weight * loss.slope(X @ v, y))[:, None] * X
        H = ridge * np.eye(d) / sigma + others.T @ others
        q, u = h[i] @ np.linalg.solve(H, h[i]), h[i] @ move
        sides = {
            "lemma5_distance": ((move @ H @ move) ** 0.5, 2 * q**0.5 / sigma),
            "lemma5_value": (
                rise,
                2 / sigma * g[i] @ np.linalg.solve(ridge * np.eye(d) / sigma + g.T @ g, g[i]),
            ),
            "eq9": ((move @ H @ move) ** 0.5, max(1, K * sigma / alpha) * q**0.5 / sigma),
            "lemma6": (rise, 6 * max(beta, 1) * q / sigma),
            "sharp_curvature": (alpha / K * np.sum((others @ move) ** 2) + ridge * move @ move, u),
            "sharp_leverage": (u, min(1, K * b[i] / (1 - b[i])) / alpha),
            "sharp_smoothness": (rise, (1 + beta / 2) * u),
        }
        rises, qs = [*rises, rise], [*qs, q]
        for name, pair in sides.items():
            rows.setdefault(name, []).append(pair)
    totals = {
        "lemma8_count": ((a > 0.5).sum(), 2 * d),
        "lemma8_sum": (np.array(qs)[a <= 0.5].sum(), 2 * d),
        "theorem3": (np.mean(rises), 24 * max(beta, 1) * d / (alpha * n) + 100 * constants.C * d / n),
        "sharp_stability": (np.mean(rises), (1 + K) * (1 + beta / 2) * b.sum() / (alpha * n)),
    }
    return {name: np.array(pairs) for name, pairs in rows.items()}, totals


@pytest.mark.parametrize("over", ["domain", "observed"])
@pytest.mark.parametrize(
    "loss", [ce.Squared(), ce.Logistic(), ce.SquaredHinge(), ce.Poisson(), ce.PortfolioLog()], ids=repr
)
def test_every_side_matches_its_definition(loss, over):
    X, y = sample(loss)
    weight = np.linspace(0.5, 2, len(X))
    domain = ce.Simplex() if y is None else ce.L2Ball(0.8) & ce.NonNegative()
    fit = ce.ERM(loss, X, y, domain=domain, regularizer=ce.Ridge(0.6), sample_weight=weight).solve()
    report = ce.audit(fit, over)
    assert having(report, "holds") == set(report) and report.constants.over == over
    rows, totals = by_definition(fit, X, y, weight, report.constants)
    for name, pairs in rows.items():
        check, moved = report[name], pairs[:, 0] > 1e-7
        assert (check.lhs, check.rhs) == pytest.approx(pairs[check.row], rel=1e-4), name
        assert check.tightness == pytest.approx((pairs[moved, 0] / pairs[moved, 1]).max(), rel=1e-3), name
        np.testing.assert_allclose(check.by_row.lhs, pairs[:, 0], rtol=1e-4, atol=1e-7)
        if name == "lemma5_value":
            assert (check.by_row.rhs <= pairs[:, 1] * (1 + 1e-6) + 1e-12).all()
        else:
            np.testing.assert_allclose(check.by_row.rhs, pairs[:, 1], rtol=1e-4, atol=1e-7)
    for name, pair in totals.items():
        assert (report[name].lhs, report[name].rhs) == pytest.approx(pair, rel=1e-5), name


@pytest.mark.parametrize("intercept", [False, True])
def test_wide_problems_are_audited_in_the_span_of_their_rows(intercept):
    X, y = sample(ce.Logistic(), 10, 80)
    # Rows of weight 0 change no fold, but make the problem tall.
    padded = np.vstack([X, np.zeros((80, 80))]), np.resize(y, 90)
    wide, tall = (
        ce.audit(
            ce.ERM(
                ce.Logistic(), *data, domain=ce.Box(-0.05, 0.1), sample_weight=weight, intercept=intercept
            ).solve()
        )
        for data, weight in (((X, y), None), (padded, np.arange(90) < 10))
    )
    for name in ("lemma5_distance", "lemma5_value", "lemma8_sum", "sharp_curvature", "sharp_leverage"):
        assert (wide[name].lhs, wide[name].rhs) == pytest.approx((tall[name].lhs, tall[name].rhs), rel=1e-5)


EXAMPLE = runpy.run_path(str(EXAMPLES / "counterexamples.py"))
COUNTEREXAMPLES = EXAMPLE["COUNTEREXAMPLES"]
# The two sides as printed, worked out by hand. Lemma 7's are σu²/2 and the loss's height above its tangent.
BY_HAND = [(12.5, 9.5), (133.02, 94.395), (20.288, 14.307), None, (3, 2)]


@pytest.mark.parametrize(("example", "sides"), list(zip(COUNTEREXAMPLES, BY_HAND, strict=True)))
def test_counterexamples_fail_as_printed_and_hold_as_corrected(example, sides):
    name, _, problem = example
    fit = problem.solve()
    printed, corrected = ce.audit(fit, form="printed"), ce.audit(fit)
    assert printed[name].verdict == "violated" and not printed.ok
    assert having(corrected, "holds") == set(corrected)
    if sides:
        assert (printed[name].lhs, printed[name].rhs) == pytest.approx(sides, rel=1e-4)
    else:
        assert printed[name].lhs - printed[name].rhs == pytest.approx(9092.4 - 1455.4, rel=1e-4)
        assert printed[name].witness["point"] == pytest.approx((0, 1), abs=1e-6)


def test_the_sharp_bound_says_something_on_breast_cancer():
    X, y = load_breast_cancer(return_X_y=True)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    report = ce.audit(
        ce.ERM(ce.Logistic(), X / np.linalg.norm(X, axis=1).max(), y, domain=ce.L2Ball(5)).solve()
    )
    sharp, published = report["sharp_stability"], report["theorem3"]
    assert (sharp.lhs, sharp.rhs, published.rhs) == pytest.approx((0.00109, 0.0112, 214), rel=3e-3)
    assert published.vacuous and not sharp.vacuous


def test_theorem_3_holds_as_printed_but_not_with_a_beta_below_one():
    report = ce.audit(
        EXAMPLE["GENTLE"].solve(), form="printed", checks=["theorem3", EXAMPLE["WITH_TRUE_BETA"]]
    )
    assert (report["theorem3"].verdict, report["true_beta"].verdict) == ("holds", "violated")
    assert (report["true_beta"].lhs, report["true_beta"].rhs) == pytest.approx(
        (9.1033e-4, 4.4048e-4), rel=1e-4
    )


def test_a_slice_of_the_random_campaign():
    counts, failures = runpy.run_path(str(EXAMPLES / "benchmarks" / "audit_campaign.py"))["campaign"](
        range(48)
    )
    assert not failures and counts["holds"] > 600
    assert counts["σ overstated by 5%, and caught"] == counts["σ overstated by 5%"] > 30
    assert counts["leverage bound halved, and caught"] > 0.9 * counts["leverage bound halved"] > 30


@pytest.mark.parametrize("domain", [ce.Reals(), ce.L2Ball(0.5), ce.Simplex()], ids=repr)
@pytest.mark.parametrize("loss", [ce.Squared(), ce.Logistic()], ids=repr)
def test_a_corrupted_fold_is_caught_and_named(loss, domain):
    fit = ce.ERM(loss, *sample(loss, 80), domain=domain).solve()
    folds = fit.leave_one_out()
    assert ce.audit(fit, folds=folds).ok
    move = folds.points[7] - fit.w
    for wrong in (folds.points[7] + 0.3, *(fit.w + factor * move for factor in (-1, 0, 0.5, 3))):
        points = folds.points.copy()
        points[7] = wrong
        report = ce.audit(fit, folds=dataclasses.replace(folds, points=points))
        assert 7 in {report[name].row for name in having(report, "violated")}


@pytest.mark.parametrize("loss", [ce.Squared(), ce.Logistic()], ids=repr)
def test_a_fold_that_stops_just_short_is_caught_among_many(loss):
    fit = ce.ERM(loss, *sample(loss, 20_000), domain=ce.NonNegative()).solve()
    folds = fit.leave_one_out()
    assert ce.audit(fit, folds=folds)["fold_stationarity"].verdict == "holds"
    points, row = folds.points.copy(), folds.shifts.argmax()
    points[row] = fit.w + 0.95 * (points[row] - fit.w)
    check = ce.audit(fit, folds=dataclasses.replace(folds, points=points))["fold_stationarity"]
    assert (check.verdict, check.row) == ("violated", row)


@pytest.mark.parametrize("loss", [ce.Squared(), ce.Logistic(), ce.SquaredHinge()], ids=repr)
def test_columns_in_tiny_units_leave_nothing_undecided(loss):
    X, y = sample(loss)
    report = ce.audit(ce.ERM(loss, 1e-7 * X, y).solve())
    assert {check.verdict for check in report.checks} == {"holds"}


def test_an_overstated_sigma_is_caught_with_a_witness():
    fit = ce.ERM(ce.PortfolioLog(), [[0.5, 2.0], [1.1, 1.0], [1.2, 0.9]], domain=ce.Simplex()).solve()
    largest = 2 * (3 - np.log(4)) / 9
    assert ce.audit(fit, sigma=largest).ok
    check = ce.audit(fit, sigma=1.001 * largest)["lemma7"]
    assert (check.verdict, check.row, check.witness) == ("violated", 0, {"from": 0.5, "to": 2.0})
    assert "lemma5_distance" in having(ce.audit(fit, sigma=1e4), "violated")


@pytest.mark.parametrize("bound", [10.0, np.inf])
def test_loose_error_bounds_leave_checks_undecided(bound):
    fit = ce.ERM(ce.Logistic(), *sample(ce.Logistic()), domain=ce.L2Ball(1)).solve()
    folds = dataclasses.replace(fit.leave_one_out(), error_bounds=np.full(30, bound))
    report = ce.audit(fit, folds=folds)
    assert report.ok and {"lemma5_distance", "lemma5_value", "sharp_stability"} <= having(report, "undecided")


@pytest.mark.parametrize(
    "problem",
    [
        ce.ERM(ce.Squared(), np.ones((4, 2)), [9] * 4, domain=ce.Box(0, 1)),
        ce.ERM(ce.Squared(), np.zeros((4, 2)), [1, 2, 3, 4]),
        ce.ERM(ce.Squared(), np.eye(3), np.zeros(3)),
        ce.ERM(ce.Logistic(), [[1.0], [-2], [0.5]], [1, 0, 0], domain=ce.Box(0.3, 0.3)),
        ce.ERM(ce.SquaredHinge(), [[1.0], [-2]], [1, 0], domain=ce.Box(2, 3)),
        ce.ERM(ce.Squared(), [[3.0]], [3]),
        ce.ERM(ce.Logistic(), *sample(ce.Logistic(), 12, 40)),
        ce.ERM(ce.Squared(), *sample(ce.Squared()), sample_weight=np.arange(30) % 3),
        ce.ERM(
            ce.Squared(),
            *sample(ce.Squared()),
            regularizer=ce.Regularizer(lambda w: cp.norm1(w) + cp.sum_squares(w), 2),
        ),
    ],
    ids=["corner", "zeros", "origin", "point", "flat", "one-row", "wide", "zero-weights", "elastic"],
)
def test_every_check_holds_on_degenerate_problems(problem):
    report = ce.audit(problem.solve())
    assert having(report, "holds") == set(report)
    assert all(check.lhs <= check.rhs for check in report.values())


@pytest.mark.parametrize(
    ("options", "premise"),
    [({"intercept": True}, "in the intercept"), ({"regularizer": ce.Ridge(0)}, "not strongly convex")],
)
def test_without_strong_convexity_lemma_5_still_applies(options, premise):
    report = ce.audit(ce.ERM(ce.Logistic(), *sample(ce.Logistic(), 60), **options).solve())
    assert having(report, "holds") == set(report) - NEED_MODULUS
    assert all(premise in report[name].note for name in NEED_MODULUS)


def test_failed_premises_are_named():
    X, y = sample(ce.Squared(), 12)
    huber = ce.CustomLoss(lambda z, y: cp.huber(z - y, 0.1))
    report = ce.audit(ce.ERM(huber, X, y, domain=ce.L2Ball(1)).solve())
    assert having(report, "holds") == {"lemma5_nonnegative", "leverage_row", "leverage_stability"}
    assert "not exp-concave" in report["lemma6"].note
    fit = ce.ERM(ce.Squared(), X, y).solve()
    assert "over the domain" in ce.audit(fit, "domain")["lemma5_distance"].note
    assert "not every row" in ce.audit(fit, folds=fit.leave_one_out([2, 5]))["theorem3"].note
    twins = ce.ERM(ce.Squared(), np.c_[X, X], y, regularizer=ce.Ridge(0)).solve()
    assert "not unique" in ce.audit(twins)["lemma5_value"].note


def test_a_singular_matrix_is_a_failed_premise():
    X, y = sample(ce.Squared())
    X[:, 0] = np.arange(30) == 0  # a category with one row, which is fitted exactly
    report = ce.audit(ce.ERM(ce.Squared(), X, y, regularizer=ce.Ridge(0)).solve())
    assert report.ok and not having(report, "undecided") and "singular" in report["lemma8_sum"].note


def test_constants_near_overflow_raise_no_false_alarm():
    report = ce.audit(ce.ERM(ce.Poisson(), [[400.0], [1.0], [30.0]], [5, 1, 2], domain=ce.L2Ball(1)).solve())
    assert report.constants.G > 1e170 and having(report, "holds") == set(report)


def test_a_fold_with_infinite_loss_is_passed_over():
    X = np.array([[0, 1.0]] + [[1.2, 1.0], [1.3, 0.9]] * 10)
    fit = ce.ERM(ce.PortfolioLog(), X, domain=ce.Simplex()).solve()
    assert fit.leave_one_out().losses[0] == np.inf
    report = ce.audit(fit)
    assert (
        having(report, "not applicable") == {"theorem3", "sharp_stability", "leverage_stability"}
        and report.ok
    )
    assert "infinite" in report["theorem3"].note and "passes over 1" in report["lemma5_value"].note


def test_sparse_and_custom_forms_agree_with_the_built_in_one():
    loss = ce.Squared()
    X, y = sample(loss, 12)
    X[X < -0.3] = 0
    forms = (
        (loss, X),
        (loss, sparse.csr_array(X)),
        (ce.CustomLoss(loss.expression), X),
        (ce.CustomLoss(loss.expression, loss.slope, loss.curvature), X),
    )
    first, *others = (
        ce.audit(ce.ERM(*form, y, domain=ce.L2Ball(1)).solve(), sigma=0.01).to_frame() for form in forms
    )
    for other in others:
        assert (other.verdict == "holds").all()
        np.testing.assert_allclose(other[["lhs", "rhs"]][2:], first[["lhs", "rhs"]][2:], rtol=1e-4)


def test_many_rows_come_in_blocks_and_the_worst_is_found():
    X, y = sample(ce.Squared(), 20_000, 20)
    y[13_001] += 30
    fit = ce.ERM(ce.Squared(), X, y).solve()
    report, folds = ce.audit(fit), fit.leave_one_out()
    assert having(report, "holds") == set(report)
    assert report["theorem3"].lhs == pytest.approx(folds.stability.mean())
    assert report["lemma5_nonnegative"].rhs < 1e-6 and len(report["lemma6"].by_row.lhs) <= 5001
    assert report["lemma7"].row == 13_001


def test_reports_carry_labels_and_survive_pickling():
    X, y = sample(ce.Logistic())
    frame = pd.DataFrame(X, [f"$r_{i}\x1b" for i in range(30)], list("abc"))
    fit = ce.ERM(ce.Logistic(), frame, y, intercept=True).solve()
    report = pickle.loads(pickle.dumps(ce.audit(fit)))
    assert report.to_frame().loc["lemma5_value", "row"] in frame.index
    assert "\x1b" not in repr(report) and "searched, not proved" in repr(report)
    with pytest.raises(ValueError, match="read-only"):
        report["eq9"].by_row.lhs[0] = 0
    with pytest.raises(KeyError, match="nearest is 'lemma6'"):
        report["lemma 6"]
    figure, (first, second, third) = plt.subplots(3)
    assert report.plot(ax=first) is first and report["eq9"].plot(second) is second
    assert len(fit.leave_one_out().plot(third).collections[0].get_offsets()) == 30
    assert [label.get_text() for label in first.get_yticklabels()] == list(report)
    np.testing.assert_array_equal(second.collections[0].get_offsets()[:, 1], report["eq9"].by_row.lhs)
    figure.canvas.draw()
    plt.close(figure)


def test_bad_arguments_are_named():
    X, y = sample(ce.Squared())
    fit, other = (ce.ERM(ce.Squared(), X, targets).solve() for targets in (y, -y))
    folds = fit.leave_one_out()
    for options, message in [
        ({"constants": "observe"}, "nearest is 'observed'"),
        ({"form": "print"}, "nearest is 'printed'"),
        ({"sigma": 0}, "sigma must be"),
        ({"distribution": object()}, "for online runs"),
        ({"folds": other.leave_one_out()}, "another fit"),
        ({"folds": folds.points}, "must be the result"),
        ({"folds": fit.leave_one_out([1, 1])}, "twice"),
        ({"folds": fit.leave_one_out([])}, "no fold"),
        ({"folds": dataclasses.replace(folds, points=folds.points * np.nan)}, "NaN"),
    ]:
        with pytest.raises(ce.DataError, match=message):
            ce.audit(fit, **options)
    with pytest.raises(ce.DataError, match="expected a Fit"):
        ce.audit(fit.problem)


def test_a_pipeline_is_audited_on_the_rows_that_reach_its_last_step():
    X, y = sample(ce.Squared())
    pipeline = make_pipeline(StandardScaler(), ce.estimators.ConstrainedRidge(fit_intercept=False))
    with pytest.raises(ce.DataError, match="not ConstrainedRidge; solve or fit it first"):
        ce.audit(pipeline)
    folds = ce.ERM(ce.Squared(), (X - X.mean(axis=0)) / X.std(axis=0), y).solve().leave_one_out()
    assert ce.audit(pipeline.fit(X, y))["theorem3"].lhs == pytest.approx(folds.stability.mean())
