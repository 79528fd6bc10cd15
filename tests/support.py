"""Small builders and probes that many tests share."""

import io
import json
import os
import random
import shlex
import signal
import socket
import subprocess
import sys
import tarfile
import time
import zipfile
from pathlib import Path

import numpy as np
import psutil
from click.testing import CliRunner
from PIL import Image

from aiinfra_data import Layout, PackedDataset, pack
from aiinfra_data.cli import main
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.manifest import MANIFEST, Manifest, Shard
from aiinfra_data.dataset.manifest_file import encode_manifest
from aiinfra_data.stores import LocalStore, open_store

ROOT = Path(__file__).parent.parent
SHAPES = ROOT / "samples/shapes"
SHARED_DATA = ROOT.parent / "shared/data"
AIINFRA = [sys.executable, "-m", "aiinfra_data"]


def write_tree(root, files):
    """`files` maps names to bytes or text; a list of names gives each file its own name as content."""
    for name, content in (files if isinstance(files, dict) else {name: name for name in files}).items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(content))
    return Path(root)


def read_tree(root):
    files = (path for path in Path(root).rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in files}


def dataset_bytes(root):
    return {name: data for name, data in read_tree(root).items() if not name.startswith(".aiinfra/journal/")}


def stored_files(url):
    """The files of a dataset in any store, less its journal."""
    store = open_store(url)
    names = (file.name for file in store.list(recursive=True))
    return {name: store.read(name) for name in names if not name.startswith(".aiinfra/journal/") or "-tmp" in name}


def labels(samples):
    return [sample["label"] for sample in samples]


def class_files(count=60, size=3000, classes=3):
    generator = random.Random(0)
    return {f"c{number % classes}/{number}.jpg": generator.randbytes(size + number % 7) for number in range(count)}


def picture(size=(16, 12), kind="JPEG", colour=(200, 30, 30), mode="RGB", **options):
    encoded = io.BytesIO()
    Image.new(mode, size, colour).save(encoded, kind, **options)
    return encoded.getvalue()


def zip_bytes(files, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def tar_bytes(files, compression=""):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=f"w:{compression}") as archive:
        for name, content in files.items() if isinstance(files, dict) else files:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def flip(path, offset):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 1
    Path(path).write_bytes(data)


def cli(*arguments, status=0):
    """Runs a command in this process."""
    before = signal.getsignal(signal.SIGTERM)
    result = CliRunner().invoke(main, list(map(str, arguments)), prog_name="aiinfra", catch_exceptions=False)
    signal.signal(signal.SIGTERM, before)
    assert status is None or result.exit_code == status, result.output
    return result


def cli_json(*arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout)


def suggested_commands(result):
    """Returns the arguments for `cli` of each command that was offered."""
    lines = (line.replace("aiinfra-pack", "aiinfra pack", 1) for line in result.stderr.splitlines())
    return [shlex.split(line)[1:] for line in lines if line.startswith("    aiinfra ")]


def packed(files, output="out", format="wds", **layout):
    """Packs a tree, and gives its samples by key."""
    pack(write_tree("src", files), output, format=format, layout=Layout(**layout), workers=1, overwrite=True)
    return samples_of(output)


def samples_of(url):
    splits = cli_json("info", url)["splits"]
    return {sample["__key__"]: sample for split in splits for sample in PackedDataset(url, split=split or None)}


def class_names(url):
    """Each sample's class by key; None where it has no label."""
    classes = cli_json("info", url)["classes"]
    return {
        key: classes[sample["label"]] if sample.get("label", -1) >= 0 else None
        for key, sample in samples_of(url).items()
    }


def split_sizes(url):
    return {name: figures["samples"] for name, figures in cli_json("info", url)["splits"].items()}


def comparable(sample):
    return {
        name: (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value
        for name, value in sample.items()
    }


def numbered_dataset(count, output="data", shard="32KB", size=500, **options):
    """Sample n has the key and the label n."""
    rows = ({"__key__": str(n), "data": random.Random(n).randbytes(size), "label": n} for n in range(count))
    pack(rows, output, shard_size=shard, workers=1, **options)
    return output


def count_local_reads(monkeypatch):
    """Returns a list that gets the size of each range that is read from a local store."""
    sizes, read_ranges = [], LocalStore.read_ranges

    def counting(store, name, ranges, **options):
        sizes.extend(len(buffer) for _, buffer in ranges)
        return read_ranges(store, name, ranges, **options)

    monkeypatch.setattr(LocalStore, "read_ranges", counting)
    return sizes


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.002)


def children_of(pid):
    try:
        return [child.pid for child in psutil.Process(pid).children()]
    except psutil.NoSuchProcess:
        return []


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def made_up_dataset(folder, shards, samples_each):
    """A manifest with no shards behind it."""
    listed = (Shard(f"part-{n:05d}.tar", 2**27, samples_each, "0" * 16, 2**19, "0" * 16) for n in range(shards))
    manifest = Manifest("wds", (Field("image", "bytes", "jpg"),), shards=tuple(listed))
    return write_tree(folder, {MANIFEST: encode_manifest(manifest)})


def torchrun(ranks, *arguments):
    """The command, with its rendezvous on loopback."""
    launch = ["--nproc-per-node", ranks, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    return [sys.executable, "-m", "torch.distributed.run", *map(str, [*launch, *arguments])]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def shell_environment(**variables):
    """With this Python's commands first on the PATH."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return os.environ | {"PATH": path} | {name: str(value) for name, value in variables.items()}


def run(command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert status is None or done.returncode == status, done.stdout + done.stderr
    return done
