"""Keeps one loader of cropped pictures open, and times whole epochs of it on request.

python -m benchmarks.loaders NAME CROP PATH PICTURES

It warms up and prints "ready". Then it answers each line of input: "release" makes it let go of the page cache, and a
number makes it run epochs for at least that many seconds and print its pictures a second.
"""

import mmap
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

WORKERS, BATCH, SIZE, SHORT_SIDE = 2, 64, 224, 256
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SHORT_WARM_UP = 8


class Loader(NamedTuple):
    epoch: Callable[[], Iterable[tuple[Any, Any]]]
    """It gives the pictures and labels of each full batch, shuffled."""
    warm_up: int | None = None
    """A slow loader warms up with this many batches, and the others with a whole epoch."""
    release: Callable[[], object] = lambda: None
    """It unmaps the data, since the kernel does not drop pages that a process has mapped."""
    discard_ready: Callable[[], object] = lambda: None
    """It throws away batches that were made while the clock was stopped."""


def ours(path: str, crop: str) -> Loader:
    from aiinfra_data import ShardReader
    from aiinfra_data.torch import ShardLoader
    from aiinfra_data.vision import CenterCrop, RandomResizedCrop

    transform = RandomResizedCrop(SIZE, flip=0.5) if crop == "random" else CenterCrop(SIZE, resize=SHORT_SIDE)
    reader = ShardReader(path, transform=transform)
    loader = ShardLoader(reader, BATCH, num_workers=WORKERS, drop_last=True, pin_memory=False)
    return Loader(lambda: ((batch["image"], batch["label"]) for batch in loader))


def classic(path: str, crop: str) -> Loader:
    from torchvision import transforms

    steps = [*_crop_steps(transforms, crop), transforms.ToTensor(), transforms.Normalize(_MEAN, _STD)]
    return _image_folder(path, transform=transforms.Compose(steps))


def torchvision(path: str, crop: str) -> Loader:
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    return _image_folder(
        path, transform=v2.Compose(_crop_steps(v2, crop)), loader=lambda file: decode_image(file, mode="RGB")
    )


def _crop_steps(transforms: Any, crop: str) -> list[Callable]:
    if crop == "random":
        return [transforms.RandomResizedCrop(SIZE), transforms.RandomHorizontalFlip()]
    return [transforms.Resize(SHORT_SIDE), transforms.CenterCrop(SIZE)]


def _image_folder(path: str, **options: Any) -> Loader:
    from torch.utils.data import DataLoader
    from torchvision.datasets import ImageFolder

    folder = ImageFolder(path, **options)
    loader = DataLoader(folder, BATCH, shuffle=True, num_workers=WORKERS, drop_last=True, persistent_workers=True)
    return Loader(lambda: loader, warm_up=_SHORT_WARM_UP)


def dali(path: str, crop: str) -> Loader:
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=BATCH, num_threads=WORKERS, device_id=None, prefetch_queue_depth=2)
    def cropped() -> tuple:
        files, labels = fn.readers.file(file_root=path, shuffle_after_epoch=True, name="files")
        images = fn.decoders.image_random_crop(files, device="cpu", random_area=[0.08, 1.0])
        # A negative width makes the resize flip the picture, which saves a pass over it.
        width = fn.random.uniform(values=[SIZE, -SIZE])
        return fn.resize(images, resize_x=width, resize_y=SIZE), labels

    pipeline = cropped()
    pipeline.build()

    def epoch() -> Iterator[tuple[Any, Any]]:
        for _ in range(pipeline.epoch_size("files") // BATCH):
            images, labels = pipeline.run()
            yield np.asarray(images.as_tensor()).transpose(0, 3, 1, 2), labels.as_array()

    return Loader(epoch, warm_up=_SHORT_WARM_UP, discard_ready=pipeline.run)


def ffcv(path: str, crop: str) -> Loader:
    from ffcv import loader as ffcv_loader
    from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
    from ffcv.transforms import RandomHorizontalFlip, ToTensor, ToTorchImage

    image = [RandomResizedCropRGBImageDecoder((SIZE, SIZE)), RandomHorizontalFlip(), ToTensor(), ToTorchImage()]
    loader = ffcv_loader.Loader(
        path,
        BATCH,
        num_workers=WORKERS,
        order=ffcv_loader.OrderOption.RANDOM,
        os_cache=True,
        drop_last=True,
        pipelines={"image": image, "label": [IntDecoder(), ToTensor()]},
    )
    return Loader(lambda: loader, release=lambda: loader.memory_manager.context.mmap.base.madvise(mmap.MADV_DONTNEED))


def consume(batches: Iterable[tuple[Any, Any]]) -> int:
    """Reads from every page of every batch, and returns the number of pictures."""
    count = 0
    for images, labels in batches:
        pixels = np.asarray(images)
        if pixels.shape != (BATCH, 3, SIZE, SIZE) or len(labels) != BATCH:
            sys.exit(f"A batch has pictures of shape {pixels.shape}, and {len(labels)} labels.")
        if np.ptp(pixels[:, :, ::4, 0]) == 0:
            sys.exit("A batch is blank.")
        count += BATCH
    return count


def rate(loader: Loader, pictures: int, seconds: float) -> float:
    """Runs whole epochs, at least one, until that many seconds have passed, and returns pictures a second."""
    expected = pictures // BATCH * BATCH
    loader.discard_ready()
    started = time.perf_counter()
    total = 0
    while not total or time.perf_counter() - started < seconds:
        count = consume(loader.epoch())
        if count != expected:
            sys.exit(f"An epoch gave {count} pictures, not {expected}.")
        total += count
    return total / (time.perf_counter() - started)


def serve(name: str, crop: str, path: str, pictures: str) -> None:
    # What the libraries print must not be taken for an answer.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    loader = {make.__name__: make for make in (ours, classic, torchvision, dali, ffcv)}[name](path, crop)
    consume(islice(loader.epoch(), loader.warm_up))
    print("ready", file=answers)
    for request in sys.stdin:
        if request.strip() == "release":
            loader.release()
            print("released", file=answers)
        else:
            print(rate(loader, int(pictures), float(request)), file=answers)


if __name__ == "__main__":
    serve(*sys.argv[1:])
