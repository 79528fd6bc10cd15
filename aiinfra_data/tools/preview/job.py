"""Draws a preview of a dataset and stores it."""

import os
from dataclasses import dataclass

from aiinfra_data.dataset.fields import KEY
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import StoreError, UsageError
from aiinfra_data.stores import open_store
from aiinfra_data.tools.preview.sheet import draw_sheet, is_sheet
from aiinfra_data.tools.preview.survey import survey


@dataclass(frozen=True)
class PreviewReport:
    output: str
    keys: list[str]
    """These samples were drawn."""
    classes: dict[str, int]
    """The chart shows this many samples of each class."""


def preview(dataset: str, output: str, *, split: str | None, samples: int, seed: int) -> PreviewReport:
    if not output.lower().endswith(".png"):
        raise UsageError(f"A preview is a PNG file, and {output} is not named like one.", "End the name with .png.")
    folder, name = os.path.split(output)
    store = open_store(folder or ".")
    # An empty file holds nothing to lose, and is what a temporary name starts as.
    if store.size(name) and not is_sheet(store.read(name)):
        raise StoreError(f"{output} exists, and is not an earlier preview.", "Choose another name with -o.")
    found = survey(StoredDataset.open(dataset).split_or_largest(split), samples, seed)
    store.write(name, draw_sheet(found))
    return PreviewReport(output, keys=[sample[KEY] for _, sample in found.samples], classes=found.class_counts)
