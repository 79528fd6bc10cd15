"""Cuts a table into stretches whose values fit in memory, and plans the reads of each. It is pure."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.arithmetic import round_up
from aiinfra_data.base.buffers import PAGE
from aiinfra_data.base.hashing import Ints
from aiinfra_data.reading.fetch.fetcher import LARGEST_RANGE, split_into_ranges
from aiinfra_data.reading.fetch.table import Table
from aiinfra_data.reading.rows import RowMap

NOT_HELD = -1


class Read(NamedTuple):
    """Brings a range of a shard to a place in a stretch's memory."""

    shard: int
    start: int
    size: int
    place: int
    kept: tuple[Ints, Ints] | None = None
    """If the gaps of the range are left out, these are the starts and sizes of what is kept."""


class Stretch(NamedTuple):
    """Holds rows of a table that are delivered one after another, and whose values are in memory together."""

    table: Table
    first: int
    places: Ints
    """This says where each value lies in the stretch's memory, or is NOT_HELD."""
    size: int
    reads: list[Read]


def cut_into_stretches(table: Table, row_map: RowMap, *, room: int, buffer: int) -> Iterator[Stretch]:
    """Yields stretches of at most `room` bytes. A sample that is larger than that is not held."""
    if not table.sizes.size:
        yield Stretch(table, first=0, places=table.sizes, size=0, reads=[])
        return
    sample_bytes = np.maximum(table.sizes, 0).sum(axis=1)
    fits = sample_bytes <= room
    ends = np.where(fits, sample_bytes, 0).cumsum()
    del sample_bytes
    first = 0
    while first < len(ends):
        stop = int(ends.searchsorted(room + (ends[first - 1] if first else 0), side="right"))
        is_held = fits[first:stop, None] & (table.sizes[first:stop] > 0)
        yield _plan_stretch(table, first, is_held, row_map, room=room, buffer=buffer)
        first = stop


def _plan_stretch(table: Table, first: int, is_held: np.ndarray, row_map: RowMap, *, room: int, buffer: int) -> Stretch:
    rows = slice(first, first + len(is_held))
    offsets, sizes = table.offsets[rows].ravel(), table.sizes[rows].ravel()
    values = np.flatnonzero(is_held)
    shards = row_map.shards_of(table.ids[rows])[values // is_held.shape[1]]
    order = np.lexsort((offsets[values], shards))
    values, shards = values[order], shards[order]
    del order
    is_copy = _repeats(shards, offsets[values], sizes[values])
    copies = values[is_copy]
    if len(copies):  # Weights may put a sample into a stretch several times. Its values are read and held once.
        values, shards = values[~is_copy], shards[~is_copy]
        originals = values[(~is_copy).cumsum()[is_copy] - 1]
    numbers, firsts = np.unique(shards, return_index=True)
    by_shard = list(zip(numbers.tolist(), np.split(values, firsts[1:]), strict=False))

    def ranges(largest: int) -> Iterator[tuple[int, Ints]]:
        for shard, own in by_shard:
            for run in split_into_ranges(own, offsets[own], offsets[own] + sizes[own], largest):
                yield shard, run

    places = np.full(len(offsets), NOT_HELD)
    size, reads = _place_with_gaps(ranges(LARGEST_RANGE), offsets, sizes, places)
    if size > room:
        # A range may be twice as long as asked, since its last value is not cut.
        size, reads = _place_without_gaps(ranges(buffer // 2), offsets, sizes, places)
    if len(copies):
        places[copies] = places[originals]
    return Stretch(table, first, places.reshape(is_held.shape), size, reads)


def _repeats(*columns: Ints) -> np.ndarray:
    """Says of each row whether it equals the one before it."""
    is_same = np.zeros(len(columns[0]), bool)
    is_same[1:] = np.logical_and.reduce([column[1:] == column[:-1] for column in columns])
    return is_same


def _place_with_gaps(
    ranges: Iterator[tuple[int, Ints]], offsets: Ints, sizes: Ints, places: Ints
) -> tuple[int, list[Read]]:
    """Keeps each range as it lies in its shard, which saves a copy. It fills in `places`."""
    used, reads = 0, []
    for shard, run in ranges:
        start = int(offsets[run[0]]) // PAGE * PAGE  # Only whole pages can be read past the page cache.
        size = round_up(int((offsets[run] + sizes[run]).max()) - start, PAGE)
        places[run] = offsets[run] - start + used
        reads += _plain_reads(shard, start, size, used)
        used += size
    return used, reads


def _place_without_gaps(
    ranges: Iterator[tuple[int, Ints]], offsets: Ints, sizes: Ints, places: Ints
) -> tuple[int, list[Read]]:
    """Lays the values end to end. It fills in `places`."""
    used, reads = 0, []
    for shard, run in ranges:
        start, run_sizes = int(offsets[run[0]]), sizes[run]
        size = int((offsets[run] + run_sizes).max()) - start
        places[run] = used + run_sizes.cumsum() - run_sizes
        if len(run) == 1:
            reads += _plain_reads(shard, start, size, used)
        else:
            reads.append(Read(shard, start, size, used, kept=(offsets[run] - start, run_sizes)))
        used += int(run_sizes.sum())
    return used, reads


def _plain_reads(shard: int, start: int, size: int, place: int) -> list[Read]:
    """Splits a very long range, so that several threads read it."""
    step = size if size <= 2 * LARGEST_RANGE else LARGEST_RANGE
    return [Read(shard, start + done, min(step, size - done), place + done) for done in range(0, size, step)]
