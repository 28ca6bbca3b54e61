"""A long-lived engine on a real project whose declaration and data change under it."""

import pytest

from sqai_defs import create_sqai
from tests.support.engine import ok, refused, where
from tests.support.projects import SCHEMA, declare, file_slot, write_rows

SLOTS = {"east": file_slot("east")}
TOTAL = {"source_name": "orders", "metric": "amount", "aggregation": "sum"}


def integrated(directory):
    write_rows(directory, "east", (1, "1.00"), (2, "2.00"))
    project = declare(directory, SLOTS)
    project.capture("orders")
    project.integrate("orders")
    return project


def test_an_added_field_changes_coverage_complete_and_its_hash(tmp_path):
    engine = create_sqai(integrated(tmp_path))
    request = TOTAL | {"group_by": "coverage_complete"}
    before = ok(engine.ask(request))
    declare(tmp_path, SLOTS, schema=SCHEMA | {"note": "string?"})
    after = ok(engine.ask(request))
    assert (before.rows, after.rows) == ([[True, "3.00"]], [[False, "3.00"]])
    assert before.input_hash != after.input_hash


def test_a_new_integration_shows_at_once_and_the_old_answer_replays(tmp_path):
    project = integrated(tmp_path)
    engine = create_sqai(tmp_path)
    before = ok(engine.ask(TOTAL))
    write_rows(tmp_path, "east", (1, "1.00"), (2, "5.00"))
    project.capture("orders", new=True)
    assert ok(engine.ask(TOTAL)).coverage.stale_partitions == ["all"]
    project.integrate("orders")
    assert ok(engine.ask(TOTAL)).rows == [["6.00"]]
    assert ok(engine.replay(before)).replay.identical


def test_a_broken_declaration_does_not_name_a_denied_field(tmp_path):
    integrated(tmp_path)
    narrow, wide = create_sqai(tmp_path, allowed_fields={"orders": ["amount"]}), create_sqai(tmp_path)
    declare(tmp_path, SLOTS, schema=SCHEMA | {"salary": "nmber"})
    assert "salary" in refused(wide.ask(TOTAL), "invalid_declaration").message
    assert "salary" not in refused(narrow.ask(TOTAL), "invalid_declaration").message


@pytest.fixture
def months(tmp_path):
    monthly = {"monthly": {"start": "2026-01-01", "end": "2026-04-01", "timezone": "Asia/Tokyo"}}
    project = declare(tmp_path, {"east": file_slot("{partition}")}, partitions=monthly)
    for key in ("2026-01-01", "2026-02-01", "2026-03-01"):
        write_rows(tmp_path, key, (1, "3.00"))
        project.capture("orders", key)
        project.integrate("orders", key)
    return create_sqai(project)


@pytest.mark.parametrize(("first", "total"), [("2026-01-31", "9.00"), ("2026-02-01", "6.00"), ("2026-03-15", "3.00")])
def test_a_range_that_starts_inside_a_partition_takes_it(months, first, total):
    assert ok(months.ask(TOTAL | {"partitions": {"from": first}})).rows == [[total]]


@pytest.mark.parametrize(
    ("op", "value"),
    [("gte", "today-7d"), ("gte", "2026/01/01"), ("lte", "2026-02"), ("between", ["2026-01", "2026-03"])],
)
def test_a_bound_that_would_drop_partitions_as_text_is_refused(months, op, value):
    reply = refused(months.ask(TOTAL | {"filter": where("partition_key", op, value)}), "invalid_filter")
    assert "`partitions`" in reply.message
