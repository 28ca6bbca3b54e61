"""Where each partition stands."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqai_defs.host.base import Host
from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.evidence.sealing import why_unsealed
from sqai_defs.host.evidence.stored import StoredExecution, seal_at
from sqai_defs.host.reports import PartitionReport, Problem, Status
from sqai_defs.protocol.dataset import SlotCoverage
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.failures import FailureClass
from sqai_defs.protocol.usage import Usage
from sqai_defs.storage.ledger import ExecutionRow, Grant, PublicationRow, Record, SealRow, Tables


@dataclass
class Standing:
    """One partition, from the ledger's index alone."""

    execution: ExecutionRow | None = None
    newest_seal: SealRow | None = None
    is_sealed: bool = False
    """The newest seal is of the current execution's newest state."""
    publication: PublicationRow | None = None
    live: list[Grant] = field(default_factory=list)
    dead: list[Grant] = field(default_factory=list)
    is_launched: bool = False

    @property
    def status(self) -> Status:
        if self.dead:
            return "blocked"
        if self.live or self.is_launched:
            return "running"
        if not self.is_sealed:
            return "failed" if self.execution else "missing"
        return "integrated" if self.publication and not self.is_stale else "sealed"

    @property
    def is_stale(self) -> bool:
        seal, publication = self.newest_seal, self.publication
        return bool(seal and publication and seal.evidence_cid != publication.evidence_cid)


def standings_in(host: Host, tables: Tables, collection: str, keys: Sequence[str] | None) -> dict[str, Standing]:
    """Of `keys`, or of every partition that has an execution. Exact for a writer; readers use `standings`."""
    found = defaultdict(Standing, {key: Standing() for key in keys or ()})
    for row in tables.executions(collection, keys):
        found[row.partition_key].execution = row
    by_execution = {each.execution.execution_cid: each for each in found.values() if each.execution}
    heads = tables.head_revisions(list(by_execution))
    for seal in tables.seals(collection, keys):
        each = found[seal.partition_key]
        each.newest_seal = seal
        head = each.execution and (each.execution.generation, heads.get(each.execution.execution_cid))
        each.is_sealed = (seal.generation, seal.revision) == head
    for publication in tables.publications(collection, keys):
        found[publication.partition_key].publication = publication
    grants = tables.grants(list(by_execution))
    alive = {holder for holder in {grant.holder for grant in grants} if host.ledger.database.is_locked(holder)}
    for grant in grants:
        each = by_execution[grant.execution_cid]
        (each.live if grant.holder in alive else each.dead).append(grant)
    return dict(found)


def standings(host: Host, collection: str, keys: Sequence[str] | None = None) -> dict[str, Standing]:
    with host.ledger.reading() as tables:
        found = standings_in(host, tables, collection, keys)
    for key, each in found.items():
        if each.status in ("blocked", "failed"):
            # Its worker may have finished and let go of its lock since we read, so look at the lock and read again.
            is_launched = host.ledger.database.is_locked(partition_lock(collection, key))
            with host.ledger.reading() as tables:
                found[key] = standings_in(host, tables, collection, [key])[key]
            found[key].is_launched = is_launched and not found[key].is_sealed
    return found


def with_declared_slots(collection: Collection, key: str, coverage: Sequence[SlotCoverage]) -> list[SlotCoverage]:
    """A slot that belongs to the partition today, and that its execution didn't have, is a gap."""
    had = {slot.source for slot in coverage}
    added = [SlotCoverage(name, "not_captured") for name in collection.active_slots(key) if name not in had]
    return sorted([*coverage, *added]) if added else list(coverage)


def reports(host: Host, collection: Collection, found: dict[str, Standing]) -> list[PartitionReport]:
    with host.ledger.reading() as tables:
        seals = tables.records(each.newest_seal.seal_cid for each in found.values() if each.newest_seal)
        return [_report(host, tables, collection, key, each, seals) for key, each in found.items()]


def report_after_launch(host: Host, collection: Collection, key: str) -> PartitionReport:
    """For the launcher itself, whose own lock doesn't make the partition `running`."""
    with host.ledger.reading() as tables:
        found = standings_in(host, tables, collection.name, [key])
    return reports(host, collection, found)[0]


def _report(
    host: Host, tables: Tables, collection: Collection, key: str, standing: Standing, seals: dict[str, Record]
) -> PartitionReport:
    report = PartitionReport(
        collection=collection.name, partition=key, status=standing.status, budget=collection.budget
    )
    report.binding_cid = standing.publication.binding_cid if standing.publication else None
    if standing.is_sealed and standing.newest_seal:
        seal = seal_at(host, standing.newest_seal, seals[standing.newest_seal.seal_cid])
        report.execution_cid, report.evidence_cid = seal.execution_cid, seal.evidence_cid
        report.state_cid, report.revision = seal.state_cid, seal.revision
        report.usage, report.budget = Usage(**seal.usage), Usage(**seal.budget)
        report.coverage, report.details = seal.coverage, seal.details
    elif standing.execution:
        stored = StoredExecution(host, tables, standing.execution)
        report.execution_cid, report.state_cid, report.revision = stored.cid, stored.state_cid, stored.state.revision
        report.usage, report.budget = stored.state.usage, stored.state.budget
        report.coverage, report.details = stored.coverage(), stored.details()
        if report.status == "failed":
            launch = next(reversed(tables.launches([stored.cid])), None)
            error = Problem.model_validate_json(launch.error) if launch and launch.error else None
            report.error = why_unsealed(stored, error, launch.attempts_before if launch else 0)
    if standing.dead:
        report.error = Problem.of(blocked(collection.name, key, standing.dead[0].slot))
    report.coverage = with_declared_slots(collection, key, report.coverage)
    report.coverage_complete = standing.is_sealed and all(slot.complete for slot in report.coverage)
    return report


def partition_lock(collection: str, key: str) -> str:
    return f"{collection} {key}"


def blocked(collection: str, key: str, slot: str) -> SqaiError:
    return SqaiError(
        FailureClass.UNRESOLVED_CONSUMPTION.value,
        f"An attempt at slot {slot} ended without settling, so what it consumed is unknown. "
        f"Run `sqai-defs reconcile {collection} -p {key}`.",
        slot=slot,
    )
