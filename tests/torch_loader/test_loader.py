import json
import logging
import random
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

from aiinfra_data import CorruptDataError, PackedDataset, ShardReader, UsageError, decode, pack
from aiinfra_data.torch import ShardLoader, collate
from tests.support import SHAPES, flip, numbered_dataset

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def labels(batches):
    return [batch["label"].tolist() for batch in batches]


def flat(batches):
    return sorted(label for batch in batches for label in batch)


def loader_of(rank=0, world=1, batch=4, workers=2, transform=None, **options):
    reader = ShardReader("data", rank=rank, world_size=world, window="48KB", transform=transform)
    return ShardLoader(reader, batch, num_workers=workers, **options)


def with_noise(sample):
    return {"label": sample["label"], "noise": np.array([random.random(), np.random.rand(), torch.rand(1).item()])}


@pytest.mark.parametrize("workers", [0, 1, 3])
@pytest.mark.parametrize(("drop_last", "steps"), [(False, 4), (True, 3)])
def test_uneven_shards_give_equal_steps(workers, drop_last, steps):
    numbered_dataset(33, shard=21_504)  # Shards of 10, 10, 10 and 3.
    loaders = [loader_of(rank, 2, 5, workers, drop_last=drop_last) for rank in range(2)]
    epochs = list(map(labels, loaders))
    assert [len(each) for each in loaders + epochs] == [steps] * 4
    assert len(set(flat(epochs[0] + epochs[1]))) == (30 if drop_last else 32)


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_plain_data_loaders_work(start):
    numbered_dataset(41, shard="1MB")
    workers = 1 if start == "spawn" else 2  # Each spawned worker imports torch. The fork server pickles as much.
    options = {"batch_size": 4, "num_workers": workers, "multiprocessing_context": start}
    reader, data = ShardReader("data", rank=1, world_size=2), PackedDataset("data")
    loader = DataLoader(reader, persistent_workers=True, **options)
    first = labels(loader)
    assert flat(first) == sorted(sample["label"] for sample in ShardReader("data", rank=1, world_size=2))
    with pytest.raises(UsageError, match="cannot know"):
        reader.state_dict()
    reader.set_epoch(1)
    assert labels(loader) != first
    assert data[0]["data"]
    assert flat(labels(DataLoader(data, sampler=DistributedSampler(data, 1, 0), **options))) == list(range(41))


def test_three_epochs_give_three_orders_with_persistent_workers_or_not():
    numbered_dataset(60)
    loaders = [loader_of(persistent_workers=persistent) for persistent in (True, False)]
    kept, restarted = ([labels(loader) for _ in range(3)] for loader in loaders)
    assert kept == restarted
    assert kept[0] != kept[1] != kept[2] != kept[0]
    assert loaders[0].epoch == 3


@pytest.mark.parametrize("workers", [0, 3])
def test_resumes_join_into_the_unbroken_sequence_random_transforms_included(workers):
    numbered_dataset(90)
    unbroken = loader_of(workers=workers, transform=with_noise)
    expected = [batch["noise"].tolist() for _ in range(2) for batch in unbroken]
    found, state = [], None
    for steps in (7, 4, 12, 5, 18):  # The third ends the epoch.
        loader = loader_of(workers=workers, transform=with_noise)
        if state:
            loader.load_state_dict(json.loads(state))
        loader.set_epoch(loader.epoch)
        found += [batch["noise"].tolist() for batch in islice(loader, steps)]
        state = json.dumps(loader.state_dict())
    assert found == expected
    assert len({value for batch in found for row in batch for value in row}) == 2 * 90 * 3


def test_a_transform_leaves_the_caller_s_random_state_alone():
    def draws(read):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        list(ShardReader("data", transform=with_noise) if read else ())
        return with_noise({"label": 0})["noise"].tolist()

    numbered_dataset(9)
    assert draws(read=True) == draws(read=False)


def test_a_resume_under_other_ranks_workers_and_batches():
    numbered_dataset(200)
    seen, state = [], None
    for world, batch, workers, steps in [(2, 4, 3, 7), (3, 5, 0, 2), (1, 8, 2, None)]:
        loaders = [loader_of(rank, world, batch, workers) for rank in range(world)]
        for loader in loaders:
            if state:
                loader.load_state_dict(state)
            seen += labels(islice(loader, steps))
        state = loaders[0].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
    assert flat(seen) == list(range(200))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("steps", [0, 7, 15])
def test_torchdata_resumes_the_reader(workers, steps):
    def stateful():
        return StatefulDataLoader(ShardReader("data", window="48KB"), 4, num_workers=workers)

    numbered_dataset(64)
    loader, resumed = stateful(), stateful()
    loader.dataset.set_epoch(2)
    whole, head = labels(loader), labels(islice(iter(loader), steps))
    resumed.load_state_dict(loader.state_dict())
    assert head + labels(resumed) == whole


def test_damage_reaches_the_caller_from_a_worker():
    numbered_dataset(60)
    flip("data/part-00001.tar", 600)
    with pytest.raises(CorruptDataError, match=r"part-00001\.tar"):
        list(loader_of())


@pytest.mark.parametrize("measure", ["bytes", "label"])
def test_balance_evens_out_the_ranks(measure):
    sizes = np.random.default_rng(0).lognormal(7, 1, 8 * 16 * 64).astype(int).tolist()
    pack(({"data": bytes(size), "label": size} for size in sizes), "data", workers=1)

    def slowest_over_mean(balance):
        readers = (ShardReader("data", rank=rank, world_size=8, balance=balance, fields=["label"]) for rank in range(8))
        costs = np.array([labels(ShardLoader(reader, 16, num_workers=0)) for reader in readers]).sum(axis=2)
        assert costs.sum() == sum(sizes)
        return costs.max(axis=0).sum() / costs.mean(axis=0).sum()

    assert slowest_over_mean(measure) < 1.1 < 1.3 < slowest_over_mean(None)


def test_stats_and_one_log_line_an_epoch(caplog):
    numbered_dataset(33)
    loader = loader_of(0, 2)
    with caplog.at_level(logging.INFO, "aiinfra_data"):
        list(loader)
    assert (loader.stats.samples, loader.stats.dropped, loader.stats.repeated) == (16, 1, 0)
    assert 0 < loader.stats.wait_share <= 1
    assert caplog.messages == [str(loader.stats)]


def test_pictures_are_collated_in_a_worker():
    pack(SHAPES, "data")
    batch = next(iter(ShardLoader(ShardReader("data", split="val", shuffle=False, transform=decode), 8, num_workers=1)))
    assert (batch["image"].shape, batch["image"].dtype) == ((8, 3, 48, 48), torch.uint8)
    third = PackedDataset("data", split="val", transform=decode)[2]["image"]
    assert np.array_equal(batch["image"][2].permute(1, 2, 0), third)


def test_none_bytes_and_ragged_values_stay_lists():
    batch = collate(
        [
            {"gap": 1, "file": b"a", "ragged": np.zeros(2), "json": {"k": [1]}, "array": np.ones(2, ">i4")},
            {"gap": None, "file": b"b", "ragged": np.zeros(3), "json": {"k": []}, "array": np.ones(2, ">i4")},
        ]
    )
    assert (batch["gap"], batch["file"], batch["json"]) == ([1, None], [b"a", b"b"], [{"k": [1]}, {"k": []}])
    assert list(map(len, batch["ragged"])) == [2, 3]
    assert batch["array"].tolist() == [[1, 1], [1, 1]]
