"""File systems that lack something, imitated by changing what this process's system calls give."""

import errno
import fcntl
import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from aiinfra_data import StoreError, pack, stage
from aiinfra_data.stores import LocalStore, local
from tests.support import SHAPES, class_files, dataset_bytes, numbered_dataset, read_tree, wait_until, write_tree


def refusing(number):
    def call(*paths):
        raise OSError(number, os.strerror(number), paths[0], None, paths[-1])

    return call


def on_first_shard(monkeypatch, action):
    """Does something while the first shard is written under its temporary name."""
    replace, pending = os.replace, [action]

    def replace_later(source, target):
        if target.endswith(".tar") and pending:
            pending.pop()()
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_later)


def test_a_second_node_waits_where_only_files_have_shared_locks(monkeypatch, caplog):
    numbered_dataset(200)  # A pack needs true locks, to tell whose scratch space is in use.
    flock, second = fcntl.flock, []
    monkeypatch.setattr(fcntl, "flock", lambda file, how: stat.S_ISDIR(os.fstat(file).st_mode) or flock(file, how))
    with ThreadPoolExecutor() as node:

        def start_second():
            second.append(node.submit(stage, "data", "copy"))
            wait_until(lambda: "Another machine is writing" in caplog.text or second[0].done())

        on_first_shard(monkeypatch, start_second)
        assert stage("data", "copy", workers=1).status == "staged"
    assert second[0].result().status == "up to date"
    assert dataset_bytes("copy") == dataset_bytes("data")
    assert os.listdir("copy/.aiinfra/journal") == ["stage.json"]


def test_two_nodes_that_share_no_locks_both_finish(monkeypatch):
    numbered_dataset(200)
    monkeypatch.setattr(fcntl, "flock", lambda file, how: None)
    reports = []
    on_first_shard(monkeypatch, lambda: reports.append(stage("data", "copy")))
    reports.append(stage("data", "copy", workers=1))
    assert [report.status for report in reports] == ["staged", "staged"]
    assert dataset_bytes("copy") == dataset_bytes("data")


def test_two_nodes_that_share_no_locks_keep_each_others_splits(monkeypatch):
    files = {f"{split}/{name}": data for split in ("train", "val", "test") for name, data in class_files(6, 99).items()}
    pack(write_tree("src", files), "data")
    stage("data", "expected", split=["train", "val"])
    numbered_dataset(9, "other")
    monkeypatch.setattr(fcntl, "flock", lambda file, how: None)
    on_first_shard(monkeypatch, lambda: stage("data", "copy", split="val"))
    assert stage("data", "copy", split="train", workers=1).splits == ["train", "val"]
    assert dataset_bytes("copy") == dataset_bytes("expected")
    assert stage("data", "copy", split="val").status == "up to date"
    stage("other", "copy", overwrite=True)
    assert dataset_bytes("copy") == dataset_bytes("other")


def test_a_copy_that_takes_no_lock_file_is_up_to_date(monkeypatch):
    stage(numbered_dataset(9), "copy")
    real_open = os.open
    monkeypatch.setattr(
        os, "open", lambda path, how, *mode: refusing(errno.EROFS)(path) if how & os.O_CREAT else real_open(path, how)
    )
    assert stage("data", "copy").status == "up to date"


def test_a_write_that_always_loses_its_file_ends(monkeypatch):
    monkeypatch.setattr(os, "replace", refusing(errno.ESTALE))
    with pytest.raises(StoreError, match="Stale"):
        LocalStore("out").write("file", b"x")


def test_an_output_with_no_rename_points_to_a_url(monkeypatch):
    monkeypatch.setattr(os, "replace", refusing(errno.ENOSYS))
    monkeypatch.setattr(os, "link", refusing(errno.EPERM))
    with pytest.raises(StoreError, match=r"(?s)cannot rename.*s3://"):
        pack(SHAPES, "out")
    assert not read_tree("out")


@pytest.mark.skipif(sys.platform != "linux", reason="fallocate is Linux's")
def test_space_is_set_aside_only_by_the_file_system_itself(monkeypatch):
    monkeypatch.setattr(os, "posix_fallocate", lambda *_: pytest.fail("glibc would write the file twice"))
    monkeypatch.setattr(local, "_fallocate", lambda *_: -1)
    LocalStore("out").write("file", data := os.urandom(2**19 + 5))
    assert Path("out/file").read_bytes() == data
