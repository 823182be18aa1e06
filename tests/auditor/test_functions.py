import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cvx_expconcave as ce


def verdicts(report):
    return {check.verdict for check in report.values()}


def flattened(w):
    return cp.maximum(cp.sum_squares(w) / 2 - w[0], -0.09 - 0.05 * w[0])


def test_the_factor_two_in_lemma_5_cannot_be_dropped():
    report = ce.audit_minimizers(lambda w: flattened(w) + w[0], flattened, 1, domain=ce.Reals(), sigma=1)
    assert verdicts(report) == {"holds"}
    assert (report["lemma5_distance"].lhs, report["lemma5_distance"].rhs) == pytest.approx((1.8, 2))


def test_the_second_claim_needs_a_convex_difference():
    def fold(w):
        return cp.sum_squares(w) / 2

    def full(w):
        return fold(w) + cp.sum_squares(3 * w - 3) / 2

    check = ce.audit_minimizers(full, fold, 1, sigma=1)["lemma5_value"]
    assert check.verdict == "not applicable" and "not convex" in check.note
    assert (check.lhs, check.rhs) == pytest.approx((4.455, 1.62))
    assert verdicts(ce.audit_minimizers(fold, full, 1, sigma=10)) == {"holds"}


@settings(max_examples=8)
@given(seed=st.integers(0, 10**6))
def test_quadratics_in_their_own_norm_match_the_closed_form(seed):
    random = np.random.default_rng(seed)
    A, b, c = random.normal(size=(6, 3)), random.normal(size=6), random.normal(size=3)
    report = ce.audit_minimizers(
        lambda w: cp.sum_squares(A @ w - b) / 2,
        lambda w: cp.sum_squares(A @ w - b) / 2 + c @ w,
        3,
        sigma=1,
        norm=A.T @ A,
    )
    size = c @ np.linalg.solve(A.T @ A, c)
    assert verdicts(report) == {"holds"}
    assert (report["lemma5_distance"].lhs, report["lemma5_distance"].rhs) == pytest.approx(
        (size**0.5, 2 * size**0.5)
    )
    assert (report["lemma5_value"].lhs, report["lemma5_value"].rhs) == pytest.approx((size, 2 * size))


def test_entropy_is_strongly_convex_in_the_one_norm_and_no_more():
    tilt = np.array([0.3, -0.5, 0.1, 0.0])
    pair = lambda w: -cp.sum(cp.entr(w)), lambda w: tilt @ w - cp.sum(cp.entr(w))
    report = ce.audit_minimizers(*pair, 4, domain=ce.Simplex(), sigma=1, norm=1)
    moved = np.abs(np.exp(-tilt) / np.exp(-tilt).sum() - 0.25).sum()
    assert verdicts(report) == {"holds"}
    assert (report["lemma5_distance"].lhs, report["lemma5_distance"].rhs) == pytest.approx((moved, 1))
    overstated = ce.audit_minimizers(*pair, 4, domain=ce.Simplex(), sigma=2, norm=1)
    assert not overstated.ok and overstated["lemma5_distance"].verdict == "not applicable"


def lasso(w):
    return cp.sum_squares(w - np.array([0.2, 3])) / 2 + cp.norm1(w)


def test_kinks_matter_only_in_the_difference():
    assert verdicts(ce.audit_minimizers(lasso, lambda w: lasso(w) + cp.sum_squares(w - 1), 2, sigma=3)) == {
        "holds"
    }
    report = ce.audit_minimizers(lasso, lambda w: lasso(w) + cp.norm1(w), 2, sigma=1)
    assert "not differentiable" in report["lemma5_distance"].note


@pytest.mark.parametrize(
    "domain",
    [ce.Reals(), ce.Box(0, 0), ce.L2Ball(1), ce.Constraints(lambda w: [cp.norm(w - 1, 4) <= 0.5])],
    ids=repr,
)
def test_equal_functions_are_exactly_tight(domain):
    report = ce.audit_minimizers(lasso, lasso, 2, domain=domain, sigma=1)
    assert verdicts(report) == {"holds"} and all(check.lhs <= check.rhs for check in report.values())


