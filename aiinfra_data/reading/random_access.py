"""Gives random access to a packed dataset."""

import logging
import operator
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from aiinfra_data.base.sizes import GB
from aiinfra_data.dataset.fields import unlabelled_note
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.reading.fetch.fetcher import Fetcher, choose_fields
from aiinfra_data.reading.holding import hold
from aiinfra_data.reading.rows import RowMap
from aiinfra_data.reading.seeding import Transform
from aiinfra_data.reading.view import View
from aiinfra_data.stores import Location

log = logging.getLogger("aiinfra_data")
_INDEX_MEMORY = GB // 2


def open_split(url: Location, split: str | None) -> StoredDataset:
    dataset = StoredDataset.open(url).split(split)
    if dataset.manifest.unlabelled:
        log.warning("%s: %s", dataset.url, unlabelled_note(dataset.manifest.unlabelled, dataset.manifest.split))
    return dataset


class PackedDataset:
    """Offers `len(data)` and `data[i]`, for samplers and for looking. A whole epoch is faster through `ShardReader`.

    Args:
        url: The folder or URL of a packed dataset.
        split: The split to read. It may be left out if there is only one.
        fields: The names of the fields to read. By default all are read, and `__key__` always is.
        transform: A function that is called with each sample. Its result is returned in place of the sample.

    Attributes:
        classes: The names of the classes, in the order of their labels.
        fields: The names of the fields that are read.
    """

    def __init__(
        self,
        url: Location,
        /,
        *,
        split: str | None = None,
        fields: Sequence[str] | None = None,
        transform: Transform | None = None,
    ) -> None:
        dataset = open_split(url, split).whole()
        self._view = View(dataset, choose_fields(dataset.manifest, fields), RowMap(dataset))
        self.transform = transform
        self.classes = list(self._view.dataset.manifest.classes)
        self.fields = [field.name for field in self._view.fields]

    def __len__(self) -> int:
        return self._view.rows.size

    def __getitem__(self, position: int) -> Any:
        position = operator.index(position)
        if not -len(self) <= position < len(self):
            raise IndexError(f"There is no sample {position:,}: the dataset has {len(self):,}.")
        shard, row = self._view.rows.locate(position % len(self))
        sample = self._fetcher.read_row(shard, row)
        return self.transform(sample) if self.transform else sample

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    @property
    def dataset_url(self) -> str:
        """Tells `pack` what it would be reading, so that it never replaces that. It is not for other callers."""
        return self._view.dataset.url

    @property
    def view(self) -> View:
        """Tells readers and `pack` which samples are chosen, and their weights. It is not for other callers."""
        return self._view

    def __repr__(self) -> str:
        return f"PackedDataset({self._view.dataset.url!r}, samples={len(self)}, fields={self.fields})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_fetcher"}

    @cached_property
    def _fetcher(self) -> Fetcher:
        hold(self._view.dataset, holder=self)
        largest = max(shard.index_bytes for shard in self._view.dataset.manifest.shards)
        return Fetcher(self._view.dataset, self._view.fields, indexes=max(2, _INDEX_MEMORY // largest))
