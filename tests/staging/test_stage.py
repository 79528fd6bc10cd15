import errno
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from aiinfra_data import CorruptDataError, DatasetError, ShardReader, StoreError, pack, stage
from aiinfra_data.dataset.manifest import MANIFEST
from aiinfra_data.stores import LocalStore
from tests.support import (
    AIINFRA,
    SHAPES,
    cli,
    cli_json,
    dataset_bytes,
    flip,
    numbered_dataset,
    read_tree,
    split_sizes,
    stored_files,
    wait_until,
    write_tree,
)


def start(*arguments):
    return subprocess.Popen([*AIINFRA, "stage", *map(str, arguments), "--json"], stdout=subprocess.PIPE)


def test_splits_can_be_staged_one_by_one(format_name):
    pack(SHAPES, "data", format=format_name, shard_size="64KB")
    cli("stage", "data", "copy", "--split", "val")
    assert split_sizes("copy") == {"val": 30}
    cli("verify", "copy")
    ShardReader("copy", split="val").load_state_dict(ShardReader("data", split="val").state_dict())
    cli("stage", "data", "copy", "--split", "train")
    assert dataset_bytes("copy") == dataset_bytes("data")
    assert cli_json("stage", "data", "copy", "--split", "val")["status"] == "up to date"
    assert "Its splits are: train, val" in cli("stage", "data", "other", "--split", "test", status=2).stderr


def test_an_up_to_date_copy_is_neither_read_nor_written(minio, proxy):
    stage(numbered_dataset(70), url := minio.new_url())
    assert [each.path for each in proxy.requests if each.method == "PUT"][-1].endswith(MANIFEST)
    proxy.requests.clear()
    assert stage("data", url).bytes_copied == 0
    assert not [each for each in proxy.requests if each.method != "GET" or each.path.endswith((".tar", ".idx"))]


def test_reads_have_the_prefetch_size(minio, proxy):
    stage(numbered_dataset(10, size=100_000, shard="2MB"), url := minio.new_url())
    stage(url, "copy", prefetch="512KB")
    spans = [each.span for each in proxy.requests if each.method == "GET" and each.path.endswith(".tar")]
    assert spans == ["bytes=0-524287", f"bytes=524288-{os.path.getsize('data/part-00000.tar') - 1}"]


def test_eight_callers_make_one_copy_and_take_over_from_a_killed_one(minio, proxy):
    stage(numbered_dataset(70), url := minio.new_url())
    proxy.inject("GET", "2.tar", "stall")
    first = start(url, "copy", "--workers", 1)
    wait_until(lambda: not proxy.pending)
    proxy.requests.clear()
    others = [start(url, "copy") for _ in range(7)]
    wait_until(lambda: len(proxy.requests) == 7)
    assert not Path("copy", MANIFEST).exists()
    first.kill()
    first.communicate()
    statuses = sorted(json.loads(other.communicate()[0])["status"] for other in others)
    assert statuses == ["staged"] + ["up to date"] * 6
    assert sorted(each.path[-5] for each in proxy.requests if each.path.endswith(".tar")) == ["2", "3", "4"]
    assert stored_files("copy") == dataset_bytes("data")


def test_damage_in_the_copy_is_mended():
    stage(numbered_dataset(70), "copy")
    time.sleep(0.02)
    flip("copy/part-00001.tar", 600)
    flip(f"copy/{MANIFEST}", 60)
    os.remove("copy/part-00002.tar")
    assert stage("data", "copy").bytes_copied < 70_000
    assert dataset_bytes("copy") == dataset_bytes("data")
    before = os.stat("copy/part-00003.tar")
    flip("copy/part-00003.tar", 600)
    os.utime("copy/part-00003.tar", ns=(before.st_atime_ns, before.st_mtime_ns))  # As a failing disk would leave it.
    assert stage("data", "copy", verify=True).bytes_copied == before.st_size
    assert dataset_bytes("copy") == dataset_bytes("data")


def test_a_damaged_source_is_not_copied():
    flip(f"{numbered_dataset(70)}/part-00001.tar", 20)
    with pytest.raises(CorruptDataError, match=r"data/part-00001\.tar"):
        stage("data", "copy")
    assert not {MANIFEST, "part-00001.tar"} & stored_files("copy").keys()


def test_only_its_own_files_are_ever_replaced():
    stage(numbered_dataset(70), "copy")
    write_tree("copy", {"notes.txt": "mine", "part-00009.tar": "mine"})
    numbered_dataset(20, "small")
    assert "--overwrite" in cli("stage", "small", "copy", status=1).stderr
    stage("small", "copy", overwrite=True)
    assert dataset_bytes("copy") == dataset_bytes("small") | {"notes.txt": b"mine", "part-00009.tar": b"mine"}
    write_tree("theirs", {"part-00000.tar": "theirs"})
    for taken in ("theirs", "data"):
        before = read_tree(taken)
        with pytest.raises(DatasetError, match="did not write"):
            stage("small", taken, overwrite=True)
        assert read_tree(taken) == before


def test_a_refused_overwrite_keeps_the_old_copy():
    stage(numbered_dataset(20, "small"), "copy")
    before = read_tree(write_tree("copy", {"part-00003.tar": "mine"}))
    with pytest.raises(DatasetError, match="did not write"):
        stage(numbered_dataset(70), "copy", overwrite=True)
    assert read_tree("copy") == before


def test_a_copy_made_by_other_means_is_checked_and_kept():
    shutil.copytree(numbered_dataset(70), "copy")
    assert stage("data", "copy").status == stage("data", "data").status == "up to date"


def test_space_is_checked_first(monkeypatch):
    numbered_dataset(70)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(10**6, 10**6, 1000))
    assert "needed, 1000 B free" in cli("stage", "data", "copy", status=1).stderr
    assert LocalStore("copy").list(recursive=True) == []


@pytest.mark.parametrize("call", ["pwrite", "replace"])
def test_a_full_disk_names_the_path_and_a_rerun_succeeds(monkeypatch, call):
    numbered_dataset(70)
    real, calls = getattr(os, call), []

    def failing(*arguments):
        calls.append(1)
        if len(calls) > 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(os, call, failing)
        with pytest.raises(StoreError, match=r"No space to write .*copy/.* bytes needed"):
            stage("data", "copy")
    stage("data", "copy")
    assert stored_files("copy") == dataset_bytes("data")


def test_the_bandwidth_is_not_exceeded():
    report = stage(numbered_dataset(70), "copy", bandwidth="200KB/s")
    assert report.seconds > 0.95 * report.bytes / (200 * 1024)
