"""Views, weights and mixes through the reader and the loader."""

import json
import pickle
import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest

from aiinfra_data import CorruptDataError, DatasetError, Mix, PackedDataset, ShardReader, UsageError, pack, stage
from aiinfra_data.torch import ShardLoader
from tests.support import flip, numbered_dataset, write_tree


def dataset(name, count, **columns):
    rows = (
        {"__key__": f"{name}{n}", "data": f"{name}{n}".encode() * 40} | {key: own(n) for key, own in columns.items()}
        for n in range(count)
    )
    pack(rows, name, shuffle=count > 4, shard_size="32KB", workers=1)
    return PackedDataset(name)


def keys(samples):
    return [sample["__key__"] for sample in samples]


def with_luck(sample):
    return sample | {"luck": random.random()}


def loaders(data, world, batch, workers=0, **options):
    readers = (ShardReader(data, rank=rank, world_size=world, window="8KB", **options) for rank in range(world))
    return [ShardLoader(reader, batch, num_workers=workers, collate_fn=list) for reader in readers]


@pytest.fixture(params=["view", "weights", "mix"])
def choice(request):
    data = dataset("a", 120)
    view = data.where(np.arange(120) % 3 > 0)
    if request.param == "mix":
        return Mix([(view, 3), (dataset("b", 7), 1), (data.weighted(np.arange(120)), 1)], samples=90)
    return view if request.param == "view" else view.weighted(np.arange(80) % 4)


def test_a_resume_on_another_layout_gives_what_was_left(choice):
    options = {"remainder": "keep", "transform": with_luck}
    whole = list(ShardReader(choice, **options))
    assert len(whole) == len(choice)
    assert all(sample["data"] == sample["__key__"].encode() * 40 for sample in whole)
    before, after = loaders(choice, 2, 4, workers=2, **options), loaders(choice, 3, 5, **options)
    seen = [sample for loader in before for batch in islice(loader, 5) for sample in batch]
    for loader in after:
        loader.load_state_dict(json.loads(json.dumps(before[0].state_dict())))
        seen += [sample for batch in loader for sample in batch]
    assert sorted(seen, key=repr) == sorted(whole, key=repr)
    assert len({sample["luck"] for sample in seen}) == len(seen)


def test_a_copy_of_a_reader_goes_on_identically(choice):
    reader = ShardReader(choice, window="4KB")
    samples = iter(reader)
    list(islice(samples, 31))
    copy = pickle.loads(pickle.dumps(reader))
    copy.load_state_dict(reader.state_dict())
    assert keys(copy) == keys(samples)


def test_a_state_is_refused_by_another_view_or_mix():
    a, b = dataset("a", 20), dataset("b", 20)
    choices = [a, a.subset(10), a.subset(10, seed=1), a.weighted(np.arange(20)), Mix([(a, 1)])]
    choices += [Mix([(a, 1), (b, 1)]), Mix([(a, 1), (b, 2)]), Mix([(a, 1), (b, 1)], samples=9)]
    choices += [Mix([(b, 1), (a, 1)]), Mix([(a.subset(10), 1), (b, 1)], samples=40)]
    for saved in choices:
        state = ShardReader(saved).state_dict()
        assert state["order_version"] == (1 if saved is a else 2)
        ShardReader(saved).load_state_dict(state)
        for other in (each for each in choices if each is not saved):
            with pytest.raises(DatasetError, match="The state is of"):
                ShardReader(other).load_state_dict(state)
    ShardReader("a").load_state_dict(ShardReader(a).state_dict())
    assert keys(ShardReader(a)) == keys(ShardReader("a"))


def test_balanced_weights_give_each_class_as_often_and_spread_the_copies(caplog):
    data = dataset("a", 1000, label=lambda n: int(n % 50 == 0))
    samples = list(ShardReader(data.weighted("balanced"), window="32KB"))
    assert Counter(sample["label"] for sample in samples) == {0: 500, 1: 500}
    places = [place for place, key in enumerate(keys(samples)) if key == "a50"]
    assert len(places) == 25
    assert len({place // 100 for place in places}) >= 7
    ShardReader(data, balance="label")
    assert "weighted('balanced')" in caplog.text


def test_unlike_fields_are_none_and_each_source_keeps_its_transform():
    dataset("a", 4, score=float)
    b = dataset("b", 4, text=str)
    b.transform = lambda sample: sample | {"text": "b"}
    reader = ShardReader(Mix([("a", 1), (b, 1)]), fields=["score", "text"], shuffle=False, transform=dict.values)
    assert list(map(list, islice(reader, 4))) == [
        ["a0", 0.0, None, 0],
        ["b0", None, "b", 1],
        ["a1", 1.0, None, 0],
        ["b1", None, "b", 1],
    ]


def test_unlike_classes_are_refused_or_mapped_by_name():
    for name, classes in {"a": ["cat", "dog"], "b": ["ant", "cat"]}.items():
        pack(write_tree(f"{name}-files", [f"{each}/{n}.jpg" for each in classes for n in range(3)]), name)
    sources = [("a", 1), ("b", 1)]
    with pytest.raises(UsageError, match="unlike classes"):
        Mix(sources)
    with pytest.raises(UsageError, match="lacks ant"):
        Mix(sources, classes=["cat", "dog"])
    with pytest.raises(UsageError, match="have none"):
        Mix([("a", 1), (numbered_dataset(5), 1)], classes="union")
    for classes, expected in [("union", ["cat", "dog", "ant"]), (["x", "dog", "ant", "cat"],) * 2]:
        reader = ShardReader(Mix(sources, classes=classes))
        assert reader.classes == expected
        assert [expected[each["label"]] for each in reader] == [key.split("/")[0] for key in keys(reader)]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda a: Mix([a]), "not a dataset with its share"),
        (lambda a: Mix([(a, -1)]), "0 or more"),
        (lambda a: Mix([(a, float("nan"))]), "0 or more"),
        (lambda a: Mix([(a, 0)]), "above 0"),
        (lambda a: Mix([(a, 1)], samples=0.5), "whole number"),
        (lambda a: Mix([(Mix([(a, 1)]), 1)]), "mix of mixes"),
        (lambda a: Mix([(a.only([]), 1)]), "no samples"),
        (lambda a: ShardReader(a.only([])), "no samples"),
        (lambda a: ShardReader(a, split="val"), "split already"),
        (lambda a: ShardReader(Mix([(a, 1)]), bucket_by="bytes"), "cannot be used on a mix"),
        (lambda a: ShardReader(a.weighted([1, 2, 3]), whole_shards=True), "whole_shards off"),
        (lambda a: ShardReader(a, bucket_by="data"), "no number field"),
        (lambda a: ShardReader(a, bucket_by="bytes", balance="bytes"), "bucket_by alone"),
        (lambda a: ShardReader(a, skip_bad=True), "such as 100"),
    ],
)
def test_what_cannot_work_is_refused_at_once(make, words):
    with pytest.raises(UsageError, match=words):
        make(dataset("a", 3))


