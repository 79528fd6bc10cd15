"""Small datasets that change, for the tests of staging and reading them. A sample's key and label are its number."""

import random

from aiinfra_data import PackedDataset, pack, remove
from aiinfra_data.dataset.stored import StoredDataset


def content(number):
    return random.Random(number).randbytes(500)


def rows(numbers, split=None):
    return [
        {"__key__": str(n), "data": content(n), "label": n} | ({"__split__": split} if split else {}) for n in numbers
    ]


def create(url="data", **splits):
    """Packs 60 samples, or the numbers that each split is given, in order and with 15 in a shard."""
    samples = [row for name, numbers in splits.items() for row in rows(numbers, name)] or rows(range(60))
    pack(samples, url, shard_size="32KB", shuffle=False, workers=1)
    return url


def add(url, numbers, split=None):
    pack(rows(numbers), url, append=True, split=split, workers=1)


def drop(url, *numbers):
    remove(url, [str(number) for number in numbers], workers=1)


def numbers_in(url):
    """Reads every sample, and gives the numbers of each split."""
    names = StoredDataset.open(url).manifest.splits or [None]
    return {name: sorted(sample["label"] for sample in PackedDataset(url, split=name)) for name in names}
