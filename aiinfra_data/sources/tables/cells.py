"""Turns columns of Python values into samples, and joins samples whose fields differ."""

import datetime
import decimal
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aiinfra_data.base.strings import Strings, to_bytes
from aiinfra_data.dataset.fields import NUMBER_TYPES, Field, Kind
from aiinfra_data.dataset.lists import FRAMINGS
from aiinfra_data.dataset.media import sniff_extension
from aiinfra_data.dataset.sample_table import Entries, Numbers, Samples
from aiinfra_data.errors import SourceError, one_line, shell_command
from aiinfra_data.sources.files.reframing import reframed
from aiinfra_data.sources.files.values import batches, read_values
from aiinfra_data.sources.scratch import Spool
from aiinfra_data.sources.tables.limits import DEEPEST_NESTING, MANY_FIELDS, require_filled
from aiinfra_data.sources.tables.list_values import BYTES, ArrayList, holds_items, list_field, unlike_lists
from aiinfra_data.sources.tables.npy_values import encode_npy

Column = Entries | Numbers
_KINDS: list[tuple[Any, Kind]] = [
    (np.timedelta64 | np.longdouble, "array"),  # A plain number would lose the unit of one and digits of the other.
    (bool | np.bool_, "bool"),
    (int | np.integer, "int"),
    (float | np.floating, "float"),
    (str, "str"),
    (BYTES, "bytes"),
    (dict | list | tuple, "json"),
]
AS_TEXT = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal)
_ALWAYS_STORABLE = frozenset({type(None), bool, int, float, str, bytes, np.ndarray})
_EXACT_IN_FLOAT = 2**53
_MOST_GROWTH = 4
_SURROGATE = re.compile(r"[\ud800-\udfff]")
# Leading zeros mark a name, such as `007`, and not a number.
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)
_DECIMAL = re.compile(
    r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][-+]\d+)?|-?\d*\.\d+(?:[eE][-+]?\d+)?|-?inf|nan|NaN", re.ASCII
)


@dataclass(frozen=True, eq=False)
class _Piece(Samples):
    """Remembers which floats were integers, so that they are integers again if a later piece makes the field JSON."""

    were_integers: Mapping[str, Any]


def tabulate(keys: Sequence[str], columns: Mapping[str, Sequence[Any]], spool: Spool) -> Samples:
    """Makes samples from columns. A column of nothing but None is left out."""
    stored = (store_column(name, values, spool) for name, values in columns.items())
    samples = Samples.of(Strings.of(map(to_bytes, keys)), filter(None, stored))
    were_integers = {
        field.name: np.array([isinstance(value, int | np.integer) for value in columns[field.name]])
        for field in samples.fields
        if field.kind == "float" and not set(map(type, columns[field.name])) <= {float, type(None)}
    }
    return _Piece(samples.keys, samples.fields, samples.values, samples.numbers, were_integers)


def store_column(name: str, values: Sequence[Any], spool: Spool) -> tuple[Field, Column] | None:
    types = set(map(type, values)) - {type(None)}
    if any(issubclass(each, AS_TEXT) for each in types):
        return store_column(name, [_plain(value) if isinstance(value, AS_TEXT) else value for value in values], spool)
    if not types:
        return None
    if _SURROGATE.search(name):
        raise SourceError(f"The name of the field {one_line(name)} is not valid Unicode.", "Rename it.")
    if types & {list, ArrayList} and any(map(holds_items, values)):
        field = list_field(name, values)
        return field, _store_values(field, values, spool)
    kind = _common_kind(name, {_kind(name, each) for each in types})
    if kind in NUMBER_TYPES:
        limit = _EXACT_IN_FLOAT if kind == "float" else 2**63
        if all(-limit <= int(value) < limit for value in values if isinstance(value, int | np.integer)):
            data = np.array([0 if value is None else value for value in values], NUMBER_TYPES[kind])
            return Field(name, kind), np.ma.MaskedArray(data, [value is None for value in values])
        kind = "json"
    if kind == "str":
        try:
            return Field(name, kind), spool.add([None if value is None else value.encode() for value in values])
        except UnicodeEncodeError:
            kind = "json"  # UTF-8 has no place for half of a surrogate pair, and JSON has one.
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
    return field, _store_values(field, values, spool)


def require_storable(sample: Mapping[str, Any]) -> None:
    """Fails for a value of a type that no field can hold, while it is still known whose value that is."""
    for name, value in sample.items():
        if type(value) in _ALWAYS_STORABLE:
            continue
        if holds_items(value):
            list_field(name, [value])
        elif not isinstance(value, AS_TEXT) and _kind(name, type(value)) == "json":
            _encode_all(Field(name, "json"), [value])


