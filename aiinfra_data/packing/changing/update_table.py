"""Reads a table of fixes from a file or from Python, and says which field each of its columns sets."""

import difflib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from aiinfra_data.base.strings import to_bytes
from aiinfra_data.dataset.fields import KEY, LABEL, Field
from aiinfra_data.errors import UsageError, one_line, some_of
from aiinfra_data.packing.changing.update_rounding import shortened_or_same
from aiinfra_data.sources.key_list import as_key, read_columns
from aiinfra_data.sources.layout.spelling import as_name
from aiinfra_data.sources.tables.batches import Batch
from aiinfra_data.sources.tables.columns import find_column, matching_columns
from aiinfra_data.sources.tables.python_values import ValueCopier
from aiinfra_data.sources.tables.table_files import has_text_cells
from aiinfra_data.stores import StorageOptions

_SPLIT = "__split__"
_BOOKKEEPING = ("shard", "size", "checksum")
_RESERVED = re.compile(r"__\w+__")
# The readers, pandas and spreadsheets give such names to a column that had none.
_UNNAMED = re.compile(r"column\d+|Unnamed: \d+|__index_level_\d+__|")


@dataclass(frozen=True, eq=False)
class Fixes:
    name: str
    keys: list[bytes]
    splits: list[str | None]
    columns: Batch
    """Gives the cells by the name of their field, with None for an empty cell."""
    is_text: bool
    is_listing: bool
    """Says whether the table is a copy of what `aiinfra ls` printed."""


def read_fixes(
    table: Any, fields: tuple[Field, ...], note: Callable[[str], None], options: StorageOptions | None
) -> Fixes:
    is_file = isinstance(table, str | os.PathLike)
    name = one_line(os.fspath(table)) if is_file else "the table"
    is_text = is_file and has_text_cells(os.fspath(table))
    listed = _listed_columns(fields)
    lists = [field.name for field in fields if field.kind == "list"]
    if is_file:
        text = [_SPLIT, listed["split"], *(field.name for field in fields if not field.is_number)]
        columns = read_columns(table, note, text, options, lists)
    else:
        columns = _columns_in_memory(table, note, lists)
    if not any(columns.values()):
        raise UsageError(f"There are no rows in {name}.", f"Give a table with a column {KEY}, and a row for each fix.")
    if is_text:
        _refuse_repeated_header(list(columns), fields, name)
        columns = {
            column: cells if column.casefold() == KEY else [cell if cell and cell.strip() else None for cell in cells]
            for column, cells in columns.items()
        }
    if not matching_columns(KEY, columns):
        raise UsageError(
            f"There is no column {KEY} in {name}, only {some_of(list(columns))}.",
            "Give that name to the column of keys, in a header row. `aiinfra ls` prints the keys.",
        )
    keys = columns.pop(find_column(KEY, columns, name))
    if None in keys:
        raise UsageError(f"In {name}, row {keys.index(None) + 1:,} of the data has no key.", "Fill it, or remove it.")
    is_listing = sum(listed[column] in columns for column in _BOOKKEEPING) > 1
    known = [field.name for field in fields]
    split_columns = [each for wanted in (_SPLIT, listed["split"]) for each in matching_columns(wanted, columns)]
    split_columns = [each for each in split_columns if not matching_columns(each, known) or each == listed["split"]]
    _refuse_twins(["the split"] * len(split_columns), name)
    splits = columns.pop(split_columns[0]) if split_columns else []
    _drop_bookkeeping(columns, listed, is_listing, note)
    columns = _by_field(columns, fields, name, note)
    for field in fields if is_listing else ():
        if field.kind == "int" and field.name != LABEL and field.name in columns:
            columns[field.name] = list(map(shortened_or_same, columns[field.name]))
    return Fixes(
        name=name,
        keys=[to_bytes(as_key(key)) for key in keys],
        splits=[as_name(split) or None for split in splits] or [None] * len(keys),
        columns=columns,
        is_text=is_text,
        is_listing=is_listing,
    )


def _listed_columns(fields: tuple[Field, ...]) -> dict[str, str]:
    """Gives the names under which `aiinfra ls` prints its own columns, which make way for the fields."""
    known, names = {field.name for field in fields}, {}
    for column in ("split", "shard", "size", "checksum", "group", "copy"):
        names[column] = column
        while names[column] in known:
            names[column] += "_"
    return names


