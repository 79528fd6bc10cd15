"""Holds views to lists of plain samples that are filtered in Python."""

import os
import pickle
import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow.compute import field, match_substring, scalar

from aiinfra_data import (
    CorruptDataError,
    DatasetError,
    Layout,
    PackedDataset,
    ShardReader,
    UsageError,
    index,
    info,
    pack,
    unpack,
)
from aiinfra_data.base.strings import Strings
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.reading.choosing.sieve import KeySieve
from aiinfra_data.reading.fetch import sweep
from aiinfra_data.reading.fetch.stretches import cut_into_stretches
from aiinfra_data.reading.fetch.table import Table
from aiinfra_data.reading.rows import RowMap
from aiinfra_data.stores import local
from tests.support import (
    class_files,
    count_local_reads,
    dataset_bytes,
    flip,
    numbered_dataset,
    read_tree,
    tar_bytes,
    write_tree,
)

COUNT = 90
ROWS = [
    {
        "__key__": str(n),
        "data": bytes([n]) * (100 + n) if n % 10 else None,
        "text": f"word{n % 4}",
        "score": n / COUNT if n % 9 else None,
        "label": 0 if n < 60 else 1 if n < 80 else 2,
    }
    for n in range(COUNT)
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("views") / "data"
    pack(ROWS, folder, shard_size="48KB", shuffle=False, workers=1, layout=Layout(classes=["a", "b", "c"]))
    return folder


@pytest.fixture
def data(url):
    return PackedDataset(url)


def keys(samples):
    return [sample["__key__"] for sample in samples]


def mask(rule):
    return [rule(n) for n in range(COUNT)]


def test_a_key_is_text_and_a_position_is_a_number(data):
    view = data.where(mask(lambda n: n >= 20))
    assert (view["25"], view[25], view[b"25"], view[np.int64(-1)]) == (ROWS[25], ROWS[45], ROWS[25], ROWS[-1])
    assert ("25" in view, "12" in view, "12" in data, "\ud800" in data, ROWS[25] in view) == (1, 0, 1, 0, 1)
    with pytest.raises(KeyError, match=r"this view has the key '12'.*data\[12\]"):
        view["12"]


@pytest.mark.parametrize("whole_index", [2**20, 1])
def test_a_table_has_keys_numbers_and_sizes_and_other_fields_if_asked(data, whole_index, monkeypatch):
    monkeypatch.setattr(sweep, "_WHOLE_INDEX", whole_index)
    monkeypatch.setattr(sweep, "_INDEX_SLICE", 300)
    view, rows = data.where(mask(lambda n: n % 4 != 1)), [row for n, row in enumerate(ROWS) if n % 4 != 1]
    assert view.table().to_pylist() == [
        {name: row[name] for name in ("__key__", "score", "label")}
        | {"data.bytes": row["data"] and len(row["data"]), "text.bytes": 5}
        for row in rows
    ]
    assert view.table(["data", "text", "score", "label"]).to_pylist() == rows
    with pytest.raises(UsageError, match=r"no field 'txet'.\n.*text"):
        view.table(["txet"])


def test_a_table_gives_arrays_as_lists_and_json_as_text():
    rows = [{"box": np.arange(4).reshape(2, 2) + n, "meta": {"n": n}, "ok": n == 1} for n in range(2)]
    pack(rows, "data", shuffle=False)
    assert PackedDataset("data").table(["box", "meta", "ok"]).drop_columns("__key__").to_pydict() == {
        "box": [[[0, 1], [2, 3]], [[1, 2], [3, 4]]],
        "meta": ['{"n":0}', '{"n":1}'],
        "ok": [False, True],
    }


def test_choosing_needs_no_shard_and_text_is_checked(url):
    shutil.copytree(url, "copy")
    first, *others = sorted(Path("copy").glob("*.tar"))
    flip(first, first.read_bytes().index(b"word1"))
    with pytest.raises(CorruptDataError, match="checksum of 1 "):
        PackedDataset("copy").where(field("text") == "word1")
    for shard in (first, *others):
        shard.unlink()
    # Here "text" is only a value, and "data" only a part of a name.
    view = PackedDataset("copy").where((field("__key__") != "text") & (field("data.bytes") > 150))
    assert view.without("51").subset(20).weighted("balanced").table().num_rows == 20


@pytest.mark.parametrize(
    ("expression", "rule"),
    [
        (field("score") > 0.5, lambda row: (row["score"] or 0) > 0.5),
        (~(field("score") > 0.5), lambda row: (row["score"] or 1) <= 0.5),
        (field("data.bytes").is_null(), lambda row: row["data"] is None),
        (match_substring(field("__key__"), "7"), lambda row: "7" in row["__key__"]),
        (
            (field("text") == "word2") & field("label").isin([1]),
            lambda row: (row["text"], row["label"]) == ("word2", 1),
        ),
        (scalar(True), lambda row: True),
        (field("label") > 5, lambda row: False),
    ],
)
def test_an_expression_chooses_by_any_field_and_null_is_false(url, expression, rule):
    view = PackedDataset(url, fields=["data"], transform=lambda sample: sorted(sample.items())).where(expression)
    assert list(view) == [[("__key__", row["__key__"]), ("data", row["data"])] for row in ROWS if rule(row)]
    assert (view.fields, view.classes) == (["data"], ["a", "b", "c"])
    assert view.table().column_names == ["__key__", "data.bytes"]


@pytest.mark.parametrize("kind", [list, np.array, pa.array, pd.Series, torch.tensor, lambda x: pa.chunked_array([x])])
def test_arrays_of_any_library_choose_and_weight(data, kind):
    assert list(data.where(kind(mask(lambda n: n % 7 == 0)))) == ROWS[::7]
    assert data.weighted(kind(list(range(COUNT)))).view.weights.tolist() == list(range(COUNT))


@pytest.mark.parametrize("kind", [list, pa.array, lambda x: pd.Series(x, dtype="boolean")])
def test_a_missing_entry_is_false(data, kind):
    assert list(data.where(kind(mask(lambda n: n < 2 or None)))) == ROWS[:2]
    assert list(data.where(kind([None] * COUNT))) == []


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("where", field("scroe") > 1, r"scroe.*\nIts columns are: __key__, data, text, score"),
        ("where", field("score") == "high", "does not fit"),
        ("where", field("score"), "gives double"),
        ("where", field(0) == "1", "by its number"),
        ("where", field("text").cast("int64") > 1, "fails on some samples"),
        ("where", "score > 1", "given a str"),
        ("where", lambda sample: True, "given a function"),
        ("where", [1] * COUNT, "not of booleans"),
        ("where", [1, None] * 45, "not of booleans"),
        ("where", [True], "1 entries for 90"),
        ("where", np.ones((COUNT, 1), bool), "shape"),
        ("where", pd.Series([True] * COUNT)[::-1], "out of order"),
        ("only", ["1", "x", "y\n"], r"2 of the 3 keys are not in .*'x', 'y\\n'"),
        ("without", "123", "1 of the 1 keys is not in .*'123'"),
        ("without", [1], "A key is text"),
        *(("subset", size, "a share from") for size in (91, -1, 1.5, True, "1", float("nan"))),
        ("weighted", "text", "balanced, score, label"),
        ("weighted", "score", "10 of the 90 weights.*sample 0"),
        *(("weighted", [1] * 89 + [bad], "1 of the 90 weights.*sample 89") for bad in (-1, None, np.nan, np.inf)),
        ("weighted", [0] * COUNT, "are 0"),
        ("weighted", [1e308] * COUNT, "too large"),
        ("weighted", ["1"] * COUNT, "not of numbers"),
    ],
)
def test_a_wrong_argument_is_refused(data, method, argument, message):
    with pytest.raises(UsageError, match=message):
        getattr(data, method)(argument)


