"""Deciding what a launch does: start an execution, resume one, recapture some of its slots, or refuse.

    mode       none yet   unfinished                          sealed
    capture    start      resume, or start if redeclared      start
    new        start      start                               start
    missing    start      resume, or start if redeclared      nothing
    resume     refuse     resume                              nothing
    replay     refuse     seal, if no slot needs reading      nothing, but the stored rows are checked
    recapture  refuse     refuse                              read the named slots again

A partition that is running or blocked refuses them all.
"""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Literal

from sqai_defs.host.base import Host
from sqai_defs.host.capture.accounts import is_due, spent_error
from sqai_defs.host.capture.dispatch import barred
from sqai_defs.host.capture.launch import Launch
from sqai_defs.host.capture.planning import Plan, Planner
from sqai_defs.host.clock import epoch_ms
from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.evidence.status import Standing, blocked, partition_lock, standings_in
from sqai_defs.host.evidence.stored import StoredExecution
from sqai_defs.protocol.errors import SqaiError, UsageError
from sqai_defs.storage.database import LockBusy
from sqai_defs.storage.ledger import LaunchRow, Tables

Mode = Literal["capture", "new", "missing", "resume", "replay", "recapture"]

# Long enough to outlast a `status` that is looking at the lock.
_LOCK_SECONDS = 0.05


@dataclass(frozen=True)
class LaunchOptions:
    mode: Mode = "capture"
    slots: Sequence[str] = ()
    """For `recapture`. Empty: the unavailable and partial ones."""
    excluded: Mapping[str, str] = field(default_factory=dict)
    """Slots to start without, each with the reason."""
    tries: int | None = None
    """In place of each slot's own."""

    @classmethod
    def for_capture(
        cls,
        *,
        replay: bool = False,
        new: bool = False,
        missing: bool = False,
        exclude: Sequence[str] = (),
        reason: str | None = None,
    ) -> "LaunchOptions":
        if replay + new + missing > 1:
            raise UsageError("invalid_call", "Choose one of replay, new and missing.")
        if bool(exclude) != bool(reason and reason.strip()) or (exclude and replay):
            raise UsageError("invalid_call", "exclude and reason go together, and not with replay.")
        mode: Mode = "replay" if replay else "new" if new else "missing" if missing else "capture"
        return cls(mode, excluded=dict.fromkeys([exclude] if isinstance(exclude, str) else exclude, reason or ""))


def open_launch(
    host: Host, collection: Collection, key: str, options: LaunchOptions, launch_id: str | None = None
) -> Launch:
    """Admit every slot that will be read, and record the launch. Opening the same `launch_id` again continues it."""
    for name in (*options.slots, *options.excluded):
        collection.slot(name)
    host.prepare_to_write()
    with ExitStack() as held:
        try:
            held.enter_context(host.ledger.database.lock(partition_lock(collection.name, key), wait=_LOCK_SECONDS))
        except LockBusy:
            raise _running(key) from None
        opening = _Opening(host, Planner(host, collection, key), options, launch_id or uuid.uuid4().hex)
        stored, row = opening.run()
        return Launch(host, opening.planner, stored, row, options.tries, opening.notes, held.pop_all())


def join_launch(host: Host, collection: Collection, key: str, launch_id: str, tries: int | None = None) -> Launch:
    """Take part, from any process, in a launch that is already open."""
    host.prepare_to_write()
    with host.ledger.reading() as tables:
        execution = tables.current_execution(collection.name, key)
        row = _launch_row(tables, execution.execution_cid, launch_id) if execution else None
        if execution is None or row is None:
            raise SqaiError("superseded", f"This launch is not of the current execution of {key}. Launch it anew.")
        stored = StoredExecution(host, tables, execution)
    return Launch(host, Planner(host, collection, key), stored, row, tries, [], ExitStack())


def _launch_row(tables: Tables, execution_cid: str, launch_id: str) -> LaunchRow | None:
    return next((row for row in tables.launches([execution_cid]) if row.launch_id == launch_id), None)


def _running(key: str) -> SqaiError:
    return SqaiError("running", f"Another launch is capturing {key}. Wait for it, or cancel it.")


