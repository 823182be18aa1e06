"""A polytope cut by norm balls, and a face of it, as plain arrays that kernels can take."""

from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array


class Geometry(NamedTuple):
    """lower ≤ x ≤ upper, Ax ≤ b with the first rows as equalities, and balls on the first `width` entries."""

    lower: Array
    upper: Array
    A: Array
    b: Array
    equalities: int
    l1_radius: float
    l2_radius: float
    width: int
    origin: Array = np.zeros(0)  # if given, the centre of the L1 ball and the place of the kinks
    kinks: Array = np.zeros(0)  # if given, the objective also has Σ kinksⱼ|xⱼ − originⱼ|

    @property
    def charges(self) -> Array:
        """`kinks`, with zeros if there are none."""
        return self.kinks if len(self.kinks) else np.zeros(len(self.lower))

    def offsets(self, points: Array) -> Array:
        return points - self.origin if len(self.origin) else points


class Face(NamedTuple):
    """A feasible point and its working set. The kernels update it in place."""

    point: Array
    fixed: Array  # entries held at a bound, or at the origin by the L1 ball or a kink
    sign: Array  # the orthant, for those
    active: Array  # for each row, then the L1 ball
    multipliers: Array  # for each row, the L1 ball, then the L2 ball as ½‖x‖²
