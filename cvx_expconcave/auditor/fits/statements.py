"""The statements that an audit checks unless it is given others.

The source is Koren and Levy, "Fast Rates for Exp-concave Empirical Risk Minimization" (2015). ŵ minimises
Σfⱼ + R, where R is λ-strongly convex, and ŵᵢ minimises nF̂ᵢ, which lacks fᵢ. The argument bounds the stability
Δᵢ = fᵢ(ŵᵢ) − fᵢ(ŵ) for losses that are α-exp-concave and β-smooth, with range C. A σ is valid if "lemma7"
holds with it. `figures.py` defines uᵢ, Hᵢ, aᵢ and qᵢ, and bᵢ is aᵢ at σ = α/K, for K = (3 + √5)/2.

The "sharp" statements are the steps of a proof that does without Lemma 7. They and the "leverage" ones, which
`leverage.py` derives, are not in the paper.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cvx_expconcave.auditor.enclosure import Enclosure
from cvx_expconcave.auditor.fits.figures import Figures
from cvx_expconcave.auditor.fits.inequality import Inequality, Statement, by_fold
from cvx_expconcave.auditor.fits.searches import probe_moves, search_lemma7, search_local_convexity
from cvx_expconcave.auditor.fits.setting import Setting
from cvx_expconcave.auditor.fits.swapped import judge_suspects
from cvx_expconcave.auditor.report import Check
from cvx_expconcave.auditor.tally import Tally
from cvx_expconcave.bounds.expected import K
from cvx_expconcave.data.top import Top

Sides = tuple[Any, Any]


def _smoothness(f: Figures) -> float:
    """β/λ."""
    return f.setting.premised.beta / f.strength


def _distance(f: Figures, sigma: float, factor: float) -> Sides:
    local = f.local(sigma)
    return local.distance, factor * (np.sqrt(local.response) / sigma**0.5)


def _light_rows(f: Figures, threshold: float) -> Enclosure:
    _, share, response = f.local(f.sigma)
    return (share <= threshold) * np.minimum(f.sigma * response, threshold / (1 - threshold))


def _theorem3(f: Figures) -> Sides:
    return f.stability, (24 * max(_smoothness(f), 1) / f.alpha + 100 * f.constants.C) * f.d / f.n


class _Lemma7(Statement):
    name, statement = "lemma7", "σu²/2 ≤ fᵢ(y) − fᵢ(x) − u, for u = ∇fᵢ(x)·(y − x)"
    meaning = "each loss curves above its tangents, by σ"

    def conclude(self, setting: Setting, summary: None) -> Check:
        return search_lemma7(setting.objective, setting.survey, setting.sigma, setting.fit.problem.row_labels)


class _LocalConvexity(Statement):
    name = "local_strong_convexity"
    statement = "(σ/2)‖y − ŵ‖²_Hᵢ ≤ n(F̂ᵢ(y) − F̂ᵢ(ŵ) − ∇F̂ᵢ(ŵ)·(y − ŵ))"
    meaning = "each fold's objective curves above its tangent at the fit"

    def conclude(self, setting: Setting, summary: None) -> Check:
        sigma, labels = setting.sigma, setting.fit.problem.row_labels
        moves = probe_moves(setting.objective, setting.region, setting.survey, setting.hull)
        return search_local_convexity(setting.objective, setting.hull.center, moves, sigma, labels)


class _Screened(NamedTuple):
    suspects: Top
    sample: Tally

    def merge(self, other: "_Screened") -> "_Screened":
        return _Screened(self.suspects.merge(other.suspects), self.sample.merge(other.sample))


class _Lemma5Value(Statement):
    """Its right side takes a pass over the data for each fold, so `swapped.py` screens them first."""

    name, statement = "lemma5_value", "Δᵢ ≤ (2/σ)gᵢᵀ(λI/σ + Σgⱼgⱼᵀ)⁻¹gᵢ, for gⱼ = ∇fⱼ(ŵᵢ)"
    meaning = "a row's loss rises by at most 2/σ times its gradient's squared dual norm"
    needs_norm = True

    def summarise(self, f: Figures) -> _Screened:
        figures = f.stability.ends, f.at_fold.slope_size, f.precise
        return _Screened(*f.setting.screen(f.block, f.spanned, *figures, f.setting.stride))

    def conclude(self, setting: Setting, summary: _Screened) -> Check:
        found = summary.sample
        if setting.hull.passed_over < setting.hull.count:
            shared = setting.objective, setting.span, setting.hull.center, setting.valid_sigma
            found = judge_suspects(*shared, summary.suspects).merge(found)
        return by_fold(self.name, setting, found, on_stability=True)


class _InNorm(Inequality):
    needs_norm = True


class _Condition(Inequality):
    """One that a minimiser meets, often with equality."""

    identity = True


def _by_name(*statements: Statement) -> dict[str, Statement]:
    return {statement.name: statement for statement in statements}


def _lemma8(share: str, threshold: float) -> list[Statement]:
    return [
        _InNorm(
            "lemma8_count",
            lambda f: (f.local(f.sigma).share > threshold, 2 * f.d),
            over="sum",
            statement=f"#{{i : {share} > ½}} ≤ 2d",
            meaning="at most 2d rows carry much of H",
        ),
        _InNorm(
            "lemma8_sum",
            lambda f: (_light_rows(f, threshold), 2 * f.d),
            over="sum",
            statement=f"Σ{{qᵢ : {share} ≤ ½}} ≤ 2d",
            meaning="the other rows' squared dual norms sum to at most 2d",
        ),
    ]


def _eq9(factor: Callable[[Figures], float], written: str) -> Statement:
    return _InNorm(
        "eq9",
        lambda f: _distance(f, f.sigma, factor(f)),
        statement=f"‖ŵᵢ − ŵ‖_Hᵢ ≤ {written}√qᵢ/σ",
        meaning="the bound on a fold's move that Lemma 6 uses",
    )


CORRECTED = _by_name(
    Inequality(
        "leverage_row",
        lambda f: (f.stability, f.leverage_bound),
        statement="Δᵢ ≤ Lᵢ = min(the rise of fᵢ over tᵢ, ρᵢtᵢ), for tᵢ = min(Uᵢ/|φ′ᵢ|, ρᵢℓᵢ)",
        meaning="a row's loss rises by no more than its slope and its leverage allow",
    ),
    Inequality(
        "leverage_stability",
        lambda f: (f.stability, f.leverage_bound),
        over="mean",
        statement="mean Δᵢ ≤ mean Lᵢ",
        meaning="the stability is at most the mean of the rows' leverage bounds",
    ),
    _Lemma7(),
    _LocalConvexity(),
    _InNorm(
        "lemma5_distance",
        lambda f: _distance(f, f.setting.valid_sigma, 2),
        statement="‖ŵᵢ − ŵ‖_Hᵢ ≤ (2/σ)√qᵢ",
        meaning="a fold moves by at most 2/σ times the dual norm of its row's gradient",
    ),
    Inequality(
        "lemma5_nonnegative",
        lambda f: (0, f.stability),
        statement="0 ≤ Δᵢ",
        meaning="leaving a row out never lowers its loss",
    ),
    _Lemma5Value(),
    _eq9(lambda f: max(1, K * f.sigma / f.alpha), "max(1, Kσ/α)"),
    Inequality(
        "lemma6",
        lambda f: (f.stability, 6 * max(_smoothness(f), 1) * f.local(f.sigma).response),
        statement="Δᵢ ≤ 6·max(β/λ, 1)qᵢ/σ",
        meaning="the paper's bound on the rise in one row's loss",
    ),
    *_lemma8("aᵢ", 1 / 2),
    Inequality(
        "theorem3",
        _theorem3,
        over="mean",
        statement="mean Δᵢ ≤ 24·max(β/λ, 1)d/(αn) + 100Cd/n",
        meaning="the paper's bound of order d/n on the stability",
    ),
    _InNorm(
        "sharp_curvature",
        lambda f: (((f.alpha / K) ** 0.5 * f.local(f.alpha / K).distance) ** 2, f.rise),
        statement="(α/K)Σⱼ≠ᵢuⱼ² + λ‖ŵᵢ − ŵ‖² ≤ uᵢ",
        meaning="the other rows and the ridge push back no harder than the row pulled",
    ),
    _InNorm(
        "sharp_leverage",
        lambda f: (f.rise, np.minimum(1 / f.alpha, f.local(f.alpha / K).response)),
        statement="uᵢ ≤ min(1, Kbᵢ/(1 − bᵢ))/α",
        meaning="a row's pull is bounded by its share of H",
    ),
    Inequality(
        "sharp_smoothness",
        lambda f: (f.stability, (1 + _smoothness(f) / 2) * f.rise),
        statement="Δᵢ ≤ (1 + β/(2λ))uᵢ",
        meaning="a row's loss rises by at most a multiple of its tangent's rise",
    ),
    Inequality(
        "sharp_stability",
        lambda f: (f.stability, (1 + K) * (1 + _smoothness(f) / 2) / f.alpha * f.local(f.alpha / K).share),
        over="mean",
        statement="mean Δᵢ ≤ (1 + K)(1 + β/(2λ))Σbᵢ/(αn)",
        meaning="Theorem 3 with smaller constants, and an effective dimension for d",
    ),
)
PRINTED = CORRECTED | _by_name(_eq9(lambda f: 2, "2"), *_lemma8("√aᵢ", 1 / 4))

# The library's own folds come certified.
OF_SUPPLIED_FOLDS = _by_name(
    _Condition(
        "fold_feasibility",
        lambda f: (Enclosure(f.setting.optimality.outside(f.block)), f.block.errors),
        statement="the distance of ŵᵢ from the domain ≤ its error bound",
        meaning="each fold lies in the domain",
    ),
    _Condition(
        "fold_optimality",
        lambda f: (Enclosure(f.setting.optimality.curvature(f.block, f.errors)), f.rise),
        statement="Σⱼ≠ᵢcⱼ(xⱼ·δ)² + λ‖δ‖² ≤ uᵢ, for δ = ŵᵢ − ŵ and cⱼ the least curvature of fⱼ",
        meaning="no fold has moved further than a minimiser could",
    ),
    _Condition(
        "fold_stationarity",
        lambda f: tuple(map(Enclosure, f.setting.stationarity.sides(f.block))),
        statement="n∇F̂ᵢ(ŵᵢ)·(ŵᵢ − p) ≤ 0 up to the spread in curvature, for p the Newton step from ŵ",
        meaning="no fold has stopped short of its minimiser",
    ),
)
