"""The verdict on an answer to a `Spec`, or on its refusal."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

import cvx_expconcave as ce

from . import exact, extended
from .extended import EPS, LONG, Centred, Reference
from .outcomes import Verdict, promised
from .posedness import escapes, has_twin
from .spec import declare

_TINY = 40 * 9**2  # n·d² up to which 90 digits are tried first for a fit
_MODEST = 100 * 120**2  # and up to which they are tried at all


def _long(number):
    return LONG(f"{number:.25e}" if number.adjusted() > -4900 else 0)  # the rest underflows


def in_decimals(spec, start, digits=90):
    if (found := exact.minimizer(spec, start, digits)) is None:
        return None
    point, value = np.array([_long(entry) for entry in found[0]]), _long(found[1])
    return Reference(point, value, EPS * np.linalg.norm(point) + 1e-50, EPS * abs(value) + 1e-60)


def at_zero(spec, start):
    """No squared hinge is below 0, so a point that reaches 0 to rounding is a minimiser too."""
    if spec.loss != "hinge" or spec.ridge or spec.lasso:
        return None
    rounding = 1e-13 * np.abs(spec.design) @ np.abs(start)
    separates = (spec.y * (spec.design @ start + spec.offsets) >= 1 - np.minimum(rounding, 1e-9))[
        spec.weight > 0
    ].all()
    return Reference(start, 0.0, np.inf, 0.0) if separates else None


def reference(spec, start, needed, quickly=True):
    """The first reference to reach the accuracy needed, or None."""
    size = len(spec.X) * len(start) ** 2
    methods = [extended.minimizer, *[in_decimals] * (size <= _MODEST)]
    if size <= _TINY and not quickly:
        methods.reverse()
    if size <= _MODEST / 4:  # 600 digits show losses of exp(−1,000) beside losses of 1
        methods.append(partial(in_decimals, digits=600))
    for method in (*methods, at_zero):
        if (found := method(spec, start)) and found.accuracy <= needed:
            return found
    return None


def feasible(spec, w, sizes):
    """To rounding in numbers of these sizes."""
    blur = np.abs(spec.A) @ sizes + sizes.max() * np.abs(spec.A).min(axis=1) if len(spec.b) else 0
    shift = 2e-14 * np.abs(spec.center).sum()
    return (
        np.isfinite(w).all()
        and (spec.lower is None or (w >= spec.lower).all())
        and (spec.upper is None or (w <= spec.upper).all())
        and (not len(spec.b) or (spec.A @ w - spec.b <= 1e-12 * blur).all())
        and (spec.total is None or abs(w.sum() - spec.total) <= 1e-12)
        and np.abs(w - spec.center).sum() <= spec.l1 * (1 + 1e-12) + shift
        and np.linalg.norm(w - spec.center) <= spec.l2 * (1 + 1e-12) + shift
    )


@np.errstate(all="ignore")
def _value_at(spec, claim):
    """The objective at the point, and what errors of 1e-12 to first order and 1e-7 to second would add."""
    form = Centred(spec)
    x = form.moved(claim.point, +1)
    value, size = form.value(x)
    _, slopes, bends = form.terms(x)
    moves = form.sizes @ (np.abs(x) + 1e-3 * np.abs(claim.origin)).astype(float)
    raw = 1e-15 * np.abs(form.shift) @ np.abs(claim.point)  # the intercept's own rounding
    second = bends @ (1e-7 * moves + raw) ** 2 + 1e-28 * form.weight @ (form.y**2 + moves**2)
    return value, 1e-12 * size + raw * np.abs(slopes).sum() + second + 1e-300


def answer(spec, claim):
    point, bound, d = claim.point, claim.bound, spec.X.shape[1]
    if not feasible(spec, point[:d], (np.abs(point) + 1e-3 * np.abs(claim.origin))[:d]):
        return Verdict("infeasible")
    if claim.value is not None or bound == np.inf:
        value, allowed = _value_at(spec, claim)
    if claim.value is not None and not abs(claim.value - value) <= claim.gap + allowed:
        return Verdict("wrong objective", f"{claim.value:.15g} for {float(value):.15g}")
    if bound == np.inf and escapes(spec, point):
        return Verdict("wrong", "the bound is infinite, and a feasible direction lowers the losses")
    needed = max(bound / 10, 1e-16 * np.linalg.norm(point), 2e-50)
    best = reference(spec, point, needed, quickly=claim.value is None)
    if best and np.linalg.norm(point - best.point) > bound + best.accuracy:
        best = reference(spec, point, needed, quickly=False)  # long double misses a shortfall of 1e-20
    if best is None:
        return Verdict("missed that there is no minimiser" if escapes(spec) else "unverified")
    error = float(np.linalg.norm(point - best.point))
    figures = f"error {error:.2g}, bound {bound:.2g}, reference ± {float(best.accuracy):.1g}"
    if bound == np.inf:
        if not value - best.value <= allowed:
            return Verdict("wrong", f"the bound is infinite, and the excess {float(value - best.value):.2g}")
        if not has_twin(spec, best.point.astype(float)):
            return Verdict("falsely not unique", figures)
    elif not error <= bound + best.accuracy:
        return Verdict("bound too low", figures)
    elif error > promised(point):
        return Verdict("wrong", figures)
    elif has_twin(spec, best.point.astype(float), 10 * bound):
        return Verdict("bound too low", f"the minimiser is not unique; {figures}")
    if (
        claim.value is not None
        and not (excess := claim.value - best.value) <= claim.gap + best.value_accuracy
    ):
        return Verdict("gap too low", f"excess {float(excess):.2g}, gap {claim.gap:.2g}")
    return Verdict("solved" if bound < np.inf else "solved, not unique", figures)


def ill_posed(spec):
    """Whether the minimiser is unique, yet moves by more than the promised error as X is rounded otherwise.

    Each nonzero entry moves to a neighbouring float. No backward stable method could then keep the promise.
    """
    directions = np.random.default_rng(0).choice([-np.inf, np.inf], spec.X.shape)
    nearby = replace(spec, X=np.where(spec.X == 0, 0, np.nextafter(spec.X, directions)))
    for ridge in (1e-10, 1e-6, 1e-2):  # an easier problem gives the start, which the references do not trust
        easier = replace(spec, ridge=spec.ridge + ridge, cones=False, loss_form="built-in")
        with suppress(ce.ExpConcaveError):
            fit = declare(easier).solve()
            start = np.append(fit.w, [fit.intercept] * spec.intercept)
            if (best := reference(spec, start, promised(start) / 10)) is None:
                continue
            point = best.point.astype(float)
            moved = reference(nearby, point, promised(point) / 10)
            return bool(
                moved and np.linalg.norm(moved.point - point) > promised(point) and not has_twin(spec, point)
            )
    return False


def refusal(spec, error):
    """Every domain that is drawn has a point, so an `InfeasibleDomainError` is always wrong."""
    if isinstance(error, ce.NoMinimizerError) and escapes(spec):
        return Verdict("no minimiser")
    if not isinstance(error, ce.ConvergenceError):
        return Verdict("wrongly refused", str(error))
    if escapes(spec):
        return Verdict("missed that there is no minimiser", str(error))
    return Verdict("refused, ill-posed" if ill_posed(spec) else "refused", str(error))
