"""Writes a listing as CSV or as JSON, a block at a time."""

import json
import math
import re
from collections.abc import Iterator

import numpy as np

from aiinfra_data.base.strings import Strings
from aiinfra_data.errors import one_line
from aiinfra_data.tools.listing import Column, Listing

_NEEDS_QUOTES = re.compile(r'[",\r\n]|\A\s|\s\Z')
_PLAIN_BYTES = bytes(byte for byte in range(33, 127) if byte not in b'",\\')


def csv_pieces(listing: Listing, *, for_terminal: bool) -> Iterator[str]:
    """A terminal gets control characters as escapes. A file gets them as they are, so that its keys read back."""
    yield ",".join(_csv_cell(name, for_terminal) for name in listing.empty) + "\n"
    for block in listing.blocks:
        columns = [_csv_cells(column, for_terminal) for column in block.values()]
        yield "\n".join(map(",".join, zip(*columns, strict=True))) + "\n"


def json_pieces(listing: Listing) -> Iterator[str]:
    """Gives one object, with the `columns` and with the `samples` on a line each."""
    row = "{" + ", ".join(json.dumps(name).replace("%", "%%") + ": %s" for name in listing.empty) + "}"
    yield f'{{"columns": {json.dumps(list(listing.empty))}, "samples": ['
    for number, block in enumerate(listing.blocks):
        rows = map(row.__mod__, zip(*map(_json_cells, block.values()), strict=True))
        yield (",\n" if number else "\n") + ",\n".join(rows)
    yield "\n]}\n"


def _csv_cells(column: Column, for_terminal: bool) -> list[str]:
    if not isinstance(column, Strings):
        return _number_cells(column, missing="")
    if _is_plain(column):
        return column.texts()
    return [_csv_cell(text, for_terminal) for text in _texts(column)]


def _csv_cell(text: str, for_terminal: bool) -> str:
    if for_terminal:
        text = one_line(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _json_cells(column: Column) -> list[str]:
    if isinstance(column, Strings):
        if _is_plain(column):
            return [f'"{text}"' if text else "null" for text in column.texts()]
        return [json.dumps(text or None) for text in _texts(column)]
    cells = _number_cells(column, missing="null")
    if column.dtype.kind == "f":  # JSON has no number for these, so they become text that `float` reads.
        return [cell if cell == "null" or math.isfinite(float(cell)) else f'"{cell}"' for cell in cells]
    return cells


def _number_cells(numbers: "np.ma.MaskedArray", missing: str) -> list[str]:
    """Python writes the shortest digits that read back as the same float."""
    values = numbers.filled(0).tolist()
    cells = ["true" if value else "false" for value in values] if numbers.dtype == bool else list(map(repr, values))
    for row in np.flatnonzero(np.ma.getmaskarray(numbers)).tolist():
        cells[row] = missing
    return cells


def _is_plain(column: Strings) -> bool:
    return not column.packed().blob.translate(None, _PLAIN_BYTES)


def _texts(column: Strings) -> list[str]:
    return [each.decode("utf-8", "backslashreplace") for each in column]
