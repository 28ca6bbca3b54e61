"""PostgreSQL, streamed as Arrow through ADBC's binary COPY."""

import math
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqai_defs.protocol.errors import missing_extra
from sqai_defs.readers import sql_text
from sqai_defs.readers.attempt import Attempt
from sqai_defs.readers.classification import failure, misconfigured
from sqai_defs.readers.databases import PLACE, database_zone
from sqai_defs.tables.arrays import from_numpy, scalar, true_in, values_of
from sqai_defs.tables.columnar import table_batches
from sqai_defs.tables.names import positions
from sqai_defs.tables.raw import Numerals, RawBatch

try:
    import adbc_driver_manager as adbc
    import adbc_driver_postgresql  # type: ignore[import-untyped]
except ImportError:
    raise missing_extra("postgres", "A PostgreSQL slot") from None

_BATCH_BYTES = 2 << 20
_CONNECTS = 3
_DAYS_TO_2000 = 10_957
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
        connection = stack.enter_context(_connect(url, attempt, stack))
        try:
            # Every setting is made inside the transaction, since a pooler hands the session on to other programs.
            _run(connection, "BEGIN READ ONLY")
            _run(connection, "SET default_transaction_read_only = on")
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


def _connect(url: str, attempt: Attempt, stack: ExitStack) -> adbc.AdbcConnection:
    """A server that was full or starting may be well when it is asked why it refused, and is then tried again."""
    for _ in range(_CONNECTS):
        try:
            return adbc.AdbcConnection(stack.enter_context(adbc_driver_postgresql.connect(url)))
        except adbc.Error as error:
            message = f"Connecting to PostgreSQL failed: {attempt.quoted(error)}."
        from sqai_defs.readers.postgres_refusals import refusal

        if found := refusal(url, attempt, message):
            raise found
    raise misconfigured(f"{message} The server does accept this user, so check the URL's options.")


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
        _run(connection, "DEALLOCATE sqai")  # it would outlast the transaction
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
                columns = {name: _with_infinities(batch.columns[aliases[at]]) for name, at in wanted.items()}
                numerals = {name: Numerals(columns[name]) for name, at in wanted.items() if kinds[at] in _NUMERALS}
                batch.columns = columns | numerals
                yield batch


def _expression(kind: str, column: str) -> str:
    if kind in _NATIVE:
        return column
    if kind.endswith("[]"):
        return f"to_json({column})::text"
    return f"{column}::numeric::text" if kind == "money" else f"{column}::text"


def _with_infinities(column: pa.Array) -> pa.Array:
    """An infinite time is sent as the greatest or least integer, which overflows when the driver moves the epoch."""
    if not pa.types.is_temporal(column.type):
        return column
    values = values_of(column, f"i{column.type.byte_width}")
    sent = values - _DAYS_TO_2000 * (1 if pa.types.is_date(column.type) else 86_400_000_000)
    for word, limit in (("infinity", np.iinfo(sent.dtype).max), ("-infinity", np.iinfo(sent.dtype).min)):
        if (found := (sent == limit) & true_in(column.is_valid())).any():
            column = pc.if_else(from_numpy(found), scalar(word), column.cast(pa.string()))
    return column
