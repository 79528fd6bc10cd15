"""What comes from an S3 endpoint is taken for an object only if it looks like that object."""

import hashlib

import pytest

from aiinfra_data import StoreError
from aiinfra_data.stores import patience, s3_content
from tests.stores.test_s3_mocked import DATA, fake, fetched, in_turn, opened  # noqa: F401

# ruff: noqa: F811

TAG = {"ETag": f'"{hashlib.md5(DATA).hexdigest()}"'}


@pytest.fixture(autouse=True)
def _no_warning_was_given(monkeypatch):
    monkeypatch.setattr(s3_content, "_buckets_with_other_etags", set())
    monkeypatch.setattr(s3_content, "_buckets_with_encodings", set())


def flipped(position):
    return 200, DATA[:position] + bytes([DATA[position] ^ 1]) + DATA[position + 1 :], TAG


@pytest.mark.parametrize("bad_reads", [0, 1, 2, 5])
def test_bytes_that_were_harmed_on_the_way_are_read_again(fake, bad_reads):
    store = opened()
    store.list()
    fake.requests.clear()
    fake.gate = in_turn(*map(flipped, range(bad_reads)), (200, DATA, TAG))
    assert fetched(store) == DATA
    assert len(fake.requests) == bad_reads + 1


def test_an_etag_that_never_fits_is_named_once_and_then_costs_no_request(fake, caplog):
    fake.gate = lambda request: (200, DATA, {"ETag": f'"{"a" * 32}"'})
    assert [fetched(opened()) for _ in range(3)] == [DATA] * 3
    assert len(fake.requests) == 4
    assert caplog.text.count("s3://bucket/p/f does not have the MD5 in its ETag") == 1


@pytest.mark.parametrize(
    "headers",
    [
        {"ETag": f'"{"a" * 32}-2"'},
        {"ETag": f'"{"a" * 32}"', "x-amz-server-side-encryption": "aws:kms"},
        {"ETag": f'"{"a" * 32}"', "x-amz-server-side-encryption-customer-algorithm": "AES256"},
    ],
)
def test_an_etag_that_is_known_to_be_no_md5_is_not_checked(fake, caplog, headers):
    fake.gate = lambda request: (200, DATA, headers)
    assert fetched(opened()) == DATA
    assert (len(fake.requests), caplog.text) == (1, "")


@pytest.mark.parametrize(
    ("name", "encoding", "warnings"), [("a.jpg", "gzip", 1), ("a.csv.gz", "gzip", 0), ("a.jpg", "aws-chunked", 0)]
)
def test_an_object_that_stays_compressed_is_named(fake, caplog, name, encoding, warnings):
    fake.gate = lambda request: (200, DATA, TAG | {"Content-Encoding": encoding})
    assert fetched(opened(), name) == fetched(opened(), name) == DATA
    assert caplog.text.count(f"p/{name} is stored with Content-Encoding") == warnings


@pytest.mark.parametrize("ask", [fetched, lambda s: s.read("f"), lambda s: s.stat("f")])
@pytest.mark.parametrize("body", [b'{"status": "maintenance"}', b""])
def test_a_bare_200_is_waited_out(fake, ask, body):
    store = opened()
    expected = ask(store)
    fake.gate = in_turn(*[(200, body, {"Content-Type": "application/json"})] * 5)
    assert ask(store) == expected


@pytest.mark.parametrize("ask", [fetched, lambda s: s.stat("f"), lambda s: s.list(), lambda s: s.delete("f")])
@pytest.mark.parametrize("mark", [{}, {"x-amz-request-id": "1"}])
@pytest.mark.parametrize("status", [301, 302, 307])
def test_an_endpoint_that_redirects_is_named_with_its_target(fake, monkeypatch, ask, mark, status):
    monkeypatch.setattr(patience, "FIRST_CONTACT_SECONDS", 0)
    fake.gate = lambda request: (status, b"", {"Location": f"{fake.endpoint}/login?session=hidden", **mark})
    with pytest.raises(StoreError, match=rf"redirect \({status}\) to {fake.endpoint}/login, .*\nCheck the endpoint"):
        ask(opened())
    assert len(fake.requests) <= 3


def test_a_missing_file_of_certificates_is_blamed(fake):
    with pytest.raises(StoreError, match=r"file of trusted certificates does not exist.\nCheck the path in the option"):
        fetched(opened(endpoint_url=fake.endpoint.replace("http:", "https:"), verify="nope.pem"))
