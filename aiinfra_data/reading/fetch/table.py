"""Looks up what the indexes say of some samples, and holds it as columns in the order of their delivery."""

import io
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.base.hashing import Hashes, Ints
from aiinfra_data.base.strings import Strings
from aiinfra_data.dataset.fields import NUMBER_TYPES, Field
from aiinfra_data.dataset.index import ShardIndex
from aiinfra_data.dataset.sample_table import Numbers
from aiinfra_data.host.threads import ThreadPool
from aiinfra_data.reading.fetch.budget import Buffers
from aiinfra_data.reading.fetch.fetcher import Fetcher
from aiinfra_data.reading.rows import RowMap


class Table(NamedTuple):
    ids: Ints
    keys: Strings
    numbers: dict[str, Numbers]
    offsets: Ints
    sizes: Ints
    checksums: Hashes
    """These three have a row for each sample, and a column for each field that is not a number."""


class IndexSlicer:
    """Reads an index of up to `whole_index` bytes whole, and a larger one in slices of about `index_slice` bytes."""

    def __init__(self, fetcher: Fetcher, *, whole_index: int, index_slice: int) -> None:
        self._fetcher, self._whole_index, self._index_slice = fetcher, whole_index, index_slice

    def rows_in_slice(self, number: int) -> int:
        shard = self._fetcher.shard(number)
        if shard.index_bytes <= self._whole_index:
            return shard.samples
        return max(1, self._index_slice * shard.samples // shard.index_bytes)

    def read(self, number: int, rows: Ints, fields: Sequence[Field]) -> tuple[ShardIndex, Ints]:
        """Returns an index that has these sorted rows of a shard, and their rows in that index."""
        if self._fetcher.shard(number).index_bytes <= self._whole_index:
            return self._fetcher.index(number), rows
        first, stop = int(rows[0]), int(rows[-1]) + 1
        return self._fetcher.large_index(number).slice(first, stop, fields), rows - first


class Lookup:
    """Reads indexes in the threads of a pool, and holds only a few slices of them at a time."""

    def __init__(self, fetcher: Fetcher, row_map: RowMap, pool: ThreadPool, buffers: Buffers) -> None:
        self._row_map, self._pool, self._buffers = row_map, pool, buffers
        self._slicer = IndexSlicer(fetcher, whole_index=buffers.whole_index, index_slice=buffers.index_slice)

    def table(self, ids: Ints, fields: Sequence[Field]) -> Table:
        value_names = [field.name for field in fields if not field.is_number]
        numbers: dict[str, Numbers] = {
            field.name: np.ma.MaskedArray(np.empty(len(ids), NUMBER_TYPES[field.kind]), np.zeros(len(ids), bool))
            for field in fields
            if field.is_number
        }
        shape = (len(ids), len(value_names))
        offsets, sizes, checksums = np.empty(shape, np.int64), np.empty(shape, np.int64), np.empty(shape, np.uint64)
        key_starts, key_ends, key_bytes = np.empty(len(ids), np.int64), np.empty(len(ids), np.int64), io.BytesIO()
        for places, index, rows in self._slices(ids, fields):
            keys = index.keys.take(rows).packed()
            key_starts[places], key_ends[places] = keys.starts + key_bytes.tell(), keys.ends + key_bytes.tell()
            key_bytes.write(keys.blob)
            for name, column in numbers.items():
                column[places] = index.numbers[name][rows]
            for number, name in enumerate(value_names):
                spans = index.values[name]
                offsets[places, number] = spans.offset[rows]
                sizes[places, number] = spans.size[rows]
                checksums[places, number] = spans.checksum[rows]
        return Table(ids, Strings(key_bytes.getvalue(), key_starts, key_ends), numbers, offsets, sizes, checksums)

    def costs(self, fields: Sequence[Field], measure: str, ids: Ints) -> NDArray[Any]:
        """Returns each sample's bytes, or its value of the number field that `measure` names."""
        if measure == "bytes":
            needed = [field for field in fields if not field.is_number]
        else:
            needed = [field for field in fields if field.name == measure]
        costs = np.zeros(len(ids))
        for places, index, rows in self._slices(ids, needed):
            column = index.payload() if measure == "bytes" else index.numbers[measure].filled(0)
            costs[places] = np.nan_to_num(column[rows].astype(float))
        return costs

    def _slices(self, ids: Ints, fields: Sequence[Field]) -> Iterator[tuple[Ints, ShardIndex, Ints]]:
        """Yields some places among the ids, an index, and the rows of that index that belong in those places."""
        by_id = np.argsort(ids)
        pending: deque[tuple[Ints, Future[tuple[ShardIndex, Ints]]]] = deque()
        done = 0
        for shard, rows in self._row_map.pieces(ids[by_id], self._slicer.rows_in_slice):
            pending.append((by_id[done : done + len(rows)], self._pool.submit(self._slicer.read, shard, rows, fields)))
            done += len(rows)
            while pending and (len(pending) > self._buffers.threads or done == len(ids)):
                places, future = pending.popleft()
                yield places, *future.result()
