"""Checks whether the loose files or the shards at a path are fit to train on."""

import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from aiinfra_data.base.sizes import MB, format_size
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import shell_command
from aiinfra_data.host.machine import available_memory
from aiinfra_data.stores import Store
from aiinfra_data.stores.base import FileInfo
from aiinfra_data.stores.hdfs_settings import hadoop_settings
from aiinfra_data.tools.doctor.checks import Check, judged

_COUNTING_SECONDS = 4.0
_MANY_FILES, _SMALL_FILE = 1000, MB


class Listing(NamedTuple):
    files: list[FileInfo]
    complete: bool


def list_briefly(store: Store) -> Listing:
    """Returns as many of the files as can be listed in a few seconds."""
    if found := store.stat(""):
        return Listing([found], True)
    files, deadline = [], time.monotonic() + _COUNTING_SECONDS
    for file in store.walk():
        files.append(file)
        if time.monotonic() > deadline:
            return Listing(files, False)
    return Listing(files, True)


def check_loose_files(store: Store, found: Listing) -> Iterator[Check]:
    if found.files:
        count, median = len(found.files), statistics.median(file.size for file in found.files)
        how_many = f"{count:,}" if found.complete else f"at least {count:,}"
        yield judged(
            "loose files",
            count < _MANY_FILES or median >= _SMALL_FILE,
            f"{how_many}, with a median of {format_size(median)} "
            f"(fit under {_MANY_FILES:,} files, or from {format_size(_SMALL_FILE)})",
            f"Pack them: {shell_command(['aiinfra-pack', store.url])} --format wds --shard 128MB",
            (count, _MANY_FILES),
        )


def check_dataset(splits: Sequence[StoredDataset], ranks: int) -> Iterator[Check]:
    largest = max(splits, key=lambda split: split.manifest.samples)
    shards, size = len(largest.manifest.shards), sum(shard.bytes for split in splits for shard in split.shards)
    readers = "1 rank" if ranks == 1 else f"{ranks:,} ranks"
    yield judged(
        "shards",
        shards >= ranks,
        f"{shards:,} in {largest.manifest.split or 'the dataset'}, for {readers}",
        "ShardReader cuts shards to fit, but whole_shards=True and webdataset need one a rank: "
        f"aiinfra-pack {shell_command([largest.url])} --shard {max(1, largest.manifest.bytes // ranks // MB)}MB",
        (shards, ranks),
        otherwise="warn",
    )
    memory = available_memory()
    effect = "later epochs come from it" if size < memory // 2 else "each epoch reads it all"
    yield Check("fits in memory", "info", f"{format_size(size)} against {format_size(memory)} available: {effect}")
    disk = tempfile.gettempdir()
    free = shutil.disk_usage(disk).free
    remedy = "Stage each node's share with --part auto, or give the reader cache= and cache_size=."
    found = f"{format_size(size)} against {format_size(free)} free in {disk}"
    on_that_disk = largest.store.is_local and os.stat(largest.url).st_dev == os.stat(disk).st_dev
    if on_that_disk:
        yield Check("fits on local disk", "ok", f"it is on the disk of {disk}")
    else:
        yield judged("fits on local disk", size < free, found, remedy, (size, free), otherwise="warn")
    shard = max(largest.shards, key=lambda shard: shard.bytes)
    if block := largest.store.block_size(shard.name):
        found = f"the largest shard has {format_size(shard.bytes)}, in blocks of {format_size(block)}"
        remedy = "Copy it with aiinfra-stage, which makes each shard one block."
        yield judged("HDFS blocks", shard.bytes <= block, found, remedy, (shard.bytes, block))


def check_short_circuit() -> Check:
    name, settings = "HDFS short-circuit", hadoop_settings()
    if not settings:
        return Check(name, "not run", "HADOOP_CONF_DIR names no Hadoop settings")
    socket = settings.get("dfs.domain.socket.path", "")
    if settings.get("dfs.client.read.shortcircuit", "").lower() != "true":
        return Check(name, "info", "dfs.client.read.shortcircuit is off; hdfs:// URLs do not use it")
    folder, _, base = socket.rpartition("/")
    prefix = base.partition("_PORT")[0]  # The DataNode puts its port in the place of this mark.
    there = bool(base) and any(entry.startswith(prefix) for entry in _names(folder))
    return judged(
        name,
        there,
        f"on for JVM clients, and the DataNode's socket {socket or '(unset)'} is {'here' if there else 'missing'}",
        "Set dfs.domain.socket.path, on a node that runs a DataNode.",
        otherwise="warn",
    )


def _names(folder: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []
