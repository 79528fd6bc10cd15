"""Reads samples that are the rows of Parquet, JSONL or CSV files, or of a Python iterable."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints, digest
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.base.strings import to_bytes
from aiinfra_data.dataset.fields import KEY, LABEL, Kind
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries, Samples
from aiinfra_data.errors import SourceError, UsageError, one_line, some_of
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.sources.corpus import Corpus, Scan, number_splits
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.files.values import local_path, read_values
from aiinfra_data.sources.kinds.base import SourceFiles
from aiinfra_data.sources.kinds.parquet_classes import TableFile, with_common_classes
from aiinfra_data.sources.layout.extras import keep_extras, other_rows
from aiinfra_data.sources.layout.folder_names import guess_classes, guess_splits, meaningful_paths, split_in_name
from aiinfra_data.sources.layout.labels import number_classes, promote_label, with_label_set_aside, with_labels
from aiinfra_data.sources.origin import FolderFacts, Origin, Piece
from aiinfra_data.sources.scratch import Scratch, Spool
from aiinfra_data.sources.tables.cells import concat_samples, parse_cells, parsed_values, store_column, tabulate
from aiinfra_data.sources.tables.delimited import Row, is_number
from aiinfra_data.sources.tables.python_values import ValueCopier
from aiinfra_data.sources.tables.table_files import batch_length, batch_rows, has_text_cells, read_table, table_kind

_ROW_EXTENSIONS = ("parquet", "jsonl", "ndjson", "csv", "tsv", "gz", "bz2", "xz", "zst")
_LONGEST_NUMBER = 32
_LONGEST_COLUMN_NAME = 100
_LISTS_WITH_NULLS: dict[Kind, Kind] = {"array": "json"}  # A list of numbers is an array only if none has a null.
_ORIGINAL_KEY = "original_key"
_UNNAMED_COLUMN = re.compile(r"column\d+")


class _TableContent(NamedTuple):
    file: TableFile
    empty_columns: list[str]
    losses: list[str]


def as_table_rows(source: SourceFiles, scan: Scan) -> Corpus | None:
    """Accepts a source with tables, unless they describe other files, and makes a sample of each row."""
    if source.tables:
        return None
    listing = source.listing
    rows = np.flatnonzero(listing.where(lambda group: group.extension.lower() in _ROW_EXTENSIONS))
    names = listing.files.names.take(rows).texts()
    # Where metadata.csv lies beside other files, it describes them.
    if len(rows) < len(listing) and all(posixpath.basename(name).startswith("metadata.") for name in names):
        return None
    rows = rows[np.array([table_kind(name) in ("parquet", "jsonl", "csv") for name in names], bool)]
    return _corpus_of_tables(listing, rows, scan) if len(rows) else None


def _corpus_of_tables(listing: Listing, rows: Ints, scan: Scan) -> Corpus:
    names = listing.files.names.take(rows).texts()
    tasks = ((listing.files.take(slice(row, row + 1)).compact(), scan.scratch) for row in rows.tolist())
    contents: dict[int, _TableContent] = {}
    with progress_bar("Reading tables", len(rows), scan.progress, " files") as advance:
        for number, (content, notes) in enumerate(run_in_order(scan.engine, _read_file, tasks)):
            if isinstance(content, SourceError):
                scan.reject_unreadable(names[number], content)
            else:
                contents[number] = content
            scan.findings.note(*notes)
            advance(1)
    files = [content.file for content in contents.values()]
    label = None if scan.layout.label in ("none", "folder") else scan.layout.label or LABEL
    samples, classes = [file.samples for file in files], tuple[str, ...]()
    if label:
        samples, classes = with_common_classes(files, label, scan.known_classes if scan.layout.classes else ())
    _name_table_losses(list(contents.values()), label, scan)
    by_number = dict(zip(contents, samples, strict=True))
    pieces = [by_number.get(number) for number in range(len(rows))]
    corpus = corpus_of_pieces(
        listing, rows, pieces, [""] * len(pieces), scan, fallbacks=_LISTS_WITH_NULLS, text_fields=_text_fields(files)
    )
    return corpus if corpus.classes else replace(corpus, classes=classes)


def _name_table_losses(contents: Sequence[_TableContent], label: str | None, scan: Scan) -> None:
    fields = {field.name for content in contents for field in content.file.samples.fields}
    for file, empty_columns, losses in contents:
        # An empty column holds no value, so `verify` need not hear of it.
        if empty := [f"empty column {column}" for column in empty_columns if column not in fields]:
            scan.findings.note(f"Left out of {one_line(file.name)}: {some_of(empty)}.")
        classes = [f"class names of {column}" for column in file.class_lists if column != label]
        name_losses(file.name, [*losses, *classes], scan)


def _text_fields(files: Sequence[TableFile]) -> set[str]:
    """Returns the fields that only text tables fill. A string in JSONL or Parquet is a string, whatever it spells."""
    in_text: set[str] = set()
    in_others: set[str] = set()
    for file in files:
        names = in_text if has_text_cells(file.name) else in_others
        names.update(file.samples.values)
    return in_text - in_others


def name_losses(name: str, losses: Sequence[str], scan: Scan) -> None:
    """Tells the user, and `verify`, what the dataset will lack of a file."""
    if losses:
        scan.findings.note(f"Left out of {one_line(name)}: {some_of(losses)}.")
        scan.findings.pack_partly(Skip(name, f"the dataset lacks its {some_of(losses)}"))


def corpus_of_pieces(
    listing: Listing,
    rows: Ints,
    pieces: Sequence[Samples | None],
    own_splits: Sequence[str],
    scan: Scan,
    *,
    fallbacks: Mapping[Kind, Kind],
    text_fields: Collection[str] = (),
) -> Corpus:
    """Joins the samples that were read from several files.

    Each piece comes from the file in the matching item of `rows`, and is None if that file was bad. `own_splits` has
    the split that a piece names itself, or "". `fallbacks` goes to `concat_samples`. The cells of `text_fields`
    were text, so they may still be numbers.
    """
    filled = [number for number, piece in enumerate(pieces) if piece]
    if not filled:
        raise SourceError(
            f"There are no rows in {some_of(listing.files.names.take(rows).texts())}.", "Check the files."
        )
    spool = scan.scratch.new_spool()
    samples = concat_samples([piece for piece in pieces if piece], spool, fallbacks)
    if not samples.fields:
        raise SourceError("The rows hold no values.", "Check the files.")
    samples = _with_numbers_parsed(samples, text_fields, spool)

    names = listing.files.names.take(rows[filled]).texts()
    piece_of = np.repeat(np.arange(len(filled)), [len(piece) for piece in pieces if piece])
    whole_paths = meaningful_paths(list(map(posixpath.dirname, names)), listing.containers)
    folder_splits, paths = guess_splits(whole_paths, scan.layout.splits)
    in_names = [split_in_name(posixpath.basename(name)) or "" for name in names]
    piece_splits = [
        own_splits[number] or folder or name
        for number, folder, name in zip(filled, folder_splits, in_names, strict=True)
    ]
    splits, split = number_splits([""] * len(names) if scan.layout.splits == "none" else piece_splits, piece_of)
    if scan.layout.label == "folder":
        classes, labels = number_classes(
            guess_classes(paths, piece_splits, forced=True, known=scan.known_classes), piece_of
        )
        samples = with_labels(with_label_set_aside(samples), labels)
    else:
        samples, classes = promote_label(samples, scan)
    packed = len({row for row, piece in zip(rows.tolist(), pieces, strict=True) if piece is not None})
    others = other_rows(listing, rows)
    origin = Origin(
        listing,
        unused=others,
        key_files=np.unique(rows),
        folders=FolderFacts(whole_paths if scan.layout.splits is None else [], folder_splits),
        pieces=[
            Piece(name, tuple(field.name for field in piece.fields), len(piece), own_split)
            for name, piece, own_split in zip(names, filter(None, pieces), piece_splits, strict=True)
        ],
    )
    return Corpus(samples, splits, split, classes, keep_extras(listing, others, scan), packed, origin=origin)


def _with_numbers_parsed(samples: Samples, names: Collection[str], spool: Spool) -> Samples:
    columns = []
    for field in samples.value_fields:
        entries = samples.values[field.name]
        if field.name in names and field.kind == "str" and entries.size.max() <= _LONGEST_NUMBER:
            cells = list(parsed_values(field, entries))
            parsed = parse_cells(cells)
            if parsed is not cells and (stored := store_column(field.name, parsed, spool)):
                columns.append(stored)
    return samples.with_fields(columns)


def corpus_of_iterable(rows: Iterable[Mapping[str, Any]], scan: Scan) -> Corpus:
    spool, pieces, count = scan.scratch.new_spool(), [], 0
    copier = ValueCopier()
    columns: dict[str, None] = {}
    with progress_bar("Reading", None, scan.progress, " samples") as advance:
        for batch in batch_rows(_snapshots(rows, copier)):
            length = batch_length(batch)
            given = batch.pop(KEY, [None] * length)
            keys = [str(count + number) if key is None else key for number, key in enumerate(given)]
            pieces.append(tabulate(keys, batch, spool))
            columns |= dict.fromkeys(batch)
            count += length
            advance(length)
    samples = concat_samples(pieces, spool) if pieces else None
    if not samples or not samples.fields:
        raise SourceError(
            "The source gave no samples, or none with a value.", "Give a path, or dicts with at least one field."
        )
    scan.findings.note(*copier.notes)
    if empty := _empty_columns(columns, samples):
        scan.findings.note(f"Left out, being None in every sample: {some_of(empty)}.")
    seen: set[bytes] = set()
    for key in samples.keys:
        if key in seen:
            raise SourceError(
                f"Two samples have the key {key.decode(errors='replace')!r}.", f"Give each its own {KEY}, or none."
            )
        seen.add(key)
    for entries in samples.values.values():  # An iterable has no file times, so its content stands in for them.
        scan.findings.add_stamp(digest(*(digest(value or b"").encode() for value in read_values(entries))))
    samples, classes = promote_label(samples, scan)
    return Corpus(samples, ("",), np.zeros(len(samples), np.int64), classes)


def _snapshots(rows: Iterable[Any], copier: ValueCopier) -> Iterator[dict[str, Any]]:
    for row in rows:
        if not isinstance(row, Mapping) or not all(isinstance(name, str) and name for name in row):
            raise UsageError(
                f"A sample must be a dict with names for keys; found {row!r:.60}.", "Yield one dict a sample."
            )
        yield {name: _key_text(value) if name == KEY else copier.copy(name, value) for name, value in row.items()}


def _key_text(key: Any) -> str | None:
    if key is None:
        return None
    try:
        to_bytes(str(key))
    except UnicodeError:
        raise SourceError(f"The key {one_line(str(key))} is not valid Unicode.", f"Give another {KEY}.") from None
    return str(key)


def _empty_columns(columns: Iterable[str], samples: Samples) -> list[str]:
    return [name for name in columns if name not in samples.values and name not in samples.numbers]


def _read_file(task: tuple[Entries, Scratch]) -> tuple[_TableContent | SourceError, list[str]]:
    file, scratch = task
    name, spool = file.names.text(0), scratch.new_spool()
    pieces: list[Samples] = []
    notes: list[str] = []
    losses: dict[str, None] = {}
    columns: dict[str, None] = {}
    count = 0
    try:
        path = local_path(file, 0, scratch)
        for batch in read_table(path, name, _is_data, notes.append, losses.setdefault):
            keys = [f"{name}/{number}" for number in range(count, count + batch_length(batch))]
            _rename_key_column(batch)
            pieces.append(tabulate(keys, batch, spool))
            columns |= dict.fromkeys(batch)
            count += len(keys)
        samples = concat_samples(pieces or [tabulate([], {}, spool)], spool, _LISTS_WITH_NULLS)
    except SourceError as error:
        return error, notes
    empty = _empty_columns(columns, samples)
    if has_text_cells(name):  # A delimiter at the end of each line makes a column with no name and no values.
        empty = [column for column in empty if not _UNNAMED_COLUMN.fullmatch(column)]
    return _TableContent(TableFile(name, samples, _class_lists(path, name)), empty, list(losses)), notes


def _rename_key_column(batch: dict[str, list[Any]]) -> None:
    """Each row gets a key of ours, so the table's own keys become a field."""
    keys = batch.pop(KEY, [])
    if any(key is not None for key in keys):
        name = _ORIGINAL_KEY
        while name in batch:
            name = f"original_{name}"
        batch[name] = keys


def _class_lists(path: str, name: str) -> dict[str, tuple[str, ...]]:
    if table_kind(name) != "parquet":
        return {}
    from aiinfra_data.sources.tables.arrow import classes_in_file  # Most packs need not import pyarrow.

    return classes_in_file(path, "parquet")


def _is_data(row: Row) -> bool:
    return any(is_number(cell) or len(cell) > _LONGEST_COLUMN_NAME for cell in row)
