"""One trial: a job, a store, a format and a fault, all drawn from a seed."""

import importlib
import json
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

from aiinfra_data import PackedDataset, ShardReader, pack, stage
from aiinfra_data.base.hashing import digest
from aiinfra_data.dataset.manifest import MANIFEST
from aiinfra_data.stores import open_store, remote
from tests.campaign.processes import run_job
from tests.servers.proxy import Proxy
from tests.support import class_files, stored_files, write_tree

FORMATS = ("wds", "parquet", "lmdb")
FAULTS = {"kill": ("local", "s3", "hdfs"), "full": ("local",), "network": ("s3",), "damage": ("local", "s3", "hdfs")}
_CAUSES = {"kill": "worker process", "full": "[Nn]o space|Not enough space", "network": r"tried \d+ times|is damaged"}


def files_of(url):
    return {name: digest(data) for name, data in stored_files(url).items()}


def marks(samples):
    return [digest(repr(sample).encode()) for sample in samples]


class World:
    """The servers, the source, and what an unbroken run gives."""

    def __init__(self, folder, minio, hdfs_url):
        self.folder, self.minio, self.hdfs_url, self.seconds = folder, minio, hdfs_url, {}
        for module in ("hdfs_native", "aiinfra_data.stores.s3"):  # Once, and not in each forked job.
            importlib.import_module(module)
        files = {f"{split}/{name}": data for split in ("train", "val") for name, data in class_files(40, 9000).items()}
        self.source = write_tree(folder / "source", files | {"README": "an extra"})
        for name in FORMATS:
            self.pack(name, folder / name)
        self.files = {name: files_of(folder / name) for name in FORMATS}
        self.samples = {name: marks(self.reader(folder / name)) for name in FORMATS}

    def pack(self, format_name, output):
        pack(self.source, output, format=format_name, shard_size="128KB", workers=2)

    def reader(self, url, **options):
        return ShardReader(url, split="train", window="64KB", prefetch="64KB", **options)


