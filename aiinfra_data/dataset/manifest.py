"""The manifest, which is the one file that makes a folder a dataset. `manifest_file` reads and writes it."""

import posixpath
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aiinfra_data.dataset.fields import Field

METADATA = ".aiinfra"
MANIFEST = f"{METADATA}/manifest.json"
JOURNAL_FOLDER = f"{METADATA}/journal"
JOURNAL = f"{JOURNAL_FOLDER}/job.json"
EXTRAS_FORMAT = "wds"  # Extras lie in tars, whatever format the samples have.
EXTRAS_FIELDS = (Field("data", "bytes", "bin"),)


class Shard(NamedTuple):
    name: str
    bytes: int
    samples: int
    checksum: str
    index_bytes: int
    index_checksum: str

    @property
    def index_name(self) -> str:
        return index_name(self.name)


def index_name(shard_name: str) -> str:
    return f"{METADATA}/{shard_name.removeprefix(METADATA + '/')}.idx"


class Skip(NamedTuple):
    """A source file that is not in the dataset."""

    name: str
    reason: str


class Change(NamedTuple):
    """Records one `append`, `remove` or `update`. It holds no time, so that the same changes give the same bytes."""

    command: str
    samples: int
    """Counts the samples that were added, removed or updated."""
    fields: tuple[str, ...] = ()
    """Names the fields that an update set, or those that a removal's marks cover."""
    marks: str = ""
    """Holds hashes of the samples that were removed or the cells that were replaced, as `marks.py` makes them."""


@dataclass(frozen=True)
class Manifest:
    """A manifest either lists shards, or names splits that each have a manifest of their own."""

    format: str
    fields: tuple[Field, ...]
    classes: tuple[str, ...] = ()
    shards: tuple[Shard, ...] = ()
    splits: dict[str, str] = field(default_factory=dict)
    """Gives the fingerprint of each split's manifest, by the name of its folder."""
    split: str = ""
    shard_size: int = 0
    """No shard is larger than this. It is 0 for shards that another tool wrote."""
    shuffled: bool = False
    unlabelled: int = 0
    """Counts the samples that have the label -1."""
    extras: tuple[Shard, ...] = ()
    skipped: tuple[Skip, ...] = ()
    layout: dict[str, Any] = field(default_factory=dict)
    """Holds the options with which the source was read, for `verify --source`."""
    version: int = 1
    """The format version that it is stored in. Whoever adds something that version 1 cannot express raises it."""
    ancestors: tuple[str, ...] = ()
    """Holds the fingerprints that this manifest had before each change to it, oldest first."""
    next_id: int = 0
    """No member of a tar has had this number or a higher one in its name. With 0, they end at `samples`."""
    changes: tuple[Change, ...] = ()
    """Only a root has them."""
    split_manifests: dict[str, str] = field(default_factory=dict)
    """The root of a changed dataset holds a copy of each split's manifest, so that one write changes them all."""

    @property
    def samples(self) -> int:
        return sum(shard.samples for shard in self.shards)

    @property
    def bytes(self) -> int:
        return sum(shard.bytes for shard in self.shards)


def stays_inside(name: str) -> bool:
    """Says whether a relative name is in normal form and leads to something below its folder."""
    return name == posixpath.normpath(name) and name.split("/")[0] not in ("", ".", "..") and "\0" not in name
