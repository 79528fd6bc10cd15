"""Files of many samples in formats that are not read."""

import bz2
import gzip
import lzma
import pickle
import re
import sqlite3
import struct

import numpy as np
import pytest

from aiinfra_data import UsageError, pack
from tests.support import ROOT, cli, packed, picture, run, samples_of, split_sizes, tar_bytes, write_tree, zip_bytes


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table rows (text)")
    data = connection.serialize()
    connection.close()
    return data


PICKLE = pickle.dumps({"labels": [1, 2]}, 2)
CHECKPOINT = zip_bytes({"archive/data.pkl": PICKLE})
REFUSED = [
    ("Pickles", dict.fromkeys(["data_batch_1", "data_batch_2", "test_batch", "batches.meta"], PICKLE)),
    ("Pickles", dict.fromkeys(["train", "test", "meta"], pickle.dumps([1, 2], 4))),
    ("Pickles", {"training.pt": CHECKPOINT, "test.pt": CHECKPOINT}),
    ("Pickles", dict.fromkeys(["test_xyz", *(f"abc_{n}" for n in range(1, 6))], PICKLE)),
    ("Pickles", {"digits.pkl.bz2": bz2.compress(PICKLE)}),
    ("Pickles", {"digits.xz": lzma.compress(PICKLE)}),
    ("Pickles", {"digits.pkl.gz": gzip.compress(PICKLE)}),
    (
        "MDS",
        {
            "shard.00000.mds": b"1",
            "shard.00001.mds.zstd": b"2",
            "index.json": b'{"shards": [{"samples": 5}, {"samples": 5}], "version": 2}',
        },
    ),
    ("LitData", {"chunk-0-0.bin": b"1", "chunk-0-1.bin": b"2", "index.json": b'{"chunks": [], "config": {}}'}),
    ("FFCV", {"a.beton": b"1"}),
    (
        "RecordIO",
        {"a_1.rec": struct.pack("<I", 0xCED7230A), "a_2.rec": struct.pack("<I", 0xCED7230A), "a.idx": b"0\t0\n"},
    ),
    ("SQLite", {"a.db": database()}),
    ("Excel", {"north.xlsx": b"1", "south.xlsx": b"2"}),
    ("RAR", {"a.part1.rar": b"1", "a.part2.rar": b"2"}),
    ("7z", {"a.7z": b"1"}),
    ("split zip", {"a.z01": b"1", "a.z02": b"2"}),
]


@pytest.mark.parametrize(("title", "files"), REFUSED)
def test_each_is_refused_by_name_unless_its_bytes_are_asked_for(title, files):
    with pytest.raises(UsageError, match=title):
        packed(files | {"README.md": b"words " * 999})
    samples = packed(files, fields={"data": "{path}"})
    assert {name: samples[name]["data"] for name in files} == files


@pytest.mark.parametrize(("title", "files"), REFUSED)
def test_beside_pictures_they_are_extras(title, files):
    pictures = {f"photo{n}.jpg": picture() for n in range(2 * len(files) + 9)}
    assert packed(files | pictures).keys() == pictures.keys()


def test_beside_a_table_they_are_extras():
    assert list(packed({"a.csv": b"a,b\n1,2\n", "cache.pkl": PICKLE * 9})) == ["a.csv/0"]


def test_a_lone_7z():
    write_tree(".", {"a.7z": b"1"})
    assert "7z x" in cli("pack", "a.7z", status=2).stderr


@pytest.mark.parametrize(
    "files",
    [
        {f"{name}/{n}.pt": CHECKPOINT for name in ("cat", "dog") for n in range(2)},
        {f"train_{n}.pkl": PICKLE for n in range(3)},
        {f"{n}.pkl": PICKLE for n in range(70)},
        {f"scan.{n:03}": b"DICM" for n in range(3)},
        {f"night{n}.rec": b"0       " for n in range(3)},
    ],
)
def test_files_that_are_one_sample_each_are_packed(files):
    assert {key: sample["data"] for key, sample in packed(files).items()} == files


@pytest.mark.parametrize(
    ("whole", "endings"),
    [
        ("it's a.tar.gz", (".part-aa", ".part-ab", ".part-ac")),
        ("a.tar.gz", (".aa", ".ab", ".ac")),
        ("a.tgz", (".9", ".10", ".11")),
        ("a", (".001", ".002", ".003")),
        ("a_wav", ("_partaa", "_partab", "_partac")),
    ],
)
def test_the_command_joins_a_split_archive(whole, endings):
    files = {f"{name}/{n}.jpg": picture((n + 1, 4)) for name in ("cat", "dog") for n in range(3)}
    data = tar_bytes(files, "gz")
    step = len(data) // 3 + 1
    write_tree("src", {whole + ending: data[n * step : (n + 1) * step] for n, ending in enumerate(endings)})
    (command,) = re.findall(r"^ +(cat .*)", cli("pack", "src", status=2).stderr, re.M)
    run(["bash", "-ec", command])
    pack(whole, "out")
    assert {key: sample["image"] for key, sample in samples_of("out").items()} == files


def test_the_recipe_for_pickles():
    pixels = np.arange(2 * 3072).astype(np.uint8).reshape(2, 3072)
    batch = pickle.dumps({b"data": pixels, b"labels": [7, 3]}, 2)
    write_tree("cifar-10-batches-py", dict.fromkeys(["data_batch_1", "data_batch_2", "test_batch"], batch))
    (recipe,) = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs/arrays.md").read_text(), re.M | re.S)
    exec(recipe, {})
    assert (split_sizes("cifar/train"), split_sizes("cifar/test")) == ({"": 4}, {"": 2})
    sample = samples_of("cifar/test")["1"]
    assert (sample["label"], sample["x"].tolist()) == (3, pixels[1].reshape(3, 32, 32).tolist())
