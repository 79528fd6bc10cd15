"""Merges the tables whose rows have found their samples into columns with one value for each sample."""

import reprlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import Strings
from aiinfra_data.errors import SourceError
from aiinfra_data.sources.layout.new_fields import require_mostly_used
from aiinfra_data.sources.tables.table_files import Batch

ROWS = "rows"
FEWER_COLUMNS = "Put the rare columns into one column of JSON, or join fewer tables."


class Matched(NamedTuple):
    samples: Ints
    """Holds each row's sample, or -1 for a row that names none."""
    columns: Batch
    text: bool

    def cells(self, name: str) -> Iterator[tuple[int, Any]]:
        """Yields the sample and the cell in this column of each row that names a sample."""
        pairs = zip(self.samples.data, self.columns[name], strict=True)
        return ((sample, cell) for sample, cell in pairs if sample >= 0)


def merge_columns(matched: list[Matched], keys: Strings) -> dict[str, list[Any]]:
    # Tables with the same columns, such as one for each split, count as one table.
    alike: defaultdict[frozenset[str], list[Matched]] = defaultdict(list)
    for table in matched:
        if table.columns:
            alike[frozenset(table.columns)].append(table)
    cell_count = sum(len(table.samples) * len(table.columns) for table in matched)
    columns: dict[str, list[Any]] = {}
    lists: list[list[Any]] = []
    for tables in alike.values():
        gives_lists = _holds_lists_of_rows(tables)
        if gives_lists or _names_a_sample_twice(tables):
            lists = lists or [[] for _ in range(len(keys))]
            if columns.setdefault(ROWS, lists) is not lists:
                _refuse_column_called_rows()
            for table in tables:
                for sample, rows in table.cells(ROWS) if gives_lists else _single_rows(table):
                    lists[sample] += rows
        elif lists and ROWS in tables[0].columns:
            _refuse_column_called_rows()
        else:
            count = len(columns) + sum(name not in columns for name in tables[0].columns)
            require_mostly_used("The tables", fields=count, samples=len(keys), values=cell_count, advice=FEWER_COLUMNS)
            _add_cells(columns, tables, keys)
    return columns


def _refuse_column_called_rows() -> NoReturn:
    raise SourceError(
        f"One table has a column called {ROWS}, and another needs that field for its several rows of a sample.",
        "Rename the column, or join only one of the tables.",
    )


def _holds_lists_of_rows(tables: list[Matched]) -> bool:
    """Says whether each cell is already a sample's list of rows, as with COCO."""
    if tables[0].columns.keys() != {ROWS}:
        return False
    return all(isinstance(cell, list) for table in tables for _, cell in table.cells(ROWS))


def _names_a_sample_twice(tables: list[Matched]) -> bool:
    samples = np.sort(np.concatenate([table.samples[table.samples >= 0] for table in tables]))
    return bool((samples[1:] == samples[:-1]).any())


def _single_rows(table: Matched) -> Iterator[tuple[int, list[Any]]]:
    for sample, *cells in zip(table.samples.data, *table.columns.values(), strict=True):
        if sample >= 0:
            yield sample, [dict(zip(table.columns, cells, strict=True))]


def _add_cells(columns: dict[str, list[Any]], tables: list[Matched], keys: Strings) -> None:
    for name in tables[0].columns:
        if name not in columns:
            columns[name] = [None] * len(keys)
        values = columns[name]
        for table in tables:
            for sample, cell in table.cells(name):
                if values[sample] is not None and not are_equal(values[sample], cell):
                    both = f"{reprlib.repr(values[sample])} and {reprlib.repr(cell)}"
                    raise SourceError(
                        f"Two tables give {keys.text(sample)} different values of {name}: {both}.",
                        "Rename the column in one of them, or join only one.",
                    )
                values[sample] = cell


def are_equal(first: Any, second: Any) -> bool:
    """Compares two cells of any kind. Unlike in Python, true is not 1."""
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return are_equal(*(cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in (first, second)))
    return isinstance(first, bool) == isinstance(second, bool) and bool(first == second)
