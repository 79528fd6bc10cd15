"""Pack carries all that a source holds, or counts and names it, or refuses."""

import bz2
import errno
import gzip
import io
import os
import random
import resource
import shutil
import subprocess
import tarfile
import warnings
import zipfile
from pathlib import Path
from types import SimpleNamespace

import fsspec
import lmdb
import pyarrow
import pytest

from aiinfra_data import AiinfraError, Layout, SourceError, StoreError, index, pack
from aiinfra_data.sources.files import discover
from tests.support import AIINFRA, class_files, read_tree, samples_of, tar_bytes, write_tree, zip_bytes

SHARD = {f"{number:03}.bin": random.Random(number).randbytes(1500) for number in range(30)}


def quick_pack(source, output="out", **options):
    return pack(source, output, workers=1, **options)


def values(folder="out"):
    return {key: sample["data"] for key, sample in samples_of(folder).items()}


def notes(report):
    return "\n".join(report.notes)


def test_snapshots_and_empty_folders_are_named():
    (write_tree("src", ["a.bin", ".snapshots/1/a.bin", ".snapshots/2/a.bin"]) / "nothing").mkdir()
    report = quick_pack("src")
    assert report.files == {"found": 2, "packed": 1, "extras": 0, "skipped": 1}
    assert ".snapshots" in notes(report)
    assert "nothing" in notes(report)


def test_members_of_one_name_are_named_if_they_differ():
    with zipfile.ZipFile("a.zip", "w") as archive, warnings.catch_warnings(action="ignore"):
        for name, content in [("same.bin", "1"), ("other.bin", "2"), ("same.bin", "1"), ("./other.bin", "3")]:
            archive.writestr(name, content)
    report = quick_pack("a.zip")
    assert (values(), report.files["skipped"]) == ({"same.bin": b"1", "other.bin": b"3"}, 2)
    assert ("other.bin" in notes(report), "same.bin" in notes(report)) == (True, False)


def test_links_in_a_tar_give_what_tar_gives():
    members = [("a.bin", b"old"), ("b.bin", "a.bin"), ("c.bin", "a.bin"), ("a.bin", b"new"), ("c.bin", b"own")]
    with tarfile.open("a.tar", "w") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.LNKTYPE, content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    os.mkdir("stock")
    subprocess.run(["tar", "-xf", "a.tar", "-C", "stock"], check=True)
    assert "a.bin, c.bin" in notes(quick_pack("a.tar", layout=Layout(fields={"data": "{path}"})))
    assert values() == read_tree("stock")


def test_names_that_unpack_cannot_write_are_noted():
    write_tree(".", {"a.zip": zip_bytes({"a.bin": "1", "a.bin/b.bin": "2"}), "b.zip": zip_bytes({"猫" * 90: "3"})})
    assert "a.bin (its name is also" in notes(quick_pack("a.zip", layout=Layout(label="none")))
    assert "255 bytes" in notes(quick_pack("b.zip", "other"))


def test_what_a_dataset_lacks_is_named_when_it_is_the_source():
    write_tree("src", {"a.tar": tar_bytes({"0.bin": b"x", "README": b"y"})})
    index("src")
    write_tree("src", {"late.tar": tar_bytes(SHARD)})
    report = quick_pack("src")
    assert (report.files["skipped"], "late.tar" in notes(report), "a.tar/README" in notes(report)) == (2, True, True)

    quick_pack(
        write_tree("loose", {"train/a.jpg": b"x", "val/a.jpg": b"x", "val/empty.jpg": b""}), "old", on_error="skip"
    )
    write_tree("old", ["val/labels.csv"])
    url = f"memory://{os.urandom(4).hex()}"
    fsspec.filesystem("memory").pipe({f"{url}/{name}": content for name, content in read_tree("old").items()})
    for source in ("old", url):
        report = quick_pack(source, dry_run=True, output="new")
        assert report.left_out == {"beside a packed dataset": 1, "skipped by an earlier pack": 1}
        assert "val/labels.csv" in notes(report)
        assert "val/empty.jpg" in notes(report)


def test_named_databases_in_an_lmdb_file_become_folders():
    with lmdb.open("db", max_dbs=2) as database:
        inner = database.open_db(b"inner")
        with database.begin(write=True) as transaction:
            transaction.put(b"plain", b"x" * 48)
            transaction.put(b"key", b"value", db=inner)
    quick_pack("db", layout=Layout(label="none"))
    assert values() == {"plain": b"x" * 48, "inner/key": b"value"}


def with_hole(data, start, size):
    return data[:start] + bytes(len(data[start : start + size])) + data[start + size :]


WHOLE = tar_bytes(SHARD)
DAMAGED_TARS = {
    "one header": with_hole(WHOLE, 4096, 512),
    "the start": with_hole(WHOLE, 0, 20_000),
    "the end": with_hole(WHOLE, 4800, len(WHOLE)),
    "everything": bytes(len(WHOLE)),
    "a long hole": WHOLE[:4096] + bytes(3 * 2**20) + WHOLE[4096:],
    "a second tar": WHOLE + bytes(2**21) + WHOLE,
    "a long name": with_hole(tar_bytes({"n" * 150 + ".bin": b"x"}), 512, 512),
}


