"""Merges the tables whose rows have found their samples into columns with one value for each sample."""

import reprlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from aiinfra_data.base.strings import Strings
from aiinfra_data.errors import SourceError, one_line
from aiinfra_data.sources.layout.new_fields import free_name, require_mostly_used
from aiinfra_data.sources.layout.spelling import are_equal
from aiinfra_data.sources.layout.table_contents import FEWER_COLUMNS, ROWS, Matched, shared_samples
from aiinfra_data.sources.layout.table_names import rename_clashing_columns, subject_of
from aiinfra_data.sources.tables.cells import parse_cells


def merge_columns(matched: list[Matched], keys: Strings) -> dict[str, list[Any]]:
    rename_clashing_columns(matched)
    _parse_text_columns(matched)
    # Tables with the same columns, such as one for each split, count as one table.
    groups: defaultdict[object, list[Matched]] = defaultdict(list)
    for table in matched:
        if table.columns:
            groups[table.into or (table.holds_lists, frozenset(table.columns))].append(table)
    for tables in groups.values():
        _forget_repeated_rows(tables)
    list_fields = _name_list_fields(list(groups.values()))
    cell_count = sum(len(table.samples) * len(table.columns) for table in matched)
    columns: dict[str, list[Any]] = {}
    for tables, list_field in zip(groups.values(), list_fields, strict=True):
        count = len(columns) + (1 if list_field else sum(name not in columns for name in tables[0].columns))
        require_mostly_used("The tables", fields=count, samples=len(keys), values=cell_count, advice=FEWER_COLUMNS)
        if list_field:
            columns[list_field] = _lists_of_rows(tables, len(keys))
        else:
            _add_cells(columns, tables, keys)
    return columns


def _parse_text_columns(tables: list[Matched]) -> None:
    """Parses the cells in place, so that a column has one type in all tables."""
    by_name = defaultdict(list)
    for table in tables:
        for name in table.unparsed:
            by_name[table.into, name].append(table.columns[name])
    for columns in by_name.values():
        parsed = iter(parse_cells([cell and (cell.strip() or None) for column in columns for cell in column]))
        for column in columns:
            column[:] = islice(parsed, len(column))


def _forget_repeated_rows(tables: list[Matched]) -> None:
    """Unmatches each row that an earlier table has too, as a list of all samples repeats those of the splits."""
    if len(tables) < 2:
        return
    is_shared = shared_samples(tables)
    earlier: set[tuple[int, str]] = set()
    for table in tables:
        columns = sorted(table.columns.items())
        rows = np.flatnonzero(is_shared[table.samples])
        spelled = [
            (sample, repr([(name, _as_list(cells[row])) for name, cells in columns]))
            for row, sample in zip(rows.tolist(), table.samples[rows].tolist(), strict=True)
        ]
        table.samples = table.samples.copy()
        table.samples[rows[np.array([row in earlier for row in spelled], bool)]] = -1
        earlier.update(spelled)


def _as_list(cell: Any) -> Any:
    return cell.tolist() if isinstance(cell, np.ndarray) else cell


def _name_list_fields(groups: list[list[Matched]]) -> list[str | None]:
    """Returns for each group the field for its lists of rows, or None if its columns become fields."""
    fields = [tables[0].into for tables in groups]
    nameless = [
        number
        for number, tables in enumerate(groups)
        if not fields[number] and (tables[0].holds_lists or _names_a_sample_twice(tables))
    ]
    plain = set(range(len(groups))).difference(nameless)
    columns = {name for number in plain if not fields[number] for name in groups[number][0].columns}
    for number in nameless:
        wanted = subject_of(groups[number][0].name) or ROWS
        is_alone = len(nameless) == 1 and ROWS not in fields
        fields[number] = ROWS if is_alone else free_name(wanted, {*columns, *filter(None, fields)})
    if taken := [name for name in fields if name in columns]:
        raise SourceError(
            f"One table has a column called {taken[0]}, and another needs that field for its several rows of a sample.",
            "Rename the column, or give the other table an `into` of its own in a --layout.",
        )
    return fields


def _names_a_sample_twice(tables: list[Matched]) -> bool:
    samples = np.sort(np.concatenate([table.samples[table.samples >= 0] for table in tables]))
    return bool((samples[1:] == samples[:-1]).any())


def _lists_of_rows(tables: list[Matched], sample_count: int) -> list[Any]:
    lists: list[Any] = [None] * sample_count
    for table in tables:
        for sample, rows in table.cells(ROWS) if table.holds_lists else _single_rows(table):
            if lists[sample] is None:
                lists[sample] = []
            lists[sample] += rows
    return lists if all(table.is_partial for table in tables) else [rows or [] for rows in lists]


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
                if values[sample] is None:
                    values[sample] = cell
                elif cell is not None and not are_equal(values[sample], cell):
                    both = f"{reprlib.repr(values[sample])} and {reprlib.repr(cell)}"
                    raise SourceError(
                        f"Two tables give {one_line(keys.text(sample))} different values of {one_line(name)}: {both}.",
                        "Rename the column in one of them, or join only one.",
                    )
