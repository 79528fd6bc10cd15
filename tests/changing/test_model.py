"""Random changes, kills and rivals, against a dict. Before each write, a reader opens the dataset."""

import glob
import shutil
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path

import lmdb
import pyarrow.parquet as pq
import webdataset
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from aiinfra_data import DatasetError, Layout, PackedDataset, info, pack, remove, stage, update, verify
from aiinfra_data.dataset import decision
from aiinfra_data.packing.changing import editor
from aiinfra_data.stores import LocalStore
from tests.formats.records import examples_in
from tests.support import dataset_bytes, read_tree

COMMANDS = st.sampled_from(["append", "remove", "update"])
PICKS = st.lists(st.integers(0, 50), min_size=1, max_size=4)
MOMENTS = st.integers(0, 24)


class Killed(BaseException):
    """Stands for a kill: no later write of the command happens."""


def bytes_of(key):
    return f"<the bytes of {key}>".encode() * 250


def stock_values(folder, format_name):
    """Returns what a stock reader finds by globbing."""
    if format_name == "wds":
        samples = list(webdataset.WebDataset(sorted(glob.glob(f"{folder}/*.tar")), shardshuffle=False))
        assert len({sample["__key__"] for sample in samples}) == len(samples)
        return [sample["bin"] for sample in samples]
    if format_name == "parquet":
        return pq.read_table(folder)["data"].to_pylist()
    if format_name == "tfrecord":
        return [value for features in examples_in(folder) for value in features["data"][1]]
    values = []
    for path in glob.glob(f"{folder}/*.lmdb"):
        with lmdb.open(path, subdir=False, readonly=True, lock=False) as database, database.begin() as transaction:
            values += [value for key, value in transaction.cursor() if key.endswith(b"/data")]
    return values


class Changes(RuleBasedStateMachine):
    format_name = "wds"
    before_write = None

    @initialize(has_splits=st.booleans())
    def first_pack(self, has_splits):
        self.folder = Path(tempfile.mkdtemp(dir="."))
        self.url, self.copy = str(self.folder / "data"), str(self.folder / "copy")
        self.splits = ["train", "val", "test"] if has_splits else [""]
        self.made, self.removed = 0, set()
        rows = [self.new_row(self.splits[number % 2 * has_splits], label=number) for number in range(8)]
        layout = Layout(splits="split" if has_splits else None)
        pack(rows, self.url, format=self.format_name, shard_size="48KB", layout=layout, workers=1)
        self.model = {row["__key__"]: (row.get("split", ""), row["label"]) for row in rows}

    def new_row(self, split, label):
        self.made += 1
        key = f"key-{self.made}-"
        return {"__key__": key, "data": bytes_of(key), "label": label} | ({"split": split} if split else {})

    def draft(self, command, picks, keys):
        """Returns the command as a function, and what it does to the model. The first key is never removed."""
        chosen = sorted({keys[pick % len(keys)] for pick in picks} - {"key-1-"}) if keys else []
        if command == "remove" and chosen:
            return (
                lambda: remove(self.url, chosen, workers=1),
                lambda model: {key: value for key, value in model.items() if key not in chosen},
            )
        if command == "update" and chosen:
            self.made += 1
            label = self.made
            return (
                lambda: update(self.url, [{"__key__": key, "label": label} for key in chosen], workers=1),
                lambda model: model | {key: (model[key][0], label) for key in chosen},
            )
        rows = [self.new_row(self.splits[pick % len(self.splits)], label=pick) for pick in picks]
        return (
            lambda: pack(rows, self.url, append=True, workers=1),
            lambda model: model | {row["__key__"]: (row.get("split", ""), row["label"]) for row in rows},
        )

    def read(self, url):
        found = {}
        for split in info(url).splits:
            for sample in PackedDataset(url, split=split or None):
                assert sample["data"] == bytes_of(sample["__key__"])
                assert sample["__key__"] not in found
                found[sample["__key__"]] = split, sample["label"]
        return found

    def watched(self, run, moment, act):
        """Runs a command, and calls `act` before each of its writes from the one with this number on."""
        writes = iter(range(10_000))
        Changes.before_write = lambda: act(is_first=number == moment) if (number := next(writes)) >= moment else None
        try:
            run()
        finally:
            Changes.before_write = None

    def become(self, model):
        self.removed |= self.model.keys() - model.keys()
        self.model = model

    @rule(command=COMMANDS, picks=PICKS)
    def change_under_readers(self, command, picks):
        run, effect = self.draft(command, picks, sorted(self.model))
        states = [self.model, effect(self.model)]

        def look(is_first):
            seen = self.read(self.url)
            assert seen in states
            del states[: states.index(seen)]  # The old dataset never comes back.

        self.watched(run, 0, look)
        self.become(states[-1])

    @rule(command=COMMANDS, picks=PICKS, moment=MOMENTS)
    def kill_and_run_again(self, command, picks, moment):
        run, effect = self.draft(command, picks, sorted(self.model))

        def kill(is_first):
            raise Killed

        with suppress(Killed):
            self.watched(run, moment, kill)
        assert self.read(self.url) in (self.model, effect(self.model))
        run()
        self.become(effect(self.model))

    @rule(commands=st.tuples(COMMANDS, COMMANDS), picks=PICKS, moment=MOMENTS)
    def two_machines_at_once(self, commands, picks, moment):
        keys = sorted(self.model)
        run, effect = self.draft(commands[0], picks, keys[::2])
        run_rival, rivals_effect = self.draft(commands[1], picks, keys[1::2])

        def interfere(is_first):
            if is_first:
                run_rival()
                self.become(rivals_effect(self.model))

        try:
            self.watched(run, moment, interfere)
        except DatasetError as error:
            if "at the same time" not in str(error):
                raise
        else:
            self.become(effect(self.model))

    @rule()
    def stage_again(self):
        stage(self.url, self.copy)
        assert dataset_bytes(self.copy) == dataset_bytes(self.url)

    @invariant()
    def all_readers_find_the_model(self):
        assert self.read(self.url) == self.model
        assert verify(self.url).ok
        for split in self.splits:
            folder = Path(self.url, split)
            found = stock_values(folder, self.format_name) if folder.exists() else []
            assert sorted(found) == sorted(bytes_of(key) for key, (own, _) in self.model.items() if own == split)

    @invariant()
    def nothing_is_left_over(self):
        files = read_tree(self.url)
        assert not [name for name in files if "/changes/" in name]
        assert not [key for key in self.removed for data in files.values() if key.encode() in data]

    def teardown(self):
        if hasattr(self, "folder"):
            shutil.rmtree(self.folder)


def test_a_dataset_follows_the_model(format_name, monkeypatch):
    def watch(method):
        def watched(*arguments, **options):
            hook, Changes.before_write = Changes.before_write, None
            try:
                if hook:
                    hook()
                return method(*arguments, **options)
            finally:
                Changes.before_write = hook

        return watched

    for name in ("write", "move", "delete"):
        monkeypatch.setattr(LocalStore, name, watch(getattr(LocalStore, name)))
    monkeypatch.setattr(editor, "sole_writer", lambda store: nullcontext())  # Two machines share no lock.
    monkeypatch.setattr(decision, "map_in_threads", lambda function, items, threads: map(function, items))
    monkeypatch.setattr(Changes, "format_name", format_name)
    examples = settings().max_examples // 12
    run_state_machine_as_test(
        Changes, settings=settings(phases=[Phase.generate], max_examples=examples, stateful_step_count=8)
    )
