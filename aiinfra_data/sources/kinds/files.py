"""Reads the kinds of source whose samples are files, and gives those samples their splits, columns and labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.fields import KEY, LABEL, Field
from aiinfra_data.dataset.media import media_of
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import UsageError, one_line
from aiinfra_data.sources.corpus import Corpus, Scan
from aiinfra_data.sources.description.table import LIST_MARK, Table
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.kinds.base import SourceFiles
from aiinfra_data.sources.layout.captured_labels import with_captured_labels
from aiinfra_data.sources.layout.extras import keep_extras, other_rows
from aiinfra_data.sources.layout.file_splits import FileSplits, splits_of_files, with_listed_splits
from aiinfra_data.sources.layout.folder_labels import label_samples
from aiinfra_data.sources.layout.grouping import (
    Grouping,
    extension_of,
    group_by_patterns,
    group_media,
    group_plain_files,
    rows_of_tables,
)
from aiinfra_data.sources.layout.list_fields import field_of_listed_files, without_holes
from aiinfra_data.sources.layout.list_grouping import group_with_lists
from aiinfra_data.sources.layout.listed_names import columns_of_paths
from aiinfra_data.sources.layout.listed_rows import ListedRows
from aiinfra_data.sources.layout.name_matcher import NameMatcher
from aiinfra_data.sources.layout.new_fields import free_name
from aiinfra_data.sources.layout.patterns import UNSTORED_CAPTURES
from aiinfra_data.sources.layout.spelling import are_equal
from aiinfra_data.sources.layout.table_join import Joined, join_tables
from aiinfra_data.sources.layout.table_search import automatic_tables
from aiinfra_data.sources.layout.webdataset import webdataset_patterns
from aiinfra_data.sources.origin import FolderFacts, Origin
from aiinfra_data.sources.tables.cells import parse_cells, store_column


def as_patterns(source: SourceFiles, scan: Scan) -> Corpus | None:
    """Accepts any source for which `--field` gives patterns."""
    if not scan.layout.fields:
        return None
    if any(name.endswith(LIST_MARK) for name in scan.layout.fields):
        return _corpus_of_files(source, group_with_lists(source.listing, source.taken, scan), scan)
    return _corpus_of_files(source, group_by_patterns(source.listing, scan.layout.fields, source.taken, scan), scan)


def as_webdataset(source: SourceFiles, scan: Scan) -> Corpus | None:
    """Accepts tars in which a sample is several files. Tars with media are left to `as_media`."""
    listing = source.listing
    if source.has_media or not (patterns := webdataset_patterns(listing)):
        return None
    return _corpus_of_files(source, group_by_patterns(listing, patterns, source.taken, scan), scan)


def as_media(source: SourceFiles, scan: Scan) -> Corpus | None:
    """Accepts a source with pictures, sounds or videos, and makes a sample of each."""
    if not source.has_media:
        return None
    return _corpus_of_files(source, group_media(source.listing, source.taken), scan)


def as_plain_files(source: SourceFiles, scan: Scan) -> Corpus:
    """Accepts any source, and makes a sample of each file."""
    return _corpus_of_files(source, group_plain_files(source.listing, source.taken), scan)


def _corpus_of_files(source: SourceFiles, grouping: Grouping, scan: Scan) -> Corpus:
    listing = source.listing
    keys = grouping.key_listing(listing)
    splits = splits_of_files(keys, grouping.captures.get("split"), scan.layout)
    joined = _join_all_tables(source, grouping, keys, splits, scan)
    splits = with_listed_splits(splits, joined.splits)
    _refuse_unread_lists(joined, scan)
    file_fields = _file_fields(grouping, joined)
    lists = grouping.lists | joined.lists
    samples = _samples_of_files(listing, keys, grouping, file_fields, lists, scan)
    samples = _with_columns(samples, grouping, joined, scan)
    samples, classes, folder_classes, _ = label_samples(samples, splits.folders, scan, may_guess=grouping.guessed)

    others = other_rows(listing, *file_fields.values(), *(each.rows for each in lists.values()))
    joined_rows = rows_of_tables(joined.tables)
    origin = Origin(
        listing,
        unused=np.setdiff1d(others, np.concatenate([joined_rows, rows_of_tables(joined.malformed)])),
        key_files=grouping.keys,
        file_fields=file_fields,
        listed=[each.rows for each in lists.values()],
        joined=[table.name for table in joined.tables],
        folders=FolderFacts(splits.searched, splits.folders.splits, folder_classes),
    )
    extras = keep_extras(listing, others, scan, always=joined_rows.tolist())
    packed = len(listing) - len(others)
    corpus = Corpus(samples, splits.names, splits.of_sample, classes, extras, packed, origin=origin)
    return without_holes(corpus, origin, lists, scan)


def _join_all_tables(source: SourceFiles, grouping: Grouping, keys: Listing, splits: FileSplits, scan: Scan) -> Joined:
    """Joins the tables that were asked for. Unless any is described, some other files join by themselves."""
    tables = source.tables
    if not any(isinstance(table, Table) for table in scan.layout.tables):
        firm = rows_of_tables([table for table in tables if not table.is_spare])
        automatic = automatic_tables(source.listing, other_rows(source.listing, firm, *grouping.used), scan)
        rows = {table.row for table in automatic}
        tables = [table for table in tables if table.row not in rows] + automatic
    if not tables:
        return Joined()
    matcher = NameMatcher(keys.files.names, splits.names, splits.of_sample, _further_media(source.listing, grouping))
    classes = {*scan.known_classes, *(path[-1] for path in splits.folders.paths if path)}
    classes.update(filter(None, grouping.captures.get(LABEL, ())))
    return join_tables(tables, source.named.contents, matcher, classes, scan)


def _further_media(listing: Listing, grouping: Grouping) -> dict[str, NDArray[np.bool_]]:
    """Says for each medium which samples have such a file, if samples have several files."""
    if len(grouping.fields) < 2:
        return {}
    media = np.array([media_of(group.extension) or "" for group in listing.groups])
    having = {}
    for medium in set(media.tolist()) - {""}:
        is_medium = np.append((media == medium)[listing.group], False)  # The last item serves the row -1.
        having[medium] = np.logical_or.reduce([is_medium[rows] for rows in grouping.fields.values()])
    return having


def _refuse_unread_lists(joined: Joined, scan: Scan) -> None:
    """A table that joins by itself is read too late to keep the files that it lists from being samples."""
    if columns := columns_of_paths(joined.columns, joined.columns.__getitem__, scan):
        raise UsageError(
            f"--list names the column {one_line(columns[0])}, but the files that it lists were not looked for.",
            "Name its table with --table to join it, or with --rows to make a sample of each row. "
            f'In a table with `through`, write files = {{"{columns[0]}{LIST_MARK}" = "{columns[0]}"}}.',
        )


def _file_fields(grouping: Grouping, joined: Joined) -> dict[str, Ints]:
    if taken := [name for name in (*joined.files, *joined.lists) if _is_taken(name, grouping, joined)]:
        raise UsageError(f"A table's `files` has the field {taken[0]!r}, and that name is taken.", "Give it another.")
    return grouping.fields | {name: rows for name, rows in joined.files.items() if (rows >= 0).any()}


def _is_taken(name: str, grouping: Grouping, joined: Joined) -> bool:
    return name in (*grouping.fields, KEY, "") or (name in joined.files and name in joined.lists)


def _samples_of_files(
    listing: Listing,
    keys: Listing,
    grouping: Grouping,
    fields: Mapping[str, Ints],
    lists: Mapping[str, ListedRows],
    scan: Scan,
) -> Samples:
    samples = Samples(keys.files.names, fields=(), values={}, numbers={})
    for name in dict.fromkeys([*fields, *lists]):
        if name in lists:
            samples = samples.with_field(*field_of_listed_files(name, lists[name], listing, scan))
            continue
        rows = fields[name]
        entries = keys.files if rows is grouping.keys else listing.files.take_or_missing(rows)
        samples = samples.with_field(Field(name, "bytes", extension_of(listing, rows[rows >= 0])), entries)
    return samples


def _with_columns(samples: Samples, grouping: Grouping, joined: Joined, scan: Scan) -> Samples:
    """Adds a field for each capture of the patterns and each column of the tables."""
    columns = _captures_and_columns(grouping, joined, scan)
    reserved = {*samples.values, KEY, ""}
    taken = {*reserved, *columns}
    new_fields = []
    spool = scan.scratch.new_spool(travels=True)
    for name, cells in columns.items():
        field_name = name
        if name in reserved:
            field_name = free_name("key_column" if name == KEY else f"{name}_column", taken)
            taken.add(field_name)
        if stored := store_column(field_name, cells, spool):
            new_fields.append(stored)
    return samples.with_fields(new_fields)


def _captures_and_columns(grouping: Grouping, joined: Joined, scan: Scan) -> dict[str, Sequence[Any]]:
    captures = {name: parse_cells(cells) for name, cells in grouping.captures.items() if name not in UNSTORED_CAPTURES}
    columns: dict[str, Sequence[Any]] = {**joined.columns}
    if LABEL in grouping.captures:
        columns = with_captured_labels(columns, parse_cells(grouping.captures[LABEL]), scan)
    columns = {**captures, **columns}
    for name, cells in captures.items():
        if name in joined.columns and not all(map(are_equal, cells, joined.columns[name])):
            new_name = free_name(f"{name}_captured", columns)
            columns[new_name] = cells
            scan.findings.note(f"A table and a pattern give different values of {name}. The pattern's are {new_name}.")
    return columns
