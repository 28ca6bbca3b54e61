"""What the recapture sensor and the schedule should launch now, and why the sensor leaves the rest alone."""

from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from statistics import median_low
from typing import NamedTuple

from sqai_defs.host.base import Host
from sqai_defs.host.capture.planning import Planner
from sqai_defs.host.capture.reconciling import reconcile
from sqai_defs.host.clock import epoch_ms, stamp
from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.declarations.declaration import Recapture, SlotDeclaration
from sqai_defs.host.evidence.records import Attempt
from sqai_defs.host.evidence.status import partition_lock, reports, standings
from sqai_defs.host.evidence.stored import StoredExecution
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.failures import TOLERABLE, FailureClass
from sqai_defs.protocol.grants import LEAST_TO_START
from sqai_defs.protocol.usage import Usage, total

MOST_LAUNCHES = 200
"""In one tick. The rest wait for the next."""

InFlight = Mapping[str, Set[str]]
"""For each partition, the ids of the launches that are queued or under way."""

_RESUMABLE = (*TOLERABLE, FailureClass.UNRESOLVED_CONSUMPTION)
_KEPT_FOR_PEOPLE = 1  # attempts, so that a recapture by hand is still possible when the sensor has given up
_WINDOW_OPEN = "window_open"


class Due(NamedTuple):
    key: str
    slots: list[str]
    """To recapture. If there are none, the execution is to be resumed or, by a schedule, started."""
    state_cid: str | None = None
    """Of the execution, when a sensor decided."""


@dataclass
class Healing:
    due: list[Due] = field(default_factory=list)
    reconciled: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """For each gap that isn't due: when it will be, or why it never will."""


def heal(host: Host, collection: Collection, in_flight: InFlight) -> Healing:
    """Reconcile the workers that are proven dead, and say what is due. Looks only at recent executions."""
    rules, now = collection.declaration.recapture or Recapture(), epoch_ms(host.clock.now())
    with host.ledger.reading() as tables:
        recent = tables.started_since(collection.name, now - max(rules.within, rules.corrections or 0))
        waits = tables.waits(now)
    healing = Healing()
    for key in _worth_a_look(host, collection, recent, rules):
        try:
            if _reconcile_if_dead(host, collection, key):
                healing.reconciled.append(key)
            stored = _idle_execution(host, collection, key, in_flight.get(key, frozenset()))
            if stored is None:
                healing.notes.append(f"{key} is being captured.")
                continue
            healer = _Healer(Planner(host, collection, key), stored, rules, waits, now)
            if (due := healer.due()) and len(healing.due) < MOST_LAUNCHES:
                healing.due.append(due)
            healing.notes += healer.notes
        except SqaiError as error:
            healing.notes.append(f"{key} is left alone. {error.message}")
    return healing


def scheduled(host: Host, collection: Collection, now: datetime, in_flight: InFlight) -> list[Due]:
    """Newest first: the finished windows that were never captured, and those that were read before they were final."""
    expected = [key for key in collection.expected_keys(now) if key not in in_flight]
    if collection.partitions.kind == "none":
        return [Due(key, []) for key in expected]
    found = standings(host, collection.name)
    settle = max(slot.declared.settle for slot in collection.slots.values())
    due = []
    for key in reversed(expected):
        standing, window = found.get(key), collection.partitions.window(key)
        if standing and standing.execution:
            if not (window and standing.is_sealed and standing.execution.started_ms < epoch_ms(window[1]) + settle):
                continue
            (report,) = reports(host, collection, {key: standing})
            slots = [name for name, detail in report.details.items() if _WINDOW_OPEN in detail]
            slots = [name for name in slots if _is_final(collection, key, name, now)]
            if slots:
                due.append(Due(key, slots))
        elif any(epoch_ms(now) <= _last_chance(collection, key, name) for name in collection.active_slots(key)):
            due.append(Due(key, []))
        if len(due) == MOST_LAUNCHES:
            break
    return due


