"""The few rows of highest key, as a summary whose size does not grow with the data."""

from typing import NamedTuple

import numpy as np

from cvx_expconcave.arrays import Array


class Leaders(NamedTuple):
    """At most `most` rows, best first. `rest` is the highest key among those that were dropped."""

    most: int
    keys: Array
    columns: tuple[Array, ...]
    rest: float

    @classmethod
    def of(cls, most: int, keys: Array, *columns: Array, rest: float = -np.inf) -> "Leaders":
        order = np.argpartition(-keys, most)[: most + 1] if len(keys) > most else np.arange(len(keys))
        order = order[np.argsort(-keys[order], kind="stable")]
        kept, rest = order[:most], keys[order[most:]].max(initial=rest)
        return cls(most, keys[kept], tuple(column[kept] for column in columns), float(rest))

    def merge(self, other: "Leaders") -> "Leaders":
        both = map(np.concatenate, zip((self.keys, *self.columns), (other.keys, *other.columns)))
        return Leaders.of(self.most, *both, rest=max(self.rest, other.rest))
