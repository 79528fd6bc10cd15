import json
import os
import pty
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from aiinfra_data import CorruptDataError, DatasetError, PackedDataset, UsageError, pack
from aiinfra_data.dataset.manifest import Manifest, Shard
from aiinfra_data.dataset.manifest_file import encode_manifest
from aiinfra_data.host import machine
from tests.support import AIINFRA, SHAPES, class_files, cli, cli_json, flip, read_tree, write_tree


def test_pack_then_info():
    printed = cli("pack", SHAPES, "--shard", "64KB").stdout
    assert "150 found = 150 packed + 0 extras + 0 skipped" in printed
    info = cli_json("info", "shapes-wds")
    assert (info["samples"], info["classes"]) == (150, ["ring", "square", "triangle"])
    assert info["splits"]["train"]["shard_bytes"] == [
        path.stat().st_size for path in sorted(Path("shapes-wds/train").glob("*.tar"))
    ]
    assert "120 samples" in cli("info", "shapes-wds/train").stdout


def test_a_dry_run_writes_nothing():
    assert cli_json("pack", SHAPES, "--dry-run")["splits"] == {"train": 120, "val": 30}
    assert os.listdir() == []


def test_errors_are_json_too():
    assert "does not exist" in cli_json("pack", "missing", status=1)["error"]


def test_shuffling_is_on_unless_turned_off():
    files = class_files()
    pack(write_tree("src", files), "shuffled")
    pack("src", "ordered", shuffle=False)
    assert [sample["__key__"] for sample in PackedDataset("ordered")] == sorted(files)
    assert [sample["__key__"] for sample in PackedDataset("shuffled")] != sorted(files)


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    subprocess.run([*AIINFRA, "pack", SHAPES], stderr=theirs, stdout=subprocess.DEVNULL, check=True)
    assert b"Packing:" in os.read(ours, 65536)
    assert subprocess.run([*AIINFRA, "pack", SHAPES, "-o", "quiet"], capture_output=True).stderr == b""


def test_help_and_import_load_no_heavy_library():
    script = (
        "import sys, aiinfra_data.cli; aiinfra_data.cli.main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "aiinfra_data.cli" in loaded
    assert not {"torch", "pyarrow", "numpy", "h5py"} & set(loaded)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("c0/0.jpg", bytes(3000), "differs"), ("c0/new.jpg", "x", "not in the dataset"), (".secret", "x", "hidden")],
)
def test_verify_names_source_files_that_could_not_be_restored(name, content, cause):
    pack(write_tree("src", class_files(6) | {"README": "hello", ".DS_Store": "junk"}), "out")
    assert cli_json("verify", "out", "--source", "src")["source_files"] == 7
    write_tree("src", {name: content})
    (problem,) = cli_json("verify", "out", "--source", "src", status=1)["problems"]
    assert name in problem
    assert cause in problem


def test_verify_sees_damage_outside_the_values_and_lists_it_all():
    pack(SHAPES, "out", shard_size="64KB", pad=True)
    flip("out/train/part-00000.tar", -1)
    flip("out/val/part-00000.tar", 3)
    assert len(cli_json("verify", "out", status=1)["problems"]) == 2


def test_unpack_finishes_when_run_again_and_replaces_nothing():
    pack(write_tree("src", class_files(6) | {"LICENSE": "free"}), "out")
    cli("unpack", "out", "back")
    Path("back/c0/0.jpg").unlink()
    assert cli_json("unpack", "out", "back")["files"] == 7
    assert read_tree("back") == read_tree("src")
    Path("back/LICENSE").write_text("mine")
    assert "other content" in cli("unpack", "out", "back", status=1).stderr
    assert Path("back/LICENSE").read_text() == "mine"


@pytest.mark.parametrize("key", ["../escaped", "link/escaped", "{here}/escaped"])
def test_unpack_stays_in_its_folder(key):
    pack([{"__key__": key.format(here=Path.cwd()), "data": b"x"}], "out")
    Path("back").mkdir()
    Path("back/link").symlink_to("..")
    assert "leads outside" in cli("unpack", "out", "back", status=1).stderr
    assert sorted(os.listdir()) == ["back", "out"]


def test_unpack_writes_rows_as_jsonl():
    pack([{"text": "hello", "blob": b"\0", "n": 3}], "out")
    cli("unpack", "out", "back")
    row = json.loads(Path("back/rows/part-00000.tar.jsonl").read_text())
    assert (row["text"], row["n"], Path("back", row["blob"]).read_bytes()) == ("hello", 3, b"\0")


def test_splits_must_be_named():
    pack(SHAPES, "out")
    for split in (None, "test"):
        with pytest.raises(UsageError, match="train, val"):
            PackedDataset("out", split=split)
    assert len(PackedDataset("out/val")) == len(PackedDataset("out/val", split="val")) == 30


def test_a_newer_format_is_refused_by_name():
    pack(SHAPES / "val", "out")
    manifest = Path("out/.aiinfra/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    with pytest.raises(DatasetError, match="format version 99"):
        PackedDataset("out")


def test_any_flipped_byte_of_a_manifest_is_noticed():
    pack(SHAPES / "val", "out")
    for offset in range(Path("out/.aiinfra/manifest.json").stat().st_size):
        flip("out/.aiinfra/manifest.json", offset)
        with pytest.raises(DatasetError):
            PackedDataset("out")
        flip("out/.aiinfra/manifest.json", offset)


@pytest.mark.parametrize("name", ["../x.tar", "/x.tar", "a/../../x.tar", ""])
def test_a_name_in_a_manifest_never_leads_outside(name):
    manifest = Manifest("wds", (), shards=(Shard(name, 1, 1, "0", 1, "0"),))
    with pytest.raises(CorruptDataError, match="outside"):
        PackedDataset(write_tree("out", {".aiinfra/manifest.json": encode_manifest(manifest)}))


@pytest.mark.parametrize(
    "limits", [{"cpu.max": "50000 100000"}, {"cpu.cfs_quota_us": "50000", "cpu.cfs_period_us": "100000"}]
)
def test_cgroup_limits_bound_cpus_and_memory(monkeypatch, limits):
    group = write_tree("group", limits | {"memory.max": "1000000"})
    monkeypatch.setattr(machine, "_cgroups", lambda _: [group])
    assert (machine.usable_cpus(), machine.available_memory()) == (1, 1_000_000)
