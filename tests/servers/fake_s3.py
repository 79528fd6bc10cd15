"""A small S3 on loopback, for the answers that no real server can be made to give."""

import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit


def refusal(status, code, **headers):
    body = f"<Error><Code>{code}</Code></Error>".encode()
    headers = {"Content-Type": "application/xml", **headers}
    return status, body, {name.replace("_", "-"): value for name, value in headers.items()}


class FakeS3(ThreadingHTTPServer):
    """`gate(request)` gives None, or the status, body and headers to answer with. All buckets hold the same objects."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self.objects, self.requests, self.gate = {}, [], lambda request: None
        self.keeps_connections = True
        threading.Thread(target=self.serve_forever, args=(0.002,), daemon=True).start()

    def handle_error(self, request, client_address):
        """A client may drop a connection whenever it likes."""

    def close(self):
        self.shutdown()
        self.server_close()


class Request:
    def __init__(self, handler):
        url = urlsplit(handler.path)
        self.method, self.target, self.headers = handler.command, handler.path, handler.headers
        self.key, self.query = unquote(url.path).lstrip("/").partition("/")[2], dict(parse_qsl(url.query, True))
        self.body = handler.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.is_direct = self.headers["User-Agent"] == "aiinfra-data"
        match = re.search(r"Credential=([^/]*)/\d+/([^/]*)", self.headers.get("Authorization", ""))
        self.access_key, self.region = match.groups() if match else (None, None)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.server.requests.append(request := Request(self))
        status, body, headers = self.server.gate(request) or _answer(self.server.objects, request)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
        self.close_connection = "Content-Length" in headers or not self.server.keeps_connections

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET


def _answer(objects, request):
    if request.method == "PUT":
        objects[request.key] = request.body
        return 200, b"", {"ETag": f'"{_tag(request.body)}"'}
    if not request.key:
        # As some servers do, it leaves out the quotes of the ETags here.
        items = "".join(
            f"<Contents><Key>{quote(key)}</Key><Size>{len(data)}</Size><ETag>{_tag(data)}</ETag></Contents>"
            for key, data in objects.items()
            if key.startswith(request.query["prefix"])
        )
        return 200, f"<ListBucketResult><EncodingType>url</EncodingType>{items}</ListBucketResult>".encode(), {}
    if (data := objects.get(request.key)) is None:
        return refusal(404, "NoSuchKey")
    headers = {"ETag": f'"{_tag(data)}"'}
    if "Range" not in request.headers:
        return 200, data, headers
    first, last = map(int, re.findall(r"\d+", request.headers["Range"]))
    if not (part := data[first : last + 1]):
        return refusal(416, "InvalidRange")
    return 206, part, {**headers, "Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(data)}"}


def _tag(data):
    return hashlib.sha1(data).hexdigest()
