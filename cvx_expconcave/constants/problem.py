"""The constants of a problem, from each row's range of predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array, Matrix, norm
from cvx_expconcave.constants.hull import Hull, fold_hull, merge_extremes
from cvx_expconcave.data.products import squared_row_norms
from cvx_expconcave.data.rows import Block
from cvx_expconcave.data.top import Top
from cvx_expconcave.folds import LeaveOneOut
from cvx_expconcave.problem.objective import Objective
from cvx_expconcave.qp.build import build_region
from cvx_expconcave.qp.region import Region
from cvx_expconcave.qp.support import Support

if TYPE_CHECKING:
    import pandas as pd

_WEAKEST_ROWS = 256  # tuned: the rows of least σ, whose ranges are worth narrowing
_SYMBOLS = {"alpha": "α", "beta": "β", "G": "G", "C": "C", "B": "B", "diameter": "diameter", "sigma": "σ"}


@dataclass(frozen=True, repr=False)
class Constants:
    """Constants that hold for every weighted loss fᵢ = sᵢφ(w·xᵢ, yᵢ). A useless one is 0 or infinite.

    Attributes:
        alpha: Each exp(−αfᵢ) is concave.
        beta: Each gradient is β-Lipschitz.
        G: A bound on the gradients' norms.
        C: A bound on how much any fᵢ varies.
        B: A bound on how much the regulariser varies.
        diameter: A bound on the distance between two points.
        sigma: fᵢ(y) ≥ fᵢ(x) + u + σu²/2, where u = ∇fᵢ(x)·(y − x).
        over: "domain", or "observed" for the convex hull of the fit and its folds. That hull depends on
            the sample, so its constants may not be used in a bound on the expected risk.
        slope: A bound on each |sᵢφ′|, the derivative in the prediction. It is G only where ‖x‖ = 1.
        exact: Whether each row's range of predictions is exact, and not an outer bound.

    >>> import cvx_expconcave as ce
    >>> ce.ERM(ce.Squared(), [[1.0]], [-1], domain=ce.L2Ball(1)).constants()
    Constants over the domain: α 0.25, β 1, G 2, C 2, B 0.5, diameter 2, σ 0.25
    """

    alpha: float
    beta: float
    G: float
    C: float
    B: float
    diameter: float
    sigma: float
    over: str
    exact: bool
    slope: float

    @property
    def finite(self) -> bool:
        """Whether α and σ are positive, and β, G and C are finite."""
        return self.sigma > 0 and max(self.beta, self.G, self.C) < np.inf

    @property
    def place(self) -> str:
        """Where they hold, in words."""
        return "the domain" if self.over == "domain" else "the observed folds"

    def to_frame(self) -> "pd.DataFrame":
        """A row for each constant."""
        import pandas as pd

        return pd.DataFrame({"value": {name: getattr(self, name) for name in _SYMBOLS}})

    def __repr__(self) -> str:
        figures = ", ".join(f"{symbol} {getattr(self, name):.4g}" for name, symbol in _SYMBOLS.items())
        return f"Constants over {self.place}{'' if self.exact else ' (an outer bound)'}: {figures}"


class Survey(NamedTuple):
    """The constants, and the rows of least σ with their positions, least and largest predictions."""

    constants: Constants
    weakest: Top
    weighted_rows: int


def problem_constants(objective: Objective, region: Region, folds: LeaveOneOut | None) -> Constants:
    """Over the folds, if there are any, or else over the domain."""
    if folds is None:
        return survey_domain(objective, bare_region(objective, region)).constants
    return survey_hull(objective, fold_hull(objective, folds)).constants


def bare_region(objective: Objective, region: Region) -> Region:
    """The domain alone: a custom regulariser would hide its closed forms in a cone program."""
    if not objective.penalty.is_ridge:
        return build_region(objective.domain, objective.design.columns, objective.design.intercept)
    return region


def survey_domain(objective: Objective, region: Region) -> Survey:
    support = Support(region, objective.rows.count)
    B = objective.penalty.variation(
        objective.design.columns, np.zeros(region.width), support.radius, norm(region.start.point)
    )
    diameter = np.inf if objective.design.intercept else support.diameter
    return _survey(
        objective, support.range, B, diameter, "domain", support.exact or objective.design.intercept
    )


def survey_hull(objective: Objective, hull: Hull) -> Survey:
    center, reach = hull.center[: len(objective.design.columns)], hull.shift + hull.error
    B = objective.penalty.variation(objective.design.columns, center, reach, max(norm(center) - reach, 0.0))
    return _survey(objective, hull.range, B, hull.diameter, "observed", hull.metric is None)


def _survey(
    objective: Objective,
    predictions: Callable[[Matrix], tuple[Array, Array]],
    B: float,
    diameter: float,
    over: str,
    exact: bool,
) -> Survey:
    loss = objective.loss

    def summarise(block: Block) -> tuple[Top, Array, int]:
        squares = squared_row_norms(objective.design.centring.restored(block).X)
        count, varies = len(squares), squares > 0  # the loss of a row of zeros is constant
        if not varies.all():
            block, squares = block.select(np.flatnonzero(varies)), squares[varies]
        X, y, weight, position = block.X, block.y, block.weight, block.position
        with np.errstate(all="ignore"):
            low, high = block.plus_offset(predictions(X))
            high = np.maximum(low, high)  # rounding may cross them
            alpha, smoothness, slope, span, sigma = loss.constants(low, high, y)
            sigma = sigma / weight
            by_row = (
                -alpha / weight,
                weight * smoothness * squares,
                weight * slope * np.sqrt(squares),
                weight * span,
                weight * slope,
            )
        largest = np.array([values.max(initial=-np.inf) for values in by_row])
        return Top.of(_WEAKEST_ROWS, -sigma, position, low, high), largest, count

    weakest, largest, count = objective.rows.reduce(summarise, merge_extremes)
    beta, G, C, slope = np.maximum(np.where(np.isnan(largest), np.inf, largest)[1:], 0.0).tolist()
    alpha, sigma = float(-largest[0]), float(-weakest.keys.max(initial=-np.inf))
    return Survey(Constants(alpha, beta, G, C, B, float(diameter), sigma, over, exact, slope), weakest, count)
