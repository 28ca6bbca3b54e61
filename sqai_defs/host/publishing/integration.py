"""Integration: verify sealed evidence, reauthorize it, pin and run the Program, and publish in one step."""

import uuid
from collections.abc import Sequence

import msgspec

from sqai_defs.host.base import Host
from sqai_defs.host.clock import stamp
from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.evidence.records import Publication, Results, decode
from sqai_defs.host.evidence.retention import located
from sqai_defs.host.evidence.sealing import find_seal, sealed_execution
from sqai_defs.host.evidence.status import reports, standings, with_declared_slots
from sqai_defs.host.evidence.stored import ReplayedExecution, StoredExecution, publication_at
from sqai_defs.host.publishing.published import as_partition, incompatibility
from sqai_defs.host.publishing.results import ResultProgram
from sqai_defs.host.reports import PartitionReport
from sqai_defs.protocol.cid import Json, cid
from sqai_defs.protocol.dataset import Part, SlotCoverage
from sqai_defs.protocol.errors import ProtocolError, SqaiError, some
from sqai_defs.protocol.shapes import unsealed
from sqai_defs.protocol.union import COVERAGE_SCHEMA, make_binding, make_start_request
from sqai_defs.protocol.values import STRING, Schema, schema_from_wire
from sqai_defs.storage.ledger import PublicationRow, Record, SealRow, Tables


def integrate(
    host: Host,
    collection: Collection,
    key: str,
    *,
    evidence: str | None = None,
    accept_loss: bool = False,
    run_id: str | None = None,
) -> PartitionReport:
    """Publish the partition's newest evidence, or `evidence`. Publishing what is already published changes nothing."""
    policy = host.policy
    if not policy.allows_source(collection.name):
        raise SqaiError("policy_denied_source", f"The policy doesn't allow the source {collection.name}.")
    with host.store_lock():
        row = _chosen_seal(host, collection.name, key, evidence)
        with host.ledger.reading() as tables:
            seal, stored, execution_evidence = sealed_execution(host, tables, row)
            replaced_cid, replaced = _published(host, tables, collection.name, key)
            _authenticate_attempts(tables, stored)
        parts = parts_of(stored)
        located(host, [part.file for part in parts], in_store=True)
        schema = schema_from_wire(stored.union["schema"])
        if reason := incompatibility(collection, key, schema, stored.start.window):
            raise SqaiError("declaration_changed", f"The capture of {key} doesn't fit: {reason}. Capture it again.")
        if replaced and not accept_loss:
            _refuse_loss(key, replaced.coverage, seal.coverage)

        binding = stored_binding(stored, execution_evidence)
        publication = Publication(
            collection=collection.name,
            partition=key,
            sequence=0,
            replaces=replaced_cid,
            seal_cid=row.seal_cid,
            evidence_cid=seal.evidence_cid,
            binding_cid=binding["integration_binding_cid"],
            start_request_cid="",
            results_cid="",
            union_contract_cid=stored.start.union_contract_cid,
            window=stored.start.window,
            coverage=seal.coverage,
            parts=parts,
            policy_cid=cid(policy.model_dump(mode="json")),
            run_id=run_id or uuid.uuid4().hex,
            integrated_at=stamp(host.clock.now()),
        )
        program = ResultProgram(host, collection, policy, [as_partition(collection, publication, schema)])
        request = Record.of(_start_request(binding, program, {**schema, stored.union["source_field"]: STRING}, key))
        if replaced and (replaced.start_request_cid, replaced.policy_cid) == (request.cid, publication.policy_cid):
            publication, notes = replaced, ["This evidence was already published."]
            with host.ledger.reading() as tables:
                answers = decode(Results, tables.record(replaced.results_cid))
        else:
            answers, notes = Results(program.run()), _shrinkage(replaced.coverage if replaced else [], seal.coverage)
            records = [Record.of(unsealed(binding, "integration_binding_cid")), request, answers.record()]
            publication = msgspec.structs.replace(
                publication, start_request_cid=request.cid, results_cid=records[-1].cid
            )
            host.ledger.write(collection.name, lambda tables: _publish(host, tables, publication, records))

    (report,) = reports(host, collection, standings(host, collection.name, [key]))
    if report.evidence_cid != seal.evidence_cid:
        notes.append(f"The published evidence is not of the newest capture, which is {report.status}.")
    report.status, report.error, report.notes, report.results = "integrated", None, notes, answers.answers
    report.execution_cid, report.state_cid, report.revision = seal.execution_cid, seal.state_cid, seal.revision
    report.evidence_cid, report.binding_cid = seal.evidence_cid, publication.binding_cid
    report.usage, report.budget, report.details = stored.state.usage, stored.state.budget, seal.details
    report.coverage = with_declared_slots(collection, key, seal.coverage)
    report.coverage_complete = all(slot.complete for slot in report.coverage)
    return report


