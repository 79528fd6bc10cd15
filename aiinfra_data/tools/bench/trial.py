"""Reads for a few seconds as one rank would, and prints the figures. A `Runner` starts this as a process."""

import json
import random
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from PIL.Image import Image

from aiinfra_data.dataset.fields import KEY, Sample
from aiinfra_data.errors import AiinfraError
from aiinfra_data.reading.decoding import decode
from aiinfra_data.reading.reader import ShardReader

if TYPE_CHECKING:
    from aiinfra_data.torch import ShardLoader

CROP = 224
_SHARES = ("read_share", "transform_share", "collate_share")


class Trial(NamedTuple):
    url: str
    split: str | None
    batch: int
    seconds: float
    decode: bool | None
    pictures: Sequence[str] = ()
    """These fields get a random resized crop, which needs torch. If there are none, Pillow does any decoding."""
    one_picture_each: bool = False
    """If every sample has the one picture, the loader can crop it straight into its batch."""
    workers: int = 0
    prefetch: str = "128MB"
    rank: int = 0
    ranks: int = 1
    epoch: int = 0
    endless: bool = False
    """If this is set, the loader reads one epoch after another until the time is up."""
    step: float = 0.0
    """The trial sleeps this many seconds after each batch, as if it trained on it."""
    loose: list[dict[str, str]] | None = None
    """If the files of some samples are given by field, they are read instead of the dataset."""
    storage_options: dict[str, Any] | None = None
    """These may hold secrets, so a trial reaches its process only through a pipe."""


class Figures(NamedTuple):
    samples: int
    seconds: float
    waited: float
    shares: dict[str, float]
    """Says how the workers' time was split, under the names that `loader.stats` has. It is empty without a loader."""

    @property
    def rate(self) -> float:
        return self.samples / self.seconds


def run_trial(trial: Trial) -> Figures:
    """Reads an epoch, or as much as there is time for. With steps, the wait for the first batch does not count."""
    loader = None
    if trial.loose:
        batches = _counted(_loose_samples(trial.loose, _transform(trial)), trial.batch)
    elif trial.workers or trial.pictures:
        loader = _loader(trial)
        batches = _batch_sizes(loader, trial.endless)
    else:
        batches = _counted(_reader(trial), trial.batch)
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
    shares = {} if loader is None else {name: getattr(loader.stats, name) for name in _SHARES}
    return Figures(samples, asked - started, waited, shares)


def _transform(trial: Trial) -> Callable[[Sample], Sample] | None:
    if not trial.pictures:
        return _decoded if trial.decode else None
    import torch

    from aiinfra_data.vision import RandomResizedCrop

    torch.set_num_threads(1)  # A worker has one thread, and so has a rank under torchrun.
    crops = {name: RandomResizedCrop(CROP, flip=0.5, images=[name], masks=[]) for name in trial.pictures}
    return crops[trial.pictures[0]] if trial.one_picture_each else partial(_each_cropped, crops)


def _each_cropped(crops: Mapping[str, Callable[[Sample], Sample]], sample: Sample) -> Sample:
    """Gives each picture a crop of its own, since they may differ in size or be missing."""
    for name, crop in crops.items():
        if sample.get(name) is not None:
            sample = crop(sample)
    return sample


def _decoded(sample: Sample) -> Sample:
    """Decodes with Pillow, and hands on something of a crop's size."""
    return {
        name: value.crop((0, 0, CROP, CROP)) if isinstance(value, Image) else value
        for name, value in decode(sample).items()
    }


def _reader(trial: Trial) -> ShardReader:
    reader = ShardReader(
        trial.url,
        split=trial.split,
        rank=trial.rank,
        world_size=trial.ranks,
        remainder="repeat",
        transform=_transform(trial),
        prefetch=trial.prefetch,
        storage_options=trial.storage_options,
    )
    reader.set_epoch(trial.epoch)
    return reader


def _loader(trial: Trial) -> "ShardLoader":
    from aiinfra_data.torch import ShardLoader

    with warnings.catch_warnings(action="ignore"):
        return ShardLoader(_reader(trial), trial.batch, num_workers=trial.workers)


def _batch_sizes(loader: Iterable[Any], endless: bool) -> Iterator[int]:
    """Starts the loader only when the first size is asked for, so that no worker starts before the clock does."""
    while True:
        for batch in loader:
            yield len(batch[KEY])
        if not endless:
            return


def _loose_samples(loose: list[dict[str, str]], transform: Callable[[Sample], Sample] | None) -> Iterator[Sample]:
    def read(files: dict[str, str]) -> Sample:
        sample: Sample = {}
        for name, path in files.items():
            with open(path, "rb") as file:
                sample[name] = file.read()
        return transform(sample) if transform else sample

    return map(read, random.Random(0).sample(loose, len(loose)))


def _counted(samples: Iterable[Any], batch: int) -> Iterator[int]:
    remaining = iter(samples)
    while count := len(list(islice(remaining, batch))):
        yield count


def _serve() -> None:
    """Runs the trial on each line of stdin."""
    while line := sys.stdin.readline():
        figures = run_trial(Trial(*json.loads(line)))
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    try:
        _serve()
    except AiinfraError as error:
        sys.exit(error.text)
