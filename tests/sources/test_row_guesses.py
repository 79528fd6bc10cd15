"""What is guessed of files of rows: which they are, their quotes, and their first row."""

import csv
import gzip
import io
import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from aiinfra_data import SourceError, pack, verify
from aiinfra_data.sources.tables import json_rows
from aiinfra_data.sources.tables.table_files import read_table
from tests.sources.rows import rows_of, scanned
from tests.support import class_names, cli, packed, samples_of, split_sizes, write_tree

ROWS = [{"text": f"line {n}", "n": n} for n in range(3)]
ARRAY, LINES = json.dumps(ROWS, indent=1), "".join(json.dumps(row) + "\n" for row in ROWS)
BOXES = json.dumps([{"x": 1}, {"x": 2}])


def cells_of(name, text):
    Path(name).write_text(text, newline="")
    batches = read_table(name, name, lambda row: False, lambda note: None)
    return [list(row) for batch in batches for row in zip(*batch.values(), strict=True)]


@pytest.mark.parametrize(
    ("files", "splits"),
    [
        ({"data.json": ARRAY, "README.md": "x", "load.py": "x"}, {"": 3}),
        ({"train.json": ARRAY, "test.json": ARRAY, "config.json": '{"a": 1}'}, {"train": 3, "test": 3}),
        ({"train/data.json": ARRAY, "dev/data.json": ARRAY}, {"train": 3, "dev": 3}),
        ({f"part-{n}.json": ARRAY for n in range(20)}, {"": 60}),
        ({"a.json": LINES, "b.json.gz": gzip.compress(LINES.encode())}, {"": 6}),
        ({"c-train.0.json": LINES, "c-test.0.json": json.dumps(ROWS[0]), "c-test.1.json": ""}, {"train": 3, "test": 1}),
        ({"train.jsonl": ARRAY, "test.jsonl": json.dumps(ROWS * 1000)}, {"train": 3, "test": 3000}),
        ({"train.jsonl": LINES, "test.json": ARRAY}, {"train": 3, "test": 3}),
        ({"train.jsonl": LINES, "train.json": ARRAY, "classes.json": BOXES}, {"train": 3}),
        ({"dev-v1.1.json": json.dumps({"version": "1.1", "data": ROWS})}, {"dev": 3}),
    ],
)
def test_json_of_many_rows_gives_rows(files, splits):
    assert all(row in ROWS for row in rows_of(files))
    assert split_sizes("out") == splits


@pytest.mark.parametrize(
    "files",
    [
        {f"{n}.json": json.dumps(ROWS[0]) for n in range(40)},
        {f"{n}.json": BOXES for n in range(40)},
        {f"{name}.json": BOXES for name in "ab"},
        {f"{split}/{n}.json": BOXES for split in ("train", "test") for n in range(2)},
        {f"train_{n}.json": json.dumps({"boxes": ROWS}) for n in range(3)},
        {f"{n}.json": json.dumps(ROWS[0]) for n in range(5)} | {"index.json": ARRAY},
        {f"{n}.txt": "words" for n in range(5)} | {"train.json": ARRAY},
        {"one.json": json.dumps({"title": "a long title " * 9, "authors": ROWS})},
    ],
)
def test_files_that_are_one_sample_each_stay_so(files):
    keys = packed(files).keys()
    assert keys <= files.keys()
    assert len(keys) >= max(1, len(files) - 1)


def test_one_short_line_of_jsonl_is_one_row_even_if_it_is_a_list():
    assert rows_of({"chat.jsonl": json.dumps(ROWS)}) == [{"value": ROWS}]


def test_what_wraps_the_rows_is_named_as_lost():
    packed({"set.json": json.dumps({"version": "1.1", "data": ROWS})})
    assert "lacks its key version" in cli("verify", "out", "--source", "src", status=None).output


@pytest.mark.parametrize("way", ["columns", "index", "split", "records", "table", "feather"])
def test_what_pandas_writes_gives_its_rows(way):
    file = io.BytesIO()
    if way == "feather":
        pd.DataFrame(ROWS).to_feather(file)
    else:
        pd.DataFrame(ROWS).to_json(file, orient=way, **({"index": False} if way == "table" else {}))
    assert rows_of({"t.feather" if way == "feather" else "t.json": file.getvalue()}) == ROWS
    assert bool(verify("out", source="src").problems) == (way == "table")  # Its schema is not kept.


def test_a_folder_that_hugging_face_saved_gives_rows_splits_and_classes():
    features = {"Label": {"names": ["neg", "pos"], "_type": "ClassLabel"}}
    table = pa.table({"text": ["a", "b"], "Label": [1, 0]})
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    file = io.BytesIO()
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)
    saved = dict.fromkeys(["data-00000-of-00001.arrow", "cache-0123456789abcdef.arrow"], file.getvalue())
    saved |= {"state.json": json.dumps({"_data_files": ROWS}), "dataset_info.json": "{}"}
    files = {f"{split}/{name}": data for split in ("train", "unsupervised") for name, data in saved.items()}
    packed(files | {"dataset_dict.json": "{}"}, label="label")
    assert split_sizes("out") == {"train": 2, "unsupervised": 2}
    assert class_names("out")["train/data-00000-of-00001.arrow/0"] == "pos"
    with pytest.raises(SourceError, match=r"Cannot read cut\.arrow as Arrow"):
        pack(write_tree("bad", {"cut.arrow": file.getvalue()[:-30]}), "out2")


