"""What was stored as format version 1 must open in every later release. Never write the files in v1/ again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from aiinfra_data import PackedDataset, ShardReader, pack, stage
from aiinfra_data.torch import ShardLoader
from tests.frozen.second_reader import read_split, remaining_batches
from tests.support import cli, comparable, dataset_bytes, labels, numbered_dataset, read_tree, samples_of

V1 = Path(__file__).with_name("v1")
FILES = {
    "train/cat/é.jpg": b"c",
    "train/cat/é.txt": b"a cat",
    "train/dog/1.png": b"d",
    "val/dog/2.jpg": b"e",
    "LICENCE": b"l",
}


def row(n):
    return {
        "__key__": f"row {n}",
        "data": bytes([n]) * n if n % 5 else None,
        "text": "é" * n,
        "json": {"n": [n]},
        "grid": np.full((2, 3), n, np.int16),
        "ragged": np.arange(n % 4, dtype=np.float32),
        "score": n / 4 if n % 3 else None,
        "even": n % 2 == 0,
        "label": n,
    }


def by_label(samples):
    return [comparable(sample) for sample in sorted(samples, key=lambda sample: sample["label"])]


@pytest.mark.parametrize("format_name", ["wds", "parquet", "lmdb"])
def test_each_format_opens_whole(format_name):
    folder, expected = V1 / format_name, by_label(map(row, range(24)))
    cli("verify", folder)
    pack(folder, "converted")
    for samples in (PackedDataset(folder), ShardReader(folder), PackedDataset("converted"), read_split(folder)[1]):
        assert by_label(samples) == expected


def test_splits_classes_extras_and_parts():
    assert samples_of(V1 / "files")["train/dog/1.png"] == {
        "__key__": "train/dog/1.png",
        "image": b"d",
        "txt": None,
        "label": 1,
    }
    cli("unpack", V1 / "files", "back")
    assert read_tree("back") == FILES
    shutil.copytree(V1 / "part", "part")
    assert stage(V1 / "wds", "part", part="1/2").status == "up to date"
    expected = labels(PackedDataset(V1 / "wds"))[12:]
    assert sorted(labels(ShardReader("part", rank=1, world_size=2))) == sorted(expected)
    stage(V1 / "files", "staged")
    assert dataset_bytes("staged") == dataset_bytes(V1 / "files")


@pytest.mark.parametrize("saved", json.loads((V1 / "states.json").read_text()), ids=lambda saved: saved["name"])
def test_a_saved_state_goes_on_as_it_did(saved):
    reader = ShardReader(V1 / "wds", **saved["reader"])
    reader.load_state_dict(saved["state"])
    assert [labels(batch) for batch in ShardLoader(reader, 2, num_workers=0, collate_fn=list)] == saved["rest"]


def test_the_documented_order_is_the_readers():
    manifest, samples = read_split(numbered_dataset(333))
    state = {**ShardReader("data", seed=9).state_dict(), "epoch": 4}
    for world, workers, batch, remainder in [(2, 2, 4, "drop"), (3, 1, 5, "keep"), (2, 1, 7, "repeat")]:
        reader = ShardReader("data", seed=9, rank=1, world_size=world, remainder=remainder, window="64KB")
        loader = ShardLoader(reader, batch, num_workers=workers, collate_fn=labels)
        loader.load_state_dict(state)
        batches = iter(loader)
        for _ in range(5):
            next(batches)
        state = loader.state_dict()
        ids = remaining_batches([shard["samples"] for shard in manifest["shards"]], state, 1)
        assert list(batches) == [[samples[each]["label"] for each in batch] for batch in ids] != []
