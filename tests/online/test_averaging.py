import cvxpy as cp
import numpy as np
import pytest
from online_support import examples
from scipy import integrate, stats

import cvx_expconcave as ce
from cvx_expconcave.online import ExponentialWeights


def prior(domain, size, **settings):
    return ExponentialWeights(ce.Squared(), domain, **settings).start(size).prior


@pytest.mark.parametrize("size", [2, 3])
def test_cover_on_horse_races_is_laplaces_rule(size):
    X = np.eye(size)[np.random.default_rng(0).integers(size, size=60)]
    expected = (1 + np.cumsum(X, axis=0) - X) / (size + np.arange(60))[:, None]
    np.testing.assert_allclose(ExponentialWeights(ce.PortfolioLog()).run(X).iterates, expected, atol=1e-13)


def test_an_interval_gives_a_truncated_normal():
    X, y = examples(ce.Squared(), 500, 1)
    learner = ExponentialWeights(ce.Squared(), ce.Box(-1, 0.1), alpha=0.3)
    learner.run(X, y)
    mean, deviation = y @ X[:, 0] / (X**2).sum(), (0.3 * (X**2).sum()) ** -0.5
    expected = stats.truncnorm.mean((-1 - mean) / deviation, (0.1 - mean) / deviation, mean, deviation)
    assert learner.w[0] == pytest.approx(expected, abs=1e-12) and not learner.w_error.any()


@pytest.mark.parametrize(
    ("domain", "ends", "top"),
    [
        (ce.L2Ball(1), (-1, 1), lambda a: np.sqrt(1 - a * a)),
        (ce.L1Ball(1), (-1, 1), lambda a: 1 - abs(a)),
        (ce.L2Ball(1) & ce.Box([0, -0.6], [2, 0.6]), (0, 1), lambda a: min(0.6, np.sqrt(1 - a * a))),
    ],
    ids=["disc", "diamond", "both"],
)
def test_a_plane_agrees_with_adaptive_integration(domain, ends, top):
    X, y = examples(ce.Squared(), 20, 2)
    learner = ExponentialWeights(ce.Squared(), domain, alpha=0.5)
    learner.run(X, y)

    def moments(a):
        b, weights = top(a) * np.array(np.polynomial.legendre.leggauss(30))
        density = weights * np.exp(-0.25 * ((a * X[:, 0] + np.outer(b, X[:, 1]) - y) ** 2).sum(axis=1))
        return np.array([density.sum(), a * density.sum(), b @ density])

    total, *expected = integrate.quad_vec(moments, *ends, points=[0.0, 0.8], epsrel=1e-10)[0]
    np.testing.assert_allclose(learner.w, np.array(expected) / total, atol=1e-9)


@pytest.mark.parametrize("scale", [1.0, 1e60])
def test_given_points_are_funds_that_are_bought_and_held(scale):
    X = examples(ce.PortfolioLog(), 300, 2)[0]
    grid = np.column_stack([np.linspace(0, 1, 21), np.linspace(1, 0, 21)])
    run = ExponentialWeights(ce.PortfolioLog(), points=grid).run(scale * X)
    assert np.prod(run.predictions / scale) == pytest.approx(np.prod(X @ grid.T, axis=0).mean(), rel=1e-10)
    assert np.isnan(run.prediction_errors).all()


def test_a_point_far_behind_can_recover():
    y = np.repeat([-50.0, 50.0], [40, 41])
    assert ExponentialWeights(ce.Squared(), points=[[-1.0], [1.0]]).run(np.ones((81, 1)), y).learner.w == 1


def test_a_loss_needs_no_derivatives():
    learner = ExponentialWeights(ce.CustomLoss(lambda z, y: cp.abs(z - y)), points=[[0.0], [1.0]])
    assert learner.update([1.0], 1.0)[0] == pytest.approx(1 / (1 + np.exp(-1)))


def test_monte_carlo_errors_match_the_spread_over_seeds():
    X = examples(ce.PortfolioLog(), 60, 3)[0]
    exact, scores = ExponentialWeights(ce.PortfolioLog()).run(X), []
    for seed in range(150):
        run = ExponentialWeights(ce.PortfolioLog(), samples=400, seed=seed).run(X)
        scores.append(
            [
                (run.learner.w[0] - exact.learner.w[0]) / run.learner.w_error[0],
                (run.predictions[-1] - exact.predictions[-1]) / run.prediction_errors[-1],
                (run.losses.sum() - exact.losses.sum()) / run.learner.evidence_error,
            ]
        )
    np.testing.assert_allclose(np.sqrt(np.mean(np.square(scores), axis=0)), 1, atol=0.2)


def simplex(random):
    return random.dirichlet(np.ones(5), 300_000)


def cube(random):
    return random.uniform(-1, 1, (300_000, 5))


