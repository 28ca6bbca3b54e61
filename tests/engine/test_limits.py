"""Requests past the stated limits, and requests that are nonsense: typed refusals only."""

import copy
import json
import os
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sqai_defs.engine import limits
from sqai_defs.engine.engine import Engine
from sqai_defs.engine.limits import Limits
from tests.support.engine import Published, connected, npv, ok, refused, where
from tests.support.engine_oracle import TYPES, random_query, random_rows

COUNT = {"aggregation": "count"}


def nested(depth):
    condition = where("n", "gt", 0)
    for _ in range(depth):
        condition = {"not": condition}
    return condition


def cycle():
    looped = {}
    looped["not"] = looped
    return looped


PAST_A_LIMIT = {
    "depth": lambda: COUNT | {"filter": nested(50)},
    "depth of text": lambda: '{"filter":' * 100_000,
    "cycle": lambda: COUNT | {"filter": cycle()},
    "bytes of text": lambda: " " * 9_000_000,
    "bytes": lambda: COUNT | {"source_name": "x" * 9_000_000},
    "values": lambda: {"function": "stats.mean", "args": [[1] * 600_000]},
    "conditions": lambda: COUNT | {"filter": {"any": [nested(0)] * 1000}},
    "empty conditions": lambda: COUNT | {"filter": {"any": [{"all": []}] * 5000}},
    "operands": lambda: COUNT | {"filter": where("n", "in", list(range(20_001)))},
    "columns": lambda: {"select": ["n"] * 201},
    "rows": lambda: {"select": "n", "limit": 100_001},
}


