"""Reads files of rows into samples, each at most once in a scan."""

import json
import posixpath
import re
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from aiinfra_data.base.progress import progress_bar
from aiinfra_data.dataset.fields import KEY, Kind
from aiinfra_data.dataset.sample_table import Entries, Samples
from aiinfra_data.errors import SourceError
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.description.table import Table
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.files.values import copy_ahead, local_path
from aiinfra_data.sources.kinds.row_files import RowFile
from aiinfra_data.sources.layout.wildcards import escape
from aiinfra_data.sources.origin import HeaderGuess
from aiinfra_data.sources.scratch import Scratch
from aiinfra_data.sources.tables.batches import Batch, batch_length
from aiinfra_data.sources.tables.cells import concat_samples, tabulate
from aiinfra_data.sources.tables.columns import matching_columns
from aiinfra_data.sources.tables.cutting import captured_columns
from aiinfra_data.sources.tables.hive import partition_values
from aiinfra_data.sources.tables.json_forms import split_lengths
from aiinfra_data.sources.tables.json_objects import SPLIT
from aiinfra_data.sources.tables.lines import Row, is_number
from aiinfra_data.sources.tables.quoting import UnclearQuotesError
from aiinfra_data.sources.tables.table_files import read_table, table_kind
from aiinfra_data.sources.tables.tfrecord import with_common_forms

LISTS_WITH_NULLS: dict[Kind, Kind] = {"array": "json"}  # A list of numbers is an array only if none has a null.
_LONGEST_COLUMN_NAME = 100
_MOST_NAMED_FILES = 8
_ORIGINAL_KEY = "original_key"
_UNNAMED_COLUMN = re.compile(r"column\d+")


class TableContent(NamedTuple):
    name: str
    samples: Samples
    class_lists: dict[str, tuple[str, ...]]
    """Holds the names that the file gives to the integers of a column, by column."""
    columns: list[str]
    """Names all of the table's columns, whether or not they were kept."""
    empty_columns: list[str]
    may_be_numbers: set[str]
    """Names the columns whose cells came as text, and that the layout does not hold to be text."""
    losses: list[str]
    split_lengths: dict[str, int]
    """Counts the rows of each split, in their order, if the file itself sorts them into splits."""


@dataclass
class _Outcome:
    """Holds what reading a file gave and what it said, which is said again each time that the file is used."""

    content: TableContent | SourceError | None = None
    notes: list[str] = field(default_factory=list)
    header_guesses: list[HeaderGuess] = field(default_factory=list)


def read_row_files(files: Sequence[RowFile], listing: Listing, scan: Scan) -> list[TableContent | None]:
    """Returns the content of each file, or None for a bad one that may be skipped."""
    try:
        wanted = [_keeping_named_columns(file, scan)._replace(lists=tuple(scan.layout.lists)) for file in files]
        return _read_row_files(wanted, listing, scan)
    except UnclearQuotesError as error:
        unclear = next(file for file in files if file.name == error.table_name)
        raise error.as_question(lambda quoting: _with_quoting(files, unclear, quoting, scan)) from None


def _with_quoting(files: Sequence[RowFile], unclear: RowFile, quoting: bool, scan: Scan) -> Layout:
    """Returns what to add to the layout. Files with the same extension are taken to be written in the same way."""
    if scan.layout.rows:
        return Layout(rows=[replace(unclear.table, quoting=quoting)])
    tables: dict[str, Table | str] = {}
    for file in files:
        extension = _extension(file.name)
        pattern = escape(file.name) if len(files) <= _MOST_NAMED_FILES else f"**/*{escape(extension)}"
        tables[pattern] = Table(pattern, quoting=quoting) if extension == _extension(unclear.name) else pattern
    return Layout(rows=list(tables.values()))


def _extension(name: str) -> str:
    """Returns `.tsv.gz` for `a.b.tsv.gz`."""
    stem, extension = posixpath.splitext(name)
    return posixpath.splitext(stem)[1] + extension if table_kind(stem) else extension


def _read_row_files(files: Sequence[RowFile], listing: Listing, scan: Scan) -> list[TableContent | None]:
    keys = list(map(_key_in_scan, files))
    unread = [file for file, key in zip(files, keys, strict=True) if key not in scan.contents]
    if scan.scratch.shared:
        copy_ahead(listing.files, (file.row for file in unread), scan.scratch)
    tasks = ((file, listing.files.take(slice(file.row, file.row + 1)).compact(), scan.scratch) for file in unread)
    with progress_bar("Reading tables", len(unread), scan.progress and bool(unread), " files") as advance:
        for number, outcome in enumerate(run_in_order(scan.engine, _read_file, tasks) if unread else ()):
            scan.contents[_key_in_scan(unread[number])] = outcome
            if isinstance(outcome.content, SourceError) and not scan.skip_errors:
                raise outcome.content
            advance(1)
    return [_replayed(file.name, scan.contents[key], scan) for file, key in zip(files, keys, strict=True)]


