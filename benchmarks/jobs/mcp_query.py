"""Asks this folder's MCP server the same request again and again. Prints the median seconds of a round trip."""

import asyncio
import json
import statistics
import sys
import time

from mcp import Client, StdioServerParameters


async def ask():
    spans = []
    async with Client(StdioServerParameters(command=sys.executable, args=["-m", "sqai_defs", "mcp"])) as client:
        for _ in range(11):
            start = time.perf_counter()
            reply = await client.call_tool("queryData", json.loads(sys.argv[1]))
            spans.append(time.perf_counter() - start)
            assert json.loads(reply.content[0].text)["status"] == "ok", reply
    print(statistics.median(spans))


asyncio.run(ask())
