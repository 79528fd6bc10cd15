"""Measures what views and mixes cost, and what buckets save."""

import statistics
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from aiinfra_data import PackedDataset, ShardReader, pack
from aiinfra_data.base.hashing import file_checksum
from aiinfra_data.base.strings import Strings
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.index import ShardIndex, Spans
from aiinfra_data.dataset.manifest import MANIFEST, Manifest, Shard
from aiinfra_data.dataset.manifest_file import encode_manifest
from benchmarks.corpora import CORPORA, corpus, made
from benchmarks.harness import Bench, Contender
from benchmarks.reading import bytes_read
from benchmarks.shell import PYTHON, peak_memory, shell
from benchmarks.view_runs import CHOICES, SHARES, made_up_key

_RUN = f"{PYTHON} -m benchmarks.view_runs"
_MANY = 10_000_000


def views(bench: Bench) -> None:
    photos = bench.packed(corpus(bench.work, "photos"))
    _rates(bench, photos)
    _traffic(photos)
    _readiness(bench)
    _padding(bench)


def _rates(bench: Bench, photos: Path) -> None:
    def epoch(name: str, *paths: Path) -> Contender:
        return Contender(f"{_RUN} {name} {' '.join(map(str, paths))}", paths, ours=True, times_itself=True)

    samples = CORPORA["photos"].files
    bounds = np.cumsum([0, *SHARES]) * samples
    positions = np.arange(samples)
    parts = []
    for number, (first, stop) in enumerate(pairwise(bounds.round())):
        part = PackedDataset(photos).where((first <= positions) & (positions < stop))
        parts.append(made(bench.work / f"photos-part{number}", partial(pack, part)))
    contenders = {
        "plain": epoch("plain", photos),
        "half": epoch("half", photos),
        "log-normal weights": epoch("weights", photos),
        "mix of three": epoch("mix", *parts),
    }
    own_code = Bench(bench.work, bench.repeats)  # It has no baseline, which may lack views.
    for cold in (False, True):
        seconds = own_code.race("Read views of photos", contenders, cold)
        for name in list(contenders)[1:]:
            share = 0.5 if name == "half" else 1
            print(f"  {name}: {share * seconds['plain'] / seconds[name]:.0%} of the plain reader's samples a second")


def _traffic(photos: Path) -> None:
    print("\nBytes read for a view of photos, indexes included, over the dataset's")
    for share in (0.01, 0.1, 0.5):
        before = bytes_read()
        for _ in ShardReader(PackedDataset(photos).subset(share)):
            pass
        read = (bytes_read() - before) / sum(file.stat().st_size for file in photos.glob("*.tar"))
        print(f"  a subset of {share:<4.0%} {read:.2%}")


def _readiness(bench: Bench) -> None:
    for shards in (250, 4):
        dataset = made(bench.work / f"indexes-{shards}", partial(_write_indexes, shards=shards))
        print(f"\nStart Python, and make a view of {_MANY:,} samples in {shards} shards and its reader")
        for name in CHOICES:
            command = f"{_RUN} {name} {dataset}"
            seconds = statistics.median(_seconds(command) for _ in range(min(3, bench.repeats)))
            print(f"  {name:<9}{seconds:5.2f} s, {peak_memory(command) >> 20} MB", flush=True)


def _seconds(command: str) -> float:
    started = time.perf_counter()
    shell(command)
    return time.perf_counter() - started


def _write_indexes(folder: Path, shards: int) -> None:
    """Writes a manifest and true indexes with no shards behind them, since making a view reads none."""
    rows, generator, listed = _MANY // shards, np.random.default_rng(0), []
    (folder / MANIFEST).parent.mkdir(parents=True)
    for number in range(shards):
        positions = np.arange(rows) + number * rows
        keys = Strings.of(made_up_key(position).encode() for position in positions.tolist())
        checksums = generator.integers(2**63, size=rows, dtype=np.uint64)
        images = Spans(np.arange(rows) * 3072, np.full(rows, 2500), checksums, keys)
        numbers = {"label": np.ma.asarray(positions % 1000), "score": np.ma.asarray(generator.random(rows))}
        index = ShardIndex(keys, {"image": images}, numbers).encode()
        listed.append(Shard(f"part-{number:05d}.tar", rows * 3072, rows, "0" * 16, len(index), file_checksum(index)))
        (folder / listed[-1].index_name).write_bytes(index)
    fields = (Field("image", "bytes", "jpg"), Field("label", "int"), Field("score", "float"))
    (folder / MANIFEST).write_bytes(encode_manifest(Manifest("wds", fields, shards=tuple(listed))))


def _padding(bench: Bench) -> None:
    from aiinfra_data.torch import ShardLoader

    durations = np.random.default_rng(0).lognormal(1.5, 0.4, 20_000)
    rows = ({"audio": bytes(int(2000 * duration)), "duration": duration} for duration in durations.tolist())
    clips = made(bench.work / "clips", partial(pack, rows))
    print("\nThe share of padding in batches of 32 from 2 workers, with log-normal durations")
    for measure in (None, "duration"):
        loader = ShardLoader(ShardReader(clips, bucket_by=measure), 32, num_workers=2)
        batches = [batch["duration"].numpy() for batch in loader]
        padded = sum(len(batch) * batch.max() for batch in batches)
        print(f"  bucket_by={measure}  {1 - sum(batch.sum() for batch in batches) / padded:.1%}")
