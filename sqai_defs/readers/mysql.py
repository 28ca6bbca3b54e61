"""MySQL and MariaDB, streamed as the server's own text, which is exact."""

import os
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import closing
from datetime import time, timedelta, timezone
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from sqai_defs.protocol.errors import missing_extra
from sqai_defs.readers import sql_text
from sqai_defs.readers.attempt import Attempt
from sqai_defs.readers.classification import causes, exception_rule, failure, misconfigured
from sqai_defs.readers.databases import PLACE, database_zone, row_batches
from sqai_defs.readers.templates import TIMES
from sqai_defs.tables.arrays import text_array
from sqai_defs.tables.names import positions
from sqai_defs.tables.raw import Numerals, RawBatch

try:
    import pymysql
    from pymysql.constants import FIELD_TYPE
except ImportError:
    raise missing_extra("mysql", "A MySQL slot") from None

_NUMBERS = (FIELD_TYPE.NEWDECIMAL, FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE, FIELD_TYPE.LONGLONG, FIELD_TYPE.LONG)
_TEXTS = (FIELD_TYPE.VAR_STRING, FIELD_TYPE.STRING, FIELD_TYPE.BLOB)
# Warnings, not errors: GROUP_CONCAT's and a packet's length, rows examined, and the depth of a recursive query.
_RESULT_CUT = (1260, 1301, 1931)
_NOT_CONVERTED = 1292
_OPTIONS = ("ssl_ca", "ssl_cert", "ssl_key", "charset")


def read(url: str, query: str, attempt: Attempt) -> Iterator[RawBatch]:
    parts, seconds = urlsplit(url), min(max(attempt.meter.seconds_left(), 0.01), 86_400)
    options = dict(parse_qsl(parts.query))
    if options.keys() - set(_OPTIONS):
        raise misconfigured(f"A MySQL `url` takes only the options {', '.join(_OPTIONS)}.")
    files = {key: str(attempt.request.directory / value) for key, value in options.items() if key != "charset"}
    if absent := [key for key, path in files.items() if not os.path.isfile(path)]:
        raise misconfigured(f"The MySQL `url`'s {absent[0]} names no file: {files[absent[0]]}.")
    connection = pymysql.Connection(
        host=parts.hostname,
        user=unquote(parts.username or ""),
        password=unquote(parts.password or "").encode(),
        database=unquote(parts.path[1:]) or None,
        conv=dict(pymysql.converters.encoders),
        cursorclass=pymysql.cursors.SSCursor,
        defer_connect=True,
        **files,
        **({"ssl_verify_cert": True, "ssl_verify_identity": True} if "ssl_ca" in files else {}),
    )
    try:
        with (
            socket.create_connection((parts.hostname, parts.port or 3306), min(seconds, 30)) as channel,
            channel.dup() as handle,
            attempt.meter.interrupting(lambda: handle.shutdown(socket.SHUT_RDWR)),
        ):
            connection.connect(channel)
            with closing(connection):
                yield from _stream(connection, query, attempt, seconds + 1)
    except pymysql.Error as error:
        in_tls = (exception_rule(cause) for cause in causes(error) if isinstance(cause, ssl.SSLError))
        rule = next(in_tls, f"mysql.{error.args[0]}")
        raise failure(rule, f"MySQL failed: {attempt.quoted(error)}.") from None


def _stream(connection: Any, query: str, attempt: Attempt, seconds: float) -> Iterator[RawBatch]:
    zone, window = database_zone(attempt), attempt.request.window
    # Named zones need tables that most servers lack, so the session has the offset at the window's start.
    session = timezone((window and window[0].astimezone(zone).utcoffset()) or timedelta())
    offset = str(session).removeprefix("UTC") or "+00:00"
    is_maria = "MariaDB" in connection.get_server_info()
    limit = f"max_statement_time = {seconds:.3f}" if is_maria else f"max_execution_time = {int(seconds * 1000)}"
    cursor = connection.cursor()
    cursor.execute(f"SET SESSION time_zone = '{offset}', sql_select_limit = 18446744073709551615, {limit}")
    if is_maria:
        cursor.execute("SET SESSION max_error_count = 65535")  # on MySQL this takes a privilege
    cursor.execute("SET SESSION sql_mode = REPLACE(@@sql_mode, 'NO_BACKSLASH_ESCAPES', '')")
    # MySQL's own default is 1,024 bytes.
    cursor.execute("SET SESSION group_concat_max_len = CAST(GREATEST(@@group_concat_max_len, 1048576) AS UNSIGNED)")
    cursor.execute("SET SESSION TRANSACTION READ ONLY")

    def statement(as_instants: bool) -> str:
        def bind(value: str, is_time: bool) -> str:
            if is_time:
                moment = attempt.templates.moment(value).astimezone(session if as_instants else zone)
                # With a time of day, midnight would sort after the same date held as text.
                value = moment.replace(tzinfo=None).isoformat(" ").removesuffix(" 00:00:00")
            return str(connection.escape(value))

        return sql_text.bound(query, "mysql", attempt.templates, bind)

    _refuse_unknown_zones(cursor, statement(False), attempt)
    as_instants = statement(True) != statement(False) and _compares_instants(cursor, query, statement(True))
    cursor.execute(statement(as_instants))
    names = [column[0] for column in cursor.description]
    try:
        _refuse_times_as_text(cursor.description, query, attempt)
        columns = {name: cursor.description[at] for name, at in positions(names, attempt.wanted, PLACE).items()}
        kinds = {name: column[1] for name, column in columns.items()}
        floats = [name for name, column in columns.items() if kinds[name] == FIELD_TYPE.FLOAT and column[5] > 30]
        for batch in row_batches(names, cursor.fetchmany, attempt):
            for name in floats:
                _refuse_rounded(batch, name)
            batch.columns = {name: _typed(values, kinds[name], offset) for name, values in batch.columns.items()}
            yield batch
    finally:
        # Otherwise the driver reads all the remaining rows before it lets go.
        if cursor._result is not None:
            cursor._result.unbuffered_active = False
        cursor.connection = None
    _refuse_warned(connection, query, attempt)


