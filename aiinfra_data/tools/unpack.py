"""Gives the original files back."""

import json
import os
import posixpath
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from aiinfra_data.base.progress import progress_bar
from aiinfra_data.dataset.fields import KEY, Field
from aiinfra_data.dataset.manifest import Shard, stays_inside
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import DatasetError, FileConflictError, StoreError
from aiinfra_data.host.machine import usable_cpus
from aiinfra_data.host.processes import LocalEngine
from aiinfra_data.reading.fetch.fetcher import LARGEST_RANGE, Fetcher
from aiinfra_data.stores import LocalStore
from aiinfra_data.stores.local import publish

_ROWS_FOLDER = "rows"


def unpack(dataset: StoredDataset, folder: str) -> tuple[int, int]:
    """Returns how many files and bytes it gave back. It replaces no file, and can be run again to finish."""
    parts = (*dataset.splits(), dataset.extras())
    tasks = [
        (StoredDataset(part.store, replace(part.manifest, shards=(shard,)), b""), os.path.realpath(folder))
        for part in parts
        for shard in part.shards
    ]
    sizes = [part.manifest.bytes for part, _ in tasks]
    totals = np.zeros(2, np.int64)
    with (
        closing(LocalEngine(min(len(tasks), usable_cpus()))) as engine,
        progress_bar("Unpacking", sum(sizes)) as advance,
    ):
        for number, counts in engine.run(_unpack_shard, tasks):
            totals += counts
            advance(sizes[number])
    return int(totals[0]), int(totals[1])


def _unpack_shard(task: tuple[StoredDataset, str]) -> tuple[int, int]:
    dataset, folder = task
    store, is_inside = (
        LocalStore(folder),
        lru_cache(None)(lambda path: f"{os.path.realpath(path)}/".startswith(f"{folder}/")),
    )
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
    return len(written), sum(written.values())


def _files(dataset: StoredDataset, shard: Shard) -> Iterator[tuple[str, bytes]]:
    """Values that were never files get a file named by key and field, or a place in a JSONL file."""
    fields = dataset.manifest.fields
    filed = [field for field in fields if field.kind in ("bytes", "array")]
    fetcher = Fetcher(dataset, [Field(field.name, "bytes") if field in filed else field for field in fields], indexes=1)
    index, lines = fetcher.index(0), []
    for rows in np.array_split(np.arange(shard.samples), min(shard.samples, 1 + shard.bytes // LARGEST_RANGE)):
        for row, sample in zip(rows.tolist(), fetcher.read_rows(0, rows), strict=True):
            cells: dict[str, Any] = dict(sample)
            was_a_file = False
            for field in filed:
                if (data := sample[field.name]) is not None:
                    name = index.values[field.name].names.text(row)
                    was_a_file |= bool(name)
                    cells[field.name] = name or f"{sample[KEY]}.{field.name}.{field.file_extension()}"
                    yield cells[field.name], field.npy_header() + data
            if not was_a_file:
                lines.append(json.dumps(cells) + "\n")
    if lines:
        yield posixpath.join(_ROWS_FOLDER, dataset.manifest.split, f"{shard.name}.jsonl"), "".join(lines).encode()
