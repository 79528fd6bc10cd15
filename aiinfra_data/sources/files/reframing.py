"""Joins the items of lists in another way, as they are read and with no copy."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from aiinfra_data.base.hashing import Ints, value_checksum
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.lists import FRAMINGS, Framing
from aiinfra_data.dataset.sample_table import MISSING, Entries, ItemHolder
from aiinfra_data.sources.files.places import stream_whole
from aiinfra_data.sources.files.values import batches, try_values


@dataclass(frozen=True, eq=False)
class Reframed(ItemHolder):
    """Has one item for each of its values, which is the same list in its own framing."""

    own: str
    wanted: str
    path: str = ""

    def read_into(self, entries: Entries, targets: Iterator[memoryview]) -> tuple[list[int], dict[int, str]]:
        lists, own, wanted = self.items_of(entries), FRAMINGS[self.own], FRAMINGS[self.wanted]
        values, problems = try_values(lists)
        checksums = [0] * len(values)
        for row, (value, target) in enumerate(zip(values, targets, strict=True)):
            if row in problems:
                continue
            data = wanted.join(own.split(value or b""))
            if len(data) == len(target):
                target[:] = data
                checksums[row] = value_checksum(data)
            else:
                problems[row] = "it could not be read at the scan"
        return checksums, problems

    def stream(self, entries: Entries, row: int) -> Iterator[bytes]:
        return stream_whole(self, entries, row)

    def locate(self, entries: Entries, row: int) -> None:
        """Gives no position, since no file holds the value in this framing."""


def reframed(field: Field, entries: Entries, wanted: Framing) -> Entries:
    """Returns the same lists, with their names, in the wanted framing."""
    own = FRAMINGS[field.framing]
    if own is wanted:
        return entries
    counts = _count_items(entries, own)
    sizes = np.where(entries.present, wanted.size(counts, entries.size - own.size(counts, 0)), MISSING)
    place = Reframed(entries, own.name, wanted.name)
    return Entries.within(place, entries.names, sizes, first_item=np.arange(len(entries)), item_count=entries.present)


def _count_items(entries: Entries, framing: Framing) -> Ints:
    """Reads the lists, since no index has their lengths. One that cannot be read is reported when it is packed."""
    counts = np.zeros(len(entries), np.int64)
    for rows in batches(entries):
        values, problems = try_values(entries.take(rows))
        counts[rows] = [
            len(framing.spans(each)) if each and row not in problems else 0 for row, each in enumerate(values)
        ]
    return counts
