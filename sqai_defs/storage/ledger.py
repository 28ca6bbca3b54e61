"""The ledger: the one record of what was tried, spent, sealed and published. The same SQL runs on every database.

Envelopes are kept once, in `records`, under the CID of their bytes. The other tables order them. Only `grants`,
`launches` and `waits` are ever updated, and each primary key is a compare-and-swap.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import msgspec

from sqai_defs.protocol.cid import Json, canonical, cid_of_bytes
from sqai_defs.protocol.usage import Usage
from sqai_defs.storage.database import Connection, Database
from sqai_defs.storage.errors import CommitUnknown, Damaged, StorageError, is_newer, newer_format

FORMAT = 1

_T = TypeVar("_T")
_CHUNK = 500

# name: (columns, primary key)
TABLES = {
    "meta": ("name text, value text", "name"),
    "records": ("cid text, body text, signature text", "cid"),
    "executions": (
        "collection text, partition_key text, generation bigint, execution_cid text, start_cid text, started_ms bigint",
        "collection, partition_key, generation",
    ),
    "revisions": (
        "execution_cid text, revision bigint, state_cid text, signature text, reserved text, settled text",
        "execution_cid, revision",
    ),
    "grants": (
        "execution_cid text, slot text, attempt_id text, launch_id text, holder text, started_at text, held text,"
        " waiting integer",
        "execution_cid, slot",
    ),
    "launches": (
        "execution_cid text, launch_id text, number bigint, recaptured text, attempts_before bigint, error text",
        "execution_cid, launch_id",
    ),
    "seals": (
        "collection text, partition_key text, generation bigint, revision bigint, evidence_cid text, seal_cid text",
        "collection, partition_key, generation, revision",
    ),
    "publications": (
        "collection text, sequence bigint, partition_key text, evidence_cid text, binding_cid text,"
        " publication_cid text",
        "collection, sequence",
    ),
    "removals": ("removal_cid text", "removal_cid"),
    "waits": ("provider text, since_ms bigint, until_ms bigint", "provider"),
}
_INDEXES = {
    "executions_by_age": "executions (collection, started_ms)",
    "publications_by_partition": "publications (collection, partition_key, sequence)",
}


class Record(NamedTuple):
    cid: str
    text: str
    signature: str | None = None

    @classmethod
    def of(cls, body: Json, sign: Callable[[str], str] | None = None) -> "Record":
        encoded = canonical(body)
        cid = cid_of_bytes(encoded)
        return cls(cid, encoded.decode(), sign(cid) if sign else None)

    def body(self) -> Json:
        try:
            return msgspec.json.decode(self.text, type=Json)
        except (msgspec.DecodeError, RecursionError):
            raise Damaged(f"The record {self.cid}", "is not a JSON object") from None


def intact(cid: str, record: Record | None) -> Record:
    if record is None:
        raise Damaged(f"The record {cid}", "is missing")
    if cid_of_bytes(record.text.encode()) != cid:
        raise Damaged(f"The record {cid}", "doesn't match its CID")
    return record


class ExecutionRow(NamedTuple):
    collection: str
    partition_key: str
    generation: int
    execution_cid: str
    start_cid: str
    started_ms: int


class RevisionRow(NamedTuple):
    """A state, stored as its change: the slot that it reserves, or the attempts that it settles."""

    execution_cid: str
    revision: int
    state_cid: str
    signature: str
    reserved: str | None = None
    settled: str = ""
    """Attempt CIDs, separated by spaces."""


class Grant(NamedTuple):
    execution_cid: str
    slot: str
    attempt_id: str
    launch_id: str
    holder: str
    """The name of the lock that the worker holds while it lives."""
    started_at: str
    held: Usage
    waiting: bool = False


class LaunchRow(NamedTuple):
    execution_cid: str
    launch_id: str
    number: int
    recaptured: str
    """Slot names, separated by spaces."""
    attempts_before: int
    error: str | None = None


class SealRow(NamedTuple):
    collection: str
    partition_key: str
    generation: int
    revision: int
    evidence_cid: str
    seal_cid: str


class PublicationRow(NamedTuple):
    collection: str
    sequence: int
    partition_key: str
    evidence_cid: str
    binding_cid: str
    publication_cid: str


class Head(NamedTuple):
    """The newest state of a partition's current execution."""

    partition_key: str
    execution_cid: str
    revision: int
    state_cid: str


def _typed(kind: Any, rows: list[Any], table: str) -> list[Any]:
    """SQLite lets any column hold any type, so damage can change one."""
    try:
        return msgspec.convert(rows, list[kind])
    except msgspec.ValidationError as error:
        raise Damaged(f"The ledger's table `{table}`", f"has a malformed row ({error})") from None


