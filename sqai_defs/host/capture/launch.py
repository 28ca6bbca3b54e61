"""An open launch: its slots run in threads under one budget, and it ends in a seal or a named failure."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from typing import NamedTuple, Self

from sqai_defs.host.base import Host
from sqai_defs.host.capture.accounts import Accounts, is_due
from sqai_defs.host.capture.dispatch import SlotDispatcher
from sqai_defs.host.capture.planning import Planner, naming
from sqai_defs.host.clock import epoch_ms
from sqai_defs.host.evidence.sealing import seal_if_complete
from sqai_defs.host.evidence.status import report_after_launch
from sqai_defs.host.evidence.stored import StoredExecution
from sqai_defs.host.reports import PartitionReport, Problem
from sqai_defs.protocol.dataset import SlotCoverage
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.usage import Usage, total
from sqai_defs.storage.errors import StorageError
from sqai_defs.storage.ledger import LaunchRow, Tables


class SlotReport(NamedTuple):
    coverage: SlotCoverage
    detail: str
    """Why the slot isn't complete."""
    rule: str | None
    """The classification rule behind its failure."""
    attempts: int
    attempts_left: int
    usage: Usage
    was_due: bool
    """False if the launch reused its outcome."""
    error: Problem | None
    """Set when the slot fails the launch. A permitted failure is only a gap in `coverage`."""


class Launch:
    """Close it, or use it in `with`: leaving cancels what still runs, settles it and lets go of the locks."""

    def __init__(
        self,
        host: Host,
        planner: Planner,
        stored: StoredExecution,
        row: LaunchRow,
        tries: int | None,
        notes: list[str],
        held: ExitStack,
    ) -> None:
        self._host = host
        self._planner = planner
        self._stored = stored
        self._row = row
        self._tries = tries
        self._notes = notes
        self.slots = list(stored.state.slots)
        """Every slot of the execution."""
        self.due = [slot for slot in self.slots if is_due(stored, row, slot)]
        """The slots that this launch has yet to read."""
        self._due = set(self.due)
        concurrency = planner.collection.declaration.concurrency
        self._accounts = Accounts(host, stored, row, concurrency)
        self._cancelled = threading.Event()
        self._futures: dict[str, Future[SqaiError | None]] = {}
        with held:
            with host.ledger.reading() as tables:
                self._waits = tables.waits(epoch_ms(host.clock.now()))
            held.enter_context(host.ledger.database.lock(self._accounts.holder))
            self._pool = held.enter_context(ThreadPoolExecutor(concurrency, "sqai-slot"))
            self._held = held.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cancelled.set()
        self._pool.shutdown(cancel_futures=True)
        with self._held:
            if self._futures and self._row.recaptured:
                # A recapture that was cut short leaves every outcome standing, and so leaves the partition sealed.
                self._try(self._seal)

    def start(self, slots: Iterable[str] | None = None) -> None:
        """Begin reading those of `slots` that are due. By default, all that are."""
        for slot in self.due if slots is None else slots:
            if slot in self._due and slot not in self._futures:
                self._futures[slot] = self._pool.submit(self._read, slot)

    def wait(self, slot: str) -> SlotReport:
        """Read the slot, unless that has begun or isn't needed, and say how it stands."""
        self.start([slot])
        error = self._futures[slot].result() if slot in self._futures else None
        with self._accounts.current() as stored:
            if slot not in stored.state.slots:
                reason = stored.start.excluded.get(slot)
                absent = SlotCoverage(slot, "not_captured" if reason is None else "excluded", reason)
                return SlotReport(absent, "It is not part of this execution.", None, 0, 0, Usage(), False, None)
            attempts = stored.state.attempts_by_slot[slot]
            attempt = stored.last_attempt(slot) if error else stored.deciding_attempt(slot)
            return SlotReport(
                coverage=stored.slot_coverage(slot),
                detail=attempt.detail if attempt else "",
                rule=attempt.failure.rule if attempt and attempt.failure else None,
                attempts=len(attempts),
                attempts_left=stored.state.attempts_left(slot),
                usage=total(Usage(**each["usage"]) for each in attempts),
                was_due=slot in self._due,
                error=Problem.of(error) if error else None,
            )

    def run(self, progress: Callable[[int, int], None] | None = None) -> PartitionReport:
        """Read every due slot, and seal. `progress` is told how many of how many are done."""
        self.start()
        for done, _ in enumerate(as_completed(self._futures.values()), 1):
            if progress:
                progress(done, len(self._futures))
        return self.seal()

    def seal(self) -> PartitionReport:
        """Wait for the slots that were started, and seal if the collection is complete. Else the report says why."""
        errors = [error for future in self._futures.values() if (error := future.result())]
        errors += filter(None, [self._try(self._seal)])
        self._futures.clear()
        report = report_after_launch(self._host, self._planner.collection, self._planner.key)
        report.notes = self._notes
        ours = [error for error in errors if error.code == "storage_failure"]
        if ours or (errors and report.error is None):
            report.error = Problem.of((ours or errors)[0])
        elif report.error is None and report.evidence_cid is None:
            report.error = Problem(code="running", message="Another launch is still reading slots of this execution.")
        return report

    def _read(self, name: str) -> SqaiError | None:
        try:
            with naming(name):
                slot = self._planner.within(self._stored, name)
                dispatcher = SlotDispatcher(self._host, self._accounts, self._stored, slot, self._cancelled)
                dispatcher.run(self._tries or slot.rules.tries, self._waits.get(slot.provider))
        except SqaiError as error:
            # For `status`, since a refusal before dispatch leaves no attempt to say why.
            text = Problem.of(error).model_dump_json()
            self._try(lambda tables, _: tables.set_launch_error(self._row, text))
            return error
        return None

    def _seal(self, tables: Tables, stored: StoredExecution) -> None:
        seal_if_complete(self._host, tables, stored)

    def _try(self, act: Callable[[Tables, StoredExecution], None]) -> StorageError | None:
        try:
            self._accounts.transact(act)
        except StorageError as error:
            return error
        return None
