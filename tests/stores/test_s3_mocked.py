"""The S3 store against the answers of AWS and of its likes, as a mock gives them."""

import gzip
import json
import os
import pickle
import time
from contextlib import closing
from pathlib import Path

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import CredentialResolver, Credentials

from aiinfra_data import StoreError, UsageError
from aiinfra_data.errors import FileConflictError, MissingFileError
from aiinfra_data.stores import open_store, patience, s3_client, s3_uploads
from tests.servers.fake_s3 import FakeS3, refusal
from tests.support import free_port

DATA = bytes(range(256)) * 200
LOGIN = {"key": "mine", "secret": "secret-value"}
ODD_NAMES = ["a b+c", "100%25 %", "q?x=1#y", "é/日本~*'(", "a//b", "/b", "a/../b", "./b", "b", "line\nbreak"]


@pytest.fixture
def fake(monkeypatch):
    monkeypatch.setattr(patience, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(patience, "FIRST_CONTACT_SECONDS", 0.05)
    monkeypatch.setattr(patience, "_answered", set())
    monkeypatch.setattr(s3_client, "_have_worked", set())
    with closing(FakeS3()) as server:
        server.objects["p/f"] = DATA
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        monkeypatch.setenv("AWS_CONFIG_FILE", os.path.abspath("config"))
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.path.abspath("credentials"))
        yield server


def opened(**options):
    return open_store("s3://bucket/p", LOGIN | options)


def fetched(store, name="f", offset=0, size=None):
    buffer = memoryview(bytearray(len(DATA) if size is None else size))
    found = store.fetch(name, offset, buffer)
    return bytes(buffer[: max(0, found.size - offset)])


def save_keys(key):
    Path("credentials").write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key=secret-value\n")


def in_turn(*answers):
    pending = list(answers)
    return lambda request: pending.pop(0) if pending else None


def test_a_fetch_is_one_request_and_spells_the_version_as_the_listing_does(fake):
    fake.objects["p/empty"] = b""
    store = opened()
    listed = {file.name: file for file in store.list()}
    for name, offset, size in [("f", 0, len(DATA)), ("f", 5, 10), ("f", 9, 10**5), ("f", 0, 0), ("empty", 0, 0)]:
        fake.requests.clear()
        buffer, expected = memoryview(bytearray(size)), fake.objects[f"p/{name}"][offset : offset + size]
        assert store.fetch(name, offset, buffer) == listed[name]
        assert buffer[: len(expected)] == expected
        assert len(fake.requests) == 1
    assert store.fetch("f", 10**6, memoryview(bytearray(1))) == listed["f"] == store.stat("f")
    assert store.fetch("empty", 0, memoryview(bytearray(1))) == listed["empty"]
    for size in (0, 1):
        with pytest.raises(MissingFileError):
            fetched(store, "absent", size=size)


@pytest.mark.parametrize("options", [{}, {"token": "a/token+=", "requester_pays": "true", "region_name": "eu-west-1"}])
def test_odd_names_reach_their_own_objects_with_the_signature_that_botocore_gives(fake, options):
    fake.objects = {f"p/{name}": name.encode() for name in ODD_NAMES}
    store = opened(**options)
    assert [file.name for file in store.list(recursive=True)] == ODD_NAMES
    assert [store.read(name).decode() for name in ODD_NAMES] == ODD_NAMES
    assert all(("x-amz-request-payer" in request.headers) == bool(options) for request in fake.requests)
    signer = S3SigV4Auth(Credentials("mine", "secret-value"), "s3", options.get("region_name", "us-east-1"))
    for name in ODD_NAMES:
        assert fetched(store, name).decode() == name
        sent = fake.requests[-1]
        assert sent.is_direct
        assert sent.headers["x-amz-security-token"] == options.get("token")
        assert ("x-amz-request-payer" in sent.headers) == bool(options)
        signed = {name: value for name, value in sent.headers.items() if name.startswith(("x-amz", "host", "range"))}
        request = AWSRequest("GET", fake.endpoint + sent.target, signed)
        request.context["timestamp"] = sent.headers["x-amz-date"]
        expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
        assert sent.headers["authorization"].endswith(f"Signature={expected}")


def test_a_proxy_is_used_and_never_makes_a_name_into_another(fake):
    store = opened(endpoint_url=f"http://127.0.0.1:{free_port()}", config_kwargs={"proxies": {"http": fake.endpoint}})
    assert fetched(store) == DATA
    with pytest.raises(StoreError, match="through a proxy"):
        store.read("a/../f")


