"""Each learner's regret bounds, against the best fixed point u of its domain.

`regret` is the learner's proof followed along the run, so it holds for any tuning. `regret_worst_case` is the
closed form that the proof ends in, which needs a tuning that fits the problem's constants. Both hold for
any u in the domain, so where the best cannot be certified they are checked at the best that was found.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cvx_expconcave import online
from cvx_expconcave.arrays import norm
from cvx_expconcave.auditor.online.path import Path
from cvx_expconcave.auditor.report import Check
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.data.products import dense, squared_row_norms
from cvx_expconcave.domains import Simplex
from cvx_expconcave.errors import NoMinimizerError
from cvx_expconcave.losses import PortfolioLog
from cvx_expconcave.qp.support import diameter, prediction_range

_ROUNDING = 1e-12  # of a sum, beside its terms: thousands of ε, for the iterates' own rounding
_UNDERFLOW = 1e-150  # learners take a smaller slope for 0, as its square is


class Bound(NamedTuple):
    value: float
    statement: str
    doubt: float = 0.0


Bounds = tuple[Bound | str, Bound | str]  # along the run and at worst; text is a premise that fails


class Facts:
    """What the bounds are made of."""

    def __init__(self, run: online.Run, path: Path, regret: float) -> None:
        self.run, self.path, self.u, self.regret = run, path, run.comparator.w, regret
        self.learner: Any = run.learner
        self.count, self.size = run.X.shape
        self.best_predictions = run.plus_offset(run.X @ self.u)
        self.misses = (run.predictions - self.best_predictions) ** 2
        self.squares = path.slopes**2 * squared_row_norms(run.X)  # of the gradients' norms
        self.distance = norm(run.iterates[0] - self.u)

    @cached_property
    def constants(self) -> Any:
        """By row, over the whole domain."""
        ends = self.run.plus_offset(prediction_range(self.learner.region, self.run.X))
        return self.learner.loss.constants(*ends, self.run.y)

    @cached_property
    def curvature_gain(self) -> float:
        """½Σ σ(g·(w − u))², with each row's σ taken between its two predictions."""
        ends = np.sort([self.run.predictions, self.best_predictions], axis=0)
        sigma = self.learner.loss.constants(*ends, self.run.y).sigma
        return float(np.where(sigma < np.inf, sigma, 0) @ (self.path.slopes**2 * self.misses)) / 2

    def log_term(self, scale: float) -> float:
        return self.size * math.log1p(self.count * scale / self.size)


def regret_checks(run: online.Run, path: Path | None) -> tuple[Check, ...]:
    try:
        u, gap, best = run.comparator
    except NoMinimizerError as error:
        return (Check.not_applicable("regret", f"no fixed point is best: {error}"),)
    regret = float(run.regrets_against(u)[-1])
    along, worst = (
        ("the run does not start at the learner's first example",) * 2
        if path is None
        else _bounds(Facts(run, path, regret))
    )
    rounding = _ROUNDING * (np.abs(run.losses).sum() + abs(regret))
    if path is not None:  # the proofs pass through φ′·(z − u·x), which is far above the regret if u is far
        slopes = np.abs(np.nan_to_num(path.slopes))
        rounding += (_ROUNDING * slopes + _UNDERFLOW) @ np.abs(run.predictions - run.plus_offset(run.X @ u))

    def check(name: str, bound: Bound) -> Check:
        statement, doubt = f"regret ≤ {bound.statement}", rounding + bound.doubt
        note = "" if best else f"against a point whose total loss may be {gap:.3g} above the least"
        return Check.compare(
            name, regret, bound.value, doubt, statement=statement, searched=not best, note=note
        )

    return (
        Check.compare("regret", regret, np.inf, vacuous=True, note=along)
        if isinstance(along, str)
        else check("regret", along),
        Check.not_applicable("regret_worst_case", worst)
        if isinstance(worst, str)
        else check("regret_worst_case", worst),
    )


def _bounds(facts: Facts) -> Bounds:
    for kind, bounds in _BY_LEARNER.items():
        if isinstance(facts.learner, kind):
            return bounds(facts)
    return ("no bound is known for this learner",) * 2


