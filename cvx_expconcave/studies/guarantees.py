"""The bounds that apply to each learner of a study, with the constants of its distribution."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from cvx_expconcave import bounds
from cvx_expconcave.arrays import Array
from cvx_expconcave.bounds import Bound
from cvx_expconcave.constants import Constants, problem_constants
from cvx_expconcave.data.products import squared_row_norms
from cvx_expconcave.data.rows import MemoryRows
from cvx_expconcave.errors import DataError
from cvx_expconcave.penalties import Ridge
from cvx_expconcave.qp.support import prediction_range, radius
from cvx_expconcave.studies.distribution import Distribution
from cvx_expconcave.studies.learners import Averaged, Learner, RidgeERM


class Guarantee(NamedTuple):
    """A bound, with the place in a study where it applies."""

    learner: str
    d: int
    n: int
    bound: Bound


def guarantees(
    learners: Mapping[str, Learner], cells: Mapping[tuple[int, int], Distribution], confidence: float
) -> tuple[Guarantee, ...]:
    """Each bound whose conditions are met."""
    theories = {distribution: _Theory(distribution, confidence) for distribution in cells.values()}
    found = []
    for (name, learner), ((d, n), distribution) in product(learners.items(), cells.items()):
        for bound in theories[distribution].candidates(learner, n):
            with suppress(DataError):  # it refuses its constants, as on an unbounded domain
                found.append(Guarantee(name, d, n, bound(n, d)))
    return tuple(found)


class _Theory:
    """A distribution's constants, each worked out when a bound first needs it."""

    def __init__(self, distribution: Distribution, confidence: float) -> None:
        self.distribution, self.confidence = distribution, confidence
        self.problem = distribution.fit.problem

    def candidates(self, learner: Learner, n: int) -> Iterator[Callable[[int, int], Bound]]:
        if type(learner) is Averaged:
            yield partial(self._algorithm1, learner)
        if not isinstance(learner, RidgeERM) or self.radius == np.inf:
            return
        found, strength = self.constants, learner.ridge(n).strength
        ridge: dict[str, Any] = {"regularizer_range": strength * found.B}
        yield partial(bounds.leverage_expected, kappa=self.kappa, **ridge)
        if strength:
            smooth: dict[str, Any] = {"alpha": found.alpha, "beta": found.beta, "strength": strength, **ridge}
            yield partial(bounds.koren_levy_theorem1, loss_range=found.C, **smooth)
            yield partial(bounds.sharp_expected, **smooth)
            if learner.decay < 1:
                yield partial(bounds.slow_expected, lipschitz=found.G, strength=strength, **ridge)
        else:
            yield self._theorem1
        reach: dict[str, Any] = {"lipschitz": found.G, "radius": self.radius, "confidence": self.confidence}
        yield partial(bounds.sharp_high_probability, alpha=found.alpha, **reach, **ridge)

    def _theorem1(self, n: int, d: int) -> Bound:
        return bounds.mahdavi_jin_theorem1(n, d, alpha=self.constants.alpha, theta=self.theta, **self.sizes)

    def _algorithm1(self, learner: Averaged, n: int, d: int) -> Bound:
        from cvx_expconcave.online import CovarianceNewtonStep

        built = learner.build(self.distribution)
        declared, solved = self.problem, self.problem.objective
        ours = built.loss in (declared.loss, solved.loss) and built.domain in (declared.domain, solved.domain)
        if not (ours and isinstance(built, CovarianceNewtonStep) and built.step_size and built.smoothing):
            raise DataError("the bound is for Algorithm 1 with fixed settings, on the same loss and domain")
        settings = {"step_size": built.step_size, "smoothing": built.smoothing}
        curvature = {"sigma": self.constants.sigma, "theta": self.theta_everywhere}
        return bounds.sharp_online(n, d, **curvature, **settings, **self.sizes)

    @cached_property
    def rows(self) -> MemoryRows:
        """Each row that can occur, with weight 1: a probability must not scale its constants."""
        support = self.distribution.support.weighted()
        return MemoryRows(support.with_weight(np.ones(len(support))))

    @cached_property
    def constants(self) -> Constants:
        objective = replace(self.problem.objective.with_rows(self.rows), penalty=Ridge(1.0))
        return problem_constants(objective, self.problem.region, None)

    @cached_property
    def radius(self) -> float:
        return radius(self.problem.region)

    @cached_property
    def theta(self) -> float:
        return self.distribution.theta()

    @cached_property
    def theta_everywhere(self) -> float:
        return self.distribution.theta_everywhere().lower

    @cached_property
    def _ranges(self) -> tuple[Array, Array, Array]:
        """Each row's least and largest prediction, and its target."""
        return *prediction_range(self.problem.region, self.rows.whole.X), self.rows.whole.y

    @cached_property
    def kappa(self) -> float:
        loss = self.problem.objective.loss
        with np.errstate(all="ignore"):
            squares = loss.constants(*self._ranges).slope ** 2
            return float(np.where(squares > 0, squares / loss.curvature_range(*self._ranges)[0], 0.0).max())

    @cached_property
    def sizes(self) -> dict[str, float]:
        """What Mahdavi and Jin's bounds share."""
        longest = float(squared_row_norms(self.rows.whole.X).max()) ** 0.5 or 1.0
        return {
            "slope": self.constants.slope,
            "row_norm": longest,
            "radius": self.radius,
            "confidence": self.confidence,
        }