class Tables:
    """The ledger, inside one transaction."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def put_records(self, records: Iterable[Record]) -> None:
        self.connection.executemany("insert into records values (?, ?, ?) on conflict do nothing", sorted(records))

    def records(self, cids: Iterable[str]) -> dict[str, Record]:
        """Each checked against its CID."""
        wanted = list(dict.fromkeys(cids))
        found = self.unchecked_records(wanted)
        return {cid: intact(cid, found.get(cid)) for cid in wanted}

    def unchecked_records(self, cids: Sequence[str]) -> dict[str, Record]:
        rows = self._among("select * from records where {}", "cid", cids)
        return {record.cid: record for record in _typed(Record, rows, "records")}

    def record_cids(self, *, signed_only: bool) -> list[str]:
        rows = self._all("select cid from records" + " where signature is not null" * signed_only)
        return [cid for (cid,) in _typed(tuple[str], rows, "records")]

    def record(self, cid: str) -> Record:
        return self.records([cid])[cid]

    def add_execution(self, row: ExecutionRow) -> None:
        self._insert("executions", row)

    def executions(self, collection: str, keys: Sequence[str] | None = None) -> list[ExecutionRow]:
        """Oldest first within a partition."""
        sql = "select * from executions where collection = ? and {} order by generation"
        return _typed(ExecutionRow, self._among(sql, "partition_key", keys, collection), "executions")

    def current_execution(self, collection: str, key: str) -> ExecutionRow | None:
        sql = "select * from executions where collection = ? and partition_key = ? order by generation desc limit 1"
        return next(iter(_typed(ExecutionRow, self._all(sql, collection, key), "executions")), None)

    def started_since(self, collection: str, since_ms: int) -> list[str]:
        sql = "select distinct partition_key from executions where collection = ? and started_ms >= ?"
        return [key for (key,) in self._all(sql, collection, since_ms)]

    def collections(self) -> list[str]:
        return sorted(name for (name,) in self._all("select distinct collection from executions"))

    def partitions(self) -> list[tuple[str, str]]:
        """Each collection and key that has an execution, a seal or a publication."""
        found = set()
        for table in ("executions", "seals", "publications"):
            rows = self._all(f"select distinct collection, partition_key from {table}")
            found.update(_typed(tuple[str, str], rows, table))
        return sorted(found)

    def heads(self, collection: str) -> list[Head]:
        sql = """
            select e.partition_key, r.execution_cid, r.revision, r.state_cid
            from executions e join revisions r on r.execution_cid = e.execution_cid
                and r.revision = (select max(revision) from revisions where execution_cid = e.execution_cid)
            where e.collection = ? and e.generation = (
                select max(generation) from executions
                where collection = e.collection and partition_key = e.partition_key
            )
        """
        return sorted(_typed(Head, self._all(sql, collection), "revisions"))

    def has_state(self, head: Head) -> bool:
        sql = "select 1 from revisions where execution_cid = ? and revision = ? and state_cid = ?"
        return bool(self._all(sql, head.execution_cid, head.revision, head.state_cid))

    def add_revision(self, row: RevisionRow) -> None:
        self._insert("revisions", row)

    def revisions(self, execution_cid: str, first: int = 0) -> list[RevisionRow]:
        sql = "select * from revisions where execution_cid = ? and revision >= ? order by revision"
        return _typed(RevisionRow, self._all(sql, execution_cid, first), "revisions")

    def head_revisions(self, execution_cids: Sequence[str]) -> dict[str, int]:
        sql = "select execution_cid, max(revision) from revisions where {} group by execution_cid"
        return dict(self._among(sql, "execution_cid", execution_cids))

    def put_grants(self, grants: Iterable[Grant]) -> None:
        self.connection.executemany(
            "insert into grants values (?, ?, ?, ?, ?, ?, ?, ?) on conflict (execution_cid, slot)"
            " do update set held = excluded.held, waiting = excluded.waiting",
            [(*grant[:-2], json.dumps(grant.held), int(grant.waiting)) for grant in grants],
        )

    def drop_grants(self, execution_cid: str, slots: Iterable[str]) -> None:
        sql = "delete from grants where execution_cid = ? and slot = ?"
        self.connection.executemany(sql, [(execution_cid, slot) for slot in slots])

    def grants(self, execution_cids: Sequence[str] | None) -> list[Grant]:
        rows = self._among("select * from grants where {} order by slot", "execution_cid", execution_cids)
        try:
            return _typed(Grant, [(*row[:-2], json.loads(row[-2]), bool(row[-1])) for row in rows], "grants")
        except (ValueError, TypeError):
            raise Damaged("The ledger's table `grants`", "has a malformed amount") from None

    def add_launch(self, row: LaunchRow) -> None:
        self._insert("launches", row)

    def launches(self, execution_cids: Sequence[str]) -> list[LaunchRow]:
        """Oldest first within an execution."""
        sql = "select * from launches where {} order by number"
        return _typed(LaunchRow, self._among(sql, "execution_cid", execution_cids), "launches")

    def set_launch_error(self, launch: LaunchRow, error: str | None) -> None:
        sql = "update launches set error = ? where execution_cid = ? and launch_id = ?"
        self.connection.execute(sql, (error, launch.execution_cid, launch.launch_id))

    def add_seal(self, row: SealRow) -> None:
        self._insert("seals", row)

    def seals(self, collection: str, keys: Sequence[str] | None = None) -> list[SealRow]:
        """Oldest first within a partition."""
        sql = "select * from seals where collection = ? and {} order by generation, revision"
        return _typed(SealRow, self._among(sql, "partition_key", keys, collection), "seals")

    def add_publication(self, row: PublicationRow) -> None:
        self._insert("publications", row)

    def publications(self, collection: str, keys: Sequence[str] | None = None) -> list[PublicationRow]:
        """Oldest first within a partition."""
        sql = "select * from publications where collection = ? and {} order by sequence"
        return _typed(PublicationRow, self._among(sql, "partition_key", keys, collection), "publications")

    def publication_cid(self, collection: str, sequence: int) -> str | None:
        sql = "select publication_cid from publications where collection = ? and sequence = ?"
        return next((cid for (cid,) in self._all(sql, collection, sequence)), None)

    def last_sequence(self, collection: str) -> int:
        sql = "select coalesce(max(sequence), 0) from publications where collection = ?"
        return int(self._all(sql, collection)[0][0])

    def seal_count(self, collection: str) -> int:
        return int(self._all("select count(*) from seals where collection = ?", collection)[0][0])

    def add_removal(self, removal_cid: str) -> None:
        self.connection.execute("insert into removals values (?) on conflict do nothing", [removal_cid])

    def removals(self) -> list[str]:
        return [cid for (cid,) in _typed(tuple[str], self._all("select removal_cid from removals"), "removals")]

    def put_wait(self, provider: str, since_ms: int, until_ms: int) -> None:
        self.connection.execute(
            "insert into waits values (?, ?, ?) on conflict (provider)"
            " do update set since_ms = excluded.since_ms, until_ms = excluded.until_ms",
            (provider, since_ms, until_ms),
        )

    def waits(self, now_ms: int) -> dict[str, int]:
        """Until when each provider asked to be left alone. A wait recorded by a clock far ahead of ours is ignored."""
        sql = "select provider, until_ms from waits where until_ms > ? and since_ms < ?"
        return dict(self._all(sql, now_ms, now_ms + 3_600_000))

    def _all(self, sql: str, *parameters: object) -> list[Any]:
        return list(self.connection.execute(sql, parameters))

    def _among(self, sql: str, column: str, values: Sequence[str] | None, *leading: object) -> list[Any]:
        """Run `sql` with its `{}` standing for "`column` is one of `values`", or for true if they are None."""
        if values is None:
            return self._all(sql.format("true"), *leading)
        rows = []
        for start in range(0, len(values), _CHUNK):
            chunk = values[start : start + _CHUNK]
            rows += self._all(sql.format(f"{column} in ({','.join('?' * len(chunk))})"), *leading, *chunk)
        return rows

    def _insert(self, table: str, row: Sequence[object]) -> None:
        self.connection.execute(f"insert into {table} values ({','.join('?' * len(row))})", row)


class Ledger:
    def __init__(self, database: Database) -> None:
        self.database = database
        with self.reading() as tables:
            found = self._format(tables)
        if found is None:
            found = self.write("meta", self._create)
        if is_newer(found, str(FORMAT)):
            raise newer_format("The ledger", found)
        if found != str(FORMAT):
            raise Damaged("The ledger", "has no valid format version")

    @contextmanager
    def reading(self) -> Iterator[Tables]:
        with self.database.transaction(None) as connection:
            yield Tables(connection)

    def write(self, subject: str, work: Callable[[Tables], _T]) -> _T:
        """Run `work` as the only writer on `subject`, and commit.

        A commit that raises may still have landed, so `work` then runs once more, and must notice its own effects.
        """
        try:
            with self.database.transaction(subject) as connection:
                return work(Tables(connection))
        except CommitUnknown as doubt:
            try:
                with self.database.transaction(subject) as connection:
                    return work(Tables(connection))
            except StorageError as error:
                raise doubt from error

    def _format(self, tables: Tables) -> str | None:
        if not self.database.has_table(tables.connection, "meta"):
            return None
        for (value,) in list(tables.connection.execute("select value from meta where name = 'format'")):
            return str(value)
        raise Damaged("The ledger", "has no format version")

    def _create(self, tables: Tables) -> str | None:
        if self._format(tables) is None:
            for name, (columns, key) in TABLES.items():
                tables.connection.execute(f"create table {name} ({columns}, primary key ({key}))")
            for name, target in _INDEXES.items():
                tables.connection.execute(f"create index {name} on {target}")
            tables.connection.execute("insert into meta values ('format', ?)", [str(FORMAT)])
        return self._format(tables)
