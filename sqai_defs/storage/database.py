"""What the ledger needs from a database: transactions, and locks that die with their holder."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from sqai_defs.protocol.errors import SqaiError

_T = TypeVar("_T")

STORE_LOCK = "the store"
"""Shared by those who have a file that the ledger doesn't name yet, and taken alone by `gc`."""


class Connection(Protocol):
    """Statements mark parameters with `?`."""

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Iterable[tuple[Any, ...]]: ...

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> object: ...


class LockBusy(SqaiError):
    def __init__(self, name: str) -> None:
        super().__init__("busy", f"Another process holds the lock on {name}. Try again when it has finished.")


def await_lock(name: str, take: Callable[[], _T | None], *, wait: float, poll: float) -> _T:
    """What `take` gives once it has the lock. Raises `LockBusy` after `wait` seconds."""
    deadline = time.monotonic() + wait
    while (held := take()) is None:
        if time.monotonic() >= deadline:
            raise LockBusy(name)
        time.sleep(poll)
    return held


class Database(Protocol):
    """Failures raise `StorageError`, and a commit whose outcome isn't known raises `CommitUnknown`."""

    def transaction(self, writing: str | None) -> AbstractContextManager[Connection]:
        """Writers that name the same thing run one at a time. With None, a consistent read.

        A writer is refused if this process believes that it has the store lock, and doesn't.
        """

    def lock(self, name: str, *, shared: bool = False, wait: float = 0.0) -> AbstractContextManager[None]:
        """Held until released or the process dies. Raises `LockBusy` after `wait` seconds."""

    def is_locked(self, name: str) -> bool: ...

    def has_table(self, connection: Connection, name: str) -> bool: ...

    def close(self) -> None: ...
