"""What is particular to PostgreSQL: sessions that end, and a URL with a password in it."""

import threading
import traceback
from contextlib import nullcontext

import psycopg
import pytest

from sqai_defs.protocol.errors import SqaiError
from sqai_defs.storage import postgres as module
from sqai_defs.storage.database import STORE_LOCK
from sqai_defs.storage.errors import StorageError
from sqai_defs.storage.ledger import Ledger
from sqai_defs.storage.postgres import PostgresDatabase, database_at
from tests.support.gate import Gate


@pytest.fixture
def url(servers):
    return servers.settings["SQAI_LEDGER_URL"]


def note(tables):
    tables.add_removal("noted")


def noted(url):
    with Ledger(PostgresDatabase(url)).reading() as tables:
        return tables.removals() == ["noted"]


def test_an_idle_holder_takes_its_lock_again_after_a_restart(servers, url):
    with PostgresDatabase(url).lock("worker"):
        servers.postgres.restart()
        other, never = PostgresDatabase(url), threading.Event()
        assert any(other.is_locked("worker") or never.wait(0.05) for _ in range(600))
    assert not other.is_locked("worker")


def test_a_write_waits_out_a_restart(servers, url):
    ledger = Ledger(PostgresDatabase(url))
    servers.postgres.stop()
    starting = threading.Timer(0.5, servers.postgres.start)
    starting.start()
    ledger.write("a", note)
    starting.join()
    assert noted(url)


def test_a_long_outage_is_a_storage_failure_and_then_passes(servers, url, monkeypatch):
    monkeypatch.setattr(module, "RECONNECT_SECONDS", 0.3)
    ledger = Ledger(PostgresDatabase(url))
    servers.postgres.stop()
    try:
        with pytest.raises(StorageError, match="Could not connect"):
            ledger.write("a", note)
    finally:
        servers.postgres.start()
    ledger.write("a", note)
    assert noted(url)


@pytest.mark.parametrize(("lost_after", "found"), [(b"insert into removals", []), (b"commit\0", ["noted"])])
def test_a_write_whose_answer_is_lost_runs_again_and_sees_what_landed(servers, url, lost_after, found):
    seen = []
    with Gate(servers.postgres.port) as gate:
        ledger = Ledger(PostgresDatabase(url.replace(f":{servers.postgres.port}/", f":{gate.port}/")))
        gate.cut_after = lost_after
        ledger.write("a", lambda tables: (seen.append(tables.removals()), note(tables)))
    assert seen == [[], found]
    assert noted(url)


def test_a_shared_store_lock_survives_a_lost_session(servers, url):
    ledger = Ledger(PostgresDatabase(url))
    with ledger.database.lock(STORE_LOCK, shared=True):
        servers.disconnect()
        ledger.write("a", note)
        with pytest.raises(SqaiError, match="holds the lock"), PostgresDatabase(url).lock(STORE_LOCK):
            pass


def test_nothing_is_written_under_a_store_lock_that_gc_had_meanwhile(servers, url):
    ledger = Ledger(PostgresDatabase(url))
    with ledger.database.lock(STORE_LOCK, shared=True):
        with ledger.reading():  # keeps it from reconnecting first
            servers.disconnect()
            with PostgresDatabase(url).lock(STORE_LOCK):
                pass
        with pytest.raises(StorageError, match="while `gc` ran"):
            ledger.write("a", note)
    assert not noted(url)
    with ledger.database.lock(STORE_LOCK, shared=True):
        ledger.write("a", note)
    assert noted(url)


def test_a_process_has_one_connection(servers, url):
    ledgers = [Ledger(database_at(url)) for _ in range(5)]
    with ledgers[0].database.lock("a"), ledgers[1].database.lock("b"), ledgers[2].reading():
        sessions = "select count(*) from pg_stat_activity where datname = current_database()"
        assert servers.sql(f"{sessions} and application_name = 'sqai-defs'") == [(1,)]


def test_commits_are_durable_whatever_the_default(servers, url):
    servers.sql(f"alter database {servers.database} set synchronous_commit = off")
    with PostgresDatabase(url).transaction(None) as connection:
        assert connection.execute("show synchronous_commit") == [("on",)]


@pytest.mark.parametrize(
    ("spelt", "code"),
    [
        ("postgresql://postgres:hunter2@{}/postgres", "storage_failure"),
        ("postgresql://postgres@{}/postgres?password=hunter2", "storage_failure"),
        ("postgresql://postgres:x@hunter2@{}/postgres", "invalid_settings"),
        ("postgresql://postgres:x/hunter2@{}/postgres", "invalid_settings"),
        ("postgresql://postgres:hunter2%zz@{}/postgres", "invalid_settings"),
        ("postgresql://postgres:hunter2 x@{}/postgres", "invalid_settings"),
        ("postgresql://postgres:hunter2@{}/postgres?nonsense=1", "invalid_settings"),
        ("mysql://postgres:hunter2@{}/postgres", "invalid_settings"),
    ],
)
def test_no_error_shows_the_password(postgres, spelt, code):
    with pytest.raises(SqaiError) as caught:
        Ledger(PostgresDatabase(spelt.format(f"127.0.0.1:{postgres.port}")))
    assert caught.value.code == code
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("mode", ["transaction", "session"])
def test_a_pooler_is_refused_if_it_lends_out_our_session(url, monkeypatch, mode):
    connect, connected = psycopg.connect, []

    def pooled(*args, **options):
        if mode == "transaction" and connected:
            return nullcontext(connected[0])
        connected.append(connect(*args, **options))
        return connected[-1]

    monkeypatch.setattr(psycopg, "connect", pooled)
    monkeypatch.setattr(psycopg.ConnectionInfo, "backend_pid", -1)
    refused = pytest.raises(SqaiError, match="transaction mode")
    with refused if mode == "transaction" else nullcontext(), PostgresDatabase(url).transaction(None) as connection:
        assert connection.execute("select 1") == [(1,)]
    monkeypatch.setattr(psycopg, "connect", connect)
