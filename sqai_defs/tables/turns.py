"""Threads take turns at small batches, and work on large ones side by side.

Every Arrow or NumPy call lets go of the GIL. On a small batch, passing it to another thread and getting it back takes
several times as long as the call, so threads that queue here finish sooner than threads that interleave.
"""

import threading
from contextlib import AbstractContextManager, nullcontext

SMALL_ROWS = 5_000
SMALL_BYTES = 500_000

_TURN = threading.RLock()


def turn(*, rows: int = 0, size: int = 0) -> AbstractContextManager[object]:
    """For work that only computes. Whatever waits for a provider inside it would hold up every other slot."""
    return _TURN if rows < SMALL_ROWS and size < SMALL_BYTES else nullcontext()
