"""Compiled kernels. Starting numba takes longer than a small fit, so it waits until it is needed."""

import itertools
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cached_property, update_wrapper
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])
Outcome = TypeVar("Outcome")

_PATIENCE = 0.2  # seconds, about half of what numba takes to start
_deadline = ContextVar("deadline", default=0.0)  # set while portable kernels run as plain Python
_jobs = itertools.count()


class _TooSlow(Exception):
    """Plain Python has had its chance."""


def _modified(function: Callable[..., Any]) -> float | None:
    source = function.__code__.co_filename
    return os.path.getmtime(source) if os.path.exists(source) else None


class Kernel:
    """A function that numba compiles on first use, and caches on disk where a folder is writable."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], portable: bool) -> None:
        update_wrapper(self, function)
        self._function, self._portable = function, portable
        self._imported = _modified(function)
        self._options = {"nogil": True, "error_model": "numpy", **options}

    @cached_property
    def _native(self) -> Any:
        import numba

        # After an upgrade, a running process would store its old code under the new file's date.
        current = _modified(self._function) == self._imported
        try:
            return numba.njit(cache=current, **self._options)(self._function)
        except RuntimeError:  # neither the install folder nor the user's cache is writable
            return numba.njit(**self._options)(self._function)

    def __getattr__(self, name: str) -> Any:
        """What numba looks up when it finds this kernel in another."""
        if name in ("_numba_type_", "py_func", "targetoptions"):
            return getattr(self._native, name)
        raise AttributeError(name)

    def __call__(self, *arguments: Any) -> Any:
        if not (self._portable and _deadline.get()):
            return self._native(*arguments)
        if time.monotonic() > _deadline.get():
            raise _TooSlow
        return self._function(*arguments)


def compiled(reorder_sums: bool = True, **options: Any) -> Callable[[Function], Function]:
    """Make a kernel. Reordering lets sums vectorise; infinities and NaN keep their meaning either way."""
    options["fastmath"] = reorder_sums and {"reassoc", "contract"}
    return lambda function: cast(Any, Kernel(function, options, portable=False))


def portable(**options: Any) -> Callable[[Function], Function]:
    """Make a kernel that uses only + − × ÷ √, in a fixed order, so that Python gets the same bits from it."""
    return lambda function: cast(Any, Kernel(function, {**options, "fastmath": False}, portable=True))


def without_numba_at_first(job: Callable[[], Outcome]) -> Outcome:
    """Run a small job that is safe to repeat. A process's first one tries its portable kernels as Python."""

    def interpreted() -> Outcome:
        _deadline.set(time.monotonic() + _PATIENCE)
        with np.errstate(all="ignore"):
            return job()

    if "numba" not in sys.modules and next(_jobs) == 0:
        with suppress(_TooSlow):
            return copy_context().run(interpreted)
    return job()
