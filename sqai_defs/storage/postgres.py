"""The shared database: PostgreSQL, with advisory locks that die with their session.

A process has one session, for its transactions and its locks alike, so a commit that lands proves that the locks
were still held. When the session is lost, as in a restart, a new one takes the locks again:

- A worker's or a partition's lock only says "alive". Meanwhile its grants looked lost and may have been reconciled,
  but each grant and settlement is a compare-and-swap, so the worker then loses and nothing is charged twice.
- The store lock protects files that the ledger doesn't name yet. Shared, it is taken again only if `gc` hasn't had it
  since, and `gc`'s own never is. Otherwise the process can't write until it has let go of that lock.
"""

import hashlib
import itertools
import os
import re
import select
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus

from sqai_defs.protocol.errors import UsageError
from sqai_defs.storage.database import STORE_LOCK, Connection, await_lock
from sqai_defs.storage.errors import CommitUnknown, ServerError

CONNECT_SECONDS = 5.0
RECONNECT_SECONDS = 60.0

_T = TypeVar("_T")
_Session = psycopg.Connection[tuple[Any, ...]]

_LOCK_POLL_SECONDS = 0.02
_WATCH_SECONDS = 0.2
# After an outage, the time that other workers get to take their locks again before we look at them.
_REGROUP_SECONDS = 1.0

