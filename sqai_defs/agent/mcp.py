"""The agent tools as an MCP server."""

import asyncio
import json
from contextlib import suppress
from decimal import Decimal
from importlib import metadata
from typing import TYPE_CHECKING, Any

from sqai_defs.agent.tools import make_tools
from sqai_defs.engine.engine import Engine, refusal
from sqai_defs.engine.errors import unknown
from sqai_defs.protocol.cid import Json
from sqai_defs.protocol.errors import missing_extra

if TYPE_CHECKING:
    from mcp.server.lowlevel import Server

_INSTRUCTIONS = (
    "Find names with listSources; never guess them. queryData takes a typed request, not SQL. "
    "Report an answer's coverage gaps together with its figures."
)
_NEVER_TEXT = ("args", "bindings", "filter", "having", "kwargs", "metrics")


def make_server(engine: Engine) -> "Server[Any]":
    try:
        from mcp import types
        from mcp.server.lowlevel import Server
    except ImportError:
        raise missing_extra("mcp", "The MCP server") from None

    tools = make_tools(engine)
    hints = types.ToolAnnotations(read_only_hint=True, idempotent_hint=True, open_world_hint=False)

    async def list_tools(context: object, parameters: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(name=name, description=tool.description, input_schema=tool.input_schema, annotations=hints)
                for name, tool in tools.items()
            ]
        )

    async def call_tool(context: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        if call.name in tools:
            reply = await asyncio.to_thread(tools[call.name], _unwrapped(call.arguments or {}))
        else:
            reply = refusal(unknown("unsupported_operation", "There is no tool", call.name, tools)).model_dump()
        text = types.TextContent(text=json.dumps(reply, ensure_ascii=False, separators=(",", ":")))
        # A refusal is an answer for the model to read. Only a failure of ours is the tool's error.
        return types.CallToolResult(content=[text], structured_content=reply, is_error=reply["status"] == "error")

    version = metadata.version("sqai-defs")
    return Server(
        "sqai-defs", version=version, instructions=_INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool
    )


def _unwrapped(arguments: Json) -> Json:
    """Some clients send a list or an object as JSON text, whatever the model wrote."""
    unwrapped = dict(arguments)
    for name in _NEVER_TEXT:
        if isinstance(text := arguments.get(name), str):
            with suppress(ValueError, ArithmeticError, RecursionError):
                unwrapped[name] = json.loads(text, parse_float=Decimal)
    return unwrapped


def serve(engine: Engine) -> None:
    """Serve on standard input and output until the client hangs up."""
    server = make_server(engine)
    from mcp import stdio_server

    async def run() -> None:
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    asyncio.run(run())
