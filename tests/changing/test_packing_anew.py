"""A packed dataset, a view or the samples that were read from one are packed again, with edits."""

import json
from pathlib import Path

import pytest

from aiinfra_data import Layout, PackedDataset, ShardReader, pack, remove, verify
from aiinfra_data.errors import SourceError, UsageError
from aiinfra_data.stores import open_store
from tests.support import class_names, cli, cli_json, samples_of, split_sizes, write_tree

KEYS = [f"{split}/{name}/{n}.jpg" for split in ("train", "val") for name in ("cat", "dog") for n in range(4)]
CLASS_OF_KEY = {key: key.split("/")[1] for key in KEYS}
MANIFEST = ".aiinfra/manifest.json"


@pytest.fixture
def data():
    source = write_tree("src", {key: key for key in KEYS} | {"README.md": "hello"})
    pack(source, "data", layout=Layout(classes=["dog", "unused", "cat"]), workers=1)
    return "data"


def anew(source, table=None, **layout):
    if table:
        write_tree(".", {"table.csv": table})
    layout = Layout(tables=["table.csv"] if table else [], **layout)
    return " ".join(pack(source, "out", layout=layout, workers=1, overwrite=True).notes)


def classes():
    return cli_json("info", "out")["classes"]


def manifest_of(url):
    return json.loads(open_store(url).read(MANIFEST))


@pytest.mark.parametrize("glob", ["cat", "val", "train/dog/", "./train/*/1.jpg", "[12].jpg", "og"])
def test_exclude_matches_keys_as_it_matches_files(data, glob):
    pack("src", "loose", layout=Layout(exclude=[glob], label="folder"), workers=1)
    notes = anew(data, exclude=[glob])
    assert class_names("out") == class_names("loose")
    assert split_sizes("out") == split_sizes("loose")
    assert classes() == ["dog", "unused", "cat"]
    assert ("No key matches" in notes) == (glob == "og")


def test_exclude_also_applies_to_extras_and_beside_loose_files(data):
    anew([data, write_tree("more", ["train/cat/0.jpg", "train/cat/9.jpg"])], exclude=["[0-2].jpg", "README.md"])
    assert set(samples_of("out")) == {"more/train/cat/9.jpg", *(f"data/{key}" for key in KEYS if "3" in key)}
    assert not manifest_of("out").get("extras")


def test_excluded_samples_are_not_counted_as_files(data):
    report = pack(data, "out", layout=Layout(exclude=["cat", "README.md"]), workers=1)
    assert report.files == {"found": 3, "packed": 2, "extras": 0, "skipped": 1}
    assert "leaves out 8 of the 16 packed samples" in " ".join(report.notes)


@pytest.mark.parametrize("glob", ["cat", "README.md"])
def test_verify_does_not_vouch_for_shards_of_which_something_was_excluded(data, glob):
    anew(data, exclude=[glob])
    report = verify("out", source=data)
    assert (report.ok, report.values_only) == (False, 0)
    assert "excluded" in report.problems[0]


def test_a_table_mends_labels_and_adds_columns(data):
    rows = "train/cat/0.jpg,dog,1.5\nval/dog/1.jpg,bird,\nval/cat/2.jpg,,2\nval/cat/3.jpg,0,\n"
    assert "does not have: bird" in anew(data, "__key__,label,score\n" + rows)
    mended = {"train/cat/0.jpg": "dog", "val/dog/1.jpg": "bird", "val/cat/3.jpg": "dog"}
    assert class_names("out") == CLASS_OF_KEY | mended
    assert classes() == ["dog", "unused", "cat", "bird"]
    scores = {key: sample["score"] for key, sample in samples_of("out").items() if sample.get("score")}
    assert scores == {"train/cat/0.jpg": 1.5, "val/cat/2.jpg": 2}
    assert verify("out", source=data).ok


def test_a_table_names_files_as_ever_and_its_numbers_are_ids(data):
    anew(data, "file,label\n/home/me/train/cat/0.jpg,1\nval/cat/1.jpg,0\n", exclude=["val"])
    assert class_names("out") == {key: CLASS_OF_KEY[key] for key in KEYS[:8]} | {"train/cat/0.jpg": "unused"}


def test_another_column_gives_the_labels_and_the_strata(data):
    table = "__key__,side\n" + "".join(f"{key},{'left' if '0' in key or '1' in key else 'right'}\n" for key in KEYS)
    anew(data, table, label="side", classes=["right", "left"], holdout={"test": 0.5})
    assert class_names("out")["val/cat/0.jpg"] == "left"
    assert sorted(sample["label"] for sample in PackedDataset("out", split="test")) == [0, 0, 1, 1]
    assert samples_of("out")["val/cat/0.jpg"]["original_label"] == 2


def test_a_column_replaces_no_field(data):
    assert "aiinfra update" in anew(data, "__key__,image\ntrain/cat/0.jpg,x\n")
    sample = samples_of("out")["train/cat/0.jpg"]
    assert (sample["image"], sample["image_column"]) == (b"train/cat/0.jpg", "x")


