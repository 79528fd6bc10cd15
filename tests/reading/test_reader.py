import json
import random
import shutil
import subprocess
import sys
import threading
import tracemalloc
from itertools import islice

import numpy as np
import pytest

from aiinfra_data import DatasetError, PackedDataset, ShardReader, SourceError, UsageError, decode, pack
from aiinfra_data.stores import LocalStore
from tests.support import class_files, count_local_reads, made_up_dataset, numbered_dataset, picture, write_tree


def labels(samples):
    return [sample["label"] for sample in samples]


def ranks_of(world, url="data", **options):
    return [ShardReader(url, rank=rank, world_size=world, **options) for rank in range(world)]


@pytest.fixture
def bytes_read(monkeypatch):
    return count_local_reads(monkeypatch)


def test_validation_gives_each_sample_once(format_name):
    numbered_dataset(153, format=format_name)
    readers = ranks_of(2, remainder="keep")
    assert [len(reader) for reader in readers] == [77, 76]
    samples = [sample for reader in readers for sample in reader]
    assert sorted(labels(samples)) == list(range(153))
    assert all(sample["data"] == random.Random(sample["label"]).randbytes(500) for sample in samples)


def test_one_shard_serves_64_ranks_that_each_read_their_own_bytes(bytes_read):
    numbered_dataset(640, shard="128MB", size=20_000)
    assert sorted(label for reader in ranks_of(64) for label in labels(reader)) == list(range(640))
    assert sum(bytes_read) < 1.1 * LocalStore("data").size("part-00000.tar")


@pytest.mark.parametrize("rank", [0, 1])
def test_too_little_for_the_ranks_is_an_error_on_each(rank):
    with pytest.raises(UsageError, match="too few to give 2 ranks"):
        ShardReader(numbered_dataset(1), rank=rank, world_size=2)
    with pytest.raises(UsageError, match="a shard for each of the 2 ranks"):
        ShardReader(numbered_dataset(9, "nine"), rank=rank, world_size=2, whole_shards=True)


def test_whole_shards_names_its_shards_and_warns_of_its_cost(caplog):
    readers = ranks_of(2, numbered_dataset(45), whole_shards=True)
    assert [len(list(reader)) for reader in readers] == [15, 15]
    assert not set(readers[0].shards) & set(readers[1].shards)
    assert "drop 15 and repeat 0 of 45" in caplog.text


def test_epochs_and_seeds_give_other_orders():
    reader = ShardReader(numbered_dataset(100))
    first = labels(reader)
    assert labels(reader) == labels(ShardReader("data")) == first
    reader.set_epoch(1)
    assert first != labels(reader) != labels(ShardReader("data", seed=1)) != first
    assert labels(ShardReader("data", shuffle=False)) == labels(PackedDataset("data"))


def test_an_unshuffled_pack_is_mixed_from_several_shards_with_a_note(caplog):
    pack(write_tree("src", class_files(400, classes=8)), "data", shuffle=False, shard_size="100KB")
    assert len(set(labels(islice(ShardReader("data", window="200KB"), 32)))) >= 4
    assert "unshuffled pack" in caplog.text


def test_a_state_follows_the_dataset_to_another_path_and_to_no_other_dataset():
    reader = ShardReader(numbered_dataset(100), window="16KB")
    whole, head = labels(reader), labels(islice(reader, 37))
    state = json.loads(json.dumps(reader.state_dict()))
    resumed = ShardReader(shutil.copytree("data", "moved"), window="16KB")
    resumed.load_state_dict(state)
    resumed.set_epoch(0)
    assert head + labels(resumed) == whole
    with pytest.raises(DatasetError, match="another dataset"):
        ShardReader(numbered_dataset(101, "other")).load_state_dict(state)
    with pytest.raises(UsageError, match="seed=0"):
        ShardReader("data", seed=1).load_state_dict(state)
    with pytest.raises(DatasetError, match="order version 99"):
        reader.load_state_dict(state | {"order_version": 99})
    with pytest.raises(UsageError, match="not a reader's state"):
        reader.load_state_dict({"epoch": 1})


def test_a_resume_reads_at_most_a_window_again(bytes_read):
    reader = ShardReader(numbered_dataset(1000, shard="2MB", size=20_000), window="2MB")
    list(islice(reader, 555))
    resumed = ShardReader("data", window="2MB")
    resumed.load_state_dict(reader.state_dict())
    bytes_read.clear()
    assert len(list(resumed)) == 445
    assert sum(bytes_read) < 445 * 22_000 + 2 * 2**20


def test_memory_is_bounded_by_window_and_prefetch_and_stays_flat():
    reader = ShardReader(numbered_dataset(2000, shard="4MB", size=20_000), window="2MB", prefetch="1MB")
    next(iter(reader))
    tracemalloc.start()
    try:
        for epoch in range(3):
            reader.set_epoch(epoch)
            assert sum(1 for _ in reader) == 2000
        assert tracemalloc.get_traced_memory()[1] < 4.5 * 2**20
    finally:
        tracemalloc.stop()


def test_leaving_the_loop_leaves_no_thread():
    before = set(threading.enumerate())
    for _ in ShardReader(numbered_dataset(300), window="16KB"):
        break
    assert set(threading.enumerate()) <= before


def test_fields_choose_what_is_read(bytes_read):
    assert next(iter(ShardReader(numbered_dataset(9), fields=["label"]))).keys() == {"__key__", "label"}
    assert not bytes_read
    with pytest.raises(UsageError, match="Its fields are: data, label"):
        ShardReader("data", fields=["image"])


def test_a_billion_samples_are_planned_in_little_memory():
    script = (
        "import resource, aiinfra_data as a; r = a.ShardReader('huge', rank=4095, world_size=4096); "
        "print(len(r), len(r.shards), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    made_up_dataset("huge", shards=100_000, samples_each=10_000)
    # Through a shell, so that the figure is not this process's own, inherited at the fork.
    printed = subprocess.check_output(["sh", "-c", '"$0" -c "$1"; true', sys.executable, script])
    samples, shards, memory = map(int, printed.split())
    assert (samples, shards) == (10**9 // 4096, 25)
    assert memory * (1 if sys.platform == "darwin" else 1024) < 300 * 2**20


def test_decode_opens_pictures_json_text_and_arrays():
    np.save("a.npy", np.eye(2))
    files = {"a.png": picture(kind="PNG", mode="L", colour=9), "a.json": '{"k": 1}', "a.txt": "é"}
    pack(write_tree("src", files | {"a.npy": LocalStore(".").read("a.npy")}), "data")
    sample = PackedDataset("data", transform=decode)[0]
    assert (sample["image"].getpixel((0, 0)), sample["json"], sample["txt"]) == ((9, 9, 9), {"k": 1}, "é")
    assert np.array_equal(sample["npy"], np.eye(2))
    with pytest.raises(SourceError, match=r"image of cat/1\.jpg"):
        decode({"__key__": "cat/1.jpg", "image": b"no picture"})
