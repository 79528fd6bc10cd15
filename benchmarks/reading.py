"""Times an epoch against loose files and the other loaders, and measures how well the reader mixes."""

import random
import statistics
import time
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np

from aiinfra_data import ShardReader, pack
from benchmarks.corpora import CORPORA, corpus, made
from benchmarks.harness import Bench, Contender
from benchmarks.shell import PYTHON, drop_page_cache, is_installed, peer_python, shell


def reader(name: str, path: Path | str, samples: int) -> Contender:
    python = peer_python("peers") if name in ("litdata", "litdata_batched", "mosaic") else PYTHON
    inputs = [path] if isinstance(path, Path) else []
    ours = name in ("ours", "random_access")
    return Contender(f"{python} -m benchmarks.readers {name} {path} {samples}", inputs, ours=ours, times_itself=True)


def written_by(peer: str, source: Path) -> Path:
    return made(
        source.with_name(f"{source.name}-{peer}"),
        lambda path: shell(f"{peer_python('peers')} -m benchmarks.writers {peer} {source} {path}"),
    )


def read(bench: Bench) -> None:
    has_peers = bench.peers and is_installed("peers", "LitData and MosaicML Streaming")
    for name, shape in CORPORA.items():
        source = corpus(bench.work, name)
        packed = bench.packed(source)
        litdata = "litdata_batched" if name == "thumbs" else "litdata"
        for cold in (False, True):
            contenders = {
                "ShardReader": reader("ours", packed, shape.files),
                "PackedDataset, random": reader("random_access", packed, shape.files),
                "loose files": reader("loose", source, shape.files),
                "webdataset": reader("webdataset", packed, shape.files),
            }
            if has_peers:  # These need a copy of the corpus in their own format.
                contenders |= {
                    "LitData": reader(litdata, written_by("litdata", source), shape.files),
                    "MosaicML Streaming": reader("mosaic", written_by("mosaic", source), shape.files),
                }
            bench.race(f"Read {name}", contenders, cold)


def read_formats(bench: Bench) -> None:
    for name, shape in CORPORA.items():
        source = corpus(bench.work, name)
        for cold in (False, True):
            packs = {
                each: reader("ours", bench.packed(source, each), shape.files)
                for each in ("wds", "parquet", "lmdb", "tfrecord")
            }
            bench.race(f"Read {name} by format", packs, cold)


def mixing(bench: Bench) -> None:
    from aiinfra_data.torch import ShardLoader

    print(
        "\nBatches of 64 from 4 workers: distinct classes against a true shuffle, and pairs that meet again next epoch"
    )
    for name in CORPORA:
        for flags in ((), ("--no-shuffle",)):
            loader = ShardLoader(
                ShardReader(bench.packed(corpus(bench.work, name), "wds", *flags), fields=["label"]), 64
            )
            first, second = list(loader), list(loader)
            labels = [batch["label"].tolist() for batch in first]
            shuffled = [label for batch in labels for label in batch]
            random.Random(0).shuffle(shuffled)
            ideal = statistics.mean(len(set(shuffled[start : start + 64])) for start in range(0, len(shuffled), 64))
            later = {key: number for number, batch in enumerate(second) for key in batch["__key__"]}
            again = sum(n * (n - 1) for batch in first for n in Counter(map(later.get, batch["__key__"])).values())
            pairs = sum(len(batch) * (len(batch) - 1) for batch in labels)
            classes = statistics.mean(len(set(batch)) for batch in labels)
            print(f"  {name} {' '.join(flags):<13}{classes:.1f} of {ideal:.1f}   {again / pairs:.2%}")


def traffic(bench: Bench) -> None:
    from aiinfra_data.torch import ShardLoader

    print("\nBytes read by 8 ranks of 4 workers over the dataset's; seconds to the first batch, cold")
    for name in CORPORA:
        packed = bench.packed(corpus(bench.work, name))
        before = bytes_read()
        for rank in range(8):
            for _ in ShardLoader(
                ShardReader(packed, rank=rank, world_size=8), 64, collate_fn=len, persistent_workers=False
            ):
                pass
        share = (bytes_read() - before) / sum(file.stat().st_size for file in packed.glob("*.tar"))
        waits = []
        for _ in range(bench.repeats):
            drop_page_cache()
            started = time.perf_counter()
            for _ in islice(ShardLoader(ShardReader(packed), 64), 1):
                waits.append(time.perf_counter() - started)
        print(f"  {name}  {share:.3f}   {statistics.median(waits):.2f} s")


def balance(bench: Bench) -> None:
    from aiinfra_data.torch import ShardLoader

    costs = np.random.default_rng(0).lognormal(0, 1, 8 * 16 * 64 * 4)
    packed = made(bench.work / "costs", lambda path: pack(({"cost": cost} for cost in costs), path))
    window = 16 * 64 * sum(file.stat().st_size for file in packed.glob("*.tar")) // len(costs)
    print("\nThe slowest rank's step over the mean: log-normal costs, 8 ranks, batch 16, a window of 64 batches")
    for measure in (None, "cost"):
        readers = (ShardReader(packed, rank=rank, world_size=8, balance=measure, window=window) for rank in range(8))
        steps = np.array([[batch["cost"].sum() for batch in ShardLoader(each, 16, num_workers=0)] for each in readers])
        print(f"  balance={measure}  {steps.max(axis=0).sum() / steps.mean(axis=0).sum():.3f}")


def bytes_read() -> int:
    """Returns the kernel's count for this process and its finished children."""
    return int(Path("/proc/self/io").read_text().split()[1])