def test_keys_come_in_any_iterable_and_only_without_may_name_one_outside_the_view(data):
    view = data.only(str(n) for n in (70, 12, 3, 12))
    assert keys(view) == ["3", "12", "70"]
    assert keys(data.only("12")) == keys(view.without(np.array(["3", "70", "5"]))) == ["12"]
    assert keys(data.only(view.table()["__key__"])) == keys(view.without([])) == keys(view)
    with pytest.raises(UsageError, match="not in this view"):
        view.only("5")
    assert list(data) == ROWS


def test_keys_that_repeat_or_are_not_utf8():
    odd = os.fsdecode(b"caf\xe9")
    tars = {"0.tar": tar_bytes({"a.bin": b"1", f"{odd}.bin": b"2"}), "1.tar": tar_bytes({"a.bin": b"3"})}
    index(write_tree("tars", tars))
    data = PackedDataset("tars")
    with pytest.raises(UsageError, match="2 samples have the key 'a': those at 0, 2"):
        data["a"]
    assert [sample["bin"] for sample in data.only("a")] == [b"1", b"3"]
    assert data.table()["__key__"].to_pylist() == ["a", "caf\\xe9", "a"]
    for spelling in (odd, b"caf\xe9", "caf\\xe9"):
        assert data[spelling]["bin"] == b"2"
        assert keys(data.without(spelling)) == ["a", "a"]


@settings(max_examples=40)
@given(st.lists(st.binary() | st.binary(min_size=120, max_size=140), min_size=1), st.integers(1, 5))
def test_the_sieve_never_rules_out_one_of_its_keys(names, step):
    sieve = KeySieve(list(map(os.fsdecode, names[::step])))
    assert set(sieve.candidates(Strings.of(names)).tolist()) >= set(range(0, len(names), step))


