"""Copies a source at a URL to scratch in large sequential reads. From there it is an ordinary source."""

import os
import posixpath
import time
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from aiinfra_data.base.buffers import ReusedBuffer
from aiinfra_data.base.hashing import file_checksum, value_checksum
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.sizes import MB
from aiinfra_data.dataset.manifest import MANIFEST, METADATA
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import SourceError, StoreError, first_line
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.listing import Sieve
from aiinfra_data.sources.files.lost import scratch_lost
from aiinfra_data.sources.files.names import unwritable_names
from aiinfra_data.sources.scratch import Scratch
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
    file_size: int


def local_source(source: str, scan: Scan) -> str:
    """Returns the path of a local source. Any other source is first copied to scratch, under the same name."""
    store = open_store(source)
    if store.is_local:
        return store.url
    spool = scan.scratch.new_spool()
    spool.require_usable()
    copy = LocalStore(os.path.join(spool.path, url_parts(source)[-1]))
    listed, beside = _list(store, scan)
    if not listed:
        raise SourceError(f"The source {store.url} does not exist, or holds no files.", "Check the URL.")
    files = {file.name: file for file in (*beside, *listed)}
    unwritable = unwritable_names(filter(None, files))
    only_counted = {file.name for file in beside}
    scan.reject([skip for skip in unwritable if skip.name not in only_counted])
    scan.findings.leave_out(skip for skip in unwritable if skip.name in only_counted)
    for skip in unwritable:
        del files[skip.name]
    if MANIFEST not in files:
        only_counted = set(filter(Sieve(scan.layout.exclude).reason, files))
    # An empty file stands for each one that will be skipped.
    sizes = {name: 0 if name in only_counted else file.size for name, file in files.items()}
    copy.require_space(sum(sizes.values()), "Point --scratch at a folder with room for a copy of the source.")
    batches = _batches(sizes, _TASK_BYTES if store.has_ranges() else 2**62)
    for batch in batches:
        for wanted in batch:
            if wanted.start == 0 and wanted.size < wanted.file_size:
                _create(copy.path(wanted.name), wanted.file_size)  # Several tasks will fill it.
    marks = {name: file.version for name, file in files.items()}
    with progress_bar("Downloading", sum(sizes.values()), scan.progress) as advance:
        results = run_in_order(scan.engine, _download, ((store, copy, batch) for batch in batches))
        for batch, checksums in zip(batches, results, strict=True):
            for (name, _, size, _), checksum in zip(batch, checksums, strict=True):
                marks[name] += checksum
                advance(size)
    # Each copy gets a time that stands for its content, so that a rerun sees any change.
    for name, mark in marks.items():
        _finish_copy(copy.path(name), sizes[name], value_checksum(mark.encode()) % 2**31 + 1, scan.scratch)
    return copy.url


def _finish_copy(path: str, size: int, modified: int, scratch: Scratch) -> None:
    with explained("write", path), suppress(FileNotFoundError):  # `watch` says that it is gone.
        os.utime(path, (time.time(), modified))  # Cleaners of temporary folders go by the time of access.
    scratch.watch(path, size)


def _list(store: Store, scan: Scan) -> tuple[list[FileInfo], list[FileInfo]]:
    """Returns the files to copy, and those that only lie beside a packed dataset."""
    if (size := store.size("")) is not None:
        return [FileInfo("", size, "")], []
    if store.size(MANIFEST) is None:
        return store.list(recursive=True), []
    own = files_of_dataset(StoredDataset.at(store))  # Its manifest names its files, also where nothing can be listed.
    try:
        listed = store.list(recursive=True)
    except StoreError as error:
        scan.findings.note(f"Any files beside the dataset are not packed, and cannot be named: {first_line(error)}")
        return own, []
    names = {file.name for file in own}
    return own, [file for file in listed if file.name not in names and not is_bookkeeping(file.name)]


def is_bookkeeping(name: str) -> bool:
    """Says whether a file in a dataset's folder is one of our own records, which hold no data."""
    return f"/{METADATA}/" in f"/{name}" and "/set-aside/" not in name


def files_of_dataset(dataset: StoredDataset) -> list[FileInfo]:
    files = []
    for piece in (dataset, dataset.extras(), *(dataset.splits() if dataset.manifest.splits else ())):
        folder = "" if piece.store is dataset.store else piece.manifest.split
        own: list[tuple[str, int, str]] = [*piece.files()]
        # A changed root holds its splits' manifests. After a killed change, the files of those are out of date.
        if folder not in dataset.manifest.split_manifests:
            own.append((MANIFEST, len(piece.encoded_manifest), ""))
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
            batches[-1].append(_Range(name, start, min(most, size - start), size))
            held += batches[-1][-1].size
    return batches


def _create(path: str, size: int) -> None:
    with explained("write", path, size):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab", buffering=0) as file:
            file.truncate(size)


def _download(task: tuple[Store, LocalStore, list[_Range]]) -> list[str]:
    store, copy, batch = task

    def save(wanted: _Range) -> str:
        path, end, checksums = copy.path(wanted.name), wanted.start + wanted.size, []
        if wanted.size == wanted.file_size:
            _create(path, wanted.file_size)
        elif not os.path.exists(path):
            raise scratch_lost(path)
        with explained("write", path, wanted.size), open(path, "r+b", buffering=0) as file:
            for offset in range(wanted.start, end, _READ):
                piece = _buffer.view(min(_READ, end - offset))
                if store.read_into(wanted.name, offset, piece) < len(piece):
                    raise SourceError(f"{join_url(store.url, wanted.name)} changed meanwhile.", "Run it again.")
                if os.fstat(file.fileno()).st_size != wanted.file_size:
                    raise scratch_lost(path)  # The write would hide the cut behind zeros.
                write_fully(file.fileno(), piece, offset)
                checksums.append(file_checksum(piece))
        return "".join(checksums)

    return list(map_in_threads(save, batch, _THREADS))
