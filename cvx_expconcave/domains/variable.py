"""The cvxpy variable that users' functions receive. Importing this module imports cvxpy."""

from typing import Any

import cvxpy as cp

from cvx_expconcave.data.labels import Columns


class Weights(cp.Variable):
    """A vector variable that a column name, or a list of them, can index."""

    def __init__(self, columns: Columns) -> None:
        super().__init__(len(columns), name="w")
        self.columns = columns

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            key = self.columns.position(key)
        elif not isinstance(key, tuple) and hasattr(key, "__len__") and any(isinstance(k, str) for k in key):
            key = [self.columns.position(name) for name in key]
        return super().__getitem__(key)
