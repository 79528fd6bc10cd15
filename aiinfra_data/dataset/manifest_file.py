"""A manifest as a file: its checksum, its version, and then the keys of that version. docs/format.md specifies it."""

import json
import re
from collections.abc import Iterator
from typing import get_args

import numpy as np

from aiinfra_data.base.hashing import file_checksum
from aiinfra_data.dataset import manifest_v1, manifest_v2
from aiinfra_data.dataset.fields import Kind
from aiinfra_data.dataset.lists import FRAMINGS
from aiinfra_data.dataset.manifest import Manifest, stays_inside
from aiinfra_data.errors import CorruptDataError, DatasetError

_LARGEST_COUNT = 2**60  # Sums of a few such numbers still fit in 64 bits.
_WITH_LISTS = 3  # This version has the keys of version 2, one more kind of field and one more format.
_VERSIONS = {1: manifest_v1, 2: manifest_v2, _WITH_LISTS: manifest_v2}
_CHECKSUM = re.compile(rb'\{"checksum":"([0-9a-f]{16})",')


def encode_manifest(manifest: Manifest) -> bytes:
    """Writes the lowest version that can express the manifest."""
    needs_version_3 = manifest.format == "tfrecord" or any(field.kind == "list" for field in manifest.fields)
    version = _WITH_LISTS if needs_version_3 else manifest.version
    content = {"version": version, **_VERSIONS[version].to_json(manifest)}
    rest = json.dumps(content, separators=(",", ":")).encode().removeprefix(b"{") + b"\n"
    return b'{"checksum":"%s",%s' % (file_checksum(rest).encode(), rest)


def fingerprint(encoded: bytes) -> str:
    """Names a dataset by its content. The manifest's checksum can do so, since it covers all other checksums."""
    found = _CHECKSUM.match(encoded)
    return found[1].decode() if found else ""


def decode_manifest(data: bytes, url: str) -> Manifest:
    try:
        stored = json.loads(data)
        # A later version may compute its checksum in another way, so the version is looked at first.
        _require_known_version(stored["version"], url)
        if stored["checksum"] != file_checksum(_CHECKSUM.sub(b"", data, 1)):
            raise _damaged(url, "its checksum does not match")
        manifest: Manifest = _VERSIONS[stored["version"]].from_json(stored)
        if problem := next(_problems(manifest), None):
            raise _damaged(url, problem)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise _damaged(url, f"it cannot be parsed ({error})") from None
    return manifest


def _problems(manifest: Manifest) -> Iterator[str]:
    """Yields what no dataset can have. A right checksum shows only that the manifest is as someone wrote it."""
    shards = manifest.shards + manifest.extras
    for name in (*manifest.splits, *(shard.name for shard in shards)):
        if not stays_inside(name):
            yield f"the name {name!r} leads outside the dataset"
    if len({shard.name for shard in shards}) < len(shards):
        yield "it lists a shard twice"
    for shard in shards:
        numbers = (shard.samples, shard.bytes, shard.index_bytes)
        # Each sample takes at least a byte of its shard's index.
        if not all(map(_is_count, numbers)) or not 0 < shard.samples <= shard.index_bytes or not shard.bytes:
            yield f"{shard.name} cannot have {shard.samples} samples in {shard.bytes} bytes"
    counts = (manifest.samples, manifest.bytes, manifest.shard_size, manifest.unlabelled, manifest.next_id)
    if not all(map(_is_count, (*counts, *(change.samples for change in manifest.changes)))):
        yield f"its counts are not whole numbers from 0 to {_LARGEST_COUNT:,}"
    for field in manifest.fields:
        if field.kind not in get_args(Kind) or not all(map(_is_count, field.shape)):
            yield f"the field {field.name} has no known kind or shape"
        if (field.kind == "list") != (field.items in ("bytes", "array") and field.framing in FRAMINGS):
            yield f"the field {field.name} is no known kind of list"
        if field.dtype and np.dtype(field.dtype).hasobject:
            yield f"the field {field.name} holds Python objects"
    names = (manifest.format, manifest.split, *manifest.classes, *(field.name for field in manifest.fields))
    if not all(isinstance(name, str) for name in names) or not isinstance(manifest.layout, dict):
        yield "one of its names is not text"
    copies = {name: fingerprint(text.encode()) for name, text in manifest.split_manifests.items()}
    if (manifest.version == 2 or manifest.ancestors) and copies != manifest.splits:
        yield "its copies of the splits' manifests are not those that it names"


def _is_count(number: object) -> bool:
    return type(number) is int and 0 <= number <= _LARGEST_COUNT


def _require_known_version(version: int, url: str) -> None:
    if version > max(_VERSIONS):
        raise DatasetError(
            f"{url} has format version {version}; this aiinfra-data reads up to version {max(_VERSIONS)}.",
            "Upgrade aiinfra-data.",
        )


def _damaged(url: str, cause: str) -> CorruptDataError:
    return CorruptDataError(f"The manifest {url} is damaged: {cause}.", "Stage or pack the dataset again.")
