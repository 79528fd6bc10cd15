import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from aiinfra_data import PackedDataset, UsageError, info, ls, pack, unpack, update, verify
from tests.support import class_files, class_names, cli, cli_json, packed, samples_of, stored_files, write_tree

ROW = {"n": 1, "x": 0.1 + 0.2, "ok": False, "text": "old", "doc": {"a": [1]}, "vec": np.zeros(2, np.uint8)}


def updated(table, dataset="out", **options):
    """A text is the content of a CSV file."""
    if isinstance(table, str):
        Path("fixes.csv").write_text(table)
        table = "fixes.csv"
    return update(dataset, table, workers=1, **options)


def pack_rows(**more):
    pack(({"__key__": key, **ROW, **more} for key in ("a", "b", "007")), "out", workers=1)


def pack_classes(*classes):
    packed({f"{name}/{number}.jpg": name for number, name in enumerate(classes)}, label="folder")


def test_only_shards_in_which_a_value_changes_are_replaced(format_name, new_url):
    files, url = class_files(30), new_url()
    pack(write_tree("src", files), url, format=format_name, shard_size="64KB", workers=1)
    labels = {key: "c0" if key == "c1/4.jpg" else key[:2] for key in files}
    table, before = [{"__key__": key, "label": label} for key, label in labels.items()], stored_files(url)
    assert updated(table, url, dry_run=True).samples == 1
    assert stored_files(url) == before
    report = updated(table, url)
    assert (report.status, report.fields, report.shards_replaced) == ("updated", {"label": 1}, 1)
    assert {sample["__key__"]: (f"c{sample['label']}", sample["image"]) for sample in PackedDataset(url)} == {
        key: (labels[key], data) for key, data in files.items()
    }
    assert updated(table, url).status == "up to date"


def test_new_columns_reach_every_shard_and_split(format_name):
    files = {f"{split}/{key}": data for split in ("train", "val") for key, data in class_files(18).items()}
    pack(write_tree("src", files), "out", format=format_name, shard_size="64KB", workers=1)
    table = "__key__,score,id,LABEL\nval/c0/0.jpg,1.5,007,0\nval/c1/1.jpg,2,12,\n"
    Path("fixes.csv").write_text(table)
    assert "every shard" in cli("update", "out", "--table", "fixes.csv", "--dry-run").stdout
    report = updated(table)
    assert (report.new_fields, report.shards_replaced) == (["score (float)", "id (str)"], report.shards)
    assert report.fields == {"score": 2, "id": 2}
    given = {"val/c0/0.jpg": (1.5, "007"), "val/c1/1.jpg": (2.0, "12")}
    found = {key: (each["score"], each["id"], each["image"]) for key, each in samples_of("out").items()}
    assert found == {key: (*given.get(key, (None, None)), data) for key, data in files.items()}
    assert verify("out").ok
    assert updated(table).status == "up to date"


def test_cells_get_the_kind_of_their_field():
    pack_rows()
    updated('__key__;n;x;ok;text;doc;vec\n007;9007199254740993;1,5;TRUE;1,50;"[1, ""007""]";[1, 2]\na;2.0;;NA;;;\n')
    samples = samples_of("out")
    assert samples["007"].pop("vec").tolist() == [1, 2]
    assert samples["007"] == {"__key__": "007", "n": 2**53 + 1, "x": 1.5, "ok": True, "text": "1,50", "doc": [1, "007"]}
    assert [samples["a"][name] for name in ("n", "x", "text", "doc")] == [2, ROW["x"], "old", ROW["doc"]]


def test_empty_cells_clear_only_when_asked():
    pack_rows(label="cat")
    table = "__key__,n,text,label\na,,,\nb,5,old,cat\n"
    assert updated(table).fields == {"n": 1}
    updated(table, clear_empty=True)
    assert [samples_of("out")["a"][name] for name in ("n", "text", "label")] == [None, None, -1]
    assert updated(table, clear_empty=True).status == "up to date"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("__key__,n\na,1.5\n", "whole numbers"),
        ("__key__,n\na,1.23457E+11\n", "whole numbers"),
        ("__key__,x\na,9007199254740993\n", "64-bit float"),
        ("__key__,ok\na,2\n", "true or false"),
        ("__key__,doc\na,007\n", "JSON"),
        ('__key__,vec\na,"[1, 300]"\n', "arrays of uint8"),
        ([{"__key__": "a", "text": 7}], "takes text"),
        ("__key__,n\n7,1\n", "1 key finds no sample"),
        ("__key__,n\na,2\nb,2\na,3\n", "two rows give a other values of n: '2' and '3'"),
        ("__key__,n,N\na,2,3\n", "Two columns"),
        ("__key__,n,n\na,2,3\n", "Two columns"),
        ("key,n\na,2\n", "no column __key__"),
        ("__key__,n\n,2\n", "has no key"),
        ("__key__,n\n", "no rows"),
        ("__key__,split,n\na,val,2\n", "moves no sample"),
    ],
)
def test_what_does_not_fit_is_refused(table, message):
    pack_rows()
    before = stored_files("out")
    with pytest.raises(UsageError, match=message):
        updated(table)
    assert stored_files("out") == before


@pytest.mark.parametrize("kind", ["dicts", "arrow", "pandas", "parquet", "jsonl"])
def test_every_kind_of_table_gives_the_same(kind):
    pack_rows()
    rows = [{"__key__": "007", "n": 5, "text": None, "doc": {"a": [2]}}, {"__key__": "a", "text": "007"}]
    pq.write_table(pa.Table.from_pylist(rows), "t.parquet")
    pd.DataFrame(rows).to_json("t.jsonl", orient="records", lines=True)
    tables = {"dicts": rows, "arrow": pa.Table.from_pylist(rows), "pandas": pd.DataFrame(rows).set_index("__key__")}
    updated(tables.get(kind, Path(f"t.{kind}")))
    found = {key: (each["n"], each["text"], each["doc"]["a"]) for key, each in samples_of("out").items()}
    assert found == {"007": (5, "old", [2]), "a": (1, "007", [1]), "b": (1, "old", [1])}


