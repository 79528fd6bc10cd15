"""Reads CSV, TSV and plain lists as people save them: with any delimiter, titles, blank rows, and a header or none."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from aiinfra_data.errors import SourceError, one_line, some_of
from aiinfra_data.sources.origin import HeaderGuess
from aiinfra_data.sources.tables.columns import matching_columns
from aiinfra_data.sources.tables.decimals import noting_thousands, with_decimal_points
from aiinfra_data.sources.tables.headers import doubt_about_header
from aiinfra_data.sources.tables.limits import MOST_COLUMNS, too_wide
from aiinfra_data.sources.tables.lines import SAMPLE_LINES, NumberedRows, Row, TextTable, is_number, usual_width
from aiinfra_data.sources.tables.splitting import split_lines

_MOST_TITLE_ROWS = 5


class _Gap(NamedTuple):
    """Describes a run of lines with no value."""

    next_line: int
    lines: int
    rows: int
    """This many of the lines have delimiters, and so are not just blank."""


def read_delimited(
    file: TextTable,
    is_data: Callable[[Row], bool],
    note: Callable[[str], None],
    lose: Callable[[str], None],
    doubt: Callable[[HeaderGuess], None] | None,
) -> Iterator[dict[str, str | None]]:
    """Yields the rows. With no header, the columns are column1, column2 and so on. See `read_table` for the rest."""
    name, table = file.name, file.table
    delimiter, rows = split_lines(file, is_data, note, lose)
    gaps: list[_Gap] = []
    rows = _without_empty_rows(rows, gaps)
    first_rows = list(islice(rows, SAMPLE_LINES))
    if not first_rows:
        return
    width = len(table.columns) or usual_width(row for _, row in first_rows)[0]
    if width > MOST_COLUMNS:
        raise too_wide(name)

    is_header_stated = table.header is not None or bool(table.columns)
    if not (is_header_stated or table.skip):
        titles = _count_titles([row for _, row in first_rows], width, is_data)
        for line, row in first_rows[:titles]:
            note(f"In {name}, line {line} was taken for a title: {' '.join(row).strip()!r:.200}.")
            lose(f"title in line {line}")
        del first_rows[:titles]

    (top_line, top_row), *below = first_rows
    has_header = bool(table.header) if is_header_stated else not is_data(top_row)
    if (
        doubt
        and not is_header_stated
        and (guess := doubt_about_header(name, top_row, [row for _, row in below], has_header))
    ):
        doubt(guess)
    rows = chain(below if has_header else first_rows, rows)
    if table.columns:
        columns = list(table.columns)
        rows = _requiring_width(rows, width, name)
        if has_header and [cell.strip() for cell in top_row] != columns:
            lose(f"header in line {top_line}")
    else:
        columns = _column_names(top_row if has_header else [""] * width, width, name, note)

    rows = ((line, _fitted(row, len(columns), line, name)) for line, row in rows)
    as_text = {column for wanted in (*table.text, *table.cut) for column in matching_columns(wanted, columns)}
    stays_text = [column in as_text for column in columns]
    if delimiter == ";":
        rows = with_decimal_points(rows, stays_text, name)
    elif delimiter in "\t|":
        rows = noting_thousands(rows, stays_text, name, note)
    for _, row in rows:
        yield {column: cell or None for column, cell in zip(columns, row, strict=True)}

    # A blank line is a row only in a table of one column.
    has_one_column = delimiter != " " and width == 1
    if count := sum(gap.lines if has_one_column else gap.rows for gap in gaps if gap.next_line > top_line):
        note(f"In {one_line(name)}, rows whose cells are all empty are left out: {count:,} among the data.")


def _column_names(header: Row, width: int, name: str, note: Callable[[str], None]) -> list[str]:
    if len(header) == width - 1:  # R leaves the first column unnamed.
        header = ["", *header]
    columns = _unique(header)
    if renamed := [new for old, new in zip(header, columns, strict=True) if old.strip() not in ("", new)]:
        note(f"In {one_line(name)}, columns share a name. The later ones became {some_of(renamed)}.")
    return columns


def _requiring_width(rows: NumberedRows, width: int, name: str) -> NumberedRows:
    """Fails at the end if no row had a cell for each column, since the cells may then have the wrong names."""
    widest = 0
    for line, row in rows:
        widest = max(widest, len(row))
        yield line, row
    if 0 < widest < width:
        raise SourceError(
            f"The layout names {width:,} columns of {one_line(name)}, but no row has more than {widest:,}.",
            "Check the table's `columns` and `delimiter`.",
        )


def _without_empty_rows(rows: NumberedRows, gaps: list[_Gap]) -> NumberedRows:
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
            "Put quotes around cells that hold the delimiter, remove the row, "
            "or give the table its `delimiter` and `columns` in a layout.",
        )
    return (row + [""] * width)[:width]
