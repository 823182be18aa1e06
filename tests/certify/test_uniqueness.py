"""An infinite bound means a second minimiser. Anything else has a finite bound, or is refused."""

from dataclasses import replace
from decimal import Decimal, localcontext

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from campaign.families import draw
from campaign.spec import declare
from campaign.trial import trial
from scipy import sparse
from scipy.linalg import hilbert
from scipy.optimize import linprog

import cvx_expconcave as ce
from cvx_expconcave.folds import stages

RANDOM = np.random.default_rng(1)
A, B, C, NOISE = RANDOM.normal(size=(4, 80))
Y = A + 2 * B + NOISE
DUMMIES = dict(zip("pqr", np.eye(3)[RANDOM.integers(3, size=80)].T))
GRID = np.linspace(0, 1, 80)

ABSOLUTE = ce.CustomLoss(lambda z, y: cp.abs(z - y))
HUBER = ce.CustomLoss(
    lambda z, y: cp.huber(z - y) / 2, lambda z, y: np.clip(z - y, -1, 1), lambda z, y: 1.0 * (abs(z - y) < 1)
)
QUARTIC = ce.CustomLoss(
    lambda z, y: cp.power(z - y, 4), lambda z, y: 4 * (z - y) ** 3, lambda z, y: 12 * (z - y) ** 2
)


def solve(X, y=Y, loss=ce.Squared(), regularizer=ce.Ridge(0), **settings):  # noqa: B008
    return ce.ERM(loss, X, y, regularizer=regularizer, **settings).solve()


def lasso(strength):
    return ce.Regularizer(lambda w: strength * cp.norm1(w), 0)


def assert_not_unique(fit, reason):
    """Plain cvxpy must find the witness feasible, and as low as the fit."""
    assert fit.error_bound == np.inf
    assert f"not unique: {reason}" in repr(fit)
    move = fit.problem.objective.design.centring.declared(fit.solution.witness.move)
    assert np.linalg.norm(move) > 1e-7 * np.linalg.norm(fit.w)
    model = fit.problem.to_cvxpy()
    model.var_dict["w"].value = (fit.point + move)[: len(fit.w)]
    if fit.problem.intercept:
        model.var_dict["intercept"].value = fit.intercept + move[-1]
    assert model.objective.value == pytest.approx(fit.objective, rel=1e-11, abs=1e-14)
    assert all(np.max(constraint.violation()) <= 1e-12 for constraint in model.constraints)


def exact_least_squares(X, y, support=slice(None)):
    """The weights on a support and the whole gradient, from the normal equations in 120 digits."""
    with localcontext(prec=120):
        X, y = (np.vectorize(Decimal, otypes=[object])(array) for array in (X, y))
        table = X[:, support].T @ np.column_stack([X[:, support], y])
        for j in range(len(table)):
            pivot = table[j] / table[j, j]
            table -= np.outer(table[:, j], pivot)
            table[j] = pivot
        return table[:, -1].astype(float), ((X[:, support] @ table[:, -1] - y) @ X).astype(float)


@pytest.mark.parametrize(("loss", "y"), [(ce.Squared(), Y), (ce.Logistic(), NOISE > A), (HUBER, Y)])
@pytest.mark.parametrize(
    ("columns", "intercept", "reason"),
    [
        ({"a": A, "b": B, "copy": A}, False, "columns 'a' and 'copy' are linearly dependent"),
        ({"a": A, "b": B, "c": C, "sum": A + B}, True, "columns 'a', 'b' and 'sum' are"),
        ({"a": A, **DUMMIES}, True, "columns 'p', 'q', 'r' and the intercept are"),
        ({k: (d - d.mean()) / d.std() for k, d in DUMMIES.items()}, False, "columns 'p', 'q' and 'r' are"),
        ({"°C": 20 + A, "K": 20 + A + 273.15}, True, "columns '°C', 'K' and the intercept are"),
        ({"s": 1.7e9 + 1e5 * A, "days": (1.7e9 + 1e5 * A) / 86400}, True, "columns 's' and 'days' are"),
        ({"in": 900.1 + A.round(), "cm": 2.54 * (900.1 + A.round())}, True, "columns 'in' and 'cm' are"),
        ({"a": A, "seven": 0 * A + 7.3}, True, "column 'seven' and the intercept are"),
        ({"a": A, "none": 0 * A}, False, "column 'none' is 0 in every row"),
    ],
)
def test_dependent_columns_are_named(columns, intercept, reason, loss, y):
    assert_not_unique(solve(pd.DataFrame(columns), y, loss, intercept=intercept), reason)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_more_columns_than_rows(container):
    X = np.random.default_rng(0).normal(size=(5, 12))
    fit = solve(container(X), Y[:5])
    assert_not_unique(fit, "there are more columns than rows")
    np.testing.assert_allclose(fit.w, np.linalg.pinv(X) @ Y[:5], atol=1e-12)


