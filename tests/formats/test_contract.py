"""What holds for every format."""

import os
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aiinfra_data import CorruptDataError, PackedDataset, ShardReader, UsageError, pack
from tests.support import class_files, cli, comparable, dataset_bytes, flip, read_tree, samples_of, write_tree

ODD_NAMES = [
    "a/scan.1.jpg",
    "a/scan.2.jpg",
    "v1.0/a.jpg",
    "a/x.JPEG",
    "a/x.png",
    f"a/{'long' * 49}.jpg",
    "a/two words.jpg",
    "猫/世界.jpg",
    "a/__x__.jpg",
    os.fsdecode(b"a/\xff\xfe.jpg"),
]


def shard_sizes(folder="out"):
    return [path.stat().st_size for path in sorted(Path(folder).glob("part-*"))]


def mixed_rows(count):
    generator = np.random.default_rng(0)
    for n in range(count):
        row = {
            "image": b"\xff\xd8\xff" + generator.bytes(n * 37 % 5000),
            "empty": b"",
            "text": "é" * (n % 5),
            "meta": {"n": [n, None]},
            "fixed": generator.random((2, 3)).astype(">f4"),
            "ragged": np.arange(n % 4, dtype=np.int16),
            "count": n - 2**40,
            "score": n / 3,
            "flag": n % 3 == 0,
        }
        yield {"__key__": f"k{n}", "label": n % 7} | {
            name: None if (n + i) % 5 == 0 else value for i, (name, value) in enumerate(row.items())
        }


def test_every_kind_of_value_comes_back(format_name):
    pack(mixed_rows(200), "out", format=format_name, shard_size="100KB")
    expected = {row["__key__"]: comparable(row) for row in mixed_rows(200)}
    assert len(shard_sizes()) > 3
    for samples in (PackedDataset("out"), ShardReader("out")):
        assert {sample["__key__"]: comparable(sample) for sample in samples} == expected


def test_odd_names_are_kept_exactly(format_name):
    source = write_tree("src", ODD_NAMES)
    pack(source, "out", format=format_name)
    assert {key: sample["image"] for key, sample in samples_of("out").items()} == read_tree(source)
    cli("unpack", "out", "back")
    assert read_tree("back") == read_tree(source)


@pytest.mark.parametrize("large_first", [False, True])
def test_the_cap_holds_for_mixed_sizes(format_name, large_first):
    sizes = sorted([100] * 2000 + [400 * 1024] * 40, reverse=large_first)
    pack(({"data": bytes(size)} for size in sizes), "out", format=format_name, shard_size="1MB", shuffle=False)
    assert 0 < min(shard_sizes()) <= max(shard_sizes()) <= 2**20
    assert [len(sample["data"]) for sample in PackedDataset("out")] == sizes


def test_tiny_samples_keep_the_cap_and_the_same_bytes(format_name):
    for output, workers in (("out", 1), ("again", 3)):
        pack(
            ({"data": b"%010d" % n} for n in range(20_000)),
            output,
            format=format_name,
            shard_size="256KB",
            workers=workers,
        )
    assert max(shard_sizes()) <= 256 * 1024
    assert dataset_bytes("out") == dataset_bytes("again")


