"""A manifest as a file: its checksum, its version, and then the keys of that version. docs/format.md specifies it."""

import json
import re

from aiinfra_data.base.hashing import file_checksum
from aiinfra_data.dataset import manifest_v1
from aiinfra_data.dataset.manifest import Manifest, stays_inside
from aiinfra_data.errors import CorruptDataError, DatasetError

_VERSIONS = {1: manifest_v1}
_CHECKSUM = re.compile(rb'\{"checksum":"([0-9a-f]{16})",')


def encode_manifest(manifest: Manifest) -> bytes:
    """Writes the manifest's own version, which need not be the newest."""
    content = {"version": manifest.version, **_VERSIONS[manifest.version].to_json(manifest)}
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
        for name in (*manifest.splits, *(shard.name for shard in manifest.shards + manifest.extras)):
            if not stays_inside(name):
                raise _damaged(url, f"the name {name!r} leads outside the dataset")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise _damaged(url, f"it cannot be parsed ({error})") from None
    return manifest


def _require_known_version(version: int, url: str) -> None:
    if version > max(_VERSIONS):
        raise DatasetError(
            f"{url} has format version {version}; this aiinfra-data reads up to version {max(_VERSIONS)}.",
            "Upgrade aiinfra-data.",
        )


def _damaged(url: str, cause: str) -> CorruptDataError:
    return CorruptDataError(f"The manifest {url} is damaged: {cause}.", "Stage or pack the dataset again.")
