"""`stage` meets an earlier, a later or a differently changed copy of its source."""

import shutil
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest

from aiinfra_data import DatasetError, PackedDataset, ShardReader, stage
from aiinfra_data.dataset.manifest import MANIFEST
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.staging.copier import Copier
from aiinfra_data.stores import LocalStore
from tests.changing.copies import add, content, create, drop, numbers_in
from tests.support import dataset_bytes, flip, labels, read_tree, stored_files, write_tree

SPLITS = {"train": range(40), "val": range(40, 60), "test": range(60, 62)}


class Killed(BaseException):
    pass


@contextmanager
def killed_at(step):
    """Lets this many changes to local files happen, and none after them. It gives a list that is empty if all did."""
    steps, refused = count(), []

    def dying(verb):
        def call(*arguments, **options):
            if next(steps) >= step:
                refused.append(verb)
                raise Killed
            return verb(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for name in ("write", "move", "delete"):
            patch.setattr(LocalStore, name, dying(getattr(LocalStore, name)))
        yield refused


def assert_as_staged_anew(copy, *, gone=(), **options):
    shutil.rmtree("anew", ignore_errors=True)
    stage("data", "anew", **options)
    assert stored_files(copy) == stored_files("anew")
    assert not [n for n in gone for data in read_tree(copy).values() if content(n) in data]
    assert stage("data", copy, **options).status == "up to date"


def test_only_new_shards_are_copied_after_several_changes(new_url):
    stage(create(**SPLITS), copy := new_url())
    before = stored_files(copy)
    add("data", range(100, 105), "train")
    drop("data", 3, 60, 61)
    add("data", range(105, 108), "extra")
    new = {name: data for name, data in dataset_bytes("data").items() if name not in before or name.endswith(MANIFEST)}
    assert stage("data", copy).bytes_copied == sum(map(len, new.values()))
    assert stored_files(copy) == dataset_bytes("data")
    assert stage("data", copy).status == "up to date"


def test_unchanged_shards_are_read_on_neither_side(monkeypatch):
    stage(create(), "copy")
    drop("data", 20)
    read, read_ranges = set(), LocalStore.read_ranges
    monkeypatch.setattr(LocalStore, "read_ranges", lambda *a, **k: read.add(a[1]) or read_ranges(*a, **k))
    stage("data", "copy")
    assert {name for name in read if name.endswith(".tar")} == {"part-00001.tar", "part-00001-r1.tar"}


def test_splits_that_were_staged_before_are_brought_up_to_date_too():
    stage(create(**SPLITS), "copy", split=["val", "test"])
    drop("data", 3, 45, 60, 61)
    assert stage("data", "copy", split="train").splits == ["train", "val"]
    assert_as_staged_anew("copy", gone=[3, 45, 60, 61])


def test_a_copy_of_a_copy_of_some_splits_follows():
    stage(create(**SPLITS), "middle", split="val")
    stage("middle", "copy")
    for number in (45, 46):
        drop("data", number)
        stage("data", "middle", split="val")
        stage("middle", "copy")
        assert_as_staged_anew("copy", gone=[number], split="val")


def test_parts_follow_though_their_bounds_move():
    create(train=range(40), val=range(40, 60))
    for part in ("0/2", "1/2"):
        stage("data", part[0], part=part)
    add("data", range(100, 130), "train")
    add("data", range(130, 134), "new")
    drop("data", 25, *range(40, 60))
    with pytest.raises(DatasetError, match="holds part 0/2"):
        stage("data", "0", part="1/2")
    for part in ("0/2", "1/2"):
        stage("data", part[0], part=part)
        assert_as_staged_anew(part[0], gone=[25, 40], part=part)


@pytest.mark.parametrize("options", [{}, {"split": "train"}], ids=["whole", "one split"])
def test_a_kill_at_any_step_leaves_the_old_or_the_new_and_a_later_source_finishes(options):
    stage(create(train=range(20), val=[20]), "start", **options)
    drop("data", 17, 20)
    stage("data", "second")
    stage("data", "end", **options)
    drop("data", 18)
    states, seen = [numbers_in("start"), numbers_in("end")], set()
    for step in count():
        shutil.copytree("start", copy := f"copy{step}")
        with killed_at(step) as refused:
            stage("second", copy, **options)
        seen.add(states.index(numbers_in(copy)))
        stage("data" if step % 2 else "second", copy, **options)
        stage("data", copy, **options)
        assert_as_staged_anew(copy, gone=[17, 18, 20], **options)
        if not refused:
            break
    assert seen == {0, 1}


def test_a_first_stage_that_was_killed_is_finished_from_the_changed_source():
    create()
    with killed_at(7):
        stage("data", "copy", workers=1)
    assert Path("copy/part-00001.tar").exists()
    assert not Path("copy", MANIFEST).exists()
    drop("data", 3)
    assert stage("data", "copy").bytes_kept > 30_000
    assert_as_staged_anew("copy", gone=[3])


@pytest.mark.parametrize("options", [{}, {"split": ["train", "val"]}], ids=["whole", "two splits"])
@pytest.mark.parametrize("case", ["older source", "changed in place", "both changed", "decided only"])
def test_changes_of_the_copy_are_undone_only_with_overwrite(case, options):
    stage(create(**SPLITS), "copy", **options)
    if case == "older source":
        shutil.copytree("data", "newer")
        drop("newer", 3)
        stage("newer", "copy", **options)
    elif case == "decided only":
        with pytest.MonkeyPatch.context() as patch, suppress(ZeroDivisionError):
            patch.setattr("aiinfra_data.dataset.decision._finish", lambda *_: 1 / 0)
            drop("copy", 3)
    else:
        drop("copy", 3)
        add("copy", [100], "extra")
    if case == "both changed":
        drop("data", 4)  # Its new shard has the name of the copy's.
    with pytest.raises(DatasetError, match=r"changes that the source lacks.*\n.*--overwrite"):
        stage("data", "copy", **options)
    assert 3 not in numbers_in("copy")["train"]
    assert stage("data", "copy", overwrite=True, **options).bytes_kept > 30_000
    assert_as_staged_anew("copy", gone=[100], **options)


def test_a_copy_that_was_changed_in_place_takes_its_own_descendants():
    stage(create(), "copy")
    add("copy", range(100, 105))
    shutil.rmtree("data")
    stage("copy", "data")
    assert stage("data", "copy").status == "up to date"
    drop("data", 3, 101)
    stage("data", "copy")
    assert_as_staged_anew("copy", gone=[3, 101])


def test_an_earlier_copy_made_by_other_means_follows_but_not_one_split_of_it():
    shutil.copytree(create(**SPLITS), "copy")
    drop("data", 3)
    with pytest.raises(DatasetError, match="did not write"):
        stage("data/train", "copy/train")
    stage("data", "copy")
    assert_as_staged_anew("copy", gone=[3])


def test_a_file_that_is_not_ours_is_not_replaced():
    name = "part-00000-r1.tar"
    stage(create(), "copy")
    drop("data", 3)
    before = read_tree(write_tree("copy", {name: "mine"}))
    with pytest.raises(DatasetError, match=f"did not write.*{name}"):
        stage("data", "copy")
    assert read_tree("copy") == before


def test_damage_to_a_shard_that_stays_is_mended_on_the_way():
    stage(create(), "copy")
    flip("copy/part-00002.tar", 600)
    drop("data", 3)
    stage("data", "copy", verify=True)
    assert_as_staged_anew("copy", gone=[3])


def test_without_room_for_both_the_old_shards_go_first(monkeypatch, caplog):
    stage(create(), "copy")
    drop("data", 3)
    with monkeypatch.context() as patch:
        free = lambda: 20_000 if Path("copy/part-00000.tar").exists() else 50_000  # noqa: E731
        patch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(10**6, 0, free()))
        assert stage("data", "copy").bytes_kept > 90_000
    assert "no room for two" in caplog.text
    assert_as_staged_anew("copy", gone=[3])