def _descent(facts: Facts) -> Bound:
    run, path = facts.run, facts.path
    moving = run.step_sizes > 0
    steps = run.step_sizes[moving]
    progress = (path.progress(run.iterates, facts.u)[moving] / steps).sum()
    doubt = (path.progress_rounding(run.iterates, facts.u)[moving] / steps).sum()
    value = (progress + run.step_sizes @ (path.slopes**2 * path.leverages)) / 2 - facts.curvature_gain
    return Bound(value, "½Σ[(‖wₜ − u‖²_A − ‖wₜ₊₁ − u‖²_A)/η + η·gᵀA⁻¹g − σ(g·(wₜ − u))²]", doubt)


def _newton_step(facts: Facts) -> Bounds:
    step, smoothing = facts.learner.step_size, facts.learner.smoothing
    if step is None or smoothing is None:
        return _descent(facts), "the default tuning adapts; from_constants gives one with a guarantee"
    if (sigma := facts.constants.sigma.min()) * step < 1 - 1e-9:
        return _descent(facts), f"it needs 1/step_size ≤ σ = {sigma:.6g}"
    value = smoothing * facts.distance**2 / step + step * facts.log_term(facts.squares.max() / smoothing)
    return _descent(facts), Bound(value / 2, "γε‖w₁ − u‖²/2 + d·log(1 + TG²/(εd))/(2γ)")


def _covariance_step(facts: Facts) -> Bounds:
    return _descent(facts), "Algorithm 1's guarantee is for random samples; see theorem2"


def _gradient(facts: Facts) -> Bounds:
    step, total = facts.learner.step_size, facts.squares.sum()
    if step is not None:
        return _descent(facts), Bound(
            (facts.distance**2 / step + step * total) / 2, "‖w₁ − u‖²/(2η) + ηΣ‖g‖²/2"
        )
    if (width := diameter(facts.learner.region)) == np.inf:
        return _descent(facts), "the default step size has a guarantee only on a bounded domain"
    return _descent(facts), Bound(width * math.sqrt(2 * total), "D√(2Σ‖g‖²)")


def _entropy(facts: Facts) -> Bounds:
    run, u, step, moving = facts.run, facts.u, facts.learner.step_size, facts.run.step_sizes > 0
    spreads = (facts.path.slopes * np.ptp(dense(run.X), axis=1)) ** 2
    points = np.vstack([run.iterates, facts.learner.w])[:, u > 0]
    progress = np.log(points[1:] / points[:-1]) @ u[u > 0]
    value = (
        (progress[moving] / run.step_sizes[moving]).sum()
        + run.step_sizes @ spreads / 8
        - facts.curvature_gain
    )
    doubt = 1e-14 * (1 / run.step_sizes[moving]).sum()
    along = Bound(value, "Σ[(KL(u, wₜ) − KL(u, wₜ₊₁))/η + η·range(g)²/8 − σ(g·(wₜ − u))²/2]", doubt)
    if step is None:
        return along, "the default step size adapts"
    return along, Bound(math.log(facts.size) / step + step * spreads.sum() / 8, "log(d)/η + ηΣ range(g)²/8")


