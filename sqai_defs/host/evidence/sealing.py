"""Sealing a complete state as evidence, finding it again, and saying why a collection has none."""

from collections.abc import Sequence

from sqai_defs.host.base import Host
from sqai_defs.host.clock import stamp
from sqai_defs.host.evidence.records import Seal
from sqai_defs.host.evidence.stored import ReplayedExecution, StoredExecution, seal_at
from sqai_defs.host.reports import Problem
from sqai_defs.protocol.cid import Json
from sqai_defs.protocol.errors import SqaiError, some
from sqai_defs.protocol.evidence import make_execution_evidence
from sqai_defs.protocol.failures import TOLERABLE, FailureClass
from sqai_defs.storage.errors import Damaged
from sqai_defs.storage.ledger import SealRow, Tables


def seal_if_complete(host: Host, tables: Tables, stored: StoredExecution) -> None:
    """Sealing the same state again changes nothing."""
    row, state = stored.row, stored.state
    if not stored.is_complete() or tables.grants([stored.cid]):
        return
    if any(seal[2:4] == (row.generation, state.revision) for seal in tables.seals(row.collection, [row.partition_key])):
        return
    evidence = make_execution_evidence(state.envelope(), stored.definition)
    seal = seal_of(stored, evidence, stamp(host.clock.now()))
    record = seal.record(host.key)
    tables.put_records([record])
    tables.add_seal(SealRow(*row[:3], state.revision, seal.evidence_cid, record.cid))


def seal_of(stored: ReplayedExecution, evidence: Json, sealed_at: str) -> Seal:
    row, state = stored.row, stored.state
    return Seal(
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
        sealed_at=sealed_at,
    )


def find_seal(tables: Tables, collection: str, evidence_cid: str, keys: Sequence[str] | None = None) -> SealRow:
    """By an evidence CID, or by enough of its start to tell it from the others."""
    prefix = "sha256:" + evidence_cid.removeprefix("sha256:")
    found = {row.evidence_cid: row for row in tables.seals(collection, keys) if row.evidence_cid.startswith(prefix)}
    if len(found) != 1 or len(prefix) < len("sha256:") + 8:
        where = collection + (f" {keys[0]}" if keys and len(keys) == 1 else "")
        raise SqaiError(
            "unknown_evidence",
            f"{evidence_cid!r:.80} doesn't name one sealed evidence of {where}. "
            f"`sqai-defs history {collection}` lists them; give at least 8 digits.",
        )
    return next(iter(found.values()))


def sealed_execution(host: Host, tables: Tables, row: SealRow) -> tuple[Seal, StoredExecution, Json]:
    """The seal, its execution at the sealed revision, and its execution evidence, rebuilt and found to agree."""
    seal = seal_at(host, row, tables.record(row.seal_cid))
    executions = [each for each in tables.executions(row.collection, [row.partition_key]) if each[:3] == row[:3]]
    if not executions:
        raise Damaged(f"The execution {seal.execution_cid}", "is missing from the ledger")
    stored = StoredExecution(host, tables, executions[0], upto=seal.revision)
    if stored.state_cid != seal.state_cid:
        raise Damaged(f"The seal {row.seal_cid}", "is not of a state in the ledger")
    evidence = make_execution_evidence(stored.state.envelope(), stored.definition)
    if evidence["execution_evidence_cid"] != seal.execution_evidence_cid:
        raise Damaged(f"The seal {row.seal_cid}", "doesn't match the evidence of its state")
    return seal, stored, evidence


def why_unsealed(stored: StoredExecution, launch_error: Problem | None, attempts_before: int = 0) -> Problem:
    """The last launch began after `attempts_before` attempts. What stopped it says more than older failures do."""
    unresolved, details = stored.unresolved(), stored.details()
    if not unresolved and not stored.results():
        # If a resume was stopped on our side, such as by a budget, the earlier outages are not what needs mending.
        unresolved = [name for name in stored.state.slots if stored.last_attempt(name) != stored.deciding_attempt(name)]
    if not unresolved and not stored.results() and launch_error is None:
        causes = [
            f"{name} ({outcome['failure']}: {details[name]})" for name, outcome in sorted(stored.state.outcomes.items())
        ]
        message = f"Every slot is unavailable, and a collection needs one that succeeded: {some(causes)}."
        return Problem(code="all_unavailable", message=message, slot=next(iter(stored.state.slots)))
    failed = [(name, last.failure) for name in unresolved if (last := stored.last_attempt(name)) and last.failure]
    recent = {attempt.slot for attempt in list(stored.attempts.values())[attempts_before:]}
    # A cancellation is usually the echo of something else.
    failed.sort(key=lambda each: (each[0] not in recent, each[1].failure == FailureClass.CANCELLED))
    if launch_error and launch_error.slot not in recent.intersection(dict(failed)):
        return launch_error
    if not failed:
        return Problem(code="unfinished", message="The launch ended before it sealed. `capture` resumes it.")
    (name, failure), others = failed[0], [f"{name} ({failure.failure})" for name, failure in failed[1:]]
    subject = "Required slot" if failure.failure in TOLERABLE and stored.state.slots[name]["required"] else "Slot"
    message = f"{subject} {name}: {failure.message}" + (f" Also failed: {some(others)}." if others else "")
    return Problem(code=failure.failure, message=message, slot=name)
