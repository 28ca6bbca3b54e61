import socketserver
import sqlite3
import struct
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from urllib.parse import quote

import duckdb
import pymysql
import pytest

from sqai_defs.protocol.failures import TOLERABLE, SlotFailure
from sqai_defs.readers import postgres as reader
from sqai_defs.readers import sql_text
from tests.support.mariadb import MariaDB
from tests.support.outside import free_port
from tests.support.postgres import Postgres
from tests.support.reading import Meter, fails, read

HOURS = [datetime(2026, 10, 24, tzinfo=UTC) + timedelta(hours=hour) for hour in range(72)]
SCHEMA = {"ts": "timestamp", "big": "integer?", "amount": "decimal(20,10)", "code": "string"}
SLOW = {
    "postgres": "select pg_sleep(60)::text as id",
    "mysql": "select sleep(60) as id",
    "sqlite": "with recursive r(n) as (select 1 union all select n + 1 from r) select max(n) as id from r",
    "duckdb": "select max(hash(range)) as id from range(100000000000000)",
}


def statements(time_type, amount_type="decimal(20,10)", offset="+00:00"):
    rows = (f"('{at:%Y-%m-%d %H:%M:%S}{offset}', 9007199254740993, '1884518522.1684267241', '001')" for at in HOURS)
    return (
        f"create table t (ts {time_type}, big bigint, amount {amount_type}, code text)",
        f"insert into t values {','.join(rows)}",
    )


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        for statement in ("alter database postgres set timezone = 'Asia/Tokyo'", *statements("timestamptz")):
            server.execute(statement)
        yield server


@pytest.fixture(scope="module")
def mysql():
    with MariaDB() as server:
        server.execute("set time_zone = '+00:00'", *statements("timestamp", offset=""))
        yield server


@pytest.fixture(params=list(SLOW))
def database(request, tmp_path):
    kind, path = request.param, tmp_path / "shop.db"
    if kind in ("postgres", "mysql"):
        return kind, request.getfixturevalue(kind).url()
    with closing((sqlite3 if kind == "sqlite" else duckdb).connect(path)) as connection:
        for statement in statements("text", "text") if kind == "sqlite" else statements("timestamptz"):
            connection.execute(statement)
        connection.commit()
    return kind, f"{kind}:///{path}"


def query(url, sql, schema=None, **options):
    return read({"sql": {"url": url, "query": sql}}, schema or {"id": "string?"}, **options)


def test_a_25_hour_day_is_exact(database):
    sql = "select * from t where ts >= :start and ts < :end and code <> :item order by ts; -- :end"
    rows = query(database[1], sql, SCHEMA, day="2026-10-25", zone="Europe/Rome", item="' or \\'1")
    assert rows == [(at, 9007199254740993, Decimal("1884518522.1684267241"), "001") for at in HOURS[22:47]]


def test_no_rows_still_need_their_columns(database):
    assert query(database[1], "select * from t where 1 = 0", SCHEMA) == []
    with fails("schema_invalid", "no column 'id'"):
        query(database[1], "select * from t where 1 = 0")
    with fails("provider_error"):
        query(database[1], "select * from absent")


@pytest.mark.parametrize("sql", ["delete from t", "select 1; drop table t", "select * into u from t"])
def test_only_one_select_runs(database, sql):
    with fails("configuration", "one SELECT"):
        query(database[1], sql)


def test_the_deadline_stops_a_query(database):
    with fails("transport_timeout"):
        query(database[1], SLOW[database[0]], meter=Meter(0.5))


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_a_wrong_password_is_fatal_and_a_stopped_server_is_not(request, kind):
    server = request.getfixturevalue(kind)
    with fails("authentication") as caught:
        query(server.url(password="hunter2"), "select 1 as id")
    assert "hunter2" not in caught.value.message
    server.stop()
    try:
        with fails("provider_unavailable"):
            query(server.url(), "select 1 as id")
    finally:
        server.start()


def test_postgres_is_read_only_and_tells_a_lost_connection_from_a_bad_row(postgres):
    postgres.execute("create sequence s")
    with fails("provider_error", "read-only"):
        query(postgres.url(), "select nextval('s') as id")
    late = "select (case when n = 200000 then {} else '' end) as id from generate_series(1, 300000) n"
    with fails("provider_unavailable"):
        query(postgres.url(), late.format("pg_terminate_backend(pg_backend_pid())::text"))
    with fails("provider_error"):
        query(postgres.url(), late.format("(1 / (n - 200000))::text"))