def concat_samples(pieces: Sequence[Samples], spool: Spool, fallbacks: Mapping[Kind, Kind] | None = None) -> Samples:
    """Joins samples. A field that some lack is missing there, and one whose kinds differ gets a kind that fits all.

    `fallbacks` names the kind that another gives way to where both meet in a field, which would otherwise be refused.
    """
    if len(pieces) == 1:
        return pieces[0]
    versions: dict[str, dict[int, Field]] = {}
    for number, piece in enumerate(pieces):
        for field in piece.fields:
            versions.setdefault(field.name, {})[number] = field
    rows = sum(map(len, pieces))
    # A wide table may be sparse, as long as its pieces have much the same columns.
    if len(versions) > MANY_FIELDS and len(versions) * rows > _MOST_GROWTH * sum(map(_count_cells, pieces)):
        require_filled(len(versions), rows, sum(map(_count_values, pieces)))
    joined = []
    were_integers = {}
    for name, own_fields in versions.items():
        field = _common_field(name, [(own, pieces[number]) for number, own in own_fields.items()], fallbacks or {})
        columns: list[Any] = [
            _convert(piece, own_fields.get(number), field, spool) for number, piece in enumerate(pieces)
        ]
        concat: Any = np.ma.concatenate if field.is_number else Entries.concat
        joined.append((field, concat(columns)))
        if field.kind == "float":
            marks = np.concatenate([_were_integers(piece, name) for piece in pieces])
            if marks.any():
                were_integers[name] = marks
    samples = Samples.of(Strings.concat([piece.keys for piece in pieces]), joined)
    return _Piece(samples.keys, samples.fields, samples.values, samples.numbers, were_integers)


def column_values(samples: Samples, name: str) -> Iterator[Any]:
    if name in samples.numbers:
        return iter(list(samples.numbers[name].tolist()))
    return parsed_values(next(field for field in samples.fields if field.name == name), samples.values[name])


def parsed_values(field: Field, entries: Entries) -> Iterator[Any]:
    parse = field.parser() or bytes
    return (None if value is None else parse(value) for value in read_values(entries))


def parse_cells(cells: Sequence[str | None]) -> Sequence[Any]:
    """Returns a text column as numbers or truth values if all of its cells are such, and otherwise the same object."""
    distinct = {cell.strip() for cell in cells if cell}
    if all(map(_INTEGER.fullmatch, distinct)):
        return [int(cell.strip()) if cell else None for cell in cells]
    if all(map(_DECIMAL.fullmatch, distinct)) and all(map(is_in_float_range, distinct)):
        return [float(cell.strip()) if cell else None for cell in cells]
    if {cell.lower() for cell in distinct} <= {"true", "false"}:
        return [cell.strip().lower() == "true" if cell else None for cell in cells]
    return cells


def too_deep(name: str) -> SourceError:
    return SourceError(
        f"The field {one_line(name)} nests lists and dicts more than {DEEPEST_NESTING} deep.",
        "Flatten it, or store it as text.",
    )


def is_in_float_range(cell: str) -> bool:
    """Says no to `1e+999` and `1e-999`, which would become infinity and zero."""
    if "e" not in cell and "E" not in cell:
        return True
    digits = cell.lower().partition("e")[0]
    return math.isfinite(float(cell)) and (float(cell) != 0 or float(digits) == 0)


def _count_cells(samples: Samples) -> int:
    return len(samples) * len(samples.fields)


def _count_values(samples: Samples) -> int:
    counts = [entries.present.sum() for entries in samples.values.values()]
    return int(sum(counts) + sum(numbers.count() for numbers in samples.numbers.values()))


def _were_integers(samples: Samples, name: str) -> Any:
    if isinstance(samples, _Piece) and name in samples.were_integers:
        return samples.were_integers[name]
    numbers = samples.numbers.get(name)
    if numbers is not None and numbers.dtype.kind == "i":
        return ~np.ma.getmaskarray(numbers)
    return np.zeros(len(samples), bool)


def _kind(name: str, value_type: type) -> Kind:
    for types, kind in _KINDS:
        if issubclass(value_type, types):
            return kind
    if hasattr(value_type, "__array__"):
        return "array"
    raise SourceError(
        f"The field {one_line(name)} holds a {value_type.__name__}, which cannot be stored.",
        "Give bytes (such as an encoded picture), a string, a number, an array, or lists and dicts for JSON.",
    )


def _common_kind(name: str, kinds: set[Kind]) -> Kind:
    if len(kinds) == 1:
        return next(iter(kinds))
    if kinds & {"bytes", "array"}:
        advice = f" If all are meant as lists, add {shell_command(['--list', name])}." if "array" in kinds else ""
        raise SourceError(
            f"The field {one_line(name)} holds values of unlike kinds: {', '.join(sorted(kinds))}.",
            f"Make them alike.{advice}",
        )
    return "float" if kinds == {"int", "float"} else "json"


