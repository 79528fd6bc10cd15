"""Hashes by which a sample is known again, also after it was removed. They give back neither its key nor its bytes."""

import base64
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Hashes, Purpose, order_hash, value_checksum
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.lists import file_names
from aiinfra_data.dataset.manifest import Change, Manifest
from aiinfra_data.dataset.sample_table import Samples

MOST_CELL_MARKS = 100_000  # Every reader loads the manifest, so a larger update leaves no marks.


class Marks(NamedTuple):
    """Is what a removal leaves of its samples."""

    keys: Hashes
    contents: Hashes
    file_names: Hashes
    """These are the names of their files, other than the keys."""

    @classmethod
    def of(cls, samples: Samples, fields: Sequence[str]) -> "Marks":
        """Marks samples whose entries hold checksums. Their contents are their values in these fields."""
        keys = key_hashes(samples.keys)
        names = [key_hashes(file_names(entries.names)) for entries in samples.values.values()]
        return cls(keys, content_hashes(samples, fields), np.setdiff1d(np.concatenate([keys, *names]), keys))

    @classmethod
    def left_by(cls, change: Change) -> "Marks":
        return cls(*np.split(decode_hashes(change.marks), [change.samples, 2 * change.samples]))

    def encode(self) -> str:
        return encode_hashes(np.concatenate(self))


def encode_hashes(hashes: Hashes) -> str:
    return base64.b64encode(hashes.astype("<u8").tobytes()).decode()


def decode_hashes(text: str) -> Hashes:
    return np.frombuffer(base64.b64decode(text), "<u8")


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


def content_hashes(samples: Samples, fields: Sequence[str]) -> Hashes:
    by_name, hashes = {field.name: field for field in samples.fields}, np.zeros(len(samples), np.uint64)
    for name in fields:
        hashes = _hashed(hashes ^ cell_hashes(samples, by_name[name]))
    return hashes


def cell_marks(samples: Samples, field: Field) -> Hashes:
    """Returns a hash of each sample's key, the field's name and its value. An update leaves those that it replaced."""
    place = _hashed(key_hashes(samples.keys) ^ key_hashes([field.name.encode()]))
    return _hashed(place ^ cell_hashes(samples, field))


def _hashed(values: Hashes) -> Hashes:
    return order_hash(values.view(np.int64), Purpose.MARKS)


def fields_to_mark(root: Manifest, main: Field | None) -> tuple[str, ...]:
    """Names the fields by which a removed sample is known. A mended caption must not bring its picture back."""
    as_packed = [field.name for field in root.fields if field.name not in updated_fields(root)]
    return (main.name,) if main and main.name in as_packed else tuple(as_packed)


def updated_fields(root: Manifest) -> set[str]:
    """Names the fields that an update has set, in which a sample may differ from its source."""
    return {name for change in root.changes if change.command == "update" for name in change.fields}
