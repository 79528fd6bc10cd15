"""Turns the cells of a table of fixes into the values of a field. What would not fit exactly is refused."""

import io
import json
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from aiinfra_data.dataset.fields import Field
from aiinfra_data.errors import SourceError
from aiinfra_data.sources.tables.cells import AS_TEXT, encode_value, is_in_float_range
from aiinfra_data.sources.tables.python_values import ValueCopier

# pandas writes 3 as `3.0`. But `3.000` may be three thousand, and `1.2E+11` is what a spreadsheet left of a long id.
_WHOLE = re.compile(r"([-+]?(?:0|[1-9]\d{0,18}))(?:\.00?)?", re.ASCII)
_DECIMAL = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity|nan)", re.ASCII | re.I)
_TRUTHS = {"true": True, "false": False, "1": True, "0": False}
_TEXT_FILES = re.compile("txt|text|caption|md|lab|cls|[ct]sv|xml|html|ya?ml|srt|vtt|json")
_REPLACE_FILES = "Remove the sample, and append its new file"


class UnfitCellError(ValueError):
    """Says what the field takes instead, as the end of a sentence."""


def converter(field: Field, *, is_text: bool) -> Callable[[Any], Any]:
    """Returns the function that makes a number or stored bytes of a cell. With `is_text`, all cells are text."""
    if field.kind == "json":
        return (lambda cell: _as_json(field, _parsed_json(cell))) if is_text else lambda cell: _as_json(field, cell)
    if field.kind == "bytes":
        return lambda cell: _as_file(field, cell)
    if field.kind == "array":
        return lambda cell: _as_array(field, _parsed_json(cell) if is_text else cell)
    if field.kind == "list":
        return lambda cell: _as_list(field, cell)
    return {"int": as_integer, "float": _as_float, "bool": _as_truth, "str": _as_text}[field.kind]


def as_integer(cell: Any) -> int:
    if isinstance(cell, str) and (match := _WHOLE.fullmatch(cell.strip())):
        cell = int(match[1])
    elif isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        cell = int(cell)
    if not isinstance(cell, int) or isinstance(cell, bool) or not -(2**63) <= cell < 2**63:
        raise UnfitCellError("whole numbers of up to 64 bits, in plain digits")
    return cell


def _as_float(cell: Any) -> float:
    if isinstance(cell, str) and _DECIMAL.fullmatch(text := cell.strip()) and is_in_float_range(text):
        cell = int(text) if text.lstrip("+-").isdecimal() and len(text) < 300 and int(text) else float(text)
    if isinstance(cell, float) or (type(cell) is int and abs(cell) < 2**1023 and float(cell) == cell):
        return float(cell)
    raise UnfitCellError("numbers that a 64-bit float holds, with a point for decimals and no other marks")


def _as_truth(cell: Any) -> bool:
    truth = _TRUTHS.get(str(cell).strip().lower()) if isinstance(cell, str | int) else None
    if truth is None:
        raise UnfitCellError("true or false")
    return truth


def _as_text(cell: Any) -> bytes:
    if isinstance(cell, AS_TEXT):
        cell = cell.isoformat() if hasattr(cell, "isoformat") else str(cell)
    if not isinstance(cell, str):
        raise UnfitCellError("text. A number would lose its spelling, as 007 does, so save the column as strings")
    try:
        return cell.encode()
    except UnicodeEncodeError:
        raise UnfitCellError("valid text. Save the table as UTF-8") from None


def _parsed_json(cell: str) -> Any:
    try:
        return json.loads(_as_text(cell))
    except (json.JSONDecodeError, RecursionError):
        raise UnfitCellError('JSON, such as [1, 2] or "a text" with its quotes') from None


def _as_json(field: Field, cell: Any) -> bytes:
    """Spells the value as a pack does, so that an equal value has equal bytes."""
    try:
        return json.dumps(ValueCopier().copy(field.name, cell), separators=(",", ":"), default=_plain).encode()
    except (TypeError, SourceError):
        raise UnfitCellError("values that JSON can hold") from None


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        return value.tolist()
    if isinstance(value, AS_TEXT):
        return _as_text(value).decode()
    raise TypeError


def _as_file(field: Field, cell: Any) -> bytes:
    """A text is never stored in place of a picture, since it would be a path or a mistake."""
    extension = field.extension.lower()
    if field.media:
        raise UnfitCellError(f"{extension} files, which are not updated. {_REPLACE_FILES}")
    if isinstance(cell, bytes):
        return cell
    if not _TEXT_FILES.fullmatch(extension):
        raise UnfitCellError("bytes, which only Parquet, Arrow and Python can give")
    if extension != "json":
        return _as_text(cell)
    if not isinstance(cell, str):
        return _as_json(field, cell)
    _parsed_json(cell)
    return _as_text(cell)


def _as_array(field: Field, cell: Any) -> bytes:
    wanted = f"arrays of {np.dtype(field.dtype)} with the shape {list(field.shape)}" if field.dtype else "NumPy arrays"
    if not field.dtype:
        if not isinstance(cell, np.ndarray) or cell.dtype.hasobject:
            raise UnfitCellError(wanted)
        file = io.BytesIO()
        np.save(file, cell, allow_pickle=False)
        return file.getvalue()
    try:
        given = np.asarray(cell)
        with np.errstate(all="ignore"):
            array = given.astype(field.dtype)
    except (TypeError, ValueError, OverflowError):
        raise UnfitCellError(wanted) from None
    if array.shape != field.shape or not np.array_equal(array, given, equal_nan=given.dtype.kind == "f"):
        raise UnfitCellError(f"{wanted}. Cast the values yourself if they must be rounded")
    return array.tobytes()


def _as_list(field: Field, cell: Any) -> bytes:
    if field.item.media:
        raise UnfitCellError(f"lists of {field.extension} files, which are not updated. {_REPLACE_FILES}")
    items = list(cell) if isinstance(cell, list) or (isinstance(cell, np.ndarray) and cell.ndim > 1) else [None]
    if not all(isinstance(item, bytes if field.items == "bytes" else np.ndarray) for item in items):
        raise UnfitCellError(f"lists of {'bytes' if field.items == 'bytes' else 'arrays'}, from Parquet or Python")
    return encode_value(field, items)


def are_same(first: Any, second: Any) -> bool:
    """Compares two converted values, of which NaN equals itself."""
    return bool(first == second) or (isinstance(first, float) and math.isnan(first) and math.isnan(second))
