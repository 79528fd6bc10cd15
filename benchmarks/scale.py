"""Packs ten times the corpora, and opens a manifest of a billion samples."""

import statistics

from benchmarks.corpora import CORPORA, corpus, made, remove
from benchmarks.harness import Bench
from benchmarks.packing import ours
from benchmarks.shell import PYTHON, peak_memory, shell
from tests.support import made_up_dataset


def scale(bench: Bench) -> None:
    """Runs cold, since 22 GB need not fit in memory. It needs 50 GB of disk."""
    for name, shape in CORPORA.items():
        for flat in (False, True):
            sources = [corpus(bench.work, name, times, flat) for times in (1, 10)]
            contenders = {source.name: ours(bench, source) for source in sources}
            seconds = bench.race(f"Pack {sources[0].name} at two sizes", contenders, cold=True)
            small, large = (seconds[source.name] for source in sources)
            memory = []
            for source in sources:  # A dry run, or the shard buffers would hide the growth.
                memory.append(peak_memory(ours(bench, source, "--dry-run").command))
            growth = (memory[1] - memory[0]) / (9 * shape.files)
            print(f"  time a file: {large / small / 10:.2f}x; memory a file: {growth:.0f} B")
            remove(sources[1])


def huge_manifest(bench: Bench) -> None:
    dataset = made(bench.work / "billion", lambda path: made_up_dataset(path, 100_000, 10_000))
    script = (
        "import time; started = time.perf_counter(); from aiinfra_data import ShardReader; "
        f"ShardReader('{dataset}', rank=4095, world_size=4096).shards; print(time.perf_counter() - started)"
    )
    command = f'{PYTHON} -c "{script}"'
    seconds = statistics.median(float(shell(command)) for _ in range(bench.repeats))
    print("\nOpen 100,000 shards of a billion samples, and plan an epoch for a rank of 4,096")
    print(f"  {seconds:.2f} s, {peak_memory(command) >> 20} MB")
