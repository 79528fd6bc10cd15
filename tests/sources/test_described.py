"""Checks what a layout can say of samples that are files: patterns, labels, splits and joins."""

import dataclasses
import json
import re
import tomllib

import pytest

from aiinfra_data import AmbiguousSourceError, Layout, SourceError, Table, UsageError, unpack
from aiinfra_data.sources.corpus import Findings
from aiinfra_data.sources.description.table import ONLY_FOR_JOINS
from aiinfra_data.sources.layout.patterns import match_patterns
from tests.support import ROOT, class_names, cli, packed, read_tree, split_sizes, write_tree

PAGE = (ROOT / "docs/describe.md").read_text()


def tree(*names):
    return {name: name for name in names}


THREE = tree("a.jpg", "b.jpg", "c.jpg")


def column(samples, name):
    return [sample[name] for _, sample in sorted(samples.items())]


def fields_of(samples):
    return list(next(iter(samples.values())))[1:]


def labels_of(files, **layout):
    packed(files, **layout)
    return [name for _, name in sorted(class_names("out").items())]


def grouped(names, optional=(), **patterns):
    rows = match_patterns(names, patterns, optional).rows.values()
    return [[names[row] if row >= 0 else None for row in sample] for sample in zip(*rows, strict=True)]


def coco(names, **annotation):
    images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
    annotations = {"annotations": [{"image_id": image["id"], **annotation} for image in images]} if annotation else {}
    return json.dumps({"images": images, "categories": [{"id": 5, "name": "cat"}], **annotations})


def test_the_page_has_a_row_for_every_key():
    keys = [*(field.name for field in dataclasses.fields(Layout)), *ONLY_FOR_JOINS]
    assert [key for key in keys if f"\n| `{key}` |" not in PAGE] == []


EXAMPLES = [
    (
        tree("images/1.jpg", "images/2.jpg", "masks/1.png", "masks/2.png")
        | {"labels.csv": "id,breed\n1,pug\n2,collie\n", "lists/val.txt": "2\n", "lists/all.txt": "1\n2\n"},
        {"train": 1, "val": 1},
        {"image", "mask", "label"},
    ),
    (tree("train/cat/1.jpg", "val/1.jpg", "test/1.jpg"), {"train": 1, "val": 1, "test": 1}, {"image", "label"}),
    (
        tree("cup/train/good/0.png", "cup/test/good/0.png", "cup/test/bent/0.png", "cup/ground_truth/bent/0_mask.png"),
        {"train": 1, "test": 2},
        {"image", "mask", "object", "label"},
    ),
    (THREE | {"folds.csv": "file,Fold\na,1\nb,2\nc,3\n"}, {"train": 2, "test": 1}, {"image", "Fold"}),
    (tree("train/cat/1.jpg", "val/2.jpg") | {"val.txt": "2.jpg dog\n"}, {"train": 1, "val": 1}, {"image", "label"}),
    (THREE | {"metadata.csv": "file_name,label\na,0\nb,1\nc,9\n"}, {"": 3}, {"image", "label"}),
    (THREE | {"images.txt": "1 c.jpg\n2 a.jpg\n", "weights.txt": "2 0.5\n1 7\n"}, {"": 3}, {"image", "weight"}),
    (THREE | {"metadata.jsonl": '{"file_name": "a.jpg", "edge_file_name": "b.jpg"}'}, {"": 2}, {"image", "edge"}),
    (
        THREE | {"annotations/instances_val2017.json": coco(THREE, bbox=[1])},
        {"val": 3},
        {"image", "objects", "coco"},
    ),
]


@pytest.mark.parametrize(
    ("text", "example"), list(zip(re.findall(r"```toml\n(.*?)```", PAGE, re.S), EXAMPLES, strict=True)), ids=range(9)
)
def test_the_layouts_on_the_page_work(text, example):
    files, splits, fields = example
    samples = packed(files, **tomllib.loads(text))
    assert (split_sizes("out"), set(fields_of(samples))) == (splits, fields)


# Patterns


def test_a_capture_with_choices_matches_nothing_else():
    assert grouped(["a/1", "ab/2", "c/3", "a.b/4"], x="{kind=a|ab|a.c}/{id}") == [["a/1"], ["ab/2"]]


@pytest.mark.parametrize("pattern", ["{a=}", "{a=x|}", "{a=x/y}", "{a}{a=x}", "{1=x}"])
def test_senseless_choices_are_refused(pattern):
    with pytest.raises(UsageError, match="The pattern"):
        grouped(["x"], x=pattern)


