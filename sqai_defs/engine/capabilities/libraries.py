"""Heavy libraries, imported on first use, and the single thread that their linear algebra runs on."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from typing import Any

# Thread counts and warning filters belong to the whole process, so pinned computations take turns.
_turn = threading.Lock()
_limits = ExitStack()


@cache
def _thread_pools() -> Any:
    return import_module("threadpoolctl").ThreadpoolController()


@contextmanager
def one_quiet_thread() -> Iterator[None]:
    with _turn, _limits, warnings.catch_warnings(action="ignore"):
        _limits.enter_context(_thread_pools().limit(limits=1))
        yield


class _Lazy:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


class _LazyScipy(_Lazy):
    """Only for pinned capabilities. scipy brings a BLAS of its own, which may arrive in the middle of one."""

    def __getattr__(self, attribute: str) -> Any:
        import_module("scipy.linalg")
        _thread_pools.cache_clear()
        _limits.enter_context(_thread_pools().limit(limits=1))
        return super().__getattr__(attribute)


arrow = _Lazy("pyarrow")
compute = _Lazy("pyarrow.compute")
rapidfuzz = _Lazy("rapidfuzz")
scipy = _LazyScipy("scipy")
