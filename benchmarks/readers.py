"""Reads one shuffled epoch without decoding, and prints its seconds from opening the dataset on.

python -m benchmarks.readers NAME PATH SAMPLES
"""

import glob
import os
import random
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile

Epoch = Callable[[str], Iterable[bytes]]
# These would take minutes, so their rate over the first seconds is scaled to the epoch.
SLOW, SLOW_SECONDS = ("mosaic", "loose_objects"), 4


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


def loose_objects() -> Epoch:
    import boto3

    client = boto3.client("s3")

    def epoch(url: str) -> Iterable[bytes]:
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        keys = [item["Key"] for item in client.list_objects_v2(Bucket=bucket, Prefix=prefix)["Contents"]]
        with ThreadPoolExecutor(8) as pool:
            while True:
                yield from pool.map(lambda key: client.get_object(Bucket=bucket, Key=key)["Body"].read(), keys)

    return epoch


def webdataset() -> Epoch:
    from webdataset import WebDataset

    return lambda path: (
        sample["jpg"] for sample in WebDataset(glob.glob(f"{path}/*.tar"), shardshuffle=100).shuffle(1000)
    )


def litdata(batch_decode: int | str = 1) -> Epoch:
    """Takes one sample at a time, as LitData does for pictures. Its default for plain bytes is far slower on photos."""
    from litdata import StreamingDataset
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # It has no setting for a server with no TLS.
    cache = os.environ.get("BENCH_CACHE")
    return lambda path: (
        sample["image"] for sample in StreamingDataset(path, shuffle=True, cache_dir=cache, batch_decode=batch_decode)
    )


def litdata_batched() -> Epoch:
    """Keeps LitData's default, which is its fastest setting for tiny samples."""
    return litdata("auto")


def mosaic() -> Epoch:
    from streaming import StreamingDataset

    return lambda path: (sample["image"] for sample in StreamingDataset(local=path, shuffle=True, batch_size=1))


if __name__ == "__main__":
    name, path, expected = sys.argv[1:]
    readers = (ours, random_access, loose, loose_objects, webdataset, litdata, litdata_batched, mosaic)
    epoch = {reader.__name__: reader for reader in readers}[name]()
    started = time.perf_counter()
    values = iter(epoch(path))
    if name in SLOW:
        next(values)
        first = time.perf_counter()
        count = sum(1 for _ in takewhile(lambda _: time.perf_counter() - first < SLOW_SECONDS, values))
        print(first - started + (time.perf_counter() - first) * int(expected) / count)
    elif (count := sum(1 for value in values if len(value))) != int(expected):
        sys.exit(f"{name} gave {count} samples, not {expected}")
    else:
        print(time.perf_counter() - started)
