"""Tests the crops in a loader, and the shared memory that its workers use again."""

import multiprocessing
import os
import sys

import numpy as np
import pytest
import torch

from aiinfra_data import ShardReader, SourceError, pack
from aiinfra_data.torch import ShardLoader, collate
from aiinfra_data.vision import RandomResizedCrop
from tests.vision.test_crops import photo, saved

CROP = RandomResizedCrop(128, flip=0.5, keep_box=True)


@pytest.fixture(autouse=True)
def data():
    rows = [
        {"image": saved(photo(60 + n, 50)), "mask": np.full((50, 60 + n), n, np.uint8), "label": n} for n in range(64)
    ]
    pack(rows, "data", workers=1)


def loader_of(transform=CROP, **options):
    return ShardLoader(ShardReader("data", transform=transform), 4, **{"num_workers": 1, **options})


def assert_same(found, expected):
    assert len(found) == len(expected) > 0
    for one, other in zip(found, expected, strict=True):
        assert list(one) == list(other)
        assert one["__key__"] == other["__key__"]
        assert all(torch.equal(one[name], other[name]) for name in ("image", "mask", "label", "crop_box"))


def copied(batch):
    return {name: column.clone() if name != "__key__" else column for name, column in batch.items()}


def one_at_a_time():
    return list(loader_of(lambda sample: CROP(sample), num_workers=0))


@pytest.mark.parametrize("workers", [0, 1])
def test_batches_that_are_filled_directly_equal_those_of_single_samples(workers):
    batches = list(loader_of(num_workers=workers))
    assert_same(batches, one_at_a_time())
    assert (batches[0]["image"].shape, batches[0]["mask"].shape) == ((4, 3, 128, 128), (4, 128, 128))


def test_a_resume_repeats_the_crops_and_the_next_epoch_does_not():
    loader, resumed = loader_of(num_workers=0), loader_of(num_workers=0)
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    rest = list(batches)
    assert_same(list(resumed), rest)
    boxes = [
        {
            label: box
            for batch in epoch
            for label, box in zip(batch["label"].tolist(), batch["crop_box"].tolist(), strict=True)
        }
        for epoch in (rest, loader)
    ]
    assert sum(boxes[0][label] == boxes[1][label] for label in boxes[0]) < 3


def shared_file(tensor):
    """Returns the inode of the mapping in which a tensor lies."""
    with open(f"/proc/{os.getpid()}/maps") as maps:
        for addresses, _, _, _, inode, *_ in map(str.split, maps):
            start, stop = (int(each, 16) for each in addresses.split("-"))
            if start <= tensor.data_ptr() < stop:
                return inode
    raise AssertionError("The tensor is in no mapping.")


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux")
@pytest.mark.parametrize("transform", [CROP, lambda sample: CROP(sample)], ids=["directly", "collated"])
def test_memory_is_used_again_but_never_under_a_view_that_is_kept(transform):
    views, copies, files = [], [], set()
    for number, batch in enumerate(loader_of(transform, multiprocessing_context="fork")):
        copies.append(copied(batch))
        files.add(shared_file(batch["image"]))
        if number % 5 == 0:
            views.append(batch["image"][1].numpy() if number % 2 else batch["image"].detach()[1])
    assert_same(copies, one_at_a_time())
    assert all(np.array_equal(view, copy["image"][1]) for view, copy in zip(views, copies[::5], strict=True))
    assert "0" not in files
    assert len(files) <= 10


def test_a_batch_stays_as_it_is_in_a_forked_child():
    context = multiprocessing.get_context("fork")
    batches, is_time = iter(loader_of()), context.Event()

    def compare_later(images, expected):
        is_time.wait()
        sys.exit(not np.array_equal(images, expected))

    images = next(batches)["image"].numpy()
    child = context.Process(target=compare_later, args=(images, images.copy()))
    child.start()  # This also lets go of its arguments.
    del images
    assert sum(1 for _ in batches) == 15
    is_time.set()
    child.join()
    assert child.exitcode == 0


def test_a_batch_that_a_collate_fn_keeps_in_its_worker_stays_as_it_is():
    history = []

    def with_an_earlier_batch(samples):
        history.append(collate(samples)["image"])
        return history[-1], history[0].clone()

    loader = loader_of(collate_fn=with_an_earlier_batch, multiprocessing_context="fork")
    pairs = [(current.clone(), first.clone()) for current, first in loader]
    assert all(torch.equal(first, pairs[0][0]) for _, first in pairs)


def test_a_subclass_is_called_for_each_sample():
    class Dark(RandomResizedCrop):
        def __call__(self, sample):
            return super().__call__(sample) | {"image": torch.zeros(1)}

    assert next(iter(loader_of(Dark(8), num_workers=0)))["image"].shape == (4, 1)


def test_a_broken_picture_is_named_and_the_pass_goes_on():
    pack(
        [{"__key__": f"k{n}", "image": saved(photo())[: 500 if n == 0 else None]} for n in range(8)],
        "bad",
        shuffle=False,
    )
    batches = iter(ShardLoader(ShardReader("bad", shuffle=False, transform=CROP), 4, num_workers=1))
    with pytest.raises(SourceError, match="k0"):
        next(batches)
    assert next(batches)["__key__"] == ["k4", "k5", "k6", "k7"]


def test_the_workers_time_is_split_into_shares():
    loader = loader_of()
    list(loader)
    shares = [loader.stats.read_share, loader.stats.transform_share, loader.stats.collate_share]
    assert min(shares) > 0
    assert sum(shares) == pytest.approx(1)
