"""Windows, and the rules about when a read may stand for one."""

from datetime import UTC, datetime, timedelta

import pytest

from sqai_defs import SqaiError
from sqai_defs.host.declarations.partitions import TimePartitions
from tests.support.projects import SetClock, declare, failing, file_slot, only, standing, write_rows

DAILY = {"daily": {"start": "2026-01-01", "timezone": "Europe/Rome"}}


def hours(partitions, key):
    start, end = partitions.window(key)
    return (end.astimezone(UTC) - start.astimezone(UTC)) / timedelta(hours=1)


def test_days_have_23_24_or_25_hours():
    rome = TimePartitions("daily", "2026-01-01", None, "Europe/Rome")
    assert [hours(rome, key) for key in ("2026-03-29", "2026-03-30", "2026-10-25")] == [23, 24, 25]
    santiago = TimePartitions("daily", "2026-09-06", None, "America/Santiago")  # that midnight doesn't exist
    assert (santiago.key(0), hours(santiago, "2026-09-06")) == ("2026-09-06", 23)


def test_the_repeated_hour_has_a_key_of_its_own():
    partitions = TimePartitions("hourly", "2026-10-25", "2026-10-26", "Europe/Rome")
    keys = partitions.keys(partitions.count)
    assert keys[2:5] == ["2026-10-25-02:00", "2026-10-25-02:00+0100", "2026-10-25-03:00"]
    assert [partitions.position(key) for key in keys] == list(range(25))


@pytest.mark.parametrize(
    ("cadence", "start", "keys"),
    [
        ("weekly", "2026-01-05", ["2026-01-05", "2026-01-12"]),
        ("monthly", "2025-12-15", ["2025-12-15", "2026-01-15"]),
        ("hourly", "2026-01-05-23:00", ["2026-01-05-23:00", "2026-01-06-00:00"]),
    ],
)
def test_windows_follow_on_from_the_start(cadence, start, keys):
    partitions = TimePartitions(cadence, start, None, "UTC")
    assert partitions.keys(2) == keys
    assert partitions.window(keys[0])[1] == partitions.window(keys[1])[0]


@pytest.mark.parametrize("key", ["2025-12-31", "2026-01-11", "2026-1-5", "20260105", "2026-01-05..2026-01-04", "x", ""])
def test_keys_that_are_not_partitions_are_refused(key):
    with pytest.raises(SqaiError) as caught:
        TimePartitions("daily", "2026-01-01", None, "UTC").select(key, datetime(2026, 1, 10, tzinfo=UTC))
    assert caught.value.code == "unknown_partition"


def test_a_read_before_the_window_has_settled_is_partial(tmp_path):
    write_rows(tmp_path, "2026-01-10", (1, 1))
    clock = SetClock("2026-01-10T12:00:00+01:00")
    project = declare(tmp_path, {"east": file_slot("{partition}", settle="2h")}, partitions=DAILY, clock=clock)
    assert standing(only(project.capture("orders", "2026-01-10"))) == {"east": "partial"}
    clock.advance(hours=13, minutes=59)
    assert standing(only(project.recapture("orders", "2026-01-10"))) == {"east": "partial"}
    clock.advance(minutes=1)
    assert standing(only(project.recapture("orders", "2026-01-10"))) == {"east": "complete"}


def test_a_snapshot_is_not_filed_under_an_old_date(tmp_path):
    write_rows(tmp_path, "2026-01-09", (1, 1))
    slots = {"log": file_slot("{partition}"), "stock": file_slot("stock", required=False, snapshot={"within": "12h"})}
    project = declare(tmp_path, slots, partitions=DAILY, clock=SetClock("2026-01-10T06:00:00+01:00"))
    project.capture("orders", "2026-01-09")
    write_rows(tmp_path, "stock", (1, 1))
    project.clock.advance(days=3)
    healed = only(project.recapture("orders", "2026-01-09"))
    assert "only knows the present" in healed.notes[0]
    anew = only(project.capture("orders", "2026-01-09"))
    assert standing(healed) == standing(anew) == {"log": "complete", "stock": "unavailable"}
    assert anew.usage.requests == 1


def test_a_slot_belongs_only_to_its_active_partitions(tmp_path):
    for day in ("01", "02", "03"):
        write_rows(tmp_path, f"2026-01-{day}", (1, 1))
    slots = {
        "old": file_slot("{partition}", active={"until": "2026-01-02"}),
        "new": file_slot("{partition}", active={"from": "2026-01-02"}),
    }
    project = declare(tmp_path, slots, partitions=DAILY, clock=SetClock("2026-01-04T06:00:00Z"))
    reports = project.capture("orders", missing=True).partitions
    assert [list(standing(report)) for report in reports] == [["old"], ["new", "old"], ["new"]]
    assert all(report.coverage_complete for report in project.integrate("orders", pending=True).partitions)
    assert project.capture("orders", missing=True).partitions == []


def test_a_range_goes_on_past_a_failure(tmp_path):
    write_rows(tmp_path, "2026-01-02", (1, 1))
    project = declare(
        tmp_path, {"east": file_slot("{partition}")}, partitions=DAILY, clock=SetClock("2026-01-04T06:00Z")
    )
    with pytest.raises(SqaiError) as caught:
        project.capture("orders", "2026-01-01..2026-01-02")
    assert [each.status for each in caught.value.report.partitions] == ["failed", "sealed"]
    assert [each.status for each in project.status("orders").partitions] == ["failed", "sealed", "missing"]
    assert failing(project.recapture, "orders", "2026-01-01").error.code == "not_sealed"


@pytest.mark.parametrize(
    ("cadence", "selection", "expected"),
    [
        ("daily", "2026-02", ["2026-02-01..2026-02-28"]),
        ("daily", "2026-01..2026-02", ["2026-01-05..2026-02-28"]),
        ("daily", "2026-03", ["2026-03-01..2026-03-09"]),  # the 10th is still open
        ("daily", ["yesterday", "2026-01-07"], ["2026-01-07", "2026-03-09"]),
        ("hourly", "yesterday", ["2026-03-09-00:00..2026-03-09-23:00"]),
        ("weekly", "2026-02", ["2026-02-02..2026-02-23"]),
    ],
)
def test_a_period_names_the_finished_windows_that_start_in_it(cadence, selection, expected):
    partitions, now = (
        TimePartitions(cadence, "2026-01-05", None, "Europe/Rome"),
        datetime(2026, 3, 9, 23, 30, tzinfo=UTC),
    )
    assert partitions.ranges(partitions.select(selection, now)) == expected
    for nothing in ("2025-12", "2026-04", "2026-13", "2026"):
        with pytest.raises(SqaiError, match="is not a partition"):
            partitions.select(nothing, now)
