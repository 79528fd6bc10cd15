"""Holds a list of files for each sample, as rows of the listing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from aiinfra_data.base.arithmetic import runs_from
from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.sample_table import MISSING


@dataclass(frozen=True, eq=False)
class ListedRows:
    rows: Ints
    """Holds the items of all lists, end to end."""
    counts: Ints
    """Holds the length of each list, or MISSING where a sample has none."""
    holes: dict[int, str]
    """Says by sample which file its list lacks. Such a sample cannot be packed."""

    @classmethod
    def of(cls, lists: Iterable[Sequence[int] | None], holes: dict[int, str]) -> "ListedRows":
        counts = []

        def items() -> Iterable[int]:
            for each in lists:
                counts.append(MISSING if each is None else len(each))
                yield from each or ()

        rows = np.fromiter(items(), np.int64)
        return cls(rows, np.array(counts, np.int64), holes)

    @classmethod
    def concat(cls, parts: Sequence["ListedRows"]) -> "ListedRows":
        firsts = np.cumsum([0, *(len(part.counts) for part in parts)]).tolist()
        holes = {first + at: why for part, first in zip(parts, firsts, strict=False) for at, why in part.holes.items()}
        return cls(
            np.concatenate([part.rows for part in parts]), np.concatenate([part.counts for part in parts]), holes
        )

    def take(self, chosen: Ints) -> "ListedRows":
        """Gives no list for the number -1."""
        lengths = np.maximum(self.counts, 0)
        starts = np.append(np.cumsum(lengths) - lengths, 0)[chosen]
        counts = np.append(self.counts, MISSING)[chosen]
        with_holes = np.flatnonzero(np.isin(chosen, list(self.holes))).tolist()
        holes = {at: self.holes[int(chosen[at])] for at in with_holes}
        return ListedRows(self.rows[runs_from(starts, np.maximum(counts, 0))], counts, holes)

    def first_difference(self, other: "ListedRows") -> int | None:
        """Returns the position of a list that is not the other's there, or None if all are the same."""
        if (self.counts != other.counts).any():
            return int((self.counts != other.counts).argmax())
        if (self.rows != other.rows).any():
            ends = np.cumsum(np.maximum(self.counts, 0))
            return int(ends.searchsorted((self.rows != other.rows).argmax(), side="right"))
        return None