def parts_of(stored: ReplayedExecution) -> list[Part]:
    return [Part(name, result.payload, result.file, result.rows) for name, result in stored.results().items()]


def stored_binding(stored: ReplayedExecution, execution_evidence: Json) -> Json:
    manifests = {name: result.manifest() for name, result in stored.results().items()}
    return make_binding(execution_evidence["evidence"], stored.union, manifests)


def _chosen_seal(host: Host, name: str, key: str, evidence: str | None) -> SealRow:
    if evidence is not None:
        with host.ledger.reading() as tables:
            return find_seal(tables, name, evidence, [key])
    standing = standings(host, name, [key])[key]
    if standing.newest_seal and standing.status in ("sealed", "integrated"):
        return standing.newest_seal
    earlier = (
        standing.newest_seal and f" To publish its last sealed evidence, name it: {standing.newest_seal.evidence_cid}"
    )
    raise SqaiError(
        "not_sealed",
        f"{key} is {standing.status}, and only a sealed capture can be integrated. "
        f"`sqai-defs status {name} -p {key}` says more.{earlier or ''}",
    )


def _published(host: Host, tables: Tables, name: str, key: str) -> tuple[str | None, Publication | None]:
    for row in reversed(tables.publications(name, [key])):
        return row.publication_cid, publication_at(host, row, tables.record(row.publication_cid))
    return None, None


def _authenticate_attempts(tables: Tables, stored: StoredExecution) -> None:
    cids = [outcome["attempts"][-1]["attempt_evidence_cid"] for outcome in stored.state.outcomes.values()]
    for record in tables.records(cids).values():
        stored.authenticate_attempt(record)


def _refuse_loss(key: str, published: Sequence[SlotCoverage], candidate: Sequence[SlotCoverage]) -> None:
    rank = {"complete": 2, "partial": 1, None: 0}
    now = {slot.source: slot for slot in candidate}
    losses = {}
    for old in published:
        new = now.get(old.source, SlotCoverage(old.source, "absent"))
        if rank[new.observation_completeness] < rank[old.observation_completeness]:
            losses[old.source] = f"{old.standing} to {new.standing}"
        elif (had := old.rows or 0) > (has := new.rows or 0) and not (has and new.complete):
            # A provider that has forgotten an old window answers with no rows, and calls that complete.
            losses[old.source] = f"{had:,} rows to {has:,}"
    if losses:
        named = some([f"{name} ({change})" for name, change in losses.items()], most=10)
        raise SqaiError(
            "would_lose_data",
            f"The capture of {key} is worse than what is published: {named}. "
            "The published rows stay. Capture it again, or integrate with --accept-loss.",
            slot=next(iter(losses)),
        )


def _shrinkage(published: Sequence[SlotCoverage], candidate: Sequence[SlotCoverage]) -> list[str]:
    """A complete slot may rightly lose rows, but so does one whose glob has lost a file."""
    had = {slot.source: slot.rows or 0 for slot in published}
    fewer = [
        f"{slot.source} ({had[slot.source]:,} to {slot.rows:,})"
        for slot in candidate
        if slot.complete and (slot.rows or 0) < had.get(slot.source, 0)
    ]
    return [f"Fewer rows than before: {some(fewer)}. `sqai-defs history` lists the earlier evidence."] * bool(fewer)


def _start_request(binding: Json, program: ResultProgram, observations: Schema, key: str) -> Json:
    declared = {"observations": {**observations, **program.expects}, "coverage": COVERAGE_SCHEMA}
    try:
        return make_start_request(binding, program.definition, program.plans, declared)
    except ProtocolError as error:
        changed = [name for name, contract in program.expects.items() if observations.get(name) != contract]
        message = f"The declared results need {', '.join(changed)} as typed today, which {key} lacks. Capture it again."
        raise SqaiError(error.code, message) from None


def _publish(host: Host, tables: Tables, publication: Publication, records: list[Record]) -> None:
    name, key = publication.collection, publication.partition
    current_cid, current = _published(host, tables, name, key)
    if current_cid != publication.replaces:
        if current and current.start_request_cid == publication.start_request_cid:
            return  # our own commit, which raised and landed, or a twin launch
        raise SqaiError("publish_conflict", f"Another integration published {key} first. Review it, and launch again.")
    sequence = tables.last_sequence(name) + 1
    record = msgspec.structs.replace(publication, sequence=sequence).record(host.key)
    tables.put_records([*records, record])
    tables.add_publication(
        PublicationRow(name, sequence, key, publication.evidence_cid, publication.binding_cid, record.cid)
    )
