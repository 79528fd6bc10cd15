"""Keeps the size that each sample's main picture had before `--resize`, so that its boxes can be scaled."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.fields import Field
from aiinfra_data.sources.corpus import Corpus

NO_SIZE = (0, 0)
"""This stands for a sample with no picture, whose size is stored as missing."""


def main_first(pictures: Collection[str], masks: Collection[str]) -> list[str]:
    """Orders fields of pictures so that the main one comes first: `image`, then the other photos, then the masks."""
    return sorted(pictures, key=lambda name: (name in masks, name != "image"))


def with_original_sizes(corpus: Corpus, sizes: Ints) -> Corpus:
    """Adds each sample's width and height. A size that an earlier pack recorded stays, since the boxes go by it."""
    samples = corpus.samples
    names = corpus.size_fields or _free_names([field.name for field in samples.fields])
    for name, sides in zip(names, sizes.T, strict=True):
        earlier = samples.numbers[name].filled(0) if corpus.size_fields else 0
        first = np.where(earlier, earlier, sides)
        samples = samples.with_field(Field(name, "int"), np.ma.MaskedArray(first, mask=first == 0))
    return replace(corpus, samples=samples, size_fields=names)


def _free_names(taken: Sequence[str]) -> tuple[str, ...]:
    endings = (f"_{number}" if number > 1 else "" for number in count(1))
    pairs = ((f"original_width{ending}", f"original_height{ending}") for ending in endings)
    return next(pair for pair in pairs if set(pair).isdisjoint(taken))
