"""Gives random access to a packed dataset, and makes views of it."""

import copy
import operator
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self

from aiinfra_data.base.sizes import GB
from aiinfra_data.dataset.selection import Selection
from aiinfra_data.errors import UsageError, some_of
from aiinfra_data.reading.choosing.arrays import as_mask
from aiinfra_data.reading.choosing.keys import KEY_TYPES, Key, KeyFinder, key_set, key_text, mask_of_keys
from aiinfra_data.reading.choosing.subset import random_mask
from aiinfra_data.reading.choosing.weights import narrowed, weighted
from aiinfra_data.reading.fetch.fetcher import Fetcher, choose_fields
from aiinfra_data.reading.holding import hold
from aiinfra_data.reading.opening import open_split
from aiinfra_data.reading.rows import RowMap
from aiinfra_data.reading.seeding import Transform
from aiinfra_data.reading.view import View
from aiinfra_data.stores import Location, StorageOptions, Store

_INDEX_MEMORY = GB // 2


class PackedDataset:
    """Offers `len(data)`, `data[i]`, `data[key]` and `key in data`. A whole epoch is faster through `ShardReader`.

    `where`, `only`, `without`, `subset` and `weighted` each return a view, and leave this dataset as it is. A view is
    a `PackedDataset` too, with its samples in their stored order. `ShardReader` and `pack` take one.

    Args:
        url: The folder or URL of a packed dataset.
        split: The split to read. It may be left out if there is only one.
        fields: The names of the fields to read. By default all are read, and `__key__` always is.
        transform: A function that is called with each sample. Its result is returned in place of the sample.
        storage_options: The settings with which a URL is reached, such as `{"endpoint_url": "https://host:9000"}`.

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
        storage_options: StorageOptions | None = None,
    ) -> None:
        dataset = open_split(url, split, storage_options).whole()
        self._view = View(dataset, choose_fields(dataset.manifest, fields), RowMap(dataset))
        self._is_view = False
        self.transform = transform
        self.classes = list(self._view.dataset.manifest.classes)
        self.fields = [field.name for field in self._view.fields]

    def __len__(self) -> int:
        return self._view.rows.size

    def __getitem__(self, position: int | Key) -> Any:
        """Returns a sample by its position, or by its key. So `data["12"]` and `data[12]` may differ."""
        if type(position) is not int:
            position = self._id_of(key_text(position)) if isinstance(position, KEY_TYPES) else operator.index(position)
        if not -len(self) <= position < len(self):
            raise IndexError(f"There is no sample {position:,}: the dataset has {len(self):,}.")
        shard, row = self._view.rows.locate(position % len(self))
        sample = self._fetcher.read_row(shard, row)
        return self.transform(sample) if self.transform else sample

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, key: object) -> bool:
        """Says whether a sample has this key. Anything that is not text is compared with the samples themselves."""
        return bool(self._ids_of(key_text(key))) if isinstance(key, KEY_TYPES) else key in iter(self)

    def table(self, fields: Sequence[str] | None = None) -> Any:
        """Returns a pyarrow table with a row for each sample, in order. The transform is not applied.

        Args:
            fields: The columns besides `__key__`. By default they are the number fields, and a column such as
                `image.bytes` with the size of each other field. Those come from the indexes alone. Any other field
                that is named here is read from the shards.
        """
        from aiinfra_data.reading.choosing.columns import table  # Most readers need not import pyarrow.

        return table(self._view, fields)

    def where(self, condition: Any) -> Self:
        """Returns a view of the samples for which a condition is true. Null counts as false.

        Args:
            condition: A pyarrow expression over the columns that `table` can give, or a boolean array with an entry
                for each sample.
        """
        arrow = sys.modules.get("pyarrow.compute")  # Whoever has an expression has imported it.
        if arrow is None or not isinstance(condition, arrow.Expression):
            return self._with_view(narrowed(self._view, as_mask(condition, self._view.rows.size)))
        from aiinfra_data.reading.choosing.columns import mask_of_expression

        return self._with_view(narrowed(self._view, mask_of_expression(self._view, condition)))

    def only(self, keys: Key | Iterable[Key]) -> Self:
        """Returns a view of the samples that have these keys.

        Args:
            keys: One key, or any iterable of keys. One that no sample here has is an error.
        """
        return self._with_view(narrowed(self._view, mask_of_keys(self._view, key_set(keys), may_lie_outside=False)))

    def without(self, keys: Key | Iterable[Key]) -> Self:
        """Returns a view of the samples that have none of these keys.

        Args:
            keys: One key, or any iterable of keys. One that is not in the whole split is an error.
        """
        return self._with_view(narrowed(self._view, ~mask_of_keys(self._view, key_set(keys), may_lie_outside=True)))

    def subset(self, size: float, seed: int = 0) -> Self:
        """Returns a view of randomly chosen samples. With one seed, a smaller subset lies within a larger one.

        Args:
            size: A float is a share from 0.0 to 1.0, which is rounded to whole samples. An int is a count.
            seed: Chooses the samples, alike on every machine.
        """
        return self._with_view(narrowed(self._view, random_mask(self._view.rows, size, seed)))

    def weighted(self, weights: Any) -> Self:
        """Returns a view whose samples `ShardReader` gives in proportion to their weights. All else ignores them.

        Args:
            weights: `"balanced"` gives every class the same share. Otherwise give the name of a number field, or an
                array with a number for each sample. They take the place of any earlier weights.
        """
        return self._with_view(weighted(self._view, weights))

    @property
    def dataset_stores(self) -> list[Store]:
        """Tells `pack` what it would be reading, so that it never replaces that. It is not for other callers."""
        return [self._view.dataset.store]

    @property
    def view(self) -> View:
        """Tells readers and `pack` which samples are chosen, and their weights. It is not for other callers."""
        return self._view

    def selection_to_pack(self) -> Selection | None:
        """Tells `pack` which stored samples to copy, or None if it must iterate. It is not for other callers."""
        view = self._view
        if view.weights is not None:
            raise UsageError(
                "A pack cannot hold the weights of a view.", "Pack it without them, and weight the result."
            )
        methods = ("__len__", "__getitem__", "__iter__")
        is_as_stored = all(getattr(type(self), name) is getattr(PackedDataset, name) for name in methods)
        # A dataset that is no view has always been packed as an iterable, and reruns of such packs must still match.
        if self._is_view and is_as_stored and not self.transform:
            return Selection(view.dataset, view.fields, view.rows.chosen())
        return None

    def __repr__(self) -> str:
        weights = "" if self._view.weights is None else ", weighted"
        return f"PackedDataset({self._view.dataset.url!r}, samples={len(self)}, fields={self.fields}{weights})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_fetcher", "_key_finder")}

    def _with_view(self, view: View) -> Self:
        other = copy.copy(self)
        other._view, other._is_view = view, True
        other.classes, other.fields = list(self.classes), list(self.fields)
        return other

    def _id_of(self, key: str) -> int:
        ids = self._ids_of(key)
        if not ids:
            advice = f" For the sample at that position, use data[{key}]." if key.isdecimal() else ""
            raise KeyError(f"No sample of this {'view' if self._is_view else 'dataset'} has the key {key!r}.{advice}")
        if len(ids) > 1:
            raise UsageError(
                f"{len(ids):,} samples have the key {key!r}: those at {some_of(list(map(str, ids)))}.",
                "Take one by its position, or all of them with `only`.",
            )
        return ids[0]

    def _ids_of(self, key: str) -> list[int]:
        return self._key_finder.ids(key, self._key_of)

    def _key_of(self, sample_id: int) -> str:
        shard, row = self._view.rows.locate(sample_id)
        return self._fetcher.index(shard).keys.text(row)

    @cached_property
    def _key_finder(self) -> KeyFinder:
        return KeyFinder(self._view)

    @cached_property
    def _fetcher(self) -> Fetcher:
        hold(self._view.dataset, holder=self)
        largest = max(shard.index_bytes for shard in self._view.dataset.manifest.shards)
        return Fetcher(self._view.dataset, self._view.fields, indexes=max(2, _INDEX_MEMORY // largest))
