"""SQL slots: one SELECT in a read-only session. This file has what the back ends share, and those that are files."""

import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime, timedelta
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from sqai_defs.readers import sql_text
from sqai_defs.readers.attempt import Attempt
from sqai_defs.readers.classification import failure, misconfigured
from sqai_defs.readers.source import SqlSource
from sqai_defs.tables.columnar import size_of, table_batches
from sqai_defs.tables.names import positions
from sqai_defs.tables.raw import BATCH_ROWS, RawBatch

PLACE = "The query's result"

_FETCHED_ROWS = 4096
_SQLITE_IN_UTC = re.compile(r"\bdate(time)?\s*\(\s*[:{](start|end|last)\b(?!:%)", re.IGNORECASE)
_SQLITE_READS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)


def read(source: SqlSource, attempt: Attempt) -> Iterator[RawBatch]:
    url = attempt.templates.url(source.url)
    dialect = sql_text.dialect_of(url)
    sql_text.check_select(source.query, dialect)
    attempt.meter.spend(requests=1)
    back_end = {"sqlite": _read_sqlite, "duckdb": _read_duckdb}.get(dialect)
    back_end = back_end or import_module(f"sqai_defs.readers.{dialect}").read
    for batch in back_end(url, source.query, attempt):
        attempt.spend_bytes(size_of(batch))
        yield batch


def database_zone(attempt: Attempt) -> ZoneInfo:
    """The zone of the database's times that have no offset, which is also the one to compare them in."""
    declared = {attempt.source.column(name).timezone for name in attempt.source.columns} - {None}
    return ZoneInfo(str(declared.pop()) if len(declared) == 1 else attempt.request.timezone)


def row_batches(names: Sequence[str], fetch: Callable[[int], Sequence[Any]], attempt: Attempt) -> Iterator[RawBatch]:
    wanted, rows_before = positions(names, attempt.wanted, PLACE), 0
    while True:
        rows = fetch(_FETCHED_ROWS)
        columns = {name: [row[at] for row in rows] for name, at in wanted.items()}
        yield RawBatch(columns, len(rows), "table", PLACE, rows_before)
        if not rows:
            return
        rows_before += len(rows)


def _database_file(url: str, attempt: Attempt) -> Path:
    name = unquote(url.partition("://")[2].removeprefix("/"))
    if not (path := attempt.request.directory / name).is_file():
        raise attempt.missing(f"The database file {name} doesn't exist")
    return path.absolute()


def _read_sqlite(url: str, query: str, attempt: Attempt) -> Iterator[RawBatch]:
    zone = database_zone(attempt)
    values: list[str] = []
    compared = sql_text.compared_with_times(query)
    time_columns: set[tuple[str, str]] = set()
    met_other_text = False

    def bind(value: str, is_time: bool) -> str:
        values.append(attempt.templates.moment(value).astimezone(zone).isoformat() if is_time else value)
        # SQLite holds times as text, whose order is wrong across offsets and between "T" and a space.
        return "(? COLLATE instant)" if is_time else "?"

    @lru_cache(maxsize=1024)
    def instant(text: str) -> float | None:
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()
        return None

    def compare(left: str, right: str) -> int:
        nonlocal met_other_text
        first, second = instant(left), instant(right)
        if first is None or second is None:
            met_other_text = True
            return 0
        return (first > second) - (first < second)

    def authorize(action: int, table: str | None, column: str | None, *_: object) -> int:
        if action == sqlite3.SQLITE_READ and table and column and column.lower() in compared:
            time_columns.add((table, column))
        return sqlite3.SQLITE_OK if action in _SQLITE_READS else sqlite3.SQLITE_DENY

    if zone.utcoffset(None) != timedelta() and _SQLITE_IN_UTC.search(query):
        raise misconfigured(
            f"SQLite's date() and datetime() move a time from {zone.key} to UTC. Compare the column directly, as in "
            "`created_at >= :start`, or write '{start:%Y-%m-%d}'."
        )
    statement = sql_text.bound(query, "sqlite", attempt.templates, bind)
    location = f"{_database_file(url, attempt).as_uri()}?mode=ro"
    try:
        with (
            closing(sqlite3.connect(location, uri=True, timeout=min(attempt.meter.seconds_left(), 5))) as connection,
            attempt.meter.interrupting(connection.interrupt),
        ):
            connection.set_authorizer(authorize)
            connection.create_collation("instant", compare)
            cursor = connection.execute(statement, values)
            for table, column in sorted(time_columns):
                _refuse_numbers_as_times(connection, table, column)
            yield from row_batches([column[0] for column in cursor.description], cursor.fetchmany, attempt)
    except sqlite3.Error as error:
        code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        raise failure(f"sqlite.{code}", f"SQLite failed: {attempt.quoted(error)}.") from None
    if met_other_text:
        raise failure("data.invalid", "The query compares a time with text that isn't ISO 8601. Use `window` instead.")


def _refuse_numbers_as_times(connection: sqlite3.Connection, table: str, column: str) -> None:
    """To SQLite every number is less than any text, so no such row would be in any partition."""
    source, name = (identifier.replace('"', '""') for identifier in (table, column))
    if connection.execute(f"""SELECT 1 FROM "{source}" WHERE typeof("{name}") IN ('integer', 'real')""").fetchone():
        raise failure(
            "data.invalid",
            f"The query compares a time with {table}.{column}, which holds numbers. For epoch seconds, write "
            "`unixepoch(:start)`.",
        )


def _read_duckdb(url: str, query: str, attempt: Attempt) -> Iterator[RawBatch]:
    import duckdb

    values: list[str] = []

    def bind(value: str, is_time: bool) -> str:
        values.append(attempt.templates.value(value) if is_time else value)
        return "?::timestamptz" if is_time else "?"

    statement = sql_text.bound(query, "duckdb", attempt.templates, bind)
    path = _database_file(url, attempt)
    settings: dict[str, Any] = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
    location, name = str(path).replace("'", "''"), path.name.partition(".")[0].replace('"', '""')
    name = f"{name}_db" if name.lower() in ("", "memory", "main", "temp", "system") else name
    with duckdb.connect(config=settings) as connection, attempt.meter.interrupting(connection.interrupt):
        try:
            connection.execute(f'ATTACH \'{location}\' AS "{name}" (TYPE duckdb, READ_ONLY); USE "{name}"')
        except duckdb.IOException as error:
            rule = "duckdb.locked" if _is_locked(path) else "duckdb.other"
            raise failure(rule, f"DuckDB can't open {path.name}: {attempt.quoted(error)}.") from None
        try:
            connection.execute(
                f"SET TimeZone = '{database_zone(attempt).key}'; "
                "SET enable_external_access = false; SET lock_configuration = true"
            )
            reader = connection.sql(statement, params=values).to_arrow_reader(BATCH_ROWS)
            yield from table_batches(reader, attempt.wanted, PLACE)
        except (duckdb.Error, OSError) as error:
            raise failure(f"duckdb.{type(error).__name__}", f"DuckDB failed: {attempt.quoted(error)}.") from None


def _is_locked(path: Path) -> bool:
    """DuckDB raises one type for a file that a writer holds and for a damaged one."""
    import fcntl

    with path.open("rb") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return True
    return False
