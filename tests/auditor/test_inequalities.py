"""A user's own inequalities, the report's headline, and the search for worst cases."""

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import sample

import cvx_expconcave as ce
from cvx_expconcave.auditor.enclosure import Enclosure

FORMULAS = [
    lambda a, b: a * b - a,
    lambda a, b: a / b,
    lambda a, b: 2 / (a - 1) + b**2,
    lambda a, b: a**-1 - b**3,
    lambda a, b: 1 / -np.minimum(-abs(a), 0) + np.log1p(+abs(b)),
    lambda a, b: np.sqrt(abs(a)) * np.tanh(-b),
    lambda a, b: np.maximum(np.exp(a), np.log(np.square(b) + 0.1)),
    lambda a, b: (a > b) * np.minimum(a, 0.5) + abs(a) ** b,
]


@given(st.sampled_from(FORMULAS), st.integers(0, 10**6))
def test_an_enclosure_holds_every_value_of_its_formula(formula, seed):
    random = np.random.default_rng(seed)
    a, b = np.sort(random.normal(size=(2, 3, 40)), axis=1)
    found, inside = (
        formula(Enclosure(a), Enclosure(b)),
        [random.uniform(x[0], x[2], (50, 40)) for x in (a, b)],
    )
    assert ((found.low <= formula(*inside)) & (formula(*inside) <= found.high)).all()
    np.testing.assert_array_equal(found.value, formula(a[1], b[1]))


@pytest.fixture(scope="module")
def fit():
    return ce.ERM(ce.Logistic(), *sample("logistic", 60), intercept=True).solve()


def test_the_figures_are_those_of_plain_refits(fit):
    (X, y), seen = sample("logistic", 60), []
    ce.audit(fit, checks=ce.Inequality("look", lambda f: (seen.append(f) or 0, 1)))
    f, fold = seen[0], ce.ERM(ce.Logistic(), X[1:], y[1:], intercept=True).solve()
    z, moved = fit.predict(X[:1])[0], fold.predict(X[:1])[0]
    slope = -y[0] / (1 + np.exp(y[0] * z))
    expected = {
        "loss": np.logaddexp(0, -y[0] * z),
        "slope": slope,
        "change": moved - z,
        "rise": slope * (moved - z),
        "stability": np.logaddexp(0, -y[0] * moved) - np.logaddexp(0, -y[0] * z),
        "distance": np.linalg.norm(fold.point - fit.point),
    }
    assert {name: getattr(f, name).value[0] for name in expected} == pytest.approx(expected, rel=1e-6)
    assert (f.n, f.d, f.row_norm[0]) == pytest.approx((60, 5, np.hypot(np.linalg.norm(X[0]), 1)))


@pytest.mark.parametrize(
    ("sides", "verdict"),
    [
        (lambda f: (f.rise, f.stability), "holds"),
        (lambda f: (f.stability, f.rise), "violated"),
        (lambda f: (f.stability, f.stability), "holds"),
        (lambda f: (1e14 * f.stability - 1e14 * f.stability + 1, 1.001), "undecided"),
        (lambda f: (f.stability, 1 / f.strength), "not applicable"),
        (lambda f: (f.require(f.n > 100, "it needs 100 rows"), 1), "not applicable"),
    ],
)
def test_the_verdicts(fit, sides, verdict):
    report = ce.audit(fit, checks=[ce.Inequality("mine", sides), "lemma5_nonnegative"])
    assert list(report) == ["mine", "lemma5_nonnegative"] and report["mine"].verdict == verdict
    assert report.plot() and "mine" in report.to_frame().index


@pytest.mark.parametrize("lazy", [False, True])
def test_totals_do_not_depend_on_the_blocks(lazy):
    X, y = sample("squared", 30_000)
    checks = [
        ce.Inequality("mean", lambda f: (f.stability, 7), over="mean"),
        ce.Inequality("trace", lambda f: (f.leverage, f.d), over="sum"),
    ]
    data = (da.from_array(part, chunks=7_000) if lazy else part for part in (X, y))
    report = ce.audit(ce.ERM(ce.Squared(), *data, regularizer=ce.Ridge(0)).solve(), checks=checks)
    assert (report["mean"].lhs, report["mean"].rhs) == pytest.approx((report.stability, 7))
    assert (report["trace"].lhs, report["trace"].rhs) == pytest.approx((4, 4)) and report.ok


@pytest.mark.parametrize(
    ("checks", "message"),
    [
        (["lemma_6"], "lemma6"),
        (["lemma6", "lemma6"], "two checks"),
        ([lambda f: (0, 1)], "Inequality"),
        (ce.Inequality("a", lambda f: f.stability <= 1), "two sides"),
        (ce.Inequality("a", lambda f: (f.stability.mean(), 1)), 'over="mean"'),
        (ce.Inequality("a", lambda f: (np.mean(f.stability), 1)), 'over="mean"'),
        (ce.Inequality("a", lambda f: (np.sin(f.rise), 1)), "only arithmetic"),
        (ce.Inequality("a", lambda f: (max(f.rise, 1), 1)), "maximum"),
        (ce.Inequality("a", lambda f: (f.rise, np.ones(2))), "each row"),
    ],
)
def test_mistakes_are_named(fit, checks, message):
    with pytest.raises(ce.DataError, match=message):
        ce.audit(fit, checks=checks)


