import errno
import json
import multiprocessing
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from aiinfra_data import ShardReader, UsageError, pack, stage
from aiinfra_data.reading.fetch import cache
from aiinfra_data.stores.locks import locked
from aiinfra_data.torch import ShardLoader
from tests.support import SHAPES, flip, labels, numbered_dataset, wait_until, write_tree


@pytest.fixture
def url(minio, proxy):
    """40 shards of 32 KB."""
    stage(numbered_dataset(600), url := minio.new_url())
    proxy.requests.clear()
    return url


def entries():
    return sorted(Path("cache").glob("*/*/*"))


def used():
    with suppress(FileNotFoundError), locked("cache/aiinfra-cache-1"):
        return sum(file.stat().st_size for file in Path("cache").rglob("*") if file.is_file())
    return 0


def traffic(proxy, reader, epoch):
    proxy.sizes.clear()
    reader.set_epoch(epoch)
    assert sorted(labels(reader)) == list(range(600))
    return sum(proxy.sizes)


def read_to_file(url, name, workers, options):
    samples = ShardReader(url, cache="cache", **options)
    if workers:
        samples = sum(ShardLoader(samples, 5, num_workers=workers, collate_fn=list), [])
    Path(name).write_text(json.dumps(labels(samples)))


def start_reader(url, name, workers=0, **options):
    # A forked process need not import torch and boto3 again, which takes seconds.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    process = context.Process(target=read_to_file, args=(url, name, workers, options), name=name)
    process.start()
    return process


def labels_read_by(process):
    process.join()
    return json.loads(Path(process.name).read_text())


def test_later_epochs_and_the_same_content_elsewhere_fetch_nothing(url, minio, proxy):
    reader = ShardReader(url, cache="cache")
    assert traffic(proxy, reader, 0) <= sum(file.stat().st_size for file in Path("data").rglob("part-*"))
    proxy.requests.clear()
    traffic(proxy, reader, 1)
    assert proxy.requests == []
    stage("data", elsewhere := minio.new_url())
    assert traffic(proxy, ShardReader(elsewhere, cache="cache"), 0) == 0


def test_room_for_half_saves_half_in_every_epoch(url, proxy):
    whole = traffic(proxy, ShardReader(url, cache="cache", cache_size=1), 0)
    assert used() == 0
    reader = ShardReader(url, cache="cache", cache_size=whole // 2)
    traffic(proxy, reader, 0)
    assert all(0.45 < traffic(proxy, reader, epoch) / whole < 0.55 for epoch in (1, 2, 3))


@pytest.mark.parametrize("limit", [None, "300KB"])
def test_values_that_span_chunks(monkeypatch, format_name, limit):
    monkeypatch.setattr(cache, "CHUNK", 8192)
    numbered_dataset(60, size=11_000, shard="256KB", format=format_name)
    for _ in range(2):
        reader = ShardReader("data", cache="cache", cache_size=limit, window="100KB")
        assert list(reader) == list(ShardReader("data", window="100KB"))


def test_ranks_and_workers_together_never_pass_the_limit(url):
    limit, most = 6 * 32768, 0
    ranks = [start_reader(url, f"rank{rank}", workers=2, cache_size=limit, rank=rank, world_size=2) for rank in (0, 1)]
    while running := [rank for rank in ranks if rank.is_alive()]:
        most = max(most, used())
        running[0].join(0.005)
    assert sorted(labels_read_by(ranks[0]) + labels_read_by(ranks[1])) == list(range(600))
    assert limit - 32768 < most <= limit


def test_one_process_fetches_and_a_waiter_takes_over_when_it_is_killed(minio, proxy):
    stage(numbered_dataset(10), url := minio.new_url())
    proxy.inject("GET", ".tar", "stall")
    first = start_reader(url, "first")
    wait_until(lambda: not proxy.pending)
    proxy.requests.clear()
    others = [start_reader(url, f"other{number}") for number in range(7)]
    wait_until(lambda: len(proxy.requests) == 7)  # Their manifests.
    first.kill()
    first.join()
    assert all(sorted(labels_read_by(other)) == list(range(10)) for other in others)
    assert sum(request.path.endswith(".tar") for request in proxy.requests) == 1
    assert not [entry for entry in entries() if entry.suffix]


def test_damaged_entries_are_fetched_again(url, proxy):
    reader = ShardReader(url, cache="cache")
    expected, whole = list(reader), {entry: entry.read_bytes() for entry in entries()}
    shards, indexes = ([entry for entry in whole if (len(whole[entry]) > 9999) == large] for large in (True, False))
    flip(shards[0], 600)
    flip(indexes[0], 30)
    shards[1].write_bytes(b"cut")
    shards[2].unlink()
    proxy.requests.clear()
    assert list(reader) == expected
    assert {entry: entry.read_bytes() for entry in entries()} == whole
    assert sum(not request.path.endswith("manifest.json") for request in proxy.requests) == 4


def test_only_entries_of_other_idle_datasets_make_way():
    mine = write_tree("cache", {"notes.txt": "mine", "aiinfra-cache-1/0123456789abcdef/notes.txt": "mine"})
    first, second = (
        ShardReader(numbered_dataset(count, f"data{count}"), cache="cache", cache_size="150KB", window="8KB")
        for count in (61, 62)
    )
    list(first)
    kept, busy = set(entries()), iter(first)
    next(busy)
    list(second)
    assert kept <= set(entries())
    busy.close()
    list(second)
    assert len(kept & set(entries())) < len(kept) / 2
    assert used() <= 150 * 1024 + 8
    assert len(list(mine.rglob("notes.txt"))) == 2


def test_validation_does_not_evict_training():
    pack(SHAPES, "data", shard_size="64KB")
    list(ShardReader("data", split="train", cache="cache", cache_size="140KB"))
    kept = set(entries())
    list(ShardReader("data", split="val", cache="cache", cache_size="140KB"))
    assert kept <= set(entries())


@pytest.mark.parametrize("call", ["pwrite", "rename"])
def test_a_full_disk_means_streaming(url, monkeypatch, call):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, call, full)
    assert sorted(labels(ShardReader(url, cache="cache"))) == list(range(600))
    assert entries() == []


@pytest.mark.parametrize("trouble", ["a file", "a file inside", "a dead link", "read-only", "full"])
def test_a_cache_that_cannot_be_written_is_passed_by_with_one_note(trouble, monkeypatch, caplog):
    def refusing_open(path, flags, *arguments, real_open=os.open, **options):
        if "aiinfra-cache-1" in str(path) and flags & (os.O_WRONLY | os.O_RDWR):
            raise OSError(errno.EROFS, "Read-only file system")
        return real_open(path, flags, *arguments, **options)

    expected = list(ShardReader(numbered_dataset(60)))
    if trouble == "a file":
        Path("cache").write_text("mine")
    elif trouble == "a file inside":
        write_tree("cache", {"aiinfra-cache-1": "mine"})
    elif trouble == "a dead link":
        os.symlink("nowhere/at/all", "cache")
    elif trouble == "read-only":  # Root may write whatever the permissions say.
        monkeypatch.setattr(os, "open", refusing_open)
    else:
        usage = shutil.disk_usage(".")._replace(free=0)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    reader = ShardReader("data", cache="cache")
    assert list(reader) == list(reader) == expected
    assert [message.startswith("Cannot write to the cache") for message in caplog.messages] == [True]


def test_a_cache_is_a_local_folder():
    for options in ({"cache": "memory://cache"}, {"cache_size": "1GB"}):
        with pytest.raises(UsageError, match="local folder"):
            ShardReader(numbered_dataset(3), **options)
