"""A row of a joined table never finds a file or an id that is another's."""

import json

import pytest

from aiinfra_data import SourceError, Table, UsageError
from tests.sources.rows import scanned
from tests.support import packed, write_tree

TRAIN = {"train/1.png": "1", "train/2.png": "2"}


def values(files, **layout):
    samples = packed(files, label="none", **layout)
    return {key: sample["v"] for key, sample in samples.items() if sample.get("v")}


def lenient(*paths):
    return [Table(path, key="file", allow_unmatched=True) for path in paths]


@pytest.mark.parametrize(
    ("cell", "key", "matches"),
    [
        ("test/2.png", "train/2.png", False),
        ("data/val2017/2.jpg", "train2017/2.png", False),
        ("test_images/2.png", "train_images/2.png", False),
        ("2.wav", "train/2.png", False),
        ("2.jpg", "train/2.png", True),
        ("old/2.png", "train/2.png", True),
        ("/home/dev/pictures/2.png", "train/2.png", True),
        ("trainval/2.png", "val/2.png", True),
        ("train/2.png", "train2017/2.png", True),
        ("validation/2.png", "val/2.png", True),
    ],
)
def test_a_path_matches_no_other_split_or_medium(cell, key, matches):
    found = values({key: "2", "l.csv": f"file,v\n{cell},x\n"}, tables=lenient("l.csv"))
    assert found == ({key: "x"} if matches else {})


def test_a_row_may_name_the_sound_of_a_sample_whose_key_is_a_picture():
    files = {"a.png": "1", "a.wav": "2", "l.csv": "file,v\na.wav,x\n"}
    fields = {"image": "{id}.png", "audio": "{id}.wav"}
    assert values(files, fields=fields, tables=["l.csv"]) == {"a.png": "x"}


@pytest.mark.parametrize(
    ("others", "expected", "is_noted"),
    [
        ({"train.csv": "1.png,a", "val.csv": "2.png,b"}, {"train/1.png": "a", "train/2.png": "b"}, False),
        ({"train.csv": "1.png,a", "val.csv": "1.png,b\n2.png,c"}, {"train/1.png": "a"}, False),
        ({"val.csv": "train/2.png,b"}, {"train/2.png": "b"}, False),
        ({"val.csv": "2.png,b"}, {"train/2.png": "b"}, True),
        ({"val.csv": "3.png,a\n2.png,b", "val/3.png": "3"}, {"val/3.png": "a"}, False),
        ({"val/l.csv": "3.png,a\n2.png,b", "val/3.png": "3"}, {"val/3.png": "a"}, False),
        ({"train.csv": "1.png,a\n3.png,b", "val/3.png": "3"}, {"train/1.png": "a", "val/3.png": "b"}, True),
        ({"train.csv": "1.png,a\n3.png,b", "val/3.png": "3", "val/1.png": "4"}, {"train/1.png": "a"}, False),
    ],
)
def test_a_table_of_one_split_and_the_files_of_another(others, expected, is_noted):
    tables = {name: f"file,v\n{rows}\n" for name, rows in others.items() if name.endswith(".csv")}
    assert values(TRAIN | others | tables, tables=lenient(*tables)) == expected
    with scanned("src") as read:
        assert any("another split" in note for note in read(tables=lenient(*tables))[1].notes) == is_noted


@pytest.mark.parametrize("name", ["1.png", "val/1.png"])
def test_coco_of_a_missing_split_adds_nothing(name):
    def coco(file_name, mark):
        images, annotations = [{"id": 1, "file_name": file_name}], [{"id": mark, "image_id": 1}]
        return json.dumps({"images": images, "annotations": annotations, "categories": []})

    samples = packed(TRAIN | {"instances_train.json": coco("1.png", 7), "instances_val.json": coco(name, 8)})
    assert [row["id"] for row in samples["train/1.png"]["rows"]] == [7]


def through(ids, facts):
    return [Table(ids, key="file", keep=[]), Table(facts, key="id", through=ids)]


@pytest.mark.parametrize(
    ("ids", "facts"),
    [("*/i.csv", "*/w.csv"), ("{split}/i.csv", "{split}/w.csv"), ("i_*.csv", "w_*.csv"), ("*/i.csv", "*/more/w.csv")],
)
def test_ids_are_those_of_the_same_folder_or_split(ids, facts):
    files = {"a.png": "a", "b.png": "b"}
    for place, name in {"train": "a", "test": "b"}.items():
        files[ids.replace("{split}", "*").replace("*", place)] = f"id,file\n1,{name}.png\n"
        files[facts.replace("{split}", "*").replace("*", place)] = f"id,v\n1,{name}\n"
    assert values(files, tables=through(ids, facts), splits="none") == {"a.png": "a", "b.png": "b"}


def test_ids_that_clash_or_belong_to_another_folder_are_refused():
    files = {"s1/a.png": "a", "s1/i.csv": "id,file\n1,a.png\n", "s2/b.png": "b", "s2/i.csv": "id,file\n1,b.png\n"}
    files |= dict.fromkeys(["w.csv", "s3/w.csv"], "id,v\n1,x\n")
    with pytest.raises(SourceError, match=r"one sample in s1/i\.csv, and another in s2/i\.csv"):
        values(files, tables=through("*/i.csv", "w.csv"))
    with pytest.raises(UsageError, match="in its folder"):
        values(files, tables=through("*/i.csv", "*/w.csv"))


def test_a_missing_further_file_is_not_replaced_by_the_sample_itself():
    files = {"img/1.png": "1", "img/2.png": "2", "edge/1.png": "e", "l.csv": "file,e\nimg/1.png,1.png\nimg/2.png,2.png"}
    with scanned(write_tree("src", files)) as read, pytest.raises(SourceError, match=r"not there: '2\.png'"):
        read(tables=[Table("l.csv", key="file", files={"edge": "e"})])
