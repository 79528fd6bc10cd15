"""Tests `verify`, `unpack`, `index` and `info` as Python functions."""

import dataclasses
import io
import os
import sys
from pathlib import Path

import pytest

from aiinfra_data import DatasetError, PackedDataset, UsageError, index, info, pack, stage, unpack, verify
from tests.support import AIINFRA, SHAPES, class_files, cli_json, flip, read_tree, run, tar_bytes, write_tree

TAR = tar_bytes({"a.txt": b"one", "b.txt": b"two"})


def test_info_counts_what_lies_on_the_disk():
    pack(SHAPES, "out", shard_size="64KB")
    report, tars = info(Path("out")), list(Path("out").glob("*/*.tar"))
    assert (report.samples, report.shards, report.bytes) == (150, len(tars), sum(tar.stat().st_size for tar in tars))
    assert (report.classes, report.splits["val"]["samples"], report.part) == (["ring", "square", "triangle"], 30, None)
    stage("out", "half", part="1/2")
    assert info("half").part == "1/2"
    assert verify("half").notes == ["Only part 1/2 was staged here."]


def test_a_failed_verification_is_false():
    pack(SHAPES, "out")
    assert verify(Path("out"))
    flip("out/val/part-00000.tar", 3)
    report = verify("out")
    assert (bool(report), report.ok, len(report.problems)) == (False, False, 1)
    with pytest.raises(DatasetError, match="not a packed dataset"):
        verify("absent")


def test_verify_takes_one_source_or_several_but_not_an_empty_list():
    first, second = write_tree("first", class_files(6)), write_tree("second", class_files(3))
    pack(first, "one")
    pack([first, second], "both")
    assert [verify("one", source=source).source_files for source in (None, first, "first")] == [None, 6, 6]
    assert verify("both", source=iter([first, "second"])).source_files == 9
    write_tree(second, ["c0/new.jpg"])
    assert not verify("both", source=[first, second])
    with pytest.raises(UsageError, match="empty"):
        verify("one", source=Path().glob("no such*"))


def test_unpack_writes_to_a_local_folder_only(monkeypatch, tmp_path):
    files = class_files(6)
    pack(write_tree("src", files), "out")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    report = unpack(Path("out"), Path("~/back"))
    assert (report.files, report.bytes) == (6, sum(map(len, files.values())))
    assert read_tree("home/back") == files
    for url in ("memory://back", Path("s3://bucket/back")):
        with pytest.raises(UsageError, match="URL"):
            unpack("out", url)
    assert sorted(os.listdir()) == ["home", "out", "src"]


def test_index_takes_its_splits_from_folders_unless_told_not_to():
    for folder in ("split", "whole"):
        write_tree(folder, {"train/0.tar": TAR, "val/0.tar": TAR})
    assert list(index(Path("split")).splits) == ["train", "val"]
    assert index("whole", splits="none").samples == len(PackedDataset("whole")) == 4
    with pytest.raises(UsageError, match="Give `none`"):
        index("whole", splits=1)


@pytest.mark.parametrize("call", [(info, "tars"), (verify, "tars"), (unpack, "tars", "back"), (index, "tars")])
def test_a_report_is_frozen_and_is_what_the_command_prints(call):
    function, *arguments = call
    index(write_tree("tars", {"0.tar": TAR}))
    report = function(*arguments)
    assert vars(report) == cli_json(function.__name__, *arguments)
    with pytest.raises(dataclasses.FrozenInstanceError):
        report.bytes = 0


@pytest.mark.parametrize("call", [(verify, "tars"), (unpack, "tars", "back"), (index, "tars")])
@pytest.mark.parametrize("progress", [True, False])
def test_the_progress_bar_can_be_turned_off(call, progress, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    function, *arguments = call
    index(write_tree("tars", {"0.tar": TAR}))
    monkeypatch.setattr(sys, "stderr", Terminal())
    function(*arguments, progress=progress)
    assert bool(sys.stderr.getvalue()) == progress


@pytest.mark.parametrize(("encoding", "shown"), [("utf-8", "caf\\udce9, 蓝"), ("latin-1", "caf\\udce9, \\u84dd")])
def test_names_that_the_terminal_cannot_show_are_escaped(encoding, shown):
    pack(write_tree("src", ["caf\udce9/1.jpg", "蓝/1.jpg"]), "out")
    assert shown in run([*AIINFRA, "info", "out"], env=os.environ | {"PYTHONIOENCODING": encoding}).stdout
