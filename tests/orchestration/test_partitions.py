from datetime import UTC, datetime

import dagster as dg
import pytest

from sqai_defs import partitions_definition
from sqai_defs.host.declarations.partitions import TimePartitions
from sqai_defs.orchestration.partitions import definition_of
from tests.support.dagsters import Location, failures
from tests.support.projects import declare, file_slot

NOW = datetime(2019, 4, 10, 12, 20, tzinfo=UTC)
ZONES = ["UTC", "Europe/Rome", "America/New_York", "America/Sao_Paulo", "America/Havana", "Asia/Kolkata"]


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize(
    ("cadence", "start", "end"),
    [
        ("hourly", "2018-10-27", "2018-11-06"),
        ("hourly", "2019-02-15T05:00", None),
        ("daily", "2018-01-01", None),
        ("daily", "2018-11-04", "2019-03-31"),
        ("daily", "2019-04-01", "2030-01-01"),
        ("weekly", "2018-01-03", None),
        ("weekly", "2018-01-07", "2019-01-01"),
        ("monthly", "2018-01-04", None),
        ("monthly", "2018-01-01", "2019-02-15"),
    ],
)
def test_dagster_has_the_same_keys_and_windows(cadence, start, end, zone):
    ours = TimePartitions(cadence, start, end, zone)
    theirs = definition_of(ours)
    keys = ours.keys(ours.begun(NOW))
    assert theirs.get_partition_keys(NOW) == keys
    for key in keys:
        window = theirs.time_window_for_partition_key(key)
        assert (window.start.timestamp(), window.end.timestamp()) == tuple(at.timestamp() for at in ours.window(key)), (
            key
        )


def test_downstream_assets_can_have_the_definition(tmp_path):
    declare(tmp_path, {"a": file_slot("a")}, name="plain")
    declare(tmp_path, {"a": file_slot("{partition}")}, name="regions", partitions={"static": ["us", "eu"]})
    assert partitions_definition("plain", tmp_path) is None
    assert partitions_definition("regions", tmp_path) == dg.StaticPartitionsDefinition(["us", "eu"])


def test_a_run_of_a_day_is_refused_once_the_partitions_are_hours(tmp_path):
    slots, span = {"a": file_slot("{partition}")}, {"start": "2026-01-01", "end": "2026-01-03"}
    location = Location(declare(tmp_path, slots, partitions={"daily": span}))
    declare(tmp_path, slots, partitions={"hourly": span})
    (failure,) = failures(location.run("orders/capture", "2026-01-01")).values()
    assert failure["code"] == "unknown_partition"
