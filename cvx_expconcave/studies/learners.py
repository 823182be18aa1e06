"""What a study can run: regularised ERM, the online learners, and any function of a sample."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.arguments import number
from cvx_expconcave.data.functions import UserFunction
from cvx_expconcave.data.rows import MemoryRows
from cvx_expconcave.domains.naming import unused
from cvx_expconcave.erm import Fit
from cvx_expconcave.errors import DataError
from cvx_expconcave.penalties import Ridge
from cvx_expconcave.solvers.methods import solve
from cvx_expconcave.studies.distribution import Distribution


@dataclass(frozen=True)
class RidgeERM:
    """Minimise the mean loss plus (strength/n^decay)·‖w‖²/2 over the distribution's domain.

    A decay of 1 is the regularisation of the fast rates, and of `ERM` with `Ridge(strength)`. A decay
    of 0.5 is the classical 1/√n. A strength of 0 is plain ERM.

    >>> RidgeERM(decay=0.5).name, RidgeERM(decay=0.5).ridge(100)
    ('ERM, 1/√n', Ridge(strength=10.0))
    """

    strength: float = 1.0
    decay: float = 1.0

    def __post_init__(self) -> None:
        number(self.strength, "strength")
        number(self.decay, "decay", most=2)

    @property
    def name(self) -> str:
        divisor = {1.0: "/n", 0.5: "/√n", 0.0: ""}.get(self.decay, f"/n^{self.decay:g}")
        return f"ERM, {self.strength:g}{divisor}" if self.strength else "plain ERM"

    def ridge(self, n: int) -> Ridge:
        """The regulariser that `ERM` takes for a sample of n rows."""
        return Ridge(self.strength * n ** (1 - self.decay))

    def from_counts(self, distribution: Distribution, counts: Array) -> Array:
        """The fit to a sample. A repeated row is one weighted row, so the cost does not grow with n."""
        population, seen = distribution.fit, np.flatnonzero(counts > 0)
        rows = MemoryRows(distribution.support.select(seen).with_weight(counts[seen].astype(float)))
        objective = replace(
            population.problem.objective.with_rows(rows), penalty=self.ridge(int(counts.sum()))
        )
        # Without a ridge there may be many minimisers, and a start at the optimum would pick a good one.
        near = population.solution if self.strength else None
        return solve(objective, population.problem.region, near=near).point


@dataclass(frozen=True)
class Averaged:
    """The average iterate of an online learner, which starts afresh on each sample."""

    source: Any  # a learner, or what builds one from a loss and a domain

    def build(self, distribution: Distribution) -> Any:
        if callable(self.source):
            return self.source(distribution.loss, distribution.domain)
        return self.source.fresh()

    def from_rows(self, distribution: Distribution, X: Any, y: Array | None) -> Any:
        return self.build(distribution).run(X, y).average


class TailAveraged(Averaged):
    """An online learner, or its class, scored by its `tail_average`.

    >>> import cvx_expconcave as ce
    >>> tail = ce.studies.TailAveraged(ce.online.OnlineNewtonStep)
    >>> list(ce.studies.rate_study(ce.studies.squared, [tail], n=[50, 100], d=[2], repeats=3).exponents)
    ['OnlineNewtonStep, tail average']
    """

    def from_rows(self, distribution: Distribution, X: Any, y: Array | None) -> Any:
        return self.build(distribution).run(X, y).tail_average


@dataclass(frozen=True)
class _Function:
    function: UserFunction

    def from_rows(self, distribution: Distribution, X: Any, y: Array | None) -> Any:
        found = self.function(X.copy(), y if y is None else y.copy())  # the other learners need them intact
        if getattr(found, "intercept", 0):
            raise DataError("a study scores weights alone; add a column of ones in place of the intercept")
        if isinstance(found, Fit) and not isinstance(found.problem.columns, range):
            return found.to_frame()["weight"]  # its columns may be in another order
        return getattr(found, "w", found)


Learner = RidgeERM | Averaged | _Function


def read_learners(learners: Any) -> dict[str, Learner]:
    """Learners by name, from a mapping, a list or a single one."""
    if learners is None:
        learners = [RidgeERM(), RidgeERM(decay=0.5)]
    if isinstance(learners, Mapping):
        pairs = [(str(name), _read(learner)[1]) for name, learner in learners.items()]
    else:
        pairs = [
            _read(learner) for learner in (learners if isinstance(learners, list | tuple) else [learners])
        ]
    if not pairs:
        raise DataError("there are no learners")
    named: dict[str, Learner] = {}
    for name, learner in pairs:
        named[unused(name, named)] = learner
    return named


def _read(learner: Any) -> tuple[str, Learner]:
    if isinstance(learner, RidgeERM):
        return learner.name, learner
    if isinstance(learner, TailAveraged):
        name, plain = _read(learner.source)
        if type(plain) is not Averaged:
            raise DataError(f"only an online learner has a tail average, and not {name}")
        return f"{name}, tail average", learner
    core = learner.func if isinstance(learner, partial) else learner
    name = getattr(core, "__name__", type(core).__name__)
    if hasattr(core, "run") and hasattr(core, "fresh"):
        return name, Averaged(learner)
    if isinstance(core, type) or not callable(learner):
        raise DataError(
            "a learner is a RidgeERM(...), an online learner or its class, or a function from X and y to "
            f"weights; not {learner!r}"
        )
    return name, _Function(UserFunction(learner, "it"))