# Both ends notice within about half a minute that the other's machine is gone. The defaults take two hours.
_CLIENT_DEFAULTS = {
    "application_name": "sqai-defs",
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
_SESSION_SETTINGS = """
    set tcp_keepalives_idle = 15; set tcp_keepalives_interval = 5; set tcp_keepalives_count = 3;
    set tcp_user_timeout = 30000; set lock_timeout = '120s';
    select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'
"""
_HELD_ALONE = """
    select classid::bigint << 32 | objid::bigint from pg_locks
    where locktype = 'advisory' and mode = 'ExclusiveLock' and granted and objsubid = 1
        and database = (select oid from pg_database where datname = current_database())
"""

_databases: "weakref.WeakValueDictionary[tuple[int, str], PostgresDatabase]" = weakref.WeakValueDictionary()


def database_at(url: str) -> "PostgresDatabase":
    """This process's own, so that a worker which opens the project for each op still has one connection."""
    return _databases.setdefault((os.getpid(), url), PostgresDatabase(url))


@dataclass
class _Hold:
    """A lock that threads of this process hold. The server would grant it to all of them, so we keep the count."""

    shared: bool
    holders: int = 1
    session: _Session | None = None
    last_gc: str | None = None
    broken: bool = False


class _Statements:
    def __init__(self, session: _Session) -> None:
        self._cursor = psycopg.RawCursor(session)

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> list[tuple[Any, ...]]:
        self._cursor.execute(_numbered(sql), parameters)
        return [] if self._cursor.rownumber is None else self._cursor.fetchall()

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        rows = list(rows)
        if len(rows) == 1:
            self.execute(sql, rows[0])
        elif rows:
            self._cursor.executemany(_numbered(sql), rows)


class PostgresDatabase:
    def __init__(self, url: str) -> None:
        self._conninfo = _conninfo(url)
        self._mutex = threading.RLock()
        self._session: _Session | None = None
        self._closer: Callable[[], object] = lambda: None
        self._patient_until: float | None = None  # set during an outage, so that callers don't each wait in turn
        self._holds: dict[str, _Hold] = {}
        self._is_watched = False
        self._in_transaction = False
        self._held_alone: set[int] | None = None

    def close(self) -> None:
        with self._mutex:
            self._closer()

    @contextmanager
    def transaction(self, writing: str | None) -> Iterator[Connection]:
        begin = "begin isolation level repeatable read read only"
        if writing is not None:
            # Read committed, since a snapshot would date from before the wait for the lock.
            begin = f"begin isolation level read committed; select pg_advisory_xact_lock({_key('write', writing)})"
        with self._mutex:
            try:
                session = self._run(lambda session: session.execute(begin, prepare=False).connection)
                self._in_transaction = True
                if writing is not None and any(hold.broken for hold in self._holds.values()):
                    raise ServerError(
                        "The connection to the ledger was lost while `gc` ran, so this write is given up. Try again."
                    )
                try:
                    yield _Statements(session)
                    if writing is not None:
                        session.execute("commit", prepare=False)
                except psycopg.Error as error:
                    may_repeat = session.closed or isinstance(error, psycopg.errors.DeadlockDetected)
                    kind = CommitUnknown if writing is not None and may_repeat else ServerError
                    raise kind(_failed(error)) from error
            finally:
                self._in_transaction, self._held_alone = False, None
                if self._session and self._session.info.transaction_status != TransactionStatus.IDLE:
                    self._tidy("rollback")

    def has_table(self, connection: Connection, name: str) -> bool:
        sql = "select 1 from pg_tables where tablename = ? and schemaname = any(current_schemas(false))"
        return any(connection.execute(sql, [name]))

    @contextmanager
    def lock(self, name: str, *, shared: bool = False, wait: float = 0.0) -> Iterator[None]:
        hold = await_lock(name, lambda: self._try_lock(name, shared), wait=wait, poll=_LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            with self._mutex:
                hold.holders -= 1
                if not hold.holders:
                    del self._holds[name]
                    if hold.session is self._session:
                        self._tidy(_locking("pg_advisory_unlock", name, shared))

    def is_locked(self, name: str) -> bool:
        with self._mutex:
            # One look serves a whole transaction, which asks after every worker that has a grant.
            held = self._held_alone
            if held is None:
                held = self._run(lambda session: {key for (key,) in session.execute(_HELD_ALONE)})
                self._held_alone = held if self._in_transaction else None
            return _key("lock", name) in held

    def _try_lock(self, name: str, shared: bool) -> _Hold | None:
        with self._mutex:
            if hold := self._holds.get(name):
                if not (shared and hold.shared) or hold.broken:
                    return None
                hold.holders += 1
                return hold
            hold = _Hold(shared)
            try:
                if not self._run(lambda session: _take(session, name, hold)):
                    return None
            except BaseException:
                self.close()  # the server may have granted it
                raise
            self._holds[name] = hold
            if not self._is_watched:
                self._is_watched = True
                threading.Thread(target=self._watch, name="sqai-locks", daemon=True).start()
            return hold

    def _watch(self) -> None:
        """A worker in a long read doesn't use its session, and would look lost from a restart until it next did."""
        while True:
            time.sleep(_WATCH_SECONDS)
            with self._mutex:
                if not self._holds:
                    self._is_watched = False
                    return
                with suppress(ServerError):
                    self._run(self._take_again)

    def _run(self, step: Callable[[_Session], _T]) -> _T:
        """Do something that can be repeated on a new session, unless it is part of a transaction."""
        for is_last in (False, True):
            try:
                return step(self._session if self._session and self._in_transaction else self._live_session())
            except psycopg.Error as error:
                if self._in_transaction:
                    raise
                if is_last or not (self._session and self._session.closed):
                    raise ServerError(_failed(error)) from error
        raise AssertionError

    def _tidy(self, sql: str) -> None:
        """Ending the session does whatever a rollback or an unlock could not."""
        assert self._session is not None
        try:
            self._session.execute(sql, prepare=False)
        except psycopg.Error:
            self.close()

    def _live_session(self) -> _Session:
        if self._session and _is_alive(self._session):
            return self._session
        self.close()
        was_lost = self._session is not None
        if self._patient_until is None:
            self._patient_until = time.monotonic() + (RECONNECT_SECONDS if was_lost else CONNECT_SECONDS)
        session, waited = _connect(self._conninfo, self._patient_until)
        self._session, self._patient_until = session, None
        self._closer = weakref.finalize(self, session.close)
        try:
            session.execute(_SESSION_SETTINGS)
            _refuse_if_shared(session, self._conninfo)
            self._take_again(session)
        except BaseException:
            self.close()
            raise
        if was_lost or waited:
            time.sleep(_REGROUP_SECONDS)
        return session

    def _take_again(self, session: _Session) -> None:
        for name, hold in self._holds.items():
            if hold.session is session or hold.broken:
                continue
            if name != STORE_LOCK:
                _take(session, name, hold)  # if it is busy, the watch tries again
            else:
                last_gc, hold.broken = hold.last_gc, True
                hold.broken = not (hold.shared and _take(session, name, hold) and hold.last_gc == last_gc)


def _take(session: _Session, name: str, hold: _Hold) -> bool:
    if session.execute(_locking("pg_try_advisory_lock", name, hold.shared), prepare=False).fetchone() != (True,):
        return False
    hold.session = session
    if name == STORE_LOCK and hold.shared:
        (hold.last_gc,) = session.execute("select value from meta where name = 'last_gc'").fetchone() or (None,)
    elif name == STORE_LOCK:
        sql = "insert into meta values ('last_gc', %s) on conflict (name) do update set value = excluded.value"
        session.execute(sql, [uuid.uuid4().hex])
    return True


def _locking(function: str, name: str, shared: bool) -> str:
    return f"select {function}{'_shared' * shared}({_key('lock', name)})"


def _key(kind: str, name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"sqai {kind} {name}".encode()).digest()[:8]) >> 1


@lru_cache(maxsize=256)
def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


def _conninfo(url: str) -> str:
    # With a bare @ or / in it, part of a password would be read as a host or a port, and be quoted in errors.
    if re.fullmatch(r"postgres(ql)?://([^@/]*@)?[^@]*", url):
        with suppress(psycopg.Error, UnicodeError):
            return make_conninfo(**{**_CLIENT_DEFAULTS, **conninfo_to_dict(url), "client_encoding": "utf8"})  # type: ignore[arg-type]
    raise UsageError(
        "invalid_settings",
        "SQAI_LEDGER_URL must be like postgresql://user:password@host:5432/database, with only libpq's options. "
        "In a password, write @ as %40, / as %2F, % as %25 and a space as %20.",
    )


def _connect(conninfo: str, patient_until: float) -> tuple[_Session, bool]:
    """A new session, and whether it had to be waited for."""
    waited = False
    while True:
        try:
            session = psycopg.connect(conninfo, autocommit=True)
            break
        except psycopg.Error as error:
            # A failure to connect has no SQLSTATE, but a server that asked for the password is up, and has said no.
            refused = error.pgconn and (error.pgconn.used_password or error.pgconn.needs_password)
            if refused or time.monotonic() >= patient_until:
                raise ServerError(f"Could not connect to the ledger at SQAI_LEDGER_URL: {_line(error)}") from None
            waited = True
            time.sleep(_WATCH_SECONDS)
    if (encoding := session.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
        session.close()
        raise UsageError("invalid_settings", f"The database at SQAI_LEDGER_URL is in {encoding}. Make one in UTF8.")
    return session, waited


def _refuse_if_shared(session: _Session, conninfo: str) -> None:
    """A pooler in transaction mode lends our session to others, who would then hold our locks as their own."""
    ours = _server_process(session)
    # A pooler makes up the process id that it announces. In session mode it is harmless.
    if ours != session.info.backend_pid:
        with psycopg.connect(conninfo, autocommit=True) as other:
            is_shared = _server_process(other) == ours or _server_process(session) != ours
        if is_shared:
            raise UsageError(
                "invalid_settings",
                "SQAI_LEDGER_URL leads to a pooler in transaction mode, where locks don't hold. "
                "Connect to PostgreSQL itself, or to a pooler in session mode.",
            )


def _server_process(session: _Session) -> object:
    return session.execute("select pg_backend_pid()", prepare=False).fetchall()[0][0]


def _is_alive(session: _Session) -> bool:
    """An idle session has nothing to read unless the server has spoken, which it mostly does to say goodbye."""
    if session.closed:
        return False
    waiting = select.poll()
    waiting.register(session.fileno(), select.POLLIN)
    if waiting.poll(0):
        with suppress(psycopg.Error):
            session.execute("select 1")
    return not session.closed


def _line(error: psycopg.Error) -> str:
    return error.diag.message_primary or " ".join(str(error).split())


def _failed(error: psycopg.Error) -> str:
    denied = isinstance(error, psycopg.errors.InsufficientPrivilege | psycopg.errors.ReadOnlySqlTransaction)
    return f"The ledger at SQAI_LEDGER_URL failed: {_line(error)}." + " Use a role that may do this." * denied
