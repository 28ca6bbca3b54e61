"""PostgreSQL, streamed as Arrow through ADBC's binary COPY."""

import getpass
import math
import os
import ssl
from collections.abc import Iterator
from contextlib import ExitStack
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa

from sqai_defs.protocol.errors import missing_extra
from sqai_defs.protocol.failures import SlotFailure
from sqai_defs.readers import sql_text
from sqai_defs.readers.attempt import Attempt
from sqai_defs.readers.classification import causes, exception_rule, failure, misconfigured
from sqai_defs.readers.databases import PLACE, database_zone
from sqai_defs.tables.columnar import table_batches
from sqai_defs.tables.raw import Numerals, RawBatch, positions

try:
    import adbc_driver_manager as adbc
    import adbc_driver_postgresql  # type: ignore[import-untyped]
except ImportError:
    raise missing_extra("postgres", "A PostgreSQL slot") from None

_BATCH_BYTES = 2 << 20
_NUMERALS = ("numeric", "money", "real")
_NATIVE = (
    "smallint",
    "integer",
    "bigint",
    "double precision",
    "boolean",
    "bytea",
    "date",
    "timestamp with time zone",
    "timestamp without time zone",
)


def read(url: str, query: str, attempt: Attempt) -> Iterator[RawBatch]:
    seconds = math.ceil(min(attempt.meter.seconds_left(), 2_000_000)) + 1
    url = f"postgresql://{url.partition('://')[2]}"
    url += f"{'&' if '?' in url else '?'}connect_timeout={min(seconds, 30)}&client_encoding=UTF8"
    with ExitStack() as stack:
        try:
            connection = stack.enter_context(
                adbc.AdbcConnection(stack.enter_context(adbc_driver_postgresql.connect(url)))
            )
        except adbc.Error as error:
            raise _why_not_connected(url, attempt, attempt.quoted(error)) from None
        try:
            _run(connection, "SET default_transaction_read_only = on")
            _run(connection, "BEGIN READ ONLY")
            # The server stops the query by itself if this process dies.
            _set(connection, "statement_timeout", f"{seconds}s")
            _set(connection, "TimeZone", database_zone(attempt).key)
            _run(connection, "SET standard_conforming_strings = on")
            _run(connection, "SET extra_float_digits = 3")
            yield from _stream(connection, _bound(connection, query, attempt), attempt)
        except (adbc.Error, OSError, pa.ArrowException) as error:
            state = getattr(error, "sqlstate", None)
            # Once rows are flowing the driver loses the SQLSTATE, but a lost connection can still be told.
            rule = f"sqlstate.{state}" if state or _is_alive(connection) else "connection.lost"
            raise failure(rule, f"PostgreSQL failed: {attempt.quoted(error)}.") from None


def _run(connection: adbc.AdbcConnection, sql: str) -> None:
    with adbc.AdbcStatement(connection) as statement:
        statement.set_sql_query(sql)
        statement.execute_update()


def _set(connection: adbc.AdbcConnection, name: str, value: str) -> None:
    _run(connection, f'SET "{name}" = U&\'' + "".join(f"\\+{ord(character):06x}" for character in value) + "'")


def _is_alive(connection: adbc.AdbcConnection) -> bool:
    try:
        _run(connection, "ROLLBACK")
    except adbc.Error:
        return False
    return True


def _bound(connection: adbc.AdbcConnection, query: str, attempt: Attempt) -> str:
    """COPY takes no parameters, so each is a session setting, cast to the type that the server infers for it."""
    kinds: list[str] = []

    def declare(value: str, is_time: bool) -> str:
        _set(connection, f"sqai.p{len(kinds)}", attempt.templates.value(value) if is_time else value)
        kinds.append("timestamptz" if is_time else "unknown")
        return f"${len(kinds)}"

    numbered = sql_text.bound(query, "postgres", attempt.templates, declare)
    if "unknown" in kinds:
        with adbc.AdbcStatement(connection) as statement:
            statement.set_sql_query(f"PREPARE sqai ({', '.join(kinds)}) AS {numbered}")
            # An update may be several statements. Asking for its schema first has the server refuse those.
            statement.execute_schema()
            statement.execute_update()
        inferred = "SELECT format_type(unnest(parameter_types), -1) FROM pg_prepared_statements WHERE name = 'sqai'"
        kinds = _texts(connection, inferred)
    settings = (f"(current_setting('sqai.p{index}')::{kind})" for index, kind in enumerate(kinds))
    return sql_text.bound(query, "postgres", attempt.templates, lambda value, is_time: next(settings))