@pytest.mark.parametrize("size", [784, 1400, 2000, 2100, 4080, 4096])
def test_shards_are_full_at_every_value_size(format_name, size):
    pack(
        ({"data": bytes(size), "label": 1} for _ in range(3_000_000 // size)),
        "out",
        format=format_name,
        shard_size="1MB",
    )
    assert all(0.97 * 2**20 <= shard <= 2**20 for shard in shard_sizes()[:-1])
    assert shard_sizes()[1:]


@settings(max_examples=25)
@given(
    sizes=st.lists(st.none() | st.integers(0, 9000), min_size=1, max_size=120),
    cap=st.integers(50_000, 110_000),
    pad=st.booleans(),
)
def test_any_sizes_fit_any_cap(format_name, sizes, cap, pad):
    pad = pad and format_name != "tfrecord"
    values = [None if size is None else random.Random(size).randbytes(size) for size in sizes]
    rows = [{"a": value, "b": values[-n], "n": n if value else None, "label": n} for n, value in enumerate(values)]
    pack(rows, "out", format=format_name, shard_size=cap, pad=pad, overwrite=True, workers=1, shuffle=False)
    assert max(shard_sizes()) <= cap
    assert not pad or set(shard_sizes()[:-1]) <= {cap}
    assert [(sample.get("a"), sample.get("b")) for sample in ShardReader("out", shuffle=False)] == [
        (row["a"], row["b"]) for row in rows
    ]


def test_bytes_depend_on_neither_times_nor_listing_order_nor_workers(format_name):
    files = class_files()
    write_tree("one", files)
    for path in write_tree("two", dict(reversed(files.items()))).rglob("*"):
        os.utime(path, (1, 1))
    pack("one", "a", format=format_name, shard_size="48KB", workers=1)
    pack("two", "b", format=format_name, shard_size="48KB", workers=4)
    pack("two", "c", format=format_name, shard_size="48KB", seed=1)
    assert dataset_bytes("a") == dataset_bytes("b") != dataset_bytes("c")


def test_an_oversized_sample_is_refused_with_a_size_that_fits(format_name):
    write_tree("src", {"a/small.jpg": bytes(1_200_000), "b/large.jpg": bytes(3_000_000)})
    refusal = cli("pack", "src", "-o", "out", "--format", format_name, "--shard", "1MB", status=2).stderr
    assert "b/large.jpg" in refusal
    assert "--shard 3MB" in refusal
    assert not Path("out").exists()
    cli("pack", "src", "-o", "out", "--format", format_name, "--shard", "3MB")


@pytest.mark.parametrize(("format_name", "gigabytes"), [("parquet", 2), ("lmdb", 4), ("wds", 8), ("tfrecord", 2)])
def test_a_value_too_large_for_the_format_is_refused_before_writing(format_name, gigabytes):
    os.truncate(write_tree("src", ["film.mp4"]) / "film.mp4", gigabytes * 2**30)
    with pytest.raises(UsageError, match=r"film\.mp4"):
        pack("src", "out", format=format_name, shard_size="16GB")
    assert not Path("out").exists()


@pytest.mark.parametrize("damage", ["flip", "cut", "delete", "flip index", "delete index"])
def test_damage_is_an_error_that_names_the_shard(format_name, damage):
    files = class_files(size=1500)
    pack(write_tree("src", files), "out", format=format_name, shard_size="48KB")
    shard = next(Path("out").glob("part-00001.*"))
    path = Path(f"out/.aiinfra/{shard.name}.idx") if "index" in damage else shard
    if damage.startswith("flip"):
        flip(path, max(100, *(path.read_bytes().find(value) for value in files.values())))
    elif damage == "cut":
        os.truncate(path, path.stat().st_size - 1024)
    else:
        path.unlink()
    for samples in (PackedDataset("out"), ShardReader("out")):
        with pytest.raises(CorruptDataError, match=shard.name):
            list(samples)
    assert shard.name in cli("verify", "out", status=1).stdout


def test_conversion_keeps_keys_classes_splits_and_files():
    files = {f"{split}/{name}": data for split in ("train", "val") for name, data in class_files(12).items()}
    source = write_tree("src", files | {"train/c0/0.txt": "a caption", "LICENSE": "free"})
    cli("pack", "src")
    cli("pack", "src-wds", "-o", "second", "--format", "parquet", "--shard", "16KB")
    cli("pack", "second", "-o", "records", "--format", "tfrecord")
    cli("pack", "records", "-o", "third", "--format", "lmdb")
    assert samples_of("third") == samples_of("src-wds")
    assert PackedDataset("third", split="val").classes == ["c0", "c1", "c2"]
    cli("verify", "third", "--source", "records")
    cli("unpack", "third", "back")
    assert read_tree("back") == read_tree(source)


def test_conversion_does_not_launder_a_damaged_value(format_name):
    pack([{"data": b"needle"}], "old", format=format_name)
    shard = next(Path("old").glob("part-*"))
    flip(shard, shard.read_bytes().index(b"needle"))
    assert shard.name in cli("pack", "old", "-o", "new", status=1).stderr
