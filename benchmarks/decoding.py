"""Races whole loaders that decode and crop pictures: ours, torchvision's, DALI and FFCV."""

import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks import pictures
from benchmarks.corpora import made
from benchmarks.harness import Bench
from benchmarks.loaders import BATCH, SHORT_SIDE, SIZE, WORKERS
from benchmarks.shell import PYTHON, drop_page_cache, is_installed, peer_python, shell

_WARM_SECONDS = 2
_RESIZE = ("--resize", str(SHORT_SIDE))


class _Contender(NamedTuple):
    title: str
    loader: str
    """This function of benchmarks.loaders makes it."""
    packing: Sequence[str] = ()
    """These are the arguments with which its copy of the pictures is written."""


_CONTENDERS = {
    "classic": _Contender("ImageFolder, the classic recipe", "classic"),
    "torchvision": _Contender("ImageFolder, decode_image and v2", "torchvision"),
    "dali": _Contender("DALI on the CPU", "dali"),
    "ffcv": _Contender("FFCV, full size at quality 90", "ffcv", ["jpg"]),
    "ffcv-256": _Contender("FFCV, short side 256", "ffcv", ["jpg", str(SHORT_SIDE)]),
    "ffcv-raw": _Contender("FFCV, short side 256, raw", "ffcv", ["raw", str(SHORT_SIDE)]),
    "ours": _Contender("ShardLoader, the original JPEGs", "ours"),
    "ours-256": _Contender("ShardLoader, --resize 256", "ours", _RESIZE),
    "ours-pixels": _Contender("ShardLoader, --resize 256 --pixels", "ours", [*_RESIZE, "--pixels"]),
}
_BASE = _CONTENDERS["classic"].title
# These loaders have environments of their own, and run the random crop alone.
_INSTALLED_APART = {"dali": "DALI", "ffcv": "FFCV"}
_RACES = ("random", "cold", "centre")
NAMES = (*_RACES, *_CONTENDERS)


def decode(bench: Bench) -> None:
    races = _chosen(_RACES, bench)
    source = _source(bench)
    files = pictures.find_pictures(source)
    if len(files) < BATCH:
        sys.exit(f"{source.resolve()} has {len(files)} pictures in class folders, and a batch takes {BATCH}.")
    print(f"\n{pictures.describe(files)}")
    print(f"Loaders have {WORKERS} workers and batches of {BATCH}.")
    print("Only the classic recipe converts to float in its workers. The others give uint8, for the device to convert.")
    contenders = _available(bench)
    side_repeats = (bench.repeats + 1) // 2

    if "random" in races or "cold" in races:
        title = f"Random resized crop to {SIZE} and flip"
        with _started(contenders, "random", source, len(files), bench) as processes:
            if "random" in races:
                _race(title, processes, bench.repeats, cold=False)
            if "cold" in races:
                _race(title, processes, side_repeats, cold=True)
    if "centre" in races:
        contenders = [each for each in contenders if each.loader not in _INSTALLED_APART]
        with _started(contenders, "centre", source, len(files), bench) as processes:
            _race(f"Resize to {SHORT_SIDE} and centre crop to {SIZE}", processes, side_repeats, cold=False)


def _chosen(names: Sequence[str], bench: Bench) -> Sequence[str]:
    return [name for name in names if name in bench.kinds] or names


def _available(bench: Bench) -> list[_Contender]:
    contenders = [_CONTENDERS[name] for name in _chosen(list(_CONTENDERS), bench)]
    if not bench.peers:
        return [each for each in contenders if each.loader == "ours"]
    for loader, tool in _INSTALLED_APART.items():
        if any(each.loader == loader for each in contenders) and not is_installed(loader, tool):
            contenders = [each for each in contenders if each.loader != loader]
    return contenders


def _source(bench: Bench) -> Path:
    if bench.pictures:
        # Packs are named after their source, so two folders called "val" need different names here.
        digest = hashlib.sha256(os.fsencode(bench.pictures)).hexdigest()[:8]
        return made(bench.work / f"pictures-{digest}", lambda link: link.symlink_to(bench.pictures))
    count = round(pictures.PICTURES * bench.scale)
    name = "pictures" if bench.scale == 1 else f"pictures-{count}"
    return made(bench.work / name, lambda root: pictures.draw_pictures(root, count))


