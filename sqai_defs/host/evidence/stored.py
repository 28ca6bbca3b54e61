"""One execution as the ledger holds it: loaded, authenticated, replayed, and extended by signed revisions."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

from sqai_defs.host.base import Host
from sqai_defs.host.evidence.records import (
    Attempt,
    Captured,
    Envelope,
    Failure,
    Publication,
    Scope,
    Seal,
    Start,
    decode,
)
from sqai_defs.protocol.cid import Json
from sqai_defs.protocol.dataset import SlotCoverage
from sqai_defs.protocol.definition import admit_definition, admit_execution
from sqai_defs.protocol.errors import ProtocolError
from sqai_defs.protocol.evidence import coverage_row
from sqai_defs.protocol.execution import Effect, ExecutionState
from sqai_defs.protocol.failures import FailureClass, SlotFailure
from sqai_defs.protocol.union import admit_union
from sqai_defs.protocol.usage import Usage
from sqai_defs.readers.classification import classification_cid
from sqai_defs.storage.errors import Damaged
from sqai_defs.storage.ledger import ExecutionRow, Grant, PublicationRow, Record, RevisionRow, SealRow, Tables

COLLECTION_BUDGET = "host.collection_budget"
"""The rule that an attempt cites when the whole execution's budget stopped it."""

_E = TypeVar("_E", bound=Envelope)


class Authenticator(Protocol):
    def authenticate(self, subject: str, cid: str, signature: str | None) -> None: ...


class Records(Protocol):
    def record(self, cid: str) -> Record: ...

    def records(self, cids: Iterable[str]) -> dict[str, Record]: ...


def signed(host: Authenticator, kind: type[_E], record: Record) -> _E:
    host.authenticate(f"The record {record.cid}", record.cid, record.signature)
    return decode(kind, record)


def check_filing(subject: str, said: Sequence[object], filed: Sequence[object]) -> None:
    """The ledger's rows aren't signed, so each must repeat what its record says."""
    for right, wrong in zip(said, filed, strict=True):
        if right != wrong:
            raise Damaged(subject, f"is filed under {wrong} in place of {right}")


def seal_at(host: Authenticator, row: SealRow, record: Record) -> Seal:
    seal = signed(host, Seal, record)
    said = (seal.collection, seal.partition, seal.generation, seal.revision, seal.evidence_cid)
    check_filing(f"The seal {row.seal_cid}", said, row[:-1])
    return seal


def _with_own_cid(tables: Records, cid: str, member: str) -> Json:
    """A sealed envelope is stored without its own CID, which is then the CID of the stored bytes."""
    return tables.record(cid).body() | {member: cid}


