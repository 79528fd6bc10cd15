"""Named arrays and a JSON header in one file. A shard's index is stored in this way."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.base.strings import Strings
from aiinfra_data.dataset.fields import NUMBER_TYPES
from aiinfra_data.dataset.sample_table import DETAIL_TYPES, Entries, Place

_MAGIC = b"AIDX"
_ALIGNMENT = 8

Columns = dict[str, NDArray[Any]]


def encode_columns(columns: Columns, **header: Any) -> bytes:
    arrays = {name: _narrowest(array) for name, array in columns.items()}
    header["columns"] = [[name, array.dtype.str, len(array)] for name, array in arrays.items()]
    text = json.dumps(header, separators=(",", ":")).encode()
    parts = [_MAGIC + len(text).to_bytes(4, "little") + text, *(array.tobytes() for array in arrays.values())]
    return b"".join(part + bytes(-len(part) % _ALIGNMENT) for part in parts)


def decode_columns(data: bytes) -> tuple[Columns, dict[str, Any]]:
    """Raises ValueError for data that is not such a file."""
    if data[:4] != _MAGIC:
        raise ValueError("it does not start as an index does")
    position = 8 + int.from_bytes(data[4:8], "little")
    header = json.loads(data[8:position])
    columns = {}
    for name, dtype, length in header.pop("columns"):
        position += -position % _ALIGNMENT
        columns[name] = np.frombuffer(data, dtype, length, position)
        position += columns[name].nbytes
    return columns, header


def strings_to_columns(role: str, field: str, strings: Strings) -> Columns:
    return {
        f"{role}_length:{field}": strings.lengths,
        f"{role}_bytes:{field}": np.frombuffer(strings.packed().blob, np.uint8),
    }


def strings_from_columns(role: str, field: str, columns: Columns) -> Strings:
    return Strings.from_lengths(columns[f"{role}_bytes:{field}"].tobytes(), columns[f"{role}_length:{field}"])


def numbers_to_columns(field: str, numbers: "np.ma.MaskedArray[Any, Any]") -> Columns:
    """Leaves out the column that marks missing numbers if there are none."""
    columns = {f"value:{field}": numbers.filled(0)}
    if np.ma.getmaskarray(numbers).any():
        columns[f"missing:{field}"] = np.ma.getmaskarray(numbers)
    return columns


def numbers_from_columns(field: str, kind: str, columns: Columns) -> "np.ma.MaskedArray[Any, Any]":
    numbers = columns[f"value:{field}"].astype(NUMBER_TYPES[kind])
    return np.ma.MaskedArray(numbers, columns.get(f"missing:{field}", np.ma.nomask))


def entries_to_columns(field: str, entries: Entries) -> Columns:
    arrays = {"place": entries.place, "size": entries.size, **entries.details}
    columns = strings_to_columns("name", field, entries.names)
    return columns | {f"{role}:{field}": array for role, array in arrays.items()}


def entries_from_columns(field: str, places: list[Place], columns: Columns) -> Entries:
    details = [name for name in DETAIL_TYPES if f"{name}:{field}" in columns]
    return Entries(
        places=tuple(places),
        names=strings_from_columns("name", field, columns),
        place=columns[f"place:{field}"].astype(np.int32),
        size=columns[f"size:{field}"].astype(np.int64),
        details={name: columns[f"{name}:{field}"].astype(DETAIL_TYPES[name]) for name in details},
    )


def _narrowest(array: NDArray[Any]) -> NDArray[Any]:
    """Returns the array in little-endian order, and integers in the narrowest type that holds them."""
    if array.dtype.kind == "i" and len(array):
        low, high = int(array.min()), int(array.max())
        for dtype in ("<i1", "<i2", "<i4"):
            if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                return array.astype(dtype)
    return array.astype(array.dtype.newbyteorder("<"), copy=False)
