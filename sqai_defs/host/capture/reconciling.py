"""Settling what dead attempts left reserved, so that their execution can go on."""

from sqai_defs.host.base import Host
from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.evidence.records import Program, decode
from sqai_defs.host.evidence.sealing import seal_if_complete
from sqai_defs.host.evidence.status import partition_lock, reports, standings, standings_in
from sqai_defs.host.evidence.stored import StoredExecution
from sqai_defs.host.reports import PartitionReport
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.execution import Effect
from sqai_defs.protocol.failures import FailureClass, SlotFailure
from sqai_defs.storage.ledger import Tables

_LOST = SlotFailure(
    FailureClass.UNRESOLVED_CONSUMPTION,
    "Its worker was lost, and it was charged all that it had been granted. `capture` reads it again.",
    rule="host.reconciled",
)


def reconcile(host: Host, collection: Collection, key: str, *, force: bool = False) -> PartitionReport:
    """Charge each dead attempt all that it was granted. `force` also takes attempts whose worker holds its lock."""
    charged: set[str] = set()

    def settle(tables: Tables) -> None:
        standing = standings_in(host, tables, collection.name, [key])[key]
        grants = standing.dead + standing.live * force
        if standing.live and not grants:
            raise SqaiError(
                "running",
                f"The worker that is reading slot {standing.live[0].slot} is alive. If it is stuck, use --force.",
                slot=standing.live[0].slot,
            )
        if standing.execution is None:
            return
        stored = StoredExecution(host, tables, standing.execution)
        attempts = []
        for grant in grants:
            program = decode(Program, tables.record(stored.state.slots[grant.slot]["program_definition_cid"]))
            attested = "python" in program.reader["source"]
            attempts.append(stored.attempt_evidence(grant, grant.held, Effect.NONE, None, _LOST, attested=attested))
        if attempts:
            stored.settle(tables, [(attempt, attempt.record(host.key)) for attempt in attempts])
            charged.update(attempt.slot for attempt in attempts)
        seal_if_complete(host, tables, stored)

    host.ledger.write(partition_lock(collection.name, key), settle)
    (report,) = reports(host, collection, standings(host, collection.name, [key]))
    report.notes = [
        f"Charged the lost attempts at {', '.join(sorted(charged))}." if charged else "Nothing was reserved."
    ]
    if report.status == "failed":
        # The partition is unfinished, but reconciling it succeeded.
        report.notes.append(f"`sqai-defs capture {collection.name} -p {key}` resumes the execution.")
        report.error = None
    return report
