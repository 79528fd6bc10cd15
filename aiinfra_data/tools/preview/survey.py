"""Gathers what a preview shows: a few samples, and the labels and sizes of many."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints, Purpose, permutation
from aiinfra_data.dataset.fields import LABEL, NO_LABEL, Field, Sample
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.reading.fetch.fetcher import Fetcher
from aiinfra_data.tools.named_samples import Place, rows_by_shard

_MOST_SHARDS = 64  # The charts of a larger dataset show only this many of its shards.


class Survey(NamedTuple):
    title: str
    fields: tuple[Field, ...]
    samples: list[tuple[str, Sample]]
    """Each sample comes with the name of its class."""
    class_counts: dict[str, int]
    sizes: Ints


def survey(dataset: StoredDataset, count: int, seed: int) -> Survey:
    """Chooses `count` samples at random, and sorts them by their label."""
    manifest = dataset.manifest
    _, samples_here = dataset.part.pieces(dataset.first_ids)
    held = np.flatnonzero(samples_here)
    shard_numbers = held[permutation(len(held), Purpose.SHARDS, seed)[:_MOST_SHARDS]].tolist()
    fetcher = Fetcher(dataset, manifest.fields, indexes=_MOST_SHARDS)
    indexes = [fetcher.index(number) for number in shard_numbers]
    sizes = np.concatenate([index.payload() for index in indexes])
    chosen = permutation(len(sizes), Purpose.WINDOW, seed)[:count].tolist()

    captions = dict.fromkeys(chosen, "")
    class_counts: dict[str, int] = {}
    if Field(LABEL, "int") in manifest.fields:
        labels = np.concatenate([index.numbers[LABEL].filled(NO_LABEL) for index in indexes])
        chosen.sort(key=lambda position: labels[position])
        captions = {position: _class_name(labels[position], manifest.classes) for position in chosen}
        class_counts = dict.fromkeys(manifest.classes, 0)
        for label, members in zip(*np.unique(labels, return_counts=True), strict=True):
            class_counts[_class_name(label, manifest.classes)] = int(members)

    starts = np.cumsum([0, *(len(index.keys) for index in indexes)])
    samples = []
    for position in chosen:
        shard = int(np.searchsorted(starts, position, side="right")) - 1
        samples.append((captions[position], fetcher.read_row(shard_numbers[shard], position - int(starts[shard]))))
    return Survey(_title(dataset, charted=len(sizes)), manifest.fields, samples, class_counts, sizes)


def survey_of(dataset: StoredDataset, places: Sequence[Place]) -> Survey:
    """Reads just these samples, and keeps their order."""
    manifest = dataset.manifest
    read: dict[Place, tuple[Sample, int]] = {}
    for (split, shard), rows in rows_by_shard(places).items():
        fetcher, number = Fetcher(split, manifest.fields, indexes=1), split.manifest.shards.index(shard)
        sizes = fetcher.index(number).payload()
        read |= {(split, shard, row): (fetcher.read_row(number, row), sizes[row]) for row in rows.tolist()}
        fetcher.close()
    samples = [read[place][0] for place in places]
    captions, class_counts = [""] * len(samples), {}
    if Field(LABEL, "int") in manifest.fields:
        labels = (NO_LABEL if sample[LABEL] is None else sample[LABEL] for sample in samples)
        captions = [_class_name(label, manifest.classes) for label in labels]
        class_counts = dict(Counter(captions))
    return Survey(
        f"{_name(dataset)}: {len(samples):,} chosen by key",
        manifest.fields,
        list(zip(captions, samples, strict=True)),
        class_counts,
        np.array([size for _, size in read.values()]),
    )


def _class_name(label: int, classes: Sequence[str]) -> str:
    if label < 0:
        return "no label"
    return classes[label] if label < len(classes) else str(label)


def _name(dataset: StoredDataset) -> str:
    folders = dataset.url.split("/")
    return "/".join(folders[-2:]) if dataset.manifest.split else folders[-1]


def _title(dataset: StoredDataset, charted: int) -> str:
    manifest = dataset.manifest
    title = f"{_name(dataset)}: {manifest.samples:,} samples"
    if manifest.classes:
        title += f", {len(manifest.classes):,} classes"
    if charted < manifest.samples:
        title += f" (charts of {charted:,})"
    return title
