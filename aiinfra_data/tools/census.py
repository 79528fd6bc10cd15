"""Counts a dataset's classes and equal files for `info`, in one pass over its indexes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Hashes, Ints
from aiinfra_data.base.sizes import MB, format_size
from aiinfra_data.dataset.equal_files import (
    Repeats,
    compared_checksums,
    count_repeats,
    describe_repeats,
    in_order_of_use,
    main_field,
)
from aiinfra_data.dataset.fields import LABEL, NO_LABEL, Field
from aiinfra_data.dataset.manifest import Shard
from aiinfra_data.dataset.parts import WHOLE
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import DatasetError, StoreError, first_line
from aiinfra_data.host.threads import map_in_threads

_MOST_LOCAL_BYTES, _MOST_REMOTE_BYTES, _MOST_REMOTE_FILES = 256 * MB, 32 * MB, 500
_MOST_NUMBERS = 10_000  # With more distinct labels than this and no class names, they are hardly classes.
_THREADS = 8
_NOT_COUNTED = "Classes and equal files were not counted"


class Histogram(NamedTuple):
    labels: Ints
    """They are distinct, and in ascending order."""
    counts: Ints

    @classmethod
    def total(cls, histograms: Sequence["Histogram"]) -> "Histogram":
        labels, places = np.unique(np.concatenate([each.labels for each in histograms]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([each.counts for each in histograms]))
        return cls(labels, counts.astype(np.int64))


@dataclass(frozen=True)
class Census:
    notes: list[str]
    labels: dict[str, list[Histogram]] = field(default_factory=dict)
    """Gives the labels of each shard by the name of its split, if they stand for classes."""
    class_counts: dict[str, dict[str, int]] | None = None
    repeats: list[Repeats] | None = None


def take_census(dataset: StoredDataset, splits: Sequence[StoredDataset], wanted: bool | None) -> Census:
    """If `wanted` is None, it counts only where that is quick. What keeps it from counting is a note, and no error."""
    if wanted is False:
        return Census([])
    if any(split.part != WHOLE for split in splits):
        return Census([f"{_NOT_COUNTED}, since only a part is here."] if wanted else [])
    sizes = [shard.index_bytes for split in splits for shard in split.shards]
    is_small = sum(sizes) <= _MOST_REMOTE_BYTES and len(sizes) <= _MOST_REMOTE_FILES
    if not (wanted or is_small or (dataset.store.is_local and sum(sizes) <= _MOST_LOCAL_BYTES)):
        cost = f"{format_size(sum(sizes))} of indexes in {len(sizes):,} files"
        return Census([f"{_NOT_COUNTED}, since that reads {cost}. Add --counts to count them."])
    try:
        return _count(dataset, splits)
    except (DatasetError, StoreError) as error:
        return Census([f"{_NOT_COUNTED}: {first_line(error)}"])


def _count(dataset: StoredDataset, splits: Sequence[StoredDataset]) -> Census:
    compared, classes = main_field(splits), dataset.manifest.classes
    checksums: dict[str, list[Hashes]] = {}
    labels: dict[str, list[Histogram]] = {}
    for split in in_order_of_use(splits):
        found = list(map_in_threads(partial(_read, split, compared), split.shards, _THREADS))
        checksums[split.manifest.split] = [each for each, _ in found]
        labels[split.manifest.split] = [each for _, each in found if each is not None]
    totals = {name: Histogram.total(shards) for name, shards in labels.items() if shards}
    if not classes and any(len(total.labels) > _MOST_NUMBERS for total in totals.values()):
        totals = {}
    repeats = count_repeats(checksums)
    names = [split.manifest.split for split in splits]
    return Census(
        notes=describe_repeats(repeats, compared, dataset.url) if compared else [],
        labels={name: labels[name] for name in totals},
        class_counts={name: _by_class(totals[name], classes) if name in totals else {} for name in names},
        repeats=repeats,
    )


def _read(split: StoredDataset, compared: Field | None, shard: Shard) -> tuple[Hashes, Histogram | None]:
    index = split.read_index(shard)
    checksums = compared_checksums(index, compared) if compared else np.zeros(0, np.uint64)
    if Field(LABEL, "int") not in split.manifest.fields:
        return checksums, None
    return checksums, Histogram(*np.unique(index.numbers[LABEL].filled(NO_LABEL), return_counts=True))


def _by_class(total: Histogram, classes: Sequence[str]) -> dict[str, int]:
    counts = dict.fromkeys(classes, 0)
    for label, count in zip(total.labels.tolist(), total.counts.tolist(), strict=True):
        if label != NO_LABEL:
            name = classes[label] if 0 <= label < len(classes) else str(label)
            counts[name] = counts.get(name, 0) + count
    return counts
