"""Measures the rates that a dataset gives on this machine, and finds the loader settings that give the best."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from typing import Any

from PIL.Image import Image

from aiinfra_data.base.sizes import MB
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import AiinfraError, SourceError
from aiinfra_data.host.machine import usable_cpus
from aiinfra_data.reading.decoding import decode
from aiinfra_data.reading.fetch.fetcher import Fetcher
from aiinfra_data.tools.bench.trial import Figures, Trial

FIT_WAIT = 0.1
_NEAR_BEST = 0.9  # The cheapest setting that reaches this share of the best rate is chosen.
_SHORT_EPOCH = 2.0  # An epoch of fewer seconds than this is too short to measure.
_CAN_EVICT = hasattr(os, "posix_fadvise")
_WORKER_COUNTS = (0, 1, 2, 4, 8, 16, 32)
_PREFETCHES = ("32MB", "128MB", "512MB")
_MOST_LOOSE_SAMPLES = 200_000

Row = dict[str, Any]


def bench(
    base: Trial,
    *,
    against: str | None,
    step_ms: float | None,
    on_row: Callable[[Row], None],
    note: Callable[[str], None],
) -> dict[str, Any]:
    """Returns the `rows` that were measured and the best `settings`. `on_row` gets each row as soon as it is there."""
    dataset = StoredDataset.open(base.url).split_or_largest(base.split).whole()
    split = dataset.manifest.split or None
    base = base._replace(split=split, decode=_holds_pictures(dataset) if base.decode is None else base.decode)
    note(f"Pictures are {'decoded and cropped' if base.decode else 'not decoded'}; your own transform will cost more.")
    has_torch = bool(find_spec("torch"))
    if not has_torch:
        note("Workers were not tried: they need torch.")
    loose = _loose_files(dataset, against) if against else None
    meter = _Meter(dataset, on_row)

    cold_rate = meter.measure("cold" if _CAN_EVICT else "first", base)["samples_per_second"]
    epoch_seconds = dataset.manifest.samples / cold_rate
    if epoch_seconds < _SHORT_EPOCH:
        note(f"An epoch takes only {epoch_seconds:.2f} s, so these figures mostly show how long it takes to start.")
    if dataset.store.is_local:
        # The reader fills the page cache only from its second epoch on.
        _run([base._replace(epoch=1, seconds=2 * base.seconds)])
        meter.measure("warm", base._replace(epoch=1), cold=False)
    if loose:
        meter.measure("loose", base._replace(loose=loose), gain=lambda rate: cold_rate / rate)

    counts = [count for count in _WORKER_COUNTS if count <= 2 * usable_cpus()] if has_torch else [0]
    rows = [meter.measure("workers", base._replace(workers=count)) for count in counts]
    best = base._replace(workers=_cheapest(rows)["workers"])
    rows = [meter.measure("prefetch", best._replace(prefetch=size)) for size in _PREFETCHES]
    best = best._replace(prefetch=_cheapest(rows)["prefetch"])

    alone = meter.measure("ranks", best, efficiency=lambda _: 1.0)["samples_per_second"]
    meter.measure("ranks", best._replace(ranks=2), efficiency=lambda rate: rate / (2 * alone))
    meter.measure("ranks", best._replace(ranks=4), efficiency=lambda rate: rate / (4 * alone))
    if step_ms:
        meter.measure("step", best._replace(step=step_ms / 1000))
    workers = best.workers if has_torch else None
    settings = {"split": split, "prefetch": best.prefetch, "batch_size": base.batch, "num_workers": workers}
    return {"rows": meter.rows, "settings": settings}


class _Meter:
    """Runs trials on one dataset, and keeps a row of figures for each."""

    def __init__(self, dataset: StoredDataset, on_row: Callable[[Row], None]) -> None:
        self.rows: list[Row] = []
        self._dataset = dataset
        self._on_row = on_row

    def measure(self, test: str, trial: Trial, cold: bool = True, **derived: Callable[[float], float]) -> Row:
        """Each function in `derived` computes one more figure of the row from the samples a second."""
        if cold and _CAN_EVICT:
            _evict(self._local_files(trial))
        ranks = _run([trial._replace(rank=rank) for rank in range(trial.ranks)])
        rate = sum(each.samples for each in ranks) / max(each.seconds for each in ranks)
        manifest = self._dataset.manifest
        row = {
            "test": test,
            "workers": trial.workers,
            "prefetch": trial.prefetch,
            "ranks": trial.ranks,
            "samples_per_second": rate,
            "mb_per_second": rate * manifest.bytes / manifest.samples / MB,
        }
        for name, compute in derived.items():
            row[name] = compute(rate)
        if trial.step:
            row["wait_share"] = ranks[0].waited / ranks[0].seconds
        self.rows.append(row)
        self._on_row(row)
        return row

    def _local_files(self, trial: Trial) -> list[str]:
        if trial.loose:
            return [path for paths in trial.loose for path in paths]
        if self._dataset.store.is_local:
            return [os.path.join(self._dataset.url, shard.name) for shard in self._dataset.shards]
        return []


def _holds_pictures(dataset: StoredDataset) -> bool:
    with suppress(SourceError):
        sample = Fetcher(dataset, dataset.manifest.fields, indexes=1).read_row(0, 0)
        return any(isinstance(value, Image) for value in decode(sample).values())
    return False


def _cheapest(rows: list[Row]) -> Row:
    """Returns the first row that is nearly as fast as the best. The rows come in the order of their cost."""
    best = max(row["samples_per_second"] for row in rows)
    return next(row for row in rows if row["samples_per_second"] >= _NEAR_BEST * best)


def _loose_files(dataset: StoredDataset, source: str) -> list[list[str]]:
    """Returns the files of each of the first samples, under the names that the index has kept."""
    samples: list[list[str]] = []
    for shard in dataset.shards:
        columns = [spans.names.texts() for spans in dataset.read_index(shard).values.values()]
        for names in zip(*columns, strict=True):
            samples.append([os.path.join(source, name) for name in names if name])
        if len(samples) >= _MOST_LOOSE_SAMPLES:
            break
    if not samples or not all(paths and all(map(os.path.isfile, paths)) for paths in samples):
        raise SourceError(f"{source} does not hold the files of {dataset.url}.", "Give the folder that was packed.")
    return samples


def _evict(paths: Iterable[str]) -> None:
    """Drops only these files from the page cache, which needs no root and disturbs nobody else."""
    for path in paths:
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _run(trials: list[Trial]) -> list[Figures]:
    """Runs each trial in a process of its own. They all start to read at the same moment."""
    with ExitStack() as stack:
        errors = stack.enter_context(tempfile.TemporaryFile("w+"))
        processes: list[Any] = []
        for trial in trials:
            command = [sys.executable, "-m", "aiinfra_data.tools.bench.trial"]
            process: Any = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.terminate)
            print(json.dumps(trial), file=process.stdin, flush=True)
        # Each process prints a line when it is ready, and starts when its stdin is closed.
        if all(process.stdout.readline() for process in processes):
            for process in processes:
                process.stdin.close()
            lines = [process.stdout.readline() for process in processes]
            if all(lines):
                for process in processes:
                    process.wait()
                return [Figures(*json.loads(line)) for line in lines]
        errors.seek(0)
        raise AiinfraError("The reader failed:\n" + "".join(errors.readlines()[-3:]).strip())
