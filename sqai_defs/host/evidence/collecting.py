"""`gc`: removing stored files. The ledger itself is never pruned."""

from datetime import timedelta
from functools import partial

from pydantic import Field

from sqai_defs.host.base import Host
from sqai_defs.host.clock import stamp
from sqai_defs.host.evidence.records import Removal
from sqai_defs.host.evidence.retention import removals
from sqai_defs.host.evidence.sealing import sealed_execution
from sqai_defs.host.evidence.stored import StoredExecution, publication_at
from sqai_defs.host.reports import Reported
from sqai_defs.protocol.errors import UsageError
from sqai_defs.protocol.quantities import milliseconds
from sqai_defs.storage.ledger import Tables
from sqai_defs.storage.objects import Listed, LocalObjects, Objects
from sqai_defs.storage.store import rows_name

_DRAFT_SECONDS = 3600


class Collected(Reported):
    dry_run: bool
    files: int
    bytes: int
    removed: list[str] = Field(default_factory=list)
    written_off: list[str] = Field(default_factory=list)
    """Superseded files that were lost already, and that `verify` no longer looks for."""


def collect(host: Host, retention: str | None, *, dry_run: bool) -> Collected:
    now, objects = host.clock.now(), host.store.objects
    try:
        horizon = None if retention is None else now - timedelta(milliseconds=milliseconds(retention))
    except (ValueError, OverflowError) as error:
        raise UsageError("invalid_call", f"The retention {error}.") from None
    older_than = stamp(horizon) if horizon else ""
    results = [each for each in objects.listing("results") if horizon and each.modified < horizon.timestamp()]
    drafts = _abandoned_drafts(host)
    rows, superseded = _removable_rows(host, older_than)
    if (rows or superseded) and not dry_run:
        # Only now is anything kept waiting. With the lock, no file is between its arrival and the ledger.
        with host.store_lock(shared=False):
            rows, superseded = _removable_rows(host, older_than)
            if superseded:
                record = Removal(superseded, older_than, stamp(now)).record(host.key)

                def note(tables: Tables) -> None:
                    tables.put_records([record])
                    tables.add_removal(record.cid)

                host.ledger.write("removals", note)
            for each in rows:
                # In a transaction, which is refused if a restart of the database has cost us the lock.
                host.ledger.write("removals", partial(_remove, objects, each.name))
    if not dry_run:
        for each in results:
            objects.delete(each.name)
        for each in drafts:
            LocalObjects(objects.root).delete(each.name)
    removed = rows + results + drafts
    names, size = sorted(each.name for each in removed), sum(each.size for each in removed)
    lost = sorted(set(map(rows_name, superseded)).difference(names))
    return Collected(dry_run=dry_run, files=len(names), bytes=size, removed=names, written_off=lost)


def _remove(objects: Objects, name: str, _: Tables) -> None:
    objects.delete(name)


def _abandoned_drafts(host: Host) -> list[Listed]:
    """An attempt's draft has its id for a name, and is needed while it has a grant. Others live for moments."""
    drafts = list(LocalObjects(host.store.objects.root).listing("drafts"))
    with host.ledger.reading() as tables:
        needed = {f"drafts/{grant.attempt_id}" for grant in tables.grants(None)}
    recent = host.clock.now().timestamp() - _DRAFT_SECONDS
    return [
        each for each in drafts if (each.modified < recent if each.name.endswith(".draft") else each.name not in needed)
    ]


def _removable_rows(host: Host, older_than: str) -> tuple[list[Listed], list[str]]:
    """The row files to remove, and the hashes to note as removed: of superseded files, lost ones included."""
    listed = list(host.store.objects.listing("rows"))
    referred, needed = set[str](), set[str]()
    with host.ledger.reading() as tables:
        partitions = {row[:2] for name in tables.collections() for row in tables.executions(name)}
        noted = {file for removal in removals(host, tables) for file in removal.files}
    for name, key in partitions:
        with host.ledger.reading() as tables:
            files = _files(host, tables, name, key)
        referred |= {file for file, _ in files}
        needed |= {file for file, superseded_at in files if superseded_at is None or superseded_at >= older_than}
    kept = set(map(rows_name, needed))
    removable = [each for each in listed if each.name not in kept]
    names = {each.name for each in removable}
    return removable, sorted(file for file in referred - needed if rows_name(file) in names or file not in noted)


def _files(host: Host, tables: Tables, name: str, key: str) -> list[tuple[str, str | None]]:
    """Each reference to a file from one partition, with when it stopped being current, or None if it still is."""
    executions = [StoredExecution(host, tables, row) for row in tables.executions(name, [key])]
    attempts = [attempt for stored in executions for attempt in stored.attempts.values()]
    files: list[tuple[str, str | None]] = [(result.file, None) for result in executions[-1].results().values()]
    for seal in tables.seals(name, [key])[-1:]:
        files += [(result.file, None) for result in sealed_execution(host, tables, seal)[1].results().values()]
    next_began: dict[str, str] = {}
    for attempt in reversed(attempts):
        if attempt.result:
            files.append((attempt.result.file, next_began.get(attempt.slot, executions[-1].start.started_at)))
        next_began[attempt.slot] = attempt.started_at
    replaced_at = None
    for row in reversed(tables.publications(name, [key])):
        publication = publication_at(host, row, tables.record(row.publication_cid))
        files += [(part.file, replaced_at) for part in publication.parts]
        replaced_at = publication.integrated_at
    return files
