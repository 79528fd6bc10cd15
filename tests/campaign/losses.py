"""Trials in which data could be lost, packed wrongly, or vouched for wrongly."""

import os
import random
import re
import resource
import shutil
import threading
import time
from pathlib import Path

from aiinfra_data import ShardReader, pack, stage, verify
from aiinfra_data.dataset.manifest import MANIFEST
from aiinfra_data.stores import open_store
from tests.campaign.processes import run_job
from tests.campaign.trials import assert_no_leftovers, draw_stop, fresh_folder, outcome
from tests.campaign.world import FORMATS, files_of, marks, rows_text, succeed
from tests.support import read_tree, tar_bytes, write_tree

_ROWS = 20_000


class LossTrial:
    FAULTS = ("overwrite", "foreign", "replaced", "descriptors", "scratch", "hole", "change")

    def __init__(self, world, fault, seed):
        self.world, self.fault, self.random = world, fault, random.Random(seed)
        self.format, self.job = self.random.choice(FORMATS), self.random.choice(["pack", "stage"])
        on_any_store = fault in ("overwrite", "foreign", "replaced")
        self.store = self.random.choice(["local", "local", "s3", "hdfs"]) if on_any_store else "local"
        self.uses_loader = fault == "replaced" and self.random.random() < 0.5

    def __str__(self):
        return f"{self.fault}, {self.job}, {self.store}, {self.format}"

    def run(self):
        """Says how the faulty run ended. Raises AssertionError for anything that must not happen."""
        self._prepare()
        ending = getattr(self, f"_{self.fault}")()
        assert_no_leftovers(self.folder)
        return outcome(ending)

    def _prepare(self):
        self.folder = fresh_folder(self.world)
        self.url = self.world.new_url(self.store, self.folder / "dataset")

    def _put(self, old=False, **options):
        if self.job == "pack":
            self.world.pack(self.format, self.url, self.world.old_source if old else None, **options)
        else:
            stage(self.world.folder / (f"old-{self.format}" if old else self.format), self.url, **options)

    def _replace(self):
        self._put(overwrite=True)

    def _files(self):
        return succeed(lambda: files_of(self.url)).value

    def _assert_new(self):
        assert self._files() == self.world.files[self.format], "other files than an unbroken run's"

    def _overwrite(self):
        """An overwrite is stopped. If a dataset is there then, it is the old one or the new one."""
        key = ("overwrite", self.job, self.store)
        if key not in self.world.seconds:
            succeed(lambda: self._put(old=True))
            self.world.seconds[key] = succeed(self._replace).seconds
            self._prepare()
        succeed(lambda: self._put(old=True))
        ending = run_job(self._replace, draw_stop(self.random, self.world.seconds[key]))
        assert ending.kind != "error" or "worker process" in ending.value, ending.value
        found = {name: mark for name, mark in self._files().items() if not name.endswith("-tmp")}
        if MANIFEST in found or ending.kind == "error":
            assert found in (self.world.old_files[self.format], self.world.files[self.format]), "a mixed dataset"
        succeed(self._replace)
        self._assert_new()
        return ending

    def _foreign(self):
        """Someone else's file lies under one of the old dataset's names. An overwrite must leave all as it is."""
        name = self.random.choice(sorted(self.world.old_files[self.format]))

        def plant():
            self._put(old=True)
            store = open_store(self.url)
            store.write(name, self.random.randbytes(self.random.choice([store.size(name), 99])))

        succeed(plant)
        before, ending = self._files(), run_job(self._replace)
        assert name in str(ending.value), f"no refusal that names {name}: {ending.value}"
        assert self._files() == before, "a file was changed"
        return ending

    def _replaced(self):
        """The dataset is replaced in mid-pass. That is refused, or the reader gets only samples of the old one."""
        workers, step = self.uses_loader, self.random.randrange(8)
        expected = marks(self.world.reader(self.world.folder / f"old-{self.format}"))

        def read():
            seen = []
            for number, each in enumerate((self.world.loader if workers else self.world.reader)(self.url)):
                seen += each if workers else marks([each])
                assert set(seen) <= set(expected), "a wrong sample"
                if number == step:
                    replacement = run_job(self._replace)
                    must_refuse = (self.job, self.store) == ("stage", "local")
                    assert replacement.kind == ("error" if must_refuse else "done"), replacement.value
            assert sorted(seen) == sorted(expected), "samples are missing"

        succeed(lambda: self._put(old=True))
        ending = run_job(read)
        assert ending.kind == "done" or "was replaced" in ending.value, ending.value
        return ending

    def _descriptors(self):
        """Few descriptors are left. No good file is skipped for that."""
        spare = self.random.randrange(2, 40)

        def work():
            limit = len(os.listdir("/dev/fd")) + spare
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
            self.world.pack(self.format, self.url, on_error="skip")

        ending = run_job(work)
        assert ending.kind == "done" or "Too many open files" in ending.value, ending.value
        if ending.kind != "done":
            succeed(lambda: self.world.pack(self.format, self.url))
        self._assert_new()
        return ending

    def _scratch(self):
        """Scratch files are removed, emptied or cut while a table is packed. No value comes out wrong."""
        source = write_tree(self.folder / "rows", {"a.jsonl": rows_text(_ROWS)})
        delay, harm = self.random.uniform(0, 0.3), self.random.choice(["folder", "file", "cut"])

        def clean():
            while not (files := [path for path in Path(self.folder, "tmp").rglob("*") if _holds_data(path)]):
                time.sleep(0.002)
            time.sleep(delay)
            if harm == "folder":
                shutil.rmtree(files[0].parent, ignore_errors=True)
            elif harm == "file":
                files[0].unlink(missing_ok=True)
            elif files[0].exists():
                os.truncate(files[0], files[0].stat().st_size // 2)

        def work():
            threading.Thread(target=clean, daemon=True).start()
            pack(source, self.url, format="parquet", shard_size="128KB", workers=1, on_error="skip")

        ending = run_job(work)
        if ending.kind == "error":
            assert re.search("[Ss]cratch", ending.value), f"an error that does not name the cause: {ending.value}"
        else:
            rows = succeed(lambda: sorted((row["n"], row["text"]) for row in ShardReader(self.url))).value
            assert rows == [[n, f"row {n:06d}"] for n in range(_ROWS)], "wrong or missing rows"
        return ending

    def _hole(self):
        """Zeros lie in a tar where a header should be. It is refused, and not taken to end there."""
        data = bytearray(tar_bytes(self.world.source_files))
        start = self.random.choice([match.start() - 257 for match in re.finditer(b"ustar", data)][:-2])
        size = self.random.choice([512, 1024, 20_000, 3_000_000])
        data[start : start + min(size, 9000)] = bytes(size)
        source = write_tree(self.folder, {"source.tar": bytes(data)}) / "source.tar"
        ending = run_job(lambda: self.world.pack(self.format, self.url, source))
        assert "damaged" in ending.value, f"a tar with a hole was taken: {ending.value}"
        return ending

    def _change(self):
        """One thing in the source changes after the pack. verify must not vouch for the source then."""
        source = Path(shutil.copytree(self.world.source, self.folder / "source", copy_function=os.link))
        dataset, path = self.world.folder / self.format, source / self.random.choice(sorted(read_tree(source)))
        data, at = path.read_bytes(), self.random.randrange(8)
        path.unlink()  # It is a hard link to a file that other trials need.
        changes = [
            {},
            {path: data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]},
            {path: data[:at]},
            {path: data + b"\0"},
            {path.with_name("renamed.jpg"): data},
            *({path: data, path.parent / name: b"new"} for name in ("new.jpg", ".hidden", ".snapshots/1.jpg", "a.tar")),
        ]
        write_tree(source, self.random.choice(changes))
        ending = run_job(lambda: verify(dataset, source=source).ok)
        assert ending.kind == "error" or not ending.value, "verify vouched for a changed source"
        return ending


def _holds_data(path):
    try:
        return path.is_file() and path.stat().st_size > 0
    except FileNotFoundError:
        return False
