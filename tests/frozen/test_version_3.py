"""Lists that were stored as format version 3 must open in every later release. Never write the files in v3/ again."""

from pathlib import Path

import numpy as np

from aiinfra_data import PackedDataset, ShardReader, unpack, verify
from tests.frozen.second_reader import read_split
from tests.support import read_tree

V3 = Path(__file__).with_name("v3")
FRAMES = {"a/2.bin": b"two", "a/10.bin": b"ten" * 100, "b/1.bin": b"one"}
ROWS = [
    {"__key__": "full", "parts": [b"ab", b"", b"c" * 200], "arrays": [np.arange(3, dtype="<i2"), np.eye(2)]},
    {"__key__": "empty", "parts": [], "arrays": []},
    {"__key__": "lacking", "parts": [b"d"], "arrays": None},
]


def plain(samples):
    described = [
        each | {"arrays": each["arrays"] and [(array.dtype, array.tolist()) for array in each["arrays"]]}
        for each in samples
    ]
    return sorted(described, key=lambda sample: sample["__key__"])


def test_each_format_opens_whole(format_name):
    folder = V3 / format_name
    assert verify(folder).ok
    manifest, second_opinion = read_split(folder)
    assert manifest["version"] == 3
    for samples in (ShardReader(folder), PackedDataset(folder), second_opinion):
        assert plain(samples) == plain(ROWS)


def test_the_files_of_a_list_keep_their_names():
    assert PackedDataset(V3 / "files")["a"]["frames"] == [FRAMES["a/2.bin"], FRAMES["a/10.bin"]]
    unpack(V3 / "files", "back")
    assert read_tree("back") == FRAMES
