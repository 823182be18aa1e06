"""Mahdavi and Jin's statements on Algorithm 1 that need the distribution of the examples.

As in their paper, G bounds |φ′|, β is a valid σ, H = E[xxᵀ], eᵢ = wᵢ − w* and A = Σ‖eᵢ‖²_H. Their R bounds
‖w‖ with ‖x‖ ≤ 1; here it is the radius times the longest row.
"""

import math
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array, norm
from cvx_expconcave.auditor.online.path import Path
from cvx_expconcave.auditor.report import Check
from cvx_expconcave.auditor.tally import around, tally
from cvx_expconcave.bounds import sharp_online
from cvx_expconcave.data.arguments import fraction
from cvx_expconcave.data.products import squared_row_norms
from cvx_expconcave.errors import DataError
from cvx_expconcave.online import Run
from cvx_expconcave.qp.support import prediction_range, radius

_NAMES = "lemma3", "lemma6", "lemma7", "lemma8", "theorem2"
_MOST_PREDICTIONS = 4 * 10**9  # of the order of a minute's work


def distribution_checks(
    run: Run, path: Path, distribution: Any, confidence: float, printed: bool
) -> tuple[Check, ...]:
    confidence = fraction(confidence, "confidence")
    if distribution is None:
        return tuple(Check.not_applicable(name, "it needs the distribution") for name in _NAMES)
    lemmas = Lemmas(run, path, distribution, confidence, printed)
    if not (lemmas.curvature > 0 and np.inf > lemmas.G * lemmas.R):
        premise = "it needs a bounded domain, an exp-concave loss and Assumption II with θ > 0"
        return tuple(Check.not_applicable(name, premise) for name in _NAMES)
    return lemmas.lemma3(), lemmas.lemma6(), lemmas.lemma7(), lemmas.lemma8(), lemmas.theorem2()


def _require_match(run: Run, distribution: Any) -> None:
    learner = run.learner
    if not hasattr(distribution, "theta_everywhere"):
        raise DataError(f"expected a studies.Distribution, not {type(distribution).__name__}")
    if run.offset is not None:
        raise DataError("the run has an offset, and a distribution has none")
    ours = str(learner.loss), str(learner.domain), list(learner.columns)
    if (str(distribution.loss), str(distribution.domain), list(distribution.columns)) != ours:
        raise DataError(f"{distribution} does not have the loss, domain and columns of {learner}")
    if len(run.losses) * len(distribution.probabilities) > _MOST_PREDICTIONS:
        raise DataError(
            f"the risk of every iterate takes over {_MOST_PREDICTIONS:,} predictions; audit fewer rows"
        )


def _expectations(iterates: Array, distribution: Any) -> Array:
    """For each iterate: the excess risk, ‖e‖²_H, and e·∇L(w)."""
    rows, loss, chances = distribution.support, distribution.loss, distribution.probabilities
    best = rows.predict(distribution.optimum)
    least, block, found = loss.value(best, rows.y), 1 + 2**16 // len(chances), []
    for first in range(0, len(iterates), block):
        z = iterates[first : first + block] @ rows.X.T
        terms = loss.value(z, rows.y) - least, (z - best) ** 2, loss.slope(z, rows.y) * (z - best)
        found.append([term @ chances for term in terms])
    return np.hstack(found)


