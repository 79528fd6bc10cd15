"""Values come back as they went in, wherever batches and files are cut."""

import datetime
import decimal
import gzip
import json
import random
import shlex
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from aiinfra_data import Layout, PackedDataset, SourceError, pack
from aiinfra_data.sources.arrays import columns
from aiinfra_data.sources.tables import batches, lines
from tests.support import cli, write_tree

BIG = 1234567890123456789


def pack_in_order(source, **options):
    """Returns the samples and the notes."""
    report = pack(source, "out", workers=1, shuffle=False, overwrite=True, **options)
    return list(PackedDataset("out")), "\n".join(report.notes)


def round_trip(values):
    samples, _ = pack_in_order({"v": value, "n": 0} for value in values)
    return [sample.get("v") for sample in samples]


def write_parquet(name, columns, classes=None, **options):
    table = pa.table(columns)
    if classes:
        features = {"label": {"names": classes, "_type": "ClassLabel"}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    Path("src").mkdir(exist_ok=True)
    pq.write_table(table, f"src/{name}.parquet", **options)


@pytest.mark.parametrize("seed", range(15))
def test_a_column_is_the_same_wherever_it_is_cut(seed, monkeypatch):
    generator = random.Random(seed)
    kinds = generator.sample([None, 0, 7, BIG, -BIG, 2**64 - 1, 0.5, 2.0, True, "", "7", "\ud83d", [1, [2.0]]], 3)
    values = generator.choices(kinds, k=6)
    whole = round_trip(values)
    assert whole == values
    monkeypatch.setattr(batches, "_BATCH_ROWS", generator.randint(1, 3))
    assert repr(round_trip(values)) == repr(whole)


def test_integers_beside_floats_stay_integers_when_the_field_becomes_json(monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_ROWS", 2)
    assert repr(round_trip([1, 2.0, None, 3, BIG])) == repr([1, 2.0, None, 3, BIG])
    assert round_trip([b"", None, b"x"]) == [b"", None, b"x"]


def test_large_integers_beside_a_float_in_another_file():
    write_parquet("a", {"id": [BIG]})
    write_parquet("b", {"id": pa.array([2**64 - 1], pa.uint64())})
    write_tree("src", {"c.jsonl": '{"id": 0.5}\n'})
    assert [sample["id"] for sample in pack_in_order("src")[0]] == [BIG, 2**64 - 1, 0.5]
    for name, value in {"a": BIG, "b": 0.5}.items():
        with h5py.File(f"src/{name}.h5", "w") as file:
            file["id"] = [value]
    assert [sample["id"] for sample in pack_in_order("src")[0]] == [BIG, 0.5]


def test_numpy_values_keep_their_type():
    for value in (np.longdouble(1) / 3, np.timedelta64(5, "ms"), np.datetime64("2020-01-01T00:00:00.000000001")):
        (found,) = round_trip([value])
        assert (found.dtype, found) == (value.dtype, value)
    (stacked,) = round_trip([[np.float32([1, 2]), np.float32([3, 4])]])
    assert (stacked.dtype, stacked.tolist()) == (np.float32, [[1, 2], [3, 4]])


def test_changes_of_type_and_empty_fields_are_noted():
    samples, notes = pack_in_order([{"pair": (1, 2), "price": decimal.Decimal("1.10"), "gap": None}])
    assert samples == [{"__key__": "0", "pair": [1, 2], "price": "1.10"}]
    for words in ("pair, tuples come back as lists", "Decimal come back as text", "None in every sample: gap"):
        assert words in notes


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([np.zeros(2), 3], "list of arrays"),
        ([b"a", None], "unlike types: None, bytes"),
        ({"inner": {1: "a"}}, "the key 1"),
        (np.ma.MaskedArray([1, 2], [True, False]), "masked array"),
        ({"at": np.datetime64(1, "ns")}, "datetime64"),
        (json.loads("[" * 300 + "]" * 300), "200 deep"),
    ],
)
def test_values_that_cannot_come_back_are_refused(value, cause):
    with pytest.raises(SourceError, match=f"field v .*{cause}"):
        round_trip([value])


def test_each_parquet_file_keeps_its_classes():
    write_parquet("a", {"label": [0, 1, -1]}, ["cat", "dog"])
    write_parquet("b", {"label": [0, 1, None]}, ["dog", "fox"])
    write_parquet("c", {"label": [-1]})
    samples, _ = pack_in_order("src")
    assert PackedDataset("out").classes == ["cat", "dog", "fox"]
    assert [sample["label"] for sample in samples] == [0, 1, -1, 1, 2, -1, -1]
    write_parquet("c", {"label": [0]})
    with pytest.raises(SourceError, match=r"c\.parquet does not"):
        pack_in_order("src")
    Path("classes.txt").write_text("fox\ndog\ncat\n")
    samples, _ = pack_in_order("src", layout=Layout(classes="classes.txt"))
    assert [sample["label"] for sample in samples] == [2, 1, -1, 1, 0, -1, 0]


