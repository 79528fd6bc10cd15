"""Resumes Hugging Face's Trainer in this process, and compares what it trains on with a run that was never stopped."""

import json
import traceback
from pathlib import Path

import pytest
import torch

from aiinfra_data import DatasetError, PackedDataset, ShardReader, UsageError
from aiinfra_data.torch import ShardLoader
from tests.changing.copies import add, drop
from tests.support import numbered_dataset

pytestmark = [pytest.mark.cluster, pytest.mark.filterwarnings("ignore")]
SAMPLES = 42


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen = []

    def forward(self, labels):
        if self.training:
            self.seen += labels.tolist()
        noise = torch.rand(()) if self.training else 1
        return {"loss": (self.weight * labels * noise).mean(), "logits": labels[:, None].float()}


@pytest.fixture(autouse=True)
def data(in_empty_folder):
    numbered_dataset(SAMPLES)


def trainer_of(*, kind=None, dataset=None, val=None, batch=4, group=1, workers=0, output="out", **options):
    from transformers import TrainingArguments  # At the top, it would slow the start of `make test`.

    from aiinfra_data.torch.huggingface import ShardTrainer

    options = {"num_train_epochs": 2, "save_steps": 1, "learning_rate": 0.01, "max_grad_norm": 0, **options}
    arguments = TrainingArguments(
        output,
        use_cpu=True,
        disable_tqdm=True,
        per_device_train_batch_size=batch,
        gradient_accumulation_steps=group,
        dataloader_num_workers=workers,
        **options,
    )
    dataset = ShardReader("data") if dataset is None else dataset
    return (kind or ShardTrainer)(Model(), arguments, train_dataset=dataset, eval_dataset=val)


def train(step=None, **options):
    """Returns the trained model. With a step, it resumes from that checkpoint of an earlier call."""
    trainer = trainer_of(output="resumed" if step else "out", **options)
    trainer.train(step and f"out/checkpoint-{step}")
    return trainer.model


def epochs_of(labels):
    return [sorted(labels[start : start + SAMPLES]) for start in range(0, len(labels), SAMPLES)]


@pytest.mark.parametrize(
    ("options", "samples_at_step"),
    [
        ({}, {3: 12, 11: 42, 13: 50, 22: 84}),
        ({"group": 4}, {2: 32, 3: 42, 4: 58}),
        ({"group": 4, "max_steps": 8}, {1: 16, 6: 84, 8: 116}),
        ({"num_train_epochs": 1.5, "restore_callback_states_from_checkpoint": True}, {5: 20}),
        ({"save_strategy": "epoch", "workers": 2, "dataloader_persistent_workers": True}, {11: 42}),
        ({"workers": 2}, {3: 12}),
    ],
    ids=str,
)
def test_a_resumed_run_is_the_unbroken_one(options, samples_at_step):
    whole = train(**options)
    assert epochs_of(whole.seen)[0] == list(range(SAMPLES))
    for step, samples in samples_at_step.items():
        resumed = train(step, **options)
        assert resumed.seen == whole.seen[samples:]
        assert resumed.weight == whole.weight


@pytest.mark.parametrize(("batch", "group"), [(1, 1), (2, 4), (5, 4), (8, 1), (8, 3), (64, 2)])
def test_another_batch_size_gives_each_sample_once_in_each_epoch(batch, group):
    seen = train(group=2).seen
    for step, samples in {1: 8, 3: 24, 5: 40, 6: 42, 9: 66}.items():
        trainer = trainer_of(batch=batch, group=group, output="resumed", save_strategy="no")
        trainer.train(f"out/checkpoint-{step}")
        assert epochs_of(seen[:samples] + trainer.model.seen) == [list(range(SAMPLES))] * 2
        assert trainer.state.global_step == trainer.state.max_steps


@pytest.mark.parametrize("batch", [2, 21])
def test_max_steps_are_all_taken_with_another_batch_size(batch):
    seen = train(max_steps=6).seen
    trainer = trainer_of(batch=batch, max_steps=30, save_strategy="no")
    trainer.train(resume_from_checkpoint=True)
    *full, last = epochs_of(seen + trainer.model.seen)
    assert trainer.state.global_step == 30
    assert {tuple(epoch) for epoch in full} == {tuple(range(SAMPLES))}
    assert len(set(last)) == len(last)


def test_training_again_starts_afresh():
    seen = train(max_steps=5).seen
    trainer = trainer_of(max_steps=5, save_strategy="no")
    trainer.train("out/checkpoint-3")
    trainer.train()
    assert trainer.model.seen == seen[12:] + seen


