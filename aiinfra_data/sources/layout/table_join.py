"""Joins the rows of tables to the samples that they name."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import Strings
from aiinfra_data.dataset.fields import LABEL
from aiinfra_data.dataset.media import media_of
from aiinfra_data.errors import SourceError, first_line, one_line, some_of
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.layout.coco import MalformedCocoError, read_coco
from aiinfra_data.sources.layout.folder_names import split_in_name
from aiinfra_data.sources.layout.name_matcher import NameMatcher
from aiinfra_data.sources.layout.new_fields import require_mostly_used
from aiinfra_data.sources.layout.table_merge import FEWER_COLUMNS, ROWS, Matched, merge_columns
from aiinfra_data.sources.layout.table_search import FoundTable
from aiinfra_data.sources.tables.cells import parse_cells
from aiinfra_data.sources.tables.delimited import Row, is_number
from aiinfra_data.sources.tables.table_files import (
    Batch,
    batch_length,
    has_text_cells,
    read_table,
    table_kind,
)

FILE_NAME = "file_name"
_NAMES_A_FILE = re.compile(r"file|path|name|image|img|audio|video|(?<![a-z])id", re.I)
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_EXAMINED_ROWS = 500


class _Content(NamedTuple):
    files: list[Any]
    """Holds the cell that names each row's file."""
    columns: Batch
    text: bool = False


@dataclass
class Joined:
    columns: dict[str, list[Any]] = field(default_factory=dict)
    """Each column has one value for each sample."""
    splits: dict[str, list[Ints]] = field(default_factory=dict)
    """Holds for each split the samples that each of its tables lists."""
    tables: list[FoundTable] = field(default_factory=list)
    malformed: list[FoundTable] = field(default_factory=list)
    """These would have joined by themselves, and the user has been told why they did not."""


def join_tables(tables: Sequence[FoundTable], matcher: NameMatcher, classes: set[str], scan: Scan) -> Joined:
    """Joins the tables. An unnamed column whose cells are all among `classes` is taken for the label."""
    joined = Joined()
    matched: list[Matched] = []
    for table in tables:
        if table.is_spare:
            continue
        try:
            content = _read_coco(table)
        except MalformedCocoError as error:
            scan.findings.note(f"{first_line(error)} Its annotations were not joined.")
            joined.malformed.append(table)
            content = None
        content = content or _read_rows(table, matcher, classes, scan)
        if content is None:
            continue
        samples = _match_rows(table, content.files, matcher, scan)
        content.files.clear()  # The names take more memory than all that is kept of the table.
        if (samples >= 0).any():
            joined.tables.append(table)
            matched.append(Matched(samples, content.columns, content.text))
            if table.split:
                joined.splits.setdefault(table.split, []).append(samples[samples >= 0])
    _require_one_split_each(joined.splits, matcher.keys)
    _parse_text_columns([each.columns for each in matched if each.text])
    joined.columns = merge_columns(matched, matcher.keys)
    return joined


def _require_one_split_each(splits: dict[str, list[Ints]], keys: Strings) -> None:
    names = list(splits)
    split_of_sample = np.full(len(keys), -1)
    for number, name in enumerate(names):
        samples = np.concatenate(splits[name])
        if len(twice := samples[split_of_sample[samples] >= 0]):
            raise SourceError(
                f"{keys.text(twice[0])} is listed for both {names[split_of_sample[twice[0]]]} and {name}.",
                "A sample has one split: remove it from one of the tables.",
            )
        split_of_sample[samples] = number


def _parse_text_columns(tables: list[Batch]) -> None:
    """Parses the cells in place, so that a column has one type in all tables."""
    by_name = defaultdict(list)
    for table in tables:
        for name, column in table.items():
            by_name[name].append(column)
    for columns in by_name.values():
        parsed = iter(parse_cells([cell and (cell.strip() or None) for column in columns for cell in column]))
        for column in columns:
            column[:] = islice(parsed, len(column))


def _read_coco(table: FoundTable) -> _Content | None:
    coco = read_coco(table) if table_kind(table.name) == "json" else None
    return _Content(coco.files, {ROWS: coco.annotations}) if coco else None


