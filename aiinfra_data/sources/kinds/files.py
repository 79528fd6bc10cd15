"""Samples that are files: media with their sidecars, plain files, or files joined by patterns."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import categorise
from aiinfra_data.dataset.fields import LABEL, NO_LABEL, Field
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.media import media_of, sniff_extension
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import AmbiguousSourceError, Reading, SourceError, some_of
from aiinfra_data.sources.corpus import UNASSIGNED, Corpus, Scan, describe_files, number_splits
from aiinfra_data.sources.files.listing import Group, Listing
from aiinfra_data.sources.files.lmdb import BOOKKEEPING, require_one_pattern
from aiinfra_data.sources.files.values import try_values
from aiinfra_data.sources.layout.extras import is_document, keep_extras, other_rows, require_samples_outweigh
from aiinfra_data.sources.layout.folder_names import Path, guess_classes, guess_splits, meaningful_paths
from aiinfra_data.sources.layout.labels import LABEL_FIELD, number_classes, promote_label, with_labels
from aiinfra_data.sources.layout.name_matcher import NameMatcher
from aiinfra_data.sources.layout.patterns import UNSTORED_CAPTURES, match_patterns
from aiinfra_data.sources.layout.sidecars import find_sidecars
from aiinfra_data.sources.layout.suggestions import pair_folders
from aiinfra_data.sources.layout.table_join import Joined, join_tables
from aiinfra_data.sources.layout.table_search import Table, automatic_tables, note_unjoined_tables
from aiinfra_data.sources.tables.cells import parse_cells, store_column


@dataclass(frozen=True, eq=False)
class Grouping:
    """Which files form each sample, as rows of the listing."""

    keys: Ints
    fields: dict[str, Ints]
    """-1 where a sample lacks the field."""
    captures: dict[str, list[Any]] = field(default_factory=dict)
    guessed: bool = True


def without_empty_media(listing: Listing, scan: Scan) -> Listing:
    empty = listing.where(lambda group: media_of(group.extension)) & (listing.files.size == 0)
    skips = [Skip(name, "it is empty") for name in listing.files.names.take(empty).texts()]
    if empty.all():
        raise SourceError(f"There is nothing to pack:\n{describe_files(skips)}", "Fetch or copy the source again.")
    scan.reject(skips)
    return listing.take(~empty)


def group_media(listing: Listing, tables: list[Table]) -> Grouping:
    kinds = {kind: listing.where(partial(_is_media, kind)) for kind in ("image", "audio", "video")}
    keys = np.flatnonzero(sum(kinds.values()))
    fields = {
        kind: keys if chosen[keys].all() else np.where(chosen[keys], keys, -1)
        for kind, chosen in kinds.items()
        if chosen.any()
    }
    sidecars = find_sidecars(listing, keys, other_rows(listing, keys, _rows_of(tables)))
    return Grouping(
        keys, fields | {f"{name}_file" if name in fields else name: rows for name, rows in sidecars.items()}
    )


def group_plain_files(listing: Listing, tables: list[Table]) -> Grouping:
    rows = other_rows(listing, _rows_of(tables))
    names = list(map(posixpath.basename, listing.files.names.take(rows).texts()))
    wanted = np.array([not is_document(name) for name in names], bool)
    if "lmdb" in listing.containers.values():  # Its keys are the samples, not the files that lie beside it.
        spooled = np.array([place.kind == "file" for place in listing.files.places])[listing.files.place[rows]]
        wanted = spooled & np.array([not BOOKKEEPING.fullmatch(name) for name in names], bool)
        require_one_pattern(list(compress(names, wanted)))
    keys = rows[wanted] if wanted.any() else rows
    if not len(keys):
        raise SourceError(
            "The source holds tables but no files to join them to.", "To pack their rows, leave --table out."
        )
    return Grouping(keys, {media_of(_extension(listing, keys)) or "data": keys})


def group_by_patterns(listing: Listing, patterns: Mapping[str, str], tables: list[Table], scan: Scan) -> Grouping:
    rows = other_rows(listing, _rows_of(tables))
    matches = match_patterns(listing.files.names.take(rows).texts(), patterns)
    fields = {name: np.where(found >= 0, rows[found], -1) for name, found in matches.rows.items()}
    keys = rows[matches.first_rows]
    for name, found in fields.items():
        if lacking := listing.files.names.take(keys[found < 0]).texts():
            scan.notes.append(f"{len(lacking):,} of {len(keys):,} samples have no {name}: {some_of(lacking, 3)}.")
    return Grouping(keys, fields, matches.captures, guessed=False)


def corpus_of_files(listing: Listing, grouping: Grouping, tables: list[Table], scan: Scan) -> Corpus:
    keys = listing.take(grouping.keys)
    samples = Samples(keys.files.names, (), {}, {})
    for name, rows in grouping.fields.items():
        entries = keys.files if rows is grouping.keys else listing.files.take_or_missing(rows)
        samples = samples.with_field(Field(name, "bytes", _extension(listing, rows[rows >= 0])), entries)
    others = other_rows(listing, *grouping.fields.values())

    folders, folder_of = keys.folders()
    paths = meaningful_paths(folders, listing.containers)
    given_splits = "split" in grouping.captures
    folder_splits, paths = guess_splits(paths, "none" if given_splits else scan.layout.splits)
    split_of, split_names = categorise(grouping.captures["split"]) if given_splits else (folder_of, folder_splits)
    splits, split = number_splits([name or "" for name in split_names], split_of)

    tables = tables + automatic_tables(listing, np.setdiff1d(others, _rows_of(tables)), scan)
    joined = Joined()
    if tables:
        matcher = NameMatcher(keys.files.names.texts(), [splits[number] for number in split.tolist()])
        joined = join_tables(tables, matcher, {*scan.known_classes, *(path[-1] for path in paths if path)}, scan)
    if joined.splits:
        split_of, names = categorise(
            joined.splits.get(sample) or splits[own] for sample, own in enumerate(split.tolist())
        )
        splits, split = number_splits(names, split_of)
    if UNASSIGNED in splits:
        scan.notes.append(
            f"{(split == splits.index(UNASSIGNED)).sum():,} samples are in no split, and went to `{UNASSIGNED}`."
        )

    spool = scan.scratch.new_spool()
    captured = {name: cells for name, cells in grouping.captures.items() if name not in UNSTORED_CAPTURES}
    captured |= {LABEL: grouping.captures[LABEL]} if LABEL in grouping.captures else {}
    for name, values in ({name: parse_cells(cells) for name, cells in captured.items()} | joined.columns).items():
        if stored := store_column(f"{name}_column" if name in samples.values else name, values, spool):
            samples = samples.with_field(*stored)
    samples, classes = promote_label(samples, scan.layout.label) if scan.layout.label != "folder" else (samples, ())
    if scan.layout.label == "folder" or (grouping.guessed and scan.layout.label is None):
        samples, classes = _label_by_folder(listing, samples, classes, paths, folder_splits, folder_of, scan)

    unjoined = np.setdiff1d(others, _rows_of(joined.tables))
    if grouping.guessed:
        by_pattern = Reading(
            "The first are the samples, and the others extras", ("--field", _pattern_for(samples, keys))
        )
        require_samples_outweigh(listing, grouping.keys, unjoined, [by_pattern])
    note_unjoined_tables(listing, unjoined, keys, scan)
    extras = keep_extras(listing, others, scan, always=_rows_of(joined.tables).tolist())
    return Corpus(samples, splits, split, classes, extras, len(listing) - len(others))


def _label_by_folder(
    listing: Listing,
    samples: Samples,
    classes: tuple[str, ...],
    paths: list[Path],
    splits: list[str],
    folder_of: Ints,
    scan: Scan,
) -> tuple[Samples, tuple[str, ...]]:
    """Folders label the samples that nothing else did."""
    forced = scan.layout.label == "folder"
    given = np.full(len(samples), NO_LABEL)
    if not forced and any(each.name == LABEL for each in samples.fields):
        if LABEL_FIELD not in samples.fields:
            return samples, classes
        given = samples.numbers[LABEL].filled(NO_LABEL)
    if NO_LABEL not in given:
        return samples, classes
    names = guess_classes(
        paths, splits, forced=forced, known=scan.known_classes, pairings=lambda: pair_folders(listing)
    )
    in_folder = np.array([bool(name) for name in names])[folder_of]
    if not (in_folder & (given == NO_LABEL)).any():
        return samples, classes
    if not classes and (given != NO_LABEL).any():
        if not scan.layout.classes:
            raise AmbiguousSourceError(
                "Some samples have a number for a label, and the others a class folder. Which number is which class? "
                "Give --classes FILE, with the folder names in the order of their numbers from 0, or choose:",
                [
                    Reading("Only folders give labels", ("--label", "folder")),
                    Reading("Only numbers do", ("--label", LABEL)),
                ],
            )
        classes = scan.known_classes
        if given.max() >= len(classes) or given.min() < NO_LABEL:
            raise SourceError(
                f"Labels run from {given.min()} to {given.max()}, past the {len(classes):,} classes.", "Ids start at 0."
            )
    classes, labels = number_classes([*names, *classes], np.where(given == NO_LABEL, folder_of, len(names) + given))
    if all(name.isdecimal() for name in classes) and list(map(int, classes)) != list(range(len(classes))):
        scan.notes.append(
            f"The class folders are numbers, but their ids follow the sorted names: {some_of(classes)} are 0, 1, 2... "
            "To use the numbers themselves, capture them as {label} with --field."
        )
    return with_labels(samples, labels), classes


def _extension(listing: Listing, rows: Ints) -> str:
    if extension := listing.take(rows).commonest_extension():
        return extension
    small = rows[listing.files.size[rows] < 2**26]
    return sniff_extension(next(iter(try_values(listing.files.take(small[:1]))[0]), b"") or b"")


def _pattern_for(samples: Samples, keys: Listing) -> str:
    return f"{samples.fields[0].name}={{path}}.{max(keys.counts().items(), key=lambda pair: pair[1])[0].extension}"


def _is_media(kind: str, group: Group) -> bool:
    return media_of(group.extension) == kind


def _rows_of(tables: list[Table]) -> Ints:
    return np.array([table.row for table in tables if table.row is not None], np.int64)
