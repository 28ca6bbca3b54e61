from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from sqai_defs import Observations, SqaiResource, partitions_definition
from sqai_defs.orchestration.mirror import mirror_ledger
from tests.support.dagsters import Location, checks, failures, key, materialized, plain
from tests.support.projects import declare, file_slot, only, write, write_rows

CAPTURE, INTEGRATION = "orders/capture", "orders/integration"
DAYS = ["2026-01-01", "2026-01-02", "2026-01-03"]


@pytest.fixture
def daily(tmp_path):
    for number, day in enumerate(DAYS):
        write_rows(tmp_path, day, (number, "1.00"))
    return declare(
        tmp_path, {"a": file_slot("{partition}")}, partitions={"daily": {"start": DAYS[0], "end": "2026-01-04"}}
    )


def downstream(seen, partitions=None, mapping=None):
    @dg.asset(ins={"orders": dg.AssetIn(key(INTEGRATION), partition_mapping=mapping)}, partitions_def=partitions)
    def total(orders: Observations) -> None:
        seen.append(orders)

    return dg.Definitions(assets=[total])


def test_an_explicit_launch_publishes_and_feeds_a_downstream_asset(orders):
    seen = []
    location = Location(orders, downstream(seen))
    location.run(CAPTURE)
    result = location.run(f"{INTEGRATION} total")
    facts, report = materialized(result)[INTEGRATION], only(orders.status())
    assert report.status == "integrated"
    for name in ("binding_cid", "evidence_cid", "execution_cid", "state_cid", "revision"):
        assert facts[name] == getattr(report, name)
    assert facts["preview"] == [
        {"source": "east", "id": 1, "amount": "10.00"},
        {"source": "east", "id": 2, "amount": "2.50"},
    ]
    assert checks(result) == {"integration coverage_complete": False, "integration newest_evidence_published": True}
    assert (seen[0].rows.num_rows, [slot.source for _, slot in seen[0].gaps]) == (2, ["west"])


def test_materialize_all_captures_and_does_not_integrate(orders):
    seen = []
    result = Location(orders, downstream(seen)).job.execute_in_process()
    assert result.success
    assert (list(materialized(result)), only(orders.status()).status, seen) == ([CAPTURE], "sealed", [])


@pytest.mark.parametrize(
    "tag", ["sensor_name", "schedule_name", "tick", "auto_materialize", "from_automation_condition", "retry_number"]
)
def test_nothing_automated_integrates(orders, tag):
    orders.capture("orders")
    result = Location(orders).run(INTEGRATION, tags={f"dagster/{tag}": "1"})
    assert failures(result)["orders__integration"]["code"] == "explicit_launch_required"
    assert only(orders.status()).status == "sealed"


def test_a_worse_capture_needs_a_decision_and_evidence_can_be_named(orders, tmp_path):
    location, west = Location(orders), write_rows(tmp_path, "west", (1, 1))
    whole = only(orders.capture("orders")).evidence_cid
    orders.integrate("orders")
    west.unlink()
    assert checks(location.run(CAPTURE))["integration newest_evidence_published"] is False
    assert failures(location.run(INTEGRATION))["orders__integration"]["code"] == "would_lose_data"
    assert materialized(location.run(INTEGRATION, accept_loss=True))[INTEGRATION]["slots_available"] == 1
    result = location.run(INTEGRATION, evidence=whole)
    assert materialized(result)[INTEGRATION]["slots_available"] == 2
    assert checks(result)["integration newest_evidence_published"] is False


def test_pending_publishes_every_sealed_partition(daily):
    daily.capture("orders", DAYS[:2])
    result = Location(daily).run(INTEGRATION, DAYS[1], pending=True)
    assert [event.partition for event in result.get_asset_materialization_events()] == DAYS[:2]
    assert [report.status for report in daily.status().partitions] == ["integrated", "integrated", "missing"]


def test_downstream_gets_one_several_or_all_partitions_though_a_command_integrated_them(daily):
    daily.capture("orders", DAYS[:2])
    daily.integrate("orders", DAYS[:2])
    seen, partitions = [], partitions_definition("orders", daily.directory)
    assert Location(daily, downstream(seen, partitions)).run("total", DAYS[1]).success
    mapping = dg.TimeWindowPartitionMapping(start_offset=-1)
    assert Location(daily, downstream(seen, partitions, mapping)).run("total", DAYS[1]).success
    assert Location(daily, downstream(seen)).run("total").success
    assert [(each.rows["id"].to_pylist(), each.complete) for each in seen] == [
        ([1], True),
        ([0, 1], True),
        ([0, 1], False),
    ]


