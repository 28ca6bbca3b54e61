"""`move`, from the embedded state to real servers."""

import shutil
import subprocess
import sys

import duckdb
import pytest

from sqai_defs import Project, create_sqai
from sqai_defs.host.evidence import moving
from sqai_defs.protocol.errors import SqaiError
from tests.support.backends import refusal
from tests.support.projects import command_json, declare, file_slot, http_slot, only, published, wait_until, write_rows
from tests.support.provider import Reply

ROWS = {"kind": "query", "source_name": "orders", "select": ["id", "amount"], "store": True}


@pytest.fixture
def embedded(tmp_path):
    """With two executions, a gap and an integration."""
    directory = tmp_path / "project"
    project = declare(directory, {"a": file_slot("a"), "b": file_slot("b", required=False, tries=1)})
    for amount in ("1.00", "2.00"):
        write_rows(directory, "a", (1, amount))
        project.capture("orders")
        project.integrate("orders")
    return project


def test_every_cid_and_answer_is_unchanged_on_another_machine(tmp_path, embedded, servers):
    history, status, answer = embedded.history("orders"), embedded.status(), create_sqai(project=embedded).ask(ROWS)
    servers.use(SQAI_SIGNING_KEY=None)
    assert command_json(embedded.directory, "move")["files"] == 3
    shutil.rmtree(embedded.state_folder / "store")
    with duckdb.connect(embedded.state_folder / "warehouse.duckdb", read_only=True) as views:
        assert views.sql("select amount::text from orders.observations").fetchall() == [("2.00",)]

    servers.use()  # with a new key
    other = Project(shutil.copytree(embedded.directory, tmp_path / "other", ignore=shutil.ignore_patterns(".sqai")))
    assert (other.history("orders"), other.status()) == (history, status)
    engine = create_sqai(project=other)
    assert engine.get_result(answer.result_id).rows == answer.rows
    assert engine.ask(ROWS).computation_hash == answer.computation_hash
    write_rows(other.directory, "b", (2, "3.00"))
    assert only(other.recapture("orders")).execution_cid == only(status).execution_cid
    other.integrate("orders")
    assert published(other) == [("a", 1, "2.00"), ("b", 2, "3.00")]
    assert other.verify().ok


def test_the_old_state_is_refused_afterwards(embedded, servers):
    servers.use()
    Project(embedded.directory).move()
    servers.forget()
    assert refusal(Project(embedded.directory).status) == "state_moved"
    for verb in (embedded.status, embedded.capture, embedded.observations):  # opened before the move
        with pytest.raises(SqaiError):
            verb("orders")
    servers.use(SQAI_LEDGER_URL=servers.postgres.create_database())
    assert refusal(Project(embedded.directory).move) == "state_moved"


def test_the_settings_alone_do_not_leave_the_state_behind(embedded, servers):
    servers.use()
    assert refusal(Project(embedded.directory).status) == "not_moved"
    Project(embedded.directory).move()
    assert only(Project(embedded.directory).status()).status == "integrated"


def test_a_pair_that_was_only_opened_is_taken_over_and_one_in_use_is_not(tmp_path, embedded, servers):
    twin = shutil.copytree(embedded.directory, tmp_path / "twin")
    servers.use()
    declare(tmp_path / "early", {"a": file_slot("a")}).status()
    Project(embedded.directory).move()
    assert refusal(Project(twin).move) == "ledger_in_use"
    assert Project(embedded.directory).verify().ok


def test_another_projects_store_is_not_taken(tmp_path, embedded, servers):
    servers.use()
    declare(tmp_path / "theirs", {"a": file_slot("a")}).status()
    servers.use(SQAI_LEDGER_URL=servers.postgres.create_database())
    assert refusal(Project(embedded.directory).move) == "store_mismatch"


@pytest.mark.parametrize("step", ["_upload", "_retire", "_transfer"])
def test_a_move_that_is_cut_short_leaves_one_usable_state_at_most(embedded, servers, monkeypatch, step):
    def then_die(*arguments, original=getattr(moving, step)):  # noqa: B008
        original(*arguments)
        raise SqaiError("died", "")

    servers.use()
    with monkeypatch.context() as patch:
        patch.setattr(moving, step, then_die)
        assert refusal(Project(embedded.directory).move) == "died"
    assert refusal(Project(embedded.directory).status) == "move_unfinished"
    expected = "2.00"
    if step != "_transfer":
        write_rows(embedded.directory, "a", (1, expected := "5.00"))
        embedded.capture("orders")
        embedded.integrate("orders")
    Project(embedded.directory).move()
    assert published(Project(embedded.directory)) == [("a", 1, expected)]
    assert Project(embedded.directory).verify().ok


def test_a_damaged_file_stops_the_move(embedded, servers):
    next((embedded.state_folder / "store/rows").iterdir()).write_bytes(b"spoilt")
    servers.use()
    assert refusal(Project(embedded.directory).move) == "damaged"
    assert only(embedded.status()).status == "integrated"


def test_a_live_attempt_stops_the_move_and_a_dead_one_goes_along(tmp_path, servers, provider):
    declare(tmp_path, {"a": http_slot(provider.on("/a", Reply(delay=600)))})
    with subprocess.Popen([sys.executable, "-m", "sqai_defs", "capture", "orders"], cwd=tmp_path) as worker:
        try:
            wait_until(lambda: provider.requests)
            servers.use()
            assert refusal(Project(tmp_path).move) == "running"
        finally:
            worker.kill()
    project = Project(tmp_path)
    project.move()
    assert only(project.status()).status == "blocked"