@pytest.mark.parametrize(
    ("loss", "X", "y"),
    [
        (ABSOLUTE, [[1.0], [1.0]], [1, 3]),
        (HUBER, [[1.0], [1.0]], [-5, 3]),
        (ce.SquaredHinge(), np.column_stack([A, B]), A > B),
        (ce.SquaredHinge(), np.random.default_rng(1).normal(size=(50, 200)), Y[:50] > 0),
    ],
)
def test_a_flat_loss(loss, X, y):
    assert_not_unique(solve(X, y, loss), "the loss is flat along a direction of column")


def test_a_flat_intercept_among_too_many_columns_for_a_hessian():
    y = np.tile([-1, 1], 3)
    X = np.outer(y, np.ones(6000))
    fit = solve(X, y, ce.SquaredHinge(), ce.Ridge(1), domain=ce.Box(1, 2), intercept=True)
    assert_not_unique(fit, "the loss is flat along a direction of the intercept")


def test_a_flat_intercept_under_a_ridge():
    fit = solve(A[:6, None], Y[:6], ABSOLUTE, ce.Ridge(1e3), intercept=True)
    assert_not_unique(fit, "the loss is flat along a direction of the intercept")


@pytest.mark.parametrize(
    "settings",
    [
        {"domain": ce.NonNegative()},
        {"domain": ce.L1Ball(2.5)},
        {"domain": ce.Constraints(lambda w: [cp.norm(w, 3) <= 100])},
        {"regularizer": lasso(5)},
        {"loss": ABSOLUTE},
    ],
)
def test_copies_that_the_domain_leaves_free(settings):
    assert_not_unique(solve(np.column_stack([A, B, A]), **settings), "columns 0 and 2 are linearly dependent")


@pytest.mark.parametrize(
    ("y", "settings", "expected"),
    [
        (2 * A, {"domain": ce.Box(0, 1)}, [1, 1]),
        (0 * A, {"domain": ce.NonNegative()}, [0, 0]),
        (2 * A, {"domain": ce.Polyhedron([[2, 1], [1, 2]], [3, 3])}, [1, 1]),
        (2 * A, {"domain": ce.Constraints(lambda w: [cp.norm(w, 3) <= 2 ** (1 / 3) / 2])}, [0.5, 0.5]),
        (A, {"domain": ce.Simplex(), "regularizer": ce.Regularizer(lambda w: cp.norm1(w - 0.5), 0)}, 0.5),
    ],
)
def test_copies_that_the_domain_holds(y, settings, expected):
    fit = solve(np.column_stack([A, A]), y, **settings)
    assert np.linalg.norm(fit.w - expected) <= fit.error_bound < 1e-9
    assert "not unique" not in repr(fit)


@pytest.mark.parametrize("support", [2, 4, 14, 18])
def test_an_exact_sparse_fit_is_unique_where_a_linear_program_says_so(support):
    random = np.random.default_rng(support)
    X, w = random.integers(1, 20, size=(20, 50)) * 1.0, 1.0 * (np.arange(50) < support)
    unique = linprog(w - 1, A_eq=X, b_eq=X @ w).fun > -1e-9
    assert unique == (support < 10)
    fit = solve(X, X @ w, domain=ce.NonNegative())
    if unique:
        assert np.linalg.norm(fit.w - w) <= fit.error_bound < 1e-6
    else:
        assert_not_unique(fit, "there are more columns than rows")


@pytest.mark.parametrize(
    ("X", "settings"),
    [
        (np.vander(GRID, 30), {}),
        (hilbert(16), {}),
        (np.exp(-(np.subtract.outer(GRID[::4], GRID[::4]) ** 2)), {}),
        (np.vander(2000 + np.round(24 * GRID), 9)[:, :-1], {"intercept": True}),
        (np.column_stack([A, A + 2e-14 * B]), {}),
        (np.column_stack([A, A + 2e-14 * B]), {"loss": ABSOLUTE}),
        (np.column_stack([A, B, C]), {"sample_weight": np.where(GRID, 1e-32, 1)}),
    ],
)
def test_ill_conditioned_is_not_flat(X, settings):
    with pytest.raises(ce.ConvergenceError):
        solve(X, Y[: len(X)], **settings)


def test_the_advice_of_a_refusal_works():
    X = pd.DataFrame({"a": A, "b": B, "near": A + 1e-13 * C})
    with pytest.raises(ce.ConvergenceError, match="columns 'a' and 'near' are nearly dependent; drop some"):
        solve(X)
    assert solve(X[["a", "b"]]).error_bound < 1e-9
    assert solve(X, regularizer=ce.Ridge(1e-6)).error_bound < 1e-6


@pytest.mark.parametrize(
    "settings",
    [
        {"X": np.column_stack([A, A]), "regularizer": ce.Ridge(1e-30)},
        {"X": np.eye(2), "y": [0, 0], "loss": QUARTIC},
        {"X": np.eye(2), "y": [1, 2], "loss": ce.CustomLoss(lambda z, y: cp.power(z - y, 4))},
        {"X": [[1.0], [1.0]], "y": [1, 3], "loss": HUBER},
        {"X": np.ones((3, 2)), "y": [1.4] * 3, "domain": ce.L2Ball(0.7 * 2**0.5)},
    ],
)
def test_a_single_minimiser_without_curvature_is_not_called_flat(settings):
    try:
        assert solve(**settings).error_bound < 1e-6
    except ce.ConvergenceError as error:
        assert "larger Ridge" in str(error)


