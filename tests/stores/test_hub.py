"""hf:// against a mock of the Hub, which counts requests and enforces limits."""

import os
import pickle
import random
from contextlib import closing
from pathlib import Path

import pytest

from aiinfra_data import PackedDataset, ShardReader, StoreError, UsageError, pack
from aiinfra_data.stores import open_store
from tests.servers.web import Hub
from tests.support import class_files, dataset_bytes, numbered_dataset, write_tree

URL = "hf://datasets/me/data"
LARGE = random.Random(0).randbytes(5000)
FILES = {"a/large é#.bin": LARGE, "a/b/small": b"small", "a/empty": b"", "top": b"top"}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING_FACE_"))]:
        monkeypatch.delenv(name)
    with closing(Hub()) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.endpoint)
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        hub.revisions["main"] = dict(FILES)
        yield hub


def test_listing_looking_and_fetching_agree_and_only_the_first_calls_the_api(hub):
    hub.page, store = 2, pickle.loads(pickle.dumps(open_store(f"{URL}/a")))
    listed = store.list(recursive=True)
    assert sorted(file.name for file in listed) == ["b/small", "empty", "large é#.bin"]
    for file in listed:
        buffer = memoryview(bytearray(file.size))
        assert store.fetch(file.name, 0, buffer) == store.stat(file.name) == file
        assert buffer == FILES[f"a/{file.name}"]
    assert hub.counts["api"] == 2
    assert [file.name for file in open_store(URL).list()] == ["top"]
    assert [file.name for file in store.list("b")] == ["b/small"]
    assert (store.list("absent"), store.stat("absent"), store.stat(""), open_store(URL).stat("")) == ([], *[None] * 3)


@pytest.mark.parametrize(("signs_ranges", "requests"), [(False, 2), (True, 3)])
def test_further_ranges_go_straight_to_the_cdn_until_the_link_runs_out(hub, signs_ranges, requests):
    hub.signs_ranges, store, buffer = signs_ranges, open_store(URL), memoryview(bytearray(500))
    versions = set()
    for offset in range(0, 5000, 500):
        hub.signature = 1 if offset < 2500 else 2
        versions.add(store.fetch("a/large é#.bin", offset, buffer).version)
        assert buffer == LARGE[offset : offset + 500]
    assert hub.counts["resolvers"] == requests
    hub.revisions["main"]["a/large é#.bin"] = LARGE[::-1]
    assert len(versions) == 1
    assert store.stat("a/large é#.bin").version not in versions


def test_revisions(hub):
    hub.revisions |= {name: {"top": name.encode()} for name in ("v1", "refs/convert/parquet", "my/branch")}
    for written, revision in [("v1", "v1"), ("refs/convert/parquet",) * 2, ("my%2Fbranch", "my/branch")]:
        assert open_store(f"{URL}@{written}").read("top") == open_store(f"{URL}@{written}/top").read("")
        assert open_store(f"{URL}@{written}").read("top") == revision.encode()
    with pytest.raises(StoreError, match="no such revision"):
        open_store(f"{URL}@v2").list()
    with pytest.raises(UsageError, match="OWNER/NAME"):
        open_store("hf://datasets/data")


def test_a_token_from_each_place_opens_a_private_repository(hub, monkeypatch):
    hub.token, name = "hf_secret", "a/large é#.bin"  # The CDN refuses a request that has the token.
    assert open_store(URL, {"token": hub.token}).read(name) == LARGE
    Path("token").write_text("hf_secret\n")
    assert open_store(URL).read(name) == LARGE
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(StoreError, match=r"private(.|\n)*HF_TOKEN") as caught:
        open_store(URL).stat(name)
    assert "hf_wrong" not in str(caught.value)
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert open_store(URL).read(name) == LARGE
    with pytest.raises(StoreError, match="private"):
        open_store(URL, {"token": "false"}).read(name)


def test_offline_means_no_request(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(StoreError, match="HF_HUB_OFFLINE"):
        open_store(URL).read("top")
    assert not hub.counts


@pytest.mark.cluster
def test_a_repository_of_many_files_packs_within_the_limits(hub):
    files = class_files(40, 500) | {"c0/large.jpg": LARGE}
    hub.revisions["main"], hub.limits, hub.page, hub.token = files, {"api": 1, "resolvers": 20}, 30, "hf_secret"
    pack(URL, "out", source_options={"token": hub.token}, workers=2)
    pack(write_tree("data", files), "expected")
    assert sorted(PackedDataset("out"), key=str) == sorted(PackedDataset("expected"), key=str)
    assert hub.counts["api"] == 2
    assert hub.counts["resolvers"] < len(files) + 10
    assert 0 < hub.counts["refused"] < 2 * len(files)


@pytest.mark.cluster
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_stream_a_packed_dataset_with_no_call_of_the_api(hub, monkeypatch):
    from aiinfra_data.torch import ShardLoader

    hub.revisions["main"], hub.token = dataset_bytes(numbered_dataset(400, shard="128KB")), "hf_secret"
    hub.limits = {"api": 0, "resolvers": 6}
    monkeypatch.setenv("HF_TOKEN", hub.token)
    loader = ShardLoader(ShardReader(URL), 8, num_workers=2, collate_fn=list, timeout=60)
    assert sorted((sample for batch in loader for sample in batch), key=str) == sorted(PackedDataset("data"), key=str)
    assert hub.counts["resolvers"] <= 2 * len(hub.revisions["main"])
    assert hub.counts["refused"] > 0
