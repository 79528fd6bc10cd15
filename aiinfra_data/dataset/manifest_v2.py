"""The keys of a manifest in format versions 2 and 3, which add to version 1 what a changed dataset needs."""

from dataclasses import replace
from typing import Any

from aiinfra_data.dataset import manifest_v1
from aiinfra_data.dataset.manifest import Change, Manifest


def to_json(manifest: Manifest) -> dict[str, Any]:
    return manifest_v1.to_json(manifest) | {
        "ancestors": manifest.ancestors,
        "next_id": manifest.next_id,
        "changes": [
            {"command": each.command, "samples": each.samples, "fields": each.fields, "marks": each.marks}
            for each in manifest.changes
        ],
        "split_manifests": manifest.split_manifests,
    }


def from_json(stored: dict[str, Any]) -> Manifest:
    return replace(
        manifest_v1.from_json(stored),
        version=stored["version"],
        ancestors=tuple(stored["ancestors"]),
        next_id=stored["next_id"],
        changes=tuple(
            Change(each["command"], each["samples"], tuple(each["fields"]), each["marks"]) for each in stored["changes"]
        ),
        split_manifests=stored["split_manifests"],
    )
