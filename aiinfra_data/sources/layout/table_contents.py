"""Reads a table that is to be joined, and finds the column that names its rows' samples."""

import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.fields import KEY
from aiinfra_data.dataset.media import media_of
from aiinfra_data.errors import SourceError, one_line, some_of
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.description.table import Table
from aiinfra_data.sources.layout.listed_rows import ListedRows
from aiinfra_data.sources.layout.name_matcher import NameMatcher
from aiinfra_data.sources.layout.new_fields import require_mostly_used
from aiinfra_data.sources.layout.spelling import column_called
from aiinfra_data.sources.layout.table_keys import FILE_NAME, key_column
from aiinfra_data.sources.layout.table_search import FoundTable
from aiinfra_data.sources.layout.wildcards import escape
from aiinfra_data.sources.origin import HeaderGuess
from aiinfra_data.sources.tables.batches import Batch, batch_length
from aiinfra_data.sources.tables.lines import Row, is_number
from aiinfra_data.sources.tables.quoting import UnclearQuotesError
from aiinfra_data.sources.tables.table_files import has_text_cells, read_table

ROWS = "rows"
FEWER_COLUMNS = "Put the rare columns into one column of JSON, or join fewer tables."
UNNAMED = re.compile(r"column\d+")
_FIGURES = re.compile(r"[\da-f]{8,64}|\d+")
_EXAMINED_ROWS = 500


@dataclass(eq=False)
class Content:
    columns: Batch
    key: str
    """Names the column that names each row's sample."""
    files: dict[str, Ints] = field(default_factory=dict)
    """Holds for each field of further files the row in the listing of each table row's file, or -1."""
    lists: dict[str, ListedRows] = field(default_factory=dict)
    """Holds the same for each field that is a list."""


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


def shared_samples(tables: Iterable[Matched]) -> NDArray[np.bool_]:
    """Says for each sample whether several of the tables name it. The last item is false, and serves the sample -1."""
    counts = np.bincount(np.concatenate([np.unique(table.samples[table.samples >= 0]) for table in tables]))
    return np.append(counts > 1, False)


def read_content(table: FoundTable, matcher: NameMatcher, scan: Scan, ids: Collection[str] = ()) -> Content | None:
    """Returns None, with a note, for a table that may be left out. `ids` are what a key can be under `through`."""

    def is_data(row: Row) -> bool:
        if matcher.are_packed and KEY in row:
            return False
        return _is_data(row, table.description, lambda cell: cell in ids or matcher.find(cell))

    losses: dict[str, None] = {}
    doubts: list[HeaderGuess] = []
    batches = read_table(
        table.path,
        table.name,
        is_data,
        scan.findings.note,
        losses.setdefault,
        table.description,
        doubt=doubts.append,
        lists=scan.layout.lists,
    )
    try:
        columns = _gather_columns(batches, table)
    except UnclearQuotesError as error:
        described = _as_described(table, scan)
        raise error.as_question(lambda quoting: Layout(tables=[replace(described, quoting=quoting)])) from None
    name = one_line(table.name)
    if not batch_length(columns):
        if not (table.automatic or table.description.optional):
            raise SourceError(f"The table {name} has no rows.", "Check that it is the right file.")
        scan.findings.note(f"{name} is empty, so it adds nothing to the samples.")
        return None
    if table.automatic and not column_called(FILE_NAME, columns):
        scan.findings.note(f"{name} was not joined: it has no column {FILE_NAME}, only {some_of(list(columns))}.")
        return None
    # What a text table loses was asked for in its description, or has a note of its own.
    if losses and not has_text_cells(table.name):
        scan.findings.note(f"Left out of the join of {name}: {some_of(list(losses))}.")
    content = Content(columns, key_column(table, columns, matcher))
    is_header_guessed = (
        has_text_cells(table.name) and table.description.header is None and not table.description.columns
    )
    if is_header_guessed and _is_like_its_cells(content.key, columns[content.key]):
        doubts.append(HeaderGuess(table.name, list(columns), taken_for_header=True, is_likely_wrong=True))
    # Whether the first row names a file is a good sign, so only strong doubts are told, and none stops the pack.
    if doubt := next((doubt for doubt in doubts if doubt.is_likely_wrong), None):
        scan.findings.guessed_header(doubt._replace(is_likely_wrong=False))
    return content


def _as_described(table: FoundTable, scan: Scan) -> Table:
    """Returns a description that finds the table again, however it was found."""
    if table.automatic:
        return Table(f"**/{escape(posixpath.basename(table.name))}")
    if table.description in scan.layout.tables:
        return table.description
    return Table(escape(os.path.abspath(table.path) if table.row is None else table.name), split=table.split)


def _is_data(row: Row, description: Table, names_a_sample: Callable[[str], object]) -> bool:
    cells = [cell.strip() for cell in row if cell.strip()]
    mentioned = [description.key or "", *description.cut, *description.files.values(), *(description.keep or ())]
    if {name.casefold() for name in (FILE_NAME, *mentioned)} & {cell.casefold() for cell in cells}:
        return False
    if any(UNNAMED.fullmatch(name.lower()) for name in description.cut):
        return True
    names_a_file = any(names_a_sample(cell) or media_of(cell.rpartition(".")[2]) for cell in cells)
    return names_a_file or bool(row[1:] and is_number(row[0]))


def _is_like_its_cells(name: str, cells: list[str | None]) -> bool:
    """Says yes to `clip_12` above `clip_7`, and to a hash above hashes. That is a row whose file is gone."""
    outline, *outlines = (_FIGURES.sub("0", (cell or "").strip()) for cell in (name, *cells[:_EXAMINED_ROWS]))
    return "0" in outline and outline in outlines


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
    files = {name: np.asarray(found[rows]) for name, found in content.files.items()}
    return Content(columns, content.key, files, {name: lists.take(rows) for name, lists in content.lists.items()})
