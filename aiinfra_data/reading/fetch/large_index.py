"""Reads slices of an index that is too large to hold. For rows of numbers, an index is as large as its shard."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from aiinfra_data.base.arithmetic import round_up
from aiinfra_data.base.hashing import value_checksum
from aiinfra_data.base.sizes import KB
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.index import ShardIndex
from aiinfra_data.dataset.index_file import encode_columns
from aiinfra_data.dataset.manifest import Shard
from aiinfra_data.dataset.stored import StoredDataset, StoredFile, index_file

_BLOCK = 4 * KB
_KEYS_APART = 256  # The place of a key is remembered once in this many rows.
_KEY_LENGTHS, _KEY_BYTES = "key_length:", "key_bytes:"

ReadChecked = Callable[[StoredFile, int, int, Callable[[Any], Any]], Any]
"""Reads a size from a start, and returns what a check makes of the memory that begins with those bytes."""


class _Column(NamedTuple):
    start: int
    dtype: np.dtype[Any]
    length: int


class LargeIndex:
    """Checks the whole file once, `step` bytes at a time, and keeps a checksum of each block to check later reads."""

    def __init__(self, dataset: StoredDataset, shard: Shard, read_checked: ReadChecked, step: int) -> None:
        self._dataset, self._shard, self._read_checked = dataset, shard, read_checked
        self._file, self._step = index_file(shard), round_up(step, _BLOCK)
        self._checksums = self._check_whole_file()
        with self._must_fit():
            self._columns = self._read_header()
            self._key_starts = self._find_keys()

    def slice(self, first: int, stop: int, fields: Sequence[Field]) -> ShardIndex:
        """Returns an index of these rows and fields alone."""
        names = {field.name for field in fields}
        with self._must_fit():
            mark, skipped = divmod(first, _KEYS_APART)
            lengths = self._read_column(_KEY_LENGTHS, first - skipped, stop)
            key_start = int(self._key_starts[mark] + lengths[:skipped].sum())
            key_stop = key_start + int(lengths[skipped:].sum())
            columns = {_KEY_LENGTHS: lengths[skipped:], _KEY_BYTES: self._read_column(_KEY_BYTES, key_start, key_stop)}
            for column in self._columns:
                role, _, name = column.partition(":")
                if name in names and not role.startswith(("key_", "name_")):
                    columns[column] = self._read_column(column, first, stop)
            index = ShardIndex.decode(encode_columns(columns), fields)
            index.require_within(samples=stop - first, shard_bytes=self._shard.bytes)
        return index

    def _check_whole_file(self) -> NDArray[np.uint64]:
        whole, checksums = xxhash.xxh3_64(), []
        for start in range(0, self._file.size, self._step):
            size = min(self._step, self._file.size - start)
            data = self._read_checked(self._file, start, size, memoryview)[:size]
            whole.update(data)
            checksums.append(_block_checksums(data))
        if whole.hexdigest() != self._file.checksum:
            raise self._dataset.damaged(self._file.name, "its checksum does not match")
        return np.concatenate(checksums)

    def _read_header(self) -> dict[str, _Column]:
        position = 8 + int.from_bytes(self._read(4, 8), "little")
        columns = {}
        for name, dtype, length in json.loads(self._read(8, position))["columns"]:
            if "_bytes" not in name.partition(":")[0] and length != self._shard.samples:
                raise ValueError(f"it has {length:,} samples, not {self._shard.samples:,}")
            columns[name] = _Column(round_up(position, 8), np.dtype(dtype), length)
            position = columns[name].start + length * columns[name].dtype.itemsize
        return columns

    def _find_keys(self) -> NDArray[np.int64]:
        sums = [np.zeros(1, np.int64)]
        rows = round_up(self._step // 8, _KEYS_APART)
        for first in range(0, self._shard.samples, rows):
            lengths = self._read_column(_KEY_LENGTHS, first, min(first + rows, self._shard.samples))
            sums.append(np.add.reduceat(lengths, np.arange(0, len(lengths), _KEYS_APART), dtype=np.int64))
        return np.concatenate(sums).cumsum()

    def _read_column(self, name: str, first: int, stop: int) -> NDArray[Any]:
        start, dtype, length = self._columns[name]
        if not 0 <= first <= stop <= length:
            raise ValueError(f"the column {name!r} is too short")
        return np.frombuffer(self._read(start + first * dtype.itemsize, start + stop * dtype.itemsize), dtype)

    def _read(self, start: int, stop: int) -> bytes:
        if not 0 <= start <= stop <= self._file.size:
            raise ValueError("a column lies outside it")
        if start == stop:
            return b""
        base = start // _BLOCK * _BLOCK
        size = min(round_up(stop, _BLOCK), self._file.size) - base

        def checked(memory: Any) -> Any:
            found = _block_checksums(memoryview(memory)[:size])
            if not np.array_equal(found, self._checksums[base // _BLOCK :][: len(found)]):
                raise self._dataset.damaged(self._file.name, "its checksum does not match")
            return memory[start - base : stop - base]

        data: bytes = self._read_checked(self._file, base, size, checked)
        return data

    @contextmanager
    def _must_fit(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise self._dataset.damaged(self._file.name, f"it does not fit the manifest ({error})") from None


def _block_checksums(data: memoryview) -> NDArray[np.uint64]:
    return np.array([value_checksum(data[start : start + _BLOCK]) for start in range(0, len(data), _BLOCK)], np.uint64)
