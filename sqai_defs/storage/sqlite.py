"""The embedded database: one SQLite file, with file locks beside it."""

import fcntl
import hashlib
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sqai_defs.storage import durable
from sqai_defs.storage.database import Connection, await_lock
from sqai_defs.storage.errors import CommitUnknown, Damaged, StorageError, storing

_BUSY_SECONDS = 120
_LOCK_POLL_SECONDS = 0.005
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class SqliteDatabase:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._locks = path.parent / "locks"
        # One connection for all threads: queueing on a mutex is quicker than SQLite's sleeping busy handler.
        self._mutex = threading.Lock()
        self._in_doubt = False
        with storing("open the ledger"), self._translating():
            durable.make_folder(self._locks)
            self._connection = sqlite3.connect(
                path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            self.close = weakref.finalize(self, self._connection.close)
            # The default rollback journal stays: WAL can lose commits across processes before SQLite 3.51.3.
            self._connection.execute("pragma synchronous = extra")
            self._connection.execute("pragma fullfsync = on")

    @contextmanager
    def transaction(self, writing: str | None) -> Iterator[Connection]:
        with self._mutex, self._translating():
            try:
                self._connection.execute("begin" if writing is None else "begin immediate")
                if self._in_doubt and writing is not None:
                    # A commit lands when its journal is removed. If what failed was the sync after that, this writer
                    # will find its work done and write nothing, so nothing else would make that commit last.
                    with storing("sync the ledger's folder"):
                        durable.sync(self._path.parent)
                    self._in_doubt = False
                yield self._connection
                try:
                    self._connection.execute("commit")
                except sqlite3.Error as error:
                    self._in_doubt = True
                    raise CommitUnknown(f"A commit to {self._path} failed: {error}") from error
            finally:
                if self._connection.in_transaction:
                    self._connection.execute("rollback")

    def check_pages(self) -> None:
        """SQLite's own check, which also finds an index that has parted from its table."""
        with self.transaction(None) as connection:
            ((verdict,),) = connection.execute("pragma integrity_check(1)")
        if verdict != "ok":
            raise Damaged(f"The ledger {self._path}", f"fails SQLite's integrity check ({verdict})")

    def has_table(self, connection: Connection, name: str) -> bool:
        return any(connection.execute("select 1 from sqlite_master where name = ?", [name]))

    @contextmanager
    def lock(self, name: str, *, shared: bool = False, wait: float = 0.0) -> Iterator[None]:
        path, mode = self._lock_file(name), fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        with storing("take a lock"):
            descriptor = await_lock(name, lambda: _try_lock(path, mode), wait=wait, poll=_LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            if not shared:
                with suppress(OSError):
                    path.unlink()
            os.close(descriptor)

    def is_locked(self, name: str) -> bool:
        with storing("test a lock"):
            try:
                with self._lock_file(name).open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            except FileNotFoundError:
                pass
        return False

    def _lock_file(self, name: str) -> Path:
        return self._locks / hashlib.sha256(name.encode()).hexdigest()[:32]

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError as error:  # in SQLite's message, which quotes the damage
            raise Damaged(f"The ledger {self._path}", "is unreadable") from error
        except sqlite3.Error as error:
            # With no code, it is Python that couldn't decode a stored text.
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _DAMAGE:
                raise Damaged(f"The ledger {self._path}", f"is unreadable ({error})") from error
            raise StorageError(f"The ledger {self._path} failed: {error}") from error


def _try_lock(path: Path, mode: int) -> int | None:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    with ExitStack() as unless_held, suppress(BlockingIOError, FileNotFoundError):
        unless_held.callback(os.close, descriptor)
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        # The last holder removes the file as it leaves, and a lock on a removed file excludes nobody.
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            unless_held.pop_all()
            return descriptor
    return None
