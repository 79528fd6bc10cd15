"""Read-only HTTP: MinIO's public and signed URLs, which have ranges, and Python's own server, which has none."""

import json
import random
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pytest

from aiinfra_data import PackedDataset, ShardReader, SourceError, pack, stage
from aiinfra_data.errors import without_secrets
from aiinfra_data.sources.files import copies
from aiinfra_data.stores import open_store
from tests.servers.minio import BUCKET
from tests.servers.web import web_server
from tests.support import SHAPES, cli, dataset_bytes, read_tree, samples_of, tar_bytes, write_tree, zip_bytes

FILES = {f"c{n % 2}/{n}.jpg": random.Random(n).randbytes(2000) for n in range(300)}


@pytest.fixture
def plain_server(tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.paths.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_public_bucket_over_http_and_with_no_credentials(minio, proxy, monkeypatch):
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{BUCKET}/open/*"}
    minio.client.put_bucket_policy(Bucket=BUCKET, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]}))
    pack(SHAPES, "local", shard_size="64KB")
    stage("local", f"s3://{BUCKET}/open/a b")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    for url in (f"{proxy.endpoint}/{BUCKET}/open/a%20b", f"s3://{BUCKET}/open/a b"):
        proxy.inject("GET", ".tar", "cut", 503)
        assert list(ShardReader(url, split="val")) == list(ShardReader("local", split="val"))
        assert not proxy.pending
    assert "403" in cli("info", f"{proxy.endpoint}/{BUCKET}/shut", status=1).stderr


def test_a_zip_at_a_signed_url_takes_a_few_requests_and_keeps_its_secret(minio, proxy):
    store = open_store(minio.new_url())
    store.write("pets.zip", zip_bytes(FILES))
    place = {"Bucket": BUCKET, "Key": store.url.split("/", 3)[3] + "/pets.zip"}
    url = boto3.Session().client("s3").generate_presigned_url("get_object", place)
    proxy.requests.clear()
    outputs = [cli("pack", url, "--json").output, cli("pack", url[:-1], "-o", "x", status=1).output]
    assert len(PackedDataset("pets-wds")) == 300
    assert len(proxy.requests) < 8
    assert not any("Signature" in text for text in [*outputs, *map(str, read_tree("pets-wds").values())])


def test_a_server_with_no_ranges(plain_server, monkeypatch):
    monkeypatch.setattr(copies, "PIECE", 4096)
    write_tree(".", {"pets.zip": zip_bytes(FILES)})
    cli("pack", f"{plain_server.url}/pets.zip", "--shard", "256KB")
    assert len(plain_server.paths) < 8
    url = f"{plain_server.url}/pets-wds"
    assert list(ShardReader(url, window="64KB")) == list(ShardReader("pets-wds", window="64KB"))
    stage(url, "copy")
    assert dataset_bytes("copy") == dataset_bytes("pets-wds")
    assert pack(url, "converted", format="lmdb").samples == 300
    assert "not listed or written" in cli("stage", "copy", f"{plain_server.url}/new", status=1).stderr


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Cannot read sftp://me:p@ss@host/a.", "Cannot read sftp://***@host/a."),
        ("https://token@host/a?sig=1&b=2: gone", "https://***@host/a?***: gone"),
        ("abfs://box@account/a and s3://b/a@2x.png?", "abfs://box@account/a and s3://b/a@2x.png?"),
    ],
)
def test_secrets_in_urls_are_hidden(text, shown):
    assert without_secrets(text) == without_secrets(shown) == shown


def test_an_unknown_scheme():
    assert "not known" in cli("info", "nosuch://a/b", status=1).stderr


def test_a_file_with_no_version_is_not_stitched_from_two(monkeypatch):
    monkeypatch.setattr(copies, "PIECE", 4096)
    old, new = ({f"{number}.jpg": bytes([fill]) * 3000 for number in range(20)} for fill in (1, 2))
    served = [tar_bytes(old)]

    def handle(request):
        data = served[-1]
        if request.headers["Range"] != "bytes=0-0":
            served.append(tar_bytes(new))
        request.send_range(data)

    with web_server(handle) as url:
        pack(f"{url}/a.tar", "out")
    assert {sample["image"] for sample in samples_of("out").values()} == {bytes([1]) * 3000}


def test_a_mistyped_url_is_called_missing(plain_server):
    with pytest.raises(SourceError, match=r"no file and no packed dataset at .*/typo\.zip: the server answers 404"):
        pack(f"{plain_server.url}/typo.zip", "out")
