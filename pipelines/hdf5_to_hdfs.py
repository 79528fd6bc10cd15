"""HDF5 to Parquet shards of one block each in HDFS: python pipelines/hdf5_to_hdfs.py [FILE.h5] [--to hdfs://HOST/PATH]

With no file, it makes one of samples/shapes. With no --to, a folder stands in for the cluster.
"""

import argparse
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from aiinfra_data import ShardReader, pack


def samples_as_hdf5(path: Path) -> Path:
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        for split in ("train", "val"):
            pictures = sorted(Path(__file__).parent.parent.glob(f"samples/shapes/{split}/*/*.jpg"))
            file[f"{split}/images"] = np.stack([np.asarray(Image.open(picture)) for picture in pictures])
            file[f"{split}/labels"] = np.unique([picture.parent.name for picture in pictures], return_inverse=True)[1]
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("file", nargs="?", type=Path, default=Path("build/shapes.h5"))
    parser.add_argument("--to", default="build/from-hdf5")
    options = parser.parse_args()
    if options.file == parser.get_default("file") and not options.file.exists():
        samples_as_hdf5(options.file)

    report = pack(options.file, options.to, format="parquet", shard_size="128MB")
    print(f"{report.output}: {', '.join(report.fields)}")
    for split in report.splits or [None]:
        print(f"{split or 'all'}: read {sum(1 for _ in ShardReader(options.to, split=split))} samples back")
