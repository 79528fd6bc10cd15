"""Turns arrays into columns. Rows that lie verbatim stay in place, and others are copied to scratch once."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from aiinfra_data.base.sizes import MB
from aiinfra_data.base.strings import to_text
from aiinfra_data.dataset.fields import Field, Kind
from aiinfra_data.dataset.media import sniff_extension
from aiinfra_data.dataset.sample_table import Entries
from aiinfra_data.sources.arrays.base import Array, OpenArray
from aiinfra_data.sources.arrays.checks import require_scratch_room
from aiinfra_data.sources.files.places import FileRanges
from aiinfra_data.sources.scratch import Spool
from aiinfra_data.sources.tables.batches import batch_length
from aiinfra_data.sources.tables.cells import Column, concat_samples, tabulate

TEXT_BESIDE_BYTES: dict[Kind, Kind] = {"str": "bytes"}  # Strings are text only if all of them are UTF-8.
_BLOCK_BYTES, _BLOCK_ROWS = 16 * MB, 65536
_LARGEST_BLOCK = 1000 * MB


def row_columns(
    field: str, file_name: str, array: Array, opened: OpenArray, spool: Spool
) -> list[tuple[Field, Column]]:
    """Returns the columns that have a value for each row of the array. Only a compound type gives several."""
    dtype = opened.values.dtype
    if dtype.kind in "biufc" and (len(array.shape) > 1 or dtype.kind == "c"):
        entries = _raw_rows(file_name, array, opened, spool)
        return [(Field(field, "array", dtype=dtype.str, shape=array.shape[1:]), entries)]
    if opened.holds_byte_rows and any(_is_encoded(row) for block in _blocks(array, opened) for row in block):
        # Empty rows among encoded ones are missing values.
        batches = ({field: [row.tobytes() or None for row in block]} for block in _blocks(array, opened))
    else:
        batches = (dict(python_columns(field, block)) for block in _blocks(array, opened))
    pieces = [tabulate([""] * batch_length(batch), batch, spool) for batch in batches]
    joined = concat_samples(pieces, spool, TEXT_BESIDE_BYTES)
    return [(each, joined.column(each)) for each in joined.fields]


def _raw_rows(file_name: str, array: Array, opened: OpenArray, spool: Spool) -> Entries:
    rows, row_bytes = array.shape[0], opened.values.dtype.itemsize * math.prod(array.shape[1:])
    if opened.verbatim:
        place, start = opened.verbatim
    else:
        require_scratch_room(f"{array.path} in {file_name}", rows * row_bytes, spool)
        place, start = FileRanges(spool.path), spool.size
        spool.write(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data for block in _blocks(array, opened))
    return Entries.within(place, None, np.full(rows, row_bytes), offset=start + row_bytes * np.arange(rows))


def _blocks(array: Array, opened: OpenArray) -> Iterator[Any]:
    """Yields whole chunks at a time, so that none is decompressed twice, unless they would take too much memory."""
    rows = array.shape[0]
    row_bytes = max(1, array.bytes // max(1, rows))
    step = min(_BLOCK_ROWS, _BLOCK_BYTES // row_bytes)
    step = max(1, step // opened.chunk_rows) * opened.chunk_rows
    step = max(1, min(step, _LARGEST_BLOCK // row_bytes))
    return (opened.values[first : first + step] for first in range(0, rows, step))


def bytes_if_any(cells: list[Any]) -> list[Any]:
    """Turns text back into bytes if another string of the column is not UTF-8."""
    if not any(isinstance(cell, bytes) for cell in cells):
        return cells
    return [cell.encode() if isinstance(cell, str) else cell for cell in cells]


def python_columns(name: str, block: Any) -> Iterator[tuple[str, list[Any]]]:
    """Yields columns of Python values. Each member of a compound type is a column of its own."""
    kind = block.dtype.kind
    if block.dtype.names:
        for member in block.dtype.names:
            yield from python_columns(f"{name}.{member}", block[member])
    elif kind in "UT":
        yield name, block.tolist()
    elif kind in "OSV" and block.ndim > 1:
        yield name, [_as_json(row) for row in block]
    elif kind in "OSV":
        values = [value.tobytes() if kind == "V" or _is_encoded(value) else value for value in block]
        yield name, values if kind == "V" else _as_text(values)
    elif block.ndim == 1 and kind in "biuf":
        yield name, block.tolist()
    else:
        yield name, [row.tobytes() if _is_encoded(row) else row for row in map(np.asarray, block)]


def _is_encoded(value: Any) -> bool:
    """Says whether the value is a picture or a sound file that was kept as a row of bytes."""
    is_bytes = isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim == 1
    return is_bytes and sniff_extension(value[:16].tobytes()) != "bin"


def _as_text(values: list[Any]) -> list[Any]:
    """Decodes a column of bytes if all of it is UTF-8, and otherwise keeps it as it is.

    The character set that HDF5 declares is no guide: writers put UTF-8 and whole pictures into strings marked ASCII.
    """
    if not any(isinstance(value, bytes) for value in values):
        return values
    if not all(isinstance(value, bytes) for value in values):
        # Empty rows among encoded ones are missing values.
        return [value if isinstance(value, bytes) else value.tobytes() or None for value in values]
    try:
        return [value.decode() for value in values]
    except UnicodeError:
        return values


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [_as_json(item) for item in value] if value.dtype.kind in "OSV" else value.tolist()
    value = value.tobytes() if isinstance(value, np.void) else value
    return to_text(value) if isinstance(value, bytes) else value
