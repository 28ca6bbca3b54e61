"""A loopback proxy in front of one of the tests' own servers, for outages that lose none of its data."""

import select
import socket
import socketserver
import threading
from contextlib import suppress

# moto gives this answer another name than S3's, and Arrow takes it for an error. The spaces keep the length.
_MOTO_MISNAMES = (b"CompleteMultipartUploadResponse", b"CompleteMultipartUploadResult  ")


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        gate = self.server.gate
        with suppress(OSError), socket.create_connection(("127.0.0.1", gate.behind)) as server:
            for each in (server, self.request):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            cut_the_answer = False
            while True:
                for source in select.select([self.request, server], [], [])[0]:
                    data = source.recv(1 << 16)
                    if not data or (source is server and cut_the_answer):
                        return
                    if source is server:
                        self.request.sendall(data.replace(*_MOTO_MISNAMES))
                    elif gate.status and data.startswith(gate.starts):
                        gate.refused += 1
                        self.request.sendall(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % gate.status)
                        return
                    else:
                        if gate.cut_after and gate.cut_after in data:
                            gate.cut_after, cut_the_answer = None, True
                        server.sendall(data)


class Gate:
    def __init__(self, behind):
        self.behind = behind
        self.refused = 0
        self.cut_after = None
        """The next message that has these bytes is delivered, and its answer is lost with the connection."""
        self.refuse(None)
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay, bind_and_activate=False)
        self._server.daemon_threads, self._server.request_queue_size, self._server.gate = True, 128, self
        self._server.server_bind()
        self._server.server_activate()
        self.port = self._server.server_address[1]

    def refuse(self, status, starts=(b"GET", b"HEAD", b"PUT", b"POST", b"DELETE")):
        """Answer HTTP requests that begin with one of `starts` with `status`, or pass them on again if it is None."""
        self.status, self.starts = status, starts

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()
