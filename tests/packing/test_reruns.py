"""Running the same command again finishes the job, or says what changed."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from aiinfra_data import DatasetError, pack
from tests.support import (
    AIINFRA,
    children_of,
    class_files,
    cli,
    cli_json,
    dataset_bytes,
    is_alive,
    read_tree,
    samples_of,
    tar_bytes,
    wait_until,
    write_tree,
)

PACK = ["pack", "src", "-o", "out", "--shard", "32KB", "--workers", "2"]


@pytest.fixture
def under_way(format_name):
    """A pack that has finished three of some fifty shards, and its workers."""
    write_tree("src", class_files(150, size=9000))
    process = subprocess.Popen(
        [*AIINFRA, *PACK, "--format", format_name], stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
    )
    # A receipt is written before its shard too, so each of the two workers may have one that is not final.
    wait_until(lambda: len(list(Path("out/.aiinfra/journal").glob("*.done"))) >= 5)
    process.send_signal(signal.SIGSTOP)
    yield process, children_of(process.pid)
    process.kill()
    process.communicate()


@pytest.mark.parametrize(
    ("victim", "blow", "status", "message"),
    [
        ("parent", signal.SIGKILL, -9, ""),
        ("parent", signal.SIGINT, 130, "Interrupted"),
        ("worker", signal.SIGKILL, 1, "killed by SIGKILL"),
    ],
)
@pytest.mark.parametrize("format_name", ["wds", "parquet", "lmdb"])
def test_an_interrupted_pack_is_finished_to_the_same_bytes(under_way, format_name, victim, blow, status, message):
    process, workers = under_way
    os.kill(process.pid if victim == "parent" else workers[0], blow)
    process.send_signal(signal.SIGCONT)
    errors = process.communicate(timeout=30)[1]
    assert (process.returncode, message in errors, "Traceback" in errors) == (status, True, False)
    wait_until(lambda: not any(map(is_alive, workers)), 10)
    cli("info", "out", status=1)
    report = cli_json(*PACK, "--format", format_name)
    assert report["shards_written"] <= report["shards"] - 3
    pack("src", "unbroken", format=format_name, shard_size="32KB")
    assert dataset_bytes("out") == dataset_bytes("unbroken")


@pytest.mark.parametrize("format_name", ["wds"])
def test_a_second_pack_at_once_is_turned_away(under_way):
    process, _ = under_way
    assert "Another pack" in cli(*PACK, "--overwrite", status=1).stderr
    process.send_signal(signal.SIGCONT)
    assert process.wait(60) == 0
    cli("verify", "out", "--source", "src")


def test_a_finished_pack_is_up_to_date_and_a_lost_shard_is_mended():
    write_tree("src", class_files())
    cli(*PACK)
    before, time = dataset_bytes("out"), Path("out/part-00000.tar").stat().st_mtime_ns
    write_tree("src", [".DS_Store"])
    assert "up to date" in cli(*PACK).stdout
    Path("out/part-00002.tar").unlink()
    assert cli_json(*PACK)["shards_written"] == 1
    assert (dataset_bytes("out"), Path("out/part-00000.tar").stat().st_mtime_ns) == (before, time)


def test_an_edit_of_the_same_size_is_seen():
    write_tree("src", {"a.jpg": "x", "a.cls": "3"})
    os.utime("src/a.cls", (1, 1))
    cli(*PACK)
    write_tree("src", {"a.cls": "7"})
    message = cli(*PACK, status=1).stderr
    assert "source changed" in message
    assert "--overwrite" in message
    cli(*PACK, "--overwrite")
    assert samples_of("out")["a.jpg"]["label"] == 7


def test_changed_options_are_named():
    write_tree("src", class_files(3))
    cli(*PACK)
    assert "seed was 0 and is now 5" in cli(*PACK, "--seed", "5", status=1).stderr


def test_changed_content_of_an_iterable_is_seen():
    pack([{"data": b"one"}], "out")
    assert pack([{"data": b"one"}], "out").status == "up to date"
    with pytest.raises(DatasetError, match="source changed"):
        pack([{"data": b"two"}], "out")


def test_overwrite_plans_first_and_removes_only_its_own_files():
    write_tree("src", {f"train/{name}": data for name, data in class_files().items()})
    cli(*PACK)
    write_tree("out", ["notes.txt"])
    before = read_tree("out")
    cli("pack", "missing", "-o", "out", "--overwrite", status=1)
    assert read_tree("out") == before
    cli("pack", "src/train", "-o", "out", "--overwrite", "--format", "lmdb")
    assert sorted(os.listdir("out")) == [".aiinfra", "notes.txt", "part-00000.lmdb"]


@pytest.mark.parametrize("adopted", [False, True])
def test_overwrite_never_touches_another_tool_s_shards(adopted):
    write_tree("src", class_files(3))
    write_tree("out", {"part-00000.tar": tar_bytes({"0.jpg": b"theirs"})})
    if adopted:
        cli("index", "out")
    before = read_tree("out")
    assert "did not write" in cli(*PACK, "--overwrite", status=1).stderr
    assert read_tree("out") == before


def test_overwrite_never_removes_a_source():
    write_tree("src", class_files(3))
    cli(*PACK)
    cli("pack", "out/part-00000.tar", "-o", "out", "--overwrite", "--format", "lmdb", status=2)
    cli("verify", "out")
