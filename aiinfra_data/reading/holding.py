"""Keeps `stage --overwrite` from replacing a dataset while it is read."""

import weakref
from collections.abc import Callable

from aiinfra_data.dataset.stored import StoredDataset


def hold(dataset: StoredDataset, holder: object) -> Callable[[], object]:
    """Locks the dataset until the returned function is called, the holder is dropped, or the program exits."""
    return weakref.finalize(holder, dataset.read_lock().close)
