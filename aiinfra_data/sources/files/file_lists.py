"""Implements `Place` for lists whose items are files. They are joined only as they are read, so none is copied."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from aiinfra_data.base.hashing import Ints, value_checksum
from aiinfra_data.base.sizes import format_size
from aiinfra_data.base.strings import Strings
from aiinfra_data.dataset.lists import FRAMINGS, LARGEST_ITEM, NAME_SEPARATOR, Framing
from aiinfra_data.dataset.sample_table import MISSING, Entries, ItemHolder
from aiinfra_data.errors import SourceError, one_line
from aiinfra_data.sources.files.places import stream_whole
from aiinfra_data.sources.files.values import load_into, offer_to_exclude


@dataclass(frozen=True, eq=False)
class FileLists(ItemHolder):
    framing: str
    path: str = ""

    def read_into(self, entries: Entries, targets: Iterator[memoryview]) -> tuple[list[int], dict[int, str]]:
        framing, buffers, items = FRAMINGS[self.framing], list(targets), self.items_of(entries)
        counts, sizes = entries.detail("item_count").tolist(), items.size.tolist()
        starts: list[int] = []
        for buffer, count in zip(buffers, counts, strict=True):
            starts += _write_heads(buffer, sizes[len(starts) : len(starts) + count], framing)
        list_of_item = np.repeat(np.arange(len(entries)), counts).tolist()

        def item_targets(rows: Ints) -> Iterator[memoryview]:
            return (buffers[list_of_item[row]][starts[row] : starts[row] + sizes[row]] for row in rows.tolist())

        problems: dict[int, str] = {}
        for row, reason in sorted(load_into(items, item_targets)[1].items()):
            problems.setdefault(list_of_item[row], f"{items.names.text(row)}: {reason}")
        return list(map(value_checksum, buffers)), problems

    def stream(self, entries: Entries, row: int) -> Iterator[bytes]:
        return stream_whole(self, entries, row)

    def locate(self, entries: Entries, row: int) -> None:
        """Gives no position, since no one file holds the value."""


def _write_heads(buffer: memoryview, sizes: list[int], framing: Framing) -> list[int]:
    """Writes all of a list but its items, and returns where each of those belongs."""
    end = framing.head_size
    buffer[:end] = framing.head(len(sizes))
    starts = []
    for size in sizes:
        start = end + framing.item_head_size
        buffer[end:start] = framing.item_head(size)
        starts.append(start)
        end = start + size
    return starts


def lists_of_files(items: Entries, counts: Ints, framing: Framing) -> Entries:
    """Makes each list of the next so many items. A count of MISSING gives a sample no list."""
    _refuse_large_items(items)
    lengths = np.maximum(counts, 0)
    ends = np.cumsum(lengths)
    starts = ends - lengths
    bytes_before = np.concatenate([[0], np.cumsum(items.size)])
    sizes = np.where(counts == MISSING, MISSING, framing.size(lengths, bytes_before[ends] - bytes_before[starts]))
    runs = map(slice, starts.tolist(), ends.tolist())
    names = Strings.of(NAME_SEPARATOR.join(items.names.take(run).tolist()) for run in runs)
    return Entries.within(FileLists(items, framing.name), names, sizes, first_item=starts, item_count=lengths)


def _refuse_large_items(items: Entries) -> None:
    if items.size.max(initial=0) > LARGEST_ITEM:
        row = int(items.size.argmax())
        name = items.names.text(row)
        raise SourceError(
            f"{one_line(name)} has {format_size(items.size[row])}, and an item of a list can have at most "
            f"{format_size(LARGEST_ITEM)}.",
            f"Give it a field of its own, or {offer_to_exclude(name)}.",
        )
