"""Finds the samples whose main files are equal. A shared mask or caption does not make two samples one."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from aiinfra_data.base.hashing import Hashes, Ints
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.dataset.fields import LABEL, Field
from aiinfra_data.dataset.lists import FRAMINGS
from aiinfra_data.dataset.media import is_named_as_mask
from aiinfra_data.dataset.sample_table import Entries, Samples
from aiinfra_data.host.processes import Engine, run_in_order
from aiinfra_data.sources.files.values import batches, load_values

_SMALLEST_ARRAY = 128  # Arrays of fewer bytes, such as one-hot vectors, are equal by chance.


def main_fields(pieces: Sequence[Samples]) -> list[str]:
    """Names the main field of each medium, or else the largest field of other files or arrays. Masks come last."""
    sizes: Counter[str] = Counter()
    fields: dict[str, Field] = {}
    for piece in pieces:
        for field in piece.value_fields:
            is_large_array = field.kind == "array" and piece.values[field.name].size.max(initial=0) >= _SMALLEST_ARRAY
            if (field.kind in ("bytes", "list") or is_large_array) and field.name != LABEL:
                fields.setdefault(field.name, field)
                sizes[field.name] += int(piece.values[field.name].lengths.sum())

    def rank(name: str) -> tuple[bool, bool, bool, int, str]:
        medium = fields[name].item.media
        return is_named_as_mask(name), not medium, name != medium, -sizes[name], name

    names = sorted(fields, key=rank)
    if not names or not fields[names[0]].item.media:
        return names[:1]
    by_medium: dict[str, str] = {}
    for name in names:
        if (medium := fields[name].item.media) and (not by_medium or not is_named_as_mask(name)):
            by_medium.setdefault(medium, name)
    return list(by_medium.values())


def equal_groups(pieces: Sequence[Samples], engine: Engine, progress: bool) -> Ints:
    """Numbers the samples of all pieces so that just those with equal main files have equal numbers."""
    names = main_fields(pieces)
    files = Entries.concat([_main_files(piece, names) for piece in pieces])
    groups = np.arange(len(files))
    _, of_size, counts = np.unique(files.size, return_inverse=True, return_counts=True)
    rows = np.flatnonzero((files.size > 0) & (counts[of_size] > 1))
    checksums = _checksums(files.take(rows), engine, progress)
    rows, checksums = rows[checksums != 0], checksums[checksums != 0]
    _, firsts, of_checksum = np.unique(checksums, return_index=True, return_inverse=True)
    groups[rows] = rows[firsts][of_checksum]
    return groups


def _main_files(samples: Samples, names: Sequence[str]) -> Entries:
    """Returns each sample's value in the first of these fields that it has."""
    columns = [_without_empty_lists(field, samples.values[field.name]) for field in _named(samples, names)]
    if len(columns) < 2:
        return columns[0] if columns else Entries.missing(len(samples))
    first = np.argmax([column.present for column in columns], axis=0)
    return Entries.concat(columns).take(first * len(samples) + np.arange(len(samples)))


def _named(samples: Samples, names: Sequence[str]) -> list[Field]:
    return [field for name in names for field in samples.value_fields if field.name == name]


def _without_empty_lists(field: Field, entries: Entries) -> Entries:
    if not field.items:
        return entries
    return entries.take_or_missing(
        np.where(entries.size > FRAMINGS[field.framing].head_size, np.arange(len(entries)), -1)
    )


def _checksums(files: Entries, engine: Engine, progress: bool) -> Hashes:
    """Reads the files that no index has a checksum for."""
    checksums = np.array(files.detail("checksum"))
    rows = np.flatnonzero(checksums == 0)
    if not len(rows):
        return checksums
    unread = files.take(rows)
    runs = batches(unread)
    results = run_in_order(engine, _read_checksums, (unread.take(run).compact() for run in runs))
    with progress_bar("Looking for equal files", int(unread.size.sum()), progress) as advance:
        for run, found in zip(runs, results, strict=True):
            checksums[rows[run]] = found
            advance(int(unread.size[run].sum()))
    return checksums


def _read_checksums(files: Entries) -> Hashes:
    """Gives 0 for a file that cannot be read. That is reported when the file is packed."""
    buffer = memoryview(bytearray(int(files.size.sum())))
    checksums, failures = load_values(files, buffer, np.cumsum(files.size) - files.size)
    checksums[list(failures)] = 0
    return checksums
