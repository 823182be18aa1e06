from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from matplotlib.figure import Figure

import cvx_expconcave as ce
from cvx_expconcave import bounds
from cvx_expconcave.studies import FAMILIES, Distribution, RidgeERM, hard_squared, rate_study, squared

ALL_ERM = [RidgeERM(), RidgeERM(decay=0.5), RidgeERM(0)]


def by_name(study, learner):
    return {entry.bound.name: entry.bound for entry in study.bounds if entry.learner == learner}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_bound_is_above_what_it_bounds(family):
    study = rate_study(FAMILIES[family], ALL_ERM, n=[3, 100, 10**6], d=[2, 5], repeats=10)
    frame = study.to_frame()
    assert len(study.bounds) == (3 + 4 + 2 + 3 * (family != "squared_hinge")) * 6  # which has no κ
    for learner, d, n, bound in study.bounds:
        row = frame.loc[learner, d, n]
        assert row["quantile" if bound.confidence else "mean"] < bound.value == row[bound.name]


def test_the_constants_are_the_populations_whatever_the_probabilities():
    """With ‖x‖ = 1 and |y|, ‖w‖ ≤ 2: α = 1/16, β = 1, G = 4, C = 8 and θ = 4 − 0.1²."""
    study = rate_study(partial(hard_squared, radius=2), ALL_ERM, n=400, d=4, repeats=2, confidence=0.9)
    fast, slow, plain = (by_name(study, learner) for learner in study.learners)
    smooth, rough = (
        {"alpha": 1 / 16, "beta": 1},
        {"alpha": 1 / 16, "lipschitz": 4, "radius": 2, "confidence": 0.9},
    )
    heavy = {"strength": 20, "regularizer_range": 40}
    expected = [
        (fast, bounds.koren_levy_theorem1(400, 4, loss_range=8, regularizer_range=2, **smooth)),
        (fast, bounds.sharp_high_probability(400, 4, regularizer_range=2, **rough)),
        (slow, bounds.sharp_expected(400, 4, **smooth, **heavy)),
        (slow, bounds.slow_expected(400, 4, lipschitz=4, **heavy)),
        (
            plain,
            bounds.mahdavi_jin_theorem1(
                400, 4, theta=3.99, alpha=1 / 16, slope=4, row_norm=1, radius=2, confidence=0.9
            ),
        ),
        (fast, bounds.leverage_expected(400, 4, kappa=16, regularizer_range=2)),
        (plain, bounds.leverage_expected(400, 4, kappa=16)),
    ]
    for found, bound in expected:
        assert (found[bound.name].value, found[bound.name].holds) == (pytest.approx(bound.value), bound.holds)


def test_the_online_bound_holds_and_does_not_depend_on_the_units_of_x():
    base, values = squared(3), []
    for unit in 1, 7:
        domain = ce.L2Ball(1 / unit)
        population = Distribution(base.loss, unit * base.X, base.y, domain=domain)
        step = partial(ce.online.CovarianceNewtonStep, step_size=60, smoothing=5 * unit**2)
        learners = {
            "tuned": step,
            "short steps": partial(step, step_size=4),
            "default": ce.online.CovarianceNewtonStep,
            "another domain": step(base.loss, ce.L2Ball(5)),
            "another learner": partial(ce.online.OnlineNewtonStep, step_size=60, smoothing=5),
            "plain": RidgeERM(0),
        }
        study = rate_study(population, learners, n=3000, repeats=5)
        assert [entry.learner for entry in study.bounds] == ["tuned", "plain", "plain", "plain"]
        assert study.quantile[0].item() < study.bounds[0].bound.value
        values.append([entry.bound.value for entry in study.bounds])
    np.testing.assert_allclose(*values, rtol=1e-6)


@pytest.mark.parametrize(
    ("loss", "domain", "names"),
    [
        (ce.Squared(), ce.NonNegative(), set()),
        (ce.CustomLoss(lambda z, y: cp.abs(z - y)), ce.L2Ball(1), {"slow bound on the mean"}),
    ],
)
def test_a_bound_is_left_out_where_its_conditions_fail(loss, domain, names):
    population = Distribution(loss, [[1.0], [1.0], [2.0]], [0.1, 0.5, 0.3], domain=domain)
    study = rate_study(population, ALL_ERM, n=7, repeats=2)
    assert {entry.bound.name for entry in study.bounds} == names


def test_the_picture_draws_the_first_learners_bounds():
    study = rate_study(squared, n=[100, 1000], d=[2, 3], repeats=3)
    lines = {line.get_label(): line for line in study.plot(Figure().subplots(), against="d", at=100).lines}
    expected = study.to_frame().xs(("ERM, 1/n", 100), level=["learner", "n"])["sharp bound on the mean"]
    np.testing.assert_array_equal(lines[expected.name].get_xydata().T, [expected.index, expected])


@pytest.mark.filterwarnings("error", "ignore::DeprecationWarning")  # old matplotlib sets off pyparsing's
def test_a_bound_far_off_the_scale_is_listed_and_not_drawn():
    study = rate_study(ce.studies.logistic(2, radius=40), n=100, repeats=3)
    ax = study.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    assert ax.get_ylim()[1] < 1
    expected = (
        f"sharp bound on the mean: {by_name(study, 'ERM, 1/n')['sharp bound on the mean'].value:.0e} or more"
    )
    assert expected in [text.get_text() for text in ax.get_legend().get_texts()]
