"""Finds the sample of each row of a table by the file that it names."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from aiinfra_data.base.hashing import Ints
from aiinfra_data.dataset.fields import KEY
from aiinfra_data.errors import SourceError, one_line, some_of
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.sources.layout.candidates import Candidates
from aiinfra_data.sources.layout.folder_names import split_in_name
from aiinfra_data.sources.layout.name_matcher import NameMatcher
from aiinfra_data.sources.layout.spelling import column_called
from aiinfra_data.sources.layout.table_search import FoundTable
from aiinfra_data.sources.layout.table_splits import Contradicted, without_other_splits
from aiinfra_data.sources.tables.batches import Batch, batch_length
from aiinfra_data.sources.tables.columns import find_column
from aiinfra_data.sources.tables.lines import is_number

FILE_NAME = "file_name"
_NAMES_A_FILE = re.compile(r"file|path|name|image|img|audio|video|(?<![a-z])id", re.I)
_EXAMINED_ROWS = 500


def key_column(table: FoundTable, columns: Batch, matcher: NameMatcher) -> str:
    description = table.description
    if description.key:
        return find_column(description.key, list(columns), table.name)
    if description.through:
        return next(iter(columns))
    if matcher.are_packed and KEY in columns:
        return KEY
    further = {find_column(name, list(columns), table.name) for name in description.files.values()}
    columns = {name: cells for name, cells in columns.items() if name not in further} or columns
    if name := column_called(FILE_NAME, columns):
        return name
    # Where rows may name files that are not there, all the first rows may do so.
    for first in range(0, batch_length(columns) if description.allow_unmatched else 1, _EXAMINED_ROWS):
        examined = {name: cells[first : first + _EXAMINED_ROWS] for name, cells in columns.items()}
        if (name := _likeliest_key(table, examined, matcher)) is not None:
            return name
    if description.allow_unmatched:
        return next(iter(columns))
    first_row = some_of([repr(cells[0]) for cells in columns.values()])
    raise SourceError(
        f"No column of {one_line(table.name)} names a sample. "
        f"Its first row is {first_row}; a sample is {one_line(matcher.keys.text(0))}.",
        "Rows are matched by a file's path, name or stem. In a --layout, `cut` and `through` make other keys fit.",
    )


def _likeliest_key(table: FoundTable, examined: Batch, matcher: NameMatcher) -> str | None:
    found = {name: [matcher.find(cell).identity for cell in cells] for name, cells in examined.items()}
    scores = {
        name: (
            any(match and not is_number(str(cell)) for cell, match in zip(examined[name], found[name], strict=True)),
            len(set(found[name]) - {b""}),
            bool(_NAMES_A_FILE.search(name)),
        )
        for name in examined
    }
    most = max(score[1] for score in scores.values())
    if not most:
        return None
    # A column of names that are mostly found is surer than one of numbers, which may match by chance.
    best, *others = sorted(examined, key=lambda name: (2 * scores[name][1] >= most, scores[name]), reverse=True)
    for other in others:
        if scores[other] == scores[best] and found[other] != found[best] and other != "column2":
            raise SourceError(
                f"In {one_line(table.name)}, both {one_line(best)} and {one_line(other)} could name the samples.",
                f"Rename the right column to {FILE_NAME}, or give it as the table's `key` in a --layout.",
            )
    return best


def candidates_of_cells(table: FoundTable, cells: Iterable[Any], matcher: NameMatcher) -> Iterator[Candidates]:
    folder = "" if table.row is None else posixpath.dirname(table.name)
    split = table.split or split_in_name(posixpath.basename(table.name))
    return (matcher.find(cell, folder, split) for cell in cells)


def unclear_cell(table: FoundTable, cell: Any, names: list[str]) -> SourceError:
    return SourceError(
        f"The row {cell!r} of {one_line(table.name)} could be {some_of(names, 2)}.",
        "Write paths in the table, so that each row names one file.",
    )


def match_rows(
    table: FoundTable, cells: list[Any], matcher: NameMatcher, contradicted: Contradicted, scan: Scan
) -> Ints:
    """Returns each row's sample, or -1 for a row that names none."""
    samples = np.full(len(cells), -1)
    for row, candidates in enumerate(candidates_of_cells(table, cells, matcher)):
        found = candidates.samples
        if len(found) > 1:
            raise unclear_cell(table, cells[row], [matcher.keys.text(sample) for sample in found])
        if found:
            samples[row] = found[0]
    samples = without_other_splits(table, cells, samples, matcher, contradicted, scan)
    lost = [cells[row] for row in np.flatnonzero(samples < 0)]
    if table.automatic and len(lost) == len(cells):
        scan.findings.note(f"{one_line(table.name)} was not joined: none of the files that it names is here.")
    else:
        report_unmatched(table, lost, len(cells), "name no sample", scan)
    return samples


def match_keys(table: FoundTable, cells: list[Any], matcher: NameMatcher, scan: Scan) -> Ints:
    """Works like `match_rows` for a column of keys, in which nothing is guessed."""
    samples = np.full(len(cells), -1)
    for row, cell in enumerate(cells):
        found = matcher.find_key(cell).samples
        if len(found) > 1:
            raise SourceError(
                f"The key {cell!r} in {one_line(table.name)} belongs to {len(found):,} samples.",
                "Pack a view of each split with its own table.",
            )
        if found:
            samples[row] = found[0]
    report_unmatched(table, [cells[row] for row in np.flatnonzero(samples < 0)], len(cells), "name no sample", scan)
    return samples


class UnmatchedRowsError(SourceError):
    """Some rows of a table name files that are not there."""


def report_unmatched(table: FoundTable, lost: list[Any], rows: int, fault: str, scan: Scan) -> None:
    if not lost:
        return
    problem = f"{len(lost):,} of the {rows:,} rows of {one_line(table.name)} {fault}: {some_of(list(map(repr, lost)))}."
    if not (scan.skip_errors or table.description.allow_unmatched):
        raise UnmatchedRowsError(
            problem, "Add the files or remove the rows, or add --on-error skip to go on without them."
        )
    scan.findings.note(problem)
