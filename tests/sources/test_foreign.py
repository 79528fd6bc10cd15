"""Shards that other tools wrote."""

from pathlib import Path

import lmdb
import pytest
import webdataset
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from aiinfra_data import CorruptDataError, PackedDataset, ShardReader, pack
from tests.support import SHAPES, cli, flip, picture, read_tree, samples_of, suggested_commands, tar_bytes, write_tree


def stock_samples(paths):
    found = webdataset.WebDataset(list(map(str, paths)), shardshuffle=False, empty_check=False)
    return [
        {name: value for name, value in each.items() if name not in ("__url__", "__local_path__")} for each in found
    ]


def indexed_samples(folder):
    return [{name: value for name, value in each.items() if value is not None} for each in PackedDataset(folder)]


@pytest.fixture
def tars():
    Path("tars").mkdir()
    with webdataset.ShardWriter("tars/%03d.tar", maxcount=8, verbose=0) as writer:
        for number in range(20):
            writer.write({"__key__": f"s{number}", "jpg": picture((number + 1, 4)), "cls": number % 3, "txt": "é"})
    return sorted(Path("tars").iterdir())


def test_index_adopts_tars_untouched(tars):
    before = read_tree("tars")
    cli("index", "tars")
    assert before.items() <= read_tree("tars").items()
    assert indexed_samples("tars") == stock_samples(tars)
    keys = [each["__key__"] for rank in range(4) for each in ShardReader("tars", rank=rank, world_size=4)]
    assert len(set(keys)) == 20
    flip(tars[0], before["000.tar"].index(b"JFIF"))
    with pytest.raises(CorruptDataError, match=r"000\.tar"):
        list(ShardReader("tars"))


@settings(max_examples=80)
@given(
    st.lists(st.lists(st.sampled_from(["a", "b", ".", "/", "__", ".jpg", ".X"]), min_size=1, max_size=5), max_size=6)
)
def test_index_finds_exactly_what_webdataset_finds(parts):
    names = [name for name in map("".join, parts) if not name.endswith("/")]
    write_tree("tars", {"a.tar": tar_bytes([(name, name.encode()) for name in ["first.jpg", *names]])})
    try:
        expected = stock_samples(["tars/a.tar"])
    except ValueError:
        cli("index", "tars", status=1)
        return
    assume(not any(name.startswith("__") and name != "__key__" for each in expected for name in each))
    cli("index", "tars")
    assert indexed_samples("tars") == expected


def test_webdataset_tars_are_a_source(tars):
    pack("tars", "out", format="parquet")
    found = {(each["image"], each["label"], each["txt"]) for each in samples_of("out").values()}
    assert found == {(each["jpg"], int(each["cls"]), each["txt"]) for each in stock_samples(tars)}


def test_hugging_face_parquet_keeps_pictures_and_class_names():
    pack(SHAPES / "val", "first", format="parquet")
    pack(write_tree("src", {"data.parquet": Path("first/part-00000.parquet").read_bytes()}), "out")
    data = PackedDataset("out")
    assert data.classes == ["ring", "square", "triangle"]
    assert {(each["image"], each["label"]) for each in data} == {
        (each["image"], each["label"]) for each in PackedDataset("first")
    }


def test_lmdb_key_patterns_are_ambiguous_and_a_cut_file_is_refused():
    with lmdb.open("db") as database, database.begin(write=True) as writing:
        for number in range(5):
            writing.put(b"image-%03d" % number, picture((number + 1, 4)) + bytes(5000))
            writing.put(b"label-%03d" % number, b"%d" % (7 * number))
        writing.put(b"num-samples", b"5")
    joined = suggested_commands(cli("pack", "db", "-o", "out", status=2))[0]
    cli(*joined)
    assert samples_of("out")["image-002"]["label"] == 14
    Path("db/data.mdb").write_bytes(Path("db/data.mdb").read_bytes()[:-5000])
    assert "cut short" in cli(*joined, status=1).stderr
