"""One attempt's meter: it lets the reader spend only what the ledger has granted, and ends it at its deadline."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from sqai_defs.host.clock import Clock
from sqai_defs.host.evidence.stored import COLLECTION_BUDGET
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.failures import FailureClass, SlotFailure
from sqai_defs.protocol.grants import Offer, Verdict
from sqai_defs.protocol.usage import Usage
from sqai_defs.tables.turns import SMALL_BYTES

_FIRST_POLL_SECONDS = 0.01
_LAST_POLL_SECONDS = 0.25
# A large local file waits for nothing but a core, so reading more of them at once would only take more memory.
_CORES = threading.Semaphore(os.cpu_count() or 1)


def polls() -> Iterator[float]:
    """Pauses between looks at a ledger that another process may change."""
    pause = _FIRST_POLL_SECONDS
    while True:
        yield pause
        pause = min(2 * pause, _LAST_POLL_SECONDS)


def cancellation() -> SlotFailure:
    return SlotFailure(FailureClass.CANCELLED, "The launch was cancelled.", rule="host.cancelled")


class AttemptMeter:
    """Time spent waiting for the ledger or a core is not the attempt's, since the reader stands still meanwhile."""

    def __init__(
        self,
        *,
        held: Usage,
        extend: Callable[[Usage, Usage], Offer],
        cap: Usage,
        timeout_ms: int,
        clock: Clock,
        cancelled: threading.Event,
        is_local: bool = False,
    ) -> None:
        """`extend(need, spent)` asks the ledger for more. `cap` is what is left of the slot's own budget."""
        self._held = held
        self._extend = extend
        self._cap = cap
        self._timeout_ms = timeout_ms
        self._clock = clock
        self._cancelled = cancelled
        self._is_local = is_local
        self._has_core = False
        self._began = clock.monotonic()
        self._spent = Usage()
        self._mutex = threading.Lock()
        self._over = threading.Event()
        self._interrupters: list[Callable[[], object]] = []
        self.failure: SlotFailure | None = None
        """Why the meter ended the attempt, if it did."""

    def spend(self, *, requests: int = 0, bytes: int = 0, tokens: int = 0, cost_units: int = 0) -> None:
        with self._mutex:
            if self._over.is_set():
                raise self.failure or cancellation()
            elapsed = self._elapsed_ms()
            self._spent = self._spent._replace(duration_ms=min(elapsed, self._held.duration_ms, self._cap.duration_ms))
            if self._cancelled.is_set():
                self._end(cancellation())
            need = self._spent.plus(Usage(requests, bytes, tokens, cost_units))
            need = need._replace(duration_ms=min(elapsed, self._timeout_ms))
            if not need.within(self._cap):
                self._exhaust(need, self._cap, "The slot's own budget", "host.slot_budget")
            if not need.within(self._held):
                self._cover(need)
            if elapsed > self._timeout_ms:
                self._spent = self._spent._replace(duration_ms=need.duration_ms)
                message = f"The read didn't finish within its `timeout` of {self._timeout_ms / 1000:g}s."
                self._end(SlotFailure(FailureClass.TRANSPORT_TIMEOUT, message, rule="host.timeout"))
            self._spent = need
            if self._is_local and bytes and need.bytes > SMALL_BYTES and not self._has_core:
                self._take_core()

    def refund(self, *, tokens: int = 0, cost_units: int = 0) -> None:
        with self._mutex:
            if not self._over.is_set():
                self._spent = self._spent.minus(Usage(tokens=tokens, cost_units=cost_units).capped(self._spent))

    def sleep(self, seconds: float) -> None:
        self._clock.sleep(min(seconds, self.seconds_left() + 0.001), self._over)
        self.spend()

    def seconds_left(self) -> float:
        return max(0, self._timeout_ms - self._elapsed_ms()) / 1000

    def seconds_covered(self) -> float:
        """Until the grant must grow, or the attempt end."""
        limit = min(self._held.duration_ms, self._cap.duration_ms, self._timeout_ms)
        return max(1, limit - self._elapsed_ms()) / 1000

    @contextmanager
    def interrupting(self, stop: Callable[[], object]) -> Iterator[None]:
        self._interrupters.append(stop)
        try:
            self.spend()
            yield
        finally:
            self._interrupters.remove(stop)

    def interrupt(self) -> None:
        """Break whatever call the reader is blocked in."""
        for stop in self._interrupters[:]:
            # The attempt has already failed, for a reason that says more than this one would.
            with suppress(Exception):
                stop()

    def close(self) -> Usage:
        """What the attempt consumed. Nothing can be spent afterwards."""
        with self._mutex:
            self._over.set()
            self._leave_core()
            return self._spent

    def _take_core(self) -> None:
        paused_at = self._clock.monotonic()
        while not _CORES.acquire(timeout=_LAST_POLL_SECONDS):
            if self._cancelled.is_set():
                self._end(cancellation())
        self._has_core = True
        self._began += self._clock.monotonic() - paused_at

    def _leave_core(self) -> None:
        if self._has_core:
            self._has_core = False
            _CORES.release()

    def _elapsed_ms(self) -> int:
        return math.ceil((self._clock.monotonic() - self._began) * 1000)

    def _cover(self, need: Usage) -> None:
        paused_at = self._clock.monotonic()
        for pause in polls():
            try:
                verdict, self._held = self._extend(need, self._spent)
            except SqaiError as error:
                ours = error.code if error.code in list(FailureClass) else FailureClass.STORAGE_FAILURE
                self._end(SlotFailure(FailureClass(ours), error.message, rule="host.ledger"))
            if verdict is not Verdict.WAIT:
                break
            self._leave_core()  # the budget may be held by an attempt that is waiting for it
            self._clock.sleep(pause, self._cancelled)
            if self._cancelled.is_set():
                self._end(cancellation())
        self._began += self._clock.monotonic() - paused_at
        if verdict is Verdict.SPENT:
            self._exhaust(need, self._held, "The collection's budget", COLLECTION_BUDGET)

    def _exhaust(self, need: Usage, limit: Usage, whose: str, rule: str) -> NoReturn:
        # The bytes have arrived and the time has passed, so they are charged as far as there is budget. The rest
        # was asked for in advance, and won't be used.
        arrived = need.capped(limit).capped(self._held)
        self._spent = self._spent._replace(bytes=arrived.bytes, duration_ms=arrived.duration_ms)
        names = " and ".join(f"`{name.removesuffix('_ms')}`" for name in need.beyond(limit))
        message = f"{whose} of {names} is spent. Raise it under `budget`, and capture again."
        self._end(SlotFailure(FailureClass.BUDGET_EXHAUSTED, message, rule=rule))

    def _end(self, failure: SlotFailure) -> NoReturn:
        self.failure = failure
        self._over.set()
        raise failure
