"""A manifest's bytes depend on its version alone."""

import dataclasses
import json
from pathlib import Path

import pytest
import xxhash

from aiinfra_data import CorruptDataError, DatasetError, PackedDataset, ShardReader, pack
from aiinfra_data.dataset import manifest_file
from aiinfra_data.dataset.manifest import MANIFEST, Manifest
from tests.support import ROOT, cli, numbered_dataset

FROZEN = sorted((ROOT / "tests/frozen/v1").rglob("manifest.json"))


def rewrite(folder, change):
    """Changes a manifest as docs/format.md allows another program to."""
    content = json.loads(Path(folder, MANIFEST).read_bytes())
    del content["checksum"]
    change(content)
    rest = json.dumps(content).encode()[1:]
    Path(folder, MANIFEST).write_bytes(b'{"checksum":"%s",%s' % (xxhash.xxh3_64_hexdigest(rest).encode(), rest))


def test_a_new_attribute_changes_no_stored_manifest():
    grown = dataclasses.make_dataclass("Grown", [("novelty", int, 7)], bases=(Manifest,), frozen=True)
    assert len(FROZEN) > 3
    for path in FROZEN:
        manifest = manifest_file.decode_manifest(path.read_bytes(), "")
        assert manifest_file.encode_manifest(grown(**vars(manifest))) == path.read_bytes()


def test_an_unknown_key_is_no_damage():
    def add_keys(content):
        for holder in (content, content["shards"][0], content["fields"][0]):
            holder["remark"] = "from another program"

    before = list(PackedDataset(numbered_dataset(5)))
    rewrite("data", add_keys)
    assert list(PackedDataset("data")) == before


def test_a_later_version_asks_for_an_upgrade():
    rewrite(numbered_dataset(5), lambda content: content.update(version=99))
    with pytest.raises(DatasetError, match=r"(?s)version 99.*Upgrade"):
        PackedDataset("data")


def test_knowing_a_later_version_changes_neither_a_rerun_nor_a_new_pack(monkeypatch):
    pack([{"n": 1}], "old")
    monkeypatch.setitem(manifest_file._VERSIONS, 99, None)
    assert pack([{"n": 1}], "old").status == "up to date"
    pack([{"n": 1}], "new")
    assert Path("new", MANIFEST).read_bytes() == Path("old", MANIFEST).read_bytes()


@pytest.mark.parametrize(
    "change",
    [
        {"samples": 2},
        {"samples": 6},
        {"samples": 0},
        {"samples": -1},
        {"samples": 10**18},
        {"samples": 5.0},
        {"samples": "5"},
        {"bytes": 600},
        {"bytes": 10**30},
        {"index_bytes": None},
    ],
    ids=str,
)
def test_numbers_that_do_not_fit_the_shard_are_damage(change):
    rewrite(numbered_dataset(5), lambda content: content["shards"][0].update(change))
    with pytest.raises(CorruptDataError):
        list(ShardReader("data"))
    cli("verify", "data", status=1)


@pytest.mark.parametrize(
    "change",
    [
        lambda content: content["shards"].append(content["shards"][0]),
        lambda content: content["fields"][0].update(kind="pickle"),
        lambda content: content["fields"][0].update(kind="array", dtype="O"),
        lambda content: content["fields"][1].update(name="absent"),
        lambda content: content.update(classes=[1]),
    ],
)
def test_other_things_that_no_dataset_has_are_damage(change):
    rewrite(numbered_dataset(5), change)
    with pytest.raises(CorruptDataError):
        list(ShardReader("data"))
