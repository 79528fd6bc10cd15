"""Reads chosen rows of a shard in large ranges, checks every value, and makes samples of them."""

import io
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from aiinfra_data.base.arithmetic import round_up
from aiinfra_data.base.buffers import PAGE, ReusedBuffer
from aiinfra_data.base.hashing import Ints, value_checksum
from aiinfra_data.base.sizes import KB, MB
from aiinfra_data.dataset.fields import KEY, Field, Sample
from aiinfra_data.dataset.index import ShardIndex
from aiinfra_data.dataset.manifest import Manifest, Shard
from aiinfra_data.dataset.stored import StoredDataset, StoredFile, index_file, shard_file
from aiinfra_data.errors import DatasetError, MissingFileError, UsageError, one_line
from aiinfra_data.reading.fetch.cache import Cache
from aiinfra_data.reading.fetch.large_index import LargeIndex

# This is large enough to hide the cost of a request, and small enough to be checked while in the CPU's cache.
LARGEST_RANGE = 8 * MB
_WIDEST_GAP = 128 * KB  # Reading over a gap this wide costs about as much as another request.
Checked = TypeVar("Checked")


def choose_fields(manifest: Manifest, names: Sequence[str] | None) -> tuple[Field, ...]:
    if names is None:
        return manifest.fields
    known = {field.name: field for field in manifest.fields}
    wanted = [name for name in ([names] if isinstance(names, str) else names) if name != KEY]
    if unknown := [name for name in wanted if name not in known]:
        raise UsageError(f"The dataset has no field {unknown[0]!r}.", f"Its fields are: {', '.join(known)}.")
    return tuple(known[name] for name in dict.fromkeys(wanted))


