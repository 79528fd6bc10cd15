"""Finds the samples and extras of a source that the dataset holds already, or held until they were removed."""

import posixpath
import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.base.hashing import Hashes, Ints
from aiinfra_data.base.strings import Strings, to_bytes, to_text
from aiinfra_data.dataset.manifest import EXTRAS_FIELDS, Skip
from aiinfra_data.dataset.marks import Marks, cell_hashes, key_hashes, updated_fields
from aiinfra_data.dataset.sample_table import Entries, Samples
from aiinfra_data.errors import SourceError, shell_command, some_of
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.packing.changing.editor import Editor
from aiinfra_data.packing.changing.revision import EXTRAS, Rewrite
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.files.values import batches, load_values

Mask = NDArray[np.bool_]


class Known(NamedTuple):
    """Each mask has an entry for each sample of the source."""

    held: Mask
    removed: Mask
    unreadable: Mask


def find_known(editor: Editor, samples: Samples, given_fields: Collection[str], scan: Scan) -> Known:
    """Reads only the samples whose keys the dataset knows. One that it holds with other values is an error."""
    root, keys = editor.dataset.manifest, key_hashes(samples.keys)
    stored = _with_keys_among(editor, np.unique(keys))
    removals = [(change, Marks.left_by(change)) for change in root.changes if change.command == "remove"]
    known_keys = np.concatenate([key_hashes(stored.keys), *(marks.keys for _, marks in removals)])
    rows = np.flatnonzero(np.isin(keys, known_keys))
    read, is_read = _with_checksums(samples.take(rows), scan)
    known = Known(*np.zeros((3, len(samples)), bool))
    known.unreadable[rows[~is_read]] = True
    rows, read = rows[is_read], read.take(is_read)

    row_of_key = {key: row for row, key in enumerate(stored.keys)}
    partners = np.fromiter((row_of_key.get(key, -1) for key in read.keys), np.int64, len(read))
    is_held = partners >= 0
    _require_same(editor, read.take(is_held), stored, partners[is_held], given_fields, scan)
    known.held[rows[is_held]] = True
    for change, marks in removals:
        known.removed[rows[~is_held & np.isin(Marks.of(read, change.fields).contents, marks.contents)]] = True
    if len(replacing := rows[~is_held & ~known.removed[rows]]):
        scan.findings.note(
            f"{len(replacing):,} samples have the keys of removed ones but other values, and ARE added: "
            f"{some_of(samples.keys.take(replacing).texts())}."
        )
    return known


def _with_keys_among(editor: Editor, sorted_hashes: Hashes) -> Samples:
    pieces = []
    for folder in editor.folders:
        for samples in editor.shards(folder):
            own = key_hashes(samples.keys)
            places = np.minimum(np.searchsorted(sorted_hashes, own), len(sorted_hashes) - 1)
            pieces.append(samples.take(sorted_hashes[places] == own).compact())
    return Samples.concat(pieces)


def _require_same(
    editor: Editor, new: Samples, stored: Samples, partners: Ints, given_fields: Collection[str], scan: Scan
) -> None:
    url, root = editor.dataset.url, editor.dataset.manifest
    updated = updated_fields(root)
    compared = [name for name in given_fields if name not in updated]
    # Several stored samples may have one key, and it is enough that one of them is the same.
    differs = ~np.isin(Marks.of(new, compared).contents, Marks.of(stored, compared).contents)
    unequal = {
        field.name: cell_hashes(new, field) != cell_hashes(stored, field)[partners]
        for field in root.fields
        if field.name in given_fields
    }
    if differs.any():
        names = [name for name in compared if unequal[name][differs].any()]
        mend = shell_command(["aiinfra", "update", url, "--table", "FILE"])
        take_out = shell_command(["aiinfra", "remove", url, "--keys", "FILE"])
        raise SourceError(
            f"The dataset holds {differs.sum():,} of the source's keys with other values in {some_of(names)}: "
            f"{some_of(new.keys.take(differs).texts())}.",
            "If these are other samples, give them other names. To replace the stored ones, take those out with "
            f"`{take_out}`, and append again. To change only labels or cells, use `{mend}`.",
        )
    for name in sorted(updated.intersection(given_fields)):
        if unequal[name].any():
            scan.findings.note(
                f"{unequal[name].sum():,} samples differ from the source in {some_of([name])}, which an update has "
                f"set. The dataset's values stay: {some_of(new.keys.take(unequal[name]).texts())}."
            )


def _with_checksums(samples: Samples, scan: Scan) -> tuple[Samples, Mask]:
    """Returns the samples with checksums in their entries, and which of them could be read."""
    values = {}
    failures: dict[int, str] = {}
    for name, entries in samples.values.items():
        runs = batches(entries)
        checksums = np.zeros(len(entries), np.uint64)
        results = run_in_order(scan.engine, _checksums, (entries.take(rows).compact() for rows in runs))
        for rows, (found, failed) in zip(runs, results, strict=True):
            checksums[rows] = found
            failures |= {rows.start + row: reason for row, reason in failed.items()}
        values[name] = replace(entries, details={**entries.details, "checksum": checksums})
    scan.reject([Skip(samples.keys.text(row), reason) for row, reason in sorted(failures.items())])
    return replace(samples, values=values), ~np.isin(np.arange(len(samples)), list(failures))


def _checksums(entries: Entries) -> tuple[Hashes, dict[int, str]]:
    ends = np.cumsum(entries.lengths)
    return load_values(entries, memoryview(bytearray(int(ends[-1]))), ends - entries.lengths)


def new_extras(editor: Editor, extras: Samples, scan: Scan) -> tuple[Samples, dict[int, Rewrite]]:
    """Returns the extras that the dataset lacks, and the shards in which an earlier file must give up its name."""
    shards = list(editor.shards(EXTRAS))
    extras, is_read = _with_checksums(extras, scan)
    held = {
        (_first_name(key), checksum)
        for shard in shards
        for key, checksum in zip(shard.keys, _file_checksums(shard), strict=True)
    }
    is_new = np.array([each not in held for each in zip(extras.keys, _file_checksums(extras), strict=True)], bool)
    added = extras.take(is_new & is_read)
    taken, number = set(added.keys), len(editor.dataset.manifest.changes) + 1
    rewrites = {}
    for position, shard in enumerate(shards):
        if taken.intersection(shard.keys):
            names = Strings.of(_earlier_name(key, number) if key in taken else key for key in shard.keys)
            renamed = Samples(names, EXTRAS_FIELDS, {"data": replace(shard.values["data"], names=names)}, {})
            rewrites[position] = Rewrite(shard, renamed)
    return added, rewrites


def _file_checksums(extras: Samples) -> list[int]:
    return list(extras.values["data"].detail("checksum").tolist())


def _earlier_name(name: bytes, change: int) -> bytes:
    stem, extension = posixpath.splitext(to_text(name))
    return to_bytes(f"{stem}.before-r{change}{extension}")


def _first_name(name: bytes) -> bytes:
    return re.sub(rb"\.before-r\d+(?=(\.[^./]*)?$)", b"", name)