def test_only_the_bytes_that_were_asked_for_are_handed_on(fake):
    store, packed, tag = opened(), gzip.compress(DATA), {"ETag": "1"}
    fake.gate = lambda request: (200, packed, tag | {"Content-Encoding": "gzip"})
    assert fetched(store) == store.read("f") == packed
    assert fetched(store, size=9) == packed[:9]
    for wrong in [(200, DATA, tag), (206, DATA[5:7], {"Content-Range": "bytes 5-6/99"})]:
        fake.gate = in_turn(wrong, wrong)
        with pytest.raises(StoreError, match="did not send the range"):
            fetched(store, offset=5, size=9)
    fake.gate = in_turn((200, DATA[:20_000], tag | {"Content-Length": len(DATA)}))
    assert fetched(store) == DATA


def test_a_connection_that_the_server_has_closed_costs_no_retry(fake):
    fake.keeps_connections = False
    store = opened(retry_seconds=0)
    assert [fetched(store) for _ in range(3)] == [DATA] * 3
    assert [request.is_direct for request in fake.requests] == [True] * 3


def test_direct_reads_follow_a_bucket_to_its_region_and_rest_where_they_never_work(fake):
    store, moved = opened(), refusal(301, "PermanentRedirect", x_amz_bucket_region="eu-west-1")
    fake.gate = lambda request: request.region != "eu-west-1" and moved
    assert fetched(store) == fetched(store) == DATA
    assert [request.is_direct for request in fake.requests] == [True, False, False, True]
    fake.requests.clear()
    fake.gate = lambda request: request.is_direct and refusal(403, "AccessDenied")
    assert [fetched(store) for _ in range(9)] == [DATA] * 9
    assert sum(request.is_direct for request in fake.requests) == 3


@pytest.mark.parametrize("read", [fetched, lambda store: store.read("f")])
def test_retry_after_is_obeyed(fake, monkeypatch, read):
    monkeypatch.setattr(patience, "pause", (pauses := []).append)
    fake.gate = in_turn(refusal(503, "SlowDown", Retry_After=7))
    assert read(opened()) == DATA
    assert list(map(int, pauses)) == [7]


@pytest.mark.parametrize("read", [fetched, lambda store: store.size("f")])
def test_expired_keys_are_waited_for_only_after_they_have_worked(fake, monkeypatch, read):
    save_keys(valid := "first")
    monkeypatch.setattr(patience, "pause", lambda seconds: save_keys(valid))
    fake.gate = lambda request: request.access_key != valid and refusal(400, "ExpiredToken")
    store, valid = open_store("s3://bucket/p"), "second"
    with pytest.raises(StoreError, match=r"have expired.*\(ExpiredToken\)\.\n"):
        read(store)
    save_keys(valid)
    assert read(store)
    valid = "third"
    assert read(store)
    assert fake.requests[-1].access_key == "third"


@pytest.mark.parametrize("read", [fetched, lambda store: store.size("f")])
@pytest.mark.parametrize("code", ["InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken"])
def test_rotated_keys_are_waited_for_and_the_advice_is_to_renew_them(fake, monkeypatch, read, code):
    save_keys("wrong")
    store, valid = open_store("s3://bucket/p"), "first"
    monkeypatch.setattr(patience, "pause", lambda seconds: save_keys(valid))
    fake.gate = lambda request: request.access_key != valid and refusal(403, code)
    with pytest.raises(StoreError, match=rf"\({code}\)\.\nCheck the credentials"):
        read(store)
    save_keys(valid)
    assert read(store)
    valid = "second"
    assert read(store)
    valid = "third"
    with pytest.raises(patience.UnreachableError, match=rf"{code}.*\nRenew the credentials"):
        read(open_store("s3://bucket/p", {"retry_seconds": 0}))


@pytest.mark.parametrize("ask", [fetched, lambda s: s.read("f"), lambda s: s.stat("f"), lambda s: s.list()])
@pytest.mark.parametrize(("status", "cause"), [(200, "HTML page"), (404, "404, without")])
def test_a_gateways_own_answer_is_an_outage(fake, monkeypatch, ask, status, cause):
    store, page = opened(), (status, b"<html>Back soon</html>", {"Content-Type": "text/html", "ETag": '"65a1f0c2-16"'})
    fake.gate = lambda request: page
    with pytest.raises(StoreError, match=rf"{cause}.*\nCheck the endpoint"):
        ask(store)
    assert not store.patience.has_answered
    fake.gate = in_turn()
    expected = ask(store)
    monkeypatch.setattr(patience, "FIRST_CONTACT_SECONDS", 0)
    fake.gate = in_turn(*[page] * 5)
    assert ask(store) == expected


