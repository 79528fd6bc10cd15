"""Batches for object detection, from a pack of COCO-style data: python pipelines/detect.py DATASET

Whatever the number of boxes, a batch holds three tensors:

    image   uint8    (batch, 3, side, side)
    boxes   float32  (batch, slots, 4)       left, top, right and bottom, in pixels of the crop
    labels  int64    (batch, slots)          COCO's category_id, or -1 in an empty slot

If a picture has more boxes than there are slots, its batch gets more slots. Crowds are left out, as is usual.
"""

import argparse
import io
from functools import partial

import torch
from PIL import Image

from aiinfra_data import ShardReader
from aiinfra_data.torch import ShardLoader, collate
from aiinfra_data.vision import RandomResizedCrop

EMPTY = -1


def annotated_size(sample: dict) -> tuple[int, int]:
    """Returns the size that the boxes refer to, since `--resize` shrinks a picture and leaves its boxes as they are."""
    if "original_width" in sample:
        return sample["original_width"], sample["original_height"]
    return Image.open(io.BytesIO(sample["image"])).size  # This reads only the header.


def crop_with_boxes(crop: RandomResizedCrop, sample: dict) -> dict:
    objects = [row for row in sample["rows"] or [] if not row.get("iscrowd")]
    labels = torch.tensor([row["category_id"] for row in objects], dtype=torch.int64)
    bboxes = torch.tensor([row["bbox"] for row in objects], dtype=torch.float32).reshape(-1, 4)
    start, extent = bboxes[:, :2], bboxes[:, 2:]
    corners = torch.stack([start, start + extent], dim=1) / torch.tensor(annotated_size(sample))

    cropped = crop(sample)
    # The crop's box is in fractions of the picture too. A flip swaps its left and right, which mirrors the corners.
    crop_start, crop_end = cropped["crop_box"].reshape(2, 2)
    corners = ((corners - crop_start) / (crop_end - crop_start)).clamp(0, 1) * cropped["image"].shape[-1]
    low, high = corners.amin(dim=1), corners.amax(dim=1)
    visible = (high > low).all(dim=1)
    return {"image": cropped["image"], "boxes": torch.cat([low, high], dim=1)[visible], "labels": labels[visible]}


def collate_padded(slots: int, samples: list[dict]) -> dict:
    slots = max(slots, *(len(sample["labels"]) for sample in samples))
    boxes = torch.zeros(len(samples), slots, 4)
    labels = torch.full((len(samples), slots), EMPTY)
    for row, sample in enumerate(samples):
        count = len(sample["labels"])
        boxes[row, :count], labels[row, :count] = sample["boxes"], sample["labels"]
    return {"image": collate([sample["image"] for sample in samples]), "boxes": boxes, "labels": labels}


def make_loader(dataset: str, split: str | None, *, side: int, batch: int, slots: int, workers: int) -> ShardLoader:
    crop = RandomResizedCrop(side, scale=(0.3, 1), flip=0.5, keep_box=True)
    reader = ShardReader(dataset, split=split, transform=partial(crop_with_boxes, crop))
    if "rows" not in reader.fields:
        raise SystemExit(f"{dataset} has no field `rows`. Pack it with one kind of COCO file, such as instances.")
    return ShardLoader(reader, batch, num_workers=workers, collate_fn=partial(collate_padded, slots))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("dataset")
    parser.add_argument("--split")
    parser.add_argument("--side", type=int, default=320)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--slots", type=int, default=100)
    parser.add_argument("--workers", type=int, default=1)
    pictures = found = 0
    for batch in make_loader(**vars(parser.parse_args())):
        # A model would take normalize(batch["image"].to(device)), and its loss would pass over the empty slots.
        pictures += len(batch["image"])
        found += int((batch["labels"] != EMPTY).sum())
    print(f"{found} boxes in {pictures} pictures")