class Fetcher:
    """Reads these fields of a dataset's rows. It is safe to call from several threads.

    It keeps up to `indexes` shard indexes in memory. `again` says that the bytes will be read again, so that they are
    worth a place in the page cache. An index that is not held whole is checked `index_step` bytes at a time. Without
    `checks_shards`, reading an index does not look at its shard.
    """

    def __init__(
        self,
        dataset: StoredDataset,
        fields: Sequence[Field],
        indexes: int,
        again: bool = False,
        cache: Cache | None = None,
        index_step: int = LARGEST_RANGE,
        checks_shards: bool = True,
    ) -> None:
        self._cache = cache
        self.is_local = dataset.store.is_local and not cache
        self._checks_sizes = checks_shards and self.is_local  # Elsewhere it would cost a request.
        self._dataset, self._fields, self._again = dataset, fields, again
        self._parsers = {field.name: field.parser() for field in fields if not field.is_number}
        self._buffer = ReusedBuffer()
        self._locks: dict[int, threading.Lock] = {}
        self._cached_index = lru_cache(indexes)(self._read_index)
        self._cached_large_index = lru_cache(indexes)(self._open_large_index)
        self._index_step = index_step

    def shard(self, number: int) -> Shard:
        return self._dataset.manifest.shards[number]

    def index(self, number: int) -> ShardIndex:
        with self._locks.setdefault(number, threading.Lock()):  # Two threads must not both read it.
            return self._cached_index(number)

    def large_index(self, number: int) -> LargeIndex:
        with self._locks.setdefault(number, threading.Lock()):
            return self._cached_large_index(number)

    def close(self) -> None:
        """Frees the indexes at once. The caches refer to this object, so they would wait for the garbage collector."""
        self._cached_index.cache_clear()
        self._cached_large_index.cache_clear()

    def read_rows(self, number: int, rows: Ints) -> list[Sample]:
        index = self.index(number)
        values = self.read_values(number, index, rows)
        samples: list[Sample] = [{KEY: key} for key in index.keys.take(rows).texts()]
        for field in self._fields:
            name = field.name
            if field.is_number:
                column = index.numbers[name][rows].tolist()
            else:
                column = _parsed(values[name], self._parsers[name])
            for sample, value in zip(samples, column, strict=True):
                sample[name] = value
        return samples

    def read_values(self, number: int, index: ShardIndex, rows: Ints) -> dict[str, list[Any]]:
        """Returns the checked bytes of each field that is no number. The index may be a slice of the shard's."""
        shard = self.shard(number)
        spans = [index.values[name] for name in self._parsers]
        if not spans:
            return {}
        # The values of all fields are laid end to end, so that neighbours in the shard are read together.
        starts = np.concatenate([each.offset[rows] for each in spans], dtype=np.int64)
        sizes = np.concatenate([each.size[rows] for each in spans], dtype=np.int64)
        checksums = np.concatenate([each.checksum[rows] for each in spans])
        values = np.full(len(starts), None, object)
        wanted = np.flatnonzero(sizes >= 0)
        wanted = wanted[np.argsort(starts[wanted], kind="stable")]
        for run in split_into_ranges(wanted, starts[wanted], starts[wanted] + sizes[wanted], LARGEST_RANGE):
            base = int(starts[run[0]]) // PAGE * PAGE  # Only whole pages can be read past the page cache.
            firsts, ends = starts[run] - base, starts[run] + sizes[run] - base

            def cut(memory: Any, run: Ints = run, firsts: Ints = firsts, ends: Ints = ends) -> list[bytes]:
                found = [memory[first:end] for first, end in zip(firsts.tolist(), ends.tolist(), strict=True)]
                wrong = np.fromiter(map(value_checksum, found), np.uint64, len(found)) != checksums[run]
                if wrong.any():
                    raise self._mismatch(shard, index.keys.text(int(rows[run[wrong][0] % len(rows)])))
                return found

            found = self._read_checked(shard_file(shard), base, round_up(int(ends.max()), PAGE), cut)
            values[run] = np.fromiter(found, object, len(found))
        return dict(zip(self._parsers, values.reshape(len(spans), -1).tolist(), strict=True))

    def read_row(self, number: int, row: int) -> Sample:
        """Reads one row. For a small sample, planning ranges as `read_rows` does would take 14 times as long."""
        index, shard = self._cached_index(number), self._dataset.manifest.shards[number]
        sample: Sample = {KEY: index.keys.text(row)}
        for field in self._fields:
            if field.is_number:
                value = index.numbers[field.name][row]
                sample[field.name] = None if value is np.ma.masked else value.item()
                continue
            spans = index.values[field.name]
            data, size = None, spans.size.item(row)
            if size >= 0:
                data = self._read_range(shard_file(shard), spans.offset.item(row), size, again=True)[:size]
                if value_checksum(data) != spans.checksum.item(row):
                    raise self._mismatch(shard, index.keys.text(row))
            sample[field.name] = _parsed([data], self._parsers[field.name])[0]
        return sample

    def read_value(self, number: int, *, start: int, size: int, checksum: int, key: str) -> bytes:
        """Reads one value straight into the bytes that are returned, so that a large one is never held twice."""
        shard = self.shard(number)

        def read() -> bytes:
            value = io.BytesIO(bytes(size))
            with value.getbuffer() as buffer:
                self.read_into(shard_file(shard), start, buffer)
                if value_checksum(buffer) != checksum:
                    raise self._mismatch(shard, key)
            return value.getvalue()

        return self._with_second_try(shard_file(shard), start, size, read)

    def read_into(self, file: StoredFile, start: int, buffer: memoryview) -> None:
        """Fills the buffer as far as the file goes. The caller must check the bytes."""
        self._with_second_try(file, start, len(buffer), lambda: self._fill(file, start, buffer, self._again))

    def read_ranges(self, file: StoredFile, starts: Ints, sizes: Ints, buffer: memoryview) -> None:
        """Does as `read_into` for several ranges of a local file, which it lays end to end."""
        places = (sizes.cumsum() - sizes).tolist()
        sizes = np.minimum(sizes, file.size - starts)
        ranges = [
            (start, buffer[place : place + size])
            for start, place, size in zip(starts.tolist(), places, sizes.tolist(), strict=True)
        ]
        with suppress(MissingFileError):
            if self._dataset.store.read_ranges(file.name, ranges, again=self._again) == sizes.sum():
                return
        for start, target in ranges:  # This finds out what is wrong.
            self.read_into(file, start, target)

    def _check_size(self, shard: Shard) -> None:
        if self._checks_sizes:
            self._dataset.check_size(shard)

    def _open_large_index(self, number: int) -> LargeIndex:
        shard = self.shard(number)
        self._check_size(shard)
        return self._with_second_try(
            index_file(shard),
            0,
            shard.index_bytes,
            lambda: LargeIndex(self._dataset, shard, self._read_checked, self._index_step),
        )

    def _read_index(self, number: int) -> ShardIndex:
        shard = self.shard(number)
        self._check_size(shard)
        if not self._cache:
            return self._dataset.read_index(shard)
        file = index_file(shard)
        return self._read_checked(
            file, 0, file.size, lambda memory: self._dataset.checked_index(shard, memory[: file.size])
        )

    def _read_checked(self, file: StoredFile, start: int, size: int, check: Callable[[Any], Checked]) -> Checked:
        return self._with_second_try(file, start, size, lambda: check(self._read_range(file, start, size, self._again)))

    def _with_second_try(self, file: StoredFile, start: int, size: int, read: Callable[[], Checked]) -> Checked:
        """Damage may be the cache's or the network's, so the range is fetched once more before it is an error."""
        try:
            return read()
        except DatasetError:
            if self._cache:
                self._cache.forget(file, start, size)
        return read()

    def _read_range(self, file: StoredFile, start: int, size: int, again: bool) -> Any:
        """Returns memory that starts with these bytes. Slicing it copies."""
        memory = self._buffer.at_least(size)
        self._fill(file, start, memoryview(memory)[:size], again)
        return memory

    def _fill(self, file: StoredFile, start: int, buffer: memoryview, again: bool) -> None:
        buffer = buffer[: file.size - start]
        try:
            if self._cache:
                count = self._cache.read_into(file, start, buffer, again)
            else:
                count = self._dataset.store.read_into(file.name, start, buffer, again=again)
        except MissingFileError:
            raise self._dataset.damaged(file.name, "it is missing") from None
        if count < len(buffer):
            raise self._dataset.damaged(file.name, f"it is shorter than {file.size:,} bytes")

    def _mismatch(self, shard: Shard, key: str) -> DatasetError:
        return self._dataset.damaged(shard.name, f"the checksum of {one_line(key)} does not match")


def split_into_ranges(values: Ints, starts: Ints, ends: Ints, largest: int) -> list[Ints]:
    """Splits the values, which are sorted by offset, into runs that are each read at once."""
    return np.split(values, firsts_of_ranges(starts, ends, largest)[1:]) if len(values) else []


def firsts_of_ranges(starts: Ints, ends: Ints, largest: int) -> Ints:
    """Returns the number of the first value of each such run. There must be at least one value."""
    apart = np.concatenate([[True], starts[1:] - ends[:-1] > _WIDEST_GAP])
    apart |= ends - starts > largest  # A very large value is read by itself.
    pieces = (starts - np.maximum.accumulate(np.where(apart, starts, 0))) // largest
    apart[1:] |= pieces[1:] != pieces[:-1]
    return np.flatnonzero(apart)


def _parsed(values: list[Any], parse: Callable[[bytes], Any] | None) -> list[Any]:
    return values if parse is None else [None if value is None else parse(value) for value in values]
