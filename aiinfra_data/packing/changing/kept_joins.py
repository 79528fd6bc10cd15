"""Finds the rows of kept tables that belong to the samples that go, in the way in which the pack joined them."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from aiinfra_data.errors import SourceError, UsageError
from aiinfra_data.packing.changing.kept_rows import KeptRows
from aiinfra_data.packing.changing.remove_names import Fate, Names
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.description.table import SOURCE, Table, described
from aiinfra_data.sources.layout.spelling import as_name
from aiinfra_data.sources.layout.table_contents import Content, read_content
from aiinfra_data.sources.layout.table_ids import IdTable, find_id_tables, ids_in, in_order_of_need
from aiinfra_data.sources.layout.table_keys import FILE_NAME, candidates_of_cells
from aiinfra_data.sources.layout.table_search import FoundTable
from aiinfra_data.sources.layout.wildcards import Pattern
from aiinfra_data.sources.tables.lines import is_number
from aiinfra_data.stores import Location

_EARLIER = re.compile(r"\.before-r\d+(?=(\.[^./]*)?$)")  # An append renames the file whose name it needs.
_CELL_END = re.compile(r"[\s,;|]")
_UNDESCRIBED = Table("*")


@dataclass
class Match:
    gone: set[int] = field(default_factory=set)
    """Holds the numbers of the rows that go."""
    problem: str = ""
    """Says why rows of the samples may be left, so that the removal must not go on."""
    doubt: str = ""
    """Says the same where it is only possible."""


def as_found(paths: Mapping[str, str], tables: Sequence[Location | Table]) -> list[FoundTable]:
    """Takes the extras' names by their local paths, and gives each the description that the layout has for it."""
    found = {path: FoundTable(name, path, 0, description=_UNDESCRIBED) for path, name in paths.items()}
    first_names = {path: _EARLIER.sub("", name) for path, name in paths.items()}
    # As in the pack, a later description wins, and a bare path does not replace one.
    for table in sorted(tables, key=lambda each: isinstance(each, Table)):
        description = described(table)
        for pattern in _patterns(table):
            matches = {
                path: captures for path, name in first_names.items() if (captures := pattern.match(name)) is not None
            }
            for path, captures in matches.items():
                found[path] = found[path]._replace(
                    split=description.split or captures.get("split"), description=description
                )
            if matches:
                break
    return list(found.values())


def _patterns(table: Location | Table) -> Iterator[Pattern]:
    """Yields ever looser patterns. A path on disk starts with folders that the extra's name lacks."""
    text = described(table).pattern
    is_inside = isinstance(table, Table) and not table.is_on_disk and not text.startswith(SOURCE)
    parts = [part for part in text.split("/") if part]
    for first in range(1 if is_inside else len(parts)):
        yield Pattern("/".join(parts[first:]))
        yield Pattern("/".join(parts[first:]), anywhere=True)


def is_described(table: FoundTable) -> bool:
    return table.description is not _UNDESCRIBED


