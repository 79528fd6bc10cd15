"""Says which row of which shard a sample's id stands for."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from aiinfra_data.base.arithmetic import ceil_div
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

    def rows_of(self, shard: int, ids: Ints) -> Ints:
        """Returns the rows of ids that all lie in this shard."""
        return np.asarray(ids - self.first_ids[shard])

    def locate(self, sample_id: int) -> tuple[int, int]:
        """Returns the shard and the row of one id, without the cost of a call to numpy."""
        shard = bisect_right(self._first_id_list, sample_id) - 1
        return shard, sample_id - self._first_id_list[shard]

    def pieces(self, sorted_ids: Ints, most: int) -> Iterator[tuple[int, Ints]]:
        """Yields a shard and at most `most` of its rows at a time. A gap of more than `most` ids also ends a piece."""
        shards = self.shards_of(sorted_ids)
        breaks = np.flatnonzero((np.diff(shards) > 0) | (np.diff(sorted_ids) > most)) + 1
        for first, run in zip([0, *breaks.tolist()], np.split(sorted_ids, breaks), strict=True):
            shard = int(shards[first])
            for rows in np.array_split(self.rows_of(shard, run), ceil_div(len(run), most)):
                yield shard, rows

    @cached_property
    def _first_id_list(self) -> list[int]:
        return list(map(int, self.first_ids))
