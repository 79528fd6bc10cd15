"""Gives the original files back."""

import errno
import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from aiinfra_data.base.hashing import Ints, file_checksum
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.dataset.fields import LABEL, Field, Sample
from aiinfra_data.dataset.manifest import Manifest, Shard, Skip, stays_inside
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import DatasetError, FileConflictError, StoreError, UsageError, some_of
from aiinfra_data.host.machine import usable_cpus
from aiinfra_data.host.processes import LocalEngine
from aiinfra_data.reading.fetch.fetcher import LARGEST_RANGE, Fetcher
from aiinfra_data.stores import Location, StorageOptions, open_store
from aiinfra_data.stores.local import publish
from aiinfra_data.tools.named_samples import find_samples, rows_by_shard
from aiinfra_data.tools.unpack_names import file_fields, is_row, items_of, list_fields, rows_file, unpacked_names

_CLASS_NAME = "__class_name__"
_OUTSIDE = "its name leads outside the folder"
_MOST_LISTED = 20
# These errors concern one name. Any other, such as a full disk, would hit the next file as well.
_ABOUT_THE_NAME = (errno.ENAMETOOLONG, errno.ENOTDIR, errno.ENOENT, errno.ELOOP, errno.EINVAL, errno.EILSEQ)


@dataclass(frozen=True)
class UnpackReport:
    """Says what `unpack` gave back. The counts include what an earlier run had written already.

    Attributes:
        files: The folder holds this many files of the dataset.
        bytes: Those files take this many bytes.
    """

    files: int
    bytes: int


def unpack(
    dataset: Location,
    folder: Location,
    *,
    keys: Location | Iterable[str] | None = None,
    storage_options: StorageOptions | None = None,
    progress: bool = True,
) -> UnpackReport:
    """Writes a dataset's original files, with their names, into a folder.

    It never replaces a file. If it is interrupted, call it again to finish. If some files cannot be written under
    their names, it writes all the others, and then raises an error that lists them.

    Args:
        dataset: This is the path or URL of a packed dataset, or of one of its splits.
        folder: The files go into this local folder, which is made if it is missing.
        keys: Write only the samples that have these keys, and no extras. Give a list, or the path of a file with one
            key a line or with a `__key__` column. A key that no sample has is an error.
        storage_options: Reach a URL with these settings, such as `{"endpoint_url": "https://host:9000"}`.
        progress: Show progress on stderr: a bar on a terminal, and elsewhere a line every 30 s.
    """
    if "://" in os.fspath(folder):
        raise UsageError(f"{folder} is a URL, and unpack writes to a local folder.", "Give a path.")
    real_folder = os.path.realpath(open_store(folder).url)
    stored = StoredDataset.open(dataset, storage_options)
    chosen: dict[tuple[StoredDataset, Shard], Ints | None] = {}
    if keys is None:
        chosen |= {(holder, shard): None for holder in (*stored.splits(), stored.extras()) for shard in holder.shards}
    else:
        chosen |= rows_by_shard(find_samples(stored.url, stored.splits(), keys, storage_options))
    tasks = [(_only(holder, shard), rows, real_folder) for (holder, shard), rows in chosen.items()]
    sizes = [
        shard.bytes if rows is None else shard.bytes * len(rows) // shard.samples for (_, shard), rows in chosen.items()
    ]
    workers = min(len(tasks), usable_cpus()) if stored.store.is_seen_by_other_processes else 1
    files = size = 0
    failures: list[Skip] = []
    with (
        closing(LocalEngine(workers)) as engine,
        progress_bar("Unpacking", sum(sizes), progress) as advance,
        _explained_by(stored),
    ):
        for number, (done, failed) in engine.run(_unpack_shard, tasks):
            files += done.files
            size += done.bytes
            failures += failed
            advance(sizes[number])
    if failures:
        raise _incomplete(real_folder, files, sorted(set(failures)))
    return UnpackReport(files=files, bytes=size)


class _OneShard(StoredDataset):
    """A worker gets this instead of the list of all shards. Only the caller can then tell a change from damage."""

    def stale_error(self) -> None:
        return None


def _only(dataset: StoredDataset, shard: Shard) -> StoredDataset:
    return _OneShard(dataset.store, replace(dataset.manifest, shards=(shard,), changes=()), encoded_manifest=b"")


@contextmanager
def _explained_by(dataset: StoredDataset) -> Iterator[None]:
    try:
        yield
    except DatasetError as error:
        raise dataset.stale_error() or error from None