@pytest.mark.parametrize("place", DAMAGED_TARS)
def test_a_tar_with_a_hole_is_refused(place):
    tar = DAMAGED_TARS[place]
    for name, content in {"a.tar": tar, "a.tgz": gzip.compress(tar, 1), "b.tar": tar_bytes({"a.tar": tar})}.items():
        with pytest.raises(SourceError, match="damaged"):
            quick_pack(write_tree(".", {name: content}) / name)
    with pytest.raises(SourceError, match="damaged"):
        index(write_tree("shards", {"a.tar": tar}))


def test_a_padded_tar_is_packed_with_a_note():
    report = quick_pack(write_tree(".", {"a.tar": WHOLE + bytes(2**21)}) / "a.tar")
    assert (report.samples, "are zeros" in notes(report)) == (len(SHARD), True)


def pax_header(size):
    header = tarfile.TarInfo("pax")
    header.type, header.size = tarfile.XHDTYPE, size
    return header.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.zip", zip_bytes({"a.bin": "1"}) + zip_bytes({"b.bin": "2"}), "several zips"),
        ("a.zip", zip_bytes({"a.bin": "1", "b/": "2"}), "name of a folder"),
        ("a.zip", zip_bytes({"a.bin": "1", "d/" * 30_000 + "x": "2"}), "more than 4,096 bytes"),
        ("a.tar", pax_header(2**50) + WHOLE, "too large"),
        ("a.tar", pax_header(2**20) + b"1" * (2**20 - 1) + b"\n" + WHOLE, "damaged"),
    ],
    ids=["joined zips", "folder with content", "long name", "huge header", "digits"],
)
def test_odd_archives_are_refused(name, content, cause):
    with pytest.raises(SourceError, match=cause):
        quick_pack(write_tree(".", {name: content}) / name)


@pytest.fixture
def small_disk(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=2**30, free=200 * 2**20))


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lambda data: pyarrow.compress(data, "zstd", True)])
def test_a_bomb_is_refused_before_it_fills_the_disk(compress, small_disk):
    write_tree(".", {"a.tgz": compress(bytes(2**20)) * 1000})
    with pytest.raises(StoreError, match=r"(?s)Not enough space.*--exclude a\.tgz"):
        quick_pack("a.tgz", on_error="skip")


def test_a_start_that_compresses_well_is_no_bomb(small_disk):
    files = {"a.bin": bytes(34 * 2**20), "b.bin": random.Random(0).randbytes(2**20)}
    assert quick_pack(write_tree(".", {"a.tgz": tar_bytes(files, "gz")}) / "a.tgz", dry_run=True).samples == 2


def test_archives_that_multiply_are_refused(monkeypatch):
    monkeypatch.setattr(discover, "_FREE_MEMBERS", 0)
    inner = zip_bytes({f"{number}.bin": "" for number in range(500)})
    write_tree(".", {"a.tar.xz": tar_bytes({f"{number}.zip": inner for number in range(20)}, "xz")})
    with pytest.raises(SourceError, match="far more members"):
        quick_pack("a.tar.xz")


def test_links_that_multiply_a_tree_are_refused_and_can_be_left_out():
    write_tree("src", ["a.bin"])
    for depth in range(30):
        Path(f"levels/{depth}").mkdir(parents=True)
        for link in "abcdefghijk":
            Path(f"levels/{depth}/{link}").symlink_to(f"../{depth + 1}")
    Path("src/[x]").symlink_to("../levels/0")
    with pytest.raises(SourceError, match=r"(?s)Links multiply.*--exclude '\[\[\]x\]'"):
        quick_pack("src")
    assert quick_pack("src", layout=Layout(exclude=["[[]x]"])).samples == 1


def test_few_descriptors_are_enough():
    write_tree("src", class_files(200, 10))
    limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))  # noqa: E731
    subprocess.run([*AIINFRA, "pack", "src", "-o", "out"], preexec_fn=limit, check=True, capture_output=True)
    assert len(samples_of("out")) == 200


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE, errno.EMFILE])
@pytest.mark.parametrize(
    ("files", "call"),
    [
        (SHARD, "readv"),
        (SHARD, "scandir"),
        ({"a.zip": zip_bytes(SHARD)}, "pread"),
        ({"a.zip": zip_bytes(SHARD, zipfile.ZIP_STORED)}, "preadv"),
        ({"a.tar": WHOLE}, "pread"),
        ({"a.tar": WHOLE}, "preadv"),
    ],
    ids=["file", "folder", "zip", "zip member", "tar", "tar member"],
)
def test_trouble_of_the_machine_is_not_skipped(files, call, number, monkeypatch):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    write_tree("src", files)
    with monkeypatch.context() as patch:
        patch.setattr(os, call, fail)
        with pytest.raises(AiinfraError, match="no fault of the file"):
            quick_pack("src", on_error="skip")


@pytest.mark.parametrize("mount", ["src", "src/c1"])
def test_a_lost_mount_leaves_an_empty_folder_and_is_not_skipped(mount):
    def unmount(_):
        Path(mount).rename("away")
        Path(mount).mkdir()

    with pytest.raises(SourceError, match="cannot see"):
        quick_pack(write_tree("src", class_files(6)), on_error="skip", on_plan=unmount)


def test_a_file_that_is_rewritten_with_its_size_is_not_packed():
    def rewrite(_):
        Path("src/000.bin").write_bytes(bytes(1500))
        os.utime("src/000.bin", (5, 5))

    with pytest.raises(SourceError, match=r"000\.bin: it changed after the scan"):
        quick_pack(write_tree("src", SHARD), on_plan=rewrite)
