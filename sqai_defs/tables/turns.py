"""Threads take turns at small batches, and work on large ones side by side.

Every Arrow or NumPy call lets go of the GIL. On a small batch, passing it to another thread and getting it back takes
several times as long as the call, so threads that queue here finish sooner than threads that interleave.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

SMALL_ROWS = 5_000
SMALL_BYTES = 500_000

_LONGEST_SECONDS = 0.05

_turn = threading.Lock()
_taken_at = 0.0


@contextmanager
def turn(*, rows: int = 0, size: int = 0) -> Iterator[None]:
    """It guards nothing, so nobody waits for a turn that has run long: each slot has a deadline of its own."""
    is_held = rows < SMALL_ROWS and size < SMALL_BYTES and _take()
    try:
        yield
    finally:
        if is_held:
            _turn.release()


def _take() -> bool:
    global _taken_at
    patience = 0.0
    while not _turn.acquire(timeout=patience):
        if (patience := _taken_at + _LONGEST_SECONDS - time.monotonic()) <= 0:
            return False
    _taken_at = time.monotonic()
    return True