def _incomplete(folder: str, written: int, failures: list[Skip]) -> DatasetError | StoreError:
    listed = some_of([f"{name}: {reason}" for name, reason in failures], _MOST_LISTED, "\n  ")
    kind = DatasetError if any(reason == _OUTSIDE for _, reason in failures) else StoreError
    return kind(
        f"{len(failures):,} of {written + len(failures):,} files could not be written into {folder}:\n  {listed}",
        "Unpack into an empty folder. If the fault is in a name, read that sample with PackedDataset instead.",
    )


def _unpack_shard(task: tuple[StoredDataset, Ints | None, str]) -> tuple[UnpackReport, list[Skip]]:
    dataset, rows, folder = task

    @cache
    def is_inside(path: str) -> bool:
        return f"{os.path.realpath(path)}/".startswith(os.path.join(folder, ""))

    written: dict[str, int] = {}
    failures = []
    for name, data in _files(dataset, dataset.manifest.shards[0], rows):
        path = os.path.join(folder, name)
        if not stays_inside(name) or not is_inside(os.path.dirname(path)):
            failures.append(Skip(name, _OUTSIDE))
        elif reason := _write(path, data):
            failures.append(Skip(name, reason))
        else:
            written[name] = len(data)
    return UnpackReport(files=len(written), bytes=sum(written.values())), failures


def _write(path: str, data: bytes) -> str | None:
    """Writes a file unless it is there already. Returns the reason if its name cannot have this content."""
    try:
        publish(path, data, exclusive=True, durable=False)
    except FileConflictError:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode):
            return "a folder or a link has that name"
        if status.st_size != len(data) or Path(path).read_bytes() != data:
            return "it exists, with other content"
    except RecursionError:
        return "it lies too many folders deep"
    except OSError as error:
        if error.errno in _ABOUT_THE_NAME:
            return f"the file system refuses its name ({error.strerror})"
        raise StoreError(f"Cannot write {path}: {error.strerror}.", "Mend that, and run the command again.") from None
    return None


def _files(dataset: StoredDataset, shard: Shard, chosen: Ints | None) -> Iterator[tuple[str, bytes]]:
    """Yields the name and content of each file in a shard or its chosen rows, and last any JSONL file of those rows."""
    manifest = dataset.manifest
    as_files = {field.name: field for field in file_fields(manifest)}
    lists = list_fields(manifest)
    raw = {*as_files, *(field.name for field in lists)}
    unparsed = [Field(field.name, "bytes") if field.name in raw else field for field in manifest.fields]
    fetcher = Fetcher(dataset, unparsed, indexes=1)
    index, lines = fetcher.index(0), []
    names = {field.name: list(unpacked_names(index, field)) for field in as_files.values()}
    needs_line = is_row(index, manifest.fields)
    all_rows = np.arange(shard.samples) if chosen is None else chosen
    reads = min(len(all_rows), 1 + shard.bytes // LARGEST_RANGE)
    for rows in np.array_split(all_rows, reads):
        for row, sample in zip(rows.tolist(), fetcher.read_rows(0, rows), strict=True):
            for field in as_files.values():
                if name := names[field.name][row]:
                    yield name, field.npy_header() + sample[field.name]
                    sample[field.name] = name
            for field in lists:
                if sample[field.name] is not None:
                    items = items_of(index, field, row, sample[field.name])
                    yield from ((item.name, item.data) for item in items)
                    sample[field.name] = [item.name for item in items]
            if needs_line[row]:
                lines.append(json.dumps(_with_class_name(sample, manifest)) + "\n")
    if lines:
        name, data = rows_file(manifest, shard), "".join(lines).encode()
        if len(all_rows) < shard.samples:  # Other keys may be unpacked into the same folder later.
            name = f"{name.removesuffix('.jsonl')}.{file_checksum(data)[:8]}.jsonl"
        yield name, data


def _with_class_name(sample: Sample, manifest: Manifest) -> Sample:
    """Adds the label's name beside its number, since a source may have held either."""
    label = sample.get(LABEL)
    if not manifest.classes or not isinstance(label, int):
        return sample
    column = _CLASS_NAME
    while column in sample:  # Rows that were unpacked and packed again have such a column of their own.
        column += "_"
    return sample | {column: manifest.classes[label] if 0 <= label < len(manifest.classes) else None}
