"""A source lacks a split either because removals emptied it, or because the source is a copy of only some splits."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from aiinfra_data.base.hashing import Hashes, Ints
from aiinfra_data.dataset.manifest import Change, Shard
from aiinfra_data.dataset.marks import Marks, content_hashes, key_hashes
from aiinfra_data.dataset.sample_table import Place
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import DatasetError, some_of
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.staging.held import Held

_THREADS = 8
_NOWHERE = cast(Place, None)  # Only checksums are looked at, so no value is read from a place.


def require_no_lost_splits(held: Held) -> None:
    """Refuses unless the source's later changes removed every sample of each split that only the earlier copy has."""
    source = held.source
    later = source.manifest.changes[source.lineage.index(held.lineage[-1]) :]
    removals = [change for change in later if change.command == "remove" and change.samples]
    lacking = (name for name in held.split_names if name not in source.manifest.splits)
    if lost := [name for name in lacking if not _was_emptied(held, name, removals)]:
        raise DatasetError(
            f"Cannot stage {source.url}: {held.store.url} holds that dataset with more splits: {some_of(lost)}.",
            "Stage from a source that has them, choose another destination, or add --overwrite to delete them.",
        )


def _was_emptied(held: Held, name: str, removals: Sequence[Change]) -> bool:
    """A removal does not name its split. So a sample that several splits hold must have been removed as often."""
    if name not in held.splits:
        return False
    verdicts = []
    for fields in {change.fields for change in removals}:
        left = [Marks.left_by(change) for change in removals if change.fields == fields]
        removed = np.concatenate([marks.keys ^ marks.contents for marks in left])
        try:
            here = {folder: _marks_of(split, fields) for folder, split in held.splits.items()}
        except DatasetError:
            return False
        verdicts.append(_count(here[name], removed) >= _count(here[name], np.concatenate(list(here.values()))))
    return bool(verdicts) and bool(np.any(verdicts, axis=0).all())


def _marks_of(split: StoredDataset, fields: Sequence[str]) -> Hashes:
    """Returns a hash of each sample's key and content, from the indexes."""

    def of_shard(shard: Shard) -> Hashes:
        samples = split.read_index(shard).samples(split.manifest.fields, _NOWHERE)
        return key_hashes(samples.keys) ^ content_hashes(samples, fields)

    return np.concatenate(list(map_in_threads(of_shard, split.shards, _THREADS)))


def _count(wanted: Hashes, among: Hashes) -> Ints:
    ordered = np.sort(among)
    return np.searchsorted(ordered, wanted, "right") - np.searchsorted(ordered, wanted, "left")