def _drop_bookkeeping(columns: Batch, listed: dict[str, str], is_listing: bool, note: Callable[[str], None]) -> None:
    has_groups = listed["group"] in columns and listed["copy"] in columns
    for column in (*_BOOKKEEPING, *(("group", "copy") if has_groups else ())):
        if columns.pop(listed[column], None) and not is_listing:
            note(f"The column {listed[column]} was passed over, since `aiinfra ls` prints one. To store it, rename it.")


def _columns_in_memory(table: Any, note: Callable[[str], None], lists: list[str]) -> Batch:
    if hasattr(table, "to_pylist") or hasattr(table, "to_arrow") or hasattr(table, "iloc"):
        return _columns_of_frame(table, note, lists)
    rows: list[Any] = list(table) if isinstance(table, Iterable) and not isinstance(table, Mapping | bytes) else [None]
    if not all(isinstance(row, Mapping) and all(isinstance(name, str) for name in row) for row in rows):
        raise UsageError(
            f"The table is a {type(table).__name__} that gives no rows.",
            "Give a path, a pyarrow table, a data frame, or a list of dicts with names for keys.",
        )
    copier = ValueCopier(lists)
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [_plain(copier.copy(name, row.get(name))) for row in rows] for name in names}


def _plain(cell: Any) -> Any:
    return cell.item() if isinstance(cell, np.generic) and cell.dtype.kind in "biufU" else cell


def _columns_of_frame(frame: Any, note: Callable[[str], None], lists: list[str]) -> Batch:
    if hasattr(frame, "iloc"):
        frame = frame.reset_index() if frame.index.name == KEY and KEY not in frame.columns else frame
        _refuse_twins([str(name) for name in frame.columns], "the table")
        # Arrow would refuse a column that mixes names and ids, and a key that is not UTF-8.
        pairs = {str(name): zip(cells.tolist(), cells.isna().tolist(), strict=True) for name, cells in frame.items()}
        return {name: [None if empty else _plain(cell) for cell, empty in each] for name, each in pairs.items()}
    from aiinfra_data.sources.tables.arrow_values import Flattener  # Most updates need not import pyarrow.

    table = frame.to_arrow() if hasattr(frame, "to_arrow") else frame
    flattener = Flattener(lambda lost: note(f"Left out: {lost}."), lambda _: None, lists)
    columns: Batch = {}
    for batch in table.combine_chunks().to_batches() if hasattr(table, "to_batches") else [table]:
        for name, cells in flattener.columns("the table", batch).items():
            columns.setdefault(name, []).extend(cells)
    return columns


def _by_field(columns: Batch, fields: tuple[Field, ...], name: str, note: Callable[[str], None]) -> Batch:
    """Spells each column as its field, and leaves out those that set nothing."""
    known = [field.name for field in fields]
    named = []
    for column, cells in columns.items():
        matches = matching_columns(column, known) or matching_columns(column, [LABEL])
        if len(matches) > 1:
            raise UsageError(
                f"In {name}, the column {one_line(column)} could be the field {some_of(matches, separator=' or ')}.",
                "Spell it exactly as `aiinfra info` does.",
            )
        if matches:
            named.append((matches[0], cells))
        elif all(cell is None for cell in cells):
            continue
        elif _UNNAMED.fullmatch(column) or _RESERVED.fullmatch(column):
            note(f"The column {column or 'with no name'} was passed over. To store it, rename it.")
        else:
            if close := difflib.get_close_matches(column, known, 1, 0.75):
                note(f"The column {column} is a new field. Its name is close to that of the field {close[0]}.")
            named.append((column, cells))
    _refuse_twins([field if field in known else field.casefold() for field, _ in named], name)
    if not named:
        raise UsageError(
            f"Beside its keys, {name} has no column of values.",
            f"Add one with the name of a field ({some_of(known, 20)}), or with a new name.",
        )
    return dict(named)


def _refuse_repeated_header(columns: list[str], fields: tuple[Field, ...], name: str) -> None:
    """The reader of text tables renames a second `label` in the third column to `label_3`, which is no new field."""
    known, present = {field.name for field in fields}, set(columns)
    for position, column in enumerate(columns, 1):
        first = column.removesuffix(f"_{position}")
        if first != column and first in present and column not in known:
            _refuse_twins([first, first], name)


def _refuse_twins(names: list[str], table_name: str) -> None:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise UsageError(f"Two columns of {table_name} would set {one_line(twice)}.", "Remove or rename one of them.")
