"""A loss written as a class, and the slips that its author may make."""

import cvxpy as cp
import numpy as np
import pytest
from models import by_hand, sample

import cvx_expconcave as ce
from cvx_expconcave.losses import ExpandableLoss

X, _ = sample("squared")
Y = np.random.default_rng(0).gamma(3, np.exp(X[:, 0] / 2) / 3)


class Gamma(ExpandableLoss):
    """With a rate above 1, the bound |φ‴| ≤ φ″ that it inherits is untrue."""

    rate = 1.0

    def value(self, z, y):
        return z + y * np.exp(-self.rate * z)

    def slope(self, z, y):
        return 1 - self.rate * y * np.exp(-self.rate * z)

    def curvature(self, z, y):
        return self.rate**2 * y * np.exp(-self.rate * z)

    def third(self, z, y):
        return -(self.rate**3) * y * np.exp(-self.rate * z)

    def expression(self, z, y):
        return z + cp.multiply(y, cp.exp(-self.rate * z))


def slipped(**changes):
    return type("Slipped", (Gamma,), changes)()


def test_a_fit_keeps_the_parameter_that_it_was_solved_with():
    loss = Gamma()
    loss.rate = 1.0
    fit = ce.ERM(loss, X, Y, domain=ce.Box(-1, 0.3)).solve()
    loss.rate = 0.5
    for point, kept in (fit.w, slice(None)), (fit.leave_one_out().weights[0], slice(1, None)):
        expected = by_hand(Gamma().expression, X[kept], Y[kept], lambda w: [w >= -1, w <= 0.3])[0]
        np.testing.assert_allclose(point, expected, atol=1e-7)
    assert ce.audit(fit).ok and ce.audit(ce.online.OnlineNewtonStep(Gamma(), ce.L2Ball(1)).run(X, Y)).ok


@pytest.mark.parametrize(
    ("loss", "complaint"),
    [
        (slipped(slope=lambda self, z, y: 1 - 1.01 * y * np.exp(-z)), "s derivative"),
        (slipped(slope=lambda self, z, y: 1 + y * np.exp(-z)), "s derivative"),
        (slipped(curvature=lambda self, z, y: np.exp(-z)), "second_derivative"),
        (slipped(value=lambda self, z, y: 1 + z + y * np.exp(-z)), "value"),
    ],
)
def test_a_slip_in_a_formula_is_named(loss, complaint):
    with pytest.raises(ce.DataError, match=complaint):
        ce.ERM(loss, X, Y).solve()
    with pytest.raises(ce.DataError, match=complaint):
        ce.online.OnlineNewtonStep(loss, ce.L2Ball(1)).run(X, Y)


@pytest.mark.parametrize(
    "loss",
    [
        slipped(rate=3.0),
        slipped(third=lambda self, z, y: 0 * z, taylor_error=lambda self, t: 0 * t),
        slipped(curvature_range=lambda self, low, high, y: (self.curvature(low, y),) * 2, tested=True),
        type("Bare", (ce.Loss,), {"expression": Gamma.expression, "rate": 2.0})(),
    ],
)
def test_no_bound_rests_on_what_a_subclass_claims(loss):
    X, _ = sample("squared", 400)
    y = np.random.default_rng(0).gamma(3, np.exp(X[:, 0] / 2) / 3)
    folds = ce.ERM(loss, X, y).solve().leave_one_out()
    for row in np.argsort(folds.shifts)[[200, -1]]:
        rest, w = np.arange(400) != row, folds.weights[row].copy()
        for _ in range(4):
            z = X[rest] @ w
            decay = y[rest] * np.exp(-loss.rate * z)
            hessian = X[rest].T * (loss.rate**2 * decay) @ X[rest] + np.eye(4)
            w -= np.linalg.solve(hessian, (1 - loss.rate * decay) @ X[rest] + w)
        assert np.linalg.norm(folds.weights[row] - w) <= folds.error_bounds[row] < 1e-6


def test_what_is_misspelt_is_named():
    with pytest.raises(ce.DataError, match="nearest is 'classes'"):
        ce.ERM(slipped(targets="class"), X, Y)
    with pytest.raises(ce.DataError, match="nearest is 'logit'"):
        ce.ERM(slipped(link="logits"), X, Y)
