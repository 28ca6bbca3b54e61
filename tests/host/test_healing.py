from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from sqai_defs.host.capture.healing import MOST_LAUNCHES, Due, heal, scheduled
from sqai_defs.host.capture.launching import LaunchOptions, open_launch
from sqai_defs.protocol.usage import Usage
from sqai_defs.storage.ledger import Grant
from tests.support.projects import SetClock, declare, failing, file_slot, only, standing, write_rows
from tests.support.provider import Provider, Reply

ROWS = Reply(json=[{"id": 1, "amount": "1.00"}])
DAILY = {"daily": {"start": "2026-01-01", "timezone": "Europe/Rome"}}


@pytest.fixture
def clock(tmp_path):
    write_rows(tmp_path, "east", (1, 1))
    return SetClock("2026-01-05T12:00Z")


def with_gap(directory, clock, west=None, **keys):
    slots = {"east": file_slot("east"), "west": west or file_slot("west", required=False)}
    return declare(directory, slots, clock=clock, **{"recapture": {}} | keys)


def look(project, in_flight=None):
    return heal(project, project.collection("orders"), in_flight or {})


def run_sensor(project, step, **span):
    """Tick and launch as Dagster would. Gives the time and report of each launch."""
    launches, end = [], project.clock.now() + timedelta(**span)
    while project.clock.now() < end:
        project.clock.advance(minutes=step)
        for due in look(project).due:
            options = LaunchOptions("recapture" if due.slots else "resume", due.slots, tries=1)
            with open_launch(project, project.collection("orders"), due.key, options) as launch:
                launches.append((project.clock.now(), launch.run()))
    return launches


def test_the_defaults_outlast_a_three_day_outage_and_read_only_the_gap(tmp_path, clock):
    project = with_gap(tmp_path, clock)
    first, start = only(project.capture("orders")), clock.now()
    launches = run_sensor(project, 15, days=3)
    assert launches[0][0] - start == timedelta(minutes=15)
    write_rows(tmp_path, "west", (1, 1))
    (tmp_path / "data/east.csv").unlink()
    ((_, report),) = run_sensor(project, 15, hours=12)
    assert (report.coverage_complete, report.execution_cid, report.binding_cid) == (True, first.execution_cid, None)


@pytest.mark.parametrize("attempts", [30, 6])
def test_tries_are_spread_over_within_and_one_is_left_for_a_person(tmp_path, clock, attempts):
    project = with_gap(tmp_path, clock, file_slot("west", required=False, max_attempts=attempts))
    project.capture("orders")
    start, launches = clock.now(), run_sensor(project, 20, days=6, hours=23)
    assert len(launches) == attempts - 2
    assert launches[-1][0] - start > timedelta(days=3)
    assert all(report.error is None for _, report in launches)
    assert "stopped recapturing slot west: its attempts" in look(project).notes[0]
    write_rows(tmp_path, "west", (1, 1))
    assert only(project.recapture("orders")).coverage_complete


def test_a_required_partial_slot_keeps_attempts_to_outlive_an_outage(tmp_path, clock):
    rows = write_rows(tmp_path, "west", (1, 1))
    project = with_gap(tmp_path, clock, file_slot("west", expect_rows=2, max_attempts=8))
    project.capture("orders")
    assert len(run_sensor(project, 60, days=6)) == 3
    rows.unlink()
    failing(project.recapture, "orders")
    write_rows(tmp_path, "west", (1, 1), (2, 2))
    assert [report.coverage_complete for _, report in run_sensor(project, 60, days=1)] == [True]


def test_it_stops_before_the_budget_fails_the_collection(tmp_path, clock):
    with Provider() as provider:
        west = {"http": {"url": provider.on("/west", Reply(503))}, "required": False, "tries": 1}
        project = with_gap(tmp_path, clock, west, budget={"requests": 5})
        project.capture("orders")
        assert [report.error for _, report in run_sensor(project, 30, days=1)] == [None] * 3
    assert "too few requests" in look(project).notes[0]
    assert only(project.status()).status == "sealed"


def test_it_obeys_retry_after(tmp_path, clock):
    with Provider() as provider:
        url = provider.on("/west", Reply(429, headers={"Retry-After": 7200}), ROWS)
        project = with_gap(tmp_path, clock, {"http": {"url": url}, "required": False})
        project.capture("orders")
        start = clock.now()
        ((at, report),) = run_sensor(project, 10, hours=4)
    assert (at - start, report.coverage_complete) == (timedelta(hours=2), True)


@pytest.mark.parametrize(("status", "ends"), [(503, "sealed"), (401, "failed")])
def test_it_resumes_a_required_slot_only_if_it_was_merely_down(tmp_path, clock, status, ends):
    with Provider() as provider:
        project = with_gap(tmp_path, clock, {"http": {"url": provider.on("/west", Reply(status), ROWS)}, "tries": 1})
        failing(project.capture, "orders")
        run_sensor(project, 30, hours=3)
    assert only(project.status()).status == ends


def test_it_resumes_when_every_slot_was_down(tmp_path, clock):
    project = declare(tmp_path, {"west": file_slot("west", required=False)}, clock=clock)
    failing(project.capture, "orders")
    write_rows(tmp_path, "west", (1, 1))
    assert [report.status for _, report in run_sensor(project, 30, hours=3)] == ["sealed"]


