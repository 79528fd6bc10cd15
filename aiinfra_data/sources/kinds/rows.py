"""Reads samples that are the rows of tables."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.fields import LABEL, Kind
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import SourceError, one_line, some_of
from aiinfra_data.sources.corpus import Corpus, Scan, number_splits
from aiinfra_data.sources.description.table import described
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.kinds.base import SourceFiles
from aiinfra_data.sources.kinds.listed_by_rows import files_listed_by_rows
from aiinfra_data.sources.kinds.parquet_classes import with_common_classes
from aiinfra_data.sources.kinds.row_files import RowFile, described_row_files, guessed_row_files
from aiinfra_data.sources.kinds.row_parts import notes_on_missing_parts
from aiinfra_data.sources.kinds.row_reading import (
    LISTS_WITH_NULLS,
    TableContent,
    label_column,
    read_row_files,
)
from aiinfra_data.sources.layout.extras import keep_extras, other_rows
from aiinfra_data.sources.layout.folder_labels import SampleFolders, label_samples
from aiinfra_data.sources.layout.folder_names import guess_splits, meaningful_paths, split_in_name
from aiinfra_data.sources.layout.list_fields import field_of_listed_files, without_holes
from aiinfra_data.sources.layout.row_splits import splits_of_tables
from aiinfra_data.sources.origin import FolderFacts, Origin, Piece
from aiinfra_data.sources.scratch import Spool
from aiinfra_data.sources.tables.cells import concat_samples, parse_cells, parsed_values, store_column
from aiinfra_data.sources.tables.columns import find_column, matching_columns
from aiinfra_data.sources.tables.hive import partition_values
from aiinfra_data.sources.tables.tfrecord import with_common_forms

_LONGEST_NUMBER = 32


def as_table_rows(source: SourceFiles, scan: Scan) -> Corpus | None:
    """Accepts a source with tables, unless they describe other files, and makes a sample of each row."""
    if source.tables:
        return None
    choose = described_row_files if scan.layout.rows else guessed_row_files
    files = choose(source.listing, scan)
    return _corpus_of_tables(source.listing, files, scan) if files else None


def _corpus_of_tables(listing: Listing, files: Sequence[RowFile], scan: Scan) -> Corpus:
    read = read_row_files(files, listing, scan)
    _require_named_columns(files, read)
    scan.findings.note(*notes_on_missing_parts([file.name for file in files]))
    without_rows = [file for file, content in zip(files, read, strict=True) if content and not content.samples]
    _name_tables_without_rows(without_rows, listing, scan)
    contents = _with_one_spelling([content for content in read if content], scan)
    contents = _with_features_alike(contents, files, scan)
    label = _class_column(contents, scan)
    samples, classes = [content.samples for content in contents], tuple[str, ...]()
    if label:
        samples, classes = with_common_classes(contents, label, scan.known_classes if scan.layout.classes else ())
    _name_table_losses(contents, label, scan)
    by_name = {content.name: piece for content, piece in zip(contents, samples, strict=True)}
    lengths = {content.name: content.split_lengths for content in contents}
    parts = [part for file in files for part in _parts(file, by_name.get(file.name), lengths.get(file.name), scan)]
    corpus = corpus_of_pieces(
        listing,
        np.array([part.row for part in parts]),
        [part.samples for part in parts],
        [part.split for part in parts],
        scan,
        fallbacks=LISTS_WITH_NULLS,
        text_fields=_text_fields(contents),
        are_tables=True,
    )
    return corpus if corpus.classes else replace(corpus, classes=classes)


class _Part(NamedTuple):
    row: int
    samples: Samples | None
    split: str


def _parts(file: RowFile, samples: Samples | None, lengths: Mapping[str, int] | None, scan: Scan) -> Iterator[_Part]:
    """Yields the file's samples, in one part for each split that the file itself has."""
    if not (samples and lengths) or (scan.layout.rows and file.split) or scan.layout.split_level:
        yield _Part(file.row, samples, _own_split(file, scan))
        return
    first = 0
    for split, length in lengths.items():
        yield _Part(file.row, samples.take(np.arange(first, first + length)), split)
        first += length


def _require_named_columns(files: Sequence[RowFile], contents: Sequence[TableContent | None]) -> None:
    """One of a pattern's files is enough to have a column, since the test set often has no answers."""
    tables = {file.table.pattern: file.table for file in files}
    columns: dict[str, dict[str, None]] = defaultdict(dict)
    for file, content in zip(files, contents, strict=True):
        if content and content.columns:
            columns[file.table.pattern] |= dict.fromkeys(content.columns)
    for pattern, names in columns.items():
        for wanted in (*tables[pattern].text, *(tables[pattern].keep or ())):
            if not matching_columns(wanted, names):
                find_column(wanted, names, pattern)


def _with_one_spelling(contents: Sequence[TableContent], scan: Scan) -> list[TableContent]:
    """Makes one field of a column that the layout names, such as `Fold` in one file and `fold` in another."""
    kept = [name for table in scan.layout.rows for name in described(table).keep or ()]
    named = {name.casefold() for name in (label_column(scan), scan.layout.split_column, *kept) if name}
    spellings: dict[str, str] = {}
    distinct: set[str] = set()
    for content in contents:
        own: dict[str, str] = {}
        for field in content.samples.fields:
            folded = field.name.casefold()
            spellings.setdefault(folded, field.name)
            if own.setdefault(folded, field.name) != field.name:
                distinct.add(folded)

    merged = named - distinct

    def spelled(name: str) -> str:
        return spellings.get(name.casefold(), name) if name.casefold() in merged else name

    return [_respelled(content, spelled) for content in contents]


