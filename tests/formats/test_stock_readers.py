"""Other libraries are the oracle for what we write."""

import json
import multiprocessing
import shutil
import subprocess
from pathlib import Path

import duckdb
import lmdb
import numpy as np
import pyarrow.dataset
import pyarrow.parquet
import pytest
import webdataset
from lmdb import verify as lmdb_verify

from aiinfra_data import PackedDataset, ShardReader, pack
from tests.formats.test_contract import ODD_NAMES, mixed_rows
from tests.support import SHAPES, count_local_reads, picture, write_tree


def stock_webdataset(folder):
    return webdataset.WebDataset(sorted(map(str, Path(folder).glob("*.tar"))), shardshuffle=False)


def hugging_face(*arguments, **options):
    import datasets

    return datasets.load_dataset(*arguments, cache_dir="cache", **options)


@pytest.mark.parametrize("pad", [False, True])
def test_webdataset_decodes_pictures_and_labels(pad):
    pack(SHAPES, "out", shard_size=50_001, pad=pad)
    pairs = list(stock_webdataset("out/train").decode("pil").to_tuple("jpg", "cls"))
    assert [label for _, label in pairs] == [sample["label"] for sample in PackedDataset("out", split="train")]
    assert {image.size for image, _ in pairs} == {(48, 48)}


def test_webdataset_and_tar_see_one_sample_for_each_odd_name():
    pack(write_tree("src", ODD_NAMES), "out")
    assert [sample["jpg"] for sample in stock_webdataset("out")] == [sample["image"] for sample in PackedDataset("out")]
    listed = subprocess.run(["tar", "tf", "out/part-00000.tar"], capture_output=True, text=True, check=True)
    names = listed.stdout.split()
    assert (len(set(names)), listed.stderr) == (2 * len(ODD_NAMES), "")
    assert any(name.endswith("-a-scan_1.jpg") for name in names)


def test_webdataset_decodes_every_kind_of_field():
    row = {"image": picture(), "id": "x7", "meta": {"a": 1}, "points": np.eye(2), "score": 0.5, "ok": True, "label": 3}
    pack([row], "out")
    (sample,) = stock_webdataset("out").decode()
    assert (sample["id.txt"], sample["meta.json"], sample["cls"]) == ("x7", {"a": 1}, 3)
    assert sample["numbers.json"] == {"score": 0.5, "ok": True}
    assert np.array_equal(sample["points.npy"], np.eye(2))


@pytest.mark.parametrize(("format_name", "column"), [("wds", "jpg"), ("parquet", "image")])
def test_hugging_face_gives_every_picture_of_a_mixed_folder(format_name, column):
    files = {
        f"{'ab'[n % 2]}/{n}.{'png' if n % 3 == 0 else 'jpg'}": picture((n + 1, 5), "PNG" if n % 3 == 0 else "JPEG")
        for n in range(12)
    }
    pack(write_tree("src", files | {"a/2.txt": "a caption"}), "out", format=format_name)
    loaded = hugging_face("out", split="train")
    assert sorted(row[column].width for row in loaded) == list(range(1, 13))
    assert format_name == "wds" or loaded.features["label"].names == ["a", "b"]


@pytest.mark.parametrize("pad", [False, True])
def test_pyarrow_and_duckdb_open_the_folder(pad):
    pack(mixed_rows(150), "out", format="parquet", shard_size=100_001, pad=pad, shuffle=False)
    table, rows = pyarrow.dataset.dataset("out").to_table(), list(mixed_rows(150))
    for name in ("__key__", "text", "count", "score", "flag", "label", "empty"):
        assert table[name].to_pylist() == [row[name] for row in rows]
    assert [cell and cell["bytes"] for cell in table["image"].to_pylist()] == [row["image"] for row in rows]
    fixed = next(field for field in json.loads(table.schema.metadata[b"aiinfra"])["fields"] if field["name"] == "fixed")
    assert np.array_equal(
        np.frombuffer(table["fixed"][0].as_py(), fixed["dtype"]).reshape(fixed["shape"]), rows[0]["fixed"]
    )
    totals = duckdb.sql("select count(*), sum(label) from 'out/*.parquet'").fetchall()
    assert totals == [(150, sum(row["label"] for row in rows))]


def test_an_empty_key_is_no_missing_key_in_parquet():
    pack([{"__key__": "", "n": 1}], "out", format="parquet", workers=1)
    assert pyarrow.parquet.read_table("out")["__key__"].to_pylist() == [""]


def test_parquet_row_groups_are_small_and_only_chosen_columns_are_fetched(monkeypatch):
    pack(({"image": bytes(100_000), "caption": f"number {n}"} for n in range(300)), "out", format="parquet")
    metadata = pyarrow.parquet.read_metadata("out/part-00000.parquet")
    assert max(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups)) < 9 * 2**20
    fetched = count_local_reads(monkeypatch)
    assert {sample["caption"] for sample in ShardReader("out", fields=["caption"])} == {
        f"number {n}" for n in range(300)
    }
    assert 0 < sum(fetched) < 100_000


def test_many_tiny_rows_with_gaps_stay_in_one_page_a_chunk():
    rows = [{"a": b"x" if n % 3 else None, "flag": n % 2 == 0 or None} for n in range(60_000)]
    pack(rows, "out", format="parquet", shuffle=False)
    assert [sample["a"] for sample in ShardReader("out", shuffle=False)] == [row["a"] for row in rows]


@pytest.mark.parametrize(("count", "pad"), [(1, False), (300, True), (9000, False)])
def test_py_lmdb_finds_every_key_and_can_go_on_writing(count, pad):
    pack(mixed_rows(count), "out", format="lmdb", shuffle=False, pad=pad, shard_size="500KB" if pad else "128MB")
    path, rows = "out/part-00000.lmdb", list(mixed_rows(count))
    assert not lmdb_verify.verify(path, subdir=False)
    with lmdb.open(path, subdir=False, lock=False, map_size=2**28) as database:
        with database.begin() as reading:
            for number, row in enumerate(rows[: int(reading.get(b"__len__"))]):
                found = [reading.get(b"%010d/%s" % (number, name)) for name in (b"__key__", b"image", b"label")]
                assert found == [row["__key__"].encode(), row["image"], b"%d" % row["label"]]
            keys = list(reading.cursor().iternext(values=False))
            assert (keys, len(keys)) == (sorted(keys), database.stat()["entries"])
        with database.begin(write=True) as writing:
            assert writing.delete(keys[0])
            assert writing.put(b"new", bytes(9000))


@pytest.mark.skipif(not shutil.which("mdb_stat"), reason="mdb_stat is not installed")
def test_mdb_stat_opens_a_shard():
    pack(SHAPES, "out", format="lmdb")
    report = subprocess.run(["mdb_stat", "-n", "out/val/part-00000.lmdb"], capture_output=True, text=True, check=True)
    assert "Entries: 91" in report.stdout


def test_two_readers_on_one_lmdb_shard_survive_a_fork():
    pack(SHAPES, "out", format="lmdb")
    readers = [PackedDataset("out", split="val") for _ in range(2)]
    expected = [list(reader) for reader in readers]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: exit([list(reader) for reader in readers] != expected)
    )
    child.start()
    child.join()
    assert child.exitcode == 0
