"""A web server on loopback whose answers a test writes, and a mock of the Hugging Face Hub on top of it."""

import hashlib
import json
import math
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=None, chunked=False):
        self.send_response(status)
        framing = {"Transfer-Encoding": "chunked"} if chunked else {"Content-Length": len(body)}
        for name, value in (framing | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body) if chunked else body)

    def send_range(self, data, headers=None, chunked=False, most=math.inf):
        if "Range" not in self.headers:
            return self.answer(200, data, headers, chunked)
        start, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        if start >= len(data):
            return self.answer(416, headers={"Content-Range": f"bytes */{len(data)}"})
        end = min(last + 1, len(data), start + most)
        placed = {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"}
        return self.answer(206, data[start:end], placed | (headers or {}), chunked)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def finish_request(self, *arguments):
        with suppress(OSError):  # A client may hang up on an answer that it does not need.
            super().finish_request(*arguments)


@contextmanager
def web_server(handle, certificates=None):
    """Calls `handle` with each Request, and yields the server's URL."""
    methods = {f"do_{method}": lambda request: handle(request) for method in ("GET", "HEAD", "CONNECT")}
    with _Server(("127.0.0.1", 0), type("Handler", (Request,), methods)) as server:
        if certificates:
            server.socket = certificates.server_context().wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield f"{'https' if certificates else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Hub:
    """Serves the dataset me/data. `revisions` holds each revision's files, and those over 1,000 bytes are in LFS.

    `limits` gives the number of "api" or "resolvers" requests that are allowed in a second.
    """

    def __init__(self):
        self.revisions, self.token, self.page, self.limits = {"main": {}}, None, 1000, {}
        self.signature, self.signs_ranges = 1, False
        self.counts, self._windows, self._lock = Counter(), {}, threading.Lock()
        self._servers = ExitStack()
        self.endpoint = self._servers.enter_context(web_server(self._hub))
        self._cdn_url = self._servers.enter_context(web_server(self._cdn))

    def close(self):
        self._servers.close()

    def _is_allowed(self, bucket):
        with self._lock:
            end, used = self._windows.get(bucket, (0, 0))
            if time.monotonic() >= end:
                end, used = time.monotonic() + 1, 0
            self._windows[bucket] = end, used + 1
            is_allowed = used < self.limits.get(bucket, math.inf)
            self.counts[bucket if is_allowed else "refused"] += 1
            return is_allowed

    def _hub(self, request):
        url = urlsplit(request.path)
        bucket = "api" if url.path.startswith("/api/datasets/") else "resolvers"
        if not self._is_allowed(bucket):
            return request.answer(429, headers={"RateLimit": f'"{bucket}";r=0;t=1'})
        _, found, rest = url.path.partition("/datasets/me/data/")
        if not found or (self.token and request.headers["Authorization"] != f"Bearer {self.token}"):
            return request.answer(401, headers={"X-Error-Code": "RepoNotFound"})
        verb, revision, path = map(unquote, f"{rest}/".split("/", 2))
        if revision not in self.revisions:
            return request.answer(404, headers={"X-Error-Code": "RevisionNotFound"})
        files, path = self.revisions[revision], path.strip("/")
        if verb == "tree":
            return self._tree(request, files, path, dict(parse_qsl(url.query)))
        if path not in files:
            return request.answer(404, headers={"X-Error-Code": "EntryNotFound"})
        entry = _entry(path, files[path])
        if "lfs" not in entry:
            return request.send_range(files[path], {"ETag": f'W/"{entry["oid"]}"'})
        span = request.headers.get("Range", "") if self.signs_ranges else ""
        link = f"{self._cdn_url}/{entry['lfs']['oid']}?signature={self.signature}&range={quote(span)}"
        return request.answer(302, headers={"Location": link, "X-Linked-Etag": f'"{entry["lfs"]["oid"]}"'})

    def _tree(self, request, files, folder, query):
        lead, entries = f"{folder}/".lstrip("/"), {}
        for path in sorted(path for path in files if path.startswith(lead)):
            first, is_deeper, _ = path.removeprefix(lead).partition("/")
            if is_deeper:
                entries[lead + first] = {"type": "directory", "path": lead + first, "oid": "0" * 40, "size": 0}
            if not is_deeper or query["recursive"].lower() == "true":
                entries[path] = _entry(path, files[path])
        if not entries:
            return request.answer(404, headers={"X-Error-Code": "EntryNotFound"})
        end = int(query.get("cursor", 0)) + self.page
        following = f"{self.endpoint}{urlsplit(request.path).path}?recursive={query['recursive']}&cursor={end}"
        headers = {"Link": f'<{following}>; rel="next"'} if end < len(entries) else {}
        return request.answer(200, json.dumps([*entries.values()][end - self.page : end]).encode(), headers)

    def _cdn(self, request):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query))
        is_signed = query["signature"] == str(self.signature) and query.get("range") in (None, request.headers["Range"])
        if "Authorization" in request.headers or not is_signed:
            return request.answer(403)
        self.counts["cdn"] += 1
        contents = (data for files in self.revisions.values() for data in files.values())
        data = next(data for data in contents if hashlib.sha256(data).hexdigest() == url.path[1:])
        return request.send_range(data, {"ETag": '"the CDN has its own"'})


def _entry(path, data):
    entry = {"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
    lfs = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
    return entry | {"lfs": lfs} if len(data) > 1000 else entry
