"""Says under which names `unpack` writes a dataset. `verify --source` relies on the same names."""

import posixpath
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.index import ShardIndex
from aiinfra_data.dataset.manifest import Manifest, Shard


def file_fields(manifest: Manifest) -> list[Field]:
    """Returns the fields whose values become files. All others are cells of a row."""
    return [field for field in manifest.fields if field.kind in ("bytes", "array")]


def file_names(index: ShardIndex, field: Field) -> Iterator[str | None]:
    """Yields the name of each sample's file, or None where it has no value.

    A value that never was a file is named by its key and its field.
    """
    spans, ending = index.values[field.name], f".{field.name}.{field.file_extension()}"
    for row, (name, size) in enumerate(zip(spans.names.texts(), spans.size.tolist(), strict=True)):
        if size < 0:
            yield None
        else:
            yield plain_name(name) if name else index.keys.text(row) + ending


def plain_name(name: str) -> str:
    """Drops the `./` that names keep in another tool's tars."""
    return posixpath.normpath(name) if "./" in name else name


def is_row(index: ShardIndex) -> NDArray[np.bool_]:
    """Says for each sample whether none of its values was a file. Such a sample gets a line of JSON."""
    rows = np.ones(len(index.keys), bool)
    for spans in index.values.values():
        rows &= (spans.names.lengths == 0) | (spans.size < 0)
    return rows


def rows_file(manifest: Manifest, shard: Shard) -> str:
    return posixpath.join("rows", manifest.split, f"{shard.name}.jsonl")
