"""What real web servers and proxies answer: encodings, odd ranges, throttling, redirects, logins and TLS."""

import base64
import gzip
import os
import pickle
import random
import socket
import time
import urllib.request
from contextlib import ExitStack
from multiprocessing.connection import wait

import pytest
from urllib3 import HTTPHeaderDict

from aiinfra_data import PackedDataset, StoreError, UsageError, pack
from aiinfra_data.stores import http, open_store, patience
from aiinfra_data.stores.http_headers import attachment_name, seconds_to_reset, version_of
from tests.servers.certificates import make_certificates
from tests.servers.web import web_server
from tests.support import free_port

DATA = random.Random(0).randbytes(5000)
GZIP = {"Content-Encoding": "gzip"}
HTML = {"Content-Type": "text/html; charset=utf-8"}
PAGE = b"\n<!DOCTYPE html><html><body>Not now</body></html>"


@pytest.fixture
def serve(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(patience, "_answered", set())
    for memory, empty in [("_have_served", set()), ("_miscalled_pages", set()), ("_is_gzipped_twice", {})]:
        monkeypatch.setattr(http, memory, empty)
    with ExitStack() as servers:
        yield lambda *arguments: servers.enter_context(web_server(*arguments))


@pytest.fixture
def waits(monkeypatch):
    seconds = []
    monkeypatch.setattr(patience, "pause", seconds.append)
    return seconds


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


def send_data(request):
    request.send_range(DATA)


def fetched(store, offset, size):
    buffer = memoryview(bytearray(size))
    found = store.fetch("", offset, buffer)
    return bytes(buffer[: max(0, found.size - offset)]), found


def compress_all_but_short_answers(request, data):
    if request.headers["Range"] == "bytes=0-0":
        return request.send_range(data, {"ETag": '"a"'})
    return request.answer(200, gzip.compress(data), GZIP | {"ETag": 'W/"a-gzip"'}, chunked=True)


SERVERS = {
    "chunked ranges": lambda request, data: request.send_range(data, chunked=True),
    "short ranges": lambda request, data: request.send_range(data, most=700),
    "no ranges": lambda request, data: request.answer(200, data),
    "no size": lambda request, data: request.answer(200, data, chunked=True),
    "stored compressed": lambda request, data: request.send_range(gzip.compress(data, mtime=0), GZIP | {"ETag": "a"}),
    "always compressed": lambda request, data: request.answer(200, gzip.compress(data), GZIP),
    "sometimes compressed": compress_all_but_short_answers,
    "no real encoding": lambda request, data: request.send_range(data, {"Content-Encoding": "aws-chunked"}),
}


@pytest.mark.parametrize("kind", SERVERS)
def test_every_server_gives_the_same_bytes_and_one_version(serve, kind):
    store = open_store(serve(lambda request: SERVERS[kind](request, DATA)) + "/file")
    described = store.stat("")
    assert described.size == len(DATA)
    assert store.read("") == DATA
    for offset, size in [(0, 100), (100, 2000), (2100, 2900), (50, 1), (4990, 50), (5000, 5)]:
        assert fetched(store, offset, size) == (DATA[offset : offset + size], described)


@pytest.mark.parametrize("kind", ["stored compressed", "sometimes compressed"])
def test_a_compressed_table_keeps_all_its_rows(serve, kind):
    texts = [f"row {random.Random(number).random()}" for number in range(300)]
    table = "".join(f"{text},0\n" for text in texts)
    pack(serve(lambda request: SERVERS[kind](request, f"text,label\n{table}".encode())) + "/rows.csv", "out")
    assert sorted(sample["text"] for sample in PackedDataset("out")) == sorted(texts)


def test_a_gz_file_that_is_called_encoded_stays_as_it_is(serve):
    packed = gzip.compress(DATA)
    store = open_store(serve(lambda request: request.send_range(packed, GZIP)) + "/a.tar.gz")
    assert store.has_ranges()
    assert fetched(store, 0, len(packed))[0] == packed


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((200, gzip.compress(DATA)[:-100], GZIP), "cannot be unpacked"),
        ((200, DATA, {"Content-Encoding": "br"}), "compresses it with br"),
        ((206, DATA[20:30], {"Content-Range": "bytes 20-29/5000"}), "another part"),
        ((206, DATA[:10]), "does not say which"),
        ((302, b"", {"Location": "/file"}), "redirected more than"),
        ((302, b"", {"Location": "file:///a"}), "no valid http"),
        ((401,), "401(.|\n)*token"),
        ((501,), "501"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_lasting_failure_is_not_tried_again(serve, waits, answer, cause):
    with pytest.raises(StoreError, match=cause):
        fetched(open_store(serve(lambda request: request.answer(*answer)) + "/file"), 0, 5000)
    assert not waits


@pytest.mark.parametrize("encoding", ["gzip", "gzip, gzip"])
def test_a_gz_file_that_is_compressed_again_is_unpacked_once(serve, encoding):
    twice = gzip.compress(gzip.compress(b"text,label\nfirst row,0\nsecond row,1\n"))
    pack(serve(lambda request: request.send_range(twice, {"Content-Encoding": encoding})) + "/rows.csv.gz", "out")
    assert sorted(sample["text"] for sample in PackedDataset("out")) == ["first row", "second row"]


@pytest.mark.parametrize("offset", [0, 10, 1000])
@pytest.mark.parametrize("name", ["", "part.tar"])
@pytest.mark.parametrize(
    "send_page",
    [
        lambda request: request.answer(200, PAGE, HTML),
        lambda request: request.send_range(PAGE, HTML),
        lambda request: request.answer(200, gzip.compress(PAGE), HTML | GZIP),
    ],
)
def test_a_maintenance_page_is_waited_out_also_by_a_new_worker(serve, waits, send_page, name, offset):
    is_down = False
    store = open_store(serve(lambda request: (send_page if is_down and len(waits) < 2 else send_data)(request)) + "/a")
    assert store.size(name and "manifest.json") == len(DATA)
    sent, is_down, buffer = pickle.dumps(store.below("train") if name else store), True, bytearray(20)
    http._have_served.clear()
    assert pickle.loads(sent).read_into(name, offset, memoryview(buffer)) == 20
    assert (buffer, len(waits)) == (DATA[offset : offset + 20], 2)


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/rows.csv", "rows.csv: the server answered with an HTML page"),
        ("/dataset", "HTML page"),
        ("/private/rows.csv", r"redirected to http://127.0.0.1:\d+/login, .*\nA login is probably needed.*token"),
        ("/private/dataset", "redirected to"),
    ],
)
def test_a_page_at_first_contact_is_named_at_once(serve, waits, path, words):
    def handle(request):
        if request.path.startswith("/private"):
            return request.answer(302, headers={"Location": "/login;id=secret?state=secret"})
        return send_data(request) if request.path == "/other.zip" else request.answer(200, PAGE, HTML)

    url = serve(handle)
    assert open_store(f"{url}/other.zip").read("") == DATA
    with pytest.raises(StoreError, match=words) as caught:
        pack(url + path, "out")
    assert "secret" not in str(caught.value)
    assert not waits


