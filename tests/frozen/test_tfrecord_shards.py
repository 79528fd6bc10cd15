"""What was stored as TFRecord must open in every later release. Never write the files in tfrecord/ again."""

from pathlib import Path

import numpy as np

from aiinfra_data import PackedDataset, ShardReader, verify
from tests.formats.records import examples_in
from tests.support import comparable

FROZEN = Path(__file__).with_name("tfrecord")


def row(n):
    return {
        "__key__": f"row {n}",
        "data": bytes([n]) * 40,
        "frames": [bytes([n, frame]) for frame in range(n)],
        "text": None if n == 2 else "é" * n,
        "grid": np.full((2, 2), n, "<f4"),
        "score": n / 3,
        "label": n % 2,
    }


def test_it_opens_whole():
    assert verify(FROZEN).ok
    for samples in (PackedDataset(FROZEN), ShardReader(FROZEN, shuffle=False)):
        assert list(map(comparable, samples)) == [comparable(row(n)) for n in range(4)]
    assert [each["frames"] for each in examples_in(FROZEN)] == [("bytes_list", row(n)["frames"]) for n in range(4)]
