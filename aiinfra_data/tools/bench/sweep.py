"""`aiinfra bench`: the rates that a dataset gives on this machine, and the loader settings that give the best."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from importlib.util import find_spec
from operator import mul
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
_NEAR_BEST = 0.9  # Of settings this close to the fastest, the cheapest is chosen.
_SHORT_EPOCH = 2.0  # Seconds.
_PREFETCHES = ("32MB", "128MB", "512MB")
_MOST_LOOSE_SAMPLES = 200_000

Row = dict[str, Any]


def bench(
    base: Trial, against: str | None, step_ms: float | None, on_row: Callable[[Row], None], note: Callable[[str], None]
) -> dict[str, Any]:
    dataset = StoredDataset.open(base.url).split_or_largest(base.split).whole()
    split = dataset.manifest.split or None
    base = base._replace(split=split, decode=_holds_pictures(dataset) if base.decode is None else base.decode)
    note(f"Pictures are {'decoded and cropped' if base.decode else 'not decoded'}; your own transform will cost more.")
    if not (has_torch := bool(find_spec("torch"))):
        note("Workers were not tried: they need torch.")
    loose = _loose_files(dataset, against) if against else None
    local = dataset.store.is_local
    shards = [os.path.join(dataset.url, shard.name) for shard in dataset.shards] if local else []
    can_evict, rows = hasattr(os, "posix_fadvise"), []

    def measure(test: str, trial: Trial, cold: bool = True, **extra: Callable[[float], float]) -> Row:
        if cold and can_evict:
            _evict([path for paths in trial.loose for path in paths] if trial.loose else shards)
        ranks = _run([trial._replace(rank=rank) for rank in range(trial.ranks)])
        rate = sum(each.samples for each in ranks) / max(each.seconds for each in ranks)
        row = {"test": test, "workers": trial.workers, "prefetch": trial.prefetch, "ranks": trial.ranks}
        row |= {
            "samples_per_second": rate,
            "mb_per_second": rate * dataset.manifest.bytes / dataset.manifest.samples / MB,
        }
        row |= {name: figure(rate) for name, figure in extra.items()}
        row |= {"wait_share": ranks[0].waited / ranks[0].seconds} if trial.step else {}
        rows.append(row)
        on_row(row)
        return row

    cold = measure("cold" if can_evict else "first", base)["samples_per_second"]
    if (epoch := dataset.manifest.samples / cold) < _SHORT_EPOCH:
        note(f"An epoch takes only {epoch:.2f} s, so these figures mostly show how long it takes to start.")
    if local:
        _run([base._replace(epoch=1, seconds=2 * base.seconds)])  # From its second epoch the reader fills the cache.
        measure("warm", base._replace(epoch=1), cold=False)
    if loose:
        measure("loose", base._replace(loose=loose), gain=lambda rate: cold / rate)
    counts = [count for count in (0, 1, 2, 4, 8, 16, 32) if count <= 2 * usable_cpus()] if has_torch else [0]
    best = base._replace(workers=_cheapest(measure("workers", base._replace(workers=n)) for n in counts)["workers"])
    chosen = _cheapest(measure("prefetch", best._replace(prefetch=size)) for size in _PREFETCHES)
    best = best._replace(prefetch=chosen["prefetch"])
    alone = measure("ranks", best, efficiency=lambda _: 1.0)["samples_per_second"]
    for count in (2, 4):
        measure("ranks", best._replace(ranks=count), efficiency=partial(mul, 1 / (alone * count)))
    if step_ms:
        measure("step", best._replace(step=step_ms / 1000))
    workers = best.workers if has_torch else None
    settings = {"split": split, "prefetch": best.prefetch, "batch_size": base.batch, "num_workers": workers}
    return {"rows": rows, "settings": settings}


def _holds_pictures(dataset: StoredDataset) -> bool:
    with suppress(SourceError):
        sample = Fetcher(dataset, dataset.manifest.fields, indexes=1).read_row(0, 0)
        return any(isinstance(value, Image) for value in decode(sample).values())
    return False


def _cheapest(rows: Iterable[Row]) -> Row:
    rates = [(row["samples_per_second"], row) for row in rows]
    return next(row for rate, row in rates if rate >= _NEAR_BEST * max(rate for rate, _ in rates))


def _loose_files(dataset: StoredDataset, source: str) -> list[list[str]]:
    """The files of the first samples, under the names that the index has kept."""
    samples: list[list[str]] = []
    for shard in dataset.shards:
        columns = [spans.names.texts() for spans in dataset.read_index(shard).values.values()]
        samples += ([os.path.join(source, name) for name in names if name] for names in zip(*columns, strict=True))
        if len(samples) >= _MOST_LOOSE_SAMPLES:
            break
    if not samples or not all(paths and all(map(os.path.isfile, paths)) for paths in samples):
        raise SourceError(f"{source} does not hold the files of {dataset.url}.", "Give the folder that was packed.")
    return samples


def _evict(paths: Iterable[str]) -> None:
    """Only these files leave the page cache, which needs no root and disturbs nobody else."""
    for path in paths:
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _run(trials: list[Trial]) -> list[Figures]:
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
        if all(process.stdout.readline() for process in processes):
            for process in processes:
                process.stdin.close()
            if all(lines := [process.stdout.readline() for process in processes]):
                for process in processes:
                    process.wait()
                return [Figures(*json.loads(line)) for line in lines]
        errors.seek(0)
        raise AiinfraError("The reader failed:\n" + "".join(errors.readlines()[-3:]).strip())
