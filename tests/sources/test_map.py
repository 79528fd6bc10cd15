"""A user's function in a pack. The oracle is the same function in a plain loop."""

import io
import json
import os
import random
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from aiinfra_data import DatasetError, Layout, PackedDataset, SourceError, UsageError, pack, unpack, verify
from aiinfra_data.sources.tables.npy_values import encode_npy
from tests.support import (
    AIINFRA,
    class_files,
    class_names,
    cli,
    cli_json,
    dataset_bytes,
    read_tree,
    run,
    samples_of,
    write_tree,
)

FILES = class_files(12, 100)


def texts(count=20):
    return [{"__key__": f"doc{n}", "text": "word " * n, "n": n} for n in range(count)]


def alone(source, function, output="out", **options):
    return pack(source, output, map=function, workers=1, **options)


def test_a_sample_is_changed_dropped_or_cut_up(format_name):
    def cut(sample):
        n = sample["n"]
        return None if n % 3 == 0 else {"twice": 2 * n} if n % 3 == 1 else ({"twice": -k} for k in range(2))

    report = alone(texts(6), cut, format=format_name)
    found = {key: sample["twice"] for key, sample in samples_of("out").items()}
    assert found == {"doc1": 2, "doc4": 8, "doc2#0": 0, "doc2#1": -1, "doc5#0": 0, "doc5#1": -1}
    assert report.mapped == {"samples": 6, "tried": 6, "dropped": 2, "failed": 0, "made": 6}


def test_random_results_are_the_same_on_any_number_of_workers_and_keep_the_cap():
    size = 300

    def noise(sample):
        return {"noise": np.random.randint(0, 9, size, np.uint16), "pick": random.random()}

    state = random.getstate()
    for workers in (1, 2):
        pack(texts(300), f"out{workers}", map=noise, workers=workers, shard_size="32KB")
    assert random.getstate() == state
    assert dataset_bytes("out1") == dataset_bytes("out2")
    assert max(file.stat().st_size for file in Path("out1").glob("*.tar")) <= 32 * 1024
    alone(texts(300), noise, "reseeded", seed=1)
    assert len({sample["pick"] for name in ("out1", "reseeded") for sample in PackedDataset(name)}) == 600


def test_files_that_pass_through_keep_their_names_and_take_no_scratch_space():
    files = class_files(12, 50_000)
    report = alone(write_tree("src", files), lambda sample: sample | {"size": len(sample["image"])})
    assert report.scratch_bytes < 5000
    assert class_names("out") == {name: name.partition("/")[0] for name in files}
    unpack("out", "back")
    assert read_tree("back").items() >= files.items()


@pytest.mark.parametrize("dtype", ["?", "u2", ">i4", "f2", "f8", "c8", "U3", "M8[s]", "i2,f4"])
def test_arrays_of_unlike_shapes_are_stored_as_numpy_saves_them(dtype):
    grid = np.arange(24).reshape(2, 3, 4).astype(dtype)
    for array in (grid, grid.T, grid[:, ::2], grid[0, 0], grid[:0], grid[0, 0, :1].reshape(()), grid.reshape(4, 6)):
        np.save(saved := io.BytesIO(), array)
        assert encode_npy(array) == saved.getvalue()


def test_a_job_array_writes_what_one_pack_does():
    def twice(sample):
        return [sample, sample | {"image": sample["image"] + b"!"}]

    alone(write_tree("src", FILES), twice, "whole", shard_size="32KB")
    alone("src", twice, shard_size="32KB", tasks=2, scratch="scratch")
    for task in range(2):
        cli("pack-task", "out", "--task", task)
    cli("pack-commit", "out")
    assert len(samples_of("out")) == 2 * len(FILES)
    assert dataset_bytes("out") == dataset_bytes("whole")


def test_a_view_gives_the_function_only_its_own_samples():
    pack(texts(), "all")
    view = PackedDataset("all").subset(0.5)
    alone(view, lambda sample: {"twice": 2 * sample["n"]})
    found = {key: sample["twice"] for key, sample in samples_of("out").items()}
    assert found == {sample["__key__"]: 2 * sample["n"] for sample in view}
    assert len(found) == 10


