"""Says under which names `unpack` writes a dataset. `verify --source` relies on the same names."""

import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.index import ShardIndex
from aiinfra_data.dataset.lists import FRAMINGS, item_names
from aiinfra_data.dataset.manifest import Manifest, Shard
from aiinfra_data.dataset.sample_table import Samples


def file_fields(manifest: Manifest) -> list[Field]:
    """Returns the fields whose values become files. All others but lists are cells of a row."""
    return [field for field in manifest.fields if field.kind in ("bytes", "array")]


def unpacked_names(index: ShardIndex, field: Field) -> Iterator[str | None]:
    """Yields the name of each sample's file, or None where it has no value.

    A value that never was a file is named by its key and its field.
    """
    spans, ending = index.values[field.name], f".{field.name}.{field.file_extension()}"
    for row, (name, size) in enumerate(zip(spans.names.texts(), spans.size.tolist(), strict=True)):
        if size < 0:
            yield None
        else:
            yield plain_name(name) if name else index.keys.text(row) + ending


def list_fields(manifest: Manifest) -> list[Field]:
    """Returns the fields whose items become files."""
    return [field for field in manifest.fields if field.kind == "list"]


class Item(NamedTuple):
    name: str
    data: bytes
    was_file: bool


def items_of(index: ShardIndex, field: Field, row: int, value: bytes) -> list[Item]:
    """Takes a stored list apart. Items that never were files are named by the key, the field and their position."""
    items, names = FRAMINGS[field.framing].split(value), item_names(index.values[field.name].names[row])
    if len(names) == len(items) and all(names):
        return [Item(plain_name(name), data, was_file=True) for name, data in zip(names, items, strict=True)]
    start, extension = f"{index.keys.text(row)}.{field.name}", field.item.file_extension()
    digits = len(str(len(items) - 1))
    return [Item(f"{start}.{at:0{digits}}.{extension}", data, was_file=False) for at, data in enumerate(items)]


def plain_name(name: str) -> str:
    """Drops the `./` that names keep in another tool's tars."""
    return posixpath.normpath(name) if "./" in name else name


def is_row(samples: ShardIndex | Samples, fields: Sequence[Field]) -> NDArray[np.bool_]:
    """Says for each sample whether it was no file, nor a group of files. Such a sample gets a line of JSON."""
    rows = np.ones(len(samples.keys), bool)
    for field in (each for each in fields if not each.is_number):
        values = samples.values[field.name]
        has_file = (values.names.lengths > 0) & (values.size >= 0)
        if field.kind == "list":
            # A sample that is a list of files is named by their start. A table's row that lists files is still a row.
            has_file &= np.fromiter(map(bytes.startswith, values.names, samples.keys), bool, len(rows))
        rows &= ~has_file
    return rows


def rows_file(manifest: Manifest, shard: Shard) -> str:
    return posixpath.join("rows", manifest.split, f"{shard.name}.jsonl")
