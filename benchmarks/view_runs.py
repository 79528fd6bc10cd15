"""Reads one epoch of a view or a mix, or makes one view of a large dataset. It prints its seconds last.

python -m benchmarks.view_runs NAME PATH...
"""

import sys
import time
from collections.abc import Callable

import numpy as np

from aiinfra_data import Mix, PackedDataset, ShardReader

SHARES = (0.7, 0.2, 0.1)
KEYS_LEFT_OUT = 100_000


def _unevenly_weighted(data: PackedDataset) -> PackedDataset:
    return data.weighted(np.random.default_rng(0).lognormal(0, 1, len(data)))


READERS: dict[str, Callable[..., ShardReader]] = {
    "plain": ShardReader,
    "half": lambda path: ShardReader(PackedDataset(path).subset(0.5)),
    "weights": lambda path: ShardReader(_unevenly_weighted(PackedDataset(path))),
    "mix": lambda *paths: ShardReader(Mix(list(zip(map(PackedDataset, paths), SHARES, strict=True)))),
}


def made_up_key(position: int) -> str:
    return f"n{position % 1000:08d}/n{position % 1000:08d}_{position}.JPEG"


def _high_scores(data: PackedDataset) -> PackedDataset:
    from pyarrow.compute import field

    return data.where(field("score") > 0.5)


CHOICES: dict[str, Callable[[PackedDataset], PackedDataset]] = {
    "where": _high_scores,
    "without": lambda data: data.without(map(made_up_key, range(0, len(data), len(data) // KEYS_LEFT_OUT))),
    "subset": lambda data: data.subset(0.5),
    "weighted": lambda data: data.weighted("balanced"),
}

if __name__ == "__main__":
    name, *paths = sys.argv[1:]
    started = time.perf_counter()
    if name in CHOICES:
        print(len(ShardReader(CHOICES[name](PackedDataset(*paths)))), time.perf_counter() - started)
    else:
        count = sum(1 for sample in READERS[name](*paths) if len(sample["image"]))
        print(count, time.perf_counter() - started)
