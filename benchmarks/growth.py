"""Packs each kind of source at a usual size and at ten times that, to show how the time for each item grows."""

import resource
import shlex
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks import growth_sources as sources
from benchmarks.corpora import made, remove
from benchmarks.harness import Bench
from benchmarks.shell import AIINFRA, PYTHON, peak_memory, shell

Writer = Callable[[Path, int], None]
_START_UP_ITEMS = 20
_LABEL_ROWS = 1_000_000
_MEMORY = "label-memory"


class Kind(NamedTuple):
    write: Writer
    command: str
    """It runs in the folder that `write` filled, and is given the output as its last word."""
    usual: int
    item: str
    refusal: str = ""
    """Past a stated limit, the source is refused with these words. The time until then is what is measured."""


def _pack(arguments: str) -> str:
    return f"{AIINFRA} pack {arguments} --workers 1 -o"


_PATTERNS = "--field 'image=img/{label}_{speaker}_{id}.jpg' --field 'mask=seg/{label}_{speaker}_{id}.png'"
_PACK_ITERABLE = (
    f'PYTHONPATH={shlex.quote(str(Path(__file__).parent.parent))} {PYTHON} -c "import sys; '
    'from benchmarks.growth_sources import pack_iterable; pack_iterable(int(sys.argv[1]), sys.argv[2])" $(cat count)'
)
KINDS = {
    "class-folders": Kind(sources.class_folders, _pack("source"), 20_000, "file"),
    "sidecars": Kind(sources.sidecars, _pack("source.zip"), 10_000, "sample"),
    "patterns": Kind(sources.patterns, _pack(f"source.zip {_PATTERNS}"), 10_000, "sample"),
    "table-whole-paths": Kind(sources.label_table, _pack("source.zip --table whole.csv"), 15_000, "row"),
    "table-short-paths": Kind(sources.label_table, _pack("source.zip --table short.csv"), 15_000, "row"),
    "classes-file": Kind(sources.many_classes, _pack("source.zip --classes classes.txt"), 15_000, "class"),
    "coco": Kind(sources.coco, _pack("source"), 10_000, "picture"),
    "zip": Kind(sources.one_zip, _pack("source.zip"), 20_000, "file"),
    "tar": Kind(sources.one_tar, _pack("source.tar"), 10_000, "file"),
    "many-archives": Kind(sources.many_archives, _pack("source"), 1_000, "archive"),
    "csv": Kind(sources.csv_rows, _pack("source.csv"), 20_000, "row"),
    "wide-csv": Kind(sources.wide_csv, _pack("source.csv"), 1_000, "column"),
    "jsonl": Kind(sources.jsonl_rows, _pack("source.jsonl"), 20_000, "row"),
    "jsonl-new-keys": Kind(sources.jsonl_new_keys, _pack("source.jsonl"), 10_000, "row", refusal="different fields"),
    "parquet": Kind(sources.parquet_rows, _pack("source.parquet"), 20_000, "row"),
    "hdf5-rows": Kind(sources.hdf5_rows, _pack("source.h5"), 30_000, "row"),
    "hdf5-groups": Kind(sources.hdf5_groups, _pack("source.h5"), 1_500, "group"),
    "packed": Kind(sources.packed_dataset, _pack("source"), 30_000, "sample"),
    "iterable": Kind(sources.iterable, _PACK_ITERABLE, 20_000, "sample"),
}
NAMES = (*KINDS, _MEMORY)


def growth(bench: Bench) -> None:
    chosen = bench.kinds or NAMES
    if KINDS.keys() & set(chosen):
        print("\nCPU time for each item, less start-up, at a usual size and at ten times that")
    for name, kind in KINDS.items():
        if name in chosen:
            print(f"  {name:<18} {_growth_of(kind, bench)}", flush=True)
    if _MEMORY in chosen:
        rows = round(_LABEL_ROWS * bench.scale)
        folder = shlex.quote(str(_source(sources.label_table, rows, bench)))
        print(f"\nPeak memory of a dry run that joins {rows:,} rows of labels to as many files")
        for name, flags in (
            ("no table", "--label none"),
            ("whole paths", "--table whole.csv"),
            ("short paths", "--table short.csv"),
        ):
            command = f"cd {folder} && {_pack(f'source.zip {flags} --dry-run')} {shlex.quote(str(bench.output))}"
            print(f"  {name:<18} {peak_memory(command) >> 20} MB", flush=True)


def _growth_of(kind: Kind, bench: Bench) -> str:
    usual = max(round(kind.usual * bench.scale), 2 * _START_UP_ITEMS)
    folders = {count: _source(kind.write, count, bench) for count in (_START_UP_ITEMS, usual, 10 * usual)}
    times: dict[int, list[float]] = {count: [] for count in folders}
    for _ in range(bench.repeats):
        # The short runs are cheap, and their noise weighs most in the ratio, so they are made more often.
        for count in (_START_UP_ITEMS, usual, _START_UP_ITEMS, 10 * usual, usual, _START_UP_ITEMS):
            times[count].append(_cpu_seconds(kind, folders[count], bench))
    start_up = statistics.median(times[_START_UP_ITEMS])
    small, large = (
        1e6 * (statistics.median(times[count]) - start_up) / (count - _START_UP_ITEMS) for count in (usual, 10 * usual)
    )
    if kind.refusal:
        small, large = (statistics.median(times[count]) - start_up for count in (usual, 10 * usual))
        return f"{usual:>7,}: {small:7.2f} s   {10 * usual:>8,}: {large:7.2f} s  in all, to pack or refuse"
    ratio = f"{large / small:.2f}x" if min(small, large) > 0 else "too short to time"
    return f"{usual:>7,}: {small:7.1f} µs  {10 * usual:>8,}: {large:7.1f} µs for each {kind.item:<8} {ratio}"


def _source(write: Writer, count: int, bench: Bench) -> Path:
    def make(folder: Path) -> None:
        folder.mkdir()
        write(folder, count)

    return made(bench.work / f"growth-{write.__name__}-{count}", make)


def _cpu_seconds(kind: Kind, folder: Path, bench: Bench) -> float:
    remove(bench.output)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = f"{kind.command} {shlex.quote(str(bench.output))}"
    if kind.refusal:
        command = f'{{ said=$({command} 2>&1) || echo "$said" | grep {shlex.quote(kind.refusal)}; }}'
    shell(f"cd {shlex.quote(str(folder))} && {command}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    remove(bench.output)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