def test_several_results_share_one_file():
    alone(write_tree("src", FILES), lambda sample: [sample | {"caption": text} for text in "ab"])
    expected = {f"{name}#{n}": data for name, data in FILES.items() for n in (0, 1)}
    assert {key: sample["image"] for key, sample in samples_of("out").items()} == expected
    unpack("out", "back")
    assert read_tree("back").items() >= FILES.items()


def test_what_the_function_prints_stays_out_of_the_result():
    write_tree(".", {"f.py": "print('loading')\ndef f(sample): return print(1) or sample", "src/a.jpg": "a"})
    assert cli_json("pack", "src", "--map", "f.py:f", "--workers", 1)["samples"] == 1


def test_changed_and_unchanged_files_mix_in_one_field():
    changed = {name: data[::-1] for name, data in FILES.items() if name.startswith("c0")}
    alone(write_tree("src", FILES), lambda sample: sample | {"image": changed.get(sample["__key__"], sample["image"])})
    assert {key: sample["image"] for key, sample in samples_of("out").items()} == FILES | changed


def test_changed_labels_never_keep_the_old_names():
    write_tree("src", FILES)
    report = alone("src", lambda sample: sample | {"label": 1 - min(sample["label"], 1)})
    assert (report.classes, "plain numbers" in " ".join(report.notes)) == ([], True)
    alone("src", lambda sample: sample | {"label": "zero"} if sample["label"] == 0 else sample, "named")
    assert class_names("named") == {name: name.partition("/")[0].replace("c0", "zero") for name in FILES}


def test_results_stay_in_their_split_unless_they_name_another():
    rows = [row | {"__split__": "train" if row["n"] else "val"} for row in texts(4)]
    report = alone(rows, lambda sample: {"n": sample["n"], "__split__": "test" if sample["n"] == 3 else None})
    assert report.splits == {"train": 2, "val": 1, "test": 1}


def test_a_holdout_keeps_the_pieces_of_one_sample_together():
    alone(texts(), lambda sample: [{"n": sample["n"]}] * 5, layout=Layout(holdout={"val": 0.25}))
    train, val = ({sample["n"] for sample in PackedDataset("out", split=name)} for name in ("train", "val"))
    assert (len(train), len(val)) == (15, 5)


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (lambda: 1 / 0, r"raised ZeroDivisionError: division by zero \(line \d+ of test_map.py\)"),
        (lambda: sys.exit(3), "raised SystemExit"),
        (lambda: next(iter(())), "raised StopIteration"),
        (lambda: False, "returned False in place of a dict"),
        (lambda: {}, "no value"),
        (lambda: {"n": object()}, "cannot be stored"),
        (lambda: {"n": [b"x", {1}]}, "items of unlike types"),
    ],
)
def test_a_failure_names_the_key_and_follows_on_error(result, cause):
    def picky(sample):
        return result() if sample["n"] == 7 else sample

    with pytest.raises(SourceError, match=f"doc7.*picky.*{cause}"):
        alone(texts(), picky)
    report = alone(texts(), picky, on_error="skip")
    assert ([name for name, _ in report.skipped], len(samples_of("out"))) == (["doc7"], 19)


def test_a_function_that_gives_nothing_or_one_key_twice_is_refused():
    with pytest.raises(SourceError, match="gave nothing for 20 samples"):
        alone(texts(), lambda sample: None)
    with pytest.raises(SourceError, match="Two samples have the key"):
        alone(texts(), lambda sample: sample | {"__key__": "one"})


def test_a_changed_function_is_not_up_to_date():
    for status in ("packed", "up to date"):
        assert alone(texts(), lambda sample: {"text": "a"}).status == status
    with pytest.raises(DatasetError, match="gave other results"):
        alone(texts(), lambda sample: {"text": "b"})


def test_a_dry_run_tries_a_few_samples():
    seen = []
    report = alone(texts(1000), lambda sample: seen.append(sample["n"]) or {"length": 5}, dry_run=True)
    assert (len(seen), seen[-1], report.example["length"], os.path.exists("out")) == (8, 999, 5, False)
    assert alone(texts(300), lambda sample: sample if sample["n"] == 5 else None, dry_run=True).samples == 1