def _read_rows(table: FoundTable, matcher: NameMatcher, classes: set[str], scan: Scan) -> _Content | None:
    if table.automatic and table_kind(table.name) == "json":
        return None

    def is_data(row: Row) -> bool:
        names_a_file = any(matcher.find(cell) or media_of(cell.strip().rpartition(".")[2]) for cell in row if cell)
        return FILE_NAME not in row and bool(names_a_file or (row[1:] and is_number(row[0])))

    losses: dict[str, None] = {}
    columns = _gather_columns(read_table(table.path, table.name, is_data, scan.findings.note, losses.setdefault), table)
    if table.automatic and FILE_NAME not in columns:
        return None
    if losses:
        scan.findings.note(f"Left out of the join of {one_line(table.name)}: {some_of(list(losses))}.")
    if not batch_length(columns):
        raise SourceError(f"The table {table.name} has no rows.", "Check that it is the right file.")
    files = columns.pop(_key_column(table, columns, matcher))
    # This is the classic list of a name and a label.
    if list(columns) == ["column2"] and scan.layout.label is None and _are_labels(columns["column2"], classes):
        columns = {LABEL: columns["column2"]}
    return _Content(files, columns, has_text_cells(table.name))


def _gather_columns(batches: Iterable[Batch], table: FoundTable) -> Batch:
    columns: Batch = {}
    length = filled = 0
    for batch in batches:
        end = length + batch_length(batch)
        filled += sum(cell is not None for cells in batch.values() for cell in cells)
        count = len(columns) + sum(name not in columns for name in batch)
        require_mostly_used(f"The table {table.name}", fields=count, samples=end, values=filled, advice=FEWER_COLUMNS)
        for name, cells in batch.items():
            column = columns.setdefault(name, [])
            column += [None] * (length - len(column))
            column += _with_texts_shared(cells)
        length = end
    for column in columns.values():
        column += [None] * (length - len(column))
    return columns


def _with_texts_shared(cells: list[Any]) -> list[Any]:
    """Makes equal texts one object, so that a label takes 8 bytes a row and not 60."""
    texts: dict[str, str] = {}
    return [texts.setdefault(cell, cell) if isinstance(cell, str) else cell for cell in cells]


def _are_labels(cells: list[Any], classes: set[str]) -> bool:
    if not all(cell is None or isinstance(cell, str) for cell in cells):
        return False
    texts = {cell.strip() for cell in cells if cell}
    return texts <= classes or all(map(_PLAIN_INTEGER.fullmatch, texts))


def _key_column(table: FoundTable, columns: Batch, matcher: NameMatcher) -> str:
    if FILE_NAME in columns:
        return FILE_NAME
    examined = {name: cells[:_EXAMINED_ROWS] for name, cells in columns.items()}
    found = {name: [matcher.find(cell).identity for cell in cells] for name, cells in examined.items()}
    scores = {
        name: (
            any(match and not is_number(str(cell)) for cell, match in zip(examined[name], found[name], strict=True)),
            len(set(found[name]) - {b""}),
            bool(_NAMES_A_FILE.search(name)),
        )
        for name in columns
    }
    # A column of names that are mostly found is surer than one of numbers, which may match by chance.
    most = max(score[1] for score in scores.values())
    best, *others = sorted(columns, key=lambda name: (2 * scores[name][1] >= most, scores[name]), reverse=True)
    if not most:
        first_row = some_of([repr(cells[0]) for cells in columns.values()])
        sample = matcher.keys.text(0)
        raise SourceError(
            f"No column of {table.name} names a sample. Its first row is {first_row}; a sample is {sample}.",
            "Rows are matched by a file's path, name or stem.",
        )
    for other in others:
        if scores[other] == scores[best] and found[other] != found[best] and other != "column2":
            raise SourceError(
                f"In {table.name}, both {best} and {other} could name the samples.",
                f"Rename the right column to {FILE_NAME}.",
            )
    return best


def _match_rows(table: FoundTable, cells: list[Any], matcher: NameMatcher, scan: Scan) -> Ints:
    """Returns each row's sample, or -1 for a row that names none."""
    folder = "" if table.row is None else posixpath.dirname(table.name)
    split = table.split or split_in_name(posixpath.basename(table.name))
    samples = np.full(len(cells), -1)
    for row, cell in enumerate(cells):
        found = matcher.find(cell, folder, split).samples
        if len(found) > 1:
            candidates = some_of([matcher.keys.text(sample) for sample in found], 2)
            raise SourceError(
                f"The row {cell!r} of {table.name} could be {candidates}.",
                "Write paths in the table, so that each row names one file.",
            )
        if found:
            samples[row] = found[0]
    lost = [repr(cells[row]) for row in np.flatnonzero(samples < 0)]
    if table.automatic and len(lost) == len(cells):
        scan.findings.note(f"{table.name} was not joined: none of the files that it names is here.")
    elif lost:
        problem = f"{len(lost):,} of the {len(cells):,} rows of {table.name} name no sample: {some_of(lost)}."
        if not scan.skip_errors:
            raise SourceError(
                problem, "Add the files or remove the rows, or add --on-error skip to go on without them."
            )
        scan.findings.note(problem)
    return samples
