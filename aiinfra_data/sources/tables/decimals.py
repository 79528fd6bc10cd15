"""Handles the decimal commas and the thousands separators that spreadsheets write in many countries."""

import re
from collections.abc import Callable, Sequence
from itertools import chain, compress, islice

from aiinfra_data.errors import SourceError
from aiinfra_data.sources.tables.lines import SAMPLE_LINES, NumberedRows, Row

_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_WITH_COMMA = re.compile(r"-?[\d.]+(?:,\d+)?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?")


def with_decimal_points(rows: NumberedRows, stays_text: Sequence[bool], name: str) -> NumberedRows:
    """Turns decimal commas into points in the columns of numbers, as a table with semicolons needs."""
    first_rows = list(islice(rows, SAMPLE_LINES))
    is_numeric, has_commas = _numeric_columns(first_rows, stays_text)
    for line, row in chain(first_rows, rows):
        if has_commas and (doubt := _doubt_about_thousands(row, is_numeric, line, name)):
            raise SourceError(doubt, "Save the table with no thousands separators.")
        cells = zip(row, is_numeric, strict=True)
        yield (
            line,
            [cell.replace(",", ".") if numeric and _DECIMAL_COMMA.fullmatch(cell) else cell for cell, numeric in cells],
        )


def noting_thousands(
    rows: NumberedRows, stays_text: Sequence[bool], name: str, note: Callable[[str], None]
) -> NumberedRows:
    """Passes the rows on unchanged, with a note on the first point that may mark thousands."""
    first_rows = list(islice(rows, SAMPLE_LINES))
    is_numeric, has_commas = _numeric_columns(first_rows, stays_text)
    noted = False
    for line, row in chain(first_rows, rows):
        if has_commas and not noted and (doubt := _doubt_about_thousands(row, is_numeric, line, name)):
            note(f"{doubt} It was read as a decimal point.")
            noted = True
        yield line, row


def _numeric_columns(rows: list[tuple[int, Row]], stays_text: Sequence[bool]) -> tuple[list[bool], bool]:
    """Returns which columns hold only numbers, and whether any of those numbers has a comma."""
    columns = list(zip(*(row for _, row in rows), strict=True))
    is_numeric = [
        not stays_text[number] and all(not cell or _WITH_COMMA.fullmatch(cell.strip()) for cell in column)
        for number, column in enumerate(columns)
    ]
    return is_numeric, any("," in cell for column in compress(columns, is_numeric) for cell in column)


def _doubt_about_thousands(row: Row, is_numeric: list[bool], line: int, name: str) -> str | None:
    for cell in compress(row, is_numeric):
        if _THOUSANDS.fullmatch(cell):
            return f"In {name}, line {line}, the point in {cell} may mark thousands, since other cells have commas."
    return None
