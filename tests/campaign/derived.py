"""The other families' problems again, with a loss whose derivatives are derived, or with offsets."""

from dataclasses import replace

import numpy as np

from . import shapes, small

_BASES = [
    *[lambda random: small.draw(int(random.integers(2**40)))] * 5,
    *[shapes.tall] * 3,
    *[shapes.uncentred, shapes.rare_levels, shapes.sparse, shapes.wide],
]


def _base(random, bases):
    return replace(bases[random.integers(len(bases))](random), loss_form="built-in")


def _with_offset(random, spec):
    """A log exposure, or a large known term that the targets of a regression share."""
    noise = random.normal(size=len(spec.X))
    if spec.loss == "portfolio":
        return replace(spec, offset=np.abs(noise) / 100)
    if spec.loss in ("squared", "huber"):
        offset = noise * np.abs(spec.y).mean() * random.choice([0.1, 1, 1e3])
        return replace(spec, offset=offset, y=spec.y + offset)
    return replace(spec, offset=noise / 3 + random.choice([0, 0, 4]) * spec.intercept)


def _as_family(random, spec):
    """A GLM family whose targets resemble those of the built-in loss."""
    n, y = len(spec.X), spec.y
    if spec.loss == "poisson" and random.random() < 0.5:
        return replace(spec, loss="tweedie", y=random.gamma(2 * y, 0.5))
    if spec.loss == "poisson":
        return replace(spec, loss="gamma", y=random.gamma(2 * y + 1, 0.5))
    if spec.loss == "logistic":  # some rows are all successes or all failures
        return replace(spec, loss="binomial", y=np.abs((y > 0) - random.binomial(4, 0.1, n) / 4))
    if spec.loss == "squared" and n > 30 * spec.X.shape[1]:
        return replace(spec, loss="huber")
    return replace(spec, loss_form="expression")


def _has_a_far_bound(spec):
    return spec.l2 in (30, 100, 1_000, 10_000) or (spec.upper is not None and spec.upper.min() >= 30)


def derived(random):
    spec = _base(random, _BASES)
    spec = _as_family(random, spec) if random.random() < 0.5 else replace(spec, loss_form="expression")
    if spec.loss in ("logistic", "poisson", "tweedie") and _has_a_far_bound(spec):
        spec = replace(spec, ridge=max(spec.ridge, 1e-6))  # only a known tail can be followed below rounding
    return _with_offset(random, spec) if random.random() < 0.3 else spec


def offsets(random):
    return _with_offset(random, _base(random, [*_BASES, shapes.hard_margins, shapes.engines]))
