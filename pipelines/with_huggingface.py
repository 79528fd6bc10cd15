"""Hugging Face's Trainer: torchrun --nproc-per-node 2 pipelines/with_huggingface.py DATASET

Run it again after a crash, on any number of ranks, and it goes on from its last checkpoint.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import ConvNextConfig, ConvNextForImageClassification, EvalPrediction, TrainingArguments, set_seed

from aiinfra_data import ShardReader
from aiinfra_data.torch.huggingface import ShardTrainer
from aiinfra_data.vision import CenterCrop, RandomResizedCrop, normalize

parser = argparse.ArgumentParser()
parser.add_argument("dataset")
parser.add_argument("--output", type=Path, default=Path("build/huggingface"), help="where every node can read it")
parser.add_argument("--batch", type=int, default=4)
parser.add_argument("--accumulate", type=int, default=2, help="batches in a step")
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--workers", type=int, default=1)
parser.add_argument("--save-every", type=int, default=500, help="steps")


@dataclass
class ModelInputs:
    """Crops a sample's picture, and names the values as the model's `forward` does."""

    crop: RandomResizedCrop | CenterCrop

    def __call__(self, sample: dict) -> dict:
        return {"pixel_values": normalize(self.crop(sample)["image"]), "labels": sample["label"]}


def score(prediction: EvalPrediction) -> dict:
    right = prediction.predictions.argmax(1) == prediction.label_ids
    return {"accuracy": right.mean(), "samples": len(right)}


def main(options: argparse.Namespace) -> None:
    train = ShardReader(options.dataset, split="train", transform=ModelInputs(RandomResizedCrop(32, flip=0.5)))
    val = ShardReader(
        options.dataset, split="val", transform=ModelInputs(CenterCrop(32)), shuffle=False, remainder="pad"
    )
    set_seed(0)
    config = ConvNextConfig(
        num_stages=2,
        depths=[1, 1],
        hidden_sizes=[16, 32],
        layer_scale_init_value=1.0,
        drop_path_rate=0.2,
        num_labels=len(train.classes),
    )
    arguments = TrainingArguments(
        options.output,
        use_cpu=not torch.cuda.is_available(),
        num_train_epochs=options.epochs,
        learning_rate=2e-3,
        per_device_train_batch_size=options.batch,
        per_device_eval_batch_size=options.batch,
        gradient_accumulation_steps=options.accumulate,
        dataloader_num_workers=options.workers,
        eval_strategy="epoch",
        save_steps=options.save_every,
        ddp_find_unused_parameters=False,
    )
    trainer = ShardTrainer(
        ConvNextForImageClassification(config), arguments, train_dataset=train, eval_dataset=val, compute_metrics=score
    )
    trainer.train(resume_from_checkpoint=any(options.output.glob("checkpoint-*")))
    trainer.save_metrics("eval", trainer.evaluate())
    trainer.accelerator.end_training()


if __name__ == "__main__":
    main(parser.parse_args())
