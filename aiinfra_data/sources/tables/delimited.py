"""Reads CSV, TSV and plain lists as people save them: with any delimiter, titles, blank rows, and a header or none."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, compress, islice
from typing import NamedTuple

from aiinfra_data.dataset.media import media_of
from aiinfra_data.errors import SourceError, one_line, some_of
from aiinfra_data.sources.tables.limits import LONGEST_TEXT_LINE, MOST_COLUMNS

Row = list[str]
_NumberedRows = Iterator[tuple[int, Row]]
"""Each row comes with the number of its line, for messages."""
_DELIMITERS = "\t,;|"
_SAMPLE_LINES = 200
_MOST_TITLE_ROWS = 5
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_WITH_COMMA = re.compile(r"-?[\d.]+(?:,\d+)?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?")
_DECLARED_DELIMITER = re.compile(r"sep=(.)\s*")  # Excel reads the delimiter from such a first line.
_STARTS_WITH_QUOTATION = re.compile(r'"[^"]*(?:""[^"]*)*"[^"].*')  # This matches a cell such as: "Hello," she said
_EXTENSION_THEN_SPACE = re.compile(r"\.(\w+)\s")


class _Gap(NamedTuple):
    """Describes a run of lines with no value."""

    next_line: int
    lines: int
    rows: int
    """This many of the lines have delimiters, and so are not just blank."""


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def read_delimited(
    lines: Iterable[str],
    name: str,
    is_data: Callable[[Row], bool],
    note: Callable[[str], None],
    lose: Callable[[str], None],
) -> tuple[list[str], Iterator[Row]]:
    """Returns the column names and the rows. With no header, the columns are column1, column2 and so on.

    `name` is the table's file name, `is_data` tells a first row from a header, and `note` is given whatever the user
    should be told. `lose` is given the name of each thing that the rows leave out.
    """
    delimiter, rows = _split_lines(iter(lines), name)
    gaps: list[_Gap] = []
    rows = _without_empty_rows(rows, gaps)
    first_rows = list(islice(rows, _SAMPLE_LINES))
    if not first_rows:
        return [], iter(())
    width, _ = _usual_width(row for _, row in first_rows)

    if width > MOST_COLUMNS:
        raise _too_wide(name)

    titles = _count_titles([row for _, row in first_rows], width, is_data)
    for line, row in first_rows[:titles]:
        note(f"In {name}, line {line} was taken for a title: {' '.join(row).strip()!r:.200}.")
        lose(f"title in line {line}")
    del first_rows[:titles]

    top_line, top_row = first_rows[0]
    if is_data(top_row):
        header = [""] * width
    else:
        del first_rows[0]
        # R and CelebA leave the first column unnamed.
        header = ["", *top_row] if len(top_row) == width - 1 else top_row

    rows = ((line, _fitted(row, len(header), line, name)) for line, row in chain(first_rows, rows))
    if delimiter == ";":
        rows = _with_decimal_points(rows, name)
    elif delimiter == "\t":
        rows = _noting_thousands(rows, name, note)
    columns = _unique(header)
    if renamed := [new for old, new in zip(header, columns, strict=True) if old.strip() not in ("", new)]:
        note(f"In {one_line(name)}, columns share a name. The later ones became {some_of(renamed)}.")

    def rows_then_note() -> Iterator[Row]:
        yield from (row for _, row in rows)
        # A blank line is a row only in a table of one column.
        has_one_column = delimiter is not None and width == 1
        count = sum(gap.lines if has_one_column else gap.rows for gap in gaps if gap.next_line > top_line)
        if count:
            note(f"In {one_line(name)}, rows whose cells are all empty are left out: {count:,} among the data.")

    return columns, rows_then_note()


def _without_empty_rows(rows: _NumberedRows, gaps: list[_Gap]) -> _NumberedRows:
    """Adds to `gaps` each run of empty rows that has a row after it. Spreadsheets often end in such a run."""
    lines = with_cells = 0
    for line, row in rows:
        if any(cell.strip() for cell in row):
            if lines:
                gaps.append(_Gap(next_line=line, lines=lines, rows=with_cells))
                lines = with_cells = 0
            yield line, row
        else:
            lines += 1
            if len(row) > 1:
                with_cells += 1


def _split_lines(lines: Iterator[str], name: str) -> tuple[str | None, _NumberedRows]:
    """Returns the delimiter, which is None for a list set apart by spaces, and the cells of each row."""
    csv.field_size_limit(LONGEST_TEXT_LINE)
    head = _first_lines(lines, name)
    if head and (declared := _DECLARED_DELIMITER.fullmatch(head[0])):
        delimiter = declared[1]
        head[0] = "\n"  # A blank line keeps the numbers of the other lines right.
    else:
        delimiter = _guess_delimiter(head, name)
    if delimiter:
        return delimiter, _split_csv(chain(head, lines), delimiter, name)
    return None, _split_list(chain(head, lines), head)


def _first_lines(lines: Iterator[str], name: str) -> list[str]:
    """Returns the lines from which the delimiter is guessed. They are fewer if they are very long."""
    head: list[str] = []
    held = 0
    for line in islice(lines, _SAMPLE_LINES):
        if not head and max(map(line.count, _DELIMITERS)) >= MOST_COLUMNS:
            raise _too_wide(name)
        head.append(line)
        held += len(line)
        if held > LONGEST_TEXT_LINE:
            break
    return head


def _too_wide(name: str) -> SourceError:
    return SourceError(f"{name} has more than {MOST_COLUMNS:,} columns.", "Save its rows as arrays, such as in HDF5.")


def _usual_width(rows: Iterable[Row]) -> tuple[int, int]:
    """Returns the commonest number of cells, and how many rows have it. The greater width wins a tie."""
    counts = Counter(map(len, rows))
    width = max(counts, key=lambda width: (counts[width], width), default=0)
    return width, counts[width]


def _with_decimal_points(rows: _NumberedRows, name: str) -> _NumberedRows:
    """Turns decimal commas into points in the columns of numbers, as a table with semicolons needs."""
    first_rows = list(islice(rows, _SAMPLE_LINES))
    is_numeric, has_commas = _numeric_columns(first_rows)
    for line, row in chain(first_rows, rows):
        if has_commas and (doubt := _doubt_about_thousands(row, is_numeric, line, name)):
            raise SourceError(doubt, "Save the table with no thousands separators.")
        cells = zip(row, is_numeric, strict=True)
        yield (
            line,
            [cell.replace(",", ".") if numeric and _DECIMAL_COMMA.fullmatch(cell) else cell for cell, numeric in cells],
        )


def _noting_thousands(rows: _NumberedRows, name: str, note: Callable[[str], None]) -> _NumberedRows:
    """Passes the rows on unchanged, with a note on the first point that may mark thousands."""
    first_rows = list(islice(rows, _SAMPLE_LINES))
    is_numeric, has_commas = _numeric_columns(first_rows)
    noted = False
    for line, row in chain(first_rows, rows):
        if has_commas and not noted and (doubt := _doubt_about_thousands(row, is_numeric, line, name)):
            note(f"{doubt} It was read as a decimal point.")
            noted = True
        yield line, row


def _numeric_columns(rows: list[tuple[int, Row]]) -> tuple[list[bool], bool]:
    """Returns which columns hold only numbers, and whether any of those numbers has a comma."""
    columns = list(zip(*(row for _, row in rows), strict=True))
    is_numeric = [all(not cell or _WITH_COMMA.fullmatch(cell.strip()) for cell in column) for column in columns]
    return is_numeric, any("," in cell for column in compress(columns, is_numeric) for cell in column)


def _doubt_about_thousands(row: Row, is_numeric: list[bool], line: int, name: str) -> str | None:
    for cell in compress(row, is_numeric):
        if _THOUSANDS.fullmatch(cell):
            return f"In {name}, line {line}, the point in {cell} may mark thousands, since other cells have commas."
    return None


def _guess_delimiter(head: list[str], name: str) -> str | None:
    """Returns the delimiter that gives the most rows of one width, or None for a list set apart by spaces."""
    scores = {}
    for delimiter in _DELIMITERS:
        try:
            rows = [row for row in csv.reader(head, delimiter=delimiter) if row]
        except csv.Error:
            continue
        width, count = _usual_width(rows)
        # In `a.jpg a dog, running`, the comma belongs to the caption.
        in_text = any(map(_end_of_file_name, (row[0].strip() for row in rows)))
        if width > 1 and not in_text:
            scores[delimiter] = (count / len(rows), width)
    if scores:
        return max(scores, key=scores.__getitem__)
    if re.search(r"\.[ct]sv(\.\w+)?$", name, re.I) and not any(map(_end_of_file_name, map(str.strip, head))):
        return "\t" if ".tsv" in name.lower() else ","
    return None


def _split_csv(lines: Iterable[str], delimiter: str, name: str) -> _NumberedRows:
    # Tab-separated text is seldom quoted, so a quote there is taken as it comes, line by line.
    if delimiter == "\t":
        lines = map(_requoted_unless_well_formed, lines)
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t")
    try:
        for row in reader:
            yield reader.line_num, row
    except csv.Error as error:
        raise SourceError(f"{name}, line {reader.line_num}: {error}.", "Mend the quotes of that row.") from None


def _requoted_unless_well_formed(line: str) -> str:
    """Wraps in quotes each cell whose own quotes belong to its text, so that the CSV reader keeps them."""
    if '"' not in line:
        return line
    text = line.rstrip("\r\n")
    cells = [_quoted(cell) if _STARTS_WITH_QUOTATION.fullmatch(cell) else cell for cell in text.split("\t")]
    return "\t".join(cells) + line[len(text) :]


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _split_list(lines: Iterable[str], head: list[str]) -> _NumberedRows:
    """Splits each line into a name and either several numbers or one text."""
    has_numbers = _names_are_followed_by_numbers(head)
    for number, line in enumerate(lines, 1):
        row = _name_and_rest(line)
        if has_numbers and len(row) > 1:
            row = [row[0], *row[1].split()]
        yield number, row


def _names_are_followed_by_numbers(head: list[str]) -> bool:
    # The first two lines may be a count and a header, so only later lines are examined.
    examined = min(_SAMPLE_LINES // 2, max(1, len(head) - 2))
    rests = [row[1].split() for row in map(_name_and_rest, head[-examined:]) if len(row) > 1]
    same_width = len(set(map(len, rests))) == 1
    return same_width and all(is_number(cell) for rest in rests for cell in rest)


def _name_and_rest(line: str) -> Row:
    line = line.strip()
    if end := _end_of_file_name(line + " "):  # The name may hold spaces.
        return [cell for cell in (line[:end], line[end:].strip()) if cell]
    return line.split(None, 1)


def _end_of_file_name(text: str) -> int | None:
    """Returns where the first name of a media file ends, if a space follows it."""
    return next((match.end(1) for match in _EXTENSION_THEN_SPACE.finditer(text) if media_of(match[1])), None)


def _count_titles(rows: list[Row], width: int, is_data: Callable[[Row], bool]) -> int:
    """Counts the leading rows that have only their first cell filled, above a table that is wider."""
    if width == 1:
        return 0
    for count, row in enumerate(rows[: _MOST_TITLE_ROWS + 1]):
        is_last = count == len(rows) - 1
        if is_last or not _is_title(row, rows[count + 1], width, is_data):
            return count
    return 0


def _is_title(row: Row, next_row: Row, width: int, is_data: Callable[[Row], bool]) -> bool:
    first, *others = row
    if not first.strip() or any(cell.strip() for cell in others):
        return False
    if len(row) >= width and is_data(row):
        return False
    # One word directly above the data is a header that leaves the first column unnamed.
    is_short_header = len(row) == width - 1 and is_data(next_row) and not is_number(first) and " " not in first
    return not is_short_header


def _unique(header: Row) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = cell.strip() or f"column{number}"
        while name in names:
            name = f"{name}_{number}"
        names[name] = None
    return list(names)


def _fitted(row: Row, width: int, line: int, name: str) -> Row:
    """Pads a short row with empty cells, and drops the empty cells at the end of a long one."""
    if len(row) == width:
        return row
    if any(row[width:]):
        raise SourceError(
            f"{name}, line {line}, has {len(row)} cells where the table has {width} columns.",
            "Put quotes around cells that hold the delimiter, or remove the row.",
        )
    return (row + [""] * width)[:width]
