import time
from datetime import datetime

import dagster as dg

from sqai_defs import build_definitions
from tests.support.dagsters import Location, key, materialized
from tests.support.projects import declare, file_slot, only, write_rows
from tests.support.provider import Reply


def schedule_requests(location, moment):
    at = datetime.fromisoformat(moment)
    with dg.build_schedule_context(location.instance, at, repository_def=location.defs.get_repository_def()) as context:
        return location.defs.resolve_schedule_def("orders_schedule").evaluate_tick(context).run_requests


def test_the_sensor_makes_one_try_a_launch_and_skips_a_queued_run(tmp_path, provider):
    write_rows(tmp_path, "east", (1, 1))
    slots = {"east": file_slot("east"), "west": {"http": {"url": provider.on("/w", Reply(503))}, "required": False}}
    project = declare(tmp_path, slots, recapture={"every": "1ms", "within": "10m"})
    location = Location(project)
    project.capture("orders")
    time.sleep(2)  # pauses double, from the time that the first launch took
    (request,) = location.tick("orders_recapture").run_requests
    assert list(materialized(location.fulfil("capture_orders", request))) == ["orders/capture"]
    assert len(provider.requests) == 3 + 1
    location.instance.add_run(dg.DagsterRun("__ASSET_JOB", asset_selection={key("orders/capture")}))
    assert location.tick("orders_recapture").skip_message == "all is being captured."


def test_sensors_and_schedules_run_only_when_declared(orders, tmp_path):
    declare(tmp_path, {"east": file_slot("east")}, name="watched", recapture={}, schedule="@daily")
    defs = build_definitions(tmp_path)
    running = [each.name for each in [*defs.sensors, *defs.schedules] if each.default_status.value == "RUNNING"]
    assert running == ["watched_recapture", "watched_schedule"]


def test_the_schedule_captures_each_finished_window_once(tmp_path):
    for day in ("2026-01-01", "2026-01-02"):
        write_rows(tmp_path, day, (1, 1))
    partitions = {"daily": {"start": "2026-01-01", "timezone": "Asia/Tokyo"}}
    project = declare(tmp_path, {"a": file_slot("{partition}")}, partitions=partitions, schedule="0 6 * * *")
    location = Location(project)
    assert location.defs.resolve_schedule_def("orders_schedule").execution_timezone == "Asia/Tokyo"
    for request in schedule_requests(location, "2026-01-03T06:00+09:00"):
        assert location.fulfil("capture_orders", request).success
    assert [each.status for each in project.status().partitions[:3]] == ["sealed", "sealed", "missing"]
    assert not schedule_requests(location, "2026-01-03T06:00+09:00")


def test_an_unpartitioned_collection_gets_an_execution_each_tick(tmp_path):
    write_rows(tmp_path, "a", (1, 1))
    project, executions = declare(tmp_path, {"a": file_slot("a")}, schedule="@hourly"), set()
    location = Location(project)
    for hour in (1, 2):
        (request,) = schedule_requests(location, f"2026-01-01T0{hour}:00Z")
        location.fulfil("capture_orders", request)
        executions.add(only(project.status()).execution_cid)
    assert len(executions) == 2
