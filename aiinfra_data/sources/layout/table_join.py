"""Joins tables to the samples that their rows name: reads each, matches its rows, and merges what they all say."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.fields import KEY
from aiinfra_data.dataset.sample_table import MISSING
from aiinfra_data.errors import SourceError, first_line, one_line, some_of
from aiinfra_data.sources.corpus import Findings, Scan
from aiinfra_data.sources.layout.coco import Coco, MalformedCocoError, read_coco
from aiinfra_data.sources.layout.coco_fields import CocoFile, coco_fields, coco_kind
from aiinfra_data.sources.layout.listed_rows import ListedRows
from aiinfra_data.sources.layout.name_matcher import NameMatcher
from aiinfra_data.sources.layout.split_uses import are_at_odds
from aiinfra_data.sources.layout.table_contents import Content, Matched, read_content, take_rows
from aiinfra_data.sources.layout.table_fields import table_fields
from aiinfra_data.sources.layout.table_ids import IdTable, find_id_tables, ids_in, in_order_of_need, match_ids
from aiinfra_data.sources.layout.table_keys import match_keys, match_rows
from aiinfra_data.sources.layout.table_merge import merge_columns
from aiinfra_data.sources.layout.table_search import FoundTable
from aiinfra_data.sources.layout.table_splits import uses_of_table
from aiinfra_data.sources.tables.table_files import table_kind


@dataclass
class Joined:
    columns: dict[str, list[Any]] = field(default_factory=dict)
    """Each column has one value for each sample."""
    files: dict[str, Ints] = field(default_factory=dict)
    """Holds for each field of further files each sample's row in the listing, or -1."""
    lists: dict[str, ListedRows] = field(default_factory=dict)
    """Holds the same for each field that is a list."""
    splits: dict[str, list[Ints]] = field(default_factory=dict)
    """Holds for each split the samples that each of its tables lists."""
    tables: list[FoundTable] = field(default_factory=list)
    malformed: list[FoundTable] = field(default_factory=list)
    """These would have joined by themselves, and the user has been told why they did not."""


def join_tables(
    tables: Sequence[FoundTable],
    contents: Mapping[str, Content | None],
    matcher: NameMatcher,
    classes: Collection[str],
    scan: Scan,
) -> Joined:
    """`contents` has the tables that were read already. A column of nothing but `classes` may be the label."""
    id_tables = find_id_tables(tables)
    join = _Join(tables, matcher, classes, contents, id_tables, scan)
    firm = {table.path: table for table in tables if not table.is_spare}
    for path in in_order_of_need(firm, id_tables):
        join.add(firm[path])
    for table in [table for table in tables if table.is_spare and join.is_a_split_of_its_own(table)]:
        join.add(table)
    return join.finish(tables)


class _Statements(NamedTuple):
    kind: object
    """This is equal for tables that say the same kind of thing."""
    rows: dict[int, list[int]]
    """Holds for each sample the hashes of its rows."""


