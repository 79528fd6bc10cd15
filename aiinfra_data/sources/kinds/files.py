"""Reads the kinds of source whose samples are files, and gives those samples their splits, columns and labels."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import categorise
from aiinfra_data.dataset.fields import KEY, LABEL, NO_LABEL, Field
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import AmbiguousSourceError, Reading, SourceError, some_of
from aiinfra_data.sources.corpus import UNASSIGNED, Corpus, Scan, number_splits
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.kinds.base import SourceFiles
from aiinfra_data.sources.layout.extras import keep_extras, other_rows
from aiinfra_data.sources.layout.folder_names import Path, guess_classes, guess_splits, meaningful_paths
from aiinfra_data.sources.layout.grouping import (
    Grouping,
    extension_of,
    group_by_patterns,
    group_media,
    group_plain_files,
    rows_of_tables,
)
from aiinfra_data.sources.layout.labels import (
    LABEL_FIELD,
    number_classes,
    promote_label,
    with_label_set_aside,
    with_labels,
)
from aiinfra_data.sources.layout.name_matcher import NameMatcher
from aiinfra_data.sources.layout.new_fields import free_name
from aiinfra_data.sources.layout.patterns import UNSTORED_CAPTURES
from aiinfra_data.sources.layout.suggestions import webdataset_patterns
from aiinfra_data.sources.layout.table_join import Joined, join_tables
from aiinfra_data.sources.layout.table_merge import are_equal
from aiinfra_data.sources.layout.table_search import automatic_tables
from aiinfra_data.sources.origin import FolderFacts, Origin
from aiinfra_data.sources.tables.cells import parse_cells, store_column


def as_patterns(source: SourceFiles, scan: Scan) -> Corpus | None:
    """Accepts any source for which `--field` gives patterns."""
    if not scan.layout.fields:
        return None
    return _corpus_of_files(source, group_by_patterns(source.listing, scan.layout.fields, source.tables, scan), scan)


def as_webdataset(source: SourceFiles, scan: Scan) -> Corpus | None:
    """Accepts tars in which a sample is several files. Tars with media are left to `as_media`."""
    listing = source.listing
    if source.has_media or not (patterns := webdataset_patterns(listing)):
        return None
    return _corpus_of_files(source, group_by_patterns(listing, patterns, source.tables, scan), scan)


def as_media(source: SourceFiles, scan: Scan) -> Corpus | None:
    """Accepts a source with pictures, sounds or videos, and makes a sample of each."""
    if not source.has_media:
        return None
    return _corpus_of_files(source, group_media(source.listing, source.tables), scan)


def as_plain_files(source: SourceFiles, scan: Scan) -> Corpus:
    """Accepts any source, and makes a sample of each file."""
    return _corpus_of_files(source, group_plain_files(source.listing, source.tables), scan)


class _Folders(NamedTuple):
    """Describes the folders that hold samples."""

    paths: list[Path]
    """Holds each folder's path without its split."""
    splits: list[str]
    of_sample: Ints
    """Holds each sample's index among the folders."""
    searched: list[Path]
    """Holds the whole paths, if the splits were guessed from them."""


class _Splits(NamedTuple):
    names: tuple[str, ...]
    of_sample: Ints


def _corpus_of_files(source: SourceFiles, grouping: Grouping, scan: Scan) -> Corpus:
    listing = source.listing
    keys = listing.take(grouping.keys)
    samples = _with_file_fields(listing, keys, grouping)
    others = other_rows(listing, *grouping.fields.values())
    folders, splits = _folders_and_splits(keys, grouping, scan)

    joined = _join_all_tables(source, keys, others, folders, splits, scan)
    splits = _with_splits_from_tables(splits, joined)
    if UNASSIGNED in splits.names:
        count = (splits.of_sample == splits.names.index(UNASSIGNED)).sum()
        scan.findings.note(f"{count:,} samples are in no split, and went to `{UNASSIGNED}`.")
    samples = _with_columns(samples, grouping, joined, scan)

    classes: tuple[str, ...] = ()
    folder_classes: list[str] = []
    if scan.layout.label != "folder":
        samples, classes = promote_label(samples, scan)
    if scan.layout.label == "folder" or (grouping.guessed and scan.layout.label is None):
        samples, classes, folder_classes = _label_by_folder(samples, classes, folders, scan)

    joined_rows = rows_of_tables(joined.tables)
    origin = Origin(
        listing,
        unused=np.setdiff1d(others, np.concatenate([joined_rows, rows_of_tables(joined.malformed)])),
        key_files=grouping.keys,
        file_fields=grouping.fields,
        joined=[table.name for table in joined.tables],
        folders=FolderFacts(folders.searched, folders.splits, folder_classes),
    )
    extras = keep_extras(listing, others, scan, always=joined_rows.tolist())
    packed = len(listing) - len(others)
    return Corpus(samples, splits.names, splits.of_sample, classes, extras, packed, origin=origin)


def _with_file_fields(listing: Listing, keys: Listing, grouping: Grouping) -> Samples:
    samples = Samples(keys.files.names, fields=(), values={}, numbers={})
    for name, rows in grouping.fields.items():
        entries = keys.files if rows is grouping.keys else listing.files.take_or_missing(rows)
        samples = samples.with_field(Field(name, "bytes", extension_of(listing, rows[rows >= 0])), entries)
    return samples


