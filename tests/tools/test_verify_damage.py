"""Tests that `verify --source` comes to an end on a damaged archive, and does not vouch for it."""

import bz2
import gzip
import io
import lzma
import random
import shutil
import tarfile

import pytest

from aiinfra_data import AiinfraError, pack, verify
from aiinfra_data.host.processes import LocalEngine
from aiinfra_data.tools.compare import job
from tests.support import tar_bytes, write_tree, zip_bytes

FILES = {"a.bin": b"first" * 20, "b.bin": b"second" * 20}
TAR = tar_bytes(FILES)
SECOND_HEADER = TAR.index(b"b.bin")
WRAPPERS = {
    "x.tar": bytes,
    "x.tgz": gzip.compress,
    "x.tbz2": bz2.compress,
    "x.txz": lambda tar: lzma.compress(tar, preset=0),
    "x.zip": lambda tar: zip_bytes({"y.tar": tar}),
}


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(job, "LocalEngine", lambda workers: LocalEngine(1))


def report_after(name, content):
    return verify("out", source=write_tree("src", {name: content}))


def replaced(content, start, piece):
    return content[:start] + piece + content[start + len(piece) :]


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_damaged_tar_is_not_there(name):
    wrap = WRAPPERS[name]
    pack(write_tree("src", {name: wrap(TAR)}), "out", workers=1)
    assert report_after(name, wrap(TAR)).can_delete_source
    for damaged, restorable in [
        (replaced(TAR, SECOND_HEADER + 161, b"!"), 1),
        (replaced(TAR, SECOND_HEADER, bytes(512)), 1),
        (TAR[: SECOND_HEADER + 100], 1),
        (TAR + b"hello" * 200, 2),
        (TAR + b"\n", 2),
    ]:
        report = report_after(name, wrap(damaged))
        assert (report.ok, report.restorable, report.not_there) == (False, restorable, 1)


@pytest.mark.parametrize("name", WRAPPERS)
def test_random_damage_gives_a_verdict(name):
    whole, chance = WRAPPERS[name](TAR), random.Random(name)
    pack(write_tree("src", {name: whole}), "out", workers=1)
    for _ in range(12):
        start = chance.randrange(min(len(whole), SECOND_HEADER + 1024))
        piece = chance.choice([chance.randbytes(8), bytes(512)])
        damaged = chance.choice([replaced(whole, start, piece), whole[:start], whole[:start] + piece + whole[start:]])
        # Damage may hit only padding or a time, and then a stock library still finds the same files.
        if report_after(name, damaged).ok:
            assert stock_files(name, damaged) == FILES


def stock_files(name, content):
    if name.endswith(".zip"):
        shutil.unpack_archive(f"src/{name}", "unzipped")
        with open("unzipped/y.tar", "rb") as file:
            content = file.read()
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


@pytest.mark.parametrize("name", ["x.tgz", "x.txz"])
def test_a_tar_that_cannot_fit_in_scratch_is_refused_early(name, monkeypatch):
    pack(write_tree("src", {name: WRAPPERS[name](TAR)}), "out", workers=1)
    usage = shutil.disk_usage(".")._replace(free=100_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(AiinfraError, match="Not enough space"):
        report_after(name, WRAPPERS[name](bytes(2**20)) * 1000)