def test_a_wide_kernel_on_the_orthant():
    x = np.geomspace(0.01, 300, 100)
    X = np.exp(-0.5 * (x[:, None] / np.geomspace(0.01, 200, 300)) ** 2) * ((1 + x) ** 3)[:, None]
    fit = solve(X, np.ones(100), domain=ce.NonNegative())
    support = fit.w > 0
    exact, gradient = exact_least_squares(X, np.ones(100), support)
    assert (exact > 0).all() and (gradient[~support] > 0).all()
    assert np.linalg.norm(fit.w[support] - exact) <= fit.error_bound <= 1e-6 * np.linalg.norm(exact)


def test_a_separated_level_pushes_all_the_dummies_to_their_bounds():
    """Its loss falls for as long as its weight can rise above the others', which leaves no flat move."""
    spec = draw("rare", 500535)
    fit = declare(spec).without(38).solve()
    assert fit.error_bound < 1e-5
    assert (fit.w[4], fit.w[:6].min()) == (30, -30)


@pytest.mark.parametrize("intercept", [False, True])
def test_a_polynomial_of_degree_ten_far_from_zero(intercept):
    """The shape of NIST's Filip problem."""
    x = -8.8 + 5.7 * GRID
    X, y = np.vander(x, 11), 0.85 + 0.05 * np.tanh(x + 6) + 0.003 * NOISE
    fit = solve(X[:, : 11 - intercept], y, intercept=intercept)
    assert np.linalg.norm(fit.point - exact_least_squares(X, y)[0]) <= fit.error_bound
    assert fit.error_bound <= 1e-7 * np.linalg.norm(fit.point)


def test_a_fold_that_reaches_a_corner_is_unique():
    """The fit has w₀ + w₁ = 1.5 to share out. Without its last row, both weights must be 1."""
    folds = solve(np.ones((4, 2)), [2, 2, 2, 0], domain=ce.Box(0, 1)).leave_one_out()
    assert np.isinf(folds.error_bounds).tolist() == [True, True, True, False]
    assert np.linalg.norm(folds.weights[3] - 1) <= folds.error_bounds[3]


@pytest.mark.parametrize("settings", [{}, {"domain": ce.Box(-5, 5)}, {"regularizer": lasso(5)}])
def test_flat_folds_need_no_refits(settings, monkeypatch):
    fit = solve(np.column_stack([A, B, A]), **settings)
    expected = solve(np.column_stack([A, B]), **settings).leave_one_out()
    monkeypatch.setattr(stages, "solve", None)
    folds = fit.leave_one_out()
    assert np.isinf(folds.error_bounds).all()
    np.testing.assert_allclose(folds.predictions, expected.predictions, atol=1e-9)


@pytest.mark.parametrize("x", [[0.0, 1.0], [0.6, 0.8], [0.0, 0.6, 0.0, -0.8]])
def test_an_exact_fit_that_only_touches_the_ball_is_unique(x):
    fit = ce.ERM(ce.Squared(), [x] * 3, [-1.0] * 3, domain=ce.L2Ball(1), regularizer=ce.Ridge(0)).solve()
    assert np.linalg.norm(fit.w + x) <= fit.error_bound <= 1e-6
    wider = ce.ERM(ce.Squared(), [x] * 3, [-1.0] * 3, domain=ce.L2Ball(1.001), regularizer=ce.Ridge(0))
    assert wider.solve().error_bound == np.inf


@pytest.mark.parametrize(("offset", "ridge"), [(1e4, 1e3), (0, 1e8)])
def test_a_flat_intercept_that_moves_far_less_than_the_losses_auxiliaries(offset, ridge):
    absolute, y = ce.CustomLoss(lambda z, y: cp.abs(z - y)), offset + np.array([0, 1, 0, 1.0])
    fit = ce.ERM(absolute, [[1], [1], [-1], [-1]], y, intercept=True, regularizer=ce.Ridge(ridge)).solve()
    assert fit.error_bound == np.inf and -1e-9 <= fit.intercept - offset <= 1 + 1e-9


def test_a_move_too_short_to_show_a_ball_s_curve_is_no_second_minimiser():
    """Two columns are copies, and one weight is 1e7 times theirs, on a ball that is stated as a cone."""
    assert trial("small", 5204795, alone=True).verdicts["fit"].outcome in ("solved", "refused")


@pytest.mark.parametrize("strength", [1e-10, 1e-6])
def test_a_hard_margin_under_a_faint_ridge_is_not_taken_for_a_flat_intercept(strength):
    """Two rows of one class are on the margin before a third, of the other class, has reached it."""
    spec = replace(draw("offsets", 9304265), ridge=strength)
    assert spec.solve().error_bound < 1e-6
