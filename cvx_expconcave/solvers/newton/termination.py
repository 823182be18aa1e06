"""When Newton's method ends: with a certificate, or stalled by rounding, for another method to take over.

It has stalled when the decrease that the model promises, half the decrement squared, is below the rounding in
the value, and the decrement has stopped halving. Cheap Hessians may be the cause, so they are given up first.
Nothing here bears on whether a bound is true.
"""

import numpy as np

from cvx_expconcave.arrays import Array, norm
from cvx_expconcave.certify.dense import certified, certify
from cvx_expconcave.certify.solution import Solution
from cvx_expconcave.certify.tolerances import TARGET
from cvx_expconcave.problem.objective import Objective
from cvx_expconcave.qp.region import QpSolution, Region
from cvx_expconcave.qp.subproblem import Iterate
from cvx_expconcave.solvers.existence import require_minimizer
from cvx_expconcave.solvers.newton.hessians import HessianPolicy, resolved
from cvx_expconcave.solvers.newton.step import SMALL_STEP, Step

# Tuned.
_NEARLY_DONE = 5e-6  # after a longer step a certificate is unlikely, so the stability radius is not measured
_NEARLY_DONE_WITH_KINKS = 1e-3  # a piecewise quadratic ends abruptly
_SUSPECT_ITERATION = 25  # by now a slow descent may be an endless one
_LEAST_PIVOT = 1e-11  # of the diagonal; along a direction with less, steps crawl without ever stalling


class Stalled(Exception):
    def __init__(self, at: QpSolution) -> None:
        self.at = at


class Termination:
    def __init__(self, objective: Objective, region: Region, hessians: HessianPolicy) -> None:
        self.objective, self.region, self.hessians, self.iteration = objective, region, hessians, 0

    def test(self, here: Iterate, step: Step, last: Step) -> Solution | None:
        """The solution, or None to go on. Raises `Stalled`, or `NoMinimizerError`."""
        suspect = self.iteration >= _SUSPECT_ITERATION
        if self.iteration == _SUSPECT_ITERATION:
            require_minimizer(self.objective, self.region)
        self.iteration += 1
        if here.qp is None:  # the line search cut the last step short, so the point has no face
            return None

        at, stalled = here.evaluation, _has_stalled(here, step, last)
        if (stalled or step.size <= SMALL_STEP) and not np.isnan(at.stability_radius):
            hessian = self.hessians.anchored
            found = certify(self.objective, self.region, here.qp, at, hessian)
            if found and found.feasible and found.error_bound <= TARGET * norm(here.point):
                return certified(self.region, here, step.target, hessian, found)
            if found is None or stalled or step.size <= 1e-3 * SMALL_STEP:  # else one more step will do
                # An abrupt end, as at a vertex, leaves the Hessian's anchor far behind: measure once more.
                abrupt = at.stability_radius <= 0 and last.decrement > 2 * step.decrement
                stalled &= not self.hessians.insist() and not abrupt
        crawling = suspect and self.hessians.smoothed is None
        if stalled or (crawling and not resolved(self.hessians.latest.matrix, _LEAST_PIVOT)):
            raise Stalled(here.qp)
        return None

    def anchor(self, step: Step) -> Array | None:
        """Where the stability radius at the step's end is to be measured from, if it may be needed."""
        nearly_done = _NEARLY_DONE_WITH_KINKS if self.objective.loss.kinked else _NEARLY_DONE
        return None if self.hessians.reuse and step.size > nearly_done else self.hessians.latest.anchor


def _has_stalled(here: Iterate, step: Step, last: Step) -> bool:
    unmeasurable = step.decrement**2 <= here.evaluation.value_rounding + here.penalty_rounding
    stuck = step.decrement >= last.decrement / 2 or step.size <= 1e-14 or not step.decrement
    return step.fresh and unmeasurable and stuck
