"""The peers, each at its best: hand-written cvxpy, scikit-learn and glum."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from harness import best_time, peer_time, relative_error

ACCURACY = 1e-6
LONG_RUN = 20  # seconds; only single-threaded solvers take so long, and one timing of them is enough
TOLERANCES = (1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-12)
SOLVER_SETTINGS = {
    "CLARABEL": [{}, *({"tol_gap_abs": t, "tol_gap_rel": t, "tol_feas": t} for t in (1e-10, 1e-12))],
    "ECOS": [{}, *({"abstol": t, "reltol": t, "feastol": t} for t in (1e-10, 1e-12))],
    "SCS": [{"eps": t} for t in (1e-5, 1e-7, 1e-9)],
}
EXPRESSIONS = {
    "Logistic": lambda z, y: cp.sum(cp.logistic(-cp.multiply(y, z))),
    "Squared": lambda z, y: cp.sum_squares(z - y) / 2,
    "SquaredHinge": lambda z, y: cp.sum_squares(cp.pos(1 - cp.multiply(y, z))),
    "PortfolioLog": lambda z, y: -cp.sum(cp.log(z)),
}


class Timed(NamedTuple):
    name: str
    seconds: float
    error: float
    run: Callable[..., Any]


def fastest(candidates: dict[str, Iterable[Callable[..., Any]]], reference: Any) -> Timed:
    """Each candidate lists its settings from loose to tight, and runs at the first that is accurate enough.

    If none of them is, the fastest run stands in, which flatters the peer; its error shows that.
    """
    tried: list[Timed] = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, settings in candidates.items():
            for run in settings:
                try:
                    seconds, found = best_time(run, most=1)
                except cp.SolverError:
                    continue
                tried.append(Timed(name, seconds, relative_error(found, reference), run))
                lead = min((t.seconds for t in tried if t.error <= ACCURACY), default=np.inf)
                if tried[-1].error <= ACCURACY or seconds > 2 * lead:
                    break
        eligible = [t for t in tried if t.error <= ACCURACY] or [t for t in tried if t.error < np.inf]
        lead = min(t.seconds for t in eligible)
        finalists = [
            t if t.seconds > LONG_RUN else t._replace(seconds=peer_time(t.run)[0])
            for t in eligible
            if t.seconds < 2 * lead
        ]
    return min(finalists, key=lambda t: t.seconds)


def cvxpy_fit(
    loss: str, X: Any, y: Any, constraints: Callable, ridge: float, reference: Any, rows: Sequence = (None,)
) -> Timed:
    """The fastest solver on the model as a user would write it, without each of these rows in turn."""

    def model(row: int | None) -> tuple[Any, Any]:
        keep = np.arange(len(X)) != row
        w = cp.Variable(X.shape[1])
        total = EXPRESSIONS[loss](X[keep] @ w, None if y is None else y[keep])
        total = total + ridge / 2 * cp.sum_squares(w) if ridge else total
        return cp.Problem(cp.Minimize(total), constraints(w)), w

    return _fastest_solver(model, reference, rows)


def exported_fit(problem: Any, reference: Any) -> Timed:
    """The fastest solver on the problem's own cvxpy model."""
    return _fastest_solver(lambda row: (model := problem.to_cvxpy(), model.var_dict["w"]), reference, (None,))


def _fastest_solver(model: Callable[[int | None], tuple[Any, Any]], reference: Any, rows: Sequence) -> Timed:
    def runner(solver: str, settings: dict[str, float]) -> Callable[..., Any]:
        def solve(row: int | None) -> Any:
            problem, w = model(row)
            limit = {"time_limit_secs": 5} if solver == "SCS" else {}
            problem.solve(solver=solver, **settings, **limit)
            return np.full(w.size, np.inf) if w.value is None else w.value

        return lambda chosen=rows: [solve(row) for row in chosen]

    installed = [solver for solver in SOLVER_SETTINGS if solver in cp.installed_solvers()]
    runs = {f"cvxpy, {s}": [runner(s, settings) for settings in SOLVER_SETTINGS[s]] for s in installed}
    return fastest(runs, reference)


def estimator_fit(makers: dict[str, Callable[[float], Any]], X: Any, y: Any, reference: Any) -> Timed:
    """The fastest of some estimators, each made from a tolerance."""

    def runner(make: Callable[[float], Any], tolerance: float) -> Callable[[], Any]:
        return lambda: make(tolerance).fit(X, y).coef_.ravel()

    return fastest({name: [runner(make, t) for t in TOLERANCES] for name, make in makers.items()}, reference)
