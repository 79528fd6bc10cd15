"""Says which row of which shard a sample's id stands for."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.stored import StoredDataset

Mask = NDArray[np.bool_]
_STEP = 2**20  # Only this many positions are held as 64-bit numbers at a time.


class RowMap:
    """Numbers the samples that are read, shard after shard. A sample's number is its id.

    Its position is its number in the whole dataset. The two differ only if `chosen`, which has an entry for each
    position, leaves samples out. The order needs only the count of each shard, which may be 0, and fetching needs only
    each shard's rows.
    """

    def __init__(self, dataset: StoredDataset, chosen: Mask | None = None) -> None:
        self._first_positions: Ints = dataset.first_ids.astype(np.int64)
        self._choose(chosen)

    def _choose(self, chosen: Mask | None) -> None:
        self._positions = None if chosen is None or chosen.all() else _positions_of(chosen)
        self.first_ids: Ints = self._first_positions
        if self._positions is not None:
            self.first_ids = self._positions.searchsorted(self._first_positions.astype(self._positions.dtype))
        self.counts: Ints = np.diff(self.first_ids)
        self.size = int(self.first_ids[-1])

    @property
    def is_whole(self) -> bool:
        return self._positions is None

    def chosen(self) -> Mask:
        """Says of each position whether its sample is read."""
        chosen = np.full(self._first_positions[-1], self.is_whole)
        if self._positions is not None:
            chosen[self._positions] = True
        return chosen

    def positions_of(self, ids: Ints) -> Ints:
        return ids if self._positions is None else self._positions[ids].astype(np.int64)

    def shards_of(self, ids: Ints) -> Ints:
        return np.searchsorted(self.first_ids, ids, side="right") - 1

    def locate(self, sample_id: int) -> tuple[int, int]:
        """Returns the shard and the row of one id, without the cost of a call to numpy."""
        position = sample_id if self._positions is None else self._positions.item(sample_id)
        shard = bisect_right(self._first_position_list, position) - 1
        return shard, position - self._first_position_list[shard]

    def pieces(self, sorted_ids: Ints, widest: Callable[[int], int]) -> Iterator[tuple[int, Ints]]:
        """Yields a shard and some of its rows at a time. They lie within `widest(shard)` rows of the first.

        An id that is given several times gives its row as often, in one piece.
        """
        positions, firsts = self.positions_of(sorted_ids), self._first_position_list
        done = 0
        while done < len(positions):
            shard, row = self.locate(int(sorted_ids[done]))
            stop = int(positions.searchsorted(min(firsts[shard] + row + widest(shard), firsts[shard + 1])))
            yield shard, positions[done:stop] - firsts[shard]
            done = stop

    def all_pieces(self, widest: Callable[[int], int]) -> Iterator[tuple[int, Ints]]:
        """Yields the pieces of all ids in order, without holding all the ids."""
        for first, stop in pairwise(self.first_ids.tolist()):
            for start in range(first, stop, _STEP):
                yield from self.pieces(np.arange(start, min(start + _STEP, stop)), widest)

    @cached_property
    def _first_position_list(self) -> list[int]:
        return list(map(int, self._first_positions))

    def __getstate__(self) -> tuple[Ints, NDArray[np.uint8] | None]:
        """A spawned worker is sent one bit for each position."""
        return self._first_positions, None if self.is_whole else np.packbits(self.chosen())

    def __setstate__(self, state: tuple[Ints, NDArray[np.uint8] | None]) -> None:
        self._first_positions, bits = state
        self._choose(None if bits is None else np.unpackbits(bits, count=int(self._first_positions[-1])).view(bool))


def _positions_of(chosen: Mask) -> Ints:
    positions: Ints = np.empty(np.count_nonzero(chosen), np.int32 if len(chosen) < 2**31 else np.int64)
    done = 0
    for first in range(0, len(chosen), _STEP):
        found = np.flatnonzero(chosen[first : first + _STEP]) + first
        positions[done : done + len(found)] = found
        done += len(found)
    return positions