class Trial:
    def __init__(self, world, seed):
        self.world, self.random, self.folder = world, random.Random(seed), world.folder / "trial"
        self.fault = list(FAULTS)[seed % len(FAULTS)]
        self.store, self.format = self.random.choice(FAULTS[self.fault]), self.random.choice(FORMATS)
        self.job = self.random.choice(["pack", "stage to", "stage from", "read"])
        self.disk, self.local = self.folder / "disk", str(self.folder / "disk/copy")

    def __str__(self):
        return f"{self.fault}, {self.job}, {self.store}, {self.format}"

    def run(self):
        """Says how the faulty run ended. Raises AssertionError for anything that must not happen."""
        key = (self.job, self.store)
        if self.fault == "kill" and key not in self.world.seconds:
            self._prepare()
            self.world.seconds[key] = self._succeed(self._work).seconds
        self._prepare()
        ending = getattr(self, f"_{self.fault}")()
        if ending.kind == "error":
            assert re.search(self.cause, ending.value), f"an error that does not name the cause: {ending.value}"
        else:
            self._check(ending.value, finished=ending.kind == "done" and self.fault != "damage")
        if self.fault == "damage":  # Whoever made the damaged copy mends it.
            self._succeed(self._mend)
        self._check(self._succeed(self._work).value, finished=True)
        leftovers = [
            path
            for path in self.folder.rglob("*")
            if re.search(r"-tmp$|\.partial$|/tmp/.", str(path.relative_to(self.world.folder)))
        ]
        assert not leftovers, f"leftover files: {leftovers}"
        return {"done": "right result", "error": "clear error", "stopped": "stopped"}[ending.kind]

    def _prepare(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        for name in ("disk", "tmp"):
            (self.folder / name).mkdir(parents=True)
        tempfile.tempdir = str(self.folder / "tmp")
        writes_there = self.job in ("pack", "stage to")
        self.url = {
            "local": str((self.disk if writes_there else self.folder) / "dataset"),
            "s3": self.world.minio.new_url(),
            "hdfs": f"{self.world.hdfs_url}/{uuid.uuid4().hex}",
        }[self.store]
        self.result, self.cause = self.url if writes_there else self.local, _CAUSES.get(self.fault)
        if not writes_there:
            self._succeed(self._mend)

    def _mend(self):
        if self.job == "pack":
            self.world.pack(self.format, self.url)
        else:
            stage(self.world.folder / self.format, self.url)

    def _work(self):
        if self.job == "read":
            return self._read()
        return stage(self.url, self.local) and None if self.job == "stage from" else self._mend()

    def _read(self):
        """Goes on from its checkpoint, as training would, and gives all samples so far."""
        checkpoint = self.folder / "checkpoint"
        reader, seen = self.world.reader(self.url, cache=self.disk), []
        if checkpoint.exists():
            state, seen = json.loads(checkpoint.read_text())
            reader.load_state_dict(state)
        for sample in reader:
            seen += marks([sample])
            Path(f"{checkpoint}.new").write_text(json.dumps([reader.state_dict(), seen]))
            os.replace(f"{checkpoint}.new", checkpoint)
        return seen

    def _check(self, samples, finished):
        if self.job == "read":
            assert samples in (None, self.world.samples[self.format]), "a wrong sample"
            return
        found, expected = self._succeed(lambda: files_of(self.result)).value, self.world.files[self.format]
        assert all(mark == expected.get(name) or name.endswith("-tmp") for name, mark in found.items()), "wrong bytes"
        if finished or MANIFEST in found:
            assert found == expected, f"other files than an unbroken run's: {found.keys() ^ expected.keys()}"

    def _succeed(self, job):
        ending = run_job(job)
        assert ending.kind == "done", f"a run with no fault failed: {ending.value}"
        return ending

    def _kill(self):
        moment = self.random.uniform(0, self.world.seconds[self.job, self.store])
        number, worker = self.random.choice([(signal.SIGKILL, False), (signal.SIGKILL, True), (signal.SIGINT, False)])
        return run_job(self._work, (moment, number, worker))

    def _full(self):
        with _small_disk(self.disk, self.random.randrange(4096, 800_000)) as mounted:
            limit = self.random.randrange(20_000, 130_000)

            def work():
                if not mounted:  # Writes fail as on a full disk, with no need for root.
                    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
                return self._work()

            return run_job(work)

    def _network(self):
        share, kinds = self.random.choice([0.1, 0.3, 0.7]), [503, 500, "cut", "lose", "flip", "stall", "silence"]

        def work():
            remote.PAUSES, remote.SILENCE_TIMEOUT = (0.001,) * len(remote.PAUSES), 0.2
            os.environ["AWS_ENDPOINT_URL"] = proxy.endpoint
            return self._work()

        with closing(Proxy(self.world.minio.port)) as proxy:
            draw = self.random.random
            proxy.fault = lambda _: self.random.choices(kinds, [4, 4, 4, 4, 4, 1, 1])[0] if draw() < share else None
            return run_job(work)

    def _damage(self):
        if self.job in ("pack", "stage to"):
            self._succeed(self._work)
        name, how = self.random.choice(list(self.world.files[self.format])), self.random.randrange(4)
        self.cause, place = re.escape(name.rpartition("/")[2]), self.random.random()

        def damage():
            store = open_store(self.url)
            data = store.read(name)
            at = int(place * len(data))
            changed = [data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :], data[:at], data[:at] + data[at + 1 :]]
            store.write(name, changed[how]) if how < 3 else store.delete(name)

        def look_at_every_sample():
            for split in ("train", "val"):
                found, expected = (
                    PackedDataset(url, split=split) for url in (self.url, self.world.folder / self.format)
                )
                assert list(found) == list(expected), "a wrong sample"
            self._mend()

        self._succeed(damage)
        return run_job(look_at_every_sample if self.job in ("pack", "stage to") else self._work)


@contextmanager
def _small_disk(folder, size):
    """A real one, where this user may mount it. What it holds stays, on the ordinary disk."""
    mounted = not subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={size}", "none", folder], capture_output=True
    ).returncode
    try:
        yield mounted
    finally:
        if mounted:
            shutil.copytree(folder, f"{folder}-kept")
            subprocess.run(["umount", folder], check=True)
            os.replace(f"{folder}-kept", folder)
