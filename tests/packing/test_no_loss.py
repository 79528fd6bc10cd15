"""No command removes what it reads or what it did not write, and one that fails leaves the dataset that was there."""

import errno
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from aiinfra_data import (
    AiinfraError,
    DatasetError,
    ImageOptions,
    Layout,
    PackedDataset,
    ShardReader,
    SourceError,
    StoreError,
    UsageError,
    index,
    pack,
    pack_commit,
    pack_task,
    stage,
    verify,
)
from aiinfra_data.stores import LocalStore
from tests.support import (
    SHAPES,
    class_files,
    cli,
    dataset_bytes,
    flip,
    free_port,
    is_listening,
    numbered_dataset,
    picture,
    read_tree,
    tar_bytes,
    wait_until,
    write_tree,
)

SMALL = {"shard_size": "32KB", "workers": 1}


@pytest.fixture(params=["pack", "stage"])
def put(request):
    """Gives a function that makes the dataset `old` or `new` appear in out/, by one command or the other."""
    write_tree("old", {f"train/{name}": data for name, data in class_files(10).items()})
    write_tree("new", {f"{split}/{name}": data for name, data in class_files(7, 4000).items() for split in "ab"})
    for name in ("old", "new"):
        pack(name, f"{name}-packed", **SMALL)
    if request.param == "pack":
        return lambda name, **options: pack(name, "out", **SMALL, **options)
    return lambda name, **options: stage(f"{name}-packed", "out", workers=1, **options)


def fail_at(monkeypatch, step, error):
    """Makes the given write, move or removal fail, counted from 0. Returns the list of those that were tried."""
    tried = []

    def failing(real):
        def call(store, name, *arguments, **options):
            tried.append(name)
            if len(tried) == step + 1:
                raise error
            return real(store, name, *arguments, **options)

        return call

    for verb in ("write", "move", "delete"):
        monkeypatch.setattr(LocalStore, verb, failing(getattr(LocalStore, verb)))
    return tried


@contextmanager
def forbidden(name):
    """Denies the file to this process, also if it runs as root."""

    def denied(real):
        def call(path, *arguments, **options):
            if not isinstance(path, int) and os.fsdecode(path).endswith(name):
                raise PermissionError(errno.EACCES, "Permission denied")
            return real(path, *arguments, **options)

        return call

    with mock.patch("os.open", denied(os.open)), mock.patch("builtins.open", denied(open)):
        yield


def set_aside(folder="out"):
    return sorted(read_tree(Path(folder, ".aiinfra/journal/set-aside")).values())


def test_an_overwrite_that_stops_at_any_step_leaves_no_wrong_dataset_and_can_be_finished(put, monkeypatch):
    put("old")
    shutil.copytree("out", "before")
    states = []
    for step in range(1000):
        shutil.rmtree("out")
        shutil.copytree("before", "out")
        with monkeypatch.context() as patch:
            tried = fail_at(patch, step, KeyboardInterrupt())
            try:
                put("new", overwrite=True)
            except KeyboardInterrupt:
                assert len(tried) > step
            else:
                break
        if Path("out/.aiinfra/manifest.json").exists():
            whole = {name: data for name, data in dataset_bytes("out").items() if not name.endswith("-tmp")}
            states.append(next(name for name in ("old", "new") if whole == dataset_bytes(f"{name}-packed")))
        else:
            # Before the old dataset is touched, every new shard has been written.
            shards = [name for name in dataset_bytes("new-packed") if name.endswith(".tar")]
            assert all(f".aiinfra/journal/incoming/{name}.new" in tried for name in shards)
        put("new", overwrite=True)
        assert dataset_bytes("out") == dataset_bytes("new-packed")
        assert not set_aside()
    assert states.count("old") > 8


def test_waiting_shards_are_hidden_from_other_tools(put, monkeypatch):
    put("old")
    shards = sorted(Path("out").rglob("*.tar"))
    fail_at(monkeypatch, 8, StoreError("The disk is gone."))
    with pytest.raises(StoreError, match="gone"):
        put("new", overwrite=True)
    assert list(Path("out").rglob("*.tar.new"))
    assert sorted(Path("out").rglob("*.tar")) == shards


@pytest.mark.parametrize("victim", ["part-00001.tar", ".aiinfra/part-00001.tar.idx", ".aiinfra/manifest.json"])
@pytest.mark.parametrize("same_size", [False, True])
def test_a_foreign_file_under_one_of_our_names_stops_an_overwrite(put, victim, same_size):
    put("old")
    path = Path("out/train", victim)
    status = path.stat()
    path.write_bytes(b"x" * (status.st_size if same_size else 9))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    before = dataset_bytes("out")
    with pytest.raises(DatasetError, match=f"did not write.*{victim}"):
        put("new", overwrite=True)
    assert dataset_bytes("out") == before


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("victim", ["part-00001.tar", ".aiinfra/manifest.json"])
def test_a_repair_sets_aside_what_it_finds(put, victim, overwrite, caplog):
    put("old")
    write_tree("out/train", {victim: "my only copy"})
    put("old", overwrite=overwrite)
    assert dataset_bytes("out") == dataset_bytes("old-packed")
    assert set_aside() == [b"my only copy"]
    assert "set-aside" in caplog.text


