import statistics
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction

import pytest

from sqai_defs.engine.capabilities.contract import load_contract
from sqai_defs.engine.engine import Engine
from tests.support.engine import Published, connected, npv, ok, refused, where

TYPES = {"region": "string?", "at": "timestamp", "cash": "decimal(10,2)"}
FLOWS = [
    ("east", 3, 420),
    ("west", 1, -50),
    ("east", 1, -600),
    ("east", 2, 300),
    ("west", 3, 90),
    ("east", 1, -400),
    (None, 2, 7),
]
MONTHLY = {"metric": "cash", "aggregation": "sum", "group_by": {"field": "at", "bucket": "month"}}


def present_value(*flows):
    return pytest.approx(float(sum(Fraction(flow) / Fraction(11, 10) ** t for t, flow in enumerate(flows))), rel=1e-13)


@pytest.fixture(scope="module")
def engine():
    rows = [
        (region, datetime(2026, month, day + 1, tzinfo=UTC), Decimal(cash))
        for day, (region, month, cash) in enumerate(FLOWS)
    ]
    return connected(TYPES, rows)


def replayable(engine, request):
    answer = ok(engine.ask(request))
    assert ok(engine.explain(request)).invocation_hash == answer.invocation_hash
    assert ok(engine.replay(answer.model_dump())).replay.identical
    return answer


def test_npv_of_literals():
    answer = ok(Engine().compute(module="finance", function="npv", args=[0.1, [-1000, 300, 420, 560, 680]]))
    assert answer.value == pytest.approx(505.020148896933, abs=1e-12)
    by_name = Engine().compute(
        function="finance.npv", kwargs={"cash_flows": (-1000, 300, 420, 560, 680.0), "rate": 0.1}
    )
    assert by_name.computation_hash == answer.computation_hash
    assert (answer.determinism.precision_mode, answer.determinism.thread_count) == ("float64", 1)


@pytest.mark.parametrize(
    ("binding", "flows"),
    [
        ({"field": "cash"}, [cash for _, _, cash in FLOWS]),
        ({"field": "cash", "order_by": "at", "filter": where("region", "eq", "east")}, [-600, -400, 300, 420]),
        ({"field": "cash", "order_by": "at", "order": "desc", "filter": where("region", "eq", "west")}, [90, -50]),
        ({"query": MONTHLY}, [-1050, 307, 510]),
        ({"query": MONTHLY, "field": "cash", "order_by": {"field": "at", "direction": "desc"}}, [510, 307, -1050]),
        ({"query": MONTHLY | {"order": "desc", "limit": 2}}, [510, 307]),
    ],
)
def test_bindings_are_filtered_ordered_or_nested(engine, binding, flows):
    assert replayable(engine, npv(**binding)).value == present_value(*flows)


def test_a_missing_month_is_refused_filled_or_knowingly_skipped(engine):
    west = MONTHLY | {"filter": where("region", "eq", "west")}
    refused(engine.ask(npv(query=west)), "series_has_holes")
    refused(engine.explain(npv(query=west)), "series_has_holes")
    assert replayable(engine, npv(query=west, fill=0)).value == present_value(-50, 0, 90)
    assert replayable(engine, npv(query=west, fill="previous")).value == present_value(-50, -50, 90)
    skipped = replayable(engine, npv(query=west) | {"allow_gaps": True})
    assert (skipped.value, skipped.bound[0].missing_periods) == (present_value(-50, 90), 1)


@pytest.mark.parametrize(
    ("days", "missing"),
    [
        ("01-01 01-02 01-03 01-05", 1),
        ("01-01 01-02 01-05 01-06", 0),
        ("01-01 01-02 01-05 01-08", 2),
        ("01-01 01-08 01-29", 2),
        ("01-31 02-28 04-30", 1),
        ("01-15 04-15 07-15", 0),
        ("01-01 01-09 02-20", 0),
    ],
)
def test_plain_dates_have_holes_when_they_have_a_period(days, missing):
    engine = connected(
        {"day": "date", "v": "number"}, [(date.fromisoformat(f"2026-{day}"), 1.0) for day in days.split()]
    )
    request = npv(field="v", order_by="day")
    assert engine.ask(request).status == ("rejected" if missing else "ok")
    assert ok(engine.ask(request | {"allow_gaps": True})).bound[0].missing_periods == missing


def test_a_null_in_a_series_is_a_hole_and_elsewhere_is_left_out():
    engine = connected({"v": "integer?"}, [[-10], [None], [20]])
    refused(engine.ask(npv(field="v")), "series_has_holes")
    assert replayable(engine, npv(field="v", fill=0.5)).value == present_value(-10, 0.5, 20)
    mean = replayable(engine, {"function": "stats.mean", "bindings": [{"parameter": "values", "field": "v"}]})
    assert (mean.value, mean.bound[0].dropped_rows) == (5, 1)


