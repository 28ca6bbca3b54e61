import threading

import dagster as dg
import duckdb
import pytest

from sqai_defs import Project
from sqai_defs.orchestration import capture
from tests.support.dagsters import Location, checks, failures, materialized, plain
from tests.support.projects import declare, file_slot, only, standing, write, write_rows
from tests.support.provider import Reply

ROWS = Reply(json=[{"id": 1, "amount": "1.00"}])
CAPTURE = "orders/capture"


def http_slot(provider, name, *replies, **keys):
    return {"http": {"url": provider.on(f"/{name}", *replies)}, "tries": 1, **keys}


def view_status(project):
    with duckdb.connect(project.directory / ".sqai/warehouse.duckdb", read_only=True) as connection:
        return connection.sql("select status from orders.partitions").fetchall()[0][0]


def test_a_permitted_gap_is_a_green_run_that_says_what_is_missing(orders):
    result = Location(orders).run(CAPTURE)
    assert result.success
    facts, report = materialized(result)[CAPTURE], only(orders.status())
    assert facts["summary"] == "1 of 2 slots complete: west unavailable."
    assert "recapture: true" in facts["to_fill_the_gaps"]
    assert [(row["source"], row["reason"], row["rows"], row["attempts"]) for row in facts["coverage"]] == [
        ("west", "provider_unavailable", None, "1/30"),
        ("east", None, 2, "1/30"),
    ]
    for name in ("evidence_cid", "execution_cid", "state_cid", "revision"):
        assert facts[name] == getattr(report, name)
    assert (facts["dagster/row_count"], facts["used_requests"]) == (2, report.usage.requests)
    west = next(each for each in result.all_events if each.is_successful_output and each.step_key.endswith("west"))
    assert plain(west.step_output_data.metadata)["failure_class"] == "provider_unavailable"
    assert checks(result) == {"capture coverage_complete": False}
    assert view_status(orders) == "sealed"


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply(503), "provider_unavailable"),
        (Reply(401), "authentication"),
        (Reply(json=[{"id": "x", "amount": "1"}]), "schema_invalid"),
        (Reply(json=[{"id": 1, "amount": "1"}] * 2), "duplicate_identity"),
    ],
)
def test_a_failure_names_its_slot_and_the_next_launch_reads_only_that(tmp_path, provider, reply, code):
    project = declare(tmp_path, {"a": http_slot(provider, "a", reply, ROWS), "b": http_slot(provider, "b", ROWS)})
    location = Location(project)
    ((step, facts),) = failures(location.run(CAPTURE)).items()
    assert (step, facts["slot"], facts["code"]) == ("orders__capture.slot_a", "a", code)
    assert view_status(project) == "failed"
    assert location.run(CAPTURE).success
    assert (len(provider.seen("/a")), len(provider.seen("/b"))) == (2, 1)


def test_every_slot_down_fails_the_seal(tmp_path):
    project = declare(tmp_path, {name: file_slot(name, required=False) for name in "ab"})
    assert failures(Location(project).run(CAPTURE))["orders__capture.seal"]["code"] == "all_unavailable"


def test_a_spent_budget_fails_and_a_retry_policy_adds_no_attempt(tmp_path, provider):
    slots = {name: http_slot(provider, name, ROWS) for name in "ab"}
    location = Location(declare(tmp_path, slots, budget={"requests": 1}))
    assets = [location.defs.resolve_assets_def(dg.AssetKey(["orders", "capture"]))]
    job = dg.define_asset_job("retrying", assets, op_retry_policy=dg.RetryPolicy(3))
    result = dg.Definitions.merge(location.defs, dg.Definitions(jobs=[job])).resolve_job_def("retrying")
    result = result.execute_in_process(raise_on_error=False)
    assert [facts["code"] for facts in failures(result).values()] == ["budget_exhausted"]
    assert not any(event.is_step_up_for_retry for event in result.all_events)


