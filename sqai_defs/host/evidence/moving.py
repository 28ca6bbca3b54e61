"""`move`: taking an embedded project's state to the shared ledger and store, byte for byte, so that no CID changes.

1. Claim the shared ledger, which refuses everyone else from then on, and mark the store.
2. Upload every file, and read it back.
3. Holding the embedded ledger still, copy it in one transaction, and retire it.
4. Open the shared ledger.

At no moment can both be used. After a failure at any step, running it again finishes the move.
"""

import os
import re
from functools import partial
from itertools import islice
from pathlib import Path

from pydantic import Field

from sqai_defs.host.backends import Embedded, Shared
from sqai_defs.host.base import TRUSTED_KEYS, Host, read_public_keys
from sqai_defs.host.reports import Reported
from sqai_defs.protocol.errors import SqaiError, UsageError
from sqai_defs.storage import durable
from sqai_defs.storage.database import STORE_LOCK
from sqai_defs.storage.errors import storing
from sqai_defs.storage.keys import HostKey
from sqai_defs.storage.ledger import TABLES, Ledger, Tables
from sqai_defs.storage.pairing import Identity, identify, identity_in, is_vacant, mark, owner_of, set_identity
from sqai_defs.storage.s3 import S3Objects, transfer

_COPIED = [table for table in TABLES if table != "meta"]
_STORED = re.compile(r"rows/[0-9a-f]{64}\.parquet|results/[0-9a-f]{64}")
_BATCH = 1000
_LOCK_SECONDS = 10


class Moved(Reported):
    records: int = 0
    files: int = 0
    bytes: int = 0
    notes: list[str] = Field(default_factory=list)


def move(host: Host) -> Moved:
    shared, embedded = host.backends, Embedded(host.state_folder)
    if not isinstance(shared, Shared):
        raise UsageError("invalid_settings", "Set SQAI_LEDGER_URL and SQAI_STORE_URL to where the state should go.")
    if not embedded.ledger_file.exists():
        raise SqaiError("nothing_to_move", f"{host.state_folder} has no ledger. The shared one is ready as it is.")
    source, target = Ledger(embedded.database()), Ledger(shared.database())
    ledger_id, state = identify(source)
    if state != "moved":
        moved = _transfer(host, embedded, embedded.open_ledger(), target, shared.objects())
    elif identify(target).id == ledger_id:
        moved = Moved(notes=["The state had been copied already."])
    else:
        raise SqaiError("state_moved", "This project's state has moved to another ledger than SQAI_LEDGER_URL's.")
    target.write("meta", lambda tables: set_identity(tables, Identity(ledger_id, "paired")))
    return moved


def _transfer(host: Host, embedded: Embedded, source: Ledger, target: Ledger, objects: S3Objects) -> Moved:
    ledger_id = identify(source).id
    with source.reading() as tables:
        _refuse_if_running(source, tables)
    with source.database.lock(STORE_LOCK, wait=_LOCK_SECONDS):
        target.write("meta", partial(_claim, ledger_id, identify(target).id, objects))
        mark(objects, ledger_id)
        listed = [*embedded.objects.listing("rows"), *embedded.objects.listing("results")]
        files = {each.name: each.size for each in listed if _STORED.fullmatch(each.name)}
        transfer(partial(_upload, embedded.objects.root, objects), files)
        notes = _keep_trusting(host)

        def hand_over(tables: Tables) -> int:
            if identity_in(tables) == (ledger_id, "moved"):
                return 0
            _refuse_if_running(source, tables)
            records = target.write("meta", partial(_copy, ledger_id, tables))
            _retire(ledger_id, tables)
            return records

        records = source.write("meta", hand_over)
    return Moved(records=records, files=len(files), bytes=sum(files.values()), notes=notes)


def _refuse_if_running(source: Ledger, tables: Tables) -> None:
    for grant in tables.grants(None):
        if source.database.is_locked(grant.holder):
            raise SqaiError("running", f"Slot {grant.slot} is being read. Stop every capture first.", slot=grant.slot)


def _claim(ledger_id: str, target_id: str, objects: S3Objects, tables: Tables) -> None:
    """A pair that was opened and never used, as by a worker that started early, is taken over."""
    _refuse_if_used(ledger_id, tables)
    if owner_of(objects) not in (ledger_id, target_id) and not is_vacant(objects):
        raise SqaiError("store_mismatch", "The store at SQAI_STORE_URL is in use. Name an empty bucket or prefix.")
    set_identity(tables, Identity(target_id, "moving"))


def _refuse_if_used(ledger_id: str, tables: Tables) -> None:
    if tables.collections() and identity_in(tables) != (ledger_id, "moving"):
        raise SqaiError("ledger_in_use", "The ledger at SQAI_LEDGER_URL has captures. Name an empty database.")


def _upload(folder: Path, objects: S3Objects, name: str) -> None:
    objects.upload(name, folder / name)
    objects.fetch(name, again=True)
    with storing(f"cache {name}"):
        # The original serves as the cached copy, so that the move needs no second disk.
        (objects.root / name).unlink()
        os.link(folder / name, objects.root / name)


def _keep_trusting(host: Host) -> list[str]:
    """Other machines have no `host.key`, and must still trust what it signed."""
    path, key_file = host.directory / TRUSTED_KEYS, host.state_folder / "host.key"
    keys = [host.signer, HostKey.at(key_file) if key_file.exists() else None]
    with storing(f"update {path}"):
        known = read_public_keys(path) if path.exists() else frozenset()
        if not (new := sorted({key.public for key in keys if key} - known)):
            return []
        lines = path.read_bytes().splitlines() if path.exists() else []
        durable.write(path, b"\n".join([*lines, *map(str.encode, new), b""]))
    return [f"Added {' and '.join(new)} to {TRUSTED_KEYS}. Deploy that file with the project."]


def _copy(ledger_id: str, source: Tables, target: Tables) -> int:
    _refuse_if_used(ledger_id, target)
    for table in _COPIED:
        target.connection.execute(f"delete from {table}")  # what an unfinished move left
        rows = iter(source.connection.execute(f"select * from {table}"))
        while batch := list(islice(rows, _BATCH)):
            target.connection.executemany(f"insert into {table} values ({','.join('?' * len(batch[0]))})", batch)
    set_identity(target, Identity(ledger_id, "moving"))
    ((records,),) = target.connection.execute("select count(*) from records")
    return int(records)


def _retire(ledger_id: str, tables: Tables) -> None:
    set_identity(tables, Identity(ledger_id, "moved"))
    for table in _COPIED:
        # A process that opened the ledger earlier won't look at its state again, and must fail all the same.
        tables.connection.execute(f"alter table {table} rename to moved_{table}")
