"""Finds the further files that a table's columns name. That comes before grouping, since they are no samples."""

import posixpath
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.base.strings import Strings, categorise
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.description.table import LIST_MARK
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.layout.coco import MalformedCocoError, read_coco
from aiinfra_data.sources.layout.folder_names import is_split_word, split_in_name
from aiinfra_data.sources.layout.listed_names import FileFinder, columns_of_paths
from aiinfra_data.sources.layout.name_matcher import NameMatcher
from aiinfra_data.sources.layout.split_uses import Uses, are_at_odds, uses_in
from aiinfra_data.sources.layout.table_contents import Content, read_content
from aiinfra_data.sources.layout.table_keys import candidates_of_cells, report_unmatched, unclear_cell
from aiinfra_data.sources.layout.table_search import FoundTable
from aiinfra_data.sources.tables.columns import find_column
from aiinfra_data.sources.tables.table_files import table_kind


class NamedFiles(NamedTuple):
    rows: Ints
    """Holds the rows of the listing that are further files, and that no row has for its key."""
    contents: dict[str, Content | None]
    """Holds the tables that were read, by their paths."""


def find_named_files(listing: Listing, tables: Sequence[FoundTable], scan: Scan) -> NamedFiles:
    tables = [table for table in tables if table.description.files or _may_have_lists(table, scan)]
    if not tables:
        return NamedFiles(np.zeros(0, np.int64), {})
    split_of_group, splits = categorise(split_in_name(group.folder) or "" for group in listing.groups)
    matcher = NameMatcher(listing.files.names, splits, split_of_group[listing.group])
    named, keys = [np.array([-1])], [np.array([-1])]
    finder = cache(lambda: FileFinder(listing, scan))
    contents = {table.path: read_content(table, matcher, scan) for table in tables}
    for table in tables:
        if content := contents[table.path]:
            keys.append(_own_files(table, content, matcher))
            described = {find_column(each, content.columns, table.name) for each in table.description.files.values()}
            asked = columns_of_paths(
                content.columns.keys() - {content.key, *described}, content.columns.__getitem__, scan
            )
            for field, column in ({name + LIST_MARK: name for name in asked} | dict(table.description.files)).items():
                cells = content.columns[find_column(column, list(content.columns), table.name)]
                if field.endswith(LIST_MARK):
                    folder = "" if table.row is None else posixpath.dirname(table.name)
                    lists = finder().lists(cells, column=column, table=table.name, folder=folder, split=table.split)
                    content.lists[field.removesuffix(LIST_MARK)] = lists
                else:
                    content.files[field] = _further_files(table, cells, keys[-1], matcher, scan)
            content.columns = {name: cells for name, cells in content.columns.items() if name not in asked}
            named += [*content.files.values(), *(lists.rows for lists in content.lists.values())]
    return NamedFiles(np.setdiff1d(np.concatenate(named), np.concatenate(keys)), contents)


def _may_have_lists(table: FoundTable, scan: Scan) -> bool:
    """Says whether `--list` can name a column of the table, which is then read before the samples are known."""
    if not scan.layout.lists or table.is_spare or table.description.through:
        return False
    try:
        return table_kind(table.name) != "json" or read_coco(table) is None
    except MalformedCocoError:
        return False


def _own_files(table: FoundTable, content: Content, matcher: NameMatcher) -> Ints:
    """Returns the file that each row's key names beyond doubt, or -1."""
    cells = content.columns[content.key]
    if table.description.through:
        return np.full(len(cells), -1)
    return np.array(
        [found.samples[0] if len(found) == 1 else -1 for found in candidates_of_cells(table, cells, matcher)]
    )


def _further_files(table: FoundTable, cells: list[Any], own_files: Ints, matcher: NameMatcher, scan: Scan) -> Ints:
    rows = np.full(len(cells), -1)
    for row, candidates in enumerate(candidates_of_cells(table, cells, matcher)):
        found = list(candidates.samples[:3])
        if own_files[row] in found and (len(found) > 1 or not _spells(cells[row], matcher.keys.text(found[0]))):
            # For a mask that is gone, the search by name and stem would find the row's own picture.
            found.remove(own_files[row])
        if len(found) > 1:
            raise unclear_cell(table, cells[row], list(map(matcher.keys.text, found)))
        if found:
            rows[row] = found[0]
    rows[_found_by_chance(table, cells, rows, own_files, matcher.keys)] = -1
    lost = [
        cell for cell, row in zip(cells, rows.data, strict=True) if row < 0 and cell is not None and str(cell).strip()
    ]
    report_unmatched(table, lost, len(cells), "name a further file that is not there", scan)
    return rows


def _found_by_chance(table: FoundTable, cells: list[Any], rows: Ints, own_files: Ints, names: Strings) -> list[int]:
    """Returns the rows whose bare name led to their own file, or into another split, since the right file is gone."""
    table_folder = "" if table.row is None else posixpath.dirname(table.name)
    # Where the column names files that lie among the samples, as for pairs, a row may well name its own.
    folders = {posixpath.dirname(names.text(row)) for row in np.unique(rows[(rows >= 0) & (rows != own_files)])}
    by_chance = []
    for row in np.flatnonzero((rows >= 0) & (own_files >= 0)).tolist():
        path, name = _as_path(cells[row]), names.text(rows[row])
        if "/" in path or name == posixpath.join(table_folder, path):
            continue
        folder, own_folder = posixpath.dirname(name), posixpath.dirname(names.text(own_files[row]))
        is_own = rows[row] == own_files[row] and folder not in folders
        if is_own or are_at_odds(_uses_of_folder(folder), _uses_of_folder(own_folder)):
            by_chance.append(row)
    return by_chance


def _uses_of_folder(folder: str) -> Uses:
    return uses_in(next(filter(is_split_word, folder.split("/")), ""))


def _as_path(cell: Any) -> str:
    return posixpath.normpath(str(cell).strip().replace("\\", "/"))


def _spells(cell: Any, name: str) -> bool:
    path = _as_path(cell)
    return f"/{name}".endswith(f"/{path}") or ("/" in name and path.endswith(f"/{name}"))
