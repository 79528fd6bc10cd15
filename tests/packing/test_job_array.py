import errno
import fcntl
import json
import os
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

from aiinfra_data import SourceError, pack, pack_commit, pack_task
from aiinfra_data.dataset.manifest import MANIFEST
from tests.support import (
    AIINFRA,
    SHAPES,
    class_files,
    cli,
    cli_json,
    dataset_bytes,
    flip,
    stored_files,
    tar_bytes,
    write_tree,
)


def test_tasks_side_by_side_give_the_bytes_of_a_local_pack(minio):
    pack(SHAPES, "local", shard_size="32KB", pad=True)
    planned = cli("pack", SHAPES, "-o", url := minio.new_url(), "--shard", "32KB", "--pad", "--tasks", 3)
    assert "--array 0-2" in planned.stdout
    tasks = [
        subprocess.Popen([*AIINFRA, "pack-task", url], env=os.environ | {"SLURM_ARRAY_TASK_ID": task}) for task in "012"
    ]
    assert [task.wait() for task in tasks] == [0] * 3
    assert cli_json("pack-commit", url)["samples"] == 150
    assert stored_files(url) == dataset_bytes("local")
    assert cli_json("pack-commit", url)["status"] == "up to date"
    assert cli_json("pack-task", url, "--task", 1) == {"shards_written": 0}


def test_the_commit_names_missing_tasks_and_nothing_lists_or_locks(monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    def listing(path, real=os.scandir):
        assert "src" not in os.fsdecode(path).split("/")
        return real(path)

    monkeypatch.setattr(fcntl, "flock", unsupported)
    pack(write_tree("src", class_files(80) | {"README": "extra"}), "local", shard_size="32KB")
    pack("src", "out", shard_size="32KB", tasks=20)
    monkeypatch.setattr(os, "scandir", listing)
    for task in set(range(20)) - {1, 4}:
        pack_task("out", task, workers=1)
    os.remove("out/part-00002.tar")
    assert "3 of 20 tasks have not finished: 1,2,4." in cli("pack-commit", "out", status=1).stderr
    assert not Path("out", MANIFEST).exists()
    assert [pack_task("out", task) for task in (1, 2, 3, 4)] == [1, 1, 0, 1]
    pack_commit("out")
    assert dataset_bytes("out") == dataset_bytes("local")


def test_every_kind_of_value_survives_the_plan_file(format_name):
    rows = [
        {"text": "é" * n or None, "x": n / 3 if n % 2 else None, "ok": n > 4, "big": 2**40 + n, "array": np.arange(n)}
        for n in range(60)
    ]
    pack(rows, "local", format=format_name, shard_size="32KB")
    pack(rows, "out", format=format_name, shard_size="32KB", tasks=2, scratch="shared")
    for task in range(2):
        pack_task("out", task)
    pack_commit("out")
    assert dataset_bytes("out") == dataset_bytes("local")
    assert os.listdir("shared") == []


def test_scratch_must_be_named_and_is_not_left_behind():
    write_tree(".", {"a.tgz": tar_bytes(class_files(9), "gz")})
    assert "--scratch" in cli("pack", "a.tgz", "--tasks", 2, status=2).stderr
    for flags in ([], [], ["--seed", 1, "--overwrite"]):
        cli("pack", "a.tgz", "--tasks", 2, "--scratch", "shared", *flags)
        assert len(os.listdir("shared")) == 1


def test_bad_tasks_plans_and_sources():
    assert "no whole plan" in cli("pack-task", "out", "--task", 0, status=1).stderr
    pack(write_tree("src", class_files(80)), "out", shard_size="32KB", tasks=2, on_error="skip")
    assert "tasks 0 to 1" in cli("pack-task", "out", status=2).stderr
    cli("pack-task", "out", "--task", 2, status=2)
    flip("out/.aiinfra/journal/task-00001.plan", 900)
    assert "damaged" in cli("pack-task", "out", "--task", 1, status=1).stderr
    shutil.rmtree("src")
    with pytest.raises(SourceError, match="cannot see"):
        pack_task("out", 0)


def test_hdf5_attributes_need_no_shared_scratch():
    with h5py.File("a.h5", "w") as file:
        file["x"], file.attrs["title"] = np.ones((3, 2, 2)), "é"
    pack("a.h5", "out", tasks=1, workers=1)
    pack_task("out", 0, workers=1)
    assert pack_commit("out").files == {"found": 1, "packed": 1, "extras": 0, "skipped": 0}
    cli("unpack", "out", "back")
    assert json.loads(Path("back/a.h5.attributes.json").read_text()) == {"/": {"title": "é"}}
