"""Trials in which an append, a removal or an update is disturbed, or meets another one."""

import os
import random
import re
import threading
from contextlib import closing, nullcontext

from aiinfra_data import DatasetError, PackedDataset, pack, remove, stage, update
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.packing.changing import editor
from aiinfra_data.stores import open_store, patience
from tests.campaign.processes import run_job
from tests.campaign.trials import assert_no_leftovers, draw_stop, fresh_folder, outcome
from tests.campaign.world import FORMATS, files_of, marks, succeed
from tests.servers.proxy import Proxy
from tests.support import class_files, write_tree

_COMMANDS = ("append", "remove", "update")
_STORES = {"change killed": ("local", "s3", "hdfs"), "change cut off": ("s3",), "two changes": ("local", "s3", "hdfs")}
_CAUSES = r"worker process|tried \d+ times|is damaged"


class ChangeTrial:
    FAULTS = tuple(_STORES)
    uses_loader = False

    def __init__(self, world, fault, seed):
        self.world, self.fault, self.random = world, fault, random.Random(seed)
        self.store, self.format = self.random.choice(_STORES[fault]), self.random.choice(FORMATS)
        self.command, self.rival = self.random.sample(_COMMANDS, 2)

    def __str__(self):
        return f"{self.fault}, {self.command}, {self.store}, {self.format}"

    def run(self):
        folder = fresh_folder(self.world)
        self.week = write_tree(
            folder / "week", {f"train/n{name}": data for name, data in class_files(20, 9000).items()}
        )
        self.url, self.undisturbed = (self.world.new_url(self.store, folder / name) for name in ("dataset", "other"))
        succeed(lambda: [stage(self.world.folder / self.format, url) and None for url in (self.url, self.undisturbed)])
        result = self._race() if self.fault == "two changes" else self._disturb()
        found, expected = (succeed(lambda url=url: files_of(url)).value for url in (self.url, self.undisturbed))
        assert found == expected, f"other files than an unbroken run's: {found.keys() ^ expected.keys()}"
        waiting = succeed(lambda: open_store(self.url).list(".aiinfra/journal/changes", recursive=True)).value
        assert not waiting, f"leftover files: {waiting}"
        assert_no_leftovers(folder)
        return result

    def _change(self, command, url, workers=2):
        if command == "append":
            pack(self.week, url, append=True, workers=workers)
        elif command == "remove":
            remove(url, ["train/c0/0.jpg", "train/c1/4.jpg", "val/c2/2.jpg"], workers=workers)
        else:
            fixes = [{"__key__": key, "label": "c0"} for key in ("train/c1/1.jpg", "val/c2/5.jpg")]
            update(url, fixes, workers=workers)

    def _samples(self, url):
        return succeed(lambda: [marks(PackedDataset(url, split=split)) for split in ("train", "val")]).value

    def _disturb(self):
        before = self._samples(self.url)
        seconds = succeed(lambda: self._change(self.command, self.undisturbed)).seconds
        if self.fault == "change killed":
            ending = run_job(lambda: self._change(self.command, self.url), draw_stop(self.random, seconds))
        else:
            ending = self._over_a_bad_network()
        if ending.kind == "error":
            assert re.search(_CAUSES, ending.value), f"an error that does not name the cause: {ending.value}"
        assert self._samples(self.url) in (before, self._samples(self.undisturbed)), "a mixed dataset"
        succeed(lambda: self._change(self.command, self.url))
        return outcome(ending)

    def _over_a_bad_network(self):
        share, kinds = self.random.choice([0.05, 0.2, 0.5]), [503, 500, "cut", "lose", "flip"]

        def work():
            patience.FIRST_PAUSE = patience.LONGEST_PAUSE = 0.001
            os.environ["AWS_ENDPOINT_URL"] = proxy.endpoint
            self._change(self.command, self.url)

        with closing(Proxy(self.world.minio.port)) as proxy:
            proxy.fault = lambda _: self.random.choice(kinds) if self.random.random() < share else None
            return run_job(work)

    def _race(self):
        delay = self.random.uniform(0, 0.1)

        def both():
            editor.sole_writer = lambda store: nullcontext()  # Two machines share no lock.
            errors = {}

            def attempt(command):
                try:
                    self._change(command, self.url, workers=1)
                except Exception as error:
                    errors[command] = f"{isinstance(error, DatasetError)} {error!r}"

            rival = threading.Timer(delay, attempt, [self.rival])
            rival.start()
            attempt(self.command)
            rival.join()
            return errors, [change.command for change in StoredDataset.open(self.url).manifest.changes]

        errors, made = succeed(both).value
        assert made, "both changes were refused"
        assert sorted([*errors, *made]) == sorted([self.command, self.rival]), f"{made} were made, with {errors}"
        assert all(re.match("True .*at the same time", text) for text in errors.values()), f"odd errors: {errors}"
        for command in made:
            succeed(lambda command=command: self._change(command, self.undisturbed))
        return "clear error" if errors else "right result"
