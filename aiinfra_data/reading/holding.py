"""Keeps `stage` from deleting the shards of a dataset while it is read."""

import weakref
from collections.abc import Callable
from contextlib import ExitStack

from aiinfra_data.dataset.manifest import METADATA
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.stores import join_url
from aiinfra_data.stores.locks import ReadLock


def hold(*datasets: StoredDataset, holder: object) -> Callable[[], object]:
    """Locks the datasets until the returned function is called, the holder is dropped, or the program exits."""
    locks = ExitStack()
    for dataset in datasets:
        if dataset.store.is_local:  # An append replaces the manifest, and the lock on it, but not its folder.
            locks.callback(ReadLock(join_url(dataset.url, METADATA)).close)
        locks.callback(dataset.read_lock().close)
    return weakref.finalize(holder, locks.close)