def test_the_summary_has_the_answer_and_every_check_has_its_words():
    fit = ce.ERM(ce.Squared(), [[10.0]] * 3, [-1] * 3, domain=ce.Box(0, 0.01)).solve()
    report = ce.audit(fit, form="printed", folds=fit.leave_one_out())
    starts = (
        "Audit",
        "Stability",
        "Best bound",
        "lemma5_distance",
        "lemma5_nonnegative",
        "lemma5_value",
        "lemma8_count",
    )
    lines = report.summary().splitlines()
    assert len(lines) == len(starts) and all(map(str.startswith, lines, starts))
    assert str(report).startswith(report.summary())
    assert all(check.meaning and f"{check.name}: {check.meaning}" in str(report) for check in report.checks)


def test_the_stability_is_measured_where_no_bound_applies():
    X, y = sample("squared", 30)
    twin, plain = (
        ce.audit(ce.ERM(ce.Squared(), columns, y, regularizer=ce.Ridge(0)).solve())
        for columns in (np.column_stack([X, X[:, 0]]), X)
    )
    assert twin.best_bound is None and twin.stability == pytest.approx(plain.stability)


def test_what_is_vacuous_does_not_follow_the_constants():
    fit = ce.ERM(ce.Logistic(), *sample("logistic", 200), domain=ce.L2Ball(2)).solve()
    checks = [check for over in ("domain", "observed") for check in ce.audit(fit, over).checks]
    marks = [check.vacuous for check in sorted(checks, key=lambda c: c.rhs) if check.bounds_stability]
    assert marks == sorted(marks) and set(marks) == {False, True}


@pytest.mark.parametrize("name", ["lemma7", "lemma8_count"])
def test_the_search_refutes_the_printed_lemmas_unaided(name):
    worst = ce.worst_case(name, form="printed")
    fit = worst.problem.solve()
    again = ce.audit(fit, form="printed")[name]
    assert again.verdict == "violated" and again.tightness == worst.tightness
    assert ce.audit(fit).ok


def test_the_search_climbs_and_repeats():
    first, short, again = (
        ce.worst_case("sharp_stability", ce.Squared(), trials=trials) for trials in (300, 8, 8)
    )
    assert short.tightness == again.tightness < first.tightness <= 1


def test_the_search_says_why_nothing_could_be_checked():
    with pytest.raises(ce.DataError, match="not strongly convex"):
        ce.worst_case("theorem3", ce.Squared(), regularizer=ce.Ridge(0), trials=10)


def test_zeros_of_either_sign_and_undefined_values():
    def of(*ends):
        return Enclosure(np.array(ends, float)[:, None])

    assert (1 / -of(-1, -0.5, 0)).ends.ravel().tolist() == [1, 2, np.inf]
    assert ((-2.0) ** of(1, 2, 3)).ends.ravel().tolist() == [-np.inf, 4, np.inf]
    assert (np.log(of(-3, -2, -1)) > 0).ends.ravel().tolist() == [0, 0, 1]
    assert np.sqrt(of(-2, -1, 4)).ends.ravel().tolist() == [0, 0, 2]


def test_a_fit_on_a_kink_is_not_taken_for_one_whose_folds_stay():
    fit = ce.ERM(ce.CustomLoss(lambda z, y: cp.abs(z - y)), np.eye(3), [0.5] * 3).solve()
    report = ce.audit(fit, checks=[ce.Inequality("false", lambda f: (f.rise, -0.25)), "leverage_stability"])
    assert report["false"].verdict != "holds"
    assert (report.stability, report.best_bound.rhs) == pytest.approx((0.5, 1))


def test_a_check_cannot_change_the_problem(fit):
    with pytest.raises(ValueError, match="read-only"):
        ce.audit(fit, checks=ce.Inequality("a", lambda f: (0, f.weight.__imul__(2))))


def test_some_folds_give_no_stability(fit):
    assert ce.audit(fit, folds=fit.leave_one_out([0, 1])).stability is None


def test_a_premise_on_dask_sees_only_rows_with_weight():
    X, y, weight = (da.from_array(part, chunks=25) for part in (*sample("squared", 60), np.arange(60) % 3))
    check = ce.Inequality("a", lambda f: (f.require(f.weight > 0, "a weight is 0") or 0, 1))
    assert (
        ce.audit(ce.ERM(ce.Squared(), X, y, sample_weight=weight).solve(), checks=check)["a"].verdict
        == "holds"
    )


def test_the_search_passes_on_a_mistake_in_its_arguments():
    with pytest.raises(ce.DataError, match=r"^(?!.*none of).*printed"):
        ce.worst_case("lemma7", form="print")
