"""A slice of each family of the campaign, and tests that its judges can tell wrong from right."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from campaign import Spec, extended, judge, plain, shapes
from campaign.__main__ import main
from campaign.families import draw
from campaign.outcomes import RIGHT, Claim
from campaign.posedness import has_twin
from campaign.program import Piece
from campaign.trial import examine, trial

import cvx_expconcave as ce

SLICE = {
    "small": 40,
    "tall": 12,
    "columns": 4,
    "sparse": 4,
    "wide": 8,
    "uncentred": 12,
    "rare": 12,
    "margins": 8,
    "engines": 12,
    "grammar": 24,
    "derived": 40,
    "offsets": 20,
}


@pytest.mark.parametrize(("family", "seed"), [(name, seed) for name in SLICE for seed in range(SLICE[name])])
def test_a_slice_of_the_campaign(family, seed):
    result = trial(family, seed)
    assert set(result.outcomes) <= set(RIGHT), result.verdicts


def regression(loss="logistic", n=300, d=4, **fields):
    random = np.random.default_rng(0)
    X = random.normal(size=(n, d))
    spec = Spec(loss, X, shapes.targets(random, loss, X.sum(axis=1)), np.ones(n), 1.0)
    return replace(spec, **fields)


def program(**fields):
    """A logistic fit in a 3-norm ball that binds."""
    spec, ball = regression(n=20, d=6), Piece("ball", lambda w, plain: [cp.pnorm(w, 3) <= 0.5])
    own = {"X": spec.X, "y": spec.y, "weight": spec.weight, "ridge": 1.0, "modulus": 1.0, "intercept": False}
    pieces = {"constraints": [ball], "penalties": [], "indicated": [], "parameters": [], "options": {}}
    loss = {"loss": ce.Logistic(), "plain_loss": lambda z, y: cp.logistic(-cp.multiply(y, z))}
    return replace(draw("grammar", 0), anchor=np.zeros(6), **own | pieces | loss | fields)


def claim_of(problem):
    fit, n = problem.solve(), len(problem.X)
    point = np.append(fit.w, [fit.intercept] * problem.intercept)
    return Claim(point, fit.error_bound, fit.objective * n, fit.gap * n)


COURTS = {
    "90 digits": (judge, regression(n=20, l2=0.5), 1e-11),
    "long double": (judge, regression(n=3_000, l2=0.5), 1e-11),
    "cvxpy": (plain, program(), 1e-7),
}


@pytest.mark.parametrize(("court", "problem", "sharpness"), COURTS.values(), ids=COURTS)
def test_the_judges_catch_false_claims(court, problem, sharpness):
    true = claim_of(problem)
    inside = true.point * (1 - 1e-4)
    assert court.answer(problem, true).outcome == "solved"
    assert court.answer(problem, true._replace(point=true.point * (1 + 1e-8))).outcome == "infeasible"
    assert court.answer(problem, true._replace(value=true.value * (1 + 1e-7))).outcome == "wrong objective"
    assert court.answer(problem, true._replace(bound=np.inf)).outcome == "falsely not unique"
    assert court.answer(problem, Claim(inside, np.inf)).outcome == "wrong"
    assert court.answer(problem, Claim(inside, true.bound)).outcome in ("wrong", "bound too low")

    free = replace(problem, l2=np.inf) if court is judge else replace(problem, constraints=[])
    moved = claim_of(free).point + sharpness
    assert court.answer(free, Claim(moved, sharpness / 10)).outcome == "bound too low"


def test_a_gap_that_is_too_low():
    spec = regression()
    true = claim_of(spec)
    assert judge.answer(spec, true._replace(value=true.value + 1e-11, gap=1e-13)).outcome == "gap too low"


@pytest.mark.parametrize(
    ("declared", "outcome"), [(0.5, "solved"), (0.500001, "infeasible"), (0.499999, "wrong")]
)
def test_solving_another_problem_than_the_one_declared(declared, outcome):
    ball = Piece("ball", lambda w, plain: [cp.pnorm(w, 3) <= (0.5 if plain else declared)])
    fit, fold = examine(program(constraints=[ball]), 0, alone=True).outcomes
    assert fit == outcome and (fold in RIGHT) == (fit in RIGHT)


def test_copied_columns_must_be_reported_as_not_unique():
    spec = regression(ridge=0.0)
    spec = replace(spec, X=spec.X[:, [0, 1, 2, 0]])
    true = claim_of(spec)
    assert judge.answer(spec, true).outcome == "solved, not unique"
    assert judge.answer(spec, true._replace(bound=1e-9)).outcome != "solved"


@pytest.mark.parametrize(
    ("point", "fields", "expected"),
    [
        ([1, 1], {}, True),
        ([1, 1], {"ridge": 1.0}, False),
        ([1, 1], {"upper": np.ones(2)}, False),
        ([1, 1], {"upper": np.array([1, 2])}, True),
        ([1, 1], {"l2": 2**0.5}, False),
        ([2, 0], {"l2": 2.0}, True),
        ([2, 0], {"lasso": 1.0}, True),
        ([2, 0], {"lasso": 1.0, "upper": np.array([2, 0])}, False),
        ([2, 0], {"l1": 2.0, "X": np.array([[1, 0.5]])}, False),
        ([1, 1], {"X": np.array([[1, 1], [1, 1 + 1e-12]]), "y": np.ones(2), "weight": np.ones(2)}, False),
    ],
)
def test_second_minimisers(point, fields, expected):
    spec = replace(Spec("squared", np.ones((1, 2)), np.array([2.0]), np.ones(1), 0.0), **fields)
    assert has_twin(spec, np.array(point, float)) == expected


def test_an_infinite_bound_short_of_the_wall_that_separated_rows_press_against():
    X, y, box = np.array([[1.0, 0], [0, 1], [0, 1]]), np.array([1.0, 1, -1]), np.full(2, 100.0)
    spec = Spec("logistic", X, y, np.ones(3), 0.0, lower=-box, upper=box)
    assert judge.answer(spec, Claim(np.array([100.0, 0]), 1e-12)).outcome == "solved"
    assert judge.answer(spec, Claim(np.array([60.0, 0]), np.inf)).outcome == "wrong"


def test_only_the_right_error_is_right():
    separable = Spec("logistic", np.array([[-1.0], [1]]), np.array([-1.0, 1]), np.ones(2), 0.0)
    ordinary = replace(separable, ridge=1.0)
    assert judge.refusal(separable, ce.NoMinimizerError()).outcome == "no minimiser"
    assert judge.refusal(separable, ce.ConvergenceError()).outcome == "missed that there is no minimiser"
    assert judge.refusal(ordinary, ce.NoMinimizerError()).outcome == "wrongly refused"
    assert judge.refusal(ordinary, ce.ConvergenceError()).outcome == "refused"


def test_a_crash_is_a_fault_with_its_seed(monkeypatch, capsys):
    assert main(["--family", "small", "--first", "1", "--problems", "1"]) == 0
    monkeypatch.setattr(ce.ERM, "solve", lambda self: 1 / 0)
    assert main(["--family", "small", "--seeds", "1"]) == 1
    printed = capsys.readouterr().out
    assert "small 1 fit: crashed" in printed and "Traceback" in printed


@pytest.mark.parametrize("loss", ["squared", "logistic", "hinge", "poisson"])
@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"l2": 0.5, "lower": np.zeros(4)},
        {"l1": 0.4},
        {"lasso": 3.0},
        {"A": np.eye(2, 4), "b": np.zeros(2)},
    ],
    ids=["free", "l2", "l1", "lasso", "rows"],
)
def test_the_long_double_reference_is_as_accurate_as_it_says(loss, fields):
    spec = regression(loss, n=30, intercept=True, **fields)
    spec.X[:, 0] += 2_000
    start = claim_of(spec).point
    found, exact = extended.minimizer(spec, start * (1 - 1e-7)), judge.in_decimals(spec, start)
    assert (
        np.linalg.norm(found.point - exact.point) <= found.accuracy <= 1e-16 * np.linalg.norm(start) + 1e-13
    )


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (regression("squared"), {"normal equations", "region, polytope", "folds, closed form"}),
        (regression("squared", lasso=9.0), {"normal equations", "region, elastic net", "folds, one step"}),
        (regression(n=20, d=2_000), {"Newton-CG, row space", "folds, row space"}),
        (regression(n=3_000), {"Newton", "folds, expansion"}),
        (
            regression(n=20, l2=0.5, cones=True, options={"solver": "SCS"}),
            {"conic engine, smooth", "region, conic"},
        ),
        (regression(n=600, loss_form="expression"), {"Newton, derived", "folds, plain pass"}),
        (regression(n=3_000, loss_form="expression"), {"folds, derived expansion"}),
        (regression(n=20, loss_form="opaque"), {"conic engine, no derivatives", "folds, refit"}),
    ],
)
def test_paths_are_counted(spec, expected):
    assert expected <= examine(spec, 0).paths


def test_the_judge_sees_copied_assets_among_nearly_equal_ones():
    assert main(["--family", "derived", "--seeds", "9203367"]) == 0


def test_the_judge_sees_a_cheap_columns_penalty_beside_a_dear_one():
    """A lasso on columns from 1e-6 to 1e6, whose subgradients show its minimiser to be unique."""
    assert main(["--family", "small", "--seeds", "9002712"]) == 0
