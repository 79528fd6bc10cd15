"""Checks how fast the storage at a path or URL is."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from aiinfra_data.base.sizes import GB, MB
from aiinfra_data.host.machine import read_text
from aiinfra_data.stores import LocalStore, Store
from aiinfra_data.stores.base import FileInfo
from aiinfra_data.tools.doctor import probes
from aiinfra_data.tools.doctor.checks import Check, judged

_FIT_RATE, _FIT_READS = 500, 5000  # These are MB a second and reads a second.
_SLOW_METADATA, _SLOW_FIRST_BYTE = 1.0, 100.0  # These are milliseconds.
_TEST_FILE, _LARGE_FILE, _MOST_FILES = GB, 32 * MB, 16
_SHARED = re.compile("nfs|cifs|smb|lustre|gpfs|beegfs|ceph|gluster|weka|fuse|9p|virtiofs")
_STAGE = "Stage the dataset to a local NVMe disk (aiinfra-stage DATASET /nvme/data), or give the reader cache=."


def check_storage(store: Store, files: Sequence[FileInfo]) -> Iterator[Check]:
    """Times the store by reading the largest of these files, which lie in it."""
    files = sorted((file for file in files if file.size), key=lambda file: -file.size)
    return _local(LocalStore(store.url), files) if store.is_local else _remote(store, files[:_MOST_FILES])


def file_system_type(path: str, mounts: Path = Path("/proc/self/mounts")) -> str | None:
    """Returns the type of the innermost mount that holds the path."""
    inside, kind, longest = os.path.realpath(path).rstrip("/") + "/", None, -1
    for _, escaped, name, *_ in map(str.split, read_text(mounts).splitlines()):
        # The kernel writes a space in a mount point as an octal escape.
        point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), escaped).rstrip("/") + "/"
        if inside.startswith(point) and len(point) >= longest:
            kind, longest = name, len(point)
    return kind


def _local(store: LocalStore, files: Sequence[FileInfo]) -> Iterator[Check]:
    if kind := file_system_type(store.url):
        shared = bool(_SHARED.search(kind))
        found = f"{kind}, not a local disk" if shared else kind
        yield judged("file system", not shared, found, _STAGE, otherwise="warn")
    else:
        yield Check("file system", "not run", "the system does not list its mounts")
    folder = store.url if os.path.isdir(store.url) else os.path.dirname(store.url)
    try:
        sequential, scattered = _read_rates(
            folder, [store.path(file.name) for file in files if file.size >= _LARGE_FILE]
        )
    except OSError as error:
        cause = f"no large file could be read or made here past the page cache ({error.strerror})"
        yield from (Check(name, "not run", cause) for name in ("sequential read", "random reads"))
    else:
        yield _throughput("sequential read", sequential)
        found = f"{scattered:,.0f} of 4 KB a second (fit from {_FIT_READS:,})"
        remedy = "Do not train on loose files or PackedDataset here: pack them, and read with ShardReader."
        yield judged("random reads", scattered >= _FIT_READS, found, remedy, (scattered, _FIT_READS))
    # No cache can know a new name, so the file system itself must answer.
    latency = 1000 * probes.median_seconds(lambda _: os.path.lexists(os.path.join(folder, os.urandom(8).hex())))
    found = f"{latency:.3f} ms to look a name up (fit up to {_SLOW_METADATA:g} ms)"
    remedy = "Each loose file costs this twice: pack them with aiinfra-pack."
    yield judged("metadata", latency <= _SLOW_METADATA, found, remedy, (latency, _SLOW_METADATA))


def _read_rates(folder: str, large_files: Sequence[str]) -> tuple[float, float]:
    with ExitStack() as stack:
        if large_files:
            descriptors = stack.enter_context(probes.existing_files(large_files[:_MOST_FILES]))
        else:
            size = max(_LARGE_FILE, min(_TEST_FILE, shutil.disk_usage(folder).free // 4))
            descriptors = [stack.enter_context(probes.scratch_file(folder, size))]
        return probes.sequential_rate(descriptors), probes.random_rate(descriptors)


def _remote(store: Store, files: Sequence[FileInfo]) -> Iterator[Check]:
    if not files:
        yield from (Check(name, "not run", "there is no file to read") for name in ("first byte", "throughput"))
        return
    byte = memoryview(bytearray(1))
    latency = 1000 * probes.median_seconds(lambda number: store.read_into(files[number % len(files)].name, 0, byte), 20)
    found = f"{latency:.1f} ms (fit up to {_SLOW_FIRST_BYTE:g} ms)"
    remedy = "Run in the store's own region, or raise prefetch. " + _STAGE
    yield judged("first byte", latency <= _SLOW_FIRST_BYTE, found, remedy, (latency, _SLOW_FIRST_BYTE))
    yield _throughput("throughput", probes.remote_rate(store, files))


def _throughput(name: str, rate: float) -> Check:
    found = f"{rate / MB:,.0f} MB/s (fit from {_FIT_RATE} MB/s)"
    return judged(name, rate / MB >= _FIT_RATE, found, _STAGE, (rate / MB, _FIT_RATE))
