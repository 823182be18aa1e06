"""Regret bounds, the audit of a run, and how well the defaults learn."""

import math
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from online_support import DOMAINS, every_learner, examples
from scipy.optimize import brentq

import cvx_expconcave as ce
from cvx_expconcave import online
from cvx_expconcave.auditor.online import audit_run

SQUARED, PORTFOLIO, BALL = ce.Squared(), ce.PortfolioLog(), ce.L2Ball(1)
T, D = 400, 2
ADAPTIVE = online.OnlineNewtonStep, online.CovarianceNewtonStep, online.FollowRegularizedLeader


def adversary(learner, random):
    """Unit rows, each with the label in {−1, 1} that costs the learner most; or the worst asset doubles."""
    learner, X, y = learner.fresh().start(D), [], []
    for _ in range(T):
        if learner.loss == PORTFOLIO:
            X.append(1 + np.eye(D)[np.argmin(learner.w)])
            learner.update(X[-1])
        else:
            X.append((x := random.normal(size=D)) / np.linalg.norm(x))
            y.append(-1.0 if learner.predict(X[-1][None])[0] > 0 else 1.0)
            learner.update(X[-1], y[-1])
    return np.array(X), np.array(y) if y else None


def by_chance(learner, random):
    if learner.loss == PORTFOLIO:
        return 1 + random.random((T, D)) ** [1, 2], None
    X = random.normal(size=(T, D))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return X, np.clip(X @ [0.6, -0.3] + 0.3 * random.normal(size=T), -1, 1)


def switching(learner, random):
    X, y = by_chance(learner, random)
    late = np.arange(T) > T // 3
    return (np.where(late[:, None], X[:, ::-1], X), None) if y is None else (X, np.where(late, -y, y))


# On the unit ball with |y| ≤ 1, the squared loss has α = σ = 1/4 and G = 2, and the diameter is 2.
# With relatives from 1 to 2, σ ≥ 1/2 and ‖g‖² ≤ 5, and a gradient's range is at most 1.
TEXTBOOK = [
    (
        online.OnlineNewtonStep.from_constants(SQUARED, BALL, np.eye(2), [1, -1]),
        2 * (1 + D * math.log1p(T / D)),
    ),
    (online.VovkAzouryWarmuth(SQUARED, BALL), (1 + D * math.log1p(T / D)) / 2),
    (online.FollowRegularizedLeader(SQUARED, BALL, 1), 1 / 2 + 2 * D * math.log1p(T / D)),
    (online.FollowRegularizedLeader(SQUARED, BALL, 1, sigma=0.25), 1 / 2 + 2 * D * math.log1p(T / D)),
    (online.ExponentialWeights(SQUARED, BALL, 0.25), 4 * (1 + D * math.log1p(T))),
    (online.ProjectedGradient(SQUARED, BALL), 4 * math.sqrt(2 * T)),
    (online.ProjectedGradient(SQUARED, BALL, 0.025), 20 + 0.05 * T),
    (online.ExponentiatedGradient(PORTFOLIO, step_size=0.1), 10 * math.log(D) + T / 80),
    (online.ExponentialWeights(PORTFOLIO), math.log(T + 1)),
    (online.PortfolioNewtonStep(PORTFOLIO, beta=0.5, delta=1), 1 / 4 + D * math.log1p(5 * T / D)),
]


@pytest.mark.parametrize("sequence", [by_chance, adversary, switching])
@pytest.mark.parametrize(("learner", "bound"), TEXTBOOK, ids=str)
def test_regret_stays_under_the_textbook_bound(learner, bound, sequence):
    run = learner.fresh().run(*sequence(learner, np.random.default_rng(0)))
    report = ce.audit(run)
    assert [check.verdict for check in report.values()] == ["holds", "holds"]
    assert report["regret"].lhs == run.regret <= report["regret_worst_case"].rhs <= bound * (1 + 1e-9)


@pytest.mark.parametrize("sequence", [by_chance, adversary, switching])
@pytest.mark.parametrize("domain", [BALL, ce.Reals(), ce.Box(0.1, 0.5)], ids=str)
@pytest.mark.parametrize("kind", ADAPTIVE)
def test_the_default_tunings_follow_their_proof(kind, domain, sequence):
    learner = kind(SQUARED, domain)
    check = ce.audit(learner.run(*sequence(learner, np.random.default_rng(1))))["regret"]
    assert check.verdict == "holds" and check.rhs < np.inf


