"""A ledger and a store belong together: against any other ledger, `gc` would take every stored file for garbage.

The ledger's `meta` table has its `id` and its `state`, and the store has a marker that names that id.

    new      has an id, and no store yet
    paired   in use
    moving   a shared ledger that `move` is filling
    moved    an embedded ledger that `move` has retired
"""

import json
import uuid
from contextlib import suppress
from typing import Literal, NamedTuple

from sqai_defs.protocol.cid import canonical
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.storage import durable
from sqai_defs.storage.errors import Damaged, is_newer, newer_format, storing
from sqai_defs.storage.ledger import Ledger, Tables
from sqai_defs.storage.objects import MARKER, Objects

FORMAT = "sqai-store/1"

State = Literal["new", "paired", "moving", "moved"]


class Identity(NamedTuple):
    id: str
    state: State


def identity_in(tables: Tables) -> Identity | None:
    meta = dict(list(tables.connection.execute("select name, value from meta")))
    return Identity(meta["id"], meta["state"]) if "id" in meta and "state" in meta else None


def set_identity(tables: Tables, identity: Identity) -> None:
    tables.connection.executemany(
        "insert into meta values (?, ?) on conflict (name) do update set value = excluded.value",
        zip(identity._fields, identity, strict=True),
    )


def identify(ledger: Ledger) -> Identity:
    """A ledger gets its id before any store names it, so a crash in between strands neither."""

    def assign(tables: Tables) -> Identity:
        identity = identity_in(tables) or Identity(uuid.uuid4().hex, "new")
        set_identity(tables, identity)
        return identity

    with ledger.reading() as tables:
        found = identity_in(tables)
    return found or ledger.write("meta", assign)


def owner_of(objects: Objects) -> str | None:
    """The id of the ledger that the store belongs to."""
    if (content := objects.marker()) is None:
        return None
    with suppress(ValueError, KeyError, TypeError):
        marker = json.loads(content)
        if marker["version"] == FORMAT:
            return str(marker["ledger_id"])
        if is_newer(marker["version"], FORMAT):
            raise newer_format("The store", marker["version"])
    raise Damaged(f"The store's {MARKER}", "is unreadable")


def marker_for(ledger_id: str) -> bytes:
    return canonical({"version": FORMAT, "ledger_id": ledger_id})


def mark(objects: Objects, ledger_id: str) -> None:
    with storing("mark the store"):
        draft = durable.draft_in(objects.root / "drafts")
        draft.write_bytes(marker_for(ledger_id))
    objects.put(MARKER, draft)


def is_vacant(objects: Objects) -> bool:
    # Rows first: a store that another process is starting gets its marker before any rows.
    return not any(objects.listing("rows")) and objects.marker() is None


def pair(ledger: Ledger, objects: Objects) -> None:
    """Give the ledger this store if it is vacant, and refuse it if it is another's."""

    def claim(tables: Tables) -> None:
        identity = identity_in(tables)
        if identity is None:
            raise Damaged("The ledger", "has lost its id")
        if identity.state == "new":
            set_identity(tables, identity._replace(state="paired"))
        if is_vacant(objects):
            mark(objects, identity.id)
        check_pair(identity.id, objects)

    ledger.write("meta", claim)


def check_pair(ledger_id: str, objects: Objects) -> None:
    owner = owner_of(objects)
    if owner is None:
        raise SqaiError(
            "store_mismatch",
            f"The store has no {MARKER}, so it isn't this ledger's. Check SQAI_STORE_URL, or restore the store. "
            f"If you are sure that it is the right one, give it a {MARKER} with: {marker_for(ledger_id).decode()}",
        )
    if owner != ledger_id:
        raise SqaiError(
            "store_mismatch",
            f"The store belongs to the ledger {owner}, and this ledger is {ledger_id}. Check SQAI_LEDGER_URL and "
            "SQAI_STORE_URL, or restore the ledger if it was deleted. To start afresh, use an empty store.",
        )
