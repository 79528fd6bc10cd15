"""What stock readers find in TFRecord shards, and what the format refuses."""

import io
import json
import os
import struct
from pathlib import Path

import numpy as np
import pytest

from aiinfra_data import Layout, PackedDataset, UsageError, pack, update, verify
from tests.formats.records import examples_in
from tests.formats.test_contract import ODD_NAMES, mixed_rows, shard_sizes
from tests.support import cli, write_tree


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def test_a_stock_reader_finds_every_kind_of_value():
    pack(mixed_rows(200), "out", format="tfrecord", shard_size="100KB", shuffle=False)
    stored_as = {
        "__key__": ("bytes_list", str.encode),
        "label": ("int64_list", int),
        "image": ("bytes_list", bytes),
        "empty": ("bytes_list", bytes),
        "text": ("bytes_list", str.encode),
        "meta": ("bytes_list", lambda value: json.dumps(value, separators=(",", ":")).encode()),
        "fixed": ("bytes_list", np.ndarray.tobytes),
        "ragged": ("bytes_list", npy),
        "count": ("int64_list", int),
        "score": ("float_list", np.float32),
        "flag": ("int64_list", int),
    }
    for found, row in zip(examples_in("out"), mixed_rows(200), strict=True):
        expected = {name: (kind, [way(row[name])]) for name, (kind, way) in stored_as.items() if row[name] is not None}
        if row["score"] is not None:
            expected["score/float64"] = ("bytes_list", [struct.pack("<d", row["score"])])
        assert found == expected


def test_extreme_numbers_long_names_and_float_arrays():
    long = "é" * 100
    row = {"least": -(2**63), long: 2**63 - 1, "x": 1e300, "x/float64": b"mine", "grid": np.eye(2, dtype="<f4")}
    pack([row | {"__key__": "k", f"{long}s": bytes(3_000_000)}], "out", format="tfrecord")
    assert list(examples_in("out")) == [
        {
            "__key__": ("bytes_list", [b"k"]),
            "least": ("int64_list", [-(2**63)]),
            long: ("int64_list", [2**63 - 1]),
            "x": ("float_list", [np.inf]),
            "x/float64": ("bytes_list", [b"mine"]),
            "x/float64_": ("bytes_list", [struct.pack("<d", 1e300)]),
            "grid": ("float_list", [1, 0, 0, 1]),
            f"{long}s": ("bytes_list", [bytes(3_000_000)]),
        }
    ]


def test_a_stock_reader_gets_the_true_keys():
    pack(write_tree("src", ODD_NAMES), "out", format="tfrecord")
    assert {features["__key__"][1][0] for features in examples_in("out")} == set(map(os.fsencode, ODD_NAMES))


def test_padding_is_refused():
    write_tree("src", ["a.jpg"])
    assert "Leave out --pad" in cli("pack", "src", "-o", "out", "--format", "tfrecord", "--pad", status=2).stderr
    assert not Path("out").exists()


def test_shards_that_are_exactly_full_are_not_taken_for_padded():
    rows = [{"__key__": f"k{n}", "data": bytes(30_000), "note": "long"} for n in range(4)]
    pack(rows[:2], "probe", format="tfrecord")
    pack(rows, "out", format="tfrecord", shard_size=shard_sizes("probe")[0], shuffle=False)
    write_tree(".", {"notes.csv": "__key__,note\nk0,a\n"})
    update("out", "notes.csv")
    assert verify("out").ok
    assert PackedDataset("out")[0]["note"] == "a"


def test_fields_that_pass_2_gb_together_are_refused_before_writing():
    for path in write_tree("src", ["film.mp4", "film.wav"]).iterdir():
        os.truncate(path, 2**30)
    layout = Layout(fields={"video": "{id}.mp4", "sound": "{id}.wav"})
    with pytest.raises(UsageError, match=r"(?s)film.*protobuf's limit.*--format wds"):
        pack("src", "out", format="tfrecord", shard_size="16GB", layout=layout)
    assert not Path("out").exists()


def test_the_manifest_has_a_version_that_earlier_releases_refuse():
    pack([{"data": b"1"}], "out", format="tfrecord")
    assert json.loads(Path("out/.aiinfra/manifest.json").read_text())["version"] == 3
