"""What every store must do, and every job on top of it."""

import random
import zipfile

import pytest

from aiinfra_data import CorruptDataError, PackedDataset, ShardReader, SourceError, pack, stage
from aiinfra_data.errors import FileConflictError, MissingFileError
from aiinfra_data.stores import open_store
from aiinfra_data.stores.stream import StoredStream
from tests.support import SHAPES, cli, cli_json, dataset_bytes, read_tree, stored_files, write_tree, zip_bytes

DATA = random.Random(0).randbytes(300_001)


@pytest.fixture
def store(new_url):
    return open_store(new_url())


def names(files):
    return sorted(file.name for file in files)


@pytest.mark.parametrize("data", [b"", b"x", DATA], ids=len)
def test_a_file_comes_back_and_can_be_replaced(store, data):
    store.write("a/b c é+.bin", b"old")
    store.write("a/b c é+.bin", data)
    assert store.read("a/b c é+.bin") == store.below("a").read("b c é+.bin") == data
    assert [(file.name, file.size) for file in store.list(recursive=True)] == [("a/b c é+.bin", len(data))]
    assert store.size("a/b c é+.bin") == len(data)


def test_ranges_end_at_the_end_of_the_file(store):
    store.write("f", DATA)
    for offset, size in [(0, 10), (4096, 290_000), (300_000, 50), (300_001, 5), (400_000, 5), (7, 0)]:
        buffer = memoryview(bytearray(size))
        assert buffer[: store.read_into("f", offset, buffer)] == DATA[offset : offset + size]


def test_what_is_missing(store):
    store.write("folder/file", b"1")
    assert [store.size(name) for name in ("no", "folder", "", "folder/file/below")] == [None] * 4
    assert store.list("no") == store.below("no").list(recursive=True) == []
    store.delete("no")
    with pytest.raises(MissingFileError):
        store.read("no")
    with pytest.raises(MissingFileError):
        store.read_into("no", 0, memoryview(bytearray(1)))


def test_an_exclusive_write_keeps_the_first_file(store):
    store.write("f", b"first", exclusive=True)
    with pytest.raises(FileConflictError):
        store.write("f", b"second", exclusive=True)
    assert stored_files(store.url) == {"f": b"first"}


def test_listing_and_deleting(store):
    for name in ("top", "a/1", "a/.2", "a/b/3", "ab/4"):
        store.write(name, b"1")
    store.delete("a/1")
    assert names(store.list()) == ["top"]
    assert names(store.list("a")) == ["a/.2"]
    assert names(store.list("a", recursive=True)) == ["a/.2", "a/b/3"]
    assert store.below("top").size("") == 1


def test_a_move_replaces_its_target_and_makes_its_folder(store):
    store.write("a/é +", DATA)
    store.write("b/old", b"old")
    store.move("a/é +", "b/old")
    store.move("b/old", "c/d/new")
    assert stored_files(store.url) == {"c/d/new": DATA}


def test_an_overwrite_that_fails_leaves_the_dataset_and_one_that_succeeds_replaces_it(new_url):
    pack([{"n": 1}], url := new_url(), workers=1)
    stage(url, copy := new_url())
    before = stored_files(url)
    write_tree(".", {"bad.zip": zip_bytes({"a.bin": b"good" * 9}, zipfile.ZIP_STORED).replace(b"goodg", b"bad!g", 1)})
    with pytest.raises(SourceError, match="CRC"):
        pack("bad.zip", url, overwrite=True, workers=1)
    assert stored_files(url) == before
    pack([{"n": 2}], url, overwrite=True, workers=1)
    stage(url, copy, overwrite=True)
    assert stored_files(copy) == stored_files(url)
    assert PackedDataset(copy)[0]["n"] == 2


def test_a_stream_that_fails_leaves_nothing(store):
    source = open_store(write_tree("src", {"f": DATA}))
    store.write("good", StoredStream(source, "f", len(DATA), read_size=65536))
    with pytest.raises(CorruptDataError):
        store.write("bad", StoredStream(source, "f", len(DATA), "0" * 16, read_size=65536))
    assert stored_files(store.url) == {"good": DATA}


@pytest.mark.workers
def test_pack_writes_the_same_bytes_everywhere_and_every_command_reads_them(new_url):
    url = new_url()
    pack(SHAPES, "local", shard_size="128KB")
    cli("pack", SHAPES, "-o", url, "--shard", "128KB")
    assert stored_files(url) == dataset_bytes("local")
    assert cli_json("pack", SHAPES, "-o", url, "--shard", "128KB")["status"] == "up to date"
    assert cli_json("info", url)["samples"] == 150
    cli("verify", url, "--source", SHAPES)
    assert list(ShardReader(url, split="train")) == list(ShardReader("local", split="train"))
    assert PackedDataset(url, split="val")[3] == PackedDataset("local", split="val")[3]
    cli("unpack", url, "back")
    assert read_tree("back") == read_tree(SHAPES)


def test_stage_in_every_direction(new_url):
    pack(SHAPES, "local", shard_size="128KB")
    first, second = new_url(), new_url()
    for source, destination in [("local", first), (first, second), (second, "back")]:
        assert stage(source, destination).status == "staged"
        assert stage(source, destination).status == "up to date"
        assert stored_files(destination) == dataset_bytes("local")


def test_a_folder_a_zip_or_a_dataset_there_is_a_source(new_url):
    files = {"cat/1.jpg": b"c", "dog/1.jpg": b"d", "README": b"r", ".hidden": b"h"}
    store = open_store(new_url())
    for name, data in {**{f"pets/{name}": data for name, data in files.items()}, "all.zip": zip_bytes(files)}.items():
        store.write(name, data)
    pack(write_tree("src", files), "expected")
    stage("expected", f"{store.url}/packed")
    for source, output in [("pets", "pets-wds"), ("all.zip", "all-wds"), ("packed", "packed-wds")]:
        cli("pack", f"{store.url}/{source}")
        assert sorted(PackedDataset(output), key=str) == sorted(PackedDataset("expected"), key=str)
        assert cli_json("pack", f"{store.url}/{source}")["status"] == "up to date"
    cli("verify", "pets-wds", "--source", f"{store.url}/pets", status=1)  # The hidden file is not in it.
    store.write("pets/cat/1.jpg", b"C")
    assert "source changed" in cli("pack", f"{store.url}/pets", status=1).stderr
    assert "does not exist" in cli("pack", f"{store.url}/absent", status=1).stderr
