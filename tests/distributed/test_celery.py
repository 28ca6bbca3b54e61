"""Slot ops on two Celery workers that share no folder, with the state on PostgreSQL and S3."""

import shutil
import threading
from decimal import Decimal

import duckdb

from sqai_defs import create_sqai
from tests.support.cluster import Cluster
from tests.support.projects import declare, every_state, failing, only, published, rows_reply, wait_until
from tests.support.provider import Reply

BY_SOURCE = {"kind": "query", "source_name": "orders", "metric": "amount", "aggregation": "sum", "group_by": "source"}


def slot(url, **http):
    return {"http": {"url": url, "headers": {"X-Machine": "${MACHINE}"}, **http}, "required": False, "tries": 1}


def payloads(project):
    return {name: (result.payload, result.rows) for name, result in every_state(project)[0].results().items()}


def test_32_slots_give_what_the_embedded_run_gives(tmp_path, servers, provider, monkeypatch):
    replies = {id: rows_reply(*range(50 * id, 50 * id + 50), amount=f"{id}.25") for id in range(31)} | {31: Reply(503)}
    slots = {f"s{id:02}": slot(provider.on(f"/{id}", reply)) for id, reply in replies.items()}
    monkeypatch.setenv("MACHINE", "laptop")
    embedded = declare(tmp_path / "embedded", slots)
    embedded.capture("orders")
    embedded.integrate("orders")
    expected = create_sqai(project=embedded).ask(BY_SOURCE)
    assert expected.rows and sum(Decimal(amount) for _, amount in expected.rows) == Decimal("23637.50")
    provider.requests.clear()

    servers.use()
    with Cluster(tmp_path, embedded.directory) as cluster:
        for name in ("one", "two"):
            cluster.start_worker(name)
        cluster.run("orders/capture")
        cluster.run("orders/integration,downstream")
    assert sorted(int(request.path[1:]) for request in provider.requests) == list(range(32))
    assert {request.headers["X-Machine"] for request in provider.requests} == {"one", "two"}
    assert (tmp_path / "downstream.txt").read_text().split() == ["1550", "1"]

    for name in ("one", "two"):
        shutil.rmtree(tmp_path / name)
    project = cluster.project("analyst")
    assert payloads(project) == payloads(embedded)
    assert published(project) == published(embedded)
    answer = create_sqai(project=project).ask(BY_SOURCE)
    assert (answer.rows, answer.coverage.gaps) == (expected.rows, expected.coverage.gaps)
    assert answer.computation_hash == expected.computation_hash
    with duckdb.connect(project.warehouse(), read_only=True) as views:
        assert views.sql("select sum(amount) from orders.observations").fetchall() == [(Decimal("23637.50"),)]
    assert project.verify().ok


class Stage:
    """Two pages a slot, and then an empty one. While it is set to, it holds each slot at its second page."""

    def __init__(self):
        self.is_holding = True
        self.held = {}

    def __call__(self, request):
        page, machine = int(request.query["page"]), request.headers["X-Machine"]
        if page == 2 and self.is_holding:
            self.held[machine] = release = threading.Event()
            release.name = request.path[1:]
            release.wait(300)
        return rows_reply(page) if page <= 2 else rows_reply()

    def slot_at(self, machine):
        wait_until(lambda: machine in self.held, 300)
        return self.held[machine].name

    def finish(self, machine):
        """Let the machine end its slot, and wait until it is in the middle of the next."""
        self.held.pop(machine).set()
        self.slot_at(machine)


def test_a_kill_a_restart_and_a_refusing_store_lose_nothing(tmp_path, shared, provider):
    stage, names = Stage(), [f"s{id}" for id in range(8)]
    slots = {name: slot(provider.on(f"/{name}", stage), paginate={"page": "page", "start": 1}) for name in names}
    source = declare(tmp_path / "source", slots, budget={"requests": 60}).directory
    with Cluster(tmp_path, source) as cluster:
        project = cluster.project("operator")
        project.status()
        for name in ("one", "two"):
            cluster.start_worker(name)
        run = cluster.launch("orders/capture")
        killed, restarted = stage.slot_at("one"), stage.slot_at("two")

        shared.postgres.restart()
        wait_until(lambda: only(project.status()).status == "running")
        stage.finish("two")

        refused = stage.slot_at("two")
        shared.gate.refuse(503, b"PUT")
        stage.finish("two")
        shared.gate.refuse(None)

        cluster.workers["one"].kill()
        wait_until(lambda: only(project.status()).status == "blocked")
        stage.is_holding = False
        stage.held.pop("two").set()
        # The second worker settles what it had begun, and is refused every other slot.
        wait_until(lambda: (tmp_path / "two.log").read_text().count(" - STEP_FAILURE - ") == 5)
        assert len(provider.requests) == 2 + 3 * 3
        run.kill()  # Celery never tells it of a worker that vanished

        assert failing(project.capture, "orders").error.code == "unresolved_consumption"
        execution_cid = only(project.reconcile("orders")).execution_cid
        cluster.start_worker("three")
        cluster.run("orders/capture")
        stage.held.pop("one").set()

    report = only(project.integrate("orders"))
    assert (report.execution_cid, report.coverage_complete) == (execution_cid, True)
    assert published(project) == [(name, id, "1.00") for name in names for id in (1, 2)]
    assert project.verify().ok

    stored, _ = every_state(project)
    failed = {each.slot: each for each in stored.attempts.values() if each.failure}
    assert {name: each.failure.failure for name, each in failed.items()} == {
        killed: "unresolved_consumption",
        refused: "storage_failure",
    }
    assert {name: len(provider.seen(f"/{name}")) for name in names} == dict.fromkeys(names, 3) | {killed: 5, refused: 6}
    assert len(stored.state.attempts_by_slot[restarted]) == 1
    forfeited = failed[killed].usage["requests"] - 2
    assert forfeited >= 0
    assert len(provider.requests) + forfeited == report.usage.requests <= 60
    for path in tmp_path.rglob("*"):
        assert not path.is_file() or path.name == "dagster.yaml" or b"pg-s3cret-pw" not in path.read_bytes(), path
