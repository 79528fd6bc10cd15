"""Copies a whole source at a URL to scratch space, for what can read only local files."""

import os
import time
from contextlib import suppress
from dataclasses import replace

from aiinfra_data.base.hashing import value_checksum
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.copies import copy_of, download
from aiinfra_data.sources.files.dataset_files import files_of_dataset, listed_beside
from aiinfra_data.sources.files.listing import Sieve
from aiinfra_data.sources.files.names import unwritable_names
from aiinfra_data.sources.files.remote_files import RemoteFile, version_number
from aiinfra_data.sources.files.source import Source, url_parts
from aiinfra_data.sources.scratch import Scratch
from aiinfra_data.stores import LocalStore
from aiinfra_data.stores.base import FileInfo
from aiinfra_data.stores.local import explained

_FILES_AT_ONCE = 8


def local_source(source: Source, scan: Scan) -> Source:
    """Returns a local source as it is. Any other is first copied to scratch space, under the same name."""
    if source.store.is_local:
        return source
    scan.scratch.require_shared()
    path = _copy_of_file(source, source.file, scan) if source.file else _copy_of_folder(source, scan)
    return replace(source, store=LocalStore(path))


def _copy_of_file(source: Source, file: RemoteFile, scan: Scan) -> str:
    with progress_bar("Downloading", file.size, scan.progress) as advance:
        path, checksum = copy_of(file, scan.scratch, source.file_name, advance)
    _finish_copy(path, file.size, checksum, scan.scratch)
    return path


def _copy_of_folder(source: Source, scan: Scan) -> str:
    store, copy = source.store, LocalStore(os.path.join(scan.scratch.new_spool().path, url_parts(source.store)[-1]))
    if source.is_packed:
        dataset = StoredDataset.at(store)
        listed, passed_over = files_of_dataset(dataset), listed_beside(dataset, scan)
    elif listed := store.list(recursive=True):
        passed_over = list(filter(Sieve(scan.layout.exclude).reason, (file.name for file in listed)))
    else:
        raise source.missing()
    # An empty file stands for each one that will only be counted.
    stand_ins = {name: FileInfo(name, 0, "") for name in passed_over}
    files = {file.name: file for file in listed} | stand_ins
    unwritable = unwritable_names(files)
    scan.reject([skip for skip in unwritable if skip.name not in stand_ins])
    scan.findings.leave_out(skip for skip in unwritable if skip.name in stand_ins)
    for skip in unwritable:
        del files[skip.name]
    total = sum(file.size for file in files.values())
    copy.require_space(total, "Point --scratch at a folder with room for a copy of the source.")

    def save(file: FileInfo) -> str:
        # A dataset's files are listed with their checksums, which the store does not know.
        remote = RemoteFile(store, file.name, file.size, 0 if source.is_packed else version_number(file.version))
        return download(remote, copy.path(file.name), advance=advance)

    with progress_bar("Downloading", total, scan.progress) as advance:
        for file, checksum in zip(files.values(), map_in_threads(save, files.values(), _FILES_AT_ONCE), strict=True):
            _finish_copy(copy.path(file.name), file.size, file.version + checksum, scan.scratch)
    return copy.url


def _finish_copy(path: str, size: int, mark: str, scratch: Scratch) -> None:
    """Gives the copy a time that stands for its content, so that a rerun sees any change."""
    with explained("write", path), suppress(FileNotFoundError):  # `watch` says that it is gone.
        # Cleaners of temporary folders go by the time of access.
        os.utime(path, (time.time(), value_checksum(mark.encode()) % 2**31 + 1))
    scratch.watch(path, size)