def _common_field(name: str, versions: Sequence[tuple[Field, Samples]], fallbacks: Mapping[Kind, Kind]) -> Field:
    kinds = {field.kind for field, _ in versions}
    if "list" in kinds:
        return _common_list(name, versions)
    kind = _common_kind(name, {each for each in kinds if fallbacks.get(each) not in kinds})
    if kind == "float" and not all(_fits_in_float(piece.numbers[name]) for _, piece in versions):
        return Field(name, "json")
    counts: Counter[Field] = Counter()
    for field, piece in versions:
        if field.kind == kind:
            counts[field] += len(piece)
    return counts.most_common(1)[0][0] if len(counts) == 1 or kind == "bytes" else Field(name, kind)


def _common_list(name: str, versions: Sequence[tuple[Field, Samples]]) -> Field:
    """Where a piece's lists were all empty, it holds JSON. Where their arrays were all alike, it holds them stacked."""
    counts: Counter[Field] = Counter()
    for field, piece in versions:
        if field.kind == "list":
            counts[field] += len(piece)
    common = counts.most_common(1)[0][0]
    for field, piece in versions:
        if field.kind == "json":
            fits = all(value in ([], None) for value in column_values(piece, name))
        elif field.kind == "array":
            fits = common.items == "array" and bool(field.shape or not field.dtype)
        else:
            fits = field.items == common.items
        if not fits:
            raise unlike_lists(name, f"values of unlike kinds: {common.describe()} and {field.describe()}")
    return common


def _fits_in_float(numbers: Numbers) -> bool:
    if numbers.dtype.kind == "f":
        return True
    integers = numbers.filled(0)
    return bool(((integers >= -_EXACT_IN_FLOAT) & (integers < _EXACT_IN_FLOAT)).all())


def _convert(samples: Samples, own: Field | None, wanted: Field, spool: Spool) -> Column:
    if wanted.is_number:
        if own is None:
            return np.ma.MaskedArray(np.zeros(len(samples), NUMBER_TYPES[wanted.kind]), True)
        numbers = samples.numbers[own.name]
        return numbers if own == wanted else np.ma.MaskedArray(numbers, dtype=NUMBER_TYPES[wanted.kind])
    if own is None:
        return Entries.missing(len(samples))
    if own == wanted or wanted.kind == "bytes":
        return samples.values[own.name]
    if own.kind == "list":
        return reframed(own, samples.values[own.name], FRAMINGS[wanted.framing])
    if own.is_number:
        cells = zip(column_values(samples, own.name), _were_integers(samples, own.name).tolist(), strict=True)
        return _store_values(wanted, [int(value) if was_integer else value for value, was_integer in cells], spool)
    entries = samples.values[own.name]
    runs = (list(parsed_values(own, entries.take(rows))) for rows in batches(entries))
    return Entries.concat([_store_values(wanted, values, spool) for values in runs])


def _store_values(field: Field, values: Sequence[Any], spool: Spool) -> Entries:
    return spool.add(_encode_all(field, values))


def _encode_all(field: Field, values: Sequence[Any]) -> list[bytes | None]:
    try:
        return [None if value is None else encode_value(field, value) for value in values]
    except RecursionError:
        raise too_deep(field.name) from None
    except (TypeError, ValueError) as error:
        raise SourceError(
            f"The field {one_line(field.name)} holds a value that cannot be stored: {error}.", "Turn it into bytes."
        ) from None


def encode_value(field: Field, value: Any) -> bytes:
    if field.kind == "list":
        item = field.item
        return FRAMINGS[field.framing].join([encode_value(item, each) for each in value])
    if field.kind == "json":
        text = json.dumps(value, separators=(",", ":"), default=_plain)
        # A reader parses the value deep in its own stack, where Python has less room for nesting than here.
        if text.count("[") + text.count("{") > DEEPEST_NESTING and _depth(value) > DEEPEST_NESTING:
            raise too_deep(field.name)
        return text.encode()
    if field.kind == "array" and not field.dtype:
        return encode_npy(value)
    return bytes(value.tobytes() if field.kind == "array" else value)


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while containers := [item for item in level if isinstance(item, (dict, list, tuple))]:
        depth += 1
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
    return depth


def _plain(value: Any) -> Any:
    if isinstance(value, AS_TEXT):
        return value.isoformat() if hasattr(value, "isoformat") else str(value)
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"JSON has no place for a {type(value).__name__}")
    if value.dtype.kind in "mM" or value.dtype.type in (np.longdouble, np.clongdouble):
        raise TypeError(f"JSON has no place for a {value.dtype}")
    return value.tolist()
