"""What all results share."""

from typing import Any

import numpy as np

from cvx_expconcave.arrays import frozen


class Result:
    """The base of frozen dataclasses whose arrays are read-only, also after unpickling."""

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                frozen(value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Result.__post_init__(self)
