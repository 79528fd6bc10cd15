"""Describes samples before they are packed, as arrays of names, sizes and locations.

Sources make these tables, and formats take them.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.base.arithmetic import runs_from
from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import Rows, Strings
from aiinfra_data.dataset.fields import LABEL, NO_LABEL, Field
from aiinfra_data.dataset.lists import item_names

Numbers = np.ma.MaskedArray[Any, Any]
MISSING = -1

# A place may note these details about each of its values. A detail that no place notes takes no memory.
DETAIL_TYPES: dict[str, type[np.generic]] = {
    "offset": np.int64,  # The value, or its header in a zip, starts at this byte of the file.
    "inode": np.int64,  # Files are quickest to read in the order of their inodes.
    "modified": np.uint64,  # The file was last changed at this time, in nanoseconds.
    "version": np.uint64,  # The object's ETag or other version has this hash.
    "checksum": np.uint64,  # The index of a shard holds this checksum for the value.
    "crc": np.uint32,  # The directory of a zip holds this CRC-32 for the value.
    "compressed_size": np.int64,  # The value takes this many bytes in its zip.
    "first_item": np.int64,  # The value starts at this row of its place's `items`.
    "item_count": np.int64,  # The value is made of this many of them.
}


class FilePosition(NamedTuple):
    path: str
    offset: int
    is_whole_file: bool


class Place(Protocol):
    """Holds values, as a folder or an archive does. Each method is given entries that lie in this place only.

    A place is sent to workers and written to task files, so it is a frozen dataclass of plain values.
    """

    @property
    def path(self) -> str:
        """Every machine that reads the place must see this local path. It is empty if none is needed."""

    def read_into(self, entries: "Entries", targets: Iterator[memoryview]) -> tuple[list[int], dict[int, str]]:
        """Fills each target with its value. Returns the checksums and, by row, why any value could not be read."""

    def stream(self, entries: "Entries", row: int) -> Iterator[bytes]:
        """Yields one value of any size in pieces."""

    def locate(self, entries: "Entries", row: int) -> FilePosition | None:
        """Returns where a local file holds the value byte for byte, or None if no file does."""


@dataclass(frozen=True, eq=False)
class Entries:
    """Says where each of many values lies."""

    places: tuple[Place, ...]
    names: Strings
    """Holds the name of the file that each value was. It is empty for a value that was no file.

    A list has the names of all its files, with NAME_SEPARATOR between them.
    """
    place: NDArray[np.int32]
    """Holds each value's index in `places`. It means nothing where the value is missing."""
    size: Ints
    """Holds each value's size in bytes, or MISSING where a sample lacks the value."""
    details: Mapping[str, NDArray[Any]]
    """Holds the columns of DETAIL_TYPES that these places need. A row of another place has 0 in them."""

    @classmethod
    def within(cls, place: Place, names: Strings | None, size: Any, **details: Any) -> "Entries":
        """Makes entries that all lie in one place."""
        return cls(
            places=(place,),
            names=Strings.blank(len(size)) if names is None else names,
            place=_zeros(len(size), np.int32),
            size=np.asarray(size, np.int64),
            details={name: np.asarray(column, DETAIL_TYPES[name]) for name, column in details.items()},
        )

    @classmethod
    def missing(cls, rows: int) -> "Entries":
        return cls((), Strings.blank(rows), _zeros(rows, np.int32), np.full(rows, MISSING, np.int64), details={})

    @classmethod
    def concat(cls, tables: Sequence["Entries"]) -> "Entries":
        if len(tables) <= 1:
            return tables[0] if tables else cls.missing(0)
        places: list[Place] = []
        place_columns = []
        for table in tables:
            place_columns.append(table.place + np.int32(len(places)))
            places += table.places
        details = dict.fromkeys(name for table in tables for name in table.details)
        return cls(
            places=tuple(places),
            names=Strings.concat([table.names for table in tables]),
            place=np.concatenate(place_columns),
            size=np.concatenate([table.size for table in tables]),
            details={name: np.concatenate([table.detail(name) for table in tables]) for name in details},
        )

    @property
    def present(self) -> Any:
        return self.size != MISSING

    @property
    def lengths(self) -> Ints:
        """Returns the bytes that each value takes. A missing value takes none."""
        return np.maximum(self.size, 0)

    def __len__(self) -> int:
        return len(self.size)

    def detail(self, name: str) -> NDArray[Any]:
        """Returns a column of DETAIL_TYPES, which is all zeros if no place notes it."""
        return self.details[name] if name in self.details else _zeros(len(self), DETAIL_TYPES[name])

    def place_of(self, row: int) -> Place:
        return self.places[int(self.place[row])]

    def shown_name(self, row: int) -> str:
        """Names a value in a message. A list goes by its first file."""
        first, *others = item_names(self.names[row]) or [""]
        return f"the list that starts with {first}" if others else first

    def take(self, rows: Rows) -> "Entries":
        size = self.size[rows]
        return Entries(
            places=self.places,
            names=self.names.take(rows),
            place=self.place[rows] if len(self.places) > 1 else _zeros(len(size), np.int32),
            size=size,
            details={name: column[rows] for name, column in self.details.items()},
        )

    def take_or_missing(self, rows: Ints) -> "Entries":
        """Works like `take`, but gives a missing value for each negative row."""
        if not len(self):
            return Entries.missing(len(rows))
        taken = self.take(rows)
        names = replace(taken.names, ends=np.where(rows < 0, taken.names.starts, taken.names.ends))
        return replace(taken, names=names, size=np.where(rows < 0, MISSING, taken.size))

    def compact(self) -> "Entries":
        """Drops the names and places that only other entries use, so that little is sent to a worker."""
        used = np.unique(self.place[self.present])
        place = np.searchsorted(used, self.place).astype(np.int32)
        places = tuple(self.places[number] for number in used.tolist())
        compacted = replace(self, places=places, names=self.names.packed(), place=place)
        return compacted._with_own_items() if "item_count" in self.details else compacted

    def with_items_apart(self) -> list["Entries"]:
        """Returns these entries, and the items of those among them that an `ItemHolder` holds."""
        held = (place.items_of(self.take(rows)) for _, place, rows in self._item_holders())
        return [self, *(each for items in held for each in items.with_items_apart())]

    def _item_holders(self) -> Iterator[tuple[int, "ItemHolder", Ints]]:
        """Yields each such place with its number and its rows."""
        for number, place in enumerate(self.places):
            if isinstance(place, ItemHolder):
                yield number, place, np.flatnonzero(self.present & (self.place == number))

    def _with_own_items(self) -> "Entries":
        places: list[Any] = list(self.places)
        first_item = np.zeros(len(self), np.int64)
        for number, place, rows in self._item_holders():
            places[number] = replace(place, items=place.items_of(self.take(rows)).compact())
            counts = self.detail("item_count")[rows]
            first_item[rows] = np.cumsum(counts) - counts
        return replace(self, places=tuple(places), details={**self.details, "first_item": first_item})


