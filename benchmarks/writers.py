"""Packs a class tree with the loops that a user would write: shuffled, in 128 MB shards, and synced.

python -m benchmarks.writers NAME SOURCE OUTPUT
"""

import mmap
import os
import random
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SHARD = 128 * 2**20
Sample = tuple[str, bytes, int]


def samples(source: str) -> Iterator[Sample]:
    classes = sorted(os.listdir(source))
    files = [(f"{name}/{file}", label) for label, name in enumerate(classes) for file in os.listdir(f"{source}/{name}")]
    random.Random(0).shuffle(files)
    for key, label in files:
        with open(f"{source}/{key}", "rb") as file:
            yield key, file.read(), label


def groups(source: str, size: int) -> Iterator[list[Sample]]:
    group, held = [], 0
    for sample in samples(source):
        group.append(sample)
        held += len(sample[1])
        if held >= size:
            yield group
            group, held = [], 0
    if group:
        yield group


def webdataset(source: str, output: str) -> None:
    from webdataset import ShardWriter

    with ShardWriter(f"{output}/%05d.tar", maxsize=SHARD, maxcount=10**9, verbose=0) as writer:
        for key, image, label in samples(source):
            writer.write({"__key__": key.rpartition(".")[0], "jpg": image, "cls": label})


def parquet(source: str, output: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema([("key", pa.string()), ("image", pa.binary()), ("label", pa.int64())])
    writer = None
    for number, group in enumerate(groups(source, SHARD // 16)):
        if number % 16 == 0:
            if writer:
                writer.close()
            writer = pq.ParquetWriter(
                f"{output}/{number:05d}.parquet", schema, compression="none", use_dictionary=False
            )
        writer.write_table(pa.table(list(map(list, zip(*group, strict=True))), schema=schema))
    writer.close()


def lmdb(source: str, output: str) -> None:
    import lmdb

    for number, group in enumerate(groups(source, SHARD)):
        with (
            lmdb.open(f"{output}/{number:05d}.lmdb", 4 * SHARD, subdir=False, lock=False) as shard,
            shard.begin(write=True) as writing,
        ):
            for row, (key, image, label) in enumerate(group):
                for field, value in ((b"image", image), (b"key", key.encode()), (b"label", b"%d" % label)):
                    writing.put(b"%010d/%s" % (row, field), value, append=True)


def litdata(source: str, output: str) -> None:
    from litdata.streaming.cache import Cache

    cache = Cache(output, chunk_bytes=SHARD)
    for number, (key, image, label) in enumerate(samples(source)):
        cache[number] = {"key": key, "image": image, "label": label}
    cache.done()
    cache.merge()


def mosaic(source: str, output: str) -> None:
    from streaming import MDSWriter

    with MDSWriter(out=output, columns={"key": "str", "image": "bytes", "label": "int"}, size_limit=SHARD) as writer:
        for key, image, label in samples(source):
            writer.write({"key": key, "image": image, "label": label})


def raw(size: str, output: str) -> None:
    """Finds the disk's limit by writing `size` bytes from memory, past the page cache, four files at a time."""
    buffer = mmap.mmap(-1, SHARD, flags=mmap.MAP_PRIVATE)
    buffer.madvise(mmap.MADV_HUGEPAGE)
    buffer.write(os.urandom(2**20) * (SHARD >> 20))

    def write(offset: int) -> None:
        descriptor = os.open(f"{output}/{offset}", os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
        length = min(SHARD, int(size) - offset) // 4096 * 4096
        os.posix_fallocate(descriptor, 0, length)
        os.write(descriptor, memoryview(buffer)[:length])
        os.close(descriptor)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(0, int(size), SHARD)))


if __name__ == "__main__":
    name, source, output = sys.argv[1:]
    Path(output).mkdir(parents=True)
    {writer.__name__: writer for writer in (webdataset, parquet, lmdb, litdata, mosaic, raw)}[name](source, output)
    os.sync()
