"""Readers, their caches and their saved states meet a dataset that changes."""

import gc
import json
import shutil
from itertools import islice
from pathlib import Path

import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

from aiinfra_data import CorruptDataError, DatasetError, Mix, PackedDataset, ShardReader, UsageError, stage, update
from aiinfra_data.torch import ShardLoader
from tests.changing.copies import add, content, create, drop
from tests.servers.minio import BUCKET
from tests.support import flip, labels

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
SLOWLY = {"shuffle": False, "window": 2000, "prefetch": 1}
MID_EPOCH = r"middle of epoch 2, and the dataset was changed(.|\n)*set_epoch\(2\)"
SOURCES = {
    "dataset": lambda: "data",
    "view": lambda: PackedDataset("data").subset(0.5),
    "weights": lambda: PackedDataset("data").weighted("label"),
    "mix": lambda: Mix([("other", 1), ("data", 2)]),
}


def change():
    add("data", range(100, 120))
    drop("data", 3)


def at_epoch(reader, epoch):
    reader.set_epoch(epoch)
    return reader


def saved(reader):
    return json.loads(json.dumps(reader.state_dict()))


def cached():
    return b"".join(path.read_bytes() for path in Path("cache").glob("*/*/*"))


@pytest.mark.parametrize("source", SOURCES)
def test_a_loader_resumes_on_a_changed_dataset_only_from_an_epochs_end(source):
    def loader():
        return ShardLoader(ShardReader(SOURCES[source]()), 4, num_workers=0, collate_fn=labels)

    create(), create("other")
    old = at_epoch(loader(), 2)
    states = [saved(old) for _ in old]
    change()
    new = loader()
    with pytest.raises(DatasetError, match=MID_EPOCH):
        new.load_state_dict(states[-2])
    new.load_state_dict(states[-1])
    assert list(new) == list(at_epoch(loader(), 3))


@pytest.mark.parametrize("source", SOURCES)
def test_a_bare_reader_that_had_finished_its_epoch_has_finished_it_after_changes_too(source):
    create(), create("other")
    old = at_epoch(ShardReader(SOURCES[source](), rank=1, world_size=7), 2)
    *_, before_last, state = (saved(old) for _ in old)
    assert state == saved(old)
    for numbers in (range(100, 120), range(120, 125)):
        add("data", numbers)
        new = ShardReader(SOURCES[source]())
        with pytest.raises(DatasetError, match=MID_EPOCH):
            new.load_state_dict(before_last)
        new.load_state_dict(state)
        state = saved(new)
        assert (new.epoch, list(new)) == (2, [])
        assert list(at_epoch(new, 3)) == list(at_epoch(ShardReader(SOURCES[source]()), 3))


@pytest.mark.parametrize("remainder", ["drop", "repeat", "keep"])
def test_parts_resume_from_an_epochs_end(remainder):
    def readers():
        for node in (0, 1):
            stage("data", str(node), part=(node, 2))
        return [ShardReader(str(node), rank=node, world_size=2, remainder=remainder) for node in (0, 1)]

    create()
    old = readers()[0]
    list(old)
    change()
    for new in readers():
        new.load_state_dict(saved(old))
        assert list(new) == []
        assert len(list(at_epoch(new, 1))) in (39, 40)


def test_the_workers_of_a_stateful_loader_resume_only_from_an_epochs_end(monkeypatch):
    monkeypatch.setattr("torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL", 0.1)  # A failed worker is waited for.

    def loader():
        return StatefulDataLoader(at_epoch(ShardReader("data"), 2), 10, num_workers=1, collate_fn=labels)

    create()
    old = loader()
    states = [old.state_dict() for _ in old]
    change()
    new = loader()
    new.load_state_dict(old.state_dict())
    assert len(sum(new, [])) == 79
    new = loader()
    new.load_state_dict(states[0])
    with pytest.raises(DatasetError, match=MID_EPOCH):
        list(new)
    gc.collect()


def test_states_of_newer_datasets_other_datasets_and_other_seeds_are_refused():
    shutil.copytree(create(), "older")
    old_state = saved(ShardReader("data"))
    change()
    with pytest.raises(DatasetError, match=r"after the dataset was changed, and .*older lacks that change"):
        ShardReader("older").load_state_dict(saved(ShardReader("data")))
    with pytest.raises(DatasetError, match="another dataset"):
        ShardReader("data").load_state_dict(saved(ShardReader(create("other", train=range(5)))))
    with pytest.raises(UsageError, match="seed=0"):
        ShardReader("data", seed=1).load_state_dict(old_state)


