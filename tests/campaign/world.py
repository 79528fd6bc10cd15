"""What all trials share: the servers, the sources, and what an undisturbed run gives."""

import gc
import hashlib
import importlib
import json

from aiinfra_data import ShardReader, pack
from tests.campaign.processes import run_job
from tests.support import class_files, stored_files, write_tree

FORMATS = ("wds", "parquet", "lmdb", "tfrecord")


def files_of(url):
    return {name: hashlib.sha1(data).hexdigest() for name, data in stored_files(url).items()}


def marks(samples):
    return [hashlib.sha1(repr(sample).encode()).hexdigest() for sample in samples]


def succeed(job):
    ending = run_job(job)
    assert ending.kind == "done", f"a run with no fault failed: {ending.value}"
    return ending


def rows_text(count):
    return "".join(json.dumps({"n": n, "text": f"row {n:06d}"}) + "\n" for n in range(count))


class World:
    def __init__(self, folder, minio, hdfs_url):
        self.folder, self.minio, self.hdfs_url, self.seconds = folder, minio, hdfs_url, {}
        for module in ("hdfs_native", "aiinfra_data.stores.s3"):  # Otherwise each forked job would import them.
            importlib.import_module(module)
        files = {f"{split}/{name}": data for split in ("train", "val") for name, data in class_files(40, 9000).items()}
        self.source_files = files | {"README": b"an extra"}
        self.source = write_tree(folder / "source", self.source_files)
        self.old_source = write_tree(folder / "old", {f"train/{n}": d for n, d in class_files(30, 7000).items()})
        for name in FORMATS:
            self.pack(name, folder / name)
            self.pack(name, folder / f"old-{name}", self.old_source)
        self.files = {name: files_of(folder / name) for name in FORMATS}
        self.old_files = {name: files_of(folder / f"old-{name}") for name in FORMATS}
        self.samples = {name: marks(self.reader(folder / name)) for name in FORMATS}
        self.loaded = None
        gc.freeze()  # A collection in a forked job would copy all of this process's pages.

    def import_torch(self):
        """Prepares the trials that use a loader. They come last, since torch makes every fork slower."""
        if self.loaded is None:
            # A worker looks this often whether its parent is alive. With torch's 5 s, each kill would take as long.
            importlib.import_module("torch.utils.data._utils.worker").MP_STATUS_CHECK_INTERVAL = 0.1
            importlib.import_module("aiinfra_data.torch")
            gc.freeze()
            self.loaded = {name: succeed(lambda name=name: self._load_all(name)).value for name in FORMATS}

    def pack(self, format_name, output, source=None, **options):
        return pack(source or self.source, output, format=format_name, shard_size="128KB", workers=2, **options).status

    def reader(self, url, **options):
        return ShardReader(url, split="train", window="64KB", prefetch="64KB", **options)

    def loader(self, url, **options):
        from aiinfra_data.torch import ShardLoader

        return ShardLoader(self.reader(url, **options), 3, num_workers=2, collate_fn=marks)

    def new_url(self, store, local_path):
        if store == "local":
            return str(local_path)
        url = self.minio.new_url()
        return url if store == "s3" else f"{self.hdfs_url}/{url.rpartition('/')[2]}"

    def _load_all(self, format_name):
        loaded = [mark for batch in self.loader(self.folder / format_name) for mark in batch]
        assert sorted(loaded) == sorted(self.samples[format_name])
        return loaded
