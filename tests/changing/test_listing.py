"""`ls`, equal files, and `--keys` for unpack and preview."""

import csv
import io
import json
import math
import os
import pty
import random
import subprocess
from pathlib import Path

import pytest
import xxhash

from aiinfra_data import UsageError, info, ls, pack, remove, unpack, update
from aiinfra_data.dataset.equal_files import equal_file_notes
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.tools.preview.job import preview
from tests.support import (
    AIINFRA,
    class_files,
    cli,
    cli_json,
    count_local_reads,
    flip,
    numbered_dataset,
    picture,
    read_tree,
    samples_of,
    write_tree,
)

ODD_NAMES = ["a,b", 'a"b', "a\nb", "a\rb", "a\r\nb", " a", "é", "\udce9", "\\xe8", "a\x1b[2Jb", "a\tb", "a;b"]


def listed(*arguments):
    return list(csv.DictReader(io.StringIO(cli("ls", *arguments).stdout_bytes.decode(), newline="")))


def test_a_listing_says_what_the_files_say_and_needs_no_shard(format_name):
    files = {f"{split}/{name}": data for split in ("train", "val") for name, data in class_files(30).items()}
    pack(write_tree("src", files), "data", format=format_name, shard_size="64KB", workers=1)
    shards = {path: path.read_bytes() for path in Path("data").glob("*/part-*")}
    for path in shards:
        path.unlink()
    rows = listed("data")
    assert list(rows[0]) == ["__key__", "split", "shard", "label", "size", "checksum"]
    assert sorted(row["__key__"] for row in rows) == sorted(files)
    for row in rows:
        data = files[row["__key__"]]
        assert row["__key__"].startswith(f"{row['split']}/c{row['label']}/")
        assert (row["size"], row["checksum"]) == (str(len(data)), xxhash.xxh3_64_hexdigest(data))
        assert data in shards[Path("data", row["split"], row["shard"])]
    assert cli_json("ls", "data")["samples"] == ls("data").to_pylist()
    assert [{name: str(cell) for name, cell in row.items()} for row in ls("data").to_pylist()] == rows
    assert listed("data", "--split", "val") == [row for row in rows if row["split"] == "val"]


def test_fields_keep_their_names_and_floats_their_bits():
    floats = [0.1 + 0.2, 1e-320, -0.0, 1e22, math.inf, None]
    rows = [{"size": each, "split": "x", "shard": n > 2, "checksum": 2**62 + n} for n, each in enumerate(floats)]
    pack(rows, "data", shuffle=False)
    found = listed("data")
    assert list(found[0]) == ["__key__", "split_", "shard_", "size", "shard", "checksum", "size_", "checksum_"]
    assert [repr(float(row["size"]) if row["size"] else None) for row in found] == list(map(repr, floats))
    strict = json.loads(cli("ls", "data", "--json").stdout, parse_constant=pytest.fail)
    assert [row["size"] for row in strict["samples"]][-2:] == ["inf", None]
    Path("list.csv").write_bytes(cli("ls", "data").stdout_bytes)
    before = info("data").fingerprint
    update("data", "list.csv")
    assert info("data").fingerprint == before


def test_odd_keys_come_back_from_a_file_and_never_reach_a_terminal():
    files = {f"c{n % 2}/{name}.jpg": f"file {n}".encode() for n, name in enumerate(ODD_NAMES)}
    pack(write_tree("src", files), "data", workers=1)
    Path("list.csv").write_bytes(cli("ls", "data").stdout_bytes)
    unpack("data", "back", keys="list.csv")
    assert read_tree("back") == files
    Path("list.csv").write_bytes(cli("ls", "data").stdout_bytes.replace(b".tar,1,", b".tar,0,"))
    update("data", "list.csv")
    assert set(ls("data")["label"].to_pylist()) == {0}
    master, terminal = pty.openpty()
    subprocess.run([*AIINFRA, "ls", "data"], stdout=terminal, check=True)
    os.close(terminal)
    shown = b""
    while shown.count(b"\n") <= len(files):
        shown += os.read(master, 2**16)
    os.close(master)
    assert all(line.isprintable() and line.count(",") >= 5 for line in shown.decode().split("\r\n")[:-1])


