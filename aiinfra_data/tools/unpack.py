"""Gives the original files back."""

import json
import os
import posixpath
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from aiinfra_data.base.progress import progress_bar
from aiinfra_data.dataset.fields import KEY, Field
from aiinfra_data.dataset.manifest import Shard, stays_inside
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import DatasetError, FileConflictError, StoreError, UsageError
from aiinfra_data.host.machine import usable_cpus
from aiinfra_data.host.processes import LocalEngine
from aiinfra_data.reading.fetch.fetcher import LARGEST_RANGE, Fetcher
from aiinfra_data.stores import LocalStore, Location, open_store
from aiinfra_data.stores.local import publish

_ROWS_FOLDER = "rows"


@dataclass(frozen=True)
class UnpackReport:
    """Says what `unpack` gave back. The counts include what an earlier run had written already.

    Attributes:
        files: The folder holds this many files of the dataset.
        bytes: Those files take this many bytes.
    """

    files: int
    bytes: int


def unpack(dataset: Location, folder: Location, *, progress: bool = True) -> UnpackReport:
    """Writes a dataset's original files, with their names, into a folder.

    It never replaces a file. If it is interrupted, call it again to finish.

    Args:
        dataset: This is the path or URL of a packed dataset, or of one of its splits.
        folder: The files go into this local folder, which is made if it is missing.
        progress: Show a progress bar if stderr is a terminal.
    """
    if "://" in os.fspath(folder):
        raise UsageError(f"{folder} is a URL, and unpack writes to a local folder.", "Give a path.")
    real_folder = os.path.realpath(open_store(folder).url)
    stored = StoredDataset.open(dataset)
    shards = [_only(holder, shard) for holder in (*stored.splits(), stored.extras()) for shard in holder.shards]
    sizes = [shard.manifest.bytes for shard in shards]
    workers = min(len(shards), usable_cpus()) if stored.store.is_seen_by_other_processes else 1
    files = size = 0
    with (
        closing(LocalEngine(workers)) as engine,
        progress_bar("Unpacking", sum(sizes), progress) as advance,
    ):
        for number, done in engine.run(_unpack_shard, [(shard, real_folder) for shard in shards]):
            files += done.files
            size += done.bytes
            advance(sizes[number])
    return UnpackReport(files=files, bytes=size)


def _only(dataset: StoredDataset, shard: Shard) -> StoredDataset:
    """Returns a dataset of this one shard, so that a worker is not sent the list of all the others."""
    return StoredDataset(dataset.store, replace(dataset.manifest, shards=(shard,)), encoded_manifest=b"")


def _unpack_shard(task: tuple[StoredDataset, str]) -> UnpackReport:
    dataset, folder = task
    store = LocalStore(folder)

    @cache
    def is_inside(path: str) -> bool:
        return f"{os.path.realpath(path)}/".startswith(f"{folder}/")

    written: dict[str, int] = {}
    for name, data in _files(dataset, dataset.manifest.shards[0]):
        path = store.path(name)
        if not stays_inside(name) or not is_inside(os.path.dirname(path)):
            raise DatasetError(
                f"The name {name!r} leads outside {folder}.", "Read that sample with PackedDataset instead."
            )
        try:
            publish(path, data, exclusive=True, durable=False)
        except FileConflictError:
            if store.read(name) != data:
                raise StoreError(f"{path} exists, with other content.", "Unpack into an empty folder.") from None
        except OSError as error:
            raise StoreError(
                f"Cannot write {path}: {error.strerror}.", "Mend that, and run the command again."
            ) from None
        written[name] = len(data)
    return UnpackReport(files=len(written), bytes=sum(written.values()))


def _files(dataset: StoredDataset, shard: Shard) -> Iterator[tuple[str, bytes]]:
    """Yields the name and the content of each file in a shard.

    Bytes and arrays that were never files get a file that is named by their key and field. A sample that had no file
    at all also gets a line in the shard's JSONL file.
    """
    fields = dataset.manifest.fields
    file_fields = [field for field in fields if field.kind in ("bytes", "array")]
    unparsed = [Field(field.name, "bytes") if field in file_fields else field for field in fields]
    fetcher = Fetcher(dataset, unparsed, indexes=1)
    index, lines = fetcher.index(0), []
    reads = min(shard.samples, 1 + shard.bytes // LARGEST_RANGE)
    for rows in np.array_split(np.arange(shard.samples), reads):
        for row, sample in zip(rows.tolist(), fetcher.read_rows(0, rows), strict=True):
            cells: dict[str, Any] = dict(sample)
            was_a_file = False
            for field in file_fields:
                if (data := sample[field.name]) is not None:
                    name = index.values[field.name].names.text(row)
                    was_a_file |= bool(name)
                    cells[field.name] = name or f"{sample[KEY]}.{field.name}.{field.file_extension()}"
                    yield cells[field.name], field.npy_header() + data
            if not was_a_file:
                lines.append(json.dumps(cells) + "\n")
    if lines:
        yield posixpath.join(_ROWS_FOLDER, dataset.manifest.split, f"{shard.name}.jsonl"), "".join(lines).encode()
