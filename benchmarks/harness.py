"""Runs contenders in turn, several times, and prints medians and ratios."""

import os
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.corpora import made, remove

AIINFRA = f"{shlex.quote(sys.executable)} -m aiinfra_data"
PYTHON = shlex.quote(sys.executable)
PEERS_PYTHON = ".tools/peers/bin/python"  # LitData and MosaicML Streaming pin libraries that we do not.


class Contender(NamedTuple):
    command: str
    inputs: Sequence[Path] = ()
    """Read beforehand in a warm run."""
    target: float | None = None
    """The least ratio of this contender's time to ours that is aimed at."""
    times_itself: bool = False
    """It prints its own seconds last, so that imports are left out."""
    before: Callable[[], object] = lambda: None


@dataclass(frozen=True)
class Bench:
    work: Path
    repeats: int

    @property
    def output(self) -> Path:
        """Removed before each run."""
        return self.work / "output"

    def packed(self, source: Path, format_name: str = "wds", *flags: str) -> Path:
        name = "-".join([source.name, format_name, *(flag.strip("-") for flag in flags)])
        return made(
            self.work / name,
            lambda path: shell(f"{AIINFRA} pack {source} -o {path} --format {format_name} {' '.join(flags)}"),
        )

    def race(self, title: str, contenders: Mapping[str, Contender], cold: bool) -> dict[str, float]:
        """The first contender is ours."""
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(self.repeats):
            for name, contender in contenders.items():
                times[name].append(self._time(contender, cold))
        remove(self.output)
        medians = {name: statistics.median(seconds) for name, seconds in times.items()}
        ours = next(iter(medians.values()))
        print(f"\n{title}, {'cold' if cold else 'warm'}")
        for position, (name, contender) in enumerate(contenders.items()):
            line = f"  {name:<22}{medians[name]:7.2f} s  ({min(times[name]):.2f} to {max(times[name]):.2f})"
            if position:
                line += f"  {medians[name] / ours:.2f}x our time"
            if contender.target:
                verdict = "met" if medians[name] / ours >= contender.target else "MISSED"
                line += f"  target {contender.target:.2f}: {verdict}"
            print(line, flush=True)
        return medians

    def _time(self, contender: Contender, cold: bool) -> float:
        remove(self.output)
        contender.before()
        os.sync()
        if cold:
            drop_page_cache()
        if cold and not contender.times_itself:  # The data should be cold, not the programs.
            shell(f"{AIINFRA} --help; {PYTHON} -c 'import aiinfra_data.packing.job, pyarrow.parquet, lmdb'")
            shell(f"{PYTHON} -c 'import webdataset'" if "webdataset" in contender.command else "true")
        for path in () if cold else contender.inputs:
            shell(f"find {path} -type f -exec cat {{}} + > /dev/null")
        started = time.perf_counter()
        printed = shell(contender.command)
        return float(printed.split()[-1]) if contender.times_itself else time.perf_counter() - started


def shell(command: str) -> str:
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command}\n{(done.stdout + done.stderr)[-3000:]}")
    return done.stdout


def drop_page_cache() -> None:
    try:
        Path("/proc/sys/vm/drop_caches").write_text("3")
    except OSError as error:
        sys.exit(f"Cold runs drop the page cache, which needs root on Linux: {error}")


def peak_memory(command: str) -> int:
    """The resident bytes of the command's largest process."""
    probe = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1], shell=True, check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(shell(f"{PYTHON} -c {shlex.quote(probe)} {shlex.quote(command)}").split()[-1]) * 1024