def test_with_no_room_for_both_the_old_dataset_goes_first_but_only_if_the_new_one_then_fits(put, monkeypatch, caplog):
    def with_capacity(capacity):
        def usage(_):
            return shutil._ntuple_diskusage(capacity, 0, capacity - sum(map(len, read_tree("out").values())))

        monkeypatch.setattr(shutil, "disk_usage", usage)

    put("old")
    with_capacity(sum(map(len, read_tree("out").values())))
    with pytest.raises(StoreError, match="Not enough space"):
        put("new", overwrite=True)
    assert dataset_bytes("out") == dataset_bytes("old-packed")
    with_capacity(100_000)
    put("new", overwrite=True)
    assert dataset_bytes("out") == dataset_bytes("new-packed")
    assert "removed first" in caplog.text


def test_a_job_array_replaces_a_dataset_only_at_its_commit():
    before = dataset_bytes(numbered_dataset(40, "out"))
    pack(write_tree("src", class_files(30)), "local", **SMALL)
    pack("src", "out", tasks=2, overwrite=True, **SMALL)
    pack_task("out", 0, workers=1)
    with pytest.raises(DatasetError, match="not finished: 1"):
        pack_commit("out")
    pack_task("out", 1, workers=1)
    assert dataset_bytes("out") == before
    assert [pack_commit("out").status for _ in range(2)] == ["packed", "up to date"]
    assert dataset_bytes("out") == dataset_bytes("local")


def test_staging_a_damaged_source_leaves_the_old_copy():
    before = dataset_bytes(stage(numbered_dataset(20, "small"), "copy").destination)
    flip(f"{numbered_dataset(70)}/part-00003.tar", 600)
    with pytest.raises(DatasetError, match="damaged"):
        stage("data", "copy", overwrite=True)
    assert dataset_bytes("copy") == before


@pytest.mark.parametrize("way", ["link to a file", "link to the folder", "link in a linked folder", "table"])
def test_pack_never_removes_what_it_reads(way):
    pack([{"file_name": "a.jpg", "n": 1}], "out", format="parquet", workers=1)
    write_tree("src", {"b.jsonl": '{"n": 2}'} if way != "table" else ["a.jpg"])
    shard, layout = Path("out/part-00000.parquet").absolute(), Layout(exclude=".aiinfra")
    if way == "link to a file":
        Path("src/rows.parquet").symlink_to(shard)
    elif way == "link to the folder":
        Path("src/rows").symlink_to(shard.parent)
    elif way == "link in a linked folder":
        Path("elsewhere").mkdir()
        Path("elsewhere/rows.parquet").symlink_to(shard)
        Path("src/rows").symlink_to(Path("elsewhere").absolute())
    else:
        layout = Layout(tables="out/*.parquet")
    before = read_tree("out")
    with pytest.raises(UsageError, match="a source of this command"):
        pack("src", "out", layout=layout, overwrite=True, workers=1)
    assert read_tree("out") == before


def test_a_hard_link_keeps_a_source_safe_and_is_no_obstacle():
    pack([{"n": 1}], "out", format="parquet", workers=1)
    Path("src").mkdir()
    os.link("out/part-00000.parquet", "src/part-00000.parquet")
    before = read_tree("src")
    pack("src", "out", overwrite=True, workers=1)
    assert read_tree("src") == before


@pytest.fixture
def web_server():
    port = free_port()
    command = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as server:
        wait_until(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}"
        server.kill()


def test_stage_never_removes_its_source(web_server):
    pack(SHAPES, "data", shard_size="64KB", workers=1)
    stage("data", "copy")
    Path("alias").symlink_to("copy")
    shutil.copytree(Path("copy/val").absolute(), "farm", copy_function=os.symlink)
    before = read_tree("copy")
    attempts = [("copy/train", None), ("copy", "0/2"), ("alias", "0/2"), ("farm", None), (f"{web_server}/copy", "0/2")]
    for source, part in attempts:
        with pytest.raises(UsageError, match="a source of this command"):
            stage(source, "copy", part=part, overwrite=True)
        assert read_tree("copy") == before


def test_pack_never_removes_a_source_that_it_reads_from_a_server(web_server):
    before = read_tree(numbered_dataset(20))
    with pytest.raises(UsageError, match="a source of this command"):
        pack(f"{web_server}/data", "data", format="lmdb", overwrite=True, workers=1)
    assert read_tree("data") == before


