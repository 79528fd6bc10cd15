"""Draws a preview of a dataset and stores it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from aiinfra_data.dataset.beside import options_beside
from aiinfra_data.dataset.fields import KEY
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import StoreError, UsageError
from aiinfra_data.stores import Location, StorageOptions, open_store
from aiinfra_data.tools.named_samples import find_samples
from aiinfra_data.tools.preview.sheet import draw_sheet, is_sheet
from aiinfra_data.tools.preview.survey import survey, survey_of

_USUAL_SAMPLES, _MOST_SAMPLES = 32, 512


@dataclass(frozen=True)
class PreviewReport:
    """Says what `preview` drew.

    Attributes:
        output: The picture was written to this file.
        keys: These samples were drawn, in this order.
        classes: The chart shows this many samples of each class.
        notes: These remarks deserve a look, such as one on keys for which there was no room.
    """

    output: str
    keys: list[str]
    classes: dict[str, int]
    notes: list[str]


def preview(
    dataset: Location,
    output: Location = "preview.png",
    *,
    split: str | None = None,
    keys: Location | Iterable[str] | None = None,
    samples: int | None = None,
    seed: int = 0,
    storage_options: StorageOptions | None = None,
) -> PreviewReport:
    """Draws a sheet of samples, with charts of the classes and the sample sizes.

    Args:
        dataset: This is the path or URL of a packed dataset, or of one of its splits.
        output: Write the picture to this PNG file. Only an earlier preview is replaced.
        split: Draw from this split. The default is the largest one, or with `keys` all.
        keys: Draw the samples that have these keys, in this order, and chart only them. Give a list, or the path of a
            file with one key a line or with a `__key__` column. A key that no sample has is an error.
        samples: Draw this many samples, up to 512. The default is 32, or with `keys` all up to 512.
        seed: Seed the choice of samples with this number.
        storage_options: Reach a URL with these settings, such as `{"endpoint_url": "https://host:9000"}`.
    """
    output = os.fspath(output)
    if samples is not None and not 1 <= samples <= _MOST_SAMPLES:
        raise UsageError(f"--samples is {samples}.", f"Give a number from 1 to {_MOST_SAMPLES}.")
    if not output.lower().endswith(".png"):
        raise UsageError(f"A preview is a PNG file, and {output} is not named like one.", "End the name with .png.")
    folder, name = os.path.split(output)
    store = open_store(folder or ".", options_beside(dataset, folder, storage_options))
    # An empty file holds nothing to lose, and is what a temporary name starts as.
    if store.size(name) and not is_sheet(store.read(name)):
        raise StoreError(f"{output} exists, and is not an earlier preview.", "Choose another name with -o.")
    stored, notes = StoredDataset.open(dataset, storage_options), []
    if keys is None:
        found = survey(stored.split_or_largest(split), samples or _USUAL_SAMPLES, seed)
    else:
        holder = stored.split(split) if split else stored
        places = find_samples(holder.url, holder.splits(), keys, storage_options)
        found = survey_of(holder, places[: samples or _MOST_SAMPLES])
        if len(found.samples) < len(places):
            notes.append(f"The keys name {len(places):,} samples, of which the first {len(found.samples):,} are drawn.")
    store.write(name, draw_sheet(found))
    return PreviewReport(output, [sample[KEY] for _, sample in found.samples], found.class_counts, notes)
