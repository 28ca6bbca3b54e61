"""Requests as a model first writes them: understood when they have one meaning, and otherwise put right in one step."""

import pytest

from sqai_defs.engine.engine import Engine
from sqai_defs.protocol.policy import Policy
from tests.support.engine import Published, ok, refused, where

TOTAL = {"source_name": "orders", "metric": "n", "aggregation": "sum"}
VALUES = {"parameter": "values", "source": "orders", "field": "n"}
MEAN = {"module": "stats", "function": "mean", "bindings": [VALUES]}


@pytest.fixture
def engine(tmp_path):
    days = {"2026-01-01": {"east": [[1, "x"], [2, "y"]]}, "2026-01-02": {"east": [[4, "z"]]}}
    published = Published(tmp_path, {"n": "integer", "secret": "string"}, ["east"]).publish(days)
    return Engine(published, Policy(allowed_fields={"orders": ["n"]}))


@pytest.mark.parametrize(
    ("members", "total"),
    [
        ({"filter": [where("n", "gt", 1), where("n", "lt", 4)]}, 2),
        ({"filter": {"not": {"any": [{"column": "n", "op": "in", "value": [1, 2]}]}}}, 4),
        ({"filter": {"column": "n", "op": "between", "values": [2, 4]}}, 6),
        ({"filter": {}, "version": 1}, 7),
        ({"partitions": "2026-01-01"}, 3),
        ({"metric": "*", "aggregation": "count"}, 3),
        ({"module": "", "function": "", "args": [], "kwargs": {}, "bindings": []}, 7),
    ],
)
def test_a_shape_with_one_meaning_is_understood(engine, members, total):
    assert ok(engine.ask(TOTAL | members)).rows == [[total]]


@pytest.mark.parametrize("members", [{"bindings": VALUES}, {"function": "stats.mean"}, {"select": [], "offset": 0}])
def test_so_is_a_computations(engine, members):
    assert ok(engine.ask(MEAN | members)).computation_hash == ok(engine.ask(MEAN)).computation_hash


def test_a_star_selects_what_the_policy_shows(engine):
    assert ok(engine.ask({"select": "*"})).columns == ["n", "source", "partition_key", "coverage_complete"]


@pytest.mark.parametrize(
    ("members", "meant"),
    [
        ({"aggregation": "mean"}, ["avg"]),
        ({"filter": where("n", ">=", 1)}, ["gte"]),
        ({"filter": {"or": []}}, ["any"]),
        ({"filter": {"field": "n", "op": "eq", "value": 1}}, ["column"]),
        ({"order_by": {"column": "n"}}, ["field"]),
        ({"source": "orders"}, ["source_name"]),
        ({"allow_gaps": False}, ["require_complete"]),
        ({"sql": "select 1"}, []),
    ],
)
def test_a_word_from_another_tool_is_refused_with_ours(engine, members, meant):
    assert refused(engine.ask(TOTAL | members), "invalid_request").nearest_matches == meant


def test_a_wrong_shape_is_refused_with_an_example(engine):
    assert '{"column": ' in refused(engine.ask(TOTAL | {"filter": "n > 1"}), "invalid_request").message
    assert "`bindings`" in refused(engine.ask(MEAN | {"filter": where("n", "gt", 1)}), "invalid_request").message