def test_the_policy_governs_the_preview_the_schema_and_the_resource(orders, tmp_path):
    write(tmp_path / "contracts/policy.yaml", "allowed_fields: {orders: [id]}")
    answers = []

    @dg.asset
    def asking(sqai: SqaiResource) -> None:
        answers.extend(
            sqai.ask({"source_name": "orders", "metric": name, "aggregation": "sum"}) for name in ("id", "amount")
        )
        answers.append(sqai.compute(module="finance", function="npv", args=[0.0, [1, 2]]))

    location = Location(orders, dg.Definitions(assets=[asking]))
    shown = [materialized(location.run(asset))[asset] for asset in (CAPTURE, INTEGRATION)]
    assert shown[1]["preview"] == [{"source": "east", "id": 1}, {"source": "east", "id": 2}]
    assert "amount" not in str(shown)
    assert location.run("asking").success
    assert (answers[0].rows, answers[1].status, answers[2].value) == ([[3]], "rejected", 3)


def test_rows_in_two_partitions_are_noticed(daily, tmp_path):
    write_rows(tmp_path, DAYS[0], (0, "1.00"), (1, "1.00"), (7, "1.00"))
    write_rows(tmp_path, DAYS[1], (1, "1.00"), (7, "2.00"))
    daily.capture("orders", DAYS)
    daily.integrate("orders", DAYS)
    location = Location(daily)

    def repeats(day):
        (found,) = [
            each for each in location.run(INTEGRATION, day).get_asset_check_evaluations() if "repeat" in each.check_name
        ]
        return found.passed, *plain(found.metadata).values()

    assert [repeats(day) for day in DAYS] == [(False, 1, 2), (False, 1, 2), (True, 0, 0)]


@pytest.mark.parametrize(
    "change",
    [
        {"slots": {"east": file_slot("east"), "north": file_slot("east")}},
        {"slots": {"east": file_slot("east")}, "schema": {"id": "integer", "total": "decimal(10,2)?"}},
    ],
    ids=["a tenant added", "a field renamed"],
)
def test_a_changed_declaration_is_not_shown_as_complete(tmp_path, change):
    write_rows(tmp_path, "east", (1, 1))
    project, seen = declare(tmp_path, {"east": file_slot("east")}), []
    project.capture("orders")
    assert checks(Location(project).run(INTEGRATION))["integration coverage_complete"] is True
    result = Location(declare(tmp_path, **change), downstream(seen)).run(f"{INTEGRATION} total")
    assert (checks(result)["integration coverage_complete"], seen[0].complete) == (False, False)
    assert materialized(result)[INTEGRATION]["coverage_complete"] is False


def test_what_commands_did_is_recorded_once(daily):
    location = Location(daily)
    location.run(CAPTURE, DAYS[0])
    daily.capture("orders", DAYS[1])
    daily.integrate("orders", DAYS[0])
    for _ in range(2):
        mirror_ledger(daily, location.instance)
    recorded = [
        location.instance.fetch_materializations(key(asset), 9, ascending=True) for asset in (CAPTURE, INTEGRATION)
    ]
    assert [[record.partition_key for record in each.records] for each in recorded] == [DAYS[:2], DAYS[:1]]


def test_a_removed_tenant_stays_published_until_someone_accepts_the_loss(orders, tmp_path):
    write_rows(tmp_path, "west", (1, 1))
    orders.capture("orders")
    orders.integrate("orders")
    location = Location(declare(tmp_path, {"east": file_slot("east")}))
    assert location.run(CAPTURE).success
    assert failures(location.run(INTEGRATION))["orders__integration"]["slot"] == "west"
    assert orders.observations("orders").rows.num_rows == 3


def test_all_partitions_are_complete_without_the_window_that_is_still_open(tmp_path):
    yesterday = str(datetime.now(UTC).date() - timedelta(days=1))
    write_rows(tmp_path, yesterday, (1, 1))
    project, seen = declare(tmp_path, {"a": file_slot("{partition}")}, partitions={"daily": {"start": yesterday}}), []
    project.capture("orders", yesterday)
    project.integrate("orders", yesterday)
    assert Location(project, downstream(seen)).run("total").success
    assert (list(seen[0].bindings), seen[0].complete) == ([yesterday], True)
