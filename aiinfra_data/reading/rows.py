"""Says which row of which shard a sample's id stands for."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.stored import StoredDataset


class RowMap:
    """Numbers the samples that are read, shard after shard. A sample's number is its id.

    The order needs only the count of each shard, and fetching needs only each shard's rows.
    """

    def __init__(self, dataset: StoredDataset) -> None:
        self.counts: Ints = np.array([shard.samples for shard in dataset.manifest.shards], np.int64)
        self.first_ids: Ints = np.concatenate([[0], np.cumsum(self.counts)])
        self.size = int(self.first_ids[-1])

    def shards_of(self, ids: Ints) -> Ints:
        return np.searchsorted(self.first_ids, ids, side="right") - 1

    def locate(self, sample_id: int) -> tuple[int, int]:
        """Returns the shard and the row of one id, without the cost of a call to numpy."""
        shard = bisect_right(self._first_id_list, sample_id) - 1
        return shard, sample_id - self._first_id_list[shard]

    def pieces(self, sorted_ids: Ints, widest: Callable[[int], int]) -> Iterator[tuple[int, Ints]]:
        """Yields a shard and some of its rows at a time. They lie within `widest(shard)` rows of the first."""
        done = 0
        while done < len(sorted_ids):
            shard, row = self.locate(int(sorted_ids[done]))
            first_id = self._first_id_list[shard]
            stop = int(sorted_ids.searchsorted(min(first_id + row + widest(shard), self._first_id_list[shard + 1])))
            yield shard, sorted_ids[done:stop] - first_id
            done = stop

    @cached_property
    def _first_id_list(self) -> list[int]:
        return list(map(int, self.first_ids))
