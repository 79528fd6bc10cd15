"""Accelerate: torchrun --nproc-per-node 2 pipelines/with_accelerate.py DATASET

`prepare` hands a ShardLoader back as it is, since the reader has divided the data already. So the loop moves each batch
to the device itself.
"""

import sys

import torch
from accelerate import Accelerator

from aiinfra_data import ShardReader
from aiinfra_data.torch import ShardLoader
from aiinfra_data.vision import RandomResizedCrop, normalize

if __name__ == "__main__":
    accelerator = Accelerator(cpu=not torch.cuda.is_available())
    reader = ShardReader(sys.argv[1], split="train", transform=RandomResizedCrop(32, flip=0.5))
    model = torch.nn.Sequential(
        torch.nn.AdaptiveAvgPool2d(8), torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, len(reader.classes))
    )
    model, optimiser, loader = accelerator.prepare(
        model, torch.optim.Adam(model.parameters()), ShardLoader(reader, 8, num_workers=1)
    )
    accelerator.register_for_checkpointing(loader)  # Puts its state into accelerator.save_state().
    for epoch in range(loader.epoch, 2):
        for batch in loader:
            images, labels = batch["image"].to(accelerator.device), batch["label"].to(accelerator.device)
            optimiser.zero_grad()
            accelerator.backward(torch.nn.functional.cross_entropy(model(normalize(images)), labels))
            optimiser.step()
        print(f"rank {accelerator.process_index}, epoch {epoch}: {loader.stats.samples} samples\n", end="")
    accelerator.end_training()