def test_countless_ways_to_choose_end():
    with pytest.raises(UsageError, match="matches nothing"):
        grouped(["a" * 90 + "bc"], x="".join(f"{{c{number}=a|aa}}" for number in range(60)) + "b")


def test_a_pattern_with_nothing_at_the_top_is_tried_below_and_the_others_stay():
    names = ["test/1.jpg", "train/cat.1.png", "old/test/2.jpg"]
    assert grouped(names, image=["{label}.{id}.png", "test/{id}.jpg", "none/*"]) == [[names[0]], [names[1]]]


def test_only_an_optional_field_may_match_nothing():
    patterns = {"image": "img/{id}.jpg", "mask": ["a/{id}.png", "b/{id}.png"]}
    assert grouped(["top/img/1.jpg"], ["mask"], **patterns) == [["top/img/1.jpg"]]
    for optional, name in (([], "img/1.jpg"), (["image", "mask"], "other")):
        with pytest.raises(UsageError, match="matches nothing"):
            grouped([name], optional, **patterns)


def test_further_captures_tell_files_apart():
    images = ["cat/1.jpg", "dog/1.jpg", "1.jpg"]
    patterns = {kind: [f"{{label}}/{{id}}.{kind}", f"{{id}}.{kind}"] for kind in ("jpg", "xml")}
    assert grouped([*images, "1.xml", "dog/1.xml"], **patterns) == [
        ["cat/1.jpg", None],
        ["dog/1.jpg", "dog/1.xml"],
        ["1.jpg", "1.xml"],
    ]


def test_files_of_different_splits_are_never_one_sample():
    names = ["train/1.jpg", "2.jpg", "val/1.png"]
    assert len(grouped(names, image=["{split}/{id}.jpg", "{id}.jpg"], mask="{split}/{id}.png")) == 3


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a/1.jpg", "b/1.jpg", "1_x.png"], "of both a/1.jpg and b/1.jpg"),
        (["a/1.jpg", "1_x.png", "1_y.png"], "both be"),
    ],
)
def test_a_true_clash_is_refused(names, cause):
    with pytest.raises(SourceError, match=cause):
        grouped(names, image="{site}/{id}.jpg", mask="{id}_{part}.png")


def test_one_huge_group_is_parted_in_linear_time():
    names = [f"{number}.{kind}" for kind in ("jpg", "png") for number in range(20_000)]
    samples = grouped([*names, "x.gif"], image=["{id}.jpg", "x.gif"], mask="{id}.png")
    assert samples == [[f"{number}.jpg", f"{number}.png"] for number in range(20_000)] + [["x.gif", None]]


def test_a_pattern_with_no_split_leaves_it_to_the_folders():
    packed(tree("a_train.jpg", "test1/2.jpg", "more/3.jpg"), fields={"image": ["a_{split}.jpg", "*/{id}.jpg"]})
    assert split_sizes("out") == {"train": 1, "test1": 1, "unassigned": 1}


# Labels

HALVES = tree("train/cat/1.jpg", "train/dog/2.jpg", "val/3.jpg")
BY_CAPTURE = {"image": ["{split}/{label}/{id}.jpg", "{split}/{id}.jpg"]}
BY_FOLDER = {"image": "{split}/**/{id}.jpg"}


@pytest.mark.parametrize(
    ("table", "layout"),
    [
        ("file,label\n3,dog\n1,cat", {"fields": BY_CAPTURE}),
        ("file,Label\n3,dog", {"fields": BY_CAPTURE, "label": "label"}),
        ("file,kind\n3,dog", {"fields": BY_CAPTURE, "label": "KIND"}),
        ("file,label\n3,0\n1,1", {"fields": BY_CAPTURE, "label_names": {0: "dog", 1: "cat"}}),
        ("file,label\n3,0\n1,1", {"fields": BY_CAPTURE, "classes": "classes.txt"}),
        ("file,kind\n3,dog", {"label": "folder+kind"}),
        ("file,kind\n3,dog", {"fields": BY_FOLDER, "label": "folder+kind"}),
        ("file,kind\n3,0", {"label": "folder+kind", "classes": "classes.txt"}),
        ("file,folder+kind\n1,cat\n2,dog\n3,dog", {"label": "folder+kind"}),
    ],
)
def test_two_sources_of_labels_give_one_list_of_classes(table, layout):
    write_tree(".", {"classes.txt": "dog\ncat\n"})
    samples = packed(HALVES | {"t.csv": table}, tables=["t.csv"], **layout)
    assert fields_of(samples) == ["image", "label"]
    assert sorted(class_names("out").items()) == list(zip(HALVES, ["cat", "dog", "dog"], strict=True))
    assert column(samples, "label") == ([1, 0, 0] if "classes" in layout else [0, 1, 1])


