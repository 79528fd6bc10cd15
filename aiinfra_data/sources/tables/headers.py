"""Tells whether the first row of a table could be data as well as a header."""

import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from aiinfra_data.sources.origin import HeaderGuess
from aiinfra_data.sources.tables.lines import Row, is_number

_USUAL_WORDS = (
    "id|idx|index|key|name|text|label|class|category|tag|type|title|sentence|question|answer|prompt|response|input|"
    "output|source|src|target|tgt|content|body|comment|review|message|caption|description|summary|document|query|"
    "context|file|filename|path|url|image|audio|word|token|value|score|split|lang|language|date|time|timestamp|"
    "sentiment|premise|hypothesis|instruction|country|city|author|user|code|column|col|x|y"
)
_USUAL_NAME = re.compile(rf"(?:[a-z]+[_ ])?(?:{_USUAL_WORDS})s?[_ ]?\d?", re.I)
_MISSING = re.compile(r"|-|\?|n/?a|nan|null|none", re.I)
_TRUTH_OR_FIGURES = re.compile(r"true|false|[-+$€]?\d[\d.,:/ TZ+-]*%?", re.I)
_DIGITS = re.compile(r"\d+")
_YEAR = re.compile(r"(?:19|20)\d\d")
_LEAST_WORDS_IN_SENTENCE = 4
_MANY_ROWS = 20


class _Column(NamedTuple):
    top: str
    below: list[str]
    """Holds the cells that have a value."""


def doubt_about_header(name: str, top: Row, below: Sequence[Row], taken_for_header: bool) -> HeaderGuess | None:
    """Returns None if the rows below leave no real doubt that the first row was read rightly."""
    # Files that were put end to end repeat their header.
    rows = [row for row in below if len(row) == len(top) and not (taken_for_header and row == top and len(top) > 1)]
    columns = [
        _Column(first.strip(), values)
        for first, *cells in zip(top, *rows, strict=True)
        if (values := [cell.strip() for cell in cells if not _MISSING.fullmatch(cell.strip())])
        and not _MISSING.fullmatch(first.strip())
    ]
    if not columns:
        return None
    is_likely_wrong = _doubt_as_header(columns) if taken_for_header else _doubt_as_data(columns)
    return None if is_likely_wrong is None else HeaderGuess(name, tuple(top), taken_for_header, is_likely_wrong)


def _doubt_as_header(columns: list[_Column]) -> bool | None:
    """Returns None if the row is plainly a header, and otherwise whether it is more likely data."""
    usual = [bool(_USUAL_NAME.fullmatch(column.top)) for column in columns]
    if all(usual) or any(map(_is_name_over_figures, columns)):
        return None
    recurs = any(column.top in column.below for column in columns)
    if any(usual):
        return any(map(_reads_like_sentences_below, columns)) if recurs else None
    if any(_is_numbered_like_cells_below(column) or _reads_like_sentences_below(column) for column in columns):
        return True
    if recurs:
        # In a long list of words, the name of the column may well be one of the words.
        return any(column.top in column.below and _has_few_values(column) for column in columns)
    return None if any(map(_stands_out, columns)) else False


def _doubt_as_data(columns: list[_Column]) -> bool | None:
    """Returns None if the row is plainly data, and otherwise whether it is more likely a header."""
    if any(_is_name_over_figures(column) and not _DIGITS.search(column.top) for column in columns):
        return True
    numbered = [column for column in columns if is_number(column.top)]
    named = [column for column in columns if not is_number(column.top)]
    if any(column.top in column.below for column in named) or not all(column.top.isdecimal() for column in numbered):
        return None
    has_usual_name = any(_USUAL_NAME.fullmatch(column.top) for column in named)
    tops = [column.top for column in numbered]
    are_years = bool(tops) and all(map(_YEAR.fullmatch, tops))
    if are_years and not any(_YEAR.fullmatch(cell) for column in numbered for cell in column.below):
        return has_usual_name or len(tops) > 1
    # pandas numbers the columns that have no names.
    if not named and tops == [str(number) for number in range(len(tops))]:
        if any(not any(map(str.isdecimal, column.below)) for column in numbered):
            return True
        return False if len(tops) > 1 else None
    if has_usual_name:
        return len(tops) > 2 and all(len(top) < 5 for top in tops) and _count_up(tops)
    return None


def _count_up(numbers: list[str]) -> bool:
    return all(int(after) == int(before) + 1 for before, after in pairwise(numbers))


def _is_name_over_figures(column: _Column) -> bool:
    return not _is_figures(column.top) and all(map(_is_figures, column.below))


def _is_figures(cell: str) -> bool:
    return is_number(cell) or bool(_TRUTH_OR_FIGURES.fullmatch(cell))


def _is_numbered_like_cells_below(column: _Column) -> bool:
    """Says yes to `clip-001` above `clip-002`."""
    outline = _DIGITS.sub("0", column.top)
    return "0" in outline and 2 * sum(_DIGITS.sub("0", cell) == outline for cell in column.below) > len(column.below)


def _reads_like_sentences_below(column: _Column) -> bool:
    # A survey has questions above its answers.
    if column.top.endswith("?") and not any(cell.endswith("?") for cell in column.below):
        return False
    words = len(column.top.split())
    is_sentence = words >= _LEAST_WORDS_IN_SENTENCE or column.top.endswith((".", "!", "?", "。"))
    return is_sentence and 2 * median(len(cell.split()) for cell in column.below) >= words


def _stands_out(column: _Column) -> bool:
    """Says whether the first cell is unlike all below it, in its form or by being none of their few values."""
    if len(column.below) >= _MANY_ROWS and 2 * len(set(column.below)) <= _MANY_ROWS:
        return True
    return _form(column.top) not in set(map(_form, column.below))


def _has_few_values(column: _Column) -> bool:
    """Says whether the column holds a few values many times, as one of labels does."""
    return len(set(column.below)) <= max(_MANY_ROWS, len(column.below) // 2)


def _form(cell: str) -> tuple[bool, ...]:
    return " " in cell, cell[0].isupper(), cell.isascii(), bool(_DIGITS.search(cell)), "/" in cell
