"""The problem that a user declares, and its fit."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_expconcave.arrays import Array, frozen, largest
from cvx_expconcave.certify.judge import require_unchanged
from cvx_expconcave.certify.solution import Solution
from cvx_expconcave.data.dataset import is_lazy, read_dataset
from cvx_expconcave.data.design import Design
from cvx_expconcave.data.intake import predict_rows
from cvx_expconcave.data.labels import unknown_name
from cvx_expconcave.data.rows import Block
from cvx_expconcave.data.selection import row_positions
from cvx_expconcave.display import plain, ranking, table
from cvx_expconcave.domains.base import Domain, as_domain
from cvx_expconcave.errors import DataError
from cvx_expconcave.folds import LeaveOneOut, leave_one_out
from cvx_expconcave.losses import Loss, as_loss
from cvx_expconcave.losses.links import Link, link_of
from cvx_expconcave.penalties import Penalty, Ridge, as_penalty
from cvx_expconcave.problem import declaration
from cvx_expconcave.problem.objective import Objective
from cvx_expconcave.qp.build import LatestRegion
from cvx_expconcave.qp.region import Region
from cvx_expconcave.results import Result
from cvx_expconcave.solvers.methods import require_within_limit, solve

if TYPE_CHECKING:
    import pandas as pd

    from cvx_expconcave.constants import Constants

_ROWS_SHOWN = 12  # so that a printed fit fills less than a screen
_ROWS_TRIED = 1_000  # of each block, to tell whether a loss is least at its target


@dataclass(frozen=True, init=False, eq=False, repr=False)
class ERM:
    """Minimise (1/n)[Σ sᵢ f(w, zᵢ) + R(w)] over a convex domain. It keeps its own copy of the data.

    Args:
        loss: A built-in loss or a `CustomLoss`.
        X: A row for each example: an array, a pandas or polars frame, a scipy.sparse matrix, or a Dask
            array or frame.
        y: The targets: numbers, or any two labels for a classifier. The portfolio loss takes none.
        domain: The feasible weights. The default is `Reals()`.
        regularizer: `Ridge`, `Regularizer` or another `Penalty`.
        sample_weight: The weights sᵢ ≥ 0. A row of weight 0 is dropped.
        intercept: Whether to add an intercept, which is neither penalised nor constrained.
        offset: A known term in each row's prediction, such as the logarithm of an exposure.

    >>> import cvx_expconcave as ce
    >>> ce.ERM(ce.Squared(), [[1.0], [1.0]], [2, 4], regularizer=ce.Ridge(0)).solve().w.round(9)
    array([3.])
    """

    loss: Loss
    domain: Domain
    regularizer: Penalty
    objective: Objective  # what the solvers see; in a fit's problem, those three as they were when solved
    row_labels: Sequence[Any]
    classes: tuple[Any, Any] | None  # the labels that stand for −1 and +1
    _has_offset: bool
    _regions: LatestRegion  # shared with the problems derived from this one

    def __init__(
        self,
        loss: Loss,
        X: Any,
        y: Any = None,
        *,
        domain: Domain | None = None,
        regularizer: Penalty = Ridge(1.0),  # noqa: B008 (it is immutable)
        sample_weight: Any = None,
        intercept: bool = False,
        offset: Any = None,
    ) -> None:
        loss, domain, regularizer = as_loss(loss), as_domain(domain), as_penalty(regularizer)
        read = read_dataset
        if is_lazy(X):
            from cvx_expconcave.data.lazy.intake import read_lazy_dataset as read
        data = read(X, y, sample_weight, offset, bool(intercept), loss)
        objective = Objective(loss, regularizer, domain, Design.centred(data.rows, data.columns))
        declaration.check(objective)
        vars(self).update(loss=loss, domain=domain, regularizer=regularizer, objective=objective)
        vars(self).update(row_labels=data.row_labels, classes=data.classes, _regions=LatestRegion())
        vars(self).update(_has_offset=offset is not None)

    @property
    def intercept(self) -> bool:
        return self.objective.design.intercept

    @property
    def columns(self) -> Sequence[Any]:
        """The names of the columns of X, or their positions."""
        return self.objective.design.columns.names

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of X."""
        return self.objective.rows.count, len(self.columns)

    def frozen(self) -> "ERM":
        """The problem as it is now, with the present value of each parameter and variable that it reads."""
        objective = declaration.freeze(self.objective)
        return self if objective is self.objective else self._derived(objective)

    @property
    def region(self) -> Region:
        """The domain as the engines use it. Raises `InfeasibleDomainError` if it is empty."""
        return self.frozen()._region

    @cached_property
    def _region(self) -> Region:
        require_within_limit(objective := self.objective)
        return self._regions.of(objective.domain, objective.design.columns, self.intercept, objective.penalty)

    def __repr__(self) -> str:
        parts = f"{self.loss}, {self.shape[0]} × {self.shape[1]}, {self.domain}, {self.regularizer}"
        return plain(f"ERM({parts}{', intercept' * self.intercept}{', offset' * self._has_offset})")

    def solve(
        self, engine: str = "auto", solver: str | None = None, *, warm_start: "Fit | None" = None
    ) -> "Fit":
        """The certified minimiser, for the present values of any `cvxpy.Parameter` or other variable.

        Args:
            engine: "newton", "conic", or "auto", which tries Newton first wherever the loss is smooth.
            solver: "CLARABEL", "ECOS" or "SCS". Naming one selects the conic engine.
            warm_start: The fit of a problem that this one was derived from, or shares a parent with.
                It changes the time, not the result.

        Raises:
            InfeasibleDomainError: The domain is empty.
            NoMinimizerError: The infimum is not attained.
            ConvergenceError: No result could be certified.
        """
        problem = self.frozen()
        region, near = problem._region, None
        if warm_start is not None:
            if not isinstance(warm_start, Fit) or len(warm_start.solution.point) != region.size:
                raise DataError("warm_start must be the Fit of a problem with the same columns and intercept")
            near = warm_start.solution
            near = near if near.local and warm_start.problem._region is region else near._replace(local=None)
        return Fit(problem, solve(problem.objective, region, engine, solver, near, verify=True))

    def constants(self, over: str = "domain") -> "Constants":
        """α, β, G, C, B, the diameter and the largest valid σ, over the "domain" or the "observed" folds."""
        from cvx_expconcave.constants import problem_constants

        if over not in ("domain", "observed"):
            raise unknown_name("choice of `over`", over, ("domain", "observed"))
        problem = self.frozen()
        folds = problem.solve().leave_one_out() if over == "observed" else None
        return problem_constants(problem.objective, problem.region, folds)

    def to_cvxpy(self) -> Any:
        """A new `cvxpy.Problem`, whose variables are `var_dict["w"]` and `var_dict["intercept"]`.

        >>> import cvx_expconcave as ce
        >>> ce.ERM(ce.Logistic(), [[1.0], [-2.0]], [1, 0], domain=ce.L2Ball(1)).to_cvxpy().is_dcp()
        True
        """
        import cvxpy as cp

        model = self.objective.model(centred=False)
        constraints = [item.constraint for item in model.constraints.values()]
        return cp.Problem(cp.Minimize(model.total / self.shape[0]), constraints)

    def without(self, row: Any) -> "ERM":
        """The problem with one row's term dropped; n and the other rows' positions stay as they are.

        An integer is a position. Anything else is a row label.

        >>> import cvx_expconcave as ce
        >>> ce.ERM(ce.Squared(), [[1.0], [1.0]], [2, 4]).without(0).solve().w.round(9)
        array([2.])
        """
        return self._derived(self.objective.without(int(row_positions([row], self.row_labels)[0])))

    def with_regularizer(self, regularizer: Penalty) -> "ERM":
        """The problem with another regulariser. It shares this one's data.

        >>> import cvx_expconcave as ce
        >>> ce.ERM(ce.Squared(), [[1.0]], [4]).with_regularizer(ce.Ridge(3)).solve().w.round(9)
        array([1.])
        """
        regularizer = as_penalty(regularizer)
        return self._derived(replace(self.objective, penalty=regularizer), regularizer=regularizer)

    def _derived(self, objective: Objective, **declared: Any) -> "ERM":
        problem = copy(self)
        vars(problem).update(declared, objective=objective)
        vars(problem).pop("_region", None)
        return problem


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Result):
    """A certified minimiser.

    >>> import cvx_expconcave as ce
    >>> fit = ce.ERM(ce.Squared(), [[1.0], [1.0]], [2, 4], domain=ce.Box(0, 1)).solve()
    >>> fit.w, fit.binding, fit.error_bound < 1e-9
    (array([1.]), {'Box.upper[0]': 1.5}, True)
    """

    problem: ERM
    solution: Solution = field(repr=False)

    @property
    def point(self) -> Array:
        """A copy of the weights, followed by the intercept if the problem has one."""
        return self.problem.objective.design.centring.declared(self.solution.point.copy())

    @property
    def w(self) -> Array:
        """The weights, read-only."""
        return frozen(self.solution.point[: len(self.problem.columns)])

    @property
    def intercept(self) -> float:
        """The intercept, or 0 if the problem has none."""
        return float(self.point[-1]) if self.problem.intercept else 0.0

    @property
    def objective(self) -> float:
        """(1/n)[Σ sᵢ f(w, zᵢ) + R(w)]."""
        return float(self.solution.value) / self.problem.shape[0]

    @property
    def gap(self) -> float:
        """A bound on how far `objective` is above the minimum."""
        return float(self.solution.gap) / self.problem.shape[0]

    @property
    def error_bound(self) -> float:
        """A bound on the distance of (w, intercept) from the minimiser; infinite if that is not unique."""
        centring, point = self.problem.objective.design.centring, self.solution.point
        return float(centring.error_norm(point).gain * self.solution.error_bound + centring.rounding(point))

    @property
    def engine(self) -> str:
        """The engine that found it: "newton" or "conic"."""
        return "conic" if self.solution.solver else "newton"

    @property
    def method(self) -> str:
        """The method that found it, such as "Newton" or "normal equations"."""
        return self.solution.method

    @property
    def failures(self) -> dict[str, str]:
        """The methods that were tried before that one, in order, each with the reason why it failed."""
        return dict(self.solution.failures)

    @property
    def fallback(self) -> str | None:
        """Why "auto" did not use the Newton engine, if it did not."""
        return self.solution.fallback

    @property
    def solver(self) -> str | None:
        """The solver that the conic engine started from, or None on the Newton engine."""
        return self.solution.solver

    @property
    def polish(self) -> float | None:
        """The distance from that solver's own answer to (w, intercept), or None on the Newton engine."""
        return self.solution.polish

    @property
    def binding(self) -> dict[str, float]:
        """The active constraints by name, each with the fall in `objective` per unit of loosening."""
        return {name: price / self.problem.shape[0] for name, price in self.solution.binding.items()}

    def predict(self, X: Any, offset: Any = None) -> Array:
        """w·x + intercept + offset by row. A classifier favours `problem.classes[1]` where it is positive.

        The offset is that of the new rows, and 0 by default, even if the fit had one.
        """
        columns = self.problem.objective.design.columns
        if is_lazy(X):
            from cvx_expconcave.data.lazy.intake import lazy_predictions

            return lazy_predictions(X, columns, self.w, self.intercept, offset)
        return (
            predict_rows(X, columns, self.w, offset.compute() if is_lazy(offset) else offset) + self.intercept
        )

    def predict_mean(self, X: Any, offset: Any = None) -> Array:
        """The prediction on the target's scale: for `Logistic`, the probability of `problem.classes[1]`.

        The offset is 0 by default, which with a log link gives the rate for one unit of exposure.

        >>> import numpy as np, cvx_expconcave as ce
        >>> fit = ce.ERM(ce.Poisson(), [[0.0]] * 2, [3, 9], offset=np.log([1, 2]), intercept=True).solve()
        >>> fit.predict_mean([[0.0]], offset=np.log(10)).round(6)
        array([40.])
        """
        return self.link.mean(self.predict(X, offset))

    @cached_property
    def link(self) -> Link:
        """How a prediction gives the target's mean. Raises `DataError` if nothing says."""
        objective = self.problem.objective
        return link_of(objective.loss, lambda: objective.rows.reduce(_some_targets, np.append))

    def leave_one_out(self, rows: Any = None) -> LeaveOneOut:
        """The refit without each row, or without each of the given rows (positions, labels or a mask)."""
        problem = self.problem
        require_unchanged(problem.objective, problem.region, self.solution)
        positions = None if rows is None else row_positions(rows, problem.row_labels)
        if positions is None and problem.objective.rows.whole is None:
            from cvx_expconcave.folds.lazy import lazy_leave_one_out

            return lazy_leave_one_out(problem.objective, problem.region, self.solution, problem.row_labels)
        return leave_one_out(problem.objective, problem.region, self.solution, problem.row_labels, positions)

    def to_frame(self) -> "pd.DataFrame":
        """The weights by column name, then the intercept if there is one."""
        import pandas as pd

        names = [*self.problem.columns, *["(intercept)"] * self.problem.intercept]
        return pd.DataFrame({"weight": self.point}, index=names)

    def __repr__(self) -> str:
        certificate, *caveats = certificate_lines(self)
        lines = [
            f"Fit of {self.problem}",
            certificate,
            *[f"{self.solver}'s answer was polished by a move of {self.polish or 0:.1e}"] * bool(self.solver),
            *caveats,
            weight_table(self, "weight", _ROWS_SHOWN),
        ]
        if binding := self.binding.items():
            lines.append(ranking(("binding constraint", "shadow price"), binding, _ROWS_SHOWN // 2))
        return "\n".join(lines)


def _some_targets(block: Block) -> Array:
    return block.y[:: 1 + len(block) // _ROWS_TRIED]


def certificate_lines(fit: Fit) -> list[str]:
    """A line on the bounds and the engine and, if the minimiser is not unique, one on why."""
    bounds = f"objective {fit.objective:.10g}, gap ≤ {fit.gap:.1e}, error ≤ {fit.error_bound:.1e}"
    engine = f"{fit.engine} engine" + (f" ({fit.fallback})" if fit.fallback else "")
    flat = [f"The minimiser is not unique: {witness.reason}."] if (witness := fit.solution.witness) else []
    return [f"{bounds}, {engine}", *flat]


def weight_table(fit: Fit, heading: str, most: int) -> str:
    """The largest weights, in the order of the columns, then the intercept if there is one."""
    rows = [(fit.problem.columns[j], fit.w[j]) for j in largest(fit.w, most)]
    rows += [("(intercept)", fit.intercept)] * fit.problem.intercept
    return table(("column", heading), rows, len(fit.w) - most)
