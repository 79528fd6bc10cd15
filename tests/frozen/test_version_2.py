"""What was stored as format version 2 must open in every later release. Never write the files in v2/ again.

Each dataset was packed from the first eight rows. Then two were appended, one was removed, and one got another label.
"""

import base64
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from aiinfra_data import PackedDataset, ShardReader, info, pack, stage, verify
from tests.frozen.second_reader import mark_of, read_changed
from tests.support import dataset_bytes

V2 = Path(__file__).with_name("v2")
CLASSES = ["cat", "dog", "eel"]


def row(n):
    label, split = 2 if n >= 8 else n % 2, "val" if n in (6, 7) else "train"
    return {"__key__": f"row {n}", "__split__": split, "data": bytes([n]) * 300, "label": CLASSES[label]}


def expected(split):
    rows = [row(n) | ({"label": "eel"} if n == 3 else {}) for n in range(10) if n != 2]
    return [
        {"__key__": each["__key__"], "data": each["data"], "label": CLASSES.index(each["label"])}
        for each in rows
        if each["__split__"] == split
    ]


def by_key(samples):
    return sorted(samples, key=lambda sample: sample["__key__"])


@pytest.mark.parametrize("format_name", ["wds", "parquet", "lmdb"])
def test_each_format_opens_whole(format_name):
    folder = V2 / format_name
    assert verify(folder).ok
    assert [change["command"] for change in info(folder).changes] == ["append", "remove", "update"]
    _, second_opinion = read_changed(folder)
    for split in ("train", "val"):
        for samples in (ShardReader(folder, split=split), PackedDataset(folder / split), second_opinion[split]):
            assert by_key(samples) == expected(split)
    stage(folder, "staged")
    assert dataset_bytes("staged") == dataset_bytes(folder)


def test_the_marks_are_as_documented_and_keep_a_removed_sample_out():
    root, _ = read_changed(V2 / "wds")
    marks = np.frombuffer(base64.b64decode(root["changes"][1]["marks"]), "<u8")
    assert marks.tolist() == mark_of(b"row 2", [row(2)["data"]])
    shutil.copytree(V2 / "wds", "data")
    assert pack([row(2), row(10)], "data", append=True).samples == 1
    assert "row 2" not in PackedDataset("data", split="train")


def test_saved_states_load():
    states = json.loads((V2 / "states.json").read_text())
    reader = ShardReader(V2 / "wds", split="train")
    reader.load_state_dict(states["before the changes, at an epoch's end"])
    reader.set_epoch(1)
    assert by_key(reader) == expected("train")
    reader.load_state_dict(states["after them, in mid-epoch"])
    assert [sample["__key__"] for sample in reader] == states["rest"]
