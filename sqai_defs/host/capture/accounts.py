"""One worker's dealings with an execution's budget: reserve before dispatch, ask for more, settle.

Each is a compare-and-swap on the ledger. Requests that arrive while a commit is under way share the next one, and
settlements among them share a revision.
"""

import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from sqai_defs.host.base import Host
from sqai_defs.host.capture.meter import cancellation
from sqai_defs.host.capture.planning import AdmittedSlot
from sqai_defs.host.clock import epoch_ms, stamp
from sqai_defs.host.evidence.records import Attempt
from sqai_defs.host.evidence.status import blocked, partition_lock
from sqai_defs.host.evidence.stored import StoredExecution
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.failures import FailureClass
from sqai_defs.protocol.grants import LEAST_TO_START, Offer, Verdict, offer
from sqai_defs.protocol.usage import Usage, total
from sqai_defs.storage.ledger import Grant, LaunchRow, Record, Tables

RECONCILED = "reconciled"

_T = TypeVar("_T")


class Dispatch(NamedTuple):
    grant: Grant
    used_before: Usage
    """By the slot's earlier attempts."""
    is_last: bool
    """The slot has no attempt after this one."""


class NotYet(Exception):
    """The slot must wait for other attempts to end."""


def is_due(stored: StoredExecution, launch: LaunchRow, slot: str) -> bool:
    """Whether the launch has yet to read the slot: it has no outcome, or only one that the launch is to replace."""
    outcome = stored.state.outcomes.get(slot)
    if outcome is None:
        return True
    if f" {slot} " not in f" {launch.recaptured} ":
        return False
    return stored.positions[outcome["attempts"][-1]["attempt_evidence_cid"]] < launch.attempts_before


@dataclass
class _Request:
    act: Callable[[Tables], Any]
    settles: tuple[Attempt, Record] | None = None
    done: bool = False
    result: Any = None
    error: BaseException | None = None


