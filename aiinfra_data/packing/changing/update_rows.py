"""Finds the sample that each row of a table of fixes means."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import to_text
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import UsageError, one_line, some_of
from aiinfra_data.packing.changing.editor import Editor
from aiinfra_data.packing.changing.missing_keys import unknown_keys_error
from aiinfra_data.packing.changing.report import chosen_folders
from aiinfra_data.packing.changing.update_table import Fixes
from aiinfra_data.sources.key_list import spellings


@dataclass(frozen=True, eq=False)
class Targets:
    fixes: Fixes
    """Holds only the rows that found a sample."""
    shards: list[tuple[str, int, Samples]]
    """Gives the folder, the number and the samples of each shard that has one of the keys."""
    rows: dict[str, dict[bytes, int]]
    """Gives the first row of each sample, by its folder and its key."""
    repeats: list[tuple[int, int]]
    """Pairs each later row of a sample with its first."""
    missing: list[str]

    def rows_of(self, folder: str, samples: Samples) -> Ints:
        """Returns each sample's row, or -1."""
        rows = self.rows.get(folder, {})
        return np.fromiter((rows.get(key, -1) for key in samples.keys), np.int64, len(samples))


def find_targets(editor: Editor, fixes: Fixes, split: str | None, *, ignore_missing: bool) -> Targets:
    wanted = {spelling for key in fixes.keys for spelling in spellings(key)}
    shards = []
    found: dict[str, set[bytes]] = {folder: set() for folder in chosen_folders(editor, split)}
    for folder in found:
        for number, samples in enumerate(editor.shards(folder)):
            if here := wanted.intersection(samples.keys):
                shards.append((folder, number, samples))
                found[folder] |= here
    present = {key for keys in found.values() for key in keys}
    rows: defaultdict[str, dict[bytes, int]] = defaultdict(dict)
    kept: list[int] = []
    repeats, missing = [], []
    for row, (given, stated) in enumerate(zip(fixes.keys, fixes.splits, strict=True)):
        key = next(filter(present.__contains__, spellings(given)), given)
        if not (folders := [folder for folder, keys in found.items() if key in keys]):
            missing.append(to_text(given))
            continue
        folder = _meant_folder(key, stated, folders, fixes.name)
        if (first := rows[folder].setdefault(key, len(kept))) != len(kept):
            repeats.append((len(kept), first))
        kept.append(row)
    missing = list(dict.fromkeys(missing))
    if missing and not ignore_missing:
        raise unknown_keys_error(editor, missing, split)
    return Targets(_with_rows(fixes, kept) if missing else fixes, shards, rows, repeats, missing)


def _meant_folder(key: bytes, stated: str | None, folders: list[str], table: str) -> str:
    meant = [folder for folder in folders if stated is None or folder == stated.strip()]
    if len(meant) == 1:
        return meant[0]
    sample, splits = one_line(to_text(key)), some_of([folder or "no split" for folder in folders])
    if meant:
        raise UsageError(
            f"The key {sample} is in several splits: {splits}.",
            "Say which is meant: add --split NAME, or give the table a column __split__.",
        )
    raise UsageError(
        f"In {table}, {sample} has the split {one_line(stated or '')}, but it is in {splits}.",
        "An update moves no sample to another split. For that, remove the sample and append it there.",
    )


def _with_rows(fixes: Fixes, rows: list[int]) -> Fixes:
    return replace(
        fixes,
        keys=[fixes.keys[row] for row in rows],
        splits=[fixes.splits[row] for row in rows],
        columns={name: [cells[row] for row in rows] for name, cells in fixes.columns.items()},
    )