def test_hive_folders_give_columns_and_splits():
    rows = [
        {"n": 0, "split": "train", "lang": "en/US x", "year": 2020},
        {"n": 1, "split": "holdout", "lang": None, "year": 2021},
    ]
    pq.write_to_dataset(pa.Table.from_pylist(rows), "src", partition_cols=["split", "lang", "year"])
    pack("src", "out")
    assert sorted(samples_of("out").values(), key=lambda row: row.pop("__key__") and row["n"]) == rows
    assert split_sizes("out") == {"train": 1, "holdout": 1}
    assert verify("out", source="src").problems == []


json_values = st.recursive(st.integers() | st.floats(-1e30, 1e30) | st.text('a ,]"'), lambda items: st.lists(items))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(json_values, max_size=4), st.sampled_from([None, 1]), st.integers(1, 9))
def test_an_array_is_the_same_wherever_it_is_cut(monkeypatch, items, indent, chunk):
    monkeypatch.setattr(json_rows, "_CHUNK", chunk)
    assert cells_of("t.json", json.dumps(items, indent=indent)) == [[item] for item in items]


@pytest.mark.parametrize(
    "text",
    [
        ARRAY[:-1],
        ARRAY[:-9],
        ARRAY + "]",
        ARRAY.replace("},", "}"),
        f"// mine\n{ARRAY}",
        f"# mine\n{LINES}",
        f'{{"data": {ARRAY},}}',
    ],
)
def test_a_damaged_array_is_refused(text):
    with pytest.raises(SourceError, match="not valid JSON"):
        packed({"t.json": text})


def test_json_of_rows_that_cannot_be_read_is_not_taken_for_a_sample_or_an_extra():
    with pytest.raises(SourceError, match="not UTF-8"):
        packed({"t.json": '[{"a": "é"}]'.encode("cp1252")})
    wrapped = json.dumps({"data": ROWS})
    with pytest.raises(SourceError, match=r"test\.json is not valid JSON"):
        pack(write_tree("cut", {"train.json": wrapped, "test.json": wrapped[:-5]}), "out")


@pytest.mark.parametrize("delimiter", "\t|")
@pytest.mark.parametrize(
    "texts",
    [
        ['"opens', 'goes "on"', 'closes."'],
        ['"never closes', "plain"],
        ['"Hello," she said', '"Whole."'],
        ['a "word"', '"Whole."'],
        ['"', '"', 'a 5" disk'],
    ],
)
@pytest.mark.parametrize("order", [[0, 1], [0, 1, 0], [0, 1, 1]])
def test_an_open_quote_merges_no_rows(delimiter, texts, order):
    rows = [[("n", text)[column] for column in order] for text in ["plain"] * 250 + texts]
    lines = [["a", "b", "c"][: len(order)], *rows]
    assert cells_of("t.csv", "".join(delimiter.join(row) + "\n" for row in lines)) == rows


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("texts", [["two\nlines"], ["a\ttab"], ['"Hi," I said\n\n"Bye"'], ['if x:\n\tsay("x")', "y"]])
@pytest.mark.parametrize("order", [[0, 1], [1, 0], [0, 1, 0]])
def test_a_tsv_that_a_writer_quoted_keeps_its_cells(quoting, texts, order):
    rows = [[("n", text)[column] for column in order] for text in texts]
    file = io.StringIO()
    csv.writer(file, delimiter="\t", quoting=quoting).writerows([["a", "b", "c"][: len(order)], *rows])
    assert cells_of("t.tsv", file.getvalue()) == rows


@pytest.mark.parametrize(
    "text",
    [
        'a\n"x\ny"\n',
        'a\tb\n2\t"x\n3\ty"\n',
        '"a"\t"b"\n1\t"x\n2\ty"\n3\tz\n',
        'a\tb\n1\t"x\ny"\n2\t"cut',
        'a\tb\n1\t"x\n2\n3\ty"\n',
    ],
)
def test_quotes_that_could_be_either_stop_the_pack(text):
    with pytest.raises(SourceError, match="quoting = true"):
        cells_of("t.tsv", text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("text,label\ntext,pos\nfine,neg\n", None),
        ("id,question,answer\nq1,Why?,So\n", None),
        ("Height of the tree,kind\n5.1,oak\n", None),
        ("fruit,colour\nRed apple,red\nRipe pear,green\n", None),
        ("Timestamp,What do you think of it?\nMay,It is a fine thing\n", None),
        ("5.1,3,oak\n4.9,2,elm\n", None),
        ("1,See you at noon\n0,Win a prize\n", None),
        ("apple,red\npear,green\n", (True, False)),
        ("ham,See you\nspam,Win now\nham,Late\n", (True, True)),
        ("eggs,See you all at noon\nspam,Win a prize now\n", (True, True)),
        ("clip-01,yes\nclip-02,no\n", (True, True)),
        ("name,2019,2020\noak,5,6\nelm,7,9\n", (False, True)),
        ("0,1\n0.5,0.25\n", (False, True)),
        ("height,1\n0.5,3\n", (False, True)),
    ],
)
def test_a_first_row_that_could_be_either_is_recorded(text, expected):
    with scanned(write_tree("src", {"t.csv": text})) as read:
        guesses = read()[1].header_guesses
        assert [(each.taken_for_header, each.is_likely_wrong) for each in guesses] == ([expected] if expected else [])
        assert not read(rows={"path": "t.csv", "header": True})[1].header_guesses
