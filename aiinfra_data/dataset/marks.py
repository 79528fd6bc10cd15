"""Hashes by which a sample is known again, also after it was removed. They give back neither its key nor its bytes."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Hashes, Purpose, order_hash, value_checksum
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.manifest import Change, Manifest
from aiinfra_data.dataset.sample_table import Samples


class Marks(NamedTuple):
    keys: Hashes
    contents: Hashes

    @classmethod
    def of(cls, samples: Samples, fields: Sequence[str]) -> "Marks":
        """Marks samples whose entries hold checksums, by their keys and their values in these fields."""
        cells = {field.name: cell_hashes(samples, field) for field in samples.fields if field.name in fields}
        keys = key_hashes(samples.keys)
        return cls(keys, content_hashes(keys, cells, fields))

    @classmethod
    def left_by(cls, change: Change) -> "Marks":
        return cls(*np.frombuffer(base64.b64decode(change.marks), "<u8").reshape(2, -1))

    def encode(self) -> str:
        return base64.b64encode(np.array(self, "<u8").tobytes()).decode()


def key_hashes(keys: Iterable[bytes]) -> Hashes:
    return np.fromiter(map(value_checksum, keys), np.uint64)


def cell_hashes(samples: Samples, field: Field) -> Hashes:
    """Returns a hash of each sample's value in a field, and 0 where it has none. Entries must hold checksums."""
    if field.is_number:
        numbers = samples.numbers[field.name]
        bits, present = numbers.filled(0).view(f"u{numbers.itemsize}"), ~np.ma.getmaskarray(numbers)
    else:
        bits, present = samples.values[field.name].detail("checksum"), samples.values[field.name].present
    return np.where(present, order_hash(bits, Purpose.MARKS), np.uint64(0))


def content_hashes(keys: Hashes, cells: Mapping[str, Hashes], fields: Sequence[str]) -> Hashes:
    hashes = keys
    for name in fields:
        hashes = order_hash((hashes ^ cells[name]).view(np.int64), Purpose.MARKS)
    return hashes


def fields_to_mark(root: Manifest) -> tuple[str, ...]:
    """Names the fields by which a removed sample is known. A mended label must not bring its picture back."""
    as_packed = [field for field in root.fields if field.name not in updated_fields(root)]
    files = [field for field in as_packed if field.kind in ("bytes", "array")]
    return tuple(field.name for field in files or as_packed)


def updated_fields(root: Manifest) -> set[str]:
    """Names the fields that an update has set, in which a sample may differ from its source."""
    return {name for change in root.changes if change.command == "update" for name in change.fields}
