"""Trials in which a job is disturbed. Its store, its format and the moment are drawn from a seed."""

import json
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from aiinfra_data import AiinfraError, PackedDataset, stage
from aiinfra_data.dataset.manifest import MANIFEST
from aiinfra_data.stores import open_store, patience, remote
from tests.campaign.processes import run_job
from tests.campaign.world import FORMATS, files_of, marks, succeed
from tests.servers.proxy import Proxy

_STORES = {"kill": ("local", "s3", "hdfs"), "full": ("local",), "network": ("s3",), "damage": ("local", "s3", "hdfs")}
_CAUSES = {"kill": "worker process", "full": "[Nn]o space|Not enough space", "network": r"tried \d+ times|is damaged"}
_READING_JOBS = ("read", "load")


def draw_stop(generator, seconds):
    """Draws when a job gets which signal, and which of its processes do."""
    blows = [(signal.SIGKILL, "parent"), (signal.SIGKILL, "worker"), (signal.SIGINT, "parent"), (signal.SIGTERM, "all")]
    return generator.uniform(0, seconds), *generator.choice(blows)


def fresh_folder(world):
    """Empties this trial's folder, and makes it hold the temporary files."""
    folder = world.folder / "trial"
    shutil.rmtree(folder, ignore_errors=True)
    for name in ("disk", "tmp"):
        (folder / name).mkdir(parents=True)
    tempfile.tempdir = str(folder / "tmp")
    return folder


def assert_no_leftovers(folder):
    names = (str(path.relative_to(folder)) for path in folder.rglob("*"))
    leftovers = [name for name in names if re.search(r"-tmp$|\.partial$|^tmp/.|/incoming/.*\.new$", name)]
    assert not leftovers, f"leftover files: {leftovers}"


def outcome(ending):
    return {"done": "right result", "error": "clear error", "stopped": "stopped"}[ending.kind]


class Trial:
    FAULTS = tuple(_STORES)

    def __init__(self, world, fault, seed):
        self.world, self.random, self.folder = world, random.Random(seed), world.folder / "trial"
        self.fault = fault
        self.store, self.format = self.random.choice(_STORES[fault]), self.random.choice(FORMATS)
        self.job = self.random.choice(["pack", "stage to", "stage from", *_READING_JOBS])
        self.uses_loader = self.job == "load"
        self.disk, self.local = self.folder / "disk", str(self.folder / "disk/copy")

    def __str__(self):
        return f"{self.fault}, {self.job}, {self.store}, {self.format}"

    def run(self):
        """Says how the faulty run ended. Raises AssertionError for anything that must not happen."""
        key = (self.job, self.store)
        if self.fault == "kill" and key not in self.world.seconds:
            self._prepare()
            self.world.seconds[key] = succeed(self._work).seconds
        self._prepare()
        ending = getattr(self, f"_{self.fault}")()
        if ending.kind == "error":
            assert re.search(self.cause, ending.value), f"an error that does not name the cause: {ending.value}"
        else:
            self._check(ending.value, finished=ending.kind == "done" and self.fault != "damage")
        if self.fault == "damage":  # Whoever made the damaged copy mends it.
            succeed(self._mend)
        self._check(succeed(self._work).value, finished=True)
        assert_no_leftovers(self.folder)
        return outcome(ending)

    def _prepare(self):
        fresh_folder(self.world)
        writes_there = self.job in ("pack", "stage to")
        self.url = self.world.new_url(self.store, (self.disk if writes_there else self.folder) / "dataset")
        self.result, self.cause = self.url if writes_there else self.local, _CAUSES.get(self.fault)
        if not writes_there:
            succeed(self._mend)

    def _mend(self):
        if self.job == "pack":
            self.world.pack(self.format, self.url)
        else:
            stage(self.world.folder / self.format, self.url)

    def _work(self):
        if self.job in _READING_JOBS:
            return self._read()
        return stage(self.url, self.local) and None if self.job == "stage from" else self._mend()

    def _read(self):
        """Goes on from its checkpoint, as training would, and gives all samples so far."""
        checkpoint = self.folder / "checkpoint"
        steps = (self.world.reader if self.job == "read" else self.world.loader)(self.url, cache=self.disk)
        seen, peek_at = [], self.random.randrange(2, 20)
        if checkpoint.exists():
            state, seen = json.loads(checkpoint.read_text())
            steps.load_state_dict(state)
        try:
            for number, step in enumerate(steps if not steps.epoch else ()):
                seen += marks([step]) if self.job == "read" else step
                if number == peek_at and not steps.epoch:
                    next(iter(steps))
                Path(f"{checkpoint}.new").write_text(json.dumps([steps.state_dict(), seen]))
                os.replace(f"{checkpoint}.new", checkpoint)
        except RuntimeError as error:
            if "DataLoader worker (pid" in str(error):  # That is torch's own clear error.
                raise AiinfraError("A worker process was killed.") from None
            raise
        return seen

    def _check(self, samples, finished):
        if self.job in _READING_JOBS:
            expected = self.world.samples if self.job == "read" else self.world.loaded
            assert samples in (None, expected[self.format]), "a wrong sample"
            return
        found, expected = succeed(lambda: files_of(self.result)).value, self.world.files[self.format]
        assert all(mark == expected.get(name) or name.endswith("-tmp") for name, mark in found.items()), "wrong bytes"
        if finished or MANIFEST in found:
            assert found == expected, f"other files than an unbroken run's: {found.keys() ^ expected.keys()}"

    def _kill(self):
        return run_job(self._work, draw_stop(self.random, self.world.seconds[self.job, self.store]))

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
            patience.FIRST_PAUSE = patience.LONGEST_PAUSE = 0.001
            remote.SILENCE_TIMEOUT = 0.2
            os.environ["AWS_ENDPOINT_URL"] = proxy.endpoint
            return self._work()

        with closing(Proxy(self.world.minio.port)) as proxy:
            draw = self.random.random
            proxy.fault = lambda _: self.random.choices(kinds, [4, 4, 4, 4, 4, 1, 1])[0] if draw() < share else None
            return run_job(work)

    def _damage(self):
        if self.job in ("pack", "stage to"):
            succeed(self._work)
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

        succeed(damage)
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