def test_a_capture_is_kept_apart_only_if_it_disagrees():
    files = HALVES | {"metadata.csv": "file_name,label\n1,dog\n3,cat"}
    assert labels_of(files, fields=BY_CAPTURE) == ["dog", "dog", "cat"]
    assert column(packed(files, fields=BY_CAPTURE), "label_captured") == ["cat", "dog", None]


def test_numbers_beside_names_need_the_classes():
    with pytest.raises(AmbiguousSourceError, match="Which number is which class"):
        packed(HALVES | {"metadata.csv": "file_name,label\n3,0"}, fields=BY_CAPTURE)


def test_folders_label_what_patterns_match_and_may_be_renamed():
    renames = {"cat": "dog", "dog": "cat"}
    assert labels_of(HALVES, fields=BY_FOLDER, label="folder", label_names=renames) == ["dog", "cat", None]
    assert labels_of(HALVES, label_names={"dog": ""}) == ["cat", None, None]


def test_renamed_integers_become_classes_and_others_stay():
    files = THREE | {"metadata.csv": "File_Name,label\na,7\nb,3\nc,9"}
    assert labels_of(files, label_names={7: "x", 9: ""}) == ["x", "3", None]
    assert column(packed(files, label_names={9: ""}), "label") == [7, 3, -1]


@pytest.mark.parametrize(("renames", "status"), [({0: "x", 1: "y"}, 0), ({0: "x", 1: "x"}, 1), ({0: ""}, 1)])
def test_verify_hears_of_labels_that_renaming_takes_from_rows(renames, status):
    packed({"a.csv": "text,label\none,0\ntwo,1\n"}, label_names=renames)
    assert ("label_names" in cli("verify", "out", "--source", "src", status=status).output) == bool(status)


# Splits


def test_a_sample_with_no_value_in_the_split_column_keeps_its_folder():
    samples = packed(HALVES | {"metadata.csv": "file_name,part\n1,test\n2,\n"}, splits="PART")
    assert (split_sizes("out"), column(samples, "part")) == ({"train": 1, "val": 1, "test": 1}, ["test", None, None])


def test_rows_take_their_splits_from_a_column_too():
    packed(
        {"a.csv": "text,held\nx,true\ny,false\nz,\n"}, splits="held", split_names={"true": "val"}, other_split="rest"
    )
    assert split_sizes("out") == {"val": 1, "false": 1, "rest": 1}


@pytest.mark.parametrize(("name", "cause"), [("fold", "no column 'fold'"), ("mass", "cannot give the splits")])
def test_a_column_that_gives_no_splits_is_refused(name, cause):
    with pytest.raises(UsageError, match=cause):
        packed(THREE | {"metadata.csv": "file_name,mass\na,0.5"}, splits=name)


def test_a_list_that_is_no_split_word_counts_if_it_has_samples_of_its_own():
    lists = {"trainval.txt": "a\nb\n", "test.txt": "c\n", "classes.txt": "cat\ndog\n"}
    packed(THREE | lists, tables=["{split}.txt"])
    assert split_sizes("out") == {"trainval": 2, "test": 1}
    files = THREE | lists | {"train.txt": "a\n", "val.txt": "b\n"}
    packed(files, tables=["{split}.txt"])
    assert split_sizes("out") == {"train": 1, "val": 1, "test": 1}
    for table in ("{split=train|trainval}.txt", Table("t{split}.txt")):
        with pytest.raises(SourceError, match=r"(?s)a\.jpg is listed for both.*\{split=train\|test\}"):
            packed(files, tables=[table])
    packed(files, tables=["{split=train|trainval|test}.txt"], split_names={"trainval": "train"})
    assert split_sizes("out") == {"train": 2, "test": 1}


# Joins


def test_a_described_table_is_on_disk_only_if_its_path_says_so():
    write_tree(".", {"t.csv": "file,place\na,disk"})
    files = THREE | {"deep/t.csv": "file,place\na,source", "metadata.csv": "file_name,more\na,1"}
    for table, place in (("t.csv", "disk"), (Table("t.csv"), "source"), (Table("./t.csv"), "disk")):
        sample = packed(files, tables=[table, Table("gone.csv", optional=True)][: 1 + isinstance(table, Table)])[
            "a.jpg"
        ]
        assert (sample["place"], "more" in sample) == (place, isinstance(table, str))
    with pytest.raises(UsageError, match="No table matches"):
        packed(files, tables=[Table("./metadata.csv")])