@dataclass(frozen=True, eq=False)
class ItemHolder:
    """Is the base of a place that makes each value of a run of items, which lie in places of their own."""

    items: Entries

    def items_of(self, lists: Entries) -> Entries:
        """Returns the items of these lists, end to end."""
        return self.items.take(runs_from(lists.detail("first_item"), lists.detail("item_count")))


def _zeros(rows: int, dtype: type[np.generic]) -> NDArray[Any]:
    """Returns a read-only column that takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), rows)


@dataclass(frozen=True, eq=False)
class Samples:
    keys: Strings
    fields: tuple[Field, ...]
    values: dict[str, Entries]
    """Holds the fields that are stored as bytes, by name."""
    numbers: dict[str, Numbers]

    @staticmethod
    def of(keys: Strings, columns: Iterable[tuple[Field, Entries | Numbers]]) -> "Samples":
        return Samples(keys, (), {}, {}).with_fields(columns)

    @staticmethod
    def concat(pieces: Sequence["Samples"]) -> "Samples":
        """Joins samples that have the same fields."""
        first = pieces[0]
        concat_numbers: Any = np.ma.concatenate
        return Samples(
            Strings.concat([piece.keys for piece in pieces]),
            first.fields,
            {name: Entries.concat([piece.values[name] for piece in pieces]) for name in first.values},
            {name: concat_numbers([piece.numbers[name] for piece in pieces]) for name in first.numbers},
        )

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def value_fields(self) -> list[Field]:
        return [field for field in self.fields if not field.is_number]

    @property
    def number_fields(self) -> list[Field]:
        return [field for field in self.fields if field.is_number]

    def column(self, field: Field) -> Entries | Numbers:
        return self.numbers[field.name] if field.is_number else self.values[field.name]

    def payload(self) -> Ints:
        """Returns how many bytes the values of each sample take."""
        return sum((entries.lengths for entries in self.values.values()), np.zeros(len(self), np.int64))

    def count_unlabelled(self) -> int:
        labels = self.numbers.get(LABEL)
        return 0 if labels is None else int((labels.filled(0) == NO_LABEL).sum())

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
        """Adds or replaces a field. Each call copies all the others, so add many at once with `with_fields`."""
        return self.with_fields([(field, column)])

    def with_fields(self, columns: Iterable[tuple[Field, Entries | Numbers]]) -> "Samples":
        fields = {field.name: field for field in self.fields}
        values, numbers = dict(self.values), dict(self.numbers)
        for field, column in columns:
            fields[field.name] = field
            values.pop(field.name, None)
            numbers.pop(field.name, None)
            if isinstance(column, Entries):
                values[field.name] = column
            else:
                numbers[field.name] = column
        return Samples(self.keys, tuple(fields.values()), values, numbers)

    def without_field(self, name: str) -> "Samples":
        return Samples(
            self.keys,
            tuple(field for field in self.fields if field.name != name),
            {other: column for other, column in self.values.items() if other != name},
            {other: column for other, column in self.numbers.items() if other != name},
        )