class Lemmas:
    def __init__(self, run: Run, path: Path, distribution: Any, confidence: float, printed: bool) -> None:
        _require_match(run, distribution)
        self.run, self.path, self.distribution = run, path, distribution
        self.confidence, self.printed, self.count = confidence, printed, len(run.losses)
        rows, region = distribution.support.weighted(), run.learner.region
        constants = distribution.loss.constants(*prediction_range(region, rows.X), rows.y)
        self.G, self.beta = float(constants.slope.max()), float(constants.sigma.min())
        self.longest = math.sqrt(squared_row_norms(rows.X).max())
        self.R = radius(region) * self.longest
        self.theta = distribution.theta_everywhere().lower if 0 < self.beta < np.inf else 0.0
        self.curvature = self.theta * self.beta
        self.excess, self.squares, expected = _expectations(run.iterates, distribution)
        self.A = float(self.squares.sum())
        self.misses = run.predictions - run.X @ distribution.optimum  # eᵢ·xᵢ
        self.noise = expected - path.slopes * self.misses  # eᵢ·δᵢ
        self.rounding = 1e-13 * (abs(distribution.optimal_risk) + self.G * self.R)
        # The printed lemmas peel A into m ranges, and pay for each.
        self.t = math.log((max(math.ceil(2 * math.log2(self.count)), 1) if printed else 1) / (1 - confidence))
        self.small = 4 * self.R**2 / self.count >= self.A

    def lemma3(self) -> Check:
        """Mᵢ₋₁ is Mᵢ − xxᵀ, which matters only where the default smoothing changes."""
        run, path, steps, target = self.run, self.path, self.run.step_sizes, self.distribution.optimum
        rhs = (path.progress(run.iterates, target) - self.misses**2) / (2 * steps)
        rhs += steps * self.G**2 * path.leverages / 2 + self.noise
        met = bool((steps * self.curvature >= 3 * (1 - 1e-9)).all())
        if met or self.printed:
            lhs = self.excess + self.curvature / 3 * self.squares
            rhs += self.curvature / 6 * (self.misses**2 - self.squares)
            note = "" if met else f"the paper omits that it needs η₁ ≥ 3/(θβ) = {3 / self.curvature:.6g}"
        else:
            lhs, rhs = self.excess + self.curvature / 2 * self.squares, rhs + self.misses**2 / (2 * steps)
            note = "in the form for any η₁"
        rhs_error = self.rounding + path.progress_rounding(run.iterates, target) / steps
        statement = "excess(wᵢ) + curvature ≤ progress/(2η₁) + η₁G²xᵀM⁻¹x/2 + eᵢ·δᵢ + the row's share"
        return tally(around(lhs), around(rhs, rhs_error)).check(
            "lemma3", run.row_labels, statement=statement, note=note
        )

    def _likely(self, name: str, lhs: float, rhs: float, statement: str) -> Check:
        if self.printed and self.small:
            return Check.not_applicable(name, "A ≤ 4R²/n, which is the case of Lemma 8")
        return Check.compare(
            name, lhs, rhs, self.count * self.rounding, statement=statement, probability=self.confidence
        )

    def lemma6(self) -> Check:
        ratio, reach = self.G**2 / self.curvature, self.G * self.R
        factor, text = (
            (6 * ratio + reach, "6G²/(θβ) + GR")
            if self.printed
            else (3 * ratio + 4 * reach / 3, "3G²/(θβ) + 4GR/3")
        )
        rhs = self.curvature * self.A / 6 + factor * self.t
        return self._likely("lemma6", self.noise.sum(), rhs, f"Σ eᵢ·δᵢ ≤ θβA/6 + [{text}]t")

    def lemma7(self) -> Check:
        share, factor, text = (1.0, 8, "A + 8R²t") if self.printed else (math.e - 2, 4, "(e − 2)A + 4R²t")
        rhs = share * self.A + factor * self.R**2 * self.t
        return self._likely("lemma7", self.misses @ self.misses - self.A, rhs, f"Σ(eᵢ·xᵢ)² − A ≤ {text}")

    def lemma8(self) -> Check:
        if self.printed and not self.small:
            return Check.not_applicable("lemma8", "it needs A ≤ 4R²/n")
        rhs, text = (
            (2 * self.R * self.G, "2RG")
            if self.printed
            else (self.G * math.sqrt(self.count * self.A), "G√(nA)")
        )
        lhs, statement = self.excess.sum() + self.curvature * self.A / 2, f"Σ excess(wᵢ) + θβA/2 ≤ {text}"
        return Check.compare("lemma8", lhs, rhs, self.count * self.rounding, statement=statement)

    def theorem2(self) -> Check:
        """Always the corrected bound, since the printed one is above any possible excess."""
        learner: Any = self.run.learner
        step, smoothing = learner.step_size, learner.smoothing
        if step is None or smoothing is None or step * self.curvature < 3 * (1 - 1e-9):
            return Check.not_applicable(
                "theorem2", f"it needs a fixed smoothing and η₁ ≥ 3/(θβ) = {3 / self.curvature:.6g}"
            )
        bound = sharp_online(
            self.count,
            len(learner.columns),
            sigma=self.beta,
            slope=self.G,
            row_norm=self.longest,
            radius=self.R / self.longest + norm(self.run.iterates[0]),
            theta=self.theta,
            step_size=max(step, 3 / self.curvature),
            smoothing=smoothing,
            confidence=self.confidence,
        ).value
        return Check.compare(
            "theorem2",
            self.distribution.excess(self.run.average),
            bound,
            self.rounding,
            statement="excess(average) ≤ bounds.sharp_online",
            probability=self.confidence,
            vacuous=bound > 2 * self.G * self.R,
        )