def _keeping_named_columns(file: RowFile, scan: Scan) -> RowFile:
    """The columns that the layout takes labels and splits from need not be listed in `keep`."""
    if file.table.keep is None:
        return file
    named = [name for name in (label_column(scan), scan.layout.split_column) if name]
    return file._replace(table=replace(file.table, keep=(*file.table.keep, *named)))


def label_column(scan: Scan) -> str | None:
    """Returns the column that the layout names for the labels."""
    label = scan.layout.label
    return None if label is None or label in ("none", "folder") else label.removeprefix("folder+")


def _key_in_scan(file: RowFile) -> Hashable:
    options = {name: value for name, value in file.table.to_json().items() if name not in ("path", "optional", "split")}
    return "rows", file.name, file.kind, file.lists, json.dumps(options)


def _replayed(name: str, outcome: _Outcome, scan: Scan) -> TableContent | None:
    scan.findings.note(*outcome.notes)
    if isinstance(outcome.content, SourceError):
        scan.reject_unreadable(name, outcome.content)
        return None
    for guess in outcome.header_guesses:
        scan.findings.guessed_header(guess)
    return outcome.content


def _read_file(task: tuple[RowFile, Entries, Scratch]) -> _Outcome:
    file, entries, scratch = task
    outcome = _Outcome()
    try:
        outcome.content = _content_of(file, file.path or local_path(entries, 0, scratch), scratch, outcome)
    except SourceError as error:
        outcome.content = error
    return outcome


def _content_of(file: RowFile, path: str, scratch: Scratch, outcome: _Outcome) -> TableContent:
    name, table, spool = file.name, file.table, scratch.new_spool()
    partitions = partition_values(name)
    pieces: list[Samples] = []
    losses: dict[str, None] = {}
    columns: dict[str, None] = {}
    from_folders: set[str] = set()
    count = 0
    batches = read_table(
        path,
        name,
        _is_data,
        outcome.notes.append,
        losses.setdefault,
        table,
        kind=file.kind,
        doubt=outcome.header_guesses.append,
        lists=file.lists,
    )
    for batch in batches:
        keys = [f"{name}/{number}" for number in range(count, count + batch_length(batch))]
        _rename_key_column(batch)
        for key, value in partitions.items():
            # A column that the file has itself wins, since it has a type. The folder's name stays in the keys.
            if not matching_columns(key, batch):
                batch[key] = [value] * len(keys)
                from_folders.add(key)
        columns |= dict.fromkeys(batch)
        if table.keep is not None:
            kept = _named(table.keep, batch)
            dropped = [column for column in batch if column not in kept and _has_values(batch[column])]
            losses |= dict.fromkeys(f"column {column}" for column in dropped)
            batch = {column: cells for column, cells in batch.items() if column in kept}
        pieces.append(tabulate(keys, batch, spool))
        count += len(keys)
    if file.kind == "tfrecord":
        pieces = with_common_forms(pieces, spool)
    samples = concat_samples(pieces or [tabulate([], {}, spool)], spool, LISTS_WITH_NULLS)

    kept = set(columns) if table.keep is None else _named(table.keep, columns)
    empty = [column for column in empty_columns(columns, samples) if column in kept]
    came_as_text = {*from_folders, *captured_columns(table.cut)}
    if file.kind == "csv":
        came_as_text.update(columns)
        # A delimiter at the end of each line makes a column with no name and no values.
        empty = [column for column in empty if not _UNNAMED_COLUMN.fullmatch(column)]
    return TableContent(
        name=name,
        samples=samples,
        class_lists={
            column: names
            for column, names in _class_lists(path, file.kind).items()
            if column not in columns or column in kept
        },
        columns=list(columns),
        empty_columns=empty,
        may_be_numbers=came_as_text - _named(table.text, columns),
        losses=list(losses),
        split_lengths=split_lengths(path, name, table.encoding) if file.kind == "json" and SPLIT in columns else {},
    )


def _named(wanted: Iterable[str], columns: Collection[str]) -> set[str]:
    return {column for name in wanted for column in matching_columns(name, columns)}


def _has_values(cells: list[Any]) -> bool:
    return any(cell is not None for cell in cells)


def empty_columns(columns: Iterable[str], samples: Samples) -> list[str]:
    return [name for name in columns if name not in samples.values and name not in samples.numbers]


def _rename_key_column(batch: Batch) -> None:
    """Each row gets a key of ours, so the table's own keys become a field."""
    keys = batch.pop(KEY, [])
    if any(key is not None for key in keys):
        name = _ORIGINAL_KEY
        while name in batch:
            name = f"original_{name}"
        batch[name] = keys


def _class_lists(path: str, kind: str) -> dict[str, tuple[str, ...]]:
    if kind not in ("parquet", "arrow"):
        return {}
    from aiinfra_data.sources.tables.arrow import classes_in_file  # Most packs need not import pyarrow.

    return classes_in_file(path, kind)


def _is_data(row: Row) -> bool:
    return any(is_number(cell) or len(cell) > _LONGEST_COLUMN_NAME for cell in row)
