"""Appending to a packed dataset."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from aiinfra_data import (
    DatasetError,
    ImageOptions,
    Layout,
    PackedDataset,
    SourceError,
    StoreError,
    UsageError,
    pack,
    pack_commit,
    pack_task,
    remove,
    unpack,
    update,
    verify,
)
from aiinfra_data.stores import LocalStore
from tests.support import (
    class_files,
    class_names,
    cli,
    cli_json,
    dataset_bytes,
    picture,
    read_tree,
    samples_of,
    split_sizes,
    stored_files,
    write_tree,
)

WEEK_2 = {"c1/new.jpg": b"one", "a/new.jpg": b"two"}


def first_week(output="data", **options):
    pack(write_tree("src", class_files(12)), output, shard_size="32KB", **options)
    return output


def append(files, output="data", **options):
    folder = f"week{len(os.listdir())}"
    return pack(write_tree(folder, files), output, append=True, **options)


def images_of(url):
    return {key: sample["image"] for key, sample in samples_of(url).items()}


def shards_of(url):
    return {name: data for name, data in stored_files(url).items() if "part-" in name}


def test_it_writes_new_shards_only_and_keeps_keys_and_ids(new_url, format_name):
    url = first_week(new_url(), format=format_name)
    before = shards_of(url)
    report = append(WEEK_2, url)
    assert (report.status, report.samples, report.classes) == ("appended", 2, ["c0", "c1", "c2", "a"])
    assert images_of(url) == class_files(12) | WEEK_2
    assert class_names(url) == {key: key.split("/")[0] for key in class_files(12) | WEEK_2}
    assert shards_of(url).items() > before.items()
    assert verify(url).ok


def test_the_grown_folder_and_the_same_week_again_are_passed_over():
    first_week()
    write_tree("src", WEEK_2)
    assert "Appended 2 samples" in cli("pack", "src", "-o", "data", "--append").stdout
    before = dataset_bytes("data")
    again = cli_json("pack", write_tree("week2", WEEK_2), "-o", "data", "--append")
    assert (again["status"], again["samples"], again["passed_over"]) == ("up to date", 0, 2)
    assert dataset_bytes("data") == before


def test_a_dry_run_writes_nothing():
    before = read_tree(first_week())
    assert append(WEEK_2, dry_run=True).samples == 2
    assert read_tree("data") == before


def test_a_week_with_one_class_keeps_its_label():
    first_week()
    append({"c2/new.jpg": b"x"})
    assert class_names("data")["c2/new.jpg"] == "c2"


def test_a_key_with_other_bytes_is_refused_until_it_is_removed():
    before = dataset_bytes(first_week())
    other = {"c0/0.jpg": bytes(3000), "c1/new.jpg": b"x"}
    with pytest.raises(SourceError, match=r"other values in image: c0/0.jpg(.|\n)*aiinfra remove \S*data --keys"):
        append(other)
    assert dataset_bytes("data") == before
    remove("data", ["c0/0.jpg"])
    append(other)
    assert images_of("data") == class_files(12) | other


def test_removed_samples_stay_out_until_they_are_asked_for():
    remove(first_week(), ["c0/0.jpg"])
    report = pack("src", "data", append=True)
    assert (report.samples, "c0/0.jpg" in report.notes[-1]) == (0, True)
    assert pack("src", "data", append=True, include_removed=True).samples == 1
    assert images_of("data") == class_files(12)


def test_a_source_without_splits_must_be_told_where_it_goes():
    pack(write_tree("src", ["train/a/1.jpg", "train/b/1.jpg", "val/a/1.jpg"]), "data")
    val = Path("data/val/.aiinfra/manifest.json").read_bytes()
    with pytest.raises(UsageError, match="--split NAME"):
        append(["a/2.jpg", "b/2.jpg"])
    append(["a/2.jpg", "b/2.jpg"], split="train")
    append(["a/3.jpg", "b/3.jpg"], split="test")
    append(["train/a/4.jpg", "test/b/4.jpg"])
    assert split_sizes("data") == {"test": 3, "train": 5, "val": 1}
    assert len(PackedDataset("data/test")) == 3
    assert Path("data/val/.aiinfra/manifest.json").read_bytes() == val


def test_a_holdout_goes_on_and_moves_no_sample():
    first_week(layout=Layout(holdout={"val": 0.25}))
    before = {split: {each["__key__"] for each in PackedDataset("data", split=split)} for split in ("train", "val")}
    write_tree("src", class_files(36))
    pack("src", "data", append=True)
    assert split_sizes("data") == {"train": 27, "val": 9}
    assert all(key in PackedDataset("data", split=split) for split, keys in before.items() for key in keys)


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (WEEK_2, {"split": "val"}, "has no splits"),
        (WEEK_2, {"format": "lmdb"}, "--format is wds"),
        (WEEK_2, {"overwrite": True}, "does not go with"),
        (WEEK_2, {"output": "nowhere"}, "no dataset"),
        (["1.jpg", "2.jpg"], {}, "gives none"),
        (["c0/a.jpg", "c0/a.txt", "c1/b.jpg", "c1/b.txt"], {}, "fields that the dataset lacks"),
        ({"c0/large.jpg": bytes(40_000), "c1/a.jpg": b"a"}, {}, "larger shards"),
    ],
)
def test_what_does_not_fit_is_refused(files, options, message):
    before = read_tree(first_week())
    with pytest.raises((UsageError, SourceError), match=message):
        append(files, **options)
    assert read_tree("data") == before


def test_values_take_the_datasets_kinds_only_where_nothing_is_lost(format_name):
    first = {"__key__": "a", "score": 0.5, "name": "x", "count": 1, "vector": np.zeros(2, "f4")}
    pack([first], "data", format=format_name)
    pack([{"__key__": "b", "score": 2, "name": 12}], "data", append=True)
    assert PackedDataset("data")["b"] == {"__key__": "b", "score": 2.0, "name": "12", "count": None, "vector": None}
    for odd in ({"count": 1.5}, {"vector": np.zeros(3, "f4")}, {"score": "high"}):
        with pytest.raises(SourceError, match="the dataset has"):
            pack([{"__key__": "c", **odd}], "data", append=True)


def test_the_recorded_options_are_used_again():
    layout, images = Layout(fields={"photo": "{label}/x_{id}.jpg"}), ImageOptions(resize=8)
    pack(write_tree("src", {"a/x_1.jpg": picture(), "b/x_2.jpg": picture()}), "data", layout=layout, images=images)
    write_tree("src", {"b/x_3.jpg": picture((32, 16))})
    assert pack("src", "data", append=True).samples == 1
    assert sorted(sample["original_width"] for sample in PackedDataset("data")) == [16, 16, 32]


def test_a_changed_dataset_that_was_packed_anew_still_resizes_what_is_appended():
    files = {"a/1.jpg": picture(), "b/2.jpg": picture(colour=(0, 0, 0))}
    pack(write_tree("src", files), "first", images=ImageOptions(resize=8))
    pack("first", "copy")
    append({"a/3.jpg": picture((40, 16))}, "first")
    pack("first", "data")
    append({"a/4.jpg": picture((32, 16))})
    assert Image.open(io.BytesIO(PackedDataset("data")["a/4.jpg"]["image"])).size == (16, 8)
    with pytest.raises(UsageError, match="same --resize"):
        append({"a/4.jpg": picture((32, 16))}, "copy")


def test_a_removed_picture_stays_out_when_its_label_was_mended_in_the_source():
    rows = [{"__key__": key, "image": key.encode(), "label": 0} for key in "ab"]
    pack(rows, "data")
    remove("data", ["a"])
    assert pack([rows[0] | {"label": 1}], "data", append=True).samples == 0


def test_a_removed_picture_stays_out_under_another_name_and_so_does_what_it_left_behind():
    files = {f"{name}.{kind}": f"the {kind} of {name}" for name in "abcde" for kind in ("jpg", "txt")}
    pack(write_tree("src", files), "data")
    remove("data", ["a.jpg", "b.jpg"])
    os.remove("src/a.jpg")
    os.rename("src/b.jpg", "src/z.jpg")
    assert pack("src", "data", append=True).samples == 0
    assert not [name for name, data in read_tree("data").items() if b" of a" in data or b" of b" in data]


def test_a_mask_that_a_removed_picture_left_behind_stays_out():
    layout = Layout(fields={"image": "img/{id}.jpg", "mask": "masks/{id}.png"})
    pack(
        write_tree("src", [f"{kind}{n}.{end}" for kind, end in (("img/", "jpg"), ("masks/", "png")) for n in "abc"]),
        "data",
        layout=layout,
    )
    remove("data", ["img/a.jpg"])
    os.remove("src/img/a.jpg")
    assert pack("src", "data", append=True).samples == 0


def test_only_what_an_update_replaced_may_differ():
    rows = [{"__key__": key, "text": "old"} for key in "ab"]
    pack(rows, "data")
    for text in ("newer", "newest"):
        update("data", [{"__key__": "a", "text": text}])
    assert pack(rows, "data", append=True).status == "up to date"
    for key in "ab":
        with pytest.raises(SourceError, match=f"other values in text: {key}"):
            pack([{"__key__": key, "text": "another row"}], "data", append=True)


def test_a_split_is_not_changed_by_itself():
    pack(write_tree("src", ["train/a/1.jpg", "train/b/1.jpg", "val/a/1.jpg"]), "data")
    os.rename("data/train", "other-disk")
    os.symlink("../other-disk", "data/train")
    for place in ("data/train", "other-disk"):
        with pytest.raises(UsageError, match="one split of a dataset"):
            remove(place, ["train/a/1.jpg"])


def test_an_error_after_the_decision_says_that_the_change_will_be_made(monkeypatch):
    def refuse(*_):
        raise StoreError("Permission denied.")

    first_week()
    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "move", refuse)
        with pytest.raises(StoreError, match=r"Permission denied.\n.*is decided"):
            remove("data", ["c0/0.jpg"])
    assert "interrupted" in append(WEEK_2).notes[0]
    assert "c0/0.jpg" not in PackedDataset("data")


def test_a_new_pack_takes_the_files_of_a_change_that_was_given_up_with_it(monkeypatch):
    first_week()
    with monkeypatch.context() as patch:
        patch.setattr("aiinfra_data.packing.changing.editor.commit_change", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            remove("data", ["c0/0.jpg"])
    first_week(overwrite=True, seed=1)
    assert not [name for name in read_tree("data") if "/changes/" in name]


def test_an_extra_that_differs_takes_the_name_and_the_earlier_one_is_kept():
    pack(write_tree("src", class_files(6) | {"LICENSE": "one"}), "data")
    append(WEEK_2 | {"LICENSE": "two"})
    assert pack("src", "data", append=True).status == "up to date"
    unpack("data", "back")
    assert read_tree("back") == class_files(6) | WEEK_2 | {"LICENSE": b"two", "LICENSE.before-r1": b"one"}


def test_a_skipped_file_is_added_when_it_is_mended():
    first_week()
    write_tree("week", WEEK_2 | {"c0/empty.jpg": b""})
    cli("pack", "week", "-o", "data", "--append", "--on-error", "skip", status=3)
    write_tree("week", {"c0/empty.jpg": b"mended"})
    assert pack("week", "data", append=True).samples == 1
    assert cli_json("info", "data")["skipped"] == []


def test_padded_shards_stay_padded():
    first_week(pad=True)
    append({f"new/{key}": value for key, value in class_files(12).items()}, layout=Layout(label="folder"))
    assert Path(min(Path("data").glob("*-r1.tar"))).stat().st_size == 32 * 1024


def test_a_new_pack_undoes_changes_only_with_overwrite():
    before = dataset_bytes(first_week())
    append(WEEK_2)
    remove("data", ["c0/0.jpg"])
    with pytest.raises(DatasetError, match="would undo"):
        first_week()
    first_week(overwrite=True)
    assert dataset_bytes("data") == before


def test_a_job_array_that_was_planned_before_a_change_does_not_undo_it():
    first_week()
    pack("src", "data", shard_size="32KB", tasks=1)
    append(WEEK_2)
    pack_task("data", 0)
    with pytest.raises(DatasetError, match="would undo"):
        pack_commit("data")
    assert images_of("data") == class_files(12) | WEEK_2
