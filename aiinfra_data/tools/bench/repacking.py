"""Measures what `--resize` and `--pixels` would gain, by packing some of a dataset's samples that way."""

import os
import tempfile
from collections.abc import Sequence
from statistics import median
from typing import Any

from aiinfra_data.base.sizes import MB
from aiinfra_data.dataset.fields import Sample
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import shell_command, without_secrets
from aiinfra_data.packing.job import pack
from aiinfra_data.reading.reader import ShardReader
from aiinfra_data.sources.options import ImageOptions
from aiinfra_data.tools.bench.choice import is_ahead, spread
from aiinfra_data.tools.bench.meter import ROUNDS, take_turns
from aiinfra_data.tools.bench.runner import Runner
from aiinfra_data.tools.bench.trial import Trial

_SIDE = 256
_MOST_SAMPLES = 256
_MOST_BYTES = 64 * MB


def other_packs(packed: ImageOptions) -> list[ImageOptions]:
    """Returns the ways to pack that are worth trying for a dataset that was packed with these options."""
    if packed.pixels:
        return []
    if packed.resize and packed.resize <= _SIDE:
        return [ImageOptions(resize=packed.resize, pixels=True)]
    return [ImageOptions(resize=_SIDE), ImageOptions(resize=_SIDE, pixels=True)]


def measure_packs(
    dataset: StoredDataset, base: Trial, ways: Sequence[ImageOptions], runner: Runner
) -> list[dict[str, Any]]:
    """Returns the figures of each way to pack, against the same samples as they are stored now.

    One process reads each small pack warm, again and again. With workers, so short an epoch would only time its start.
    """
    samples = _some_samples(dataset, base)
    trials, sizes = {}, {}
    with tempfile.TemporaryDirectory(prefix="aiinfra-bench-") as folder:
        for number, way in enumerate([None, *ways]):
            url = os.path.join(folder, str(number))
            pack(samples, url, format=dataset.manifest.format, images=way, progress=False, on_plan=lambda _: None)
            sizes[way] = StoredDataset.open(url).manifest.bytes
            trials[way] = base._replace(url=url, split=None, seconds=base.seconds / ROUNDS, epoch=1, endless=True)
        runs = take_turns(trials, lambda trial: runner.run(trial)[0])
    rates = {way: [run.rate for run in runs[way]] for way in runs}
    whole = sum(split.manifest.bytes for split in StoredDataset.open(base.url, base.storage_options).splits())
    return [
        {
            "options": " ".join(_flags(way)),
            "samples": len(samples),
            "gain": median(rates[way]) / median(rates[None]),
            "spread": max(spread(rates[way]), spread(rates[None])),
            "ahead": is_ahead(rates[way], rates[None]),
            "bytes": round(whole * sizes[way] / sizes[None]),
            "bytes_now": whole,
            "command": _command(without_secrets(base.url), dataset.manifest.format, way),
        }
        for way in ways
    ]


def _some_samples(dataset: StoredDataset, base: Trial) -> list[Sample]:
    """Returns the start of a shuffled epoch. Large photos are fewer, so that packing them takes only seconds."""
    manifest = dataset.manifest
    count = min(_MOST_SAMPLES, max(1, _MOST_BYTES * manifest.samples // manifest.bytes))
    reader = ShardReader(base.url, split=base.split, rank=0, world_size=1, storage_options=base.storage_options)
    return [sample for _, sample in zip(range(count), reader, strict=False)]


def _flags(way: ImageOptions) -> list[str]:
    return ["--resize", str(way.resize), *(["--pixels"] if way.pixels else [])]


def _command(url: str, format: str, way: ImageOptions) -> str:
    # The output is named in the current folder, since the dataset's own place may be remote or read-only.
    name = os.path.basename(os.path.abspath(url.partition("?")[0]))
    output = f"{name}-{'pixels' if way.pixels else way.resize}"
    same_format = [] if format == "wds" else ["--format", format]
    return shell_command(["aiinfra-pack", url, "-o", output, *same_format, *_flags(way)])
