"""Turns windows of ids into samples. Threads read the bytes ahead, and samples are made as they are handed out."""

import operator
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.buffers import PAGE, ReusedBuffer, new_memory
from aiinfra_data.base.hashing import Hashes, Ints, value_checksum
from aiinfra_data.base.sizes import KB
from aiinfra_data.dataset.fields import KEY, Field, Sample
from aiinfra_data.dataset.stored import shard_file
from aiinfra_data.errors import CorruptDataError, first_line
from aiinfra_data.host.threads import ThreadPool
from aiinfra_data.reading.fetch.budget import Buffers, Room
from aiinfra_data.reading.fetch.fetcher import Fetcher
from aiinfra_data.reading.fetch.stretches import NOT_HELD, Read, Stretch, cut_into_stretches
from aiinfra_data.reading.fetch.table import Lookup, Table
from aiinfra_data.reading.rows import RowMap

DAMAGE = "__damage__"
_RUN_BYTES = 128 * KB


@dataclass
class _Load:
    """Holds a stretch on its way into memory."""

    stretch: Stretch
    base: int
    """The stretch's bytes start at this place in the memory."""
    waiting: list[Read]
    started: list[Future[None]] = field(default_factory=list)


class _Spans(NamedTuple):
    """Says where the values of one field lie in the memory. One that is missing or not held is an empty span."""

    starts: list[int]
    ends: list[int]
    checksums: list[int]
    is_missing: list[bool]
    """It is empty if no value is missing."""

    @classmethod
    def of(cls, starts: Ints, sizes: Ints, checksums: Hashes) -> list["_Spans"]:
        """Takes arrays with a column for each field."""
        is_missing = sizes < 0
        ends = np.where(starts == NOT_HELD, starts, starts + sizes)
        checksums = np.where(is_missing, np.uint64(value_checksum(b"")), checksums)
        columns = zip(starts.T.tolist(), ends.T.tolist(), checksums.T.tolist(), is_missing.T, strict=True)
        return [cls(start, end, sums, mask.tolist() if mask.any() else []) for start, end, sums, mask in columns]


def _ends_of_runs(sizes: Ints) -> list[int]:
    """Cuts samples into runs that are checked while they are in the CPU's cache. A large sample is a run by itself."""
    sample_bytes = np.maximum(sizes, 0).sum(axis=1)
    blocks = sample_bytes.cumsum() // _RUN_BYTES
    is_last = (np.diff(blocks) > 0) | (sample_bytes[:-1] >= _RUN_BYTES)
    return [*(np.flatnonzero(is_last) + 1).tolist(), len(sizes)]


