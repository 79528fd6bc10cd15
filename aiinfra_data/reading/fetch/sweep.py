"""Goes once through what the indexes say of some samples, in threads and with bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.sizes import MB
from aiinfra_data.base.strings import Strings
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.index import ShardIndex
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.reading.fetch.fetcher import Fetcher
from aiinfra_data.reading.fetch.table import IndexSlicer
from aiinfra_data.reading.rows import RowMap

Result = TypeVar("Result")
_WHOLE_INDEX, _INDEX_SLICE = 8 * MB, 4 * MB
_INDEXES_AT_ONCE = 32 * MB  # This counts their files. Decoded, they take a few times as much.
_SHARD_SLICE = 16 * MB
_MOST_ROWS = 2**16
_MOST_THREADS, _MOST_LOCAL_THREADS = 16, 2


@dataclass(frozen=True, eq=False)
class Piece:
    """Holds some samples that follow each other in one shard."""

    index: ShardIndex
    rows: Ints
    values: dict[str, list[bytes | None]]
    """Holds the checked bytes of the fields that were asked for."""

    @property
    def keys(self) -> Strings:
        return self.index.keys.take(self.rows)


def sweep(
    dataset: StoredDataset,
    row_map: RowMap,
    work: Callable[[Piece], Result],
    *,
    indexed: Sequence[Field] = (),
    read: Sequence[Field] = (),
) -> Iterator[Result]:
    """Yields what `work` makes of each piece, in the order of the ids.

    A piece's index has at least the keys and the fields `indexed`. Shards are touched only for the fields `read`.
    """
    shards = dataset.manifest.shards
    largest = min(_WHOLE_INDEX, max(shard.index_bytes for shard in shards))
    threads = min(_MOST_LOCAL_THREADS if dataset.store.is_local else _MOST_THREADS, _INDEXES_AT_ONCE // largest)
    fetcher = Fetcher(dataset, read, indexes=threads, again=True, index_step=_INDEX_SLICE, checks_shards=bool(read))
    slicer = IndexSlicer(fetcher, whole_index=_WHOLE_INDEX, index_slice=_INDEX_SLICE)

    def widest(number: int) -> int:
        rows = min(_MOST_ROWS, slicer.rows_in_slice(number))
        return min(rows, max(1, _SHARD_SLICE * shards[number].samples // shards[number].bytes)) if read else rows

    def visit(task: tuple[int, Ints]) -> Result:
        number, rows = task
        index, rows = slicer.read(number, rows, [*indexed, *read])
        return work(Piece(index, rows, fetcher.read_values(number, index, rows)))

    with closing(fetcher):
        yield from map_in_threads(visit, row_map.all_pieces(widest), threads)


def gather(parts: Iterator[NDArray[Any]], size: int, dtype: DTypeLike) -> NDArray[Any]:
    """Joins arrays of a known total size, without holding them all beside the result."""
    joined, done = np.empty(size, dtype), 0
    for part in parts:
        joined[done : done + len(part)] = part
        done += len(part)
    return joined
