"""With the real daemon and web server, as `sqai-defs dev` starts them."""

import dagster as dg
import pytest

from tests.support.dagsters import Dev, Location, until
from tests.support.projects import command, declare, file_slot, only, write, write_rows
from tests.support.provider import Provider, Reply

DAY = "2026-01-01"
BOTH_DAYS = [DAY, "2026-01-02"]
DAYS = {"daily": {"start": DAY, "end": "2026-01-03"}}
ROWS = Reply(json=[{"id": 1, "amount": "1.00"}])
THEIR_DEFINITIONS = """
import dagster as dg
from sqai_defs import Observations, build_definitions, partitions_definition

@dg.asset(ins={"orders": dg.AssetIn(["orders", "integration"])}, partitions_def=partitions_definition("orders"))
def total(orders: Observations):
    return dg.MaterializeResult(metadata={"rows": orders.rows.num_rows, "complete": orders.complete})

defs = dg.Definitions.merge(build_definitions(), dg.Definitions(assets=[total], executor=dg.in_process_executor))
"""


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def project(tmp_path_factory, provider):
    directory = tmp_path_factory.mktemp("daemon")
    write(directory / "theirs.py", THEIR_DEFINITIONS)
    write(directory / "workspace.yaml", "load_from: [python_module: {module_name: theirs, location_name: sqai}]")
    for day in BOTH_DAYS:
        write_rows(directory, day, (1, 1))
    for name in ("unread", "sealed"):
        project = declare(directory, {"a": file_slot("{partition}")}, name=name, partitions=DAYS)
    project.capture("sealed", BOTH_DAYS)
    slots = {
        name: {"http": {"url": provider.url(f"/{name}"), "params": {"day": "{partition}"}}} for name in ("up", "down")
    }
    return declare(
        directory, slots, partitions=DAYS, defaults={"required": False}, recapture={"every": "1s", "within": "10m"}
    )


@pytest.fixture(scope="module")
def dev(project, provider):
    provider.on("/up", ROWS)
    provider.on("/down", Reply(503))
    project.capture("orders", DAY)
    project.integrate("orders", DAY)
    with Dev(project.directory) as dev:
        yield dev
    assert dev.process.returncode == 0


@pytest.fixture(scope="module", autouse=True)
def backfills(dev):
    """Launched first, since the daemon looks for them only twice a minute."""
    return {
        "unread": dev.backfill("unread/capture unread/integration", BOTH_DAYS),
        "sealed": dev.backfill("sealed/integration", BOTH_DAYS),
    }


def test_the_sensor_heals_a_gap_and_one_launch_updates_downstream(project, provider, dev):
    published = only(project.status("orders", DAY))
    assert dev.finished(dev.launch("total", DAY)) == "SUCCESS"
    assert dev.newest("total") == {"rows": 1, "complete": False}

    until(lambda: len(provider.seen("/down")) > 3)
    provider.on("/down", ROWS)
    until(lambda: (dev.newest("orders/capture") or {}).get("coverage_complete"))
    assert len(provider.seen("/up")) == 1
    assert dev.staleness("orders/integration", DAY) == "STALE"
    assert only(project.status("orders", DAY)).binding_cid == published.binding_cid

    assert dev.finished(dev.launch("orders/integration total", DAY)) == "SUCCESS"
    assert dev.newest("total") == {"rows": 2, "complete": True}
    assert dev.staleness("orders/integration", DAY) == "FRESH"


def test_backfills_capture_or_integrate_a_range_but_never_both(project, dev, backfills):
    def statuses_after(name):
        runs = dg.RunsFilter.for_backfill(backfills[name])
        until(lambda: dev.instance.get_runs_count(runs) == len(BOTH_DAYS))
        assert {dev.finished(run.run_id) for run in dev.instance.get_runs(runs)} == {"SUCCESS"}
        return [report.status for report in project.status(name).partitions]

    assert statuses_after("unread") == ["sealed"] * 2
    assert statuses_after("sealed") == ["integrated"] * 2

    # Dagster can leave the capture out of a retry, and out of one of a backfill's runs.
    first = dev.instance.get_runs(dg.RunsFilter.for_backfill(backfills["unread"]))[0].run_id
    assert dev.finished(dev.launch("unread/integration", DAY, rootRunId=first, parentRunId=first)) == "SUCCESS"
    tags = {"dagster/backfill": backfills["unread"]}
    assert Location(project, instance=dev.instance).run("unread/integration", DAY, tags=tags).success
    assert only(project.status("unread", DAY)).status == "sealed"


def test_a_port_that_is_taken_is_named(project, dev):
    done = command(project.directory, "dev", "--port", dev.port)
    assert (done.returncode, f":{dev.port}" in done.stderr) == (1, True)
