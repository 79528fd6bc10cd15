"""A source lacks a split either because removals emptied it, or because the source is a copy of only some splits."""

from collections.abc import Sequence

import numpy as np

from aiinfra_data.dataset.manifest import Change
from aiinfra_data.dataset.marks import Marks, key_hashes
from aiinfra_data.errors import DatasetError, some_of
from aiinfra_data.host.threads import map_in_threads
from aiinfra_data.staging.held import Held

_THREADS = 8


def require_no_lost_splits(held: Held) -> None:
    """Refuses unless the source's later changes removed every sample of each split that only the earlier copy has."""
    source = held.source
    later = source.manifest.changes[source.lineage.index(held.lineage[-1]) :]
    lacking = (name for name in held.split_names if name not in source.manifest.splits)
    if lost := [name for name in lacking if not _was_emptied(held, name, later)]:
        raise DatasetError(
            f"Cannot stage {source.url}: {held.store.url} holds that dataset with more splits: {some_of(lost)}.",
            "Stage from a source that has them, choose another destination, or add --overwrite to delete them.",
        )


def _was_emptied(held: Held, name: str, changes: Sequence[Change]) -> bool:
    """A split that cannot be read proves nothing, so it counts as not emptied."""
    removed = [Marks.left_by(change).keys for change in changes if change.marks]
    split = held.splits.get(name)
    if split is None or not removed:
        return False
    try:
        keys = list(map_in_threads(lambda shard: key_hashes(split.read_index(shard).keys), split.shards, _THREADS))
    except DatasetError:
        return False
    return not keys or bool(np.isin(np.concatenate(keys), np.concatenate(removed)).all())