def _refuse_unknown_zones(cursor: Any, statement: str, attempt: Attempt) -> None:
    """CONVERT_TZ gives null for a zone that the server doesn't know, with no warning, so a filter drops every row."""
    for zone in sql_text.converted_zones(statement):
        cursor.execute(f"SELECT CONVERT_TZ('2000-01-01', '+00:00', {zone})")
        if cursor.fetchall()[0][0] is None:
            raise misconfigured(
                f"MySQL doesn't know the time zone {attempt.quoted(zone)}. Load its zone tables, or compare the column "
                "directly and give its `timezone` in `columns`."
            )


def _refuse_warned(connection: Any, query: str, attempt: Attempt) -> None:
    warnings = connection.show_warnings()
    for _, code, words in warnings:
        if int(code) in _RESULT_CUT:
            raise failure("mysql.result_cut", f"MySQL cut the result short: {attempt.quoted(words)}.")
        if int(code) == _NOT_CONVERTED and any(name in TIMES for name, _ in sql_text.placeholders_in(query)):
            advice = "For a column of epoch seconds, write `unix_timestamp(:start)`"
            raise failure("data.invalid", f"MySQL compared values that it can't: {attempt.quoted(words)}. {advice}.")
    cursor = connection.cursor()
    cursor.execute("SHOW COUNT(*) WARNINGS")
    if (count := int(cursor.fetchall()[0][0])) > len(warnings):
        advice = f"Mend the query, starting with: {attempt.quoted(warnings[0][2])}" if warnings else "Raise it"
        raise failure(
            "mysql.result_cut",
            f"MySQL has {count} warnings, and its max_error_count hides some, which may say that it cut the result "
            f"short. {advice}.",
        )


def _refuse_times_as_text(description: Any, query: str, attempt: Attempt) -> None:
    """Text is compared letter by letter, which is right for whole days only: T sorts after the space in our times."""
    compared, zone = sql_text.compared_with_times(query), database_zone(attempt)
    if any(bound.astimezone(zone).time() != time() for bound in attempt.request.window or ()):
        for name, kind, *_ in description:
            if name.lower() in compared and kind in _TEXTS:
                raise misconfigured(f"The query compares a time with text. Write `cast({name} as datetime)`.")


def _refuse_rounded(batch: RawBatch, name: str) -> None:
    """The server sends a FLOAT with no declared scale in six digits, though it holds more."""
    texts: Any = batch.columns[name]
    for index, text in enumerate(texts):
        if text and len(text.partition("e")[0].replace(".", "").lstrip("-0")) >= 6:
            advice = f"Select it as in `cast({name} as decimal(12,2))`, or `as double`"
            raise failure("data.invalid", f"{batch.locate(index)}: MySQL rounds the FLOAT {name!r}. {advice}.")


def _compares_instants(cursor: Any, query: str, statement: str) -> bool:
    """Where the clocks change in the window, its end differs for TIMESTAMP (an instant) and DATETIME (a clock)."""
    cursor.execute(f"SELECT * FROM ({statement}\n) AS source LIMIT 0")
    kinds = {column[0].lower(): column[1] for column in cursor.description}
    cursor.fetchall()
    words = re.findall(r"\w+", re.split(r"[:{](?:end|last)\b", query)[0].lower())
    compared = [word for word in words if word not in ("and", "between", "start")][-1]
    if compared not in kinds:
        raise misconfigured(
            "The clocks change in this partition, and the query's column decides where it ends. Select that column, "
            "and compare it directly, as in `created_at < :end`."
        )
    return bool(kinds[compared] == FIELD_TYPE.TIMESTAMP)


def _typed(values: Any, kind: int, offset: str) -> Any:
    if kind in _NUMBERS:
        return Numerals(text_array(values))
    if kind == FIELD_TYPE.TIMESTAMP:
        return [value and value + offset for value in values]
    if kind == FIELD_TYPE.BIT:
        return [value if value is None else int.from_bytes(value) for value in values]
    return values
