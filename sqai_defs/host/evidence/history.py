"""`history`: what happened to each partition, in the ledger's order."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal

from sqai_defs.host.base import Host
from sqai_defs.host.evidence.stored import StoredExecution, publication_at, seal_at
from sqai_defs.host.reports import Reported
from sqai_defs.protocol.dataset import SlotCoverage
from sqai_defs.storage.ledger import ExecutionRow, Tables


class Event(Reported):
    at: str
    event: Literal["started", "attempted", "sealed", "integrated"]
    execution: int
    """Which of the partition's executions, from 1."""
    cid: str
    """Of the execution, the attempt's evidence, the sealed evidence, or the binding."""
    summary: str
    slot: str | None = None
    run_id: str | None = None
    usage: dict[str, int] | None = None


class PartitionHistory(Reported):
    partition: str
    events: list[Event]


class History(Reported):
    partitions: list[PartitionHistory]


def history(host: Host, collection: str, keys: Sequence[str] | None) -> History:
    with host.ledger.reading() as tables:
        rows = sorted(tables.executions(collection, keys))
    partitions = []
    for key, executions in groupby(rows, key=lambda row: row.partition_key):
        with host.ledger.reading() as tables:
            events = [event for row in executions for event in _captures(host, tables, row)]
            for integration in _integrations(host, tables, collection, key):
                # The ledger doesn't order integrations among captures, so the clock must.
                later = (index for index, event in enumerate(events) if event.at > integration.at)
                events.insert(next(later, len(events)), integration)
        partitions.append(PartitionHistory(partition=key, events=events))
    return History(partitions=partitions)


def _captures(host: Host, tables: Tables, row: ExecutionRow) -> Iterator[Event]:
    stored, number = StoredExecution(host, tables, row), row.generation
    without = "".join(f", without {slot} ({reason})" for slot, reason in stored.start.excluded.items())
    summary = f"{len(stored.state.slots)} slots{without}"
    yield Event(at=stored.start.started_at, event="started", execution=number, cid=stored.cid, summary=summary)
    seals = {seal.revision: seal for seal in tables.seals(row.collection, [row.partition_key]) if seal[:3] == row[:3]}
    for revision in tables.revisions(stored.cid):
        for cid in revision.settled.split():
            attempt = stored.attempts[cid]
            if attempt.result:
                summary = f"{_rows(attempt.result.rows)}, {attempt.result.completeness}"
            else:
                summary = attempt.failure.failure if attempt.failure else ""
            yield Event(
                at=attempt.started_at,
                event="attempted",
                execution=number,
                cid=cid,
                summary=f"{summary}: {attempt.detail}" if attempt.detail else summary,
                slot=attempt.slot,
                run_id=attempt.run_id,
                usage=attempt.usage,
            )
        if found := seals.get(revision.revision):
            seal = seal_at(host, found, tables.record(found.seal_cid))
            summary = _tally(seal.coverage)
            yield Event(
                at=seal.sealed_at,
                event="sealed",
                execution=number,
                cid=seal.evidence_cid,
                summary=summary,
                usage=seal.usage,
            )


def _integrations(host: Host, tables: Tables, collection: str, key: str) -> Iterator[Event]:
    generations = {seal.seal_cid: seal.generation for seal in tables.seals(collection, [key])}
    for row in tables.publications(collection, [key]):
        published = publication_at(host, row, tables.record(row.publication_cid))
        yield Event(
            at=published.integrated_at,
            event="integrated",
            execution=generations.get(published.seal_cid, 0),
            cid=published.binding_cid,
            summary=f"{_tally(published.coverage)}, from {published.evidence_cid.removeprefix('sha256:')[:12]}",
            run_id=published.run_id,
        )


def _tally(coverage: Sequence[SlotCoverage]) -> str:
    complete, rows = sum(slot.complete for slot in coverage), sum(slot.rows or 0 for slot in coverage)
    return f"{_rows(rows)}, {complete} of {len(coverage)} slots complete"


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