def test_bad_functions_and_norms_are_named():
    with pytest.raises(ce.DataError, match="g2 must map"):
        ce.audit_minimizers(lasso, lambda w: -lasso(w), 2, sigma=1)
    with pytest.raises(ce.NoMinimizerError, match="g1 has no minimiser"):
        ce.audit_minimizers(cp.sum, lasso, 2, sigma=1)
    for norm in (0.5, np.eye(3), [[1, 2], [2, 1]], [[1, 0.5], [0, 1]], "l1"):
        with pytest.raises(ce.DataError, match="norm"):
            ce.audit_minimizers(lasso, lasso, 2, sigma=1, norm=norm)


@pytest.mark.parametrize(
    "loss", [ce.Squared(), ce.Logistic(), ce.SquaredHinge(), ce.Poisson(), ce.PortfolioLog()], ids=repr
)
def test_right_formulas_pass_up_to_the_true_alpha(loss):
    alpha = float(loss.constants(0.25, 3, 1).alpha)
    assert verdicts(ce.audit_loss(loss, 0.25, 3, 1, alpha=alpha)) == {"holds"}
    assert ce.audit_loss(loss, 0.25, 3, 1, alpha=1.001 * alpha)["exp_concavity"].verdict == "violated"


@pytest.mark.parametrize(
    ("name", "slope", "curvature"),
    [
        ("derivative", lambda z, y: np.exp(z) * np.where(z > 2, 1.01, 1), lambda z, y: np.exp(z)),
        ("derivative", lambda z, y: np.where(z > 2, np.nan, np.exp(z)), lambda z, y: np.exp(z)),
        ("second_derivative", lambda z, y: np.exp(z), lambda z, y: np.exp(np.minimum(z, 2))),
    ],
)
def test_a_wrong_formula_gets_a_witness(name, slope, curvature):
    check = ce.audit_loss(ce.CustomLoss(lambda z, y: cp.exp(z), slope, curvature), -1, 3)[name]
    assert check.verdict == "violated" and check.witness["z"] > 2


def test_huber_fails_beyond_its_threshold():
    huber = ce.CustomLoss(lambda z, y: cp.huber(z - y, 1))
    assert ce.audit_loss(huber, -0.4, 0.4, [0, 0.5]).ok
    check = ce.audit_loss(huber, -0.4, 0.4, [0, 0.9])["exp_concavity"]
    assert check.verdict == "violated" and check.witness["y"] - check.witness["z"] > 1


@pytest.mark.parametrize(
    ("lhs", "rhs", "doubt", "verdict"),
    [
        (0, 0, 0, "holds"),
        (1 + 1e-15, 1, 0, "holds"),
        (1, np.inf, np.inf, "holds"),
        (1, 1.05, 0.1, "undecided"),
        (np.nan, 1, 0, "undecided"),
        (1.2, 1, 0.1, "violated"),
    ],
)
def test_verdicts_allow_for_doubt(lhs, rhs, doubt, verdict):
    check = ce.Check.compare("example", lhs, rhs, doubt)
    assert check.verdict == verdict and (verdict != "holds" or check.lhs <= check.rhs)


@pytest.mark.parametrize(("loss", "alpha"), [(ce.Logistic(), np.exp(-3)), (ce.SquaredHinge(), 1 / 32)])
def test_a_classifiers_loss_is_searched_at_both_its_targets(loss, alpha):
    report = ce.audit_loss(loss, -1, 3)
    assert verdicts(report) == {"holds"} and report["exp_concavity"].rhs == pytest.approx(alpha, rel=1e-4)
    with pytest.raises(ce.DataError, match="targets of"):
        ce.audit_loss(loss, -1, 3, y=[0, 1])


@pytest.mark.parametrize("offset", [1e3, 1e5, 3e6])
def test_a_linear_difference_is_convex_far_from_the_origin(offset):
    g1, g2 = (lambda w, at=at: cp.sum_squares(w - at) for at in (offset + 1, offset))
    check = ce.audit_minimizers(g1, g2, 2, sigma=2)["lemma5_value"]
    assert (check.verdict, check.lhs, check.rhs) == ("holds", pytest.approx(4), pytest.approx(8))
