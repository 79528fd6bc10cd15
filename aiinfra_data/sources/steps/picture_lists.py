"""Takes lists of pictures apart and puts them together, so that each picture is treated as a single one is."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest

import numpy as np

from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.lists import FRAMINGS, NAME_SEPARATOR
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.sources.files.values import try_values
from aiinfra_data.sources.scratch import Spool

Pictures = dict[str, tuple[str, bytes]]
"""Gives the name and the bytes of a picture for each field."""

_JUDGED_LISTS = 16


def first_pictures(field: Field, entries: Entries, spool: Spool) -> Entries:
    """Returns the first picture of a few lists that are evenly spread over the field."""
    rows = np.flatnonzero(entries.present)
    firsts = []
    for row in rows[np.linspace(0, len(rows) - 1, min(len(rows), _JUDGED_LISTS)).astype(np.int64)].tolist():
        (data,), failures = try_values(entries.take(slice(row, row + 1)))
        if data is not None and not failures:
            firsts += FRAMINGS[field.framing].split(data)[:1]
    return spool.add(firsts)


def groups_of(sample: Pictures, fields: Mapping[str, Field]) -> Iterator[Pictures]:
    """Yields the sample's single pictures, and then those at each position of its lists, such as a frame and its mask.

    A whole video would not fit in memory once it is decoded.
    """
    if singles := {name: picture for name, picture in sample.items() if not fields[name].items}:
        yield singles
    lists = {name: _named_items(fields[name], *value) for name, value in sample.items() if fields[name].items}
    for pictures in zip_longest(*lists.values()):
        yield {name: picture for name, picture in zip(lists, pictures, strict=True) if picture}


def joined(groups: Sequence[Mapping[str, bytes]], field: Field) -> bytes:
    """Returns a field's value, given what became of each group."""
    items = [group[field.name] for group in groups if field.name in group]
    return FRAMINGS[field.framing].join(items) if field.items else items[0]


def _named_items(field: Field, name: str, data: bytes) -> list[tuple[str, bytes]]:
    items, names = FRAMINGS[field.framing].split(data), name.split(NAME_SEPARATOR.decode())
    if len(names) != len(items):
        names = [f"{name}, item {number}" for number in range(len(items))]
    return list(zip(names, items, strict=True))