def test_an_append_needs_the_function_and_verify_keeps_the_source():
    def measure(sample):
        return sample | {"size": len(sample["image"])}

    alone(write_tree("src", FILES), measure)
    write_tree("src", class_files(15, 100))
    with pytest.raises(UsageError, match="measure"):
        pack("src", "out", append=True)
    assert alone("src", measure, append=True).samples == 3
    assert [sample["size"] for sample in samples_of("out").values()] == [
        len(sample["image"]) for sample in samples_of("out").values()
    ]
    with pytest.raises(UsageError, match="Keep the source"):
        verify("out", source="src")


def test_what_cannot_be_sent_is_named_and_runs_in_one_process():
    lock = threading.Lock()
    with pytest.raises(UsageError, match=r"cannot be sent.*lock"):
        pack(texts(), "out", map=lambda sample: lock and sample, workers=2)
    assert alone(texts(), lambda sample: lock and sample).samples == 20


@pytest.mark.parametrize(
    ("given", "cause"),
    [("f.py", "FILE.py:NAME"), ("none.py:f", "No such file"), ("bad.py:f", "line 1"), ("f.py:g", "no attribute 'g'")],
)
def test_a_function_that_cannot_be_found_is_named(given, cause):
    write_tree(".", {"f.py": "f = dict", "bad.py": "def f(:", "src/a.jpg": "a"})
    assert cause in cli("pack", "src", "--map", given, "--workers", 1, status=2).stderr


LOGGED = """
import os, signal

class Measure:
    def __init__(self):
        print("load", file=open("log", "a"))
        self.factor = int(open("factor").read())

    def __call__(self, sample):
        print("call", file=open("log", "a"))
        if sample["n"] == 30 and os.path.exists("die"):
            os.kill(0, signal.SIGKILL)
        return {"n": sample["n"] * self.factor + 0 + (sample["n"] == 9 and "ADD_ONE" in os.environ)}
"""


@pytest.mark.parametrize("change", [None, "code", "file", "variable"])
def test_a_killed_pack_keeps_its_work_only_for_the_same_function(change, monkeypatch):
    rows = "".join(json.dumps({"n": n}) + "\n" for n in range(1, 41))
    write_tree(".", {"rows.jsonl": rows, "f.py": LOGGED, "factor": "2", "die": ""})
    command = [*AIINFRA, "pack", "rows.jsonl", "-o", "out", "--map", "f.py:Measure", "--workers", "2", "--scratch", "s"]
    assert subprocess.run(command, start_new_session=True, check=False).returncode == -signal.SIGKILL
    os.remove("die")
    changes = {"code": {"f.py": LOGGED.replace("+ 0", "+ (sample['n'] == 9)")}, "file": {"factor": "3"}}
    write_tree(".", {"log": ""} | changes.get(change, {}))
    if change == "variable":
        monkeypatch.setenv("ADD_ONE", "1")
    run(command)
    expected = [n * (3 if change == "file" else 2) + (change in ("code", "variable") and n == 9) for n in range(1, 41)]
    assert sorted(sample["n"] for sample in PackedDataset("out")) == expected
    log = Path("log").read_text()
    assert log.count("load") <= 2
    assert log.count("call") == 40 if change else log.count("call") < 20
    assert change in ("code", "variable") or not os.listdir("s")


SCRIPT = """
import functools, os, sys, threading
from aiinfra_data import pack

WORDS = {"a", "b", "c", "d"}
threading.Thread(target=threading.Event().wait, daemon=True).start()  # With it, the workers are not forked.

@functools.cache
def model():
    return len(WORDS)

class Add:
    def __call__(self, sample):
        if sample["n"] == 30 and os.path.exists("die"):
            raise ValueError
        return {"n": sample["n"] + model()}

print(pack(({"n": n} for n in range(40)), "out", map=Add, workers=2, scratch="s").notes)
"""


def test_a_script_needs_no_guard_and_goes_on_after_a_failure():
    write_tree(".", {"script.py": SCRIPT, "die": ""})
    assert subprocess.run([sys.executable, "script.py"], check=False, capture_output=True).returncode == 1
    os.remove("die")
    assert "were kept from a run that was stopped" in run([sys.executable, "script.py"]).stdout
    assert sorted(sample["n"] for sample in PackedDataset("out")) == list(range(4, 44))
