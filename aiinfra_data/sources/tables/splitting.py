"""Splits the lines of a text table into cells, and guesses the delimiter if the description names none."""

import csv
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from aiinfra_data.sources.tables.limits import LONGEST_TEXT_LINE, MOST_COLUMNS, too_wide
from aiinfra_data.sources.tables.lines import SAMPLE_LINES, NumberedRows, Row, TextTable, usual_width
from aiinfra_data.sources.tables.quoting import guess_quoting, plain_cells, quoted_records
from aiinfra_data.sources.tables.spaced import end_of_file_name, split_list, split_spaced

_DELIMITERS = "\t,;|"
_SELDOM_QUOTED = "\t|"
_DECLARED_DELIMITER = re.compile(r'sep=([^"\r\n])\s*')  # Excel reads the delimiter from such a first line.
_CSV_NAME = re.compile(r"\.[ct]sv(\.\w+)?$", re.I)


def split_lines(
    file: TextTable, is_data: Callable[[Row], bool], note: Callable[[str], None], lose: Callable[[str], None]
) -> tuple[str, NumberedRows]:
    """Returns the delimiter, which is a space for a list set apart by spaces, and the cells of each row."""
    csv.field_size_limit(LONGEST_TEXT_LINE)
    table, head = file.table, _first_lines(file)
    declared = _DECLARED_DELIMITER.fullmatch(head[0]) if head else None
    delimiter = table.delimiter or (declared[1] if declared else _guess_delimiter(head, file))
    rows: NumberedRows
    if delimiter == " " and not declared:
        if table.delimiter or table.columns or table.quoting:
            return delimiter, split_spaced(file.lines(lose), head, table, file.name, is_data)
        return delimiter, split_list(file.lines(lose), head)
    quoting = table.quoting
    if quoting is None:
        quoting = delimiter not in _SELDOM_QUOTED or guess_quoting(file, delimiter, note)
    if quoting:
        rows = ((record.line, record.cells) for record in quoted_records(file, delimiter, lose))
    else:
        rows = ((number, plain_cells(line, delimiter)) for number, line in file.lines(lose))
    return delimiter, islice(rows, 1, None) if declared else rows


def _first_lines(file: TextTable) -> list[str]:
    """Returns the lines from which the delimiter is guessed. They are fewer if they are very long."""
    head: list[str] = []
    held = 0
    for _, line in islice(file.lines(), SAMPLE_LINES):
        if not head and max(map(line.count, file.table.delimiter or _DELIMITERS)) >= MOST_COLUMNS:
            raise too_wide(file.name)
        head.append(line)
        held += len(line)
        if held > LONGEST_TEXT_LINE:
            break
    return head


def _guess_delimiter(head: list[str], file: TextTable) -> str:
    """Returns the delimiter that gives the most rows of one width, or a space if none gives several columns."""
    stated_width = len(file.table.columns)
    scores = []
    for delimiter in _DELIMITERS if stated_width != 1 else "":
        for rows in _readings(head, delimiter, file.table.quoting):
            width, count = usual_width(rows)
            # In `a.jpg a dog, running`, the comma belongs to the caption.
            if width > 1 and not any(end_of_file_name(row[0].strip()) for row in rows):
                scores.append(((width == stated_width, count / len(rows), width), delimiter))
    if scores:
        return max(scores, key=lambda pair: pair[0])[1]
    if stated_width < 2 and _CSV_NAME.search(file.name) and not any(map(end_of_file_name, map(str.strip, head))):
        return "\t" if ".tsv" in file.name.lower() else ","
    return " "


def _readings(head: list[str], delimiter: str, quoting: bool | None) -> list[list[Row]]:
    """Returns the rows that the lines give with quotes and without, as far as each is possible."""
    readings = []
    if quoting is not False:
        with suppress(csv.Error):
            readings.append([row for row in csv.reader(head, delimiter=delimiter) if row])
    if quoting is False or (quoting is None and delimiter in _SELDOM_QUOTED):
        readings.append([plain_cells(line, delimiter) for line in head if line.strip("\r\n")])
    return readings
