"""Which of the library's paths produced a result. A fit names its method; the rest is seen by wrapping."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from cvx_expconcave.folds import stages
from cvx_expconcave.losses.closed_form import ClosedFormLoss
from cvx_expconcave.solvers import newton_cg

METHODS = (
    "normal equations",
    "Newton",
    "Newton, derived",
    "iterative refinement",
    "Newton-CG",
    "Newton-CG, row space",
    "lexicographic, Logistic",
    "lexicographic, Poisson",
    "hard margin",
    "conic fallback",
    "conic engine, smooth",
    "conic engine, no derivatives",
)
REGIONS = ("region, polytope", "region, off centre", "region, elastic net", "region, conic")
STAGES = (
    "folds, closed form",
    "folds, one step",
    "folds, expansion",
    "folds, derived expansion",
    "folds, plain pass",
    "folds, single pass",
    "folds, double pass",
    "folds, row space",
    "folds, refit",
)
PATHS = (*METHODS, *REGIONS, *STAGES)


@contextmanager
def _watching(module, function, note):
    """Tell `note` the result and the arguments of each call that this module makes of the function."""
    original = getattr(module, function)

    def wrapper(*arguments, **options):
        note(result := original(*arguments, **options), *arguments)
        return result

    with patch.object(module, function, wrapper):
        yield


def _method(fit, in_row_space):
    loss = fit.problem.objective.loss
    if fit.engine == "conic":
        if not loss.smooth or fit.method.endswith("without derivatives"):
            return "conic engine, no derivatives"
        return "conic fallback" if fit.fallback else "conic engine, smooth"
    if fit.method.startswith("lexicographic"):
        return f"lexicographic, {type(loss).__name__}"
    if fit.method == "Newton" and not isinstance(loss, ClosedFormLoss):
        return "Newton, derived"
    return fit.method + ", row space" * (in_row_space and fit.method == "Newton-CG")


def _region(region):
    if region.conic or region.polytope:
        return "region, conic" if region.conic else "region, polytope"
    return "region, elastic net" if region.penalised.any() else "region, off centre"


def counted_fit(problem, ran):
    """Solve, and add to the set `ran` the method and the region."""
    spaces = []
    with _watching(newton_cg, "row_space", lambda space, *_: spaces.append(space)):
        fit = problem.solve()
    ran.update([_method(fit, any(spaces)), _region(fit.problem.region)])
    return fit


@contextmanager
def counting_folds(ran):
    """Add each stage that certified some fold inside. A closed form counts when its points are read."""
    names = set()

    def stage_ran(folds, model, stage, *_):
        names.update([f"folds, {stage.name}"] * (len(folds.open) < len(folds.points)))

    with ExitStack() as stack:
        for function, note in {
            "_run_stage": stage_ran,
            "_quadratic_points": lambda *_: names.add("folds, closed form"),
            "_widened": lambda *_: names.add("folds, row space"),
            "solve": lambda *_: names.add("folds, refit"),
        }.items():
            stack.enter_context(_watching(stages, function, note))
        yield
    for outermost in ("folds, row space", "folds, closed form"):  # these run the others on their own behalf
        if outermost in names:
            names = {outermost}
    ran.update(names)
