"""Shares out one worker's memory among the things that reading holds. It is pure."""

from collections.abc import Sequence
from typing import NamedTuple

from aiinfra_data.base.sizes import KB, MB
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.manifest import Shard

INDEXES_KEPT = 32
# The reader promises 1.5 times its memory. The rest is for read buffers, slices of indexes and the allocator's waste.
_PLANNED = 1.2
_DECODED_INDEX = 3  # A decoded index takes up to this many times the size of its file.
# A row of a table takes these bytes, with the arrays that are needed to fill it and to plan its reads.
_PER_ROW, _PER_NUMBER, _PER_VALUE = 32, 9, 112
_PER_ID = 16  # The allocator keeps some of what shuffling the ids took.
_OVERHEAD = MB  # Threads and small objects take this much, whatever the settings.


class Buffers(NamedTuple):
    """Holds the sizes that do not depend on the window's samples."""

    threads: int
    read: int
    """Each thread has a buffer of this size, for bytes that cannot be read straight into their place."""
    whole_index: int
    """An index up to this size is kept whole. A larger one is read in slices."""
    index_slice: int
    cells: int
    """This many keys, numbers and places become Python objects at a time."""


class Room(NamedTuple):
    """Says how much of a window is held at a time."""

    rows: int
    """A table has at most this many rows."""
    value_bytes: int
    reads_ahead: bool
    """Says whether there is room for the next table while one is in use."""


def plan_buffers(memory: int, most_threads: int) -> Buffers:
    for_reads = memory // 8
    threads = max(1, min(most_threads, for_reads // MB))
    return Buffers(
        threads=threads,
        read=max(256 * KB, min(8 * MB, for_reads // threads)),
        whole_index=max(16 * KB, memory // 512),
        index_slice=max(64 * KB, memory // 64 // threads),
        cells=max(256, min(16384, memory // (16 * KB))),
    )


def plan_room(
    shards: Sequence[Shard],
    fields: Sequence[Field],
    buffers: Buffers,
    *,
    memory: int,
    window_samples: int,
    batch: int,
    has_cache: bool,
) -> Room:
    """Gives the tables what they need, within limits, and the values the rest."""
    values = sum(not field.is_number for field in fields)
    kept_indexes = sorted(shard.index_bytes for shard in shards if shard.index_bytes <= buffers.whole_index)
    free = _PLANNED * memory - _DECODED_INDEX * sum(kept_indexes[-INDEXES_KEPT:])
    free -= _OVERHEAD + _PER_ID * window_samples
    if has_cache:
        free -= buffers.threads * buffers.read
    if values:
        # A loop still holds its last batch while the next one is made.
        free -= min(memory / 2, batch * max(shard.bytes / shard.samples for shard in shards))
    free = max(free, memory / 4)

    # The manifest does not give the size of the keys, but they are no larger than the index that holds them.
    key_bytes = max(shard.index_bytes / shard.samples for shard in shards)
    row_bytes = key_bytes + _PER_ROW + _PER_NUMBER * (len(fields) - values) + _PER_VALUE * values
    two_tables = 2 * window_samples * row_bytes
    table_bytes = min(two_tables, 0.6 * free if values else free)
    return Room(
        rows=max(1, int(table_bytes / row_bytes)),
        value_bytes=max(1, int(free - table_bytes)) if values else 1,
        reads_ahead=table_bytes == two_tables,
    )
