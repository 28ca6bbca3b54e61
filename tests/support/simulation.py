"""The real host, ledger and store, around a fake clock, a fake provider and a storage that fails on demand."""

import threading
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from sqai_defs import Project
from sqai_defs.protocol.failures import FailureClass, SlotFailure
from sqai_defs.storage.errors import CommitUnknown, StorageError
from sqai_defs.tables.types import arrow_schema
from tests.support.invariants import Invariants, reservation
from tests.support.projects import SetClock, declare, file_slot


class FakeClock(SetClock):
    """Attempts take the time that the provider says. The calendar may jump without it."""

    elapsed = 0.0

    def monotonic(self):
        return self.elapsed

    def sleep(self, seconds, stop):
        self.advance(seconds=seconds)
        stop.wait(0.001)

    def jump(self, years):
        if 1980 < self.moment.year + years < 2200:
            self.moment += timedelta(days=365 * years)


@dataclass
class Read:
    """What the provider does with one attempt. Each page is one request, and gives one row with the `amount`."""

    amount: int = 1
    pages: int = 1
    bytes: int = 10
    tokens: int = 0
    cost_units: int = 0
    ms: int = 1
    partial: bool = False
    failure: FailureClass | None = None
    retry_after: float | None = None
    meanwhile: object = None
    """Called once the first request has arrived."""


class Viewless(Project):
    def warehouse(self, collections=None):
        """The views take longer than all the rest, and have tests of their own."""


class FaultyDatabase:
    """`fault()` says what becomes of each write: None, `refused`, `lost`, `landed` or `crash`."""

    def __init__(self, database, world):
        self._database = database
        self._world = world
        self.is_dead = False

    def __getattr__(self, name):
        return getattr(self._database, name)

    @contextmanager
    def transaction(self, writing):
        fault = self._world.fault() if writing else None
        self.is_dead |= fault == "crash"
        if self.is_dead or fault == "refused":
            raise StorageError("The disk is gone.")
        with self._database.transaction(writing) as connection:
            yield connection
            if fault == "lost":
                raise CommitUnknown("The commit raised, and didn't land.")
        if writing:
            self._world.watch()
        if fault == "landed":
            raise CommitUnknown("The commit raised, but landed.")


class World:
    """Set `script(slot)` to give each attempt its `Read`, and `fault()` to break writes."""

    def __init__(self, directory, monkeypatch, slots, **keys):
        self.directory = directory
        self.clock = FakeClock("2026-06-01T00:00Z")
        declare(directory, {name: file_slot(name, **rules) for name, rules in slots.items()}, **keys)
        monkeypatch.setattr("sqai_defs.host.capture.attempt.SlotRead", lambda *arguments: _Reading(self, *arguments))
        self.script = lambda slot: Read()
        self.fault = lambda: None
        self.invariants = Invariants(directory)
        self.served = defaultdict(Counter)
        """By attempt id, what the provider was asked for."""
        self.finished = {}
        """By attempt id, the reads that gave their last page."""
        self.violations = []
        self._mutex = threading.Lock()

    @cached_property
    def project(self):
        project = Viewless(self.directory, clock=self.clock)
        project.ledger.database = FaultyDatabase(project.ledger.database, self)
        return project

    def crash(self):
        self.project.ledger.database.is_dead = True

    def watch(self):
        """For other threads, whose failed assertions the host would take for a reader's fault."""
        with self._mutex:
            try:
                self.invariants.check()
            except Exception as error:
                self.violations.append(error)

    def check(self):
        """After a verb has returned."""
        if self.project.ledger.database.is_dead:
            del self.project  # a new process takes over
        self.watch()
        assert not self.violations
        attempts, grants = self.invariants.attempts, self.invariants.grants
        for id, asked in self.served.items():
            if id not in grants:
                charged, failure = attempts[id]["usage"], attempts[id]["failure"]
                assert all(charged[name] >= amount for name, amount in asked.items()), "served, and not charged"
                if not failure or failure["rule"] != "host.reconciled":
                    assert charged["requests"] == asked["requests"], "charged, and not served"
        for id, attempt in attempts.items():
            assert not attempt["result"] or attempt["result"]["rows"] == self.finished[id].pages, "a short result"

    def published(self):
        """Each published slot's amounts."""
        (partition,) = self.project.collections.dataset("orders").partitions
        paths = self.project.collections.locate(partition.parts)
        return {
            part.source: [int(amount) for amount in pq.ParquetFile(path).read()["amount"].to_pylist()]
            for part, path in zip(partition.parts, paths, strict=True)
        }


class _Reading:
    def __init__(self, world, source, request, meter):
        self._world, self._request, self._meter = world, request, meter
        self._read = world.script(request.slot)
        self.partial = ["the file caf\udce9.csv is short"] * self._read.partial

    def __iter__(self):
        world, read, asked = self._world, self._read, Counter()
        page_cost = {"requests": 1, "tokens": read.tokens, "cost_units": read.cost_units}
        for page in range(read.pages):
            self._meter.spend(**page_cost)
            asked.update(page_cost)
            attempt_id, held = reservation(world.directory, self._request.slot)
            if any(amount > held[name] for name, amount in asked.items()):
                world.violations.append(f"{dict(asked)} reached the provider with {held} reserved")
            if page == 0 and attempt_id in world.served:
                world.violations.append(f"attempt {attempt_id} was dispatched twice")
            world.served[attempt_id] = asked
            if read.meanwhile and page == 0:
                read.meanwhile()
            world.clock.elapsed += read.ms / 1000
            self._meter.spend(bytes=read.bytes)
            if read.failure and page == read.pages - 1:
                raise SlotFailure(read.failure, "As scripted.", retry_after=read.retry_after)
            row = {"id": [page], "amount": [Decimal(read.amount)]}
            yield pa.RecordBatch.from_pydict(row, arrow_schema(self._request.schema))
        world.finished[attempt_id] = read