def next_try(start: int, last: int, deadline: int, tries: int, every: int) -> int:
    """When to make the next of `tries`, after one at `last`. Times are in milliseconds.

    Pauses double, so that a short outage heals soon, until the tries that are left are spread evenly up to `deadline`.
    They grow faster when there are too few tries to get there by doubling.
    """
    elapsed = max(last - start, every)
    growing = elapsed * max(1.0, (max(deadline - start, 1) / elapsed) ** (1 / tries) - 1)
    even = (deadline - last) / (tries + 1)
    return last + int(max(every, min(growing, even)))


def _worth_a_look(host: Host, collection: Collection, recent: list[str], rules: Recapture) -> list[str]:
    keys = sorted((key for key in recent if collection.partitions.position(key) is not None), reverse=True)
    if rules.corrections or collection.partitions.kind == "none":
        return keys
    # A seal is far cheaper to read than its execution, and most are complete.
    found = standings(host, collection.name, keys)
    sealed = {key: each for key, each in found.items() if each.status in ("sealed", "integrated")}
    complete = {report.partition for report in reports(host, collection, sealed) if report.coverage_complete}
    return [key for key in keys if key not in complete]


def _reconcile_if_dead(host: Host, collection: Collection, key: str) -> bool:
    with host.ledger.reading() as tables:
        row = tables.current_execution(collection.name, key)
        is_reserved = row and tables.grants([row.execution_cid])
    if is_reserved and standings(host, collection.name, [key])[key].dead:
        reconcile(host, collection, key)
        return True
    return False


def _idle_execution(host: Host, collection: Collection, key: str, launches: Set[str]) -> StoredExecution | None:
    if host.ledger.database.is_locked(partition_lock(collection.name, key)):
        return None
    with host.ledger.reading() as tables:
        row = tables.current_execution(collection.name, key)
        if row is None or tables.grants([row.execution_cid]):
            return None
        stored = StoredExecution(host, tables, row)
    # A run whose worker was killed may look to its orchestrator as if it ran for ever.
    lost = {each.run_id for each in stored.attempts.values() if _failure(each) == FailureClass.UNRESOLVED_CONSUMPTION}
    return None if launches - lost else stored


def _failure(attempt: Attempt | None) -> str | None:
    return attempt.failure.failure if attempt and attempt.failure else None


def _final(collection: Collection, key: str, rules: SlotDeclaration) -> int:
    window = collection.partitions.window(key)
    return epoch_ms(window[1]) + rules.settle if window else 0


def _last_chance(collection: Collection, key: str, slot: str) -> float:
    window, snapshot = collection.partitions.window(key), collection.slots[slot].declared.snapshot
    return epoch_ms(window[1]) + snapshot.within if window and snapshot else float("inf")


def _is_final(collection: Collection, key: str, slot: str, now: datetime) -> bool:
    if slot not in collection.slots:
        return False
    return (
        _final(collection, key, collection.slots[slot].declared) <= epoch_ms(now) <= _last_chance(collection, key, slot)
    )


def _moment(milliseconds: int) -> str:
    return stamp(datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=milliseconds))


class _GivenUp(Exception):
    """The sensor will not read this slot again, for the reason given."""


