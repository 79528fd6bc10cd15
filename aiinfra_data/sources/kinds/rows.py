"""Reads samples that are the rows of Parquet, JSONL or CSV files, or of a Python iterable."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from aiinfra_data.base.hashing import Ints, digest
from aiinfra_data.base.progress import progress_bar
from aiinfra_data.dataset.fields import KEY, LABEL
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Entries, Samples
from aiinfra_data.errors import AmbiguousSourceError, Reading, SourceError, UsageError, one_line, some_of
from aiinfra_data.host.processes import run_in_order
from aiinfra_data.sources.corpus import UNASSIGNED, Corpus, Scan, number_splits
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.files.values import local_path, read_values
from aiinfra_data.sources.kinds.base import SourceFiles
from aiinfra_data.sources.layout.extras import keep_extras, other_rows, require_samples_outweigh
from aiinfra_data.sources.layout.folder_names import guess_classes, guess_splits, meaningful_paths, split_in_name
from aiinfra_data.sources.layout.labels import number_classes, promote_label, with_labels
from aiinfra_data.sources.scratch import Scratch, Spool
from aiinfra_data.sources.tables.cells import column_values, concat_samples, parse_cells, store_column, tabulate
from aiinfra_data.sources.tables.delimited import Row, is_number
from aiinfra_data.sources.tables.table_files import batch_length, batch_rows, has_text_cells, read_table, table_kind

_ROW_EXTENSIONS = ("parquet", "jsonl", "ndjson", "csv", "tsv", "gz", "bz2", "xz", "zst")
_LONGEST_NUMBER = 32
_LONGEST_COLUMN_NAME = 100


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
    others = other_rows(listing, rows)
    names = listing.files.names.take(rows).texts()
    as_tables = tuple(flag for name in names[:8] for flag in ("--table", name))
    require_samples_outweigh(
        listing, rows, others, [Reading("The others are the samples, and the first describe them", as_tables)]
    )
    tasks = ((listing.files.take(slice(row, row + 1)).compact(), scan.scratch) for row in rows.tolist())
    pieces: list[Samples | None] = []
    with progress_bar("Reading tables", len(rows), scan.progress, " files") as advance:
        for name, (samples, notes) in zip(names, run_in_order(scan.engine, _read_file, tasks), strict=True):
            if isinstance(samples, SourceError):
                scan.reject_unreadable(name, samples)
            pieces.append(None if isinstance(samples, SourceError) else samples)
            scan.findings.note(*notes)
            advance(1)
    corpus = corpus_of_pieces(listing, rows, pieces, [""] * len(pieces), scan, text=any(map(has_text_cells, names)))
    if not corpus.classes and table_kind(names[0]) == "parquet" and scan.layout.label not in ("none", "folder"):
        from aiinfra_data.sources.tables.parquet import class_names

        path = local_path(listing.files, int(rows[0]), scan.scratch)
        corpus = replace(corpus, classes=class_names(path, scan.layout.label or LABEL))
    return corpus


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
    text: bool = False,
) -> Corpus:
    """Joins the samples that were read from several files.

    Each piece comes from the file in the matching item of `rows`, and is None if that file was bad. `own_splits` has
    the split that a piece names itself, or "". `text` says that the cells were text, so some may still be numbers.
    """
    filled = [number for number, piece in enumerate(pieces) if piece]
    if not filled:
        raise SourceError(
            f"There are no rows in {some_of(listing.files.names.take(rows).texts())}.", "Check the files."
        )
    spool = scan.scratch.new_spool()
    samples = concat_samples([piece for piece in pieces if piece], spool)
    if not samples.fields:
        raise SourceError("The rows hold no values.", "Check the files.")
    if text:
        samples = _with_numbers_parsed(samples, spool)

    names = listing.files.names.take(rows[filled]).texts()
    piece_of = np.repeat(np.arange(len(filled)), [len(piece) for piece in pieces if piece])
    folder_splits, paths = guess_splits(
        meaningful_paths(list(map(posixpath.dirname, names)), listing.containers), scan.layout.splits
    )
    in_names = [split_in_name(posixpath.basename(name)) or "" for name in names]
    piece_splits = [
        own_splits[number] or folder or name
        for number, folder, name in zip(filled, folder_splits, in_names, strict=True)
    ]
    splits, split = number_splits([""] * len(names) if scan.layout.splits == "none" else piece_splits, piece_of)
    if UNASSIGNED in splits and scan.layout.splits is None:
        without_split = [name for name, own in zip(names, piece_splits, strict=True) if not own]
        raise AmbiguousSourceError(
            f"Some files are named for a split, but not these: {some_of(without_split)}.",
            [
                Reading("Leave those out", tuple(flag for name in without_split[:16] for flag in ("--exclude", name))),
                Reading("There are no splits", ("--splits", "none")),
            ],
        )
    if scan.layout.label == "folder":
        classes, labels = number_classes(
            guess_classes(paths, piece_splits, forced=True, known=scan.known_classes, pairings=list), piece_of
        )
        samples = with_labels(samples, labels)
    else:
        samples, classes = promote_label(samples, scan.layout.label)
    packed = len({row for row, piece in zip(rows.tolist(), pieces, strict=True) if piece is not None})
    return Corpus(samples, splits, split, classes, keep_extras(listing, other_rows(listing, rows), scan), packed)


def _with_numbers_parsed(samples: Samples, spool: Spool) -> Samples:
    for field in samples.value_fields:
        if field.kind == "str" and samples.values[field.name].size.max() <= _LONGEST_NUMBER:
            cells = list(column_values(samples, field.name))
            parsed = parse_cells(cells)
            if parsed is not cells and (stored := store_column(field.name, parsed, spool)):
                samples = samples.with_field(*stored)
    return samples


def corpus_of_iterable(rows: Iterable[Mapping[str, Any]], scan: Scan) -> Corpus:
    spool, pieces, count = scan.scratch.new_spool(), [], 0
    with progress_bar("Reading", None, scan.progress, " samples") as advance:
        for batch in batch_rows(_snapshots(rows)):
            length = batch_length(batch)
            given = batch.pop(KEY, [None] * length)
            keys = [str(count + number if key is None else key) for number, key in enumerate(given)]
            pieces.append(tabulate(keys, batch, spool))
            count += length
            advance(length)
    samples = concat_samples(pieces, spool) if pieces else None
    if not samples or not samples.fields:
        raise SourceError(
            "The source gave no samples, or none with a value.", "Give a path, or dicts with at least one field."
        )
    seen: set[bytes] = set()
    for key in samples.keys:
        if key in seen:
            raise SourceError(
                f"Two samples have the key {key.decode(errors='replace')!r}.", f"Give each its own {KEY}, or none."
            )
        seen.add(key)
    for entries in samples.values.values():  # An iterable has no file times, so its content stands in for them.
        scan.findings.add_stamp(digest(*(digest(value or b"").encode() for value in read_values(entries))))
    samples, classes = promote_label(samples, scan.layout.label)
    return Corpus(samples, ("",), np.zeros(len(samples), np.int64), classes)


def _snapshots(rows: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Copies each row, since a generator may fill the same dict or array again for its next sample."""
    for row in rows:
        if not isinstance(row, Mapping) or not all(isinstance(name, str) and name for name in row):
            raise UsageError(
                f"A sample must be a dict with names for keys; found {row!r:.60}.", "Yield one dict a sample."
            )
        yield {
            name: value if isinstance(value, str | bytes | int | float) else _copy(value) for name, value in row.items()
        } or {KEY: None}


def _copy(value: Any) -> Any:
    return bytes(value) if isinstance(value, memoryview) else deepcopy(value)


def _read_file(task: tuple[Entries, Scratch]) -> tuple[Samples | SourceError, list[str]]:
    file, scratch = task
    name, spool = file.names.text(0), scratch.new_spool()
    pieces: list[Samples] = []
    notes: list[str] = []
    count = 0
    try:
        for batch in read_table(local_path(file, 0, scratch), name, _is_data, notes.append):
            keys = [f"{name}/{number}" for number in range(count, count + batch_length(batch))]
            if KEY in batch:
                batch["original_key"] = batch.pop(KEY)
            pieces.append(tabulate(keys, batch, spool))
            count += len(keys)
        return concat_samples(pieces or [tabulate([], {}, spool)], spool), notes
    except SourceError as error:
        return error, notes


def _is_data(row: Row) -> bool:
    return any(is_number(cell) or len(cell) > _LONGEST_COLUMN_NAME for cell in row)
