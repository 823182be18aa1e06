"""The formulas and the proved bounds of each built-in loss, on which the certificates rely untested."""

from inspect import isabstract
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cvx_expconcave as ce

# Each loss, with some targets and a range of predictions.
CASES = [
    (ce.Squared(), [-2.5, 0.0, 7.0], (-9, 9)),
    (ce.Logistic(), [-1.0, 1.0], (-9, 9)),
    (ce.SquaredHinge(), [-1.0, 1.0], (-4, 4)),
    (ce.Poisson(), [0.0, 0.5, 6.0], (-5, 5)),
    (ce.PortfolioLog(), [0.0], (0.05, 5)),
    (ce.Gamma(), [0.01, 1.0, 40.0], (-4, 5)),
    (ce.Tweedie(1.3), [0.0, 0.5, 40.0], (-5, 5)),
    (ce.Binomial(), [0.0, 0.3, 1.0], (-9, 9)),
    (ce.Huber(1.5), [-2.5, 0.0, 7.0], (-9, 9)),
]
each_loss = pytest.mark.parametrize("case", CASES, ids=lambda case: str(case[0]))
seeds = given(seed=st.integers(0, 10**6))


def test_every_loss_that_is_spared_the_checks_is_here():
    losses = (getattr(ce.losses, name) for name in ce.losses.__all__)
    assert {loss for loss in losses if getattr(loss, "tested", False) and not isabstract(loss)} == {
        type(case[0]) for case in CASES
    }


def draw(case, seed):
    """The loss, targets, predictions, and moves of every size that stay in the range."""
    (loss, targets, ends), random = case, np.random.default_rng(seed)
    z, end = random.uniform(*ends, (2, 50))
    return loss, random.choice(targets, 50), z, (end - z) * 10 ** random.uniform(-3, 0, 50)


@each_loss
@seeds
def test_each_formula_is_the_derivative_of_the_last(case, seed):
    loss, y, z, _ = draw(case, seed)
    assert loss.value(z, y) == pytest.approx(loss.expression_value(z, y), rel=1e-12, abs=1e-14)
    step, formulas = 1e-6, [loss.value, loss.slope, loss.curvature, loss.third]
    smooth = np.abs(loss.curvature(z + step, y) - loss.curvature(z - step, y)) < 0.5
    for formula, derivative in pairwise(formulas):
        quotient = (formula(z + step, y) - formula(z - step, y)) / (2 * step)
        assert derivative(z, y)[smooth] == pytest.approx(quotient[smooth], rel=1e-6, abs=1e-7)


@each_loss
@seeds
def test_the_curvature_keeps_to_its_range_and_its_stability_radius(case, seed):
    loss, y, z, move = draw(case, seed)
    along = loss.curvature(z + np.linspace(0, 1, 21)[:, None] * move, y)
    least, largest = loss.curvature_range(np.minimum(z, z + move), np.maximum(z, z + move), y)
    assert (least <= along * (1 + 1e-12)).all() and (along <= largest * (1 + 1e-12)).all()
    for here in z, z + move / 2:
        within = np.abs(z + move - here) < loss.stability_radius(z, here, y)
        assert (along[-1] >= along[0] / 2)[np.broadcast_to(within, z.shape)].all()


@each_loss
@seeds
def test_the_taylor_bounds_hold(case, seed):
    loss, y, z, move = draw(case, seed)
    change, curvature = loss.slope(z + move, y) - loss.slope(z, y), loss.curvature(z, y)
    assert loss.slope_change(z, y, move) == pytest.approx(change, rel=1e-9, abs=1e-13)
    if loss.quadratic:
        assert change == pytest.approx(move, abs=1e-13)
    if not loss.expansion:
        return
    with np.errstate(all="ignore"):  # an infinite bound times a curvature of 0 is NaN, which claims nothing
        t = np.abs(move) / loss.expansion.length(z, y)
        drift = loss.expansion.curvature_drift(t) * curvature
        remainder = loss.expansion.taylor_error(t) * np.abs(curvature * move)
    assert not (np.abs(loss.curvature(z + move, y) - curvature) > drift * (1 + 1e-9) + 1e-13).any()
    assert not (np.abs(change - curvature * move - loss.third(z, y) * move**2 / 2) > remainder + 1e-13).any()
