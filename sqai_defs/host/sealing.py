"""Sealing a complete state as evidence, or saying why the collection failed."""

from sqai_defs.host.base import Host
from sqai_defs.host.clock import stamp
from sqai_defs.host.records import Seal
from sqai_defs.host.reports import Problem
from sqai_defs.host.stored import StoredExecution
from sqai_defs.protocol.evidence import make_execution_evidence
from sqai_defs.protocol.failures import TOLERABLE, FailureClass
from sqai_defs.storage.ledger import SealRow, Tables

_MOST_NAMED = 5


def seal_if_complete(host: Host, tables: Tables, stored: StoredExecution) -> None:
    """Sealing the same state again changes nothing."""
    row, state = stored.row, stored.state
    if not stored.is_complete() or tables.grants([stored.cid]):
        return
    if any(seal[2:4] == (row.generation, state.revision) for seal in tables.seals(row.collection, [row.partition_key])):
        return
    evidence = make_execution_evidence(state.envelope(), stored.definition)
    seal = Seal(
        collection=row.collection,
        partition=row.partition_key,
        generation=row.generation,
        execution_cid=stored.cid,
        revision=state.revision,
        state_cid=stored.state_cid,
        evidence_cid=evidence["evidence"]["collection_evidence_cid"],
        execution_evidence_cid=evidence["execution_evidence_cid"],
        usage=state.usage.wire(),
        budget=state.budget.wire(),
        coverage=stored.coverage(),
        details=stored.details(),
        sealed_at=stamp(host.clock.now()),
    )
    record = seal.record(host.key)
    tables.put_records([record])
    tables.add_seal(SealRow(*row[:3], state.revision, seal.evidence_cid, record.cid))


def why_unsealed(stored: StoredExecution, launch_error: Problem | None) -> Problem:
    unresolved, details = stored.unresolved(), stored.details()
    if not unresolved and not stored.results():
        causes = [
            f"{name} ({outcome['failure']}: {details[name]})" for name, outcome in sorted(stored.state.outcomes.items())
        ]
        message = f"Every slot is unavailable, and a collection needs one that succeeded: {_some(causes)}"
        return Problem(code="all_unavailable", message=message, slot=next(iter(stored.state.slots)))
    failed = [(name, last.failure) for name in unresolved if (last := stored.last_attempt(name)) and last.failure]
    # A cancellation is usually the echo of something else.
    failed.sort(key=lambda each: each[1].failure == FailureClass.CANCELLED)
    if launch_error and launch_error.slot not in dict(failed):
        return launch_error
    if not failed:
        return Problem(code="unfinished", message="The launch ended before it sealed. `capture` resumes it.")
    (name, failure), others = failed[0], [f"{name} ({failure.failure})" for name, failure in failed[1:]]
    subject = "Required slot" if failure.failure in TOLERABLE and stored.state.slots[name]["required"] else "Slot"
    message = f"{subject} {name}: {failure.message}" + (f" Also failed: {_some(others)}" if others else "")
    return Problem(code=failure.failure, message=message, slot=name)


def _some(items: list[str]) -> str:
    more = f" and {len(items) - _MOST_NAMED} more" if len(items) > _MOST_NAMED else ""
    return f"{', '.join(items[:_MOST_NAMED])}{more}."
