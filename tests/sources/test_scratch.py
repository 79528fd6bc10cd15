"""Scratch space in use is never swept, and scratch space that is harmed stops the pack."""

import errno
import fcntl
import os
import shutil
from contextlib import closing
from pathlib import Path

import fsspec
import pytest

from aiinfra_data import StoreError, pack
from aiinfra_data.sources.kinds import choice
from aiinfra_data.sources.scratch import Scratch, remove_lasting_scratch
from tests.support import class_files, samples_of, tar_bytes, write_tree

FILES = class_files(6, 300)


def used_scratch(**options):
    scratch = Scratch("scratch", **options)
    scratch.new_spool().add([b"value"])
    return scratch


def abandon(scratch):
    """Does what the kernel does when the owner is killed."""
    os.close(scratch._descriptor)
    return scratch.folder


def test_only_leftovers_of_our_own_are_swept():
    with closing(used_scratch()) as live:
        lasting, shared, dead = used_scratch(lasting=True), used_scratch(), used_scratch()
        write_tree(shared.folder, ["mine.txt"])
        unlocked = write_tree(f"scratch/aiinfra-scratch-{os.uname().nodename}-99999999-0123abcd", ["0" * 16])
        link = dead.folder.with_name(dead.folder.name[:-8] + "00000000")
        link.symlink_to(write_tree("elsewhere", ["0" * 16]).absolute())
        for scratch in (lasting, shared, dead):
            abandon(scratch)
        Scratch("scratch").close()
        live.require_intact()
        assert set(os.listdir("scratch")) == {
            each.name for each in (live.folder, lasting.folder, shared.folder, unlocked, link)
        }
        assert (os.listdir(shared.folder), os.listdir("elsewhere")) == (["mine.txt"], ["0" * 16])
        remove_lasting_scratch(str(live.folder))
        remove_lasting_scratch(str(lasting.folder))
        assert (live.folder.exists(), lasting.folder.exists()) == (True, False)


def test_a_folder_that_could_not_be_locked_is_never_swept(monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "flock", no_locks)
        scratch = used_scratch()
    Scratch("scratch").close()
    scratch.require_intact()
    scratch.close()
    assert not os.listdir("scratch")


def test_scratch_that_cannot_be_made_fails_only_when_it_is_needed():
    write_tree(".", {"file": b"", "a.tgz": tar_bytes(FILES, "gz")})
    assert pack(write_tree("src", FILES), "out", scratch="file/below", workers=1).samples == 6
    with pytest.raises(StoreError, match="Cannot write the scratch file"):
        pack("a.tgz", "other", scratch="file/below", workers=1, on_error="skip")


def each_file(change):
    def harm():
        for path in list(Path("scratch").rglob("*")):
            if path.is_file() and path.suffix != ".seal" and ".aiinfra" not in path.parts:
                change(path)

    return harm


def rewrite(path):
    later = path.stat().st_mtime_ns + 10**9
    path.write_bytes(b"x" * path.stat().st_size)
    os.utime(path, ns=(later, later))


HARMS = {
    "folder removed": lambda: shutil.rmtree("scratch"),
    "files removed": each_file(Path.unlink),
    "cut": each_file(lambda path: os.truncate(path, 3)),
    "rewritten": each_file(rewrite),
}


@pytest.mark.parametrize("harm", HARMS)
def test_harm_between_two_writes(harm):
    with closing(Scratch("scratch")) as scratch:
        spool = scratch.new_spool()
        spool.add([b"first"])
        HARMS[harm]()
        with pytest.raises(StoreError, match="scratch space was removed or changed"):
            spool.add([b"second"])


def at_url(files):
    memory = fsspec.filesystem("memory")
    root = f"memory://{os.urandom(4).hex()}"
    for name, content in files.items():
        memory.pipe(f"{root}/{name}", content)
    return root


SOURCES = {
    "table": lambda: write_tree("src", {"a.jsonl": '{"text": "one"}\n{"text": "two"}\n'}),
    "compressed tar": lambda: write_tree("src", {"a.tgz": tar_bytes(FILES, "gz")}),
    "downloaded tar": lambda: at_url({"a.tar": tar_bytes(FILES)}),
    "lone downloaded tar": lambda: at_url({"a.tar": tar_bytes(FILES)}) + "/a.tar",
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("source", SOURCES)
def test_harm_after_the_scan(source, harm):
    options = {"scratch": "scratch", "workers": 1, "on_error": "skip", "on_plan": lambda _: HARMS[harm]()}
    with pytest.raises(StoreError, match="scratch space was removed or changed"):
        pack(SOURCES[source](), "out", **options)


@pytest.mark.parametrize("harm", HARMS)
def test_harm_to_a_downloaded_table_before_it_is_read(harm, monkeypatch):
    requested = choice.find_tables
    monkeypatch.setattr(choice, "find_tables", lambda *arguments: HARMS[harm]() or requested(*arguments))
    with pytest.raises(StoreError, match="scratch"):
        pack(at_url({"a.csv": b"a\n1\n2\n3\n"}) + "/a.csv", "out", scratch="scratch", workers=1, on_error="skip")


def test_scratch_inside_the_source_is_not_packed():
    report = pack([write_tree("src", FILES), at_url({"c0/far.jpg": b"x"})], "out", scratch="src/tmp", workers=1)
    assert report.files["found"] == len(samples_of("out")) == 7
