"""Splits the lines of a list whose cells are set apart by spaces."""

import re
from collections.abc import Callable, Iterable

from aiinfra_data.dataset.media import media_of
from aiinfra_data.errors import SourceError, one_line
from aiinfra_data.sources.description.table import Table
from aiinfra_data.sources.tables.lines import SAMPLE_LINES, NumberedRows, Row, is_number

_EXTENSION_THEN_SPACE = re.compile(r"\.(\w+)\s")
_CELL = re.compile(r"[^ \t]+")
_CELL_OR_QUOTATION = re.compile(r'"((?:[^"]|"")*+)"(?![^ \t])|[^ \t]+')


def split_spaced(
    lines: Iterable[tuple[int, str]], head: list[str], table: Table, name: str, is_data: Callable[[Row], bool]
) -> NumberedRows:
    """Splits at runs of spaces and tabs. The last column takes the rest of the line."""
    width = len(table.columns) or _width([row for line in head if (row := _cells(line, table))], table, name, is_data)
    return ((number, _cells(line, table, width)) for number, line in lines)


def _cells(line: str, table: Table, width: int | None = None) -> Row:
    line = line.strip(" \t\r\n")
    cells: Row = []
    for match in (_CELL_OR_QUOTATION if table.quoting else _CELL).finditer(line):
        if len(cells) + 1 == width and match.end() < len(line):
            return [*cells, line[match.start() :]]
        cells.append(match[1].replace('""', '"') if match.lastindex else match[0])
    return cells


def _width(rows: list[Row], table: Table, name: str, is_data: Callable[[Row], bool]) -> int:
    if len(set(map(len, rows))) <= 1:
        return max(map(len, rows), default=0)
    top, *below = rows
    if table.header is False or (table.header is None and is_data(top)):
        raise SourceError(
            f"The lines of {one_line(name)} have unlike numbers of cells, and no header says how many are meant.",
            'Give the table its `columns`, such as ["id", "text"]. The last takes the rest of each line.',
        )
    # One number more in every row is no text with a space in it: the header leaves the first column unnamed.
    is_short = all(len(row) == len(top) + 1 and is_number(row[-1]) for row in below)
    return len(top) + 1 if is_short else len(top)


def split_list(lines: Iterable[tuple[int, str]], head: list[str]) -> NumberedRows:
    """Splits each line into a name and either several numbers or one text."""
    has_numbers = _names_are_followed_by_numbers(head)
    for number, line in lines:
        row = _name_and_rest(line)
        if has_numbers and len(row) > 1:
            row = [row[0], *row[1].split()]
        yield number, row


def _names_are_followed_by_numbers(head: list[str]) -> bool:
    # The first two lines may be a count and a header, so only later lines are examined.
    examined = min(SAMPLE_LINES // 2, max(1, len(head) - 2))
    rests = [row[1].split() for row in map(_name_and_rest, head[-examined:]) if len(row) > 1]
    same_width = len(set(map(len, rests))) == 1
    return same_width and all(is_number(cell) for rest in rests for cell in rest)


def _name_and_rest(line: str) -> Row:
    line = line.strip()
    if end := end_of_file_name(line + " "):  # The name may hold spaces.
        return [cell for cell in (line[:end], line[end:].strip()) if cell]
    return line.split(None, 1)


def end_of_file_name(text: str) -> int | None:
    """Returns where the first name of a media file ends, if a space follows it."""
    return next((match.end(1) for match in _EXTENSION_THEN_SPACE.finditer(text) if media_of(match[1])), None)
