import json

import jsonschema
import pytest

from sqai_defs.agent.tools import make_tools
from sqai_defs.engine.engine import Engine
from tests.support.engine import Published, npv, where

TABLE = {"n": list(range(300)), "text": ["x" * 400] * 300}


@pytest.fixture(scope="module")
def tools():
    return make_tools(Engine().connect(TABLE, name="t"))


def test_the_loop_of_discover_explain_and_run(tools):
    assert list(tools) == ["listSources", "explainQuery", "queryData"]
    listing = tools["listSources"]()
    assert listing["sources"][0]["fields"][0] == {"name": "n", "type": "integer"}
    assert "sum" in listing["operations_by_type"]["integer"]["aggregations"]
    found = tools["listSources"]({"capabilitySearch": "npv"})["capabilities"][0]
    assert (found["name"], found["seed_required"], found["bindable"]) == ("finance.npv", False, ["cash_flows"])

    request = npv(0, source="t", field="n")
    preview, answer = tools["explainQuery"](request), tools["queryData"](json.dumps(request))
    assert (preview["confidence"], preview["invocation_hash"]) == (1, answer["invocation_hash"])
    assert "value" not in preview and "computation_hash" not in preview
    assert answer["value"] == sum(range(300))


def test_the_schemas_describe_requests_and_have_no_way_to_widen_access(tools):
    schema = tools["queryData"].input_schema
    for tool in tools.values():
        jsonschema.Draft202012Validator.check_schema(tool.input_schema)
        assert '"allowed' not in json.dumps(tool.input_schema)
    grouped = {
        "kind": "query",
        "metric": "n",
        "aggregation": "sum",
        "group_by": "text",
        "filter": {"not": where("n", "gt", 1)},
    }
    resolved = tools["queryData"](npv(query=grouped))["request"]
    for request in (grouped, resolved, npv(field="n", order_by="n"), {"result_id": "0", "offset": 5}):
        jsonschema.validate(request, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(grouped | {"sql": "select 1"}, schema)


def test_long_results_come_in_short_pages(tools):
    page = tools["queryData"](select=["n", "text"], limit=300)
    rows = []
    while True:
        assert page["truncated"] and len(json.dumps(page)) < 12_000
        rows += page["rows"]
        if page["next_offset"] is None:
            break
        page = tools["queryData"](result_id=page["result_id"], offset=page["next_offset"])
    assert [n for n, _ in rows] == TABLE["n"]


def test_long_requests_gap_lists_and_schemas_are_cut_and_say_so(tmp_path):
    published = Published(tmp_path, {"n": "integer"}, ["a"]).publish(
        {f"{year}-01-01": None for year in range(1950, 2000)}
    )
    tools = make_tools(Engine(published).connect({f"f{n}": [n] for n in range(200)}, name="wide"))
    coverage = tools["queryData"](source_name="orders", aggregation="count")["coverage"]
    assert (len(coverage["gaps"]), coverage["total_gaps"], coverage["gaps_truncated"]) == (20, 50, True)
    assert tools["queryData"](function="stats.mean", args=[list(range(5000))])["request_truncated"]
    first = tools["listSources"](source="wide")
    rest = tools["listSources"](source="wide", offset=first["next_offset"])
    assert (first["truncated"], rest["truncated"]) == (True, False)
    assert [f["name"] for page in (first, rest) for f in page["sources"][0]["fields"]] == [f"f{n}" for n in range(200)]


@pytest.mark.parametrize("arguments", [7, "{", [], {"nonsense": 1}, {"result_id": 5}, {"offset": -1}, {"x": object()}])
def test_tools_never_raise(tools, arguments):
    assert [tool(arguments)["code"] for tool in tools.values()] == ["invalid_request"] * 3


def test_a_failure_of_the_host_is_an_error_that_quotes_nothing(tmp_path):
    published = Published(tmp_path, {"n": "integer"}, ["a"])
    published.names = lambda: {}["secret"]
    for name, tool in make_tools(Engine(published)).items():
        reply = tool({} if name == "listSources" else {"aggregation": "count"})
        assert (reply["status"], reply["code"]) == ("error", "internal_error")
        assert "secret" not in json.dumps(reply)


def test_one_row_that_is_too_long_is_cut_and_says_so():
    table = {"g": ["a"] * 20_000, "n": list(range(20_000)), "text": ["x" * 100_000] + ["y"] * 19_999}
    query = make_tools(Engine().connect(table, name="t"))["queryData"]
    running = {"module": "timeseries", "function": "cumulative_sum", "group_by": "g"}
    sums = query(running | {"bindings": {"parameter": "values", "field": "n"}})
    texts = query({"select": "text"})
    for reply in (sums, texts):
        assert reply["truncated"] and reply["values_truncated"] and len(json.dumps(reply)) < 12_000
    assert sums["rows"][0][1][:3] == [0, 1, 3] and sums["rows"][0][1][-1] == "… 19,750 more"
    assert "values_truncated" not in query({"result_id": texts["result_id"], "offset": 1})


def test_a_page_takes_a_limit_and_blanks_are_left_out(tools):
    first = tools["queryData"]({"select": "n", "result_id": "", "args": []})
    page = tools["queryData"]({"result_id": first["result_id"], "offset": 50, "limit": 2, "select": []})
    assert (page["rows"], page["next_offset"]) == ([[50], [51]], 52)
