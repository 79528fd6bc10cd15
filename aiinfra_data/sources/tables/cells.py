"""Turns columns of Python values into samples, and joins samples whose fields differ."""

import datetime
import decimal
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aiinfra_data.base.strings import Strings, to_bytes
from aiinfra_data.dataset.fields import NUMBER_TYPES, Field, Kind
from aiinfra_data.dataset.media import sniff_extension
from aiinfra_data.dataset.sample_table import Entries, Numbers, Samples
from aiinfra_data.errors import SourceError
from aiinfra_data.sources.files.values import batches, read_values
from aiinfra_data.sources.scratch import Spool

Column = Entries | Numbers
_KINDS: list[tuple[Any, Kind]] = [
    (bool | np.bool_, "bool"),
    (int | np.integer, "int"),
    (float | np.floating, "float"),
    (str, "str"),
    (bytes | bytearray | memoryview, "bytes"),
    (dict | list | tuple, "json"),
]
_AS_TEXT = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal)
_EXACT_IN_FLOAT = 2**53
# Only what reads back as it was written is a number: `007` is a name.
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)
_DECIMAL = re.compile(
    r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][-+]\d+)?|-?\d*\.\d+(?:[eE][-+]?\d+)?|-?inf|nan|NaN", re.ASCII
)


def tabulate(keys: Sequence[str], columns: Mapping[str, Sequence[Any]], spool: Spool) -> Samples:
    """Makes samples from columns. A column of nothing but None is left out."""
    samples = Samples(Strings.of(map(to_bytes, keys)), (), {}, {})
    for name, values in columns.items():
        if stored := store_column(name, values, spool):
            samples = samples.with_field(*stored)
    return samples


def store_column(name: str, values: Sequence[Any], spool: Spool) -> tuple[Field, Column] | None:
    types = set(map(type, values)) - {type(None)}
    if any(issubclass(each, _AS_TEXT) for each in types):
        return store_column(name, [_plain(value) if isinstance(value, _AS_TEXT) else value for value in values], spool)
    if not types:
        return None
    kind = _common_kind(name, {_kind(name, each) for each in types})
    if kind in NUMBER_TYPES:
        limit = _EXACT_IN_FLOAT if kind == "float" else 2**63
        if all(-limit <= value < limit for value in values if isinstance(value, int | np.integer)):
            data = np.array([0 if value is None else value for value in values], NUMBER_TYPES[kind])
            return Field(name, kind), np.ma.MaskedArray(data, [value is None for value in values])
        kind = "json"
    field = Field(name, kind)
    if kind == "bytes":
        extensions = Counter(sniff_extension(bytes(value[:16])) for value in values if value is not None)
        field = replace(field, extension=extensions.most_common(1)[0][0])
    elif kind == "array":
        values = [None if value is None else np.asarray(value) for value in values]
        forms = {(value.dtype, value.shape) for value in values if value is not None}
        dtype, shape = next(iter(forms))
        if len(forms) == 1 and dtype.names is None and not dtype.hasobject:
            field = replace(field, dtype=dtype.str, shape=shape)
    try:
        return field, spool.add([None if value is None else _encode(field, value) for value in values])
    except (TypeError, ValueError) as error:
        raise SourceError(
            f"The field {name} holds a value that cannot be stored: {error}.", "Turn it into bytes."
        ) from None


def concat_samples(pieces: Sequence[Samples], spool: Spool) -> Samples:
    """Joins samples. A field that some lack is missing there, and one whose kinds differ gets a kind that fits all."""
    if len(pieces) == 1:
        return pieces[0]
    versions: dict[str, Counter[Field]] = {}
    for piece in pieces:
        for field in piece.fields:
            versions.setdefault(field.name, Counter())[field] += len(piece)
    joined = Samples(Strings.concat([piece.keys for piece in pieces]), (), {}, {})
    for name, counts in versions.items():
        field = _common_field(name, counts)
        columns: list[Any] = [_convert(piece, field, spool) for piece in pieces]
        concat: Any = np.ma.concatenate if field.is_number else Entries.concat
        joined = joined.with_field(field, concat(columns))
    return joined


def column_values(samples: Samples, name: str) -> Iterator[Any]:
    if name in samples.numbers:
        return iter(list(samples.numbers[name].tolist()))
    parse = next(field for field in samples.fields if field.name == name).parser() or bytes
    return (None if value is None else parse(value) for value in read_values(samples.values[name]))


def parse_cells(cells: Sequence[str | None]) -> Sequence[Any]:
    """Returns a text column as numbers or truth values if all of its cells are such, and otherwise the same object."""
    distinct = {cell.strip() for cell in cells if cell}
    if all(map(_INTEGER.fullmatch, distinct)):
        return [int(cell) if cell else None for cell in cells]
    if all(map(_DECIMAL.fullmatch, distinct)):
        return [float(cell) if cell else None for cell in cells]
    if {cell.lower() for cell in distinct} <= {"true", "false"}:
        return [cell.strip().lower() == "true" if cell else None for cell in cells]
    return cells


def _kind(name: str, value_type: type) -> Kind:
    for types, kind in _KINDS:
        if issubclass(value_type, types):
            return kind
    if hasattr(value_type, "__array__"):
        return "array"
    raise SourceError(
        f"The field {name} holds a {value_type.__name__}, which cannot be stored.",
        "Give bytes (such as an encoded picture), a string, a number, an array, or lists and dicts for JSON.",
    )


def _common_kind(name: str, kinds: set[Kind]) -> Kind:
    if len(kinds) == 1:
        return next(iter(kinds))
    if kinds & {"bytes", "array"}:
        raise SourceError(
            f"The field {name} holds values of unlike kinds: {', '.join(sorted(kinds))}.", "Make them alike."
        )
    return "float" if kinds == {"int", "float"} else "json"


def _common_field(name: str, counts: Counter[Field]) -> Field:
    commonest = counts.most_common(1)[0][0]
    kind = _common_kind(name, {field.kind for field in counts})
    return commonest if len(counts) == 1 or kind == "bytes" else Field(name, kind)


def _convert(samples: Samples, wanted: Field, spool: Spool) -> Column:
    own = next((field for field in samples.fields if field.name == wanted.name), None)
    if wanted.is_number:
        absent = np.ma.MaskedArray(np.zeros(len(samples)), True)
        return np.ma.MaskedArray(samples.numbers.get(wanted.name, absent), dtype=NUMBER_TYPES[wanted.kind])
    if own is None:
        return Entries.missing(len(samples))
    if own == wanted or own.kind == "bytes":
        return samples.values[wanted.name]
    runs = [slice(None)] if own.is_number else batches(samples.values[own.name])
    encoded = (
        [None if value is None else _encode(wanted, value) for value in column_values(samples.take(rows), own.name)]
        for rows in runs
    )
    return Entries.concat([spool.add(values) for values in encoded])


def _encode(field: Field, value: Any) -> bytes:
    if field.kind == "json":
        return json.dumps(value, separators=(",", ":"), default=_plain).encode()
    if field.kind == "array" and not field.dtype:
        file = io.BytesIO()
        np.save(file, value, allow_pickle=False)
        return file.getvalue()
    return bytes(value.encode() if field.kind == "str" else value.tobytes() if field.kind == "array" else value)


def _plain(value: Any) -> Any:
    if isinstance(value, _AS_TEXT):
        return value.isoformat() if hasattr(value, "isoformat") else str(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"JSON has no place for a {type(value).__name__}")
