"""One project's life on each pair of back ends, races and kills included."""

import subprocess
import sys
import threading

import duckdb
import pytest

from sqai_defs import Project, create_sqai
from sqai_defs.host.capture.launching import LaunchOptions, open_launch
from tests.support.projects import (
    declare,
    failing,
    file_slot,
    http_slot,
    only,
    published,
    rows_reply,
    standing,
    wait_until,
    write_rows,
)
from tests.support.provider import Reply

pytestmark = pytest.mark.usefixtures("backend")

TOTAL = {"kind": "query", "source_name": "orders", "metric": "amount", "aggregation": "sum"}
JOIN = """
import sys
from sqai_defs import Project
from sqai_defs.host.capture.launching import join_launch

project = Project()
with join_launch(project, project.collection("orders"), "all", "launch") as launch:
    print(flush=True)
    sys.stdin.read()
    launch.run()
"""


def run_workers(project, count):
    """Processes that all take part in one launch, and begin at the same moment."""
    open_launch(project, project.collection("orders"), "all", LaunchOptions(), "launch").close()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen([sys.executable, "-c", JOIN], cwd=project.directory, **pipes) for _ in range(count)]
    for worker in workers:
        worker.stdout.readline()
        worker.stdout.close()
    for worker in workers:
        worker.stdin.close()
    assert [worker.wait(120) for worker in workers] == [0] * count


def test_a_gap_is_published_healed_and_collected(tmp_path):
    write_rows(tmp_path, "a", (1, "1.50"))
    project = declare(tmp_path, {"a": file_slot("a"), "b": file_slot("b", required=False, tries=1)})
    assert standing(only(project.capture("orders"))) == {"a": "complete", "b": "unavailable"}
    project.integrate("orders")
    answer = create_sqai(project=tmp_path).ask(TOTAL)
    assert (answer.rows, answer.coverage.complete) == ([["1.50"]], False)

    write_rows(tmp_path, "a", (1, "2.50"))
    write_rows(tmp_path, "b", (2, "4.00"))
    project.recapture("orders", slots=["a", "b"])
    project.integrate("orders")
    assert (project.gc().files, project.gc(retention="1ms").files) == (0, 1)
    assert published(Project(tmp_path)) == [("a", 1, "2.50"), ("b", 2, "4.00")]
    with duckdb.connect(project.warehouse(), read_only=True) as views:
        assert views.sql("select sum(amount)::text from orders.observations").fetchall() == [("6.50",)]
    assert project.verify().ok


def test_racing_workers_read_each_slot_once(tmp_path, provider):
    slots = {f"s{id}": http_slot(provider.on(f"/{id}", rows_reply(id, delay=0.02))) for id in range(24)}
    project = declare(tmp_path, slots, concurrency=6)
    run_workers(project, 3)
    assert sorted(int(request.path[1:]) for request in provider.requests) == list(range(24))
    report = only(project.status())
    assert (report.status, report.usage.requests) == ("sealed", 24)
    assert project.verify().ok


def test_racing_workers_keep_to_one_budget(tmp_path, provider):
    def endless(request):
        return rows_reply(int(request.query["page"]))

    slots = {
        f"s{id}": {"http": {"url": provider.on(f"/{id}", endless), "paginate": {"page": "page"}}} for id in range(6)
    }
    project = declare(tmp_path, slots, budget={"requests": 90})
    run_workers(project, 3)
    report = only(project.status())
    assert (report.status, report.error.code) == ("failed", "budget_exhausted")
    assert len(provider.requests) == report.usage.requests == 90


def test_a_killed_worker_blocks_until_it_is_reconciled(tmp_path, provider):
    project = declare(tmp_path, {"a": http_slot(provider.on("/a", Reply(delay=600), rows_reply(1)))})
    with subprocess.Popen([sys.executable, "-m", "sqai_defs", "capture", "orders"], cwd=tmp_path) as worker:
        try:
            wait_until(lambda: provider.requests)
            assert only(project.status()).status == "running"
            assert failing(project.reconcile, "orders", "all").error.code == "running"
        finally:
            worker.kill()
    wait_until(lambda: only(project.status()).status == "blocked")
    assert failing(project.capture, "orders").error.code == "unresolved_consumption"
    charged = only(project.reconcile("orders")).usage.requests
    assert charged >= 1
    assert only(project.reconcile("orders", "all")).usage.requests == charged
    assert only(project.capture("orders")).usage.requests == charged + 1
    assert project.verify().ok


def test_a_worker_that_was_reconciled_is_charged_once_and_keeps_no_rows(tmp_path, provider):
    release = threading.Event()
    url = provider.on("/a", lambda _: release.wait(60) and rows_reply(1))
    project = declare(tmp_path, {"a": http_slot(url)})
    with open_launch(project, project.collection("orders"), "all", LaunchOptions()) as launch:
        launch.start()
        wait_until(lambda: provider.requests)
        charged = only(Project(tmp_path).reconcile("orders", force=True)).usage
        release.set()
        assert launch.wait("a").error.code == "reconciled"
    report = only(project.status())
    assert (report.status, report.usage) == ("failed", charged)
    assert project.gc().files == 1
