"""Cuts a table into stretches whose values fit in memory, and plans the reads of each. It is pure."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.buffers import PAGE
from aiinfra_data.base.hashing import Ints
from aiinfra_data.reading.fetch.fetcher import LARGEST_RANGE, firsts_of_ranges, split_into_ranges
from aiinfra_data.reading.fetch.table import Table
from aiinfra_data.reading.rows import RowMap

NOT_HELD = -1
_JOINED_BYTES, _JOINED_RANGES = LARGEST_RANGE, 64


class Read(NamedTuple):
    """Brings a range of a shard to a place in a stretch's memory."""

    shard: int
    start: int
    size: int
    place: int
    kept: tuple[Ints, Ints] | None = None
    """If the gaps of the range are left out, these are the starts and sizes of what is kept."""
    skips_gaps: bool = False
    """Says that only what is kept is read, straight into its place. `size` is then the sum of that."""


class Stretch(NamedTuple):
    """Holds rows of a table that are delivered one after another, and whose values are in memory together."""

    table: Table
    first: int
    places: Ints
    """This says where each value lies in the stretch's memory, or is NOT_HELD."""
    size: int
    reads: list[Read]


def cut_into_stretches(table: Table, row_map: RowMap, *, room: int, buffer: int, is_local: bool) -> Iterator[Stretch]:
    """Yields stretches of at most `room` bytes. A sample that is larger than that is not held.

    On a local disk one read brings many short ranges. Elsewhere each range is a request, which a thread must wait for.
    """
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
        yield _plan_stretch(table, first, is_held, row_map, room=room, buffer=buffer, is_local=is_local)
        first = stop


def _plan_stretch(
    table: Table, first: int, is_held: np.ndarray, row_map: RowMap, *, room: int, buffer: int, is_local: bool
) -> Stretch:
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
    places = np.full(len(offsets), NOT_HELD)
    size, reads = _place_with_gaps(by_shard, offsets, sizes, places, is_local)
    if size > room:
        # A range may be twice as long as asked, since its last value is not cut.
        ranges = (
            (shard, run)
            for shard, own in by_shard
            for run in split_into_ranges(own, offsets[own], offsets[own] + sizes[own], buffer // 2)
        )
        size, reads = _place_without_gaps(ranges, offsets, sizes, places)
    if len(copies):
        places[copies] = places[originals]
    return Stretch(table, first, places.reshape(is_held.shape), size, reads)


def _repeats(*columns: Ints) -> np.ndarray:
    """Says of each row whether it equals the one before it."""
    is_same = np.zeros(len(columns[0]), bool)
    is_same[1:] = np.logical_and.reduce([column[1:] == column[:-1] for column in columns])
    return is_same


def _place_with_gaps(
    by_shard: list[tuple[int, Ints]], offsets: Ints, sizes: Ints, places: Ints, is_local: bool
) -> tuple[int, list[Read]]:
    """Keeps each range as it lies in its shard, which saves a copy. It fills in `places`."""
    used, reads = 0, []
    for shard, own in by_shard:
        own_offsets = offsets[own]
        own_ends = own_offsets + sizes[own]
        firsts = firsts_of_ranges(own_offsets, own_ends, LARGEST_RANGE)
        starts = own_offsets[firsts] // PAGE * PAGE  # Only whole pages can be read past the page cache.
        lengths = (np.maximum.reduceat(own_ends, firsts) - starts + PAGE - 1) // PAGE * PAGE
        range_places = used + lengths.cumsum() - lengths
        places[own] = own_offsets + np.repeat(range_places - starts, np.diff(firsts, append=len(own)))
        for group in _groups(lengths, _JOINED_BYTES if is_local else 0):
            start, size, place = int(starts[group.start]), int(lengths[group].sum()), int(range_places[group.start])
            if group.stop - group.start == 1:
                reads += _plain_reads(shard, start, size, place)
            else:
                reads.append(Read(shard, start, size, place, (starts[group] - start, lengths[group]), skips_gaps=True))
        used += int(lengths.sum())
    return used, reads


def _groups(lengths: Ints, most: int) -> Iterator[slice]:
    """Groups neighbouring ranges of up to `most` bytes in all. A longer range is a group by itself."""
    first, total = 0, 0
    for number, length in enumerate(lengths.tolist()):
        if total and (total + length > most or number - first == _JOINED_RANGES):
            yield slice(first, number)
            first, total = number, 0
        total += length
    yield slice(first, len(lengths))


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
