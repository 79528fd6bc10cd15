"""Samples before they are packed: names, sizes and whereabouts, as arrays. Sources make them, formats take them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Hashes, Ints
from aiinfra_data.base.strings import Rows, Strings
from aiinfra_data.dataset.fields import Field

Numbers = np.ma.MaskedArray[Any, Any]
MISSING = -1


class Place(NamedTuple):
    """A folder or file that holds values."""

    kind: Literal["folder", "file", "shard", "zip"]
    """`folder`: each value is a file. `file`: a range of bytes. `shard`: a range with a checksum. `zip`: a member."""
    path: str
    lead: int = 0
    """Of a folder: how many bytes of a value's name come before its path in the folder."""
    method: int = 0
    """Of a zip: the compression method."""
    modified: int = 0
    """Of a file with no checksums: its time at the scan, which must still hold when it is read."""


@dataclass(frozen=True, eq=False)
class Entries:
    """Where each of many values lies."""

    places: tuple[Place, ...]
    names: Strings
    """The file that each value was; empty for a value that was no file."""
    place: Ints
    size: Ints
    """MISSING where a sample lacks the value."""
    offset: Ints
    """In a folder, the inode. Either way, reading in this order is quickest."""
    check: Hashes
    """In a folder, the modification time; in a shard, the checksum; in a zip, the CRC."""
    stored_size: Ints
    """In a zip, the compressed size."""

    @classmethod
    def within(
        cls, place: Place, names: Strings | None, size: Any, offset: Any, check: Any = 0, stored_size: Any = 0
    ) -> "Entries":
        rows = len(size)

        def column(values: Any, dtype: type[np.generic] = np.int64) -> Any:
            return np.broadcast_to(np.asarray(values, dtype), rows)

        names = Strings.blank(rows) if names is None else names
        return cls(
            (place,), names, column(0), column(size), column(offset), column(check, np.uint64), column(stored_size)
        )

    @classmethod
    def missing(cls, rows: int) -> "Entries":
        return cls.within(Place("file", ""), None, np.full(rows, MISSING), 0)

    @classmethod
    def concat(cls, parts: Sequence["Entries"]) -> "Entries":
        if len(parts) <= 1:
            return parts[0] if parts else cls.missing(0)
        firsts = np.cumsum([0, *(len(part.places) for part in parts)])
        return cls(
            tuple(place for part in parts for place in part.places),
            Strings.concat([part.names for part in parts]),
            np.concatenate([part.place + first for part, first in zip(parts, firsts, strict=False)]),
            *(np.concatenate(columns) for columns in zip(*(part._whereabouts for part in parts), strict=True)),
        )

    @property
    def _whereabouts(self) -> tuple[Any, ...]:
        return self.size, self.offset, self.check, self.stored_size

    @property
    def present(self) -> Any:
        return self.size != MISSING

    @property
    def lengths(self) -> Ints:
        """The bytes that each value takes: none, if it is missing."""
        return np.maximum(self.size, 0)

    def __len__(self) -> int:
        return len(self.size)

    def take(self, rows: Rows) -> "Entries":
        columns = (_take(column, rows) for column in (self.place, *self._whereabouts))
        return Entries(self.places, self.names.take(rows), *columns)

    def take_or_missing(self, rows: Ints) -> "Entries":
        """As `take`, with a missing value for each negative row."""
        if not len(self):
            return Entries.missing(len(rows))
        taken = self.take(rows)
        names = replace(taken.names, ends=np.where(rows < 0, taken.names.starts, taken.names.ends))
        return replace(taken, names=names, size=np.where(rows < 0, MISSING, taken.size))

    def compact(self) -> "Entries":
        """Without the names and places of other entries, to be sent to a worker."""
        used, place = np.unique(self.place, return_inverse=True)
        return replace(self, places=tuple(self.places[i] for i in used), names=self.names.packed(), place=place)


def _take(column: Any, rows: Rows) -> Any:
    taken = column[rows]
    # A column of one repeated value takes no memory, and its subsets should not either.
    return np.broadcast_to(column[0], len(taken)) if len(column) and not column.strides[0] else taken


@dataclass(frozen=True, eq=False)
class Samples:
    keys: Strings
    fields: tuple[Field, ...]
    values: dict[str, Entries]
    """By name, the fields that are stored as bytes."""
    numbers: dict[str, Numbers]

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def value_fields(self) -> list[Field]:
        return [field for field in self.fields if not field.is_number]

    @property
    def number_fields(self) -> list[Field]:
        return [field for field in self.fields if field.is_number]

    def payload(self) -> Ints:
        """The bytes of each sample's values."""
        return sum((entries.lengths for entries in self.values.values()), np.zeros(len(self), np.int64))

    def take(self, rows: Rows) -> "Samples":
        return Samples(
            self.keys.take(rows),
            self.fields,
            {name: entries.take(rows) for name, entries in self.values.items()},
            {name: numbers[rows] for name, numbers in self.numbers.items()},
        )

    def compact(self) -> "Samples":
        values = {name: entries.compact() for name, entries in self.values.items()}
        return replace(self, keys=self.keys.packed(), values=values)

    def with_field(self, field: Field, column: Entries | Numbers) -> "Samples":
        """With one more field, or with the field of that name replaced."""
        fields = tuple({**{old.name: old for old in self.fields}, field.name: field}.values())
        rest = self.without_field(field.name)
        if isinstance(column, Entries):
            return replace(rest, fields=fields, values={**rest.values, field.name: column})
        return replace(rest, fields=fields, numbers={**rest.numbers, field.name: column})

    def without_field(self, name: str) -> "Samples":
        return Samples(
            self.keys,
            tuple(field for field in self.fields if field.name != name),
            {other: column for other, column in self.values.items() if other != name},
            {other: column for other, column in self.numbers.items() if other != name},
        )
