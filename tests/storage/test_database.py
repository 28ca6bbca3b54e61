"""What the ledger relies on, from each database."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sqai_defs.storage.database import LockBusy
from sqai_defs.storage.errors import StorageError
from sqai_defs.storage.ledger import Ledger, Record, RevisionRow
from sqai_defs.storage.postgres import PostgresDatabase
from sqai_defs.storage.sqlite import SqliteDatabase


@pytest.fixture
def opening(backend, tmp_path):
    """An expression that opens the database, so that another process can too."""
    if backend:
        return f"PostgresDatabase({backend.settings['SQAI_LEDGER_URL']!r})"
    return f"SqliteDatabase(Path({str(tmp_path / 'ledger.sqlite')!r}))"


@pytest.fixture
def connect(backend, tmp_path):
    if backend:
        return lambda: PostgresDatabase(backend.settings["SQAI_LEDGER_URL"])
    return lambda: SqliteDatabase(tmp_path / "ledger.sqlite")


def process(opening, code):
    prelude = (
        "import sys; from pathlib import Path; from sqai_defs.storage.ledger import *\n"
        "from sqai_defs.storage.postgres import PostgresDatabase; from sqai_defs.storage.sqlite import SqliteDatabase\n"
        f"ledger = Ledger({opening})\n"
    )
    return subprocess.Popen([sys.executable, "-c", prelude + code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def append(tables):
    tables.add_revision(RevisionRow("e", len(tables.revisions("e")), "state", "signature"))


def test_text_comes_back_as_it_went_in(connect):
    record = Record.of({"text": "100% ? $1 ' \" \\ \0 é 😀"})
    Ledger(connect()).write("a", lambda tables: tables.put_records([record, record]))
    with Ledger(connect()).reading() as tables:
        assert tables.record(record.cid) == record


def test_racing_processes_make_the_ledger_once_and_lose_no_write(connect, opening):
    code = "for _ in range(25): ledger.write('e', lambda t: t.add_revision(RevisionRow('e', len(t.revisions('e')), '', '')))"  # noqa: E501
    racers = [process(opening, code) for _ in range(4)]
    for racer in racers:
        racer.communicate()
    assert [racer.returncode for racer in racers] == [0] * 4
    with Ledger(connect()).reading() as tables:
        assert [row.revision for row in tables.revisions("e")] == list(range(100))


def test_threads_share_one_database(connect):
    ledger = Ledger(connect())
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: ledger.write("e", append), range(40)))
    with ledger.reading() as tables:
        assert len(tables.revisions("e")) == 40


def test_a_failed_write_leaves_nothing(connect):
    def twice(tables):
        append(tables)
        tables.add_revision(RevisionRow("e", 0, "other", "signature"))

    ledger = Ledger(connect())
    with pytest.raises(StorageError):
        ledger.write("e", twice)
    with ledger.reading() as tables:
        assert tables.revisions("e") == []


@pytest.mark.parametrize("same_process", [False, True])
def test_locks_exclude(connect, same_process):
    one = connect()
    other = one if same_process else connect()
    with one.lock("x"):
        assert other.is_locked("x") and not other.is_locked("y")
        for shared in (False, True):
            with pytest.raises(LockBusy), other.lock("x", shared=shared, wait=0.05):
                pass
    with one.lock("x", shared=True):
        with other.lock("x", shared=True):
            pass
        with pytest.raises(LockBusy), other.lock("x"):
            pass
    with other.lock("x"):
        assert one.is_locked("x")
    assert not one.is_locked("x")


def test_a_lock_does_not_hold_up_writers_of_the_same_name(connect):
    with connect().lock("e"):
        ledger = Ledger(connect())
        ledger.write("e", append)
    with ledger.reading() as tables:
        assert len(tables.revisions("e")) == 1


def test_a_killed_process_leaves_no_lock_and_no_half_write(connect, opening):
    code = (
        "def work(tables): tables.add_revision(RevisionRow('e', 0, '', '')); print(flush=True); sys.stdin.read()\n"
        "with ledger.database.lock('worker'): ledger.write('e', work)"
    )
    ledger = Ledger(connect())
    with process(opening, code) as victim:
        victim.stdout.readline()
        assert ledger.database.is_locked("worker")
        victim.kill()
    with ledger.database.lock("worker", wait=30):
        ledger.write("e", append)
    with ledger.reading() as tables:
        assert tables.revisions("e") == [RevisionRow("e", 0, "state", "signature")]
