"""Serves a folder's files on loopback from memory, each after a delay. Prints its port."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path

BODIES = {f"/{path.name}".encode(): path.read_bytes() for path in Path(sys.argv[1]).iterdir()}
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"


async def answer(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            body = BODIES[(await reader.readuntil(b"\r\n\r\n")).split()[1]]
            await asyncio.sleep(float(sys.argv[2]))
            writer.write(HEAD % len(body) + body)
    writer.close()


async def serve():
    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=256)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(serve())