def test_parquet_types():
    columns = {
        "at": pa.array([1_000_000_001], pa.timestamp("ns", "UTC")),
        "time": pa.array([1], pa.time64("ns")),
        "day": [datetime.date(2020, 1, 2)],
        "price": [decimal.Decimal("1.10")],
        "map": pa.array([[(1, BIG)]], pa.map_(pa.int8(), pa.int64())),
        "nested": [[[1], []]],
        "__key__": ["new"],
        "original_key": ["old"],
    }
    write_parquet("a", columns)
    assert pack_in_order("src")[0][0] == {
        "__key__": "a.parquet/0",
        "at": "1970-01-01T00:00:01.000000001+00:00",
        "time": "00:00:00.000000001",
        "day": "2020-01-02",
        "price": "1.10",
        "map": [[1, BIG]],
        "nested": [[1], []],
        "original_key": "old",
        "original_original_key": "new",
    }


def test_a_null_in_a_list_of_another_file():
    write_parquet("a", {"v": [[1, BIG]]})
    write_parquet("b", {"v": [[1, None]]})
    assert [sample["v"] for sample in pack_in_order("src")[0]] == [[1, BIG], [1, None]]


def test_hdf5_strings_are_bytes_if_a_later_one_is_not_text(monkeypatch):
    monkeypatch.setattr(columns, "_BLOCK_ROWS", 1)
    with h5py.File("a.h5", "w") as file:
        file["code"] = np.array([b"ab", b"\xff\0c"])
    assert [sample["code"] for sample in pack_in_order("a.h5")[0]] == [b"ab", b"\xff\0c"]


def test_strings_of_json_stay_strings_beside_a_csv():
    write_tree("src", {"a.csv": "n,far\n1,1e+999\n", "b.jsonl": '{"zip": "12"}\n{"zip": ""}\n', "c.jsonl": "{}\n"})
    samples, _ = pack_in_order("src", layout=Layout(rows="*"))
    assert [sample["zip"] for sample in samples] == [None, "12", "", None]
    assert (samples[0]["n"], samples[0]["far"]) == (1, "1e+999")


def test_what_a_table_loses_is_named():
    write_tree("src", {"a.jsonl": '{"k": 1, "k": 2, "gap": null}\n', "b.csv": "a,a_3,a\n1,2,3\n"})
    pq.write_table(pa.table({"k": [1]}).replace_schema_metadata({"units": "mm"}), "src/c.parquet")
    samples, notes = pack_in_order("src", layout=Layout(rows="*"))
    for words in ("repeated key k", "empty column gap", "metadata units", "became a_3_3"):
        assert words in notes
    assert [samples[1][name] for name in ("a", "a_3", "a_3_3")] == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("keys.jsonl", "".join(f'{{"k{n}": 1}}\n' for n in range(2000)), "2,000 different fields"),
        ("deep.jsonl", "[" * 300 + "]" * 300, "200 deep"),
        ("deeper.jsonl", "[" * 100_000, "nested too deep"),
        ("digits.jsonl", "9" * 5000, "4300 digits"),
        ("name.jsonl", '{"\\ud83d": 1}', "not valid Unicode"),
        ("line.csv", "a,b\n" + "x" * 500_001, "line of more than 500,000"),
        ("wide.csv", "," * 200_000, "200,000 columns"),
        ("cut.jsonl.gz", gzip.compress(b"{}\n" * 99, mtime=0)[:-9], "Cannot read the table"),
    ],
    ids=lambda value: value[:12],
)
def test_limits_of_text(name, content, cause, monkeypatch):
    monkeypatch.setattr(lines, "LONGEST_TEXT_LINE", 500_000)
    with pytest.raises(SourceError, match=cause):
        pack_in_order(write_tree("src", {name: content}))


def test_parquet_that_inflates_hugely(monkeypatch):
    monkeypatch.setattr("aiinfra_data.sources.tables.parquet._FEW_BYTES", 4_000_000)
    column = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 1_000_000])
    write_parquet("a", {"text": column}, compression="zstd", store_schema=False)
    with pytest.raises(SourceError, match="inflates"):
        pack_in_order("src")


def test_the_offered_exclusion_works_when_pasted():
    write_parquet("a", {"v": [1]})
    write_tree("src", {"it's [bad].parquet": "no"})
    offered = cli("pack", "src", "-o", "out", "--workers", 1, status=1).stderr.partition("leave it out with: ")[2]
    cli("pack", "src", "-o", "out", "--workers", 1, *shlex.split(offered))
    assert PackedDataset("out")[0]["v"] == 1
