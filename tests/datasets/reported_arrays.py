"""Miniatures whose files each hold many arrays."""

import gzip
import io
import json
import pickle
import struct

import numpy as np

from tests.datasets.contents import archive, each, hdf5, lines, pictures
from tests.datasets.miniature import Array, Right, miniature

_CAMELYON = "camelyonpatch_level_2_split"


@miniature(Right(refusal=["pickle", "pack("]))
def cifar10_python():
    batch = {b"labels": list(range(10)), b"data": np.zeros((10, 3072), np.uint8)}
    names = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    files = {name: pickle.dumps(batch | {b"batch_label": name.encode()}, 2) for name in names}
    return files | {"batches.meta": pickle.dumps({b"label_names": [b"c"] * 10}, 2), "readme.html": "<html></html>"}


@miniature(Right({"train": 20, "test": 10}, each(range(10), 3), holds={"*": [Array("uint8", (28, 28))]}))
def mnist_idx():
    files = {}
    for split, count in {"train": 20, "t10k": 10}.items():
        files[f"{split}-images-idx3-ubyte.gz"] = struct.pack(">4i", 0x803, count, 28, 28) + bytes(count * 28 * 28)
        files[f"{split}-labels-idx1-ubyte.gz"] = struct.pack(">2i", 0x801, count) + bytes(range(10)) * (count // 10)
    return {name: gzip.compress(data) for name, data in files.items()}


@miniature(Right({"train": 12, "val": 4, "test": 6}, {0: 8, 1: 7, 2: 7}, holds={"*": [Array("uint8", (28, 28, 3))]}))
def medmnist_npz():
    sizes = {"train": 12, "val": 4, "test": 6}
    images = {f"{split}_images": np.zeros((count, 28, 28, 3), np.uint8) for split, count in sizes.items()}
    labels = {f"{split}_labels": np.arange(count, dtype=np.uint8)[:, None] % 3 for split, count in sizes.items()}
    data = io.BytesIO()
    np.savez_compressed(data, **images, **labels)
    return {"pathmnist.npz": data.getvalue()}


def _patches(split, labels):
    return {
        f"{_CAMELYON}_{split}_x.h5": hdf5(x=np.zeros((len(labels), 96, 96, 3), np.uint8)),
        f"{_CAMELYON}_{split}_y.h5": hdf5(y=np.array(labels, np.uint8).reshape(-1, 1, 1, 1)),
    }


@miniature(Right({"train": 8}, {0: 8}, holds={"*": [Array("uint8", (96, 96, 3))]}))
def gzipped_hdf5():
    return {f"{name}.gz": gzip.compress(data) for name, data in _patches("train", [0] * 8).items()}


@miniature(Right({"train": 8, "valid": 4, "test": 4}, {0: 8, 1: 8}, holds={"*": [Array("uint8", (96, 96, 3))]}))
def patchcamelyon():
    files = {}
    for split, count in {"train": 8, "valid": 4, "test": 4}.items():
        rows = (f"{n},64,128,True,True,slide_{n}" for n in range(count))
        files[f"{_CAMELYON}_{split}_meta.csv"] = lines(",coord_y,coord_x,tumor_patch,center_tumor_patch,wsi", rows)
        files |= _patches(split, [0, 1] * (count // 2))
    return files


@miniature(Right({"": 20}, {0: 10, 1: 10}, holds={"*": [Array("float32", (32, 32))]}, refusal=["labels"]))
def samples_on_last_axis():
    return {"frames.h5": hdf5(images=np.zeros((32, 32, 20), np.float32), labels=[0, 1] * 10)}


@miniature(Right(refusal=["cat "]))
def split_tar():
    (whole,) = archive("train.tar.gz", pictures(f"{pet}/{n}.jpg" for pet in ("cat", "dog") for n in range(6))).values()
    size = len(whole) // 3 + 1
    return {f"train.tar.gz.part-a{letter}": whole[n * size :][:size] for n, letter in enumerate("abc")}


@miniature(Right(refusal=["MDS"]))
def mds_shards():
    columns = {"column_encodings": ["int"], "column_names": ["x"], "column_sizes": [8], "format": "mds", "version": 2}
    header = json.dumps(columns).encode()
    start = struct.pack("<7I", 5, *range(28 + len(header), 76 + len(header), 8)) + header
    files = {f"shard.{n:05}.mds": start + struct.pack("<5q", *range(5 * n, 5 * n + 5)) for n in range(2)}
    shards = [columns | {"samples": 5, "raw_data": {"basename": name, "bytes": len(files[name])}} for name in files]
    return files | {"index.json": json.dumps({"version": 2, "shards": shards})}