@pytest.mark.parametrize(
    "learner", [*every_learner(), online.OnlineNewtonStep(SQUARED, DOMAINS["cone"][0])], ids=str
)
def test_every_learner_can_be_audited(learner):
    X, y = examples(learner.loss, 80)
    learner = learner.fresh()
    assert {check.verdict for check in ce.audit(learner.run(X, y)).values()} <= {"holds", "not applicable"}
    assert ce.audit(learner.run(X, y))["regret"].vacuous


def test_cover_attains_its_bound():
    check = ce.audit(online.ExponentialWeights(PORTFOLIO).run([[1.0, 0.0, 0.0]] * 30))["regret_worst_case"]
    assert check.verdict == "holds" and check.lhs == pytest.approx(math.log(math.comb(32, 2)))


def test_the_audit_catches_a_run_that_did_not_follow_its_algorithm():
    X, y = examples(SQUARED, 300)
    run = online.OnlineNewtonStep.from_constants(SQUARED, BALL, X, y).run(X, y)
    idle = replace(run, iterates=0 * run.iterates, predictions=0 * y, losses=y**2 / 2)
    assert ce.audit(run).ok and ce.audit(idle)["regret"].verdict == "violated"


def test_separable_rows_have_no_best_point():
    run = online.OnlineNewtonStep(ce.Logistic()).run([[1.0], [-1.0]], [1, -1])
    assert "separable" in ce.audit(run)["regret"].note


def test_lemmas_4_and_5_against_determinants():
    X, y = examples(SQUARED, 150)
    report = ce.audit(online.CovarianceNewtonStep(SQUARED, BALL, 1, 0.3).run(X, y))
    matrices = 0.3 * np.eye(4) + np.cumsum(np.einsum("ti,tj->tij", X, X), axis=0)
    logs = np.linalg.slogdet(matrices)[1] - 4 * np.log(0.3)
    sides = report["lemma4"].by_row
    np.testing.assert_allclose(
        sides.lhs, np.einsum("ti,tij,tj->t", X, np.linalg.inv(matrices), X), atol=1e-11
    )
    np.testing.assert_allclose(sides.rhs, np.diff(logs, prepend=0), atol=1e-11)
    assert report["lemma5"].lhs == pytest.approx(logs[-1]) and report.ok


def test_lemma_3_needs_its_proviso():
    """As printed it fails for a small step. The distribution is x = y = 1."""
    distribution = ce.studies.Distribution(ce.Logistic(), [[1.0]], [1], domain=BALL)
    run = online.CovarianceNewtonStep(ce.Logistic(), BALL, 0.1, 1).run([[1.0]], [1])
    check = audit_run(run, "printed", distribution)["lemma3"]
    curvature = math.exp(-1) / (1 + math.e) ** 2  # with the largest valid β, not the paper's 0.17098
    assert check.verdict == "violated" and check.rhs == pytest.approx(-4.4929, abs=1e-4)
    assert check.lhs == pytest.approx(math.log(2) - math.log1p(math.exp(-1)) + curvature / 3, abs=1e-4)
    assert audit_run(run, "corrected", distribution)["lemma3"].verdict == "holds"


def test_a_row_that_cannot_occur_does_not_change_the_constants():
    run = online.CovarianceNewtonStep(ce.Logistic(), BALL, 0.1, 1).run([[1.0]], [1])
    plain, padded = (
        audit_run(
            run, "corrected", ce.studies.Distribution(ce.Logistic(), X, y, domain=BALL, probabilities=p)
        )
        for X, y, p in (([[1.0]], [1], [1]), ([[1.0], [9.0]], [1, -1], [1, 0]))
    )
    assert padded["lemma6"].rhs == pytest.approx(plain["lemma6"].rhs)


def test_theorem_2_is_false_if_only_divided_by_n():
    """All rows are the first basis vector of 1,000, so one column is enough to run."""
    learner = online.CovarianceNewtonStep(ce.Logistic(), BALL, 242.576, 7_862_134)
    w = learner.run(np.ones((10_000, 1)), np.ones(10_000)).average[0]
    assert np.log1p(np.exp(-w)) - np.log1p(np.exp(-1)) == pytest.approx(0.34302, abs=1e-5)  # not ≤ 0.06476


@pytest.mark.parametrize("form", ["corrected", "printed"])
@pytest.mark.parametrize("family", ["logistic", "squared"])
def test_the_lemmas_hold_under_theorem_2s_tuning(family, form):
    source = getattr(ce.studies, family)(3)
    theta = source.theta_everywhere().lower
    learner = online.CovarianceNewtonStep.from_constants(
        source.loss, source.domain, source.X, source.y, theta=theta
    )
    run = learner.run(*source.sample(1500, 0))
    report = audit_run(run, form, source)
    assert report.ok and all(
        report[name].verdict == "holds" for name in ("lemma3", "lemma6", "lemma7", "theorem2")
    )
    assert report["lemma8"].verdict == ("holds" if form == "corrected" else "not applicable")
    with pytest.raises(ce.DataError, match="does not have the loss"):
        audit_run(run, form, ce.studies.logistic(2))


@pytest.mark.parametrize("kind", ADAPTIVE)
@pytest.mark.parametrize("scale", [1e-30, 1e-3, 1e30])
def test_defaults_do_not_depend_on_units(kind, scale):
    X, y = examples(SQUARED, 200)
    expected = kind(SQUARED, BALL).run(X, y).iterates
    np.testing.assert_allclose(
        kind(SQUARED, ce.L2Ball(1 / scale)).run(X * scale, y).iterates * scale, expected, atol=1e-9
    )
    np.testing.assert_allclose(
        kind(SQUARED, ce.L2Ball(scale)).run(X, y * scale).iterates / scale, expected, atol=1e-9
    )


@pytest.mark.parametrize("kind", ADAPTIVE)
@pytest.mark.parametrize("loss", [SQUARED, ce.Logistic(), ce.SquaredHinge(), ce.Poisson()], ids=str)
def test_defaults_rival_erm_on_raw_columns_without_a_domain(kind, loss):
    X, y = examples(loss, 2000, 6)
    source = ce.studies.Distribution(loss, X * np.logspace(-1, 4, 6), y)
    ours = theirs = 0.0
    for seed in range(4):
        sample = source.sample(10_000, seed)
        ours += source.excess(kind(loss).run(*sample).average)
        theirs += source.excess(ce.ERM(loss, *sample, regularizer=ce.Ridge(0)).solve().w)
    assert ours < 10 * theirs


def counts(mean, size, seed, rows=2000):
    """Gaussian columns beside a column of ones, Poisson counts, and their true logarithmic means."""
    random = np.random.default_rng(seed)
    X = np.column_stack([np.ones(rows), random.normal(size=(rows, size - 1))])
    z = X @ np.append(np.log(mean), np.full(size - 1, 0.7 / size**0.5))
    return X, random.poisson(np.exp(z)), z


@pytest.mark.parametrize("kind", ADAPTIVE)
@pytest.mark.parametrize("size", [2, 6])
@pytest.mark.parametrize(("mean", "typical", "worst"), [(1, 3, 30), (300, 150, 3000)])
def test_defaults_learn_counts_without_a_domain(kind, size, mean, typical, worst):
    """ERM's excess risk is about d/2n. For large counts, the first iterates add many times that."""
    ratios = []
    for seed in range(100):
        X, y, z = counts(mean, size, seed)
        miss = X @ kind(ce.Poisson()).run(X, y).average - z
        ratios.append((np.exp(z) * (np.expm1(miss) - miss)).mean() * 2 * len(y) / size)
    assert np.median(ratios) < typical and max(ratios) < worst


@pytest.mark.parametrize("kind", ADAPTIVE)
@pytest.mark.parametrize("loss", [ce.Logistic(), ce.SquaredHinge(), ce.Poisson()], ids=str)
@pytest.mark.parametrize("domain", [BALL, ce.Reals()], ids=str)
def test_the_default_tunings_follow_their_proof_on_curved_losses(kind, loss, domain):
    for seed in range(10):
        X, y = counts(30, 3, seed, 60)[:2] if loss == ce.Poisson() else examples(loss, 60, 3, seed)
        check = ce.audit(kind(loss, domain).run(X, y))["regret"]
        assert check.verdict == "holds" and check.rhs < np.inf


def test_the_leader_takes_a_model_where_its_step_ends():
    """At 0, where it plays, the model of a count of 500 has its minimum at 499."""
    learner = online.FollowRegularizedLeader(ce.Poisson(), strength=1)
    exact = brentq(lambda w: w + np.exp(w) - 500, 0, 10)
    assert learner.update([1.0], 500)[0] == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize("kind", ADAPTIVE)
def test_defaults_stay_near_where_the_loss_is_mostly_flat(kind):
    """Under noise of 20, few rows land on the curved part of Huber's loss."""
    huber = ce.CustomLoss(
        lambda z, y: cp.huber(z - y) / 2,
        lambda z, y: np.clip(z - y, -1, 1),
        lambda z, y: 1.0 * (abs(z - y) < 1),
    )
    for seed in range(4):
        random = np.random.default_rng(seed)
        X = random.normal(size=(1000, 4))
        run = kind(huber).run(X, X.sum(axis=1) + 20 * random.standard_t(3, len(X)))
        assert np.linalg.norm(run.learner.w - 1) < 20
