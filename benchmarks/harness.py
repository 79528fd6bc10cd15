"""Runs contenders in turn, several times, and prints medians and ratios."""

import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.baseline import Baseline
from benchmarks.corpora import made, remove
from benchmarks.shell import AIINFRA, PYTHON, drop_page_cache, shell


class Contender(NamedTuple):
    command: str
    inputs: Sequence[Path] = ()
    """These are read beforehand in a warm run."""
    ours: bool = False
    """It runs aiinfra-data, and so can be run with a baseline too. Every other contender is a peer."""
    times_itself: bool = False
    """It prints its own seconds last, so that imports are left out."""
    before: Callable[[], object] = lambda: None
    after: Callable[[], object] = lambda: None
    """This checks the output of each run, once the clock has stopped."""


class _Entry(NamedTuple):
    """An entry is one line of a race: a contender, and the code that it runs with."""

    contender: Contender
    baseline: Baseline | None
    compared_with: str


@dataclass(frozen=True)
class Bench:
    work: Path
    repeats: int
    baseline: Baseline | None = None
    peers: bool = True
    scale: float = 1
    """The growth, decode, map and cloud suites multiply their sizes by this."""
    kinds: Sequence[str] = ()
    """If any are given, growth runs only these kinds of source, and decode only these races and contenders."""
    pictures: Path | None = None
    """The decode suite reads this class tree, instead of drawing one."""

    @property
    def output(self) -> Path:
        """Returns the path that contenders write to, which is removed before each run."""
        return self.work / "output"

    def packed(self, source: Path, format_name: str = "wds", *flags: str) -> Path:
        name = "-".join([source.name, format_name, *(flag.strip("-") for flag in flags)])
        return made(
            self.work / name,
            lambda path: shell(f"{AIINFRA} pack {source} -o {path} --format {format_name} {' '.join(flags)}"),
        )

    def race(self, title: str, contenders: Mapping[str, Contender], cold: bool) -> dict[str, float]:
        """Times the contenders against the first one, and returns the median seconds by name."""
        entries = self._entries(contenders)
        times: dict[str, list[float]] = {name: [] for name in entries}
        order = list(entries)
        for _ in range(self.repeats):
            for name in order:
                times[name].append(self._time(entries[name], cold))
            order.reverse()  # A run can slow the one after it, so no contender should always follow the same one.
        remove(self.output)

        medians = {name: statistics.median(seconds) for name, seconds in times.items()}
        width = max(map(len, entries))
        print(f"\n{title}, {'cold' if cold else 'warm'}")
        for name, entry in entries.items():
            line = f"  {name:<{width}} {medians[name]:7.2f} s  ({min(times[name]):.2f} to {max(times[name]):.2f})"
            if name != entry.compared_with:
                line += f"  {medians[name] / medians[entry.compared_with]:.2f}x the time of {entry.compared_with}"
            print(line, flush=True)
        return medians

    def _entries(self, contenders: Mapping[str, Contender]) -> dict[str, _Entry]:
        first = next(iter(contenders))
        entries = {}
        for name, contender in contenders.items():
            if contender.ours or self.peers:
                entries[name] = _Entry(contender, baseline=None, compared_with=first)
            if contender.ours and self.baseline:
                entries[f"{name} at {self.baseline.revision}"] = _Entry(contender, self.baseline, compared_with=name)
        return entries

    def _time(self, entry: _Entry, cold: bool) -> float:
        def run(command: str) -> str:
            return shell(entry.baseline.wrap(command) if entry.baseline else command)

        contender = entry.contender
        remove(self.output)
        contender.before()
        os.sync()
        if cold:
            drop_page_cache()
        else:
            for path in contender.inputs:
                shell(f"find {path} -type f -exec cat {{}} + > /dev/null")
        if cold and not contender.times_itself:  # The data should be cold, not the programs.
            run(f"{AIINFRA} --help; {PYTHON} -c 'import aiinfra_data.packing.job, pyarrow.parquet, lmdb'")
            if "webdataset" in contender.command:
                run(f"{PYTHON} -c 'import webdataset'")
        started = time.perf_counter()
        printed = run(contender.command)
        seconds = float(printed.split()[-1]) if contender.times_itself else time.perf_counter() - started
        contender.after()
        return seconds
