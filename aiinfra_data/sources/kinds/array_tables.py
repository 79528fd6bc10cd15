"""Joins tables by row to the samples that files of arrays give, as y_train.csv is joined to x_train.npy."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.errors import UsageError, one_line, shell_command, some_of
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.description.table import Table
from aiinfra_data.sources.files.listing import Listing
from aiinfra_data.sources.kinds.base import SourceFiles
from aiinfra_data.sources.kinds.row_files import RowFile
from aiinfra_data.sources.kinds.row_reading import TableContent, read_row_files
from aiinfra_data.sources.kinds.rows import name_losses
from aiinfra_data.sources.layout.array_fields import renamed
from aiinfra_data.sources.layout.array_join import Part
from aiinfra_data.sources.layout.array_names import is_label_name, is_named_as_labels, parse_name
from aiinfra_data.sources.layout.array_search import FEW_FILES
from aiinfra_data.sources.layout.wildcards import escape
from aiinfra_data.sources.tables.cells import parse_cells, parsed_values
from aiinfra_data.sources.tables.table_files import table_kind

_KINDS = ("csv", "jsonl", "parquet")
_ENDINGS = ("csv", "tsv", "jsonl", "ndjson", "parquet", "gz", "bz2", "xz", "zst")
_ROW_NUMBER = re.compile(r"(?:.*[_ ])?(?:id|idx|index|row)|column1", re.I)
_ABOUT_READING = {"path", "optional", "split", "encoding", "skip", "comment", "delimiter", "quoting", "header"}
_ABOUT_COLUMNS = {"columns", "cut", "text", "keep"}


@dataclass
class JoinedTables:
    samples: dict[Part, Samples]
    """Holds the samples, with the columns of their tables, by the part that gives their keys."""
    rows: dict[int, str] = field(default_factory=dict)
    """Maps the row of each joined table in the listing to the file that it is joined to."""
    bad_rows: list[int] = field(default_factory=list)
    text_fields: set[str] = field(default_factory=set)
    labels: set[str] = field(default_factory=set)
    """Names the columns that could be the label."""


def tables_beside(listing: Listing) -> dict[int, str]:
    """Returns the names of the tables by their rows in the listing, if they are few."""
    rows = np.flatnonzero(listing.where(lambda group: group.extension.lower() in _ENDINGS))
    named = zip(rows.tolist(), listing.files.names.take(rows).texts(), strict=True)
    tables = {row: name for row, name in named if table_kind(name) in _KINDS}
    return tables if len(tables) <= FEW_FILES else {}


def can_join_by_row(table: Table) -> bool:
    return table.to_json().keys() <= _ABOUT_READING | _ABOUT_COLUMNS


def table_flags(names: Iterable[str]) -> str:
    return shell_command([word for name in names for word in ("--table", escape(name))])


def with_tables(samples: Mapping[Part, Samples], source: SourceFiles, scan: Scan) -> JoinedTables:
    """Joins the tables that the layout names. If it names none, arrays with no labels get the tables of labels."""
    joined = JoinedTables(dict(samples))
    has_labels = any(is_label_name(field.name) for each in samples.values() for field in each.fields)
    beside = {} if source.tables or has_labels else tables_beside(source.listing)
    files = _named_tables(source) + [
        RowFile(row, name, table_kind(name) or "csv")
        for row, name in beside.items()
        if is_named_as_labels(name) and not scan.layout.fields
    ]
    for file, content in zip(files, read_row_files(files, source.listing, scan), strict=True):
        if not content or _has_lost_its_arrays(file, scan):
            joined.bad_rows.append(file.row)
            continue
        part = _partner(file, list(samples))
        # A much shorter table that was not asked for lists the classes.
        if part and (source.tables or 2 * len(content.samples) > len(part.samples)):
            if not source.tables:
                _require_in_order(content.samples, file.name)
            _join(joined, part, file, content, scan)
        elif source.tables:
            raise UsageError(
                f"It is unclear which rows of {some_of([each.file for each in samples])} belong to those of "
                f"{one_line(file.name)}.",
                "Give the table the split and the number of its arrays in its name.",
            )
    unused = [name for row, name in beside.items() if row not in joined.rows and row not in joined.bad_rows]
    if not (has_labels or source.tables or joined.rows):
        unused += _lists_of_labels(source.listing)
    if unused:
        scan.findings.note(
            f"The samples have nothing from {some_of(unused)}. "
            f"To join a table that has one row for each sample, add: {table_flags(unused[:3])}"
        )
    if joined.rows and not source.tables:
        names = [beside[row] for row in joined.rows]
        scan.findings.note(f"Joined to the arrays by the order of the rows: {some_of(names)}.")
    return joined


def _lists_of_labels(listing: Listing) -> list[str]:
    """Such files come in too many forms to be read unasked."""
    names = listing.files.names.take(listing.where(lambda group: group.extension.lower() in ("txt", "json")))
    return list(filter(is_named_as_labels, names.texts()))


def _require_in_order(table: Samples, name: str) -> None:
    """Fails if a column numbers the rows in another order, since the arrays may well follow those numbers."""
    for column in table.fields if len(table.fields) > 1 else ():
        if _ROW_NUMBER.fullmatch(column.name) and column.kind in ("int", "str"):
            cells = table.numbers[column.name].tolist() if column.kind == "int" else _parsed(table, column)
            orders = (list(range(first, first + len(table))) for first in (0, 1))
            if any(cells != order and set(cells) == set(order) for order in orders):
                raise UsageError(
                    one_line(f"The column {column.name} of {name} numbers the rows, but not in their order."),
                    f"Sort the table as the arrays are sorted. If it is so already, add: {table_flags([name])}",
                )


def _parsed(table: Samples, column: Field) -> Sequence[Any]:
    return parse_cells(list(parsed_values(column, table.values[column.name])))


def _named_tables(source: SourceFiles) -> list[RowFile]:
    files = []
    for table in source.tables:
        if table.row is None or not can_join_by_row(table.description):
            raise UsageError(
                f"{one_line(table.name)} cannot be joined to the rows of arrays.",
                "Put the table in the source, and name no keys or files for it. It is then joined by row.",
            )
        kind = table_kind(table.name) or "csv"
        files.append(RowFile(table.row, table.name, kind, table.description, table.split, table.path))
    return files


def _has_lost_its_arrays(file: RowFile, scan: Scan) -> bool:
    """Skips the table if the file whose rows it adds to was skipped."""
    name = parse_name(file.name)
    for skip in scan.findings.bad_files:
        lost = parse_name(skip.name)
        if lost.ends_in_role and (lost.split, lost.family) == (file.split or name.split, name.family):
            scan.reject([Skip(file.name, f"its rows belong to those of {skip.name}, which is skipped")])
            return True
    return False


def _partner(file: RowFile, parts: Sequence[Part]) -> Part | None:
    """Returns the one part with the table's split, and if need be its number and folder."""
    name = parse_name(file.name)
    found = [part for part in parts if part.has_rows and part.any_split == (file.split or name.split)]
    if len(found) > 1 or (name.numbers and any(part.name.numbers for part in found)):
        found = [part for part in found if part.name.numbers == name.numbers]
    if len(found) > 1:
        found = [part for part in found if part.name.folder == name.folder]
    return found[0] if len(found) == 1 else None