class ReplayedExecution:
    """Starts at revision 0, and moves on by the revisions that it is given."""

    def __init__(self, host: Authenticator, tables: Records, row: ExecutionRow, *, admitting: bool = False) -> None:
        """`admitting` is for an execution whose issuer may not be trusted, so that its envelopes may be anything."""
        self._authenticator = host
        self.row = row
        self.cid = row.execution_cid
        self.start = start = signed(host, Start, tables.record(row.start_cid))
        said = (start.collection, start.partition, start.generation, start.execution_cid)
        check_filing(f"The execution {start.execution_cid}", said, row[:4])
        self.execution = _with_own_cid(tables, self.cid, "collection_execution_cid")
        definition_cid = str(self.execution.get("collection_definition_cid"))
        self.definition = _with_own_cid(tables, definition_cid, "collection_definition_cid")
        self.union = tables.record(start.union_contract_cid).body()
        if admitting:
            admit_execution(self.execution, admit_definition(self.definition))
            admit_union(self.union)
        self.scope = decode(Scope, tables.record(self.execution["scope_cid"]))
        self.state = ExecutionState(self.execution, self.definition)
        self.state_cid = self.state.state_cid()
        self.attempts: dict[str, Attempt] = {}
        self.positions: dict[str, int] = {}
        """Each attempt's place in the ledger, from 0."""

    @property
    def subject(self) -> str:
        return f"Revision {self.state.revision} of execution {self.cid}"

    def authenticate(self, signature: str) -> None:
        """The state is the one that its revision names and its issuer signed."""
        if self.state.state_cid() != self.state_cid:
            raise Damaged(self.subject, "doesn't match its state CID")
        self._authenticator.authenticate(self.subject, self.state_cid, signature)

    def authenticate_attempt(self, record: Record) -> None:
        self._authenticator.authenticate(f"The attempt {record.cid}", record.cid, record.signature)
        if not self.is_its_own(self.attempts[record.cid]):
            raise Damaged(f"The attempt {record.cid}", "is of another execution, Program or schema")

    def apply(self, row: RevisionRow, records: dict[str, Record]) -> None:
        """Replay one stored revision, taking its state CID on trust."""
        subject = f"Revision {self.state.revision + 1} of execution {self.cid}"
        if row.revision != self.state.revision + 1:
            raise Damaged(subject, "is missing")
        if (row.reserved is None) != bool(settled := row.settled.split()) or len(set(settled)) != len(settled):
            raise Damaged(subject, "is neither one reservation nor a settlement of distinct attempts")
        try:
            if row.reserved is not None:
                self.state.reserve(row.reserved, previous=self.state_cid)
            else:
                self._settle({cid: decode(Attempt, records[cid]) for cid in settled})
        except ProtocolError as error:
            raise Damaged(subject, f"breaks the protocol ({error.message})") from None
        self.state_cid = row.state_cid

    def is_its_own(self, attempt: Attempt) -> bool:
        """Whether the attempt names this execution, its scope, and its slot's Program, invocation and schema."""
        slot = self.state.slots[attempt.slot]
        return (
            attempt.execution_cid == self.cid
            and attempt.scope_cid == self.execution["scope_cid"]
            and attempt.program_definition_cid == slot["program_definition_cid"]
            and attempt.invocation_cid == self.execution["invocation_bindings"][attempt.slot]
            and (attempt.result is None or attempt.result.result_schema_cid == slot["result_schema_cid"])
        )

    def last_attempt(self, slot: str) -> Attempt | None:
        attempts = self.state.attempts_by_slot[slot]
        return self.attempts[attempts[-1]["attempt_evidence_cid"]] if attempts else None

    def deciding_attempt(self, slot: str) -> Attempt | None:
        """The attempt behind the slot's outcome or, if it has none, its last."""
        if outcome := self.state.outcomes.get(slot):
            return self.attempts[outcome["attempts"][-1]["attempt_evidence_cid"]]
        return self.last_attempt(slot)

    def results(self) -> dict[str, Captured]:
        """Of the available slots, in canonical order."""
        attempts = [self.deciding_attempt(slot) for slot in self.state.slots if slot in self.state.outcomes]
        return {attempt.slot: attempt.result for attempt in attempts if attempt and attempt.result}

    def unresolved(self) -> list[str]:
        return [slot for slot in self.state.slots if slot not in self.state.outcomes]

    def is_complete(self) -> bool:
        return self.state.reservation is None and not self.unresolved() and bool(self.results())

    def slot_coverage(self, slot: str) -> SlotCoverage:
        attempt = self.deciding_attempt(slot)
        if outcome := self.state.outcomes.get(slot):
            return SlotCoverage(
                **coverage_row(outcome), rows=attempt.result.rows if attempt and attempt.result else None
            )
        if attempt and attempt.failure:
            return SlotCoverage(slot, "failed", attempt.failure.failure)
        return SlotCoverage(slot, "not_captured")

    def coverage(self) -> list[SlotCoverage]:
        excluded = [SlotCoverage(slot, "excluded", reason) for slot, reason in self.start.excluded.items()]
        return sorted([*map(self.slot_coverage, self.state.slots), *excluded])

    def details(self) -> dict[str, str]:
        attempts = filter(None, map(self.deciding_attempt, self.state.slots))
        return {attempt.slot: attempt.detail for attempt in attempts if attempt.detail}

    def spent(self, slot: str) -> str | None:
        """Why this execution can't read the slot again, if so."""
        if self.state.attempts_left(slot) < 1:
            return f"slot {slot} has used all its {self.state.slots[slot]['max_attempts']} attempts"
        attempt, left = self.last_attempt(slot), self.state.remaining
        failure = attempt.failure if attempt else None
        stopped = failure and (failure.failure, failure.rule) == (FailureClass.BUDGET_EXHAUSTED, COLLECTION_BUDGET)
        return "its budget is spent" if stopped or not left.requests or not left.duration_ms else None

    def _settle(self, attempts: dict[str, Attempt]) -> None:
        self.state.settle([attempt.settlement(cid) for cid, attempt in attempts.items()], previous=self.state_cid)
        self.positions |= {cid: position for position, cid in enumerate(attempts, len(self.attempts))}
        self.attempts |= attempts


