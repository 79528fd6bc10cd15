"""The keys of a manifest in format version 1.

A dataset's fingerprint covers these keys and their order, so they never change. New keys need a new version.
"""

from typing import Any

from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.manifest import Manifest, Shard, Skip


def to_json(manifest: Manifest) -> dict[str, Any]:
    return {
        "format": manifest.format,
        "fields": [field.to_json() for field in manifest.fields],
        "classes": manifest.classes,
        "shards": [_shard_to_json(shard) for shard in manifest.shards],
        "splits": manifest.splits,
        "split": manifest.split,
        "shard_size": manifest.shard_size,
        "shuffled": manifest.shuffled,
        "unlabelled": manifest.unlabelled,
        "extras": [_shard_to_json(shard) for shard in manifest.extras],
        "skipped": [{"name": skip.name, "reason": skip.reason} for skip in manifest.skipped],
        "layout": manifest.layout,
    }


def from_json(stored: dict[str, Any]) -> Manifest:
    """Passes over keys that this version does not have. Raises KeyError or TypeError for a missing or odd one."""
    return Manifest(
        version=1,
        format=stored["format"],
        fields=tuple(map(Field.from_json, stored["fields"])),
        classes=tuple(stored["classes"]),
        shards=tuple(map(_shard_from_json, stored["shards"])),
        splits=stored["splits"],
        split=stored["split"],
        shard_size=stored["shard_size"],
        shuffled=stored["shuffled"],
        unlabelled=stored["unlabelled"],
        extras=tuple(map(_shard_from_json, stored["extras"])),
        skipped=tuple(Skip(skip["name"], skip["reason"]) for skip in stored["skipped"]),
        layout=stored["layout"],
    )


def _shard_to_json(shard: Shard) -> dict[str, Any]:
    return {
        "name": shard.name,
        "bytes": shard.bytes,
        "samples": shard.samples,
        "checksum": shard.checksum,
        "index_bytes": shard.index_bytes,
        "index_checksum": shard.index_checksum,
    }


def _shard_from_json(stored: dict[str, Any]) -> Shard:
    return Shard(
        name=stored["name"],
        bytes=stored["bytes"],
        samples=stored["samples"],
        checksum=stored["checksum"],
        index_bytes=stored["index_bytes"],
        index_checksum=stored["index_checksum"],
    )
