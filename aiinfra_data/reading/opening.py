"""Opens the split that a reader or a `PackedDataset` reads."""

import logging
from dataclasses import replace

from aiinfra_data.dataset.fields import unlabelled_note
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import DatasetError
from aiinfra_data.stores import Location, StorageOptions

log = logging.getLogger("aiinfra_data")


def open_split(url: Location, split: str | None, options: StorageOptions | None) -> StoredDataset:
    root = StoredDataset.open(url, options)
    try:
        dataset = root.split(split)
    except DatasetError:
        # A dataset's first change may come between the two manifests. After it, the root alone says everything.
        if not root.stale_error():
            raise
        root = StoredDataset.at(root.store)
        dataset = root.split(split)
    if root.manifest.split_manifests:  # A cache knows each split by the fingerprint that it was packed with.
        dataset = replace(dataset, siblings=tuple(each.lineage[0] for each in root.splits()))
    if dataset.manifest.unlabelled:
        log.warning("%s: %s", dataset.url, unlabelled_note(dataset.manifest.unlabelled, dataset.manifest.split))
    return dataset