class Accounts:
    def __init__(self, host: Host, stored: StoredExecution, launch: LaunchRow, concurrency: int) -> None:
        self.holder = f"worker {uuid.uuid4().hex}"
        """The lock that must be held for as long as these accounts have a grant."""
        self._host = host
        self._stored = stored
        self._launch = launch
        self._concurrency = concurrency
        self._contenders = min(concurrency, len(stored.state.slots))
        self._subject = partition_lock(stored.row.collection, stored.row.partition_key)
        self._queue: list[_Request] = []
        self._mutex = threading.Lock()
        self._in_doubt = False  # `_stored` may hold changes that weren't committed
        self._failure: Exception | None = None  # a write failed, so one of our grants may be unresolved
        # The rest is read afresh in each transaction.
        self._grants: dict[str, Grant] = {}
        self._granted = Usage()
        self._dead: list[Grant] = []
        self._superseded = False

    @contextmanager
    def current(self) -> Iterator[StoredExecution]:
        """The execution as the ledger has it now."""
        with self._mutex:
            with self._host.ledger.reading() as tables:
                self._catch_up(tables)
            self._in_doubt = False
            yield self._stored

    def transact(self, act: Callable[[Tables, StoredExecution], _T]) -> _T:
        result: _T = self._submit(_Request(lambda tables: act(tables, self._stored)))
        return result

    def reserve(self, slot: str, attempt_id: str) -> Dispatch | None:
        """None if the slot no longer needs reading. Raises `NotYet`."""
        dispatch: Dispatch | None = self._submit(_Request(lambda tables: self._reserve(tables, slot, attempt_id)))
        return dispatch

    def extend(self, grant: Grant, need: Usage, spent: Usage) -> Offer:
        answer: Offer = self._submit(_Request(lambda _: self._extend(grant, need, spent)))
        return answer

    def settle(self, attempt: Attempt, slot: AdmittedSlot, retry_after: float) -> None:
        def record_wait(tables: Tables) -> None:
            if retry_after > 0:
                now = epoch_ms(self._host.clock.now())
                tables.put_wait(slot.provider, now, now + int(retry_after * 1000))

        self._submit(_Request(record_wait, (attempt, attempt.record(self._host.key))))

    def abandon(self, error: SqaiError) -> None:
        """One of our grants will never be settled, so nothing may wait for it."""
        self._failure = self._failure or error

    def _submit(self, request: _Request) -> Any:
        self._queue.append(request)
        with self._mutex:
            if not request.done:
                batch = self._queue[:]
                del self._queue[: len(batch)]
                try:
                    self._host.ledger.write(self._subject, lambda tables: self._run(tables, batch))
                    self._in_doubt = False
                except BaseException as error:
                    # An interrupt too, or the batch's other threads would take what wasn't committed for done.
                    self._failure = error if isinstance(error, Exception) else cancellation()
                    for each in batch:
                        each.error = error if each is request else self._failure
                for each in batch:
                    each.done = True
        if request.error:
            raise request.error
        return request.result

    def _catch_up(self, tables: Tables) -> None:
        in_doubt, self._in_doubt = self._in_doubt, True
        if in_doubt:
            self._stored = StoredExecution(self._host, tables, self._stored.row)
        else:
            self._stored.catch_up(tables)

    def _run(self, tables: Tables, batch: list[_Request]) -> None:
        self._catch_up(tables)
        row = self._stored.row
        self._superseded = tables.current_execution(row.collection, row.partition_key) != row
        self._grants = {grant.slot: grant for grant in tables.grants([row.execution_cid])}
        self._settle(tables, batch)
        before = dict(self._grants)
        self._granted = total(grant.held for grant in before.values())
        others = {grant.holder for grant in before.values()} - {self.holder}
        dead = {holder for holder in others if not self._host.ledger.database.is_locked(holder)}
        self._dead = [grant for grant in before.values() if grant.holder in dead]
        for request in batch:
            if request.error is None:
                try:
                    request.result = request.act(tables)
                except _Refused as refused:
                    request.error = refused.error
        tables.put_grants(grant for slot, grant in self._grants.items() if before.get(slot) != grant)

    def _settle(self, tables: Tables, batch: list[_Request]) -> None:
        attempts = []
        for request in batch:
            request.error = None
            if request.settles is None or request.settles[1].cid in self._stored.attempts:
                continue
            attempt = request.settles[0]
            grant = self._grants.get(attempt.slot)
            if grant is None or grant.attempt_id != attempt.attempt_id:
                request.error = _reconciled(attempt.slot)
            elif not Usage(**attempt.usage).within(grant.held):
                request.error = SqaiError(FailureClass.ENGINE_FAILURE.value, "An attempt spent more than its grant.")
            else:
                attempts.append(request.settles)
                del self._grants[attempt.slot]
        if attempts:
            self._stored.settle(tables, attempts)

    def _reserve(self, tables: Tables, slot: str, attempt_id: str) -> Dispatch | None:
        state, row = self._stored.state, self._stored.row
        if slot not in self._grants or self._grants[slot].attempt_id != attempt_id:
            if not is_due(self._stored, self._launch, slot):
                return None
            self._refuse_if_unresolved()
            if self._superseded:
                raise _Refused(SqaiError("superseded", f"A newer execution of {row.partition_key} has started."))
            if slot in self._grants or len(self._grants) >= self._concurrency or state.reservation:
                raise _Refused(NotYet())
            if state.attempts_left(slot) < 1:
                raise _Refused(spent_error(self._stored, slot))
            grant = Grant(
                row.execution_cid,
                slot,
                attempt_id,
                self._launch.launch_id,
                self.holder,
                stamp(self._host.clock.now()),
                Usage(),
            )
            answer = self._offer(grant, LEAST_TO_START, Usage())
            if answer.verdict is not Verdict.GRANTED:
                raise _Refused(NotYet() if answer.verdict is Verdict.WAIT else spent_error(self._stored, slot))
            if self._concurrency == 1:
                self._stored.reserve(tables, slot)
            self._hold(grant, answer)
        used = total(Usage(**attempt["usage"]) for attempt in state.attempts_by_slot[slot])
        return Dispatch(self._grants[slot], used, state.attempts_left(slot) == 1)

    def _extend(self, mine: Grant, need: Usage, spent: Usage) -> Offer:
        grant = self._grants.get(mine.slot)
        if grant is None or grant.attempt_id != mine.attempt_id:
            raise _Refused(_reconciled(mine.slot))
        answer = self._offer(grant, need, spent)
        if answer.verdict is Verdict.WAIT:
            self._refuse_if_unresolved()  # what we would wait for may never be released
        self._hold(grant, answer)
        return answer

    def _offer(self, grant: Grant, need: Usage, spent: Usage) -> Offer:
        return offer(
            need=need,
            spent=spent,
            held=grant.held,
            free=self._stored.state.remaining.minus(self._granted),
            contenders=self._contenders,
            others_running=any(not other.waiting for other in self._grants.values() if other.slot != grant.slot),
        )

    def _hold(self, grant: Grant, answer: Offer) -> None:
        self._granted = self._granted.minus(grant.held).plus(answer.held)
        self._grants[grant.slot] = grant._replace(held=answer.held, waiting=answer.verdict is Verdict.WAIT)

    def _refuse_if_unresolved(self) -> None:
        if self._failure:
            raise _Refused(self._failure)
        if self._dead:
            raise _Refused(blocked(self._stored.row.collection, self._stored.row.partition_key, self._dead[0].slot))


class _Refused(Exception):
    """Fails one request, and lets the rest of its batch commit."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def spent_error(stored: StoredExecution, slot: str) -> SqaiError:
    code = FailureClass.BUDGET_EXHAUSTED.value if stored.state.attempts_left(slot) else "attempts_exhausted"
    return SqaiError(
        code,
        f"This execution can't read slot {slot}: {stored.spent(slot) or 'its budget is spent'}. "
        f"`sqai-defs capture {stored.row.collection} -p {stored.row.partition_key} --new` starts another.",
        slot=slot,
    )


def _reconciled(slot: str) -> SqaiError:
    message = f"The attempt at slot {slot} was reconciled while it ran, so its rows are not kept."
    return SqaiError(RECONCILED, message, slot=slot)
