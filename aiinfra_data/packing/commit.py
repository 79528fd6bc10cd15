"""Turns finished shards into a dataset by writing the manifests, the root's last."""

import posixpath
from dataclasses import replace
from typing import NamedTuple

from aiinfra_data.dataset.manifest import MANIFEST, Manifest
from aiinfra_data.dataset.manifest_file import encode_manifest, fingerprint
from aiinfra_data.dataset.own_files import is_own, set_aside
from aiinfra_data.errors import SourceError, some_of
from aiinfra_data.packing.plan import Plan, ShardPath
from aiinfra_data.packing.receipts import Receipt
from aiinfra_data.sources.options import layout_of_split
from aiinfra_data.stores import Store


class Outline(NamedTuple):
    """Holds as much of a plan as the manifests need."""

    root: Manifest
    splits: tuple[str, ...]
    shards: tuple[ShardPath, ...]

    @classmethod
    def of(cls, plan: Plan) -> "Outline":
        return cls(plan.root_manifest(), plan.corpus.splits, tuple(shard.at for shard in plan.shards))


def make_manifests(outline: Outline, receipts: dict[str, Receipt]) -> dict[str, Manifest]:
    """Returns the manifests by their folders, in the order in which they must be written."""
    base, manifests = replace(outline.root, skipped=(), layout=layout_of_split(outline.root.layout)), {}
    for split in outline.splits:
        mine = [receipts[shard.path] for shard in outline.shards if shard.folder == split and not shard.is_extras]
        shards = tuple(receipt.shard for receipt in mine if receipt.shard)
        manifests[split] = replace(base, split=split, shards=shards, unlabelled=sum(each.unlabelled for each in mine))
    skipped = (*outline.root.skipped, *(skip for shard in outline.shards for skip in receipts[shard.path].skipped))
    if not any(manifest.shards for manifest in manifests.values()):
        causes = some_of([f"{name}: {reason}" for name, reason in skipped], separator="\n  ")
        raise SourceError(f"Every sample was skipped:\n  {causes}", "Mend the source, then pack with --overwrite.")
    extras = (receipts[shard.path].shard for shard in outline.shards if shard.is_extras)
    root = manifests.pop("", base)
    splits = {name: fingerprint(encode_manifest(manifest)) for name, manifest in manifests.items()}
    manifests[""] = replace(
        root, splits=splits, extras=tuple(filter(None, extras)), skipped=skipped, layout=outline.root.layout
    )
    return manifests


def withdraw(store: Store, manifests: dict[str, Manifest]) -> None:
    """Removes the manifests that differ from these, the root's first, so that their files can be changed."""
    for name in reversed(_outdated(store, manifests)):
        _clear_away(store, name)


def commit(store: Store, manifests: dict[str, Manifest]) -> bool:
    """Writes the manifests that are not there already, and says whether there were any."""
    outdated = _outdated(store, manifests)
    for name, data in outdated.items():
        _clear_away(store, name)
        store.write(name, data)
    return bool(outdated)


def _outdated(store: Store, manifests: dict[str, Manifest]) -> dict[str, bytes]:
    """Returns the content of each manifest that the store lacks or has otherwise, by its name."""
    outdated = {}
    for folder, manifest in manifests.items():
        name, data = posixpath.join(folder, MANIFEST), encode_manifest(manifest)
        if store.size(name) != len(data) or store.read(name) != data:
            outdated[name] = data
    return outdated


def _clear_away(store: Store, name: str) -> None:
    if found := store.stat(name):
        if is_own(store, found):
            store.delete(name)
        else:
            set_aside(store, name)
