"""Reads quoted rows, and tells whether the quotes of a TSV or a `|` file wrap cells or belong to the text."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from aiinfra_data.errors import SourceError, one_line
from aiinfra_data.sources.tables.lines import SAMPLE_LINES, Row, TextTable

_OPEN_CELL = re.compile(r'"(?:[^"]|"")*+')
_WRAPPED_CELL = re.compile(r'"(?:[^"]|"")*+"')


class Record(NamedTuple):
    line: int
    """This is the number of its first line."""
    cells: Row
    lines: list[str]


class BrokenQuotesError(SourceError):
    """The file does not follow the rules of CSV for quotes."""


def quoted_records(file: TextTable, delimiter: str, lose: Callable[[str], None] = lambda _: None) -> Iterator[Record]:
    """Yields the rows as CSV's rules make them, each with the lines that it was made of."""
    held: list[str] = []
    first = 0

    def lines() -> Iterator[str]:
        nonlocal first
        for number, line in file.lines(lose, is_in_cell=lambda: bool(held)):
            if not held:
                first = number
            held.append(line)
            yield line

    try:
        for cells in csv.reader(lines(), delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t"):
            yield Record(first, cells, held)
            held = []
    except csv.Error as error:
        raise BrokenQuotesError(
            f"{file.name}, line {first}: {error}.",
            "Mend the quotes of that row. If quotes are plain text here, give the table `quoting = false` in a layout.",
        ) from None


@dataclass
class _Evidence:
    """Counts the rows that speak for each reading."""

    merged: int = 0
    """Quotes would merge lines or cells, though each line is a whole row as it stands."""
    unclear: int = 0
    """Quotes would merge lines, of which several are whole rows."""
    mended: int = 0
    """Only quotes make these whole, since a cell holds a line break or a delimiter."""
    doubled: int = 0
    """A wrapped cell has doubled quotes inside, as writers of CSV put them."""
    bare: int = 0
    """A cell that is not wrapped has a quote inside, which no writer of CSV would leave so."""
    needless: int = 0
    """A cell is wrapped that holds nothing which calls for it."""
    doubtful_line: int = 0


def guess_quoting(file: TextTable, delimiter: str, note: Callable[[str], None]) -> bool:
    """Says whether quotes wrap cells. Such files are often written with no thought of quotes, so all rows are asked."""
    if not any(line.startswith('"') or f'{delimiter}"' in line or ' "' in line for _, line in file.lines()):
        return False
    top = next((line for _, line in file.lines() if line.strip()), "")
    top_cells = plain_cells(top, delimiter)
    wraps_all = len(top_cells) > 1 and all(map(_WRAPPED_CELL.fullmatch, top_cells))
    try:
        width = _width(file, delimiter) or len(top_cells)
        found = _gather_evidence(file, delimiter, width)
    except BrokenQuotesError:
        if wraps_all:
            raise
        _require_whole_rows_at_open_quotes(file, delimiter)
        return False
    if wraps_all:
        return True
    if not found.merged and not found.unclear:
        if found.mended or found.doubled:
            return True
        if found.needless and not found.bare:
            note(
                f"In {one_line(file.name)}, the quotes around whole cells were taken off. "
                "If they belong to the text, give the table `quoting = false` in a layout."
            )
        return not found.bare
    if not (found.unclear or found.mended):
        # In a table of one column, every line is a whole row, so that proves nothing.
        if not found.doubled and (width > 1 or found.bare):
            return False
        if width > 1 or found.bare:
            raise _cannot_tell(file, found.doubtful_line)
    if not found.bare and (found.doubled or found.mended > found.merged + found.unclear):
        return True
    raise _cannot_tell(file, found.doubtful_line)


def _width(file: TextTable, delimiter: str) -> int:
    """Returns the usual number of cells in the first rows that take one line each."""
    if file.table.columns:
        return len(file.table.columns)
    records = islice(quoted_records(file, delimiter), SAMPLE_LINES)
    counts = Counter(len(record.cells) for record in records if record.cells and len(record.lines) == 1)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _gather_evidence(file: TextTable, delimiter: str, width: int) -> _Evidence:
    found = _Evidence()
    for record in quoted_records(file, delimiter):
        text = "".join(record.lines)
        if '"' not in text:
            continue
        rows = [plain_cells(line, delimiter) for line in record.lines if line.strip()]
        whole = [row for row in rows if len(row) == width]
        if len(rows) == 1 and len(rows[0]) == len(record.cells):
            wrapped = [cell for plain, cell in zip(rows[0], record.cells, strict=True) if plain.startswith('"')]
            # Excel also wraps a cell that has a comma.
            found.needless += any(cell and '"' not in cell and "," not in cell for cell in wrapped)
        # A line that starts with a tab is more likely indented text than a row.
        elif len(whole) == len(rows) and all(row[0] for row in rows[1:]):
            found.merged += 1
            found.doubtful_line = found.doubtful_line or record.line
        elif len(whole) > 1:
            found.unclear += 1
            found.doubtful_line = found.doubtful_line or record.line
        else:
            found.mended += 1
        for cell in record.cells:
            if '"' in cell:
                if '"' + cell.replace('"', '""') + '"' in text:
                    found.doubled += 1
                else:
                    found.bare += 1
    return found


def _require_whole_rows_at_open_quotes(file: TextTable, delimiter: str) -> None:
    """Fails if a quote that stays open is in or above a short row, as in a quoted file that has been damaged."""
    counts = Counter(line.count(delimiter) + 1 for _, line in file.lines() if line.strip())
    width = len(file.table.columns) or max((size for size in counts if size > 1), key=counts.__getitem__, default=1)
    open_above = 0
    for number, line in file.lines():
        if line.strip():
            cells = plain_cells(line, delimiter)
            open_here = number if any(map(_OPEN_CELL.fullmatch, cells)) else 0
            if len(cells) < width and (open_above or open_here):
                raise _cannot_tell(file, open_above or open_here)
            open_above = open_here


def plain_cells(line: str, delimiter: str) -> Row:
    cells = line.rstrip("\r\n").split(delimiter)
    return cells if delimiter == "\t" else [cell.lstrip(" ") for cell in cells]


def _cannot_tell(file: TextTable, line: int) -> SourceError:
    return SourceError(
        f"In {one_line(file.name)}, the quote in line {line} may wrap a cell, or may belong to the text.",
        "Give the table `quoting = true` in a layout if quotes wrap cells, as in CSV, and otherwise `quoting = false`.",
    )
