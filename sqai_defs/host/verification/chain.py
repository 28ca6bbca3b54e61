"""One partition's evidence, rebuilt from its first revision: executions, states, seals and publications."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from sqai_defs.host.evidence.records import Invocation, Program, Publication, Results, Seal, decode
from sqai_defs.host.evidence.sealing import seal_of
from sqai_defs.host.evidence.stored import ReplayedExecution, publication_at, seal_at
from sqai_defs.host.publishing.integration import parts_of, stored_binding
from sqai_defs.host.verification.audit import Audit, Claim, Payload
from sqai_defs.host.verification.report import Step, VerifiedPartition
from sqai_defs.protocol.cid import cid
from sqai_defs.protocol.dataset import Part
from sqai_defs.protocol.evidence import make_execution_evidence
from sqai_defs.protocol.execution import admit_state
from sqai_defs.protocol.usage import total
from sqai_defs.storage.errors import Damaged
from sqai_defs.storage.keys import signer_of
from sqai_defs.storage.ledger import ExecutionRow, Grant, PublicationRow, RevisionRow, SealRow, Tables


class Index(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The ledger's rows for one partition, oldest first. The records that they name never change."""

    collection: str
    partition: str
    executions: list[ExecutionRow]
    revisions: list[RevisionRow]
    seals: list[SealRow]
    publications: list[PublicationRow]

    @classmethod
    def read(cls, tables: Tables, collection: str, key: str) -> "Index":
        executions = tables.executions(collection, [key])
        revisions = [revision for row in executions for revision in tables.revisions(row.execution_cid)]
        seals, publications = tables.seals(collection, [key]), tables.publications(collection, [key])
        return cls(collection, key, executions, revisions, seals, publications)

    def referred(self) -> list[str]:
        return [
            *(row.start_cid for row in self.executions),
            *(attempt for row in self.revisions for attempt in row.settled.split()),
            *(row.seal_cid for row in self.seals),
            *(row.publication_cid for row in self.publications),
        ]


class _Sealed(NamedTuple):
    """What a publication of one seal must say."""

    seal: Seal
    binding_cid: str
    union_cid: str
    window: tuple[str, str] | None
    parts: list[Part]


def replay(audit: Audit, index: Index, row: ExecutionRow) -> Iterator[ReplayedExecution]:
    """The execution at each of its revisions in turn. It is one object, which moves on."""
    stored = ReplayedExecution(audit, audit, row, admitting=True)
    revisions = [revision for revision in index.revisions if revision.execution_cid == row.execution_cid]
    if not revisions or revisions[0] != (stored.cid, 0, stored.state_cid, revisions[0].signature, None, ""):
        raise Damaged(stored.subject, "is missing or altered")
    records = audit.records(attempt for revision in revisions for attempt in revision.settled.split())
    for revision in revisions:
        if revision is not revisions[0]:
            stored.apply(revision, records)
        stored.authenticate(revision.signature)
        for attempt_cid in revision.settled.split():
            stored.authenticate_attempt(records[attempt_cid])
        yield stored


def audit_partition(audit: Audit, index: Index, grants: Sequence[Grant] = ()) -> VerifiedPartition:
    """`index` may be a part of the partition's history. `audit_succession` is for the whole."""
    partition = VerifiedPartition(collection=index.collection, partition=index.partition)
    audit.partitions.append(partition)
    with audit.within(partition):
        with suppress(Damaged):  # each is noted, and what doesn't depend on it can still be checked
            audit.records(index.referred())
        _Partition(audit, index, partition).run(grants)
    return partition


def audit_succession(audit: Audit, index: Index) -> None:
    """No execution or publication is missing from between the others."""
    for generation, row in enumerate(index.executions, 1):
        if row.generation != generation:
            audit.find(Step.STATES, f"Execution number {generation} of {index.partition}", "is missing")
            break
    previous = None
    for each in index.publications:
        subject = f"The publication {each.publication_cid}"
        with audit.examining(Step.PUBLICATIONS, subject):
            replaces = decode(Publication, audit.record(each.publication_cid)).replaces
            if replaces != previous:
                raise Damaged(subject, f"replaces {replaces or 'nothing'}, but follows {previous or 'nothing'}")
        previous = each.publication_cid


