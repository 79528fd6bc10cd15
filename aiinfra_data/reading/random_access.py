"""Random access to a packed dataset."""

import logging
import operator
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from aiinfra_data.base.sizes import GB
from aiinfra_data.dataset.fields import unlabelled_note
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.reading.fetch.fetcher import Fetcher, choose_fields
from aiinfra_data.reading.seeding import Transform
from aiinfra_data.stores import Location

log = logging.getLogger("aiinfra_data")
_INDEX_MEMORY = GB // 2


def open_split(url: Location, split: str | None) -> StoredDataset:
    dataset = StoredDataset.open(url).split(split)
    if dataset.manifest.unlabelled:
        log.warning("%s: %s", dataset.url, unlabelled_note(dataset.manifest.unlabelled, dataset.manifest.split))
    return dataset


class PackedDataset:
    """`len(data)` and `data[i]`, for samplers and for looking. An epoch is faster through `ShardReader`."""

    def __init__(
        self,
        url: Location,
        /,
        *,
        split: str | None = None,
        fields: Sequence[str] | None = None,
        transform: Transform | None = None,
    ) -> None:
        self._dataset = open_split(url, split).whole()
        self._fields = choose_fields(self._dataset.manifest, fields)
        self._first_ids: list[int] = self._dataset.first_ids.tolist()
        self.transform = transform
        self.classes = list(self._dataset.manifest.classes)
        self.fields = [field.name for field in self._fields]

    def __len__(self) -> int:
        return self._first_ids[-1]

    def __getitem__(self, position: int) -> Any:
        position = operator.index(position)
        if not -len(self) <= position < len(self):
            raise IndexError(f"There is no sample {position:,}: the dataset has {len(self):,}.")
        position %= len(self)
        shard = bisect_right(self._first_ids, position) - 1
        sample = self._fetcher.read_row(shard, position - self._first_ids[shard])
        return self.transform(sample) if self.transform else sample

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"PackedDataset({self._dataset.url!r}, samples={len(self)}, fields={self.fields})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_fetcher"}

    @cached_property
    def _fetcher(self) -> Fetcher:
        largest = max(shard.index_bytes for shard in self._dataset.manifest.shards)
        return Fetcher(self._dataset, self._fields, indexes=max(2, _INDEX_MEMORY // largest))