def test_a_failed_index_leaves_the_dataset():
    write_tree("tars", {"0.tar": tar_bytes({"a.bin": b"1"})})
    index("tars")
    before = read_tree(write_tree("tars", {"1.tar": b"no tar" * 999}))
    with pytest.raises(SourceError):
        index("tars")
    assert read_tree("tars") == before


def test_index_leaves_a_packed_folder_below_it_alone():
    numbered_dataset(9, "tars/train")
    before = read_tree("tars")
    with pytest.raises(DatasetError, match="written by aiinfra-pack"):
        index("tars")
    assert read_tree("tars") == before


def test_preview_replaces_only_a_preview():
    write_tree(".", {"photo.png": picture(kind="PNG")})
    assert "not an earlier preview" in cli("preview", numbered_dataset(9), "-o", "photo.png", status=1).stderr
    assert Path("photo.png").read_bytes() == picture(kind="PNG")
    for samples in (9, 1):
        cli("preview", "data", "--samples", samples)


@pytest.mark.parametrize(("first", "second"), [(None, 0), (0, None), (None, False), (None, 0.0)])
def test_a_number_that_appears_or_goes_is_a_change(first, second):
    kind = type(first if second is None else second)
    pack([{"n": kind(1)}, {"n": first}], "out", shuffle=False)
    with pytest.raises(DatasetError, match="different pack"):
        pack([{"n": kind(1)}, {"n": second}], "out", shuffle=False)


@pytest.mark.parametrize("name", ["c1/4.jpg", "more.tar"])
@pytest.mark.parametrize("on_error", ["skip", "fail"])
def test_a_rerun_tries_skipped_files_again(name, on_error):
    write_tree("src", class_files(30) | {"more.tar": tar_bytes({"c0/99.jpg": b"1"})})
    with forbidden(name):
        for status in ("packed", "up to date"):
            report = pack("src", "out", on_error="skip", **SMALL)
            assert (report.status, report.samples, [skip.name for skip in report.skipped]) == (status, 30, [name])
    report = pack("src", "out", on_error=on_error, **SMALL)
    assert (report.status, report.skipped) == ("packed", [])
    pack("src", "unbroken", **SMALL)
    assert dataset_bytes("out") == dataset_bytes("unbroken")
    assert not set_aside()


def test_a_rerun_without_the_check_does_not_bring_broken_pictures_in():
    write_tree("src", {"1.jpg": picture(), "2.jpg": b"broken"})
    pack("src", "out", images=ImageOptions(check=True), on_error="skip", workers=1)
    with pytest.raises(AiinfraError, match="different pack"):
        pack("src", "out", workers=1)
    assert len(PackedDataset("out")) == 1
    assert verify("out")


@pytest.mark.parametrize("first_skipped", ["c1/4.jpg", "more.tar"])
def test_a_rerun_never_drops_a_sample_that_the_dataset_holds(first_skipped):
    write_tree("src", class_files(6) | {"more.tar": tar_bytes({"c0/99.jpg": b"1"})})
    with forbidden(first_skipped):
        pack("src", "out", on_error="skip")
    before = dataset_bytes("out")
    with forbidden("c0/3.jpg"), pytest.raises(SourceError, match=r"(?s)left as it is.*c0/3\.jpg"):
        pack("src", "out", on_error="skip")
    assert dataset_bytes("out") == before
    assert pack("src", "out", on_error="skip").samples == 7


def test_a_mount_that_is_lost_behind_links_is_no_bad_file():
    shutil.copytree(write_tree("mount", class_files(9)).absolute(), "src", copy_function=os.symlink)
    write_tree("src", ["c0/real.jpg"])
    with pytest.raises(SourceError, match="cannot see"):
        pack("src", "out", on_error="skip", on_plan=lambda _: os.rename("mount", "away"))


@pytest.mark.parametrize("kind", [PackedDataset, ShardReader])
def test_pack_never_replaces_the_dataset_of_the_reader_that_it_is_given(kind):
    pack(SHAPES, "data")
    before = read_tree("data")
    with pytest.raises(UsageError, match="a source of this command"):
        pack(kind("data", split="val"), "data", overwrite=True)
    assert read_tree("data") == before


def test_a_split_that_is_a_link_into_another_dataset_is_not_replaced(put):
    put("old")
    shutil.rmtree("out/train")
    Path("out/train").symlink_to("../old-packed/train")
    before = read_tree("old-packed")
    with pytest.raises(UsageError, match="a link into the dataset"):
        put("new", overwrite=True)
    assert read_tree("old-packed") == before


def test_a_reader_of_a_part_learns_that_another_part_took_its_place():
    stage(numbered_dataset(70), "copy", part="0/2")
    reader = ShardReader("copy", rank=0, world_size=2)
    stage("data", "copy", part="1/2", overwrite=True)
    with pytest.raises(DatasetError, match="was replaced"):
        list(reader)