def test_evaluating_on_the_training_reader_does_not_disturb_it():
    reader = ShardReader("data")
    whole = train(dataset=reader, val={"own": reader}, eval_strategy="steps", eval_steps=3)
    assert train(4).seen == whole.seen[16:]
    history = json.loads(Path("out/checkpoint-3/trainer_state.json").read_text())["log_history"]
    weight = train(3, max_steps=3).weight.item()
    assert history[0]["eval_own_loss"] == pytest.approx(weight * (SAMPLES - 1) / 2)


def test_a_checkpoint_of_a_plain_trainer_resumes_only_without_a_position():
    from transformers import Trainer

    seen = train(kind=Trainer).seen
    with pytest.raises(UsageError, match="ignore_data_skip=True"):
        train(13)
    assert train(13, ignore_data_skip=True).seen == seen[SAMPLES : SAMPLES + 36]


def test_other_datasets_are_left_to_trainer():
    whole = train(dataset=PackedDataset("data"))
    assert train(3, dataset=PackedDataset("data")).seen == whole.seen[12:]
    assert trainer_of().predict(PackedDataset("data")).label_ids.tolist() == [
        sample["label"] for sample in PackedDataset("data")
    ]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_plain_trainer_is_right_on_one_rank_with_up_to_one_worker(workers):
    from transformers import Trainer

    seen = train(kind=Trainer, workers=workers).seen
    assert epochs_of(seen) == [list(range(SAMPLES))] * 2
    assert train(13, kind=Trainer, workers=workers).seen == seen[50:]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_plain_trainer_with_several_workers_is_refused(start):
    from transformers import Trainer

    with pytest.raises(UsageError, match="ShardTrainer") as caught:
        train(kind=Trainer, workers=2, dataloader_multiprocessing_context=start)
    traceback.clear_frames(caught.tb)  # Left to the garbage collector, each worker would take 5 s to end.


def test_a_plain_trainer_on_several_ranks_is_refused():
    from transformers import Trainer

    with pytest.raises(UsageError, match=r"(?s)a second time.*ShardTrainer"):
        train(kind=Trainer, dataset=ShardReader("data", rank=0, world_size=2))


def test_a_plain_trainer_that_is_given_a_shard_loader_cannot_skip():
    from transformers import Trainer

    class OwnLoader(Trainer):
        def get_train_dataloader(self):
            return ShardLoader(
                self.train_dataset,
                4,
                num_workers=0,
                collate_fn=self._get_collator_with_removed_columns(self.data_collator),
            )

    seen = train(kind=OwnLoader).seen
    assert train(11, kind=OwnLoader).seen == seen[SAMPLES:]
    with pytest.raises(UsageError, match=r"(?s)skip_first_batches.*ShardTrainer"):
        train(3, kind=OwnLoader)


def test_what_cannot_be_right_is_refused(monkeypatch):
    with pytest.raises(UsageError, match="among 2 ranks, but Trainer has 1"):
        train(dataset=ShardReader("data", rank=0, world_size=2))
    with pytest.raises(UsageError, match="Give it the ShardReader"):
        train(dataset=ShardLoader(ShardReader("data"), num_workers=0))
    with pytest.raises(UsageError, match="PackedDataset"):
        trainer_of().predict(ShardReader("data"))
    with pytest.raises(UsageError, match="batch_eval_metrics"):
        trainer_of(batch_eval_metrics=True).evaluate(ShardReader("data"))
    trainer = trainer_of(dataset=ShardReader("data", rank=0, world_size=2, remainder="keep"))
    monkeypatch.setattr(type(trainer.args), "world_size", 2)
    with pytest.raises(UsageError, match='remainder="drop"'):
        trainer.get_train_dataloader()
    with pytest.raises(UsageError, match='remainder="pad"'):
        trainer.get_eval_dataloader(ShardReader("data", rank=0, world_size=2))


def test_a_transformers_that_lacks_a_hook_is_refused(monkeypatch):
    from transformers import Trainer

    monkeypatch.delattr(Trainer, "_init_training_state")
    with pytest.raises(UsageError, match="_init_training_state"):
        trainer_of()


def test_a_changed_dataset_is_resumed_from_an_epochs_end_only():
    train()
    drop("data", 0)
    add("data", range(SAMPLES, 60))
    assert sorted(train(11).seen) == list(range(1, 60))
    with pytest.raises(DatasetError, match=r"the dataset was changed.*\n.*ignore_data_skip"):
        train(3)
    assert sorted(train(3, ignore_data_skip=True).seen[:59]) == list(range(1, 60))