def _data(contender: _Contender, source: Path, bench: Bench) -> Path:
    if contender.loader == "ours":
        return bench.packed(source, "wds", *contender.packing)
    if contender.loader == "ffcv":
        writer = f"{peer_python('ffcv')} -m benchmarks.ffcv_writer"
        return made(
            bench.work / "-".join([source.name, "ffcv", *contender.packing]),
            lambda path: shell(f"{writer} {source} {path} {' '.join(contender.packing)}"),
        )
    return source


class _Process:
    """A loader stays open between its turns, so that it imports, compiles and starts its workers only once."""

    def __init__(self, command: str, data: Path, stack: ExitStack) -> None:
        self._command, self._data = command, data
        self.data_bytes = sum(file.stat().st_size for file in [data, *data.rglob("*")] if file.is_file())
        self._log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        pipe = subprocess.PIPE
        self._process = stack.enter_context(
            subprocess.Popen(command, shell=True, stdin=pipe, stdout=pipe, stderr=self._log, text=True)
        )

    def answer(self) -> str:
        line = self._process.stdout.readline()
        if not line:
            self._log.seek(0)
            sys.exit(f"{self._command}\n{self._log.read()[-3000:]}")
        return line

    def warm_rate(self) -> float:
        shell(f"find -L {self._data} -type f -exec cat {{}} + > /dev/null")
        return float(self._ask(_WARM_SECONDS))

    def cold_rate(self) -> float:
        """Times one epoch. The programs stay warm, since they are mapped."""
        self._ask("release")
        drop_page_cache()
        before = _bytes_from_disk()
        rate = float(self._ask(0))
        share = (_bytes_from_disk() - before) / self.data_bytes
        if share < 0.7:
            print(f"A cold run of {self._data.name} read only {share:.0%} of it from a local disk.")
        return rate

    def _ask(self, request: object) -> str:
        print(request, file=self._process.stdin, flush=True)
        return self.answer()


@contextmanager
def _started(
    contenders: Sequence[_Contender], crop: str, source: Path, count: int, bench: Bench
) -> Iterator[dict[str, _Process]]:
    """Gives a process for each line of a race, once all of them have warmed up."""
    paths = [_data(contender, source, bench) for contender in contenders]
    os.sync()
    baseline = bench.baseline
    if baseline and not (baseline.folder / "aiinfra_data" / "vision").exists():
        print(f"The baseline is skipped, since {baseline.revision} has no aiinfra_data.vision.")
        baseline = None
    with ExitStack() as stack:
        processes = {}
        for contender, data in zip(contenders, paths, strict=True):
            python = peer_python(contender.loader) if contender.loader in _INSTALLED_APART else PYTHON
            command = f"{python} -m benchmarks.loaders {contender.loader} {crop} {data} {count}"
            processes[contender.title] = _Process(command, data, stack)
            if baseline and contender.loader == "ours":
                processes[f"{contender.title}, at {baseline.revision}"] = _Process(baseline.wrap(command), data, stack)
        for process in processes.values():
            process.answer()
        yield processes


def _race(title: str, processes: dict[str, _Process], repeats: int, cold: bool) -> None:
    if not processes:
        return
    rates: dict[str, list[float]] = {name: [] for name in processes}
    order = list(processes)
    for _ in range(repeats):
        for name in order:
            rates[name].append(processes[name].cold_rate() if cold else processes[name].warm_rate())
        order.reverse()  # A run can slow the one after it, so no contender should always follow the same one.

    medians = {name: statistics.median(each) for name, each in rates.items()}
    width = max(map(len, processes))
    print(f"\n{title}, {'cold' if cold else 'warm'}: pictures a second, the median of {repeats}")
    for name, process in processes.items():
        spread = f"({min(rates[name]):,.0f} to {max(rates[name]):,.0f})"
        line = f"  {name:<{width}} {process.data_bytes / 1e6:6,.0f} MB {medians[name]:7,.0f}  {spread:<18}"
        if _BASE in medians:
            line += f"{medians[name] / medians[_BASE]:6.2f}x the classic recipe"
        print(line.rstrip(), flush=True)


def _bytes_from_disk() -> int:
    counts = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    return int(counts["pgpgin"]) * 1024
