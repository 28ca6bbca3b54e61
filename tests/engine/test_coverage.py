"""Answers over a collection carry what they lack."""

from dataclasses import replace

import pytest

from sqai_defs.engine.engine import Engine
from tests.support.engine import Partial, Published, npv, ok, refused, where

TYPES = {"n": "integer"}
SLOTS = ["east", "west"]
DAYS = {
    "2026-01-30": {"east": [[1]], "west": [[2]]},
    "2026-01-31": {"east": [[4]], "west": "provider_rate_limit"},
    "2026-02-01": {"east": Partial([[8]]), "west": [[16]]},
    "2026-02-02": None,
}
TOTAL = {"source_name": "orders", "metric": "n", "aggregation": "sum"}


@pytest.fixture
def published(tmp_path):
    return Published(tmp_path, TYPES, SLOTS).publish(DAYS)


def gaps(answer):
    return [(gap.partition_key, gap.source, gap.status, gap.reason) for gap in answer.coverage.gaps]


def test_a_total_lists_every_kind_of_gap(published):
    answer = ok(Engine(published).ask(TOTAL))
    assert answer.rows == [[31]]
    assert gaps(answer) == [
        ("2026-01-31", "west", "unavailable", "provider_rate_limit"),
        ("2026-02-01", "east", "partial", None),
        ("2026-02-02", None, "not_integrated", None),
    ]
    coverage = answer.coverage
    assert (coverage.complete, coverage.available, coverage.expected, coverage.as_of) == (False, 5, 8, "2026-02-01")


@pytest.mark.parametrize(
    ("change", "total", "gap_count", "expected"),
    [
        ({"partitions": {"to": "2026-01-30"}}, 3, 0, 2),
        ({"partitions": {"from": "2026-01", "to": "2026-01"}}, 7, 1, 4),
        ({"partitions": {"to": "2026-01-31"}, "filter": where("source", "eq", "east")}, 5, 0, 2),
        ({"filter": {"not": where("partition_key", "gt", "2026-01-30")}}, 3, 0, 2),
        ({"filter": {"any": [where("source", "eq", "east"), where("n", "gt", 99)]}}, 13, 3, 8),
        ({"filter": {"all": [where("source", "ne", "east"), where("n", "gt", 2)]}}, 16, 2, 4),
        ({"filter": where("coverage_complete", "eq", True)}, 3, 3, 8),
    ],
)
def test_only_filters_that_rule_a_slot_out_narrow_coverage(published, change, total, gap_count, expected):
    engine = Engine(published)
    answer = ok(engine.ask(TOTAL | change))
    assert (answer.rows, len(gaps(answer)), answer.coverage.expected) == ([[total]], gap_count, expected)
    strict = engine.ask(TOTAL | change | {"require_complete": True})
    assert (strict.status, strict.coverage) == ("rejected" if gap_count else "ok", answer.coverage)


def test_a_slot_that_sent_nothing_sums_to_null_not_zero(published):
    answer = ok(
        Engine(published).ask(
            TOTAL | {"filter": {"all": [where("source", "eq", "west"), where("partition_key", "eq", "2026-01-31")]}}
        )
    )
    assert (answer.rows, answer.coverage.complete) == ([[None]], False)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"filter": where("source", "eq", "West")}, "unknown_slot"),
        ({"filter": where("partition_key", "in", ["2026-1-30"])}, "unknown_partition"),
        ({"partitions": {"from": "30/01/2026"}}, "unknown_partition"),
        ({"partitions": {"from": "2026-02-01", "to": "2026-01-30"}}, "unknown_partition"),
    ],
)
def test_selecting_nothing_by_mistake_is_not_a_complete_answer(published, change, code):
    assert refused(Engine(published).ask(TOTAL | change), code).status == "needs_clarification"


def test_the_coverage_relation_is_a_source(published):
    request = {"source_name": "orders.coverage", "group_by": "status", "metric": "rows", "aggregation": "sum"}
    assert ok(Engine(published).ask(request)).rows == [
        ["available", 5],
        ["not_integrated", None],
        ["unavailable", None],
    ]
    assert ok(Engine(published).ask({"source_name": "orders.coverage", "aggregation": "count"})).rows == [[8]]


def test_a_long_list_of_gaps_is_capped_and_says_so(tmp_path):
    days = {f"{year}-01-01": None for year in range(1900, 2020)}
    coverage = ok(Engine(Published(tmp_path, TYPES, SLOTS).publish(days)).ask(TOTAL)).coverage
    assert (len(coverage.gaps), coverage.total_gaps, coverage.gaps_truncated) == (100, 120, True)


def test_a_field_that_a_partition_never_captured_is_a_gap_only_when_touched(tmp_path):
    days = {"2026-01-01": {"east": [[1, "x"]]}, "2026-01-02": {"east": [[2, 5]]}}
    old = {"2026-01-01": {"n": "decimal(4,0)", "dropped": "string"}}
    engine = Engine(Published(tmp_path, {"n": "integer", "added": "integer?"}, ["east"]).publish(days, old))
    assert (ok(engine.ask(TOTAL)).rows, gaps(engine.ask(TOTAL))) == ([[3]], [])
    added = ok(engine.ask(TOTAL | {"metric": "added"}))
    assert (added.rows, gaps(added)) == ([[5]], [("2026-01-01", None, "field_not_captured", "added")])


def test_stale_and_unreadable_partitions_are_named(published):
    first, second, *_ = published.dataset("orders").partitions
    published.publish_partitions([replace(first, stale=True), replace(second, unreadable="n changed its type.")])
    engine = Engine(published)
    assert "2026-01-31" in refused(engine.ask(TOTAL), "partition_unreadable").message
    assert ok(engine.ask(TOTAL | {"partitions": {"to": first.key}})).coverage.stale_partitions == [first.key]


def test_plain_rows_stay_in_stored_order_across_changed_declarations(tmp_path):
    days = {f"2026-01-0{day}": {"east": [[n] for n in range(day * 6000, day * 6000 + 6000)]} for day in range(1, 5)}
    published = Published(tmp_path, TYPES, ["east"]).publish(days, {"2026-01-02": {"n": "decimal(9,0)"}})
    wanted = list(range(6000, 30_000, 7))
    answer = ok(
        Engine(published).ask({"select": "n", "filter": where("n", "in", wanted[::-1]), "limit": 3000, "offset": 5})
    )
    assert answer.rows == [[n] for n in wanted[5:3005]]


@pytest.mark.parametrize(("absent", "order"), [(0, "partition_key"), (2, "partition_key"), (1, None)])
def test_a_fill_does_not_excuse_a_gap_that_it_leaves_unfilled(tmp_path, absent, order):
    days = {f"2026-01-0{day + 1}": None if day == absent else {"east": [[day]]} for day in range(3)}
    engine = Engine(Published(tmp_path, TYPES, ["east"]).publish(days))
    refused(engine.ask(npv(source="orders", field="n", order_by=order, fill=0)), "incomplete_coverage")


def test_changing_an_answer_leaves_the_next_one_whole(published):
    engine = Engine(published)
    ok(engine.ask(TOTAL)).coverage.gaps.clear()
    assert len(ok(engine.ask(TOTAL)).coverage.gaps) == 3
