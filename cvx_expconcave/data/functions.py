"""Users' functions, which must survive pickling even when they are lambdas."""

from collections.abc import Callable
from typing import Any

from cvx_expconcave.errors import DataError, ExpConcaveError


class UserFunction:
    """A callable that pickles by value, and whose failures say where it came from."""

    def __init__(self, function: Callable[..., Any], role: str) -> None:
        if not callable(function):
            raise DataError(f"{role} must be a function, not {type(function).__name__}")
        self.function, self.role = function, role

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self.function(*arguments)
        except ExpConcaveError:
            raise
        except Exception as error:
            raise DataError(f"{self.role} raised {type(error).__name__}: {error}") from error

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", "function")

    def __deepcopy__(self, memo: object) -> "UserFunction":
        return self

    def __getstate__(self) -> tuple[bytes, str]:
        import cloudpickle

        return cloudpickle.dumps(self.function), self.role

    def __setstate__(self, state: tuple[bytes, str]) -> None:
        import cloudpickle

        self.function, self.role = cloudpickle.loads(state[0]), state[1]