class Joins:
    """Matches the tables one at a time. Those that give ids to others must come first, as in `in_order`."""

    def __init__(self, tables: Sequence[FoundTable], names: Names, scan: Scan) -> None:
        self._names, self._scan = names, scan
        self._id_tables: dict[str, list[str]] = {}
        self.in_order = list(tables)
        with suppress(UsageError):  # Each table with a `through` then says that it cannot be matched.
            id_tables = find_id_tables([table for table in tables if is_described(table)])
            by_path = {table.path: table for table in tables}
            self.in_order = [by_path[path] for path in in_order_of_need(by_path, id_tables)]
            self._id_tables = id_tables
        self._numbers: dict[str, set[str]] = {}
        self._gone_ids: set[str] = set()
        self._with_ids: dict[str, IdTable | None] = {path: None for each in self._id_tables.values() for path in each}

    def match(self, table: FoundTable, rows: KeptRows | None) -> Match:
        try:
            match = self._by_key(table, rows) if rows else None
        except (SourceError, UsageError):
            match = None
        if match is None and is_described(table) and not _may_be_no_table(table):
            return Match(problem="it was joined to the samples, but its rows cannot be matched to them now")
        match = match or Match()
        if rows and not is_described(table):
            match.gone |= self._by_mention(table, rows)
            firsts = [_CELL_END.split(text, 1)[0] for text in rows.texts]
            numbers = {first for row, first in enumerate(firsts) if first.isdecimal() and row not in match.gone}
            self._gone_ids |= {firsts[row] for row in match.gone} - numbers
            self._numbers[table.name] = numbers
        return match

    def may_go_by_id(self) -> list[str]:
        """Names the unjoined tables with a row that starts with a number that was the id of a row that went."""
        return [name for name, numbers in self._numbers.items() if not numbers.isdisjoint(self._gone_ids)]

    def _by_key(self, table: FoundTable, rows: KeptRows) -> Match | None:
        description = table.description
        is_coco = rows.coco_files is not None and not (description.key or description.through or description.files)
        if is_coco and any(rows.coco_files or ()):
            return _judged(rows.coco_files or [], self._fates(table, rows.coco_files or []), first=0)
        if description.through and table.path not in self._id_tables:
            return None
        sources = [source for path in self._id_tables.get(table.path, ()) if (source := self._with_ids[path])]
        ids = ids_in(sources, description.key).samples if description.key else {}
        lenient = replace(description, optional=True, allow_unmatched=is_described(table))
        content = read_content(table._replace(description=lenient), self._names.matcher, self._scan, ids)
        if content is None:
            return Match()
        cells = content.columns[content.key]
        if len(cells) > len(rows.texts):
            return None
        if description.through:
            ids = ids or ids_in(sources, content.key).samples
            self._gone_ids.update(name for name, fates in ids.items() if fates == [Fate.GOES])
            # A row stays while any sample that has its id stays.
            fates = [min(ids.get((as_name(cell) or "").strip()) or [Fate.NONE]) for cell in cells]
        else:
            fates = self._fates(table, cells)
        if table.path in self._with_ids:
            self._with_ids[table.path] = IdTable(table, content, np.array(fates, np.int64))
        # The rows of the data are the last, after any titles and the header.
        match = _judged(cells, fates, first=len(rows.texts) - len(cells))
        return match if is_described(table) or content.key.lower() == FILE_NAME else _unjoined(match, content, fates)

    def _fates(self, table: FoundTable, cells: list[Any]) -> list[int]:
        return list(map(self._names.fate_of, candidates_of_cells(table, cells, self._names.matcher)))

    def _by_mention(self, table: FoundTable, rows: KeptRows) -> set[int]:
        """A row that also names a sample that stays may be that sample's."""
        folder = posixpath.dirname(table.name)
        return {
            number
            for number, text in enumerate(rows.texts)
            if any(fate is Fate.GOES for _, fate in self._names.mentions(text, folder))
            and not self._names.names_one_that_stays(text, folder)
        }


def _may_be_no_table(table: FoundTable) -> bool:
    """A bare `{split}` also matches other texts, which the pack passed over."""
    return table.description == Table(table.description.path) and "{split}" in table.description.pattern


def _judged(cells: list[Any], fates: list[int], first: int) -> Match:
    match = Match({first + row for row, fate in enumerate(fates) if fate == Fate.GOES})
    if Fate.EITHER in fates:
        match.problem = f"its row {cells[fates.index(Fate.EITHER)]!r:.100} fits a sample that goes and one that stays"
    return match


def _unjoined(match: Match, content: Content, fates: list[int]) -> Match:
    """Trusts the key of a table that the layout does not name only if it is a name that most rows find."""
    if not (match.gone or match.problem) or 2 * fates.count(Fate.NONE) >= len(fates):
        return Match()
    cells = [str(cell).strip() for cell in content.columns[content.key]]
    if all(is_number(cell) and (not cell.startswith("0") or cell == "0") for cell in cells):
        return Match(doubt="numbers in it fit the names of removed samples, but may mean something else")
    return Match(match.gone, doubt=match.problem)
