"""Ways in which a declaration or a request could quietly mean something else than its author did."""

import json

import pytest

from sqai_defs import Project, SqaiError, create_sqai
from tests.support.projects import command, declare, failing, file_slot, only, write, write_rows

DAILY = {"daily": {"start": "2026-01-31", "end": "2026-02-04"}}
NPV = {"module": "finance", "function": "npv", "args": [0.5]}


def both(directory, **keys):
    write_rows(directory, "east", (2, 100), (3, 100))
    write_rows(directory, "west", (1, -150))
    project = declare(directory, {"east": file_slot("east"), "west": file_slot("west")}, **keys)
    project.capture("orders")
    project.integrate("orders")
    return project


def test_a_placeholder_coarser_than_the_partitions_is_refused(tmp_path):
    def slot(path, **keys):
        return declare(tmp_path, {"a": {"file": {"path": path}, **keys}}, partitions=DAILY, schema={"id": "date"})

    with pytest.raises(SqaiError, match="2026-02-01 and 2026-02-02 would hold the same rows"):
        slot("{start:%Y/%m}.csv").collection("orders")
    monthly = {"sql": {"url": "sqlite:///a.db", "query": "select * from t where month = '{start:%Y-%m}'"}}
    assert "same rows" in declare(tmp_path, {"a": monthly}, partitions=DAILY).check().error.message
    assert slot("{start:%Y/%m}.csv", window="id").check().error is None
    assert slot("{start:%Y/%m}/{last:%d}.csv").check().error is None


def test_check_warns_of_a_slot_that_is_the_same_in_static_partitions(tmp_path):
    slots = {"a": {"file": {"path": "a.csv"}}, "b": {"file": {"path": "{partition}.csv"}}}
    (warning,) = declare(tmp_path, slots, partitions={"static": ["x", "y"]}).check().collections[0].warnings
    assert warning.startswith("Slot a doesn't use {partition}")


def test_a_slot_s_own_column_replaces_a_default_constant(tmp_path):
    slots = {"a": file_slot("a", columns={"amount": {"from": "sum"}}), "b": file_slot("b")}
    slots["c"] = file_slot("c", columns={"amount": {"from": "sum", "value": None}})
    declared = declare(tmp_path, slots, defaults={"columns": {"amount": {"value": 1}}}).collection("orders").slots
    assert [slot.declared.column("amount").is_constant for slot in declared.values()] == [False, True, False]


def test_status_names_what_was_read_under_an_earlier_declaration(tmp_path):
    assert both(tmp_path).status().notes == []
    slots = {
        "east": file_slot("east", timeout="1m", missing="fail"),
        "west": file_slot("west", columns={"amount": {"decimal": ","}}),
    }
    project = declare(tmp_path, slots)
    (note,) = project.status().notes
    assert "declaration of west has changed" in note
    assert project.check().collections[0].warnings == [note.removeprefix("orders: ")]
    assert "today's" in only(project.recapture("orders", slots=["west"])).notes[0]
    project.capture("orders")
    assert project.status().notes == []


def test_status_of_one_partition_passes_over_collections_without_it(tmp_path):
    declare(tmp_path, {"a": file_slot("a")}, name="other")
    project = declare(tmp_path, {"a": {"file": {"path": "{partition}.csv"}}}, partitions=DAILY)
    assert only(project.status(partition="2026-02-01")).collection == "orders"
    with pytest.raises(SqaiError, match="orders: 'never' is not a partition"):
        project.status(partition="never")


def test_integration_says_which_slots_shrank(tmp_path):
    project = both(tmp_path)
    write_rows(tmp_path, "east", (2, 100))
    project.capture("orders")
    assert "east (2 to 1)" in only(project.integrate("orders")).notes[0]


def test_a_bundle_says_what_it_lacks_and_what_it_discloses(tmp_path):
    project = both(tmp_path)
    project.capture("orders", exclude=["west"], reason="wrong password")
    write(tmp_path / "contracts/policy.yaml", "allowed_fields: {orders: [id]}")
    write(tmp_path / "out/raw.csv", "")
    exported = " ".join(only(project.export("orders", out=tmp_path / "out")).notes)
    verified = project.verify(bundle=tmp_path / "out")
    assert only(verified).excluded == {"west": "wrong password"}
    for notes in (exported, " ".join(verified.notes)):
        assert "without west (wrong password)" in notes
        assert "hides from queries: amount" in notes
    assert "raw.csv" in exported


def test_a_blank_policy_opens_nothing(tmp_path):
    declare(tmp_path, {"a": file_slot("a")})
    write(tmp_path / "agent.yaml", "# allowed_sources: [orders]\n")
    refused = command(tmp_path, "mcp", "--policy", str(tmp_path / "agent.yaml"), input="")
    assert (refused.returncode, "hide nothing" in refused.stderr) == (2, True)
    write(tmp_path / "contracts/policy.yaml", "allowed_sources:\n")
    with pytest.raises(SqaiError, match="policy.yaml:1"):
        create_sqai(Project(tmp_path))


def test_a_series_from_several_slots_needs_an_order(tmp_path):
    engine = create_sqai(both(tmp_path))
    binding = {"parameter": "cash_flows", "source": "orders", "field": "amount"}
    refusal = engine.compute(**NPV, bindings=[binding])
    assert (refusal.status, refusal.code) == ("needs_clarification", "order_needed")
    ordered = engine.compute(**NPV, bindings=[binding | {"order_by": "id"}])
    assert ordered.value == pytest.approx(-150 + 100 / 1.5 + 100 / 2.25)
    assert engine.compute(**NPV, bindings=[binding], allow_gaps=True).code == "order_needed"
    declared = {"results": {"worth": {"kind": "computation", **NPV, "bindings": [binding]}}}
    slots = {"east": file_slot("east"), "west": file_slot("west")}
    assert declare(tmp_path, slots, integration=declared).check().error.code == "order_needed"
    by_slot = engine.compute(**NPV, bindings=[binding], group_by="source")
    assert by_slot.rows == [["east", pytest.approx(100 + 100 / 1.5)], ["west", -150]]


def test_coverage_says_which_partitions_a_wider_range_came_to(tmp_path):
    project = declare(tmp_path, {"a": {"file": {"path": "{partition}.csv"}}}, partitions=DAILY)
    request = {"aggregation": "count", "partitions": {"from": "2025-07", "to": "2026-06"}}
    coverage = json.loads(create_sqai(project).ask(request).model_dump_json())["coverage"]
    assert (coverage["first_partition"], coverage["last_partition"]) == ("2026-01-31", "2026-02-03")


def test_a_local_hour_that_comes_twice_is_not_read_twice(tmp_path):
    write(tmp_path / "2025102602.csv", "id,amount\n1,1\n")
    hourly = {"hourly": {"start": "2025-10-25", "end": "2025-10-27", "timezone": "Europe/Rome"}}
    project = declare(tmp_path, {"a": {"file": {"path": "{start:%Y%m%d%H}.csv"}}}, partitions=hourly)
    assert only(project.capture("orders", "2025-10-26-02:00")).rows == 1
    assert "same rows" in failing(project.capture, "orders", "2025-10-26-02:00+0100").error.message


def test_fields_that_share_a_first_name_share_them_all(tmp_path):
    slots = {"a": file_slot("a", columns={"id": ["n", "id"], "amount": ["n", "amount"]})}
    assert "same names" in declare(tmp_path, slots).check().error.message