def test_it_skips_what_is_in_flight_and_starts_nothing(tmp_path, clock):
    project = with_gap(tmp_path, clock)
    assert look(project).due == []
    project.capture("orders")
    clock.advance(hours=1)
    assert look(project, {"all": {"queued"}}).due == []
    with open_launch(project, project.collection("orders"), "all", LaunchOptions("recapture")):
        assert look(project).due == []
    assert [due.slots for due in look(project).due] == [["west"]]


def test_it_reconciles_a_dead_worker_though_its_run_looks_alive(tmp_path, clock):
    project = with_gap(tmp_path, clock)
    open_launch(project, project.collection("orders"), "all", LaunchOptions(), "run").close()
    held = Usage(requests=3, duration_ms=100)
    grant = Grant(only(project.status()).execution_cid, "east", "a", "run", "worker", "2026-01-05T12:00:00.000Z", held)
    project.ledger.write("orders all", lambda tables: tables.put_grants([grant]))
    clock.advance(hours=1)
    with project.ledger.database.lock("worker"):
        assert look(project).reconciled == []
    healing = look(project, {"all": {"run"}})
    assert (healing.reconciled, [due.slots for due in healing.due]) == (["all"], [[]])
    assert only(project.status()).usage == held


def test_corrections_read_complete_slots_for_as_long_as_declared(tmp_path, clock):
    project = declare(
        tmp_path, {"east": file_slot("east")}, clock=clock, recapture={"every": "6h", "corrections": "1d"}
    )
    project.capture("orders")
    start = clock.now()
    write_rows(tmp_path, "east", (1, 1), (2, 2))
    launches = run_sensor(project, 60, days=3)
    times = [start, *(at for at, _ in launches)]
    assert launches[0][1].rows == 2
    assert all(later - earlier >= timedelta(hours=6) for earlier, later in pairwise(times))
    assert times[-1] - start <= timedelta(days=1)


def test_an_open_window_is_read_again_once_when_it_is_final(tmp_path, clock):
    write_rows(tmp_path, "2026-01-05", (1, 1))
    project = declare(tmp_path, {"a": file_slot("{partition}", settle="2h")}, clock=clock, partitions=DAILY)
    project.capture("orders", "2026-01-05")
    ((at, report),) = run_sensor(project, 30, days=2)
    assert (at, report.coverage_complete) == (datetime.fromisoformat("2026-01-06T01:00Z"), True)


def test_a_snapshot_is_not_healed_days_late(tmp_path, clock):
    slots = {name: file_slot(name, required=False, snapshot={"within": "20h"}) for name in ("east", "west")}
    project = declare(tmp_path, slots, clock=clock, partitions=DAILY)
    project.capture("orders", "2026-01-04")
    clock.advance(days=2)
    write_rows(tmp_path, "west", (1, 1))
    assert run_sensor(project, 60, hours=5) == []
    assert "no further try fits" in look(project).notes[0]
    assert standing(only(project.status("orders", "2026-01-04")))["west"] == "unavailable"


def test_a_tick_reads_no_more_of_the_ledger_as_history_grows(tmp_path, clock):
    slots = {"a": file_slot("east", snapshot={"within": "900d"}), "b": file_slot("{partition}", required=False)}
    project = declare(tmp_path, slots, clock=clock, partitions={"daily": {"start": "2025-01-01"}})

    def ledger_steps(history, recent):
        project.capture("orders", history)
        clock.advance(days=8)
        project.capture("orders", recent)
        clock.advance(hours=1)
        steps = []
        with project.ledger.reading() as tables:
            tables.connection.set_progress_handler(lambda: steps.append(None), 1)
        assert [due.key for due in look(project).due] == [recent]
        tables.connection.set_progress_handler(None, 1)
        return len(steps)

    assert ledger_steps("2025-01-01", "2026-01-01") * 1.1 > ledger_steps("2025-02-01..2025-03-15", "2026-01-02")


def due_at(project, moment, in_flight=None):
    return scheduled(project, project.collection("orders"), datetime.fromisoformat(moment), in_flight or {})


def test_a_schedule_takes_finished_windows_missed_ones_too_in_the_partitions_zone(tmp_path, clock):
    write_rows(tmp_path, "2026-01-02", (1, 1))
    project = declare(tmp_path, {"a": file_slot("{partition}")}, clock=clock, partitions=DAILY)
    project.capture("orders", "2026-01-02")
    assert [due.key for due in due_at(project, "2026-01-04T22:59Z")] == ["2026-01-03", "2026-01-01"]
    assert [due.key for due in due_at(project, "2026-01-04T23:00Z", {"2026-01-01": {"r"}})] == [
        "2026-01-04",
        "2026-01-03",
    ]
    assert len(due_at(project, "2030-01-01T00:00Z")) == MOST_LAUNCHES


def test_a_schedule_finishes_a_window_that_was_read_early_and_leaves_expired_snapshots(tmp_path, clock):
    project = declare(tmp_path, {"a": file_slot("east", snapshot={"within": "12h"})}, clock=clock, partitions=DAILY)
    project.capture("orders", "2026-01-05")
    assert due_at(project, "2026-01-06T05:00Z") == [Due("2026-01-05", ["a"])]