def _folders_and_splits(keys: Listing, grouping: Grouping, scan: Scan) -> tuple[_Folders, _Splits]:
    """Takes the splits from a `{split}` in the patterns, or else from the names of the folders."""
    names, folder_of = keys.folders()
    captured = grouping.captures.get("split")
    choice = scan.layout.splits if captured is None else "none"
    whole_paths = meaningful_paths(names, keys.containers)
    folder_splits, paths = guess_splits(whole_paths, choice)
    folders = _Folders(paths, folder_splits, folder_of, whole_paths if choice is None else [])
    if captured is None:
        return folders, _Splits(*number_splits(folder_splits, folder_of))
    return folders, _splits_from_names(name or "" for name in captured)


def _splits_from_names(name_of_each_sample: Iterable[str]) -> _Splits:
    numbers, names = categorise(name_of_each_sample)
    return _Splits(*number_splits(names, numbers))


def _join_all_tables(
    source: SourceFiles, keys: Listing, others: Ints, folders: _Folders, splits: _Splits, scan: Scan
) -> Joined:
    """Joins the tables that were asked for, and those among the other files that join by themselves."""
    candidates = np.setdiff1d(others, rows_of_tables(source.tables))
    tables = source.tables + automatic_tables(source.listing, candidates, scan)
    if not tables:
        return Joined()
    matcher = NameMatcher(keys.files.names, splits.names, splits.of_sample)
    class_names = {*scan.known_classes, *(path[-1] for path in folders.paths if path)}
    return join_tables(tables, matcher, class_names, scan)


def _with_splits_from_tables(splits: _Splits, joined: Joined) -> _Splits:
    if not joined.splits:
        return splits
    of_sample = splits.of_sample.copy()
    for number, listed in enumerate(joined.splits.values(), len(splits.names)):
        of_sample[np.concatenate(listed)] = number
    return _Splits(*number_splits([*splits.names, *joined.splits], of_sample))


def _with_columns(samples: Samples, grouping: Grouping, joined: Joined, scan: Scan) -> Samples:
    """Adds a field for each capture of the patterns and each column of the tables."""
    columns = _captures_and_columns(grouping, joined, scan)
    reserved = {*samples.values, KEY, ""}
    taken = {*reserved, *columns}
    new_fields = []
    spool = scan.scratch.new_spool()
    for name, cells in columns.items():
        field_name = name
        if name in reserved:
            field_name = free_name("key_column" if name == KEY else f"{name}_column", taken)
            taken.add(field_name)
        if stored := store_column(field_name, cells, spool):
            new_fields.append(stored)
    return samples.with_fields(new_fields)


def _captures_and_columns(grouping: Grouping, joined: Joined, scan: Scan) -> dict[str, Sequence[Any]]:
    names = [name for name in grouping.captures if name not in UNSTORED_CAPTURES]
    if LABEL in grouping.captures:
        names.append(LABEL)
    captures = {name: parse_cells(grouping.captures[name]) for name in names}
    columns: dict[str, Sequence[Any]] = {**captures, **joined.columns}
    for name, cells in captures.items():
        if name in joined.columns and not all(map(are_equal, cells, joined.columns[name])):
            new_name = free_name(f"{name}_captured", columns)
            columns[new_name] = cells
            scan.findings.note(f"A table and a pattern give different values of {name}. The pattern's are {new_name}.")
    return columns


def _label_by_folder(
    samples: Samples, classes: tuple[str, ...], folders: _Folders, scan: Scan
) -> tuple[Samples, tuple[str, ...], list[str]]:
    """Lets the folders label the samples that have no label yet, or all of them under `--label folder`.

    It also returns the class that each folder stands for, if the folders were asked.
    """
    forced = scan.layout.label == "folder"
    given = np.full(len(samples), NO_LABEL)
    if not forced and any(each.name == LABEL for each in samples.fields):
        if LABEL_FIELD not in samples.fields:  # The label is no integer, so class ids cannot fill its gaps.
            return samples, classes, []
        given = samples.numbers[LABEL].filled(NO_LABEL)
    unlabelled = given == NO_LABEL
    if not unlabelled.any():
        return samples, classes, []
    folder_classes = guess_classes(folders.paths, folders.splits, forced=forced, known=scan.known_classes)
    if not (forced or scan.known_classes) and len(set(folder_classes) - {""}) < 2:
        return samples, classes, folder_classes
    in_class_folder = np.array([bool(name) for name in folder_classes])[folders.of_sample]
    if not (in_class_folder & unlabelled).any():
        return samples, classes, folder_classes
    if not classes and not unlabelled.all():
        classes = _names_of_numbers(given, scan)
    name_of_sample = np.where(unlabelled, folders.of_sample, len(folder_classes) + given)
    classes, labels = number_classes([*folder_classes, *classes], name_of_sample)
    if all(name.isdecimal() and len(name) < 256 for name in classes) and list(map(int, classes)) != list(
        range(len(classes))
    ):
        scan.findings.note(
            f"The class folders are numbers, but their ids follow the sorted names: {some_of(classes)} are 0, 1, 2... "
            "To use the numbers themselves, capture them as {label} with --field."
        )
    if forced:
        samples = with_label_set_aside(samples)
    return with_labels(samples, labels), classes, folder_classes


def _names_of_numbers(labels: Ints, scan: Scan) -> tuple[str, ...]:
    """Returns the classes that numeric labels stand for. Only `--classes` can say how they relate to folders."""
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
    if labels.max() >= len(classes) or labels.min() < NO_LABEL:
        raise SourceError(
            f"Labels run from {labels.min()} to {labels.max()}, past the {len(classes):,} classes.", "Ids start at 0."
        )
    return classes
