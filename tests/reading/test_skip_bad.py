import random
from pathlib import Path

import pytest

from aiinfra_data import CorruptDataError, DatasetError, Mix, PackedDataset, ShardReader, pack
from aiinfra_data.reading import skipping
from aiinfra_data.torch import ShardLoader, collate
from aiinfra_data.vision import CenterCrop
from tests.support import flip, labels, numbered_dataset, picture


def damage(number):
    value = random.Random(number).randbytes(500)
    shard = next(path for path in Path("data").glob("*.tar") if value in path.read_bytes())
    flip(shard, shard.read_bytes().index(value))


def fussy(sample):
    if sample["label"] == 5:
        raise ValueError("five\nlines")
    return None if sample["label"] == 6 else sample


@pytest.mark.parametrize("workers", [0, 2])
def test_bad_samples_are_replaced_logged_and_counted(workers, caplog):
    numbered_dataset(40)
    intact = labels(ShardReader("data"))
    damage(7)
    loader = ShardLoader(ShardReader("data", transform=fussy, skip_bad=3), 8, num_workers=workers, collate_fn=list)
    batches = list(loader)
    samples = sum(batches, [])
    assert list(map(len, batches)) == [8] * 5
    assert set(labels(samples)) == set(intact) - {5, 6, 7}
    assert all(sample["data"] == random.Random(sample["label"]).randbytes(500) for sample in samples)
    assert loader.stats.skipped == 3
    assert "skipped 3" in str(loader.stats)
    logged = sorted(message for message in caplog.messages if message.startswith("Replaced"))
    assert logged[:2] == [
        "Replaced the sample 5: the transform raised ValueError: five\\nlines",
        "Replaced the sample 6: the transform returned None.",
    ]
    assert "checksum of 7" in logged[2]
    assert len(logged) == 3


def test_the_default_and_one_too_many_are_errors(monkeypatch):
    monkeypatch.setattr(skipping, "_MOST_TRIES", 5)
    numbered_dataset(40)
    damage(7)
    with pytest.raises(CorruptDataError):
        list(ShardReader("data"))
    reader = ShardReader("data", transform=fussy, skip_bad=2)
    for samples in (reader, ShardLoader(reader, 4, num_workers=0)):
        with pytest.raises(DatasetError, match="More than skip_bad=2"):
            list(samples)
    with pytest.raises(DatasetError, match="None of 5"):
        list(ShardReader("data", transform=lambda sample: None, skip_bad=10**9))
    for samples in ([None, {"a": 1}], [{"a": 1}, None]):
        with pytest.raises(ValueError, match="skip_bad"):
            collate(samples)


def test_a_stand_in_is_of_the_same_view_and_source_and_is_repeated_on_resume():
    data = PackedDataset(numbered_dataset(40))
    mix = Mix([(data.only(["4", "5", "6"]), 1), (data.only(["20", "21"]), 1)], samples=24)
    reader = ShardReader(mix, transform=fussy, skip_bad=2, remainder="pad")
    samples = iter(reader)
    first = [next(samples) for _ in range(7)]
    state, rest = reader.state_dict(), list(samples)
    assert [each["label"] for each in first + rest if each["__source__"] == 0] == [4] * 12
    assert sum(each["__padding__"] for each in first + rest) == 8
    reader.load_state_dict(state)
    assert list(reader) == rest


def test_a_broken_picture_is_replaced_in_a_batch_of_crops():
    pack(({"image": b"no" if n == 3 else picture(colour=(n * 20,) * 3), "label": n} for n in range(8)), "data")
    loader = ShardLoader(ShardReader("data", transform=CenterCrop(8), skip_bad=1), 4, num_workers=0)
    for batch in loader:
        assert batch["image"].shape == (4, 3, 8, 8)
        assert 3 not in batch["label"]
        assert batch["image"].float().mean(dim=(1, 2, 3)).tolist() == pytest.approx(batch["label"] * 20, abs=2)
    assert loader.stats.skipped == 1
