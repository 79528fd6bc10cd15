"""An HTTP proxy on loopback that stands before a real server, counts its traffic and injects faults."""

import socket
import threading
import time
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    path: str
    span: str


class Proxy(ThreadingTCPServer):
    """`fault(request)` gives None, a status to answer with, or one of: cut, flip, stall, silence, lose, forget."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, port, delay=0):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.upstream, self.delay, self.fault = port, delay, lambda request: None
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self.requests, self.sizes, self.connections, self.closed = [], [], 0, threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def inject(self, method, ending, *faults):
        """The next requests of this method, for a path with this ending, get these faults in turn."""
        self.pending = list(faults)
        self.fault = lambda request: (
            self.pending.pop(0) if self.pending and request.method == method and request.path.endswith(ending) else None
        )

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Connection(StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections += 1
        with socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream, suppress(OSError):
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with upstream.makefile("rb") as answers:
                while self._exchange(upstream, answers):
                    pass

    def _exchange(self, upstream, answers):
        head, headers = _read_head(self.rfile)
        if not head:
            return False
        method, target, _ = head[0].decode().split()
        request = Request(method, target.partition("?")[0], headers.get("range", ""))
        self.server.requests.append(request)
        fault = self.server.fault(request)
        time.sleep(self.server.delay)
        if "expect" in headers:
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = self.rfile.read(int(headers.get("content-length", 0)))
        if fault == "silence":
            self.server.closed.wait()
            return False
        if isinstance(fault, int) or fault == "forget":
            self.wfile.write(b"HTTP/1.1 %d Fault\r\nContent-Length: 0\r\n\r\n" % (200 if fault == "forget" else fault))
            return True
        if body and fault in ("cut", "flip"):
            body = body[: len(body) // 2] if fault == "cut" else _flipped(body)
        upstream.sendall(b"".join(line for line in head if not line.lower().startswith(b"expect:")) + body)
        if len(body) < int(headers.get("content-length", 0)):
            return False
        head, headers = _read_head(answers)
        if fault == "lose" or not head:
            return False
        self.wfile.write(b"".join(head))
        if "transfer-encoding" in headers and method != "HEAD":
            while size := int(line := answers.readline(), 16):
                self.wfile.write(line + answers.read(size + 2))
            self.wfile.write(line + answers.readline())
            return True
        size = 0 if method == "HEAD" else int(headers.get("content-length", 0))
        self.server.sizes.append(size)
        return self._relay(answers, size, None if body else fault) and headers.get("connection") != "close"

    def _relay(self, answers, size, fault):
        if fault == "flip":
            self.wfile.write(_flipped(answers.read(size)))
            return True
        left, buffer = size // 2 if fault else size, memoryview(bytearray(min(size, 2**18)))
        while left and (count := answers.readinto(buffer[:left])):
            self.wfile.write(buffer[:count])
            left -= count
        if fault == "stall":
            self.server.closed.wait()
        return not (fault or left)


def _read_head(file):
    lines = []
    while line := file.readline():
        lines.append(line)
        if line == b"\r\n":
            fields = (each.decode().partition(":") for each in lines[1:-1])
            return lines, {name.lower(): value.strip() for name, _, value in fields}
    return [], {}


def _flipped(data):
    """Many bytes, so that some lie in values and not in padding."""
    data = bytearray(data)
    data[::97] = bytes(byte ^ 1 for byte in data[::97])
    return data
