"""One shuffled epoch in one process, not decoded. Prints its seconds, from opening the dataset on.

python -m benchmarks.readers NAME PATH SAMPLES
"""

import glob
import random
import sys
import time
from collections.abc import Callable, Iterable

Epoch = Callable[[str], Iterable[bytes]]


def ours() -> Epoch:
    from aiinfra_data import ShardReader

    return lambda path: (sample["image"] for sample in ShardReader(path))


def random_access() -> Epoch:
    from aiinfra_data import PackedDataset

    def epoch(path: str) -> Iterable[bytes]:
        data = PackedDataset(path)
        return (data[position]["image"] for position in random.Random(0).sample(range(len(data)), len(data)))

    return epoch


def loose() -> Epoch:
    def epoch(path: str) -> Iterable[bytes]:
        names = glob.glob(f"{path}/*/*")
        random.Random(0).shuffle(names)
        for name in names:
            with open(name, "rb") as file:
                yield file.read()

    return epoch


def webdataset() -> Epoch:
    from webdataset import WebDataset

    return lambda path: (
        sample["jpg"] for sample in WebDataset(glob.glob(f"{path}/*.tar"), shardshuffle=100).shuffle(1000)
    )


def litdata() -> Epoch:
    from litdata import StreamingDataset

    return lambda path: (sample["image"] for sample in StreamingDataset(path, shuffle=True))


def mosaic() -> Epoch:
    from streaming import StreamingDataset

    return lambda path: (sample["image"] for sample in StreamingDataset(local=path, shuffle=True, batch_size=1))


def decoded(make_loader: Callable[[str], Iterable]) -> Epoch:
    return lambda path: (b"1" for batch in make_loader(path) for _ in batch[1])


def ours_decoded() -> Epoch:
    from aiinfra_data import ShardReader, decode
    from aiinfra_data.torch import ShardLoader

    augment = _augmentation()

    def transform(sample: dict) -> tuple:
        return augment(decode(sample)["image"]), sample["label"]

    return decoded(lambda path: ShardLoader(ShardReader(path, transform=transform), 64, num_workers=2))


def image_folder() -> Epoch:
    from torch.utils.data import DataLoader
    from torchvision.datasets import ImageFolder

    augment = _augmentation()
    return decoded(lambda path: DataLoader(ImageFolder(path, augment), 64, shuffle=True, num_workers=2))


def _augmentation() -> Callable:
    from torchvision import transforms

    return transforms.Compose([transforms.RandomResizedCrop(224), transforms.PILToTensor()])


if __name__ == "__main__":
    name, path, expected = sys.argv[1:]
    readers = (ours, random_access, loose, webdataset, litdata, mosaic, ours_decoded, image_folder)
    epoch = {reader.__name__: reader for reader in readers}[name]()
    started = time.perf_counter()
    count = sum(1 for value in epoch(path) if len(value))
    seconds = time.perf_counter() - started
    if count != int(expected):
        sys.exit(f"{name} gave {count} samples, not {expected}")
    print(seconds)
