"""Tests that `verify --source` accounts for everything in a source, and vouches for nothing else."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import shutil
import tarfile
import zipfile
from pathlib import Path

import h5py
import lmdb
import pytest

from aiinfra_data import ImageOptions, Layout, SourceError, index, pack, unpack, verify
from aiinfra_data.host.processes import LocalEngine
from aiinfra_data.sources.files import discover
from aiinfra_data.stores import open_store
from aiinfra_data.tools.compare import job
from tests.support import cli, cli_json, flip, picture, read_tree, tar_bytes, write_tree, zip_bytes

FILES = {"a.bin": b"first", "b.bin": b"second"}
APPLE_DOUBLE = b"\0\x05\x16\x07" + bytes(100)


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(job, "LocalEngine", lambda workers: LocalEngine(1))


def packed(files, **options):
    pack(write_tree("src", files), "out", workers=1, **options)


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def counts(source="src"):
    report = verify("out", source=source)
    assert report.can_delete_source == (report.ok and not report.values_only)
    assert not (report.ok and report.not_there)
    return report.restorable, report.values_only, report.not_there


def problems(source="src"):
    report = verify("out", source=source)
    assert not report.ok
    assert not report.can_delete_source
    text = "\n".join(report.problems)
    assert not re.search(r"\s--[a-z]", text)
    return text


@pytest.mark.workers
def test_the_closing_line_gives_the_counts_and_the_verdict():
    packed(FILES)
    line = cli("verify", "out", "--source", "src").stdout
    assert line.endswith(
        "2 restorable byte for byte, 0 there as values only, 0 not there. The source can be deleted.\n"
    )
    write_tree("src", ["c.bin"])
    assert cli("verify", "out", "--source", "src", status=1).stdout.endswith("1 not there. Keep the source.\n")
    assert cli_json("verify", "out")["can_delete_source"] is False


@pytest.mark.workers
def test_rows_pass_but_do_not_free_the_source():
    packed({"a.csv": "x,y\n1,2\n", "README": "hello"})
    assert counts() == (1, 1, 0)
    line = cli("verify", "out", "--source", "src").stdout
    assert "cannot be had back" in line
    assert "can be deleted" not in line


@pytest.mark.parametrize("name", [".snapshots/only.bin", ".zfs/x", "__MACOSX/real.bin", "._notes", "x/Thumbs.db"])
def test_what_pack_passes_over_is_not_there(name):
    packed(FILES)
    write_tree("src", {name: b"precious" * 20})
    assert name in problems()
    assert counts() == (2, 0, 1)


def test_true_litter_and_empty_folders_are_counted_and_pass():
    packed(FILES | {"._a.bin": APPLE_DOUBLE, ".DS_Store": b"\0\0\0\1Bud1" + bytes(99)})
    os.mkdir("src/nothing")
    report = verify("out", source="src")
    assert (report.can_delete_source, report.litter, report.source_files) == (True, 2, 2)
    assert "nothing" in " ".join(report.notes)


def test_special_files_bad_links_and_excluded_files_are_not_there():
    packed(FILES | {"draft.bin": b"x"}, layout=Layout(exclude=["draft*"]))
    os.mkfifo("src/pipe")
    os.symlink("absent", "src/dangling")
    os.symlink("..", "src/up")
    os.symlink("self", "src/self")
    assert counts() == (2, 0, 5)
    assert "draft.bin could not be restored: it is excluded" in problems()


def test_a_fault_in_the_listing_of_pack_cannot_hide(monkeypatch):
    list_folder = discover.list_folder

    def forgetful(*arguments):
        files, *rest = list_folder(*arguments)
        return files.take(slice(1, None)), *rest

    monkeypatch.setattr(discover, "list_folder", forgetful)
    packed({"a.csv": "x,y\n1,2\n", "b.csv": "x,y\n3,4\n"})
    assert counts() == (0, 1, 1)


def test_a_source_that_lost_a_file_or_is_the_wrong_one_fails():
    packed(FILES)
    os.remove("src/a.bin")
    assert problems() == "a.bin is in the dataset, but not in the source."
    os.mkdir("empty")
    for wrong in ("empty", "mistyped"):
        with pytest.raises(SourceError):
            verify("out", source=wrong)


def test_a_dataset_does_not_vouch_for_the_place_where_it_lies():
    index(write_tree("out", {"0.tar": tar_bytes(FILES)}))
    assert "would go with it" in problems("out")
    shutil.copytree("out", "src")
    assert counts() == (2, 0, 0)
    os.remove("out/0.tar")
    os.symlink("../src/0.tar", "out/0.tar")
    assert "would go with it" in problems()


TAR, ZIP = tar_bytes(FILES), zip_bytes(FILES)
MORE_THAN_MEMBERS = {
    "second.tar": (TAR, TAR + tar_bytes({"c.bin": b"c"})),
    "far.tar": (TAR, TAR + bytes(3_000_000) + b"precious"),
    "cut.tar": (TAR, TAR[:2048]),
    "trailing.tar.gz": (gzip.compress(TAR), gzip.compress(TAR) + b"precious"),
    "trailing.tar.bz2": (bz2.compress(TAR), bz2.compress(TAR) + b"precious"),
    "trailing.tar.xz": (lzma.compress(TAR), lzma.compress(TAR) + b"precious"),
    "twin.tar": (TAR, tar_bytes([("a.bin", b"older"), *FILES.items()])),
    "before.zip": (ZIP, zip_bytes({"c.bin": b"c"}) + ZIP),
    "after.zip": (ZIP, ZIP + b"precious"),
    "folder.zip": (ZIP, zip_bytes(FILES | {"folder/": b"precious"})),
    "outside.zip": (ZIP, zip_bytes(FILES | {"../c.bin": b"c"})),
}


@pytest.mark.parametrize("name", MORE_THAN_MEMBERS)
@pytest.mark.parametrize("nested", [False, True])
def test_every_byte_of_an_archive_is_accounted_for(name, nested):
    before, after = (
        {"outer.zip": zip_bytes({name: data})} if nested else {name: data} for data in MORE_THAN_MEMBERS[name]
    )
    packed(before)
    assert counts() == (2, 0, 0)
    write_tree("src", after)
    is_readable = not name.startswith("trailing")
    assert counts() == (2 if is_readable else 0, 0, 1)


def test_a_zip_that_was_written_as_a_stream_passes():
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    with zipfile.ZipFile(pipe := Pipe(), "w") as archive:
        for name, content in FILES.items():
            with archive.open(name, "w", force_zip64=True) as member:
                member.write(content)
    packed({"a.zip": pipe.getvalue()})
    assert counts() == (2, 0, 0)


@pytest.mark.workers
def test_links_in_a_tar_count_as_the_files_that_they_name():
    write_tree("tree", FILES)
    os.symlink("a.bin", "tree/soft.bin")
    os.link("tree/b.bin", "tree/hard.bin")
    with tarfile.open("a.tar", "w") as tar:
        tar.add("tree", ".")
    pack("a.tar", "out", workers=1)
    assert counts("a.tar") == (4, 0, 0)


def test_an_archive_that_was_packed_as_a_value_is_compared_whole():
    packed({"1.zip": ZIP, "more.tar": tar_bytes({"2.zip": ZIP})}, layout=Layout(fields={"data": "{path}.zip"}))
    assert counts() == (2, 0, 0)


@pytest.mark.workers
def test_lmdb_keys_count_as_files_also_in_a_named_database():
    with lmdb.open("src", max_dbs=1) as database, database.begin(write=True) as transaction:
        transaction.put(b"one", bytes(48))
        transaction.put(b"\xff", b"two")
    pack("src", "out", workers=1)
    assert counts() == (1, 1, 0)
    with lmdb.open("src", max_dbs=1) as database, database.begin(write=True) as transaction:
        transaction.put(b"three", b"3", db=database.open_db(b"inner", txn=transaction))
    assert problems() == "inner/three could not be restored: it is not in the dataset."
    pack("src", "out", workers=1, overwrite=True, layout=Layout(label="none"))
    assert counts() == (2, 1, 0)


ROWS = [{"n": 0, "label": "benign"}, {"n": None, "label": "malignant"}]
OTHER_ROWS = {
    "names": jsonl([{"n": 0, "label": "cancer"}, {"n": None, "label": "healthy"}]),
    "none for 0": jsonl([ROWS[0] | {"n": None}, ROWS[1]]),
    "0 for none": jsonl([ROWS[0], ROWS[1] | {"n": 0}]),
    "fewer": jsonl(ROWS[:1]),
    "more": jsonl(ROWS * 2),
    "half written": jsonl(ROWS * 2) + '{"n": ',
    "a column less": jsonl({"label": row["label"]} for row in ROWS),
    "empty": "",
}


@pytest.mark.parametrize("change", OTHER_ROWS)
def test_other_rows_are_not_there(change):
    packed({"a.jsonl": jsonl(ROWS), "b.jsonl": jsonl(ROWS)})
    write_tree("src", {"b.jsonl": OTHER_ROWS[change]})
    assert counts() == (0, 1, 1)
    assert problems().startswith("b.jsonl could not be restored")


def test_of_two_tables_of_one_name_only_an_equal_one_is_there():
    table = ("a.jsonl", jsonl(ROWS).encode())
    packed({"t.tar.gz": tar_bytes([table, table], "gz")})
    assert counts() == (0, 1, 0)
    write_tree("src", {"t.tar.gz": tar_bytes([("a.jsonl", b'{"n": 7}'), table], "gz")})
    assert counts() == (0, 1, 1)


def test_a_table_that_is_gone_fails():
    packed({"a.jsonl": jsonl(ROWS), "b.jsonl": jsonl(ROWS)})
    os.remove("src/b.jsonl")
    assert "b.jsonl/0" in problems()


@pytest.mark.workers
def test_an_hdf5_file_is_there_only_with_its_attributes():
    with h5py.File("a.h5", "w") as file:
        file["x"] = [[1, 2], [3, 4]]
    pack("a.h5", "out", workers=1)
    assert counts("a.h5") == (0, 1, 0)
    with h5py.File("a.h5", "a") as file:
        file["x"].attrs["scale"] = 2
    assert counts("a.h5") == (0, 0, 1)
    pack("a.h5", "out", workers=1, overwrite=True)
    assert counts("a.h5") == (0, 1, 0)
    with h5py.File("a.h5", "a") as file:
        del file["x"].attrs["scale"]
    assert counts("a.h5") == (0, 0, 1)


def test_resized_pictures_are_there_as_values_only():
    packed({"big.jpg": picture((64, 48)), "small.jpg": picture((8, 8))}, images=ImageOptions(resize=16))
    assert counts() == (1, 1, 0)
    write_tree("src", {"big.jpg": picture((64, 48), colour=(0, 0, 200))})
    assert counts() == (1, 0, 1)


@pytest.mark.parametrize(
    ("name", "content"),
    [("classes.txt", None), ("classes.txt", "dog\ncat\n"), ("t.csv", None), ("t.csv", "id,label\na,dog\nb,cat\n")],
)
def test_a_table_or_class_list_outside_the_source_must_be_unchanged(name, content):
    write_tree(".", {"classes.txt": "cat\ndog\n", "t.csv": "id,label\na,cat\nb,dog\n"})
    packed(FILES, layout=Layout(tables=["t.csv"], classes="classes.txt"))
    assert counts() == (2, 0, 0)
    if content is None:
        os.remove(name)
    else:
        Path(name).write_text(content)
    assert "t.csv, classes.txt, which must be unchanged" in problems()


def test_a_table_inside_the_source_moves_with_it():
    packed(FILES | {"t.csv": "id,label\na,cat\nb,dog\n"}, layout=Layout(tables=["src/t.csv"]))
    os.rename("src", "moved")
    assert counts("moved") == (3, 0, 0)


@pytest.mark.workers
def test_a_packed_source_is_compared_by_its_samples_and_nothing_may_lie_beside_it():
    pack(write_tree("loose", {"a.jsonl": jsonl(ROWS)}), "src", workers=1)
    pack("src", "out", format="parquet", workers=1)
    assert counts() == (0, 1, 0)
    write_tree("src", ["a.jsonl", ".aiinfra/journal/set-aside/mine"])
    assert counts() == (0, 1, 2)


def test_a_damaged_packed_source_is_not_there():
    pack(write_tree("loose", FILES), "src", workers=1)
    pack("src", "out", workers=1)
    flip("src/part-00000.tar", Path("src/part-00000.tar").read_bytes().index(b"first"))
    assert counts() == (0, 0, 1)


def test_members_that_an_index_passed_over_are_not_there():
    index(write_tree("src", {"0.tar": tar_bytes({"./a.bin": b"a", "NOTES": b"precious"})}))
    pack("src", "out", workers=1)
    assert counts() == (1, 0, 1)
    unpack("out", "back")
    assert read_tree("back") == {"a.bin": b"a"}


def test_a_source_at_a_url_is_listed_whole(tmp_path):
    store = open_store(f"memory://{tmp_path}/src")
    for name, content in (FILES | {"._a.bin": APPLE_DOUBLE}).items():
        store.write(name, content)
    pack(store.url, "out")
    assert counts(store.url) == (2, 0, 0)
    store.write("._notes", b"precious")
    assert counts(store.url) == (2, 0, 1)


def test_a_file_beside_a_packed_source_at_a_url_is_not_there(tmp_path):
    pack(write_tree("loose", FILES), url := f"memory://{tmp_path}/src")
    pack(url, "out")
    assert counts(url) == (0, 1, 0)
    open_store(url).write("labels.csv", b"precious")
    assert counts(url) == (0, 1, 1)


def test_a_file_that_clashes_with_the_rows_of_unpack_is_not_there():
    packed({"a.jsonl": jsonl(ROWS), "rows": b"mine"})
    assert "rows could not be restored" in problems()


def test_rows_whose_values_unpack_cannot_name_are_not_there():
    with h5py.File("a.h5", "w") as file:
        file["x" * 300] = [[1, 2], [3, 4]]
    pack("a.h5", "out", format="parquet", workers=1)
    assert counts("a.h5") == (0, 0, 1)
