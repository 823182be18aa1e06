"""The families of problems, and which of them a seed falls to in a mixed run."""

import zlib

import numpy as np

from . import derived, grammar, shapes, small

# By name: how it is drawn, and its share of a hundred problems. The costly ones are rare.
_GENERATED = {
    "tall": (shapes.tall, 6),
    "columns": (shapes.many_columns, 2),
    "sparse": (shapes.sparse, 2),
    "wide": (shapes.wide, 4),
    "uncentred": (shapes.uncentred, 6),
    "rare": (shapes.rare_levels, 6),
    "margins": (shapes.hard_margins, 3),
    "engines": (shapes.engines, 4),
    "grammar": (grammar.draw, 12),
    "derived": (derived.derived, 14),
    "offsets": (derived.offsets, 5),
}
FAMILIES = ("small", *_GENERATED)
_SCHEDULE = [name for name, (_, share) in _GENERATED.items() for _ in range(share)]
_SCHEDULE += ["small"] * (100 - len(_SCHEDULE))


def family_of(seed):
    """By a hash, since the small family reads the seed's last digit."""
    return _SCHEDULE[zlib.crc32(str(seed).encode()) % len(_SCHEDULE)]


def draw(family, seed):
    if family == "small":
        return small.draw(seed)
    return _GENERATED[family][0](np.random.default_rng([seed, *family.encode()]))
