"""Ranged GETs on plain sockets, at a small part of boto3's cost. What is unusual is left to boto3."""

import socket
import ssl
import time
from collections import deque
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from urllib.parse import urlsplit

from aiinfra_data.host.threads import interruptible, pause
from aiinfra_data.stores.s3_answers import Got, expected_body, range_header
from aiinfra_data.stores.s3_errors import RefusalError, foreign_answer
from aiinfra_data.stores.s3_signing import Keys, Route, request_head

_FIRST_PIECE, _LONGEST_HEAD = 16_384, 65_536
_LONGEST_IDLE = 15.0  # A router may forget an idle connection without a word, and its next request would time out.
# boto3 would only get the same answer, and a server that asks for a pause must not be asked again at once.
_FINAL_STATUSES = (416, 429, 500, 502, 503, 504)


class Transport(NamedTuple):
    connect_timeout: float | None
    read_timeout: float | None
    tls: ssl.SSLContext | None


class _NoAnswerError(ConnectionError):
    """The connection ended before the first byte of an answer."""


class DirectReader:
    """Reads from one bucket, for any number of threads of one process. Its connections outlive the threads."""

    def __init__(self, route: Route, transport: Transport) -> None:
        self.route, self._transport = route, transport
        self._idle: deque[tuple[socket.socket, float]] = deque()

    def __del__(self) -> None:
        for connection, _ in self._idle:
            connection.close()

    def get(self, keys: Keys | None, key: str, offset: int, buffer: memoryview) -> Got | None:
        """Fills the buffer, or returns None if boto3 should try. A stall or a cut body raises OSError."""
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        request = request_head(self.route, keys, key, range_header(offset, len(buffer)), stamp)
        if connection := self._idle_connection():
            with suppress(_NoAnswerError):  # The server has closed it meanwhile.
                return self._exchange(connection, request, offset, buffer)
        pause()
        try:
            connection = self._connect()
        except TimeoutError:
            raise TimeoutError(f"{self.route.host} did not take the connection in time") from None
        except OSError:
            return None
        return self._exchange(connection, request, offset, buffer)

    def _idle_connection(self) -> socket.socket | None:
        with suppress(IndexError):
            while True:
                connection, since = self._idle.pop()
                if time.monotonic() - since < _LONGEST_IDLE:
                    return connection
                connection.close()
        return None

    def _connect(self) -> socket.socket:
        url, tls = urlsplit(f"//{self.route.host}"), self._transport.tls
        address = (url.hostname, url.port or (443 if tls else 80))
        connection = socket.create_connection(address, self._transport.connect_timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            connection = tls.wrap_socket(connection, server_hostname=url.hostname)
        connection.settimeout(self._transport.read_timeout)
        return connection

    def _exchange(self, connection: socket.socket, request: bytes, offset: int, buffer: memoryview) -> Got | None:
        is_reusable = False
        try:
            # The shutdown of a TLS socket itself would let the reading thread go on with the encrypted bytes.
            with interruptible(partial(socket.socket.shutdown, connection, socket.SHUT_RDWR)):
                status, headers, start = _ask(connection, request)
                length = None if "transfer-encoding" in headers else headers.get("content-length")
                stays_open = headers.get("connection", "").lower() != "close"
                if status not in (200, 206):
                    is_reusable = stays_open and length == str(len(start))
                    if status in _FINAL_STATUSES:
                        raise RefusalError.from_body(status, headers, bytes(start))
                    return None
                got = expected_body(status, headers, offset, len(buffer))
                if got is None or length != str(got.filled) or len(start) > got.filled:
                    return None
                if foreign_answer("GetObject", status, headers):
                    return None
                _fill(connection, start, buffer[: got.filled])
                is_reusable = stays_open
                return got
        finally:
            if is_reusable:
                self._idle.append((connection, time.monotonic()))
            else:
                connection.close()


def _ask(connection: socket.socket, request: bytes) -> tuple[int, dict[str, str], memoryview]:
    """Returns the answer's status, its headers and the start of its body. The status is 0 if it is not HTTP."""
    try:
        connection.sendall(request)
        data = connection.recv(_FIRST_PIECE)
    except (ConnectionError, ssl.SSLError):
        data = b""
    if not data:
        raise _NoAnswerError("the server closed it without an answer")
    while (end := data.find(b"\r\n\r\n")) < 0:
        if len(data) > _LONGEST_HEAD or not (more := connection.recv(_FIRST_PIECE)):
            return 0, {}, memoryview(b"")
        data += more
    first, *lines = data[:end].decode("latin-1").split("\r\n")
    headers = {}
    for line in lines:
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    is_http = first.startswith("HTTP/1.") and first[9:12].isdecimal()
    return int(first[9:12]) if is_http else 0, headers, memoryview(data)[end + 4 :]


def _fill(connection: socket.socket, start: memoryview, buffer: memoryview) -> None:
    done = len(start)
    buffer[:done] = start
    while done < len(buffer):
        if not (count := connection.recv_into(buffer[done:])):
            raise ConnectionError(f"the answer was cut after {done:,} bytes")
        done += count