def _respelled(content: TableContent, spelled: Callable[[str], str]) -> TableContent:
    samples = content.samples
    if all(spelled(field.name) == field.name for field in samples.fields):
        return content
    columns = ((replace(field, name=spelled(field.name)), samples.column(field)) for field in samples.fields)
    return content._replace(
        samples=Samples.of(samples.keys, columns),
        class_lists={spelled(column): names for column, names in content.class_lists.items()},
        may_be_numbers=set(map(spelled, content.may_be_numbers)),
    )


def _with_features_alike(contents: list[TableContent], files: Sequence[RowFile], scan: Scan) -> list[TableContent]:
    """A TFRecord file has no schema, so a feature may look like a single value in one and like a list in the next."""
    names = {file.name for file in files if file.kind == "tfrecord"}
    if len(names) < 2:
        return contents
    pieces = {content.name: content.samples for content in contents if content.name in names}
    alike = dict(zip(pieces, with_common_forms(list(pieces.values()), scan.scratch.new_spool()), strict=True))
    return [content._replace(samples=alike.get(content.name, content.samples)) for content in contents]


def _class_column(contents: Sequence[TableContent], scan: Scan) -> str | None:
    """Returns the column that will be the label, as the tables spell it."""
    if scan.layout.label in ("none", "folder"):
        return None
    wanted = label_column(scan)
    if wanted is None:
        return LABEL
    matches = matching_columns(wanted, {field.name for content in contents for field in content.samples.fields})
    return matches[0] if len(matches) == 1 else wanted


def _own_split(file: RowFile, scan: Scan) -> str:
    """What a table's description says always holds. What its folders say gives way to `--splits LEVEL`."""
    if scan.layout.rows and file.split:
        return file.split
    if scan.layout.split_level:
        return ""
    partitions = partition_values(file.name)
    return file.split or next((partitions[key] or "" for key in matching_columns("split", partitions)), "")


def _name_tables_without_rows(files: Sequence[RowFile], listing: Listing, scan: Scan) -> None:
    has_bytes = {file.name: bool(listing.files.size[file.row]) for file in files}
    if names := [name for name in has_bytes if not has_bytes[name]]:
        scan.findings.note(f"These files have 0 bytes, as a failed download may: {some_of(names)}.")
    if names := [name for name in has_bytes if has_bytes[name]]:
        scan.findings.note(f"These tables have no rows: {some_of(names)}.")
    for file in files:
        if file.kind == "csv" and has_bytes[file.name]:  # Its only line may be a row that was taken for a header.
            scan.findings.pack_partly(Skip(file.name, "it has no rows, and any header that it has is not kept"))
        else:
            scan.findings.found_empty_table(file.name)


def _name_table_losses(contents: Sequence[TableContent], label: str | None, scan: Scan) -> None:
    fields = {field.name for content in contents for field in content.samples.fields}
    for content in contents:
        # An empty column holds no value, so `verify` need not hear of it.
        if empty := [f"empty column {column}" for column in content.empty_columns if column not in fields]:
            scan.findings.note(f"Left out of {one_line(content.name)}: {some_of(empty)}.")
        classes = [f"class names of {column}" for column in content.class_lists if column != label]
        name_losses(content.name, [*content.losses, *classes], scan)


def _text_fields(contents: Sequence[TableContent]) -> set[str]:
    """Returns the fields that only cells of text fill. A string in JSONL or Parquet is a string, whatever it spells."""
    fields = {name for content in contents for name in content.samples.values}
    return fields - {name for content in contents for name in content.samples.values.keys() - content.may_be_numbers}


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
    are_tables: bool = False,
) -> Corpus:
    """Joins the samples that were read from several files.

    Each piece comes from the file in the matching item of `rows`, and is None if that file was bad. `own_splits` has
    the split that a piece names itself, or "". `fallbacks` goes to `concat_samples`. The cells of `text_fields`
    were text, so they may still be numbers. The names of tables give splits in more ways than those of other files.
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
    folder_splits, paths = guess_splits(whole_paths, None if scan.layout.split_column else scan.layout.splits)
    in_names = [split_in_name(posixpath.basename(name)) or "" for name in names]
    if are_tables and not (scan.layout.splits == "none" or scan.layout.split_column):
        unplaced = [n for n, number in enumerate(filled) if not (own_splits[number] or folder_splits[n])]
        for n, split_name in zip(unplaced, splits_of_tables([names[n] for n in unplaced], scan), strict=True):
            in_names[n] = split_name
    piece_splits = [
        own_splits[number] or folder or name
        for number, folder, name in zip(filled, folder_splits, in_names, strict=True)
    ]
    splits, split = number_splits([""] * len(names) if scan.layout.splits == "none" else piece_splits, piece_of)
    samples, classes, *_ = label_samples(samples, SampleFolders(paths, piece_splits, piece_of), scan, may_guess=False)
    packed = len({row for row, piece in zip(rows.tolist(), pieces, strict=True) if piece is not None})
    origins = [
        Piece(name, tuple(field.name for field in piece.fields), len(piece), own_split)
        for name, piece, own_split in zip(names, filter(None, pieces), piece_splits, strict=True)
    ]
    lists = files_listed_by_rows(samples, origins, listing, scan)
    samples = samples.with_fields(field_of_listed_files(name, each, listing, scan) for name, each in lists.items())
    listed = [each.rows for each in lists.values()]
    others = other_rows(listing, rows, *listed)
    packed += len(other_rows(listing, rows)) - len(others)
    origin = Origin(
        listing,
        unused=others,
        key_files=np.unique(rows),
        folders=FolderFacts(whole_paths if scan.layout.splits is None else [], folder_splits),
        pieces=origins,
        listed=listed,
    )
    corpus = Corpus(samples, splits, split, classes, keep_extras(listing, others, scan), packed, origin=origin)
    return without_holes(corpus, origin, lists, scan)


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
