"""Judges whether changes have left a dataset's shards so small or so badly mixed that it should be packed anew."""

import math
import os
import re
from collections.abc import Mapping, Sequence

import numpy as np

from aiinfra_data.base.sizes import KB, MB
from aiinfra_data.dataset.manifest import Manifest
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import one_line, shell_command, without_secrets
from aiinfra_data.tools.census import Histogram

_OF_A_CHANGE = re.compile(r"-r\d+\.\w+$")
_MANY_SMALL, _SHARE_OF_SMALL = 5, 0.2
_FAR = 0.25  # A shard is badly mixed if this share of its labels, beyond chance, would have to be others.
_SHARE_BADLY_MIXED = 0.1
_SHARE_APPENDED = 0.25


def wear_notes(root: Manifest, splits: Sequence[Manifest], labels: Mapping[str, Sequence[Histogram]]) -> list[str]:
    """`labels` gives those of each shard by its split. Without them, mixing is judged by the appended share."""
    notes = []
    appended = sum(change.samples for change in root.changes if change.command == "append")
    judges_mixing = appended and root.shuffled
    for split in splits:
        of_split = f" of {one_line(split.split)}" if split.split else ""
        small = sum(2 * shard.bytes < root.shard_size for shard in split.shards if _OF_A_CHANGE.search(shard.name))
        if small >= max(_MANY_SMALL, _SHARE_OF_SMALL * len(split.shards)):
            notes.append(f"Changes have left {small:,} of the {len(split.shards):,} shards{of_split} under half full.")
        if judges_mixing and split.split in labels:
            share = _badly_mixed(labels[split.split]) / split.samples
            if share >= _SHARE_BADLY_MIXED:
                notes.append(
                    f"Appends have left the shards{of_split} badly mixed: {share:.0%} of the samples lie in shards "
                    "whose classes are unlike the whole."
                )
    packed = sum(split.samples for split in splits) - appended
    packed += sum(change.samples for change in root.changes if change.command == "remove")
    if judges_mixing and not labels and (share := appended / (packed + appended)) >= _SHARE_APPENDED:
        notes.append(f"The shards may be badly mixed: appends brought {share:.0%} of the samples, in shards apart.")
    return notes


def repack_command(dataset: StoredDataset) -> str:
    """The new dataset goes beside the old one, or into the current folder if nothing can be written there."""
    root, url = dataset.manifest, dataset.url
    output = os.path.basename(url.partition("?")[0]) if url.startswith(("http://", "https://")) else url
    words = ["aiinfra-pack", url, "-o", f"{output}-repacked", "--format", root.format]
    words += ["--shard", _exact_size(root.shard_size), *([] if root.shuffled else ["--no-shuffle"])]
    return without_secrets(shell_command(words))


def _badly_mixed(shards: Sequence[Histogram]) -> int:
    """Counts the samples in shards whose labels are further from the split's than those of a random draw would be."""
    total = Histogram.total(shards)
    shares = total.counts / total.counts.sum()
    variances = shares * (1 - shares)
    samples = 0
    for labels, counts in shards:
        size = int(counts.sum())
        distance = np.maximum(counts / size - shares[total.labels.searchsorted(labels)], 0).sum()
        # This is the mean of that distance over random draws. The second bound holds for classes that are rare.
        by_chance = np.minimum(np.sqrt(2 * variances / (math.pi * size)), 2 * variances).sum() / 2
        if distance > by_chance + max(_FAR, 1 / math.sqrt(size)):
            samples += size
    return samples


def _exact_size(size: int) -> str:
    for unit, name in ((MB, "MB"), (KB, "KB")):
        if size % unit == 0:
            return f"{size // unit}{name}"
    return str(size)
