"""One budget for all slots, held during I/O, and what a lost worker leaves behind."""

import signal
import subprocess
import sys

import pytest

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


def paged(provider, name, pages, before=lambda: None):
    def page(request):
        before()
        number = int(request.query.get("page", 1))
        following = provider.url(f"/{name}?page={number + 1}") if number < pages else None
        return Reply(json={"data": [{"id": number, "amount": "1"}], "next": following})

    return {"http": {"url": provider.on(f"/{name}", page), "rows": "data", "paginate": {"next_url": "next"}}}


@pytest.mark.parametrize("concurrency", [1, 3, 32])
def test_a_budget_that_is_just_enough_is_enough(tmp_path, provider, concurrency):
    slots = {f"s{n}": paged(provider, f"s{n}", pages) for n, pages in enumerate([1, 1, 2, 30, 1, 5])}
    report = only(declare(tmp_path, slots, budget={"requests": 40}, concurrency=concurrency).capture("orders"))
    assert report.rows == report.usage.requests == len(provider.requests) == 40


@pytest.mark.parametrize("concurrency", [1, 32])
def test_a_spent_budget_fails_the_collection_and_needs_a_new_execution(tmp_path, provider, concurrency):
    slots = {"east": paged(provider, "east", 1), "west": paged(provider, "west", 50) | {"required": False}}
    project = declare(tmp_path, slots, budget={"requests": 12}, concurrency=concurrency)
    report = failing(project.capture, "orders")
    assert (report.error.code, report.error.slot) == ("budget_exhausted", "west")
    assert standing(report) == {"east": "complete", "west": "failed"}
    assert report.usage.requests == len(provider.requests) == 12
    assert "--new" in failing(project.capture, "orders").error.message
    assert len(provider.requests) == 12
    assert failing(project.capture, "orders", new=True).execution_cid != report.execution_cid


def test_with_no_budget_nothing_is_dispatched(tmp_path, provider):
    project = declare(tmp_path, {"east": paged(provider, "east", 1)}, budget={"requests": 0})
    assert failing(project.capture, "orders").error.code == "budget_exhausted"
    assert only(project.status("orders")).error.slot == "east"
    assert provider.requests == []


def test_the_budget_s_duration_is_shared_and_is_not_a_timeout(tmp_path, provider):
    slots = {name: http_slot(provider.on(f"/{name}", Reply(delay=600)), required=False) for name in "abc"}
    report = failing(declare(tmp_path, slots, budget={"duration": "900ms"}).capture, "orders")
    assert report.error.code == "budget_exhausted"
    assert report.usage.duration_ms == 900


def test_reserve_before_dispatch_cas(tmp_path, provider):
    held = []

    def look():
        with project.ledger.reading() as tables:
            (grant,) = tables.grants(None)
        held.append(grant.held.requests)

    project = declare(tmp_path, {"east": paged(provider, "east", 60, look)})
    project.capture("orders")
    assert all(granted >= number for number, granted in enumerate(held, 1))
    assert 1 < len(set(held)) < 6


def capture_in_background(directory, provider):
    worker = subprocess.Popen([sys.executable, "-m", "sqai_defs", "capture", "orders"], cwd=directory)
    wait_until(lambda: provider.seen("/west"))
    return worker


@pytest.mark.parametrize("concurrency", [1, 32])
def test_a_killed_worker_blocks_until_it_is_charged_all_it_was_granted(tmp_path, provider, concurrency):
    slots = {"west": http_slot(provider.on("/west", Reply(delay=600), rows_reply(1)))}
    project = declare(tmp_path, slots, concurrency=concurrency)
    with capture_in_background(tmp_path, provider) as worker:
        worker.kill()
    assert only(project.status("orders")).status == "blocked"
    for options in ({}, {"new": True}):
        assert failing(project.capture, "orders", **options).error.code == "unresolved_consumption"
    with project.ledger.reading() as tables:
        (grant,) = tables.grants(None)
    assert only(project.reconcile("orders")).usage == grant.held == only(project.reconcile("orders", "all")).usage
    assert only(project.capture("orders")).usage.requests == grant.held.requests + 1
    project.integrate("orders")
    assert published(project) == [("west", 1, "1.00")]


def test_a_terminated_worker_settles_what_it_measured(tmp_path, provider):
    project = declare(tmp_path, {"west": http_slot(provider.on("/west", Reply(delay=600)))})
    with capture_in_background(tmp_path, provider) as worker:
        worker.send_signal(signal.SIGTERM)
    report = only(project.status("orders"))
    assert (worker.returncode, report.status, report.error.code, report.usage.requests) == (1, "failed", "cancelled", 1)


def test_large_files_that_take_turns_still_share_a_budget_that_is_just_enough(tmp_path):
    sizes = [
        write_rows(tmp_path, n, *((id, 1) for id in range(count))).stat().st_size
        for n, count in enumerate([400_000, *[90_000] * 7])
    ]
    project = declare(tmp_path, {f"s{n}": file_slot(n) for n in range(8)}, budget={"bytes": sum(sizes)})
    assert only(project.capture("orders")).usage.bytes == sum(sizes)
