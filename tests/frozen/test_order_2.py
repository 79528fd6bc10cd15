"""States of order version 2 must go on as they did in every later release. Never write order_2.json again."""

import json
import random
from pathlib import Path

import pytest

from aiinfra_data import Mix, PackedDataset, ShardReader
from aiinfra_data.torch import ShardLoader

FROZEN = Path(__file__).with_name("order_2.json")
DATA = PackedDataset(Path(__file__).with_name("v1") / "wds")
READERS = {
    "view": lambda: (DATA.subset(0.75, seed=1), {}),
    "weights": lambda: (DATA.weighted("label"), {}),
    "mix": lambda: (
        Mix([(DATA, 0.5), (DATA.subset(3), 0.2), (DATA.weighted("label"), 0.2), (DATA.subset(9), 0.1)], samples=41),
        {"remainder": "pad"},
    ),
    "buckets": lambda: (DATA, {"bucket_by": "bytes"}),
    "padding": lambda: (DATA.subset(23), {"remainder": "pad"}),
}


def traits(sample):
    return [sample["label"], sample.get("__source__"), sample.get("__padding__"), random.randrange(1000)]


def loader_of(name, world, batch):
    data, options = READERS[name]()
    reader = ShardReader(data, seed=5, rank=world - 1, world_size=world, transform=traits, **options)
    return ShardLoader(reader, batch, num_workers=0, collate_fn=list)


@pytest.mark.parametrize("name", READERS)
def test_a_saved_state_goes_on_as_it_did(name):
    saved, loader = json.loads(FROZEN.read_text())[name], loader_of(name, world=2, batch=2)
    loader.load_state_dict(saved["state"])
    assert list(loader) == saved["rest"]
