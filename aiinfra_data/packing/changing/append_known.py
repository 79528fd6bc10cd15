"""Finds the samples and extras of a source that the dataset holds already, or held until they were removed."""

import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.base.hashing import Hashes
from aiinfra_data.base.strings import Strings, to_bytes, to_text
from aiinfra_data.dataset.equal_files import LEAST_BYTES
from aiinfra_data.dataset.manifest import EXTRAS_FIELDS, Change, Manifest, Skip
from aiinfra_data.dataset.marks import Marks, cell_hashes, cell_marks, content_hashes, decode_hashes, key_hashes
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
    """Raises an error for a sample that the dataset holds with other values."""
    stored = _with_keys_among(editor, np.unique(key_hashes(samples.keys)))
    row_of_key = {key: row for row, key in enumerate(stored.keys)}
    partners = np.fromiter((row_of_key.get(key, -1) for key in samples.keys), np.int64, len(samples))
    removals = [change for change in editor.dataset.manifest.changes if change.command == "remove" and change.samples]
    # A removed file may come back under any name. With no removals, only the samples with known keys need be read.
    rows = np.arange(len(samples)) if removals else np.flatnonzero(partners >= 0)
    read, is_read = _with_checksums(samples.take(rows), scan)
    known = Known(*np.zeros((3, len(samples)), bool))
    known.unreadable[rows[~is_read]] = True
    is_held, is_other = is_read & (partners[rows] >= 0), is_read & (partners[rows] < 0)
    _require_same(editor, read.take(is_held), stored.take(partners[rows[is_held]]), given_fields, scan)
    known.held[rows[is_held]] = True
    known.removed[rows[is_other]] = _were_removed(read.take(is_other), removals, scan)
    return known


def _were_removed(samples: Samples, removals: Sequence[Change], scan: Scan) -> Mask:
    removed, resembles = np.zeros((2, len(samples)), bool)
    keys = key_hashes(samples.keys)
    for change in removals:
        marks = Marks.left_by(change)
        has_key = np.isin(keys, marks.keys)
        has_content = np.isin(content_hashes(samples, change.fields), marks.contents)
        marked = [field for field in samples.value_fields if field.name in change.fields]
        size = sum((samples.values[field.name].lengths for field in marked), np.zeros(len(samples), np.int64))
        is_telling = size >= (1 if any(field.media for field in marked) else LEAST_BYTES)
        # A mask or a caption that was left behind in the source becomes a sample without the picture.
        is_left_behind = (size == 0) & np.isin(keys, marks.file_names)
        removed |= (has_content & (has_key | is_telling)) | is_left_behind
        resembles |= has_key | has_content
    if (added := resembles & ~removed).any():
        scan.findings.note(
            f"{added.sum():,} samples have the key or the values of a removed one, but not both, and ARE added: "
            f"{some_of(samples.keys.take(added).texts())}."
        )
    return removed


def were_removed_files(root: Manifest, names: Strings) -> Mask:
    """Says of each name whether a removed sample had a file of that name."""
    marks = [Marks.left_by(change) for change in root.changes if change.command == "remove"]
    gone = np.concatenate([np.zeros(0, np.uint64), *(each.file_names for each in marks)])
    return np.isin(key_hashes(names), gone)


def _with_keys_among(editor: Editor, sorted_hashes: Hashes) -> Samples:
    pieces = []
    for folder in editor.folders:
        for samples in editor.shards(folder):
            own = key_hashes(samples.keys)
            places = np.minimum(np.searchsorted(sorted_hashes, own), len(sorted_hashes) - 1)
            pieces.append(samples.take(sorted_hashes[places] == own).compact())
    return Samples.concat(pieces)


def _require_same(editor: Editor, new: Samples, stored: Samples, given_fields: Collection[str], scan: Scan) -> None:
    """Takes samples whose keys are the same row by row. The source may still have what an update has replaced."""
    url, root = editor.dataset.url, editor.dataset.manifest
    names, differs, is_outdated = [], np.zeros(len(new), bool), np.zeros(len(new), bool)
    for field in (field for field in root.fields if field.name in given_fields):
        unequal = cell_hashes(new, field) != cell_hashes(stored, field)
        rows = np.flatnonzero(unequal)
        marks = cell_marks(new.take(rows), field)
        for change in root.changes:
            if change.command == "update" and field.name in change.fields:
                replaced = rows[np.isin(marks, decode_hashes(change.marks))] if change.marks else rows
                unequal[replaced], is_outdated[replaced] = False, True
        if unequal.any():
            names.append(field.name)
            differs |= unequal
    if differs.any():
        mend = shell_command(["aiinfra", "update", url, "--table", "FILE"])
        take_out = shell_command(["aiinfra", "remove", url, "--keys", "FILE"])
        raise SourceError(
            f"The dataset holds {differs.sum():,} of the source's keys with other values in {some_of(names)}: "
            f"{some_of(new.keys.take(differs).texts())}.",
            f"If these are other samples, give them other names. To change only labels or cells, use `{mend}`. "
            f"To replace the stored samples, take them out with `{take_out}`, and append again.",
        )
    if is_outdated.any():
        scan.findings.note(
            f"{is_outdated.sum():,} samples of the source lack what an update has set. The dataset's values stay: "
            f"{some_of(new.keys.take(is_outdated).texts())}."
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
