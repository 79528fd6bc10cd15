"""What the names of files of rows, of their columns and of their labels give."""

import gzip
import json

import pytest

from aiinfra_data import SourceError, Table, UsageError, verify
from tests.sources.rows import parquet_bytes, rows_of, scanned
from tests.support import class_names, cli, packed, samples_of, split_sizes, suggested_commands, write_tree

CSV = "text,label\na,cat\nb,dog\n"
SHARD = "-00000-of-00001.csv"


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["fraudTrain.csv", "fraudTest.csv"], {"Train", "Test"}),
        (["KDDTrain+.csv", "KDDTest+.csv"], {"Train", "Test"}),
        (["bulletTrain.csv", "bus.csv"], {""}),
        ([f"{name}{SHARD}" for name in ("train_r1", "train_r2", "test_r1")], {"train_r1", "train_r2", "test_r1"}),
        ([f"{name}{SHARD}" for name in ("train_sft", "test_sft")], {"train", "test"}),
        ([f"{name}{SHARD}" for name in ("train_0", "train_1")], {"train"}),
        (["train.csv", "dev_matched.csv", "dev_mismatched.csv"], {"train", "dev_matched", "dev_mismatched"}),
        (["test_0.csv", "test_part1.csv", "test_a.csv", "test_b.csv"], {"test"}),
        (["train_pos.csv", "train_neg.csv", "test_pos.csv", "test_neg.csv"], {"train", "test"}),
    ],
)
def test_names_give_splits(names, splits):
    with scanned(write_tree("src", dict.fromkeys(names, CSV))) as read:
        assert set(read()[0].splits) == set(read(rows=["*.csv"])[0].splits) == splits


@pytest.mark.parametrize("name", ["t.pq", "t.parq", "t.parquet.gzip", "t.parquet.gz"])
def test_parquet_by_another_name_gives_rows(name):
    assert rows_of({name: parquet_bytes([{"a": 1}, {"a": 2}])}) == [{"a": 1}, {"a": 2}]


def test_what_is_only_named_like_parquet():
    assert list(packed({"query.pq": "let x = 1 in x"})) == ["query.pq"]
    with pytest.raises(SourceError, match="gzip -d"):
        packed({"t.parquet.gz": gzip.compress(parquet_bytes([{"a": 1}]))})


@pytest.mark.parametrize("items", [["a", "b"], [[0, "a"], [1, "b"]]])
def test_an_array_of_values_gives_rows_unless_it_may_describe_other_files(items):
    files = dict.fromkeys(["train.json", "test.json"], json.dumps(items))
    assert rows_of(files) == [{"value": item} for item in items * 2]
    with scanned(write_tree("src", {"a.txt": "words"})) as read:
        assert not any(key.endswith("/0") for key in read()[0].samples.keys.texts())


def test_an_object_of_splits_gives_rows_in_splits():
    rows = rows_of({"a.json": json.dumps({"train": [{"t": 0}, {"t": 1}], "test": [{"t": 2}]})})
    assert [(row["split"], row["t"]) for row in rows] == [("train", 0), ("train", 1), ("test", 2)]
    assert split_sizes("out") == {"train": 2, "test": 1}
    assert verify("out", source="src").problems == []


def test_a_capital_label_is_the_label_only_if_it_is_named():
    files = {"a.csv": "text,Label\na,x\n", "b.csv": "text,label\nb,y\n"}
    with scanned(write_tree("src", files)) as read:
        corpus, _ = read()
    assert (corpus.classes, {field.name for field in corpus.samples.fields}) == (("y",), {"text", "Label", "label"})
    packed(files, label="label")
    assert class_names("out") == {"a.csv/0": "x", "b.csv/0": "y"}


@pytest.mark.parametrize(
    ("layout", "note"),
    [
        ({"label_names": {"Cat": "a"}}, "label_names match nothing: Cat."),
        ({"label_names": {"cat": "a", "fox": "b"}}, "label_names match nothing: fox."),
        ({"label_names": {"cat": "a", "dog": "b", "fox": "c"}}, None),
        ({"label_names": {"unsup": ""}}, None),
        ({"splits": "n", "split_names": {"1": "train", "22": "test"}}, "split_names match nothing: 22."),
        ({"splits": "n", "split_names": {"1": "train", "2": "val", "3": "test"}}, None),
    ],
)
def test_names_that_seem_to_miss_their_aim_get_a_note(layout, note):
    with scanned(write_tree("src", {"l.csv": "n,label\n1,cat\n2,dog\n"})) as read:
        notes = read(**layout)[1].notes
    assert any(note in each for each in notes) if note else not notes


@pytest.mark.parametrize(("classes", "is_noted"), [(["2", "1", "0"], True), (["0", "1", "2"], False)])
def test_classes_that_are_the_labels_in_another_order_get_a_note(caplog, classes, is_noted):
    packed({"l.csv": "text,label\na,1\nb,2\n"}, classes=classes)
    assert ("taken for ids" in caplog.text) == is_noted
    packed({}, classes=classes, label_names={"2": "2"})
    assert class_names("out") == {"l.csv/0": "1", "l.csv/1": "2"}


def test_label_names_may_be_for_folders():
    with scanned(write_tree("src", ["cat/1.png", "dog/2.png"])) as read:
        assert not read(label_names={"cat": "a"})[1].notes
        assert "match nothing: Cat." in read(label_names={"Cat": "a"})[1].notes[0]


def test_text_cannot_keep_a_number_of_json():
    with pytest.raises(UsageError, match="stores numbers in a"):
        packed({"l.jsonl": '{"a": 1.10}\n'}, rows=[Table("l.jsonl", text=["a"])])


@pytest.mark.parametrize(
    ("others", "flags"), [({}, []), ({}, ["--rows", "*.tsv"]), ({"1.png": "1", "2.png": "2"}, ["--table", "src/l.tsv"])]
)
def test_unclear_quotes_stop_with_commands_that_work(others, flags):
    write_tree("src", others | {"l.tsv": 'id\ttext\n1\t"a\n2\tb"\n'})
    command = suggested_commands(cli("pack", "src", "-o", "out", "--workers", "1", *flags, status=2))[0]
    for quoting, texts in {"true": {"a\n2\tb"}, "false": {'"a', 'b"'}}.items():
        cli(*(word.replace("quoting = true", f"quoting = {quoting}") for word in command), "--overwrite")
        assert {sample["text"] for sample in samples_of("out").values()} - {None} == texts
