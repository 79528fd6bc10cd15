"""Turns the columns of Arrow and Parquet into Python values, and reads what their metadata says."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aiinfra_data.dataset.fields import KEY
from aiinfra_data.errors import SourceError, one_line
from aiinfra_data.sources.tables.limits import require_filled

_MOST_LIST_ITEMS = 10_000
# These keys describe the columns' types or the program that wrote the file, and hold none of the user's data.
_WRITERS_METADATA = (
    b"ARROW:",
    b"PARQUET:",
    b"pandas",
    b"huggingface",
    b"aiinfra",
    b"org.apache.",
    b"parquet.",
    b"writer.",
    b"content_defined_chunking",
)

_Columns = Iterator[tuple[str, list[Any]]]


def class_lists(schema: Any) -> dict[str, tuple[str, ...]]:
    """Returns, by column, the names that Hugging Face's metadata gives to integers."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        lists = {column: _class_names(feature) for column, feature in features.items()}
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        return {}
    found = {column: names for column, names in lists.items() if names}
    # The classes inside a list or a struct can never be the label's, so they get a name that no column has.
    nested = [column for column in features if column not in found and '"ClassLabel"' in json.dumps(features[column])]
    return found | {f"{column}[]": () for column in nested}


def _class_names(feature: Any) -> tuple[str, ...]:
    return tuple(map(str, feature.get("names") or ())) if isinstance(feature, dict) else ()


def name_metadata(schema: Any, metadata: dict[bytes, bytes] | None, lose: Callable[[str], None]) -> None:
    owners = [("", metadata), *((f" of {field.name}", field.metadata) for field in schema)]
    for owner, keys in owners:
        for key in keys or ():
            if not key.startswith(_WRITERS_METADATA):
                lose(f"metadata {key.decode(errors='backslashreplace')}{owner}")
    if _has_own_range_index(metadata or {}):
        lose("pandas index")


def _has_own_range_index(metadata: dict[bytes, bytes]) -> bool:
    """Says whether pandas stored an index as a mere range, and that range is more than the numbers of the rows."""
    try:
        ranges = [index for index in json.loads(metadata[b"pandas"])["index_columns"] if isinstance(index, dict)]
        ranges = [index for index in ranges if index["start"] != index["stop"]]
        return any((index["name"], index["start"], index["step"]) != (None, 0, 1) for index in ranges)
    except (KeyError, TypeError, ValueError, RecursionError):
        return False


def batch_columns(name: str, batch: Any, lose: Callable[[str], None]) -> dict[str, list[Any]]:
    named = zip(batch.schema.names, batch.columns, strict=True)
    pairs = [pair for column_name, column in named for pair in _flatten(column_name, column, lose)]
    columns = dict(pairs)
    if len(columns) < len(pairs):
        ((twice, _),) = Counter(field for field, _ in pairs).most_common(1)
        raise SourceError(f"Two columns of {name} would both be the field {one_line(twice)}.", "Rename one of them.")
    return columns or {KEY: [None] * batch.num_rows}


def _flatten(name: str, column: Any, lose: Callable[[str], None]) -> _Columns:
    """JSON has no bytes, so bytes inside a struct or a list become fields of their own."""
    kind = column.type
    if pa.types.is_struct(kind) and _holds(kind, _is_bytes):
        children = list(zip((child.name for child in kind), column.flatten(), strict=True))
        if sorted(child for child, _ in children) == ["bytes", "path"]:  # Hugging Face stores media this way.
            media = dict(children)
            yield name, media["bytes"].to_pylist()
            if media["path"].null_count < len(column):
                yield f"{name}_path", media["path"].to_pylist()
        else:
            for child, values in children:
                yield from _flatten(f"{name}.{child}", values, lose)
    elif is_list(kind) and _holds(kind, _is_bytes):
        yield from _flatten_list(name, column, lose)
    elif is_list(kind) and _is_number(kind.value_type) and not column.flatten().null_count:
        yield name, [np.asarray(row.values) if row.is_valid else None for row in column]
    elif kind == pa.time64("ns") or (pa.types.is_timestamp(kind) and kind.unit == "ns"):
        yield name, _nanosecond_texts(column)
    else:
        if _holds(kind, pa.time64("ns").equals):
            lose(f"nanoseconds of the times in {name}")
        yield name, column.to_pylist()


def _flatten_list(name: str, column: Any, lose: Callable[[str], None]) -> _Columns:
    longest = pc.max(pc.list_value_length(column)).as_py() or 0
    if longest > _MOST_LIST_ITEMS:
        raise SourceError(
            f"The column {one_line(name)} lists {longest:,} byte strings, and the limit is {_MOST_LIST_ITEMS:,}.",
            "Give each of them a row of its own.",
        )
    require_filled(longest, len(column), len(column.flatten()))
    rows = column.to_pylist()
    if any(row and row[-1] is None for row in rows) or (column.null_count and [] in rows):
        lose(f"lengths of the lists in {name} that are empty or end in a null")
    for position in range(longest):
        items = [row[position] if row and position < len(row) else None for row in rows]
        yield from _flatten(f"{name}.{position}", pa.array(items, column.type.value_type), lose)


def _nanosecond_texts(column: Any) -> list[str | None]:
    """Returns times in ISO 8601 with all their digits. Python's own times end at the microsecond."""
    counts = column.cast(pa.int64())
    microseconds, rests = np.divmod(counts.fill_null(0).to_numpy(), 1000)
    coarse = pa.timestamp("us", column.type.tz) if pa.types.is_timestamp(column.type) else pa.time64("us")
    times = pa.array(microseconds, mask=counts.is_null().to_numpy(zero_copy_only=False)).cast(coarse).to_pylist()
    texts: list[str | None] = []
    for time, rest in zip(times, rests.tolist(), strict=True):
        if rest:
            seconds, _, tail = time.isoformat(timespec="microseconds").partition(".")
            texts.append(f"{seconds}.{tail[:6]}{rest:03d}{tail[6:]}")
        else:
            texts.append(None if time is None else time.isoformat())
    return texts


def is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _is_bytes(kind: Any) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind))


def _holds(kind: Any, is_wanted: Callable[[Any], bool]) -> bool:
    return is_wanted(kind) or any(_holds(kind.field(child).type, is_wanted) for child in range(kind.num_fields))
