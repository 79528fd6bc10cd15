"""Reads scattered values into memory ahead of their use, so that requests are few and many are in flight."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints, value_checksum
from aiinfra_data.dataset.sample_table import Entries, ItemHolder, Place
from aiinfra_data.host.threads import do_in_threads
from aiinfra_data.sources.files.places import stream_whole
from aiinfra_data.sources.files.remote_files import STRETCH, THREADS
from aiinfra_data.sources.files.remote_places import RemoteRanges


@dataclass(frozen=True, eq=False)
class Held:
    """Holds values in memory. Each is followed by a spare byte, so that an offset names even an empty value."""

    data: bytearray = field(repr=False)
    problems: dict[int, str] = field(default_factory=dict)
    """Says by offset why a value could not be read."""
    path: str = ""

    def read_into(self, entries: Entries, targets: Iterator[memoryview]) -> tuple[list[int], dict[int, str]]:
        data, offsets, checksums = memoryview(self.data), entries.detail("offset").tolist(), []
        for offset, target in zip(offsets, targets, strict=True):
            target[:] = data[offset : offset + len(target)]
            checksums.append(value_checksum(target))
        return checksums, {row: self.problems[offset] for row, offset in enumerate(offsets) if offset in self.problems}

    def stream(self, entries: Entries, row: int) -> Iterator[bytes]:
        return stream_whole(self, entries, row)

    def locate(self, entries: Entries, row: int) -> None:
        """Gives no position, since no file holds the value."""


class Stretch(NamedTuple):
    """Names the rows whose values one request fetches, and how many bytes that takes."""

    place: RemoteRanges
    rows: Ints
    size: int


def is_in_ranges(place: Place) -> bool:
    return isinstance(place, RemoteRanges)


def rows_by_place(entries: Entries, is_wanted: Callable[[Place], bool]) -> dict[Place, Ints]:
    """Returns the rows of each wanted place, in the order of their offsets. Equal places count as one."""
    numbers: dict[Place, int] = {}
    number_of = [numbers.setdefault(place, len(numbers)) if is_wanted(place) else -1 for place in entries.places]
    if not numbers:
        return {}
    rows = np.flatnonzero(entries.present)
    number = np.array(number_of)[entries.place[rows]]
    rows, number = rows[number >= 0], number[number >= 0]
    order = np.lexsort((entries.detail("offset")[rows], number))
    groups = np.split(rows[order], np.searchsorted(number[order], np.arange(1, len(numbers))))
    return {place: group for place, group in zip(numbers, groups, strict=True) if len(group)}


def plan_stretches(entries: Entries) -> list[Stretch]:
    """Puts values together where the gap between them costs less than another request."""
    stretches = []
    for place, rows in rows_by_place(entries, is_in_ranges).items():
        assert isinstance(place, RemoteRanges)
        starts = entries.detail("offset")[rows]
        ends = starts + place.stored_sizes(entries.take(rows))
        is_far = starts[1:] - ends[:-1] > place.file.store.request_cost
        firsts = np.flatnonzero(np.concatenate([[True], is_far | (starts[1:] // STRETCH != starts[:-1] // STRETCH)]))
        sizes = np.maximum.reduceat(ends, firsts) - starts[firsts]
        stretches += [Stretch(place, *each) for each in zip(np.split(rows, firsts[1:]), sizes.tolist(), strict=True)]
    return stretches


def with_ranges_held(columns: Mapping[str, Entries]) -> dict[str, Entries]:
    """Fetches the values that are ranges of files at URLs. All fields go at once, since their values adjoin."""
    return _with_held(columns, is_in_ranges, _fetch)


def with_places_held(columns: Mapping[str, Entries], is_wanted: Callable[[Place], bool]) -> dict[str, Entries]:
    """Reads the values of the wanted places, so that they can travel to a machine that does not see those."""

    def holds_wanted(place: Place) -> bool:
        return any(map(holds_wanted, place.items.places)) if isinstance(place, ItemHolder) else is_wanted(place)

    def read(entries: Entries, targets: Callable[[Ints], Iterator[memoryview]]) -> dict[int, str]:
        problems: dict[int, str] = {}
        for place, rows in rows_by_place(entries, holds_wanted).items():
            _, found = place.read_into(entries.take(rows), targets(rows))
            problems |= {int(rows[position]): problem for position, problem in found.items()}
        return problems

    return _with_held(columns, holds_wanted, read)


def _fetch(entries: Entries, targets: Callable[[Ints], Iterator[memoryview]]) -> dict[int, str]:
    problems: dict[int, str] = {}

    def fetch(stretch: Stretch) -> None:
        place, rows, values = stretch.place, stretch.rows, entries.take(stretch.rows)
        found = place.extract(place.window_for(values), values, targets(rows))
        problems.update({int(rows[position]): problem for position, problem in found.items()})

    do_in_threads(fetch, plan_stretches(entries), THREADS)
    return problems


def _with_held(
    columns: Mapping[str, Entries],
    is_wanted: Callable[[Place], bool],
    read: Callable[[Entries, Callable[[Ints], Iterator[memoryview]]], dict[int, str]],
) -> dict[str, Entries]:
    chosen = {
        name: _lie_in(entries, is_wanted) for name, entries in columns.items() if any(map(is_wanted, entries.places))
    }
    if not chosen:
        return dict(columns)
    wanted = Entries.concat([columns[name].take(rows) for name, rows in chosen.items()])
    ends = np.cumsum(wanted.size + 1) - 1
    starts = ends - wanted.size
    held = Held(bytearray(int(wanted.size.sum()) + len(wanted)))
    data = memoryview(held.data)

    def targets(rows: Ints) -> Iterator[memoryview]:
        return (data[start:end] for start, end in zip(starts[rows].tolist(), ends[rows].tolist(), strict=True))

    held.problems.update({int(starts[row]): problem for row, problem in read(wanted, targets).items()})
    offsets = np.split(starts, np.cumsum([len(rows) for rows in chosen.values()])[:-1])
    moved = {name: _moved(columns[name], chosen[name], held, own) for name, own in zip(chosen, offsets, strict=True)}
    return {**columns, **moved}


def _lie_in(entries: Entries, is_wanted: Callable[[Place], bool]) -> Ints:
    rows = np.flatnonzero(entries.present)
    return np.compress(np.array(list(map(is_wanted, entries.places)))[entries.place[rows]], rows)


def _moved(entries: Entries, rows: Ints, held: Held, offsets: Ints) -> Entries:
    place, offset = entries.place.copy(), entries.detail("offset").copy()
    place[rows], offset[rows] = len(entries.places), offsets
    details = {**entries.details, "offset": offset}
    return replace(entries, places=(*entries.places, held), place=place, details=details).compact()
