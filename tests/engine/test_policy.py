import json

import pytest

from sqai_defs.agent.tools import make_tools
from sqai_defs.engine.engine import Engine
from sqai_defs.protocol.policy import Policy
from tests.support.engine import Published, Shelf, npv, ok, refused, where

TYPES = {"team": "string", "hours": "integer", "salary": "integer"}
DAYS = {
    "2026-01-01": {"east": [["a", 1, 987654]], "vault": [["b", 2, 876543]]},
    "2026-01-02": {"east": [["a", 4, 765432]], "vault": "down"},
}
NO_SALARY = Policy(allowed_fields={"orders": ("team", "hours")})
HOURS = {"source_name": "orders", "metric": "hours", "aggregation": "sum"}
RICH = {"not": {"any": [where("team", "eq", "a"), where("salary", "gt", 1)]}}
REACHES = {
    "metric": HOURS | {"metric": "salary"},
    "metrics": {"source_name": "orders", "metrics": [{"field": "salary", "aggregation": "count", "as": "hours"}]},
    "key": HOURS | {"group_by": [{"field": "salary", "as": "team"}]},
    "filter": HOURS | {"filter": RICH},
    "mistyped filter": HOURS | {"filter": where("salary", "contains", "x")},
    "having": HOURS | {"having": where("salary", "gt", 1)},
    "order": HOURS | {"order_by": "salary"},
    "order of rows": {"source_name": "orders", "select": "team", "order_by": "salary"},
    "selection": {"source_name": "orders", "select": ["team", "salary"]},
    "binding": npv(source="orders", field="salary"),
    "binding order": npv(source="orders", field="hours", order_by="salary"),
    "binding filter": npv(source="orders", field="hours", filter=RICH),
    "nested query": npv(query=HOURS | {"metric": "salary"}),
    "nested column": npv(query=HOURS, field="salary"),
    "groups of a computation": npv(source="orders", field="hours") | {"group_by": "salary"},
    "no source": {"metric": "salary", "aggregation": "max"},
    "binding with no source": npv(field="salary"),
}


@pytest.fixture
def published(tmp_path):
    return Published(tmp_path, TYPES, ["east", "vault"]).publish(DAYS)


@pytest.mark.parametrize("request_", REACHES.values(), ids=REACHES)
def test_a_denied_field_is_out_of_reach(published, request_):
    engine = Engine(published, NO_SALARY).connect({"other": [1]}, name="other")
    for reply in (engine.ask(request_), engine.explain(request_)):
        assert (refused(reply, "policy_denied_field").status, reply.retryable, reply.source) == (
            "rejected",
            False,
            "sqai",
        )
        assert "salary" not in reply.model_dump_json()


def test_hints_and_listings_show_nothing_denied(published):
    policy = Policy(
        allowed_sources=("orders",), allowed_slots={"orders": ("east",)}, allowed_functions=("finance.irr",)
    )
    tools = make_tools(Engine(published, policy.narrowed(NO_SALARY)).connect({"x": [1]}, name="payroll"))
    replies = [tools["listSources"](), tools["listSources"](capabilitySearch="net present value")]
    replies.append(tools["listSources"](source="payrol"))
    for request in (
        HOURS | {"metric": "salar"},
        HOURS | {"metric": "zzz"},
        HOURS | {"source_name": "payrol"},
        HOURS | {"filter": where("source", "eq", "vaul")},
        {"select": "x"},
        {"module": "finance", "function": "nvp"},
        {"source_name": "orders.coverage", "select": ["source", "status"]},
    ):
        replies.append(tools["queryData"](request))
    said = json.dumps(replies)
    assert "hours" in said and "finance.irr" in said
    assert [name for name in ("salary", "payroll", "vault", "finance.npv") if name in said] == []


def test_sources_and_functions_are_denied_by_name(published):
    engine = Engine(published, Policy(allowed_sources=(), allowed_functions=("stats.*", "os.system")))
    refused(engine.ask(HOURS), "policy_denied_source")
    refused(engine.ask({"source_name": "orders.coverage", "aggregation": "count"}), "policy_denied_source")
    refused(engine.ask({"aggregation": "count"}), "ambiguous_source")
    refused(engine.compute("finance", "npv", args=[0.1, [1]]), "policy_denied_function")
    refused(engine.compute("os", "system", args=["true"]), "unsupported_operation")
    assert ok(engine.compute("stats", "mean", args=[[1, 2]])).value == 1.5


def test_allowed_slots_limit_rows_and_coverage_alike(published):
    engine = Engine(published, Policy(allowed_slots={"orders": ("east",)}))
    answer = ok(engine.ask(HOURS | {"group_by": ["source", "coverage_complete"]}))
    assert (answer.rows, answer.coverage.complete, answer.coverage.expected) == ([["east", True, 5]], True, 2)
    refused(engine.ask(HOURS | {"filter": where("source", "eq", "vault")}), "policy_denied_source")


@pytest.mark.parametrize(
    ("policy", "code"),
    [
        (NO_SALARY, "policy_denied_field"),
        (Policy(allowed_sources=()), "policy_denied_source"),
        (Policy(allowed_slots={"orders": ("east",)}), "policy_denied_source"),
        (Policy(allowed_functions=()), "policy_denied_function"),
    ],
)
def test_a_stored_result_needs_a_policy_that_would_allow_its_request(published, policy, code):
    shelf = Shelf()
    request = npv(source="orders", field="hours", order_by="salary") | {"allow_gaps": True, "store": True}
    answer = ok(Engine(published, shelf=shelf).ask(request))
    assert ok(Engine(published, shelf=shelf).get_result(answer.result_id)) == answer
    narrow = Engine(published, policy, shelf)
    refused(narrow.get_result(answer.result_id), code)
    replayed = narrow.replay(answer)
    assert replayed.replay.differences == ["data", "result"] if policy.allowed_slots else replayed.code == code


def test_the_policy_is_fixed_when_the_engine_is_made(published):
    policy = NO_SALARY.model_copy(deep=True)
    engine = Engine(published, policy)
    policy.allowed_fields.clear()
    refused(engine.ask(REACHES["metric"]), "policy_denied_field")