def test_subsets_are_exact_nested_and_fixed(data):
    small, large = (set(keys(data.subset(size, seed=3))) for size in (0.1, 40))
    assert (len(small), len(large), len(data.subset(1)), len(data.subset(1.0)), len(data.subset(0))) == (
        9,
        40,
        1,
        90,
        0,
    )
    assert small < large != set(keys(data.subset(40, seed=4)))
    # Saved states hold the digest, so neither it nor the choice may change in a later release.
    assert keys(data.subset(4)) == ["28", "54", "85", "86"]
    assert data.subset(4).weighted("balanced").view.digest == "92f2d0fff31995c7"


def test_choosing_keeps_weights_and_balances_again(data):
    assert data.weighted(range(COUNT)).only(["7", "5"]).view.weights.tolist() == [5, 7]
    view = data.weighted("balanced").where(mask(lambda n: n > 50))
    totals = Counter()
    for sample, weight in zip(view, view.view.weights, strict=True):
        totals[sample["label"]] += weight
    assert totals == pytest.approx({0: 1, 1: 1, 2: 1})
    assert (len(view), len(view.only([])), data.view.weights) == (39, 0, None)
    with pytest.raises(UsageError, match="are 0"):
        data.weighted("label").only("0")


def test_balancing_needs_labels():
    pack([{"label": 0}, {"label": -1}], "some")
    pack([{"score": 1}], "none")
    with pytest.raises(UsageError, match="1 of the 2 samples have no label"):
        PackedDataset("some").weighted("balanced")
    with pytest.raises(UsageError, match="needs a field 'label'"):
        PackedDataset("none").weighted("balanced")


def test_the_digest_names_the_choice_and_not_the_way_to_it(data):
    weights = np.ones(COUNT)
    views = [data, data.only("1"), data.only("2"), data.weighted(weights), data.weighted("label")]
    weights[0] = 5
    assert len({view.view.digest for view in views}) == len(views)
    assert data.view.digest is data.subset(1.0).view.digest is None
    assert data.where(field("label") == 0).where(field("__key__") == "1").view.digest == views[1].view.digest
    assert data.weighted([1] * COUNT).view.digest == views[3].view.digest


@pytest.mark.parametrize("weights", ["balanced", np.arange(30) / 7])
def test_a_view_survives_pickling(data, weights):
    view = data.subset(30).weighted(weights)
    assert view[0] == view[view[0]["__key__"]]
    copy = pickle.loads(pickle.dumps(view))
    assert (list(copy), copy.view.digest) == (list(view), view.view.digest)


@settings(max_examples=60)
@given(st.sets(st.integers(0, COUNT - 1), min_size=1), st.lists(st.integers(0, COUNT)), st.integers(1, 30))
def test_a_row_map_gives_the_true_rows_also_of_repeated_ids(url, chosen, draws, widest):
    dataset = StoredDataset.open(url)
    stored = [(number, row) for number, shard in enumerate(dataset.manifest.shards) for row in range(shard.samples)]
    model = [stored[position] for position in sorted(chosen)]
    rows = RowMap(dataset, np.array(mask(chosen.__contains__)))
    ids = np.array(sorted(draw % len(model) for draw in draws), np.int64)
    assert rows.counts.tolist() == [sum(shard == number for shard, _ in model) for number in range(stored[-1][0] + 1)]
    assert [rows.locate(each) for each in range(rows.size)] == model
    assert rows.shards_of(ids).tolist() == [model[each][0] for each in ids]
    pieces = list(rows.pieces(ids, lambda shard: widest))
    assert [(shard, row) for shard, some in pieces for row in some] == [model[each] for each in ids]
    assert all(some[-1] - some[0] < widest for _, some in pieces)


@pytest.mark.parametrize("is_cached", [True, False])
def test_a_sparse_view_reads_little_more_than_its_own_bytes(is_cached, monkeypatch):
    numbered_dataset(60, shard="4MB", size=150_000, shuffle=False)
    monkeypatch.setattr(local, "_is_cached", lambda descriptor, offset: is_cached)
    view, sizes = PackedDataset("data").where([n % 2 == 1 for n in range(60)]), count_local_reads(monkeypatch)
    found = {sample["label"]: sample["data"] for sample in ShardReader(view)}
    assert found == {n: random.Random(n).randbytes(150_000) for n in range(1, 60, 2)}
    assert len(sizes) == 30  # A value that had landed in the wrong place would have been read again.
    assert sum(sizes) < 1.06 * 30 * 150_000
    os.truncate("data/part-00000.tar", 2**20)
    monkeypatch.setattr(StoredDataset, "check_size", lambda dataset, shard: None)  # It is cut after that check.
    with pytest.raises(CorruptDataError, match=r"part-00000\.tar is damaged: it is shorter"):
        list(ShardReader(view))