def _leader(facts: Facts) -> Bounds:
    """The portfolio form is a leader whose models and regulariser have been multiplied by its step size."""
    run, path = facts.run, facts.path
    scale = float(run.step_sizes[0]) if isinstance(facts.learner, online.PortfolioNewtonStep) else 1.0
    if scale <= 0:
        return ("with δ(1 + 1/β) ≤ 1 the learner moves against its gradients, and has no bound",) * 2
    model_slopes = run.step_sizes * path.slopes  # each model's slope at the point played
    gains = model_slopes**2 * path.leverages / 2
    last = np.ones(facts.size) if run.retuned[0] else path.smoothings[0]
    penalty = (path.smoothing @ facts.u**2 - last @ run.iterates[0] ** 2) / (2 * scale)
    if not (regularizer := facts.learner.region.declared_penalty).is_ridge:
        R = regularizer.evaluator(Columns(facts.learner.columns))
        penalty += R(facts.u) - R(run.iterates[0])
    for row, smoothing in path.smoothings.items():
        if run.retuned[row]:  # a change of regulariser counts as part of this row's model
            w, change, last = run.iterates[row], smoothing - last, smoothing
            gradient = model_slopes[row] * dense(run.X[row : row + 1])[0] + change * w
            gains[row] = (gradient - path.pushes[row] / 2) @ path.moves[row] - change @ w**2 / 2
    value = penalty + (gains.sum() + run.matrix_weights @ facts.misses / 2) / scale
    value += (path.slopes - model_slopes / scale) @ (run.predictions - facts.best_predictions)
    along = Bound(
        value - facts.curvature_gain,
        "R(u) − R(w₁) + ½Σ[hᵀA⁻¹h + 2(g − h)·(wₜ − u) + (c − σφ′²)(x·(wₜ − u))²], "
        "for models of gradient h and curvature c",
    )
    if getattr(facts.learner, "strength", 1) is None:
        return along, "the default strength adapts"
    strength = path.smoothing[0] / scale
    sigma = getattr(facts.learner, "sigma", 1 / scale)
    if sigma is None and facts.learner.loss.quadratic:
        logs = facts.log_term(squared_row_norms(run.X).max() / strength) * (path.slopes**2).max()
        return along, Bound(penalty + logs / 2, "R(u) − R(w₁) + ½d·max φ′²·log(1 + T·max‖x‖²/(λd))")
    if sigma is None or sigma > facts.constants.sigma.min() * (1 + 1e-9):
        return along, f"it needs models of curvature σφ′² with σ ≤ {facts.constants.sigma.min():.6g}"
    logs = facts.log_term(sigma * facts.squares.max() / strength) / sigma
    return along, Bound(penalty + logs / 2, "R(u) − R(w₁) + d·log(1 + TσG²/(λd))/(2σ)")


def _forward(facts: Facts) -> Bounds:
    strength, squares = facts.learner.strength, (facts.run.y - facts.run.plus_offset(0.0)) ** 2
    penalty = strength * facts.u @ facts.u / 2
    logs = facts.log_term(squared_row_norms(facts.run.X).max() / strength)
    return (
        Bound(penalty + squares @ facts.path.leverages / 2, "λ‖u‖²/2 + ½Σ y²·xᵀA⁻¹x"),
        Bound(penalty + squares.max() * logs / 2, "λ‖u‖²/2 + ½dY²·log(1 + TX²/(λd))"),
    )


def _averaging(facts: Facts) -> Bounds:
    run, learner, alpha, prior = facts.run, facts.learner, facts.learner.alpha, facts.learner.prior
    if alpha > facts.constants.alpha.min() * (1 + 1e-9):
        return (f"it needs alpha ≤ {facts.constants.alpha.min():.6g}, the loss's on this domain",) * 2
    totals, block = np.zeros(len(prior.mass)), 1 + 2**18 // len(prior.mass)
    with np.errstate(all="ignore"):
        for first in range(0, facts.count, block):
            part = slice(first, first + block)
            z = run.X[part] @ prior.points.T + (0.0 if run.offset is None else run.offset[part, None])
            totals += learner.loss.value(z, run.y[part, None]).sum(axis=0)
    best = run.losses.sum() - facts.regret
    along = Bound(
        (totals - np.log(prior.mass) / alpha).min() - best, "min over points p of regret(p) − log mass(p)/α"
    )
    if not prior.uniform:
        return along, "the prior is not the uniform one"
    whole_simplex = type(learner.domain) is Simplex and learner.domain.cap is None
    if isinstance(learner.loss, PortfolioLog) and alpha == 1 and whole_simplex and run.offset is None:
        worst = Bound(
            math.log(math.comb(facts.count + facts.size - 1, facts.size - 1)), "log binom(T + d − 1, d − 1)"
        )
    else:
        worst = Bound((1 + facts.size * math.log1p(facts.count)) / alpha, "[1 + d·log(T + 1)]/α")
    # The theorem is about the exact prior, so finitely many points cannot refute it.
    return along, worst._replace(doubt=np.inf) if facts.regret > worst.value * (1 + 1e-9) else worst


_BY_LEARNER = {
    online.OnlineNewtonStep: _newton_step,
    online.CovarianceNewtonStep: _covariance_step,
    online.ProjectedGradient: _gradient,
    online.ExponentiatedGradient: _entropy,
    online.FollowRegularizedLeader: _leader,
    online.PortfolioNewtonStep: _leader,
    online.VovkAzouryWarmuth: _forward,
    online.ExponentialWeights: _averaging,
}