class _Opening:
    def __init__(self, host: Host, planner: Planner, options: LaunchOptions, launch_id: str) -> None:
        self._host = host
        self.planner = planner
        self._options = options
        self._launch_id = launch_id
        self._name, self._key = planner.collection.name, planner.key
        self.notes: list[str] = []

    def run(self) -> tuple[StoredExecution, LaunchRow]:
        with self._host.ledger.reading() as tables:
            standing = self._idle_standing(tables)
            stored = StoredExecution(self._host, tables, standing.execution) if standing.execution else None
            if stored and (row := _launch_row(tables, stored.cid, self._launch_id)):
                return stored, row
        plan = self._plan_if_starting(stored, standing.is_sealed)
        recaptured = [] if plan or stored is None else self._continue(stored)

        def record(tables: Tables) -> tuple[StoredExecution, LaunchRow]:
            current = self._idle_standing(tables).execution
            row = _launch_row(tables, current.execution_cid, self._launch_id) if current else None
            if row is None and current != standing.execution:
                raise _running(self._key)
            if current is None or (plan and row is None):
                assert plan is not None
                current = plan.start(self._host, tables, current.generation + 1 if current else 1)
            opened = stored if stored and stored.row == current else StoredExecution(self._host, tables, current)
            if row is None:
                number = len(tables.launches([opened.cid])) + 1
                row = LaunchRow(opened.cid, self._launch_id, number, " ".join(recaptured), len(opened.attempts))
                tables.add_launch(row)
            return opened, row

        return self._host.ledger.write(partition_lock(self._name, self._key), record)

    def _idle_standing(self, tables: Tables) -> Standing:
        standing = standings_in(self._host, tables, self._name, [self._key])[self._key]
        if standing.dead:
            raise blocked(self._name, self._key, standing.dead[0].slot)
        if standing.live:
            raise _running(self._key)
        return standing

    def _plan_if_starting(self, stored: StoredExecution | None, is_sealed: bool) -> Plan | None:
        mode, excluded = self._options.mode, self._options.excluded
        if stored is None and mode in ("resume", "replay", "recapture"):
            raise SqaiError("not_captured", f"{self._key} has never been captured. {self._capture_hint()}")
        if stored is None or mode == "new" or (mode == "capture" and is_sealed):
            return Plan(self.planner, excluded)
        if not is_sealed and (mode in ("capture", "missing") or excluded):
            plan = Plan(self.planner, excluded or stored.start.excluded)
            if not plan.continues(stored):
                return plan
        return None

    def _continue(self, stored: StoredExecution) -> list[str]:
        """Check that `stored` can go on as asked. Gives the resolved slots that are to be read again."""
        mode = self._options.mode
        if mode in ("replay", "recapture") and not stored.is_complete():
            raise SqaiError("not_sealed", f"The capture of {self._key} is unfinished. {self._capture_hint()}")
        if mode == "replay":
            self._host.store.locate(result.file for result in stored.results().values())
            return []
        if mode == "recapture":
            recaptured = self._worth_recapturing(stored)
        else:
            # When every slot was down there is nothing to reuse, and only another read can finish the execution.
            recaptured = [] if stored.unresolved() or stored.results() else list(stored.state.slots)
        probe = LaunchRow(stored.cid, self._launch_id, 0, " ".join(recaptured), len(stored.attempts))
        for name in stored.state.slots:
            if is_due(stored, probe, name):
                self.planner.within(stored, name)
                if stored.spent(name):
                    raise spent_error(stored, name)
        return recaptured

    def _worth_recapturing(self, stored: StoredExecution) -> list[str]:
        for name in self._options.slots:
            if name not in stored.state.slots:
                is_active = name in self.planner.collection.active_slots(self._key)
                advice = self._capture_hint() if is_active else "Its `active` leaves that partition out."
                message = f"Slot {name} is not part of the execution of {self._key}. {advice}"
                raise SqaiError("not_captured", message, slot=name)
        gaps = [slot.source for slot in map(stored.slot_coverage, stored.state.slots) if not slot.complete]
        names = sorted(set(self._options.slots)) or [name for name in gaps if name in self.planner.collection.slots]
        now = self._host.clock.now()
        with self._host.ledger.reading() as tables:
            waits = tables.waits(epoch_ms(now))
        worth = []
        for name in names:
            slot = self.planner.within(stored, name)
            if refusal := barred(slot, now, waits.get(slot.provider)):
                self.notes.append(f"Slot {name} was not read again. {refusal.message}")
            elif not self._options.slots and stored.state.attempts_left(name) < 1 and len(names) > 1:
                self.notes.append(spent_error(stored, name).message)
            else:
                worth.append(name)
                if slot.program != self.planner.declared(name).program:
                    hint = f"`sqai-defs capture {self._name} -p {self._key}` uses today's."
                    self.notes.append(
                        f"Slot {name} was read under the declaration that this execution began with. {hint}"
                    )
        if not names:
            self.notes.append("No slot is unavailable or partial, so nothing was read.")
        return worth

    def _capture_hint(self) -> str:
        return f"Run `sqai-defs capture {self._name} -p {self._key}`."