class _Join:
    """Collects what the tables say, one table at a time."""

    def __init__(
        self,
        tables: Sequence[FoundTable],
        matcher: NameMatcher,
        classes: Collection[str],
        contents: Mapping[str, Content | None],
        id_tables: Mapping[str, list[str]],
        scan: Scan,
    ) -> None:
        self._matcher, self._classes, self._contents, self._scan = matcher, classes, contents, scan
        self._tables, self._id_tables = tables, id_tables
        self._statements: dict[str, _Statements] = {}
        self._with_ids: dict[str, IdTable | None] = {path: None for paths in id_tables.values() for path in paths}
        self._joined = Joined()
        self._matched: dict[str, Matched] = {}
        self._cocos: list[CocoFile] = []
        self._asked_kinds: set[str] = set()
        self._has_row = np.zeros(len(matcher.keys), bool)
        self._has_split = np.zeros(len(matcher.keys), bool)

    def add(self, table: FoundTable) -> None:
        is_json = table_kind(table.name) == "json"
        # Whoever asks for one kind of COCO file does not want the others.
        if table.automatic and is_json and self._asked_kinds and coco_kind(table) not in self._asked_kinds:
            return
        if is_json and (coco := self._read_coco(table)):
            samples = match_rows(table, coco.files, self._matcher, self._is_contradicted, self._scan)
            if self._record(table, samples):
                self._cocos.append(CocoFile(table, coco, samples))
            if not table.automatic:
                self._asked_kinds.add(coco_kind(table))
        elif not (table.automatic and is_json):
            self._add_rows(table)

    def is_a_split_of_its_own(self, table: FoundTable) -> bool:
        """Says whether a spare list names samples, and only such as are in no list so far."""
        trial = self._trial(table)
        rows = [each.samples for each in trial._matched.values()] + [each.samples for each in trial._cocos]
        return any((each >= 0).mean() > 0.5 and not self._has_split[each[each >= 0]].any() for each in rows)

    def _trial(self, table: FoundTable) -> "_Join":
        """Joins a table alone and with no word to the user. It adds nothing if it cannot be joined."""
        scan = replace(self._scan, findings=Findings(), skip_errors=True)
        trial = _Join((), self._matcher, self._classes, self._contents, {}, scan)
        with suppress(SourceError):  # It is some other text, such as a list of classes.
            trial.add(table)
        return trial

    def _is_contradicted(self, table: FoundTable) -> bool | None:
        """Compares the table with the like tables of other splits. It returns None if they settle nothing."""
        uses = uses_of_table(table)
        rivals = [each for each in self._tables if are_at_odds(uses, uses_of_table(each))]
        others = [self._statements_of(each) for each in rivals if not each.description.through]
        if not others:
            return None
        own = self._statements_of(table)
        alike = [each.rows for each in others if each.rows and each.kind == own.kind]
        shared = [(rows[sample], own.rows[sample]) for rows in alike for sample in rows.keys() & own.rows.keys()]
        if any(theirs != ours for theirs, ours in shared):
            return True
        # Like tables that share the files out among themselves are the splits of one folder.
        return False if alike and not shared else None

    def _statements_of(self, table: FoundTable) -> _Statements:
        if table.path not in self._statements:
            trial = self._trial(table)
            kind: object = None
            said: defaultdict[int, list[int]] = defaultdict(list)
            for matched in trial._matched.values():
                kind = frozenset(matched.columns)
                cells = [column for _, column in sorted(matched.columns.items())]
                for sample, *row in zip(matched.samples.data, *cells, strict=True):
                    said[sample].append(hash(repr(row)))
            for file in trial._cocos:
                kind = coco_kind(table)
                for sample, *row in zip(file.samples.data, file.content.records, file.content.annotations, strict=True):
                    said[sample].append(hash(repr(row)))
            said.pop(-1, None)
            self._statements[table.path] = _Statements(kind, dict(said))
        return self._statements[table.path]

    def finish(self, tables: Sequence[FoundTable]) -> Joined:
        joined, keys = self._joined, self._matcher.keys
        position = {table.path: number for number, table in enumerate(tables)}
        joined.tables.sort(key=lambda table: position[table.path])
        self._require_one_split_each()
        self._note_what_is_lacking()
        # Fields come in the order of the tables, and those of COCO files where the first of them stands.
        placed = [(position[path], matched) for path, matched in self._matched.items()]
        placed += [(position[self._cocos[0].table.path], each) for each in coco_fields(self._cocos, len(keys))]
        joined.columns = merge_columns([matched for _, matched in sorted(placed, key=lambda pair: pair[0])], keys)
        return joined

    def _read_coco(self, table: FoundTable) -> Coco | None:
        if table.description.key or table.description.through or table.description.files:
            return None
        try:
            return read_coco(table)
        except MalformedCocoError as error:
            self._scan.findings.note(f"{first_line(error)} Its annotations were not joined.")
            self._joined.malformed.append(table)
            return None

    def _add_rows(self, table: FoundTable) -> None:
        sources = [source for path in self._id_tables.get(table.path, ()) if (source := self._with_ids[path])]
        ids = ids_in(sources, table.description.key) if table.description.key else None
        if table.path in self._contents:
            content = self._contents[table.path]
        else:
            content = read_content(table, self._matcher, self._scan, ids.samples if ids else ())
        if content is None:
            return
        if table.description.through:
            rows, samples = match_ids(
                table, content.columns[content.key], ids or ids_in(sources, content.key), self._scan
            )
            content = take_rows(content, rows)
        elif content.key == KEY and self._matcher.are_packed:
            samples = match_keys(table, content.columns[KEY], self._matcher, self._scan)
        else:
            samples = match_rows(table, content.columns[content.key], self._matcher, self._is_contradicted, self._scan)
        if table.path in self._with_ids:
            self._with_ids[table.path] = IdTable(table, content, samples)
        if self._record(table, samples):
            self._matched[table.path] = table_fields(table, content, samples, self._classes, self._scan)
            for name, rows in content.files.items():
                self._add_files(table, name, samples, rows)
            for name, lists in content.lists.items():
                self._add_lists(table, name, samples, lists)

    def _record(self, table: FoundTable, samples: Ints) -> bool:
        """Records the table as joined if it names any sample, and says whether it does."""
        samples = samples[samples >= 0]
        if len(samples):
            self._joined.tables.append(table)
            self._has_row[samples] = True
            if table.split:
                self._joined.splits.setdefault(table.split, []).append(samples)
                self._has_split[samples] = True
        return bool(len(samples))

    def _add_files(self, table: FoundTable, name: str, samples: Ints, rows: Ints) -> None:
        files = self._joined.files.setdefault(name, np.full(len(self._has_row), -1))
        is_whole = (samples >= 0) & (rows >= 0)
        samples, rows = samples[is_whole], rows[is_whole]
        files[samples] = np.where(files[samples] < 0, rows, files[samples])
        if len(twice := samples[files[samples] != rows]):
            raise SourceError(
                f"With {one_line(table.name)}, {one_line(self._matcher.keys.text(twice[0]))} has two files for {name}.",
                "A field holds one file: remove one of the rows, or leave the column out of `files`.",
            )

    def _add_lists(self, table: FoundTable, name: str, samples: Ints, lists: ListedRows) -> None:
        count = len(self._has_row)
        earlier = self._joined.lists.get(name) or ListedRows.of([None] * count, {})
        both = ListedRows.concat([earlier, lists])
        rows = np.flatnonzero((samples >= 0) & (lists.counts != MISSING))
        chosen = np.arange(count)
        chosen[samples[rows]] = np.where(earlier.counts[samples[rows]] == MISSING, count + rows, samples[rows])
        if (twice := both.take(chosen[samples[rows]]).first_difference(lists.take(rows))) is not None:
            sample = one_line(self._matcher.keys.text(samples[rows[twice]]))
            raise SourceError(
                f"With {one_line(table.name)}, {sample} has two lists for {name}.",
                "A field holds one list: remove one of the rows, or leave the column out of `files`.",
            )
        self._joined.lists[name] = both.take(chosen)

    def _require_one_split_each(self) -> None:
        renames = self._scan.layout.split_names
        names = list(self._joined.splits)
        final = np.array([renames.get(name, name) for name in names], object)
        split_of_sample = np.full(len(self._has_row), -1)
        for number, name in enumerate(names):
            samples = np.concatenate(self._joined.splits[name])
            listed = samples[split_of_sample[samples] >= 0]
            if len(twice := listed[final[split_of_sample[listed]] != final[number]]):
                both = f"{one_line(names[split_of_sample[twice[0]]])} and {one_line(name)}"
                raise SourceError(
                    f"{one_line(self._matcher.keys.text(twice[0]))} is listed for both {both}.",
                    "A sample has one split. Name the lists that are splits, as in {split=train|test}, "
                    "or remove it from one of them.",
                )
            split_of_sample[samples] = number

    def _note_what_is_lacking(self) -> None:
        tables, note = self._joined.tables, self._scan.findings.note
        if outside := [table.name for table in tables if table.row is None]:
            note(f"A table from outside the source is joined, but the file itself is not kept: {some_of(outside)}.")
        automatic = [table.name for table in tables if table.automatic]
        if automatic and len(lacking := np.flatnonzero(~self._has_row)):
            note(
                f"{len(lacking):,} of {len(self._has_row):,} samples have no row in {some_of(automatic, 3)}. "
                f"One is {one_line(self._matcher.keys.text(lacking[0]))}."
            )