def test_a_mix_is_checked_and_cached_at_a_url(minio, tmp_path):
    url = minio.new_url()
    stage(dataset("a", 50).view.dataset.url, url)
    mix = Mix([(PackedDataset(url).subset(0.5), 1), (dataset("b", 25), 1)])
    assert keys(ShardReader(mix, cache="cache")) == keys(ShardReader(mix, cache="cache")) == keys(ShardReader(mix))
    shard = next(path for path in tmp_path.glob("b/*.tar") if b"b1b1" in path.read_bytes())
    flip(shard, shard.read_bytes().index(b"b1b1"))
    with pytest.raises(CorruptDataError):
        list(ShardReader(mix))


def test_a_state_is_refused_by_a_mix_with_other_class_numbers():
    pack(write_tree("files", ["cat/1.jpg", "cat/2.jpg", "dog/1.jpg", "dog/2.jpg"]), "a")
    state = ShardReader(Mix([("a", 1)])).state_dict()
    with pytest.raises(DatasetError, match="classes"):
        ShardReader(Mix([("a", 1)], classes=["dog", "cat"])).load_state_dict(state)


def test_the_readers_transform_gets_the_marks_that_a_sources_own_left_out():
    dataset("a", 3)
    mix = Mix([(PackedDataset("a", transform=lambda sample: {"x": 1}), 1)])
    ranks = [ShardReader(mix, rank=rank, world_size=2, remainder="pad", transform=dict) for rank in range(2)]
    marks = Counter((sample["__source__"], sample["__padding__"]) for rank in ranks for sample in rank)
    assert marks == {(0, False): 3, (0, True): 1}


def test_buckets_of_a_weighted_view_warn(caplog):
    ShardReader(dataset("a", 3).weighted([1, 2, 3]), bucket_by="bytes")
    assert "few different samples" in caplog.text


def test_a_mix_is_packed_only_through_a_reader():
    with pytest.raises(UsageError, match=r"ShardReader\(mix\)"):
        pack(Mix([(dataset("a", 3), 1)]), "out")


def test_a_pack_never_replaces_a_source_of_the_mix_that_it_reads():
    reader = ShardReader(Mix([(dataset("a", 3), 1), (dataset("b", 3), 1)]))
    with pytest.raises(UsageError):
        pack(reader, "b", overwrite=True)
    assert sorted(keys(PackedDataset("b"))) == ["b0", "b1", "b2"]


def test_buckets_cut_the_padding_and_give_ranks_like_batches():
    lengths = np.random.default_rng(0).lognormal(0, 0.4, 4096)
    data = dataset("a", len(lengths), duration=lambda n: lengths[n].item())

    def longest(**options):
        ranks = [[[each["duration"] for each in batch] for batch in own] for own in loaders(data, 2, 32, **options)]
        assert sorted(np.ravel(ranks)) == sorted(lengths)
        return np.max(ranks, axis=2)

    plain, bucketed = longest(), longest(bucket_by="duration")
    assert 1 - lengths.mean() / plain.mean() > 0.45
    assert 1 - lengths.mean() / bucketed.mean() < 0.06
    assert np.median(abs(bucketed[0] / bucketed[1] - 1)) < 0.03
    assert abs(np.corrcoef(bucketed[0], np.arange(64))[0, 1]) < 0.4


def test_padding_gives_equal_steps_and_marks_the_copies():
    ranks = [list(loader) for loader in loaders(dataset("a", 13), 4, 3, remainder="pad", shuffle=False)]
    assert [list(map(len, own)) for own in ranks] == [[3, 1]] * 4
    real = [sample for own in ranks for batch in own for sample in batch if not sample["__padding__"]]
    assert sorted(keys(real)) == sorted(f"a{n}" for n in range(13))