class _Healer:
    """The decisions for one execution that nobody is working on."""

    def __init__(
        self, planner: Planner, stored: StoredExecution, rules: Recapture, waits: Mapping[str, int], now: int
    ) -> None:
        self._planner = planner
        self._stored = stored
        self._rules = rules
        self._waits = waits
        self._now = now
        self._start = stored.row.started_ms
        self._budget = stored.state.remaining
        read = [Usage(**each.usage) for each in stored.attempts.values() if each.result]
        self._typical = Usage(*map(median_low, zip(*read, strict=True)))
        self.notes: list[str] = []

    def due(self) -> Due | None:
        if self._stored.is_complete():
            slots = self._to_recapture()
            return Due(self._planner.key, slots, self._stored.state_cid) if slots else None
        return Due(self._planner.key, [], self._stored.state_cid) if self._is_resumable() else None

    def _is_resumable(self) -> bool:
        """A resume reads every slot that has no outcome or, if all were down, all. So each of them must be ready."""
        key, ready = self._planner.key, 0
        for name in self._stored.unresolved() or self._stored.state.slots:
            try:
                if (failure := _failure(self._stored.last_attempt(name))) not in (None, *_RESUMABLE):
                    raise _GivenUp(f"it failed with {failure}, which needs a person")
                ready = max(ready, self._time(name, self._rules.within))
                self._afford(name)
            except _GivenUp as reason:
                self.notes.append(f"{key} is not resumed, because of slot {name}: {reason}.")
                return False
        if ready > self._now:
            self.notes.append(f"{key} will be resumed at {_moment(ready)}.")
        return ready <= self._now

    def _to_recapture(self) -> list[str]:
        declared = [name for name in self._stored.state.slots if name in self._planner.collection.slots]
        complete = {name for name in declared if self._stored.slot_coverage(name).complete}
        due = []
        for name in (name for name in declared if name not in complete):
            try:
                if (ready := self._time(name, self._rules.within)) > self._now:
                    self.notes.append(f"{self._planner.key}: slot {name} will be read again at {_moment(ready)}.")
                else:
                    self._afford(name)
                    due.append(name)
            except _GivenUp as reason:
                self.notes.append(f"{self._planner.key}: stopped recapturing slot {name}: {reason}.")
        # After the gaps, which have first call on the budget.
        for name in sorted(complete) if self._rules.corrections else ():
            with suppress(_GivenUp):
                if self._time(name, self._rules.corrections or 0) <= self._now:
                    self._afford(name)
                    due.append(name)
        return sorted(due)

    def _time(self, name: str, span: int) -> int:
        """When to read the slot next, if its tries are to last for `span` from the execution's start."""
        state, kept = self._stored.state, _KEPT_FOR_PEOPLE
        if self._stored.slot_coverage(name).status == "available":
            # A read that finds the provider down takes the slot's rows away, so enough must stay to get them back.
            kept = max(kept, state.slots[name]["max_attempts"] // 2)
        tries = state.attempts_left(name) - kept
        collection, key = self._planner.collection, self._planner.key
        if tries < 1:
            raise _GivenUp(f"its attempts are down to {state.attempts_left(name)}, too few to risk")
        slot = self._planner.within(self._stored, name)
        deadline = int(min(self._start + span, _last_chance(collection, key, name)))
        attempt = self._stored.last_attempt(name)
        last = epoch_ms(datetime.fromisoformat(attempt.started_at)) if attempt else self._start
        ready = next_try(self._start, last, deadline, tries, self._rules.every)
        if last < (final := _final(collection, key, slot.rules)) and self._stored.is_complete():
            # Until then a read could only be partial. From then on there is something new to read.
            ready = max(last + self._rules.every, final)
        ready = max(ready, self._waits.get(slot.provider, 0))
        if max(ready, self._now) > deadline:
            raise _GivenUp(f"no further try fits before {_moment(deadline)}")
        return ready

    def _afford(self, name: str) -> None:
        """Set aside what the slot may cost: its dearest attempt so far, or a typical slot's if it was never read."""
        attempts = [
            self._stored.attempts[each["attempt_evidence_cid"]] for each in self._stored.state.attempts_by_slot[name]
        ]
        # A lost attempt was charged its whole grant, which says nothing of what a read costs.
        costs = [Usage(**each.usage) for each in attempts if _failure(each) != FailureClass.UNRESOLVED_CONSUMPTION]
        if not any(each.result for each in attempts):
            costs.append(self._typical)
        cost = Usage(*map(max, zip(LEAST_TO_START, *costs, strict=True)))
        used = total(Usage(**each.usage) for each in attempts)
        if attempts and _failure(attempts[-1]) == FailureClass.BUDGET_EXHAUSTED:
            raise _GivenUp("its last attempt ran out of budget")
        if short := cost.beyond(self._budget) or used.plus(cost).beyond(
            self._planner.collection.slots[name].declared.cap
        ):
            raise _GivenUp(f"the budget has too few {' and '.join(short)} left for another read")
        self._budget = self._budget.minus(cost)
