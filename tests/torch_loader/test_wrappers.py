"""Puts the loader into the wrappers of Fabric, Accelerate and timm. Each is imported late, as that is slow."""

from itertools import islice

import pytest
import torch

from aiinfra_data import ShardReader, UsageError
from aiinfra_data.torch import ShardLoader
from tests.support import labels, numbered_dataset

pytestmark = [pytest.mark.cluster, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(autouse=True)
def data(in_empty_folder):
    numbered_dataset(20)


def loader_of(collate_fn=labels, num_workers=0, batch=4):
    return ShardLoader(ShardReader("data"), batch, num_workers=num_workers, collate_fn=collate_fn)


def epoch_of(epoch, **options):
    loader = loader_of(**options)
    loader.set_epoch(epoch)
    return list(loader)


@pytest.fixture
def fabric():
    from lightning import Fabric

    return Fabric(accelerator="cpu")


@pytest.mark.parametrize("look", [False, True])
@pytest.mark.parametrize(("epoch", "steps"), [(0, 2), (1, 0), (1, 2), (3, 2)])
def test_fabric_resumes(fabric, epoch, steps, look):
    first = loader_of()
    first.set_epoch(epoch)
    wrapped = fabric.setup_dataloaders(first)
    assert list(islice(wrapped, steps)) == epoch_of(epoch)[:steps]
    fabric.save("saved.ckpt", {"loader": wrapped})

    wrapped = fabric.setup_dataloaders(loader_of())
    fabric.load("saved.ckpt", {"loader": wrapped})
    if look:
        next(iter(wrapped))
    assert [list(wrapped), list(wrapped)] == [epoch_of(epoch)[steps:], epoch_of(epoch + 1)]


@pytest.mark.parametrize("first_epoch", [0, 4])
def test_fabric_begins_another_epoch_after_a_break(fabric, first_epoch):
    loader = loader_of()
    loader.set_epoch(first_epoch)
    wrapped = fabric.setup_dataloaders(loader)
    assert [list(islice(wrapped, 3)) for _ in range(3)] == [epoch_of(first_epoch + n)[:3] for n in range(3)]


def test_accelerate_resumes_from_its_own_checkpoint_and_may_not_skip():
    from accelerate import Accelerator

    def prepared():
        accelerator = Accelerator(cpu=True)
        loader = accelerator.prepare(loader_of())
        accelerator.register_for_checkpointing(loader)
        return accelerator, loader

    accelerator, loader = prepared()
    seen = list(islice(loader, 2))
    accelerator.save_state("saved")
    accelerator, loader = prepared()
    accelerator.load_state("saved")
    with pytest.raises(UsageError, match="register_for_checkpointing"):
        accelerator.skip_first_batches(loader, 2)
    assert seen + list(loader) == epoch_of(0)


def pictures_and_labels(samples):
    return torch.zeros(len(samples), 3, 1, 1, dtype=torch.uint8), torch.tensor(labels(samples))


@pytest.mark.parametrize(("workers", "batch"), [(0, 4), (2, 4), (0, 20)])
def test_the_state_leaves_out_the_batch_that_timm_holds_back(workers, batch):
    from timm.data.loader import PrefetchLoader

    options = {"num_workers": workers, "batch": batch}
    loader, expected = loader_of(pictures_and_labels, **options), epoch_of(0, **options)
    prefetcher, seen = PrefetchLoader(loader, device=torch.device("cpu")), []
    for _, targets in prefetcher:
        seen.append(targets.tolist())
        resumed = loader_of(**options)
        resumed.load_state_dict(loader.state_dict())
        assert list(resumed) == (expected[len(seen) :] or epoch_of(1, **options))
    assert (seen, len(prefetcher), loader.stats.samples) == (expected, len(expected), 20)
    for epoch, told in ((4, prefetcher.dataset), (2, prefetcher.sampler)):
        told.set_epoch(epoch)
        assert [targets.tolist() for _, targets in prefetcher] == epoch_of(epoch, **options)


def test_timm_can_turn_mixup_off_in_persistent_workers():
    from timm.data import FastCollateMixup
    from timm.data.loader import PrefetchLoader

    mixup = FastCollateMixup(mixup_alpha=100, label_smoothing=0, num_classes=20)
    reader = ShardReader("data", transform=lambda sample: (torch.zeros(3, 2, 2).byte().numpy(), sample["label"]))
    loader = ShardLoader(reader, 4, num_workers=1, collate_fn=mixup, multiprocessing_context="fork")
    prefetcher = PrefetchLoader(loader, device=torch.device("cpu"))
    assert all(targets.max() < 1 for _, targets in prefetcher)
    prefetcher.mixup_enabled = False
    assert torch.cat([targets for _, targets in prefetcher]).nonzero()[:, 1].tolist() == sum(epoch_of(1), [])


def test_timms_create_loader_fails_on_a_reader():
    """It replaces the reader's transform with one for bare pictures."""
    from timm.data import create_loader

    with pytest.raises(TypeError):
        list(create_loader(ShardReader("data"), 32, 4, num_workers=0, device=torch.device("cpu")))
