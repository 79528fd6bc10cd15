"""timm's models, augmentation, prefetcher and mixup: torchrun --nproc-per-node 2 pipelines/with_timm.py DATASET

Run it again after a crash, on any number of ranks, and it goes on from its last checkpoint. To feed timm's own
train.py, put `make_loader` in the place of its `create_dataset` and `create_loader`.
"""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
from timm.data import Mixup, create_transform
from timm.data.loader import PrefetchLoader, fast_collate
from timm.loss import SoftTargetCrossEntropy
from timm.optim import create_optimizer_v2
from timm.utils import random_seed
from torch import distributed, nn

from aiinfra_data import ShardReader, decode
from aiinfra_data.torch import ShardLoader

PADDING = -1

parser = argparse.ArgumentParser()
parser.add_argument("dataset")
parser.add_argument("--model", default="test_convnext", help="one of timm's")
parser.add_argument("--side", type=int, default=32)
parser.add_argument("--batch", type=int, default=4, help="an even number, for mixup")
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--workers", type=int, default=1)
parser.add_argument("--checkpoint", type=Path, default=Path("build/timm.pt"), help="where every node can read it")
parser.add_argument("--save-every", type=int, default=500, help="steps")


@dataclass
class Pair:
    """Makes the (picture, label) pair that timm expects of a sample."""

    transform: Callable

    def __call__(self, sample: dict) -> tuple:
        label = PADDING if sample.get("__padding__") else sample["label"]
        return self.transform(decode(sample)["image"].convert("RGB")), label


def make_loader(options: argparse.Namespace, split: str, device: torch.device) -> PrefetchLoader:
    training = split == "train"
    transform = create_transform(options.side, is_training=training, auto_augment="rand-m5", use_prefetcher=True)
    remainder = "drop" if training else "pad"
    reader = ShardReader(options.dataset, split=split, transform=Pair(transform), shuffle=training, remainder=remainder)
    # Mixup needs batches of an even size, so training drops a last one that is not full.
    loader = ShardLoader(
        reader, options.batch, num_workers=options.workers, drop_last=training, collate_fn=fast_collate
    )
    return PrefetchLoader(loader, device=device)


@torch.no_grad()
def validate(model: nn.Module, batches: PrefetchLoader) -> tuple[int, int]:
    model.eval()
    counts = torch.zeros(2, dtype=torch.long, device=batches.device)
    for images, labels in batches:
        counts[0] += (model(images).argmax(1) == labels).sum()
        counts[1] += (labels != PADDING).sum()
    model.train()
    distributed.all_reduce(counts)
    return tuple(counts.tolist())


def main(options: argparse.Namespace) -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    random_seed(0)

    batches, val_batches = make_loader(options, "train", device), make_loader(options, "val", device)
    loader, classes = batches.loader, len(batches.dataset.classes)
    model = timm.create_model(options.model, num_classes=classes).to(device)
    optimiser = create_optimizer_v2(model, "adamw", lr=2e-3)
    mixup, loss = Mixup(mixup_alpha=0.2, cutmix_alpha=1.0, num_classes=classes), SoftTargetCrossEntropy()
    parts, step = {"model": model, "optimiser": optimiser, "loader": loader}, 0
    if options.checkpoint.exists():
        saved = torch.load(options.checkpoint, map_location=device)
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    parallel = nn.parallel.DistributedDataParallel(model)

    def save() -> None:
        if rank == 0:  # The loader's state leaves out the batch that the prefetcher is holding.
            options.checkpoint.parent.mkdir(parents=True, exist_ok=True)
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save(states | {"step": step}, f"{options.checkpoint}.new")
            os.replace(f"{options.checkpoint}.new", options.checkpoint)

    for epoch in range(loader.epoch, options.epochs):
        batches.dataset.set_epoch(epoch)
        for images, labels in batches:
            random_seed(step * ranks, rank)  # A resumed run then mixes, and drops paths, as an unbroken one does.
            images, targets = mixup(images, labels)
            optimiser.zero_grad()
            loss(parallel(images), targets).backward()
            optimiser.step()
            step += 1
            if step % options.save_every == 0:
                save()
        save()
        right, total = validate(model, val_batches)
        if rank == 0:
            print(f"epoch {epoch}: {right} of {total} right, {right / total:.0%}", flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(parser.parse_args())
