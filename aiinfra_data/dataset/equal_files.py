"""Finds samples that hold equal files, from the checksums in the indexes. It takes about 20 bytes for each sample.

Only a dataset's main field is compared. Masks, depth maps and captions are often equal with good reason.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.base.hashing import Hashes
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.index import ShardIndex
from aiinfra_data.dataset.media import is_named_as_mask
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import DatasetError, StoreError, first_line, one_line, shell_command, without_secrets
from aiinfra_data.host.threads import map_in_threads

_NOUNS = {"image": "picture", "audio": "sound file", "video": "video"}
LEAST_BYTES = 128  # Shorter values, such as a word or a one-hot vector, are equal by chance. Media never are.
_MOST_NOTES = 6
_THREADS = 8


class Repeats(NamedTuple):
    """Counts the samples of `split` whose file is also in `also_in`. If the two are one, a first copy is no repeat."""

    split: str
    also_in: str
    samples: int


def equal_file_notes(dataset: StoredDataset) -> list[str]:
    """Reads all indexes, and says which splits hold equal files. A failure to read them is only a note too."""
    try:
        splits = dataset.splits()
        if not (field := main_field(splits)):
            return []
        return describe_repeats(count_repeats(stored_checksums(splits, field)), field, dataset.url)
    except (DatasetError, StoreError) as error:
        return [f"Equal files were not looked for: {first_line(error)}"]


def main_field(splits: Sequence[StoredDataset]) -> Field | None:
    """Returns the field that makes a sample what it is: its media if it has any, and of several the largest."""
    fields = [
        field
        for field in splits[0].manifest.fields
        if field.kind in ("bytes", "array", "list") and not is_named_as_mask(field.name)
    ]
    media = [field for field in fields if field.item.media]
    fields = [field for field in fields if field.name in _NOUNS] or media or fields
    held = [split for split in in_order_of_use(splits) if split.shards]
    if len(fields) < 2 or not held:
        return fields[0] if fields else None
    values = held[0].read_index(held[0].shards[0]).values
    return max(fields, key=lambda field: int(np.maximum(values[field.name].size, 0).sum()))


def in_order_of_use(splits: Sequence[StoredDataset]) -> list[StoredDataset]:
    """Puts the split that is trained on first, so that a file is said to be repeated in the others."""
    return sorted(splits, key=lambda split: (not split.manifest.split.startswith("train"), -split.manifest.samples))


def is_compared(index: ShardIndex, field: Field) -> NDArray[np.bool_]:
    return np.asarray(index.values[field.name].size.astype(np.int64) >= (1 if field.media else LEAST_BYTES))


def compared_checksums(index: ShardIndex, field: Field) -> Hashes:
    return index.values[field.name].checksum[is_compared(index, field)]


def stored_checksums(splits: Sequence[StoredDataset], field: Field) -> dict[str, list[Hashes]]:
    """Returns the checksums that are compared, for each split and shard."""

    def of_split(split: StoredDataset) -> list[Hashes]:
        return list(
            map_in_threads(lambda shard: compared_checksums(split.read_index(shard), field), split.shards, _THREADS)
        )

    return {split.manifest.split: of_split(split) for split in in_order_of_use(splits)}


def repeated(checksums: Mapping[str, Sequence[Hashes]]) -> Hashes:
    """Returns the checksums that occur more than once, in ascending order."""
    joined = np.concatenate([np.zeros(0, np.uint64), *(each for shards in checksums.values() for each in shards)])
    joined.sort()
    return np.unique(joined[1:][joined[1:] == joined[:-1]])


def groups_of(checksums: Hashes, groups: Hashes) -> NDArray[np.intp]:
    """Returns the place of each checksum in the sorted `groups`, or -1. There must be at least one group."""
    places = np.minimum(groups.searchsorted(checksums), len(groups) - 1)
    return np.where(groups[places] == checksums, places, -1)


def count_repeats(checksums: Mapping[str, Sequence[Hashes]]) -> list[Repeats]:
    """A file belongs to the first of these splits that has it. Repeats between splits come first."""
    groups, names = repeated(checksums), list(checksums)
    if not len(groups):
        return []
    homes = np.full(len(groups), -1)
    between, within = [], []
    for number, (name, shards) in enumerate(checksums.items()):
        places = (groups_of(each, groups) for each in shards)
        found = np.concatenate([np.zeros(0, np.intp), *(each[each >= 0] for each in places)])
        earlier = homes[found]
        for home, count in zip(*np.unique(earlier[earlier >= 0], return_counts=True), strict=True):
            between.append(Repeats(name, names[home], int(count)))
        homes[found[earlier < 0]] = number
        if copies := len(found) - len(np.unique(found)):
            within.append(Repeats(name, name, copies))
    return between + within


def describe_repeats(all_repeats: Sequence[Repeats], field: Field, url: str) -> list[str]:
    noun = _NOUNS.get(field.media or field.name, "file" if field.kind == "bytes" else field.kind)
    notes = [_sentence(repeats, noun) for repeats in all_repeats[:_MOST_NOTES]]
    if rest := all_repeats[_MOST_NOTES:]:
        notes.append(f"There are more equal {noun}s: {sum(repeats.samples for repeats in rest):,}.")
    if notes:
        notes[-1] += f" To list them: {without_secrets(shell_command(['aiinfra', 'ls', url, '--equal']))}"
    return notes


def _sentence(repeats: Repeats, noun: str) -> str:
    is_one = repeats.samples == 1
    subject = f"1 {noun}" if is_one else f"{repeats.samples:,} {noun}s"
    if repeats.split:
        subject += f" of {one_line(repeats.split)}"
    if repeats.also_in != repeats.split:
        return f"{subject} {'is' if is_one else 'are'} also in {one_line(repeats.also_in)}."
    within = f" in {one_line(repeats.split)}" if repeats.split else ""
    return f"{subject} {'is a copy of another' if is_one else 'are copies of others'}{within}."
