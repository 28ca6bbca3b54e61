"""Verifying a project's own state. It changes nothing, and holds the ledger only for moments, so work can go on."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from sqai_defs.host.base import TRUSTED_KEYS, Host
from sqai_defs.host.evidence.records import Publication, Removal, decode
from sqai_defs.host.evidence.rotation import given_keys, trusted_keys
from sqai_defs.host.evidence.stored import signed
from sqai_defs.host.publishing.warehouse import kept_heads, warehouse_path
from sqai_defs.host.verification.audit import Audit
from sqai_defs.host.verification.chain import Index, audit_partition, audit_succession
from sqai_defs.host.verification.disclosure import Authority, ResultAuthority, audit_authority
from sqai_defs.host.verification.heads import audit_heads, parsed_heads
from sqai_defs.host.verification.payloads import audit_payloads
from sqai_defs.host.verification.report import Step, Verification
from sqai_defs.storage.database import STORE_LOCK
from sqai_defs.storage.errors import Damaged
from sqai_defs.storage.ledger import Record, intact
from sqai_defs.storage.sqlite import SqliteDatabase
from sqai_defs.storage.store import ResultShelf

_RECORDS_AT_ONCE = 2000
_GC_SECONDS = 600

TRUST_IN_A_PROJECT = f"If the key is yours, add it to {TRUSTED_KEYS}."


def project_audit(host: Host, trusted: Collection[str]) -> Audit:
    def fetch(cids: Sequence[str]) -> dict[str, Record]:
        with host.ledger.reading() as tables:
            return tables.unchecked_records(cids)

    return Audit(fetch, trusted, without=Step.ENVELOPES)


def audit_removals(audit: Audit, removal_cids: Sequence[str]) -> dict[str, str]:
    """The files that a retention removed, each with the record that says so."""
    removed: dict[str, str] = {}
    for cid in removal_cids:
        with audit.examining(Step.RECORDS, f"The record {cid}"):
            removed |= dict.fromkeys(signed(audit, Removal, audit.record(cid)).files, cid)
    return removed


def verify_project(
    host: Host, collection: str | None, partitions: Sequence[str] | None, heads: Sequence[str], keys: Sequence[str]
) -> Verification:
    heads = parsed_heads(heads)
    audit = project_audit(host, given_keys(keys) or trusted_keys(host))
    inspection = _Inspection(host, audit, collection, partitions)
    with audit.examining(Step.RECORDS, "The ledger"):
        database = host.ledger.database
        with database.lock(STORE_LOCK, shared=True, wait=_GC_SECONDS):
            inspection.run()
    audit_heads(audit, heads)
    return audit.finish("It is none of the keys that you gave." if keys else TRUST_IN_A_PROJECT)


class _Inspection:
    def __init__(self, host: Host, audit: Audit, collection: str | None, partitions: Sequence[str] | None) -> None:
        self._host = host
        self._audit = audit
        self._collection = collection
        self._keys = None if partitions is None else set(partitions)
        self._policy = host.policy
        self._results = ResultAuthority(host)

    def run(self) -> None:
        host, audit = self._host, self._audit
        if isinstance(host.ledger.database, SqliteDatabase):
            with audit.examining(Step.RECORDS, "The ledger"):
                host.ledger.database.check_pages()
        with host.ledger.reading() as tables:
            # Listed first, so that what is added while we work isn't taken for something that lost its place.
            stored = tables.record_cids(signed_only=self._collection is not None)
            partitions, removals = tables.partitions(), tables.removals()
        for name, key in partitions:
            if self._covers(name, key):
                with audit.examining(Step.RECORDS, f"The ledger's index of {name} {key}"):
                    self._partition(name, key)
        for name in dict.fromkeys(each.collection for each in audit.partitions):
            self._sequence(name)
        audit_payloads(audit, host.store.objects, audit_removals(audit, removals))
        self._strays([cid for cid in stored if cid not in audit.referred])
        self._warehouse()
        shelf = ResultShelf(host.store.objects)
        for name in shelf.names() if self._collection is None else ():
            audit.count(Step.PAYLOADS)
            with audit.examining(Step.PAYLOADS, f"The stored result {name}"):
                shelf.read(name)
        if not audit.partitions:
            audit.notes.append("Nothing has been captured here, so there was no evidence to verify.")

    def _covers(self, name: object, key: object) -> bool:
        return self._collection in (None, name) and (self._keys is None or key in self._keys)

    def _partition(self, name: str, key: str) -> None:
        audit = self._audit
        with self._host.ledger.reading() as tables:
            index = Index.read(tables, name, key)
            grants = tables.grants([row.execution_cid for row in index.executions])
        partition = audit_partition(audit, index, grants)
        with audit.within(partition):
            audit_succession(audit, index)
            audit_authority(audit, name, Authority.of(self._policy, name))
            if partition.binding_cid and self._policy.allows_source(name):
                published = index.publications[-1].publication_cid
                request = audit.record(decode(Publication, audit.record(published)).start_request_cid)
                self._results.audit(audit, published, request.body())

    def _sequence(self, name: str) -> None:
        with self._audit.examining(Step.PUBLICATIONS, f"The publications of {name}"):
            with self._host.ledger.reading() as tables:
                rows = tables.publications(name)
            for sequence, row in enumerate(rows, 1):
                if row.sequence != sequence:
                    raise Damaged(f"Publication number {sequence} of {name}", "is missing")

    def _strays(self, cids: list[str]) -> None:
        """A record is written with the row that refers to it, so one that is left over has lost that row."""
        audit = self._audit
        owners = {(each.collection, each.partition): each for each in audit.partitions}
        executions = {each.execution_cid for each in owners.values()}
        for start in range(0, len(cids), _RECORDS_AT_ONCE):
            for cid, record in audit.fetch(cids[start : start + _RECORDS_AT_ONCE]).items():
                with audit.examining(Step.RECORDS, f"The record {cid}"):
                    if self._collection is None:
                        intact(cid, record)
                    if record.signature is not None and self._is_ours(record, executions):
                        raise Damaged(f"The record {cid}", "is signed, but the ledger has lost the row that files it")

    def _is_ours(self, record: Record, executions: set[str | None]) -> bool:
        if self._collection is None:
            return True
        with suppress(Damaged):
            body = record.body()
            if isinstance(key := body.get("partition"), str):
                return self._covers(body.get("collection"), key)
            return str(body.get("execution_cid")) in executions
        return False

    def _warehouse(self) -> None:
        audit = self._audit
        with audit.examining(Step.HEADS, f"The file {warehouse_path(self._host)}"):
            for name, kept in kept_heads(self._host).items():
                if self._collection in (None, name):
                    audit.count(Step.HEADS, len(kept.states) + bool(kept.sequence))
                    with self._host.ledger.reading() as tables:
                        lost = kept.missing_from(tables, name)
                    for subject in lost:
                        problem = "is known to warehouse.duckdb, but not to the ledger, which may be an older copy"
                        audit.find(Step.HEADS, subject, problem, "ledger_behind")