@pytest.mark.parametrize(
    ("domain", "propose", "inside"),
    [
        (
            ce.L2Ball(1) & ce.Box([0, -2, -2, -2, -2], 2),
            cube,
            lambda W: ((W**2).sum(1) <= 1) & (W[:, 0] >= 0),
        ),
        (ce.L1Ball(1), cube, lambda W: np.abs(W).sum(1) <= 1),
        (ce.Simplex(cap=0.4), simplex, lambda W: W.max(1) <= 0.4),
        (ce.Simplex(cap=0.27), simplex, lambda W: W.max(1) <= 0.27),
        (
            ce.Simplex() & ce.L2Ball(0.5) & ce.Groups({0: "a", 1: "a"}, max={"a": 0.25}),
            simplex,
            lambda W: ((W**2).sum(1) <= 0.25) & (W[:, :2].sum(1) <= 0.25),
        ),
        (
            ce.L1Ball(2) & ce.Box(-1, 1) & ce.Polyhedron([[-1, -1, 0, 0, 0]], [-1.0]),
            cube,
            lambda W: (np.abs(W).sum(1) <= 2) & (W[:, :2].sum(1) >= 1),
        ),
        (
            ce.Constraints(lambda w: [cp.sum_squares(cp.multiply([1, 1, 1, 2, 1], w)) <= 1, w[1] >= w[0]]),
            cube,
            lambda W: (W**2 @ [1, 1, 1, 4, 1] <= 1) & (W[:, 1] >= W[:, 0]),
        ),
    ],
    ids=["half ball", "l1", "loose cap", "tight cap", "groups and ball", "l1 and row", "custom"],
)
def test_samples_are_uniform(domain, propose, inside):
    found = prior(domain, 5, samples=200 if domain.is_custom else 2000).points
    candidates = propose(np.random.default_rng(0))
    expected = candidates[inside(candidates)]
    assert inside(found).all() and len(expected) > 1000
    for statistic in (lambda W: W[:, 0], lambda W: W[:, 3], lambda W: (W**2).sum(1)):
        assert stats.ks_2samp(statistic(found), statistic(expected)).pvalue > 1e-3


def test_a_single_point_is_a_domain():
    np.testing.assert_allclose(prior(ce.Simplex(cap=0.25), 4).points, 0.25)
    np.testing.assert_allclose(prior(ce.Simplex(cap=0.5), 2).points, 0.5)
    np.testing.assert_allclose(prior(ce.Simplex(), 1).points, 1)


@pytest.mark.parametrize(
    ("domain", "settings", "message"),
    [
        (ce.NonNegative(), {}, "bounded domain"),
        (ce.L2Ball(1), {"points": [[0, 0], [1, 1]]}, "row 1 is outside"),
        (ce.L2Ball(1), {"points": [[0, 0, 0]]}, "laid out like X"),
        (ce.L2Ball(1), {"samples": 10**9}, "over 200,000,000"),
        (ce.L2Ball(1), {"samples": 2.5}, "whole number"),
    ],
)
def test_refusals(domain, settings, message):
    with pytest.raises(ce.DataError, match=message):
        prior(domain, 2, **settings)


def test_the_tail_average_weights_step_t_by_its_square_however_the_stream_is_cut():
    X, y = ce.studies.squared(3).sample(50, random=0)
    learner = ce.online.FollowRegularizedLeader(ce.Squared())
    run = learner.fresh().run(X, y)
    np.testing.assert_allclose(run.tail_average, np.average(run.iterates, 0, np.arange(1, 51) ** 2))
    learner.run(X[:49], y[:49])
    learner.update(X[49], y[49])
    np.testing.assert_allclose(learner.tail_average, run.tail_average, rtol=1e-12)


def test_a_study_scores_the_tail_average():
    learner = ce.online.ProjectedGradient(ce.Squared(), ce.L2Ball(1), step_size=0.02)
    study = ce.studies.rate_study(
        ce.studies.squared(3), [learner, ce.studies.TailAveraged(learner)], n=[500], repeats=5
    )
    assert study.mean[1, 0, 0] < study.mean[0, 0, 0] / 2


@pytest.mark.parametrize("kind", [ce.online.OnlineNewtonStep, ce.online.CovarianceNewtonStep])
@pytest.mark.parametrize(
    "domain", [ce.L2Ball(1), ce.Constraints(lambda w: [cp.norm(cp.multiply([1, 2], w)) <= 1])]
)
def test_a_newton_steps_tail_average_returns_to_a_binding_boundary(kind, domain):
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 2))
    population = ce.studies.Distribution(ce.Squared(), X, X @ [3, 1] + random.normal(size=500), domain=domain)
    run = kind(ce.Squared(), domain).run(*population.sample(400, random))
    mean = np.average(run.iterates, 0, np.arange(1, 401) ** 2)
    assert np.linalg.norm(run.tail_average - mean) < np.linalg.norm(run.learner.w - mean)
    assert 0 <= population.excess(run.tail_average) < population.excess(mean) / 1.5


@pytest.mark.parametrize("domain", [ce.Reals(), ce.L2Ball(100)])
def test_it_is_the_weighted_mean_where_no_constraint_binds(domain):
    run = ce.online.OnlineNewtonStep(ce.Squared(), domain).run(*ce.studies.squared(3).sample(50, random=0))
    np.testing.assert_allclose(run.tail_average, np.average(run.iterates, 0, np.arange(1, 51) ** 2))
