"""Where a project's state is: in `.sqai/`, or on the servers that SQAI_LEDGER_URL and SQAI_STORE_URL name."""

import os
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from sqai_defs.protocol.errors import SqaiError, UsageError, missing_extra
from sqai_defs.storage.database import Database
from sqai_defs.storage.ledger import Ledger
from sqai_defs.storage.objects import LocalObjects
from sqai_defs.storage.pairing import check_pair, identify, owner_of, pair
from sqai_defs.storage.sqlite import SqliteDatabase
from sqai_defs.storage.store import RowStore

if TYPE_CHECKING:
    from sqai_defs.storage.s3 import S3Objects

_SETTINGS = ("SQAI_LEDGER_URL", "SQAI_STORE_URL")


class Embedded:
    def __init__(self, folder: Path) -> None:
        self.ledger_file = folder / "ledger.sqlite"
        self.objects = LocalObjects(folder / "store")

    def database(self) -> Database:
        return SqliteDatabase(self.ledger_file)

    def open_ledger(self) -> Ledger:
        ledger = Ledger(self.database())
        identity = identify(ledger)
        if identity.state == "moved":
            raise SqaiError(
                "state_moved",
                f"This project's state has moved from {self.ledger_file.parent} to shared servers. "
                "Set SQAI_LEDGER_URL and SQAI_STORE_URL.",
            )
        # The store's place is fixed, so an empty one was emptied, not mistyped, and captures may fill it again.
        if identity.state == "new" or owner_of(self.objects) != identity.id:
            pair(ledger, self.objects)
        return ledger

    def open_store(self, ledger: Ledger) -> RowStore:
        return RowStore(self.objects)

    def is_in_use(self) -> bool:
        if not self.ledger_file.exists():
            return False
        with closing(self.database()) as database:
            ledger = Ledger(database)
            if identify(ledger).state == "moved":
                return False
            with ledger.reading() as tables:
                return bool(tables.collections())


class Shared:
    """Once the two are paired, the ledger opens without the store, so that `status` needs neither S3 nor Arrow."""

    def __init__(self, folder: Path, ledger_url: str, store_url: str) -> None:
        self._folder = folder
        self._ledger_url = ledger_url
        self._store_url = store_url

    def database(self) -> Database:
        try:
            from sqai_defs.storage.postgres import database_at
        except ImportError:
            raise missing_extra("postgres", "A ledger on PostgreSQL") from None
        return database_at(self._ledger_url)

    def objects(self) -> "S3Objects":
        from sqai_defs.storage.s3 import S3Objects

        return S3Objects(self._store_url, self._folder / "cache")

    def open_ledger(self) -> Ledger:
        ledger = Ledger(self.database())
        state = identify(ledger).state
        if state == "moving":
            raise SqaiError("move_unfinished", "A move to this ledger hasn't finished. Run `sqai-defs move` again.")
        if state == "new":
            if Embedded(self._folder).is_in_use():
                raise SqaiError(
                    "not_moved",
                    f"The ledger at SQAI_LEDGER_URL is new, and this project has captures in {self._folder}. "
                    "Run `sqai-defs move` to take them along, or move that folder away to start afresh.",
                )
            pair(ledger, self.objects())
        return ledger

    def open_store(self, ledger: Ledger) -> RowStore:
        from sqai_defs.storage.s3 import CachedRows

        objects = self.objects()
        check_pair(identify(ledger).id, objects)
        return CachedRows(objects)


def shared_urls() -> tuple[str, str] | None:
    """The ledger's and the store's, or None for the embedded pair."""
    ledger_url, store_url = (os.environ.get(name, "").strip() for name in _SETTINGS)
    if bool(ledger_url) != bool(store_url):
        given, absent = _SETTINGS if ledger_url else reversed(_SETTINGS)
        raise UsageError(
            "invalid_settings",
            f"{given} is set and {absent} isn't. A ledger and its store are shared together: set both, or neither.",
        )
    return (ledger_url, store_url) if ledger_url else None