def test_a_closed_pipe_ends_the_listing_quietly():
    pack(({"n": n} for n in range(20_000)), "data", format="parquet")
    with subprocess.Popen([*AIINFRA, "ls", "data"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"__key__,")
        process.stdout.close()
        assert process.stderr.read() == b""


def test_equal_files_are_reported_listed_and_can_be_removed():
    files = {f"train/a/{n}.jpg": f"picture {n % 8}" for n in range(10)}
    files |= {f"val/a/{n}.jpg": f"picture {n + 5}" for n in range(12)}
    pack(write_tree("src", files), "data", workers=1)
    notes = equal_file_notes(StoredDataset.open("data"))
    assert notes == info("data").notes
    assert notes[0] == "3 pictures of val are also in train."
    assert notes[1].startswith("2 pictures of train are copies of others in train. To list them: aiinfra ls ")
    rows = listed("data", "--equal")
    assert [row["group"] for row in rows] == sorted("01234" * 2)
    assert len({(row["group"], files[row["__key__"]]) for row in rows}) == 5
    assert listed("data", "--equal", "--split", "val") == [row for row in rows if row["split"] == "val"]
    remove("data", [row["__key__"] for row in rows if row["copy"] != "0"])
    assert (info("data").equal_files, info("data").splits["train"]["samples"]) == ([], 8)
    assert (listed("data", "--equal"), ls("data", equal=True).num_rows) == ([], 0)


@pytest.mark.parametrize(
    "sample",
    [
        lambda n: {"image": picture((8, 8 + n)), "mask": picture((99, 99), "BMP"), "gt": picture((99, 99), "BMP")},
        lambda n: {"data": random.Random(n).randbytes(200) if n > 2 else b"", "caption": "A cat. " * 99},
        lambda n: {"answer": b"yes", "n": n},
    ],
)
def test_masks_empty_files_and_short_values_raise_no_alarm(sample):
    pack(map(sample, range(6)), "data")
    assert equal_file_notes(StoredDataset.open("data")) == []


def test_unpack_and_preview_read_only_the_samples_that_are_named(monkeypatch):
    numbered_dataset(60, shard="4MB", size=200_000)
    keys = ["41", "7", "13"]
    needed = {row["shard"] for row in listed("data") if row["__key__"] in keys[:1]}
    write_tree(".", {"keys.txt": "\n".join(keys)})
    reads = count_local_reads(monkeypatch)
    assert cli_json("preview", "data", "--keys", "keys.txt")["keys"] == keys
    assert sum(reads) < 4 * 200_000
    reads.clear()
    assert "first 2 are drawn" in preview("data", keys=keys, samples=2).notes[0]
    expected = samples_of("data")["41"]["data"]
    for path in Path("data").glob("part-*"):
        if path.name not in needed:
            path.unlink()
    reads.clear()
    unpack("data", "back", keys=keys[:1])
    assert 200_000 <= sum(reads) < 2 * 200_000
    assert Path("back/41.data.bin").read_bytes() == expected


def test_other_rows_can_be_unpacked_into_the_same_folder():
    numbered_dataset(5)
    for key in ("1", "3", "1"):
        unpack("data", "back", keys=[key])
    assert sorted(json.loads(path.read_text())["label"] for path in Path("back/rows").iterdir()) == [1, 3]


def test_preview_draws_all_that_are_named_unless_samples_is_given():
    numbered_dataset(40)
    write_tree(".", {"keys.txt": "\n".join(map(str, range(40)))})
    for flags, count in [("", 32), ("--keys keys.txt", 40), ("--keys keys.txt --samples 32", 32)]:
        assert len(cli_json("preview", "data", *flags.split())["keys"]) == count


@pytest.mark.parametrize("call", [unpack, preview])
def test_an_unknown_key_is_an_error_and_nothing_is_written(call):
    with pytest.raises(UsageError, match=r"1 of the 2 keys is not in .*'nine'"):
        call(numbered_dataset(5), "out.png", keys=["1", "nine"])
    assert not Path("out.png").exists()


def test_a_damaged_index_fails_a_listing_but_is_only_a_note_of_info():
    flip(f"{numbered_dataset(5)}/.aiinfra/part-00000.tar.idx", 20)
    assert "is damaged" in cli("ls", "data", status=1).stderr
    report = info("data")
    assert (report.samples, report.class_counts, report.equal_files) == (5, None, None)
    assert "is damaged" in report.notes[0]
    assert info("data", counts=False).notes == []