def test_a_table_says_which_columns_are_what(caplog):
    files = THREE | {"t.csv": "one,two,zip,size\na,b,10,1\nb,gone,20,2\n"}
    table = Table("t.csv", key="TWO", keep=["Zip", "size"], text=["ZIP"], split="val", allow_unmatched=True)
    assert packed(files, tables=[table])["b.jpg"] == {"__key__": "b.jpg", "image": b"b.jpg", "zip": "10", "size": 1}
    assert split_sizes("out") == {"val": 1, "unassigned": 2}
    assert "1 of the 2 rows of t.csv name no sample: 'gone'" in caplog.text
    assert fields_of(packed(files, tables=[Table("t.csv", key="one", keep=[])])) == ["image"]


def test_a_key_may_be_cut_out_of_a_cell():
    table = Table("t.txt", cut={"column1": "{file}#*"}, key="file", keep=["column2"], into="said")
    samples = packed(THREE | {"t.txt": "a#0\tone\na#1\ttwo\nb#0\tthree\n"}, tables=[table])
    assert [[row["column2"] for row in rows] for rows in column(samples, "said")] == [["one", "two"], ["three"], []]


def test_ids_may_lead_through_several_tables_in_any_order():
    files = THREE | {
        "ids.txt": "1 c.jpg\n2 a.jpg\n3 b.jpg",
        "of.csv": "id,kind\n1,7\n2,7\n3,8",
        "kinds.csv": "kind,label\n8,x\n7,y",
    }
    tables = [
        Table("kinds.csv", through="of.csv"),
        Table("of.csv", through="ids.txt", key="id", keep=[]),
        Table("ids.txt", columns=["id", "file"], keep=[]),
    ]
    assert labels_of(files, tables=tables) == ["y", "x", "y"]
    with pytest.raises(SourceError, match=r"an id that of\.csv lacks: '9'"):
        packed(files | {"kinds.csv": "kind,label\n9,x"}, tables=tables)
    with pytest.raises(UsageError, match="no such table"):
        packed(files, tables=tables[:2])
    with pytest.raises(UsageError, match="through one of them"):
        packed(files, tables=[tables[0], Table("of.csv", through="kinds.csv")])


def test_further_files_are_fields_that_come_back():
    table = "name,edge\nphotos/1.png,edges/1.png\n2,edges/1.png\nphotos/3.png,\n"
    files = tree("d/photos/1.png", "d/photos/2.png", "d/photos/3.png", "d/edges/1.png") | {"d/t.csv": table}
    samples = packed(files, tables=[Table("t.csv", files={"edge": "edge"})])
    assert (fields_of(samples), column(samples, "edge")) == (["image", "edge"], [b"d/edges/1.png"] * 2 + [None])
    unpack("out", "back")
    assert read_tree("back") == read_tree("src")
    cli("verify", "out", "--source", "src")
    write_tree("src", {"d/edges/1.png": "changed"})
    assert "edges/1.png" in cli("verify", "out", "--source", "src", status=1).output


@pytest.mark.parametrize(
    ("rows", "cause"),
    [("a.jpg,masks/a.jpg", "not there"), ("a.jpg,a.png", "not there"), ("a.jpg,b.jpg\na.jpg,c.jpg", "two files")],
)
def test_a_further_file_is_never_a_wrong_one(rows, cause):
    with pytest.raises(SourceError, match=cause):
        packed(THREE | {"t.csv": f"file,mask\n{rows}"}, tables=[Table("t.csv", files={"mask": "mask"})])


def test_a_further_file_stays_a_sample_if_a_row_has_it_for_its_key():
    table = Table("t.csv", key="left", files={"other": "right"})
    samples = packed(THREE | {"t.csv": "left,right\na,b\nb,c\n"}, tables=[table])
    assert column(samples, "other") == [b"b.jpg", b"c.jpg"]


@pytest.mark.parametrize(
    ("files", "note"),
    [
        ({"metadata.jsonl": ""}, "metadata.jsonl is empty"),
        ({"metadata.csv": "file_name,text\n"}, "metadata.csv is empty"),
        ({"metadata.csv": "id,text\na,x"}, "no column file_name"),
        ({"metadata.csv": "file_name,text\na,x"}, "2 of 3 samples have no row"),
    ],
)
def test_metadata_that_falls_short_gets_a_note(files, note, caplog):
    assert len(packed(THREE | files)) == 3
    assert caplog.text.count(note) == 1