def test_readers_go_on_through_an_append_and_still_guard_their_own_split():
    stage(create(**SPLITS), "copy")
    samples = iter(ShardReader("copy", split="train", shuffle=False, window=2000, prefetch=1))
    first = next(samples)
    add("data", range(100, 105), "train")
    drop("data", 45)
    stage("data", "copy")
    drop("data", 35)
    with pytest.raises(DatasetError, match="is reading the dataset"):
        stage("data", "copy")
    assert labels([first, *samples]) == list(range(40))
    stage("data", "copy")
    assert_as_staged_anew("copy", gone=[35, 45])


def test_a_reader_that_opens_between_the_manifests_of_a_copy_of_one_split_gets_the_new_one(monkeypatch):
    stage(create(**SPLITS), "copy", split="val")
    drop("data", 45)
    split = StoredDataset.split

    def staging_first(*arguments):
        monkeypatch.setattr(StoredDataset, "split", split)
        stage("data", "copy", split="val")
        return split(*arguments)

    monkeypatch.setattr(StoredDataset, "split", staging_first)
    assert len(PackedDataset("copy")) == 19


def test_a_source_that_changes_meanwhile_is_not_called_damaged(monkeypatch, caplog):
    copy_all, changes = Copier.copy_all, [lambda: add("data", [100]), lambda: drop("data", 3)]
    monkeypatch.setattr(Copier, "copy_all", lambda *a, **k: (changes.pop()(), copy_all(*a, **k)))
    with pytest.raises(DatasetError, match="changed or replaced while it was being staged"):
        stage(create(), "copy")
    stage("data", "copy")
    assert "The copy is whole, but older" in caplog.text
    assert len(PackedDataset("copy")) == 59