def test_postgres_types(postgres):
    uuid = "00000000-0000-0000-0000-000000000001"
    sql = f"""select '{uuid}'::uuid a, '{{"b": 1.0}}'::jsonb b, array[1.5] c, 12.34::money d, 0.1::real e
        where date '2026-01-02' = :partition"""
    schema = {"a": "string", "b": "json", "c": "json", "d": "decimal(9,2)", "e": "number"}
    assert query(postgres.url(), sql, schema, day="2026-01-02") == [(uuid, '{"b":1}', "[1.5]", Decimal("12.34"), 0.1)]


def test_a_duckdb_file_that_a_writer_holds_is_unavailable_and_a_damaged_one_fatal(tmp_path):
    code = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "held.db"], **pipes) as writer:
        writer.stdout.readline()
        with fails("provider_unavailable"):
            query("duckdb:///held.db", "select 1 as id", directory=tmp_path)
    (tmp_path / "bad.db").write_text("not a database" * 1000)
    with fails("provider_error"):
        query("duckdb:///bad.db", "select 1 as id", directory=tmp_path)


def test_a_time_is_never_compared_with_a_number(database):
    with pytest.raises(SlotFailure) as caught:
        query(database[1], "select * from t where t.big >= :start and :end > big", SCHEMA, day="2026-10-25")
    assert caught.value.failure not in TOLERABLE


def test_sqlite_times_as_text_and_as_epochs(tmp_path):
    with closing(sqlite3.connect(tmp_path / "eu west.db")) as connection:
        connection.executescript(
            "create table t (id, day, epoch); insert into t values"
            "('a', '2026-01-04', 1767565800), ('b', '2026-01-05', 1767569400), ('c', '2026-01-06', 1767655800)"
        )

    def ids(condition):
        options = {"directory": tmp_path, "day": "2026-01-05", "zone": "Europe/Rome", "item": "eu west"}
        return query("sqlite:///{item}.db", f"select id from t where {condition}", **options)

    assert ids("day >= :start and day < :end") == ids("day = date({start:%Y-%m-%d})") == [("b",)]
    assert ids("epoch >= unixepoch(:start) and epoch < unixepoch(:end)") == [("b",)]
    with fails("schema_invalid", "t.epoch", "unixepoch"):
        ids('"epoch" between :start and :last')
    with fails("configuration", "to UTC"):
        ids("day = date(:start)")


def test_mysql_compares_dates_held_as_text_and_epochs(mysql):
    days = "(select '2026-01-05' id, 1767571200 epoch union select '2026-01-06', 1767657600) days"
    for condition in ("id >= :start and id < :end", "epoch between unix_timestamp(:start) and unix_timestamp(:last)"):
        assert query(mysql.url(), f"select id from {days} where {condition}", day="2026-01-05") == [("2026-01-05",)]
    slot = {"sql": {"url": mysql.url(), "query": f"select id from {days} where id >= :start"}}
    with fails("configuration", "cast(id as datetime)"):
        read(slot | {"columns": {"id": {"timezone": "UTC"}}}, {"id": "timestamp"}, day="2026-01-05", zone="Asia/Tokyo")


@pytest.mark.parametrize(
    "sql",
    [
        "select group_concat(repeat('x', 900000)) id from t",
        "with recursive r(id) as (select 1 union all select id + 1 from r where id < 5000) select * from r",
        "select code id from t limit rows examined 1",
    ],
)
def test_a_result_that_mysql_cuts_with_a_warning_fails(mysql, sql):
    with fails("incomplete_read"):
        query(mysql.url(), sql)


def test_a_float_that_mysql_rounds_is_refused(mysql):
    assert query(mysql.url(), "select cast(-0.025 as float) id", {"id": "number"}) == [(-0.025,)]
    with fails("schema_invalid", "rounds the FLOAT"):
        query(mysql.url(), "select cast(1234567.5 as float) id", {"id": "number"})


@pytest.mark.parametrize("sql", [r"""select "\"" into outfile 'f' -- " """, "select 1.0into dumpfile 'f'"])
def test_mysql_writes_no_file(sql):
    with fails("configuration", "one SELECT"):
        query("mysql://127.0.0.1:1/shop", sql)


def test_postgres_runs_no_second_statement_even_past_the_first_guard(postgres, monkeypatch):
    with fails("configuration", "one SELECT"):
        query(postgres.url(), "select :slot, $a1$ ' $a1$; commit; delete from t; --'")
    monkeypatch.setattr(sql_text, "check_select", lambda query, dialect: None)
    monkeypatch.setattr(
        sql_text, "bound", lambda query, dialect, templates, bind: query.replace(":slot", bind("", False))
    )
    with fails("provider_error", "multiple commands"):
        query(postgres.url(), "select :slot; commit; begin read write; delete from t; commit")
    monkeypatch.undo()
    assert len(query(postgres.url(), "select * from t", SCHEMA)) == len(HOURS)


