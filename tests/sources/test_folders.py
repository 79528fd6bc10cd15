"""What is guessed from names, and what is not."""

import os

import numpy as np
import pytest

from aiinfra_data import Layout, PackedDataset, SourceError, UsageError, pack
from tests.support import (
    class_names,
    cli,
    cli_json,
    packed,
    read_tree,
    samples_of,
    split_sizes,
    suggested_commands,
    write_tree,
)


@pytest.mark.parametrize(
    ("expected", "splits"),
    [
        ({"cat/1.jpg": "cat", "dog/1.jpg": "dog", "dog/1.PNG": "dog"}, {"": 3}),
        ({"all/fruit/apple/1.jpg": "fruit/apple", "all/milk/1.jpg": "milk"}, {"": 2}),
        ({"set/train/a/1.jpg": "a", "set/train/b/1.jpg": "b", "set/val/b/1.jpg": "b"}, {"train": 2, "val": 1}),
        ({"train/a/1.jpg": "a", "train/b/1.jpg": "b", "val/1.jpg": None}, {"train": 2, "val": 1}),
        ({"train/train/1.jpg": "train", "train/bus/1.jpg": "bus", "test/bus/1.jpg": "bus"}, {"train": 2, "test": 1}),
        ({"train2017/1.jpg": None, "val2017/1.jpg": None}, {"train2017": 1, "val2017": 1}),
        ({"images/1.jpg": None, "images/2.jpg": None}, {"": 2}),
        ({"yes/1.wav": "yes", "no/1.wav": "no"}, {"": 2}),
        ({"pos/1.txt": "pos", "neg/1.txt": "neg"}, {"": 2}),
    ],
)
def test_classes_and_splits(expected, splits):
    packed(list(expected))
    assert (class_names("out"), split_sizes("out")) == (expected, splits)


@pytest.mark.parametrize(
    "names",
    [
        ["images/1.jpg", "images/2.jpg", "masks/1.png", "masks/2.png"],
        ["train/rgb/1.png", "train/depth/1.png", "val/rgb/2.png", "val/depth/2.png"],
        ["seg_train/a/1.jpg", "seg_train/b/1.jpg", "seg_test/a/1.jpg"],
        ["cat/1.jpg", "dog/1.jpg", "cover.jpg"],
        ["chart.png", *(f"arrays/{n}.npy" for n in range(20))],
    ],
)
def test_an_ambiguous_tree_stops_with_commands_that_work(names):
    commands = suggested_commands(cli("pack", write_tree("src", names), "-o", "out", "--overwrite", status=2))
    assert not read_tree("out")
    assert commands
    for command in commands:
        cli(*command)


def test_the_books_balance_and_extras_come_back():
    kept = ["a/1.jpg", "a/1.txt", "b/1.jpg", "LICENSE"]
    write_tree("src", [*kept, "a/.DS_Store", "b/Thumbs.db", "b/draft.jpg", "__MACOSX/a/._1.jpg"])
    files = cli_json("pack", "src", "-o", "out", "--exclude", "draft.*")["files"]
    assert files == {"found": 8, "packed": 3, "extras": 1, "skipped": 4}
    cli("unpack", "out", "back")
    assert read_tree("back") == {name: name.encode() for name in kept}


def test_sidecars_lie_beside_their_sample_or_one_folder_name_away():
    samples = packed(["images/train/1.jpg", "images/train/2.jpg", "images/train/2.json", "labels/train/1.txt"])
    found = [(sample["txt"], sample["json"]) for _, sample in sorted(samples.items())]
    assert found == [(b"labels/train/1.txt", None), (None, b"images/train/2.json")]


def test_patterns_replace_the_guesses():
    samples = packed(["img/1.jpg", "img/2.jpg", "seg/1.png"], fields={"image": "img/{id}.jpg", "mask": "seg/{id}.png"})
    assert {key: sample["mask"] for key, sample in samples.items()} == {"img/1.jpg": b"seg/1.png", "img/2.jpg": None}
    spoken = packed(["7_theo_0.wav", "3_lucas_12.wav"], fields={"audio": "{label}_{speaker}_{take}.wav"})
    assert [spoken["3_lucas_12.wav"][name] for name in ("label", "speaker", "take")] == [3, "lucas", 12]
    with pytest.raises(UsageError, match="matches nothing"):
        packed([], fields={"image": "{id}.gif"})


def test_a_class_list_fixes_the_ids():
    write_tree(".", {"all.txt": "dog\nfox\ncat\n", "few.txt": "dog\n"})
    samples = packed(["cat/1.jpg", "dog/1.jpg"], classes="all.txt")
    assert (samples["cat/1.jpg"]["label"], samples["dog/1.jpg"]["label"]) == (2, 0)
    with pytest.raises(SourceError, match="not among the 1 classes: cat"):
        pack("src", "other", layout=Layout(classes="few.txt"))


def test_an_unlabelled_split_warns_in_the_plan_and_on_opening(caplog):
    write_tree("src", ["train/a/1.jpg", "train/b/1.jpg", "val/1.jpg"])
    assert "val has no label" in cli("pack", "src", "-o", "out").stderr
    assert PackedDataset("out", split="val")[0]["label"] == -1
    assert "val has no label" in caplog.text


def test_adding_data_keeps_the_old_class_ids():
    pack(write_tree("first", ["cat/1.jpg", "dog/1.jpg"]), "old")
    cli("pack", "old", write_tree("new", ["ant/1.jpg", "dog/1.jpg"]), "-o", "v2")
    labels = {key: sample["label"] for key, sample in samples_of("v2").items()}
    assert labels == {"old/cat/1.jpg": 0, "old/dog/1.jpg": 1, "new/dog/1.jpg": 1, "new/ant/1.jpg": 2}


def test_a_generator_may_reuse_its_array():
    def rows():
        array = np.zeros(2)
        for number in range(3):
            array[:] = number
            yield {"x": array, "label": "ab"[number % 2]}

    pack(rows(), "out", shuffle=False)
    assert [(sample["x"][0], sample["label"]) for sample in PackedDataset("out")] == [(0, 0), (1, 1), (2, 0)]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [([], "no samples"), ([{"a": object()}], "cannot be stored"), ([{"__key__": "k", "a": 1}] * 2, "have the key")],
)
def test_bad_iterables(rows, cause):
    with pytest.raises(SourceError, match=cause):
        pack(rows, "out")


def test_each_folder_is_listed_once(monkeypatch):
    write_tree("src", ["train/a/1.jpg", "train/b/1.jpg", "val/a/1.jpg"])
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(os.fsdecode(path)) or scandir(path))
    pack("src", "out", workers=1)
    folders = sorted(path.partition("/src/")[2] for path in listed if "/src/" in path)
    assert folders == ["", "train/", "train/a/", "train/b/", "val/", "val/a/"]
