import os
import random
import sys
import threading
import time
from itertools import islice

import pytest

from aiinfra_data import CorruptDataError, ShardReader, StoreError, pack, stage
from aiinfra_data.dataset.manifest import MANIFEST
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.stores import open_store, remote, s3_uploads
from tests.servers.minio import BUCKET, KEY, SECRET
from tests.support import (
    SHAPES,
    cli,
    dataset_bytes,
    labels,
    numbered_dataset,
    run,
    stored_files,
    wait_until,
    write_tree,
)

LAST_SHARD = "part-00004.tar"


@pytest.fixture
def staged(minio, proxy):
    url = minio.new_url()
    stage(numbered_dataset(70), url)
    return url


def test_cuts_errors_stalls_and_flips_on_the_way_are_survived(minio, proxy, monkeypatch):
    monkeypatch.setattr(remote, "SILENCE_TIMEOUT", 0.5)
    monkeypatch.setenv("AIINFRA_RETRY_SECONDS", "10")
    stage(numbered_dataset(70), url := minio.new_url())
    for read in (lambda: list(ShardReader(url)) == list(ShardReader("data")), lambda: stage(url, "copy")):
        proxy.inject("GET", "1.tar", "cut", 503, 503, "stall", "silence", "flip")
        assert read()
        assert not proxy.pending
    assert dataset_bytes("copy") == dataset_bytes("data")


def test_retries_are_bounded(staged, proxy, monkeypatch):
    monkeypatch.setenv("AIINFRA_RETRY_SECONDS", "0.2")
    proxy.inject("GET", "manifest.json", *[503] * 100)
    with pytest.raises(StoreError, match=r"manifest\.json.*503.*tried \d+ times"):
        ShardReader(staged)
    assert 0 < len(proxy.pending) < 98


def test_leaving_the_loop_during_a_stall_is_prompt_and_leaves_no_thread(staged, proxy):
    proxy.inject("GET", "1.tar", *["stall"] * 9)
    samples = iter(ShardReader(staged, shuffle=False, window="8KB"))
    assert labels(islice(samples, 1))
    wait_until(lambda: len(proxy.pending) < 9)
    time.sleep(0.2)
    samples.close()
    assert not [thread for thread in threading.enumerate() if thread.name == "aiinfra"]


def test_a_silent_server_does_not_hold_up_the_exit(staged, proxy):
    proxy.inject("GET", "1.tar", *["silence"] * 9)
    script = (
        f"import aiinfra_data as a, time; s = iter(a.ShardReader({staged!r}, shuffle=False, window='8KB')); next(s)"
    )
    assert run([sys.executable, "-c", script + "; time.sleep(0.5)"], timeout=remote.SILENCE_TIMEOUT - 2).stderr == ""
    assert len(proxy.pending) < 9


@pytest.mark.parametrize("fault", [500, "cut", "flip", "lose", "forget"])
def test_a_failed_last_upload_is_retried_and_else_leaves_no_manifest(minio, proxy, fault, monkeypatch):
    url = minio.new_url()
    monkeypatch.setenv("AIINFRA_RETRY_SECONDS", "0.1")
    proxy.inject("PUT", LAST_SHARD, *[fault] * 100)
    with pytest.raises(StoreError, match=LAST_SHARD):
        stage(numbered_dataset(70), url)
    assert open_store(url).size(MANIFEST) is None
    open_store(url).delete(LAST_SHARD)
    monkeypatch.setenv("AIINFRA_RETRY_SECONDS", "10")
    proxy.inject("PUT", LAST_SHARD, fault, fault)
    stage("data", url)
    assert not proxy.pending
    assert stored_files(url) == dataset_bytes("data")


def test_a_lost_answer_to_the_journal_or_the_manifest_does_no_harm(minio, proxy):
    proxy.inject("PUT", ".json", "lose", None, "lose", None, "lose")
    url = minio.new_url()
    assert pack(SHAPES, url, workers=1).status == "packed"
    assert not proxy.pending
    cli("verify", url)


def test_large_files_go_in_parts_that_are_aborted_on_failure(minio, proxy, monkeypatch):
    monkeypatch.setattr(s3_uploads, "LARGEST_PUT", 2**20)
    monkeypatch.setattr(s3_uploads, "PART", 5 * 2**20)
    store, data = open_store(minio.new_url()), random.Random(0).randbytes(11 * 2**20)
    key = store.url.split("/", 3)[3] + "/big"

    def uploads():
        return minio.client.list_multipart_uploads(Bucket=BUCKET, Prefix=key).get("Uploads", [])

    proxy.inject("PUT", "big", None, 403)
    with pytest.raises(StoreError, match="denied"):
        store.write("big", data)
    assert (uploads(), store.list()) == ([], [])
    minio.client.create_multipart_upload(Bucket=BUCKET, Key=key)  # As a killed process would leave it.
    assert uploads()
    store.write("big", data)
    assert (uploads(), store.read("big")) == ([], data)
    assert store.list()[0].version.endswith('-3"')


def test_listings_are_paged_and_connections_reused(minio, proxy):
    store = open_store(minio.new_url())
    prefix = store.url.split("/", 3)[3]
    list(
        map_in_threads(lambda n: minio.client.put_object(Bucket=BUCKET, Key=f"{prefix}/{n}", Body=b"1"), range(1003), 8)
    )
    assert len(store.list()) == 1003
    for name in map(str, range(10)):
        assert store.read_into(name, 0, memoryview(bytearray(1))) == len(store.read(name))
    assert proxy.connections == 2  # One is for ranges, and one for all else.


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong-secret-value"}, "access is denied"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no credentials were found"),
        ({"AWS_PROFILE": "absent"}, "(absent) could not be found"),
    ],
)
def test_a_refusal_comes_at_once_and_shows_no_secret(staged, proxy, monkeypatch, change, words):
    for name, value in change.items():
        monkeypatch.setenv(name, value)
    for command in (["info", staged], ["stage", "data", staged], ["pack", SHAPES, "-o", staged]):
        proxy.requests.clear()
        message = cli(*command, status=1).stderr
        assert words in message
        assert "secret-value" not in message
        assert len(proxy.requests) <= 2


def test_a_missing_bucket_and_credentials_in_a_url(minio):
    assert "there is no bucket absent" in cli("pack", SHAPES, "-o", "s3://absent/x", status=1).stderr
    assert "there is no bucket absent" in cli("info", "s3://absent/x", status=1).stderr
    assert SECRET not in cli("info", f"s3://{KEY}:{SECRET}@data/x", status=2).output


def test_a_profile_gives_the_credentials(staged, monkeypatch):
    write_tree(".", {"profiles": f"[mine]\naws_access_key_id={KEY}\naws_secret_access_key={SECRET}\n"})
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.path.abspath("profiles"))
    monkeypatch.setenv("AWS_PROFILE", "mine")
    cli("verify", staged)


@pytest.mark.parametrize("damage", [lambda data: None, lambda data: data[:5120], lambda data: data[::-1]])
def test_damage_in_the_bucket_is_an_error_that_names_the_shard(staged, damage):
    store = open_store(staged)
    data = damage(store.read("part-00001.tar"))
    store.write("part-00001.tar", data) if data else store.delete("part-00001.tar")
    for read in (
        lambda: list(ShardReader(staged)),
        lambda: list(ShardReader(staged, cache="c")),
        lambda: stage(staged, "d"),
    ):
        with pytest.raises(CorruptDataError, match=r"part-00001\.tar"):
            read()
    assert not os.path.exists(f"d/{MANIFEST}")