def _texts(connection: adbc.AdbcConnection, sql: str) -> list[str]:
    with adbc.AdbcStatement(connection) as statement:
        statement.set_sql_query(sql)
        return list(pa.RecordBatchReader.from_stream(statement.execute_query()[0]).read_all()[0].to_pylist())


def _stream(connection: adbc.AdbcConnection, query: str, attempt: Attempt) -> Iterator[RawBatch]:
    with adbc.AdbcStatement(connection) as statement, attempt.meter.interrupting(statement.cancel):
        statement.set_sql_query(query)
        names = pa.schema(statement.execute_schema()).names
        wanted = positions(names, attempt.wanted, PLACE)
        aliases = [f"c{at}" for at in range(len(names))]
        source = f"({query}\n) AS source ({', '.join(aliases)})"
        # The driver's own types hide too much: `money` is a bigint of cents there. COALESCE sees through a domain.
        types = ", ".join(f"pg_typeof(COALESCE({alias}, NULL))::text" for alias in aliases)
        no_row = f"(SELECT) AS one LEFT JOIN (SELECT * FROM {source} LIMIT 0) AS nothing ON true"
        kinds = _texts(connection, f"SELECT unnest(ARRAY[{types}]) FROM {no_row}")
        selected = ", ".join(f"{_expression(kinds[at], aliases[at])} AS c{at}" for at in set(wanted.values()))
        statement.set_sql_query(f"SELECT {selected or 1} FROM {source}")
        statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)})
        with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as reader:
            for batch in table_batches(reader, None, PLACE):
                columns = {name: batch.columns[aliases[at]] for name, at in wanted.items()}
                numerals = {name: Numerals(columns[name]) for name, at in wanted.items() if kinds[at] in _NUMERALS}
                batch.columns = columns | numerals
                yield batch


def _expression(kind: str, column: str) -> str:
    if kind in _NATIVE:
        return column
    if kind.endswith("[]"):
        return f"to_json({column})::text"
    return f"{column}::numeric::text" if kind == "money" else f"{column}::text"


def _why_not_connected(url: str, attempt: Attempt, words: str) -> SlotFailure:
    """libpq reports a wrong password like a refused connection, so a driver that keeps the SQLSTATE asks again."""
    import pg8000.native

    parts, message = urlsplit(url), f"Connecting to PostgreSQL failed: {words}."
    options = dict(parse_qsl(parts.query))
    attempt.meter.spend()
    try:
        host = options.get("host") or unquote(parts.hostname or "") or os.environ.get("PGHOST", "/var/run/postgresql")
        port = int(options.get("port") or parts.port or os.environ.get("PGPORT", 5432))
        # The password goes out again only on terms as strict as the URL's.
        mode, tls = options.get("sslmode") or os.environ.get("PGSSLMODE", "prefer"), None
        if mode.startswith("verify"):
            authorities = options.get("sslrootcert")
            tls = ssl.create_default_context(cafile=None if authorities == "system" else authorities)
            tls.check_hostname = mode == "verify-full"
        pg8000.native.Connection(
            options.get("user") or unquote(parts.username or "") or os.environ.get("PGUSER") or getpass.getuser(),
            password=options.get("password") or unquote(parts.password or "") or os.environ.get("PGPASSWORD"),
            database=options.get("dbname") or unquote(parts.path[1:]) or None,
            host=host,
            port=port,
            unix_sock=f"{host}/.s.PGSQL.{port}" if host.startswith("/") else None,
            ssl_context=tls or (True if mode == "require" else None),
            timeout=min(max(attempt.meter.seconds_left(), 0.1), 10),
        ).close()
    except pg8000.native.DatabaseError as error:
        return failure(f"sqlstate.{error.args[0].get('C')}", message)
    except (pg8000.native.InterfaceError, OSError, ValueError) as error:
        rules = (exception_rule(cause) for cause in causes(error) if isinstance(cause, OSError))
        return failure(next(rules, "exception.other"), message)
    return misconfigured(f"{message} The server does accept this user, so check the URL's options.")
