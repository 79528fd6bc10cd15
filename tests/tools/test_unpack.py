"""Tests that `unpack` gives back any value, and goes on past the names that it cannot write."""

import json
import math
import os
from pathlib import Path

import numpy as np
import pytest

from aiinfra_data import StoreError, pack, unpack
from tests.support import cli, read_tree, write_tree


def unpacked_rows(rows):
    pack(rows, "out", shuffle=False, workers=1)
    unpack("out", "back")
    return list(map(json.loads, Path("back/rows/part-00000.tar.jsonl").read_text().splitlines()))


def test_a_label_comes_with_the_name_of_its_class():
    rows = unpacked_rows([{"label": "dog"}, {"label": "cat"}, {"label": None}])
    assert [(row["label"], row["__class_name__"]) for row in rows] == [(1, "dog"), (0, "cat"), (-1, None)]


def test_a_column_that_is_named_like_the_class_keeps_its_value():
    (row,) = unpacked_rows([{"label": "dog", "__class_name__": "mine"}])
    assert (row["__class_name__"], row["__class_name___"]) == ("mine", "dog")


def test_any_value_comes_back():
    first = {"big": 2**70, "id": 2**63 - 1, "x": math.nan, "text": "\u2028\n", "blob": b"", "array": np.eye(2)}
    full, empty = unpacked_rows([first, dict.fromkeys(first)])
    assert (full["big"], full["id"], full["text"]) == (2**70, 2**63 - 1, "\u2028\n")
    assert math.isnan(full["x"])
    assert Path("back", full["blob"]).read_bytes() == b""
    assert np.array_equal(np.load(Path("back", full["array"])), np.eye(2))
    assert empty == {"__key__": "1", **dict.fromkeys(first)}


def test_it_goes_on_past_odd_names_and_lists_them():
    keys = ["x" * 300, "d/" * 2500 + "x", "a", "a.data.bin/inner", "../up", "z"]
    pack([{"__key__": key, "data": b"1"} for key in keys], "out", shuffle=False, workers=1)
    message = cli("unpack", "out", "back", status=1).stderr
    assert "4 of 7 files could not be written" in message
    assert "a.data.bin/inner" in message
    assert sorted(os.listdir("back")) == ["a.data.bin", "rows", "z.data.bin"]


def test_a_link_a_folder_or_a_fifo_is_neither_replaced_nor_taken_for_the_file():
    pack(write_tree("src", ["a", "b", "c", "d"]), "out", workers=1)
    os.makedirs("back/b")
    os.symlink("../src/a", "back/a")
    os.mkfifo("back/c")
    with pytest.raises(StoreError, match="3 of 4"):
        unpack("out", "back")
    assert os.path.islink("back/a")
    assert read_tree("back") == {"a": b"a", "d": b"d"}