def _join(joined: JoinedTables, part: Part, file: RowFile, content: TableContent, scan: Scan) -> None:
    table, samples = content.samples, joined.samples[part]
    if len(table) != len(samples):
        raise UsageError(
            one_line(
                f"{part.file} has {len(samples):,} rows and {file.name} has {len(table):,}, "
                "so they cannot be joined by row."
            ),
            "If the table's first row is misread, set its `header` in a layout. To pack just one of the two, leave "
            "the other out with --exclude.",
        )
    # The one column of y.csv is y, if it has no header to say otherwise.
    names = {"column1": parse_name(file.name).role or "column1"} if content.columns == ["column1"] else {}
    table = renamed(table, names)
    if twice := {each.name for each in table.fields} & {each.name for each in samples.fields}:
        raise UsageError(
            f"{one_line(file.name)} and {one_line(part.file)} both give {some_of(sorted(twice))}.",
            "Give the arrays other names with --field, or leave the table out with --exclude.",
        )
    joined.samples[part] = samples.with_fields([(each, table.column(each)) for each in table.fields])
    joined.rows[file.row] = part.file
    joined.text_fields |= {names.get(name, name) for name in content.may_be_numbers}
    is_just_labels = len(table.fields) == 1 and is_named_as_labels(file.name)
    for each in table.fields:
        if is_just_labels or is_label_name(each.name):
            cells = _parsed(table, each) if each.kind == "str" else []
            if each.kind in ("int", "str") and not any(isinstance(cell, float) for cell in cells):
                joined.labels.add(each.name)
    name_losses(file.name, [*content.losses, *(f"class names of {column}" for column in content.class_lists)], scan)