@pytest.mark.parametrize("make", PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_a_request_past_a_limit_is_refused(make):
    assert refused(connected({"n": "integer"}, [[1]]).ask(make()), "limit_exceeded").status == "rejected"


def test_a_request_at_the_limits_is_answered():
    engine = connected({"n": "integer"}, [[1]])
    for condition in (nested(36), {"any": [nested(0)] * 999}, where("n", "in", list(range(20_000)))):
        assert ok(engine.ask(COUNT | {"filter": condition})).rows == [[1]]


@pytest.mark.parametrize(
    ("limit", "request_"),
    [("RESULT_BYTES", {"select": "n"}), ("BOUND_ROWS", npv(field="n")), ("GROUPS", npv(field="n") | {"group_by": "n"})],
)
def test_too_much_output_is_refused(monkeypatch, limit, request_):
    monkeypatch.setattr(limits, limit, 2)
    refused(connected({"n": "integer"}, [[1], [2], [3]]).ask(request_), "limit_exceeded")


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Twelve million rows and 190 MB of values: one file that 12 slots share."""
    published = Published(
        tmp_path_factory.mktemp("large"), {"n": "integer", "v": "number"}, [f"s{i}" for i in range(12)]
    )
    partition = published.partition("2026-01-01", {slot: [[0, 0.0]] for slot in published.shape("orders").slots})
    pq.write_table(
        pa.table({"n": np.arange(10**6), "v": np.arange(10**6) / 4}), *published.paths.values(), row_group_size=100_000
    )
    partition.parts[:] = [part._replace(rows=10**6) for part in partition.parts]
    return published.publish_partitions([partition])


def test_data_larger_than_memory_is_summed_and_what_cannot_spill_is_refused(large):
    engine = Engine(large, limits=Limits(memory_bytes=64 * 2**20))
    assert "memory" in refused(engine.ask(npv(field="v", order_by="n")), "limit_exceeded").message
    assert ok(engine.ask({"metric": "v", "aggregation": "median"})).rows == [[999_999 / 8]]
    assert ok(engine.ask({"metric": "v", "aggregation": "sum"})).rows == [[12 * sum(range(10**6)) / 4]]
    top = ok(engine.ask({"group_by": "n", "metric": "v", "aggregation": "sum", "order": "desc", "limit": 1}))
    assert (top.rows, top.total_rows) == ([[999_999, 3 * 999_999]], 10**6)


def test_a_request_is_stopped_at_its_deadline_and_the_engine_lives_on(large):
    engine = Engine(large, limits=Limits(seconds=1))
    metrics = [{"field": "v", "aggregation": "stddev"}]
    assert "1 s" in refused(engine.ask({"group_by": ["n", "source"], "metrics": metrics}), "limit_exceeded").message
    assert ok(engine.ask(COUNT)).rows == [[12 * 10**6]]


def test_threads_share_an_engine():
    engine = connected({"n": "integer"}, [[n] for n in range(40)])
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda n: engine.ask(COUNT | {"filter": where("n", "lt", n)}), range(40))
    assert [answer.rows for answer in answers] == [[[n]] for n in range(40)]


ODD = [
    *(None, True, 0, -1, 1, 2**63, 10**400, 1e308, 5e-324, -0.0, float("nan"), 0.5, b"x", {1: 2}, object()),
    *("", "\0", "\ud800", "'", "x" * 5000, "1e999999", "NaN", "0001-01-01", "9999-12-31T23:59:59-12:00", "now+99999w"),
    *(
        "today",
        "2026-01-01",
        "2026-13",
        "Europe",
        "Factory",
        "posixrules",
        "source",
        "partition_key",
        "orders.coverage",
    ),
    *(
        "hour",
        "year",
        "previous",
        "quantile",
        "value",
        "desc",
        "in",
        "between",
        [],
        {},
        [[]],
        [None],
        {"all": []},
        *TYPES,
    ),
]
MEMBERS = (
    "limit offset order order_by group_by having select q timezone partitions fill field fields query seed as bucket"
)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(item)


def mutated(random, document):
    document = copy.deepcopy(document)
    for _ in range(random.choice([1, 1, 2, 3])):
        spots = list(places(document))
        holder, key = random.choice(spots)
        donor, donated = random.choice(spots)
        value = copy.deepcopy(donor[donated] if random.random() < 0.2 else random.choice(ODD))
        if isinstance(holder, dict) and random.random() < 0.3:
            key = random.choice(MEMBERS.split())
        holder[key] = value
    return document


def test_fuzzed_requests_get_typed_replies(tmp_path):
    random = Random(int(os.environ.get("SQAI_TEST_SEED", "0")))
    rows = random_rows(random, 25)
    engine = Engine(Published(tmp_path, TYPES, ["a"]).publish({"2026-01-01": {"a": rows}, "2026-01-02": None}))
    requests = [random_query(random, "orders", [dict(zip(TYPES, r, strict=True)) for r in rows])[0] for _ in range(60)]
    series = {"metric": "money", "aggregation": "sum", "group_by": [{"field": "moment", "bucket": "day"}]}
    computations = [
        npv(query=series | {"partitions": {"from": "2026-01-01"}}, fill=0) | {"group_by": ["flag"]},
        npv(
            source="orders",
            field="price",
            order_by=["day"],
            fill="previous",
            filter=where("moment", "lt", "2026-01-01"),
        ),
        {"function": "stats.correlation", "bindings": [{"parameters": ["x", "y"], "fields": ["big", "wide"]}]},
        {
            "function": "stats.correlation",
            "bindings": [{"parameter": p, "field": "small"} for p in "xy"],
            "group_by": "day",
        },
        {"module": "finance", "function": "npv", "kwargs": {"rate": 0.1, "cash_flows": [1, 2]}, "seed": 1},
    ]
    requests += [request | {"allow_gaps": True} for request in computations] * 12
    answers = [json.loads(ok(engine.ask(request)).model_dump_json()) for request in (requests[0], requests[-1])]
    statuses = set()
    for round_ in range(int(os.environ.get("SQAI_TEST_ROUNDS", "4000"))):
        document = mutated(random, random.choice(requests if round_ % 10 else answers))
        reply = engine.ask(document) if round_ % 10 else engine.replay(document)
        assert getattr(reply, "code", None) not in ("internal_error", "execution_failed"), document
        assert len(getattr(reply, "message", "")) < 1000, document
        assert json.loads(reply.model_dump_json())["status"] == reply.status
        if reply.status == "ok" and round_ % 10:
            assert ok(engine.explain(reply.request)).invocation_hash == reply.invocation_hash, document
        statuses.add(reply.status)
    assert statuses >= {"ok", "needs_clarification", "rejected"}
