"""What a preview shows: a few samples, and the labels and sizes of many."""

from typing import NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints, Purpose, permutation
from aiinfra_data.dataset.fields import LABEL, NO_LABEL, Field, Sample
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.reading.fetch.fetcher import Fetcher

_MOST_SHARDS = 64  # Of a larger dataset, the charts show a sample of the shards.


class Survey(NamedTuple):
    title: str
    fields: tuple[Field, ...]
    samples: list[tuple[str, Sample]]
    """Each with the name of its class."""
    class_counts: dict[str, int]
    sizes: Ints


def survey(dataset: StoredDataset, count: int, seed: int) -> Survey:
    manifest = dataset.manifest
    held = np.flatnonzero(dataset.part.pieces(dataset.first_ids)[1])
    numbers = held[permutation(len(held), Purpose.SHARDS, seed)[:_MOST_SHARDS]].tolist()
    fetcher = Fetcher(dataset, manifest.fields, indexes=_MOST_SHARDS)
    indexes = [fetcher.index(number) for number in numbers]
    sizes = np.concatenate([index.payload() for index in indexes])
    labelled = Field(LABEL, "int") in manifest.fields
    labels = np.concatenate([index.numbers[LABEL].filled(NO_LABEL) for index in indexes]) if labelled else sizes * 0

    def name(label: int) -> str:
        known = 0 <= label < len(manifest.classes)
        return "" if not labelled else manifest.classes[label] if known else "no label" if label < 0 else str(label)

    chosen = permutation(len(sizes), Purpose.WINDOW, seed)[:count]
    starts = np.cumsum([0, *(len(index.keys) for index in indexes)])
    samples = []
    for position in sorted(chosen.tolist(), key=lambda position: labels[position]):
        shard = int(np.searchsorted(starts, position, side="right")) - 1
        samples.append((name(labels[position]), fetcher.read_row(numbers[shard], position - int(starts[shard]))))
    found, counts = np.unique(labels, return_counts=True)
    class_counts = dict.fromkeys(manifest.classes, 0) | dict(
        zip(map(name, found.tolist()), counts.tolist(), strict=True)
    )
    title = f"{'/'.join(dataset.url.split('/')[-2 if manifest.split else -1 :])}: {manifest.samples:,} samples"
    title += f", {len(manifest.classes):,} classes" * bool(manifest.classes)
    title += f" (charts of {len(sizes):,})" * (len(sizes) < manifest.samples)
    return Survey(title, manifest.fields, samples, class_counts if labelled else {}, sizes)
