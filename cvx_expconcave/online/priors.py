"""Finite sets of points that stand for a prior on a domain."""

from typing import Any, NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array, frozen
from cvx_expconcave.data.intake import read_matching
from cvx_expconcave.data.labels import Columns
from cvx_expconcave.domains.faces import contains
from cvx_expconcave.domains.region import Region
from cvx_expconcave.errors import DataError


class Prior(NamedTuple):
    points: Array
    mass: Array
    sampled: bool


def given_prior(points: Any, region: Region, columns: Columns) -> Prior:
    points = np.array(read_matching(points, columns).values, order="C")
    return Prior(frozen(points), np.full(len(points), 1 / len(points)), False)


def uniform_prior(region: Any, samples: int | None, seed: int) -> Prior:
    count = samples or 10_000
    points = np.random.default_rng(seed).dirichlet(np.ones(region.size), count)
    if not (region.cheap and contains(region.geometry, region.start.state, points, 1e-9).all()):
        raise DataError("sampling covers the plain simplex so far; pass points")
    return Prior(points, np.full(count, 1 / count), True)
