"""Reads for a few seconds as one rank would, in a process of its own, and prints the figures."""

import json
import random
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from PIL.Image import Image

from aiinfra_data.dataset.fields import KEY, Sample
from aiinfra_data.errors import AiinfraError
from aiinfra_data.reading.decoding import decode
from aiinfra_data.reading.reader import ShardReader


class Trial(NamedTuple):
    url: str
    split: str | None
    batch: int
    seconds: float
    decode: bool | None
    workers: int = 0
    prefetch: str = "128MB"
    rank: int = 0
    ranks: int = 1
    epoch: int = 0
    step: float = 0.0
    """The trial sleeps this many seconds after each batch, as if it trained on it."""
    loose: list[list[str]] | None = None
    """If the files of some samples are given, they are read instead of the dataset."""


class Figures(NamedTuple):
    samples: int
    seconds: float
    waited: float


def run_trial(trial: Trial) -> Figures:
    """Reads an epoch, or as much as there is time for. With steps, the wait for the first batch does not count."""
    batches = _loose_batches(trial) if trial.loose else _batches(trial)
    print("ready", flush=True)
    sys.stdin.readline()  # The parent lets all ranks start together.
    samples, waited = 0, 0.0
    started = asked = time.perf_counter()
    for count in batches:
        if trial.step and not samples:
            started = asked = time.perf_counter()
        samples += count
        waited += time.perf_counter() - asked
        if trial.step:
            time.sleep(trial.step)
        asked = time.perf_counter()
        if asked - started > trial.seconds:
            break
    return Figures(samples, asked - started, waited)


def _batches(trial: Trial) -> Iterable[int]:
    reader = ShardReader(
        trial.url,
        split=trial.split,
        rank=trial.rank,
        world_size=trial.ranks,
        remainder="repeat",
        transform=_decoded if trial.decode else None,
        prefetch=trial.prefetch,
    )
    reader.set_epoch(trial.epoch)
    if not trial.workers:
        return _counted(reader, trial.batch)
    from aiinfra_data.torch import ShardLoader

    with warnings.catch_warnings(action="ignore"):
        loader = ShardLoader(reader, trial.batch, num_workers=trial.workers)
    return _batch_sizes(loader)


def _batch_sizes(loader: Iterable[Any]) -> Iterator[int]:
    """Starts the loader only when the first size is asked for, so that no worker starts before the clock does."""
    for batch in loader:
        yield len(batch[KEY])


def _loose_batches(trial: Trial) -> Iterable[int]:
    def read(paths: list[str]) -> Sample:
        sample: Sample = {}
        for number, path in enumerate(paths):
            with open(path, "rb") as file:
                sample[str(number)] = file.read()
        return _decoded(sample) if trial.decode else sample

    shuffled = random.Random(0).sample(trial.loose or [], len(trial.loose or []))
    return _counted(map(read, shuffled), trial.batch)


def _decoded(sample: Sample) -> Sample:
    """Decodes as training would, and hands on something of a crop's size."""
    return {
        name: value.crop((0, 0, 224, 224)) if isinstance(value, Image) else value
        for name, value in decode(sample).items()
    }


def _counted(samples: Iterable[Any], batch: int) -> Iterator[int]:
    remaining = iter(samples)
    while count := len(list(islice(remaining, batch))):
        yield count


if __name__ == "__main__":
    try:
        print(json.dumps(run_trial(Trial(*json.loads(sys.stdin.readline())))), flush=True)
    except AiinfraError as error:
        sys.exit(error.text)
