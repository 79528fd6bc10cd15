"""Lightning: python pipelines/with_lightning.py DATASET [EPOCHS] [CHECKPOINT]

Lightning tells the loader each epoch, and keeps its state in the checkpoint. Nothing else is needed.
"""

import argparse

import lightning
import torch

from aiinfra_data import ShardReader
from aiinfra_data.torch import ShardLoader
from aiinfra_data.vision import RandomResizedCrop, normalize


class Classifier(lightning.LightningModule):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.AdaptiveAvgPool2d(8), torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, classes)
        )
        self.samples = 0

    def training_step(self, batch: dict) -> torch.Tensor:
        self.samples += len(batch["label"])
        return torch.nn.functional.cross_entropy(self.layers(normalize(batch["image"])), batch["label"])

    def on_train_epoch_end(self) -> None:
        print(f"rank {self.global_rank}, epoch {self.current_epoch}: {self.samples} samples\n", end="")
        self.samples = 0

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("dataset")
    parser.add_argument("epochs", nargs="?", type=int, default=2)
    parser.add_argument("checkpoint", nargs="?")
    options = parser.parse_args()
    reader = ShardReader(options.dataset, split="train", transform=RandomResizedCrop(32, flip=0.5))
    trainer = lightning.Trainer(devices=2, strategy="ddp", max_epochs=options.epochs, enable_progress_bar=False)
    trainer.fit(Classifier(len(reader.classes)), ShardLoader(reader, 8, num_workers=1), ckpt_path=options.checkpoint)
