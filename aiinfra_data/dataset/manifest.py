"""The manifest: the one file that makes a folder a dataset. docs/format.md specifies it."""

import json
import posixpath
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aiinfra_data.base.hashing import file_checksum
from aiinfra_data.dataset.fields import Field
from aiinfra_data.errors import CorruptDataError, DatasetError

FORMAT_VERSION = 1
METADATA = ".aiinfra"
MANIFEST = f"{METADATA}/manifest.json"
JOURNAL_FOLDER = f"{METADATA}/journal"
EXTRAS_FIELDS = (Field("data", "bytes", "bin"),)
_SEAL = re.compile(rb'\{"checksum":"([0-9a-f]{16})",')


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


@dataclass(frozen=True)
class Manifest:
    """Either lists shards, or names splits that each have a manifest of their own."""

    format: str
    fields: tuple[Field, ...]
    classes: tuple[str, ...] = ()
    shards: tuple[Shard, ...] = ()
    splits: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each split's manifest, by the name of its folder."""
    split: str = ""
    shard_size: int = 0
    """The cap; 0 for shards that another tool wrote."""
    shuffled: bool = False
    unlabelled: int = 0
    """How many samples have the label -1."""
    extras: tuple[Shard, ...] = ()
    skipped: tuple[Skip, ...] = ()
    layout: dict[str, Any] = field(default_factory=dict)
    """The options with which the source was read, for `verify --source`."""

    @property
    def samples(self) -> int:
        return sum(shard.samples for shard in self.shards)

    @property
    def bytes(self) -> int:
        return sum(shard.bytes for shard in self.shards)


def encode_manifest(manifest: Manifest) -> bytes:
    content = {
        "version": FORMAT_VERSION,
        **vars(manifest),
        "fields": [each.to_json() for each in manifest.fields],
        "shards": [shard._asdict() for shard in manifest.shards],
        "extras": [shard._asdict() for shard in manifest.extras],
        "skipped": [skip._asdict() for skip in manifest.skipped],
    }
    rest = json.dumps(content, separators=(",", ":")).encode()[1:] + b"\n"
    return b'{"checksum":"%s",%s' % (file_checksum(rest).encode(), rest)


def fingerprint(encoded: bytes) -> str:
    """Names a dataset by its content: the manifest holds the checksum of everything else."""
    seal = _SEAL.match(encoded)
    return seal[1].decode() if seal else ""


def decode_manifest(data: bytes, where: str) -> Manifest:
    def damaged(cause: str) -> CorruptDataError:
        return CorruptDataError(f"The manifest {where} is damaged: {cause}.", "Stage or pack the dataset again.")

    try:
        content = json.loads(data)
        version = content.pop("version")
        if version > FORMAT_VERSION:
            raise DatasetError(
                f"{where} has format version {version}; this aiinfra-data reads up to version {FORMAT_VERSION}.",
                "Upgrade aiinfra-data.",
            )
        if content.pop("checksum") != file_checksum(_SEAL.sub(b"", data, 1)):
            raise damaged("its checksum does not match")
        content["fields"] = tuple(map(Field.from_json, content["fields"]))
        content["classes"] = tuple(content["classes"])
        for name, record in (("shards", Shard), ("extras", Shard), ("skipped", Skip)):
            content[name] = tuple(record(**item) for item in content[name])
        manifest = Manifest(**content)
        for name in (*manifest.splits, *(shard.name for shard in manifest.shards + manifest.extras)):
            if not stays_inside(name):
                raise damaged(f"the name {name!r} leads outside the dataset")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(f"it cannot be parsed ({error})") from None
    return manifest


def stays_inside(name: str) -> bool:
    """Whether a relative name is in normal form and leads to something below its folder."""
    return name == posixpath.normpath(name) and name.split("/")[0] not in ("", ".", "..") and "\0" not in name