def test_data_that_is_called_a_page_and_a_page_that_was_asked_for_are_read(serve, waits):
    url = serve(lambda request: request.send_range(DATA if request.path.endswith(".tar") else PAGE, HTML))
    store = open_store(url)
    assert (store.read("a.tar"), store.read("a.html"), store.stat("")) == (DATA, PAGE, None)
    assert open_store(f"{url}/a.tar").size("") == len(DATA)
    assert not waits


def test_a_fetch_is_one_request_and_shows_a_change(serve):
    tags = ['"new"', '"old"']
    store = open_store(serve(lambda request: request.send_range(DATA, {"ETag": tags.pop()})) + "/file")
    assert [fetched(store, 0, 10)[1] for _ in range(2)] == [("", 5000, "old"), ("", 5000, "new")]


def test_versions():
    tags = ['"5-a"', 'W/"5-a"', '"5-a-gzip"', '"5-a"-gzip', '"5-a--gzip"', 'W/"5-a-br"']
    assert {version_of({"ETag": tag, "Last-Modified": "then"}) for tag in tags} == {"5-a"}
    assert (version_of({"Last-Modified": "then"}), version_of({})) == ("then", "")


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ('attachment; filename="a b;c.zip"', "a b;c.zip"),
        ("attachment; filename=e.zip; filename*=UTF-8''%C3%A9.zip", "é.zip"),
        ('attachment; filename="../../.up.zip"', "up.zip"),
        (r"attachment; filename=C:\data\a.zip", "a.zip"),
        ("attachment; filename*=UTF-8''a%0Ab", None),
        ('attachment; filename=".."', None),
        ("inline", None),
    ],
)
def test_names_of_attachments(header, name):
    assert attachment_name({"Content-Disposition": header}) == name


def test_a_download_script_names_its_file(serve):
    headers = {"Content-Disposition": "attachment; filename=a.zip", "Content-Type": "text/html"}
    store = open_store(serve(lambda request: request.send_range(DATA, headers)) + "/get.php?id=7")
    assert (store.file_name(), store.size("")) == ("a.zip", 5000)


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (429, {"Retry-After": "200"}),
        (503, {"Retry-After": "200"}),
        (429, {"RateLimit": '"pages";r=5;t=280, "api";r=0;t=200'}),
        (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "200"}),
    ],
)
def test_the_wait_that_a_server_asks_for_is_kept(serve, waits, status, headers):
    url = serve(lambda request: send_data(request) if waits else request.answer(status, headers=headers))
    assert open_store(url, {"retry_seconds": 600}).read("file") == DATA
    assert waits == [pytest.approx(200, abs=0.2)]