def test_in_one_process_the_slots_are_read_at_once(tmp_path, provider):
    barrier = threading.Barrier(8)

    def when_all_have_asked(request):
        barrier.wait(60)
        return ROWS

    slots = {f"s{n}": http_slot(provider, f"s{n}", when_all_have_asked) for n in range(8)}
    assert Location(declare(tmp_path, slots)).run(CAPTURE).success


def test_the_launchpad_has_the_options_of_the_commands(tmp_path, provider):
    slots = {"a": http_slot(provider, "a", ROWS), "b": http_slot(provider, "b", Reply(503), ROWS, required=False)}
    project = declare(tmp_path, slots)
    location = Location(project)

    def reads(**options):
        before = len(provider.requests)
        assert location.run(CAPTURE, **options).success
        return sorted(request.path[1:] for request in provider.requests[before:])

    assert reads(missing=True) == ["a", "b"]
    execution = only(project.status()).execution_cid
    assert reads(missing=True) == reads(replay=True) == reads(resume=True) == reads(reconcile=True) == []
    assert reads(recapture=True) == ["b"]
    assert reads(slots=["a"]) == ["a"]
    assert only(project.status()).execution_cid == execution
    assert reads() == reads(new=True) == ["a", "b"]
    assert reads(exclude=["b"], reason="bad password") == ["a"]
    assert standing(only(project.status())) == {"a": "complete", "b": "excluded"}


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"new": True, "recapture": True}, "invalid_call"),
        ({"exclude": ["west"]}, "invalid_call"),
        ({"force": True}, "invalid_call"),
        ({"slots": ["wets"]}, "unknown_slot"),
        ({"recapture": True}, "not_captured"),
    ],
)
def test_a_wrong_launch_is_refused_before_any_read(orders, options, code):
    assert failures(Location(orders).run(CAPTURE, **options))["orders__capture.open"]["code"] == code
    assert only(orders.status()).status == "missing"


@pytest.mark.parametrize("tag", ["dagster/sensor_name", "dagster/retry_number", "dagster/auto_materialize"])
def test_sensors_and_retries_start_no_execution(orders, tag):
    location = Location(orders)
    assert failures(location.run(CAPTURE, tags={tag: "1"}))["orders__capture.open"]["code"] == "not_captured"
    sealed = only(orders.capture("orders"))
    assert location.run(CAPTURE, tags={tag: "1"}).success
    assert only(orders.status()).state_cid == sealed.state_cid


def test_slots_may_have_names_that_dagster_or_python_reserves(tmp_path):
    write_rows(tmp_path, "rows", (1, 1))
    slots = {name: file_slot("rows") for name in ("class", "config", "context", "open", "seal", "result", "None", "_")}
    declare(tmp_path, slots, name="config")
    location = Location(declare(tmp_path, slots))
    found = materialized(location.run("orders/capture config/capture"))
    assert [facts["slots_available"] for facts in found.values()] == [8, 8]


def test_in_a_very_large_collection_slots_share_ops(tmp_path):
    write_rows(tmp_path, "rows", (1, 1))
    count = capture.MOST_SLOT_OPS + 1
    result = Location(declare(tmp_path, {"t": file_slot("rows", for_each=list(range(count)))})).run(CAPTURE)
    assert materialized(result)[CAPTURE]["slots_available"] == count
    assert len(result.get_step_success_events()) < 60


def test_a_slot_declared_since_the_code_loaded_is_read(orders, tmp_path):
    location = Location(orders)
    declare(tmp_path, {"east": file_slot("east"), "north": file_slot("east")})
    assert location.run(CAPTURE).success
    assert standing(only(orders.status())) == {"east": "complete", "north": "complete"}


def test_todays_window_can_be_read_and_is_partial(tmp_path):
    write(tmp_path / "sources/.keep", "")
    today = Project(tmp_path).clock.now().date().isoformat()
    write_rows(tmp_path, today, (1, 1))
    location = Location(declare(tmp_path, {"a": file_slot("{partition}")}, partitions={"daily": {"start": today}}))
    assert location.run(CAPTURE, today).success
    facts = materialized(location.run("orders/integration", today))["orders/integration"]
    assert (facts["coverage_complete"], facts["summary"]) == (False, "0 of 1 slots complete: a partial.")