class _Partition:
    def __init__(self, audit: Audit, index: Index, report: VerifiedPartition) -> None:
        self._audit = audit
        self._index = index
        self._report = report
        self._unreached = {(row.generation, row.revision): row for row in index.seals}
        self._sealed: dict[str, _Sealed] = {}

    def run(self, grants: Sequence[Grant]) -> None:
        audit = self._audit
        for row in self._index.executions:
            with audit.examining(Step.STATES, f"The execution {row.execution_cid}"):
                self._execution(row, [grant for grant in grants if grant.execution_cid == row.execution_cid])
        for filed in self._unreached.values():
            with audit.examining(Step.SEALS, subject := f"The seal {filed.seal_cid}"):
                seal = seal_at(audit, filed, audit.record(filed.seal_cid))
                state = f"revision {seal.revision} of execution {seal.execution_cid}"
                raise Damaged(subject, f"is of {state}, which is missing or doesn't hold")
        for publication in self._index.publications:
            audit.count(Step.PUBLICATIONS)
            with audit.examining(Step.PUBLICATIONS, f"The publication {publication.publication_cid}"):
                self._publication(publication)

    def _execution(self, row: ExecutionRow, grants: list[Grant]) -> None:
        audit, report = self._audit, self._report
        for stored in replay(audit, self._index, row):
            audit.count(Step.STATES)
            audit.heads.add(stored.state_cid)
            report.execution_cid, report.state_cid, report.evidence_cid = stored.cid, stored.state_cid, None
            if seal := self._unreached.pop((row.generation, stored.state.revision), None):
                audit.count(Step.SEALS)
                with audit.examining(Step.SEALS, f"The seal {seal.seal_cid}"):
                    self._seal(seal, stored)
        # The state machine made this state, and the admission of states from elsewhere is its independent check.
        admit_state(stored.state.envelope(), stored.execution, stored.definition)
        self._bindings(stored)
        report.excluded = stored.start.excluded
        self._attempts(stored)
        if not total(grant.held for grant in grants).within(stored.state.remaining):
            raise Damaged(f"The grants of execution {stored.cid}", "exceed what is left of its budget")
        audit.heads.add(stored.cid)
        if row is self._index.executions[-1]:
            self._rely_on(parts_of(stored), stored.start.union_contract_cid)

    def _bindings(self, stored: ReplayedExecution) -> None:
        """The execution's Programs, invocations, scope and accounting contract are there, and are its own."""
        start, scope, slots = stored.start, stored.scope, stored.state.slots
        subject = f"The execution {stored.cid}"
        programs = self._audit.records(slot["program_definition_cid"] for slot in slots.values())
        schemas = {decode(Program, record).result_schema_cid for record in programs.values()}
        if schemas | {slot["result_schema_cid"] for slot in slots.values()} != {cid(stored.union["schema"])}:
            raise Damaged(subject, "has a Program of another schema than its union contract's")
        invocations = {
            name: cid(Invocation(slot["program_definition_cid"], name, start.partition, start.window).wire())
            for name, slot in slots.items()
        }
        if invocations != stored.execution["invocation_bindings"]:
            raise Damaged(subject, "binds invocations of other Programs or another window")
        self._audit.record(stored.execution["accounting_contract_cid"])
        issuer = signer_of(self._audit.record(stored.row.start_cid).signature, stored.row.start_cid)
        if issuer not in (scope.host_key, None):
            self._audit.find(
                Step.SIGNATURES, subject, "was started by another key than its scope names", "wrong_issuer"
            )
        if (scope.collection, scope.partition) != stored.row[:2]:
            raise Damaged(subject, "has the scope of another partition")

    def _attempts(self, stored: ReplayedExecution) -> None:
        attempts = list(stored.attempts.values())
        if len({attempt.attempt_id for attempt in attempts}) != len(attempts):
            raise Damaged(f"The execution {stored.cid}", "charges one attempt twice")
        attested = {attempt.slot for attempt in attempts if attempt.effect_free == "attested"}
        self._report.attested = sorted(attested.union(self._report.attested))
        for attempt in attempts:
            if result := attempt.result:
                payload = Payload(result.file, result.payload, result.rows, stored.start.union_contract_cid)
                self._audit.payloads.setdefault(payload, Claim(stored.union, self._report, attempt.slot))

    def _rely_on(self, parts: list[Part], union_cid: str) -> None:
        for part in parts:
            if claim := self._audit.payloads.get(Payload(part.file, part.payload, part.rows, union_cid)):
                claim.is_current = True

    def _seal(self, row: SealRow, stored: ReplayedExecution) -> None:
        seal = seal_at(self._audit, row, self._audit.record(row.seal_cid))
        evidence = make_execution_evidence(stored.state.envelope(), stored.definition)
        if seal != seal_of(stored, evidence, seal.sealed_at):
            raise Damaged(f"The seal {row.seal_cid}", "doesn't match the evidence of its state")
        binding_cid = stored_binding(stored, evidence)["integration_binding_cid"]
        start = stored.start
        self._sealed[row.seal_cid] = _Sealed(
            seal, binding_cid, start.union_contract_cid, start.window, parts_of(stored)
        )
        self._audit.heads |= {seal.evidence_cid, seal.execution_evidence_cid}
        self._report.evidence_cid = seal.evidence_cid

    def _publication(self, row: PublicationRow) -> None:
        audit, subject = self._audit, f"The publication {row.publication_cid}"
        found = publication_at(audit, row, audit.record(row.publication_cid))
        records = audit.records([found.binding_cid, found.start_request_cid, found.results_cid])
        sealed = self._sealed.get(found.seal_cid)
        if sealed is None:
            raise Damaged(subject, f"is of the seal {found.seal_cid}, which is missing or doesn't hold")
        said = (found.evidence_cid, found.coverage, found.binding_cid, found.union_contract_cid, found.window)
        if (*said, found.parts) != (sealed.seal.evidence_cid, sealed.seal.coverage, *sealed[1:]):
            raise Damaged(subject, "doesn't follow from the evidence that it names")
        request, answers = records[found.start_request_cid].body(), decode(Results, records[found.results_cid]).answers
        plans = {name: answer.get("invocation_hash") for name, answer in answers.items()}
        if (request.get("integration_binding_cid"), request.get("plans")) != (found.binding_cid, plans):
            raise Damaged(subject, "has results of another binding or plan than its start request pinned")
        audit.heads |= {found.binding_cid, row.publication_cid}
        if row is self._index.publications[-1]:
            self._report.binding_cid = found.binding_cid
            self._rely_on(found.parts, found.union_contract_cid)
