"""Keeps `stage --overwrite` from replacing a dataset while it is read."""

import weakref
from collections.abc import Callable
from contextlib import ExitStack

from aiinfra_data.dataset.stored import StoredDataset


def hold(*datasets: StoredDataset, holder: object) -> Callable[[], object]:
    """Locks the datasets until the returned function is called, the holder is dropped, or the program exits."""
    locks = ExitStack()
    for dataset in datasets:
        locks.callback(dataset.read_lock().close)
    return weakref.finalize(holder, locks.close)
