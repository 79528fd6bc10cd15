"""Holds the new values of a table of fixes as columns, and lays them over the samples of a shard."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.base.hashing import Ints, value_checksum
from aiinfra_data.dataset.fields import LABEL, NO_LABEL, NUMBER_TYPES, Field
from aiinfra_data.dataset.sample_table import Entries, Numbers, Samples
from aiinfra_data.errors import UsageError, one_line
from aiinfra_data.packing.changing.update_rounding import Shortened, are_rounded
from aiinfra_data.sources.scratch import Spool

Flags = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class NewValues:
    """Has a row for each row of the table, and a last one that sets nothing and serves the row -1."""

    field: Field
    column: Entries | Numbers
    is_set: Flags
    is_shortened: Flags

    @classmethod
    def of(cls, field: Field, values: list[Any], spool: Spool, *, clear_empty: bool) -> "NewValues":
        """Takes a number, stored bytes or None for each row."""
        values = [*values, None]
        is_empty = np.array([value is None for value in values])
        is_set = np.arange(len(values)) < len(values) - 1 if clear_empty else ~is_empty
        is_shortened = np.array([isinstance(value, Shortened) for value in values])
        if field == Field(LABEL, "int"):
            labels = np.array([NO_LABEL if value is None else value for value in values], np.int64)
            return cls(field, np.ma.MaskedArray(labels), is_set, is_shortened)
        if field.is_number:
            numbers = np.array([0 if value is None else value for value in values], NUMBER_TYPES[field.kind])
            return cls(field, np.ma.MaskedArray(numbers, is_empty), is_set, is_shortened)
        entries = spool.add(values)
        checksums = np.array([0 if value is None else value_checksum(value) for value in values], np.uint64)
        return cls(field, replace(entries, details={**entries.details, "checksum": checksums}), is_set, is_shortened)

    def old_column(self, samples: Samples) -> Any:
        """Returns what the samples hold now. In a field that is new, that is no value."""
        if self.field in samples.fields:
            return samples.column(self.field)
        return self._take(np.full(len(samples), -1))

    def differs(self, samples: Samples, rows: Ints) -> Flags:
        """Says which samples get another value, given each one's row in the table."""
        old, new = self.old_column(samples), self._take(rows)
        if self.field.is_number:
            same_bits = old.filled(0) == new.filled(0)
            if self.field.kind == "float":
                same_bits |= np.isnan(old.filled(0)) & np.isnan(new.filled(0))
            same = same_bits & (np.ma.getmaskarray(old) == np.ma.getmaskarray(new))
        else:
            same = (old.size == new.size) & ((old.detail("checksum") == new.detail("checksum")) | ~old.present)
        return np.asarray(self.is_set[rows] & ~same)

    def is_rounded(self, samples: Samples, rows: Ints) -> Flags:
        """Says which numbers are the stored ones with their last digits lost.

        Raises an error for any other number that has lost digits, since nothing says what they were.
        """
        if self.field.kind not in ("float", "int"):
            return np.zeros(len(samples), bool)
        new = self._take(rows)
        is_rounded = are_rounded(self.old_column(samples), new)
        if (unclear := self.is_shortened[rows] & ~is_rounded).any():
            row = int(unclear.argmax())
            raise UsageError(
                f"The table gives {one_line(self.field.name)} of {one_line(samples.keys.text(row))} as about "
                f"{float(new[row]):g}, without its last digits.",
                "Give whole numbers in plain digits, or take that column out of the table.",
            )
        return is_rounded

    def laid_over(self, samples: Samples, rows: Ints, changes: Flags) -> Entries | Numbers:
        old, new = self.old_column(samples), self._take(rows)
        if self.field.is_number:
            is_missing = np.where(changes, np.ma.getmaskarray(new), np.ma.getmaskarray(old))
            return np.ma.MaskedArray(np.where(changes, new.filled(0), old.filled(0)), is_missing)
        # A value that was a file keeps its name, so that `unpack` writes the new content in its place.
        own = np.arange(len(samples))
        names = old.take_or_missing(np.where(new.present, own, -1)).names
        return Entries.concat([old, replace(new, names=names)]).take(np.where(changes, own + len(samples), own))

    def _take(self, rows: Ints) -> Any:
        return self.column.take(rows) if isinstance(self.column, Entries) else self.column[rows]
