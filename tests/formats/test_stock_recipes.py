"""The functions that docs/stock-readers.md shows give back what went in."""

import ast
import os
from pathlib import Path
from types import SimpleNamespace

import lmdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from aiinfra_data import pack, remove
from tests.formats.test_contract import ODD_NAMES, mixed_rows
from tests.formats.test_stock_readers import hugging_face, stock_webdataset
from tests.manual.test_examples import blocks
from tests.support import ROOT, comparable, picture, write_tree

KEYS = [*ODD_NAMES, "x" * 700, "a/\\xff\\xfe.jpg", "50%/a\nb", "/rooted/../a", "."]


@pytest.fixture
def recipes():
    """Runs only the page's imports and definitions."""
    page = ast.parse("".join(code for kind, code in blocks(ROOT / "docs/stock-readers.md") if kind == "python"))
    page.body = [node for node in page.body if isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef)]
    names = {}
    exec(compile(page, "stock-readers.md", "exec"), names)
    return SimpleNamespace(**names)


def numbered(keys, first=0):
    return [{"__key__": key, "number": b"%d" % number} for number, key in enumerate(keys, first)]


def rows_with_lists(count):
    for n, row in enumerate(mixed_rows(count)):
        lists = {"frames": [b"%d" % n, b""][: n % 3], "slices": [np.arange(n), np.eye(2)][: n % 3]}
        yield row | (lists if n % 4 else dict.fromkeys(lists))


def plain(row):
    """Makes the arrays in a list comparable too."""
    return comparable(row | {"slices": row["slices"] and [comparable({"item": item}) for item in row["slices"]]})


def test_a_shuffled_tar_gives_true_keys_also_after_changes(recipes):
    pack(numbered(KEYS[:-3]), "out", shard_size="5KB", workers=1)
    pack(numbered(KEYS[-3:], len(KEYS) - 3), "out", append=True, workers=1)
    remove("out", [KEYS[1]], workers=1)
    found = {int(sample["bin"]): recipes.true_key(sample) for sample in stock_webdataset("out").shuffle(9)}
    assert found == {number: key for number, key in enumerate(KEYS) if number != 1}


def test_a_file_that_was_skipped_while_writing_shifts_no_key(recipes):
    source = write_tree("src", {f"{n}.bin": f"{n}.bin" for n in range(12)})
    pack(source, "out", shard_size="5KB", on_error="skip", workers=1, on_plan=lambda _: os.remove("src/4.bin"))
    samples = list(stock_webdataset("out"))
    assert len(samples) == 11
    assert [recipes.true_key(sample) for sample in samples] == [sample["bin"].decode() for sample in samples]


def test_parquet_has_every_key_that_is_utf8_and_its_index_has_all(recipes):
    pack(numbered(KEYS), "out", format="parquet", shuffle=False, workers=1)
    spelled_out = {os.fsdecode(b"a/\xff\xfe.jpg"): "a/\\xff\\xfe.jpg"}
    assert pq.read_table("out")["__key__"].to_pylist() == [spelled_out.get(key, key) for key in KEYS]
    assert recipes.keys_of("out/part-00000.parquet") == KEYS


def test_lmdb_has_every_key():
    pack(numbered(KEYS), "out", format="lmdb", shuffle=False, workers=1)
    with lmdb.open("out/part-00000.lmdb", subdir=False, lock=False) as database, database.begin() as reading:
        assert [os.fsdecode(reading.get(b"%010d/__key__" % row)) for row in range(len(KEYS))] == KEYS


def test_parquet_gives_every_kind_of_value_and_stays_one_table_after_an_append(recipes):
    rows = list(rows_with_lists(40))
    pack(rows[:20], "out", format="parquet", workers=1)
    pack(rows[20:], "out", append=True, workers=1)
    found = [row for shard in Path("out").glob("*.parquet") for row in recipes.read_parquet(shard)]
    assert {row["__key__"]: plain(row) for row in found} == {row["__key__"]: plain(row) for row in rows}
    table = pq.read_table("out").to_pydict()
    assert dict(zip(table["__key__"], table["frames"], strict=True)) == {row["__key__"]: row["frames"] for row in rows}


def test_webdataset_decodes_samples_with_gaps(recipes):
    rows = list(rows_with_lists(20))
    pack(rows, "out", shuffle=False, workers=1)
    for row, sample in zip(rows, stock_webdataset("out").map(recipes.without_missing).decode(), strict=True):
        suffixes = {"meta": "json", "fixed": "npy", "ragged": "npy", "frames": "mp", "slices": "mp"}
        found = {name: sample.get(f"{name}.{suffix}") for name, suffix in suffixes.items()} | sample["numbers.json"]
        found["slices"] = found["slices"] and [recipes.load_npy(item) for item in found["slices"]]
        assert plain(found) == plain({name: row[name] for name in found})


def test_pandas_keeps_large_integers_beside_gaps():
    pack([{"n": 2**60 + 1}, {"n": None}], "out", format="parquet", shuffle=False, workers=1)
    assert pd.read_parquet("out", dtype_backend="pyarrow")["n"][0] == 2**60 + 1


@pytest.mark.parametrize(("format_name", "column"), [("wds", "frames.mp"), ("parquet", "frames")])
def test_hugging_face_gives_lists_of_pictures(format_name, column):
    from datasets import Image, List

    lists = [[picture((3, 5)), picture((4, 5))], None, []]
    pack([{"frames": frames} for frames in lists], "out", format=format_name, shuffle=False, workers=1)
    loaded = hugging_face("out", split="train")
    assert list(loaded[column]) == lists
    assert [frame.width for frame in loaded.cast_column(column, List(Image()))[0][column]] == [3, 4]


def test_short_lists_fill_shards_up_to_the_cap(format_name):
    rows = [{"frames": [b"ab"] * (n % 20) if n % 50 else None} for n in range(3000)]
    pack(rows, "out", format=format_name, shard_size="100KB", workers=1)
    sizes = [shard.stat().st_size for shard in sorted(Path("out").glob("part-*"))]
    assert 0.9 * 102_400 < min(sizes[:-1]) <= max(sizes) <= 102_400


def test_a_list_that_cannot_be_read_is_skipped(format_name):
    lists = [[b"needle" if n == 3 else b"%d" % n] * 3 for n in range(6)]
    pack([{"frames": frames} for frames in lists], "old", format=format_name, shuffle=False, workers=1)
    shard = next(Path("old").glob("part-*"))
    data = bytearray(shard.read_bytes())
    data[data.index(b"needle") - 1] ^= 0x40  # This is a byte of the item's length.
    shard.write_bytes(data)
    report = pack("old", "new", format=format_name, on_error="skip", workers=1)
    assert (report.samples, len(report.skipped)) == (5, 1)
