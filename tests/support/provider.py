"""A scripted HTTP provider on loopback, which records the requests that it saw.

with Provider() as provider:
    provider.on("/orders", Reply(503), Reply(json=[{"id": 1}]))     # in turn; the last one repeats
    provider.on("/pages", lambda request: Reply(json=pages[request.query["page"]]))
    ... provider.url("/orders") ... provider.requests
"""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes
    at: float

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    status: int = 200
    json: object = None
    body: bytes | str = b""
    headers: dict = field(default_factory=dict)
    """A Content-Length above the body's length makes a response that is cut short."""
    delay: float = 0
    drip: float | None = None
    """After the body, send a space at this interval for ever."""
    hang_up: bool = False
    """Close the connection without answering."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        provider = self.server.provider
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = provider.reply_to(Request(self.command, self.path, self.headers, sent, time.monotonic()))
        if provider.stopped.wait(reply.delay) or reply.hang_up:
            self.close_connection = True
            return
        body = reply.body if reply.json is None else json.dumps(reply.json)
        body = body.encode() if isinstance(body, str) else body
        headers = {} if reply.json is None else {"Content-Type": "application/json"}
        headers |= ({} if reply.drip else {"Content-Length": len(body)}) | reply.headers
        self.send_response(reply.status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
        while reply.drip and not provider.stopped.wait(reply.drip):
            self.wfile.write(b" ")
        self.close_connection = int(headers.get("Content-Length", -1)) != len(body)

    do_POST = do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class Provider:
    def __init__(self):
        self.requests = []
        self.stopped = threading.Event()
        self.port = 0
        self._scripts = {}
        self._lock = threading.Lock()

    def on(self, path, *replies):
        """Each reply is a `Reply`, or a function from the `Request` to one. Returns the path's URL."""
        self._scripts[path] = list(replies)
        return self.url(path)

    def url(self, path=""):
        return f"http://127.0.0.1:{self.port}{path}"

    def seen(self, path):
        return [request for request in self.requests if request.path == path]

    def reply_to(self, request):
        with self._lock:
            self.requests.append(request)
            script = self._scripts.get(request.path, [Reply(404)])
            reply = script.pop(0) if len(script) > 1 else script[0]
        return reply(request) if callable(reply) else reply

    def start(self):
        self.stopped.clear()
        self._server = _Server(("127.0.0.1", self.port), _Handler)
        self._server.provider = self
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def stop(self):
        self.stopped.set()
        self._server.shutdown()
        self._server.server_close()

    __enter__ = start

    def __exit__(self, *error):
        self.stop()
