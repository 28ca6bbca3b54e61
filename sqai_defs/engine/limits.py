"""The stated limits of a request, past which it is refused."""

import math
import time
from dataclasses import dataclass

from sqai_defs.engine.errors import too_large

REQUEST_BYTES = 8_000_000
REQUEST_VALUES = 500_000
REQUEST_DEPTH = 40
CONDITIONS = 1_000
OPERANDS = 20_000
COLUMNS = 200
BINDINGS = 20
RESULT_ROWS = 100_000
RESULT_BYTES = 200_000_000
BOUND_ROWS = 10_000_000
GROUPS = 10_000
LISTED_GAPS = 100
PAGE_ROWS = 1_000


@dataclass(frozen=True)
class Limits:
    """What one request may spend. The host sets these; no request can."""

    seconds: float = 120
    memory_bytes: int = 2 * 2**30
    """For DuckDB, which spills to the temporary folder where it can, and again for the columns of a binding."""


class Deadline:
    """When the request in hand must end."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.lift()

    def start(self) -> None:
        self._end = time.monotonic() + self._seconds

    def lift(self) -> None:
        self._end = math.inf

    def seconds_left(self) -> float:
        """Raises when there are none."""
        left = self._end - time.monotonic()
        if left <= 0:
            raise too_large(f"The request took more than {self._seconds:g} s. Filter it, or take fewer partitions.")
        return left
