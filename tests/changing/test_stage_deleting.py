"""What `stage` deletes from a copy of a changed dataset, what it sets aside, and when it refuses."""

import os
import shutil
from itertools import count
from pathlib import Path

import pytest

from aiinfra_data import DatasetError, PackedDataset, pack, remove, stage, update
from aiinfra_data.dataset.incoming import Incoming
from aiinfra_data.dataset.manifest import MANIFEST
from tests.changing.copies import add, create, drop, numbers_in, rows
from tests.changing.test_stage_changes import assert_as_staged_anew, killed_at
from tests.support import dataset_bytes, flip, read_tree, write_tree

SPLITS = {"train": range(20), "val": range(20, 23)}


def assert_refused(source, copy, match, **options):
    before = dataset_bytes(copy)
    with pytest.raises(DatasetError, match=rf"{match}.*\n.*--overwrite"):
        stage(source, copy, **options)
    assert dataset_bytes(copy) == before


def set_aside_in(copy):
    return list(read_tree(f"{copy}/.aiinfra/journal/set-aside").values())


@pytest.mark.parametrize("copy_is", ["staged", "packed", "without its root"])
@pytest.mark.parametrize("removed", [[], [0, 1, 2], [20, 21]], ids=["none", "as many of train", "most of val"])
def test_a_split_that_the_source_only_left_out_is_deleted_only_with_overwrite(copy_is, removed):
    (shutil.copytree if copy_is == "packed" else stage)(create(**SPLITS), "copy")
    if copy_is == "without its root":
        os.remove(f"copy/{MANIFEST}")
    add("data", [100], "train")
    if removed:
        drop("data", *removed)
    stage("data", "train-only", split="train")
    assert_refused("train-only", "copy", "more splits: val")
    assert_refused("train-only", "copy", "more splits: val", split="train")
    stage("train-only", "copy", overwrite=True)
    assert dataset_bytes("copy") == dataset_bytes("train-only")


def test_only_removals_after_the_copy_was_made_empty_its_split():
    drop(create(**SPLITS), 20, 21, 22)
    pack([row | {"data": b"other"} for row in rows([20, 21])], "data", append=True, split="val", workers=1)
    stage("data", "copy")
    drop("data", 20)
    stage("data", "train-only", split="train")
    assert_refused("train-only", "copy", "more splits: val")
    drop("data", 21)
    stage("data", "train-only", split="train")
    stage("train-only", "copy")
    assert_as_staged_anew("copy")


@pytest.mark.parametrize("content", [{}, {"data": b"other"}], ids=["equal samples", "equal keys"])
def test_a_removal_from_one_split_does_not_empty_another_with_those_keys(content):
    pack(rows(range(5), "train"), "train", workers=1)
    pack([row | content for row in rows([0, 1], "val")], "val", workers=1)
    pack([PackedDataset(split).subset(1.0) for split in ("train", "val")], "data", workers=1)
    stage("data", "copy")
    remove("data", ["0", "1"], split="train", workers=1)
    stage("data", "train-only", split="train")
    assert_refused("train-only", "copy", "more splits: val")
    remove("data", ["0", "1"], split="val", workers=1)
    stage("data", "copy")
    assert_as_staged_anew("copy")


def test_a_split_that_was_updated_and_then_emptied_goes(format_name):
    pack(rows(range(5), "train") + rows([5, 6], "val"), "data", format=format_name, workers=1)
    stage("data", "copy")
    drop("data", 5)
    update("data", [{"__key__": "6", "label": 1, "weight": 0.5}], workers=1)
    drop("data", 6)
    stage("data", "copy")
    assert_as_staged_anew("copy")


def test_a_split_with_a_damaged_index_is_not_known_to_be_emptied():
    stage(create(**SPLITS), "copy")
    flip("copy/val/.aiinfra/part-00000.tar.idx", 20)
    drop("data", 20, 21, 22)
    assert_refused("data", "copy", "more splits: val")
    stage("data", "copy", overwrite=True)
    assert_as_staged_anew("copy", gone=[20])


def test_a_split_that_is_not_named_and_lost_its_manifest_is_mended():
    stage(create(**SPLITS), "copy")
    os.remove(f"copy/val/{MANIFEST}")
    drop("data", 3)
    stage("data", "copy", split="train")
    assert_as_staged_anew("copy", gone=[3])


@pytest.mark.parametrize("case", ["behind", "no room", "unfinished", "changes undone"])
def test_a_damaged_shard_that_must_go_is_set_aside(case, monkeypatch, caplog):
    stage(create(), "copy")
    drop("copy" if case == "changes undone" else "data", 3)
    (shard,) = Path("copy").glob("part-00000*.tar")
    flip(shard, 600)
    damaged = shard.read_bytes()
    if case == "no room":
        monkeypatch.setattr(Incoming, "has_room", lambda *_: False)
    if case == "unfinished":
        os.remove(f"copy/{MANIFEST}")
    stage("data", "copy", overwrite=case == "changes undone")
    assert f"{shard.name} was not as it had been written" in caplog.text
    assert set_aside_in("copy") == [damaged]
    assert_as_staged_anew("copy")


def test_no_stale_shard_of_a_killed_pack_stays_beside_the_copy():
    shutil.copytree(create(**SPLITS), "start")
    drop("data", 17, 20, 21, 22)
    outcomes = set()
    for step in count():
        shutil.copytree("start", copy := f"copy{step}")
        with killed_at(step):
            pack(rows(range(200, 203)), copy, shard_size="32KB", overwrite=True, workers=1)
        if Path(copy, MANIFEST).exists():
            continue
        try:
            stage("data", copy)
            outcomes.add("staged")
        except DatasetError:
            if Path(copy, "train", MANIFEST).exists():  # It is not stage's, so even --overwrite leaves it.
                continue
            assert_refused("data", copy, "holds shards that the source lacks")
            stage("data", copy, overwrite=True)
            outcomes.add("refused")
        assert dataset_bytes(copy) == dataset_bytes("data")
        if "staged" in outcomes:
            break
    assert outcomes == {"refused", "staged"}


@pytest.mark.parametrize("source", ["data", "backup"])
def test_a_shard_of_another_state_is_refused_and_never_deleted(source):
    shutil.copytree(create(), "backup")
    drop("data", 3)
    other, name = ("backup", "part-00000.tar") if source == "data" else ("data", "part-00000-r1.tar")
    write_tree("copy", {name: (stale := Path(other, name).read_bytes()), "notes.txt": "mine"})
    assert_refused(source, "copy", name)
    stage(source, "copy", overwrite=True)
    assert dataset_bytes("copy") == dataset_bytes(source) | {"notes.txt": b"mine"}
    assert set_aside_in("copy") == [stale]


@pytest.mark.parametrize("case", ["changed", "decided only", "no room"])
def test_a_backup_replaces_the_changed_pack_in_one_run(case, monkeypatch):
    shutil.copytree(create(**SPLITS), "backup")
    with monkeypatch.context() as patch:
        if case == "decided only":
            patch.setattr("aiinfra_data.dataset.decision._finish", lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                drop("data", 3)
        else:
            drop("data", 3)
    if case == "no room":
        monkeypatch.setattr(Incoming, "has_room", lambda *_: False)
    stage("backup", "data", overwrite=True)
    assert 3 in numbers_in("data")["train"]
    assert dataset_bytes("data") == dataset_bytes("backup")
