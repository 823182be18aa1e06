"""Exponentially weighted averaging, of which Cover's universal portfolio is a case."""

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.data.arguments import positive, whole
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.domains import Domain, Simplex
from cvx_expconcave.errors import DataError
from cvx_expconcave.kernels import compiled
from cvx_expconcave.losses import Loss, PortfolioLog
from cvx_expconcave.online.examples import Examples
from cvx_expconcave.online.learner import Learner
from cvx_expconcave.online.loops.record import ERROR, PREDICTION
from cvx_expconcave.online.priors.choice import Prior, given_prior, uniform_prior
from cvx_expconcave.qp.region import Region

_BLOCK_ENTRIES = 2**19  # tuned: rows × points at once, which stay in cache


class State(NamedTuple):
    prior: Prior
    scores: Array  # each point's log prior mass, less α times its total loss
    point: Array

    def copy(self) -> "State":
        return State(self.prior, self.scores.copy(), self.point.copy())

    @property
    def posterior(self) -> Array:
        mass = np.exp(self.scores - self.scores.max())
        return mass / mass.sum()


class ExponentialWeights(Learner):
    """Play the mean of the density on the domain that is proportional to exp(−α × the total loss).

    With `PortfolioLog()` and α = 1 this is Cover's universal portfolio. The prior is uniform, so the domain
    must be bounded; for portfolios it is the simplex by default. The loss needs no derivatives.

    Args:
        alpha: The regret bound needs the loss to be α-exp-concave on the domain.
        samples: How many seeded random points stand for the prior. The default is quadrature on a domain of
            one or two dimensions, and 10,000 points on any other.
        points: A prior of your own instead: equal mass on each row, all of which lie in the domain.
        seed: For the samples.
        classes: A classifier's two labels, if the first call may not show both.

    >>> import cvx_expconcave as ce
    >>> ExponentialWeights(ce.PortfolioLog()).update([2.0, 1.0]).round(9) * 9
    array([5., 4.])
    """

    _settings = ("alpha", "samples")
    _needs_derivatives = False
    alpha: float
    samples: int | None
    seed: int
    _points: Any

    def __init__(
        self,
        loss: Loss,
        domain: Domain | None = None,
        alpha: float = 1.0,
        *,
        samples: int | None = None,
        points: Any = None,
        seed: int = 0,
        classes: Any = None,
    ) -> None:
        super().__init__(
            loss, Simplex() if domain is None and isinstance(loss, PortfolioLog) else domain, classes
        )
        if samples is not None and points is not None:
            raise DataError("give samples or points, not both")
        self.alpha, self.seed = positive(alpha, "alpha"), whole(seed, "seed", 0)
        self.samples = None if samples is None else whole(samples, "samples", 2)
        self._points = deepcopy(points)

    def _first_state(self, region: Region, columns: Columns) -> State:
        if self._points is None:
            prior = uniform_prior(region, self.samples, self.seed)
        else:
            prior = given_prior(self._points, region, columns)
        return State(prior, np.log(prior.mass), prior.mass @ prior.points)

    def _advance(self, state: State, region: Region, examples: Examples, played: Array, record: Array) -> int:
        loss, X, y, offset = examples
        points, block = state.prior.points, min(128, 1 + _BLOCK_ENTRIES // len(state.scores))
        compounds = isinstance(loss, PortfolioLog) and self.alpha == 1 and offset is None
        z, mass = np.empty((2, min(block, len(X)), len(points)))
        with np.errstate(all="ignore"):
            for first in range(0, len(X), block):
                part = slice(first, first + block)
                count = len(X[part])
                z, mass = np.matmul(X[part], points.T, out=z[:count]), mass[:count]
                if not (compounds and _compound(state.scores, z, mass)):
                    self._weigh(
                        loss, state.scores, z if offset is None else z + offset[part, None], y[part], mass
                    )
                totals = _summarise(z, mass, record[PREDICTION, part], record[ERROR, part])
                played[part] = mass @ points / totals[:, None]
                if not np.isfinite(state.scores.max()):  # every point has been ruined
                    return first + max(int(np.isfinite(totals).sum()) - 1, 0)
        if not state.prior.sampled:
            record[ERROR] = np.nan
        state.point[:] = state.posterior @ points
        np.clip(played, region.lower, region.upper, out=played)
        np.clip(state.point, region.lower, region.upper, out=state.point)
        return len(X)

    def _weigh(self, loss: Loss, scores: Array, z: Array, y: Array, mass: Array) -> None:
        """Fill in each point's mass before each row, and bring the scores up to date."""
        for t, losses in enumerate(loss.value(z, y[:, None])):
            np.exp(scores - scores.max(), out=mass[t])
            scores -= self.alpha * losses

    @property
    def prior(self) -> Prior:
        """The `points` that stand for the prior, the `mass` of each, and whether they were `sampled`."""
        return self._started.state.prior

    @property
    def effective_samples(self) -> float:
        """How many equally weighted points the posterior is worth. Trust the errors only well above 10."""
        return float(1 / (self._started.state.posterior**2).sum())

    @property
    def w_error(self) -> Array:
        """The Monte Carlo standard error of each entry of `w`. It is 0 where no samples were drawn."""
        state = self._started.state
        return np.sqrt(state.posterior**2 @ (self.prior.points - state.point) ** 2) * self.prior.sampled

    @property
    def evidence_error(self) -> float:
        """The Monte Carlo standard error of log E exp(−α × total loss): for Cover, of log final wealth."""
        count = len(self.prior.mass)
        variance = max(count / self.effective_samples - 1, 0.0) / max(count - 1, 1)
        return variance**0.5 * self.prior.sampled


@compiled(reorder_sums=False)
def _compound(scores: Array, z: Array, mass: Array) -> bool:
    """`_weigh` for Cover's portfolio, by multiplying wealths. Changes no score if they leave safe range."""
    start, growth = np.exp(scores - scores.max()), np.ones(len(scores))
    for t in range(len(z)):
        unsafe = False
        for k in range(len(scores)):
            mass[t, k] = start[k] * growth[k]
            growth[k] *= z[t, k]
            unsafe |= (growth[k] < 1e-50) | (growth[k] > 1e50)
        if unsafe:
            return False
    scores += np.log(growth)
    return True


@compiled()  # its inner loops store nothing, so their reordered sums are repeatable
def _summarise(z: Array, mass: Array, means: Array, errors: Array) -> Array:
    """Each row's mean prediction and its standard error. Returns each row's total mass."""
    totals = np.empty(len(z))
    for t in range(len(z)):
        total, moment, variance = 0.0, 0.0, 0.0
        for k in range(z.shape[1]):
            total += mass[t, k]
            moment += mass[t, k] * z[t, k]
        mean = moment / total
        for k in range(z.shape[1]):
            variance += (mass[t, k] * (z[t, k] - mean)) ** 2
        totals[t], means[t], errors[t] = total, mean, np.sqrt(variance) / total
    return totals
