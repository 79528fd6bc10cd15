"""Finds the tables in which a table with a `through` looks up its ids, and the samples that have each id."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.errors import SourceError, UsageError, one_line, some_of
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.layout.spelling import as_name
from aiinfra_data.sources.layout.split_uses import are_at_odds
from aiinfra_data.sources.layout.table_contents import Content
from aiinfra_data.sources.layout.table_keys import report_unmatched
from aiinfra_data.sources.layout.table_search import FoundTable
from aiinfra_data.sources.layout.table_splits import uses_of_table
from aiinfra_data.sources.layout.wildcards import Pattern
from aiinfra_data.sources.tables.columns import find_column


class IdTable(NamedTuple):
    table: FoundTable
    content: Content
    samples: Ints


class Ids(NamedTuple):
    samples: dict[str, list[int]]
    """The id of a row with no sample has an empty list."""
    clashes: dict[str, tuple[str, str]]
    """Holds the ids that two tables each give to a sample of their own, with the names of those tables."""


def find_id_tables(tables: Sequence[FoundTable]) -> dict[str, list[str]]:
    """Returns for each table with a `through` the paths of the tables that have its ids."""
    by_name: defaultdict[str, list[FoundTable]] = defaultdict(list)
    by_place: defaultdict[tuple[str, str], list[FoundTable]] = defaultdict(list)
    for table in tables:
        for name in {posixpath.normpath(table.description.pattern), table.name}:
            by_name[name].append(table)
            by_place[name, posixpath.dirname(table.name)].append(table)
    found = {}
    for table in tables:
        if table.description.through:
            through = posixpath.normpath(table.description.through)
            beside = _of_its_split(table, by_place[through, posixpath.dirname(table.name)])
            named = by_name[through] if Pattern(through).is_plain and len(by_name[through]) == 1 else beside
            if not named and not _must_lie_beside(table, through):
                named = _nearest(table, _of_its_split(table, by_name[through]))
            if not named:
                raise _no_id_table(table, are_others=bool(by_name[through]))
            found[table.path] = [each.path for each in named]
    return found


def _no_id_table(table: FoundTable, are_others: bool) -> UsageError:
    problem = f"{one_line(table.name)} is joined through {table.description.through!r}, but no such table was found"
    if are_others:
        return UsageError(f"{problem} in its folder or for its split.", "Add that table, or leave this one out.")
    return UsageError(f"{problem}.", "List that table in the layout too, with the same path.")


def _must_lie_beside(table: FoundTable, through: str) -> bool:
    """Says yes for `*/weights.csv` through `*/images.csv`."""
    folder = posixpath.dirname(through)
    is_shared = folder == posixpath.dirname(posixpath.normpath(table.description.pattern))
    return bool(folder) and is_shared and "**" not in folder and "{path" not in folder and not Pattern(folder).is_plain


def _of_its_split(table: FoundTable, others: list[FoundTable]) -> list[FoundTable]:
    uses = uses_of_table(table)
    same = [other for other in others if table.split and other.split == table.split]
    return same or [
        other
        for other in others
        if not are_at_odds(uses, uses_of_table(other)) and (uses or not (table.split and other.split))
    ]


def _nearest(table: FoundTable, others: list[FoundTable]) -> list[FoundTable]:
    """Returns those that share the most folders with the table from the top, or else by name."""
    own = table.name.split("/")[:-1]
    folders = [other.name.split("/")[:-1] for other in others]
    nearness = [(len(os.path.commonprefix([own, each])), len({*own} & {*each})) for each in folders]
    most = max(nearness, default=None)
    return [other for other, each in zip(others, nearness, strict=True) if each == most]


def in_order_of_need(tables: Mapping[str, FoundTable], id_tables: Mapping[str, list[str]]) -> list[str]:
    try:
        order = TopologicalSorter({path: id_tables.get(path, ()) for path in tables}).static_order()
        return [path for path in order if path in tables]
    except CycleError as error:
        names = some_of([tables[path].name for path in error.args[1][1:]])
        raise UsageError(
            f"Each of these tables is joined through one of them: {names}.",
            "Leave `through` out of the table that names the files.",
        ) from None


def ids_in(sources: Iterable[IdTable], column: str) -> Ids:
    found: dict[str, list[int]] = {}
    first_table: dict[str, str] = {}
    clashes = {}
    are_shared = False
    for table, content, samples in sources:
        own = _samples_by_id(content.columns[find_column(column, list(content.columns), table.name)], samples)
        # An id that several samples of one table share, such as a speaker's, may be shared across tables too.
        are_shared = are_shared or any(len(each) > 1 for each in own.values())
        for name, listed in own.items():
            first_table.setdefault(name, table.name)
            if found.setdefault(name, listed) != listed:
                clashes[name] = (first_table[name], table.name)
                found[name] = sorted({*found[name], *listed})
    return Ids(found, {} if are_shared else clashes)


def _samples_by_id(cells: list[Any], samples: Ints) -> dict[str, list[int]]:
    found: defaultdict[str, list[int]] = defaultdict(list)
    for cell, sample in zip(cells, samples.data, strict=True):
        if name := _as_id(cell):
            found[name] += [sample] if sample >= 0 else []
    return {name: samples if len(samples) < 2 else sorted(set(samples)) for name, samples in found.items()}


def match_ids(table: FoundTable, cells: list[Any], ids: Ids, scan: Scan) -> tuple[Ints, Ints]:
    """Returns rows and their samples. A row comes once for each sample that has its id, or once with -1."""
    if clash := next((name for name in map(_as_id, cells) if name in ids.clashes), None):
        raise SourceError(
            f"The id {clash!r} of {one_line(table.name)} names one sample in {one_line(ids.clashes[clash][0])}, "
            f"and another in {one_line(ids.clashes[clash][1])}.",
            "Give `through` the name of the one table that it means, or make the ids differ.",
        )
    lost = [cell for cell in cells if _as_id(cell) not in ids.samples]
    report_unmatched(table, lost, len(cells), f"have an id that {table.description.through} lacks", scan)
    found = [ids.samples.get(_as_id(cell)) or [-1] for cell in cells]
    rows = np.repeat(np.arange(len(cells)), list(map(len, found)))
    return rows, np.array([sample for samples in found for sample in samples], np.int64)


def _as_id(cell: Any) -> str:
    return (as_name(cell) or "").strip()
