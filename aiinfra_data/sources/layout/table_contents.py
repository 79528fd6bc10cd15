"""Reads a table that is to be joined, and finds the column that names its rows' samples."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.media import media_of
from aiinfra_data.errors import SourceError, one_line, some_of
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.description.table import Table
from aiinfra_data.sources.layout.name_matcher import NameMatcher
from aiinfra_data.sources.layout.new_fields import require_mostly_used
from aiinfra_data.sources.layout.spelling import column_called
from aiinfra_data.sources.layout.table_keys import FILE_NAME, key_column
from aiinfra_data.sources.layout.table_search import FoundTable
from aiinfra_data.sources.origin import HeaderGuess
from aiinfra_data.sources.tables.delimited import Row, is_number
from aiinfra_data.sources.tables.table_files import Batch, batch_length, read_table

ROWS = "rows"
FEWER_COLUMNS = "Put the rare columns into one column of JSON, or join fewer tables."
UNNAMED = re.compile(r"column\d+")
_EXAMINED_ROWS = 500


@dataclass(eq=False)
class Content:
    columns: Batch
    key: str
    """Names the column that names each row's sample."""
    files: dict[str, Ints] = field(default_factory=dict)
    """Holds for each field of further files the row in the listing of each table row's file, or -1."""


@dataclass(eq=False)
class Matched:
    """Holds what a table adds to the samples."""

    name: str
    samples: Ints
    """Holds each row's sample, or -1 for a row that names none."""
    columns: Batch
    into: str | None = None
    """Names the field that gets each sample's list of rows."""
    holds_lists: bool = False
    """If it is true, the only column is ROWS, and each of its cells is a list of rows already."""
    is_partial: bool = False
    """If it is true, a sample that it does not name gets no list, in place of an empty one."""
    unparsed: set[str] = field(default_factory=set)
    """These columns are text that may spell numbers."""
    unnamed: tuple[str, ...] = ()
    """These columns got their names from us."""

    def cells(self, name: str) -> Iterator[tuple[int, Any]]:
        """Yields the sample and the cell in this column of each row that names a sample."""
        pairs = zip(self.samples.data, self.columns[name], strict=True)
        return ((sample, cell) for sample, cell in pairs if sample >= 0)

    def rename(self, old: str, new: str) -> None:
        self.columns = {new if name == old else name: cells for name, cells in self.columns.items()}
        self.unparsed = {new if name == old else name for name in self.unparsed}


def read_content(table: FoundTable, matcher: NameMatcher, scan: Scan, ids: Collection[str] = ()) -> Content | None:
    """Returns None, with a note, for a table that may be left out. `ids` are what a key can be under `through`."""
    first_row_was_data: list[bool] = []

    def is_data(row: Row) -> bool:
        first_row_was_data.append(_is_data(row, table.description, lambda cell: cell in ids or matcher.find(cell)))
        return first_row_was_data[-1]

    losses: dict[str, None] = {}
    batches = read_table(table.path, table.name, is_data, scan.findings.note, losses.setdefault, table.description)
    columns = _gather_columns(batches, table)
    name = one_line(table.name)
    if not batch_length(columns):
        if not (table.automatic or table.description.optional):
            raise SourceError(f"The table {name} has no rows.", "Check that it is the right file.")
        scan.findings.note(f"{name} is empty, so it adds nothing to the samples.")
        return None
    if table.automatic and not column_called(FILE_NAME, columns):
        scan.findings.note(f"{name} was not joined: it has no column {FILE_NAME}, only {some_of(list(columns))}.")
        return None
    if losses:
        scan.findings.note(f"Left out of the join of {name}: {some_of(list(losses))}.")
    content = Content(columns, key_column(table, columns, matcher))
    if first_row_was_data and table.description.header is None and not table.description.columns:
        _record_doubt_about_header(table, content, first_row_was_data[-1], scan)
    return content


def _is_data(row: Row, description: Table, names_a_sample: Callable[[str], object]) -> bool:
    cells = [cell.strip() for cell in row if cell.strip()]
    mentioned = [description.key or "", *description.cut, *description.files.values(), *(description.keep or ())]
    if {name.casefold() for name in (FILE_NAME, *mentioned)} & {cell.casefold() for cell in cells}:
        return False
    if any(UNNAMED.fullmatch(name.lower()) for name in description.cut):
        return True
    names_a_file = any(names_a_sample(cell) or media_of(cell.rpartition(".")[2]) for cell in cells)
    return names_a_file or bool(row[1:] and is_number(row[0]))


def _record_doubt_about_header(table: FoundTable, content: Content, was_data: bool, scan: Scan) -> None:
    """A row whose file is gone looks like a header, and a header with a word that is a file's stem like a row."""
    columns = {name: cells[:_EXAMINED_ROWS] for name, cells in content.columns.items()}
    if was_data:
        first_row = [cells[0] or "" for cells in columns.values()]
        is_doubtful = all(re.fullmatch(r"[^\d.]*", cell) for cell in first_row) and any(
            cells[0] and any(cells[1:]) and all(is_number(cell) for cell in cells[1:] if cell)
            for cells in columns.values()
        )
    else:
        first_row = list(columns)
        is_doubtful = content.key.casefold() != FILE_NAME and (
            _shape(content.key) in map(_shape, filter(None, columns[content.key]))
            or any(name in cells for name, cells in columns.items())
        )
    if is_doubtful:
        scan.findings.guessed_header(HeaderGuess(table.name, first_row, not was_data, is_likely_wrong=False))


def _shape(cell: str) -> str:
    """Makes `clip_12` and `clip_7` equal, and likewise hashes."""
    return re.sub(r"[\da-f]*\d[\da-f]*", "0", cell.strip())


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


def take_rows(content: Content, rows: Ints) -> Content:
    columns = {name: [cells[row] for row in rows.data] for name, cells in content.columns.items()}
    return Content(columns, content.key, {name: np.asarray(found[rows]) for name, found in content.files.items()})