def test_a_split_that_was_not_touched_resumes_in_mid_epoch():
    old = ShardReader(create(train=range(40), val=range(40, 60)), split="train")
    head = labels(islice(old, 7))
    drop("data", 45)
    new = ShardReader("data", split="train")
    new.load_state_dict(saved(old))
    assert sorted(head + labels(new)) == list(range(40))


def test_the_cache_keeps_unchanged_shards_and_drops_replaced_ones_when_nobody_reads():
    reader = ShardReader(create(), cache="cache")
    list(reader)
    next(busy := iter(reader))
    drop("data", 3)
    for number in (1, 2, 3):
        Path(f"data/part-0000{number}.tar").unlink()  # Only the cache has them now.
    assert len(list(ShardReader("data", cache="cache"))) == 59
    assert content(3) in cached()
    busy.close()
    reader = ShardReader("data", cache="cache")
    assert content(3) not in cached()
    assert len(list(reader)) == 59


def test_the_cache_tells_shards_of_one_name_apart():
    shutil.copytree(create(), "twin")
    for url, label in (("data", 77), ("twin", 88)):
        update(url, write_csv(f"__key__,label\n3,{label}\n"), workers=1)
    readers = [ShardReader(url, cache="cache", shuffle=False) for url in ("data", "twin")]
    assert [labels(reader)[3] for reader in readers * 2] == [77, 88, 77, 88]


def write_csv(text):
    Path("fixes.csv").write_text(text)
    return "fixes.csv"


def test_changed_splits_do_not_evict_each_other():
    drop(create(train=range(40), val=range(40, 80)), 3, 45)
    list(ShardReader("data", split="train", cache="cache", cache_size="100KB"))
    kept = set(Path("cache").glob("*/*/*"))
    list(ShardReader("data", split="val", cache="cache", cache_size="100KB"))
    assert kept <= set(Path("cache").glob("*/*/*"))


@pytest.fixture(params=["local", "s3", "http"])
def urls(request, tmp_path):
    """Gives the URL at which a dataset is changed, and the one at which it is read."""
    if request.param == "local":
        return "data", "data"
    minio, path = request.getfixturevalue("minio"), f"{BUCKET}/open/{tmp_path.name}"
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{BUCKET}/open/*"}
    minio.client.put_bucket_policy(Bucket=BUCKET, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]}))
    return f"s3://{path}", f"s3://{path}" if request.param == "s3" else f"http://127.0.0.1:{minio.port}/{path}"


@pytest.mark.parametrize("cache", [None, "cache"])
def test_readers_go_on_through_an_append_and_name_a_removal(urls, cache):
    home, url = urls
    create(home, train=range(60))
    samples, data = iter(ShardReader(url, cache=cache and "first", **SLOWLY)), PackedDataset(url)
    late, with_index = ShardReader(url, cache=cache, skip_bad=100, **SLOWLY), PackedDataset(url)
    first, _ = next(samples), with_index[50]
    add(home, range(100, 105), "train")
    assert labels([first, *samples]) == list(range(60))
    assert data[20]["label"] == 20
    drop(home, 55)
    for read in (lambda: list(late), lambda: data[50], lambda: with_index[50], data.table):
        with pytest.raises(DatasetError, match="was changed after it was opened"):
            read()


def test_workers_go_on_through_an_append_and_name_a_removal():
    loader = ShardLoader(ShardReader(create(), skip_bad=100, **SLOWLY), 5, num_workers=2, collate_fn=labels)
    first = next(batches := iter(loader))
    add("data", range(100, 105))
    assert sorted(sum(batches, first)) == sorted(sum(loader, [])) == list(range(60))
    drop("data", 55)
    with pytest.raises(DatasetError, match="was changed after it was opened"):
        list(loader)


def test_skip_bad_does_not_hide_a_change_that_the_transform_meets():
    partners = PackedDataset(create("partners"))
    reader = ShardReader(create(), skip_bad=100, transform=lambda sample: partners[sample["label"]])
    drop("partners", 55)
    with pytest.raises(DatasetError, match="was changed after it was opened"):
        list(reader)


def test_damage_is_still_damage_after_an_append():
    strict, lenient = ShardReader(create()), ShardReader("data", skip_bad=1)
    flip("data/part-00001.tar", Path("data/part-00001.tar").read_bytes().index(content(20)))
    add("data", [100])
    assert len(list(lenient)) == 60
    with pytest.raises(CorruptDataError):
        list(strict)