def test_labels_go_by_name_or_id_and_new_classes_need_asking():
    pack_classes("cat", "dog", "eel")
    table = "__key__,label\ncat/0.jpg,1\ndog/1.jpg,-1\neel/2.jpg,bat\n"
    with pytest.raises(UsageError, match=r"(?s)bat \(did you mean cat\?\).*add_classes="):
        updated(table)
    with pytest.raises(UsageError, match="no ids"):
        updated("__key__,label\ncat/0.jpg,3\n", add_classes=True)
    assert updated(table, add_classes=True).new_classes == ["bat"]
    assert info("out").classes == ["cat", "dog", "eel", "bat"]
    assert class_names("out") == {"cat/0.jpg": "dog", "dog/1.jpg": None, "eel/2.jpg": "bat"}


def test_digits_that_could_be_a_name_or_an_id_are_never_guessed():
    pack_classes("1", "10", "2")
    with pytest.raises(UsageError, match="could be a name, or the id of the class 10"):
        updated("__key__,label\n2/2.jpg,1\n")
    for labels, cell, name in [("names", 1, "1"), ("ids", 1, "10"), (None, 0, "1"), (None, 10, "10")]:
        updated([{"__key__": "2/2.jpg", "label": cell}], labels=labels)
        assert class_names("out")["2/2.jpg"] == name


def test_names_are_not_mixed_into_labels_that_are_plain_numbers():
    pack_rows(label=0)
    with pytest.raises(UsageError, match="no class names"):
        updated("__key__,label\na,cat\n", add_classes=True)
    updated("__key__,label\na,41\n")
    assert samples_of("out")["a"]["label"] == 41


def listing_with(stored, cell):
    pack([{"__key__": "a", "n": stored, "label": 0}, {"__key__": "b", "n": None, "label": 0}], "out", workers=1)
    return f"__key__,shard,n,label,size,checksum\na,,{cell},1,,\n"


@pytest.mark.parametrize(
    ("stored", "cell"),
    [
        (1700000000123456, "1700000000123450"),
        (1700000000123456, "1700000000123460"),
        (1700000000123456, "1.7E+15"),
        (-123456489012, "-1.23456E+11"),
        (123456789012, "123457000000"),
        (2**53 + 1, "9007199254740992.0"),
        (2**62 + 1, "4.611686018427388e+18"),
        (1.2345649e-5, "1.23456E-05"),
    ],
)
def test_a_number_that_was_rounded_in_a_listing_is_left(stored, cell):
    report = updated(listing_with(stored, cell))
    assert (report.fields, samples_of("out")["a"]["n"]) == ({"label": 1}, stored)
    assert "as after a spreadsheet" in report.notes[0]


@pytest.mark.parametrize(("stored", "new"), [(1700000000123456, 1700000000123457), (10_000_001, 10_000_000)])
def test_a_small_edit_of_an_integer_in_a_listing_is_made(stored, new):
    updated(listing_with(stored, new))
    assert samples_of("out")["a"]["n"] == new


def test_an_integer_without_its_last_digits_is_never_stored():
    with pytest.raises(UsageError, match="without its last digits"):
        updated(listing_with(2**60 + 1, "1.8E+18"))
    assert updated(ls("out").to_pandas()).status == "up to date"
    with pytest.raises(UsageError, match="plain digits"):
        updated("__key__,n\na,1.15292E+18\n")
    updated(f"__key__,n\na,{2**60}\n")
    assert samples_of("out")["a"]["n"] == 2**60


def test_an_edited_listing_works_as_it_is():
    for split in ("train", "val"):
        row = {"__split__": split, "size": 3, "x": 1 / 3, "data": b"equal" * 40}
        pack([{"__key__": "caf\udce9", "label": "1", **row}, {"__key__": "b", "label": "2", **row}], split, workers=1)
    pack([PackedDataset(split).subset(1.0) for split in ("train", "val")], "out", workers=1)
    assert updated(ls("out")).status == updated(cli("ls", "out", "--equal").stdout).status == "up to date"
    frame = pd.read_csv(io.StringIO(cli("ls", "out").stdout))
    frame.loc[(frame["split"] == "val") & (frame["__key__"] != "b"), ["label", "size"]] = [1, 4]
    report = updated(frame.to_csv(float_format="%.9f"))
    assert (report.splits, report.fields, report.new_fields) == ({"val": 1}, {"label": 1, "size": 1}, [])
    with pytest.raises(UsageError, match="several splits"):
        updated("__key__,size\nb,9\n")
    assert updated("__key__,size\nb,9\n", split="train").splits == {"train": 1}


def test_a_sidecar_keeps_its_name_and_a_picture_takes_no_text():
    table = "file_name,n\na.jpg,1\nb.jpg,2\n"
    packed({"a.jpg": "A", "a.txt": "old", "b.jpg": "B", "b.txt": "stays", "metadata.csv": table})
    Path("fixes.csv").write_text("__key__,txt,n\na.jpg,new,1\n")
    report = cli_json("update", "out", "--table", "fixes.csv", "--workers", 1)
    assert report["fields"] == {"txt": 1}
    assert "metadata.csv" in report["notes"][0]
    unpack("out", "back")
    assert [Path("back", name).read_text() for name in ("a.txt", "b.txt")] == ["new", "stays"]
    with pytest.raises(UsageError, match="Remove the sample"):
        updated("__key__,image\na.jpg,other.jpg\n")
