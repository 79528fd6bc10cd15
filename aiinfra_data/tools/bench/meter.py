"""Turns trials into rows of figures."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from statistics import fmean, median
from typing import Any

from aiinfra_data.base.sizes import MB
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.tools.bench.choice import Setting, spread
from aiinfra_data.tools.bench.runner import Runner
from aiinfra_data.tools.bench.trial import Figures, Trial

CAN_EVICT = hasattr(os, "posix_fadvise")
ROUNDS = 3

Row = dict[str, Any]


def take_turns(trials: Mapping[Setting, Trial], run: Callable[[Trial], Figures]) -> dict[Setting, list[Figures]]:
    """Runs every trial once a round, in alternating order, so that a slow spell of the machine favours none."""
    runs: dict[Setting, list[Figures]] = {setting: [] for setting in trials}
    order = list(trials)
    for _ in range(ROUNDS):
        for setting in order:
            runs[setting].append(run(trials[setting]))
        order.reverse()
    return runs


class Meter:
    """Runs trials on one dataset, and keeps a row of figures for each."""

    def __init__(self, dataset: StoredDataset, runner: Runner, on_row: Callable[[Row], None]) -> None:
        self.rows: list[Row] = []
        self._dataset = dataset
        self._runner = runner
        self._on_row = on_row

    def measure(self, test: str, trial: Trial, cold: bool = True, **derived: Callable[[float], float]) -> float:
        """Returns the samples a second of one run. Each function in `derived` makes one more figure of that rate."""
        ranks = self._run_cold(trial) if cold else self._runner.run(trial)
        rate = sum(each.samples for each in ranks) / max(each.seconds for each in ranks)
        figures = {name: compute(rate) for name, compute in derived.items()}
        if trial.step:
            figures["wait_share"] = ranks[0].waited / ranks[0].seconds
        self._add_row(test, trial, rate, figures)
        return rate

    def compare(self, test: str, trials: Mapping[Setting, Trial]) -> dict[Setting, list[float]]:
        """Returns the samples a second of several cold runs of each trial. Its row has their median."""
        rates = {}
        for setting, runs in take_turns(trials, lambda trial: self._run_cold(trial)[0]).items():
            rates[setting] = [run.rate for run in runs]
            shares = {name: fmean(run.shares[name] for run in runs) for name in runs[0].shares}
            self._add_row(test, trials[setting], median(rates[setting]), {"spread": spread(rates[setting]), **shares})
        return rates

    def _add_row(self, test: str, trial: Trial, rate: float, figures: Mapping[str, float]) -> None:
        manifest = self._dataset.manifest
        row = {
            "test": test,
            "workers": trial.workers,
            "prefetch": trial.prefetch,
            "ranks": trial.ranks,
            "samples_per_second": rate,
            "mb_per_second": rate * manifest.bytes / manifest.samples / MB,
            **figures,
        }
        self.rows.append(row)
        self._on_row(row)

    def _run_cold(self, trial: Trial) -> list[Figures]:
        if CAN_EVICT:
            _evict(self._local_files(trial))
        return self._runner.run(trial)

    def _local_files(self, trial: Trial) -> list[str]:
        if trial.loose:
            return [path for files in trial.loose for path in files.values()]
        if self._dataset.store.is_local:
            return [os.path.join(self._dataset.url, shard.name) for shard in self._dataset.shards]
        return []


def _evict(paths: Iterable[str]) -> None:
    """Drops only these files from the page cache, which needs no root and disturbs nobody else."""
    for path in paths:
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