@pytest.mark.parametrize("room", [2**20, 4000])
def test_a_repeated_value_is_held_once_with_or_without_the_gaps(data, room):
    ids, sizes = np.array([2, 0, 2, 1, 0, 2]), np.full((6, 1), 100)
    table = Table(ids, Strings.blank(6), {}, ids[:, None] * 5000, sizes, sizes)
    (stretch,) = cut_into_stretches(table, data.view.rows, room=room, buffer=2**20, is_local=True)
    apart, size = (5000, 12288) if room > 12288 else (100, 300)
    assert (stretch.places.ravel().tolist(), stretch.size) == ((ids * apart).tolist(), size)


def test_a_pack_of_a_view_keeps_its_samples_classes_and_fields(url, format_name):
    view = PackedDataset(url, fields=["text", "data", "label"]).where(field("label") != 1)
    pack(view, "out", format=format_name, shuffle=False, shard_size="64KB")
    result = PackedDataset("out")
    assert list(result) == [{name: row[name] for name in row if name != "score"} for row in ROWS if row["label"] != 1]
    assert (result.classes, result.fields) == (["a", "b", "c"], ["text", "data", "label"])
    if format_name == "parquet":
        assert pq.read_table("out")["__key__"].to_pylist() == keys(view)


def test_views_of_splits_keep_the_splits_and_the_file_names():
    files = {f"{split}/{name}": content for split in ("train", "val") for name, content in class_files(9).items()}
    pack(write_tree("src", files), "data")
    views = [PackedDataset("data", split=split).where(field("label") == 2) for split in ("train", "val")]
    pack(views, "both")
    unpack("both", "loose")
    kept = {name: content for name, content in read_tree("loose").items() if name.endswith(".jpg")}
    assert kept == {name: content for name, content in files.items() if "/c2/" in name}
    pack(views[1], "one")
    assert list(info("one").splits) == ["val"]
    for output in ("data", "data/val", "data/val/inner"):
        with pytest.raises(UsageError, match="inside the source"):
            pack(views[1], output, overwrite=True)
    with pytest.raises(UsageError, match="only one of each split"):
        pack([views[0], views[0]], "twice")


def test_only_the_same_view_is_up_to_date_on_any_number_of_workers(data):
    assert pack(data.subset(50), "out", shard_size="48KB").status == "packed"
    assert pack(data.only(keys(data.subset(50))), "out", shard_size="48KB").status == "up to date"
    pack(data.subset(50), "parallel", shard_size="48KB", workers=2)
    assert dataset_bytes("parallel") == dataset_bytes("out")
    with pytest.raises(DatasetError, match="different pack"):
        pack(data.subset(50, seed=1), "out", shard_size="48KB")


def test_a_pack_of_a_view_carries_no_table_of_the_samples_that_it_leaves_out():
    pack(write_tree("src", class_files(6) | {"notes.csv": "who,what\nsecret,1\n"}), "data")
    assert b"secret" in b"".join(read_tree("data").values())
    report = pack(PackedDataset("data").subset(2), "out")
    assert b"secret" not in b"".join(read_tree("out").values())
    assert any("notes.csv" in note for note in report.notes)


def test_a_view_at_a_url_is_packed_and_one_of_a_replaced_dataset_is_refused(tmp_path):
    place = f"memory://{tmp_path}/data"
    pack(ROWS, place)
    view = PackedDataset(place).only(["1", "2"])
    pack(view, "out")
    assert sorted(PackedDataset("out"), key=lambda sample: sample["__key__"]) == ROWS[1:3]
    pack(ROWS, place, seed=1, overwrite=True)
    with pytest.raises(DatasetError, match="replaced"):
        pack(view, "other")


def test_a_transform_or_a_subclass_decides_what_is_packed(url):
    class Renamed(PackedDataset):
        def __getitem__(self, position):
            return {"name": super().__getitem__(position)["text"]}

    pack(Renamed(url).only("5"), "first")
    pack(PackedDataset(url, transform=lambda sample: {"name": sample["text"]}).only("5"), "second")
    assert PackedDataset("first")[0]["name"] == PackedDataset("second")[0]["name"] == "word1"


def test_weighted_and_empty_views_are_not_packed(data, url):
    with pytest.raises(UsageError, match="cannot hold the weights"):
        pack(data.weighted("balanced"), "out")
    with pytest.raises(UsageError, match="no samples"):
        pack(data.only([]), "out")
    with pytest.raises(UsageError, match="no fields"):
        pack(PackedDataset(url, fields=[]).subset(1), "out")
    assert not Path("out").exists()
