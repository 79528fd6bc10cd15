"""The index of a shard. It holds each sample's key and numbers, and the place and checksum of its other values."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.base.hashing import Hashes
from aiinfra_data.base.strings import Strings
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.index_file import (
    decode_columns,
    encode_columns,
    numbers_from_columns,
    numbers_to_columns,
    strings_from_columns,
    strings_to_columns,
)
from aiinfra_data.dataset.sample_table import MISSING, Entries, Numbers, Place, Samples


class Spans(NamedTuple):
    """Says where one field's values lie in a shard. The integers may be narrow, so widen them before arithmetic."""

    offset: NDArray[Any]
    size: NDArray[Any]
    checksum: Hashes
    names: Strings


@dataclass(frozen=True, eq=False)
class ShardIndex:
    keys: Strings
    values: dict[str, Spans]
    numbers: dict[str, Numbers]

    def encode(self) -> bytes:
        columns = strings_to_columns("key", "", self.keys)
        for name, (offset, size, checksum, names) in self.values.items():
            columns |= {f"offset:{name}": offset, f"size:{name}": size, f"checksum:{name}": checksum}
            if names != self.keys:
                columns |= strings_to_columns("name", name, names)
        for name, numbers in self.numbers.items():
            columns |= numbers_to_columns(name, numbers)
        return encode_columns(columns)

    @classmethod
    def decode(cls, data: bytes, fields: Sequence[Field]) -> "ShardIndex":
        columns, _ = decode_columns(data)
        index = cls(strings_from_columns("key", "", columns), {}, {})
        zeros = np.zeros(len(index.keys), np.int64)
        for field in fields:
            name = field.name
            if field.is_number:
                index.numbers[name] = numbers_from_columns(name, field.kind, columns)
            elif f"size:{name}" in columns:
                names = strings_from_columns("name", name, columns) if f"name_bytes:{name}" in columns else index.keys
                index.values[name] = Spans(
                    columns[f"offset:{name}"], columns[f"size:{name}"], columns[f"checksum:{name}"], names
                )
            else:  # An adopted tar may lack a field that the others have.
                index.values[name] = Spans(zeros, zeros + MISSING, zeros.view(np.uint64), Strings.blank(len(zeros)))
        return index

    def require_within(self, samples: int, shard_bytes: int) -> None:
        """Raises ValueError unless it describes this many samples, whose values all lie inside the shard."""
        columns: list[Sized] = [self.keys, *self.numbers.values()]
        columns += [column for spans in self.values.values() for column in spans]
        for column in columns:
            if len(column) != samples:
                raise ValueError(f"it has {len(column):,} samples, not {samples:,}")
        for name, spans in self.values.items():
            ends = spans.offset.astype(np.int64) + spans.size
            if spans.offset.min() < 0 or spans.size.min() < MISSING or max(spans.size.max(), ends.max()) > shard_bytes:
                raise ValueError(f"a value of {name} lies outside the shard")

    def samples(self, fields: tuple[Field, ...], place: Place) -> Samples:
        """Describes the samples as a source's are described, given the place that stands for the shard."""
        values = {
            name: Entries.within(place, spans.names, spans.size, offset=spans.offset, checksum=spans.checksum)
            for name, spans in self.values.items()
        }
        return Samples(self.keys, fields, values, self.numbers)

    def payload(self) -> NDArray[np.int64]:
        """Returns how many bytes each sample's values take."""
        sizes = (np.maximum(spans.size, 0) for spans in self.values.values())
        return sum(sizes, np.zeros(len(self.keys), np.int64))
