"""DDP training with checkpoints in mid-epoch, and validation on each sample exactly once.

torchrun --nproc-per-node 2 pipelines/train.py DATASET
"""

import argparse
import os
from pathlib import Path

import torch
from torch import distributed, nn

from aiinfra_data import ShardReader
from aiinfra_data.torch import ShardLoader
from aiinfra_data.vision import CenterCrop, RandomResizedCrop, normalize

parser = argparse.ArgumentParser()
parser.add_argument("dataset")
parser.add_argument("--model", help="one of torchvision's (default: a very small one)")
parser.add_argument("--side", type=int, default=32)
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--epochs", type=int, default=12)
parser.add_argument("--workers", type=int, default=1)
parser.add_argument("--checkpoint", type=Path, help="where every node can read it (default: build/DATASET.pt)")
parser.add_argument("--save-every", type=int, default=500, help="steps")


def on_device(batch: dict, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Moves the pictures as uint8, which is a quarter of the bytes, and makes floats of them on the device."""
    return normalize(batch["image"].to(device, non_blocking=True)), batch["label"].to(device, non_blocking=True)


def make_model(name: str | None, classes: int) -> nn.Module:
    if name:
        from torchvision import models  # The small model runs without torchvision.

        return models.get_model(name, num_classes=classes)
    layers = [nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 16, 3), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(16 * 4 * 4, classes))


@torch.no_grad()
def validate(model: nn.Module, loader: ShardLoader, device: torch.device) -> tuple[int, int]:
    """Ranks may differ by a batch here, so the model is used without DDP, and they meet only at the end."""
    model.eval()
    counts = torch.zeros(2, dtype=torch.long, device=device)
    for batch in loader:
        images, labels = on_device(batch, device)
        counts[0] += (model(images).argmax(1) == labels).sum()
        counts[1] += len(labels)
    model.train()
    distributed.all_reduce(counts)
    return tuple(counts.tolist())


def main(options: argparse.Namespace) -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    torch.manual_seed(0)

    augment = RandomResizedCrop(options.side, scale=(0.6, 1), flip=0.5)
    centre = CenterCrop(options.side, resize=options.side * 8 // 7)
    train = ShardReader(options.dataset, split="train", transform=augment)
    val = ShardReader(options.dataset, split="val", transform=centre, shuffle=False, remainder="keep")
    loader, val_loader = (ShardLoader(reader, options.batch, num_workers=options.workers) for reader in (train, val))

    model = make_model(options.model, len(train.classes)).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), 2e-3)
    parts = {"model": model, "optimiser": optimiser, "loader": loader}
    options.checkpoint = options.checkpoint or Path("build", f"{Path(options.dataset).name}.pt")
    if options.checkpoint.exists():
        if train.rank == 0:
            print(f"Resuming from {options.checkpoint}. Remove it to start over.", flush=True)
        for name, state in torch.load(options.checkpoint, map_location=device).items():
            parts[name].load_state_dict(state)
    parallel = nn.parallel.DistributedDataParallel(model)

    def save() -> None:
        if train.rank == 0:  # The loader's state is the same on every rank.
            options.checkpoint.parent.mkdir(parents=True, exist_ok=True)
            torch.save({name: part.state_dict() for name, part in parts.items()}, f"{options.checkpoint}.new")
            os.replace(f"{options.checkpoint}.new", options.checkpoint)

    for epoch in range(loader.epoch, options.epochs):
        loader.set_epoch(epoch)
        for step, batch in enumerate(loader, 1):
            images, labels = on_device(batch, device)
            optimiser.zero_grad()
            nn.functional.cross_entropy(parallel(images), labels).backward()
            optimiser.step()
            if step % options.save_every == 0:
                save()
        save()
        right, total = validate(model, val_loader, device)
        if train.rank == 0:
            print(f"epoch {epoch}: {right} of {total} right, {right / total:.0%}", flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(parser.parse_args())
