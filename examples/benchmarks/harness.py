"""What the benchmarks share: timing, test data, and one row of the results."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits


@dataclass(frozen=True)
class Comparison:
    """Errors are relative to a more accurate reference, and None where both sides are exact."""

    work: str
    peer: str
    peer_seconds: float
    our_seconds: float
    target: float | None = None  # the ratio that we aim for
    peer_error: float | None = None
    our_error: float | None = None

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.our_seconds


def best_time(work: Callable[[], Any], budget: float = 1.0, most: int = 15) -> tuple[float, Any]:
    """The least time of a few runs, and the result. A first run that takes the whole budget stands alone."""
    times: list[float] = []
    while len(times) < most and sum(times) < budget:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def our_time(work: Callable[[], Any], budget: float = 1.0) -> tuple[float, Any]:
    """With default settings, after one run that loads the compiled kernels."""
    work()
    return best_time(work, budget)


def peer_time(work: Callable[[], Any], budget: float = 1.0) -> tuple[float, Any]:
    """With whichever of one thread and all threads suits the peer."""
    with threadpool_limits(1):
        single = best_time(work, budget)
    return min(single, best_time(work, budget), key=lambda timed: timed[0])


def relative_error(found: Any, reference: Any) -> float:
    return float(np.abs(np.asarray(found) - reference).max() / np.abs(reference).max())


def design(random: np.random.Generator, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Columns correlated 0.5^|j−k| with scales from 0.1 to 10, and scores of unit variance for a model."""
    lags = np.abs(np.subtract.outer(np.arange(columns), np.arange(columns)))
    standard = random.normal(size=(rows, columns)) @ np.linalg.cholesky(0.5**lags).T
    scores = standard @ random.normal(size=columns)
    return standard * random.permutation(np.logspace(-1, 1, columns)), scores / scores.std()


def labels(random: np.random.Generator, scores: np.ndarray) -> np.ndarray:
    """±1 from a logistic model on twice the scores."""
    return np.where(2 * scores + random.logistic(size=len(scores)) > 0, 1.0, -1.0)