def test_other_spellings_of_a_rate_limit():
    assert seconds_to_reset(HTTPHeaderDict({"ratelimit": "limit=9, remaining=0, reset=30"})) == 30
    assert seconds_to_reset({"X-RateLimit-Reset": str(int(time.time()) + 60)}) == pytest.approx(60, abs=5)


@pytest.mark.parametrize(
    ("login", "options", "header", "value"),
    [
        ("", {"token": "secret\n"}, "Authorization", "Bearer secret"),
        ("", {"headers": {"x-api-key": "secret"}}, "X-Api-Key", "secret"),
        ("", {"client_kwargs": '{"headers": {"Cookie": "secret"}, "trust_env": true}'}, "Cookie", "secret"),
        ("me:p%40ss@", {}, "Authorization", "Basic " + base64.b64encode(b"me:p@ss").decode()),
    ],
)
def test_a_login_goes_to_its_own_server_only(serve, login, options, header, value):
    seen = []

    def handle(request):
        seen.append((request.headers[header], request.headers["User-Agent"]))
        target = {"/a/first": "/second", "/second": f"{other}/third"}.get(request.path)
        return request.answer(302, headers={"Location": target}) if target else send_data(request)

    other = serve(handle)
    assert open_store(serve(handle).replace("//", f"//{login}"), options).below("a").read("first") == DATA
    assert seen == [(value, "aiinfra-data"), (value, "aiinfra-data"), (None, "aiinfra-data")]


@pytest.mark.parametrize(
    "options", [{"tokn": "secret"}, {"token": "sec\nret"}, {"headers": "secret"}, {"client_kwargs": {"auth": "secret"}}]
)
def test_wrong_options_are_refused_and_not_shown(options):
    with pytest.raises(UsageError) as caught:
        open_store("http://127.0.0.1/a", options)
    assert "sec" not in str(caught.value).replace("retry_seconds", "")


def test_https_trusts_only_what_it_is_told_to(serve, waits, certificates, monkeypatch):
    url = serve(send_data, certificates)
    with pytest.raises(StoreError, match=r"certificate is not trusted(.|\n)*SSL_CERT_FILE"):
        open_store(url).read("file")
    assert not waits
    assert open_store(url, {"verify": certificates.authority}).read("file") == DATA
    with pytest.raises(UsageError, match="does not exist"):
        open_store(url, {"verify": "absent.pem"}).read("file")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", certificates.authority)
    assert open_store(url).read("file") == DATA


def test_a_wrong_address_names_the_cause(serve, monkeypatch):
    monkeypatch.setattr(patience, "FIRST_CONTACT_SECONDS", 0)
    for url, cause in [
        (f"http://127.0.0.1:{free_port()}", "Connection refused"),
        (serve(send_data).replace("http:", "https:"), "does not answer in TLS"),
        ("http://me:secret@127.0.0.1:port", "no valid"),
    ]:
        with pytest.raises(StoreError, match=cause) as caught:
            open_store(f"{url}/a?signature=secret").read("")
        assert "secret" not in str(caught.value)


def tunnel(request):
    if request.headers["Proxy-Authorization"] != "Basic " + base64.b64encode(b"me:p@ss").decode():
        return request.answer(407)
    if request.command == "GET":
        return request.answer(200, b"from the proxy")
    with socket.create_connection(("127.0.0.1", int(request.path.rpartition(":")[2]))) as server:
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        request.close_connection = True
        other = {server: request.connection, request.connection: server}
        # select() would refuse a descriptor above 1023.
        while (ready := wait(list(other), 5)) and (data := ready[0].recv(65536)):
            other[ready[0]].sendall(data)
    return None


def test_proxies_come_from_the_environment_with_their_logins(serve, waits, certificates, monkeypatch):
    for name in ("getproxies", "proxy_bypass"):  # On macOS, these crash after a fork.
        monkeypatch.delattr(urllib.request, name)
    proxy, plain = serve(tunnel).removeprefix("http://"), open_store(serve(send_data))
    secure = open_store(serve(send_data, certificates), {"verify": certificates.authority})
    monkeypatch.setenv("all_proxy", f"me:wrong@{proxy}")
    for store in (plain, secure):
        with pytest.raises(StoreError, match=r"407(.|\n)*https_proxy") as caught:
            store.read("file")
        assert "wrong" not in str(caught.value)
    monkeypatch.setenv("all_proxy", f"http://me:p%40ss@{proxy}")
    assert (plain.read("file"), secure.read("file")) == (b"from the proxy", DATA)
    monkeypatch.setenv("no_proxy", ".example, 127.0.0.0/8")
    assert plain.read("file") == DATA
    assert not waits
