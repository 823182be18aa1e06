"""`audit`, which takes a fit, a fitted estimator or an online run."""

from typing import Any

from cvx_expconcave.auditor.fits.argument import audit_fit, chosen
from cvx_expconcave.auditor.report import Report
from cvx_expconcave.data.arguments import positive
from cvx_expconcave.data.labels import unknown_name
from cvx_expconcave.erm import Fit
from cvx_expconcave.errors import DataError
from cvx_expconcave.folds import LeaveOneOut

_CONSTANTS = "auto", "domain", "observed"
_FORMS = "corrected", "printed"


def audit(
    fit: Any,
    constants: str = "auto",
    form: str = "corrected",
    *,
    checks: Any = None,
    folds: LeaveOneOut | None = None,
    sigma: float | None = None,
    distribution: Any = None,
    confidence: float = 0.95,
) -> Report:
    """Measure a fit's stability, bound it, and check each step of Koren and Levy's argument on every fold.

    Args:
        fit: A `Fit`, a fitted estimator, or a `Pipeline` that ends in one. An `online.Run` gets the checks
            of its own learner.
        constants: Take α, β, C and σ over the "domain", or over the "observed" folds. "auto" takes the
            domain where they are finite there, and the folds for the leverage bound.
        form: "corrected", or "printed" for the statements as published, some of which are false.
        checks: Run only these. Each is the name of a built-in check, or an `Inequality`.
        folds: The result of `fit.leave_one_out()`, if it is at hand. Its points and error bounds are read,
            and three more checks test that they are minimisers.
        sigma: A σ to use in place of the derived one. One that is too large is reported as a violation.
        distribution: For a run, the `studies.Distribution` of its rows, which the statements about risk need.
        confidence: For a run, the probability with which its probabilistic statements are to hold.

    >>> import cvx_expconcave as ce
    >>> fit = ce.ERM(ce.Squared(), [[10.0]] * 3, [-1] * 3, domain=ce.Box(0, 0.01)).solve()
    >>> ce.audit(fit).ok, ce.audit(fit, form="printed")["lemma8_count"]
    (True, lemma8_count: violated, 3 against 2)
    """
    if constants not in _CONSTANTS:
        raise unknown_name("choice of constants", constants, _CONSTANTS)
    if form not in _FORMS:
        raise unknown_name("form", form, _FORMS)
    model = fit[-1] if hasattr(fit, "named_steps") else fit
    subject = getattr(model, "fit_", model)
    if isinstance(subject, Fit):
        if distribution is not None:
            raise DataError("a distribution is for online runs; the audit of a fit concerns its sample alone")
        printed, sigma = form == "printed", None if sigma is None else positive(sigma, "sigma")
        return audit_fit(
            subject, chosen(checks, printed, folds is not None), constants, printed, folds, sigma
        )

    from cvx_expconcave.online import Run

    if not isinstance(subject, Run):
        raise DataError(
            f"expected a Fit, a fitted estimator or an online Run, not {type(model).__name__}; "
            "solve or fit it first, and of a parameter search pass best_estimator_"
        )
    if checks is not None or folds is not None or sigma is not None or constants == "observed":
        raise DataError('checks, folds, sigma and constants="observed" are for fits, not for online runs')
    from cvx_expconcave.auditor.online import audit_run

    return audit_run(subject, form=form, distribution=distribution, confidence=confidence)
