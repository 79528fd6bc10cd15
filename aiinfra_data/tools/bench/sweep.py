"""Measures the rates that a dataset gives on this machine, and finds the loader settings that give the best."""

import os
from collections.abc import Callable
from contextlib import closing, suppress
from importlib.util import find_spec
from typing import Any

import numpy as np
from PIL.Image import Image

from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import AiinfraError, SourceError
from aiinfra_data.host.machine import usable_cpus
from aiinfra_data.reading.decoding import decode
from aiinfra_data.reading.fetch.fetcher import Fetcher
from aiinfra_data.sources.options import PIXELS_ENDING, ImageOptions
from aiinfra_data.tools.bench.choice import choose
from aiinfra_data.tools.bench.meter import CAN_EVICT, Meter, Row
from aiinfra_data.tools.bench.repacking import measure_packs, other_packs
from aiinfra_data.tools.bench.runner import Runner
from aiinfra_data.tools.bench.trial import CROP, Trial

FIT_WAIT = 0.1
_SHORT_EPOCH = 2.0  # An epoch of fewer seconds than this is too short to measure.
_WORKER_COUNTS = (0, 1, 2, 4, 8, 16, 32)
_PREFETCHES = ("32MB", "128MB", "512MB")
_MOST_LOOSE_SAMPLES = 200_000


def bench(
    base: Trial,
    *,
    against: str | None,
    step_ms: float | None,
    on_row: Callable[[Row], None],
    note: Callable[[str], None],
) -> dict[str, Any]:
    """Returns the `rows` that were measured, the best `settings`, and what other `packs` of the pictures would gain.

    `on_row` gets each row as soon as it is there.
    """
    dataset = StoredDataset.open(base.url, base.storage_options).split_or_largest(base.split).whole()
    has_torch = bool(find_spec("torch"))
    pictures = [] if base.decode is False else _picture_fields(dataset)
    base = base._replace(
        split=dataset.manifest.split or None,
        decode=bool(base.decode or pictures),
        pictures=pictures if has_torch else [],
        one_picture_each=len(pictures) == 1 and _is_always_there(dataset, pictures[0]),
    )
    note(_describe_work(base))
    if not has_torch:
        note("Workers were not tried: they need torch.")
    loose = _loose_files(dataset, against) if against else None

    with closing(Runner()) as runner:
        meter = Meter(dataset, runner, on_row)
        cold_rate = meter.measure("cold" if CAN_EVICT else "first", base)
        epoch_seconds = dataset.manifest.samples / cold_rate
        if epoch_seconds < _SHORT_EPOCH:
            note(f"An epoch takes only {epoch_seconds:.2f} s, so these figures mostly show how long it takes to start.")
        if dataset.store.is_local:
            # The reader fills the page cache only from its second epoch on.
            runner.run(base._replace(epoch=1, seconds=2 * base.seconds))
            meter.measure("warm", base._replace(epoch=1), cold=False)
        if loose:
            meter.measure("loose", base._replace(loose=loose), gain=lambda rate: cold_rate / rate)

        best = _best_settings(meter, base, has_torch)
        alone = meter.measure("ranks", best, efficiency=lambda _: 1.0)
        meter.measure("ranks", best._replace(ranks=2), efficiency=lambda rate: rate / (2 * alone))
        meter.measure("ranks", best._replace(ranks=4), efficiency=lambda rate: rate / (4 * alone))
        if step_ms:
            meter.measure("step", best._replace(step=step_ms / 1000))
        packs = _try_other_packs(dataset, base, runner, note)
    workers = best.workers if has_torch else None
    settings = {"split": base.split, "prefetch": best.prefetch, "batch_size": base.batch, "num_workers": workers}
    return {"rows": meter.rows, "settings": settings, "packs": packs}


def _best_settings(meter: Meter, base: Trial, has_torch: bool) -> Trial:
    """Keeps the fewest workers and the default prefetch, unless another setting is clearly ahead."""
    short = base._replace(seconds=base.seconds / 2)
    counts = [count for count in _WORKER_COUNTS if count <= 2 * usable_cpus()] if has_torch else [0]
    by_count = meter.compare("workers", {count: short._replace(workers=count) for count in counts})
    # Having no workers comes last, since the training loop then has to stop while each batch is made.
    workers = choose({count: by_count[count] for count in [*counts[1:], 0]})
    by_size = meter.compare("prefetch", {size: short._replace(workers=workers, prefetch=size) for size in _PREFETCHES})
    prefetch = choose({size: by_size[size] for size in [base.prefetch, *_PREFETCHES]})
    return base._replace(workers=workers, prefetch=prefetch)


def _try_other_packs(
    dataset: StoredDataset, base: Trial, runner: Runner, note: Callable[[str], None]
) -> list[dict[str, Any]]:
    ways = other_packs(ImageOptions.from_json(dataset.manifest.layout))
    has_files = any(field.kind == "bytes" and field.name in base.pictures for field in dataset.manifest.fields)
    if not (ways and has_files):
        return []
    try:
        return measure_packs(dataset, base, ways, runner)
    except AiinfraError as error:
        note(f"Other ways to pack the pictures could not be measured: {error.text.splitlines()[0]}")
        return []


def _describe_work(trial: Trial) -> str:
    if trial.pictures:
        return f"Pictures are decoded with RandomResizedCrop({CROP}, flip=0.5), and batched as uint8."
    work = "decoded and cropped" if trial.decode else "not decoded"
    return f"Pictures are {work}; your own transform will cost more."


def _picture_fields(dataset: StoredDataset) -> list[str]:
    """Names the fields in which the first sample has a picture, as a file or as pixels."""
    with suppress(SourceError):
        sample = Fetcher(dataset, dataset.manifest.fields, indexes=1).read_row(0, 0)
        is_pixel_pack = ImageOptions.from_json(dataset.manifest.layout).pixels
        return [
            name
            for name, value in decode(sample).items()
            if isinstance(value, Image) or ((is_pixel_pack or name == "image") and _are_pixels(value))
        ]
    return []


def _is_always_there(dataset: StoredDataset, field: str) -> bool:
    """Looks only at the first shard, since a large dataset has thousands."""
    return bool((dataset.read_index(dataset.shards[0]).values[field].size >= 0).all())


def _are_pixels(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8 and (value.ndim == 2 or value.shape[2:] == (3,))


def _loose_files(dataset: StoredDataset, source: str) -> list[dict[str, str]]:
    """Returns the files of each of the first samples by field, under the names that the index has kept."""
    samples: list[dict[str, str]] = []
    for shard in dataset.shards:
        columns = {field: spans.names.texts() for field, spans in dataset.read_index(shard).values.items()}
        for names in zip(*columns.values(), strict=True):
            files = {field: name.removesuffix(PIXELS_ENDING) for field, name in zip(columns, names, strict=True)}
            samples.append({field: os.path.join(source, name) for field, name in files.items() if name})
        if len(samples) >= _MOST_LOOSE_SAMPLES:
            break
    if not samples or not all(files and all(map(os.path.isfile, files.values())) for files in samples):
        raise SourceError(f"{source} does not hold the files of {dataset.url}.", "Give the folder that was packed.")
    return samples
