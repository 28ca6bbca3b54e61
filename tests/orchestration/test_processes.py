"""Runs as Dagster's launchers make them: from reloaded code, in other processes, repeated and cancelled."""

import os
import signal
import subprocess
import sys
import threading

import dagster as dg
import duckdb
import pytest

from tests.support.dagsters import QUIET, Location, failures, key, run_config, until
from tests.support.projects import declare, only, write
from tests.support.provider import Reply

ROWS = Reply(json=[{"id": 1, "amount": "1.00"}])
THEIR_PROJECT = """
import dagster as dg
from sqai_defs import build_definitions

def everything(executor):
    theirs = dg.Definitions(jobs=[dg.define_asset_job("everything")], executor=getattr(dg, f"{executor}_executor"))
    return dg.Definitions.merge(build_definitions(), theirs).resolve_job_def("everything")
"""


@pytest.fixture
def instance():
    with dg.instance_for_test() as instance:
        yield instance


@pytest.fixture
def execute(tmp_path, monkeypatch, instance):
    """Runs a job of everything, in a project that has its own definitions and executor."""
    monkeypatch.setenv("SQAI_PROJECT", str(tmp_path))
    monkeypatch.syspath_prepend(write(tmp_path / "theirs.py", THEIR_PROJECT).parent)

    def execute(executor="in_process", config=None, **options):
        job = dg.build_reconstructable_job("theirs", "everything", (executor,), None, str(tmp_path))
        return dg.execute_job(job, instance, run_config=QUIET | (config or {}), **options)

    return execute


def http_project(directory, provider, replies, **keys):
    slots = {
        name: {"http": {"url": provider.on(f"/{name}", *each)}, "tries": 1, **keys} for name, each in replies.items()
    }
    return declare(directory, slots)


def calls(provider):
    return sorted(request.path[1:] for request in provider.requests)


def test_each_op_works_in_a_process_of_its_own(tmp_path, provider, execute):
    project = http_project(tmp_path, provider, {"a": [ROWS], "b": [Reply(503)]}, required=False)
    assert execute("multiprocess", asset_selection=[key("orders/capture")]).success
    assert (only(project.status()).status, calls(provider)) == ("sealed", ["a", "b"])


def test_re_execution_from_failure_reads_what_failed_and_still_does_not_integrate(
    tmp_path, provider, execute, instance
):
    project = http_project(tmp_path, provider, {"a": [ROWS], "b": [Reply(503), ROWS]})
    first = execute()
    assert not first.success
    assert execute(reexecution_options=dg.ReexecutionOptions.from_failure(first.run_id, instance)).success
    assert (only(project.status()).status, calls(provider)) == ("sealed", ["a", "b", "b"])
    assert execute(reexecution_options=dg.ReexecutionOptions(first.run_id, ["orders__integration"])).success
    assert only(project.status()).status == "sealed"


def test_re_execution_reads_again_when_every_slot_was_down(tmp_path, provider, execute, instance):
    project = http_project(tmp_path, provider, {"a": [Reply(503), ROWS]}, required=False)
    first = execute()
    assert execute(reexecution_options=dg.ReexecutionOptions.from_failure(first.run_id, instance)).success
    assert (first.success, only(project.status()).status) == (False, "sealed")


def test_a_repeated_recapture_reads_nothing_twice(tmp_path, provider, execute):
    http_project(tmp_path, provider, {"a": [ROWS], "b": [ROWS]}).capture("orders")
    config = run_config("orders/capture", {"slots": ["b"]})
    first = execute(config=config)
    assert execute(config=config, reexecution_options=dg.ReexecutionOptions(first.run_id)).success
    assert calls(provider) == ["a", "b", "b"]


def materialize(directory, *arguments):
    command = [sys.executable, "-m", "dagster", "asset", "materialize", "-m", "sqai_defs.definitions", *arguments]
    environment = {name: value for name, value in os.environ.items() if name != "DAGSTER_HOME"}
    return subprocess.Popen(
        command, cwd=directory, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def test_cancelling_ends_reads_that_would_hang_and_leaves_nothing_blocked(tmp_path, provider):
    hanging = Reply(delay=600)
    project = http_project(tmp_path, provider, {"a": [hanging, ROWS], "b": [hanging, ROWS]})
    with materialize(tmp_path, "--select", "orders/capture") as run:
        until(lambda: len(provider.requests) == 2)
        run.send_signal(signal.SIGTERM)
        run.wait(120)
    report = only(project.status())
    assert (report.status, report.error.code, report.usage.requests) == ("failed", "cancelled", 2)
    assert only(project.capture("orders")).execution_cid == report.execution_cid


def test_a_killed_run_is_reconciled_from_the_launchpad(tmp_path, provider):
    project = http_project(tmp_path, provider, {"a": [Reply(delay=600), ROWS]})
    with materialize(tmp_path, "--select", "orders/capture") as run:
        until(lambda: provider.requests)
        run.kill()
    location = Location(project)
    assert failures(location.run("orders/capture"))["orders__capture.open"]["code"] == "unresolved_consumption"
    assert location.run("orders/capture", reconcile=True).success


def test_eight_partitions_run_at_once_while_the_warehouse_is_open(tmp_path, provider):
    keys, barrier = list("abcdefgh"), threading.Barrier(8)

    def when_all_have_asked(request):
        barrier.wait(240)
        return ROWS

    slot = {"http": {"url": provider.on("/rows", when_all_have_asked), "params": {"key": "{partition}"}}}
    project = declare(tmp_path, {"a": slot}, partitions={"static": keys})
    with duckdb.connect(project.warehouse(), read_only=True):
        for asset in ("orders/capture", "orders/integration"):
            runs = [materialize(tmp_path, "--select", asset, "--partition", each) for each in keys]
            assert [run.wait(300) for run in runs] == [0] * 8
    with duckdb.connect(project.directory / ".sqai/warehouse.duckdb", read_only=True) as connection:
        assert connection.sql("select count(*) from orders.observations").fetchall() == [(8,)]