class StoredExecution(ReplayedExecution):
    def __init__(self, host: Host, tables: Tables, row: ExecutionRow, *, upto: int | None = None) -> None:
        """Load the newest state, or the one at revision `upto`."""
        super().__init__(host, tables, row)
        self._host = host
        self.catch_up(tables, upto=upto)

    def catch_up(self, tables: Tables, *, upto: int | None = None) -> None:
        """Apply the revisions that others have added.

        The last state binds the whole attempt ledger, so checking its CID and signature authenticates all of them.
        """
        rows = [row for row in tables.revisions(self.cid, self.state.revision) if upto is None or row.revision <= upto]
        if not rows or (rows[0].revision, rows[0].state_cid) != (self.state.revision, self.state_cid):
            raise Damaged(self.subject, "is missing or altered")
        if len(rows) == 1:
            return
        records = tables.records(cid for row in rows[1:] for cid in row.settled.split())
        for row in rows[1:]:
            self.apply(row, records)
        self.authenticate(rows[-1].signature)

    def reserve(self, tables: Tables, slot: str) -> None:
        self.state.reserve(slot, previous=self.state_cid)
        self._add_revision(tables, reserved=slot)

    def settle(self, tables: Tables, attempts: Sequence[tuple[Attempt, Record]]) -> None:
        """Ledger the attempts as one revision, and release their grants."""
        self._settle({record.cid: attempt for attempt, record in attempts})
        tables.put_records(record for _, record in attempts)
        self._add_revision(tables, settled=" ".join(record.cid for _, record in attempts))
        tables.drop_grants(self.cid, [attempt.slot for attempt, _ in attempts])

    def attempt_evidence(
        self,
        grant: Grant,
        usage: Usage,
        effect: Effect,
        result: Captured | None = None,
        failure: SlotFailure | None = None,
        *,
        attested: bool,
    ) -> Attempt:
        return Attempt(
            attempt_id=grant.attempt_id,
            run_id=grant.launch_id,
            slot=grant.slot,
            execution_cid=self.cid,
            scope_cid=self.execution["scope_cid"],
            program_definition_cid=self.state.slots[grant.slot]["program_definition_cid"],
            invocation_cid=self.execution["invocation_bindings"][grant.slot],
            started_at=grant.started_at,
            usage=usage.wire(),
            effect=effect,
            result=result,
            failure=None if failure is None else Failure.of(failure, classification_cid()),
            effect_free="attested" if attested else "checked",
        )

    def _add_revision(self, tables: Tables, *, reserved: str | None = None, settled: str = "") -> None:
        self.state_cid = self.state.state_cid()
        signature = self._host.key.sign(self.state_cid)
        tables.add_revision(RevisionRow(self.cid, self.state.revision, self.state_cid, signature, reserved, settled))


def publication_at(host: Authenticator, row: PublicationRow, record: Record) -> Publication:
    found = signed(host, Publication, record)
    said = (found.collection, found.sequence, found.partition, found.evidence_cid, found.binding_cid)
    check_filing(f"The publication {record.cid}", said, row[:-1])
    return found