def test_a_cut_that_other_warnings_hide_still_fails(mysql):
    rows = "select group_concat(repeat('x', if(seq = {0}, 2e6, ifnull(1 / 0, 1)))) id from seq_1_to_{0} group by seq"
    for count, words in ((100, "cut the result short: Row"), (70_000, "hides some")):
        with fails("incomplete_read", words):
            query(mysql.url(), rows.format(count))
    assert len(query(mysql.url(), "select seq / 0 id from seq_1_to_100")) == 100


def test_a_zone_that_mysql_does_not_know_is_not_an_empty_result(mysql):
    sql = "select code id from t where convert_tz(date_format(ts, '%Y-%m-%d %T'), '+00:00', {}) >= :start"
    assert len(query(mysql.url(), sql.format("'+01:00'"), day="2026-10-26")) == 25
    for zone in ("'Europe/Rome'", ":item"):
        with fails("configuration", "time zone 'Europe/Rome'"):
            query(mysql.url(), sql.format(zone), day="2026-10-26", item="Europe/Rome")


def test_mysql_quotes_around_a_placeholder_keep_their_meaning(mysql, monkeypatch):
    for sql in (r"""select 'it\'s "\\\n{item}' id""", r"""select "it's ""\\\n{item}" id"""):
        assert query(mysql.url(), sql, item="\\\"'") == [("it's \"\\\n\\\"'",)]
    ansi = partial(pymysql.Connection, sql_mode="ANSI_QUOTES")
    monkeypatch.setattr(pymysql, "Connection", ansi)
    assert query(mysql.url(), 'select distinct "{item}" id from t', item="code") == [("001",)]


def test_postgres_infinities_keep_their_names(postgres):
    sql = "select unnest(array['infinity', '-infinity', null, '2026-01-05']::{}[]) id"
    assert query(postgres.url(), sql.format("date")) == [("infinity",), ("-infinity",), (None,), ("2026-01-05",)]
    for kind in ("timestamptz", "timestamp"):
        slot = {"sql": {"url": postgres.url(), "query": sql.format(kind), "null_values": ["infinity", "-infinity"]}}
        rows = read(slot, {"id": "timestamp?"}, zone="Europe/Rome")
        assert rows == [(None,)] * 3 + [(datetime(2026, 1, 4, 23, tzinfo=UTC),)]


def test_postgres_leaves_nothing_in_a_session_that_a_pooler_would_pass_on(postgres, monkeypatch):
    left = []

    def is_alive(connection):
        reader._run(connection, "ROLLBACK")
        sql = "select current_setting('default_transaction_read_only') union select name from pg_prepared_statements"
        left.extend(reader._texts(connection, sql))
        return True

    monkeypatch.setattr(reader, "_is_alive", is_alive)
    with fails("provider_error"):
        query(postgres.url(), "select 1 / (n - 200000) || :slot id from generate_series(1, 300000) n")
    assert left == ["off"]


@contextmanager
def listening(talk):
    """The address of a server that has this conversation with each client."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                talk(self.request)

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "option",
    [
        "sslmode=prefer",
        "sslrootcert=system",
        "channel_binding=require",
        "require_auth=scram-sha-256",
        "sslmode=verify_full",
        "ssl=1",
    ],
)
def test_a_password_that_libpq_withholds_is_not_sent_by_the_second_driver(option):
    heard = []

    def ask_in_the_clear(client):
        while len(client.recv(1000)) == 8:
            client.sendall(b"N")
        client.sendall(struct.pack("!cii", b"R", 8, 3))
        heard.append(client.recv(1000))

    with listening(ask_in_the_clear) as address, pytest.raises(SlotFailure):
        query(f"postgresql://me:hunter2@{address}/shop?{option}", "select 1 id")
    assert (b"hunter2" in b"".join(heard)) == (option == "sslmode=prefer")


@pytest.mark.parametrize("mode", ["disable", "prefer", "require"])
def test_postgres_hosts_that_are_all_down_or_hang_up_are_unavailable(mode, tmp_path):
    with listening(lambda client: client.recv(1000)) as proxy:
        for hosts in (proxy, f"127.0.0.1:{free_port()},{proxy}", quote(str(tmp_path), safe="")):
            with fails("provider_unavailable"):
                query(f"postgresql://me:hunter2@{hosts}/shop?sslmode={mode}", "select 1 id")


def test_a_postgres_that_was_full_only_for_a_moment_is_read(postgres, monkeypatch):
    connect = reader.adbc_driver_postgresql.connect
    urls = [f"postgresql://me@127.0.0.1:{free_port()}/shop"]
    monkeypatch.setattr(reader.adbc_driver_postgresql, "connect", lambda url: connect(urls.pop() if urls else url))
    assert query(postgres.url(), "select 1 id") == [("1",)]
    with fails("authentication", "no password"):
        query(f"postgresql://postgres@127.0.0.1:{postgres.port}/postgres", "select 1 id")
