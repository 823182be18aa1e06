"""How far to go towards the model's minimiser, by Wolfe's conditions (Nocedal and Wright, 2006, section 3.1).

With slope = g·u + the change of the region's penalty, a length t must lower the value by at least
`_SUFFICIENT`·t·|slope|, and unless it is 1 must leave at most `_CURVATURE` of that slope. The penalty is
convex, so between the ends it is counted at its chord. Differences within rounding count as descent, so the
last steps, which no value can judge, are taken.

Across a narrow peak of φ″ the slope all but jumps, and such steps would zigzag. So with kinks the slope may
not rise above `_CURVATURE`·|slope| either, which is the strong form of the second condition.
"""

from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array
from cvx_expconcave.errors import ConvergenceError
from cvx_expconcave.problem.objective import Objective
from cvx_expconcave.qp.region import QpSolution
from cvx_expconcave.qp.subproblem import Iterate

# Tuned.
_SUFFICIENT = 1e-4  # the textbook's value
_CURVATURE = 0.5  # stricter than its 0.9, so that a step reaches the kink that cut it short
_TRIALS = 80  # they can shorten a step by 48 digits, as a loss that overflows may need


def line_search(
    objective: Objective, here: Iterate, target: QpSolution, anchor: Array | None = None
) -> Iterate:
    """The target if it is low enough, else a point before it. `anchor` is that of `Objective.evaluate`."""
    step, extra = target.point - here.point, target.penalty - here.penalty
    slope = min(float(here.evaluation.gradient @ step) + extra, 0.0)
    rounding = 2 * here.evaluation.value_rounding + here.penalty_rounding
    steep = np.inf
    if objective.loss.kinked:
        steep = 4 * float(here.evaluation.gradient_rounding @ np.abs(step)) + rounding - _CURVATURE * slope
    low, high, length, best = _Probe(0.0, here.value, slope), _Probe(1.0, np.inf, np.nan), 1.0, None
    trial = Iterate.at(objective, target, anchor)
    for _ in range(_TRIALS):
        probe = _Probe(length, trial.value, float(trial.evaluation.gradient @ step) + extra)
        if not (trial.finite and trial.value <= here.value + _SUFFICIENT * length * slope + rounding):
            high = probe
        elif high.length - low.length < 1e-12 * high.length:
            return trial
        elif probe.slope > steep:
            high, best = probe, trial
        elif length == 1 or probe.slope >= _CURVATURE * slope:
            return trial
        else:
            low, best = probe, trial
        length = _between(low, high, objective.loss.kinked)
        point = here.point + length * step
        trial = Iterate(point, objective.evaluate(point, anchor), here.penalty + length * extra, None)
    if best is None:
        raise ConvergenceError("no step along the Newton direction lowers the objective")
    return best


class _Probe(NamedTuple):
    length: float
    value: float
    slope: float


def _between(low: _Probe, high: _Probe, kinked: bool) -> float:
    """The next length to try, within safe limits."""
    width = high.length - low.length
    rise = high.value - low.value - width * low.slope
    if not 0 < rise < np.inf:
        return low.length + width * (0.5 if low.length else 0.25)
    if kinked and high.slope > low.slope:  # where the tangents meet, which is at the kink if there is one
        return low.length + width * min(max(1 - rise / (width * (high.slope - low.slope)), 1e-3), 0.99)
    return low.length + width * (0.5 if low.length else min(max(-low.slope * width / (2 * rise), 0.02), 0.5))
