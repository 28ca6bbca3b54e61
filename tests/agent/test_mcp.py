"""`sqai-defs mcp` as a process, driven by the official client."""

import asyncio
import json
import sys

import jsonschema
from mcp import Client, StdioServerParameters

from tests.support.projects import declare, file_slot, write, write_rows


def test_a_client_lists_and_calls_the_tools_under_a_narrowing_policy(tmp_path):
    write_rows(tmp_path, "east", (1, "2.50"), (2, "4.00"))
    project = declare(tmp_path, {"east": file_slot("east"), "west": file_slot("west", required=False, tries=1)})
    project.capture("orders")
    project.integrate("orders")
    policy = write(tmp_path / "agent.yaml", "allowed_fields: {orders: [amount]}")
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "sqai_defs", "mcp", "--policy", str(policy)], cwd=tmp_path
    )
    total = {"kind": "query", "source_name": "orders", "metric": "amount", "aggregation": "sum"}
    calls = [("listSources", {}), ("queryData", total), ("queryData", total | {"metric": "id"}), ("querydata", {})]
    for amount in ("3.5", "3 and"):
        calls.append(("queryData", total | {"filter": f'{{"column": "amount", "op": "gt", "value": {amount}}}'}))

    async def talk():
        async with Client(server) as client:
            return await client.list_tools(), [await client.call_tool(*call) for call in calls]

    listed, results = asyncio.run(talk())
    assert [tool.name for tool in listed.tools] == ["listSources", "explainQuery", "queryData"]
    assert all(tool.annotations.read_only_hint for tool in listed.tools)
    schemas = json.dumps([tool.input_schema for tool in listed.tools])
    assert not [word for word in ("$ref", "$defs", "oneOf", '"const"') if word in schemas]
    condition = {"column": "id", "op": "gt", "value": 1}
    nested = {"kind": "computation", "bindings": [{"query": total, "filter": {"not": {"any": [condition]}}}]}
    validator = jsonschema.Draft202012Validator(listed.tools[2].input_schema)
    requests = (nested, total | {"filter": condition}, total | {"filter": condition | {"op": "like"}})
    assert [validator.is_valid(request) for request in requests] == [True, True, False]
    assert all(json.loads(result.content[0].text) == result.structured_content for result in results)
    sources, answer, denial, misspelt, as_text, broken = (result.structured_content for result in results)
    assert "id" not in [field["name"] for field in sources["sources"][0]["fields"]]
    assert (answer["rows"], answer["coverage"]["gaps"][0]["source"]) == ([["6.50"]], "west")
    assert (denial["status"], denial["code"]) == ("rejected", "policy_denied_field")
    assert misspelt["nearest_matches"][0] == "queryData"
    assert (as_text["rows"], broken["code"]) == ([["4.00"]], "invalid_request")