def test_a_view_takes_a_table_of_the_whole_dataset(data):
    table = "__key__,n\n" + "".join(f"{key},{n}\n" for n, key in enumerate(KEYS))
    anew(PackedDataset(data, split="train").without(KEYS[0]), table, exclude=["dog"], holdout={"val": 0.34})
    assert {key: sample["n"] for key, sample in samples_of("out").items()} == {KEYS[n]: n for n in (1, 2, 3)}
    assert split_sizes("out") == {"train": 2, "val": 1}
    with pytest.raises(SourceError, match="No row of"):
        anew(PackedDataset(data, split="train").subset(1.0), "__key__,n\nother,1\n")


@pytest.mark.parametrize(
    ("table", "layout", "words"),
    [
        ("__key__,n\ncat/0.jpg,1\n", {}, "name no sample"),
        ("__key__,label\ntrain/cat/0.jpg,3\n", {}, "not among the 3 classes"),
        ("__key__,label\ntrain/cat/0.jpg,bird\n", {"classes": ["cat", "dog", "unused"]}, "not among the 3 classes"),
        ("__key__,label\ntrain/cat/0.jpg,0.5\n", {}, "class names or whole numbers"),
        ("__key__,n\ntrain/cat/0.jpg,1\n", {"label": "m"}, "no column 'm'"),
        (None, {"exclude": ["*.jpg"]}, "every sample"),
        (None, {"label": "folder"}, "label would do nothing"),
        (None, {"splits": 1}, "splits would do nothing"),
    ],
)
def test_edits_that_cannot_be_made_are_refused(data, table, layout, words):
    with pytest.raises((SourceError, UsageError), match=words):
        anew(data, table, **layout)


def test_numbers_that_could_be_ids_or_names_are_refused():
    pack(({"__key__": name, "x": 0, "label": name} for name in ("1", "2", "a")), "data", workers=1)
    with pytest.raises(SourceError, match="could be an id"):
        anew("data", "__key__,label\na,1\n")
    anew("data", "__key__,label\na,1\n", label_names={"1": "1"})
    assert class_names("out") == {"1": "1", "2": "2", "a": "1"}


def test_a_new_pack_remembers_the_shares_of_a_holdout():
    cli("pack", write_tree("src", [f"c{n % 2}/{n}.jpg" for n in range(40)]), "-o", "data", "--holdout", "val=20%")
    anew("data")
    assert manifest_of("out")["layout"] == {"holdout": {"val": 0.2}}
    anew("data", holdout={"test": 0.25})
    assert manifest_of("out")["layout"] == {"holdout": {"test": 0.2, "val": 0.2}}
    assert split_sizes("out") == {"train": 24, "val": 8, "test": 8}


def test_a_changed_dataset_is_packed_anew_as_version_1(new_url):
    url = new_url()
    pack(write_tree("src", KEYS), url, workers=1)
    before = open_store(url).read(f"val/{MANIFEST}")
    remove(url, KEYS[-2:])
    open_store(url).write(f"val/{MANIFEST}", before)  # A change that was killed after its decision leaves this.
    assert "2 samples were removed" in anew(url)
    assert class_names("out") == {key: CLASS_OF_KEY[key] for key in KEYS[:-2]}
    assert {json.loads(path.read_text())["version"] for path in Path("out").rglob("manifest.json")} == {1}


def read_all(url):
    return [sample | {"__split__": name} for name in split_sizes(url) for sample in PackedDataset(url, split=name)]


def test_reading_and_packing_in_python_loses_nothing(data):
    anew(read_all(data), classes=PackedDataset(data, split="val").classes)
    assert samples_of("out") == samples_of(data)
    assert {each["__key__"]: each["__split__"] for each in read_all("out")} == {key: key.split("/")[0] for key in KEYS}
    assert classes() == ["dog", "unused", "cat"]


def test_some_labels_may_be_names_while_the_others_are_ids():
    rows = [{"x": n, "label": label} for n, label in enumerate([1, "a", -1, 0, None, "c"])]
    anew(rows, classes=["b", "a", "c"])
    assert [samples_of("out")[str(n)]["label"] for n in range(6)] == [1, 1, -1, 0, -1, 2]
    assert "no classes" in anew(rows)


def test_the_marks_of_a_reader_are_not_stored(data):
    readers = [ShardReader(data, split="train", rank=rank, world_size=3, remainder="pad") for rank in range(3)]
    notes = anew(sample | {"__source__": 0} for reader in readers for sample in reader)
    assert samples_of("out") == {key: sample for key, sample in samples_of(data).items() if "train" in key}
    assert "1 samples are left out" in notes
    assert "__source__" in notes


def test_samples_without_a_split_and_the_layouts_say():
    rows = [{"x": 1, "__split__": "val"}, {"x": 2}]
    anew(rows, other_split="train")
    assert split_sizes("out") == {"train": 1, "val": 1}
    anew(rows, splits="none")
    assert samples_of("out") == {"0": {"__key__": "0", "x": 1}, "1": {"__key__": "1", "x": 2}}


@pytest.mark.parametrize("mark", [{"__split__": "../x"}, {"__split__": ["a"]}, {"__padding__": [True, False]}])
def test_wrong_marks_are_refused(mark):
    with pytest.raises(SourceError, match=r"split|__padding__"):
        anew([{"x": 1} | mark])