class Prefetcher:
    """Holds values in one block of memory, so that no allocator can waste any.

    Stretches lie at the two ends of the block in turn. While one is handed out, the next is read as far as the two do
    not overlap.

    With `marks_damage`, a value that does not match its checksum is None, and the sample's `DAMAGE` says why.
    """

    def __init__(
        self,
        fetcher: Fetcher,
        fields: Sequence[Field],
        row_map: RowMap,
        pool: ThreadPool,
        buffers: Buffers,
        room: Room,
        *,
        marks_damage: bool,
    ) -> None:
        self._fetcher, self._fields, self._row_map, self._pool = fetcher, fields, row_map, pool
        self._buffers, self._room, self._marks_damage = buffers, room, marks_damage
        self._lookup = Lookup(fetcher, row_map, pool, buffers)
        self._parsers = [(each.name, each.parser()) for each in fields if not each.is_number]
        self._memory = new_memory(room.value_bytes)
        self._buffer = ReusedBuffer()

    def samples(self, windows: Iterator[Ints]) -> Generator[Sample, None, None]:
        """Yields the sample of each id."""
        loads = self._loads(windows)
        load = next(loads, None)
        while load:
            self._start_reads(load, beside=None)
            upcoming, failure = None, None
            if self._room.reads_ahead:
                try:
                    upcoming = next(loads, None)
                except Exception as error:  # It belongs to later samples, so those before them are handed out first.
                    failure = error
            if upcoming:
                self._start_reads(upcoming, beside=load)
            while load.started:
                load.started.pop(0).result()
            yield from self._hand_out(load)
            if failure:
                raise failure
            load = None  # Its table must go before another is made.
            load = upcoming or next(loads, None)

    def _loads(self, windows: Iterator[Ints]) -> Iterator[_Load]:
        room, at_start = self._room, True
        for ids in windows:
            for first in range(0, len(ids), room.rows):
                table = self._lookup.table(ids[first : first + room.rows], self._fields)
                for stretch in cut_into_stretches(
                    table,
                    self._row_map,
                    room=room.value_bytes,
                    buffer=self._buffers.read,
                    is_local=self._fetcher.is_local,
                ):
                    base = 0 if at_start else (room.value_bytes - stretch.size) // PAGE * PAGE
                    at_start = not at_start
                    yield _Load(stretch, base, waiting=stretch.reads)
                del table, stretch
            del ids

    def _start_reads(self, load: _Load, beside: _Load | None) -> None:
        """Starts the reads that do not write where the stretch `beside` lies."""
        taken_from, taken_to = (beside.base, beside.base + beside.stretch.size) if beside else (0, 0)
        reads, load.waiting = load.waiting, []
        for read in reads:
            place = load.base + read.place
            if place < taken_to and taken_from < place + read.size:
                load.waiting.append(read)
            else:
                load.started.append(self._pool.submit(self._read, read, place))

    def _read(self, read: Read, place: int) -> None:
        file, memory = shard_file(self._fetcher.shard(read.shard)), memoryview(self._memory)
        if read.kept is None:
            self._fetcher.read_into(file, read.start, memory[place : place + read.size])
            return
        starts, sizes = read.kept
        if read.skips_gaps:
            self._fetcher.read_ranges(file, read.start + starts, sizes, memory[place : place + read.size])
            return
        buffer = self._buffer.view(read.size)
        self._fetcher.read_into(file, read.start, buffer)
        # Going through `data` makes one Python number at a time, where `tolist` would make them all.
        for start, size in zip(starts.data, sizes.data, strict=True):
            memory[place : place + size] = buffer[start : start + size]
            place += size

    def _hand_out(self, load: _Load) -> Iterator[Sample]:
        table, first = load.stretch.table, load.stretch.first
        step = max(1, self._buffers.cells // (1 + len(self._fields)))
        for done in range(0, len(load.stretch.places), step):
            places = load.stretch.places[done : done + step]
            rows = slice(first + done, first + done + len(places))
            samples = self._without_values(table, rows)
            starts = np.where(places == NOT_HELD, NOT_HELD, places + load.base)
            spans = _Spans.of(starts, table.sizes[rows], table.checksums[rows])
            filled = 0
            for stop in _ends_of_runs(table.sizes[rows]):
                while filled < stop:
                    count = self._fill(samples[: stop - filled], spans, filled, table, rows.start)
                    yield from samples[:count]
                    del samples[:count]  # No sample that was handed out is kept.
                    filled += count

    def _without_values(self, table: Table, rows: slice) -> list[Sample]:
        blank: Sample = dict.fromkeys([KEY, *(each.name for each in self._fields)])
        keys = table.keys.take(rows).texts()
        samples = [blank.copy() for _ in keys]
        columns: dict[str, list[Any]] = {name: numbers[rows].tolist() for name, numbers in table.numbers.items()}
        for name, column in {KEY: keys, **columns}.items():
            for sample, value in zip(samples, column, strict=True):
                sample[name] = value
        return samples

    def _fill(self, samples: list[Sample], spans: list[_Spans], first: int, table: Table, first_row: int) -> int:
        """Copies and checks the values of a run of samples, and returns how many are filled.

        It stops before a value that must be read again, so that the samples before a damaged one are handed out.
        """
        memory, count = self._memory, len(samples)
        for (name, parse), (starts, ends, checksums, is_missing) in zip(self._parsers, spans, strict=True):
            run = slice(first, first + count)
            values: list[Any] = [memory[start:end] for start, end in zip(starts[run], ends[run], strict=True)]
            found = list(map(value_checksum, values))
            if found != checksums[run]:
                wrong = list(map(operator.eq, found, checksums[run])).index(False)
                count = max(1, wrong)
                values = values[:wrong] or [self._read_again(samples[0], table, first_row + first, name)]
            if is_missing:
                values = [None if missing else value for value, missing in zip(values, is_missing[run], strict=False)]
            if parse:
                values = [None if value is None else parse(value) for value in values]
            for sample, value in zip(samples, values, strict=False):
                sample[name] = value
        return count

    def _read_again(self, sample: Sample, table: Table, row: int, name: str) -> bytes | None:
        try:
            return self._read_alone(table, row, name)
        except CorruptDataError as error:
            if not self._marks_damage:
                raise
            sample[DAMAGE] = first_line(error)
            return None

    def _read_alone(self, table: Table, row: int, name: str) -> bytes:
        """Reads a value that is too large to be held, or that came damaged."""
        cell = row, [each for each, _ in self._parsers].index(name)
        shard, _ = self._row_map.locate(int(table.ids[row]))
        return self._fetcher.read_value(
            shard,
            start=int(table.offsets[cell]),
            size=int(table.sizes[cell]),
            checksum=int(table.checksums[cell]),
            key=table.keys.text(row),
        )