def test_npv_by_region_is_one_request(engine):
    answer = replayable(engine, npv(query=MONTHLY, fill=0) | {"group_by": "region"})
    assert answer.columns == ["region", "value"]
    assert answer.rows == [["east", present_value(-1000, 300, 420)], ["west", present_value(-50, 0, 90)], [None, 7]]
    assert "west" in refused(engine.ask(npv(query=MONTHLY) | {"group_by": "region"}), "series_has_holes").message


def test_each_group_keeps_its_own_order_and_limit(engine):
    stored = replayable(engine, npv(field="cash") | {"group_by": {"field": "at", "bucket": "month", "as": "month"}})
    assert stored.rows[0] == ["2026-01-01", present_value(-50, -600, -400)]
    top = replayable(engine, npv(query={"select": "cash", "order": "desc", "limit": 2}) | {"group_by": "region"})
    assert [value for _, value in top.rows] == [present_value(420, 300), present_value(90, -50), 7]
    nothing = npv(field="cash", filter=where("cash", "gt", 1e6)) | {"group_by": "region"}
    assert replayable(engine, nothing).rows == []


def test_a_group_with_no_answer_fails_the_request_by_name(engine):
    request = {
        "function": "finance.irr",
        "group_by": "region",
        "bindings": [{"parameter": "cash_flows", "field": "cash"}],
    }
    assert "[None]" in engine.ask(request).message


def test_paired_columns_drop_nulls_together_however_they_are_bound():
    rows = [(1, 1.0, 9.0), (1, None, 3.0), (2, 2.0, None), (1, 4.0, 1.0), (3, 8.0, 5.0)]
    engine = connected({"k": "integer", "a": "number?", "b": "number?"}, rows)
    x, y = (parameter.name for parameter in load_contract().get("stats.correlation").parameters[:2])

    def correlation(*bindings):
        return {"function": "stats.correlation", "bindings": list(bindings)}

    expected = pytest.approx(statistics.correlation([1, 4, 8], [9, 1, 5]))
    assert replayable(engine, correlation({"parameters": [x, y], "fields": ["a", "b"]})).value == expected
    apart = {"parameter": x, "field": "a", "order_by": "k"}, {"parameter": y, "field": "b"}
    assert replayable(engine, correlation(*apart)).value == expected
    refused(engine.ask(correlation(apart[0], apart[1] | {"filter": where("k", "gt", 0)})), "misaligned_bindings")


def test_paired_nested_queries_keep_their_keys_together():
    rows = [(1, 1.0, 9.0), (2, 2.0, 1.0), (3, 8.0, 5.0)]
    engine = connected({"k": "integer", "a": "number", "b": "number"}, rows)
    x, y = (parameter.name for parameter in load_contract().get("stats.correlation").parameters[:2])

    def correlation(**order):
        queries = ({"metric": field, "aggregation": "sum", "group_by": "k", **order} for field in "ab")
        bindings = [{"parameter": name, "query": query} for name, query in zip((x, y), queries, strict=True)]
        return engine.ask({"function": "stats.correlation", "bindings": bindings})

    assert ok(correlation()).value == pytest.approx(statistics.correlation([1, 2, 8], [9, 1, 5]))
    refused(correlation(order="desc"), "misaligned_bindings")


def test_a_fill_covers_an_empty_partition_but_not_a_short_one(tmp_path):
    days = {f"2026-01-0{day}": {"a": [[day]], "b": [[10]]} for day in (1, 2, 3)}
    days["2026-01-02"]["a"] = "down"
    engine = Engine(Published(tmp_path, {"n": "integer"}, ["a", "b"]).publish(days))
    daily = {"metric": "n", "aggregation": "sum", "group_by": "partition_key"}
    only_a = daily | {"filter": where("source", "eq", "a")}
    for request in (npv(query=daily), npv(query=daily, fill=0), npv(query=only_a)):
        assert refused(engine.ask(request), "incomplete_coverage").coverage.gaps[0].source == "a"
    filled = replayable(engine, npv(query=only_a, fill=0))
    assert (filled.value, filled.coverage.complete) == (present_value(1, 0, 3), False)


def test_an_unknown_function_is_never_guessed():
    refusal = refused(Engine().compute("finance", "nvp", args=[0.1, [1]]), "unsupported_operation")
    assert refusal.status == "rejected"
    assert "finance.npv" in refusal.nearest_matches


