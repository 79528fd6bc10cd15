"""Reads the rows of Parquet files that other tools wrote."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from aiinfra_data.base.sizes import MB, format_size
from aiinfra_data.dataset.fields import KEY
from aiinfra_data.errors import SourceError, one_line
from aiinfra_data.host.trouble import stop_on_machine_trouble
from aiinfra_data.sources.tables.advice import or_exclude
from aiinfra_data.sources.tables.limits import require_filled, require_memory_for_rows

_BATCH_BYTES, _BATCH_ROWS = 16 * MB, 8192
_FEW_BYTES = 500 * MB
_MOST_INFLATION = 10_000
_MOST_LIST_ITEMS = 10_000
_VALUE_BYTES = 8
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


def read_parquet(path: str, name: str, lose: Callable[[str], None]) -> Iterator[dict[str, list[Any]]]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True, buffer_size=MB, pre_buffer=False) as file:
            require_memory_for_rows(name, file.metadata.num_rows)
            _name_metadata(file, lose)
            groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
            file_bytes = os.path.getsize(path)
            _require_usual_inflation(name, file_bytes, sum(map(_declared_bytes, groups)))
            row_bytes = max((_declared_bytes(group) // max(group.num_rows, 1) for group in groups), default=0)
            rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES // (row_bytes + 1)))
            rows = max(1, min(rows, _FEW_BYTES // 4 // (_repeated_bytes(path, file, rows) + 1)))
            inflated = 0
            for batch in file.iter_batches(rows, use_threads=False):
                inflated += batch.nbytes
                _require_usual_inflation(name, file_bytes, inflated)
                yield _columns(name, batch, lose)
    except (pa.ArrowException, OSError, ValueError, OverflowError, MemoryError) as error:
        stop_on_machine_trouble(error, name)
        raise SourceError(f"Cannot read {name} as Parquet: {error}", or_exclude("Fetch it again", name)) from None


def class_lists(path: str) -> dict[str, tuple[str, ...]]:
    """Returns, by column, the names that Hugging Face's metadata gives to integers."""
    try:
        features = json.loads(pq.read_schema(path).metadata[b"huggingface"])["info"]["features"]
        lists = {column: _class_names(feature) for column, feature in features.items()}
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        return {}
    found = {column: names for column, names in lists.items() if names}
    # The classes inside a list or a struct can never be the label's, so they get a name that no column has.
    nested = [column for column in features if column not in found and '"ClassLabel"' in json.dumps(features[column])]
    return found | {f"{column}[]": () for column in nested}


def _class_names(feature: Any) -> tuple[str, ...]:
    return tuple(map(str, feature.get("names") or ())) if isinstance(feature, dict) else ()


def _name_metadata(file: Any, lose: Callable[[str], None]) -> None:
    owners = [("", file.metadata.metadata), *((f" of {field.name}", field.metadata) for field in file.schema_arrow)]
    for owner, metadata in owners:
        for key in metadata or ():
            if not key.startswith(_WRITERS_METADATA):
                lose(f"metadata {key.decode(errors='backslashreplace')}{owner}")
    if file.metadata.num_rows and _has_own_range_index(file.metadata.metadata or {}):
        lose("pandas index")


def _has_own_range_index(metadata: dict[bytes, bytes]) -> bool:
    """Says whether pandas stored an index as a mere range, and that range is more than the numbers of the rows."""
    try:
        ranges = [index for index in json.loads(metadata[b"pandas"])["index_columns"] if isinstance(index, dict)]
        return any((index["name"], index["start"], index["step"]) != (None, 0, 1) for index in ranges)
    except (KeyError, TypeError, ValueError, RecursionError):
        return False


def _declared_bytes(group: Any) -> int:
    """A run of equal values takes almost no room in the file, so the values are counted too."""
    values = sum(group.column(number).num_values for number in range(group.num_columns))
    return int(max(group.total_byte_size, values * _VALUE_BYTES))


def _repeated_bytes(path: str, file: Any, rows: int) -> int:
    """Returns how many bytes one row can take from dictionaries, where a long value is stored only once.

    Dictionaries that are too small to matter in a batch of `rows` rows are not read.
    """
    most = 0
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        paths = [
            chunk.path_in_schema
            for chunk in map(group.column, range(group.num_columns))
            if chunk.physical_type == "BYTE_ARRAY"
            and chunk.has_dictionary_page
            and chunk.total_uncompressed_size * min(rows, group.num_rows) > _FEW_BYTES
        ]
        if paths:
            options = {"metadata": file.metadata, "buffer_size": MB, "pre_buffer": False}
            with pq.ParquetFile(path, read_dictionary=paths, **options) as probe:
                first = next(probe.iter_batches(1, row_groups=[number], columns=paths, use_threads=False))
            most = max(most, sum(map(_longest_in_dictionary, first.columns)))
    return most


def _longest_in_dictionary(column: Any) -> int:
    if pa.types.is_struct(column.type):
        return sum(map(_longest_in_dictionary, column.flatten()))
    if _is_list(column.type):
        return _longest_in_dictionary(column.values)
    if pa.types.is_dictionary(column.type):
        return int(pc.max(pc.binary_length(column.dictionary)).as_py() or 0)
    return 0


def _require_usual_inflation(name: str, file_bytes: int, inflated: int) -> None:
    if inflated > max(_FEW_BYTES, _MOST_INFLATION * file_bytes):
        raise SourceError(
            f"{name} has {format_size(file_bytes)}, and inflates to more than {_MOST_INFLATION:,} times that.",
            or_exclude("Write it again with no compression and no dictionary", name),
        )


def _columns(name: str, batch: Any, lose: Callable[[str], None]) -> dict[str, list[Any]]:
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
    elif _is_list(kind) and _holds(kind, _is_bytes):
        yield from _flatten_list(name, column, lose)
    elif _is_list(kind) and _is_number(kind.value_type) and not column.flatten().null_count:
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


def _is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _is_bytes(kind: Any) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind))


def _holds(kind: Any, is_wanted: Callable[[Any], bool]) -> bool:
    return is_wanted(kind) or any(_holds(kind.field(child).type, is_wanted) for child in range(kind.num_fields))