@pytest.mark.parametrize("mark", [{"x-amz-request-id": "1"}, {"ETag": f'"{"a" * 32}"'}])
def test_an_html_object_is_no_outage(fake, mark):
    fake.gate = lambda request: (200, b"<html>", {"Content-Type": "text/html", **mark})
    assert fetched(opened()) == opened().read("f") == b"<html>"


def test_a_missing_object_is_believed_from_a_server_that_does_not_mark_its_answers(fake):
    fake.gate = lambda request: (404, b"<Error><Code>NoSuchKey</Code></Error>", {})
    assert opened().stat("f") is None


def test_keys_in_the_options_cannot_be_renewed_and_are_not_waited_for(fake):
    store = opened()
    assert fetched(store)
    fake.gate = lambda request: refusal(400, "ExpiredToken")
    with pytest.raises(StoreError, match=r"\(ExpiredToken\)\.\n"):
        fetched(store)


def test_a_worker_whose_look_ups_miss_does_not_stay_anonymous(fake, monkeypatch):
    save_keys("mine")
    fake.gate = lambda request: not request.access_key and refusal(403, "AccessDenied")
    store = open_store("s3://bucket/p")
    assert fetched(store)
    sent, misses, look_up = pickle.dumps(store), [None] * 3, CredentialResolver.load_credentials
    assert b"secret-value" not in sent
    monkeypatch.setattr(CredentialResolver, "load_credentials", lambda self: misses.pop() if misses else look_up(self))
    monkeypatch.setenv("AWS_REGION", "us-east-1")  # A worker's environment may differ, and it has a login of its own.
    assert fetched(pickle.loads(sent)) == DATA
    assert not misses


def test_a_reader_of_a_public_bucket_is_refused_a_write_at_once(fake):
    fake.gate = lambda request: request.method == "PUT" and refusal(403, "AccessDenied")
    for store in (open_store("s3://bucket/p"), opened(anon="true")):
        assert fetched(store) == DATA
        with pytest.raises(StoreError, match=r"no credentials were found\)\.\n"):
            store.write("g", b"")
    assert not any(request.access_key for request in fake.requests)


def test_a_role_is_refreshed_before_it_expires(fake):
    soon = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 60))
    Path("config").write_text("[profile role]\ncredential_process = cat keys.json\n")
    store = open_store("s3://bucket/p", {"profile": "role"})
    for key in ("first", "second"):
        keys = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "s", "SessionToken": "t", "Expiration": soon}
        Path("keys.json").write_text(json.dumps(keys))
        assert fetched(store) == DATA
    assert [(each.access_key, each.is_direct) for each in fake.requests] == [("first", True), ("second", True)]


def test_a_first_contact_that_fails_names_the_cause(fake):
    with pytest.raises(StoreError, match="Connection refused"):
        fetched(opened(endpoint_url=f"http://127.0.0.1:{free_port()}"))
    with pytest.raises(StoreError, match="line break") as raised:
        fetched(opened(token="secret\nvalue"))
    assert "value" not in str(raised.value)
    for answer, words in [
        (refusal(403, "AccessDenied"), "s3:ListBucket"),
        (refusal(403, "SignatureDoesNotMatch"), "SignatureDoesNotMatch"),
        (refusal(403, "RequestTimeTooSkewed"), "clock"),
    ]:
        fake.gate = lambda request, answer=answer: answer
        with pytest.raises(StoreError, match=words):
            opened().stat("f")
    fake.gate = lambda request: (200, b"<html><body>Welcome</body></html>", {})
    with pytest.raises(StoreError, match="does not answer as S3"):
        opened().list()


