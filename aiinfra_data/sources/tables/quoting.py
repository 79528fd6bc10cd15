"""Reads quoted rows, and tells whether the quotes of a TSV or a `|` file wrap cells or belong to the text."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from aiinfra_data.dataset.media import media_of
from aiinfra_data.errors import AmbiguousSourceError, Reading, SourceError, first_line, one_line
from aiinfra_data.sources.description.flags import flags_of
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.tables.lines import SAMPLE_LINES, Row, TextTable, is_number

_OPEN_CELL = re.compile(r'"(?:[^"]|"")*+')
_WRAPPED_CELL = re.compile(r'"(?:[^"]|"")*+"')
_DIGITS = re.compile(r"\d+")
_NO_TEXT = ("", "NA", "NULL", "\\N")


class Record(NamedTuple):
    line: int
    """This is the number of its first line."""
    cells: Row
    lines: list[str]


class BrokenQuotesError(SourceError):
    """The file does not follow the rules of CSV for quotes."""


class UnclearQuotesError(SourceError):
    """The file gives a table whether or not its quotes wrap cells."""

    table_name = ""

    def as_question(self, layout_with: Callable[[bool], Layout]) -> AmbiguousSourceError:
        """Returns an error that offers both readings, given the layout for each value of `quoting`."""
        meanings = {True: "Quotes wrap cells, as in CSV", False: "Quotes belong to the text"}
        readings = [Reading(meaning, flags_of(layout_with(quoting))) for quoting, meaning in meanings.items()]
        return AmbiguousSourceError(f"{first_line(self)} Set its `quoting` to true or false.", readings)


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
    """Each of these lines is a whole row, and quotes would make a short row of them or hide the files they name."""
    unclear: int = 0
    """Not all of these lines are whole rows, but those that quotes would swallow read like rows."""
    mended: int = 0
    """Only quotes make these whole, since a cell holds a line break or a delimiter."""
    doubled: int = 0
    """A wrapped cell has doubled quotes inside, as writers of CSV put them."""
    bare: int = 0
    """A cell that is not wrapped has a quote inside, which no writer of CSV would leave so."""
    doubtful_line: int = 0
    """This is the first line where quotes would join what may be whole rows."""
    wrapped: set[int] = field(default_factory=set)
    """Holds the columns that have a wrapped cell."""
    needless: dict[tuple[int, bool], int] = field(default_factory=dict)
    """Holds the first line with a cell that is wrapped for no reason, by its column and whether it has a comma."""
    unwrapped: set[tuple[int, bool]] = field(default_factory=set)
    """Holds the same pairs for the texts below the first row that are not wrapped."""


def guess_quoting(file: TextTable, delimiter: str, note: Callable[[str], None]) -> bool:
    """Says whether quotes wrap cells. Such files are often written with no thought of quotes, so all rows are asked."""
    if not any(line.startswith('"') or f'{delimiter}"' in line or ' "' in line for _, line in file.lines()):
        return False
    top = next((line for _, line in file.lines() if line.strip()), "")
    top_cells = plain_cells(top, delimiter)
    wraps_all = len(top_cells) > 1 and all(map(_WRAPPED_CELL.fullmatch, top_cells))
    try:
        shape = _shape(file, delimiter)
        found = _gather_evidence(file, delimiter, shape)
    except BrokenQuotesError:
        if wraps_all:
            raise
        _require_whole_rows_at_open_quotes(file, delimiter)
        return False
    if not found.doubtful_line:
        return bool(wraps_all or found.mended or found.doubled) or _are_needless_quotes_wrappers(file, found, note)
    may_be_written = not (found.bare or found.merged)
    if wraps_all:
        # A writer that wraps every name also wraps every text of a column.
        if may_be_written and not any(column in found.wrapped for column, _ in found.unwrapped):
            return True
    elif may_be_written:
        # In a table of one column, every line is a whole row, so that proves nothing.
        if found.mended > found.unclear or (found.doubled and (found.unclear or shape.width == 1)):
            return True
    elif not (found.mended or found.unclear or found.doubled):
        return False
    raise _cannot_tell(file, found.doubtful_line)


def _are_needless_quotes_wrappers(file: TextTable, found: _Evidence, note: Callable[[str], None]) -> bool:
    """A writer wraps all the texts of a column, or like Excel all those with a comma, but never only some."""
    if found.bare:
        return False
    for (column, has_comma), line in found.needless.items():
        if (column, True) in found.unwrapped or (column, has_comma) in found.unwrapped:
            raise _cannot_tell(file, line)
    if found.needless:
        note(
            f"In {one_line(file.name)}, the quotes around whole cells were taken off. "
            "If they belong to the text, give the table `quoting = false` in a layout."
        )
    return True


class _Shape(NamedTuple):
    width: int
    """This is 0 if no row shows it."""
    starts_filled: bool
    """No row has an empty first cell."""


def _shape(file: TextTable, delimiter: str) -> _Shape:
    """Looks at the first rows that have as many cells with quotes as without."""
    records = islice(quoted_records(file, delimiter), SAMPLE_LINES)
    rows = [record.cells for record in records if record.cells and _is_alike_both_ways(record, delimiter)]
    counts = Counter(map(len, rows))
    width = len(file.table.columns) or max(counts, key=lambda width: (counts[width], width), default=0)
    # pandas leaves the name of its index empty, so the first row does not count.
    return _Shape(width, all(row[0] for row in rows[1:]))


def _is_alike_both_ways(record: Record, delimiter: str) -> bool:
    return len(record.lines) == 1 and record.lines[0].count(delimiter) + 1 == len(record.cells)


def _gather_evidence(file: TextTable, delimiter: str, shape: _Shape) -> _Evidence:
    found = _Evidence()
    is_below_top = False
    for record in quoted_records(file, delimiter):
        text = "".join(record.lines)
        if _is_alike_both_ways(record, delimiter):
            if is_below_top:
                _count_wrapped_cells(record, plain_cells(text, delimiter), found)
        elif record.cells:
            found.wrapped.update(n for n, cell in enumerate(record.cells) if delimiter in cell or "\n" in cell)
            _count_joining_quotes(record, delimiter, shape, found)
        is_below_top = is_below_top or bool(record.cells)
        for cell in record.cells if '"' in text else ():
            if '"' in cell:
                if '"' + cell.replace('"', '""') + '"' in text:
                    found.doubled += 1
                else:
                    found.bare += 1
    return found


def _count_wrapped_cells(record: Record, plain: Row, found: _Evidence) -> None:
    for column, (written, cell) in enumerate(zip(plain, record.cells, strict=True)):
        kind = (column, "," in cell)
        if written.startswith('"'):
            found.wrapped.add(column)
            if cell and '"' not in cell:
                found.needless.setdefault(kind, record.line)
        elif kind not in found.unwrapped and cell not in _NO_TEXT and not is_number(cell):
            found.unwrapped.add(kind)


def _count_joining_quotes(record: Record, delimiter: str, shape: _Shape, found: _Evidence) -> None:
    """Judges a row in which quotes join several lines or cells."""
    first, *later = (plain_cells(line, delimiter) for line in record.lines if line.strip())
    width = shape.width or len(first)
    # A line that starts with a tab is indented text, unless rows do so too.
    whole = [row for row in later if len(row) == width and (row[0] or not shape.starts_filled)]
    if len(first) == width and len(whole) == len(later):
        is_short = len(record.cells) < shape.width
        if is_short or (later and any(all(map(_is_file_name, cells)) for cells in zip(first, *later, strict=True))):
            found.merged += 1
    elif _read_like_rows(whole, len(later), first):
        found.unclear += 1
    else:
        found.mended += 1
        return
    found.doubtful_line = found.doubtful_line or record.line


def _read_like_rows(whole: list[Row], lines: int, above: Row) -> bool:
    """Says yes if most of many lines are whole, or if one starts with an id such as the row above has."""
    outline = _DIGITS.sub("0", above[0])
    has_id = "0" in outline and any(_DIGITS.sub("0", row[0]) == outline for row in whole)
    return has_id or (len(whole) > 2 and 2 * len(whole) > lines)


def _is_file_name(cell: str) -> bool:
    return "." in cell and bool(media_of(cell.rpartition(".")[2]))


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


def _cannot_tell(file: TextTable, line: int) -> UnclearQuotesError:
    error = UnclearQuotesError(
        f"In {one_line(file.name)}, the quote in line {line} may wrap a cell, or may belong to the text.",
        "Give the table `quoting = true` in a layout if quotes wrap cells, as in CSV, and otherwise `quoting = false`.",
    )
    error.table_name = file.name
    return error
