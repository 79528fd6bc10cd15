"""A reader keeps within its memory, and gives the same samples however little it has."""

import random
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from aiinfra_data import CorruptDataError, ShardReader, pack
from tests.support import count_local_reads, flip, labels, numbered_dataset, run

MB = 2**20
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
MEASURE = """
from aiinfra_data import ShardReader
def peak():
    return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
next(iter(ShardReader("tiny")))  # The first pass loads code.
reader, before = ShardReader("data", {}), peak()
assert sum(map(bool, reader)) == len(reader)
print(peak() - before)
"""


def growth(options):
    numbered_dataset(3, "tiny")
    result = run([sys.executable, "-c", MEASURE.format(options)])
    assert result.stdout, result.stderr
    return int(result.stdout)


@on_linux
def test_rows_of_three_numbers_in_a_shard_larger_than_the_memory():
    numbers = np.arange(500_000)
    pq.write_table(pa.table({"user": numbers, "item": numbers * 7, "rating": numbers / 2}), "rows.parquet")
    pack("rows.parquet", "data", format="parquet", workers=1)
    assert growth("window='8MB', prefetch='4MB'") < 1.5 * 12 * MB


@on_linux
@pytest.mark.parametrize(("large", "count"), [(MB, 40), (30 * MB, 2)], ids=["clustered", "larger than the window"])
def test_large_samples(large, count):
    sizes = [large] * count + [1000] * 1000
    pack(({"data": bytes(size)} for size in sizes), "data", shuffle=False, workers=1)
    assert growth("window='8MB', prefetch='4MB', shuffle=False") < 1.5 * 12 * MB + large


def varied_rows(count):
    chance = random.Random(0)
    return [
        {
            "__key__": f"{'é' * (n % 5)}{n}",
            "data": chance.randbytes(chance.choice([0, 1, 300, 90_000 if n % 200 == 0 else 9])) if n % 7 else None,
            "text": "ü" * (n % 11),
            "label": n,
            "score": n / 3 if n % 3 else None,
        }
        for n in range(count)
    ]


@pytest.mark.parametrize("options", [{}, {"balance": "bytes"}, {"balance": "score", "cache": "cache"}], ids=str)
def test_little_memory_changes_neither_the_samples_nor_their_order(format_name, options):
    rows = varied_rows(1200)
    pack(rows, "data", format=format_name, workers=1)
    ample, tight = (list(ShardReader("data", window="64KB", prefetch=size, **options)) for size in ("128MB", 1))
    assert tight == ample
    assert sorted(tight, key=lambda sample: sample["label"]) == rows


def test_a_large_index_is_checked_whole_and_again_in_each_slice():
    numbered_dataset(3000, shard="8MB", size=1)
    (index,) = Path("data").rglob("*.idx")
    reader = ShardReader("data", window="200KB", prefetch=1, fields=["label"])
    expected, samples = labels(reader), iter(reader)
    found = [next(samples)["label"]]
    flip(index, index.stat().st_size - 20)
    with pytest.raises(CorruptDataError, match="idx is damaged"):
        next(iter(reader))
    with pytest.raises(CorruptDataError, match="idx is damaged"):
        found.extend(sample["label"] for sample in samples)
    assert found == expected[: len(found)]


def test_an_epoch_of_many_windows_reads_the_dataset_about_once(monkeypatch):
    numbered_dataset(1000, shard="4MB", size=20_000)
    sizes = count_local_reads(monkeypatch)
    assert len(list(ShardReader("data", window="4MB", prefetch="2MB"))) == 1000
    assert sum(sizes) < 1.05 * sum(file.stat().st_size for file in Path("data").glob("*.tar"))