@pytest.mark.parametrize(
    ("refused", "kept"),
    [
        ((), ("x-amz-checksum-crc32", "If-None-Match")),
        (("If-None-Match",), ("x-amz-checksum-crc32",)),
        (("x-amz-checksum-crc32",), ("Content-MD5", "If-None-Match")),
        (("x-amz-checksum-crc32", "If-None-Match"), ("Content-MD5",)),
    ],
)
def test_a_write_leaves_out_only_the_headers_that_the_server_refuses(fake, refused, kept):
    fake.gate = lambda request: any(name in request.headers for name in refused) and refusal(501, "NotImplemented")
    store = opened()
    store.write("first", b"1", exclusive=True)
    fake.requests.clear()
    store.write("second", b"2", exclusive=True)
    with pytest.raises(FileConflictError):
        store.write("second", b"3", exclusive=True)
    (put,) = (request for request in fake.requests if request.method == "PUT")
    assert all(name in put.headers for name in kept)
    assert fake.objects["p/second"] == b"2"


def test_a_login_that_may_not_list_can_create_a_file(fake):
    fake.gate = lambda each: each.method != "PUT" and each.key not in fake.objects and refusal(403, "AccessDenied")
    opened().write("g", b"1", exclusive=True)
    assert fake.objects["p/g"] == b"1"


def test_the_variables_for_checksums_and_for_paying_are_obeyed(fake, monkeypatch):
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
    monkeypatch.setenv("AWS_REQUEST_PAYER", "requester")
    opened().write("g", b"1")
    headers = fake.requests[0].headers
    assert [name for name in headers if "checksum" in name.lower() or "MD5" in name] == ["Content-MD5"]
    assert headers["x-amz-request-payer"] == "requester"


def test_parts_for_s3_express_carry_a_crc_and_no_md5(fake, monkeypatch):
    def express(request):
        if "session" in request.query:
            keys = "".join(f"<{tag}>x</{tag}>" for tag in ("AccessKeyId", "SecretAccessKey", "SessionToken"))
            body = f"<Credentials>{keys}<Expiration>2999-01-01T00:00:00Z</Expiration></Credentials>"
            return 200, f"<CreateSessionResult>{body}</CreateSessionResult>".encode(), {}
        if "Content-MD5" in request.headers:
            return refusal(501, "NotImplemented")
        if request.method == "POST":
            fake.objects["big"] = DATA
            return 200, b"<Result><UploadId>1</UploadId></Result>", {}
        return None

    monkeypatch.setattr(s3_uploads, "LARGEST_PUT", 30_000)
    monkeypatch.setattr(s3_uploads, "PART", 30_000)
    fake.gate = express
    store = open_store("s3://bucket--use1-az4--x-s3", LOGIN)
    store.write("big", DATA)
    begin, end = (request for request in fake.requests if request.method == "POST")
    assert begin.headers["x-amz-checksum-algorithm"] == "CRC32"
    assert end.body.count(b"<ChecksumCRC32>") == 2
    assert fetched(store, "big") == DATA
    assert not any(request.is_direct for request in fake.requests)


def test_a_place_is_known_by_its_endpoint_however_that_is_given(fake, monkeypatch):
    def place(**options):
        store = open_store("s3://bucket", options).below("p")
        return store.resolved_url(), store.patience.server

    here, spelled = place(), fake.endpoint.replace("127.0.0.1", "LOCALHOST") + "/"
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    Path("config").write_text(f"[profile mine]\nendpoint_url = {fake.endpoint}\n")
    assert place(endpoint_url=spelled) == place(profile="mine") == here
    assert place(client_kwargs=json.dumps({"endpoint_url": fake.endpoint})) == here
    assert place() == place(endpoint_url="https://s3.eu-west-1.amazonaws.com") == ("s3://bucket/p", "s3://bucket")
    assert not {*place(endpoint_url="http://127.0.0.1:1")} & {*here, *place()}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sekret": "secret-value"}, "no option sekret.*\n.*key, secret"),
        ({"secret": "secret-value"}, "go together"),
        ({**LOGIN, "aws_secret_access_key": "another-secret-value"}, "twice"),
        ({"anon": "perhaps"}, "neither true nor false"),
        ({"endpoint_url": ""}, "empty"),
        ({"endpoint_url": "http://127.0.0.1:port"}, "not a URL"),
        ({"client_kwargs": "{secret-value"}, "JSON"),
        ({"config_kwargs": {"timeout": 1}}, "timeout"),
    ],
)
def test_a_wrong_option_is_refused_without_its_value(options, words):
    with pytest.raises(UsageError, match=words) as raised:
        open_store("s3://bucket", options)
    assert "secret-value" not in str(raised.value)
