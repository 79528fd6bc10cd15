"""Copies a source at a URL to scratch in large sequential reads. From there it is an ordinary source."""

import os
import posixpath
from typing import NamedTuple
from urllib.parse import unquote

from aiinfra_data.base.buffers import ReusedBuffer
from aiinfra_data.base.hashing import file_checksum, value_checksum
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.sizes import MB
from aiinfra_data.dataset.manifest import MANIFEST, Skip, stays_inside
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import SourceError
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.listing import Sieve
from aiinfra_data.stores import LocalStore, Store, join_url, open_store
from aiinfra_data.stores.base import FileInfo
from aiinfra_data.stores.local import explained, write_fully

_THREADS = 8
_READ = 32 * MB
_TASK_BYTES, _TASK_FILES = 256 * MB, 1024
_buffer = ReusedBuffer()


def url_parts(source: str) -> list[str]:
    """Returns the names along a source's path or URL."""
    url = open_store(source).url
    path = unquote(url.partition("?")[0]) if url.startswith(("http://", "https://")) else url
    return [name for name in path.split("/") if name.strip(".")]


class _Range(NamedTuple):
    name: str
    start: int
    size: int


def local_source(source: str, scan: Scan) -> str:
    """Returns the path of a local source. Any other source is first copied to scratch, under the same name."""
    store = open_store(source)
    if store.is_local:
        return store.url
    spool = scan.scratch.new_spool()
    spool.require_shared()
    copy, listed = LocalStore(os.path.join(spool.path, url_parts(source)[-1])), _list(store)
    if not listed:
        raise SourceError(f"The source {store.url} does not exist, or holds no files.", "Check the URL.")
    files = {file.name: file for file in listed if not file.name or stays_inside(file.name)}
    scan.reject([Skip(file.name, "its name is no plain path") for file in listed if file.name not in files])
    sieve = Sieve(scan.layout.exclude)
    # What will be skipped need only be counted.
    sizes = {name: 0 if MANIFEST not in files and sieve.reason(name) else file.size for name, file in files.items()}
    copy.require_space(sum(sizes.values()), "Point --scratch at a folder with room for a copy of the source.")
    batches = _batches(sizes, _TASK_BYTES if store.has_ranges() else 2**62)
    marks = {name: file.version for name, file in files.items()}
    with progress_bar("Downloading", sum(sizes.values()), scan.progress) as advance:
        results = run_in_order(scan.engine, _download, ((store, copy, batch) for batch in batches))
        for batch, checksums in zip(batches, results, strict=True):
            for (name, _, size), checksum in zip(batch, checksums, strict=True):
                marks[name] += checksum
                advance(size)
    # Each copy gets a time that stands for its content, so that a rerun sees any change.
    for name, mark in marks.items():
        os.utime(copy.path(name), (0, value_checksum(mark.encode()) % 2**31 + 1))
    return copy.url


def _list(store: Store) -> list[FileInfo]:
    if (size := store.size("")) is not None:
        return [FileInfo("", size, "")]
    if store.size(MANIFEST) is None:
        return store.list(recursive=True)
    dataset = StoredDataset.at(store)  # Its manifest names its files, also where nothing can be listed.
    files = []
    for piece in (dataset, dataset.extras(), *(dataset.splits() if dataset.manifest.splits else ())):
        folder = "" if piece.store is store else piece.manifest.split
        own = [*piece.files(), (MANIFEST, len(piece.encoded_manifest), "")]
        files += [FileInfo(posixpath.join(folder, name), size, checksum) for name, size, checksum in own]
    return list(dict.fromkeys(files))


def _batches(sizes: dict[str, int], most: int) -> list[list[_Range]]:
    batches: list[list[_Range]] = []
    held = most
    for name, size in sizes.items():
        for start in range(0, size or 1, most):
            if held >= most or len(batches[-1]) == _TASK_FILES:
                batches.append([])
                held = 0
            batches[-1].append(_Range(name, start, min(most, size - start)))
            held += batches[-1][-1].size
    return batches


def _download(task: tuple[Store, LocalStore, list[_Range]]) -> list[str]:
    store, copy, batch = task

    def save(wanted: _Range) -> str:
        path, end, checksums = copy.path(wanted.name), wanted.start + wanted.size, []
        with explained("write", path, wanted.size):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb", buffering=0) as file:
                for offset in range(wanted.start, end, _READ):
                    piece = _buffer.view(min(_READ, end - offset))
                    if store.read_into(wanted.name, offset, piece) < len(piece):
                        raise SourceError(f"{join_url(store.url, wanted.name)} changed meanwhile.", "Run it again.")
                    write_fully(file.fileno(), piece, offset)
                    checksums.append(file_checksum(piece))
        return "".join(checksums)

    return list(map_in_threads(save, batch, _THREADS))
