"""Tests that pack names what a dataset lacks, and that `verify --source` gives each such loss its due."""

import io
import json
import os

import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from aiinfra_data import ImageOptions, Layout, UsageError, pack, verify
from aiinfra_data.host.processes import LocalEngine
from aiinfra_data.tools.compare import job
from tests.support import cli, picture, samples_of, suggested_commands, write_tree


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(job, "LocalEngine", lambda workers: LocalEngine(1))


def notes_of_pack(files, **options):
    return "\n".join(pack(write_tree("src", files), "out", workers=1, **options).notes)


def counts():
    report = verify("out", source="src")
    assert report.ok == (not report.not_there)
    return report.restorable, report.values_only, report.not_there


def labelled_rows(labels):
    return {"a.jsonl": "".join(json.dumps({"x": 1, "label": label}) + "\n" for label in labels)}


@pytest.mark.parametrize(("table", "is_outside"), [("labels.csv", True), ("src/labels.csv", False)])
def test_a_table_from_outside_the_source_is_said_not_to_be_kept(table, is_outside):
    write_tree(".", {table: "file_name,age\na.jpg,3\n"})
    notes = notes_of_pack({"a.jpg": picture()}, layout=Layout(tables=[table]))
    assert ("not kept: labels.csv" in notes) == is_outside
    report = verify("out", source="src")
    assert report.can_delete_source
    assert any("keep it: " + table in note for note in report.notes) == is_outside


@pytest.mark.parametrize(
    ("labels", "words", "verdict"),
    [
        ([None, 1, -1, -1], "2 samples have the label -1 in the source, and 1 have no label", (0, 0, 1)),
        ([1, -1, -1], "2 samples have the label -1 in the source.", (0, 1, 0)),
        ([None, 1, 0], "1 sample has no label", (0, 1, 0)),
    ],
)
def test_missing_labels_and_minus_one_are_counted_apart(labels, words, verdict):
    (note,) = notes_of_pack(labelled_rows(labels)).splitlines()
    assert words in note
    assert counts() == verdict


def test_label_none_keeps_a_missing_label_apart_from_minus_one():
    assert not notes_of_pack(labelled_rows([None, 1, -1]), layout=Layout(label="none"))
    assert {sample["label"] for sample in samples_of("out").values()} == {None, 1, -1}
    assert counts() == (0, 1, 0)


@pytest.mark.parametrize(
    ("text", "count"),
    [("a,b\n1,2\n,\n,\n\n3,4\n,\n", 2), (",\na,b\n1,2\n\n3,4\n,\n,\n", 0), ('a\n1\n\n""\n2\n\n', 2)],
)
def test_empty_rows_among_the_data_are_counted(text, count):
    notes = notes_of_pack({"a.csv": text})
    assert len(samples_of("out")) == 2
    assert notes == (f"In a.csv, rows whose cells are all empty are left out: {count} among the data." if count else "")


def test_binary_lmdb_keys_are_named_and_not_restorable():
    with lmdb.open("src") as database, database.begin(write=True) as transaction:
        transaction.put(b"\0\xff", b"one")
        transaction.put(b"plain", b"two")
    assert "hex (1): 00ff" in notes_of_pack({})
    assert counts() == (1, 1, 0)


@pytest.mark.parametrize("files", [{"a.csv": "x,gap\n1,\n"}, {"a.jsonl": '{"x": 1, "gap": null}\n'}])
def test_an_empty_column_is_named_and_passes(files):
    assert "empty column gap" in notes_of_pack(files)
    assert counts() == (0, 1, 0)


@pytest.mark.parametrize(("name", "start", "is_lost"), [(None, 0, False), ("id", 0, True), (None, 5, True)])
def test_a_pandas_index_that_is_more_than_row_numbers_is_named(name, start, is_lost):
    index = {"kind": "range", "name": name, "start": start, "stop": start + 2, "step": 1}
    table = pa.table({"x": [1, 2]}).replace_schema_metadata({"pandas": json.dumps({"index_columns": [index]})})
    os.mkdir("src")
    pq.write_table(table, "src/a.parquet")
    assert ("pandas index" in notes_of_pack({})) == is_lost


@pytest.mark.parametrize(("number", "is_lost"), [("1e999", True), ("[1e-999]", True), ("0.0e5", False)])
def test_a_number_that_no_float_can_hold_is_named(number, is_lost):
    assert ("no float can hold" in notes_of_pack({"a.jsonl": f'{{"x": {number}}}\n'})) == is_lost
    assert counts() == ((0, 0, 1) if is_lost else (0, 1, 0))


def test_photos_that_are_turned_beside_an_array_are_counted():
    exif, array = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    np.save(array, np.zeros((12, 16)))
    files = {"a.jpg": picture(exif=exif), "b.jpg": picture(exif=exif), "c.jpg": picture()}
    files |= {"a.npy": array.getvalue(), "c.npy": array.getvalue()}
    notes = notes_of_pack(files, images=ImageOptions(resize=8))
    assert "1 of the pictures in `image` were turned upright" in notes
    assert "were not: a.jpg." in notes


def test_a_source_that_is_given_twice_is_named_in_full():
    path = os.path.abspath(write_tree("src", ["a.bin"]))
    with pytest.raises(UsageError, match=f"The source {path} is given twice"):
        pack([path, path], "out", workers=1)


def test_an_offer_works_for_a_source_that_follows_two_dashes():
    write_tree("-p", {"train.csv": "x\n1\n", "other.csv": "x\n2\n"})
    cli(*suggested_commands(cli("pack", "-o", "out", "--workers", "1", "--", "-p", status=2))[0])
    assert len(samples_of("out")) == 2


@pytest.mark.parametrize(
    ("full", "rows", "empty", "content", "note"),
    [
        ("a.jsonl", '{"x": 1}\n', "b.jsonl", "", "0 bytes"),
        ("a.jsonl", '{"x": 1}\n', "b.jsonl", "\n", "no rows"),
        ("a.csv", "x,y\n1,2\n", "b.csv", "", "0 bytes"),
    ],
)
def test_a_table_without_rows_is_noted_and_loses_no_value(full, rows, empty, content, note):
    report = pack(write_tree("src", {full: rows, empty: content}), "out")
    assert any(note in each and empty in each for each in report.notes)
    assert verify("out", source="src").values_only == 2
    write_tree("src", {full: content, empty: rows})
    assert verify("out", source="src").not_there == 2


def test_the_only_line_of_a_csv_is_never_dropped_unseen():
    report = pack(write_tree("src", {"a.csv": "x,y\n1,2\n", "b.csv": "two,words\n"}), "out")
    assert "These tables have no rows: b.csv." in report.notes
    (problem,) = verify("out", source="src").problems
    assert problem == "b.csv could not be restored: it has no rows, and any header that it has is not kept."
