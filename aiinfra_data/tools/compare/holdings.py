"""Lists what a dataset holds, under the names that `unpack` would give it."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from aiinfra_data.base.hashing import value_checksum
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.index import ShardIndex
from aiinfra_data.dataset.manifest import Manifest
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.reading.fetch.fetcher import LARGEST_RANGE, Fetcher
from aiinfra_data.sources.files.names import unwritable_names
from aiinfra_data.tools.unpack_names import file_fields, is_row, items_of, list_fields, rows_file, unpacked_names

_CLASH = "`unpack` would write other content under the same name"
_File = tuple[str | None, tuple[int, int], bool]
"""Holds a name, a size with a checksum, and whether the value was a file."""


@dataclass
class Holdings:
    shards: list[tuple[Manifest, ShardIndex]] = field(default_factory=list)
    """Holds the manifest and the index of each shard of samples. The extras are not among them."""
    files: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Gives the size and checksum of each value that was a file."""
    unwritable: dict[str, str] = field(default_factory=dict)
    """Says why `unpack` could not write a name."""
    has_rows: bool = False


def holdings_of(dataset: StoredDataset) -> Holdings:
    holdings, extras = Holdings(), dataset.extras()
    made_up: dict[str, tuple[int, int]] = {}
    rows_files = []
    for holder in (*dataset.splits(), extras):
        for number, shard in enumerate(holder.whole().shards):
            index = holder.read_index(shard)
            if holder is not extras:
                holdings.shards.append((holder.manifest, index))
            if is_row(index, holder.manifest.fields).any():
                rows_files.append(rows_file(holder.manifest, shard))
            for name, content, was_file in chain(_values(holder.manifest, index), _items(holder, number, index)):
                if name and (holdings.files if was_file else made_up).setdefault(name, content) != content:
                    holdings.unwritable[name] = _CLASH
    holdings.has_rows = bool(rows_files)
    clashing = [name for name in made_up if name in holdings.files]
    clashing += [name for name in rows_files if name in holdings.files or name in made_up]
    holdings.unwritable |= dict.fromkeys(clashing, _CLASH)
    names = list(dict.fromkeys([*holdings.files, *made_up, *rows_files]))
    holdings.unwritable |= dict(unwritable_names(names))
    return holdings


def _values(manifest: Manifest, index: ShardIndex) -> Iterator[_File]:
    for each in file_fields(manifest):
        spans = index.values[each.name]
        contents = zip(spans.size.tolist(), spans.checksum.tolist(), strict=True)
        yield from zip(unpacked_names(index, each), contents, (spans.names.lengths > 0).tolist(), strict=True)


def _items(dataset: StoredDataset, shard_number: int, index: ShardIndex) -> Iterator[_File]:
    """Reads the lists of a shard, since its index has one checksum for each list and none for the items."""
    if not (lists := list_fields(dataset.manifest)):
        return
    shard = dataset.manifest.shards[shard_number]
    with closing(Fetcher(dataset, [Field(each.name, "bytes") for each in lists], indexes=1)) as fetcher:
        for rows in np.array_split(np.arange(shard.samples), min(shard.samples, 1 + shard.bytes // LARGEST_RANGE)):
            for row, sample in zip(rows.tolist(), fetcher.read_rows(shard_number, rows), strict=True):
                for each in (each for each in lists if sample[each.name] is not None):
                    for name, data, was_file in items_of(index, each, row, sample[each.name]):
                        yield name, (len(data), value_checksum(data)), was_file
