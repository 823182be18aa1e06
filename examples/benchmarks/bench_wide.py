"""Wide problems against scikit-learn: sparse text-like data, and dense data with few rows."""

import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from harness import Comparison, labels, our_time, peer_time, relative_error
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.svm import LinearSVC

import cvx_expconcave as ce

ERROR = 1e-6
HOPELESS = 1.5  # a solver this many times slower than the best so far, and still too rough, cannot win
EPOCHS = 300  # these take longer than the best solver does, and stop a single run from lasting minutes

LOGISTIC = {
    "newton-cg": {"solver": "newton-cg"},
    "liblinear": {"solver": "liblinear"},
    "liblinear, dual": {"solver": "liblinear", "dual": True},
    "lbfgs": {"solver": "lbfgs"},
    "sag": {"solver": "sag"},
    "saga": {"solver": "saga"},
}  # newton-cholesky would need 3.2 GB for each Hessian


def word_counts(random: np.random.Generator, rows: int, columns: int) -> sparse.csr_array:
    """Documents of about 90 words, whose frequencies follow Zipf's law within each of 20 topics."""
    lengths = 1 + random.lognormal(np.log(80), 0.5, rows).astype(int)
    documents = np.repeat(np.arange(rows), lengths)
    frequencies = 1 / (np.arange(columns) + 5)
    ranks = random.choice(columns, len(documents), p=frequencies / frequencies.sum())
    vocabularies = np.array([random.permutation(columns) for _ in range(21)])  # the first is common to all
    topics = random.integers(1, 21, rows)[documents] * (random.random(len(documents)) < 0.3)
    places = documents.astype(np.int32), vocabularies[topics, ranks].astype(np.int32)
    return sparse.csr_array((np.ones(len(documents)), places), shape=(rows, columns))


def scores(random: np.random.Generator, X: Any) -> np.ndarray:
    values = X @ random.normal(size=X.shape[1])
    return (values - values.mean()) / values.std()


def loosest(fit: Callable[[float], Any], reference: np.ndarray, best: float) -> float | None:
    """The loosest tolerance, to half a digit, that reaches the error; None if the solver cannot win."""

    def reaches(digits: float) -> bool:
        return relative_error(fit(10.0**-digits), reference) <= ERROR

    for digits in (1.0, 3.0, 5.0, 7.0, 9.0, 11.0, 13.0):
        start = time.perf_counter()
        if reaches(digits):
            for fewer in (1, 0.5):
                digits -= fewer * reaches(digits - fewer)
            return 10.0**-digits
        if time.perf_counter() - start > HOPELESS * best:
            break
    return None


def race(work: str, loss: Any, X: Any, y: np.ndarray, model: Any, solvers: dict[str, dict]) -> Comparison:
    """The first solver, at a tolerance of 1e-11, is the reference."""

    def fitter(settings: dict) -> Callable[[float], np.ndarray]:
        by_epochs = settings.get("dual") or settings.get("solver") in ("sag", "saga")
        options = {
            "fit_intercept": False,
            "max_iter": EPOCHS if by_epochs else 2_000,
            "random_state": 0,
            **settings,
        }
        return lambda tolerance: model(tol=tolerance, **options).fit(X, y).coef_.ravel()

    best = (np.inf, "", np.nan)
    with warnings.catch_warnings(action="ignore"):
        reference = fitter(next(iter(solvers.values())))(1e-11)
        for name, settings in solvers.items():
            fit = fitter(settings)
            if tolerance := loosest(fit, reference, best[0]):
                seconds, found = peer_time(lambda fit=fit, tolerance=tolerance: fit(tolerance))
                best = min(best, (seconds, name, relative_error(found, reference)))
    ours, w = our_time(lambda: ce.ERM(loss, X, y).solve().w)
    return Comparison(
        work, f"scikit-learn, {best[1]}", best[0], ours, 2, best[2], relative_error(w, reference)
    )


def comparisons(random: np.random.Generator) -> Iterator[Comparison]:
    counts = word_counts(random, 50_000, 20_000)
    text = sparse.csr_array(TfidfTransformer().fit_transform(counts))
    y = labels(random, scores(random, text))
    size = "50,000 × 20,000"
    yield race(f"Sparse logistic, {size}, tf–idf", ce.Logistic(), text, y, LogisticRegression, LOGISTIC)
    yield race(f"Sparse logistic, {size}, counts", ce.Logistic(), counts, y, LogisticRegression, LOGISTIC)
    solvers = {"liblinear, dual": {"dual": True, "max_iter": 2_000}, "liblinear": {"dual": False}}
    yield race(f"Sparse squared hinge, {size}, tf–idf", ce.SquaredHinge(), text, y, LinearSVC, solvers)
    solvers = {name: {"solver": name} for name in ("sparse_cg", "lsqr", "sag")}
    yield race(f"Sparse squared, {size}, tf–idf", ce.Squared(), text, y, Ridge, solvers)

    X = random.normal(size=(200, 20_000)) + random.normal(size=(200, 10)) @ random.normal(size=(10, 20_000))
    X *= random.permutation(np.logspace(-2, 0, 20_000))
    y = labels(random, scores(random, X))
    solvers = {name: LOGISTIC[name] for name in ("newton-cg", "liblinear, dual", "liblinear", "lbfgs")}
    yield race("Dense logistic, 200 × 20,000", ce.Logistic(), X, y, LogisticRegression, solvers)
    solvers = {name: {"solver": name} for name in ("cholesky", "sparse_cg", "lsqr")}
    yield race("Dense squared, 200 × 20,000", ce.Squared(), X, y, Ridge, solvers)

    peer = RidgeCV([1.0], fit_intercept=False, store_cv_results=True)
    theirs, reference = peer_time(lambda: peer.fit(X, y).cv_results_.ravel() / 2)
    ours, losses = our_time(lambda: ce.ERM(ce.Squared(), X, y).solve().leave_one_out().losses)
    work = "All held-out losses, ridge, 200 × 20,000"
    yield Comparison(work, "RidgeCV", theirs, ours, 2, None, relative_error(losses, reference))
