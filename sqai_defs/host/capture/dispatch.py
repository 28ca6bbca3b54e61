"""One slot's part in a launch: reserve, read, settle, and try again where that is allowed."""

import random
import threading
import uuid
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

from sqai_defs.host.base import Host
from sqai_defs.host.capture.accounts import RECONCILED, Accounts, Dispatch, NotYet
from sqai_defs.host.capture.attempt import read_into
from sqai_defs.host.capture.meter import AttemptMeter, cancellation, polls
from sqai_defs.host.capture.planning import AdmittedSlot
from sqai_defs.host.clock import epoch_ms, stamp
from sqai_defs.host.evidence.records import Captured, storable
from sqai_defs.host.evidence.status import blocked
from sqai_defs.host.evidence.stored import StoredExecution
from sqai_defs.protocol.definition import permits
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.execution import Effect
from sqai_defs.protocol.failures import TOLERABLE, FailureClass, SlotFailure

LONGEST_WAIT_IN_A_LAUNCH = timedelta(seconds=60)
LONGEST_RECORDED_WAIT = timedelta(days=7)

_FIRST_BACKOFF_SECONDS = 0.25
_LONGEST_BACKOFF_SECONDS = 30
# These say nothing of the provider, so they leave an earlier outcome standing.
_OUR_OWN = (
    FailureClass.CANCELLED,
    FailureClass.BUDGET_EXHAUSTED,
    FailureClass.STORAGE_FAILURE,
    FailureClass.ENGINE_FAILURE,
    FailureClass.UNRESOLVED_CONSUMPTION,
)


def barred(slot: AdmittedSlot, now: datetime, wait_until_ms: int | None) -> SlotFailure | None:
    """Why the provider must not be asked now, if so."""
    window, snapshot = slot.request.window, slot.rules.snapshot
    if window and snapshot and now > (closed := window[1].astimezone(UTC) + timedelta(milliseconds=snapshot.within)):
        message = f"Its provider only knows the present, and the time to read this window ended at {stamp(closed)}."
        return SlotFailure(FailureClass.PROVIDER_UNAVAILABLE, message, rule="host.snapshot_expired", definite=True)
    if wait_until_ms and (until := datetime.fromtimestamp(wait_until_ms / 1000, UTC)) > now + LONGEST_WAIT_IN_A_LAUNCH:
        message = f"Its provider asked not to be called before {stamp(until)}."
        return SlotFailure(FailureClass.PROVIDER_RATE_LIMIT, message, rule="host.recorded_wait", definite=True)
    return None


class SlotDispatcher:
    def __init__(
        self, host: Host, accounts: Accounts, stored: StoredExecution, slot: AdmittedSlot, cancelled: threading.Event
    ) -> None:
        self._host = host
        self._accounts = accounts
        self._stored = stored
        self._slot = slot
        self._cancelled = cancelled

    def run(self, tries: int, wait_until_ms: int | None) -> None:
        """Read the slot until it has an outcome. Raises if it ends without a new one."""
        clock, slot = self._host.clock, self._slot
        now = clock.now()  # read once, or a clock that is set back in between would make a pause of years
        refusal = barred(slot, now, wait_until_ms)
        pause = 0 if refusal or not wait_until_ms else (wait_until_ms - epoch_ms(now)) / 1000
        for tried in range(1, tries + 1):
            if pause > 0:
                clock.sleep(pause, self._cancelled)
            if (dispatch := self._reserve()) is None:
                return
            try:
                effect, failure = self._attempt(dispatch, refusal, may_retry=tried < tries and not dispatch.is_last)
            except BaseException as error:
                if not (isinstance(error, SqaiError) and error.code == RECONCILED):
                    self._accounts.abandon(blocked(*self._stored.row[:2], slot.name))
                raise
            if failure is None or effect is Effect.RESOLVES:
                return
            if effect is Effect.UNRESOLVES or failure.failure in _OUR_OWN:
                raise failure
            backoff = min(_FIRST_BACKOFF_SECONDS * 2 ** min(tried - 1, 20), _LONGEST_BACKOFF_SECONDS)
            pause = max(failure.retry_after or 0, backoff * random.uniform(0.75, 1.25))
            refusal = barred(slot, clock.now() + timedelta(seconds=pause), None)

    def _reserve(self) -> Dispatch | None:
        attempt_id, pauses = uuid.uuid4().hex, polls()
        while not self._cancelled.is_set():
            try:
                return self._accounts.reserve(self._slot.name, attempt_id)
            except NotYet:
                self._host.clock.sleep(next(pauses), self._cancelled)
        raise cancellation()

    def _attempt(
        self, dispatch: Dispatch, refusal: SlotFailure | None, *, may_retry: bool
    ) -> tuple[Effect, SlotFailure | None]:
        slot, grant = self._slot, dispatch.grant
        cap = slot.rules.cap
        meter = AttemptMeter(
            held=grant.held,
            extend=lambda need, spent: self._accounts.extend(grant, need, spent),
            cap=cap.minus(dispatch.used_before.capped(cap)),
            timeout_ms=slot.rules.timeout,
            clock=self._host.clock,
            cancelled=self._cancelled,
            is_local=slot.source.file is not None and "://" not in slot.source.file.path,
        )
        result, failure = None, refusal
        with ExitStack() as until_settled:
            try:
                if not refusal:
                    result = self._capture(dispatch, meter, until_settled)
            except SlotFailure as raised:
                failure = raised
            except SqaiError as error:
                failure = SlotFailure(FailureClass.STORAGE_FAILURE, error.message, rule="host.store")
            effect = self._effect(failure, may_retry)
            attempt = self._stored.attempt_evidence(
                grant, meter.close(), effect, result, failure, attested=slot.source.kind == "python"
            )
            wait = failure.retry_after or 0 if failure else 0
            self._accounts.settle(attempt, slot, min(wait, LONGEST_RECORDED_WAIT.total_seconds()))
        return effect, failure

    def _capture(self, dispatch: Dispatch, meter: AttemptMeter, until_settled: ExitStack) -> Captured:
        host, slot = self._host, self._slot
        began = host.clock.now()
        with closing(meter):
            drafted = read_into(host.store.draft(dispatch.grant.attempt_id), slot, meter)
        partial = list(map(storable, drafted.partial))
        if slot.request.window:
            final = slot.request.window[1].astimezone(UTC) + timedelta(milliseconds=slot.rules.settle)
            if began < final:
                partial = [*partial, f"window_open: read before its data is final, at {stamp(final)}"]
        until_settled.enter_context(host.store_lock())
        schema_cid = self._stored.state.slots[slot.name]["result_schema_cid"]
        return Captured(schema_cid, drafted.payload, host.store.put(drafted.path), drafted.rows, partial)

    def _effect(self, failure: SlotFailure | None, may_retry: bool) -> Effect:
        if failure is None:
            return Effect.RESOLVES
        soon = (failure.retry_after or 0) <= LONGEST_WAIT_IN_A_LAUNCH.total_seconds()
        if failure.failure in _OUR_OWN or (
            may_retry and failure.failure in TOLERABLE and soon and not failure.definite
        ):
            return Effect.NONE
        permitted = permits(self._stored.state.slots[self._slot.name], failure.failure)
        return Effect.RESOLVES if permitted else Effect.UNRESOLVES
