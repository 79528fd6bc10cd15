"""Times the packing of folders, zips and HDF5, against the tools and loops that people use for it."""

import json
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.corpora import CORPORA, corpus, made, remove
from benchmarks.harness import Bench, Contender
from benchmarks.shell import AIINFRA, PYTHON, peak_memory, shell

WRITE = f"{PYTHON} -m benchmarks.writers"


def ours(bench: Bench, source: Path, flags: str = "") -> Contender:
    return Contender(f"{AIINFRA} pack {source} -o {bench.output} {flags} && sync", [source], ours=True)


def pack(bench: Bench) -> None:
    for name, cold in product(CORPORA, (False, True)):
        source = corpus(bench.work, name)
        contenders = {
            "aiinfra-pack": ours(bench, source),
            "tar": Contender(f"tar -b 2048 -cf {bench.output} -C {source} . && sync", [source]),
            "ShardWriter": Contender(f"{WRITE} webdataset {source} {bench.output}", [source]),
        }
        if bench.peers and not cold:
            size = sum(file.stat().st_size for file in bench.packed(source).glob("*.tar"))
            contenders["the write alone"] = Contender(f"{WRITE} raw {size} {bench.output}")
        bench.race(f"Pack {name} to wds", contenders, cold)


def formats(bench: Bench) -> None:
    for format_name in ("parquet", "lmdb"):
        for name in CORPORA:
            source = corpus(bench.work, name)
            for cold in (False, True):
                loop = Contender(f"{WRITE} {format_name} {source} {bench.output}", [source])
                bench.race(
                    f"Pack {name} to {format_name}",
                    {"aiinfra-pack": ours(bench, source, f"--format {format_name}"), "loop": loop},
                    cold,
                )
    for name in CORPORA:
        source = corpus(bench.work, name)
        for cold in (False, True):
            packs = {each: ours(bench, source, f"--format {each}") for each in ("wds", "tfrecord")}
            bench.race(f"Pack {name} to wds and to tfrecord", packs, cold)


def footprint(bench: Bench) -> None:
    print("\nFill of all shards but the last, bytes over the files' own, and the largest process")
    for name in CORPORA:
        source = corpus(bench.work, name)
        own = sum(file.stat().st_size for file in source.glob("*/*"))
        for format_name in ("wds", "parquet", "lmdb", "tfrecord"):
            memory = peak_memory(ours(bench, source, f"--format {format_name}").command)
            info = json.loads(shell(f"{AIINFRA} info {bench.output} --json"))
            remove(bench.output)
            fill = info["splits"][""]["least_fill"]
            print(f"  {name} {format_name:<8} {fill:.2%}  {info['bytes'] / own - 1:+.1%}  {memory >> 20} MB")
    commands = {"aiinfra --help": f"{AIINFRA} --help", "import aiinfra_data": f"{PYTHON} -c 'import aiinfra_data'"}
    bench.race("Start", {name: Contender(command, ours=True) for name, command in commands.items()}, cold=False)


def zips(bench: Bench) -> None:
    for name in CORPORA:
        source = corpus(bench.work, name)
        stored, deflated = (_zipped(source, level) for level in (0, 6))
        unzip = (
            f"unzip -q {deflated} -d {bench.output} && {WRITE} webdataset {bench.output}/{name} {bench.output}/shards"
        )
        bench.race(
            f"Pack a zip of {name}",
            {"aiinfra-pack": ours(bench, deflated), "unzip, ShardWriter": Contender(unzip, [deflated])},
            cold=False,
        )
        bench.race(
            f"Pack a stored zip of {name}",
            {"the zip": ours(bench, stored), "the folder": ours(bench, source)},
            cold=False,
        )


def hdf5(bench: Bench) -> None:
    source = made(bench.work / "images.h5", _write_hdf5)
    read = (
        f"import h5py; x = h5py.File('{source}')['images']; all(x[i : i + 1024].size for i in range(0, len(x), 1024))"
    )
    contenders = {
        "aiinfra-pack": ours(bench, source),
        "h5py, in order": Contender(f'{PYTHON} -c "{read}"', [source]),
    }
    bench.race(f"Pack gzip-chunked HDF5 of {source.stat().st_size / 2**30:.1f} GB", contenders, cold=False)
    print(f"  largest process: {peak_memory(ours(bench, source).command) >> 20} MB")
    remove(bench.output)


def _zipped(source: Path, level: int) -> Path:
    return made(
        source.with_name(f"{source.name}-{level}.zip"),
        lambda path: shell(f"cd {source.parent} && zip -q -r -{level} {path} {source.name}"),
    )


def _write_hdf5(path: Path) -> None:
    import h5py

    generator, rows = np.random.default_rng(0), 116_736
    with h5py.File(path, "w") as file:
        images = file.create_dataset("images", (rows, 64, 64, 3), np.uint8, chunks=(64, 64, 64, 3), compression="gzip")
        for first in range(0, rows, 1024):
            images[first : first + 1024] = generator.integers(0, 64, (1024, 64, 64, 3), np.uint8)
        file["labels"] = generator.integers(0, 100, rows)