def test_a_simulation_needs_a_seed_and_records_it():
    contract = load_contract()
    capability = next(found for found in map(contract.get, contract.names) if found.seeded)
    request = {"function": capability.name, "kwargs": capability.example["kwargs"]}
    refused(Engine().ask(request), "seed_required")
    one, other = (replayable(Engine(), request | {"seed": seed}) for seed in (0, 1))
    assert (one.determinism.seed, other.determinism.seed) == (0, 1)
    assert one.invocation_hash != other.invocation_hash


def test_admission_names_the_touched_fields_and_reads_no_rows(tmp_path):
    published = Published(tmp_path, TYPES, ["a"]).publish({"2026-01-01": {"a": []}})
    published.locate = None
    admitted = Engine(published).admit(npv(source="orders", field="cash", order_by="at"))
    assert {name: str(contract) for name, contract in admitted.inputs["orders"].items()} == {
        "cash": "decimal(10,2)",
        "at": "timestamp",
    }


def test_a_timestamp_bound_as_a_date_is_the_local_date():
    rows = [(datetime(2025, 12, 31, 23, 30, tzinfo=UTC), -100.0), (datetime(2027, 1, 1, 12, tzinfo=UTC), 220.0)]
    query = {"select": ["v", "at"], "timezone": "Europe/Rome"}
    binding = {"parameters": ["cash_flows", "dates"], "fields": ["v", "at"], "query": query}
    answer = replayable(
        connected({"at": "timestamp", "v": "number"}, rows),
        {"function": "finance.xnpv", "args": [0.1], "bindings": [binding]},
    )
    assert answer.value == present_value(-100, 220)


def test_every_capability_gives_its_example_the_same_value_from_bound_columns():
    contract = load_contract()
    engine, compared = Engine(), 0
    for capability in map(contract.get, contract.names):
        literal = {"function": capability.name, **capability.example}
        expected = ok(engine.ask(literal))
        kwargs = dict(capability.example["kwargs"])
        lists = [
            p.name
            for p in capability.parameters
            if p.binds == "column" and "number" in p.accepts and kwargs.get(p.name)
        ]
        if lists and len({len(kwargs[name]) for name in lists}) == 1:
            engine.connect({name: kwargs.pop(name) for name in lists}, name="t")
            bindings = [{"parameter": name, "field": name} for name in lists]
            assert ok(engine.ask(literal | {"kwargs": kwargs, "bindings": bindings})).value == expected.value, (
                capability.name
            )
            compared += 1
        assert ok(engine.explain(expected.request)).invocation_hash == expected.invocation_hash, capability.name
    assert compared > 100


def correlation(x, y):
    bindings = [{"parameter": "x", "source": "t", **x}, {"parameter": "y", "source": "t", **y}]
    return {"module": "stats", "function": "correlation", "bindings": bindings}


def test_bindings_of_the_same_rows_stay_paired_when_only_one_touches_a_timestamp():
    rows = [[datetime(2026, 1, day, tzinfo=UTC), n, 2 * n] for day, n in ((3, 1), (1, 5), (2, 3))]
    engine = connected({"at": "timestamp", "a": "integer", "b": "integer"}, rows)
    answer = ok(engine.ask(correlation({"field": "a", "order_by": "at"}, {"field": "b"})))
    assert answer.value == pytest.approx(1)


@pytest.mark.parametrize("order", [{"order_by": "day"}, {}], ids=["ties", "one unordered"])
def test_rows_that_no_order_pairs_are_refused(order):
    rows = [["e", 1, 1], ["e", 1, 2], ["e", 1, 3], ["w", 1, 3], ["w", 1, 2], ["w", 1, 1]]
    engine = connected({"region": "string", "day": "integer", "n": "integer"}, rows)
    east = {"field": "n", "filter": where("region", "eq", "e"), "order_by": "day"}
    west = {"field": "n", "filter": where("region", "eq", "w"), **order}
    refused(engine.ask(correlation(east, west)), "misaligned_bindings")


def test_filled_series_pair_up_only_over_the_same_periods():
    days = {"e": (1, 2, 3, 5), "w": (1, 3, 4, 5), "late": (2, 3, 4, 6)}
    rows = [[region, date(2026, 1, day), day] for region in days for day in days[region]]
    engine = connected({"region": "string", "day": "date", "n": "integer"}, rows)

    def daily(region):
        query = {"metric": "n", "aggregation": "sum", "group_by": {"field": "day", "bucket": "day"}}
        return {"query": query | {"filter": where("region", "eq", region)}, "fill": 0}

    expected = statistics.correlation([1, 2, 3, 0, 5], [1, 0, 3, 4, 5])
    assert ok(engine.ask(correlation(daily("e"), daily("w")))).value == pytest.approx(expected)
    refused(engine.ask(correlation(daily("e"), daily("late"))), "misaligned_bindings")
