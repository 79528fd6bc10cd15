"""Resumes Lightning in this process, and compares what it trains on with a run that was never stopped."""

import pytest
import torch

from aiinfra_data import DatasetError, ShardReader, UsageError
from aiinfra_data.torch import ShardLoader
from tests.changing.copies import add, drop
from tests.support import labels, numbered_dataset

pytestmark = [pytest.mark.cluster, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(autouse=True)
def data(in_empty_folder):
    numbered_dataset(40)


def fit(*, batch=4, workers=0, resume=None, save_at=None, validate=False, peek=False, **options):
    """Returns the (epoch, label) pairs that were trained on, up to the checkpoint if `save_at` is (hook, step)."""
    import lightning  # At the top, it would slow the start of `make test`.

    seen, saved = [], []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch):
            seen.extend((self.current_epoch, label) for label in batch)
            return self.weight.sum()

        def validation_step(self, batch):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

        def on_train_start(self):
            if peek:
                next(iter(loader))

        def on_train_batch_end(self, *_):
            self.save("batch")

        def on_validation_end(self):
            self.save("validation")

        def on_train_epoch_end(self):
            self.save("epoch")

        def save(self, hook):
            if save_at == (hook, self.global_step):
                self.trainer.save_checkpoint("saved.ckpt")
                saved.extend(seen)

    loader = ShardLoader(ShardReader("data"), batch, num_workers=workers, collate_fn=labels)
    options = {"max_epochs": 2, "enable_checkpointing": False, **options}
    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, **options)
    trainer.fit(Model(), loader, loader if validate else None, ckpt_path=resume)
    return saved if save_at else seen


@pytest.mark.parametrize("options", [{}, {"limit_train_batches": 5}, {"workers": 1}], ids=str)
def test_one_epoch_a_job(options, tmp_path):
    seen, checkpoint = [], None
    for epochs in (1, 2, 3):
        seen += fit(resume=checkpoint, max_epochs=epochs, enable_checkpointing=True, **options)
        (checkpoint,) = tmp_path.rglob(f"epoch={epochs - 1}-*.ckpt")
    assert seen == fit(max_epochs=3, **options)


@pytest.mark.parametrize(
    ("save_at", "options"),
    [
        (("batch", 3), {}),
        (("batch", 8), {"peek": True}),
        (("batch", 10), {}),
        (("epoch", 10), {}),
        (("epoch", 5), {"limit_train_batches": 5}),
        (("validation", 4), {"validate": True, "val_check_interval": 4}),
        (("validation", 10), {"validate": True}),
    ],
    ids=str,
)
def test_a_resumed_run_is_the_unbroken_one(save_at, options):
    assert fit(save_at=save_at, **options) + fit(resume="saved.ckpt", **options) == fit(**options)


@pytest.mark.parametrize(("save_at", "batch"), [(("batch", 3), 2), (("batch", 6), 8), (("epoch", 10), 8)], ids=str)
def test_another_batch_size_gives_each_sample_once(save_at, batch):
    seen = fit(save_at=save_at) + fit(resume="saved.ckpt", batch=batch)
    assert sorted(seen) == [(epoch, label) for epoch in range(2) for label in range(40)]


@pytest.mark.parametrize(("step", "batch"), [(1, 8), (3, 8), (10, 2)])
def test_a_batch_size_that_would_cut_the_epoch_short_is_refused(step, batch):
    fit(save_at=("batch", step))
    with pytest.raises(UsageError, match="end the epoch early"):
        fit(resume="saved.ckpt", batch=batch)


def test_a_peek_that_takes_the_last_batch_of_a_resumed_epoch_is_refused():
    fit(save_at=("batch", 9))
    with pytest.raises(UsageError, match="end the epoch early"):
        fit(resume="saved.ckpt", peek=True)


def test_an_epoch_that_lightning_leaves_without_asking_for_a_batch_warns(caplog):
    options = {"validate": True, "val_check_interval": 5}
    fit(save_at=("validation", 5), **options)
    assert {epoch for epoch, _ in fit(resume="saved.ckpt", batch=8, **options)} == {1}
    assert "The last 3 steps of epoch 0 are skipped" in caplog.text


def predict(make_loader, *, in_hook=False):
    """Returns the labels that were predicted on, and the loader that Lightning rebuilt for it."""
    import lightning

    class Model(lightning.LightningModule):
        def predict_step(self, batch):
            return batch

        def predict_dataloader(self):
            return make_loader()

    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    batches = trainer.predict(Model(), None if in_hook else make_loader())
    return sum(batches, []), trainer.predict_dataloaders


@pytest.mark.parametrize("in_hook", [False, True])
@pytest.mark.parametrize("workers", [0, 1])
def test_predict_gives_each_sample_once_and_keeps_the_settings(workers, in_hook):
    options = {"num_workers": workers, "collate_fn": labels, "persistent_workers": False, "numa": False}
    seen, rebuilt = predict(lambda: ShardLoader(ShardReader("data"), 6, **options), in_hook=in_hook)
    assert sorted(seen) == list(range(40))
    assert {name: getattr(rebuilt, name) for name in options} == options


@pytest.mark.parametrize(("ranks", "drop_last"), [(3, False), (1, True)])
def test_a_prediction_that_would_leave_samples_out_is_refused(ranks, drop_last):
    reader = ShardReader("data", rank=0, world_size=ranks)
    with pytest.raises(UsageError, match="no prediction"):
        predict(lambda: ShardLoader(reader, 6, num_workers=0, drop_last=drop_last, collate_fn=labels))


@pytest.mark.parametrize(
    ("hook", "added"), [("epoch", 0), ("epoch", 9), ("validation", 0), ("validation", 9), ("batch", 0)]
)
def test_a_run_resumes_on_a_changed_dataset_from_an_epochs_end(hook, added):
    validate = hook == "validation"
    fit(save_at=(hook, 10), validate=validate)
    drop("data", *range(5))
    if added:
        add("data", range(40, 40 + added))
    assert sorted(fit(resume="saved.ckpt", validate=validate)) == [(1, label) for label in range(5, 40 + added)]


def test_a_checkpoint_from_mid_epoch_is_refused_on_a_changed_dataset():
    fit(save_at=("batch", 3))
    drop("data", 3)
    with pytest.raises(DatasetError, match="the dataset was changed"):
        fit(resume="saved.ckpt")
