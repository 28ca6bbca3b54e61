"""What a query means, on a connected table."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from sqai_defs.engine.specs import QuerySpec
from tests.support.engine import connected, ok, refused, table_of, where

TYPES = {"region": "string", "revenue": "decimal(20,2)", "at": "timestamp"}
ROWS = [
    ("west", Decimal("5.00"), datetime(2026, 1, 5, 23, 30, tzinfo=UTC)),
    ("east", Decimal("2000.25"), datetime(2026, 1, 5, 8, tzinfo=UTC)),
    ("north", Decimal("5.00"), datetime(2026, 1, 31, 12, tzinfo=UTC)),
    ("east", Decimal("130.25"), datetime(2026, 2, 1, tzinfo=UTC)),
]
BY_REGION = {"source_name": "t", "metric": "revenue", "aggregation": "sum", "group_by": "region"}


@pytest.fixture(scope="module")
def engine():
    return connected(TYPES, ROWS)


def test_a_mapping_a_model_and_json_text_are_one_request(engine):
    spec = QuerySpec(**BY_REGION)
    answers = [ok(engine.ask(form)) for form in (BY_REGION, spec, spec.model_dump_json(), spec.model_dump())]
    assert answers[0].columns == ["region", "revenue"]
    assert answers[0].rows == [["east", "2130.50"], ["north", "5.00"], ["west", "5.00"]]
    assert answers[0].decision_path == "exact_spec"
    assert len({answer.computation_hash for answer in answers}) == 1


@pytest.mark.parametrize(
    ("order", "regions"), [("asc", ["north", "west", "east"]), ("desc", ["east", "north", "west"])]
)
def test_order_sorts_by_the_metric_and_ties_by_key(engine, order, regions):
    assert [row[0] for row in ok(engine.ask(BY_REGION | {"order": order})).rows] == regions


def test_reading_a_refusal_s_rows_says_why_it_has_none(engine):
    with pytest.raises(AttributeError, match="unknown_field.*revenu"):
        _ = engine.ask(BY_REGION | {"metric": "revenu"}).rows


def test_a_limit_says_that_it_cut(engine):
    cut = ok(engine.ask(BY_REGION | {"order": "asc", "limit": 2}))
    assert (len(cut.rows), cut.total_rows, cut.truncated) == (2, 3, True)
    assert not ok(engine.ask(BY_REGION | {"limit": 3})).truncated


@pytest.mark.parametrize(
    ("op", "value", "zone", "count"),
    [
        ("between", ["2026-01-05", "2026-01-31"], "UTC", 3),
        ("lte", "2026-01-05", "UTC", 2),
        ("lt", "2026-01-05", "UTC", 0),
        ("gt", "2026-01-05", "UTC", 2),
        ("eq", "2026-01-05", "UTC", 2),
        ("eq", "2026-01-05", "Europe/Rome", 1),
        ("not_in", ["2026-01-05", "2026-02-01T00:00:00Z"], "UTC", 1),
        ("gte", "2026-01-06T00:30", "Europe/Rome", 3),
        ("lte", date(9999, 12, 31), "UTC", 4),
    ],
)
def test_against_a_timestamp_a_date_is_that_whole_local_day(engine, op, value, zone, count):
    answer = ok(engine.ask({"aggregation": "count", "filter": where("at", op, value), "timezone": zone}))
    assert answer.rows == [[count]]
    assert ok(engine.replay(answer)).replay.identical


def test_a_relative_date_is_fixed_into_the_plan():
    before = datetime.now(UTC).date()
    engine = connected({"day": "date"}, [[before - timedelta(days=back)] for back in (0, 3, 30)])
    answer = ok(engine.ask({"aggregation": "count", "filter": where("day", "gte", "today-7d")}))
    assert answer.rows == [[2]]
    fixed = date.fromisoformat(answer.request["filter"]["value"]) + timedelta(days=7)
    assert before <= fixed <= datetime.now(UTC).date()


def test_json_text_keeps_the_digits_of_a_decimal():
    engine = connected({"m": "decimal(20,2)"}, [[Decimal(f"123456789012345678.0{last}")] for last in (1, 2)])
    text = '{"select": "m", "filter": {"column": "m", "op": "eq", "value": 123456789012345678.02}}'
    assert ok(engine.ask(text)).rows == [["123456789012345678.02"]]


@pytest.mark.parametrize(
    ("change", "status", "code", "match"),
    [
        ({"groupby": "region"}, "rejected", "invalid_request", "group_by"),
        ({"order": "dsc"}, "rejected", "invalid_request", "desc"),
        ({"filter": {"colum": "region", "op": "is_null"}}, "rejected", "invalid_request", "column"),
        ({"metric": "revenu"}, "needs_clarification", "unknown_field", "revenue"),
        ({"metric": "Revenue"}, "needs_clarification", "unknown_field", "revenue"),
        ({"source_name": "T"}, "needs_clarification", "unknown_source", "t"),
        ({"having": where("revenu", "gt", 1)}, "needs_clarification", "unknown_field", "revenue"),
        ({"metric": "at"}, "rejected", "unsupported_operation", "count"),
    ],
)
def test_a_misspelling_is_refused_with_the_nearest_name(engine, change, status, code, match):
    refusal = refused(engine.ask(BY_REGION | change), code)
    assert (refusal.status, refusal.nearest_matches[0], refusal.retryable) == (status, match, False)


@pytest.mark.parametrize(
    "change",
    [
        {"select": ["region"]},
        {"aggregation": None},
        {"q": 0.5},
        {"version": "2"},
        {"limit": True},
        {"partitions": {"from": "2026-01-01"}},
        {"timezone": "../../etc"},
        {"metrics": [{"aggregation": "count"}]},
        {"group_by": {"field": "region", "bucket": "day"}},
        {"allowed_fields": ["revenue"]},
    ],
)
def test_no_part_of_a_request_is_ignored(engine, change):
    refused(engine.ask(BY_REGION | change), "invalid_request")


def test_a_key_given_twice_is_refused(engine):
    refused(engine.ask('{"aggregation": "count", "limit": 1, "limit": 2}'), "invalid_request")


def test_a_source_is_inferred_only_when_one_fits():
    engine = connected(TYPES, ROWS).connect(table_of({"region": "string"}, []), name="other")
    assert ok(engine.ask({"select": "revenue"})).decision_path == "inferred_source"
    assert refused(engine.ask({"select": "region"}), "ambiguous_source").nearest_matches == ["t", "other"]


def test_names_and_values_holding_sql_stay_text():
    names = ['a"; DROP TABLE rows; --', "it's", "a", "A", "c0", "o0", "r0", "x.y", "{0}", "\0", "$1", "?"]
    text = "x'); ATTACH 'y'; --\\"
    engine = connected(
        dict.fromkeys(names, "string"), [[text + name for name in names], ["no"] * len(names)], name="s'"
    )
    for name in names:
        request = {
            "source_name": "s'",
            "group_by": name,
            "metrics": [{"field": name, "aggregation": "max", "as": text}],
        }
        answer = ok(engine.ask(request | {"filter": where(name, "contains", text), "having": where(text, "ne", text)}))
        assert (answer.columns, answer.rows) == ([name, text], [[text + name] * 2])