def test_rows_that_like_tables_repeat_are_one_row():
    files = THREE | {"train.tsv": "path\tsaid\na\tone\n", "validated.tsv": "path\tsaid\na\tone\nb\ttwo\n"}
    assert column(packed(files, tables=["*.tsv"], splits="none"), "said") == ["one", "two", None]


def test_unlike_tables_with_several_rows_stay_apart():
    tables = {
        "boxes_train.csv": "file,x\na,1\na,1\n",
        "boxes_val.csv": "file,x\nb,2\n",
        "tags.csv": "file,tag\na,p\na,q\n",
        "sizes.csv": "file,size\na,5\n",
    }
    sample = packed(THREE | tables, tables=list(tables), splits="none")["a.jpg"]
    assert (sample["boxes"], sample["tags"], sample["size"]) == ([{"x": 1}] * 2, [{"tag": "p"}, {"tag": "q"}], 5)


def test_unnamed_columns_are_told_apart_only_if_they_clash():
    tables = {"identity.txt": "a.jpg 7\nb.jpg 1\n", "partition.txt": "a.jpg 0\nb.jpg 1\n"}
    sample = packed(THREE | tables, tables=list(tables), splits="none")["a.jpg"]
    assert sample == {"__key__": "a.jpg", "image": b"a.jpg", "identity": 7, "partition": 0}
    samples = packed(THREE | {"more.txt": "c.jpg 4"}, tables=["identity.txt", "more.txt"], splits="none")
    assert column(samples, "label") == [7, 1, 4]


# COCO

KINDS = tree("train/a.jpg", "val/b.jpg", "test/c.jpg") | {
    "instances_train2017.json": coco(["a.jpg"], category_id=5),
    "instances_val2017.json": coco(["b.jpg"], category_id=5),
    "image_info_test2017.json": coco(["c.jpg"]),
    "image_info_test-dev2017.json": coco(["c.jpg"]),
}
CAPTIONS = {"captions_train2017.json": coco(["a.jpg"], caption="hi")}
BOX = {"image_id": 0, "category_id": 5, "category": "cat"}


def test_one_kind_of_coco_gives_rows():
    samples = packed(KINDS)
    assert (fields_of(samples), column(samples, "rows")) == (["image", "rows"], [[], [BOX], [BOX]])


def test_coco_files_for_different_pictures_are_one_kind():
    apart = THREE | {"day.json": coco(["a.jpg"], category_id=5), "night.json": coco(["b.jpg"], category_id=5)}
    assert fields_of(packed(apart)) == ["image", "rows"]


def test_kinds_of_coco_stay_apart():
    samples = packed(KINDS | CAPTIONS)
    assert column(samples, "instances") == [None, [BOX], [BOX]]
    assert column(samples, "captions") == [None, [{"image_id": 0, "caption": "hi"}], None]
    assert column(samples, "coco") == [{"id": 0, "file_name": f"{name}.jpg"} for name in "cab"]


def test_asking_for_one_kind_of_coco_leaves_the_others_out():
    samples = packed(KINDS | CAPTIONS, tables=["instances_train2017.json"])
    assert (fields_of(samples), column(samples, "rows")) == (["image", "rows"], [[], [BOX], [BOX]])


def test_json_lines_may_be_named_json():
    lines = "".join(json.dumps({"audio_filepath": name, "text": name[0]}) + "\n" for name in THREE)
    assert column(packed(THREE | {"manifest.json": lines}, tables=["manifest.json"]), "text") == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("table", "is_doubtful"),
    [
        ("clip7,0.5\nclip1,0.25\nclip2,1", True),
        ("gone,cat\nclip1,cat\nclip2,dog", True),
        ("pic,kind\nclip1,cat", False),
    ],
)
def test_a_first_row_that_could_be_data_is_not_lost_in_silence(table, is_doubtful, monkeypatch):
    guesses = []
    monkeypatch.setattr(Findings, "guessed_header", lambda _, guess: guesses.append(guess))
    packed(tree("clip1.jpg", "clip2.jpg") | {"t.csv": table}, tables=["t.csv"])
    assert {(guess.table, guess.taken_for_header) for guess in guesses} == ({("t.csv", True)} if is_doubtful else set())
