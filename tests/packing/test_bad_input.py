"""Each gives a clear message and its status, and leaves nothing that reads as a dataset."""

import errno
import os
import resource
import subprocess
from pathlib import Path

import pytest

from aiinfra_data import SourceError, StoreError, pack
from aiinfra_data.base.sizes import parse_size
from aiinfra_data.errors import UsageError
from tests.support import AIINFRA, class_files, cli, cli_json, dataset_bytes, read_tree, samples_of, write_tree

BAD_FILES = {
    "empty": lambda path: path.touch(),
    "dangling link": lambda path: path.symlink_to("nowhere"),
    "loop of links": lambda path: path.symlink_to(path.name),
    "leads back": lambda path: path.symlink_to(".."),
    "FIFO": os.mkfifo,
}


def assert_no_dataset(folder="out"):
    assert "not a packed dataset" in cli("info", folder, status=1).stderr
    assert not list(Path(folder).rglob("*-tmp"))


@pytest.mark.parametrize(
    ("name", "cause"), [("missing", "does not exist"), ("empty", "holds no files"), ("litter", "litter")]
)
def test_nothing_to_pack(name, cause):
    Path("empty").mkdir()
    write_tree("litter", [".DS_Store"])
    assert cause in cli("pack", name, "-o", "out", status=1).stderr
    assert not Path("out").exists()


@pytest.mark.parametrize("output", ["src", "src/out", "link/out", "."])
def test_an_output_inside_the_source(output):
    files = read_tree(write_tree("src", ["src/a/1.jpg", "other/a/2.jpg"]))
    Path("link").symlink_to("src")
    assert "inside the source" in cli("pack", "src", "-o", output, "--splits", "1", "--overwrite", status=2).stderr
    assert read_tree("src") == files


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_stops_the_pack_or_is_listed(cause):
    files = class_files(6)
    BAD_FILES[cause](write_tree("src", files) / "c0/bad.jpg")
    message = cli("pack", "src", "-o", "out", status=1).stderr
    assert "c0/bad.jpg" in message
    assert cause in message
    assert_no_dataset()
    report = cli_json("pack", "src", "-o", "out", "--on-error", "skip", status=3)
    assert [skip["name"] for skip in report["skipped"]] == ["c0/bad.jpg"]
    assert report["files"] == {"found": 7, "packed": 6, "extras": 0, "skipped": 1}
    assert samples_of("out").keys() == files.keys()
    assert "c0/bad.jpg" in cli("verify", "out", "--source", "src", status=1).stdout


def test_an_unreadable_file():
    (write_tree("src", class_files(6)) / "c1/1.jpg").chmod(0)
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    command = [*as_user, *AIINFRA, "pack", "src", "-o", "out"]
    failed = subprocess.run(command, capture_output=True, text=True)
    assert (failed.returncode, "c1/1.jpg: it cannot be read (Permission denied)" in failed.stderr) == (1, True)
    assert_no_dataset()
    assert subprocess.run([*command, "--on-error", "skip"], capture_output=True).returncode == 3
    assert len(samples_of("out")) == 5


def test_links_are_followed():
    write_tree("elsewhere", ["cat/1.jpg", "2.jpg"])
    write_tree("src", ["dog/1.jpg"])
    Path("src/cat").symlink_to("../elsewhere/cat")
    Path("src/dog/2.jpg").symlink_to("../../elsewhere/2.jpg")
    pack("src", "out")
    assert {key: sample["image"] for key, sample in samples_of("out").items()} == {
        "cat/1.jpg": b"cat/1.jpg",
        "dog/1.jpg": b"dog/1.jpg",
        "dog/2.jpg": b"2.jpg",
    }


@pytest.mark.parametrize(
    "change", [lambda path: path.write_bytes(bytes(9000)), lambda path: path.write_bytes(b"x"), Path.unlink]
)
def test_a_file_that_changes_after_the_scan(format_name, change):
    files, victim = class_files(), Path("src/c1/1.jpg")
    pad = format_name != "tfrecord"
    options = {"format": format_name, "shard_size": "48KB", "pad": pad, "on_plan": lambda _: change(victim)}
    with pytest.raises(SourceError, match=r"c1/1\.jpg"):
        pack(write_tree("src", files), "out", **options)
    assert_no_dataset()
    report = pack(write_tree("src", files), "skipped", on_error="skip", **options)
    del files["c1/1.jpg"]
    assert ([skip.name for skip in report.skipped], report.samples) == (["c1/1.jpg"], 59)
    assert {key: sample["image"] for key, sample in samples_of("skipped").items()} == files


def test_a_source_that_goes_out_of_sight_is_not_skipped():
    with pytest.raises(SourceError, match="cannot see"):
        pack(write_tree("src", class_files()), "out", on_error="skip", on_plan=lambda _: Path("src").rename("away"))
    assert_no_dataset()
    Path("away").rename("src")
    assert pack("src", "out", on_error="skip").samples == 60


def test_a_disk_that_fills_during_a_write():
    write_tree("src", class_files())
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))  # noqa: E731
    failed = subprocess.run([*AIINFRA, "pack", "src", "-o", "out"], capture_output=True, text=True, preexec_fn=limit)
    assert failed.returncode == 1
    assert "No space to write" in failed.stderr
    assert "part-00000.tar (277,504 bytes needed)" in failed.stderr
    assert_no_dataset()
    pack("src", "out")
    pack("src", "unbroken")
    assert dataset_bytes("out") == dataset_bytes("unbroken")


def test_a_disk_that_fills_at_the_rename(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        with pytest.raises(StoreError, match=r"No space to write .*part-00000\.tar"):
            pack(write_tree("src", class_files()), "out")
    assert_no_dataset()
    assert pack("src", "out").samples == 60


def test_too_little_space_is_seen_before_writing():
    for number in range(2000):
        os.truncate(write_tree("src", [f"{number}.mp4"]) / f"{number}.mp4", 7 * 2**30)
    with pytest.raises(StoreError, match=r"13\.7 TB needed"):
        pack("src", "out", shard_size="8GB")


def test_sizes_are_binary():
    assert {parse_size(text, "--shard") for text in ("128MB", "128MiB", "128m", "134217728", "0.125 GB", 2**27)} == {
        2**27
    }
    for text in ("", "0", "-1MB", "12 parsecs", "MB"):
        with pytest.raises(UsageError):
            parse_size(text, "--shard")
